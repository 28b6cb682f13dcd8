"""The passes of sequential tree-reweighted message passing, TRW-S (Kolmogorov 2006), in float64.

Each edge has a *slot*. When a pass reaches a variable, each factor with an earlier variable puts its message there. The
variable then gives a share of its belief to each factor with a later variable, and leaves in the slot the cavity: that
share less the message. A pairwise factor needs only one slot at a time, so its two edges share one.

Messages only reparameterise the model. After a pass the maximum of every factor is 0, so the sum of the maxima taken
out of the beliefs is an upper bound on the score of any assignment.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pgmlang.base import limits
from pgmlang.graph.arrays import Array, offsets, ranges
from pgmlang.graph.flat import Flat
from pgmlang.graph.groups import FactorGroup, Kind
from pgmlang.kernels.graphs.adjacency import Adjacency, breadth_first
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.simd.rows import load_row, plus_scaled, store_row
from pgmlang.kernels.trws.messages import (
    LANES,
    LARGER,
    TABLE,
    by_distance,
    by_entries,
    by_table,
    row_larger,
    row_of,
    row_peak,
    rules_of,
    take_cavity,
)

_EARLIER, _LATER = 1, 2  # an edge's factor holds a variable that comes before, or after, the edge's variable
_BATCH_NANOSECONDS = 1e8  # between batches, Python sees Ctrl-C and the clock


class _State(NamedTuple):
    rule: Array  # [factors]
    role: Array  # [edges]
    slot_at: Array  # [edges], into `slots`
    slots: Array
    share: Array  # [2, variables], for a pass forwards and one backwards
    belief_at: Array  # [variables + 1], into the next two
    unary: Array
    beliefs: Array
    scratch: Array
    states: Array


class Sweep(NamedTuple):
    bound: float
    terms: float  # the size of the terms that were added up to the bound
    states: Array
    score: float


def _padded(sizes: Array) -> Array:
    return np.asarray(sizes + (LANES - 1) & -LANES)


def _work(group: FactorGroup) -> float:
    """Return the estimated nanoseconds that a sweep spends on each edge of the group."""
    if group.kind in (Kind.POTTS, Kind.TRUNCATED_LINEAR):
        return 40.0 + (2.0 if rules_of(group.take(slice(1)))[0] >= 0 else 6.0) * group.shape[0]
    return 40.0 + 3.0 * sum(group.shape) + (0.2 if group.arity == 2 else 8.0) * group.entries


def sweep_nanoseconds(flat: Flat, groups: list[FactorGroup]) -> float:
    return 2.0 * len(flat.unary) + sum(_work(group) * group.count * group.arity for group in groups)


def bytes_needed(flat: Flat, groups: list[FactorGroup]) -> float:
    slots = sum(g.count * (max(g.shape) + LANES if g.arity == 2 else sum(g.shape) + LANES * g.arity) for g in groups)
    tables = len(flat.tables) if (flat.sizes % LANES).any() else 0
    return 8.0 * (slots + tables + 3 * len(flat.unary) + 12 * len(flat.sizes) + 4 * len(flat.scope))


def _roles(flat: Flat, order: Array) -> Array:
    """Return, for each edge, the flags `_EARLIER` and `_LATER` under this order."""
    if len(flat.scope) == 0:
        return np.empty(0, np.int8)
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    rank, arities = rank[flat.scope], np.diff(flat.scope_at)
    first, last = (np.repeat(end.reduceat(rank, flat.scope_at[:-1]), arities) for end in (np.minimum, np.maximum))
    return np.asarray(np.int8(_EARLIER) * (first < rank) + np.int8(_LATER) * (rank < last))


def _slots(groups: list[FactorGroup]) -> tuple[Array, int]:
    """Return where each edge's slot starts, and the total length of the slots."""
    parts, used = [np.empty(0, np.int64)], 0
    for group in groups:
        widths = _padded(np.array(group.shape))
        within, each = (
            (np.zeros(2, np.int64), widths.max()) if group.arity == 2 else (offsets(widths)[:-1], sum(widths))
        )
        parts.append((used + each * np.arange(group.count)[:, None] + within).ravel())
        used += int(each) * group.count
    return np.concatenate(parts), used


class Passes:
    """The messages of TRW-S on one graph.

    Variables are visited by number, which keeps a grid in the cache. If that order would start in several places, it is
    replaced by breadth-first order.
    """

    def __init__(self, flat: Flat, links: Adjacency, groups: list[FactorGroup]) -> None:
        count, degree = len(flat.sizes), np.diff(links.edge_at)
        order = np.arange(count)
        role = _roles(flat, order)
        if np.count_nonzero(np.bincount(flat.scope[role & _EARLIER > 0], minlength=count)[degree > 0] == 0) > 1:
            order = breadth_first(flat, links, order)
            role = _roles(flat, order)
        given = np.array([np.bincount(flat.scope[role & bit > 0], minlength=count) for bit in (_LATER, _EARLIER)])
        belief_at, unary = offsets(_padded(flat.sizes)), flat.unary
        self._real: Array | slice = slice(None)
        if belief_at[-1] > len(unary):
            self._real, unary = ranges(belief_at[:-1], flat.sizes), np.full(belief_at[-1], -np.inf)
            unary[self._real] = flat.unary
            flat = flat._replace(tables=np.append(flat.tables, np.zeros(LANES)))  # a row is read with its padding
        slot_at, slots = _slots(groups)
        self._flat, self._links = flat, links._replace(edges=links.edges.view(np.uint32))
        self._state = _State(
            np.concatenate([np.empty(0, np.int8), *map(rules_of, groups)]),
            role,
            slot_at,
            parallel.aligned(2 * slots).view(float),
            1 / np.maximum(np.maximum(given, degree - given), 1),
            belief_at,
            unary,
            parallel.aligned(2 * len(unary)).view(float),
            np.full(flat.sizes.max(initial=0) + 3 * LANES, -np.inf),
            np.zeros(limits.ARITY, np.int64),
        )
        nanoseconds = sweep_nanoseconds(flat, groups)
        self._steps = nanoseconds / 2
        self._batches = np.array_split(order.astype(np.uint32), 1 + int(min(nanoseconds / _BATCH_NANOSECONDS, count)))

    def sweep(self, late: Callable[[], bool]) -> Sweep | None:
        """Run a forward pass, a backward pass and a decoding pass. Return None if `late` stopped it."""
        shared, sums = (self._flat, self._links, self._state), np.zeros((2, 2))
        for backwards in (0, 1):
            for batch in self._batches[:: -1 if backwards else 1]:
                if late():
                    return None
                sums[backwards] += _send.sized(self._steps)(*shared, batch, backwards)
        chosen = np.full(len(self._flat.sizes), -1)
        score = sum(_decode.sized(self._steps)(*shared, batch, chosen) for batch in self._batches)
        return Sweep(float(sums[1, 0]), float(sums[1, 1]), chosen, float(score))

    def beliefs(self) -> Array:
        """Return the beliefs, laid out as `Flat.unary`."""
        return self._state.beliefs[self._real]


@kernel
def _send(flat: Flat, links: Adjacency, s: _State, batch: Array, backwards: int) -> tuple[float, float]:
    """Pass messages over a batch of variables. Return its part of the bound, and the sum of its terms' magnitudes."""
    behind, ahead = (_LATER, _EARLIER) if backwards else (_EARLIER, _LATER)
    bound = terms = 0.0
    for count in range(len(batch)):
        variable = batch[np.uint64(len(batch) - 1 - count if backwards else count)]
        size, belief_at = flat.sizes[variable], s.belief_at[variable]
        first, stop = np.uint64(links.edge_at[variable]), np.uint64(links.edge_at[variable + 1])
        for at in range(first, stop):
            edge = links.edges[at]
            if s.role[edge] & behind:
                factor = np.uint32(links.factor[edge])
                rule, slot = s.rule[factor], s.slot_at[edge]
                if rule == LARGER:
                    by_entries(flat, factor, edge, s.slots, s.slot_at, s.states)
                elif rule == TABLE:
                    side = edge - flat.scope_at[factor]
                    other = flat.sizes[np.uint32(flat.scope[np.uint64(edge + 1 - 2 * side)])]
                    take_cavity(s.slots, slot, other, s.scratch)
                    by_table(flat, factor, side, size, other, s.scratch, s.slots, slot)
                else:
                    peak = take_cavity(s.slots, slot, size, s.scratch)
                    by_distance(flat, factor, rule, size, s.scratch, peak, s.slots, slot)
        peaks = row_of(-np.inf)
        for lane in range(0, size, LANES):
            belief = load_row(s.unary, belief_at + lane, LANES)
            for at in range(first, stop):
                belief = plus_scaled(belief, load_row(s.slots, s.slot_at[links.edges[at]] + lane, LANES), 1.0)
            store_row(s.beliefs, belief_at + lane, belief)
            peaks = row_larger(belief, peaks)
        peak, share = row_peak(peaks), s.share[np.uint64(backwards), variable]
        bound, terms = bound + peak, terms + abs(peak)
        for at in range(first, stop):
            edge = links.edges[at]
            slot = s.slot_at[edge]
            for lane in range(0, size if s.role[edge] & ahead else 0, LANES):
                given = plus_scaled(row_of(-share * peak), load_row(s.beliefs, belief_at + lane, LANES), share)
                cavity = plus_scaled(given, load_row(s.slots, slot + lane, LANES), -1.0)
                store_row(s.slots, slot + lane, row_larger(cavity, row_of(-np.inf)))  # −∞ less −∞ is −∞
    return bound, terms


@kernel
def _decode(flat: Flat, links: Adjacency, s: _State, batch: Array, chosen: Array) -> float:
    """Assign each variable given those before it (the rest are -1 in `chosen`), and return the batch's score."""
    total = 0.0
    for variable in batch:
        size, belief_at = flat.sizes[variable], s.belief_at[variable]
        first, stop = np.uint64(links.edge_at[variable]), np.uint64(links.edge_at[variable + 1])
        for lane in range(0, size, LANES):
            store_row(s.scratch, LANES + lane, load_row(s.unary, belief_at + lane, LANES))
        for at in range(first, stop):
            edge = links.edges[at]
            factor, source, start, weight = np.uint32(links.factor[edge]), s.slots, s.slot_at[edge], 1.0
            if s.role[edge] & _EARLIER:
                if s.rule[factor] == LARGER:
                    _add_conditioned(flat, s, factor, edge, chosen)
                    continue
                side, source, weight = edge - flat.scope_at[factor], flat.tables, flat.weight[factor]
                other = np.uint32(flat.scope[np.uint64(edge + 1 - 2 * side)])
                if s.rule[factor] == TABLE and not side:  # a column; the other rules' tables are symmetric
                    for state in range(size):
                        entry = flat.table_at[factor] + state * flat.sizes[other] + chosen[other]
                        s.scratch[np.uint64(LANES + state)] += weight * source[np.uint64(entry)]
                    continue
                start = flat.table_at[factor] + chosen[other] * size
            for lane in range(0, size, LANES):
                scores = load_row(s.scratch, LANES + lane, LANES)
                store_row(s.scratch, LANES + lane, plus_scaled(scores, load_row(source, start + lane, LANES), weight))
        best, peak = 0, -np.inf
        for state in range(size):
            if s.scratch[np.uint64(LANES + state)] > peak:
                best, peak = state, s.scratch[np.uint64(LANES + state)]
        for state in range(size if peak == -np.inf else 0):  # a constraint is broken whichever it takes
            best = state if s.beliefs[belief_at + state] > s.beliefs[belief_at + best] else best
        chosen[variable] = best
        total += s.unary[np.uint64(belief_at + best)]
        for at in range(first, stop):
            if not s.role[links.edges[at]] & _LATER:
                factor, entry = np.uint32(links.factor[links.edges[at]]), 0
                for edge in range(np.uint64(flat.scope_at[factor]), np.uint64(flat.scope_at[factor + 1])):
                    entry = entry * flat.sizes[np.uint32(flat.scope[edge])] + chosen[np.uint32(flat.scope[edge])]
                total += flat.weight[factor] * flat.tables[np.uint64(flat.table_at[factor] + entry)]
    return total


@helper
def _add_conditioned(flat: Flat, s: _State, factor: Any, target: Any, chosen: Array) -> None:
    """Add to the scratch a higher-order factor's message along `target`, conditioned on the assigned variables."""
    first, stop = flat.scope_at[factor], flat.scope_at[factor + 1]
    open_entries = 1
    for edge in range(first, stop):
        open_entries *= flat.sizes[flat.scope[edge]] if chosen[flat.scope[edge]] < 0 and edge != target else 1
    for state in range(flat.sizes[flat.scope[target]]):
        best = -np.inf
        for number in range(open_entries):
            left, entry, rest = number, 0, 0.0
            for edge in range(first, stop):
                size, taken = flat.sizes[flat.scope[edge]], state if edge == target else chosen[flat.scope[edge]]
                if taken < 0:
                    left, taken = divmod(left, size)
                    rest += s.slots[s.slot_at[edge] + taken]
                entry = entry * size + taken
            best = max(best, rest + flat.weight[factor] * flat.tables[flat.table_at[factor] + entry])
        s.scratch[LANES + state] += best
