"""Matrix products in float32. BLAS is as fast, but its idle threads spin on the cores that the next kernel needs.

Each entry is summed in a fixed order, so a row of the result does not depend on the other rows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.simd.vectors import fma, larger, load, store

ROWS, SPAN = 6, 16  # of the tile that stays in registers
_BAND = 32 * ROWS  # rows that stay in cache while the columns pass by
_ONE_THREAD = 500_000  # nanoseconds; a shorter product runs on one thread


class Matrix(NamedTuple):
    entries: Array
    down: int  # strides
    across: int


class Finish(NamedTuple):
    """The bias and the activation's lower bound, which are fused into a product."""

    bias: Array  # for each column
    floor: float  # the lower bound of every entry that is not NaN


def finish_of(bias: Array | None, floor: float, width: int) -> Finish:
    return Finish(np.zeros(width, np.float32) if bias is None else bias.astype(np.float32).ravel(), float(floor))


def _matrix(array: Array) -> Matrix:
    transposed = array.flags.f_contiguous
    entries = (array.T if transposed else array).ravel()
    entries = entries if entries.flags.writeable else entries.copy()  # or numba would compile once more
    return Matrix(entries, 1, len(array)) if transposed else Matrix(entries, array.shape[1], 1)


def multiply(a: Array, b: Array, bias: Array | None = None, floor: float = -np.inf) -> Array:
    """Return `maximum(a @ b + bias, floor)`. With a bias, `b` must have at least `SPAN` columns."""
    (height, depth), width = a.shape, b.shape[1]
    if width < SPAN:
        assert bias is None
        return multiply(a, np.pad(b, ((0, 0), (0, SPAN - width))), None, floor)[:, :width].copy()
    product, nanoseconds = np.empty((height, width), np.float32), height * depth * width / 40
    operands = _matrix(a), _matrix(b), finish_of(bias, floor, width), product.ravel(), width
    if nanoseconds < _ONE_THREAD:
        _multiply(*operands, np.empty(depth * SPAN, np.float32), (0, height, 0, width))
        return product
    tasks = parallel.parts_for(nanoseconds)

    def work(task: int) -> None:
        tall, unit = height > width, ROWS if height > width else SPAN
        length = max(height, width)
        extent = tuple(min(at * -(-length // unit) // tasks * unit, length) for at in (task, task + 1))
        bounds = (*extent, 0, width) if tall else (0, height, *extent)
        _multiply(*operands, parallel.aligned(depth * SPAN), bounds)

    parallel.share(work, tasks, nanoseconds)
    return product


@helper
def _pack(b: Matrix, column: int, panel: Array) -> None:
    """Copy `SPAN` columns of `b` into the contiguous `panel`."""
    for k in range(len(panel) // SPAN):
        if b.across == 1:
            store(panel, k * SPAN, load(b.entries, k * b.down + column, SPAN))
        else:
            for at in range(SPAN):
                panel[np.uint64(k * SPAN + at)] = b.entries[np.uint64(k * b.down + (column + at) * b.across)]


@helper
def _tile(
    a: Matrix, panel: Array, finish: Finish, product: Array, width: int, row: int, last: int, column: int
) -> None:
    """Compute a `ROWS` by `SPAN` tile of the product. Rows past `last` repeat that row."""
    rows = row, min(row + 1, last), min(row + 2, last), min(row + 3, last), min(row + 4, last), min(row + 5, last)
    p = q = r = s = t = u = load(finish.bias, column, SPAN)
    for k in range(len(panel) // SPAN):
        y, x, at, down = load(panel, k * SPAN, SPAN), a.entries, k * a.across, a.down
        p, q = fma(y, x[np.uint64(at + rows[0] * down)], p), fma(y, x[np.uint64(at + rows[1] * down)], q)
        r, s = fma(y, x[np.uint64(at + rows[2] * down)], r), fma(y, x[np.uint64(at + rows[3] * down)], s)
        t, u = fma(y, x[np.uint64(at + rows[4] * down)], t), fma(y, x[np.uint64(at + rows[5] * down)], u)
    totals = p, q, r, s, t, u
    for at in range(ROWS):
        store(product, rows[at] * width + column, larger(finish.floor, totals[at]))


@kernel
def _multiply(
    a: Matrix, b: Matrix, finish: Finish, product: Array, width: int, panel: Array, bounds: tuple[int, ...]
) -> None:
    top, bottom, left, right = bounds
    for band in range(top, bottom, _BAND):
        for start in range(left, right, SPAN):
            column = min(start, width - SPAN)  # the last span overlaps the one before it
            _pack(b, column, panel)
            for row in range(band, min(band + _BAND, bottom), ROWS):
                _tile(a, panel, finish, product, width, row, bottom - 1, column)
