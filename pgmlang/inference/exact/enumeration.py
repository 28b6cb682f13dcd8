"""`enumerate`: scores every assignment, in exponential time. The other engines are tested against it."""

from __future__ import annotations

import math

import numpy as np

from pgmlang.autodiff.operations import logsumexp
from pgmlang.base import limits
from pgmlang.base.errors import TooLarge, Unsuited
from pgmlang.factors.energy import energy_of
from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import joining, unary_scores
from pgmlang.inference.options import NoOptions
from pgmlang.inference.query import Assignments, Marginals, Query

_MOST_ASSIGNMENTS = 2**25
_CHUNK = 2**14  # variables, over all the assignments whose energies are computed at once


def _free(query: Query) -> tuple[Array, Array]:
    """Return the unobserved variables that have several states, and the states of all the others."""
    sizes, evidence = query.graph.variables.sizes, query.evidence
    if len(query.graph.variables.real):
        raise Unsuited("real variables cannot be enumerated")
    states, free = np.zeros(len(sizes), np.int64), sizes > 1
    states[evidence.variables], free[evidence.variables] = evidence.states, False
    log2_count = float(np.log2(sizes[free], dtype=float).sum())
    if log2_count > math.log2(_MOST_ASSIGNMENTS) + 1e-9:
        count = limits.show_count(log2_count)
        raise TooLarge(f"'enumerate' would score {count} assignments, and its limit is {_MOST_ASSIGNMENTS:,}")
    query.budget.require(24 * 2**log2_count, "'enumerate'")
    return np.flatnonzero(free), states


def check(query: Query) -> None:
    _free(query)


def _scores(query: Query, free: Array, fixed: Array) -> tuple[Array, list[Array]]:
    """Return the score of every assignment, with an axis for each free variable, and each variable's states."""
    graph = query.graph
    shape = graph.variables.sizes[free].tolist()
    states = list(fixed)
    for variable, grid in zip(free, np.indices(shape, sparse=True), strict=True):
        states[variable] = grid
    unary, scores = unary_scores(graph, query.evidence), np.full(shape, graph.constant)
    scores += np.delete(unary[graph.variables.state_at[:-1] + fixed], free).sum()
    for variable in free:
        scores += unary[graph.variables.state_at[variable] + states[variable]]
    for group in joining(graph):
        touched = np.asarray(np.isin(group.scopes, free).any(axis=1))
        scores += group.take(~touched).score(fixed)
        for scope, table in zip(group.scopes[touched], group.take(touched).dense(), strict=True):
            scores += table[tuple(states[variable] for variable in scope)]
    step = max(1, _CHUNK // (len(fixed) + 1)) * (1 if graph.energies else 16)
    for first in range(0, scores.size if graph.energies or graph.special else 0, step):
        numbers = np.arange(first, min(first + step, scores.size))
        assignments = np.tile(fixed, (len(numbers), 1))
        assignments[:, free] = np.transpose(np.unravel_index(numbers, shape)) if shape else 0
        special = sum(group.score(assignments) for group in graph.special)
        scores.reshape(-1)[numbers] += special - energy_of(graph.energies, assignments)
    if scores.max() == -np.inf:
        raise query.infeasible()
    return scores, states


def marginals(query: Query, _: NoOptions) -> Marginals:
    free, fixed = _free(query)
    scores, states = _scores(query, free, fixed)
    variables, log_z = query.graph.variables, float(logsumexp(scores))
    weights = np.exp(scores - scores.max())
    weights /= weights.sum()

    def joint(chosen: tuple[int, ...]) -> Array:
        others = tuple(axis for axis, variable in enumerate(free) if variable not in chosen)
        table = np.zeros(variables.sizes[list(chosen)])
        summed = np.sum(weights, axis=others, keepdims=True)
        table[tuple(np.broadcast_to(states[variable], summed.shape) for variable in chosen)] = summed
        return table

    probabilities = np.zeros(variables.state_at[-1])
    probabilities[variables.state_at[:-1] + fixed] = 1.0
    for variable in free:
        probabilities[variables.state_at[variable] : variables.state_at[variable + 1]] = joint((variable,))
    return Marginals(probabilities, log_z, [joint(chosen) for chosen in query.joints], method="enumerate")


def best(query: Query, _: NoOptions) -> Assignments:
    free, states = _free(query)
    scores = _scores(query, free, states)[0]
    states[free] = np.unravel_index(np.argmax(scores), scores.shape)
    return Assignments(states[None], method="enumerate")


def top(query: Query, _: NoOptions) -> Assignments:
    free, fixed = _free(query)
    scores = _scores(query, free, fixed)[0]
    order = np.argsort(-scores, axis=None, kind="stable")[: min(query.draws, np.count_nonzero(scores > -np.inf))]
    query.budget.require(24.0 * len(order) * len(fixed), f"the {len(order):,} best assignments", remedy="ask for fewer")
    states = np.tile(fixed, (len(order), 1))
    states[:, free] = np.transpose(np.unravel_index(order, scores.shape)) if len(free) else 0
    return Assignments(states, method="enumerate")


def marginal_best(query: Query, _: NoOptions) -> Assignments:
    free, states = _free(query)
    kept = np.isin(free, query.over)
    scores = np.asarray(logsumexp(_scores(query, free, states)[0], tuple(np.flatnonzero(~kept).tolist())))
    states[free[kept]] = np.unravel_index(np.argmax(scores), scores.shape)
    return Assignments(states[None], bound=float(scores.max()), method="enumerate")
