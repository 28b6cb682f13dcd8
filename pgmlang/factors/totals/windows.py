"""Sum-product for a count with many totals, in plain numbers and about n·log n steps.

Multiplying each state by exp(λ·step), and the table by exp(−λ·total), changes no answer. With the right *tilt* λ, the
variables by themselves favour the totals that the factor does. Each node of the tree of `partial_sums` then keeps only
the *window* of its likely totals, some 10·√n of them. The table is at most 1, so what is dropped bounds the error.
Where that is not negligible, as for a table with two distant peaks, the caller works in logs.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.graphs.softmax import exp_of_negative
from pgmlang.kernels.runtime.jit import helper

FEWEST_TOTALS = 16  # with fewer, logs are about as quick
LONGEST_STEP = 16
_DROPPED = 1e-21  # the probability of a total
_SMALLEST = 1e-7  # of Z and of a message, which then have nine digits or more
_RANGE = 300.0  # of a variable's scores, and of its tilt
_NEWTON_STEPS, _LONGEST_MOVE = 40, 4.0  # in the search for λ


class Windows(NamedTuple):
    """Scratch arrays. Nodes are numbered as in `partial_sums`."""

    start: Array  # [nodes]: where its window is in `up` and `down`
    lowest: Array  # [nodes]: the first total of its window
    length: Array
    up: Array
    down: Array
    table: Array  # a score for every total
    hull: Array  # the totals at the corners of the least concave function above that


@helper
def _leaves(t: Any, first: int, count: int, inputs: Array, w: Windows) -> tuple[float, int, int]:
    """Give each leaf the weight of each step. Return their scale or NaN, the longest step, and the highest total."""
    shift, filled, reach = 0.0, 0, 0
    for leaf in range(count):
        begin, stop = np.uint64(t.step_at[first + leaf]), np.uint64(t.step_at[first + leaf + 1])
        peak, low, longest = -np.inf, np.inf, 0
        for state in range(begin, stop):
            peak, longest = max(peak, inputs[state]), max(longest, t.steps[state])
            low = min(low, inputs[state]) if inputs[state] > -np.inf else low
        if not 0 <= peak - low < _RANGE or longest > LONGEST_STEP:
            return np.nan, 0, 0
        w.start[count + leaf], w.lowest[count + leaf], w.length[count + leaf] = filled, 0, longest + 1
        for step in range(longest + 1):
            w.up[filled + step] = 0.0
        for state in range(begin, stop):
            w.up[np.uint64(filled + t.steps[state])] += exp_of_negative(inputs[state] - peak)
        shift, filled, reach = shift + peak, filled + longest + 1, max(reach, longest)
    return shift, reach, filled - count


@helper
def _moments(count: int, tilt: float, w: Windows, apply: bool) -> tuple[float, float, float]:
    """Return the mean and variance of the tilted total. With `apply`, normalise the leaves so, and give their scale."""
    mean, variance, shift, ratio = 0.0, 0.0, 0.0, np.exp(tilt)
    for leaf in range(count, 2 * count):
        start, power, mass, first, second = np.uint64(w.start[leaf]), 1.0, 0.0, 0.0, 0.0
        for step in range(w.length[leaf]):
            weight = w.up[start + np.uint64(step)] * power
            mass, first, second, power = (
                mass + weight,
                first + step * weight,
                second + step * step * weight,
                power * ratio,
            )
        power = 1 / mass
        mean, variance = mean + first * power, variance + second * power - (first * power) ** 2
        if apply:
            shift += np.log(mass)
            for step in range(w.length[leaf]):
                w.up[start + np.uint64(step)], power = w.up[start + np.uint64(step)] * power, power * ratio
    return mean, variance, shift


@helper
def _slope(w: Windows, one: int, other: int) -> float:
    return float((w.table[other] - w.table[one]) / (other - one))


@helper
def _hull(highest: int, w: Windows) -> int:
    """Fill in the hull, and return its length (Andrew 1979)."""
    corners = 0
    for total in range(highest + 1):
        if w.table[total] > -np.inf:
            while corners > 1 and _slope(w, w.hull[corners - 2], w.hull[corners - 1]) <= _slope(
                w, w.hull[corners - 1], total
            ):
                corners -= 1
            w.hull[corners], corners = total, corners + 1
    return corners


@helper
def _tilt(count: int, corners: int, reach: int, w: Windows) -> float:
    """Return a λ that is the hull's slope at the mean of the tilted total, by Newton's method."""
    tilt, low, high = 0.0, -_RANGE / reach, _RANGE / reach
    for _ in range(_NEWTON_STEPS):
        mean, variance, _shift = _moments(count, tilt, w, False)
        variance, target = max(variance, 1e-12), np.inf
        for corner in range(corners):  # the slopes fall, and the mean rises with λ; find where they meet
            at_corner = tilt + (w.hull[corner] - mean) / variance
            onward = _slope(w, w.hull[corner], w.hull[corner + 1]) if corner + 1 < corners else -np.inf
            target = min(target, max(at_corner, onward))
        if (target - tilt) ** 2 * variance < 0.25 and abs(target - tilt) < 1:
            return target
        low, high = (tilt, high) if target > tilt else (low, tilt)
        tilt += max(min(target - tilt, _LONGEST_MOVE), -_LONGEST_MOVE)
        tilt = tilt if low < tilt < high else (low + high) / 2
    return tilt


@helper
def _collect(count: int, reach: int, filled: int, w: Windows) -> bool:
    """Fill in the windows above the leaves, and return whether there was room.

    A window has a margin of the longest step, since the message to a variable also weighs its unlikely states.
    """
    for node in range(count - 1, 0, -1):
        left, right = 2 * node, 2 * node + 1
        length = w.length[left] + w.length[right] - 1
        if filled + length > len(w.up):
            return False
        for at in range(length):
            w.up[np.uint64(filled + at)] = 0.0
        for one in range(w.length[left]):
            weight, to, source = w.up[np.uint64(w.start[left] + one)], w.up[filled + one :], w.up[w.start[right] :]
            for other in range(w.length[right]):
                to[other] += weight * source[other]
        low, high = 0, length - 1
        while w.up[np.uint64(filled + low)] < _DROPPED:
            low += 1
        while w.up[np.uint64(filled + high)] < _DROPPED:
            high -= 1
        low, high = max(low - reach, 0), min(high + reach, length - 1)
        w.start[node], w.lowest[node], w.length[node] = (
            filled + low,
            w.lowest[left] + w.lowest[right] + low,
            high - low + 1,
        )
        filled += high + 1
    return True


@helper
def _distribute(count: int, w: Windows) -> None:
    for node in range(2, 2 * count):
        parent, sibling, length = node >> 1, node ^ 1, w.length[node]
        offset = w.lowest[node] + w.lowest[sibling] - w.lowest[parent]
        for at in range(length):
            w.down[np.uint64(w.start[node] + at)] = 0.0
        for other in range(w.length[sibling]):
            begin, stop = max(-offset - other, 0), min(w.length[parent] - offset - other, length)
            to, source = w.down[w.start[node] + begin :], w.down[w.start[parent] + offset + other + begin :]
            weight = w.up[np.uint64(w.start[sibling] + other)]
            for at in range(stop - begin):
                to[at] += weight * source[at]


@helper
def solve_in_windows(t: Any, factor: int, inputs: Array, outputs: Array, by_tables: Array, w: Windows) -> float:
    """Fill in the messages of a factor of `Totals`, and return its log Z; or NaN if it must be solved in logs.

    The messages are off by a constant. Unless `by_tables` is empty, the probability of each total is added to it.
    """
    first, count, width = t.scope_at[factor], t.scope_at[factor + 1] - t.scope_at[factor], t.width[factor]
    if width < FEWEST_TOTALS or t.cyclic[factor] or t.heads[factor] or count < 2:
        return np.nan
    shift, reach, highest = _leaves(t, first, count, inputs, w)
    if np.isnan(shift) or not reach:
        return np.nan
    for total in range(highest + 1):
        w.table[total] = t.tables[t.table_at[factor] + min(total, width - 1)]
    corners = _hull(highest, w)
    tilt, peak, mass = _tilt(count, corners, reach, w), -np.inf, 0.0
    if not abs(tilt) * reach <= _RANGE:
        return np.nan
    shift += _moments(count, tilt, w, True)[2]
    if not _collect(count, reach, highest + count, w):
        return np.nan
    for corner in range(corners):
        peak = max(peak, w.table[w.hull[corner]] - tilt * w.hull[corner])
    for at in range(w.length[1]):
        total = w.lowest[1] + at
        w.down[w.start[1] + at] = exp_of_negative(w.table[total] - tilt * total - peak)
        mass += w.down[w.start[1] + at] * w.up[w.start[1] + at]
    if not mass > _SMALLEST:
        return np.nan
    _distribute(count, w)
    for leaf in range(count):
        down = w.down[w.start[count + leaf] :]
        for step in range(w.length[count + leaf]):
            if down[step] < _SMALLEST:
                return np.nan
            down[step] = np.log(down[step]) + tilt * step
        for state in range(np.uint64(t.step_at[first + leaf]), np.uint64(t.step_at[first + leaf + 1])):
            outputs[state] = down[np.uint64(t.steps[state])]
    for at in range(w.length[1] if len(by_tables) else 0):
        chance = w.down[w.start[1] + at] * w.up[w.start[1] + at] / mass
        by_tables[t.table_at[factor] + min(w.lowest[1] + at, width - 1)] += chance
    return float(shift + peak + np.log(mass))
