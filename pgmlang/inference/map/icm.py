"""`icm`: iterated conditional modes (Besag 1986). Each variable in turn takes its best value given the others.

It ends in a local optimum. A sweep costs the number of states, and a move the states of the variable's neighbours.
The variables of a wide special factor move in blocks (`mcmc.factor_moves`).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.inference.mcmc.factor_moves import with_small_tables
from pgmlang.inference.mcmc.state_space import Reduced
from pgmlang.inference.mcmc.walkers import Walkers
from pgmlang.inference.query import Assignments, Query
from pgmlang.kernels.mcmc import annealing
from pgmlang.kernels.runtime.jit import clock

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


class Search:
    """The best assignment so far of a model that has only tables."""

    def __init__(self, query: Query, start: Array | None, deadline: float = math.inf, most: int = SWEEPS) -> None:
        check(query)
        self.space, self._deadline, self._most = Reduced(query, deadline - clock()), deadline, most
        self.land = annealing.landscape(self.space.flat, self.space.links)
        self.states = self.space.favourites() if start is None else self.space.reduced(start)
        self.sweeps, self._settled = 0, False
        self.improve(self.states)

    def descended(self, states: Array) -> Array:
        """Return the local optimum that greedy sweeps reach from `states`."""
        done, self._settled = 0, False
        while not self._settled and done < self._most and not (done and clock() > self._deadline):
            self.space.record(None, states)
            at_once = 1 if self.space.query.trace else _AT_ONCE
            here, count = annealing.position(self.land, states), min(at_once, self._most - done)
            moving = annealing.sweep(self.land, here, np.zeros(count), 0)
            states, done, self._settled = here.states, done + min(moving + 1, count), moving < count
        self.sweeps += done
        return states

    def improve(self, states: Array) -> None:
        """Descends from `states`, and keeps the better parts."""
        annealing.fuse(self.land, self.states, self.descended(states))

    def answer(self, method: str) -> Assignments:
        """Return the best assignment. Fusing and repairing can leave a local optimum, so a descent follows each."""
        if self._settled:
            self.improve(self.states)
        if ((feasible := self.space.feasible(self.states, method)) != self.states).any():
            self.states = feasible
            self.improve(feasible)
        states = self.space.original(self.states)[None]
        return Assignments(states, method=method, exact=False, converged=self._settled, iterations=self.sweeps)


def best(query: Query, options: IcmOptions, start: Array | None = None) -> Assignments:
    """Return a local optimum, reached from `start` or from each variable's best unary state."""
    deadline, random = clock() + options.seconds, query.repeatable_random()
    query = with_small_tables(query, maximise=True)
    if query.graph.energies or query.graph.special:
        space, left, sweeps = Reduced(query, options.seconds), 1 + options.restarts, 0
        while True:  # the best so far is the first of each group
            count = min(left, _MOST_WALKERS)
            group = Walkers.scattered(space, start, count + (sweeps > 0), "icm", random)
            done, settled = group.descend(options.iterations, deadline)
            left, sweeps, start = left - count, sweeps + done, space.original(group.states[group.scores().argmax()])
            if not left or clock() > deadline:
                return group.answer("icm", sweeps, settled)
    search = Search(query, start, deadline, options.iterations)
    for _ in range(options.restarts):
        if clock() > deadline:
            break
        search.improve(random.integers(search.space.flat.sizes))
    return search.answer("icm")
