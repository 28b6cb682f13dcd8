"""`bp`: loopy belief propagation (Pearl 1988), sum-product for marginals and max-product for the best assignment.

Exact on forests once it converges. A sweep costs the total size of the tables, or K per message for Potts and
truncated-linear factors. log Z is the Bethe estimate (Yedidia, Freeman and Weiss 2005).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pgmlang.backends.cpu import jit, tallies
from pgmlang.backends.cpu.adjacency import breadth_first
from pgmlang.backends.cpu.bp_special import SpecialMessages
from pgmlang.backends.cpu.decode import decode, new_decoding
from pgmlang.backends.cpu.decode_special import decode_special
from pgmlang.backends.cpu.messages import Messages, uniform_messages
from pgmlang.backends.cuda.messages import gpu_messages
from pgmlang.errors import Infeasible, TooLarge
from pgmlang.inference import recording
from pgmlang.inference.matching import matched
from pgmlang.inference.options import BpOptions
from pgmlang.inference.query import Assignments, Marginals, Query
from pgmlang.inference.repair import repaired
from pgmlang.ir.arrays import Array
from pgmlang.ir.flat import joining
from pgmlang.ir.tallies import AllDifferent
from pgmlang.tensor.operations import logsumexp

_DEFAULT_TOL = {"single": 1e-5, "double": 1e-7}
_BATCH_NANOSECONDS = 1e8  # between batches of sweeps, Python sees Ctrl-C and the clock
_MOST_CLAMPED_RUNS = 256
_MOST_STEPS_OF_A_COUNT = 1e10  # half a minute a sweep


def check(query: Query) -> None:
    """Every graph fits, unless memory is short or a count has very many totals."""
    if query.graph.special and tallies.work(query.totals).max(initial=0) > _MOST_STEPS_OF_A_COUNT:
        raise TooLarge(
            f"'bp' cannot pass the messages of a count with {query.totals.width.max():,} totals that all matter",
            hint="round its weights to smaller whole numbers",
        )


def _uniform(query: Query, options: BpOptions, maximise: bool, shares: Array | None) -> Messages:
    flat, links = query.flat, query.links
    if query.graph.special:
        check(query)
        query.budget.require(SpecialMessages.bytes_needed(flat, query.totals), "belief propagation")
        return SpecialMessages(flat, links, query.totals, maximise, options.schedule)
    groups = joining(query.graph)
    job = flat, links, groups, maximise, options.schedule, options.precision, query.budget, shares
    return gpu_messages(*job) or uniform_messages(*job)


def _propagate(
    query: Query, options: BpOptions, maximise: bool, shares: Array | None = None
) -> tuple[Messages, bool, int]:
    """The messages, whether they converged, and after how many sweeps."""
    if query.graph.constant == -math.inf:
        raise query.infeasible()
    deadline = jit.clock() + options.seconds
    query.require_a_state(query.flat.unary)
    messages = _uniform(query, options, maximise, shares)
    tol = _DEFAULT_TOL[messages.precision] if options.tol is None else options.tol
    longest = 1 if query.trace else max(1, min(int(_BATCH_NANOSECONDS / (messages.nanoseconds + 1)), 10_000))
    # A small job may end before numba is needed; and under a deadline, the first sweep shows how many more will fit.
    batch = 1 if deadline < math.inf else longest if messages.precision == "single" else min(longest, 16)
    start, done, converged = jit.clock(), 0, False
    recording.sweep(query, messages, maximise, 0)
    while not converged and done < options.iterations:
        changes = messages.sweep(done, min(batch, options.iterations - done), options.damping, tol)
        done, converged = done + len(changes), bool(changes[-1] < tol)
        recording.sweep(query, messages, maximise, done, changes[-1])
        if (now := jit.clock()) > deadline:
            break
        batch = int(min(2 * batch, longest, 1 + done * (deadline - now) / max(now - start, 1e-9)))
    return messages, converged or bool(tol == 0 and changes[-1] < _DEFAULT_TOL[messages.precision]), done


def marginals(query: Query, options: BpOptions, shares: Array | None = None) -> Marginals:
    messages, converged, iterations = _propagate(query, options, False, shares)
    probabilities, log_z = messages.marginals()
    if log_z == -math.inf:
        query.require_a_state(messages.log_beliefs())
        raise query.infeasible()
    joints = []
    for variables in query.joints:
        joint = _factor_belief(query, messages, variables, shares)
        if joint is None:
            joint, settled = _by_clamping(query, options, probabilities, variables, shares)
            converged &= settled
        joints.append(joint)
    log_z += query.graph.constant
    return Marginals(probabilities, log_z, joints, method="bp", exact=False, converged=converged, iterations=iterations)


def _factor_belief(query: Query, messages: Messages, variables: tuple[int, ...], shares: Array | None) -> Array | None:
    """The joint marginal from the belief of a factor that holds all the variables, if there is one."""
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


def _by_clamping(
    query: Query, options: BpOptions, probabilities: Array, variables: tuple[int, ...], shares: Array | None
) -> tuple[Array, bool]:
    """P(a, rest) = P(a)·P(rest | a), with one more run for each state of a."""
    flat, (first, *rest) = query.flat, variables
    if math.prod(flat.sizes[list(variables[:-1])].tolist()) > _MOST_CLAMPED_RUNS:
        raise TooLarge(f"'bp' would need more than {_MOST_CLAMPED_RUNS} runs for a joint marginal that no factor holds")
    joint, converged = np.zeros(flat.sizes[list(variables)]), True
    own = probabilities[flat.state_at[first] : flat.state_at[first + 1]]
    for state in np.flatnonzero(own):
        evidence = query.evidence.plus(np.array([first]), np.array([state]))
        try:
            given = marginals(
                replace(query, evidence=evidence, joints=(tuple(rest),) if rest[1:] else (), trace=None),
                options,
                shares,
            )
        except Infeasible:
            continue
        converged &= given.converged
        single = given.probabilities[flat.state_at[rest[0]] : flat.state_at[rest[0] + 1]]
        joint[state] = own[state] * (given.joints[0] if rest[1:] else single)
    if not joint.any():
        raise query.infeasible(first)
    return joint / joint.sum(), converged


def _with_special(query: Query, messages: SpecialMessages, beliefs: Array) -> Iterator[Array]:
    """Assignments in which the special factors have chosen. An `all_different` passes the messages of a loopy set of
    counts, which ties defeat; so in a second assignment it chooses first, and as a whole."""
    starts = [np.full(len(query.flat.sizes), -1)]
    different = [isinstance(group, AllDifferent) for group in query.graph.special if group.count]
    if any(different):
        counts = np.repeat(different, [group.count for group in query.tallies])
        if (start := matched(query.graph, messages.log_beliefs_without(counts))).max() >= 0:
            starts.append(start)
    for start in starts:
        decoding = new_decoding(query.flat, query.links, beliefs, *messages.log_messages())
        yield decode_special(decoding._replace(chosen=start), query.totals, messages.to_factors())


def best(query: Query, options: BpOptions) -> Assignments:
    messages, converged, iterations = _propagate(query, options, maximise=True)
    beliefs = messages.log_beliefs()
    query.require_a_state(beliefs)
    flat, links = query.flat, query.links
    order = breadth_first(flat, links, np.arange(len(flat.sizes)))
    states = decode(flat, links, order, beliefs, *messages.log_messages())
    if isinstance(messages, SpecialMessages):
        states = max(*_with_special(query, messages, beliefs), states, key=query.score)
    states = repaired(query, states, beliefs, "bp", options.seconds)
    return Assignments(states[None], method="bp", exact=False, converged=converged, iterations=iterations)
