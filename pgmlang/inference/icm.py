"""`icm`: iterated conditional modes (Besag 1986). Each variable in turn takes its best value given the others.

It ends in a local optimum. A sweep costs the number of states, and a move the states of the variable's neighbours.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pgmlang.backends.cpu import local_search
from pgmlang.backends.cpu.jit import clock
from pgmlang.inference.query import Assignments, Query
from pgmlang.inference.reduced import Reduced
from pgmlang.inference.walkers import Walkers
from pgmlang.ir.arrays import Array

SWEEPS = 1000  # a descent needs some ten
_AT_ONCE = 8  # sweeps, after which the fields are summed afresh and Python sees the clock
_MOST_WALKERS = 16


@dataclass(frozen=True)
class IcmOptions:
    iterations: int = SWEEPS
    restarts: int = 0
    seconds: float = math.inf


def check(query: Query) -> None:
    flat = query.flat
    query.budget.require(
        64.0 * len(flat.unary) + 48.0 * len(flat.scope), "local search", remedy="make the model smaller"
    )


def generator(query: Query) -> np.random.Generator:
    """The best assignment is not a matter of chance, so with no seed the search is still repeatable."""
    return np.random.default_rng(query.seed or 0)


class Search:
    """The best assignment so far of a model without energies."""

    def __init__(self, query: Query, start: Array | None, deadline: float = math.inf, most: int = SWEEPS) -> None:
        check(query)
        self.space, self._deadline, self._most = Reduced(query), deadline, most
        self.land = local_search.landscape(self.space.flat, self.space.links)
        self.states = self.space.favourites() if start is None else self.space.own(start)
        self.sweeps, self._settled = 0, False
        self.improve(self.states)

    def descended(self, states: Array) -> Array:
        done, self._settled = 0, False
        while not self._settled and done < self._most and not (done and clock() > self._deadline):
            self.space.record(None, states)
            at_once = 1 if self.space.query.trace else _AT_ONCE
            here, count = local_search.position(self.land, states), min(at_once, self._most - done)
            moving = local_search.sweep(self.land, here, np.zeros(count), 0)
            states, done, self._settled = here.states, done + min(moving + 1, count), moving < count
        self.sweeps += done
        return states

    def improve(self, states: Array) -> None:
        """Descends from `states`, and keeps the better parts."""
        local_search.fuse(self.land, self.states, self.descended(states))

    def answer(self, method: str) -> Assignments:
        """Parts of two local optima need not make one, and a repair does not, so both are followed by a descent."""
        if self._settled:
            self.improve(self.states)
        if ((feasible := self.space.feasible(self.states, method)) != self.states).any():
            self.states = feasible
            self.improve(feasible)
        states = self.space.original(self.states)[None]
        return Assignments(states, method=method, exact=False, converged=self._settled, iterations=self.sweeps)


def walkers(space: Reduced, start: Array | None, count: int, method: str, random: np.random.Generator) -> Walkers:
    """The first is at `start`, and the others anywhere."""
    first = space.favourites() if start is None else space.own(start)
    rows = [first, *(random.integers(space.flat.sizes) for _ in range(count - 1))]
    return Walkers(space, np.array([space.feasible(row, method) for row in rows]), random)


def descend(group: Walkers, most: int, deadline: float) -> tuple[int, bool]:
    """How many sweeps it took, and whether all came to rest."""
    for done in range(1, most + 1):
        group.record()
        if not (moved := group.sweep(0.0)) or clock() > deadline:
            return done, not moved
    return most, False


def best_walker(space: Reduced, group: Walkers, method: str, sweeps: int, settled: bool) -> Assignments:
    group.require_finite(method, everywhere=False)
    states = space.original(group.states[[group.scores().argmax()]])
    return Assignments(states, method=method, exact=False, converged=settled, iterations=sweeps)


def best(query: Query, options: IcmOptions, start: Array | None = None) -> Assignments:
    deadline, random = clock() + options.seconds, generator(query)
    if query.graph.energies:
        space, left, sweeps = Reduced(query), 1 + options.restarts, 0
        while True:  # the best so far is the first of each group
            count = min(left, _MOST_WALKERS)
            group = walkers(space, start, count + (sweeps > 0), "icm", random)
            done, settled = descend(group, options.iterations, deadline)
            left, sweeps, start = left - count, sweeps + done, space.original(group.states[group.scores().argmax()])
            if not left or clock() > deadline:
                return best_walker(space, group, "icm", sweeps, settled)
    search = Search(query, start, deadline, options.iterations)
    for _ in range(options.restarts):
        if clock() > deadline:
            break
        search.improve(random.integers(search.space.flat.sizes))
    return search.answer("icm")


def polished(query: Query, states: Array) -> Array:
    """A local optimum that is at least as good as `states`, and breaks no constraint."""
    return best(query, IcmOptions(), states).states[0]
