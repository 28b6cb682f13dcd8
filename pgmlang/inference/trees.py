"""Exact inference under `tree`, where each head has factors of its own alone.

The trees are then independent of each other and of the rest of the graph, which the caller's engine solves. The best
tree comes from Chu-Liu/Edmonds or Eisner's chart, and sums from the matrix-tree theorem or inside-outside.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from pgmlang.backends.cpu.trees import Trees
from pgmlang.errors import Infeasible, TooLarge
from pgmlang.inference.query import Assignments, Marginals, Query
from pgmlang.ir.arrays import Array
from pgmlang.ir.evidence import Evidence
from pgmlang.ir.flat import joining, unary_scores
from pgmlang.ir.trees import TreeGroup, trees_among

_MOST_RUNS = 10_000  # for one joint marginal


def _heads(query: Query) -> Array:
    """Whether each variable is in a tree."""
    heads = np.zeros(len(query.graph.variables), bool)
    for group in trees_among(query.graph.special):
        heads[group.scope] = True
    return heads


def fits(query: Query) -> bool:
    """Whether there is a tree, and nothing joins one of its heads to another variable."""
    graph = query.graph
    if not trees_among(graph.special) or graph.energies:
        return False
    scopes = [group.scopes for group in joining(graph)]
    scopes += [group.scope for group in graph.special if not isinstance(group, TreeGroup)]
    heads = _heads(query)
    return not any(heads[own].any() for own in scopes)


class _Split:
    """A query as its trees, and the `rest`, in which the heads have no factors and no evidence."""

    def __init__(self, query: Query) -> None:
        graph, evidence, self.heads = query.graph, query.evidence, _heads(query)
        query.budget.require(80.0 * graph.variables.state_at[-1], "inference on trees")
        self.query, self.scores = query, unary_scores(graph, evidence)
        self.trees = Trees(trees_among(graph.special), graph.variables.state_at)
        query.require_a_state(self.scores)
        if graph.constant == -math.inf:
            raise query.infeasible()

    @property
    def rest(self) -> Query:
        graph, evidence, other = self.query.graph, self.query.evidence, ~self.heads
        groups = (group.take(kept) for group in graph.groups if (kept := other[group.scopes[:, 0]]).any())
        special = tuple(group for group in graph.special if not isinstance(group, TreeGroup))
        given, soft = other[evidence.variables], tuple(own for own in evidence.soft if other[own[0]])
        joints = (tuple(v for v in joint if other[v]) for joint in self.query.joints)
        return replace(
            self.query,
            graph=replace(graph, groups=tuple(groups), special=special),
            evidence=Evidence(evidence.variables[given], evidence.states[given], soft),
            joints=tuple(dict.fromkeys(joint for joint in joints if len(joint) > 1)),
        )

    def require(self, possible: Array) -> None:
        """That every sentence has a tree."""
        for sentence in np.flatnonzero(~possible)[:1]:
            word = self.trees.variables[np.argmax(self.trees.sentence == sentence)]
            group = next(group for group in trees_among(self.query.graph.special) if word in group.scope)
            kind = "projective " * group.projective + "tree" + " with a single root" * group.single_root
            allowed = "the evidence and the model allow" if self.query.evidence else "the model allows"
            name = self.query.graph.variables.name_of(int(word))
            raise Infeasible(f"the heads that {allowed} form no {kind}, in the sentence of '{name}'", group.site.span)

    def expectations(self, marginals: Array) -> float:
        log_z = self.trees.expectations(self.scores, marginals)
        self.require(log_z > -math.inf)
        return float(log_z.sum())

    def states(self, variable: int) -> slice:
        return slice(*self.query.graph.variables.state_at[variable : variable + 2])

    def joint(self, heads: list[int], scores: Array, marginals: Array) -> Array:
        """By the chain rule: one more run for each state of all but the last."""
        first = self.states(heads[0])
        if len(heads) == 1:
            return marginals[first]
        table = np.zeros(self.query.graph.variables.sizes[heads])
        for state in np.flatnonzero(marginals[first]):
            given, found = scores.copy(), np.zeros(len(scores))
            given[first] = np.where(np.arange(len(table)) == state, 0.0, -np.inf)
            self.trees.expectations(given, found)
            table[state] = marginals[first][state] * self.joint(heads[1:], given, found)
        return table


def check(query: Query, solve: Callable[[Query], object]) -> None:
    if not (split := _Split(query)).trees.alone:
        solve(split.rest)


def marginals(query: Query, solve: Callable[[Query], Marginals]) -> Marginals:
    """`solve` is for the rest of the graph."""
    split, sizes = _Split(query), query.graph.variables.sizes
    probabilities, asked = np.zeros(len(split.scores)), split.rest.joints if query.joints else ()
    log_z, found = split.expectations(probabilities), Marginals(probabilities, query.graph.constant, [], method="exact")
    if not split.trees.alone:
        found, log_z = solve(split.rest), log_z - float(np.log(split.trees.sizes).sum())
        probabilities = np.where(np.repeat(split.heads, sizes), probabilities, found.probabilities)
    joints = []
    for joint in query.joints:
        heads, others = [v for v in joint if split.heads[v]], tuple(v for v in joint if not split.heads[v])
        if (runs := math.prod(sizes[heads[:-1]].tolist())) > _MOST_RUNS:
            cause = f"the joint marginal of {len(heads)} heads takes {runs:,} runs, and the limit is {_MOST_RUNS:,}"
            raise TooLarge(cause, hint="ask for fewer heads at once")
        parts = [split.joint(heads, split.scores, probabilities)] if heads else []
        if others:
            parts.append(found.joints[asked.index(others)] if others[1:] else probabilities[split.states(others[0])])
        joints.append(reduce(np.multiply.outer, parts).transpose([[*heads, *others].index(v) for v in joint]))
    total = None if found.log_z is None else found.log_z + log_z
    return replace(found, probabilities=probabilities, log_z=total, joints=joints)


def _with_rest(split: _Split, heads: Array, solve: Callable[[Query], Assignments]) -> Assignments:
    found = Assignments(heads, method="exact") if split.trees.alone else solve(split.rest)
    states = found.states.copy()
    states[:, split.trees.variables] = heads
    return replace(found, states=states)


def best(query: Query, solve: Callable[[Query], Assignments]) -> Assignments:
    split = _Split(query)
    heads, possible = split.trees.best(split.scores)
    split.require(possible)
    found = _with_rest(split, heads[None], solve)
    score = float(split.scores[query.graph.variables.state_at[split.trees.variables] + heads].sum())
    return found if found.bound is None else replace(found, bound=found.bound + score)


def samples(query: Query, solve: Callable[[Query], Assignments]) -> Assignments:
    split = _Split(query)
    query.require_room_for_draws()
    split.expectations(probabilities := np.zeros(len(split.scores)))
    (random,) = np.random.default_rng(query.seed).spawn(1)  # the rest uses the seed's own stream
    return _with_rest(split, split.trees.draw(split.scores, probabilities, query.draws, random), solve)


JOBS: dict[str, Callable[[Query, Any], Any]] = {"check": check, "infer": marginals, "map": best, "sample": samples}
