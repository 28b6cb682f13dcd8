"""What the multi-label formats share: a row of features and a row of labels for each example."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pgmlang.base.errors import Error, plural, shorten
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Column, Field, SparseColumn
from pgmlang.graph.foreign import is_sparse
from pgmlang.graph.sparse import Sparse, mostly_zeros
from pgmlang.io import cell_values
from pgmlang.io.datasets.lines import Lines
from pgmlang.io.datasets.prediction import Prediction
from pgmlang.io.datasets.protocol import Request

Place = Callable[[int], str]

log = logging.getLogger("pgmlang")


def bound(request: Request, format: str) -> tuple[Field, Field]:
    """Return the input that takes the features and the variable that takes the labels, or refuse the model."""
    kinds = [(field.kind, len(field.shape)) for field in (*request.inputs, *request.variables)]
    if kinds != [("real", 1), ("bool", 1)] or len(request.inputs) != 1:
        hint = "declare 'input x[D] : real' and 'var y[L] : bool', and no other input or variable"
        raise Error(f"the format {format} gives the features and the labels of each example", hint=hint)
    return request.inputs[0], request.variables[0]


def zeros(count: int, width: int, dtype: type, place: str) -> Array:
    what = f"a dense table of {plural(count, 'example')} by {plural(width, 'column')}"
    Budget().require(float(count) * width * np.dtype(dtype).itemsize, what, place, "use fewer examples or columns")
    return np.zeros((count, width), dtype)


def column(matrix: Array, missing: Array | None = None) -> Column:
    shapes = np.full((len(matrix), 1), matrix.shape[1], np.int64)
    return Column(matrix.ravel(), shapes, missing=None if missing is None else missing.ravel())


def features(matrix: Sparse, place: str) -> Column:
    """Return a column of features, which stays sparse if it is mostly zeros. Each row's indices must ascend."""
    if mostly_zeros(len(matrix.columns), matrix.height * matrix.width):
        return SparseColumn(matrix)
    dense = zeros(matrix.height, matrix.width, np.float64, place)
    dense[np.repeat(np.arange(matrix.height), np.diff(matrix.row_at)), matrix.columns] = (
        matrix.values if len(matrix.values) else 1.0
    )
    return column(dense)


def from_scipy(value: Any, field: Field) -> Column | None:
    """Return a SciPy matrix with a row for each example as a sparse column, or None if it must be dense."""
    if not (is_sparse(value) and value.ndim == 2):
        return None
    if field.variable or field.kind != "real" or len(field.shape) != 1 or value.dtype.kind not in "biuf":
        return None
    rows = value.astype(float).tocsr()
    rows.sum_duplicates()
    if not (mostly_zeros(rows.nnz, math.prod(rows.shape)) and rows.shape[1] < 2**31 and np.isfinite(rows.data).all()):
        return None
    return SparseColumn(Sparse(rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data, rows.shape[1]))


def numbers(words: Sequence[str], place: Place) -> Array:
    """Parse finite numbers. `place` gives a word's position in the file, from its index."""
    values = cell_values.plain_numbers(words)
    if values is None or not np.isfinite(values).all():
        at = next(at for at, word in enumerate(words) if not _is_finite(word))
        raise Error(f"'{shorten(words[at])}' is not a finite number", place(at))
    return values


def _is_finite(word: str) -> bool:
    number = cell_values.plain_numbers([word])
    return number is not None and math.isfinite(number[0])


def indices(words: Sequence[str]) -> Array:
    """Parse words that are known to be digits."""
    return np.fromiter(map(int, words), np.int64, len(words))


def refuse_repeats(rows: Array, positions: Array, place: Place) -> None:
    """Refuse a row that has an index twice. `rows` ascend, and `place` gives a row's position in the file."""
    same_row = np.diff(rows) == 0
    if (same_row & (np.diff(positions) <= 0)).any():
        ordered = positions[np.lexsort((positions, rows))]
        if (twice := same_row & (np.diff(ordered) == 0)).any():
            raise Error(f"the index {ordered[twice.argmax()]} comes twice in this row", place(rows[twice.argmax()]))


def within(field: Field, positions: Array, width: int, place: Place) -> Array:
    """Return a mask of the entries inside the width. A feature beyond it is ignored, and a label is refused."""
    inside = positions < width
    if not inside.all():
        first = int(inside.argmin())
        if field.variable:
            cause = f"there is no label {positions[first]}: '{field.name}' has {plural(width, 'label')}, from 0"
            hint = f"train a model that declares 'var {field.name}[{positions.max() + 1}] : bool'"
            raise Error(cause, place(first), hint)
        count = plural(int((~inside).sum()), "value")
        log.info("%s: '%s' ends at the index %d; ignored past it: %s", place(first), field.name, width - 1, count)
    return inside


class Rows(Lines):
    """The origin of examples that take one line each."""

    def place(self, example: int, name: str | None = None, entry: int = 0) -> str:
        return super().place(example)

    def predicted(self, predictions: Mapping[str, Prediction]) -> Array | None:
        """Return the labels [examples, labels], or None with probabilities, which these formats cannot hold."""
        (prediction,) = predictions.values()
        return prediction.column.values.reshape(self.count, -1) if prediction.probabilities is None else None
