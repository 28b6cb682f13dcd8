"""The prior of a `prob` with no formula: a count that is added to each cell of its table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.language.check.distributions import TABLE_PREFIX
from pgmlang.learning.objectives.loss import Extended, Loss
from pgmlang.learning.options import Likelihood, Training

_LAPLACE = 1.0


def smoothed(names: Iterable[str]) -> list[str]:
    """Return those of the parameters that are the tables of a `prob` with no formula."""
    return sorted(name for name in names if name.startswith(TABLE_PREFIX))


def count_of(options: Training) -> float:
    """Return the count that a stage of training adds."""
    if type(options) is not Likelihood:
        return 0.0
    return _LAPLACE if options.smoothing is None else options.smoothing


def penalty(params: Mapping[str, Array], count: float, gradients: dict[str, Array]) -> float:
    """Return −count·Σ log p over the cells of the tables in `params`, and add its gradient to the flat `gradients`."""
    total = 0.0
    for name in smoothed(params):
        rows = params[name].reshape(-1, params[name].shape[-1])
        logs = rows - np.logaddexp.reduce(rows, 1, keepdims=True)
        total -= count * float(logs.sum())
        gradients[name] = gradients.get(name, 0.0) + count * (rows.shape[1] * np.exp(logs) - 1).ravel()
    return total


class Smoothed(Extended):
    """A loss plus the penalty of the tables that are learned."""

    def __init__(self, loss: Loss, count: float, learned: Iterable[str]) -> None:
        super().__init__(loss)
        self._count, self._names, self.remote = count, smoothed(learned), loss.remote

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        loss, gradients, slope = self.inner(params, wanted, multipliers, seed)
        return loss + penalty({name: params[name] for name in self._names}, self._count, gradients), gradients, slope

    def curvature(self, wanted: set[str]) -> dict[str, Array] | None:
        return self.inner.curvature(wanted)
