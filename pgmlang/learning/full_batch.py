"""Trains by L-BFGS on all the examples at once, in rounds if the objective has them."""

from __future__ import annotations

import math
import os

import numpy as np

from pgmlang.ir.arrays import Array
from pgmlang.learning.lbfgs import Lbfgs
from pgmlang.learning.monitor import Monitor
from pgmlang.learning.objective import Objective
from pgmlang.learning.options import Optimised
from pgmlang.learning.packing import Packing

ITERATIONS = 1000
_WINDOW = 5  # steps, over which a fall in the objective is measured
_CHECK_EVERY = 5  # steps, between measurements on dev data
_RESCALE_EVERY = int(os.environ.get("RE", 10))
_STEPS_PER_ROUND = int(os.environ.get("SPR", 20))
_POWER = float(os.environ.get("POW", 1))
_CMUL = float(os.environ.get("CMUL", 1))


class FullBatch:
    def __init__(self, objective: Objective, packing: Packing, options: Optimised) -> None:
        self._objective, self._packing, self._options = objective, packing, options
        point = packing.first_point(objective.normaliser.multipliers)
        self.optimiser = Lbfgs(self._evaluate, point, options.l1, packing.length)

    def _evaluate(self, point: Array, gradient: Array) -> float:
        packing = self._packing
        loss, gradients, slope = self._objective(packing.params(point), packing.wanted, point[packing.length :])
        gradient[packing.length :] = slope
        return loss + packing.pack(gradients, point, self._options.l2, gradient)

    def _rescale(self) -> None:
        """Features differ a hundred-thousandfold in how often they occur, and L-BFGS is slow to find that out."""
        packing, scale = self._packing, self.optimiser.scale
        if (diagonal := self._objective.curvature(packing.wanted)) is None:
            return
        curvature = np.empty(packing.length)
        packing.pack(diagonal, self.optimiser.point, 0.0, curvature)
        if np.isfinite(mean := curvature.mean() if packing.length else 0.0):
            curvature *= _CMUL
            curvature += max(self._options.l2, 1e-2 * mean, 1e-6)
            scale[: packing.length] = 1 / curvature**_POWER
            scale[packing.length :] = 1 / self._objective.normaliser.curvature()

    def run(self, monitor: Monitor) -> bool:
        """Whether it converged."""
        options, optimiser, objective = self._options, self.optimiser, self._objective
        most = next(count for count in (options.iterations, options.epochs, ITERATIONS) if count is not None)
        rounds, values = getattr(options, "rounds", 1), [optimiser.value]
        self._rescale()
        while monitor.steps < most:
            moved = optimiser.step()
            least = options.tol * max(abs(optimiser.value), 1e-3)
            if moved:
                values.append(optimiser.value)
                monitor.step(self._packing.params(optimiser.point), optimiser.value, most)
                if monitor.steps % _CHECK_EVERY == 0 and monitor.should_stop():
                    return False
                if monitor.steps % _RESCALE_EVERY == 0:
                    self._rescale()
                settled = len(values) > _WINDOW and values[-_WINDOW - 1] - values[-1] <= least
            else:
                settled = optimiser.expected_gain <= max(least, 1e-10 * abs(optimiser.value))
                if not settled and not objective.recover():
                    return False
                optimiser.refresh()
            if not settled and (rounds == 1 or len(values) <= _STEPS_PER_ROUND):
                continue
            change = objective.normaliser.next_round(optimiser.point[self._packing.length :]) if rounds > 1 else None
            if change is None or (settled and change <= math.sqrt(options.tol)):
                if settled:
                    return True
                rounds = 1
            else:
                if os.environ.get("V"):
                    print(monitor.steps, optimiser.value, change, objective.report())
                optimiser.refresh()
                rounds, values = rounds - 1, [optimiser.value]
        return False
