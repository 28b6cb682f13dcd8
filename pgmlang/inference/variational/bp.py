"""`bp`: loopy belief propagation (Pearl 1988), sum-product for marginals and max-product for the best assignment.

Exact on forests once it converges. A sweep costs the total size of the tables, or K per message for Potts and
truncated-linear factors. log Z is the Bethe estimate (Yedidia, Freeman and Weiss 2005).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from pgmlang.autodiff.operations import logsumexp
from pgmlang.base.errors import Infeasible, TooLarge
from pgmlang.factors.table.patterns import classify
from pgmlang.graph.arrays import Array, log_normalised, ranges
from pgmlang.graph.flat import joining
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.special import cavities
from pgmlang.graph.structure import Scores
from pgmlang.inference.options import BpOptions
from pgmlang.inference.query import Assignments, Marginals, Query
from pgmlang.inference.solver import EXPECTATIONS, Solution, Solver, Task
from pgmlang.inference.variational import recording
from pgmlang.inference.variational.gpu_messages import gpu_messages
from pgmlang.inference.variational.repair import repaired
from pgmlang.inference.variational.special_messages import SpecialMessages, has_few_special, send_nanoseconds, senders
from pgmlang.kernels.bp.decode import decode
from pgmlang.kernels.bp.general import Border, GeneralMessages, sum_messages
from pgmlang.kernels.bp.local_beliefs import Local
from pgmlang.kernels.bp.parts import JoinedMessages, PartMessages
from pgmlang.kernels.bp.select import CpuMessages, Messages, kernel_costs, uniform_messages
from pgmlang.kernels.graphs.adjacency import Adjacency, adjacency, breadth_first
from pgmlang.kernels.graphs.spanning_forest import forest_shares
from pgmlang.kernels.runtime import jit

_DEFAULT_TOL = {"single": 1e-5, "double": 1e-7}
_BATCH_NANOSECONDS = 1e8  # between batches of sweeps, Python sees Ctrl-C and the clock
_MOST_CLAMPED_RUNS = 256
_LEANING = 1000.0  # nats that the other states lose, for one sweep, when a run starts from an assignment
_MANY_PAIRS = 2000  # with fewer, setting up the float32 kernels at each step of training takes what they save
_FINEST_SINGLE_TOL = 1e-6  # float32 cannot reach a smaller change
_FINEST_DOUBLE_TOL = 1e-15  # and below this float64 cannot either, so it is not worth its cost


class BeliefPropagation(Solver):
    """If `reweighted`, each table counts for its share of some spanning forests, as in `trw`."""

    def __init__(self, task: Task, reweighted: bool = False, links: Adjacency | None = None) -> None:
        self._task, flat = task, task.structure.skeleton
        self.links = links or adjacency(flat)
        self.shares = forest_shares(flat, getattr(task.options, "cautious", False)) if reweighted else None
        self.method, self._senders = "trw" if reweighted else "bp", senders(task.structure.special)
        self.cost = 500.0 * (len(flat.scope) + sum(len(group.scope) for group in self._senders))
        self._start: Array | None = None
        self._last: Array | None = None
        self._residual: GeneralMessages | None = None  # training keeps it, since setting it up costs as much as a run

    def _new_messages(self, scores: Scores, groups: list[FactorGroup], schedule: str, start: Array | None) -> Messages:
        job, options, budget = self._task.job, self._task.options, self._task.budget
        flat, precision = self._task.structure.flat(scores), options.precision
        if precision == "auto" and _FINEST_DOUBLE_TOL <= (options.tol or 0) < _FINEST_SINGLE_TOL:
            precision = "double"
        arguments = flat, self.links, groups, job == "map", schedule, precision, budget, self.shares
        messages: CpuMessages
        if self._senders:
            special = [group.with_scores(scores.special) for group in self._senders]
            messages = SpecialMessages(
                flat, self.links, special, job == "map", schedule, budget, self.shares, groups, precision
            )
        elif job != EXPECTATIONS and (on_gpu := gpu_messages(*arguments, backend=self._task.backend)):
            return on_gpu
        elif schedule == "residual" and self._residual:
            messages = self._residual
            messages.rescore(flat)
        else:
            messages = uniform_messages(*arguments)
            if schedule == "residual" and job == EXPECTATIONS:
                self._residual = cast(GeneralMessages, messages)
        if start is not None:
            messages.start_from(start)
        return messages

    def propagate(
        self,
        scores: Scores,
        groups: list[FactorGroup],
        watch: Callable[..., None] | None = None,
        schedule: str | None = None,
        start_from: Array | None = None,
        states: Array | None = None,
    ) -> tuple[Messages, bool, int]:
        """Returns the messages, whether they converged, and after how many sweeps.

        `groups` are the tables with their kinds named. `watch(messages, sweeps, change)` sees every sweep. The
        messages start uniform, or as `start_from`, or in favour of the assignment `states`.
        """
        options = self._task.options
        deadline = jit.clock() + options.seconds
        own = scores if states is None else scores._replace(unary=scores.unary.copy())  # which a kernel may write
        messages = self._new_messages(own, groups, schedule or options.schedule, start_from)
        if states is not None:
            _lean_towards(cast(PartMessages, messages), scores.unary, self._task.structure.state_at, states)
        tol = _DEFAULT_TOL[messages.precision] if options.tol is None else options.tol
        longest = 1 if watch else max(1, min(int(_BATCH_NANOSECONDS / (messages.nanoseconds + 1)), 10_000))
        # A small job may end before numba is needed; and under a deadline, the first sweep shows how many more fit.
        batch = 1 if deadline < math.inf else longest if messages.precision == "single" else min(longest, 16)
        start, done, converged = jit.clock(), 0, False
        if watch:
            watch(messages, 0, None)
        while not converged and done < options.iterations:
            changes = messages.sweep(done, min(batch, options.iterations - done), options.damping, tol)
            done, converged = done + len(changes), bool(changes[-1] < tol)
            if watch:
                watch(messages, done, changes[-1])
            if (now := jit.clock()) > deadline:
                break
            batch = int(min(2 * batch, longest, 1 + done * (deadline - now) / max(now - start, 1e-9)))
        return messages, converged or bool(tol == 0 and changes[-1] < _DEFAULT_TOL[messages.precision]), done

    # For training

    @cached_property
    def _factors(self) -> tuple[Local, Array, Array]:
        """Returns what normalises the tables' beliefs; and each edge state's place in `unary` and table's share."""
        flat = self._task.structure.skeleton
        shares = np.ones(len(flat.table_at)) if self.shares is None else self.shares
        local, places = Local(flat, shares), ranges(flat.state_at[flat.scope], flat.sizes[flat.scope])
        return local, places, np.repeat(shares, np.diff(local.edge_at[flat.scope_at]))

    def _propagate_warm(self, scores: Scores) -> tuple[CpuMessages, bool]:
        """Returns the messages of a run from those that were last accepted, and whether they converged.

        The residual schedule converges most surely, but only in float64. So on a large graph of pairs, sequential
        sweeps in float32 come first, and it is needed only if they do not converge.
        """
        structure, options, start = self._task.structure, self._task.options, self._start
        arities, residual = np.diff(structure.skeleton.scope_at), options.schedule == "residual"
        large = (arities == 2).sum() >= max(_MANY_PAIRS, 0.9 * len(arities))
        coarse = self.shares is None and options.precision != "double" and (options.tol or 0) >= _FINEST_SINGLE_TOL
        if not residual or (large and coarse):
            groups = [classify(group)[0] for group in structure.factor_groups(scores)]
            messages, converged, _ = self.propagate(scores, groups, None, "sequential" if residual else None, start)
            if converged or not residual:
                return cast(CpuMessages, messages), converged
            start = cast(CpuMessages, messages).edge_messages()
        messages, converged, _ = self.propagate(scores, [], start_from=start)
        return cast(CpuMessages, messages), converged

    def solve(self, scores: Scores) -> Solution:
        """Returns the Bethe estimate of log Z and its gradient, in float64 whatever the precision of the messages."""
        structure, (local, places, shares) = self._task.structure, self._factors
        if np.maximum.reduceat(scores.unary, structure.state_at[:-1]).min() == -np.inf:
            return Solution(possible=False)
        messages, converged = self._propagate_warm(scores)
        self._last = messages.edge_messages()
        beliefs, log_sums = log_normalised(messages.log_beliefs(), structure.state_at)
        if (log_z := float(log_sums.sum())) == -math.inf:
            return Solution(possible=False)
        incoming = cavities(beliefs[places] * shares, self._last[len(self._last) - len(places) :])
        value, _, tables = local.normalise(scores.tables, structure.shared, incoming)
        by_special = np.zeros(len(scores.special))
        if isinstance(messages, SpecialMessages):
            received = messages.to_factors(beliefs)
            for template, group, incoming in zip(self._senders, messages.groups, received, strict=True):
                _, log_sums, gradients = group.expectations(incoming)
                template.add_gradients(gradients, by_special)
                value += float(log_sums.sum())
        unconverged = [] if converged else list(range(structure.example_count))
        gradient = Scores(np.exp(beliefs), tables, by_special, log_z + value)
        return Solution(marginals=gradient, methods={self.method}, unconverged=unconverged)

    def accept(self) -> None:
        self._start = None if self._last is None else np.where(self._last > -np.inf, self._last, 0.0)

    def restart(self, random: np.random.Generator | None) -> None:
        self._start = random.normal(size=len(self._last)) if random and self._last is not None else None


def _lean_towards(messages: PartMessages | JoinedMessages, unary: Array, state_at: Array, states: Array) -> None:
    """Take one undamped sweep in which the variables are all but sure of these states."""
    leaning, everywhere = unary - _LEANING, Border(np.arange(len(states)), np.arange(len(unary)))
    leaning[state_at[:-1] + states] = unary[state_at[:-1] + states]
    score = messages.replace_unary if isinstance(messages, JoinedMessages) else partial(messages.set_unary, everywhere)
    score(leaning)
    messages.sweep(0, 1, 0.0, 0.0)
    score(unary)


def check(query: Query) -> None:
    """Every graph fits, unless memory is short or a special factor is too costly."""
    for group in senders(query.graph.special):
        group.check(False, query.budget)


def sweep_nanoseconds(query: Query) -> float:
    """Returns the rough cost of a sweep of sum-product with the default options, on one core."""
    tables = sum(nanoseconds for *_, nanoseconds in kernel_costs(query.flat, query.links, joining(query.graph)))
    return 1 + tables + sum(map(send_nanoseconds, senders(query.graph.special)))


def _propagate(
    query: Query, options: BpOptions, job: str, reweighted: bool, states: Array | None = None
) -> tuple[BeliefPropagation, Messages, bool, int]:
    if query.graph.constant == -math.inf:
        raise query.infeasible()
    query.require_a_state(query.flat.unary)

    def record(messages: Messages, step: int, change: float | None) -> None:
        recording.sweep(query, messages, job == "map", step, change)

    task = Task(job, query.structure, options, query.budget, backend=query.backend if states is None else "cpu")
    solver = BeliefPropagation(task, reweighted, query.links)
    return solver, *solver.propagate(query.scores, joining(query.graph), record if query.trace else None, states=states)


def marginals(query: Query, options: BpOptions, reweighted: bool = False, states: Array | None = None) -> Marginals:
    """The messages start uniform, or else in favour of the assignment `states`."""
    solver, messages, converged, iterations = _propagate(query, options, "infer", reweighted, states)
    probabilities, log_z = messages.marginals()
    if log_z == -math.inf:
        query.require_a_state(messages.log_beliefs())
        raise query.infeasible()
    joints = []
    for variables in query.joints:
        joint = _factor_belief(query, messages, variables, solver.shares)
        if joint is None:
            rerun = partial(marginals, options=options, reweighted=reweighted)
            joint, settled = by_clamping(query, solver.method, rerun, probabilities, variables)
            converged &= settled
        joints.append(joint)
    log_z += query.graph.constant
    answer = Marginals(probabilities, log_z, joints, method=solver.method, exact=False)
    return replace(answer, converged=converged, iterations=iterations)


def _factor_belief(query: Query, messages: Messages, variables: tuple[int, ...], shares: Array | None) -> Array | None:
    """Returns the joint marginal from the belief of a factor that holds all the variables, if there is one."""
    flat, links = query.flat, query.links
    factors_at = [set(links.factor[links.edges[links.edge_at[v] : links.edge_at[v + 1]]].tolist()) for v in variables]
    if not (common := set.intersection(*factors_at)):
        return None
    factor = min(common)
    first, stop = flat.scope_at[factor : factor + 2]
    scope = flat.scope[first:stop].tolist()
    shape = flat.sizes[scope].tolist()
    share = 1.0 if shares is None else shares[factor]
    scores = flat.weight[factor] / share * flat.tables[flat.table_at[factor] :][: math.prod(shape)].reshape(shape)
    beliefs, (sent, message_at) = messages.log_beliefs(), messages.log_messages()
    for edge, variable, states in zip(range(first, stop), scope, np.indices(shape, sparse=True), strict=True):
        belief = beliefs[flat.state_at[variable] + states]
        scores = scores + belief - np.where(belief > -np.inf, sent[message_at[edge] + states] / share, 0.0)
    return np.asarray(
        np.einsum(np.exp(scores - logsumexp(scores)), range(len(scope)), [scope.index(v) for v in variables])
    )


def by_clamping(
    query: Query, method: str, run: Callable[[Query], Marginals], probabilities: Array, variables: tuple[int, ...]
) -> tuple[Array, bool]:
    """Returns P(a, rest) = P(a)·P(rest | a), with one more run for each state of a."""
    flat, (first, *rest) = query.flat, variables
    if math.prod(flat.sizes[list(variables[:-1])].tolist()) > _MOST_CLAMPED_RUNS:
        runs = f"more than {_MOST_CLAMPED_RUNS} runs"
        raise TooLarge(f"'{method}' would need {runs} for a joint marginal that no factor holds")
    joint, converged = np.zeros(flat.sizes[list(variables)]), True
    marginal = probabilities[flat.state_at[first] : flat.state_at[first + 1]]
    for state in np.flatnonzero(marginal):
        evidence = query.evidence.plus(np.array([first]), np.array([state]))
        try:
            given = run(replace(query, evidence=evidence, joints=(tuple(rest),) if rest[1:] else (), trace=None))
        except Infeasible:
            continue
        converged &= given.converged
        single = given.probabilities[flat.state_at[rest[0]] : flat.state_at[rest[0] + 1]]
        joint[state] = marginal[state] * (given.joints[0] if rest[1:] else single)
    if not joint.any():
        raise query.infeasible(first)
    return joint / joint.sum(), converged


def _with_special(query: Query, messages: SpecialMessages) -> Iterator[Array]:
    """Yields assignments in which the special factors have chosen.

    Where other factors send a factor's messages for it, they form loops, which ties defeat. So in a second assignment
    such a factor chooses first, and as a whole, by what the tables say.
    """
    flat, states = query.flat, np.full((1, len(query.flat.sizes)), -1)
    yield messages.decode(query.links, states[0].copy())
    if whole := [group for group in query.graph.special if not group.sends_messages]:
        shared = np.bincount(np.concatenate([group.scope for group in whole]), minlength=len(flat.sizes)) > 1
        beliefs = messages.log_beliefs()
        by_tables = np.where(beliefs > -np.inf, sum_messages(flat, *messages.log_messages()), -np.inf)
        for group in whole:
            alone = np.flatnonzero(~np.logical_or.reduceat(shared[group.scope], group.scope_at[:-1]))
            group.choose(by_tables[group.places(flat.state_at)], states, alone, None)
        if states.max() >= 0:
            yield messages.decode(query.links, states[0])


def best(query: Query, options: BpOptions, start: Array | None = None) -> Assignments:
    """The messages start uniform, or else in favour of the assignment `start`."""
    _, messages, converged, iterations = _propagate(query, options, "map", False, start)
    beliefs = messages.log_beliefs()
    query.require_a_state(beliefs)
    flat, links = query.flat, query.links
    choices = list(_with_special(query, messages)) if isinstance(messages, SpecialMessages) else []
    if not (choices and has_few_special(query.graph)):  # else the tables alone would choose nearly the same
        order = breadth_first(flat, links, np.arange(len(flat.sizes)))
        choices.append(decode(flat, links, order, beliefs, *messages.log_messages()))
    states = max(choices, key=query.score) if choices[1:] else choices[0]
    states = repaired(query, states, beliefs, "bp", options.seconds)
    return Assignments(states[None], method="bp", exact=False, converged=converged, iterations=iterations)
