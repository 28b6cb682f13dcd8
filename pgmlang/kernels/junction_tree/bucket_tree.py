"""Builds the junction tree of an elimination order, with a clique (a *bucket*) for each variable (Dechter 1999).

A bucket's *inputs* are the factors and messages in which its variable is the first to be eliminated. It sends a message
over its *separator*, the other variables of those inputs. Factors and messages are numbered together: first the
factors, then the message of each variable.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.tables import Plain
from pgmlang.kernels.runtime.jit import kernel, scalars_only


class Tree(NamedTuple):
    order: Array
    barren: int  # this many variables at the start of the order are barren, and send no message
    first_input: Array  # [variables], or -1
    next_input: Array  # [factors + variables], or -1
    scope_at: Array  # [factors + variables, 2]: where the variables of each start and stop in `scope`
    scope: Array  # a separator is sorted by the order
    message_at: Array  # [variables]
    room: int  # the entries of all messages
    most_inputs: int


class Pass(NamedTuple):
    """The state of a calibration."""

    flat: Flat
    tree: Tree
    mode: int
    plain: Plain
    up: Array  # the messages, each scaled so that its largest entry is 1 (or, as logs, 0)
    scale: Array  # [variables]: the log of what was taken out of each
    spread: Array  # [variables]: as `Plain.spread`
    down: Array  # laid out as `up`: the marginal of each separator; then those of the factors asked for
    down_at: Array  # [factors + variables], into `down`; -1 for a factor that is not asked for
    marginals: Array


def build_tree(flat: Flat, order: Array, barren: int) -> Tree:
    """Return the bucket tree of `order`, whose first `barren` variables send no message."""
    factors, variables = len(flat.table_at), len(order)
    scope_at = np.zeros((factors + variables, 2), np.int64)
    scope_at[:factors, 0], scope_at[:factors, 1] = flat.scope_at[:-1], flat.scope_at[1:]
    scope = np.empty(len(flat.scope) + 64 * variables, np.int32)  # most of this is never touched
    scope[: len(flat.scope)] = flat.scope
    first_input, next_input = np.full(variables, -1), np.full(factors + variables, -1)
    tree = Tree(order, barren, first_input, next_input, scope_at, scope, np.zeros(variables, np.int64), 0, 0)
    rank = np.empty(variables, np.int64)
    rank[order] = np.arange(variables)
    room, most_inputs = _link.sized(8 * len(flat.scope) + 8 * variables)(flat, tree, rank, np.full(variables, -1))
    return tree._replace(room=int(room), most_inputs=int(most_inputs))


@kernel
@scalars_only
def _link(flat: Flat, tree: Tree, rank: Array, seen_by: Array) -> tuple[int, int]:
    """Assign factors and messages to buckets. Return the entries of all messages, and the most inputs of a bucket."""
    factors, scope = len(flat.table_at), tree.scope
    for factor in range(factors):
        bucket = scope[flat.scope_at[factor]]
        for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
            bucket = scope[edge] if rank[scope[edge]] < rank[bucket] else bucket
        tree.next_input[factor], tree.first_input[bucket] = tree.first_input[bucket], factor
    end, room, most_inputs = len(flat.scope), 0, 0
    for variable in tree.order[tree.barren :]:
        start, entries, inputs, source = end, 1, 0, tree.first_input[variable]
        seen_by[variable] = variable
        while source >= 0:
            for at in range(tree.scope_at[source, 0], tree.scope_at[source, 1]):
                other = scope[at]
                if seen_by[other] != variable:
                    seen_by[other], entries, hole = variable, entries * flat.sizes[other], end
                    while hole > start and rank[scope[hole - 1]] > rank[other]:
                        scope[hole] = scope[hole - 1]
                        hole -= 1
                    scope[hole] = other
                    end += 1
            source, inputs = tree.next_input[source], inputs + 1
        message = factors + variable
        tree.scope_at[message, 0], tree.scope_at[message, 1], tree.message_at[variable] = start, end, room
        room, most_inputs = room + entries, max(most_inputs, inputs)
        if end > start:
            tree.next_input[message], tree.first_input[scope[start]] = tree.first_input[scope[start]], message
    return room, most_inputs
