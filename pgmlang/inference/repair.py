"""Turns an approximate engine's assignment into one that breaks no constraint.

Two searches take turns, with twice the work each time. One backtracks from the assignment, and can also prove that
there is none. The other is *decimation*: sum-product messages show which variables are surest, those are fixed, and
backtracking tries to finish from there; at a dead end the last choices are undone. Unless a time is given, work is
counted and not read from the clock, so that a run can be repeated.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pgmlang.backends.cpu import constraints, tally_tree
from pgmlang.backends.cpu.adjacency import breadth_first
from pgmlang.backends.cpu.bp_special import SpecialMessages, places
from pgmlang.backends.cpu.jit import clock
from pgmlang.backends.cpu.tallies import totals_of
from pgmlang.errors import NotFound
from pgmlang.inference.query import Query
from pgmlang.inference.running_totals import chained
from pgmlang.ir.arrays import Array, ragged_arange
from pgmlang.ir.flat import best_states

_SECONDS = 10.0  # if the caller has no budget of its own
_SHORT_SEARCH = 3 * 10**6  # table entries to look at, besides a few passes over all the tables
_STEPS_PER_SECOND = 10**8
_ROUNDS_PER_SEARCH = 4
_SHARE_FIXED = 0.1  # of the open variables, in one round
_SHARE_WANTED = 0.3  # likewise, of the states that counts want most
_SWEEPS = 6  # in one round
_WIDEST_CHAIN = 2**27  # entries of the tables that stand for one count in the search


def repaired(query: Query, states: Array, beliefs: Array, method: str, seconds: float) -> Array:
    """`states`, or if that is impossible, a possible assignment near it. `beliefs` are laid out as `Flat.unary`."""
    if query.score(states) > -math.inf:
        return states
    if query.graph.constant == -math.inf:
        raise query.infeasible()
    if query.tallies and query.score(greedy := _by_counts(query, states, beliefs)) > -math.inf:
        return greedy
    deadline, search, spent = clock() + seconds, _Search(query), 0.0
    rounds, steps = _decimation(query, search), float(search.short)

    def left() -> float:
        return _STEPS_PER_SECOND * _SECONDS - spent if math.isinf(seconds) else _STEPS_PER_SECOND * (deadline - clock())

    outcome, found = search.run(query.flat.unary, states, beliefs, steps)
    while outcome == constraints.GAVE_UP and left() > 0:
        steps = spare = min(2 * steps, left() / 2 + 1)
        while outcome == constraints.GAVE_UP and spare > 0 and left() > 0:
            outcome, found, cost = next(rounds)
            spare -= cost
        if outcome == constraints.GAVE_UP:
            outcome, found = search.run(query.flat.unary, states, beliefs, min(steps, left()))
        spent += 2 * steps - spare
    if outcome == constraints.IMPOSSIBLE:
        raise query.infeasible()
    if outcome == constraints.GAVE_UP:
        raise NotFound(
            f"'{method}' found no assignment that meets all the constraints, though there may be one",
            hint="try --method auto with -O seconds=60, or --method exact if the model is small enough",
        )
    return found


def _by_counts(query: Query, states: Array, beliefs: Array) -> Array:
    """Each count in turn gives the variables that are left their best states. That is enough for one, however wide."""
    flat, chosen = query.flat, np.full((1, len(states)), -1)
    scores = np.where(flat.unary > -np.inf, beliefs, -np.inf)
    tally_tree.choose(query.totals, scores[places(query.totals, flat.state_at)], chosen)
    return np.where(chosen[0] < 0, states, chosen[0])


class _Search:
    """Backtracking over the zeros of a graph. A count too wide for a chain is only checked at the end."""

    def __init__(self, query: Query) -> None:
        hard = []
        for group in query.tallies:
            group = replace(group, tables=np.where(group.tables > -np.inf, 0.0, -np.inf))
            width = totals_of([group]).width.astype(float)
            narrow = width**2 * np.diff(group.step_at[group.scope_at]) <= _WIDEST_CHAIN
            hard.append(
                group.take(np.flatnonzero(narrow & (np.minimum.reduceat(group.tables, group.table_at[:-1]) < 0)))
            )
        self._query, count = query, len(query.graph.variables)
        self._plain = plain = chained(query, [own for own in hard if own.count]) if query.graph.special else query
        order = breadth_first(plain.flat, plain.links, np.arange(len(plain.flat.sizes)))
        self._order = np.append(order[order < count], order[order >= count])
        self.short = _SHORT_SEARCH + 8 * sum(group.count * (group.entries + 16) for group in plain.graph.groups)

    def run(self, unary: Array, states: Array, beliefs: Array, steps: float) -> tuple[int, Array]:
        """The outcome and the assignment, among the states whose `unary` score is finite."""
        flat, count = self._plain.flat, len(states)
        flat = flat._replace(unary=np.append(unary, flat.unary[len(unary) :]))
        states = np.pad(states.astype(np.int64), (0, len(flat.sizes) - count))
        beliefs = np.pad(beliefs.astype(float), (0, len(flat.unary) - len(beliefs)))
        outcome = constraints.search(flat, self._plain.links, self._order, beliefs, states, int(steps))
        broken = outcome == constraints.FOUND and self._query.score(states[:count]) == -math.inf
        return constraints.GAVE_UP if broken else outcome, states[:count]


def _decimation(query: Query, search: _Search) -> Iterator[tuple[int, Array, float]]:
    """After each round: the outcome so far, an assignment, and the steps taken."""
    flat, random = query.flat, query.repeatable_random()
    query.budget.require(SpecialMessages.bytes_needed(flat, query.totals), "the search for a possible assignment")
    variable, state = ragged_arange(flat.sizes)
    rounds, messages = [flat.unary], None  # the unary scores after each round
    while True:
        if messages is None:  # a little noise breaks symmetries, and makes each try another
            noisy = flat._replace(unary=rounds[-1] + random.normal(0, 0.1, len(state)))
            messages = SpecialMessages(noisy, query.links, query.totals, False, "sequential")
        messages.sweep(0, _SWEEPS, 0.1, 0.0)
        beliefs, steps = messages.log_beliefs(), _SWEEPS * messages.nanoseconds * _STEPS_PER_SECOND / 1e9
        states = best_states(beliefs, flat.state_at)
        best = beliefs[flat.state_at[:-1] + states]
        second = np.maximum.reduceat(np.where(state == states[variable], -np.inf, beliefs), flat.state_at[:-1])
        undecided = np.flatnonzero(second > -np.inf)
        outcome, found = constraints.GAVE_UP if best.min() > -np.inf else constraints.IMPOSSIBLE, states
        if not len(undecided) or (outcome == constraints.GAVE_UP and len(rounds) % _ROUNDS_PER_SEARCH == 0):
            (outcome, found), steps = search.run(rounds[-1], states, beliefs, search.short), steps + search.short
        proven = outcome == constraints.FOUND or len(rounds) == 1
        yield outcome if proven else constraints.GAVE_UP, found, steps
        if outcome == constraints.IMPOSSIBLE or not len(undecided):
            del rounds[int(random.integers(1, max(len(rounds), 2))) :]
            messages = None
            continue
        fixed = _wanted(query, beliefs - np.where(state == states[variable], second[variable], best[variable]))
        if not len(fixed):
            surest = undecided[
                np.argsort(second[undecided] - best[undecided])[: math.ceil(_SHARE_FIXED * len(undecided))]
            ]
            fixed = flat.state_at[surest] + states[surest]
        states[variable[fixed]] = state[fixed]
        ruled_out = np.isin(variable, variable[fixed]) & (state != states[variable])
        rounds.append(np.where(ruled_out, -np.inf, rounds[-1]))
        messages.unary[ruled_out] = -np.inf


def _wanted(query: Query, leads: Array) -> Array:
    """The likeliest states that add to a count which may not stay at 0, no two in one count, as places in `Flat.unary`.

    In a row that needs one queen, the surest cells are the empty ones, and fixing those leads to a dead end. `leads`
    are the log-odds of each state against its variable's best other. A variable that adds in any state is left out.
    """
    t, flat = query.totals, query.flat
    starts, at, adds = t.step_at[t.scope_at], places(t, flat.state_at), t.steps > 0
    owner = ragged_arange(np.diff(starts))[0]
    demanding = ~t.noisy & (t.heads == 0) & (t.tables[t.table_at[:-1]] == -np.inf)
    wanted = np.bincount(at[adds & demanding[owner]], minlength=len(leads)) > 0
    wanted &= np.isfinite(leads) & ~np.repeat(np.logical_and.reduceat(wanted, flat.state_at[:-1]), flat.sizes)
    rivals = np.where(wanted[at] & adds, leads[at], -np.inf)
    wanted[at[adds & (rivals < np.maximum.reduceat(rivals, starts[:-1])[owner])]] = False
    found = np.flatnonzero(wanted)
    return found[np.argsort(-leads[found])[: math.ceil(_SHARE_WANTED * len(found))]]
