"""Exact inference on a data set: one kernel for forests of pairs, and else a junction tree for each piece."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from pgmlang import limits
from pgmlang.backends.cpu import calibrate, team, traceback
from pgmlang.backends.cpu.buckets import Tree, build_tree
from pgmlang.backends.cpu.exponentials import Exponentials, softmax
from pgmlang.backends.cpu.forest import Forest
from pgmlang.backends.cpu.spanning import spanning
from pgmlang.backends.cpu.tables import Plain, entry_counts, plain_tables
from pgmlang.errors import TooLarge
from pgmlang.inference.exact import MOST_ENTRIES
from pgmlang.inference.planning import Planner
from pgmlang.ir.arrays import Array
from pgmlang.ir.flat import Flat, some_factors
from pgmlang.learning.graph import Graph, Piece, Scores
from pgmlang.learning.normaliser import Normaliser
from pgmlang.limits import Budget

# Training runs inference hundreds of times. It is affordable if the cliques hold few entries, or not many more than
# the factors themselves.
_FEW_ENTRIES = 2e7
_GROWTH = 30.0


def pair_forest(flat: Flat) -> Array:
    """Which factors are in a spanning forest of pairs. It prefers near neighbours, so a skip chain gives its chain."""
    pairs = np.flatnonzero(np.diff(flat.scope_at) == 2)
    distance = np.abs(flat.scope[flat.scope_at[pairs]] - flat.scope[flat.scope_at[pairs] + 1])
    return spanning(flat, pairs[np.argsort(distance, kind="stable")])


class JunctionTree:
    """Of a piece, or of those of its factors that are `kept`. It is refused if its cliques have over `most` entries."""

    def __init__(self, piece: Piece, most: float, budget: Budget, kept: Array | None = None) -> None:
        self.piece = piece if kept is None else piece.with_only(np.flatnonzero(kept[piece.factors]))
        flat = self.piece.skeleton
        plan = Planner(flat, self.piece.links, np.full(len(flat.table_at), np.nan), most).plan(True)
        if plan.order is None:
            entries = limits.show_count(math.log2(plan.cost))
            raise TooLarge(
                f"the variables are too densely connected for exact inference: it needs {entries} entries or more",
                hint="use inference=bp, or the method camel",
            )
        budget.require(16.0 * plan.room * team.thread_count(), "exact inference", remedy="use an approximate method")
        self.cost: float = plan.cost
        self._tree: Tree = build_tree(flat, plan.order, 0)

    def expectations(self, scores: Scores) -> Scores:
        flat = self.piece.flat(scores)
        plain, modes = plain_tables(flat), (calibrate.PRODUCTS, calibrate.LOG_SUMS)
        state, log_z = next(
            filter(None, (calibrate.collect(flat, self._tree, mode, plain, self.cost) for mode in modes))
        )
        if log_z == -math.inf:
            return Scores(np.zeros(len(flat.unary)), np.zeros(len(flat.tables)), log_z)
        return Scores(*calibrate.expectations(state, self.cost), log_z)

    def best(self, scores: Scores) -> Array | None:
        """None if no assignment is possible."""
        found = calibrate.collect(
            self.piece.flat(scores), self._tree, calibrate.MAXIMA, Plain(*np.empty((3, 0))), self.cost
        )
        return None if found is None or found[1] == -math.inf else traceback.assign(found[0], None)[0]


def affordable_entries(piece: Piece, share: float) -> float:
    """For a piece that is this share of the data."""
    return max(_FEW_ENTRIES * share, _GROWTH * float(entry_counts(piece.skeleton).sum() + piece.skeleton.state_at[-1]))


class Exact(Normaliser):
    """Of the whole graph, or of a forest of pairs that is `kept`. If `frugal`, a costly graph is refused."""

    def __init__(self, graph: Graph, budget: Budget, frugal: bool = False, kept: Array | None = None) -> None:
        self._graph, self._budget, self._frugal, self._kept = graph, budget, frugal, kept
        self._table = graph.table if kept is None else graph.table[kept]
        self._forest: Forest | None = None
        self._independent, self.without_kernel = not len(self._table), None
        if self._independent:
            return
        if kept is not None:
            self._forest = Forest(some_factors(graph.skeleton, np.flatnonzero(kept)))
        elif pair_forest(graph.skeleton).all():
            self._forest = Forest(graph.skeleton)
        else:
            _, self.without_kernel = self._trees, "the junction tree"

    @cached_property
    def _trees(self) -> list[JunctionTree]:
        def most(piece: Piece) -> float:
            share = len(piece.skeleton.sizes) / len(self._graph.skeleton.sizes)
            return affordable_entries(piece, share) if self._frugal else MOST_ENTRIES

        return [JunctionTree(piece, most(piece), self._budget, self._kept) for piece in self._graph.pieces]

    def __call__(self, scores: Scores, multipliers: Array) -> tuple[Scores, Array]:
        return self.expectations(scores, self._graph.plain(scores.tables)), multipliers

    def expectations(self, scores: Scores, plain: Exponentials) -> Scores:
        graph = self._graph
        if self._independent:
            log_z, marginals = softmax(scores.unary, graph.skeleton.state_at)
            return Scores(marginals, np.zeros_like(scores.tables), log_z + scores.constant)
        found = self._forest and self._forest.expectations(scores.unary, graph.skeleton.state_at, plain, graph.shared)
        if found:
            log_z, unary, tables = found
            return Scores(unary, tables, log_z + float(plain.peaks[self._table].sum()) + scores.constant)
        trees, unary, tables = self._trees, np.empty(len(scores.unary)), np.zeros(len(scores.tables))
        parts = team.share(lambda at: trees[at].expectations(scores), len(trees), sum(tree.cost for tree in trees))
        for tree, part in zip(trees, parts, strict=True):
            unary[tree.piece.states] = part.unary
            tables[tree.piece.entries] += part.tables
        return Scores(unary, tables, sum(part.constant for part in parts) + scores.constant)
