"""Blocked, chromatic Gibbs sampling (Geman and Geman 1984; Gonzalez, Low, Gretton and Guestrin 2011).

A sweep updates the blocks one colour at a time. Each block is sampled exactly, by eliminating its variables and
sampling them in the reverse order, so a sweep costs the entries of the blocks' cliques. A variable's random number
depends only on the chain, the sweep and the variable, so results do not depend on the number of threads.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.graphs.strides import strides
from pgmlang.kernels.hashing.splitmix import uniform
from pgmlang.kernels.mcmc.blocks import Blocks, Layers
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.runtime.parallel import Run, finish_task, next_task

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
    """A binary pairwise model: a variable's log-odds are its bias plus its couplings to neighbours in state 1."""

    state_at: Array
    order: Array
    edge_at: Array
    neighbour: Array
    coupling: Array
    bias: Array


def _spins(flat: Flat, links: Adjacency, order: Array) -> _Spins:
    neither, second, first, both = (flat.weight * flat.tables[flat.table_at + at] for at in range(4))
    unary_odds = flat.unary[flat.state_at[1:] - 1] - flat.unary[flat.state_at[:-1]]
    bias = unary_odds + np.bincount(
        flat.scope, np.stack([first - neither, second - neither], axis=1).ravel(), len(unary_odds)
    )
    coupling = (both - first - second + neither)[links.edges >> 1]
    neighbour = flat.scope[links.edges ^ 1].view(np.uint32)
    return _Spins(flat.state_at, order, links.edge_at, neighbour, coupling, np.where(flat.sizes == 2, bias, -np.inf))


def _bounds(blocks: Blocks, tasks: int) -> Array:
    """Return bounds that split each colour into tasks of about equal work, without splitting a block."""
    bounds = []
    for order, width, colours, work in zip(blocks.layers.order, blocks.layers.width, *blocks[1:3], strict=True):
        starts = np.append(np.flatnonzero(width[order] == 0), len(order))
        before = np.append(0.0, np.cumsum(work))
        ends = before[np.searchsorted(colours, np.arange(blocks.colours.max(initial=0) + 2))]
        cuts = np.linspace(ends[:-1], ends[1:], tasks + 1, axis=1)
        bounds.append(starts[np.searchsorted(before[starts], cuts - 0.5)])
    return np.ascontiguousarray(bounds)


class Chains:
    """Several Gibbs chains on one graph.

    `states` is [chains, variables], and must break no constraint. `advance` records the `watched` variables.
    """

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
        tasks = min(parallel.task_count(one / colours), max(1, parallel.thread_count() // len(states)))
        self._bounds = _bounds(blocks, tasks)
        self.rescore(flat)

    def rescore(self, flat: Flat) -> None:
        """Replace the scores and keep the chains' states. The new scores must have the same zeros."""
        layers, self._largest = self._blocks.layers, flat.sizes.max(initial=0)
        self._model = (
            _spins(flat, self._links, layers.order[0])
            if self._binary
            else _Tables(flat, self._links, self._stride, layers)
        )

    def advance(self, kept: Array) -> Array:
        """Run a sweep for each entry of the mask `kept`, and return the samples as [chains, kept sweeps, watched]."""
        rows, nanoseconds = np.where(kept, np.cumsum(kept) - 1, -1), len(kept) * self.nanoseconds
        trace = np.empty((len(self.states), np.count_nonzero(kept), self._watched), np.int32)

        def run(at: int) -> None:
            arrays = self.states[at], self.tally[at], self._messages[at], rows, self._column, trace[at]
            batch = parallel.new_run(self.sweeps, len(kept), self._bounds.shape[2] - 1, 0.0, 0.0)
            state = self._model, _Chain(self._keys[at], self._bounds, *arrays)
            parallel.together(
                _sweep_binary if self._binary else _sweep_blocks,
                state,
                batch,
                lambda: np.empty(self._largest),
                nanoseconds,
            )

        parallel.share(run, len(self.states), nanoseconds)
        self.sweeps += len(kept)
        return trace


@helper
def _set_state(chain: _Chain, row: int, variable: int, state: int) -> None:
    chain.states[variable] = state
    if row >= 0 and chain.column[variable] >= 0:
        chain.trace[row, chain.column[variable]] = state


@kernel
def _sweep_binary(state: tuple[_Spins, _Chain], run: Run, _: Array) -> None:
    """Run single-site Gibbs sweeps on a binary pairwise model."""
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
            _set_state(chain, row, variable, int(uniform(chain.key, counter + int(variable)) < second))
        finish_task(run)


@helper
def _conditional(t: _Tables, chain: _Chain, layer: int, variable: int, weights: Array) -> tuple[float, float]:
    """Put the variable's unnormalised distribution, given its separator and the other blocks, in `weights`.

    Returns the log of the scale that was divided out, and the sum of the weights.
    """
    flat, links, layers, states, size = t.flat, t.links, t.layers, chain.states, t.flat.sizes[variable]
    for state in range(size):
        weights[state] = flat.unary[flat.state_at[variable] + state]
    for link in range(links.edge_at[variable], links.edge_at[variable + 1]):
        variable_edge = links.edges[link]
        if layers.owns[layer, variable_edge]:
            factor = links.factor[variable_edge]
            at = flat.table_at[factor] - t.stride[variable_edge] * states[variable]
            for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
                at += t.stride[np.uint64(edge)] * states[np.uint64(flat.scope[np.uint64(edge)])]
            for state in range(size):
                weights[state] += flat.weight[factor] * flat.tables[np.uint64(at + state * t.stride[variable_edge])]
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
def _eliminate(t: _Tables, chain: _Chain, layer: int, variable: int, weights: Array) -> None:
    """Compute the variable's message to its separator.

    The separator is about to be resampled, so its states can serve as the index that runs over the message.
    """
    separator, at = t.layers.separator[layer, variable], t.layers.message_at[layer, variable]
    place = width = t.layers.width[layer, variable]
    for other in separator[:width]:
        chain.states[other] = 0
    while place > 0:
        peak, total = _conditional(t, chain, layer, variable, weights)
        chain.messages[at] = peak + np.log(total) if total != 1.0 and peak > -np.inf else peak
        at, place = at + 1, width
        while place > 0 and chain.states[separator[place - 1]] == t.flat.sizes[separator[place - 1]] - 1:
            chain.states[separator[place - 1]], place = 0, place - 1
        if place > 0:
            chain.states[separator[place - 1]] += 1


@kernel
def _sweep_blocks(state: tuple[_Tables, _Chain], run: Run, weights: Array) -> None:
    """Run blocked Gibbs sweeps on any tables."""
    t, chain = state
    while True:
        sweep, colour, task = next_task(run, chain.bounds.shape[1])
        if sweep < 0:
            return
        layer, counter = (run.first + sweep) % len(chain.bounds), (run.first + sweep) * len(chain.states)
        first, stop = chain.bounds[layer, colour, task], chain.bounds[layer, colour, task + 1]
        for at in range(stop - 1, first - 1 if len(chain.messages) else stop, -1):
            _eliminate(t, chain, layer, t.layers.order[layer, at], weights)
        for at in range(first, stop):
            variable = t.layers.order[layer, at]
            total, chosen = _conditional(t, chain, layer, variable, weights)[1], 0
            left = uniform(chain.key, counter + int(variable)) * total
            for value in range(t.flat.sizes[variable]):
                chain.tally[t.flat.state_at[variable] + value] += weights[value] / total
                chosen = value if left >= 0.0 and weights[value] > 0.0 else chosen
                left -= weights[value]
            _set_state(chain, chain.row[sweep], variable, chosen)
        finish_task(run)
