"""Special factors that see their variables only through a total, and `all_different`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pgmlang.ir.arrays import Array, distinct_rows, offsets, ragged_arange, ranges
from pgmlang.ir.special import SpecialGroup


@dataclass(frozen=True, eq=False)
class Stepped(SpecialGroup):
    """Every state of every variable in a scope has a number, its *step*."""

    step_at: Array  # [edges + 1], into `steps`
    steps: Array

    @property
    def sizes(self) -> Array:
        """[edges]"""
        return np.diff(self.step_at)

    @property
    def bits(self) -> Array:
        """log2 of the entries that each factor's table would have."""
        owner = ragged_arange(np.diff(self.scope_at))[0]
        return np.bincount(owner, np.log2(self.sizes), self.count)

    def take(self, factors: Array) -> Self:
        arities = np.diff(self.scope_at)[factors]
        edges = ranges(self.scope_at[factors], arities)
        sizes = self.sizes[edges]
        steps = self.steps[ranges(self.step_at[edges], sizes)]
        return replace(self, scope_at=offsets(arities), scope=self.scope[edges], step_at=offsets(sizes), steps=steps)


@dataclass(frozen=True, eq=False)
class Tallies(Stepped):
    """A factor scores `table[total of the steps, state of the head]`. The head ends its scope, and its steps are 0."""

    heads: int  # the states of the head; 0 if there is none, and the tables have one column
    table_at: Array  # [factors + 1], into `tables`
    tables: Array
    conditional: bool = False  # each is a distribution of its head

    def take(self, factors: Array) -> Self:
        lengths = np.diff(self.table_at)[factors]
        tables = self.tables[ranges(self.table_at[factors], lengths)]
        return replace(super().take(factors), table_at=offsets(lengths), tables=tables)

    def scores_at(self, first: Array, totals: Array) -> Array:
        """For columns of the tables that start at `first`."""
        raise NotImplementedError

    def score(self, states: Array) -> Array:
        own = states[..., self.scope]
        totals = np.add.reduceat(self.steps[self.step_at[:-1] + own], self.scope_at[:-1], axis=-1)
        columns = own[..., self.scope_at[1:] - 1] if self.heads else 0
        return self.scores_at(self.table_at[:-1] + columns, totals).sum(axis=-1)


class Counts(Tallies):
    """The steps are whole numbers, and each variable's least is 0."""

    kind = "count"

    def scores_at(self, first: Array, totals: Array) -> Array:
        return self.tables[first + totals * max(self.heads, 1)]


class NoisyOrs(Tallies):
    """A variable fails to fire with probability exp(−step). Row 0 of a table holds if all fail, and else row 1."""

    kind = "noisy-or"

    def scores_at(self, first: Array, totals: Array) -> Array:
        with np.errstate(divide="ignore"):
            fired = self.tables[first + max(self.heads, 1)] + np.log(-np.expm1(-totals))
        return np.logaddexp(self.tables[first] - totals, fired)


class AllDifferent(Stepped):
    """The steps are codes of values, and no two variables of a factor may take the same."""

    kind = "all-different"

    def score(self, states: Array) -> Array:
        owner = ragged_arange(np.diff(self.scope_at))[0]
        keys = np.sort(self.steps[self.step_at[:-1] + states[..., self.scope]] * self.count + owner, axis=-1)
        return np.where((keys[..., 1:] == keys[..., :-1]).any(axis=-1), -np.inf, 0.0)

    def as_counts(self) -> Counts:
        """For each value: at most one variable takes it; or exactly one, if there are as many values as variables."""
        arities, edge = np.diff(self.scope_at), ragged_arange(self.sizes)[0]
        owner = ragged_arange(arities)[0][edge]
        one_of, value = distinct_rows([owner, self.steps], len(edge))
        takers = distinct_rows([value, edge], len(edge))[0]  # a state for each edge of the counts
        lengths, sizes = np.bincount(value[takers]), self.sizes[edge[takers]]
        steps = self.steps[ranges(self.step_at[edge[takers]], sizes)] == np.repeat(self.steps[takers], sizes)
        count, total = ragged_arange(lengths + 1)
        spare = (np.bincount(owner[one_of]) - arities)[owner[one_of]][count]
        allowed = ((total == 1) & (spare >= 0)) | ((total == 0) & (spare > 0))
        return Counts(
            self.name,
            self.site,
            offsets(lengths),
            self.scope[edge[takers]],
            offsets(sizes),
            steps.astype(np.int64),
            0,
            offsets(lengths + 1),
            np.where(allowed, 0.0, -np.inf),
        )
