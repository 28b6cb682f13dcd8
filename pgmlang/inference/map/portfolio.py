"""The best assignment when `exact` is out of reach: each engine that fits goes on from the best so far.

Without `seconds`, the effort follows from the size of the model, so the answer is repeatable.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pgmlang.base.errors import NotFound, TooLarge, Unsuited
from pgmlang.base.limits import SMALL_BITS
from pgmlang.factors.potentials import without_special
from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import best_states
from pgmlang.inference.map import anneal, graphcut, icm, toulbar2, trws
from pgmlang.inference.map.cut_plan import CutPlan, plan_cuts
from pgmlang.inference.mcmc.factor_moves import constraints_overlap
from pgmlang.inference.options import BpOptions
from pgmlang.inference.query import Assignments, Query
from pgmlang.inference.variational import bp
from pgmlang.inference.variational.repair import repaired
from pgmlang.inference.variational.special_messages import has_few_special, senders
from pgmlang.kernels.runtime import jit

ENTRIES_PER_SECOND = 1e8  # choices are made from this estimate and not from the clock, so that they are repeatable
_SHARE_OF_MESSAGES = 0.3  # of the time that is left
_SHARE_OF_POLISH = 0.03
_SHARE_OF_SEARCH = 0.35  # for branch and bound, which takes its time in whole seconds
_NUMBERS_PER_SECOND = 1e6  # that it may be handed; writing them takes about a tenth of its time
_SECONDS_EACH = 0.5  # estimated, if no time is given
_SECONDS_FOR_A_BOUND = 0.1  # likewise, for `trws` once cuts have found a good assignment
_NANOSECONDS_PER_BLOCK_SWEEP = 1e6  # of a search on special factors, besides their messages
_SWEEPS_AFTER_CUTS = 15  # of `bp`, at the least
_ANNEAL_SWEEPS = 500  # likewise, as many as this of `trws`, so that small models stay quick


class _Race:
    """The best assignment and the lowest bound that the engines have offered so far."""

    def __init__(self, query: Query, seconds: float) -> None:
        self.query, self._deadline = query, jit.clock() + seconds
        self.best: Assignments | None = None
        self.score, self.bound = -math.inf, _sum_of_peaks(query)

    @property
    def left(self) -> float:
        return max(self._deadline - jit.clock(), 1e-3)

    @property
    def states(self) -> Array | None:
        return self.best.states[0] if self.best else None

    @property
    def proven(self) -> bool:
        return self.best is not None and trws.is_rounding(self.bound - self.score, self.score)

    @property
    def open(self) -> bool:
        return not self.proven and (self.best is None or jit.clock() < self._deadline)

    def offer(self, answer: Assignments) -> None:
        score = self.query.score(answer.states[0])
        if score > self.score:
            self.best, self.score = answer, score
        if answer.exact or answer.bound is not None:
            self.bound = min(self.bound, score if answer.bound is None else answer.bound)


def sweeps_within(query: Query, entries: float) -> int:
    """Return how many sweeps of `bp` cost about as much as so many table entries."""
    tables = sum(group.count * group.entries for group in query.graph.groups)
    return int(entries / (tables + sum(group.work() for group in senders(query.graph.special)) + 1))


def _sum_of_peaks(query: Query) -> float:
    """Return a bound that costs nothing, and is met when a model has only constraints."""
    graph, flat = query.graph, query.flat
    total = graph.constant + np.maximum.reduceat(flat.unary, flat.state_at[:-1]).sum()
    for group in (group for group in graph.groups if group.arity > 1):
        tables = group.tables.reshape(len(group.tables), -1)
        peaks = tables.max(axis=1)
        peaks = peaks if group.weights is None else np.maximum(group.weights * peaks, group.weights * tables.min())
        total += np.broadcast_to(peaks, group.count).sum()
    return float(total + sum(group.score_range()[1] for group in graph.special))


def _by_beliefs(race: _Race) -> None:
    """Offer sum-product's likeliest states. Under many constraints, as in a code, they beat max-product's."""
    query, options = race.query, BpOptions("sequential", 0.1, 1e-4, 100, seconds=_SHARE_OF_MESSAGES * race.left)
    answer = bp.marginals(query, options)
    beliefs = np.log(np.maximum(answer.probabilities, 1e-300))
    states = repaired(query, best_states(beliefs, query.flat.state_at), beliefs, "auto", race.left)
    race.offer(
        Assignments(states[None], method="bp", exact=False, converged=answer.converged, iterations=answer.iterations)
    )


def _by_dual(race: _Race, query: Query, seconds: float, nanoseconds: float) -> None:
    sweeps = 10**4 if math.isfinite(race.left) else int(np.clip(1e9 * seconds / nanoseconds, 3, 200))
    dual = trws.solve(query, trws.TrwsOptions(sweeps, 1e-3, _SHARE_OF_MESSAGES * race.left))
    answer = Assignments(dual.states[None], dual.bound, method="trws", exact=dual.exact, converged=dual.converged)
    race.offer(replace(answer, iterations=dual.iterations))


def _as_small_tables(query: Query) -> Query | None:
    """Return the query with tables for its special factors, or None if those would be wide or not fit in memory."""
    if not query.graph.special:
        return query
    if any(group.sends_messages and group.bits.max() > SMALL_BITS for group in query.graph.special):
        return None
    with suppress(TooLarge):
        return replace(query, graph=without_special(query.graph, query.budget, "'auto'"))
    return None


def best(query: Query, options: BpOptions) -> Assignments:
    if options.tuned:
        return bp.best(query, options)
    query.require_a_state(query.flat.unary)
    race = _Race(query, options.seconds)
    few_special, cut = has_few_special(query.graph), None
    tables = _as_small_tables(query) if few_special else None
    if query.graph.special and not tables:
        cut = _cut_of_tables(race) if few_special else None
        if cut is None:
            _by_beliefs(race)
    if race.open and (tables := tables or _as_small_tables(query)):
        _on_tables(race, tables)
    elif race.open:
        sweeps = min(1 + sweeps_within(query, 4 * _SECONDS_EACH * ENTRIES_PER_SECOND), options.iterations)
        passing = BpOptions("sequential", iterations=sweeps, seconds=race.left / 2)
        if cut is not None:
            passing = replace(passing, damping=0.0, iterations=max(sweeps, _SWEEPS_AFTER_CUTS))
        with suppress(NotFound):
            race.offer(bp.best(query, passing, cut))
        if race.best is None:
            _by_beliefs(race)
        if not constraints_overlap(query, hard_tables=True):  # or else block moves are nearly all refused
            entries = ENTRIES_PER_SECOND / (sweeps_within(query, ENTRIES_PER_SECOND) + 1)
            with suppress(TooLarge, NotFound):
                if race.best and not race.best.converged:
                    _by_annealing(race, query, _NANOSECONDS_PER_BLOCK_SWEEP + 10 * entries)
                _polish(race, query)
    assert race.best is not None
    return replace(race.best, bound=race.bound, exact=race.proven, converged=race.proven or race.best.converged)


def _cut_of_tables(race: _Race) -> Array | None:
    """Return what graph cuts find without the special factors, or None if they do not fit."""
    tables = _Race(replace(race.query, graph=replace(race.query.graph, special=())), race.left)
    if _by_moves(tables, tables.query) and tables.best:
        race.offer(replace(tables.best, exact=False, converged=False))
    return tables.states


def _by_moves(race: _Race, query: Query, plan: CutPlan | None = None) -> CutPlan | None:
    """Offer the result of graph cuts and return their plan, or None if they do not fit."""
    with suppress(TooLarge, Unsuited, NotFound):
        plan = plan or plan_cuts(query, "auto")
        race.offer(
            graphcut.by_plan(query, plan, graphcut.GraphCutOptions(iterations=3, seconds=race.left / 2), race.states)
        )
        return plan
    return None


def _on_tables(race: _Race, query: Query) -> None:
    nanoseconds = trws.sweep_nanoseconds(query)
    plan = _by_moves(race, query)
    with suppress(TooLarge):
        _by_dual(race, query, _SECONDS_FOR_A_BOUND if plan else _SECONDS_EACH, nanoseconds)
    if race.best is None:
        _by_beliefs(race)
    elif plan and race.open and race.best.method == "trws":
        _by_moves(race, query, plan)
    elif race.open and not plan and query.flat.tables.min(initial=0.0) > -np.inf:
        with suppress(TooLarge):  # where factors conflict, this often beats `trws`, and annealing keeps its good parts
            race.offer(icm.best(query, icm.IcmOptions(seconds=_SHARE_OF_POLISH * race.left)))
    _by_branching(race, query)
    with suppress(TooLarge):
        _by_annealing(race, query, nanoseconds)
        _polish(race, query)


def _by_branching(race: _Race, query: Query) -> None:
    """Look for a proof by toulbar2, if it is installed and the caller has given seconds to spend."""
    seconds = math.floor(_SHARE_OF_SEARCH * race.left) if math.isfinite(race.left) else 0
    if race.open and toulbar2.numbers_in(query) < seconds * _NUMBERS_PER_SECOND:
        with suppress(TooLarge, Unsuited, NotFound):
            race.offer(answer := toulbar2.best(query, toulbar2.Toulbar2Options(seconds), seconds + 0.5))
            if answer.exact:  # the proof is its own, also if another engine had found the assignment
                race.best = race.best and replace(race.best, method=answer.method, iterations=None)


def _by_annealing(race: _Race, query: Query, nanoseconds: float) -> None:
    work = None if math.isfinite(race.left) else min(_SECONDS_EACH, _ANNEAL_SWEEPS * nanoseconds / 1e9)
    if race.open and 1e9 * (work or race.left) > 50 * nanoseconds:  # a shorter cooling cannot beat the others
        cooling = anneal.AnnealOptions(seconds=(1 - _SHARE_OF_POLISH) * race.left)
        race.offer(anneal.best(query, cooling, race.states, work))


def _polish(race: _Race, query: Query) -> None:
    """Descend from the best assignment, unless it is known to be a local optimum."""
    if race.best and not (race.proven or (race.best.converged and race.best.method in ("anneal", "graphcut"))):
        polished = icm.best(query, icm.IcmOptions(seconds=race.left), race.states)
        race.best = replace(race.best, states=polished.states, converged=polished.converged)
        race.score = query.score(polished.states[0])
