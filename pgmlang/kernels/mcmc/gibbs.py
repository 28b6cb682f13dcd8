"""Blocked, chromatic Gibbs sampling (Geman and Geman 1984; Gonzalez, Low, Gretton and Guestrin 2011).

A sweep updates the blocks one colour at a time. Each block is sampled exactly, by eliminating its variables and
sampling them in the reverse order, so a sweep costs the entries of the blocks' cliques. A variable's random number
depends only on the chain, the sweep and the variable, so results do not depend on the number of threads.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.graphs.strides import spreads, strides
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
    links: Adjacency  # without the couplings
    stride: Array
    layers: Layers


class _Spins(NamedTuple):
    """The *couplings*: pairs of two-state variables that are in different blocks, with no zero in their table.

    They add to a variable's log-odds its bias, and its strengths to the neighbours that are in state 1.
    """

    state_at: Array
    order: Array
    plain: Array  # [variables]: whether it has two states and no other factors. Its bias then has its unary scores too
    edge_at: Array
    neighbour: Array
    strength: Array
    bias: Array


def _couplings(flat: Flat, layers: Layers) -> Array:
    """Return a mark on the factors that are couplings."""
    first = flat.scope_at[:-1]
    free = (flat.sizes[flat.scope] == 2) & layers.owns.all(axis=0)
    return np.asarray((np.diff(flat.scope_at) == 2) & free[first] & free[flat.scope_at[1:] - 1] & ~spreads(flat)[1])


def _with_only(links: Adjacency, factors: Array) -> Adjacency:
    """Return the edges of the marked factors."""
    if factors.all():
        return links
    kept = factors[links.factor][links.edges]
    return links._replace(edge_at=offsets(kept)[links.edge_at], edges=links.edges[kept])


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
        self._blocks, self._keys, self._watched = blocks, keys.tolist(), len(watched)
        self._messages, self._column = np.empty((len(states), blocks.room)), np.full(len(flat.sizes), -1, np.int32)
        self._column[watched] = np.arange(len(watched))
        coupled = _couplings(flat, blocks.layers)
        self._coupled, self._others = _with_only(links, coupled), _with_only(links, ~coupled)
        self._plain = (flat.sizes <= 2) & (np.diff(self._others.edge_at) == 0)
        self._stride = None if self._plain.all() else strides(flat)
        factors = links.factor[self._coupled.edges]
        self._is_first = self._coupled.edges == flat.scope_at[factors]
        self._neighbour = flat.scope[flat.scope_at[factors] + self._is_first].view(np.uint32)
        work = np.where(self._plain[blocks.layers.order], 12.0, blocks.work)
        one = float(work.sum(axis=1).mean()) + len(self._neighbour)
        colours = blocks.colours.max(initial=0) + 1
        self.nanoseconds = len(states) * (one + 30.0 * colours)  # of a sweep of every chain
        self.at_once = int(np.clip(_NANOSECONDS_PER_CALL / self.nanoseconds, 1, 10_000))  # sweeps
        tasks = min(parallel.task_count(one / colours), max(1, parallel.thread_count() // len(states)))
        self._bounds = _bounds(blocks, tasks)
        self.rescore(flat)

    def rescore(self, flat: Flat) -> None:
        """Replace the scores and keep the chains' states. The new scores must have the same zeros."""
        layers, links, self._largest = self._blocks.layers, self._coupled, flat.sizes.max(initial=0)
        factors, owners = links.factor[links.edges], flat.scope[links.edges]
        at, weight = flat.table_at[factors], flat.weight[factors]
        neither, own, both = flat.tables[at], flat.tables[at + 1 + self._is_first], flat.tables[at + 3]
        strength = weight * ((both - flat.tables[at + 2 - self._is_first]) - (own - neither))
        with np.errstate(invalid="ignore"):
            odds = np.where(
                flat.sizes == 2, flat.unary[flat.state_at[1:] - 1] - flat.unary[flat.state_at[:-1]], -np.inf
            )
        bias = np.where(self._plain, odds, 0.0) + np.bincount(owners, weight * (own - neither), len(odds))
        spins = _Spins(flat.state_at, layers.order, self._plain, links.edge_at, self._neighbour, strength, bias)
        self._model = spins, None if self._stride is None else _Tables(flat, self._others, self._stride, layers)

    def advance(self, kept: Array) -> Array:
        """Run a sweep for each entry of the mask `kept`, and return the samples as [chains, kept sweeps, watched]."""
        rows, nanoseconds = np.where(kept, np.cumsum(kept) - 1, -1), len(kept) * self.nanoseconds
        trace = np.empty((len(self.states), np.count_nonzero(kept), self._watched), np.int32)

        def run(at: int) -> None:
            arrays = self.states[at], self.tally[at], self._messages[at], rows, self._column, trace[at]
            batch = parallel.new_run(self.sweeps, len(kept), self._bounds.shape[2] - 1, 0.0, 0.0)
            state = *self._model, _Chain(self._keys[at], self._bounds, *arrays)
            parallel.together(_sweep, state, batch, lambda: np.empty(self._largest), nanoseconds)

        parallel.share(run, len(self.states), nanoseconds)
        self.sweeps += len(kept)
        return trace


@helper
def _set_state(chain: _Chain, row: int, variable: int, state: int) -> None:
    chain.states[variable] = state
    if row >= 0 and chain.column[variable] >= 0:
        chain.trace[row, chain.column[variable]] = state


@helper
def _odds(spins: _Spins, chain: _Chain, variable: int) -> float:
    odds: float = spins.bias[variable]
    for link in range(spins.edge_at[variable], spins.edge_at[variable + 1]):
        odds += spins.strength[np.uint64(link)] * chain.states[spins.neighbour[np.uint64(link)]]
    return odds


@helper
def _conditional(
    spins: _Spins, t: _Tables, chain: _Chain, layer: int, variable: int, weights: Array
) -> tuple[float, float]:
    """Put the variable's unnormalised distribution, given its separator and the other blocks, in `weights`.

    Returns the log of the scale that was divided out, and the sum of the weights.
    """
    flat, links, layers, states, size = t.flat, t.links, t.layers, chain.states, t.flat.sizes[variable]
    for state in range(size):
        weights[state] = flat.unary[flat.state_at[variable] + state]
    if size == 2:
        weights[1] += _odds(spins, chain, variable)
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
def _eliminate(spins: _Spins, t: _Tables, chain: _Chain, layer: int, variable: int, weights: Array) -> None:
    """Compute the variable's message to its separator.

    The separator is about to be resampled, so its states can serve as the index that runs over the message.
    """
    separator, at = t.layers.separator[layer, variable], t.layers.message_at[layer, variable]
    place = width = t.layers.width[layer, variable]
    for other in separator[:width]:
        chain.states[other] = 0
    while place > 0:
        peak, total = _conditional(spins, t, chain, layer, variable, weights)
        chain.messages[at] = peak + np.log(total) if total != 1.0 and peak > -np.inf else peak
        at, place = at + 1, width
        while place > 0 and chain.states[separator[place - 1]] == t.flat.sizes[separator[place - 1]] - 1:
            chain.states[separator[place - 1]], place = 0, place - 1
        if place > 0:
            chain.states[separator[place - 1]] += 1


@helper
def _draw(
    spins: _Spins, t: _Tables | None, chain: _Chain, layer: int, variable: int, luck: float, weights: Array
) -> int:
    """Return a state for the variable, given a uniform number, and add its distribution to the tally."""
    start = spins.state_at[variable]
    if t is not None and not spins.plain[variable]:
        total, chosen = _conditional(spins, t, chain, layer, variable, weights)[1], 0
        left = luck * total
        for value in range(t.flat.sizes[variable]):
            chain.tally[start + value] += weights[value] / total
            chosen = value if left >= 0.0 and weights[value] > 0.0 else chosen
            left -= weights[value]
        return chosen
    second = 1.0 / (1.0 + np.exp(-_odds(spins, chain, variable)))
    chain.tally[np.uint64(start)] += 1.0 - second
    chain.tally[np.uint64(spins.state_at[variable + 1] - 1)] += second
    return int(luck < second)


@helper
def _update(
    spins: _Spins, t: _Tables | None, chain: _Chain, sweep: int, row: int, first: int, stop: int, weights: Array
) -> None:
    """Resample the blocks that lie between two places in the order."""
    layer, counter = sweep % len(chain.bounds), sweep * len(chain.states)
    order = spins.order[layer]
    if t is not None:
        for at in range(stop - 1, first - 1 if len(chain.messages) else stop, -1):
            _eliminate(spins, t, chain, layer, order[at], weights)
    for at in range(first, stop):
        variable = order[np.uint64(at)]
        state = _draw(spins, t, chain, layer, variable, uniform(chain.key, counter + int(variable)), weights)
        _set_state(chain, row, variable, state)


@kernel
def _sweep(state: tuple[_Spins, _Tables | None, _Chain], run: Run, weights: Array) -> None:
    """Run sweeps. The tables are None if every variable is plain, and numba then compiles only that case."""
    spins, t, chain = state
    while True:
        sweep, colour, task = next_task(run, chain.bounds.shape[1])
        if sweep < 0:
            return
        bounds = chain.bounds[(run.first + sweep) % len(chain.bounds), colour]
        _update(spins, t, chain, run.first + sweep, chain.row[sweep], bounds[task], bounds[task + 1], weights)
        finish_task(run)
