"""A sparse matrix, or its transpose, times a dense one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pgmlang.graph.arrays import Array, offsets, ragged_arange
from pgmlang.graph.sparse import Sparse
from pgmlang.kernels.cuda.arrays import contiguous, empty, kept, remembered, upload
from pgmlang.kernels.cuda.launch import module, real

if TYPE_CHECKING:
    from pgmlang.kernels.linalg.sparse import Transposed

_LONGEST = 128  # entries that one thread adds


class Rows:
    """The pattern of a sparse matrix. Long rows are split into pieces, whose sums a further level adds up."""

    def __init__(self, row_at: Array, columns: Array | None = None) -> None:
        """Without `columns`, entry e is in column e."""
        self._indexed, self._columns = columns is not None, upload([] if columns is None else columns, np.int32)
        self._levels = []
        while (lengths := np.diff(row_at)).max(initial=0) > _LONGEST:
            pieces = -(-lengths // _LONGEST)
            row, piece = ragged_arange(pieces)
            self._levels.append(upload(np.append(row_at[row] + piece * _LONGEST, row_at[-1]), np.int64))
            row_at = offsets(pieces)
        self._levels.append(upload(row_at, np.int64))

    def times(self, dense: Array, values: Array | None = None, maximise: bool = False) -> Array:
        """Return the matrix times `dense`. Without `values`, every entry of the matrix is 1."""
        dtype = np.dtype(np.float32 if dense.dtype == np.float32 else float)
        dense, width = contiguous(dense, dtype), dense.shape[1]
        for level, row_at in enumerate(self._levels):
            product = empty((len(row_at) - 1, width), dtype)
            module("sparse", REAL=real(dtype)).run(
                "multiply",
                product.size,
                rows=len(product),
                width=width,
                indexed=self._indexed and not level,
                weighted=values is not None and not level,
                maximise=maximise,
                row_at=row_at,
                columns=self._columns,
                values=empty(0, dtype) if values is None else contiguous(values, dtype),
                dense=dense,
                product=product,
            )
            dense = product
        return dense


def multiply(matrix: Sparse, dense: Array) -> Array:
    rows = remembered(matrix.columns, ("rows", id(matrix.row_at)), lambda: Rows(matrix.row_at, matrix.columns))
    return rows.times(dense, kept(matrix.values) if len(matrix.values) else None)


def matmul(transposed: Transposed, dense: Array) -> Array:
    """Return `transposed @ dense`. The transpose is stored explicitly, so that no two threads add to one number."""
    matrix = transposed.matrix

    def plan() -> tuple[Rows, Array]:
        turned, order = matrix.transposed()
        return Rows(turned.row_at, turned.columns), upload(order)

    rows, order = remembered(matrix.columns, ("columns", id(matrix.row_at), matrix.width), plan)
    return rows.times(dense, kept(matrix.values)[order] if len(matrix.values) else None)
