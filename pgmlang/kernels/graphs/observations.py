"""Observed values with at most one hidden parent: their log-densities as unary scores, and their weighted moments."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.simd.rows import known


class Observations(NamedTuple):
    """Numbers or vectors, each with a distribution for every state of its parent."""

    values: Array  # [observations], or [observations, D]
    row: Array  # of each, in the tables of means and so on, which are [rows, states]
    state_at: Array  # where the parent's states start among the unary scores; or −1 − its state, if that is known


@kernel
def add_taken(target: Array, to: Array, source: Array, start: Array) -> None:
    """`np.add.at(target, to, source[start])`"""
    for at in range(len(to)):
        target[np.uint64(to[at])] += source[np.uint64(start[at])]


@helper
def _quadratic(value: float, terms: Array, row: int, state: int) -> float:
    distance = value - terms[0, row, state]
    score: float = terms[1, row, state] + distance * (terms[2, row, state] + distance * terms[3, row, state])
    return score


@kernel
def add_quadratics(seen: Observations, terms: Array, unary: Array) -> float:
    """Add a + b·(value − m) + c·(value − m)² to the scores of the unknown parents, and return its sum over the known.

    `terms` is [4, rows, states], and holds m, a, b and c.
    """
    total = 0.0
    for at in range(len(seen.values)):
        value, row, first = seen.values[at], np.uint64(seen.row[at]), seen.state_at[at]
        if first < 0:
            total += _quadratic(value, terms, row, -1 - first)  # type: ignore[arg-type]
            continue
        for state in range(known(terms.shape[2])):
            unary[np.uint64(first + state)] += _quadratic(value, terms, row, state)  # type: ignore[arg-type]
    return total


@helper
def _add_powers(moments: Array, row: int, state: int, weight: float, distance: float) -> None:
    moments[row, state, 0] += weight
    moments[row, state, 1] += weight * distance
    moments[row, state, 2] += weight * distance * distance


@kernel
def add_moments(seen: Observations, means: Array, marginals: Array, moments: Array) -> None:
    """Add Σ p(state)·(value − mean)ⁿ to `moments[row, state, n]`, for n = 0, 1, 2."""
    for at in range(len(seen.values)):
        value, row, first = seen.values[at], np.uint64(seen.row[at]), seen.state_at[at]
        if first < 0:
            _add_powers(moments, row, -1 - first, 1.0, value - means[row, -1 - first])  # type: ignore[arg-type]
            continue
        for state in range(known(means.shape[1])):
            _add_powers(moments, row, state, marginals[np.uint64(first + state)], value - means[row, state])  # type: ignore[arg-type]


@kernel
def fit_normals(
    point: Array, mean_at: Array, log_sd_at: Array, moments: Array, free: Array, least: float, units: Array, sums: Array
) -> None:
    """Give the point the best `free` means for these moments about the old ones, and then the best logs of spreads.

    Distribution i has `moments[i]`. One that explains less than `least` values stays as it is. `units` gets the spread
    around each mean, and `sums` is [4, point] of zeros.
    """
    for i in range(len(moments)):
        at, precision = mean_at[i], np.exp(-2 * point[log_sd_at[i]])
        sums[0, at] += moments[i, 0]
        sums[1, at] += moments[i, 0] * precision
        sums[2, at] += moments[i, 1] * precision
    for at in range(len(point)):
        shift = 0.0
        if free[at] and sums[0, at] > least and sums[1, at] > 0:
            shift, units[at] = sums[2, at] / sums[1, at], np.sqrt(sums[0, at] / sums[1, at])
        point[at] += shift
        sums[0, at], sums[2, at] = 0.0, shift
    for i in range(len(moments)):
        at, shift = log_sd_at[i], sums[2, mean_at[i]]
        sums[0, at] += moments[i, 0]
        sums[3, at] += moments[i, 2] - shift * (2 * moments[i, 1] - shift * moments[i, 0])
    for at in range(len(point)):
        if free[at] and sums[0, at] > least:
            point[at] = np.log(max(sums[3, at] / sums[0, at], 1e-300)) / 2


@kernel
def add_vector_densities(seen: Observations, means: Array, whiten: Array, log_peaks: Array, unary: Array) -> float:
    """As `add_quadratics`, for log_peak − ‖whiten @ (value − mean)‖² / 2. Each `whiten` is lower triangular."""
    total = 0.0
    for at in range(len(seen.values)):
        row, first = np.uint64(seen.row[at]), seen.state_at[at]
        for state in range(-1 - first if first < 0 else 0, -first if first < 0 else means.shape[1]):
            score, own = log_peaks[row, state], np.uint64(state)
            for i in range(known(means.shape[2])):
                surprise = 0.0
                for j in range(i + 1):
                    surprise += whiten[row, own, i, j] * (seen.values[at, j] - means[row, own, j])
                score -= 0.5 * surprise * surprise
            if first < 0:
                total += score
            else:
                unary[first + state] += score
    return total


@kernel
def add_vector_moments(seen: Observations, means: Array, marginals: Array, moments: Array) -> None:
    """With r = (value − mean, 1), add Σ p(state)·r·rᵀ to the lower triangle of `moments[row, state]`."""
    size = known(means.shape[2])
    for at in range(len(seen.values)):
        row, first = np.uint64(seen.row[at]), seen.state_at[at]
        for state in range(-1 - first if first < 0 else 0, -first if first < 0 else means.shape[1]):
            weight, own = 1.0 if first < 0 else marginals[first + state], np.uint64(state)
            moments[row, own, size, size] += weight
            for i in range(size):
                weighted = weight * (seen.values[at, i] - means[row, own, i])
                moments[row, own, size, i] += weighted
                for j in range(i + 1):
                    moments[row, own, i, j] += weighted * (seen.values[at, j] - means[row, own, j])
