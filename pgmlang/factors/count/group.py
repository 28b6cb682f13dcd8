"""The factors of a count."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from pgmlang.autodiff import build
from pgmlang.base import limits
from pgmlang.base.errors import Error, OverBudget
from pgmlang.base.limits import Budget
from pgmlang.factors.count import chains
from pgmlang.factors.count.recognition import as_count
from pgmlang.factors.formula import Formula
from pgmlang.factors.totals.group import TotalFactors
from pgmlang.factors.totals.partial_sums import Totals
from pgmlang.factors.totals.recognition import Replaced, around_total, outer_tables, total_factors
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, offsets, ragged_arange, ranges
from pgmlang.graph.flat import Flat
from pgmlang.graph.problem import Potential
from pgmlang.graph.sparse import from_entries
from pgmlang.graph.special import Gradients, SpecialGroup

_LONGEST_PERIOD = 16


class Counts(TotalFactors):
    """The steps are whole numbers, and each variable's least is 0."""

    kind = "count"

    @classmethod
    def recognise(cls, formula: Formula) -> list[Self | Potential]:
        """A total takes in all that it can, as in `sum(x) - y`; but `abs(sum(x) - y) * y` needs `sum(x)` alone."""

        def bare(node: ex.Expr) -> Replaced | None:
            return as_count(formula, node) if isinstance(node, ex.Reduce | ex.MatMul) else None

        attempts = (around_total(formula, stand_in) for stand_in in (partial(as_count, formula), bare))
        return next(filter(None, (cls._of(formula, replaced) for replaced in attempts if replaced)), [])

    @classmethod
    def _of(cls, formula: Formula, replaced: Replaced) -> list[Self | Potential]:
        steps, outer = replaced
        assert isinstance(steps.steps, ex.Const)
        largest = steps.steps.value[0].max(axis=1)
        highest = np.bincount(steps.rows, largest, formula.rows).astype(np.int64)
        if highest.max() >= limits.TABLE_ENTRIES:
            return []
        try:
            return total_factors(cls, formula, steps, outer, highest)
        except Error as failure:
            if largest.max(initial=0) <= 1 or isinstance(failure, OverBudget):
                raise
        outer_tables(formula, outer, 0 * highest, 1)  # the total that failed may never occur, but 0 always does
        return []

    def scores_at(self, first: Array, totals: Array) -> Array:
        return self.tables[first + totals * max(self.heads, 1)]

    def conditional_gradients(self, states: Array, weights: Array) -> Gradients:
        first, totals = self._changed_totals(states)
        return {"tables": np.bincount(first + totals * max(self.heads, 1), weights, len(self.tables))}

    def _pack(self) -> Totals:
        """With as few totals as the tables need. A learned table keeps all, since each has a gradient."""
        columns, steps, tables = max(self.heads, 1), self.steps, self.tables
        width, cyclic = np.diff(self.table_at) // columns, np.zeros(self.count, bool)
        if not self.learned:
            rows, lengths = tables.reshape(-1, columns), width
            width, cyclic, flipped = _fewest_totals(rows, lengths)
            factor, total = ragged_arange(width)
            total = np.where(flipped[factor], lengths[factor] - 1 - total, total)
            tables, factor = rows[offsets(lengths)[factor] + total].ravel(), np.repeat(self.factor_of_edge, self.sizes)
            highest = np.repeat(np.maximum.reduceat(steps, self.state_at[:-1]), self.sizes)
            steps = np.where(flipped[factor], highest - steps, steps)
            steps = np.where(cyclic[factor], steps % width[factor], np.minimum(steps, width[factor] - 1))
        fire, idle, heads = np.zeros(len(steps)), np.full(len(steps), -np.inf), np.full(self.count, self.heads)
        edges = self.scope_at, self.scope, self.state_at
        return Totals(*edges, steps, fire, idle, width, cyclic, heads, offsets(width * columns), tables)

    def along_chains(self, flat: Flat, owners: Array, budget: Budget) -> list[SpecialGroup]:
        return chains.along_chains(self, flat, owners, budget)

    def demanded(self) -> Array:
        totals = self.packed
        needs_one = (totals.tables[totals.table_at[:-1]] == -np.inf) & (not self.heads)
        return (totals.steps > 0) & np.repeat(needs_one[self.factor_of_edge], self.sizes)

    @classmethod
    def merge(cls, groups: Sequence[Self], budget: Budget) -> list[Self]:
        """Counts of the same things become one, as `2 <= sum(x) <= 4` should."""
        if not (plain := [group for group in groups if not group.heads]):
            return list(groups)
        keys = np.concatenate([group._fingerprints() for group in plain])
        _, first, target = np.unique(keys, return_index=True, return_inverse=True)
        if len(first) == len(keys):
            return list(groups)
        builder, lengths = build.Builder(budget), np.concatenate([np.diff(group.table_at) for group in plain])
        table_at = offsets(lengths)
        sums = from_entries(ranges(table_at[first[target]], lengths), np.arange(table_at[-1]), *[table_at[-1]] * 2)
        parts = [build.const(group.tables) for group in plain]
        tables = [builder.gather(g.source, [part]) if g.source else part for g, part in zip(plain, parts, strict=True)]
        total = builder.sparse_product(sums, builder.concat(tables, -1))
        merged, starts = [group for group in groups if group.heads], offsets(np.array([g.count for g in plain]))
        for group, start, stop in zip(plain, starts, starts[1:], strict=False):
            entries = np.arange(table_at[start], table_at[stop])
            if isinstance(total, ex.Const):
                group = replace(group, tables=total.value[0][entries])
            else:
                group = replace(group, tables=entries, learned=("tables",), source=total)
            merged.append(group.take(np.sort(first[(first >= start) & (first < stop)]) - start))
        return merged

    def _fingerprints(self) -> Array:
        """A hash of each factor's variables and steps, in whatever order they stand."""
        edge, state = ragged_arange(self.sizes)
        mixed = ((self.scope[edge].astype(np.int64) + 1 << 32) + state) * 0x2545F4914F6CDD1D
        for shift in (32, 29, 32):
            mixed = (mixed ^ (mixed >> shift)) * 0x5851F42D4C957F2D
        return np.diff(offsets((mixed ^ (mixed >> 29)) * self.steps)[self.state_at[self.scope_at]])


def _fewest_totals(rows: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """For tables of `lengths` rows: the width, whether they repeat, and whether to count down from the top.

    "At most 3" needs the totals 0…4, "at least n − 1" three from the top, and a parity two.
    """
    starts, (factor, total) = offsets(lengths), ragged_arange(lengths)

    def needed(end: Array, distance: Array) -> Array:
        differs = (rows != rows[end[factor]]).any(axis=1)
        return np.maximum.reduceat(np.where(differs, distance + 2, 1), starts[:-1])

    upward, downward = needed(starts[1:] - 1, total), needed(starts[:-1], lengths[factor] - 1 - total)
    width, cyclic = np.minimum(upward, downward), np.zeros(len(lengths), bool)
    for period in range(2, min(_LONGEST_PERIOD + 1, width.max())):
        repeats = np.logical_and.reduceat((rows == rows[starts[factor] + total % period]).all(axis=1), starts[:-1])
        cyclic |= (better := repeats & (period < width))
        width[better] = period
    return width, cyclic, (downward < upward) & ~cyclic
