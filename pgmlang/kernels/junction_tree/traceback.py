"""Maximises or samples on a junction tree after its upward pass, assigning variables in reverse elimination order."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.graphs.tables import weighted_peak
from pgmlang.kernels.junction_tree.bucket_tree import Pass
from pgmlang.kernels.junction_tree.calibrate import LOG_SUMS, MAXIMA, PRODUCTS
from pgmlang.kernels.runtime.jit import helper, kernel


def assign(state: Pass, uniforms: Array | None) -> Array:
    """Return [draws, variables]: the best assignment, or a sample for each row of `uniforms`."""
    flat = state.flat
    random = np.empty((1, 0)) if uniforms is None else uniforms
    chosen = np.empty((len(random), len(flat.sizes)), np.int64)
    steps = 4 * len(random) * (len(flat.unary) + 4 * len(flat.scope))
    _assign.sized(steps)(state, random, np.empty(flat.sizes.max(initial=0)), chosen)
    return chosen


@helper
def _conditional(s: Pass, variable: int, chosen: Array, scores: Array) -> None:
    """Put in `scores` the variable's log-scores, given the variables that are eliminated after it.

    In sums of logs each term is taken relative to its peak, so that a huge one does not round the others away.
    """
    flat, tree, factors, relative = s.flat, s.tree, len(s.flat.table_at), s.mode == LOG_SUMS
    start, size = flat.state_at[variable], flat.sizes[variable]
    peak = weighted_peak(flat.unary, start, 1, size, 1.0) if relative else 0.0
    for state in range(size):
        scores[state] = flat.unary[start + state] - peak
    source = tree.first_input[variable]
    while source >= 0:
        at, stride, variable_stride = 0, 1, 0
        for place in range(tree.scope_at[source, 1] - 1, tree.scope_at[source, 0] - 1, -1):
            other = tree.scope[place]
            if other == variable:
                variable_stride = stride
            else:
                at += stride * chosen[other]
            stride *= flat.sizes[other]
        if source < factors:
            values, at, weight = flat.tables, at + flat.table_at[source], flat.weight[source]
        else:
            values, at, weight = s.up, at + tree.message_at[source - factors], 1.0
        peak = weighted_peak(values, at, variable_stride, size, weight) if relative else 0.0
        for state in range(size):
            value = values[at + state * variable_stride]
            scores[state] += np.log(value) if s.mode == PRODUCTS and source >= factors else weight * value - peak
        source = tree.next_input[source]


@kernel
def _assign(s: Pass, uniforms: Array, scores: Array, chosen: Array) -> None:
    for draw in range(len(chosen)):
        for step in range(len(s.tree.order) - 1, -1, -1):
            variable = s.tree.order[step]
            size, best = s.flat.sizes[variable], 0
            _conditional(s, variable, chosen[draw], scores)
            for state in range(size):
                best = state if scores[state] > scores[best] else best
            if s.mode != MAXIMA:
                peak, total = scores[best], 0.0
                for state in range(size):
                    total += np.exp(scores[state] - peak)
                    scores[state] = total
                for state in range(size - 1, -1, -1):
                    best = state if scores[state] > uniforms[draw, variable] * total else best
            chosen[draw, variable] = best


def complete(state: Pass, chosen: Array, count: int) -> Array:
    """Gives the first `count` variables of the order their best states, given the others in `chosen`.

    Returns what each of their other states would have lost, laid out as `Flat.unary`; the rest is infinite.
    """
    regrets = np.full(len(state.flat.unary), np.inf)
    _complete.sized(4 * (len(regrets) + 4 * len(state.flat.scope)))(state, chosen, count, regrets)
    return regrets


@kernel
def _complete(s: Pass, chosen: Array, count: int, regrets: Array) -> None:
    for step in range(count - 1, -1, -1):
        variable, best = s.tree.order[step], 0
        scores = regrets[s.flat.state_at[variable] : s.flat.state_at[variable + 1]]
        _conditional(s, variable, chosen, scores)
        for state in range(len(scores)):
            best = state if scores[state] > scores[best] else best
        chosen[variable], peak = best, scores[best]
        for state in range(len(scores)):
            scores[state] = np.inf if state == best else peak - scores[state]
