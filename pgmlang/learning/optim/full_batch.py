"""Trains by L-BFGS on all the examples at once, in rounds if the objective has them."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels import beside, on_device
from pgmlang.learning.objectives.loss import Loss
from pgmlang.learning.objectives.remote_multipliers import MultipliersLost
from pgmlang.learning.optim.lbfgs import Lbfgs
from pgmlang.learning.optim.monitor import Monitor, Params
from pgmlang.learning.optim.packing import Packing
from pgmlang.learning.optim.saved_state import State, fill, fits, packed
from pgmlang.learning.options import Camel, Optimised

ITERATIONS = 1000
_WINDOW = 5  # steps, over which a fall in the objective is measured
_CHECK_EVERY = 5  # steps, between measurements on dev data
_FIRST_RESCALING = 30  # steps; and again each time that their number doubles, since every change costs some progress
_STEPS_PER_ROUND = 10  # the fewest, unless the round's minimum is found sooner
_ROUND_GAIN = 0.15  # a round ends when a window of steps gains less than this share of the jump that began it
_BESIDE_MULTIPLIERS = 0.25  # of the inverse curvature, for a weight: correlated weights overshoot together
_ROUNDING = 1e-10  # of an objective, relative to it
_SETTLING_ROUNDS = 20  # the most in which lost multipliers are found again; the rounds that follow do the rest


def _evaluate(objective: Loss, packing: Packing, l2: float, point: Array, gradient: Array) -> float:
    params, multipliers = packing.params(point), point[packing.length :]
    if on_device(*params.values()) and not on_device(point):  # a preconditioned point stays on the host
        loss, gradients, slope = objective(params, packing.wanted, beside(multipliers.copy(), *params.values()))
        slope = np.asarray(slope)
    else:
        loss, gradients, slope = objective(params, packing.wanted, multipliers)
    gradient[packing.length :] = slope
    return loss + packing.pack(gradients, point, l2, gradient)


def negligible(change: float, objective: float, tol: float) -> bool:
    return change <= tol * max(abs(objective), 1e-3)


class FullBatch:
    """One run of L-BFGS on a loss, with its tests of convergence and its checkpoints."""

    def __init__(self, objective: Loss, packing: Packing, options: Optimised) -> None:
        self._objective, self._packing, self._options = objective, packing, options
        self._most = next(count for count in (options.iterations, options.epochs, ITERATIONS) if count is not None)
        self._has_multipliers = bool(objective.normaliser.multipliers or objective.remote.length)
        self._rescale_at = self._round = 0
        self._pause_at, self._carried = math.inf, dict[str, Array]()
        self.ended = False  # by the limit on iterations, or by the dev data
        self._last_round = math.inf  # the objective at its end
        self._jump = math.inf  # how far the start of this round moved the objective from there
        point = packing.first_point(objective.normaliser.multipliers)
        function = partial(_evaluate, objective, packing, options.l2)
        self.optimiser = Lbfgs(function, point, packing.l1(options.l1), packing.length, objective.remote)
        self._values = [self.optimiser.value]  # the latest since the function changed

    def _rescale(self) -> None:
        """Scale each axis by the inverse square root of its curvature.

        Features differ a hundred-thousandfold in how often they occur, and L-BFGS is slow to find that out.

        The square root of their curvature does better than the curvature itself. Many are nearly sums of others, and
        along such a combination only the regulariser curves the objective, however frequent they are.

        A multiplier is scaled by its curvature itself. One step length serves both kinds, so beside multipliers the
        weights are scaled further, to a fixed share of that for a weight of average curvature.
        """
        packing, scale = self._packing, self.optimiser.scale
        if (diagonal := self._objective.curvature(packing.wanted)) is None:
            return
        curvature = self.optimiser.spare[: packing.length]
        packing.curvature(diagonal, self.optimiser.point, curvature)
        if math.isfinite(mean := curvature.sum() / max(packing.length, 1)):
            curvature += (floor := max(self._options.l2, 1e-2 * mean, 1e-6))
            np.divide(1, np.sqrt(curvature, out=curvature), out=scale[: packing.length], casting="same_kind")
            if self._has_multipliers:
                scale[: packing.length] *= _BESIDE_MULTIPLIERS / math.sqrt(mean + floor)
            of_multipliers = self._objective.normaliser.curvature()
            scale[packing.length :] = 1 / (of_multipliers if on_device(scale) else np.asarray(of_multipliers))

    def _details(self) -> dict[str, object]:
        return {"gradient": self.optimiser.largest_gradient, **self._objective.report()}

    def _negligible(self, change: float) -> bool:
        return negligible(change, self.optimiser.value, self._options.tol)

    def _descend(self, monitor: Monitor, least_gain: float = -math.inf) -> bool | None:
        """Step until a window of steps gains less than `least_gain`.

        Returns whether it found the minimum, or None if training must end.
        """
        optimiser, values = self.optimiser, self._values
        while len(values) <= _STEPS_PER_ROUND or values[-_WINDOW - 1] - values[-1] >= least_gain:
            if monitor.steps >= min(self._most, self._pause_at):
                self.ended = monitor.steps >= self._most
                return None
            if monitor.steps >= self._rescale_at:
                self._rescale_at = max(
                    2 * monitor.steps, _STEPS_PER_ROUND if self._has_multipliers else _FIRST_RESCALING
                )
                self._rescale()
            if not optimiser.step():
                gain = optimiser.expected_gain
                if self._packing.state():  # whitened weights cancel, and their rounding errors can hide a small gain
                    gain = min(gain, optimiser.modelled_gain)
                flat = self._negligible(gain) or gain <= _ROUNDING * abs(optimiser.value)
                if not (flat or self._objective.recover()):
                    return None
                self._refresh()
                if flat:
                    return True
                continue
            self._objective.accept()
            values[:] = [*values[-_STEPS_PER_ROUND:], optimiser.value]
            monitor.step(self._packing.params(optimiser.point), optimiser.value, self._most, self._details)
            if monitor.steps % _CHECK_EVERY == 0 and monitor.should_stop():
                self.ended = True
                return None
            if len(values) > _WINDOW and self._negligible(values[-_WINDOW - 1] - values[-1]):
                return True
            monitor.checkpointer.offer(monitor, self._state)
        return False

    def _refresh(self) -> None:
        self.optimiser.refresh()
        self._values[:] = [self.optimiser.value]

    def _in_rounds(self, monitor: Monitor) -> bool:
        """Minimise round after round, and return whether it converged.

        The next round moves the minimum, so this one's is sought only while that gains more than such a move changes.
        It has converged when a round has found its minimum, and began or ended where the last one ended.
        """
        normaliser, optimiser = self._objective.normaliser, self.optimiser
        if not normaliser.has_rounds:
            return bool(self._descend(monitor))
        while self._round < getattr(self._options, "rounds", 1) - 1:
            if (at_minimum := self._descend(monitor, _ROUND_GAIN * self._jump)) is None:
                return False
            if at_minimum and self._negligible(min(self._jump, abs(optimiser.value - self._last_round))):
                return True
            self._last_round, self._round = optimiser.value, self._round + 1
            normaliser.next_round()
            self._refresh()
            self._jump = abs(optimiser.value - self._last_round)
        self._descend(monitor)
        return False

    def run(
        self, monitor: Monitor, saved: State | None = None, pause_at: float = math.inf, carried: State | None = None
    ) -> bool:
        """Returns whether it converged before the step `pause_at`.

        It goes on from a checkpoint's `saved` state, and adds the caller's `carried` arrays to the checkpoints.
        """
        self._pause_at, self._carried = pause_at, dict(carried or {})
        whole = self._restore(saved or {})
        while True:
            try:
                if not whole:
                    self._start_again()
                return self._in_rounds(monitor)
            except MultipliersLost:
                whole = False

    def _start_again(self) -> None:
        """Restart from the weights alone: solve for any lost multipliers, and drop the history."""
        packing, optimiser = self._packing, self.optimiser
        self._objective.remote.settle(packing.params(optimiser.point), self._round)
        if self._objective.normaliser.multipliers:
            multipliers = settled(self._objective, packing.params(optimiser.point), self._options, self._round)
            optimiser.point[packing.length :] = multipliers
        optimiser.forget()
        self._rescale_at, self._last_round, self._jump = 0, math.inf, math.inf
        self._refresh()

    def _state(self) -> State:
        if self._objective.remote.length:  # the rest is of no use without the multipliers, which stay where they are
            return {"round": np.array(self._round)}
        values = np.full(_STEPS_PER_ROUND + 1, np.nan)
        values[: len(self._values)] = self._values
        numbers = {"round": self._round, "last_round": self._last_round, "rescale_at": self._rescale_at}
        numbers |= {"jump": self._jump} if self._objective.normaliser.has_rounds else {}
        arrays = {"values": values, "normaliser": packed(self._objective.normaliser.state())}
        arrays |= self._coordinates() | self._carried
        return {**self.optimiser.state(), **arrays, **{name: np.array(value) for name, value in numbers.items()}}

    def _coordinates(self) -> dict[str, Array]:
        """Return what a checkpoint needs beside the weights, if the point is not the weights."""
        state = self._packing.state()
        return state | {"point": self.optimiser.point} if state else {}

    def _restore(self, saved: State) -> bool:
        """Load a saved state, and return whether the run can go on as if it had never stopped."""
        if not saved:
            return True
        self._round = int(np.sum(saved.get("round", 0)))
        if self._objective.remote.length or not fits(saved, self._state()):
            return False
        normaliser = self._objective.normaliser
        for _ in range(min(self._round, getattr(self._options, "rounds", 1))):  # it counts them
            normaliser.next_round()
        fill(normaliser.state(), saved["normaliser"])
        for name, array in self._coordinates().items():
            array[...] = saved[name]
        self.optimiser.restore(saved)
        self._last_round, self._rescale_at = float(saved["last_round"]), int(saved["rescale_at"])
        self._jump = float(saved.get("jump", math.inf))
        self._values[:] = saved["values"][~np.isnan(saved["values"])].tolist()
        return True


def settled(objective: Loss, params: Params, options: Optimised, rounds: int) -> Array:
    """Return the multipliers that some rounds lead to while the weights stand still."""
    if not (isinstance(options, Camel) and objective.normaliser.multipliers):
        return np.empty(0)
    options = replace(options, l1=0.0, rounds=min(rounds + 1, _SETTLING_ROUNDS))
    most = _STEPS_PER_ROUND * (options.rounds + 4)  # the last round is given longer
    training = FullBatch(objective, Packing(params, set()), replace(options, iterations=most))
    training.run(Monitor(params, None, 1, None))
    return training.optimiser.point
