"""Enumerates the sets that a loop can run over, as columns of integers with a row for each turn."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import Error, Span, TooLarge
from pgmlang.graph.arrays import Array, offsets, ragged_arange

Reserve = Callable[[float, int], None]  # (turns, columns): raises if they would not fit in memory
Columns = Sequence[Array]


def cells(sizes: Sequence[int], reserve: Reserve) -> Columns:
    """Return the coordinates of every cell of a grid, in row-major order."""
    reserve(math.prod(map(float, sizes)), len(sizes))
    return list(np.indices(sizes).reshape(len(sizes), math.prod(sizes)))


def chain(size: int, order: int, reserve: Reserve) -> Columns:
    """Return every run of `order` + 1 consecutive positions below `size`."""
    reserve(size, 1)
    steps = np.arange(size)
    return [steps[shift : shift + max(size - order, 0)] for shift in range(order + 1)]


def pairs(size: int, reserve: Reserve) -> Columns:
    """Return every pair i < j of positions below `size`."""
    reserve(size * (size - 1.0) / 2, 3)
    first, later = ragged_arange(np.arange(size - 1, -1, -1))
    return first, first + 1 + later


def grid(sizes: Sequence[int], diagonal: bool, wrap: bool, reserve: Reserve) -> Columns:
    """Return each pair of neighbouring cells once, direction by direction: one cell's coordinates, then the other's."""
    reach = [(-1, 0, 1) if size > 1 else (0,) for size in sizes]
    directions = math.prod(map(len, reach)) // 2 if diagonal else len(sizes)
    reserve(math.prod(map(float, sizes)) * directions, 3 * len(sizes))
    steps = [s for s in product(*reach) if s > (0,) * len(s) and (diagonal or sum(map(abs, s)) == 1)]
    # Around an axis of two cells, the neighbour across the border is the neighbour already.
    starts = [
        [
            np.arange(size) if wrap and size > 2 else np.arange(max(-by, 0), size - max(by, 0))
            for size, by in zip(sizes, step, strict=True)
        ]
        for step in steps
    ]
    at = offsets(np.array([math.prod(map(len, axis_starts)) for axis_starts in starts], np.int64))
    columns = np.empty((2 * len(sizes), at[-1]), np.int64)
    for step, axis_starts, first, stop in zip(steps, starts, at, at[1:], strict=False):
        ends = [(start + by) % max(size, 1) for start, by, size in zip(axis_starts, step, sizes, strict=True)]
        for column, values in zip(columns, (*np.ix_(*axis_starts), *np.ix_(*ends)), strict=True):
            column[first:stop].reshape(list(map(len, axis_starts)))[...] = values
    if wrap and columns.size:
        one, other = np.split(columns, 2)
        late = np.ravel_multi_index(tuple(one), sizes) > np.ravel_multi_index(tuple(other), sizes)
        columns[:, late] = np.roll(columns[:, late], len(sizes), axis=0)
    return list(columns)


def skip(
    key: Array, only: Array | None, nearest: int | None, span: Span, example: Array | None, reserve: Reserve
) -> Columns:
    """Return the pairs s < t that have equal keys and are in the same example, ordered by t.

    `only` marks the positions that take part. With `nearest`, each t is paired with at most that many of the latest s.
    """
    if nearest is not None and nearest < 1:
        raise Error(f"'nearest' must be at least 1, not {nearest}", span)
    chosen = np.arange(len(key)) if only is None else np.flatnonzero(only)
    example = np.zeros(len(chosen), np.int64) if example is None else example[chosen]
    key = np.unique(key[chosen], return_inverse=True)[1] + example * len(chosen)
    order = np.argsort(key, kind="stable")
    by_key = chosen[order]
    place = np.empty(len(order), np.int64)
    place[order] = np.arange(len(order))
    earlier = place - np.searchsorted(key[order], key)
    earlier = earlier if nearest is None else np.minimum(earlier, nearest)
    if (most := int(np.bincount(example, earlier).max(initial=0))) > limits.SKIP_PAIRS:
        cause = f"'skip' yields {most:,} pairs, and the limit is {limits.SKIP_PAIRS:,} for one example"
        raise TooLarge(cause, span, "link each item to its nearest equals only (nearest=2), or narrow 'only'")
    reserve(earlier.sum(), 4)
    later, nth = ragged_arange(earlier)
    return by_key[place[later] - earlier[later] + nth], chosen[later]
