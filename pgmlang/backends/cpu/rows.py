"""Short rows of float64, such as a score for each label. A large job gets a kernel compiled for their width."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pgmlang.backends.cpu.jit import Kernel, P, R, helper, replaced_by
from pgmlang.ir.arrays import Array

WIDTH = 0  # of every row, if the kernel is specialised

_WIDEST = 64  # past this, the compiler's own loop is as good
_WORTH_COMPILING = 2e6  # steps


def for_width(kernel: Kernel[P, R], width: int, steps: float) -> Callable[P, R]:
    """The quickest way to run `kernel` on rows of this width, which is 0 if they differ."""
    return kernel.specialised(WIDTH=width) if 0 < width <= _WIDEST and steps > _WORTH_COMPILING else kernel.sized(steps)


@replaced_by("pgmlang.backends.cpu.intrinsics")
def add_lanes(target: Array, to: int, source: Array, start: int, scale: float, lanes: int) -> None:
    target[to : to + lanes] += scale * source[start : start + lanes]


@replaced_by("pgmlang.backends.cpu.intrinsics")
def dot_lanes(a: Array, a_start: int, b: Array, b_start: int, lanes: int) -> float:
    return float(a[a_start : a_start + lanes] @ b[b_start : b_start + lanes])


@helper
def known(width: int) -> int:
    """The width, as a constant if the kernel is specialised."""
    return WIDTH if WIDTH else width


@helper
def add_row(target: Array, to: int, source: Array, start: int, scale: float, width: int) -> None:
    """`target[to : to + width] += scale * source[start : start + width]`"""
    if WIDTH:
        add_lanes(target, to, source, start, scale, WIDTH)
    else:
        for at in range(width):
            target[np.uint64(to + at)] += scale * source[np.uint64(start + at)]


@helper
def dot_rows(a: Array, a_start: int, b: Array, b_start: int, width: int) -> float:
    if WIDTH:
        return dot_lanes(a, a_start, b, b_start, WIDTH)
    total = 0.0
    for at in range(width):
        total += a[np.uint64(a_start + at)] * b[np.uint64(b_start + at)]
    return total
