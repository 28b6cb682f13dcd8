"""`anneal`: simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983; Geman and Geman 1984).

Gibbs sweeps are run at a temperature that falls geometrically, between bounds taken from the cost of leaving a local
optimum. There are several such coolings, and the best assignment takes from each the parts in which that did better.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from pgmlang.backends.cpu import counter, local_search, team
from pgmlang.inference import icm
from pgmlang.inference.query import Assignments, Query
from pgmlang.inference.reduced import Reduced, clock
from pgmlang.ir.arrays import Array

_WORK = 1.0  # seconds on one core, by default. They are estimated and not measured, so that the result is repeatable
_SWEEPS_PER_STATE = 20  # a longer cooling is wasted on a small model
_LEAST_SWEEPS, _GOOD_SWEEPS = 20, 100  # in a cooling: in any case, and before a second cooling is worth more
_LONGEST = 2**40  # so that counting sweeps does not overflow
_AT_ONCE = 4  # coolings, which run on separate threads
_REPEATS = 64  # so many coolings that only match the best assignment end the search
_NANOSECONDS_PER_CALL = 5e7  # between calls, Python sees Ctrl-C and the clock


@dataclass(frozen=True)
class AnnealOptions:
    """None leaves the choice to the size of the model."""

    iterations: int | None = None
    restarts: int | None = None
    seconds: float = math.inf


def _temperatures(gaps: Array) -> tuple[float, float]:
    """At the first, many variables can leave a local optimum, and at the last hardly any."""
    gaps = gaps[np.isfinite(gaps)]
    gaps = gaps[gaps > 1e-9 * gaps.max(initial=0.0)]
    if not len(gaps):
        return 1.0, 0.1
    low, high = np.quantile(gaps, [0.1, 0.9])
    return float(high) / 5, float(low) / 6


def _gaps(search: icm.Search) -> Array:
    """For each variable: how much its best other state would lose."""
    firsts, fields = search.space.flat.state_at[:-1], local_search.position(search.land, search.states).fields
    own = np.maximum(fields[firsts + search.states], np.finfo(float).min)
    fields[firsts + search.states] = -np.inf
    return own - np.maximum.reduceat(fields, firsts) if len(firsts) else own


def _plan(options: AnnealOptions, work: float | None, nanoseconds: float, states: int) -> tuple[int, float]:
    """The sweeps in a cooling, and the number of coolings."""
    timed = math.isfinite(options.seconds)
    total = 1e9 * (work if work is not None else options.seconds if timed else _WORK) / nanoseconds
    balanced = min(math.sqrt(total), _SWEEPS_PER_STATE * states)
    sweeps = options.iterations or max(int(balanced), min(int(total), _GOOD_SWEEPS), _LEAST_SWEEPS)
    if options.restarts is not None:
        return sweeps, 1 + options.restarts
    return sweeps, math.inf if timed and work is None else max(1, int(total / sweeps))


class _Schedule:
    """Cools in so many sweeps, or sooner if that is needed to be cold by the deadline."""

    def __init__(self, gaps: Array, sweeps: int, seconds: float) -> None:
        (self._hot, self._cold), self._sweeps, self._seconds = _temperatures(gaps), min(sweeps, _LONGEST), seconds
        self._start, self._progress = clock(), 0

    def next(self, count: int) -> Array:
        """The temperatures of up to so many sweeps."""
        late = min((clock() - self._start) / self._seconds, 1.0) if self._seconds > 0 else 1.0
        progress = max(self._progress, int(late * self._sweeps)) + np.arange(count)
        self._progress = progress[-1] + 1
        return self._hot * (self._cold / self._hot) ** (progress[progress < self._sweeps] / max(self._sweeps - 1, 1))


def _cool(search: icm.Search, gaps: Array, sweeps: int, batch: int, deadline: float, keys: Array, at: int) -> Array:
    land, key, done = search.land, int(keys[at]), 0
    here = local_search.position(land, np.random.default_rng(key).integers(land.flat.sizes))
    schedule = _Schedule(gaps, sweeps, deadline - time.perf_counter())
    while len(temperatures := schedule.next(batch)):
        done += local_search.sweep(land, here, temperatures, key + done * len(here.states))
    return np.append(here.states, done)


def _play(search: icm.Search, waiting: dict[int, Array], states: Array) -> None:
    """A knockout tournament of fusions. A part wins only as a whole, so the best assignment needs rivals as good."""
    level = 0
    while level in waiting:
        local_search.fuse(search.land, states, waiting.pop(level))
        local_search.fuse(search.land, search.states, states)
        level += 1
    waiting[level] = states


def best(query: Query, options: AnnealOptions, start: Array | None = None, work: float | None = None) -> Assignments:
    """It is never worse than `start`. `work` is in seconds on one core, by an estimate that does not read the clock."""
    deadline, random = clock() + options.seconds, icm.generator(query)
    if query.graph.energies:
        return _with_energies(query, options, start, work, deadline)
    search = icm.Search(query, start, deadline)
    gaps, nanoseconds = _gaps(search), local_search.nanoseconds(search.space.flat)
    sweeps, left = _plan(options, work, nanoseconds, len(search.space.flat.unary))
    batch, repeats = max(1, min(int(_NANOSECONDS_PER_CALL / nanoseconds), sweeps, 10_000)), 0
    enough = min(_REPEATS, len(search.states)) if options.restarts is None else math.inf
    waiting: dict[int, Array] = {}
    while left and clock() < deadline and repeats < enough:
        keys = counter.keys(random, int(min(left, _AT_ONCE)))
        cool = partial(_cool, search, gaps, sweeps, batch, time.perf_counter() + deadline - clock(), keys)
        for cooled in team.share(cool, len(keys), len(keys) * sweeps * nanoseconds):
            states = search.descended(cooled[:-1])
            better, worse = local_search.fuse(search.land, search.states, states)
            repeats = 0 if better else repeats + (not worse)
            search.sweeps += int(cooled[-1])
            _play(search, waiting, states)
        left -= len(keys)
    return search.answer("anneal")


def _with_energies(
    query: Query, options: AnnealOptions, start: Array | None, work: float | None, deadline: float
) -> Assignments:
    """All the coolings run in step."""
    space, count = Reduced(query), 8 if options.restarts is None else 1 + options.restarts
    query.budget.require(64.0 * count * len(space.flat.unary), f"{count:,} coolings", remedy="use fewer restarts")
    group = icm.walkers(space, start, count, "anneal", icm.generator(query))
    done, _ = icm.descend(group, icm.SWEEPS, deadline)
    kept, seconds = group.states[group.scores().argmax()].copy(), deadline - clock()
    work = work if work is not None else seconds if math.isfinite(seconds) else _WORK
    fitting = min(1e9 * work / group.nanoseconds, _SWEEPS_PER_STATE * len(space.flat.unary))
    schedule = _Schedule(group.gaps(), options.iterations or max(int(fitting), _LEAST_SWEEPS), 0.9 * seconds)
    while len(temperature := schedule.next(1)):
        group.sweep(float(temperature[0]))
        done += 1
    group.states = np.vstack([kept, group.states])
    more, settled = icm.descend(group, icm.SWEEPS, deadline)
    return icm.best_walker(space, group, "anneal", done + more, settled)
