"""A first fit for hidden states, in which every state explains all the observed inputs.

From a start far from the data, the nearest state would take all of it and the others would never recover. After this
fit they all lie on the data, with its spread.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pgmlang.autodiff.reverse_mode import Tape
from pgmlang.base.limits import Budget
from pgmlang.factors.table.learned import group_of
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import Grounded
from pgmlang.learning.objectives.loss import Loss
from pgmlang.learning.options import Likelihood


@dataclass(frozen=True)
class Pooling(Likelihood):
    """The options of a stage that minimises `Pooled`."""


class Pooled(Loss):
    """Minus the log-probability of the observed inputs, averaged over the states of their parents."""

    def __init__(self, data: Grounded, budget: Budget) -> None:
        groups = [group_of(potential, budget) for potential in data.potentials if potential.emission]
        self._tape, self._shares = Tape([group.tables for group in groups]), []
        self._called = False
        for group in groups:
            uses = np.bincount(group.which, minlength=group.tables.shape[0]) / math.prod(group.shape)
            self._shares.append(np.repeat(uses, math.prod(group.shape)).reshape(1, *group.tables.shape))

    @property
    def inference(self) -> str:
        return "exact"

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        tables = self._tape.forward(params)
        if not self._called:  # what a table rules out from the start is left out; a later −∞ is an overflow
            for table, share in zip(tables, self._shares, strict=True):
                share[table == -np.inf] = 0.0
        shares, self._called = self._shares, True
        with np.errstate(all="ignore"):
            loss = -sum(float((share * table)[share > 0].sum()) for share, table in zip(shares, tables, strict=True))
        if not math.isfinite(loss):
            return math.inf, {}, multipliers
        return loss, self._tape.backward([-share for share in shares], wanted), multipliers
