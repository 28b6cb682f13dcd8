"""Turns an approximate engine's assignment into one that breaks no constraint.

Two searches take turns, with twice the work each time. One backtracks from the assignment, and can also prove that
there is none. The other is *decimation*: sum-product messages show which variables are surest, those are fixed, and
backtracking tries to finish from there; at a dead end the last choices are undone. Unless a time is given, work is
counted and not read from the clock, so that a run can be repeated.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from pgmlang.base.errors import NotFound, TooLarge
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, ragged_arange
from pgmlang.graph.flat import Flat, best_states
from pgmlang.graph.special import SpecialGroup
from pgmlang.inference.exact.junction_tree import decomposed
from pgmlang.inference.query import Query
from pgmlang.inference.variational.special_messages import SpecialMessages, senders
from pgmlang.kernels.graphs import arc_consistency
from pgmlang.kernels.graphs.adjacency import adjacency, breadth_first
from pgmlang.kernels.graphs.tables import entry_counts
from pgmlang.kernels.runtime.jit import clock

_SECONDS = 10.0  # if the caller has no budget of its own
_SHORT_SEARCH = 3 * 10**6  # table entries to look at, besides a few passes over all the tables
_STEPS_PER_SECOND = 10**8
_ROUNDS_PER_SEARCH = 4
_SHARE_FIXED = 0.1  # of the open variables, in one round
_SHARE_WANTED = 0.3  # likewise, of the states that counts want most
_SWEEPS = 6  # in one round
_MOST_BYTES = 2**30  # of the tables that stand for a group of special factors in the search


def repaired(query: Query, states: Array, beliefs: Array, method: str, seconds: float) -> Array:
    """`states`, or if that is impossible, a possible assignment near it. `beliefs` are laid out as `Flat.unary`."""
    if query.score(states) > -math.inf:
        return states
    if query.graph.constant == -math.inf:
        raise query.infeasible()
    special = senders(query.graph.special)
    if special and query.score(greedy := _in_turn(query, states, beliefs)) > -math.inf:
        return greedy
    deadline, search, spent = clock() + seconds, _Search(query, special), 0.0
    rounds, steps = _decimation(query, special, search), float(search.short)

    def left() -> float:
        return _STEPS_PER_SECOND * _SECONDS - spent if math.isinf(seconds) else _STEPS_PER_SECOND * (deadline - clock())

    outcome, assignment = search.run(query.flat.unary, states, beliefs, steps)
    while outcome == arc_consistency.GAVE_UP and left() > 0:
        steps = spare = min(2 * steps, left() / 2 + 1)
        while outcome == arc_consistency.GAVE_UP and spare > 0 and left() > 0:
            outcome, assignment, cost = next(rounds)
            spare -= cost
        if outcome == arc_consistency.GAVE_UP:
            outcome, assignment = search.run(query.flat.unary, states, beliefs, min(steps, left()))
        spent += 2 * steps - spare
    if outcome == arc_consistency.IMPOSSIBLE:
        raise query.infeasible()
    if outcome == arc_consistency.GAVE_UP:
        raise NotFound(
            f"'{method}' found no assignment that meets all the constraints, though there may be one",
            hint="try --method auto with -O seconds=60, or --method exact if the model is small enough",
        )
    return assignment


def _in_turn(query: Query, states: Array, beliefs: Array) -> Array:
    """Each special factor in turn gives the variables that are left their best states, which is enough for one."""
    flat, chosen = query.flat, np.full((1, len(states)), -1)
    scores = np.where(flat.unary > -np.inf, beliefs, -np.inf)
    apart = np.bincount(np.concatenate([group.scope for group in query.graph.special])).max() == 1
    for group in query.graph.special if apart else senders(query.graph.special):
        group.choose(scores[group.places(flat.state_at)], chosen, np.arange(group.count), None)
    return np.where(chosen[0] < 0, states, chosen[0])


class _Search:
    """Backtracking over the zeros of a graph. Special factors too large for tables are only checked at the end."""

    def __init__(self, query: Query, special: Sequence[SpecialGroup]) -> None:
        self._query, self._flat, count = query, query.flat, len(query.graph.variables)
        budget = Budget(min(_MOST_BYTES, query.budget.bytes)) if special else query.budget
        for hard in (group.constraints() for group in special):
            with suppress(TooLarge):
                self._flat = decomposed(self._flat, [hard] * bool(hard.count), False, budget)[0]
        self._links = query.links if self._flat is query.flat else adjacency(self._flat)
        order = breadth_first(self._flat, self._links, np.arange(len(self._flat.sizes)))
        self._order = np.append(order[order < count], order[order >= count])
        self.short = _SHORT_SEARCH + 8 * (int((entry_counts(self._flat) + 16).sum()) + len(self._flat.unary))

    def run(self, unary: Array, states: Array, beliefs: Array, steps: float) -> tuple[int, Array]:
        """The outcome and the assignment, among the states whose `unary` score is finite."""
        flat, count = self._flat, len(states)
        flat = flat._replace(unary=np.append(unary, flat.unary[len(unary) :]))
        states = np.pad(states.astype(np.int64), (0, len(flat.sizes) - count))
        beliefs = np.pad(beliefs.astype(float), (0, len(flat.unary) - len(beliefs)))
        outcome = arc_consistency.search(flat, self._links, self._order, beliefs, states, int(steps))
        broken = outcome == arc_consistency.FOUND and self._query.score(states[:count]) == -math.inf
        return arc_consistency.GAVE_UP if broken else outcome, states[:count]


def _decimation(query: Query, special: Sequence[SpecialGroup], search: _Search) -> Iterator[tuple[int, Array, float]]:
    """After each round: the outcome so far, an assignment, and the steps taken."""
    flat, random = query.flat, query.repeatable_random()
    variable, state = ragged_arange(flat.sizes)
    rounds, messages = [flat.unary], None  # the unary scores after each round
    while True:
        if messages is None:  # a little noise breaks symmetries, and makes each try another
            noisy = flat._replace(unary=rounds[-1] + random.normal(0, 0.1, len(state)))
            messages = SpecialMessages(noisy, query.links, special, False, "sequential", query.budget)
        messages.sweep(0, _SWEEPS, 0.1, 0.0)
        beliefs, steps = messages.log_beliefs(), _SWEEPS * messages.nanoseconds * _STEPS_PER_SECOND / 1e9
        states = best_states(beliefs, flat.state_at)
        best = beliefs[flat.state_at[:-1] + states]
        second = np.maximum.reduceat(np.where(state == states[variable], -np.inf, beliefs), flat.state_at[:-1])
        undecided = np.flatnonzero(second > -np.inf)
        outcome, assignment = arc_consistency.GAVE_UP if best.min() > -np.inf else arc_consistency.IMPOSSIBLE, states
        if not len(undecided) or (outcome == arc_consistency.GAVE_UP and len(rounds) % _ROUNDS_PER_SEARCH == 0):
            (outcome, assignment), steps = search.run(rounds[-1], states, beliefs, search.short), steps + search.short
        proven = outcome == arc_consistency.FOUND or len(rounds) == 1
        yield outcome if proven else arc_consistency.GAVE_UP, assignment, steps
        if outcome == arc_consistency.IMPOSSIBLE or not len(undecided):
            del rounds[int(random.integers(1, max(len(rounds), 2))) :]
            messages = None
            continue
        fixed = _wanted(flat, special, beliefs - np.where(state == states[variable], second[variable], best[variable]))
        if not len(fixed):
            surest = undecided[
                np.argsort(second[undecided] - best[undecided])[: math.ceil(_SHARE_FIXED * len(undecided))]
            ]
            fixed = flat.state_at[surest] + states[surest]
        states[variable[fixed]] = state[fixed]
        ruled_out = np.isin(variable, variable[fixed]) & (state != states[variable])
        rounds.append(np.where(ruled_out, -np.inf, rounds[-1]))
        messages.unary[ruled_out] = -np.inf


def _wanted(flat: Flat, special: Sequence[SpecialGroup], leads: Array) -> Array:
    """The likeliest states that some factor demands, no two in one factor, as places in `Flat.unary`.

    In a row that needs one queen, the surest cells are the empty ones, and fixing those leads to a dead end. `leads`
    are the log-odds of each state against its variable's best other. A variable whose every state will do is left out.
    """
    wanted, places = np.zeros(len(leads), bool), [group.places(flat.state_at) for group in special]
    for group, at in zip(special, places, strict=True):
        wanted[at[group.demanded()]] = True
    wanted &= np.isfinite(leads) & ~np.repeat(np.logical_and.reduceat(wanted, flat.state_at[:-1]), flat.sizes)
    candidates = wanted.copy()
    for group, at in zip(special, places, strict=True):
        rivals, starts = np.where(candidates[at], leads[at], -np.inf), group.state_at[group.scope_at]
        wanted[at[rivals < np.repeat(np.maximum.reduceat(rivals, starts[:-1]), np.diff(starts))]] = False
    best = np.flatnonzero(wanted)
    return best[np.argsort(-leads[best])[: math.ceil(_SHARE_WANTED * len(best))]]
