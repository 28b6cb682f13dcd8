"""Makes the columns of a file agree with those of the files that it is used with, or refuses it."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.graph.examples import Column, Examples, Field, SparseColumn
from pgmlang.graph.sparse import Sparse
from pgmlang.io import headers
from pgmlang.io.datasets.multilabel import within, zeros
from pgmlang.io.datasets.protocol import Stored


def equal_widths(parts: Sequence[Examples], fields: Sequence[Field]) -> list[Examples]:
    """Return the parts, with each libsvm file as wide as the widest."""
    return [_resized(part, fields, parts) for part in parts]


def aligned(examples: Examples, training: Examples, fields: Sequence[Field]) -> Examples:
    """Return held-out examples with the columns of the training data, and its widths if their file states none."""
    return _resized(matched(examples, named_as(training, fields)), fields, [training])


def named_as(examples: Examples, fields: Sequence[Field]) -> list[Field]:
    """Return the fields with the column names of `examples`, where they have none yet."""
    return [replace(field, names=field.names or examples.column_names(field.name)) for field in fields]


def matched(examples: Examples, fields: Sequence[Field], renamed: Collection[str] = ()) -> Examples:
    """Return the examples with the columns that each field names, in its order. A missing one is refused.

    Columns without names are taken in their order. So are those of a field in `renamed`, if their names are new.
    """
    wanted = {field.name: field.names for field in fields if field.names}
    if all(examples.column_names(name) == names for name, names in wanted.items()):
        return examples
    columns = dict(examples.columns)
    for name, names in wanted.items():
        present = examples.column_names(name)
        if name not in columns or present in (None, names) or len(present) == len(names) == 1:
            continue
        if name not in renamed or None not in headers.positions(names, present, examples.place(0)):
            positions = headers.required(name, names, present, examples.place(0))
            columns[name] = _selected(columns[name], positions, len(present))
    origin = copy.copy(examples.origin)
    origin.reading = replace(origin.reading, columns={**origin.reading.columns, **wanted})
    return Examples(columns, len(examples), origin, examples.numbers)


def _selected(column: Column, positions: Sequence[int], width: int) -> Column:
    """Return the column with only the given positions of each of its rows of `width` values."""
    if isinstance(column, SparseColumn):
        from scipy.sparse import csr_array

        old = column.matrix
        values = old.values if len(old.values) else np.ones(len(old.columns))
        new = csr_array((values, old.columns, old.row_at), (old.height, width))[:, positions].sorted_indices()
        return SparseColumn(Sparse(new.indptr.astype(np.int64), new.indices.astype(np.int32), new.data, len(positions)))
    shapes = column.shapes.copy()
    shapes[shapes[:, -1] == width, -1] = len(positions)
    missing = None if column.missing is None else column.missing.reshape(-1, width)[:, positions].ravel()
    return replace(
        column, values=column.values.reshape(-1, width)[:, positions].ravel(), shapes=shapes, missing=missing
    )


def _resized(examples: Examples, fields: Sequence[Field], references: Sequence[Examples]) -> Examples:
    """Return libsvm examples as wide as the widest of `references`. Any others are returned unchanged."""
    if not (isinstance(examples.origin, Stored) and examples.origin.format == "libsvm" and examples):
        return examples
    columns = dict(examples.columns)
    for field in fields:
        widths = [int(other.columns[field.name].shapes.max()) for other in references if field.name in other.columns]
        if field.name in columns and widths:
            columns[field.name] = _with_width(examples, field, max(widths))
    return Examples(columns, len(examples), examples.origin, examples.numbers)


def _with_width(examples: Examples, field: Field, width: int) -> Column:
    old = examples.columns[field.name]
    lengths = old.shapes[:, 0]
    if lengths.max() == width:
        return old
    if isinstance(old, SparseColumn):
        matrix = old.matrix
        inside = within(field, matrix.columns, width, lambda at: examples.place(matrix.row_of(at)))
        return SparseColumn(
            matrix._replace(columns=np.where(inside, matrix.columns, -1), width=width).without_unknown()
        )
    given = np.flatnonzero(lengths)  # the others are unlabelled
    values = old.values.reshape(len(given), int(lengths.max()))
    rows, positions = np.nonzero(values[:, width:])
    within(field, positions + width, width, lambda at: examples.place(given[rows[at]]))
    new = zeros(len(given), width, values.dtype.type, examples.place(0))
    new[:, : values.shape[1]] = values[:, :width]
    return Column(new.ravel(), np.where(old.shapes > 0, width, 0))
