"""Solves by forward-backward the trees of pairs that hang off a graph's loops, so that a loop costs only its own work.

What is left without those *branches* is the *core*. Each branch sends a message to the core variable at its root. Once
the core is solved, a second pass hands that variable's marginal, or its best state, down the branch.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pgmlang.graph.arrays import Array, offsets, ranges
from pgmlang.graph.flat import Flat
from pgmlang.graph.structure import Scores, Structure
from pgmlang.inference.exact.forest import PairForest
from pgmlang.inference.solver import EXPECTATIONS, Solution, Solver
from pgmlang.kernels.graphs.adjacency import Adjacency, adjacency
from pgmlang.kernels.graphs.softmax import exponentials
from pgmlang.kernels.runtime.jit import kernel

_NEGLIGIBLE = 1e-60  # a marginal of the core; a smaller one could take the second pass out of range


def core_of(structure: Structure) -> tuple[Array, Array]:
    """Return a mark on the variables of the core, and one on its tables."""
    flat = structure.skeleton
    links, tables = adjacency(flat), np.ones(len(flat.table_at), bool)
    degree = np.diff(links.edge_at)
    for group in structure.special:
        degree[group.scope] += 2
    _peel.sized(4 * len(flat.scope))(flat, links, degree, tables)
    return degree > 0, tables


@kernel
def _peel(flat: Flat, links: Adjacency, degree: Array, tables: Array) -> None:
    """Unmark each pair that is the last factor of one of its variables, for as long as there is one."""
    for leaf in range(len(degree)):
        variable = leaf
        while degree[variable] == 1:
            at = links.edge_at[variable]
            while not tables[links.factor[links.edges[at]]]:
                at += 1
            factor = links.factor[links.edges[at]]
            first = flat.scope_at[factor]
            if flat.scope_at[factor + 1] - first > 2:
                break
            tables[factor], degree[variable] = False, 0
            variable = flat.scope[first] + flat.scope[first + 1] - variable
            degree[variable] -= 1


class Branches:
    """A structure with the marks of `core_of`. `prepare` gives the solver of the core, given its variables' numbers."""

    def __init__(
        self, structure: Structure, core: Array, tables: Array, job: str, prepare: Callable[[Structure, Array], Solver]
    ) -> None:
        number, kept = offsets(core).astype(np.int32), structure.with_only(tables)
        self._roots, self._job = np.flatnonzero(core), job
        self._sizes = sizes = structure.sizes[self._roots]
        self._states = ranges(structure.state_at[self._roots], sizes)
        groups = tuple(replace(group, scopes=number[group.scopes]) for group in kept.groups)
        special = tuple(replace(group, scope=number[group.scope]) for group in kept.special)
        example_at = number[structure.example_at].astype(np.int64)
        self.solver = prepare(Structure(sizes, offsets(sizes), example_at, groups, special), self._roots)
        self._forest, self._table_at = PairForest(structure, np.flatnonzero(~tables), self._roots), structure.table_at

    def solve(self, scores: Scores) -> Solution | None:
        """Return the solution, or None if something is impossible or plain products could underflow."""
        return self._best(scores) if self._job == "map" else self._marginals(scores)

    def _best(self, scores: Scores) -> Solution | None:
        solution = self.solver.solve(scores._replace(unary=self._forest.best_below(scores)[self._states]))
        assert solution.states is not None
        unary = scores.unary.copy()
        unary[self._states] = -np.inf
        unary[self._states[offsets(self._sizes)[:-1] + solution.states]] = 0.0
        states, possible = self._forest.best(scores._replace(unary=unary))
        return replace(solution, states=states) if possible.all() else None

    def _marginals(self, scores: Scores) -> Solution | None:
        unary, plain = scores.unary.copy(), exponentials(scores.tables, self._table_at)
        unary[self._states] = 0.0
        below = self._forest.marginals(scores._replace(unary=unary), plain, downward=False)
        if not below or below.constant == -np.inf:
            return None
        with np.errstate(divide="ignore"):
            messages = np.log(below.unary[self._states])
        solution = self.solver.solve(scores._replace(unary=scores.unary[self._states] + messages, constant=0.0))
        if not (core := solution.marginals):
            return solution
        likely = core.unary > _NEGLIGIBLE
        unary[self._states] = -np.inf
        unary[self._states[likely]] = np.log(core.unary[likely]) - messages[likely]
        if not (whole := self._forest.marginals(scores._replace(unary=unary), plain)):
            return None
        whole.unary[self._states] = core.unary
        tables = whole.tables + core.tables if self._job == EXPECTATIONS else whole.tables
        return replace(solution, marginals=Scores(whole.unary, tables, core.special, below.constant + core.constant))
