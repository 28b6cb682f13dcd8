"""Treats a graph's zero entries as constraints: arc consistency (AC-3, Mackworth 1977) and backtracking search."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.base import limits
from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat, some_factors
from pgmlang.kernels.graphs.adjacency import Adjacency, adjacency
from pgmlang.kernels.graphs.tables import advance, entry_count, entry_counts
from pgmlang.kernels.runtime.jit import helper, kernel

MOST_STEPS = 3 * 10**8  # table entries to examine before giving up, which takes a few seconds
_HEAD, _TAIL, _REMOVED, _STEPS, _MOST = range(5)  # the counters
FOUND, IMPOSSIBLE, GAVE_UP, _RESTART = range(4)


class _Store(NamedTuple):
    flat: Flat
    links: Adjacency
    possible: Array  # [states]
    supported: Array  # [states]; all false between uses
    removed: Array  # the states that are no longer possible, in order, so that a search can put them back
    queue: Array  # [factors], a ring
    queued: Array  # [factors]; always true for one with no zeros, which rules nothing out
    states: Array
    counters: Array
    blame: Array  # [variables]: how often a factor of each has failed


def _with_zeros(flat: Flat) -> Array:
    """Return the factors whose tables have a zero; or some more, if other tables lie between theirs."""
    is_start = np.zeros(len(flat.tables), bool)
    is_start[flat.table_at] = True
    starts = np.flatnonzero(is_start)
    is_start[starts] = np.minimum.reduceat(flat.tables, starts) == -np.inf if len(starts) else False
    return np.flatnonzero(is_start[flat.table_at])


def _store(flat: Flat, links: Adjacency, steps: int = MOST_STEPS) -> _Store:
    hard = _with_zeros(flat)
    possible, queue = flat.unary > -np.inf, np.zeros(len(flat.table_at), np.int64)
    queue[: len(hard)] = hard
    return _Store(
        flat,
        links,
        possible,
        np.zeros_like(possible),
        np.empty(len(possible), np.int64),
        queue,
        np.ones(len(queue), bool),
        np.zeros(limits.ARITY, np.int64),
        np.array([0, len(hard), 0, 0, steps]),
        np.zeros(len(flat.sizes)),
    )


def possible_states(flat: Flat) -> Array:
    """Return a mask of the states that survive the evidence and arc consistency."""
    if flat.tables.min(initial=0.0) > -np.inf:
        return np.asarray(flat.unary > -np.inf)
    if 2 * len(hard := _with_zeros(flat)) < len(flat.table_at):
        flat = some_factors(flat, hard)
    store = _store(flat, adjacency(flat))
    _prune.sized(4 * float(entry_counts(flat).sum()))(store)
    return store.possible


def search(flat: Flat, links: Adjacency, order: Array, beliefs: Array, states: Array, steps: int = MOST_STEPS) -> int:
    """Change `states` into an assignment of positive probability. Return `FOUND`, `IMPOSSIBLE` or `GAVE_UP`.

    This is backtracking that maintains arc consistency. Variables are assigned in `order`; each keeps its state if it
    can, and otherwise takes the one with the highest belief. After a growing number of failures the search restarts,
    with the variables whose factors failed most often first.
    """
    store, choices, failures = _store(flat, links, steps), np.empty((len(order), 4), np.int64), 30.0
    while (outcome := _search(store, order, beliefs, states, choices, int(failures))) == _RESTART:
        order, failures = order[np.argsort(-store.blame[order], kind="stable")], failures * 1.1
        store.blame[:] *= 0.9
    return outcome


@helper
def _enqueue_factors(s: _Store, variable: int) -> None:
    for at in range(s.links.edge_at[variable], s.links.edge_at[variable + 1]):
        factor = s.links.factor[s.links.edges[at]]
        if not s.queued[factor]:
            s.queued[factor], s.queue[s.counters[_TAIL] % len(s.queue)] = True, factor
            s.counters[_TAIL] += 1


@helper
def _remove(s: _Store, state: int) -> None:
    s.possible[state], s.removed[s.counters[_REMOVED]] = False, state
    s.counters[_REMOVED] += 1


@helper
def _revise(s: _Store, factor: int) -> bool:
    """Remove the states that have no support in this factor. Return false if none is left."""
    flat, states, any_entry = s.flat, s.states, False
    first, last = flat.scope_at[factor], flat.scope_at[factor + 1] - 1
    size, last_states, entries = (
        flat.sizes[flat.scope[last]],
        flat.state_at[flat.scope[last]],
        entry_count(flat, factor),
    )
    for row in range(flat.table_at[factor], flat.table_at[factor] + entries, size):
        open_row, used = True, False
        for edge in range(first, last):
            open_row = open_row and s.possible[flat.state_at[flat.scope[edge]] + states[edge - first]]
        for state in range(size if open_row else 0):
            if s.possible[last_states + state] and flat.tables[row + state] > -np.inf:
                s.supported[last_states + state] = used = any_entry = True
        for edge in range(first, last if used else first):
            s.supported[flat.state_at[flat.scope[edge]] + states[edge - first]] = True
        advance(flat, first, last - first, states)
    s.counters[_STEPS] += entries + 16
    for edge in range(first, last + 1):
        variable, before = flat.scope[edge], s.counters[_REMOVED]
        for at in range(flat.state_at[variable], flat.state_at[variable + 1]):
            if s.possible[at] and not s.supported[at]:
                _remove(s, at)
            s.supported[at] = False
        if s.counters[_REMOVED] > before:
            _enqueue_factors(s, variable)
        s.blame[variable] += not any_entry
    return any_entry


@helper
def _propagate(s: _Store) -> bool:
    """Revise factors until the queue is empty. Return false if a variable has no state left."""
    consistent = True
    while s.counters[_HEAD] < s.counters[_TAIL]:
        factor = s.queue[s.counters[_HEAD] % len(s.queue)]
        s.counters[_HEAD] += 1
        if consistent and s.counters[_STEPS] < s.counters[_MOST]:
            consistent = _revise(s, factor)
        s.queued[factor] = False
    return consistent


@kernel
def _prune(s: _Store) -> None:
    _propagate(s)


@kernel
def _search(s: _Store, order: Array, beliefs: Array, states: Array, choices: Array, failures: int) -> int:
    """Backtrack for at most `failures` failures.

    A row of `choices` has a variable, its state, the number of earlier removals, and its position in the order.
    """
    state_at, depth, place, culprit = s.flat.state_at, 0, 0, -1
    while True:
        consistent = _propagate(s)
        if s.counters[_STEPS] >= s.counters[_MOST]:
            return GAVE_UP
        if not consistent and depth == 0:
            return IMPOSSIBLE
        if not consistent:  # undo the last choice, and rule it out; its variable chooses next
            failures -= 1
            depth = depth - 1 if failures > 0 else 0
            culprit, place = choices[depth, 0], choices[depth, 3]
            for at in range(choices[depth, 2], s.counters[_REMOVED]):
                s.possible[s.removed[at]] = True
            s.counters[_REMOVED] = choices[depth, 2]
            if failures == 0:
                return _RESTART
            _remove(s, choices[depth, 1])
            _enqueue_factors(s, culprit)
            continue
        if place == len(order) and culprit < 0:
            break
        variable, best, left = order[place] if culprit < 0 else culprit, -1, 0
        for at in range(state_at[variable], state_at[variable + 1]):
            if s.possible[at]:
                best, left = at if best < 0 or beliefs[at] > beliefs[best] else best, left + 1
        if left > 1:
            best = state_at[variable] + states[variable] if s.possible[state_at[variable] + states[variable]] else best
            choices[depth, 0], choices[depth, 1] = variable, best
            choices[depth, 2], choices[depth, 3] = s.counters[_REMOVED], place
            depth += 1
            for at in range(state_at[variable], state_at[variable + 1]):
                if s.possible[at] and at != best:
                    _remove(s, at)
            _enqueue_factors(s, variable)
        place, culprit = place + (culprit < 0), -1
        s.counters[_STEPS] += 1
    for variable in order:
        for at in range(state_at[variable], state_at[variable + 1]):
            states[variable] = at - state_at[variable] if s.possible[at] else states[variable]
    return FOUND
