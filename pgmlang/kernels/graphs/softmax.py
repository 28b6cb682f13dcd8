"""Exponentiates rows of log-scores, shifting each by its maximum so that nothing overflows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels import twinned
from pgmlang.kernels.runtime import parallel, recycling
from pgmlang.kernels.runtime.jit import helper, kernel

_BLOCK = 128  # rows, which stay in cache between the two passes over them


class Exponentials(NamedTuple):
    values: Array  # exp(score − the peak of its row)
    peaks: Array  # [rows]; 0 for a row that is all −∞
    spread: float  # the largest distance from a peak down to a finite score
    zeros: bool  # whether some score is −∞


@twinned("exponentials.exponentials")
def exponentials(scores: Array, row_at: Array) -> Exponentials:
    """Return exp(score − row maximum), where row r is `scores[row_at[r] : row_at[r + 1]]`."""
    values, peaks = recycling.empty(len(scores)), np.empty(len(row_at) - 1)
    nanoseconds, run = 4.0 * len(scores), _exponentiate.sized(25 * len(scores))
    if (parts := parallel.parts_for(nanoseconds)) == 1:
        return Exponentials(values, peaks, *run(scores, row_at, values, peaks, 0, len(peaks)))
    bounds = parallel.balanced(row_at, parts)
    ranges = parallel.share(
        lambda task: run(scores, row_at, values, peaks, bounds[task], bounds[task + 1]), len(bounds) - 1, nanoseconds
    )
    return Exponentials(values, peaks, max(spread for spread, _ in ranges), any(zeros for _, zeros in ranges))


@twinned("exponentials.softmax")
def softmax(scores: Array, row_at: Array) -> tuple[float, Array]:
    """Return the sum of the rows' log-sum-exps, and the rows as probabilities."""
    shifted = exponentials(scores, row_at)
    return _normalise.sized(2 * len(scores))(shifted.values, row_at) + float(shifted.peaks.sum()), shifted.values


def row_totals_repeated(values: Array, row_at: Array, maximise: bool) -> Array:
    """Return each row's sum or maximum, repeated for its entries. NumPy's `reduceat` is slow on short rows."""
    result = np.empty_like(values := np.require(values, requirements=["C", "W"]))
    _reduce_rows.sized(2 * len(values))(values, row_at, maximise, result)
    return result


@kernel
def _reduce_rows(values: Array, row_at: Array, maximise: bool, result: Array) -> None:
    for row in range(len(row_at) - 1):
        start, stop = np.uint64(row_at[row]), np.uint64(row_at[row + 1])
        total, peak = 0.0, -np.inf
        for at in range(start, stop):
            total, peak = total + values[at], peak if values[at] <= peak or np.isnan(peak) else values[at]
        for at in range(start, stop):
            result[at] = peak if maximise else total


@kernel
def _normalise(values: Array, row_at: Array) -> float:
    log_sum, product = 0.0, 1.0
    for row in range(len(row_at) - 1):
        start, stop, total = np.uint64(row_at[row]), np.uint64(row_at[row + 1]), 0.0
        for at in range(start, stop):
            total += values[at]
        inverse = 1 / total if total > 0.0 else 0.0
        for at in range(start, stop):
            values[at] *= inverse
        product *= total
        if product > 1e200:  # one log serves many rows
            log_sum, product = log_sum + np.log(product), 1.0
    return log_sum + np.log(product)


@helper
def exp_of_negative(x: float) -> float:
    """Return exp(x) for x ≤ 0, to a relative error of 1e-13, and 0 below −700.

    It is a polynomial and calls no library, so a loop over it can be vectorised.
    """
    r = x if x > -700.0 else -700.0
    n = np.rint(r * 1.4426950408889634)
    r -= n * 0.6931471805599453  # |r| ≤ 0.35, and exp(x) is 2^n·exp(r)
    square = r * r  # two chains of half the length
    odd = 1 + square * (
        1 / 6 + square * (1 / 120 + square * (1 / 5040 + square * (1 / 362880 + square * (1 / 39916800))))
    )
    even = 1 + square * (1 / 2 + square * (1 / 24 + square * (1 / 720 + square * (1 / 40320 + square * (1 / 3628800)))))
    power: float = np.int64((np.int64(np.int32(n)) + 1023) << 52).view(np.float64)
    return (even + r * odd) * power if x > -700.0 else 0.0


@kernel
def _exponentiate(
    scores: Array, row_at: Array, values: Array, peaks: Array, first: int, stop: int
) -> tuple[float, bool]:
    lowest, zeros = 0.0, False
    for block in range(first, stop, _BLOCK):
        last = min(block + _BLOCK, stop)
        for row in range(block, last):
            start, end, peak, low = np.uint64(row_at[row]), np.uint64(row_at[row + 1]), -np.inf, np.inf
            for at in range(start, end):
                peak, low = scores[at] if scores[at] > peak else peak, scores[at] if scores[at] < low else low
            if low == -np.inf:
                zeros, peak = True, 0.0 if peak == -np.inf else peak
                low = peak
                for at in range(start, end):
                    low = min(low, scores[at]) if scores[at] > -np.inf else low
            for at in range(start, end):
                values[at] = scores[at] - peak
            peaks[row], lowest = peak, min(lowest, low - peak)
        for at in range(np.uint64(row_at[block]), np.uint64(row_at[last])):
            values[at] = exp_of_negative(values[at])
    return -lowest, zeros
