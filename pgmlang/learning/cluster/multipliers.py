"""L-BFGS on vectors that are split among workers, for CAMEL, whose multipliers grow with the data.

Each worker holds the multipliers of its examples. The driver holds the weights and runs the algorithm, for which it
needs only inner products of the workers' parts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.linalg import optimiser_steps
from pgmlang.learning.cluster.pool import WorkerPool
from pgmlang.learning.objectives.remote_multipliers import MultipliersLost, RemoteMultipliers
from pgmlang.learning.optim.monitor import Params


class Part:
    """One worker's part of the L-BFGS vectors. After a step, `trial` and its gradient hold the previous point."""

    def __init__(self, length: int, memory: int = 0) -> None:
        self.point, self.trial, self.gradient, self.trial_gradient, self.direction = np.zeros((5, length))
        steps, changes = np.zeros((2, memory, length), np.float32)
        self.history = optimiser_steps.History(steps, changes, np.ones(length, np.float32))
        self.fresh = True  # until it has taken part in a step

    def at(self, length: float | None) -> tuple[Array, Array]:
        """Return the current point, or the trial point at this step length, and the array for its gradient."""
        if length is None:
            return self.point, self.gradient
        optimiser_steps.add_scaled(self.trial, self.point, self.direction, length)
        return self.trial, self.trial_gradient

    def accept(self) -> None:
        self.point, self.trial = self.trial, self.point
        self.gradient, self.trial_gradient = self.trial_gradient, self.gradient
        self.fresh = False

    def project(self, filled: int) -> Array:
        return optimiser_steps.project(self.history, filled, self.gradient)

    def remember(self, row: int, filled: int) -> Array:
        old, new = (self.trial, self.trial_gradient), (self.point, self.gradient)
        return optimiser_steps.remember(self.history, row, filled, old, new, self.gradient)

    def scaled_residual(self, weights: Array, gain: float) -> Array:
        return optimiser_steps.scaled_residual(self.history, weights.copy(), self.gradient, gain, self.direction)

    def descend(self, weights: Array) -> tuple[float, float]:
        slope = optimiser_steps.descend(self.history, weights.copy(), self.gradient, self.direction)
        return slope, float(np.abs(self.direction).max(initial=0.0))


def _on_part(shard: Any, method: Callable[..., Any], *args: Any) -> Any:
    return method(shard.part, *args)


def _reserve(shard: Any, memory: int) -> None:
    shard.reserve(memory)


def _settle(shard: Any, params: Params, rounds: int) -> None:
    shard.settle(params, rounds)


class WorkerMultipliers(RemoteMultipliers):
    """The driver's handle on all the workers' parts."""

    def __init__(self, pool: WorkerPool[Any], length: int) -> None:
        self._pool, self.length = pool, length
        self._losses, self._in_use = pool.losses, False
        self._move: float | None = None
        self.rounds = 0

    def check(self) -> None:
        """Raise `MultipliersLost` if a worker has been rebuilt, and so has lost its part."""
        if self._in_use and self._pool.losses != self._losses:
            raise MultipliersLost

    def _call_parts(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        answers, self._in_use = self._pool.call(_on_part, method, *args), True
        self.check()
        return answers

    def reserve(self, memory: int) -> None:
        self._pool.setup(_reserve, memory)

    def project(self, filled: int) -> Array:
        return np.sum(self._call_parts(Part.project, filled), axis=0)

    def remember(self, row: int, filled: int) -> Array:
        return np.sum(self._call_parts(Part.remember, row, filled), axis=0)

    def scaled_residual(self, weights: Array, gain: float) -> Array:
        return np.sum(self._call_parts(Part.scaled_residual, weights, gain), axis=0)

    def descend(self, weights: Array) -> float:
        slopes, longest = zip(*self._call_parts(Part.descend, weights), strict=True)
        self.slope, self.longest = sum(slopes), max(longest)
        return self.slope

    def move(self, length: float) -> None:
        self._move = length

    def take_move(self) -> float | None:
        length, self._move = self._move, None
        return length

    def accept(self) -> None:
        self._pool.defer(_on_part, Part.accept)

    def settle(self, params: Params, rounds: int) -> None:
        self._pool.map_reduce(lambda *_: None, _settle, params, rounds)
        self._losses, self._move, self.rounds = self._pool.losses, None, rounds
