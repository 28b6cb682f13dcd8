"""The GPU version of `graphs.softmax`."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.cuda.arrays import contiguous, fresh, kept, zeros
from pgmlang.kernels.cuda.factors import normalise_rows
from pgmlang.kernels.graphs.softmax import Exponentials


def exponentials(scores: Array, row_at: Array) -> Exponentials:
    """Return the scores unchanged: the GPU's kernels stay in the log domain, which is safe for any scores."""
    return Exponentials(contiguous(scores, float), zeros(len(row_at) - 1), np.inf, True)


def softmax(scores: Array, row_at: Array) -> tuple[float, Array]:
    logs = fresh(scores, float)
    return normalise_rows(logs, kept(row_at, np.int64)), np.exp(logs, out=logs)
