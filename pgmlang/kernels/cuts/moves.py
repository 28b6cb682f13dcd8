"""Finds the best *move* on a pairwise graph, in which each variable takes one of two states, by a minimum cut.

The source's side takes its `second` state. Each factor must be submodular on the four pairs of states that it is
offered (Kolmogorov and Zabih 2004), and some choice must have a finite score.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array, sorted_set
from pgmlang.graph.flat import Flat
from pgmlang.kernels.cuts import maxflow
from pgmlang.kernels.cuts.maxflow import CLOCK, FREE, SOURCE, Network
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import kernel

_ROUNDING = 1e-14  # an excess this small beside its terms is nothing, and so is a gain a hundred times that
_LARGEST_REUSED = 1e6  # a larger flow from an earlier move would round away the scores that it is added to
_BLOCK = 2**16  # variables; a power of two
_MOST_CROSSING = 0.1  # if a larger share of the factors join two blocks, solving blocks does not pay
_BATCH_STEPS = 2 * 10**6  # between batches, Python sees Ctrl-C and the clock


class Move(NamedTuple):
    """The two states that each variable is offered. All the arrays are uint32."""

    variables: Array  # those that may change; the others have their present state as both `first` and `second`
    factors: Array  # all that hold one of them, each once
    first: Array  # [all variables]
    second: Array


class Cutter:
    """Solves a sequence of moves on one flow network.

    A large graph is first solved in blocks of adjacent variables, on all cores, and their trees then grow across the
    borders (Liu and Sun 2010). The blocks do not depend on the number of threads.
    """

    def __init__(self, flat: Flat, links: Callable[[], Adjacency], late: Callable[[], bool]) -> None:
        self._flat, self._late, self._net = flat, late, maxflow.network(flat)
        self._links: Callable[[], Adjacency] | None = links
        blocks = -(-len(flat.sizes) // _BLOCK)
        self._bounds = np.arange(blocks + 1) * -(-len(flat.sizes) // max(blocks, 1))
        self._crossing = self._border = np.empty(0, np.int64)

    def _connect(self) -> None:
        """Build the arcs at each node, and find those between blocks, on the first call."""
        if self._links is None:
            return
        flat, self._net, self._links = self._flat, maxflow.linked(self._net, self._links()), None
        if len(self._bounds) > 2:
            block = flat.scope // np.int32(self._bounds[1])
            if len(pairs := np.flatnonzero(block[::2] != block[1::2])) < _MOST_CROSSING * len(flat.weight):
                self._crossing = np.append(2 * pairs, 2 * pairs + 1)
                self._border = sorted_set(flat.scope[self._crossing])

    def cut(self, move: Move, flow: Array, cold: bool) -> bool:
        """Compute a maximum flow in place, starting from any `flow`. Return false if time ran out first.

        Unless the flow is `cold`, few variables want to move, and only the source's tree is grown.
        """
        net, steps = self._net._replace(flow=flow), 12.0 * (len(move.variables) + len(move.factors))
        built = self._flat, net.capacity, flow, net.excess, net.stamp.view(float), move

        def fill() -> None:
            _build.sized(2 * steps)(*built)
            if cold:
                maxflow.fill_short_paths.sized(steps)(net, move.factors)

        side_by_side = self._links is not None and len(self._bounds) > 2  # capacities are set without the links
        if side_by_side:
            _build.load(*built)  # on this thread, whose loading time is not counted
            maxflow.fill_short_paths.load(net, move.factors)
        parallel.share(lambda task: (self._connect, fill)[task](), 2, steps * side_by_side)
        net = self._net._replace(flow=flow)
        if not (len(self._border) and len(move.variables) == len(net.tree) and self._in_blocks(net, move, cold)):
            maxflow.plant.sized(steps)(net, move.variables, cold)
        while not maxflow.saturate.sized(4 * steps)(net, _BATCH_STEPS):
            if self._late():
                return False
        return True

    def _in_blocks(self, net: Network, move: Move, cold: bool) -> bool:
        """Solve the blocks in parallel. Return false if one is unfinished; its flow is kept even so."""

        def solve(block: int) -> int:
            block_net = maxflow.with_own_queues(net, block * _BLOCK, (block + 1) * _BLOCK)
            maxflow.plant(block_net, move.variables[self._bounds[block] : self._bounds[block + 1]], cold)
            return int(block_net.counters[CLOCK]) if maxflow.saturate(block_net, _BATCH_STEPS) else -1

        maxflow.plant.load(net, move.variables, cold)  # as in `cut`
        maxflow.saturate.load(net, _BATCH_STEPS)
        closed, net.capacity[self._crossing] = net.capacity[self._crossing], 0.0
        clocks = parallel.share(solve, len(self._bounds) - 1, 50.0 * len(move.variables))
        net.capacity[self._crossing] = closed
        maxflow.wake(net, self._border, max(clocks))
        return min(clocks) >= 0

    @property
    def excess(self) -> Array:
        """What each variable's second state gains over its first, with the flow of the last cut taken into account."""
        return self._net.excess

    def choice(self, move: Move) -> Array:
        """Return the state that the last cut gives each variable."""
        return np.where(self._net.tree == SOURCE, move.second, move.first)

    def take_if_better(self, move: Move, states: Array) -> bool:
        """Apply the last cut to `states` if that gains more than rounding could, and return whether it did."""
        return _take.sized(8.0 * len(move.variables) + len(move.factors))(self._flat, self._net, move, states)


@kernel
def _build(flat: Flat, capacity: Array, flow: Array, excess: Array, terms: Array, move: Move) -> None:
    """Set the capacities and excesses of a move.

    A factor's loss when both its variables move is split between them, and the arcs hold the rest of the loss when only
    one moves. The split is even, then shifted by the flow as far as leaves both capacities non-negative.
    """
    for variable in move.variables:
        at = flat.state_at[variable]
        gain = flat.unary[np.uint64(at + move.second[variable])] - flat.unary[np.uint64(at + move.first[variable])]
        excess[variable], terms[variable] = gain, abs(gain)
    for factor in move.factors:
        p, q = np.uint32(flat.scope[2 * factor]), np.uint32(flat.scope[2 * factor + 1])
        weight, left, right = flat.weight[factor], move.first[q], move.second[q]
        top = flat.table_at[factor] + move.first[p] * flat.sizes[q]
        bottom = flat.table_at[factor] + move.second[p] * flat.sizes[q]
        none, only_q = weight * flat.tables[np.uint64(top + left)], weight * flat.tables[np.uint64(top + right)]
        only_p, both = weight * flat.tables[np.uint64(bottom + left)], weight * flat.tables[np.uint64(bottom + right)]
        if none + both > -np.inf:
            half, shift = (none - both) / 2, flow[factor] if abs(flow[factor]) < _LARGEST_REUSED else 0.0
            loss_p = min(max(half + shift, only_q - both), none - only_p)
            loss_q = min(max(half - shift, only_p - both), none - only_q)
            capacity[2 * factor], capacity[2 * factor + 1] = none - only_p - loss_p, none - only_q - loss_q
            flow[factor] = loss_p - half
        else:  # a whole row or column is impossible, so one variable has no choice
            loss_p, loss_q = max(none, only_q) - max(only_p, both), max(none, only_p) - max(only_q, both)
            capacity[2 * factor] = capacity[2 * factor + 1] = 0.0
        excess[p] -= loss_p
        excess[q] -= loss_q
        terms[p] += abs(loss_p)
        terms[q] += abs(loss_q)
    for variable in move.variables:
        excess[variable] = 0.0 if abs(excess[variable]) < _ROUNDING * terms[variable] else excess[variable]


@kernel
def _take(flat: Flat, net: Network, move: Move, states: Array) -> bool:
    """Apply the cut if it is better, and clear the trees for the next move. The choice overwrites `move.first`."""
    chosen, changed, count, gain, terms = move.first, net.orphans, 0, 0.0, 0.0
    for variable in move.variables:
        chosen[variable] = move.second[variable] if net.tree[variable] == SOURCE else chosen[variable]
        net.tree[variable], changed[count] = FREE, variable
        count += int(chosen[variable] != states[variable])
    for variable in changed[:count]:
        at = flat.state_at[variable]
        step = flat.unary[at + chosen[variable]] - flat.unary[at + states[variable]]
        gain, terms = gain + step, terms + abs(step)
        for arc in net.arcs[net.arc_at[variable] : net.arc_at[variable + 1]]:
            p, q, at = net.tail[arc >> 1 << 1], net.tail[arc | 1], flat.table_at[arc >> 1]
            if variable == p or chosen[p] == states[p]:
                new = flat.tables[at + chosen[p] * flat.sizes[q] + chosen[q]]
                step = flat.weight[arc >> 1] * (new - flat.tables[at + states[p] * flat.sizes[q] + states[q]])
                gain, terms = gain + step, terms + abs(step)
    better = gain > 100 * _ROUNDING * terms
    for variable in changed[: count if better else 0]:
        states[variable] = chosen[variable]
    return bool(better)
