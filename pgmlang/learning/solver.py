"""Inference on the graph of a data set: forests all at once, and other examples by an engine, each by itself."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.backends.cpu import team
from pgmlang.backends.cpu.forest import Forest
from pgmlang.errors import Error, Infeasible, TooLarge
from pgmlang.inference import registry
from pgmlang.inference.query import Query
from pgmlang.ir.arrays import Array, offsets
from pgmlang.ir.flat import some_factors, unary_groups
from pgmlang.ir.graph import FactorGraph, FactorGroup
from pgmlang.ir.variables import Block, Domain, Variables
from pgmlang.learning import trees
from pgmlang.learning.exact import JunctionTree, affordable_entries, pair_forest
from pgmlang.learning.graph import Graph, Piece, Scores
from pgmlang.limits import Budget
from pgmlang.tensor.kinds import classify


@dataclass(frozen=True)
class Decoder:
    job: str  # `infer` or `map`
    method: str
    options: object
    threshold: float | None = None  # above which a variable with two values takes its second


@dataclass
class Decoded:
    states: Array  # [variables]; with probabilities, it is for the caller to round those into it
    probabilities: Array | None  # laid out as `Variables.state_at`
    methods: set[str] = field(default_factory=set)  # the approximate ones that ran
    unconverged: list[int] = field(default_factory=list)  # examples
    fixed_steps: int | None = None  # if inference was asked for so many steps, and not to converge

    def record(self, example: int, answer: Any, variables: Array, state_at: Array) -> None:
        """An engine's answer for one example, whose variables start and stop at `variables`."""
        if self.probabilities is None:
            self.states[slice(*variables)] = answer.states[0]
        else:
            self.probabilities[slice(*state_at[variables])] = answer.probabilities
        self.methods.update([] if answer.exact else [answer.method])
        self.unconverged.extend([] if answer.converged else [example])


class Solver:
    """`place` names an example in an error."""

    def __init__(self, graph: Graph, budget: Budget, place: Callable[[int], str | None]) -> None:
        self._graph, self._budget, self._place, kept = graph, budget, place, pair_forest(graph.skeleton)
        self._loopy = np.diff(offsets(~kept)[graph.factor_at]) > 0  # of each example
        self._forest = Forest(
            some_factors(graph.skeleton, np.flatnonzero(kept & np.repeat(~self._loopy, np.diff(graph.factor_at))))
        )
        self._trees: dict[range, JunctionTree | None] = {}

    def __call__(self, scores: Scores, decoder: Decoder) -> Decoded:
        graph, summing = self._graph, decoder.job == "infer"
        found = Decoded(np.zeros(len(graph.skeleton.sizes), np.int64), np.zeros(len(scores.unary)) if summing else None)
        if not (graph.trees and graph.trees.alone):
            self._by_tables(trees.without(graph.trees, scores) if graph.trees else scores, decoder, found)
        if graph.trees and len(stuck := trees.solve(graph.trees, scores.unary, found.states, found.probabilities)):
            example = int(np.searchsorted(graph.example_at, stuck.min(), "right")) - 1
            raise Infeasible("no tree is possible for this example", self._place(example))
        return found

    def _by_tables(self, scores: Scores, decoder: Decoder, found: Decoded) -> None:
        flat = self._graph.skeleton
        left = np.ones(len(self._loopy), bool) if decoder.method == "enumerate" else self._by_forest(scores, found)
        if left.any() and decoder.method in ("auto", "exact"):
            scores = scores.on_host(self._budget, "the junction tree")
        elif left.any():  # an engine takes its example to the GPU by itself, or is refused
            scores = scores._replace(unary=np.asarray(scores.unary), tables=np.asarray(scores.tables))
        for piece in self._graph.pieces if left.any() and decoder.method != "enumerate" else ():
            own = slice(piece.examples.start, piece.examples.stop)
            exact = decoder.method in ("auto", "exact") or not self._loopy[own].any()
            if left[own].any() and exact and self._by_junction_tree(piece, scores, found):
                left[own] = False
        chosen = np.flatnonzero(left).tolist()
        team.share(lambda at: self._by_engine(chosen[at], scores, decoder, found), len(chosen), 200.0 * len(flat.scope))
        found.unconverged.sort()

    def _by_forest(self, scores: Scores, found: Decoded) -> Array:
        """Returns which examples are left to do."""
        graph = self._graph
        if found.probabilities is None:
            found.states, possible = self._forest.best(scores.unary, scores.tables)
            return self._loopy | (np.diff(offsets(~possible)[graph.example_at]) > 0)
        result = self._forest.expectations(
            scores.unary, graph.skeleton.state_at, graph.plain(scores.tables), graph.shared
        )
        if result is None or result[0] == -np.inf:
            return np.ones(len(self._loopy), bool)
        found.probabilities = np.asarray(result[1])
        return self._loopy.copy()

    def _by_junction_tree(self, piece: Piece, scores: Scores, found: Decoded) -> bool:
        if piece.examples not in self._trees:
            self._trees[piece.examples] = None
            with suppress(TooLarge):
                self._trees[piece.examples] = JunctionTree(piece, affordable_entries(piece, 0.0), self._budget)
        if (tree := self._trees[piece.examples]) is None:
            return False
        if found.probabilities is not None:
            found.probabilities[piece.states], _, log_z = tree.expectations(scores)
            return log_z > -np.inf
        if (states := tree.best(scores)) is not None:
            found.states[piece.variables] = states
        return states is not None

    @cached_property
    def _rows_by_example(self) -> list[tuple[Array, Array]]:
        """For each group: its factors in the order of their examples, and where each example's start."""
        orders = [(np.argsort(group.scopes[:, 0], kind="stable"), group) for group in self._graph.groups]
        return [(order, np.searchsorted(group.scopes[order, 0], self._graph.example_at)) for order, group in orders]

    def _factor_graph(self, example: int, scores: Scores) -> FactorGraph:
        graph, (first, stop) = self._graph, self._graph.example_at[example : example + 2]
        sizes = graph.skeleton.sizes[first:stop]
        groups = unary_groups(scores.unary, sizes, graph.skeleton.state_at[first:stop])
        for group, (order, starts), table in zip(graph.groups, self._rows_by_example, graph.first_table, strict=False):
            if len(rows := order[starts[example] : starts[example + 1]]):
                tables = scores.tables[graph.table_starts[table] :][: np.prod(group.tables.shape)].reshape(
                    group.tables.shape
                )
                own = tables if len(tables) == 1 else tables[group.which[rows]]
                groups.append(classify(FactorGroup("", group.scopes[rows] - np.int32(first), own))[0])
        block = Block("", sizes.shape, Domain(range(sizes.max(initial=1))), 0, sizes=sizes)
        return FactorGraph(Variables([block]), tuple(groups))

    def _by_engine(self, example: int, scores: Scores, decoder: Decoder, found: Decoded) -> None:
        variables = self._graph.example_at[example : example + 2]
        query = Query(self._factor_graph(example, scores), budget=self._budget, seed=0)  # predictions are repeatable
        try:
            answer, _ = registry.run(decoder.job, decoder.method, query, decoder.options)
        except Infeasible:
            raise Infeasible("no labels are possible for this example", self._place(example)) from None
        except Error as failure:
            raise type(failure)(failure.cause, self._place(example), failure.hint) from None
        found.record(example, answer, variables, self._graph.skeleton.state_at)
