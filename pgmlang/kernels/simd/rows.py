"""Operations on short rows of float64, such as a score for each label. Large jobs are compiled for their width."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime.jit import Kernel, P, R, helper, replaced_by

WIDTH = 0  # of every row, if the kernel is specialised

WIDEST = 64  # past this, the compiler's own loop is as good
_WORTH_COMPILING = 2e6  # steps


def for_width(kernel: Kernel[P, R], width: int, steps: float) -> Callable[P, R]:
    """Return `kernel`, specialised for rows of this width if the job repays it. A width of 0 means mixed widths."""
    return kernel.specialised(WIDTH=width) if 0 < width <= WIDEST and steps > _WORTH_COMPILING else kernel.sized(steps)


_INTRINSICS = "pgmlang.kernels.simd.row_intrinsics"


@replaced_by(_INTRINSICS)
def zero_row(lanes: int) -> Array:
    return np.zeros(lanes)


@replaced_by(_INTRINSICS)
def load_row(array: Array, at: int, lanes: int) -> Array:
    return array[at : at + lanes]


@replaced_by(_INTRINSICS)
def store_row(array: Array, at: int, row: Array) -> None:
    array[at : at + len(row)] = row


@replaced_by(_INTRINSICS)
def plus_scaled(total: Array, row: Array, scale: float) -> Array:
    return total + row * scale


@replaced_by(_INTRINSICS)
def row_product(a: Array, b: Array) -> Array:
    return a * b


@replaced_by(_INTRINSICS)
def row_quotient(a: Array, b: Array) -> Array:
    return a / b


@replaced_by(_INTRINSICS)
def row_dot(a: Array, b: Array) -> float:
    return float(a @ b)


@replaced_by("pgmlang.kernels.runtime.intrinsics")
def prefetch(array: Array, at: int) -> None:
    """Start to load `array[at]` into the cache. In plain Python it does nothing."""


@helper
def known(width: int) -> int:
    """Return the width, as a compile-time constant if the kernel is specialised."""
    return WIDTH if WIDTH else width


@helper
def add_row(target: Array, to: int, source: Array, start: int, scale: float, width: int) -> None:
    """`target[to : to + width] += scale * source[start : start + width]`"""
    if WIDTH:
        store_row(target, to, plus_scaled(load_row(target, to, WIDTH), load_row(source, start, WIDTH), scale))
    else:
        for at in range(width):
            target[np.uint64(to + at)] += scale * source[np.uint64(start + at)]


@helper
def add_products(
    target: Array, to: int, a: Array, a_start: int, b: Array, b_start: int, scale: float, width: int
) -> None:
    """`target[to : to + width] += scale * a[a_start : a_start + width] * b[b_start : b_start + width]`"""
    if WIDTH:
        product = row_product(load_row(a, a_start, WIDTH), load_row(b, b_start, WIDTH))
        store_row(target, to, plus_scaled(load_row(target, to, WIDTH), product, scale))
    else:
        for at in range(width):
            target[np.uint64(to + at)] += scale * (a[np.uint64(a_start + at)] * b[np.uint64(b_start + at)])


@helper
def clear_row(target: Array, to: int, width: int) -> None:
    if WIDTH:
        store_row(target, to, zero_row(WIDTH))
    else:
        for at in range(width):
            target[np.uint64(to + at)] = 0.0


@helper
def mix_rows(
    target: Array, to: int, rows: Array, start: int, weights: Array, first: int, count: int, width: int
) -> None:
    """Set `target[to : to + width]` to the sum of `count` adjacent rows, weighted by `weights[first:]`."""
    total = zero_row(WIDTH)
    for at in range(0 if WIDTH else width):
        target[np.uint64(to + at)] = 0.0
    for row in range(count):
        if WIDTH:
            total = plus_scaled(total, load_row(rows, start + row * WIDTH, WIDTH), weights[np.uint64(first + row)])
        else:
            add_row(target, to, rows, start + row * width, weights[np.uint64(first + row)], width)
    if WIDTH:
        store_row(target, to, total)


@helper
def dot_rows(a: Array, a_start: int, b: Array, b_start: int, width: int) -> float:
    if WIDTH:
        return row_dot(load_row(a, a_start, WIDTH), load_row(b, b_start, WIDTH))
    total = 0.0
    for at in range(width):
        total += a[np.uint64(a_start + at)] * b[np.uint64(b_start + at)]
    return total


@helper
def multiply_row(target: Array, to: int, source: Array, start: int, width: int) -> None:
    """`target[to : to + width] *= source[start : start + width]`"""
    if WIDTH:
        store_row(target, to, row_product(load_row(target, to, WIDTH), load_row(source, start, WIDTH)))
    else:
        for at in range(width):
            target[np.uint64(to + at)] *= source[np.uint64(start + at)]


@helper
def divide_into_row(target: Array, to: int, source: Array, start: int, width: int) -> None:
    """`target[to : to + width] = source[start : start + width] / target[to : to + width]`"""
    if WIDTH:
        store_row(target, to, row_quotient(load_row(source, start, WIDTH), load_row(target, to, WIDTH)))
    else:
        for at in range(width):
            target[np.uint64(to + at)] = source[np.uint64(start + at)] / target[np.uint64(to + at)]
