"""Maximum flow by the augmenting-path algorithm of Boykov and Kolmogorov (2004).

Two search trees are repaired, not regrown, after each path. The worst case is O(arcs · nodes² · cut), but on grids the
time is nearly linear.

The arcs are the edges of a pairwise `Flat`: arc a leaves `tail[a]`, and a ^ 1 is its reverse. A node's two terminal
arcs are one number, its excess. Capacities and excesses may be infinite, as long as some cut is finite.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.runtime.jit import helper, kernel

SINK, SOURCE, FREE = range(3)  # in the tree t, a node whose arc to its parent is a hangs by `capacity[a ^ t]`
_ROOT, _ORPHAN = 2**32 - 1, 2**32 - 2
_HEAD, _TAIL, CLOCK = range(3)  # the counters


class Network(NamedTuple):
    arc_at: Array  # [nodes + 1], into `arcs`
    arcs: Array
    tail: Array
    capacity: Array  # [arcs]: what is left of it
    flow: Array  # [arcs / 2], along the even arc
    excess: Array  # [nodes]: what is left of the arc from the source, or minus that of the arc to the sink
    tree: Array
    parent: Array
    via: Array  # the arc to the parent
    depth: Array  # as it was at the time `stamp`
    stamp: Array
    queued: Array
    active: Array  # a ring of the nodes that may have room to grow, whose length is a power of two
    orphans: Array  # another, of those cut off from their roots
    counters: Array


def bytes_needed(flat: Flat) -> float:
    return 46.0 * len(flat.sizes) + 20.0 * len(flat.scope)


def network(flat: Flat) -> Network:
    """Return an empty flow network, which must be `linked` before a search.

    Indices are unsigned, so that kernels need not test for negative ones.
    """
    nodes, arcs = len(flat.sizes), len(flat.scope)
    parent, via, depth = np.zeros((3, nodes), np.uint32)
    active, orphans = np.empty((2, 1 << nodes.bit_length()), np.uint32)
    return Network(
        np.empty(0, np.uint32),
        np.empty(0, np.uint32),
        flat.scope.view(np.uint32),
        np.empty(arcs),
        np.zeros(arcs // 2),
        np.zeros(nodes),
        np.full(nodes, FREE, np.uint8),
        parent,
        via,
        depth,
        np.zeros(nodes, np.int64),
        np.zeros(nodes, bool),
        active,
        orphans,
        np.zeros(3, np.int64),
    )


def linked(net: Network, links: Adjacency) -> Network:
    return net._replace(arc_at=links.edge_at.astype(np.uint32), arcs=links.edges.view(np.uint32))


def wake(net: Network, nodes: Array, clock: int) -> None:
    """Resume the growth of the search trees from `nodes`. No node may have a stamp later than `clock`."""
    net.active[: len(nodes)], net.queued[nodes], net.counters[:] = nodes, True, (0, len(nodes), clock)


def with_own_queues(net: Network, start: int, stop: int) -> Network:
    """Return the network with private queues, for a parallel search of `stop - start` nodes (a power of two)."""
    counters = np.zeros(16, np.int64)  # a cache line from those of other threads
    return net._replace(active=net.active[start:stop], orphans=net.orphans[start:stop], counters=counters)


@kernel
def fill_short_paths(net: Network, pairs: Array) -> None:
    """Saturate the augmenting paths of one arc, which are often the majority and need no search."""
    for pair in pairs:
        p, q = net.tail[2 * pair], net.tail[2 * pair + 1]
        forth = max(min(net.excess[p], -net.excess[q], net.capacity[2 * pair]), 0.0)
        amount = forth - max(min(net.excess[q], -net.excess[p], net.capacity[2 * pair + 1]), 0.0)
        _push(net, 2 * pair, amount)
        net.excess[p] -= amount
        net.excess[q] += amount


@kernel
def plant(net: Network, nodes: Array, both: bool) -> None:
    """Start a search tree at each of `nodes` that has an excess. The sink's trees are active only with `both`."""
    count = 0
    for node in nodes:
        excess = net.excess[node]
        net.tree[node] = (excess > 0) + FREE * (excess == 0)
        net.parent[node], net.depth[node], net.stamp[node] = _ROOT, 1, 0
        grows = (excess > 0) | (both & (excess < 0))
        net.queued[node], net.active[count] = grows, node
        count += int(grows)
    net.counters[_HEAD], net.counters[_TAIL], net.counters[CLOCK] = 0, count, 0


@helper
def _activate(net: Network, node: Any) -> None:
    if not net.queued[node]:
        net.queued[node], net.active[np.uint64(net.counters[_TAIL] & (len(net.active) - 1))] = True, node
        net.counters[_TAIL] += 1


@helper
def _grow(net: Network, node: Any) -> int:
    """Add the node's free neighbours to its tree. Return an arc from the source's tree to the sink's, or -1."""
    side = net.tree[node]
    for at in range(net.arc_at[node], net.arc_at[node + 1]):
        arc = net.arcs[at]
        other = net.tail[arc ^ 1]
        if net.tree[other] != side and net.capacity[arc ^ 1 ^ side] > 0:
            if net.tree[other] != FREE:
                return np.int64(arc ^ 1 ^ side)  # type: ignore[return-value]
            net.tree[other], net.parent[other], net.via[other] = side, node, arc ^ 1
            net.stamp[other], net.depth[other] = net.stamp[node], net.depth[node] + 1
            _activate(net, other)
    return -1


@helper
def _push(net: Network, arc: Any, amount: float) -> None:
    net.capacity[arc] -= amount
    net.capacity[arc ^ 1] += amount
    net.flow[arc >> 1] += -amount if arc & 1 else amount


@helper
def _augment(net: Network, bridge: Any) -> int:
    """Saturate the path through `bridge`, and return the number of orphans that this makes."""
    amount, count = net.capacity[bridge], 0
    for side in range(2):
        node = net.tail[bridge ^ 1 ^ side]
        while net.parent[node] != _ROOT:
            amount, node = min(amount, net.capacity[net.via[node] ^ side]), net.parent[node]
        amount = min(amount, abs(net.excess[node]))
    _push(net, bridge, amount)
    for side in range(2):
        node = net.tail[bridge ^ 1 ^ side]
        while True:
            parent = net.parent[node]
            if parent == _ROOT:
                net.excess[node] += -amount if side else amount
                left = net.excess[node]
            else:
                _push(net, net.via[node] ^ side, amount)
                left = net.capacity[net.via[node] ^ side]
            if left == 0:
                net.parent[node], net.orphans[count] = _ORPHAN, node
                count += 1
            if parent == _ROOT:
                break
            node = parent
    return count


@helper
def _depth(net: Network, start: Any, clock: int) -> Any:
    """Return a node's distance from its terminal, or `_ORPHAN` if it is cut off. Distances on the path are cached."""
    node, depth = start, 0
    while net.stamp[node] != clock:
        if net.parent[node] == _ORPHAN:
            return _ORPHAN
        if net.parent[node] == _ROOT:
            net.stamp[node], net.depth[node] = clock, 1
        else:
            node, depth = net.parent[node], depth + 1
    depth += int(net.depth[node])
    node = start
    for step in range(depth):
        if net.stamp[node] == clock:
            break
        net.stamp[node], net.depth[node] = clock, depth - step
        node = net.parent[node]
    return depth


@helper
def _adopt(net: Network, count: int, clock: int) -> int:
    """Give each orphan the parent nearest to a root, or free it and orphan its children. Return the orphans handled."""
    done, mask = 0, len(net.orphans) - 1
    while done < count:
        node = net.orphans[np.uint64(done & mask)]
        done += 1
        side, least = net.tree[node], _ORPHAN
        via = net.via[node]
        for at in range(net.arc_at[node], net.arc_at[node + 1]):
            arc = net.arcs[at]
            if net.tree[net.tail[arc ^ 1]] == side and net.capacity[arc ^ side] > 0:
                depth = _depth(net, net.tail[arc ^ 1], clock)
                if depth < least:
                    least, via = depth, arc
        if least < _ORPHAN:
            net.parent[node], net.via[node], net.stamp[node], net.depth[node] = net.tail[via ^ 1], via, clock, least + 1
            continue
        net.tree[node] = FREE
        for at in range(net.arc_at[node], net.arc_at[node + 1]):
            arc = net.arcs[at]
            other = net.tail[arc ^ 1]
            if net.tree[other] == side:
                if net.capacity[arc ^ side] > 0:
                    _activate(net, other)
                if net.parent[other] == node:
                    net.parent[other], net.orphans[np.uint64(count & mask)] = _ORPHAN, other
                    count += 1
    return count


@kernel
def saturate(net: Network, steps: int) -> bool:
    """Augment for about `steps` steps, and return whether the flow is maximal.

    The source's tree is then the source's side of a minimum cut.
    """
    head, clock = net.counters[_HEAD], net.counters[CLOCK]
    while head < net.counters[_TAIL] and steps > 0:
        node = net.active[np.uint64(head & (len(net.active) - 1))]
        bridge = -1 if net.tree[node] == FREE else _grow(net, node)
        if bridge < 0:
            net.queued[node] = False
            head, steps = head + 1, steps - 1
        else:
            clock += 1
            steps -= 4 * _adopt(net, _augment(net, np.uint32(bridge)), clock)
    net.counters[_HEAD], net.counters[CLOCK] = head, clock
    return bool(head == net.counters[_TAIL])
