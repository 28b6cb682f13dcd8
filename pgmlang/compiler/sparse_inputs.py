"""Multiplies an input that is mostly zeros as a sparse matrix, with dropout on its other entries alone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pgmlang.ir import expr as ex
from pgmlang.ir.sparse import from_dense
from pgmlang.tensor import build

_DENSEST = 0.125  # past this share of entries, BLAS is as quick
_FEWEST = 4096  # entries


def product(builder: build.Builder, rows: ex.Expr, weights: ex.Expr, weights_first: bool) -> ex.Expr | None:
    """Of a vector in each row and one matrix of weights, if the vectors are sparse enough."""
    if len(rows.shape) != 1 or len(weights.shape) != 2 or weights.varies or weights.random or not weights.learned:
        return None
    mask = None
    if isinstance(rows, ex.Apply) and rows.op == "*" and len(rows.args) == 2 and isinstance(rows.args[1], ex.Gather):
        rows, mask = rows.args[0], rows.args[1].args[0]
    if not isinstance(rows, ex.Const) or rows.value.size < _FEWEST:
        return None
    if np.count_nonzero(rows.value) > _DENSEST * rows.value.size:
        return None
    matrix = from_dense(rows.value)
    args = [builder.transpose(weights, [-1, -2]) if weights_first else weights]
    if mask is not None:
        if not (isinstance(mask, ex.Mask) and mask.shape == rows.value.shape):
            return None
        identities = np.repeat(mask.identities, np.diff(matrix.row_at))
        args.append(replace(mask, shape=identities.shape, identities=identities, entries=matrix.columns))
    node = ex.SparseProduct((matrix.height, args[0].shape[1]), tuple(args), matrix)
    return builder.gather(node, [build.per_row(np.arange(matrix.height))])
