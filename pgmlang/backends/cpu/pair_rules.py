"""How each kind of pairwise factor turns a cavity into a message, in vector code across the states.

A message is `WIDTH` floats, or any multiple of `LANES` if `WIDTH` is 0. For sum-product the cavity is plain numbers
that add up to 1, and 0 past the last state. For max-product it is logs whose largest is 0, and −∞ there. Tables are
scaled so that their largest entry is 1, or 0. Past the last state, a message may be anything but a zero.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pgmlang.backends.cpu.intrinsics import fma, if_less, lane_max, lane_sum, larger, load, splat, store
from pgmlang.backends.cpu.jit import helper
from pgmlang.backends.cpu.vector_math import vector_exp
from pgmlang.ir.arrays import Array

# Set for each compiled variant
LANES, WIDTH, MAXIMISE = 8, 0, 0
HAS_BAND = HAS_WIDE = HAS_REPEL = HAS_TABLE = HAS_SCALED = 0

BAND, WIDE, REPEL, TABLE, SCALED = range(5)
WIDEST_BAND = 16  # beyond this reach, a scalar recursion beats shifted vectors; a cavity has this margin on both sides

Vector = Any


class Rules(NamedTuple):
    """An entry for each factor."""

    rule: Array  # int8
    where: Array  # TABLE, SCALED: the start of its two tables, one for each direction. BAND, WIDE: its reach
    step: Array  # BAND, WIDE: the factor for each step of distance. REPEL: for agreeing. SCALED: the weight
    floor: Array  # BAND, WIDE: the factor beyond the reach. SCALED: minus the highest score
    tables: Array  # each [source state, width]
    size: int
    width: int


@helper
def width_of(rules: Rules) -> int:
    return WIDTH if WIDTH else rules.width


@helper
def plus(a: Vector, b: Vector) -> Vector:
    return larger(a, b) if MAXIMISE else a + b


@helper
def add_product(total: Vector, a: Vector, b: Vector) -> Vector:
    return larger(a + b, total) if MAXIMISE else fma(a, b, total)


@helper
def zeros() -> Vector:
    return splat(-np.inf if MAXIMISE else 0.0, LANES)


@helper
def sum_of(values: Array, at: int, width: int) -> Any:
    total = load(values, at, LANES)
    for lane in range(LANES, width, LANES):
        total += load(values, at + lane, LANES)
    return lane_sum(total)


@helper
def largest_of(values: Array, at: int, width: int) -> Any:
    peaks = load(values, at, LANES)
    for lane in range(LANES, width, LANES):
        peaks = larger(load(values, at + lane, LANES), peaks)
    return lane_max(peaks)


@helper
def _band(rules: Rules, factor: Any, scratch: Array, at: int, out: int) -> None:
    """Potts (reach 0) and truncated linear: everything at the floor, and the states within reach above it."""
    width, step, floor = width_of(rules), rules.step[factor], rules.floor[factor]
    for lane in range(0, width, LANES):
        own = load(scratch, at + lane, LANES)
        result = larger(own, floor) if MAXIMISE else fma(own, np.float32(1) - floor, floor)
        level = step
        for distance in range(1, rules.where[factor] + 1):
            near = plus(load(scratch, at + lane - distance, LANES), load(scratch, at + lane + distance, LANES))
            result = add_product(result, near, level if MAXIMISE else level - floor)
            level = level + step if MAXIMISE else level * step
        store(scratch, out + lane, result)


@helper
def _wide(rules: Rules, factor: Any, scratch: Array, at: int, out: int) -> None:
    """Truncated linear with a long reach: a recursion from each end (Felzenszwalb and Huttenlocher 2006)."""
    size, reach = rules.size, rules.where[factor]
    step, floor = np.float64(rules.step[factor]), np.float64(rules.floor[factor])
    dropped = 0.0 if MAXIMISE else step ** np.float64(reach + 1)
    for state in range(width_of(rules)):  # the sum meets each state from both sides, so it starts one share short
        scratch[out + state] = floor if MAXIMISE else floor - (1 - floor) * scratch[at + state]
    for direction in (1, -1):
        decayed, window = -np.inf if MAXIMISE else 0.0, 0.0
        for count in range(size):
            state = count if direction == 1 else size - 1 - count
            if MAXIMISE:
                decayed = max(decayed + step, scratch[at + state])
                scratch[out + state] = max(scratch[out + state], decayed)
            else:
                leaving = scratch[at + state - direction * (reach + 1)] if count > reach else 0.0
                decayed = decayed * step + (scratch[at + state] - dropped * leaving)
                window += np.float64(scratch[at + state]) - leaving
                scratch[out + state] += decayed - floor * window


@helper
def _repel(rules: Rules, factor: Any, scratch: Array, at: int, out: int) -> None:
    """Potts of either sign. The total less the largest state would cancel, so the rest is summed anew."""
    width, step = width_of(rules), rules.step[factor]
    peak, ties, rest = largest_of(scratch, at, width), splat(0, LANES), zeros()
    for lane in range(0, width, LANES):
        own = load(scratch, at + lane, LANES)
        ties, rest = ties + if_less(own, peak, 0, 1), plus(rest, if_less(own, peak, own, zeros()))
    more = lane_sum(ties) - np.float32(1)
    without_peak = (peak if more > 0 else lane_max(rest)) if MAXIMISE else lane_sum(rest) + more * peak
    for lane in range(0, width, LANES):
        own = load(scratch, at + lane, LANES)
        others = splat(peak, LANES) if MAXIMISE else (without_peak + peak) - own
        others = if_less(own, peak, others, without_peak)
        store(
            scratch,
            out + lane,
            add_product(others + rules.floor[factor] if MAXIMISE else others * rules.floor[factor], own, step),
        )


@helper
def _table(rules: Rules, factor: Any, side: int, scratch: Array, at: int, out: int) -> None:
    """Two sums at once, because each step waits for the one before."""
    size, width = rules.size, width_of(rules)
    start = rules.where[factor] + side * size * width
    for lane in range(0, width, LANES):
        even, odd = zeros(), zeros()
        for state in range(0, size - 1, 2):
            row = start + state * width + lane
            even = add_product(even, load(rules.tables, row, LANES), scratch[np.uint64(at + state)])
            odd = add_product(odd, load(rules.tables, row + width, LANES), scratch[np.uint64(at + state + 1)])
        if size & 1:
            even = add_product(
                even, load(rules.tables, start + (size - 1) * width + lane, LANES), scratch[at + size - 1]
            )
        store(scratch, out + lane, plus(even, odd))


@helper
def _scaled(rules: Rules, factor: Any, side: int, scratch: Array, at: int, out: int) -> None:
    """A weight times a shared table of logs, worked out as it is used."""
    size, width = rules.size, width_of(rules)
    start = rules.where[factor] + side * size * width
    for lane in range(0, width, LANES):
        result = zeros()
        for state in range(size):
            scores = fma(
                load(rules.tables, start + state * width + lane, LANES), rules.step[factor], rules.floor[factor]
            )
            result = add_product(result, scores if MAXIMISE else vector_exp(scores), scratch[np.uint64(at + state)])
        store(scratch, out + lane, result)


@helper
def apply_rule(rules: Rules, factor: Any, side: int, scratch: Array, at: int, out: int) -> None:
    """From the cavity at `at`, of position `side` of the scope: the message to the other at `out`."""
    rule = rules.rule[factor]
    if HAS_BAND:  # noqa: SIM102 (numba drops a branch only if its whole condition is a constant)
        if rule == BAND:
            _band(rules, factor, scratch, at, out)
    if HAS_WIDE:  # noqa: SIM102
        if rule == WIDE:
            _wide(rules, factor, scratch, at, out)
    if HAS_REPEL:  # noqa: SIM102
        if rule == REPEL:
            _repel(rules, factor, scratch, at, out)
    if HAS_TABLE:  # noqa: SIM102
        if rule == TABLE:
            _table(rules, factor, side, scratch, at, out)
    if HAS_SCALED:  # noqa: SIM102
        if rule == SCALED:
            _scaled(rules, factor, side, scratch, at, out)
