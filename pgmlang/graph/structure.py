"""A factor graph as a structure plus its scores, for one example or a batch of them.

An engine prepares a `Structure` once, and then solves any `Scores` on it. `Structure.of` and `Scores.of` take a
`FactorGraph` apart, and `Structure.graph` puts one together.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmlang.base import limits
from pgmlang.graph.arrays import Array, distinct_rows, offsets, ranges, sorted_set
from pgmlang.graph.evidence import Evidence
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.flat import Flat, end_to_end, joining, unary_groups, unary_scores
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.special import SpecialGroup
from pgmlang.graph.variables import Block, Domain, Variables

_EXPANDED_ENTRIES = 2**20  # a weighted group up to this size gets a table per factor, which needs no exp() per use
_NOTHING = np.empty(0)


class Scores(NamedTuple):
    """The numbers of a graph, as natural logs. Their gradients, which are marginals, have the same layout."""

    unary: Array  # for every state of every variable
    tables: Array  # all the tables of `Structure.groups`, end to end
    special: Array = _NOTHING  # what the `learned` fields of the special factors point to
    constant: float = 0.0

    @classmethod
    def of(cls, graph: FactorGraph, evidence: Evidence) -> Scores:
        return cls(unary_scores(graph, evidence), _tables_of(joining(graph)), _NOTHING, graph.constant)

    @property
    def valid(self) -> bool:
        """Whether none is NaN or too large."""
        peaks = (self.unary.max(initial=0), self.tables.max(initial=0), self.special.max(initial=0), self.constant)
        return all(peak <= limits.SCORE for peak in peaks)

    def on_host(self) -> Scores:
        return Scores(np.asarray(self.unary), np.asarray(self.tables), np.asarray(self.special), self.constant)


@dataclass(frozen=True, eq=False)
class TableLayout:
    """A group of factors on two or more variables, without the numbers in its tables."""

    scopes: Array  # int32 [factors, arity]
    shape: tuple[int, ...]  # of a table
    table_count: int
    which: Array | None = None  # each factor's table; by default the only one, or the factor's own
    weights: Array | None = None  # which multiply the tables

    @classmethod
    def of(cls, group: FactorGroup) -> TableLayout:
        if _is_expanded(group):
            return cls(group.scopes, group.shape, group.count)
        return cls(group.scopes, group.shape, len(group.tables), weights=group.weights)

    @property
    def entries(self) -> int:
        return math.prod(self.shape)

    @property
    def table_of(self) -> Array:
        """The number of each factor's table."""
        if self.which is not None:
            return self.which
        return np.arange(len(self.scopes)) if self.table_count > 1 else np.broadcast_to(0, len(self.scopes))

    def take(self, rows: Array) -> TableLayout:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, scopes=self.scopes[rows], which=self.table_of[rows], weights=weights)


def _is_expanded(group: FactorGroup) -> bool:
    return group.weights is not None and group.count * group.entries <= _EXPANDED_ENTRIES


def _tables_of(groups: Sequence[FactorGroup]) -> Array:
    return end_to_end([group.dense() if _is_expanded(group) else group.tables for group in groups], np.float64)


@dataclass(frozen=True, eq=False)
class Structure:
    """Which variables each factor joins. The variables are numbered example after example, and no factor joins two
    examples. Factors on one variable have no place here: they are summed into `Scores.unary`."""

    sizes: Array  # the number of states of each variable
    state_at: Array  # [variables + 1], into `Scores.unary`
    example_at: Array  # [examples + 1], into the variables
    groups: tuple[TableLayout, ...] = ()
    special: tuple[SpecialGroup, ...] = ()

    @classmethod
    def of(cls, graph: FactorGraph) -> Structure:
        variables, groups = graph.variables, tuple(map(TableLayout.of, joining(graph)))
        return cls(variables.sizes, variables.state_at, np.array([0, len(variables)]), groups, graph.special)

    @property
    def example_count(self) -> int:
        return len(self.example_at) - 1

    def example_of(self, variables: Array) -> Array:
        return np.searchsorted(self.example_at, variables, "right") - 1

    # The layout of the tables

    @cached_property
    def group_at(self) -> Array:
        """[groups + 1]: where the tables of each group start in `Scores.tables`."""
        return offsets(np.array([group.table_count * group.entries for group in self.groups], np.int64))

    @cached_property
    def table_at(self) -> Array:
        """[tables + 1]: where each table starts."""
        entries = np.array([group.entries for group in self.groups], np.int64)
        return offsets(np.repeat(entries, np.array([group.table_count for group in self.groups], np.int64)))

    @cached_property
    def table_of(self) -> Array:
        """The number of each factor's table, among all."""
        return np.searchsorted(self.table_at, self.skeleton.table_at)

    @cached_property
    def shared(self) -> int:
        """Past this entry, no table belongs to more than one factor."""
        sharing = [at for at, group in enumerate(self.groups) if np.bincount(group.table_of).max(initial=0) > 1]
        return int(self.group_at[max(sharing, default=-1) + 1])

    @cached_property
    def skeleton(self) -> Flat:
        """The arrays that kernels take, without scores. The factors are in the order of their groups."""
        counts = np.array([len(group.scopes) for group in self.groups], np.int64)
        arities = np.array([len(group.shape) for group in self.groups], np.int64)
        table_at, weight = np.repeat(self.group_at[:-1], counts), np.ones(counts.sum())
        for group, first in zip(self.groups, offsets(counts).tolist(), strict=False):
            factors = slice(first, first + len(group.scopes))
            if group.table_count > 1:
                table_at[factors] += group.table_of * group.entries
            if group.weights is not None:
                weight[factors] = group.weights
        pairs = (arities == 2).all()
        scope_at = np.arange(0, 2 * len(weight) + 1, 2) if pairs else offsets(np.repeat(arities, counts))
        scope = end_to_end([group.scopes for group in self.groups], np.int32)
        return Flat(self.sizes.astype(np.int64), self.state_at, _NOTHING, scope_at, scope, table_at, weight, _NOTHING)

    # With scores

    def flat(self, scores: Scores) -> Flat:
        return self.skeleton._replace(unary=scores.unary, tables=scores.tables)

    def factor_groups(self, scores: Scores) -> list[FactorGroup]:
        """The groups on two or more variables, in the order of the skeleton."""
        groups = []
        for group, start in zip(self.groups, self.group_at.tolist(), strict=False):
            tables = scores.tables[start : start + group.table_count * group.entries].reshape(-1, *group.shape)
            tables = tables if group.which is None or len(tables) == 1 else tables[group.which]
            groups.append(FactorGroup("", group.scopes, tables, group.weights))
        return [group for group in groups if group.count]

    def special_groups(self, scores: Scores) -> tuple[SpecialGroup, ...]:
        return tuple(group.with_scores(scores.special) for group in self.special)

    def graph(self, scores: Scores) -> FactorGraph:
        """The factor graph, whose variables have no names."""
        block = Block("", self.sizes.shape, Domain(range(self.sizes.max(initial=1))), 0, sizes=self.sizes)
        groups = *unary_groups(scores.unary, self.sizes, self.state_at), *self.factor_groups(scores)
        return FactorGraph(Variables([block]), groups, scores.constant, special=self.special_groups(scores))

    # Assignments

    def _entries_at(self, states: Array) -> Iterator[tuple[Array, Array]]:
        """For each group, of the factors whose variables all have a state: the entry taken, and the first variable."""
        for group, start in zip(self.groups, self.group_at, strict=False):
            taken = states[group.scopes]
            known = (taken >= 0).all(axis=1)
            entries = np.ravel_multi_index((group.table_of[known], *taken[known].T), (group.table_count, *group.shape))
            yield start + entries, group.scopes[known, 0]

    def statistics(self, states: Array) -> tuple[Array, Array, Array]:
        """What an assignment (-1 where unknown) takes: places in `Scores.unary`, entries of the tables, and how often
        it takes each of those entries."""
        entries = end_to_end([entries for entries, _ in self._entries_at(states)], np.int64)
        return (self.state_at[:-1] + states)[states >= 0], *np.unique(entries, return_counts=True)

    def score_by_example(self, scores: Scores, states: Array) -> Array:
        """The score of an assignment in each example, without the constant. No group may have weights."""
        totals = scores.unary[self.state_at[:-1] + states]
        for entries, variables in self._entries_at(states):
            totals += np.bincount(variables, scores.tables[entries], len(totals))
        for group in self.special_groups(scores):
            totals += np.bincount(group.scope[group.scope_at[:-1]], group.scores(states[group.scope]), len(totals))
        examples = np.repeat(np.arange(self.example_count), np.diff(self.example_at))
        return np.bincount(examples, totals, self.example_count)

    # Parts

    def with_only(self, factors: Array) -> Structure:
        """With only the table factors that are marked. The same scores fit it."""
        starts = offsets(np.array([len(group.scopes) for group in self.groups], np.int64))
        marks = zip(self.groups, np.split(factors, starts[1:-1]), strict=False)
        return replace(self, groups=tuple(g if mark.all() else g.take(np.flatnonzero(mark)) for g, mark in marks))

    @cached_property
    def _by_example(self) -> list[tuple[Array, Array]]:
        """For each group, tables first: its factors in the order of their first variables, and those variables."""
        firsts = [group.scopes[:, 0] for group in self.groups] + [g.scope[g.scope_at[:-1]] for g in self.special]
        return [(order := np.argsort(v, kind="stable"), v[order].astype(np.int64)) for v in firsts]

    def part(self, examples: Array) -> Part:
        """These examples, which ascend, as a structure of their own."""
        bounds = self.example_at[np.array([examples, examples + 1])]
        variables, rows = ranges(bounds[0], counts := bounds[1] - bounds[0]), []
        for order, firsts in self._by_example:
            start, stop = firsts.searchsorted(bounds)
            rows.append(order[ranges(start, stop - start)])
        groups, entries, special = [], [], []

        def renumbered(scopes: Array) -> Array:
            adjacent = variables[-1] - variables[0] < len(variables)
            return (scopes - variables[0] if adjacent else np.searchsorted(variables, scopes)).astype(np.int32)

        for group, start, factors in zip(self.groups, self.group_at, rows, strict=False):
            if len(factors):
                some = group.take(factors)
                one_of, which = distinct_rows([some.table_of], len(factors))
                entries.append(start + some.table_of[one_of, None] * group.entries + np.arange(group.entries))
                scopes = renumbered(some.scopes)
                groups.append(replace(some, scopes=scopes, table_count=len(one_of), which=which))
        for kind, factors in zip(self.special, rows[len(self.groups) :], strict=True):
            if len(factors):
                taken = kind.take(factors)
                special.append(replace(taken, scope=renumbered(taken.scope)))
        read = sorted_set(end_to_end([getattr(group, name) for group in special for name in group.learned], np.int64))
        special = [replace(g, **{name: np.searchsorted(read, getattr(g, name)) for name in g.learned}) for g in special]
        sizes = self.sizes[variables]
        structure = Structure(sizes, offsets(sizes), offsets(counts), tuple(groups), tuple(special))
        states = ranges(self.state_at[variables], sizes)
        return Part(structure, examples, variables, states, end_to_end(entries, np.int64), read)


class Part(NamedTuple):
    """Some examples of a batch, and where their variables and scores are in it."""

    structure: Structure
    examples: Array
    variables: Array
    states: Array  # into `Scores.unary`
    entries: Array  # into `Scores.tables`
    special: Array  # into `Scores.special`

    def scores(self, whole: Scores) -> Scores:
        return Scores(whole.unary[self.states], whole.tables[self.entries], whole.special[self.special])


def extended(flat: Flat, groups: Sequence[FactorGroup], sizes: Array) -> Flat:
    """With more variables, which have these sizes and no scores of their own, and more factors. Both come last."""
    if not groups:
        return flat
    all_sizes = np.append(flat.sizes, sizes)
    more = Structure(all_sizes, offsets(all_sizes), _NOTHING, tuple(map(TableLayout.of, groups))).skeleton
    return more._replace(
        unary=np.pad(flat.unary, (0, int(sizes.sum()))),
        scope_at=np.append(flat.scope_at[:-1], len(flat.scope) + more.scope_at),
        scope=np.append(flat.scope, more.scope),
        table_at=np.append(flat.table_at, len(flat.tables) + more.table_at),
        weight=np.append(flat.weight, more.weight),
        tables=np.append(flat.tables, _tables_of(groups)),
    )
