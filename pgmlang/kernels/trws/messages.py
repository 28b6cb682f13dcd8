"""Max-product messages in float64 for each kind of factor, with any numbers of states.

A vector over a variable's states is padded to a multiple of `LANES`. The padding of a cavity is −∞, and that of a
message may be anything.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.graph.groups import FactorGroup, Kind
from pgmlang.kernels.graphs.tables import advance, entry_count
from pgmlang.kernels.runtime.jit import helper, replaced_by
from pgmlang.kernels.simd.rows import load_row, plus_scaled, store_row

LANES = 4
LINEAR, REPEL, TABLE, LARGER = range(-4, 0)  # any other rule is the reach of a band, which is at most `LANES`

_INTRINSICS = "pgmlang.kernels.simd.max_row_intrinsics"


def rules_of(group: FactorGroup) -> Array:
    """Return the message rule of each factor of the group, as int8."""
    rule: Any = TABLE if group.arity == 2 else LARGER
    if group.kind in (Kind.POTTS, Kind.TRUNCATED_LINEAR):
        drop = group.tables[0, 0, 0] - group.tables[0, 0]
        if group.kind == Kind.POTTS:
            rule = np.where(drop[1] * (1.0 if group.weights is None else group.weights) >= 0, 0, REPEL)
        else:
            reach = math.ceil(drop[-1] / drop[1]) - 1
            rule = reach if reach <= LANES else LINEAR
    return np.full(group.count, rule, np.int8)


@replaced_by(_INTRINSICS)
def row_of(value: float) -> Array:
    return np.full(LANES, value)


@replaced_by(_INTRINSICS)
def row_larger(a: Array, b: Array) -> Array:
    """Return the element-wise maximum, or `b` where `a` is NaN."""
    return np.where(a > b, a, b)


@replaced_by(_INTRINSICS)
def row_peak(row: Array) -> float:
    return float(row.max())


@helper
def take_cavity(slots: Array, at: int, size: int, cavity: Array) -> float:
    """Copy a slot to `cavity[LANES:]`, with a margin of −∞ on both sides, and return its maximum."""
    peaks = row_of(-np.inf)
    for lane in range(0, size, LANES):
        scores = load_row(slots, at + lane, LANES)
        store_row(cavity, LANES + lane, scores)
        peaks = row_larger(scores, peaks)
    store_row(cavity, LANES + (size + LANES - 1 & -LANES), row_of(-np.inf))
    return row_peak(peaks)


@helper
def by_distance(flat: Flat, factor: Any, rule: int, size: int, cavity: Array, peak: float, out: Array, at: int) -> None:
    """Write the message of a Potts or truncated-linear factor to `out`, in time linear in the states."""
    start, weight = np.uint64(flat.table_at[factor]), flat.weight[factor]
    same, far = weight * flat.tables[start], weight * flat.tables[np.uint64(flat.table_at[factor] + size - 1)]
    step = weight * flat.tables[start + np.uint64(1)] - same
    if rule >= 0:
        for lane in range(0, size, LANES):
            unmoved = plus_scaled(row_of(same), load_row(cavity, LANES + lane, LANES), 1.0)
            best = row_larger(unmoved, row_of(peak + far))
            for distance in range(1, rule + 1):
                below, above = LANES + lane - distance, LANES + lane + distance
                near = row_larger(load_row(cavity, below, LANES), load_row(cavity, above, LANES))
                best = row_larger(plus_scaled(row_of(max(same + distance * step, far)), near, 1.0), best)
            store_row(out, at + lane, best)
    elif rule == LINEAR:  # a recursion from each end (Felzenszwalb and Huttenlocher 2006)
        rising = falling = -np.inf
        for state in range(size):
            rising = max(rising + step, cavity[np.uint64(LANES + state)])
            out[np.uint64(at + state)] = max(rising + same, peak + far)
        for state in range(size - 1, -1, -1):
            falling = max(falling + step, cavity[np.uint64(LANES + state)])
            out[np.uint64(at + state)] = max(falling + same, out[np.uint64(at + state)])
    else:  # each state meets the best of the others
        favourite, runner_up = -1, -np.inf
        for state in range(size):
            score = cavity[np.uint64(LANES + state)]
            out[np.uint64(at + state)] = peak + far
            if score == peak and favourite < 0:
                favourite = state
            else:
                runner_up = max(runner_up, score)
        out[np.uint64(at + favourite)] = max(peak + same, runner_up + far)


@helper
def by_table(flat: Flat, factor: Any, side: Any, size: int, other: int, cavity: Array, out: Array, at: int) -> None:
    """Write a pairwise table's message to its variable at `side`, which has `size` states; the sender has `other`."""
    start, weight = flat.table_at[factor], flat.weight[factor]
    if side:
        for lane in range(0, size, LANES):
            best = row_of(-np.inf)
            for state in range(other):
                row = load_row(flat.tables, start + state * size + lane, LANES)
                best = row_larger(plus_scaled(row_of(cavity[np.uint64(LANES + state)]), row, weight), best)
            store_row(out, at + lane, best)
    else:
        for state in range(size):
            best = row_of(-np.inf)
            for lane in range(0, other, LANES):
                row = load_row(flat.tables, start + state * other + lane, LANES)
                best = row_larger(plus_scaled(load_row(cavity, LANES + lane, LANES), row, weight), best)
            out[np.uint64(at + state)] = row_peak(best)


@helper
def by_entries(flat: Flat, factor: Any, target: Any, slots: Array, slot_at: Array, states: Array) -> None:
    """Set the slot of the edge `target` to the message of a factor of any arity, from its other slots' cavities."""
    first, last = flat.scope_at[factor], flat.scope_at[factor + 1] - 1
    start, size, weight = flat.table_at[factor], flat.sizes[flat.scope[last]], flat.weight[factor]
    out, inner = slot_at[target], slot_at[last]
    for state in range(flat.sizes[flat.scope[target]]):
        slots[out + state] = -np.inf
    for row in range(start, start + entry_count(flat, factor), size):
        rest = 0.0
        for edge in range(first, last):
            rest += 0.0 if edge == target else slots[np.uint64(slot_at[edge] + states[np.uint64(edge - first)])]
        for state in range(size if rest > -np.inf else 0):
            to = np.uint64(out + (state if target == last else states[np.uint64(target - first)]))
            score = rest + weight * flat.tables[np.uint64(row + state)]
            slots[to] = max(slots[to], score if target == last else score + slots[np.uint64(inner + state)])
        advance(flat, first, last - first, states)
