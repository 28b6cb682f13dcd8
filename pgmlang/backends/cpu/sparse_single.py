"""A sparse matrix times a wide dense one, in float32: the first layer of a network."""

from __future__ import annotations

import numpy as np

from pgmlang.backends.cpu import team
from pgmlang.backends.cpu.dense_single import ONE_THREAD
from pgmlang.backends.cpu.intrinsics import fma, load, splat, store
from pgmlang.backends.cpu.jit import kernel
from pgmlang.ir.arrays import Array
from pgmlang.ir.sparse import Sparse

SPAN = 32  # columns of the product that stay in registers


def multiply(matrix: Sparse, dense: Array) -> Array:
    """`matrix @ dense`"""
    width = dense.shape[1]
    if width < SPAN:
        return multiply(matrix, np.pad(dense, ((0, 0), (0, SPAN - width))))[:, :width]
    flat, product = dense.astype(np.float32, copy=False).ravel(), np.empty(matrix.height * width, np.float32)
    flat, matrix = (
        flat if flat.flags.writeable else flat.copy(),
        matrix._replace(values=matrix.values.astype(np.float32)),
    )
    nanoseconds = (len(matrix.columns) + matrix.height) * width / 10
    if nanoseconds < ONE_THREAD:
        _multiply(matrix, flat, product, width, 0, matrix.height)
    else:
        at = team.balanced(matrix.row_at, 4 * team.threads_for(nanoseconds)).tolist()
        team.share(
            lambda task: _multiply(matrix, flat, product, width, at[task], at[task + 1]), len(at) - 1, nanoseconds
        )
    return product.reshape(matrix.height, width)


@kernel
def _multiply(matrix: Sparse, dense: Array, product: Array, width: int, first: int, stop: int) -> None:
    weighted = len(matrix.values) > 0
    for row in range(first, stop):
        for block in range(0, width, 2 * SPAN):  # the last spans overlap those before them
            left, right = min(block, width - SPAN), min(block + SPAN, width - SPAN)
            a = b = splat(0.0, SPAN)
            for entry in range(np.uint64(matrix.row_at[row]), np.uint64(matrix.row_at[row + 1])):
                start, scale = matrix.columns[entry] * width, matrix.values[entry] if weighted else np.float32(1.0)
                a, b = fma(load(dense, start + left, SPAN), scale, a), fma(load(dense, start + right, SPAN), scale, b)
            store(product, row * width + left, a)
            store(product, row * width + right, b)
