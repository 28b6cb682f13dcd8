"""A data set's factor graph. Its structure is fixed, and its scores are three expressions of the parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pgmlang import backends, limits
from pgmlang.backends import choice
from pgmlang.backends.cpu.adjacency import Adjacency, adjacency
from pgmlang.backends.cpu.exponentials import Exponentials, exponentials
from pgmlang.backends.cpu.trees import Trees
from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array, distinct_rows, offsets, ranges
from pgmlang.ir.flat import Flat, some_factors
from pgmlang.learning.fusing import unary_scores
from pgmlang.tensor import build
from pgmlang.tensor.groups import Group, compact, end_to_end, merged

_PIECE = 1000  # variables and factors, so that Python's share of the work on a piece is small


class Scores(NamedTuple):
    """A number for every state, for every entry of every table, and one more: log-scores, or their marginals."""

    unary: Array
    tables: Array
    constant: float

    @property
    def valid(self) -> bool:
        """Whether none is NaN or too large."""
        return all(
            top <= limits.SCORE for top in (self.unary.max(initial=0), self.tables.max(initial=0), self.constant)
        )

    def on_host(self, budget: limits.Budget, what: str) -> Scores:
        """For `what`, which has no CUDA kernel."""
        if backends.on_device(self):
            choice.cpu_only(budget, what)
        return self._replace(unary=np.asarray(self.unary), tables=np.asarray(self.tables))


def scores_of(values: Sequence[Array]) -> Scores:
    """From the values of a graph's roots."""
    unary, tables = (backends.plain(value[0], float) for value in values[:2])
    return Scores(unary, tables, float(values[2].sum()))


@dataclass(frozen=True, eq=False)
class Piece:
    """Some whole examples, with variables and tables numbered from 0."""

    examples: range
    variables: slice
    states: slice
    factors: slice
    entries: Array  # of its tables, among all
    skeleton: Flat

    @cached_property
    def links(self) -> Adjacency:
        return adjacency(self.skeleton)

    def with_only(self, factors: Array) -> Piece:
        return replace(self, skeleton=some_factors(self.skeleton, factors))

    def flat(self, scores: Scores) -> Flat:
        return self.skeleton._replace(unary=scores.unary[self.states], tables=scores.tables[self.entries])


class Graph:
    """`skeleton` has no scores. Its factors are in the order of their examples, and its shared tables come first.

    It leaves out the `trees`, whose variables are in none of those factors.
    """

    def __init__(
        self,
        sizes: Array,
        example_at: Array,
        groups: Sequence[Group],
        builder: build.Builder,
        trees: Trees | None = None,
    ) -> None:
        self.example_at, self.trees, state_at = example_at, trees, offsets(sizes)
        joining = [compact(group, builder) for group in merged([g for g in groups if len(g.shape) > 1], builder)]
        sharing = [np.bincount(group.which).max() > 1 for group in joining]
        self.groups = [joining[at] for at in np.argsort(np.logical_not(sharing), kind="stable")]
        counts = np.array([group.tables.shape[0] for group in self.groups], np.int64)
        self.table_starts = offsets(np.repeat(np.array([math.prod(g.shape) for g in self.groups], np.int64), counts))
        self.first_table = offsets(counts)  # of each group
        self.shared = int(self.table_starts[self.first_table[sum(sharing)]])  # entries

        def of_all(arrays: list[Array]) -> Array:
            return np.concatenate([np.empty(0, np.int64), *arrays], axis=None)

        table = of_all([first + group.which for first, group in zip(self.first_table, self.groups, strict=False)])
        scope_at = offsets(of_all([np.full(len(group.scopes), len(group.shape)) for group in self.groups]))
        scope, nothing = of_all([group.scopes for group in self.groups]).astype(np.int32), np.empty(0)
        example = np.repeat(np.arange(len(example_at) - 1), np.diff(example_at))[scope[scope_at[:-1]]]
        order = np.argsort(example, kind="stable")
        by_group = Flat(
            sizes.astype(np.int64),
            state_at,
            nothing,
            scope_at,
            scope,
            self.table_starts[table],
            np.ones(len(table)),
            nothing,
        )
        self.skeleton, self.table = some_factors(by_group, order), table[order]
        self.factor_at = offsets(np.bincount(example, minlength=len(example_at) - 1))
        tables = [build.reshape(group.tables, (math.prod(group.tables.shape),)) for group in self.groups]
        self.roots = [
            unary_scores([group for group in groups if len(group.shape) == 1], sizes, state_at, builder),
            end_to_end(tables or [build.const(nothing)], builder),
            _constant([group for group in groups if not group.shape], builder),
        ]

    def _picks(self, labels: Array) -> Iterator[tuple[Array, Array]]:
        """For each group, of the factors whose variables all have a label: its entry, and the first variable."""
        for group, first in zip(self.groups, self.first_table, strict=False):
            states = labels[group.scopes]
            known = (states >= 0).all(axis=1)
            within = np.ravel_multi_index((group.which[known], *states[known].T), group.tables.shape)
            yield self.table_starts[first] + within, group.scopes[known, 0]

    def labelled(self, labels: Array) -> tuple[Array, Array, Array]:
        """What the labels pick: states, and entries of the tables with how often."""
        entries = np.concatenate([np.empty(0, np.int64), *(own for own, _ in self._picks(labels))])
        return (self.skeleton.state_at[:-1] + labels)[labels >= 0], *np.unique(entries, return_counts=True)

    def score_by_example(self, scores: Scores, states: Array) -> Array:
        own, examples = scores.unary[self.skeleton.state_at[:-1] + states], len(self.example_at) - 1
        for entries, variables in self._picks(states):
            own += np.bincount(variables, scores.tables[entries], len(own))
        return np.bincount(np.repeat(np.arange(examples), np.diff(self.example_at)), own, examples)

    def plain(self, tables: Array) -> Exponentials:
        return exponentials(tables, self.table_starts)

    def piece(self, first: int, stop: int) -> Piece:
        whole = self.skeleton
        variables, factors = slice(*self.example_at[[first, stop]]), slice(*self.factor_at[[first, stop]])
        state_at = whole.state_at[variables.start : variables.stop + 1]
        scope_at, table = whole.scope_at[factors.start : factors.stop + 1], self.table[factors]
        one_of, own_table = distinct_rows([table], len(table))
        lengths = self.table_starts[table[one_of] + 1] - self.table_starts[table[one_of]]
        skeleton = whole._replace(
            sizes=whole.sizes[variables],
            state_at=state_at - state_at[0],
            scope_at=scope_at - scope_at[0],
            scope=whole.scope[scope_at[0] : scope_at[-1]] - np.int32(variables.start),
            table_at=offsets(lengths)[own_table],
            weight=whole.weight[factors],
        )
        entries = ranges(self.table_starts[table[one_of]], lengths)
        return Piece(range(first, stop), variables, slice(state_at[0], state_at[-1]), factors, entries, skeleton)

    @cached_property
    def pieces(self) -> list[Piece]:
        """All the examples. Each large one is a piece by itself."""
        work = self.example_at + self.factor_at
        large = np.flatnonzero(np.diff(work) > _PIECE / 4)
        ends = np.searchsorted(work, np.arange(0, work[-1], _PIECE))
        bounds = np.unique(np.concatenate([[0, len(work) - 1], ends, large, large + 1])).tolist()
        return [self.piece(*own) for own in pairwise(bounds)]


def _constant(groups: list[Group], builder: build.Builder) -> ex.Expr:
    terms: list[ex.Expr] = [build.const(0.0)]
    for group in groups:
        counts = np.bincount(group.which)
        used = np.flatnonzero(counts)
        entries = builder.gather(group.tables, [build.const(used)])
        entries = entries if counts.max() == 1 else builder.apply("*", entries, build.const(counts[used].astype(float)))
        terms.append(builder.reduce("sum", entries, [-1]))
    return builder.apply("+", *terms)
