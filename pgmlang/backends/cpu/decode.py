"""Reads an assignment off max-product messages.

Taking each variable's best state on its own goes wrong wherever there are ties. So the variables choose in
breadth-first order, each given the choices before it. On a tree this is exact.
"""

from __future__ import annotations

import numpy as np

from pgmlang import limits
from pgmlang.backends.cpu.adjacency import Adjacency
from pgmlang.backends.cpu.jit import helper, kernel
from pgmlang.backends.cpu.tables import advance, entry_count
from pgmlang.ir.arrays import Array
from pgmlang.ir.flat import Flat


def decode(flat: Flat, links: Adjacency, order: Array, beliefs: Array, messages: Array, message_at: Array) -> Array:
    chosen = np.full(len(order), -1)
    scores, given = np.empty((2, flat.sizes.max(initial=0)))
    steps = len(messages) + len(beliefs) + 8 * len(flat.tables)
    states = np.zeros(limits.ARITY, np.int64)
    _choose.sized(steps)(flat, links, beliefs, messages, message_at, order, chosen, scores, given, states)
    return chosen


@helper
def _given_choices(
    flat: Flat,
    factor: int,
    own: int,
    beliefs: Array,
    messages: Array,
    message_at: Array,
    chosen: Array,
    given: Array,
    states: Array,
) -> None:
    """The message along edge `own` if the variables that have chosen were observed."""
    first, stop = flat.scope_at[factor], flat.scope_at[factor + 1]
    size, start, weight = flat.sizes[flat.scope[own]], flat.table_at[factor], flat.weight[factor]
    if stop - first == 2:
        other = flat.scope[first + stop - 1 - own]
        start, stride = (
            (start + chosen[other], flat.sizes[other]) if own == first else (start + chosen[other] * size, 1)
        )
        for state in range(size):
            given[state] = weight * flat.tables[start + state * stride]
        return
    for state in range(size):
        given[state] = -np.inf
    for entry in range(start, start + entry_count(flat, factor)):
        score = weight * flat.tables[entry]
        for edge in range(first, stop):
            variable, state = flat.scope[edge], states[edge - first]
            belief = beliefs[flat.state_at[variable] + state]
            if score == -np.inf or belief == -np.inf or (chosen[variable] >= 0 and chosen[variable] != state):
                score = -np.inf
                break
            if edge != own:
                score += belief - messages[message_at[edge] + state]
        given[states[own - first]] = max(given[states[own - first]], score)
        advance(flat, first, stop - first, states)


@kernel
def _choose(
    flat: Flat,
    links: Adjacency,
    beliefs: Array,
    messages: Array,
    message_at: Array,
    order: Array,
    chosen: Array,
    scores: Array,
    given: Array,
    states: Array,
) -> None:
    for variable in order:
        size = flat.sizes[variable]
        for state in range(size):
            scores[state] = beliefs[flat.state_at[variable] + state]
        for at in range(links.edge_at[variable], links.edge_at[variable + 1]):
            edge = links.edges[at]
            factor, informed = links.factor[edge], False
            for other in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
                informed = informed or chosen[flat.scope[other]] >= 0
            if informed:
                _given_choices(flat, factor, edge, beliefs, messages, message_at, chosen, given, states)
                for state in range(size):
                    if scores[state] > -np.inf:
                        scores[state] += given[state] - messages[message_at[edge] + state]
        best = 0
        for state in range(size):
            if scores[state] > scores[best]:
                best = state
        chosen[variable] = best
