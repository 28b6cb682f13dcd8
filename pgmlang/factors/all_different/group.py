"""The factors of `require all_different(…)`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from pgmlang.base import limits
from pgmlang.base.limits import Budget
from pgmlang.factors.all_different import swaps
from pgmlang.factors.count.group import Counts
from pgmlang.factors.formula import Formula
from pgmlang.factors.potentials import potentials_of
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, distinct_rows, equal_rows, offsets, ragged_arange, ranges, sorted_set
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.problem import Potential
from pgmlang.graph.special import SpecialGroup
from pgmlang.kernels.runtime import jit


@dataclass(frozen=True, eq=False)
class AllDifferent(SpecialGroup):
    """No two variables of a factor may take the same value.

    Its best assignment is a matching. Its sum is a permanent, which is #P-hard, so its messages are approximate.
    """

    kind = "all-different"
    prefers_tables = sends_messages = False
    layout: ClassVar[Mapping[str, str]] = {"values": "state"}
    values: Array  # by edge state: a code for the value

    @classmethod
    def recognise(cls, formula: Formula) -> list[SpecialGroup | Potential]:
        """Each entry must be a constant, or read a variable that no other reads. A small one stays a table."""
        terms = None
        match formula.score:
            case ex.Apply(op="where", args=(ex.Reduce(op="all_different", args=(array,)), *outcomes)):
                required = [arg.value.tolist() for arg in outcomes if isinstance(arg, ex.Const)] == [[0], [-math.inf]]
                if required and formula.widths[1].max() > limits.SMALL_BITS:
                    terms = formula.splitter.entries(array)
        if terms is None or (numbers := terms.numbers()) is None:
            return []
        rows, at = np.nonzero(terms.variables >= 0)
        scope = terms.variables[rows, at].astype(np.int32)
        edge, state = ragged_arange(formula.sizes[scope])
        values = numbers[state, rows[edge], at[edge]]
        if np.isnan(values).any() or len(distinct_rows([rows, scope], len(rows))[0]) < len(rows):
            return []
        line, codes = (formula.name, formula.site), np.unique(values, return_inverse=True)[1]
        whole = cls(*line, offsets(np.bincount(rows)), scope, offsets(formula.sizes[scope]), codes)
        taken, impossible = _against_constants(terms.variables, numbers[0], rows[edge], values)
        unary = [whole._forbidding(taken).take(sorted_set(edge[taken]))]
        if impossible:  # a count of no variables, which forbids everything
            empty = np.zeros(2, np.int64), scope[:0], offsets(codes[:0]), codes[:0]
            unary.append(Counts(*line, *empty, 0, np.arange(2), np.array([-np.inf])))
        tables = [potential for counts in unary for potential in potentials_of(counts, formula.budget, "")]
        return [whole.take(np.flatnonzero(whole.arities > 1)), *tables]

    def _forbidding(self, taken: Array) -> Counts:
        """For each edge a count of that one variable, which forbids the states that are `taken`."""
        scope_at, tables = np.arange(len(self.scope) + 1), np.tile([0.0, -np.inf], len(self.scope))
        return Counts(self.name, self.site, scope_at, self.scope, self.state_at, taken * 1, 0, 2 * scope_at, tables)

    def scores(self, states: Array) -> Array:
        # Sorting keeps the edges of each factor together, and brings equal values side by side.
        keys = self.factor_of_edge * (self.values.max(initial=0) + 1) + self.values[self.state_at[:-1] + states]
        repeats = np.diff(np.sort(keys, axis=-1), axis=-1, prepend=-1) == 0
        return np.where(np.logical_or.reduceat(repeats, self.scope_at[:-1], axis=-1), -np.inf, 0.0)

    def conditional_scores(self, states: Array) -> Array:
        edge, taken = ragged_arange(self.sizes)[0], self.state_at[:-1] + states
        value = self._slots
        takers = np.bincount(value[taken], minlength=len(value))
        repeats = self.arities - np.bincount(self.factor_of_edge, 1 / takers[value[taken]]).round()
        among_others = repeats[self.factor_of_edge] - (takers[value[taken]] > 1)
        return np.where((among_others[edge] > 0) | (takers[value] > (value == value[taken][edge])), -np.inf, 0.0)

    def is_exact(self, maximise: bool) -> bool:
        return maximise

    def score_range(self) -> tuple[float, float]:
        return 0.0, 0.0

    def choose(self, incoming: Array, states: Array, factors: Array, random: np.random.Generator | None) -> None:
        """The best states solve an assignment problem. Draws need the factor's table."""
        if random:
            return super().choose(incoming, states, factors, random)
        for first, stop in zip(self.scope_at[factors].tolist(), self.scope_at[factors + 1].tolist(), strict=True):
            scope, span = self.scope[first:stop], slice(self.state_at[first], self.state_at[stop])
            row, state = ragged_arange(self.sizes[first:stop])
            given = states[0, scope[row]]
            scores = np.where(given < 0, incoming[span], np.where(given == state, 0.0, -np.inf))
            matched = _match(row, self.values[span], scores)
            states[0, scope[row[matched]]] = state[matched]

    def move(
        self, incoming: Array, states: Array, free: Array, factors: Array, random: np.random.Generator, maximise: bool
    ) -> None:
        """A sampler swaps the values of two variables, or takes a value that is spare."""
        if maximise:
            return super().move(incoming, states, free, factors, random, maximise)
        taken, moving = states[self.scope], free[self.scope] & np.isin(self.factor_of_edge, factors)
        edges, holder = np.flatnonzero(moving), np.full(self._slots.max() + 1, -1)
        holder[self._slots[self.state_at[:-1] + taken]] = np.where(moving, np.arange(len(moving)), -2)
        run = swaps.swap.sized(swaps.TRIES * (20 * len(edges) + self.sizes[edges].sum()))
        run(self.state_at, self._slots, incoming, edges, int(random.integers(2**62)), taken, holder)
        states[self.scope[edges]] = taken[edges]

    @cached_property
    def _slots(self) -> Array:
        """By edge state: a number for the pair of its factor and its value."""
        return distinct_rows([np.repeat(self.factor_of_edge, self.sizes), self.values], len(self.values))[1]

    def for_messages(self) -> Counts:
        """For each value: at most one variable takes it; or exactly one, if there are as many values as variables."""
        edge = ragged_arange(self.sizes)[0]
        factor = self.factor_of_edge[edge]
        one_of, value = distinct_rows([factor, self.values], len(edge))
        takers = distinct_rows([value, edge], len(edge))[0]  # a state for each edge of the counts
        arities, sizes = np.bincount(value[takers]), self.sizes[edge[takers]]
        steps = self.values[ranges(self.state_at[edge[takers]], sizes)] == np.repeat(self.values[takers], sizes)
        count, total = ragged_arange(arities + 1)
        spare = (np.bincount(factor[one_of]) - self.arities)[factor[one_of]][count]
        tables = np.where(((total == 1) & (spare >= 0)) | ((total == 0) & (spare > 0)), 0.0, -np.inf)
        edges = offsets(arities), self.scope[edge[takers]], offsets(sizes)
        return Counts(self.name, self.site, *edges, steps.astype(np.int64), 0, offsets(arities + 1), tables)

    def as_tables(self, budget: Budget, user: str) -> list[FactorGroup]:
        """A table for each pair of variables."""
        place, sizes, span, groups = ragged_arange(self.arities)[1], self.sizes, self.site.span, []
        budget.require(48.0 * place.sum() * (1 + sizes.max(initial=0)), "a factor for each pair of variables", span)
        earlier, later = ranges(self.scope_at[self.factor_of_edge], place), np.repeat(np.arange(len(place)), place)
        pairs = np.stack([earlier, later], axis=1)
        for rows in equal_rows(sizes[pairs]):
            a, b = (self.values[self.state_at[edges, None] + np.arange(sizes[edges[0]])] for edges in pairs[rows].T)
            if (a == a[0]).all() and (b == b[0]).all():
                a, b = a[:1], b[:1]
            budget.require(9.0 * a.size * b.shape[1], "a table for each pair of variables", span)
            tables = np.where(a[:, :, None] == b[:, None], -np.inf, 0.0)
            groups.append(FactorGroup(self.name, self.scope[pairs[rows]], tables))
        return groups


def _against_constants(variables: Array, constants: Array, rows: Array, values: Array) -> tuple[Array, bool]:
    """Whether each of `values` is a constant of its row, and whether any row has a constant twice."""
    constant_rows, at = np.nonzero((variables < 0) & ~np.isnan(constants))  # NaN pads a ragged loop
    codes = np.unique(np.append(constants[constant_rows, at], values), return_inverse=True)[1]
    fixed, others = np.split(np.append(constant_rows, rows) * len(codes) + codes, [len(constant_rows)])
    return np.isin(others, fixed), len(sorted_set(fixed)) < len(fixed)


def _match(row: Array, values: Array, scores: Array) -> Array:
    """The entries with the highest sum of scores, one in each row and no two with the same value; or none."""
    with jit.loading():
        from scipy.optimize import linear_sum_assignment

    column = np.unique(values, return_inverse=True)[1]
    table = np.full((row[-1] + 1, column.max() + 1), -np.inf)
    np.maximum.at(table, (row, column), scores)
    if len(table) <= table.shape[1]:
        with suppress(ValueError):  # every assignment is impossible
            columns = linear_sum_assignment(table, maximize=True)[1]
            return np.flatnonzero((column == columns[row]) & (scores == table[row, column]))
    return row[:0]
