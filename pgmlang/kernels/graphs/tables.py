"""Helpers for factor tables: stepping through their entries, and exponentiating them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.runtime.jit import helper, kernel

SAFE_SPREAD = 650.0  # a product of numbers in (0, 1] keeps its precision down to e^−708


class Plain(NamedTuple):
    """Tables as `exp(score − peak)`. A product of them is safe if their spreads add up to less than `SAFE_SPREAD`."""

    tables: Array  # laid out as `Flat.tables`
    peak: Array  # [factors]: the highest score
    spread: Array  # [factors]: from there down to the lowest finite score; infinite if `tables` does not hold it


def entry_counts(flat: Flat, sizes: Array | None = None) -> Array:
    """Return the size of each factor's table, if the variables had `sizes`."""
    if len(flat.table_at) == 0:
        return np.empty(0, np.int64)
    return np.multiply.reduceat((flat.sizes if sizes is None else sizes)[flat.scope], flat.scope_at[:-1])


@helper
def entry_count(flat: Flat, factor: int) -> int:
    count = 1
    for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
        count *= flat.sizes[flat.scope[edge]]
    return count


@helper
def advance(flat: Flat, first: int, count: int, states: Array) -> None:
    """Step `states[:count]` to the next joint state of the edges from `first` on, wrapping round to zeros."""
    for position in range(count - 1, -1, -1):
        states[position] += 1
        if states[position] < flat.sizes[flat.scope[first + position]]:
            return
        states[position] = 0


@helper
def finite_range(values: Array, start: int, stop: int) -> tuple[float, float]:
    """Return the highest value and its distance from the lowest finite one, or zeros if all are −∞."""
    high, low = -np.inf, np.inf
    for at in range(start, stop):
        if values[at] > -np.inf:
            high, low = max(high, values[at]), min(low, values[at])
    return (high, high - low) if high > -np.inf else (0.0, 0.0)


@helper
def weighted_peak(values: Array, start: int, stride: int, count: int, weight: float) -> float:
    """Return the maximum of `weight` times `count` strided entries, or 0 if all are −∞."""
    high = -np.inf
    for at in range(count):
        high = max(high, weight * values[start + at * stride])
    return high if high > -np.inf else 0.0


def plain_tables(flat: Flat) -> Plain:
    factors = len(flat.table_at)
    plain = Plain(np.zeros_like(flat.tables), np.empty(factors), np.empty(factors))
    _shift.sized(2 * len(flat.tables) + factors)(flat, plain)
    with np.errstate(all="ignore"):
        np.exp(plain.tables, out=plain.tables)
    return plain


@kernel
def _shift(flat: Flat, plain: Plain) -> None:
    previous, peak, spread = -1, 0.0, 0.0
    for factor in range(len(flat.table_at)):
        start = flat.table_at[factor]
        if start != previous:
            stop = start + entry_count(flat, factor)
            peak, spread = finite_range(flat.tables, start, stop)
            for at in range(start, stop):
                plain.tables[at] = flat.tables[at] - peak
        previous = start
        plain.peak[factor] = peak
        plain.spread[factor] = spread if flat.weight[factor] == 1.0 else np.inf
