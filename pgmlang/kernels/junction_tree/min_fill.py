"""Greedy elimination orders, such as min-fill (Kjærulff 1990), on the *core* of a graph: what `peel` leaves."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.heap import Heap, new_heap, set_key
from pgmlang.kernels.runtime.jit import helper, kernel, scalars_only

WIDEST = 34.0  # log2 of the entries of the largest clique that is ever considered
_FINISHED, _TOO_COSTLY, _FULL = range(3)
_MOST_STEPS, _STEPS_PER_VARIABLE = 2 * 10**8, 200  # the work budget for one order: a few seconds
_NEVER = 1e300  # the key of a variable whose clique would be too large; eliminated ones have ∞
_NO_DELAY = np.empty(0)


class Heuristic(NamedTuple):
    """The next variable has the least `jitter · (Σ pull_a·pull_b over its fill edges + bulk · log2 clique)`.

    If `bulk` is negative, it is the one with the least `jitter`.
    """

    pull: Array  # [core]
    jitter: Array  # [core]
    bulk: float
    delay: Array = _NO_DELAY  # [core], or empty: added to each variable's key


class Elimination(NamedTuple):
    order: Array | None  # None if it was given up
    cost: float  # the entries of all cliques; if given up, a lower bound
    room: float  # the entries of all messages
    steps: int  # the work of finding it


class _Graph(NamedTuple):
    head: Array  # [core]: its first link
    link: Array  # [links, 2]: the neighbour, and the next link
    pairs: Array  # a hash set of the edges, for adjacency tests whose cost does not grow with the degree
    bits: Array  # [core]: log2 of its states
    clique: Array  # [core]: log2 of the entries of its clique
    fill: Array  # [core]
    near: Array  # [2, 64]: scratch for neighbours
    counters: Array  # links used; steps taken; the most steps


def eliminate(
    flat: Flat, live: Array, core: Array, heuristic: Heuristic, most: float, steps: float = _MOST_STEPS
) -> Elimination:
    """Return a greedy elimination order of the variables `core`, which the `live` factors join.

    It gives up once the cost passes `most`, or the search takes more than `steps` plus an allowance for each variable.
    """
    steps = int(min(steps, _MOST_STEPS)) + _STEPS_PER_VARIABLE * len(core)
    number = np.full(len(flat.sizes), -1)
    number[core] = np.arange(len(core))
    bits = np.log2(flat.sizes[core])
    capacity = 64 << max(len(core) - 1, 1).bit_length() >> 2
    while True:
        graph = _Graph(
            np.full(len(core), -1),
            np.empty((capacity, 2), np.int64),
            np.full(2 * capacity, -1),
            bits,
            bits.copy(),
            np.zeros(len(core)),
            np.empty((2, 64), np.int64),
            np.array([0, 0, steps]),
        )
        order = np.empty(len(core), np.int64)
        run = _eliminate.sized(10 * len(core) ** 1.5 + 5 * len(flat.scope))
        status, cost, room = run(flat, live, number, graph, heuristic, new_heap(len(core), _NEVER), float(most), order)
        if status != _FULL:
            return Elimination(core[order] if status == _FINISHED else None, cost, room, int(graph.counters[1]))
        capacity *= 4


@helper
def _slot(g: _Graph, a: int, b: int) -> int:
    """Return the edge's index in `pairs`, or the complement of the free slot where it would go."""
    low, high = min(a, b), max(a, b)
    key, mask = low * len(g.head) + high, len(g.pairs) - 1
    slot = ((low * 1_000_003 + high) % 2_147_483_648 * 1_640_531_527 >> 20) & mask
    while g.pairs[slot] != key:
        if g.pairs[slot] < 0:
            return ~slot
        slot = (slot + 1) & mask
    return slot


@helper
def _add_edge(g: _Graph, a: int, b: int, slot: int) -> None:
    g.pairs[~slot] = min(a, b) * len(g.head) + max(a, b)
    for one, other in ((a, b), (b, a)):
        link = g.counters[0]
        g.link[link, 0], g.link[link, 1] = other, g.head[one]
        g.head[one], g.counters[0] = link, link + 1
        g.clique[one] += g.bits[other]


@helper
def _neighbours(g: _Graph, heap: Heap, variable: int, row: int) -> int:
    """List the remaining neighbours in `near[row]`, unlink the eliminated ones, and return the count.

    They fit, because each has at least two states and the clique has at most 2^`WIDEST` entries.
    """
    count, previous, link = 0, -1, g.head[variable]
    while link >= 0:
        if heap.keys[g.link[link, 0]] < np.inf:
            g.near[row, count] = g.link[link, 0]
            count, previous = count + 1, link
        elif previous < 0:
            g.head[variable] = g.link[link, 1]
        else:
            g.link[previous, 1] = g.link[link, 1]
        link = g.link[link, 1]
    return count


@helper
def _key(g: _Graph, h: Heuristic, variable: int) -> float:
    score = 1.0 if h.bulk < 0 else g.fill[variable] + h.bulk * g.clique[variable]
    return h.jitter[variable] * score + (h.delay[variable] if len(h.delay) else 0.0)


@helper
def _rescore(g: _Graph, h: Heuristic, heap: Heap, variable: int) -> None:
    key = _NEVER
    if g.clique[variable] <= WIDEST:
        count, fill = 0 if h.bulk < 0 else _neighbours(g, heap, variable, 1), 0.0
        for i in range(count):
            for j in range(i):
                if _slot(g, g.near[1, i], g.near[1, j]) < 0:
                    fill += h.pull[g.near[1, i]] * h.pull[g.near[1, j]]
        g.fill[variable] = fill
        g.counters[1] += 8 + count * count // 2
        key = _key(g, h, variable)
    set_key(heap, variable, key)


@helper
def _reduce_fill(g: _Graph, h: Heuristic, heap: Heap, a: int, b: int) -> None:
    """Reduce the fill of the common neighbours of a and b, which the new edge a–b has joined."""
    if g.clique[b] < g.clique[a]:
        a, b = b, a
    link = g.head[a]
    while link >= 0:
        common, link = g.link[link, 0], g.link[link, 1]
        g.counters[1] += 1
        if heap.keys[common] < _NEVER and _slot(g, common, b) >= 0:
            g.fill[common] -= h.pull[a] * h.pull[b]
            set_key(heap, common, _key(g, h, common))


@kernel
@scalars_only
def _eliminate(
    flat: Flat, live: Array, number: Array, g: _Graph, h: Heuristic, heap: Heap, most: float, order: Array
) -> tuple[int, float, float]:
    for factor in range(len(live)):
        for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1] if live[factor] else 0):
            for other in range(flat.scope_at[factor], edge):
                a, b = number[flat.scope[edge]], number[flat.scope[other]]
                slot = _slot(g, a, b) if a >= 0 and b >= 0 else 0
                if slot < 0:
                    if g.counters[0] == len(g.link):
                        return _FULL, 0.0, 0.0
                    _add_edge(g, a, b, slot)
    for variable in range(len(order)):
        _rescore(g, h, heap, variable)
    cost = room = 0.0
    for step in range(len(order)):
        variable = order[step] = heap.items[0]
        if heap.keys[variable] >= _NEVER:
            least = np.inf
            for other in range(len(order)):
                least = min(least, g.clique[other] if heap.keys[other] < np.inf else np.inf)
            return _TOO_COSTLY, cost + 2.0 ** min(least, 1000.0), room
        cost += 2.0 ** g.clique[variable]
        room += 2.0 ** (g.clique[variable] - g.bits[variable])
        if cost > most or g.counters[1] > g.counters[2]:
            return _TOO_COSTLY, cost, room
        set_key(heap, variable, np.inf)
        count = _neighbours(g, heap, variable, 0)
        for i in range(count):
            g.clique[g.near[0, i]] -= g.bits[variable]
            set_key(heap, g.near[0, i], _NEVER)  # it is scored afresh below
        for i in range(count):
            for j in range(i):
                slot = _slot(g, g.near[0, i], g.near[0, j])
                if slot < 0:
                    if g.counters[0] == len(g.link):
                        return _FULL, 0.0, 0.0
                    if h.bulk >= 0:
                        _reduce_fill(g, h, heap, g.near[0, i], g.near[0, j])
                    _add_edge(g, g.near[0, i], g.near[0, j], slot)
        for i in range(count):
            _rescore(g, h, heap, g.near[0, i])
    return _FINISHED, cost, room
