"""`anneal`: simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983; Geman and Geman 1984).

Gibbs sweeps are run at a temperature that falls geometrically, between bounds taken from the cost of leaving a local
optimum. There are several such coolings, and the best assignment takes from each the parts in which that did better.
A cooling costs its sweeps times the cost of a sweep of `icm`.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.inference.map import icm
from pgmlang.inference.mcmc.factor_moves import with_small_tables
from pgmlang.inference.mcmc.state_space import Reduced
from pgmlang.inference.mcmc.walkers import Walkers
from pgmlang.inference.query import Assignments, Query
from pgmlang.kernels.graphs.adjacency import breadth_first
from pgmlang.kernels.hashing import splitmix
from pgmlang.kernels.mcmc import annealing
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import clock

_WORK = 1.0  # seconds on one core, by default. They are estimated and not measured, so that the result is repeatable
_SWEEPS_PER_STATE = 20  # a longer cooling is wasted on a small model
_LEAST_SWEEPS, _GOOD_SWEEPS = 20, 100  # in a cooling: in any case, and before a second cooling is worth more
_LONGEST = 2**40  # so that counting sweeps does not overflow
_AT_ONCE = 4  # coolings, which run on separate threads
_PATIENCE = 16  # coolings without a gain, beyond half of those before, after which a new tournament begins
_REPEATS = 32  # so many free coolings that only match the best assignment end the search
_NANOSECONDS_PER_CALL = 5e7  # between calls, Python sees Ctrl-C and the clock


@dataclass(frozen=True)
class AnnealOptions:
    """None leaves the choice to the size of the model."""

    iterations: int | None = None
    restarts: int | None = None
    seconds: float = math.inf


def _temperatures(gaps: Array) -> tuple[float, float]:
    """Return a temperature at which many variables can leave a local optimum, and one at which hardly any can."""
    gaps = gaps[np.isfinite(gaps)]
    gaps = gaps[gaps > 1e-9 * gaps.max(initial=0.0)]
    if not len(gaps):
        return 1.0, 0.1
    low, high = np.quantile(gaps, [0.1, 0.9])
    return float(high) / 5, float(low) / 6


def _plan(options: AnnealOptions, work: float | None, nanoseconds: float, states: int) -> tuple[int, float]:
    """Return the sweeps in a cooling, and the number of coolings."""
    timed = math.isfinite(options.seconds)
    total = 1e9 * (work if work is not None else options.seconds if timed else _WORK) / nanoseconds
    balanced = min(math.sqrt(total) / 2, _SWEEPS_PER_STATE * states)
    sweeps = options.iterations or max(int(balanced), min(int(total), _GOOD_SWEEPS), _LEAST_SWEEPS)
    if options.restarts is not None:
        return sweeps, 1 + options.restarts
    return sweeps, math.inf if timed and work is None else max(1, int(total / sweeps))


class _Schedule:
    """Cools in so many sweeps, or sooner if that is needed to be cold by the deadline."""

    def __init__(self, gaps: Array, sweeps: int, seconds: float) -> None:
        (self._hot, self.cold), self._sweeps, self._seconds = _temperatures(gaps), min(sweeps, _LONGEST), seconds
        self._start, self._progress = clock(), 0

    def next(self, count: int) -> Array:
        """Return the temperatures of the next `count` sweeps, or of all that are left."""
        late = min((clock() - self._start) / self._seconds, 1.0) if self._seconds > 0 else 1.0
        progress = max(self._progress, int(late * self._sweeps)) + np.arange(count)
        self._progress = progress[-1] + 1
        return self._hot * (self.cold / self._hot) ** (progress[progress < self._sweeps] / max(self._sweeps - 1, 1))


def _pull(land: annealing.Landscape, kind: int, random: np.random.Generator) -> Array | float:
    """Return each variable's pull towards the leader, in units of the last temperature (Palassini and Young 2000).

    Coolings that are free all favour the widest valley. One that is pushed from the leader, everywhere or in a
    patch while the rest is held, finds the large changes that cost least. Noise shifts the valleys as well.
    """
    count = len(land.flat.sizes)
    if kind == 0:
        return 0.0
    noise = 2.0 * random.normal(size=count)
    if kind == 1:
        return 0.4 * random.normal() + noise
    pull, most = np.ones(count), 1 + int(count * random.uniform(0.05, 0.6))
    pull[breadth_first(land.flat, land.links, random.integers(count, size=1), most=most)] = -0.5 * random.random()
    return pull + noise


class _Tournament:
    """Fuses assignments in knockout rounds. A part wins only as a whole, so the leader needs rivals as good."""

    def __init__(self, land: annealing.Landscape, leader: Array) -> None:
        self.land, self.leader, self._entries, self._last_gain = land, leader, 0, 0
        self._waiting: dict[int, Array] = {}

    def enter(self, states: Array) -> None:
        level, gained = 0, annealing.fuse(self.land, self.leader, states)[0]
        while level in self._waiting:
            annealing.fuse(self.land, states, self._waiting.pop(level))
            level, gained = level + 1, annealing.fuse(self.land, self.leader, states)[0] or gained
        self._waiting[level], self._entries = states, self._entries + 1
        self._last_gain = self._entries if gained else self._last_gain

    @property
    def stalled(self) -> bool:
        return self._entries > 1.5 * self._last_gain + _PATIENCE


def _cool(
    tournament: _Tournament,
    gaps: Array,
    sweeps: int,
    batch: int,
    deadline: float,
    keys: Array,
    query: Query,
    space: Reduced,
    at: int,
) -> Array:
    """Run cooling `at`. Return its last states followed by its number of sweeps, or nothing if no time is left."""
    shown = at == 0 and query.trace and not query.trace.frames  # a trace has the first cooling of all
    land, key, done = tournament.land, int(keys[at]), 0
    random, schedule = np.random.default_rng(key), _Schedule(gaps, sweeps, deadline - time.perf_counter())
    if time.perf_counter() > deadline:
        return keys[:0]
    here = annealing.position(land, random.integers(land.flat.sizes))
    here.fields[land.flat.state_at[:-1] + tournament.leader] += schedule.cold * _pull(land, at, random)
    while len(temperatures := schedule.next(1 if shown else batch)):
        done += annealing.sweep(land, here, temperatures, key + done * len(here.states))
        if shown:
            query.record(done, space.original(here.states), temperature=temperatures[0])
    return np.append(here.states, done)


def best(query: Query, options: AnnealOptions, start: Array | None = None, work: float | None = None) -> Assignments:
    """Return the best assignment seen, never worse than `start`. `work` is in estimated seconds on one core."""
    deadline, random = clock() + options.seconds, query.repeatable_random()
    query = with_small_tables(query, maximise=True)
    if query.graph.energies or query.graph.special:
        return _in_step(query, options, start, work, deadline)
    search = icm.Search(replace(query, trace=None) if query.trace else query, start, deadline)
    land, gaps, nanoseconds = (
        search.land,
        annealing.gaps(search.land, search.states),
        annealing.nanoseconds(search.space.flat),
    )
    sweeps, left = _plan(options, work, nanoseconds, len(land.flat.unary))
    batch, repeats = max(1, min(int(_NANOSECONDS_PER_CALL / nanoseconds), sweeps, 10_000)), 0
    enough = min(_REPEATS, len(search.states)) if options.restarts is None else math.inf
    tournament = _Tournament(land, search.states.copy())
    while left and len(search.states) and clock() < deadline and repeats < enough:
        if tournament.stalled:  # a better assignment may be several overlapping changes away from its leader
            tournament = _Tournament(land, random.integers(land.flat.sizes))
        keys = splitmix.keys(random, int(min(left, _AT_ONCE)))
        until = time.perf_counter() + deadline - clock()  # each thread has its own clock
        cool = partial(_cool, tournament, gaps, sweeps, batch, until, keys, query, search.space)
        for kind, cooled in enumerate(filter(len, parallel.share(cool, len(keys), len(keys) * sweeps * nanoseconds))):
            states, search.sweeps = search.descended(cooled[:-1]), search.sweeps + int(cooled[-1])
            better, worse = annealing.fuse(land, search.states, states)
            repeats = 0 if better else repeats + (kind == 0 and not worse)
            tournament.enter(states)
        annealing.fuse(land, search.states, tournament.leader)
        left -= len(keys)
    return search.answer("anneal")


def _in_step(
    query: Query, options: AnnealOptions, start: Array | None, work: float | None, deadline: float
) -> Assignments:
    """Anneal a model with energies or special factors. All the coolings run in step."""
    space, count = Reduced(query, options.seconds), 8 if options.restarts is None else 1 + options.restarts
    query.budget.require(64.0 * count * len(space.flat.unary), f"{count:,} coolings", remedy="use fewer restarts")
    group = Walkers.scattered(space, start, count, "anneal", random := query.repeatable_random())
    done, _ = group.descend(icm.SWEEPS, deadline)
    kept, seconds = group.states[group.scores().argmax()].copy(), deadline - clock()
    work = work if work is not None else seconds if math.isfinite(seconds) else _WORK
    fitting = min(1e9 * work / group.nanoseconds, _SWEEPS_PER_STATE * len(space.flat.unary))
    schedule = _Schedule(group.gaps(), options.iterations or max(int(fitting), _LEAST_SWEEPS), 0.9 * seconds)
    while len(temperature := schedule.next(1)):
        group.sweep(float(temperature[0]))
        group.record(temperature=temperature[0])
        done += 1
    group = Walkers(space, np.vstack([kept, group.states]), random)
    more, settled = group.descend(icm.SWEEPS, deadline)
    return group.answer("anneal", done + more, settled)
