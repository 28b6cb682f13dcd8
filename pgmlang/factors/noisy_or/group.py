"""The factors of a noisy-OR (Pearl 1988)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np

from pgmlang.factors.formula import Formula
from pgmlang.factors.noisy_or import max_product
from pgmlang.factors.noisy_or.recognition import as_product, is_linear
from pgmlang.factors.totals.group import TotalFactors
from pgmlang.factors.totals.partial_sums import Totals
from pgmlang.factors.totals.recognition import around_total, total_factors
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import Potential
from pgmlang.graph.special import Gradients, SpecialGroup, Sweep

_LEAST_STEP = 1e-100  # in place of a learned step of 0, at which the chance of firing would hide its slope
_STEPS_PER_CAUSE = 1000.0  # of max-product


class NoisyOrs(TotalFactors):
    """A cause fails to fire with probability exp(−step). Row 0 of a table holds if all fail, and otherwise row 1."""

    kind = "noisy-or"

    @classmethod
    def recognise(cls, formula: Formula) -> list[Self | Potential]:
        replaced = around_total(formula, partial(as_product, formula))
        if replaced is None or not is_linear(replaced[1], logged=True):
            return []
        return total_factors(cls, formula, *replaced, np.ones(formula.rows, np.int64))

    def scores_at(self, first: Array, totals: Array) -> Array:
        with np.errstate(divide="ignore"):
            fired = self.tables[first + max(self.heads, 1)] + np.log(-np.expm1(-totals))
        return np.logaddexp(self.tables[first] - totals, fired)

    def _pack(self) -> Totals:
        """There are two totals: no cause has fired, or some cause has."""
        steps = np.maximum(self.steps, _LEAST_STEP) if "steps" in self.learned else self.steps
        with np.errstate(divide="ignore"):
            fire = np.log(-np.expm1(-steps))
        edges = self.scope_at, self.scope, self.state_at, np.ones(len(steps), np.int64)
        factors = np.full(self.count, 2), np.zeros(self.count, bool), np.full(self.count, self.heads)
        return Totals(*edges, fire, -steps, *factors, self.table_at, self.tables)

    # The best states need a sum inside the maximum, so the partial totals do not give them.

    def is_exact(self, maximise: bool) -> bool:
        return not maximise

    def messages(self, incoming: Array, maximise: bool) -> tuple[Array, Array]:
        if not maximise:
            return super().messages(incoming, maximise)
        outgoing, run = np.empty(len(incoming)), max_product.messages.sized(_STEPS_PER_CAUSE * len(self.scope))
        run(self.packed, incoming, outgoing, *max_product.new_fronts(self.packed))
        return outgoing, np.maximum.reduceat(incoming + outgoing, self.state_at[:-1])[self.scope_at[:-1]]

    def send(self, sweep: Sweep) -> float:
        return SpecialGroup.send(self, sweep) if sweep.maximise else super().send(sweep)

    def choose(self, incoming: Array, states: Array, factors: Array, random: np.random.Generator | None) -> None:
        if random:
            return super().choose(incoming, states, factors, random)
        fronts, lengths = max_product.new_fronts(self.packed)
        run = max_product.choose_in_turn.sized(_STEPS_PER_CAUSE * len(self.scope))
        run(self.packed, factors, incoming, fronts[0], lengths[0], states[0])

    # Gradients

    def conditional_gradients(self, states: Array, weights: Array) -> Gradients:
        first, totals = self._changed_totals(states)
        scores, second = self.scores_at(first, totals), first + max(self.heads, 1)
        scores = np.where((weights != 0) & (scores > -np.inf), scores, np.inf)
        quiet = weights * np.exp(self.tables[first] - totals - scores)  # the weight of no cause having fired
        by_total = weights * np.exp(self.tables[second] - totals - scores) - quiet
        # A changed total has its edge's changed step, and the steps that the other edges have taken.
        by_edge = np.add.reduceat(by_total, self.state_at[:-1])
        by_factor = np.bincount(self.factor_of_edge, by_edge)
        by_total[self.state_at[:-1] + states] += by_factor[self.factor_of_edge] - by_edge
        by_tables = np.bincount(np.append(first, second), np.append(quiet, weights - quiet), len(self.tables))
        return {"tables": by_tables, "steps": by_total}

    def decomposed_expectations(self, marginals: Sequence[Array]) -> Gradients:
        """A link's scores depend on its step only where no earlier cause has fired."""
        by_steps, totals = np.zeros(len(self.steps)), self.packed
        for edges, links in zip(self._link_sets() if "steps" in self.learned else (), marginals, strict=False):
            states = self.state_at[edges, None] + np.arange(links.shape[2])
            by_steps[states] = links[:, 0, :, 1] * np.exp(totals.idle[states] - totals.fire[states])
            by_steps[states] -= links[:, 0, :, 0]
        return super().decomposed_expectations(marginals) | {"steps": by_steps}
