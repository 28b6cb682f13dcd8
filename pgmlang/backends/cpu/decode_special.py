"""Reads an assignment off max-product messages, on a graph with counts and noisy-ORs.

As in `decode`, choices are made in breadth-first order, each given those before it. A special factor chooses for all
its variables at once, as soon as it is reached. On a tree this is exact.
"""

from __future__ import annotations

import numpy as np

from pgmlang.backends.cpu import decode, noisy_or, tallies, tally_tree
from pgmlang.backends.cpu.adjacency import Adjacency, adjacency, breadth_first
from pgmlang.backends.cpu.jit import kernel
from pgmlang.backends.cpu.tallies import Totals
from pgmlang.ir.arrays import Array, equal_rows, ragged_arange
from pgmlang.ir.flat import Flat

_VARIABLE, _COUNT, _NOISY_OR = range(3)


def decode_special(d: decode.Decoding, t: Totals, inputs: Array) -> Array:
    """Completes `d.chosen`, outwards from the variables that have a state. It changes `inputs`, the messages to `t`."""
    count, chosen = len(d.chosen), d.chosen
    order, depths = _outwards(d.flat, t, np.argsort(chosen < 0, kind="stable"))
    kinds = np.append(np.full(count, _VARIABLE), np.where(t.noisy, _NOISY_OR, _COUNT))
    scratch, (fronts, lengths), no_draws = tally_tree.new_scratch(t), noisy_or.new_fronts(t), np.empty((1, 0))
    steps = decode.decoding_steps(d) + 8 * float(tallies.work(t).sum()) + noisy_or.work(t)
    for places in equal_rows(np.stack([depths[order], kinds[order]], axis=1)):
        nodes = order[places]
        if kinds[nodes[0]] == _COUNT:
            tally_tree.choose_in_turn.sized(steps)(t, nodes - count, inputs, scratch, no_draws, chosen[None], True)
        elif kinds[nodes[0]] == _NOISY_OR:
            noisy_or.choose_in_turn.sized(steps)(t, nodes - count, inputs, fronts[0], lengths[0], chosen)
        else:
            decode.choose_states.sized(steps)(d, nodes[chosen[nodes] < 0])
    return chosen


def _outwards(flat: Flat, t: Totals, roots: Array) -> tuple[Array, Array]:
    """The *nodes* in breadth-first order, and for each node the number of special factors on the way to it.

    The nodes are the variables and, numbered after them, the special factors.
    """
    pairs = np.stack([t.scope, len(flat.sizes) + ragged_arange(np.diff(t.scope_at))[0]], axis=1)
    joined = flat._replace(
        sizes=np.append(flat.sizes, t.width),
        scope_at=np.append(flat.scope_at, len(flat.scope) + 2 * np.arange(1, len(pairs) + 1)),
        scope=np.append(flat.scope, pairs).astype(np.int32),
    )
    links, depths = adjacency(joined), np.full(len(joined.sizes), -1)
    order = breadth_first(joined, links, roots)
    _count_crossings.sized(2 * len(joined.scope) + len(order))(joined, links, order, len(flat.sizes), depths)
    return order, depths


@kernel
def _count_crossings(flat: Flat, links: Adjacency, order: Array, variables: int, depths: Array) -> None:
    for node in order:
        depths[node] = max(depths[node], 0)
        for at in range(links.edge_at[node], links.edge_at[node + 1]):
            factor = links.factor[links.edges[at]]
            for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
                if depths[flat.scope[edge]] < 0:
                    depths[flat.scope[edge]] = depths[node] + (node >= variables)
