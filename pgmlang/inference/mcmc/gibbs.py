"""`gibbs`: Gibbs sampling (Geman and Geman 1984), in several chains that start far apart.

A marginal is the mean of the distributions that its variable was drawn from (Rao-Blackwell), which varies less than the
mean of the draws. A joint marginal counts draws. A sweep costs the states of each variable times its factors, and in a
block that many times the entries of its message. The variables of wide special factors move in blocks of their own
(`factor_moves`), and their marginals count draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.errors import Infeasible
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, normalise
from pgmlang.graph.flat import Flat
from pgmlang.graph.special import SpecialGroup
from pgmlang.graph.structure import Scores
from pgmlang.inference.mcmc.diagnostics import LEAST_ESS, MOST_R_HAT, Batches
from pgmlang.inference.mcmc.factor_moves import FactorMoves, with_small_tables
from pgmlang.inference.mcmc.state_space import Reduced
from pgmlang.inference.mcmc.walkers import WalkingChains, watched_sweeps
from pgmlang.inference.query import Assignments, Marginals, Query
from pgmlang.inference.solver import Solution, Solver, Task
from pgmlang.inference.variational.repair import repaired
from pgmlang.kernels.graphs.adjacency import Adjacency, adjacency
from pgmlang.kernels.graphs.strides import entries_at, strides
from pgmlang.kernels.hashing import splitmix
from pgmlang.kernels.mcmc.blocks import Blocks, blocks
from pgmlang.kernels.mcmc.gibbs import Chains
from pgmlang.kernels.runtime.jit import clock

_CHAINS, _CHAINS_WITH_ENERGIES = 4, 16  # those move in step, and more of them cost little more
_DRAWS, _MOST_DRAWS = 4000, 10**6  # over all chains: at first, and however much time there is
_BURN = 0.25  # of the sweeps that follow it
_BATCHES = 8
_FIRST_SWEEPS = 50  # of a persistent chain
_WORK = 4e9  # estimated nanoseconds, within which a run that has not converged is followed by one twice as long
_MOST_PROBED_EDGES = 10**6
_LONGEST = 2**40  # sweeps, so that counting them does not overflow

Watcher = Callable[[Array], object]  # is shown [chains, sweeps, watched variables]


@dataclass(frozen=True)
class GibbsOptions:
    """None leaves the choice to the model."""

    chains: int | None = None
    iterations: int | None = None
    burn: int | None = None
    thin: int = 10
    block: int | None = None
    seconds: float = math.inf


def _chain_count(query: Query, options: GibbsOptions) -> int:
    return options.chains or (_CHAINS_WITH_ENERGIES if query.graph.energies else _CHAINS)


def _bytes_needed(query: Query, chains: int) -> float:
    states = len(query.flat.unary) + 2 * sum(int(group.state_at[-1]) for group in query.graph.special)
    return (48.0 * chains + 64.0) * states + 48.0 * len(query.flat.scope) + 64.0 * chains


def check(query: Query) -> None:
    query.budget.require(_bytes_needed(query, _chain_count(query, GibbsOptions())), "'gibbs'")


class _SpecialChains(Chains):
    """Chains in which the special factors move their variables, and the kernel sweeps the others."""

    def __init__(self, moves: FactorMoves, flat: Flat, links: Adjacency, plan: Blocks, *chains: Array) -> None:
        super().__init__(flat, links, plan, *chains)
        self.moves, self._columns, self._firsts = moves, chains[-1], flat.state_at[:-1][moves.variables]
        self.connected &= moves.connected
        self.nanoseconds, self.at_once = self.nanoseconds + moves.nanoseconds, 1

    def _sweep(self) -> None:
        self.moves.sweep(self.states)
        self.tally[np.arange(len(self.states))[:, None], self._firsts + self.states[:, self.moves.variables]] += 1.0
        if self.moves.variables.all():
            self.sweeps += 1
        else:
            super().advance(np.zeros(1, bool))

    def advance(self, kept: Array) -> Array:
        return watched_sweeps(self._sweep, self.states, kept, self._columns)


def _chains(
    flat: Flat,
    links: Adjacency,
    special: Sequence[SpecialGroup],
    starts: Array,
    watched: Array,
    random: np.random.Generator,
    budget: Budget,
    block: int | None = None,
    needed: float = 0.0,
) -> Chains:
    """Return a chain for each row of `starts`. `needed` is the memory of all but the blocks' messages."""
    moves = FactorMoves(flat, links, special, starts, random) if special else None
    plan = blocks(flat, links, block, random, budget, np.flatnonzero(moves.variables if moves else []))
    what = f"'gibbs' with {len(starts):,} chains"
    budget.require(needed + 8.0 * len(starts) * plan.room, what, remedy="use a smaller block")
    arguments = flat, links, plan, starts, splitmix.keys(random, len(starts)), watched
    return _SpecialChains(moves, *arguments) if moves else Chains(*arguments)


class _Sampler:
    """Runs the chains, and judges whether they have converged."""

    def __init__(self, query: Query, options: GibbsOptions, watched: Array) -> None:
        query = with_small_tables(query, maximise=False)
        self.options, self.deadline, self.count = options, clock() + options.seconds, _chain_count(query, options)
        needed, what = _bytes_needed(query, self.count), f"'gibbs' with {self.count:,} chains"
        query.budget.require(needed, what, remedy="use fewer chains")
        self.space = space = Reduced(query, options.seconds)
        random = np.random.default_rng(query.seed)
        starts = space.dispersed(self.count, "gibbs", random)
        self.chains: Chains | WalkingChains
        self._earlier: Array | float = 0.0  # for a trace: the tallies of the run's earlier batches
        self._burnt = 0  # and the sweeps before that run
        if query.graph.energies:
            self.chains = WalkingChains(space, starts, random, watched)
        else:
            graph = space.flat, space.links, query.graph.special
            self.chains = _chains(*graph, starts, watched, random, query.budget, options.block, needed)

    def _advance(self, sweeps: int, until: float, kept: Callable[[Array], Array], watch: Watcher) -> int:
        """Run `sweeps`, or fewer if time is up, and return how many. `kept` marks those to watch by their numbers."""
        done, step = 0, 1 + self.chains.at_once // (1 if math.isinf(until) else 16)
        trace = self.space.query.trace
        while done < sweeps and not (done and clock() > until):
            step = trace.until_next if trace else step
            numbers = self.chains.sweeps + np.arange(min(step, sweeps - done))
            watch(self.chains.advance(kept(numbers)))
            done += len(numbers)
            if trace:
                trace.skip(len(numbers) - 1)
                self._record()
        return done

    def _record(self) -> None:
        """Add the first chain and the estimate so far to the trace."""
        total = self._earlier + self.chains.tally.sum(axis=0)
        normalise(total, self.space.flat.state_at)
        estimate = self.space.spread_out(total, 0.0)
        self.space.record(self.chains.sweeps, self.chains.states[0], probabilities=estimate, burn_in=self._burnt)

    def burn(self, sweeps: int) -> float:
        """Burn in for a run of `sweeps`. Return how many sweeps the time that is left allows."""
        start, wanted = clock(), math.ceil(_BURN * sweeps) if self.options.burn is None else self.options.burn
        until = start + (self.deadline - start) * _BURN / (1 + _BURN)
        done = self._advance(wanted, until, lambda numbers: numbers < 0, len)
        if isinstance(self.chains, WalkingChains) and done:
            self.chains.require_finite("gibbs", everywhere=True)
        return (self.deadline - clock()) * done / max(clock() - start, 1e-9) if done else math.inf

    def run(self, sweeps: int, draws: int, deadline: float, watch: Watcher) -> None:
        """Run `sweeps`, show `draws` of them to `watch`, evenly spread, and judge the chains."""
        count, first, start = _BATCHES if sweeps >= _BATCHES else 2, self.chains.sweeps, clock()
        sweeps, batches, self._burnt = max(sweeps, 2), Batches(count, *self.chains.tally.shape), first
        for at in range(count):
            self._earlier = self._earlier + self.chains.tally.sum(axis=0) if at and self.space.query.trace else 0.0
            self.chains.tally[:] = 0.0
            done = self._advance(
                sweeps * (at + 1) // count - sweeps * at // count,
                start + (deadline - start) * (at + 1) / count,
                lambda numbers: (numbers - first + 1) * draws % sweeps < draws,
                watch,
            )
            batches.add(self.chains.tally, done)
        self.mean, self.r_hat, self.ess = batches.mean(), batches.r_hat(), batches.ess()
        self.converged = self.r_hat < MOST_R_HAT and self.ess >= LEAST_ESS and not self._walled_in()

    def _walled_in(self) -> bool:
        """Return whether constraints may block some state: no chain could take it, yet nothing rules it out."""
        if self.chains.connected:
            return False
        unseen = np.flatnonzero((self.mean == 0) & (self.space.flat.unary > -np.inf))
        affordable = len(unseen) * len(self.space.flat.scope) <= _MOST_PROBED_EDGES
        return not (affordable and all(map(self.space.contradicts, unseen.tolist())))

    def may_go_on(self, sweeps: int) -> bool:
        affordable = 4 * sweeps * self.chains.nanoseconds < _WORK and 2 * sweeps * self.count <= _MOST_DRAWS
        return not self.converged and self.options.iterations is None and math.isinf(self.deadline) and affordable

    def status(self) -> dict[str, Any]:
        diagnosis = {"converged": self.converged, "r_hat": self.r_hat, "ess": self.ess}
        return {"method": "gibbs", "exact": False, "iterations": self.chains.sweeps, **diagnosis}


def marginals(query: Query, options: GibbsOptions) -> Marginals:
    """Return the estimated marginals. Unless its length is given, a run doubles until it converges or is too long."""
    sizes, watched = query.flat.sizes, np.unique(np.array([v for joint in query.joints for v in joint], np.int64))
    query.budget.require(sum(16.0 * math.prod(sizes[list(j)].tolist()) for j in query.joints), "the joint marginals")
    sampler, joints = _Sampler(query, options, watched), [np.zeros(sizes[list(joint)]) for joint in query.joints]

    def count(trace: Array) -> None:
        states = sampler.space.original(trace, watched).T
        for variables, table in zip(query.joints, joints, strict=True):
            np.add.at(table, tuple(states[np.searchsorted(watched, variables)]), 1.0)

    draws = _DRAWS if math.isinf(options.seconds) else _MOST_DRAWS
    sweeps = min(max(options.iterations or max(draws // sampler.count, _BATCHES), 2), _LONGEST)
    sampler.burn(sweeps)
    sampler.run(sweeps, sweeps, sampler.deadline, count)
    while sampler.may_go_on(sweeps):  # what came before counts as burn-in
        sweeps, joints = 2 * sweeps, [np.zeros_like(table) for table in joints]
        sampler.run(sweeps, sweeps, sampler.deadline, count)
    probabilities = sampler.space.spread_out(sampler.mean, 0.0)
    return Marginals(probabilities, None, [table / table.sum() for table in joints], **sampler.status())


def samples(query: Query, options: GibbsOptions) -> Assignments:
    """Return draws from the chains in turn. A run for a few draws is still long enough to be judged."""
    count, draws = len(query.flat.sizes), query.draws + _chain_count(query, options)
    query.budget.require(32.0 * draws * count, f"{query.draws:,} draws of {count:,} variables", remedy="draw fewer")
    sampler = _Sampler(query, options, np.arange(count))
    each, least = -(-query.draws // sampler.count), options.iterations or max(_DRAWS // sampler.count, _BATCHES)
    sweeps = max(each, int(min(max(least, each * options.thin), max(sampler.burn(least), 0), _LONGEST)))
    traces: list[Array] = []
    sampler.run(sweeps, each, math.inf, traces.append)
    while sampler.may_go_on(sweeps):
        sweeps, traces = 2 * sweeps, []
        sampler.run(sweeps, each, math.inf, traces.append)
    states = np.concatenate(traces, axis=1).swapaxes(0, 1).reshape(each * sampler.count, count)[: query.draws]
    return Assignments(sampler.space.original(states), **sampler.status())


class PersistentChains(Solver):
    """For stochastic maximum likelihood (Younes 1989; Tieleman 2008): a chain for each example, which takes a few more
    sweeps at every call.

    The marginals are noisy, and unbiased as far as the chains keep up with the scores. In place of log Z stands the
    chain's score plus the entropy of each variable given the others, which on average is a lower bound. The variables
    of special factors add no entropy.
    """

    method = "gibbs"

    def __init__(self, task: Task, seed: int) -> None:
        self._task, self._random, self._stride = task, np.random.default_rng(seed), strides(task.structure.skeleton)
        self._chains: Chains | None = None

    def _start(self, scores: Scores) -> Chains:
        """Return burnt-in chains, with the blocks that suit these first scores."""
        structure, random, budget = self._task.structure, self._random, self._task.budget
        flat, states = structure.flat(scores), random.integers(structure.sizes)
        special = structure.special_groups(scores)
        for group in special:
            group.check(False, budget)
        if special or min(flat.tables.min(initial=0.0), flat.unary.min(initial=0.0)) == -np.inf:
            query = Query(structure.graph(scores), budget=budget)
            states = repaired(query, states, random.random(len(flat.unary)), "gibbs", math.inf)
        chains = _chains(flat, adjacency(flat), special, states[None], states[:0], random, budget)
        _advance(chains, _FIRST_SWEEPS)
        return chains

    def solve(self, scores: Scores) -> Solution:
        structure, flat = self._task.structure, self._task.structure.flat(scores)
        try:
            self._chains = chains = self._chains or self._start(scores)
        except Infeasible:
            return Solution(possible=False)
        special = structure.special_groups(scores)
        chains.rescore(flat)
        if isinstance(chains, _SpecialChains):
            chains.moves.rescore(flat, special)
        _advance(chains, self._task.options.iterations - 1)
        chains.tally[:] = 0.0
        _advance(chains, 1)
        states, marginals = chains.states[0], chains.tally[0].copy()
        entries, positive = entries_at(flat, self._stride, states), marginals[marginals > 0]
        score = flat.unary[flat.state_at[:-1] + states].sum() + flat.tables[entries].sum() + scores.constant
        counts = np.bincount(entries, minlength=len(flat.tables)).astype(float)
        gradients = np.zeros(len(scores.special))
        for template, group in zip(structure.special, special, strict=True):
            score += group.score(states)
            if group.learned:
                template.add_gradients(group.score_gradients(states[group.scope]), gradients)
        estimate = Scores(marginals, counts, gradients, float(score - positive @ np.log(positive)))
        return Solution(None, estimate, True, {"gibbs"}, list(range(structure.example_count)))  # one draw cannot tell


def _advance(chains: Chains, sweeps: int) -> None:
    for done in range(0, sweeps, chains.at_once):
        chains.advance(np.zeros(min(chains.at_once, sweeps - done), bool))
