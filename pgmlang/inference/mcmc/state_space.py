"""What the samplers and local searches share: the graph without its impossible states, and where to start in it."""

from __future__ import annotations

import math

import numpy as np

from pgmlang.base.errors import NotFound
from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import best_states
from pgmlang.inference.query import Query
from pgmlang.inference.variational.repair import repaired
from pgmlang.kernels.graphs import arc_consistency
from pgmlang.kernels.graphs.adjacency import adjacency
from pgmlang.kernels.junction_tree import restrict
from pgmlang.kernels.runtime.jit import clock


class Reduced:
    """The same variables, with the states that evidence and zeros leave them numbered from 0.

    With special factors every state keeps its number, and those that are ruled out score −∞.
    A search for an assignment that breaks no constraint may take `seconds`.
    """

    def __init__(self, query: Query, seconds: float) -> None:
        self.query, self._seconds, whole = query, seconds, query.flat
        if query.graph.special:
            self.flat = whole._replace(unary=np.where(query.possible, whole.unary, -np.inf))
            self.kept, constant = np.arange(len(whole.unary)), 0.0
        else:
            self.flat, self.kept, constant, _ = restrict.restrict(whole, query.possible, 0)
        if constant == -math.inf:
            raise query.infeasible()
        query.require_a_state(self.spread_out(self.flat.unary, -np.inf))
        self.links = query.links if self.flat.scope is whole.scope else adjacency(self.flat)
        self._hard = min(self.flat.tables.min(initial=0.0), self.flat.unary.min(initial=0.0)) == -np.inf
        self._hard |= bool(query.graph.special)

    def spread_out(self, values: Array, fill: float) -> Array:
        """Return a number for every state of the query, given one for each that was kept."""
        whole = np.full(len(self.query.flat.unary), fill)
        whole[self.kept] = values
        return whole

    def original(self, states: Array, variables: Array | slice = slice(None)) -> Array:
        """Return the query's numbers for the reduced `states`, [..., variables]."""
        return self.kept[self.flat.state_at[:-1][variables] + states] - self.query.flat.state_at[:-1][variables]

    def record(self, step: int | None, states: Array, **values: Array | float) -> None:
        """Add a frame to the trace, if there is one."""
        if self.query.trace:
            self.query.record(step, self.original(states), **values)

    def reduced(self, original: Array) -> Array:
        """Return the reduced numbers of the query's states. A state that was ruled out becomes one near it."""
        places = np.searchsorted(self.kept, self.query.flat.state_at[:-1] + original)
        return np.minimum(places - self.flat.state_at[:-1], self.flat.sizes - 1)

    def contradicts(self, state: int) -> bool:
        """Return whether arc consistency rules out this state, a place in `flat.unary`, once it is taken."""
        flat, unary = self.flat, self.flat.unary.copy()
        variable = np.searchsorted(flat.state_at, state, side="right") - 1
        unary[flat.state_at[variable] : flat.state_at[variable + 1]], unary[state] = -np.inf, 0.0
        possible = arc_consistency.possible_states(flat._replace(unary=unary))
        return not np.logical_or.reduceat(possible, flat.state_at[:-1]).all()

    def favourites(self) -> Array:
        """Return each variable's best state by its unary scores."""
        return best_states(self.flat.unary, self.flat.state_at)

    def feasible(self, states: Array, method: str) -> Array:
        """Return `states`, or an assignment near it that breaks no constraint. Changes follow the unary scores."""
        return self._near(states, self.query.flat.unary, method, self._seconds) if self._hard else states

    def _near(self, states: Array, beliefs: Array, method: str, seconds: float) -> Array:
        return self.reduced(repaired(self.query, self.original(states), beliefs, method, seconds))

    def dispersed(self, count: int, method: str, random: np.random.Generator) -> Array:
        """Return starts [count, variables] that are far apart: each odd row differs from the last wherever it can.

        The searches share the time. Once it is up, the rows that are left repeat the last.
        """
        sizes, deadline = self.flat.sizes, clock() + self._seconds
        starts = np.zeros((count, len(sizes)), np.int64)
        for row in range(count):
            wish = (starts[row - 1] - 1) % sizes if row % 2 else random.integers(sizes) if row else starts[0]
            try:
                if self._hard:
                    wish = self._near(wish, random.random(len(self.query.flat.unary)), method, deadline - clock())
            except NotFound:
                if not row or deadline == math.inf:
                    raise
                starts[row:] = starts[row - 1]
                break
            starts[row] = wish
        return starts
