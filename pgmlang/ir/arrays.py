"""The array type, and helpers for ragged rows held as offsets."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def offsets(lengths: Array) -> Array:
    """`[0, l0, l0 + l1, …]`: where each row starts, then where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def ragged_arange(lengths: Array) -> tuple[Array, Array]:
    """For every entry of rows with these lengths: its row, and its position in the row."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - offsets(lengths)[rows]


def equal_rows(matrix: Array) -> list[Array]:
    """The row numbers of a matrix, in ascending lists of equal rows."""
    if len(matrix) == 0:
        return []
    if (matrix == matrix[0]).all():
        return [np.arange(len(matrix))]
    order = np.lexsort(matrix.T[::-1])
    ordered = matrix[order]
    return np.split(order, np.flatnonzero((ordered[1:] != ordered[:-1]).any(axis=1)) + 1)
