"""Trains by L-BFGS on all the examples at once, in rounds if the objective has them."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from pgmlang.ir.arrays import Array
from pgmlang.learning.lbfgs import Lbfgs
from pgmlang.learning.loss import Loss
from pgmlang.learning.monitor import Monitor
from pgmlang.learning.options import Optimised
from pgmlang.learning.packing import Packing

ITERATIONS = 1000
_WINDOW = 5  # steps, over which a fall in the objective is measured
_CHECK_EVERY = 5  # steps, between measurements on dev data
_FIRST_RESCALING = 30  # steps; and again each time that their number doubles, since every change costs some progress
_STEPS_PER_ROUND = 10  # the next round moves the minimum, so it does not pay to find this one's exactly
_ROUNDING = 1e-10  # of an objective, relative to it


def _evaluate(objective: Loss, packing: Packing, l2: float, point: Array, gradient: Array) -> float:
    loss, gradients, slope = objective(packing.params(point), packing.wanted, point[packing.length :])
    gradient[packing.length :] = slope
    return loss + packing.pack(gradients, point, l2, gradient)


class FullBatch:
    def __init__(self, objective: Loss, packing: Packing, options: Optimised) -> None:
        self._objective, self._packing, self._options = objective, packing, options
        self._most = next(count for count in (options.iterations, options.epochs, ITERATIONS) if count is not None)
        self._rescale_at = 0
        point = packing.first_point(objective.normaliser.multipliers)
        self.optimiser = Lbfgs(partial(_evaluate, objective, packing, options.l2), point, options.l1, packing.length)

    def _rescale(self) -> None:
        """Features differ a hundred-thousandfold in how often they occur, and L-BFGS is slow to find that out.

        The square root of their curvature does better than the curvature itself. Many are nearly sums of others, and
        along such a combination only the regulariser curves the objective, however frequent they are.
        """
        packing, scale = self._packing, self.optimiser.scale
        if (diagonal := self._objective.curvature(packing.wanted)) is None:
            return
        curvature = self.optimiser.spare[: packing.length]
        packing.pack(diagonal, self.optimiser.point, 0.0, curvature)
        if math.isfinite(mean := curvature.sum() / max(packing.length, 1)):
            curvature += max(self._options.l2, 1e-2 * mean, 1e-6)
            np.divide(1, np.sqrt(curvature, out=curvature), out=scale[: packing.length], casting="same_kind")
            scale[packing.length :] = 1 / self._objective.normaliser.curvature()

    def _details(self) -> dict[str, object]:
        return {"gradient": self.optimiser.largest_gradient, **self._objective.report()}

    def _negligible(self, change: float) -> bool:
        return change <= self._options.tol * max(abs(self.optimiser.value), 1e-3)

    def _descend(self, monitor: Monitor, steps: float) -> bool | None:
        """Takes up to so many steps. Returns whether it found the minimum, or None if training must end."""
        optimiser, values = self.optimiser, [self.optimiser.value]
        while len(values) <= steps:
            if monitor.steps >= self._most:
                return None
            if monitor.steps >= self._rescale_at:
                self._rescale_at = max(2 * monitor.steps, _FIRST_RESCALING)
                self._rescale()
            if not optimiser.step():
                gain = optimiser.expected_gain
                flat = self._negligible(gain) or gain <= _ROUNDING * abs(optimiser.value)
                if not (flat or self._objective.recover()):
                    return None
                optimiser.refresh()
                if flat:
                    return True
                values = [optimiser.value]
                continue
            self._objective.accept()
            values.append(optimiser.value)
            monitor.step(self._packing.params(optimiser.point), optimiser.value, self._most, self._details)
            if monitor.steps % _CHECK_EVERY == 0 and monitor.should_stop():
                return None
            if len(values) > _WINDOW and self._negligible(values[-_WINDOW - 1] - values[-1]):
                return True
        return False

    def run(self, monitor: Monitor) -> bool:
        """Whether it converged."""
        normaliser, optimiser, last = self._objective.normaliser, self.optimiser, math.inf
        if not normaliser.has_rounds:
            return bool(self._descend(monitor, math.inf))
        for _ in range(getattr(self._options, "rounds", 1) - 1):
            if (settled := self._descend(monitor, _STEPS_PER_ROUND)) is None:
                return False
            if settled and self._negligible(abs(optimiser.value - last)):
                return True
            last = optimiser.value
            normaliser.next_round()
            optimiser.refresh()
        self._descend(monitor, math.inf)
        return False
