"""Block moves on special factors, for Gibbs sampling and local search.

A move frees a random block of a factor's variables. The other factors give each of them a score for every state, and
the factor then sets them all at once (`SpecialGroup.move`). So a count, a permutation or a tree can change where no
single variable can. If no other factor has two variables of the block, this is a Gibbs step. Otherwise those scores are
only a guess, and a Metropolis-Hastings test (Hastings 1970) corrects for it.

A move costs about one pass over the special factors and the tables that touch them, and updates as many factors of
one group as share no neighbour.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import TooLarge, Unsuited
from pgmlang.factors.potentials import with_tables, without_special
from pgmlang.graph.arrays import Array, offsets, ragged_arange
from pgmlang.graph.flat import Flat, some_factors
from pgmlang.graph.special import SpecialGroup
from pgmlang.inference.query import Query
from pgmlang.kernels.graphs.adjacency import Adjacency, adjacency
from pgmlang.kernels.graphs.strides import entries_at, spreads, strides
from pgmlang.kernels.graphs.subgraph import subgraph
from pgmlang.kernels.mcmc.blocks import MOST_ENTRIES
from pgmlang.kernels.mcmc.factor_blocks import FactorBlocks, add_table_scores, pick

_MOST_MOVES = 16  # of one group in a sweep
_MOST_CHECKS = 256  # moves of one group that look for a better single change
_NANOSECONDS_PER_MOVE = 3e5  # mostly Python's
_ROUNDING = 1e-10  # a gain below this is no reason to move
CHUNK = 2**16  # variables, over all the assignments whose energies are computed at once


def with_small_tables(query: Query, maximise: bool) -> Query:
    """Return the query with tables for the special factors that are better off so.

    Those are the small ones, and constraints that overlap, as in sudoku. A move inside one of those nearly always
    breaks another, whereas a block of tables can hold several, and a search on tables can break them for a while.
    """
    graph, budget = query.graph, query.budget
    if not graph.special:
        return query
    if not all((group.bits <= limits.SMALL_BITS).all() for group in graph.special):
        narrow = all(not group.sends_messages or group.bits.max() <= math.log2(MOST_ENTRIES) for group in graph.special)
        if (maximise or narrow) and constraints_overlap(query, hard_tables=maximise):
            with suppress(TooLarge, Unsuited):
                return replace(query, graph=without_special(graph, budget, ""))
    tables, wide = [], []
    for group in graph.special:
        small = group.bits <= limits.SMALL_BITS
        tables += group.take(np.flatnonzero(small)).as_tables(budget, "") if small.any() else []
        wide += [] if small.all() else [group.take(np.flatnonzero(~small))]
    for group in (group for group in wide if group.chooses(maximise)):
        group.check(maximise, budget)
    return replace(query, graph=with_tables(replace(graph, special=tuple(wide)), tables, budget)) if tables else query


def constraints_overlap(query: Query, hard_tables: bool) -> bool:
    """Return whether a special factor that is a constraint shares a variable with another, or with `hard_tables`."""
    counts = _constraint_counts(query.graph.special, len(query.graph.variables))
    if hard_tables:
        counts[query.flat.scope[spreads(query.flat)[1][query.links.factor]]] *= 2
    return bool(counts.max() > 1)


def _constraint_counts(special: Sequence[SpecialGroup], variable_count: int) -> Array:
    """Return the number of special factors at each variable that can rule out an assignment."""
    return np.bincount(np.concatenate([group.constraints().scope for group in special]), minlength=variable_count)


class FactorMoves:
    """Moves on several assignments at once, [rows, variables], none of which may break a constraint.

    Args:
        flat: the tables and the unary scores.
        links: the adjacency of `flat`.
        special: the special factors.
        starts: the first assignments. A sampler guesses scores from these, since it must not use the current ones.
        random: the source of the blocks and the draws.
        energy: gives the energy of each row of assignments, if the model has energies.

    Attributes:
        variables: marks the variables of the special factors.
        connected: whether the special factors are sure not to keep a sampler from any assignment.
        nanoseconds: the estimated time of a sweep.
    """

    def __init__(
        self,
        flat: Flat,
        links: Adjacency,
        special: Sequence[SpecialGroup],
        starts: Array,
        random: np.random.Generator,
        energy: Callable[[Array], Array] | None = None,
    ) -> None:
        self.variables = np.bincount(np.concatenate([g.scope for g in special]), minlength=len(flat.sizes)) > 0
        near = np.full(len(flat.sizes), True) if energy else self.variables.copy()
        self._tables = np.flatnonzero(np.bincount(links.factor, near[flat.scope], len(flat.table_at)))
        near[some_factors(flat, self._tables).scope] = True
        self._near, self._number = np.flatnonzero(near), offsets(near).astype(np.int32)
        self._starts, count = starts.take(self._near, axis=1).astype(np.int64), len(self._near)
        self.rescore(flat, special)
        flat, special = self._flat, self._special  # from here on, variables are numbered among those that are near
        self._links, self._stride, self._random, self._energy = adjacency(flat), strides(flat), random, energy
        # Factors and edges are numbered through the tables, and then through each group.
        self._scope = np.concatenate([flat.scope, *(group.scope for group in special)], dtype=np.int32)
        scope_at = offsets(np.concatenate([np.diff(flat.scope_at), *(group.arities for group in special)]))
        self._all_links = adjacency(flat._replace(scope=self._scope, scope_at=scope_at))
        self._factor_at = len(flat.table_at) + offsets(np.array([group.count for group in special]))
        self._edge_at, self._places = scope_at[self._factor_at], [group.places(flat.state_at) for group in special]
        self._movable = np.add.reduceat(flat.unary > -np.inf, flat.state_at[:-1], dtype=np.int64) > 1
        self.connected = _constraint_counts(special, count).max() <= 1 and all(
            group.chooses(False) or not group.constraints().count for group in special
        )
        self._start_energies = self._energy_scores(self._starts)
        moves = sum(len(self._plan(at)) for at in range(len(special)))
        steps = 20.0 * len(self._scope) + 20.0 * len(flat.unary) + 4.0 * sum(group.work() for group in special)
        self.nanoseconds = moves * (_NANOSECONDS_PER_MOVE + len(starts) * steps)

    def rescore(self, flat: Flat, special: Sequence[SpecialGroup]) -> None:
        """Replace the scores. The new ones must have the same zeros."""
        self._flat, self._copies = subgraph(flat, self._near, self._tables, with_tables=False), []
        rows, count = self._starts.shape
        self._special = [replace(group, scope=self._number[group.scope]) for group in special]
        for group in self._special:  # a copy for each row, so that one call moves them all
            copies = group.take(np.tile(np.arange(group.count), rows))
            scope = (group.scope + count * np.arange(rows, dtype=np.int32)[:, None]).ravel()
            self._copies.append(replace(copies, scope=scope))

    def sweep(self, states: Array, temperature: float | None = None) -> None:
        """Update `states` in place, for sampling; or with a `temperature`, for a search."""
        near = states.take(self._near, axis=1)
        energies = self._start_energies if temperature is None else self._energy_scores(near)
        for at in range(len(self._special)):
            for blocks in self._plan(at):
                self._move(at, blocks, near, temperature, energies)
        states[:, self._near] = near

    def settle(self, states: Array) -> bool:
        """Offer every variable its best single change. Return whether there was time for all."""
        complete, near = True, states.take(self._near, axis=1)
        for at, group in enumerate(self._special):
            waiting = self._movable.copy()
            for _ in range(_MOST_CHECKS):
                if waiting[group.scope].any():
                    self._move(at, blocks := self._pick(at, 0, waiting), near, 0.0, 0.0)
                    waiting[blocks.of_variable >= 0] = False
            complete &= not waiting[group.scope].any()
        states[:, self._near] = near
        return complete

    def _pick(self, at: int, most_shared: int, allowed: Array) -> FactorBlocks:
        """Return random blocks of the `allowed` variables, in the factors of group `at`."""
        group = self._special[at]
        edges = np.flatnonzero(allowed[group.scope])
        keys = self._random.permutation(group.count)[group.factor_of_edge[edges]] + self._random.random(len(edges))
        edges, factors = self._edge_at[at] + edges[np.argsort(keys)], self._factor_at[-1]
        blocks = FactorBlocks(np.full(len(allowed), -1), np.full(factors, -1), np.zeros(factors, np.int64))
        pick.sized(8 * len(self._scope))(self._scope, self._all_links, edges, most_shared, bool(self._energy), blocks)
        return blocks

    def _plan(self, at: int) -> list[FactorBlocks]:
        """Return the blocks of one sweep, which free about as many variables as the group has.

        Half share no other factor. The rest may share on any scale up to the whole factor, which reaches every
        assignment that the factor allows.
        """
        group, plan = self._special[at], list[FactorBlocks]()
        left = np.count_nonzero(self._movable[group.scope])
        while left > 0 and len(plan) < _MOST_MOVES:
            shared = int((2.0 * group.arities.max()) ** self._random.random())
            plan.append(self._pick(at, shared if len(plan) % 2 or self._energy else 0, self._movable))
            left -= np.count_nonzero(plan[-1].of_variable >= 0)
        return plan

    def _energy_scores(self, states: Array) -> Array | float:
        """Return minus the energy if a variable alone took each state, [rows, states]; or 0 where that is infinite."""
        if not self._energy:
            return 0.0
        (variable, state), step = ragged_arange(self._flat.sizes), max(1, CHUNK // states.shape[1])
        scores = np.zeros((len(states), len(state)))
        rows, places = np.nonzero(
            np.broadcast_to(self.variables[variable] & (self._flat.unary > -np.inf), scores.shape)
        )
        for first in range(0, len(rows), step):
            row, place = rows[first : first + step], places[first : first + step]
            changed = states[row]
            changed[np.arange(len(row)), variable[place]] = state[place]
            scores[row, place] = -self._energy(changed)
        return np.where(np.isfinite(scores), scores, 0.0)

    def _incoming(self, blocks: FactorBlocks, states: Array) -> Array:
        """Return the score that the factors around the blocks give each of their states, [rows, states]."""
        flat, scores = self._flat, np.tile(self._flat.unary, (len(states), 1))
        if len(flat.scope):
            run = add_table_scores.sized(6 * len(states) * len(flat.scope))
            run(flat, self._links, self._stride, blocks, states, scores)
        for other, group in enumerate(self._special):
            factors = np.arange(self._factor_at[other], self._factor_at[other + 1])
            single = (blocks.members[factors] == 1) & (blocks.of_factor[factors] != factors)
            if single.any():
                used = np.repeat(single[group.factor_of_edge] & (blocks.of_variable[group.scope] >= 0), group.sizes)
                given = self._copies[other].conditional_scores(states[:, group.scope].ravel()).reshape(len(states), -1)
                np.add.at(scores.T, self._places[other][used], given[:, used].T)
        return scores

    def _factor_scores(self, states: Array) -> Array:
        """Return the score of every factor, [rows, factors]."""
        tables = self._flat.tables[entries_at(self._flat, self._stride, states)] * self._flat.weight
        return np.hstack([tables, *(group.scores(states[:, group.scope]) for group in self._special)])

    def _move(
        self, at: int, blocks: FactorBlocks, states: Array, temperature: float | None, energies: Array | float
    ) -> None:
        flat, sampling, free = self._flat, temperature is None, blocks.of_variable >= 0
        old = states.astype(np.int64)
        incoming = self._incoming(blocks, np.where(free, self._starts, old) if sampling else old) + energies
        noise = temperature * self._random.gumbel(size=incoming.shape) if temperature else np.zeros(incoming.shape)
        new, given = old.copy(), (incoming + noise)[:, self._places[at]].ravel()
        moving = blocks.of_factor == np.arange(len(blocks.of_factor))
        factors = np.flatnonzero(np.tile(moving[self._factor_at[at] : self._factor_at[at + 1]], len(states)))
        self._copies[at].move(given, new.reshape(-1), np.tile(free, len(states)), factors, self._random, not sampling)
        if sampling and not self._energy and blocks.members[~moving].max(initial=0) <= 1:
            states[:] = new
            return
        rows, variables = np.nonzero(new != old)
        if not len(rows):
            return
        # A search takes what gains with the noise. A sampler is tested on what the proposal did not account for.
        before, after = (flat.state_at[variables] + taken[rows, variables] for taken in (old, new))
        extra = -incoming if sampling else noise
        gains = np.zeros((len(states), len(moving)))
        changes = flat.unary[after] - flat.unary[before] + extra[rows, after] - extra[rows, before]
        np.add.at(gains, (rows, blocks.of_variable[variables]), changes)
        counted = np.flatnonzero((blocks.of_factor >= 0) & ~(moving & sampling))
        changes = (self._factor_scores(new) - self._factor_scores(old))[:, counted]
        np.add.at(gains.T, blocks.of_factor[counted], changes.T)
        if self._energy:  # there is then just one block. From an infinite energy, any possible assignment will do
            energy, allowed = self._energy(old)[:, None], gains > -np.inf
            with np.errstate(invalid="ignore"):
                gains = np.where(allowed & (energy == np.inf), np.inf, gains + energy - self._energy(new)[:, None])
        least = -self._random.exponential(size=gains.shape) if sampling else _ROUNDING
        accepted = (gains > least)[rows, blocks.of_variable[variables]]
        states[rows[accepted], variables[accepted]] = new[rows[accepted], variables[accepted]]
