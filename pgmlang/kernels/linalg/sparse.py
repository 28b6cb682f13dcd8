"""Sparse times dense matrix products. One thread sums each row of the result, in a fixed order."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.sparse import Sparse
from pgmlang.kernels import twinned
from pgmlang.kernels.runtime import parallel, recycling
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.simd.rows import (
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

_AHEAD = 75  # entries
_FEW_STEPS = 10**5  # sharing them out would take as long as doing them
_MOST_PARTS = 8  # of a transposed product: each reads all of the dense matrix
_SAMPLE = 4096  # entries, which show how to share the columns evenly


def _plain(dense: Array) -> Array:
    flat = np.ascontiguousarray(dense, np.float64).reshape(-1)
    return flat if flat.flags.writeable else flat.copy()


@twinned("sparse.multiply")
def multiply(matrix: Sparse, dense: Array) -> Array:
    """Return `matrix @ dense`."""
    width, flat = dense.shape[1], _plain(dense)
    product = recycling.empty(matrix.height * width)
    steps = (len(matrix.columns) + matrix.height) * (width + 2.0)
    run = for_width(_multiply, width, steps)
    if steps < _FEW_STEPS:
        run(matrix, flat, product, width, 0, matrix.height)
    else:
        bounds = parallel.balanced(matrix.row_at, parallel.parts_for(steps / 3))
        parallel.share(
            lambda at: run(matrix, flat, product, width, bounds[at], bounds[at + 1]), len(bounds) - 1, steps / 3
        )
    return product.reshape(matrix.height, width)


@dataclass(frozen=True, eq=False)
class Transposed:
    """The transpose of a sparse matrix. Each thread takes a range of columns, so none needs a copy of the product."""

    matrix: Sparse
    bounds: Array  # [parts + 1], into the columns
    cuts: list[Array]  # [parts + 1][rows]: where each part's entries start in each row

    @classmethod
    def of(cls, matrix: Sparse, width: int) -> Transposed:
        """Return the transpose, partitioned for products with dense matrices of this width."""
        parts = min(parallel.threads_for(len(matrix.columns) * (width + 2.0) / 3), _MOST_PARTS)
        inner, cuts = np.empty(0, np.int64), np.empty((parts - 1, matrix.height), np.int64)
        if parts > 1:
            sample = np.sort(np.random.default_rng(0).choice(matrix.columns, _SAMPLE))
            inner = sample[np.arange(1, parts) * _SAMPLE // parts].astype(np.int64)
            if not _cut(matrix, inner, cuts):
                matrix = matrix.ascending()
                _cut(matrix, inner, cuts)
        return cls(matrix, np.concatenate([[0], inner, [matrix.width]]), [matrix.row_at[:-1], *cuts, matrix.row_at[1:]])

    def squared(self) -> Transposed:
        return replace(self, matrix=self.matrix._replace(values=self.matrix.values**2))

    @twinned("sparse.matmul")
    def __matmul__(self, dense: Array) -> Array:
        matrix, width, flat, cuts, bounds = self.matrix, dense.shape[1], _plain(dense), self.cuts, self.bounds
        product, steps = recycling.empty(matrix.width * width), (len(matrix.columns) + matrix.width) * (width + 2.0)
        run = for_width(_multiply_transposed, width, steps)

        def work(at: int) -> None:
            run(matrix, cuts[at], cuts[at + 1], flat, product, width, bounds[at], bounds[at + 1])

        parallel.share(work, len(bounds) - 1, steps / 3)
        return product.reshape(matrix.width, width)


@kernel
def _cut(matrix: Sparse, bounds: Array, cuts: Array) -> bool:
    """Find where each part starts in each row. Return false if some row's columns are not grouped by part."""
    for part in range(len(bounds)):
        for row in range(len(matrix.row_at) - 1):
            cut = matrix.row_at[row]
            for entry in range(matrix.row_at[row], matrix.row_at[row + 1]):
                if matrix.columns[entry] < bounds[part]:
                    if entry > cut:
                        return False
                    cut += 1
            cuts[part, row] = cut
    return True


@helper
def _look_ahead(matrix: Sparse, entry: int, rows: Array, width: int, first: int, stop: int) -> None:
    """Prefetch the dense row that a later entry needs, unless another thread is writing it."""
    column = int(matrix.columns[np.uint64(min(entry + _AHEAD, len(matrix.columns) - 1))])
    start = min(max(column, first), stop - 1) * width
    prefetch(rows, start)
    prefetch(rows, start + width - 1)


@kernel
def _multiply(matrix: Sparse, dense: Array, product: Array, width: int, first: int, stop: int) -> None:
    width, weighted = known(width), len(matrix.values) > 0
    for entry in range(matrix.row_at[first] - _AHEAD, min(matrix.row_at[first], matrix.row_at[stop] - _AHEAD)):
        _look_ahead(matrix, entry, dense, width, -(2**31), 2**31)
    for row in range(first, stop):
        total = zero_row(WIDTH)
        for at in range(0 if WIDTH else width):
            product[np.uint64(row * width + at)] = 0.0
        for entry in range(matrix.row_at[row], matrix.row_at[row + 1]):
            _look_ahead(matrix, entry, dense, width, -(2**31), 2**31)
            start = int(matrix.columns[np.uint64(entry)]) * width
            scale = matrix.values[np.uint64(entry)] if weighted else 1.0
            if WIDTH:
                total = plus_scaled(total, load_row(dense, start, WIDTH), scale)
            else:
                add_row(product, row * width, dense, start, scale, width)
        if WIDTH:
            store_row(product, row * width, total)


@kernel
def _multiply_transposed(
    matrix: Sparse, starts: Array, stops: Array, dense: Array, product: Array, width: int, first: int, stop: int
) -> None:
    width, weighted = known(width), len(matrix.values) > 0
    for at in range(np.uint64(first * width), np.uint64(stop * width)):
        product[at] = 0.0
    for row in range(len(starts)):
        for entry in range(starts[row], stops[row]):
            _look_ahead(matrix, entry, product, width, first, stop)
            start = int(matrix.columns[np.uint64(entry)]) * width
            add_row(product, start, dense, row * width, matrix.values[np.uint64(entry)] if weighted else 1.0, width)
