"""Gibbs sweeps, a colour at a time. A block is summed out from its last variable, and drawn from its first.

A variable's random number depends on its chain, the sweep and its own number, and so not on the thread that draws it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.backends.cpu import team
from pgmlang.backends.cpu.adjacency import Adjacency
from pgmlang.backends.cpu.blocks import Blocks, Layers
from pgmlang.backends.cpu.counter import uniform
from pgmlang.backends.cpu.entries import strides
from pgmlang.backends.cpu.jit import helper, kernel
from pgmlang.backends.cpu.team import Run, finish_task, next_task
from pgmlang.ir.arrays import Array
from pgmlang.ir.flat import Flat

_NANOSECONDS_PER_CALL = 5e7  # between calls, Python sees Ctrl-C and the clock


class _Chain(NamedTuple):
    key: int
    bounds: Array  # [layers, colours, tasks + 1], into the order
    states: Array
    tally: Array  # [states]: the sum of the distributions that each variable was drawn from
    messages: Array
    row: Array  # [sweeps] of `trace`, or -1
    column: Array  # [variables] of `trace`, or -1
    trace: Array


class _Tables(NamedTuple):
    flat: Flat
    links: Adjacency
    stride: Array
    layers: Layers


class _Spins(NamedTuple):
    """The log-odds of a variable's second state are its bias, plus the couplings to neighbours in their second."""

    state_at: Array
    order: Array
    edge_at: Array
    neighbour: Array
    coupling: Array
    bias: Array


def _spins(flat: Flat, links: Adjacency, order: Array) -> _Spins:
    neither, second, first, both = (flat.weight * flat.tables[flat.table_at + at] for at in range(4))
    own = flat.unary[flat.state_at[1:] - 1] - flat.unary[flat.state_at[:-1]]
    bias = own + np.bincount(flat.scope, np.stack([first - neither, second - neither], axis=1).ravel(), len(own))
    coupling = (both - first - second + neither)[links.edges >> 1]
    neighbour = flat.scope[links.edges ^ 1].view(np.uint32)
    return _Spins(flat.state_at, order, links.edge_at, neighbour, coupling, np.where(flat.sizes == 2, bias, -np.inf))


def _bounds(blocks: Blocks, tasks: int) -> Array:
    """Cuts each colour into tasks of about equal work, between blocks."""
    bounds = []
    for order, width, colours, work in zip(blocks.layers.order, blocks.layers.width, *blocks[1:3], strict=True):
        starts = np.append(np.flatnonzero(width[order] == 0), len(order))
        before = np.append(0.0, np.cumsum(work))
        ends = before[np.searchsorted(colours, np.arange(blocks.colours.max(initial=0) + 2))]
        cuts = np.linspace(ends[:-1], ends[1:], tasks + 1, axis=1)
        bounds.append(starts[np.searchsorted(before[starts], cuts - 0.5)])
    return np.ascontiguousarray(bounds)


class Chains:
    """`states` is [chains, variables], and must break no constraint. The `watched` variables can be traced."""

    def __init__(
        self, flat: Flat, links: Adjacency, blocks: Blocks, states: Array, keys: Array, watched: Array
    ) -> None:
        self.states, self.tally = states.astype(np.int32), np.zeros((len(states), len(flat.unary)))
        self.connected, self.sweeps = blocks.connected, 0
        self._links, self._blocks, self._keys, self._watched = links, blocks, keys.tolist(), len(watched)
        self._messages, self._column = np.empty((len(states), blocks.room)), np.full(len(flat.sizes), -1, np.int32)
        self._column[watched] = np.arange(len(watched))
        pairs = len(flat.scope) == 2 * len(flat.table_at) and (flat.sizes[flat.scope] == 2).all()
        self._binary = pairs and flat.sizes.max(initial=0) <= 2 and not blocks.room and blocks.connected
        self._stride = np.empty(0, np.int32) if self._binary else strides(flat)
        one = 12.0 * len(flat.sizes) + len(flat.scope) if self._binary else float(blocks.work.sum(axis=1).mean())
        colours = blocks.colours.max(initial=0) + 1
        self.nanoseconds = len(states) * (one + 30.0 * colours)  # of a sweep of every chain
        self.at_once = int(np.clip(_NANOSECONDS_PER_CALL / self.nanoseconds, 1, 10_000))  # sweeps
        tasks = min(team.task_count(one / colours), max(1, team.thread_count() // len(states)))
        self._bounds = _bounds(blocks, tasks)
        self.rescore(flat)

    def rescore(self, flat: Flat) -> None:
        """Goes on under other scores, with the same zeros."""
        layers, self._largest = self._blocks.layers, flat.sizes.max(initial=0)
        self._model = (
            _spins(flat, self._links, layers.order[0])
            if self._binary
            else _Tables(flat, self._links, self._stride, layers)
        )

    def advance(self, kept: Array) -> Array:
        """A sweep for each entry of `kept`. Returns [chains, those that are true, watched variables]."""
        rows, nanoseconds = np.where(kept, np.cumsum(kept) - 1, -1), len(kept) * self.nanoseconds
        trace = np.empty((len(self.states), np.count_nonzero(kept), self._watched), np.int32)

        def run(at: int) -> None:
            own = self.states[at], self.tally[at], self._messages[at], rows, self._column, trace[at]
            batch = team.new_run(self.sweeps, len(kept), self._bounds.shape[2] - 1, 0.0, 0.0)
            state = self._model, _Chain(self._keys[at], self._bounds, *own)
            team.together(_flip if self._binary else _draw, state, batch, lambda: np.empty(self._largest), nanoseconds)

        team.share(run, len(self.states), nanoseconds)
        self.sweeps += len(kept)
        return trace


@helper
def _take(chain: _Chain, row: int, variable: int, state: int) -> None:
    chain.states[variable] = state
    if row >= 0 and chain.column[variable] >= 0:
        chain.trace[row, chain.column[variable]] = state


@kernel
def _flip(state: tuple[_Spins, _Chain], run: Run, _: Array) -> None:
    spins, chain = state
    while True:
        sweep, colour, task = next_task(run, chain.bounds.shape[1])
        if sweep < 0:
            return
        counter, row = (run.first + sweep) * len(chain.states), chain.row[sweep]
        for at in range(chain.bounds[0, colour, task], chain.bounds[0, colour, task + 1]):
            variable = spins.order[np.uint64(at)]
            odds = spins.bias[variable]
            for link in range(spins.edge_at[variable], spins.edge_at[variable + 1]):
                odds += spins.coupling[np.uint64(link)] * chain.states[spins.neighbour[np.uint64(link)]]
            second = 1.0 / (1.0 + np.exp(-odds))
            chain.tally[np.uint64(spins.state_at[variable])] += 1.0 - second
            chain.tally[np.uint64(spins.state_at[variable + 1] - 1)] += second
            _take(chain, row, variable, int(uniform(chain.key, counter + int(variable)) < second))
        finish_task(run)


@helper
def _weigh(t: _Tables, chain: _Chain, layer: int, variable: int, weights: Array) -> tuple[float, float]:
    """The variable's distribution, given its separator and the other blocks. Returns its log-scale and its sum."""
    flat, links, layers, states, size = t.flat, t.links, t.layers, chain.states, t.flat.sizes[variable]
    for state in range(size):
        weights[state] = flat.unary[flat.state_at[variable] + state]
    for link in range(links.edge_at[variable], links.edge_at[variable + 1]):
        own = links.edges[link]
        if layers.owns[layer, own]:
            factor = links.factor[own]
            at = flat.table_at[factor] - t.stride[own] * states[variable]
            for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
                at += t.stride[np.uint64(edge)] * states[np.uint64(flat.scope[np.uint64(edge)])]
            for state in range(size):
                weights[state] += flat.weight[factor] * flat.tables[np.uint64(at + state * t.stride[own])]
    child = layers.first_child[layer, variable]
    while child >= 0:
        at = 0
        for place in range(layers.width[layer, child] - 1):
            other = np.uint64(layers.separator[layer, child, place])
            at = at * flat.sizes[other] + states[other]
        for state in range(size):
            weights[state] += chain.messages[np.uint64(layers.message_at[layer, child] + at * size + state)]
        child = layers.next_child[layer, child]
    peak, total = -np.inf, 0.0
    for state in range(size):
        peak = max(peak, weights[state])
    for state in range(size):
        below = weights[state] - peak if weights[state] < peak else 0.0
        weights[state] = 1.0 if below == 0.0 else np.exp(below) if below > -np.inf else 0.0
        total += weights[state]
    return peak, total


@helper
def _send(t: _Tables, chain: _Chain, layer: int, variable: int, weights: Array) -> None:
    """The separator's states are about to be drawn, so they can count through the entries of the message."""
    separator, at = t.layers.separator[layer, variable], t.layers.message_at[layer, variable]
    place = width = t.layers.width[layer, variable]
    for other in separator[:width]:
        chain.states[other] = 0
    while place > 0:
        peak, total = _weigh(t, chain, layer, variable, weights)
        chain.messages[at] = peak + np.log(total) if total != 1.0 and peak > -np.inf else peak
        at, place = at + 1, width
        while place > 0 and chain.states[separator[place - 1]] == t.flat.sizes[separator[place - 1]] - 1:
            chain.states[separator[place - 1]], place = 0, place - 1
        if place > 0:
            chain.states[separator[place - 1]] += 1


@kernel
def _draw(state: tuple[_Tables, _Chain], run: Run, weights: Array) -> None:
    t, chain = state
    while True:
        sweep, colour, task = next_task(run, chain.bounds.shape[1])
        if sweep < 0:
            return
        layer, counter = (run.first + sweep) % len(chain.bounds), (run.first + sweep) * len(chain.states)
        first, stop = chain.bounds[layer, colour, task], chain.bounds[layer, colour, task + 1]
        for at in range(stop - 1, first - 1 if len(chain.messages) else stop, -1):
            _send(t, chain, layer, t.layers.order[layer, at], weights)
        for at in range(first, stop):
            variable = t.layers.order[layer, at]
            total, chosen = _weigh(t, chain, layer, variable, weights)[1], 0
            left = uniform(chain.key, counter + int(variable)) * total
            for value in range(t.flat.sizes[variable]):
                chain.tally[t.flat.state_at[variable] + value] += weights[value] / total
                chosen = value if left >= 0.0 and weights[value] > 0.0 else chosen
                left -= weights[value]
            _take(chain, chain.row[sweep], variable, chosen)
        finish_task(run)
