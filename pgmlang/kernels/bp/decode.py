"""Decodes an assignment from max-product messages.

Maximising each belief separately goes wrong wherever there are ties. So the variables are assigned in breadth-first
order, each conditioned on those before it. On a tree this is exact.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.base import limits
from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.graphs.tables import advance, entry_count
from pgmlang.kernels.runtime.jit import helper, kernel


class Decoding(NamedTuple):
    flat: Flat
    links: Adjacency
    beliefs: Array
    messages: Array
    message_at: Array
    chosen: Array  # [variables]: a state, or -1
    scores: Array  # this and the rest are scratch
    given: Array
    states: Array


def new_decoding(flat: Flat, links: Adjacency, beliefs: Array, messages: Array, message_at: Array) -> Decoding:
    scores, given = np.empty((2, flat.sizes.max(initial=0)))
    chosen, states = np.full(len(flat.sizes), -1), np.zeros(limits.ARITY, np.int64)
    return Decoding(flat, links, beliefs, messages, message_at, chosen, scores, given, states)


def decoding_steps(d: Decoding) -> float:
    return len(d.messages) + len(d.beliefs) + 8.0 * len(d.flat.tables)


def decode(flat: Flat, links: Adjacency, order: Array, beliefs: Array, messages: Array, message_at: Array) -> Array:
    """Return a state for each variable, assigning them in `order`."""
    decoding = new_decoding(flat, links, beliefs, messages, message_at)
    choose_states.sized(decoding_steps(decoding))(decoding, order)
    return decoding.chosen


@helper
def _conditioned_message(d: Decoding, factor: int, target_edge: int) -> None:
    """Put in `d.given` the factor's message along `target_edge`, conditioned on the assigned variables."""
    flat, _, beliefs, messages, message_at, chosen, _, given, states = d
    first, stop = flat.scope_at[factor], flat.scope_at[factor + 1]
    size, start, weight = flat.sizes[flat.scope[target_edge]], flat.table_at[factor], flat.weight[factor]
    if stop - first == 2:
        other = flat.scope[first + stop - 1 - target_edge]
        start, stride = (
            (start + chosen[other], flat.sizes[other]) if target_edge == first else (start + chosen[other] * size, 1)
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
            if edge != target_edge:
                score += belief - messages[message_at[edge] + state]
        given[states[target_edge - first]] = max(given[states[target_edge - first]], score)
        advance(flat, first, stop - first, states)


@kernel
def choose_states(d: Decoding, order: Array) -> None:
    flat, links, beliefs, messages, message_at, chosen, scores, given, _ = d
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
                _conditioned_message(d, factor, edge)
                for state in range(size):
                    if scores[state] > -np.inf:
                        scores[state] += given[state] - messages[message_at[edge] + state]
        best = 0
        for state in range(size):
            if scores[state] > scores[best]:
                best = state
        chosen[variable] = best
