"""A sparse matrix times a dense one. Each row of the result has one owner, which adds its terms in a fixed order."""

from __future__ import annotations

import numpy as np

from pgmlang.backends.cpu import team
from pgmlang.backends.cpu.jit import helper, kernel
from pgmlang.backends.cpu.rows import (
    WIDTH,
    add_row,
    for_width,
    known,
    load_row,
    plus_scaled,
    prefetch,
    store_row,
    zero_row,
)
from pgmlang.ir.arrays import Array, offsets
from pgmlang.ir.sparse import Sparse

_AHEAD = 150
_SAMPLED_ENTRIES = 4096  # enough to share the columns evenly


def _plain(dense: Array) -> Array:
    return np.require(dense, np.float64, ["C", "W"]).reshape(-1)


def multiply(matrix: Sparse, dense: Array) -> Array:
    """`matrix @ dense`"""
    width, flat = dense.shape[1], _plain(dense)
    product = np.empty(matrix.height * width)
    steps = (len(matrix.columns) + matrix.height) * (width + 2.0)
    run, bounds = for_width(_multiply, width, steps), team.balanced(matrix.row_at, 4 * team.threads_for(steps / 3))
    team.share(
        lambda task: run(matrix, flat, product, width, bounds[task], bounds[task + 1]), len(bounds) - 1, steps / 3
    )
    return product.reshape(matrix.height, width)


def multiply_transposed(matrix: Sparse, dense: Array) -> Array:
    """`matrix.T @ dense`. Each thread reads the whole matrix and keeps to its own columns, so nothing is copied."""
    width, flat = dense.shape[1], _plain(dense)
    product = np.empty(matrix.width * width)
    steps = (len(matrix.columns) + matrix.width) * (width + 2.0)
    tasks = min(team.threads_for(steps / 3), 1 + width // 2)  # more would spend their time in passing entries over
    bounds = np.array([0, matrix.width])
    if tasks > 1 and len(matrix.columns):
        sample = np.sort(np.random.default_rng(0).choice(matrix.columns, _SAMPLED_ENTRIES))
        bounds = np.concatenate([[0], sample[offsets(np.full(tasks, len(sample) // tasks))[1:-1]], [matrix.width]])
    run = for_width(_multiply_transposed, width, steps)
    team.share(
        lambda task: run(matrix, flat, product, width, bounds[task], bounds[task + 1]), len(bounds) - 1, steps / 3
    )
    return product.reshape(matrix.width, width)


@helper
def _look_ahead(matrix: Sparse, entry: int, rows: Array, width: int) -> None:
    """The row of a rare feature is far from the cache."""
    start = int(matrix.columns[np.uint64(min(entry + _AHEAD, len(matrix.columns) - 1))]) * width
    prefetch(rows, start)
    prefetch(rows, start + width - 1)


@kernel
def _multiply(matrix: Sparse, dense: Array, product: Array, width: int, first: int, stop: int) -> None:
    width, weighted = known(width), len(matrix.values) > 0
    for row in range(first, stop):
        total = zero_row(WIDTH)
        for at in range(0 if WIDTH else width):
            product[np.uint64(row * width + at)] = 0.0
        for entry in range(matrix.row_at[row], matrix.row_at[row + 1]):
            _look_ahead(matrix, entry, dense, width)
            start, scale = (
                int(matrix.columns[np.uint64(entry)]) * width,
                matrix.values[np.uint64(entry)] if weighted else 1.0,
            )
            if WIDTH:
                total = plus_scaled(total, load_row(dense, start, WIDTH), scale)
            else:
                add_row(product, row * width, dense, start, scale, width)
        if WIDTH:
            store_row(product, row * width, total)


@kernel
def _multiply_transposed(matrix: Sparse, dense: Array, product: Array, width: int, first: int, stop: int) -> None:
    width, weighted = known(width), len(matrix.values) > 0
    for at in range(np.uint64(first * width), np.uint64(stop * width)):
        product[at] = 0.0
    for row in range(len(matrix.row_at) - 1):
        for entry in range(matrix.row_at[row], matrix.row_at[row + 1]):
            column = int(matrix.columns[np.uint64(entry)])
            if first <= column < stop:
                _look_ahead(matrix, entry, product, width)
                add_row(
                    product,
                    column * width,
                    dense,
                    row * width,
                    matrix.values[np.uint64(entry)] if weighted else 1.0,
                    width,
                )
