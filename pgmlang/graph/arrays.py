"""The array type, and helpers for ragged rows held as offsets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def offsets(lengths: Array) -> Array:
    """Return `[0, l0, l0 + l1, …]`: where each row starts, then where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=starts[1:])
    return starts


def ragged_arange(lengths: Array) -> tuple[Array, Array]:
    """Return the row of every entry in rows of these lengths, and its position in that row."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - offsets(lengths)[rows]


def equal_rows(matrix: Array) -> list[Array]:
    """Return the row numbers of a matrix, in ascending lists of equal rows."""
    if len(matrix) == 0:
        return []
    if (matrix[1:] == matrix[:-1]).all():
        return [np.arange(len(matrix))]
    if matrix.dtype == bool and matrix.shape[1] <= 8:  # bytes are sorted by counting
        matrix = (matrix.view(np.uint8) @ (128 >> np.arange(matrix.shape[1])).astype(np.uint8))[:, None]
    order = np.lexsort(matrix.T[::-1])
    ordered = matrix[order]
    return np.split(order, np.flatnonzero((ordered[1:] != ordered[:-1]).any(axis=1)) + 1)


def sorted_set(values: Array) -> Array:
    """Return `np.unique(values)`, by sorting. NumPy hashes, which takes 40 times as long for a million integers."""
    ordered = np.sort(values, axis=None)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def repeated(keys: Array) -> Array:
    """Return the keys that occur more than once."""
    ordered = np.sort(keys)
    return ordered[1:][ordered[1:] == ordered[:-1]]


def ranges(starts: Array, lengths: Array) -> Array:
    """Return `starts[i] … starts[i] + lengths[i] − 1` for each i, end to end."""
    at = offsets(lengths)
    if at[-1] == len(lengths) and lengths.all():
        return np.zeros(len(lengths), np.int64) + starts
    return (starts - at[:-1]).repeat(lengths) + np.arange(at[-1])


def distinct_rows(columns: Sequence[Array], count: int) -> tuple[Array, Array]:
    """Return one row number for each distinct row of the columns, in ascending order, and each row's kind."""
    keys, span = np.zeros(count, np.int64), 1
    for column in columns if count else ():
        low = int(column.min())
        width = int(column.max()) - low + 1
        if span * width >= 2**62:
            (keys, span), (column, width), low = _ranks(keys, span), _ranks(column, 2**63), 0
        keys *= width
        keys += column
        keys -= low
        span *= width
    kinds, span = _ranks(keys, span)
    one_of = np.empty(span, np.int64)
    one_of[kinds] = np.arange(count)
    return one_of, kinds


def _ranks(keys: Array, span: int) -> tuple[Array, int]:
    """Return each key's place among the distinct keys, which lie in 0..span − 1, and their number."""
    if span > 8 * len(keys):
        distinct, places = np.unique(keys, return_inverse=True)
        return places, len(distinct)
    present = np.zeros(span, bool)
    present[keys] = True
    places = offsets(present)
    return places[keys], int(places[-1])


def correlations(covariances: Array) -> Array:
    """Return matrices [..., D, D] with ones on their diagonals. So scaled, their eigenvalues do not depend on units."""
    scale = np.sqrt(np.abs(np.diagonal(covariances, 0, -2, -1))) + 1e-150
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(covariances / scale[..., None] / scale[..., None, :]))


def normalise(values: Array, row_at: Array) -> None:
    """Divide each row by its sum, in place. No row may be empty, but there may be no rows."""
    values /= np.add.reduceat(values, row_at[:-1]).repeat(np.diff(row_at))


def row_peaks(values: Array, row_at: Array) -> Array:
    """Return the highest value of each row of log-scores, or 0 for a row that is all −∞. No row may be empty."""
    peaks = np.maximum.reduceat(values, row_at[:-1])
    return np.where(peaks > -np.inf, peaks, 0.0)


def log_normalised(values: Array, row_at: Array) -> tuple[Array, Array]:
    """Return each row of log-scores as log-probabilities, and its log-sum-exp. A row of −∞ stays so."""
    peaks, lengths = row_peaks(values, row_at), np.diff(row_at)
    shifted = values - np.repeat(peaks, lengths)
    with np.errstate(divide="ignore"):
        log_sums = np.log(np.add.reduceat(np.exp(shifted), row_at[:-1]))
    return shifted - np.repeat(np.where(log_sums > -np.inf, log_sums, 0.0), lengths), peaks + log_sums
