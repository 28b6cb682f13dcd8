"""Makes the columns of a file agree with those of the files that it is used with, or refuses it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from pgmlang.errors import Error
from pgmlang.formats.data.multilabel import within, zeros
from pgmlang.formats.data.reader import Heading, Stored
from pgmlang.ir.examples import Column, Examples, Field, SparseColumn


def agreeing(parts: Sequence[Examples], fields: Sequence[Field]) -> list[Examples]:
    """With each libsvm file as wide as the widest part."""
    check_headings(map(heading_of, parts))
    return [_resized(part, fields, parts) for part in parts]


def aligned(examples: Examples, training: Examples, fields: Sequence[Field]) -> Examples:
    """Held-out examples, with the widths of the training data if their file does not state any."""
    check_headings(map(heading_of, (training, examples)))
    return _resized(examples, fields, [training])


def heading_of(examples: Examples) -> Heading | None:
    return examples.origin.heading if isinstance(examples.origin, Stored) else None


def check_headings(headings: Iterable[Heading | None]) -> None:
    firsts: dict[str, Heading] = {}
    for own in filter(None, headings):
        for what, names in own.names.items():
            first = firsts.setdefault(what, own)
            if names != first.names[what] and (own.exact or sorted(names) == sorted(first.names[what])):
                cause = f"its {what} differ {'from' if own.exact else 'in order from'} those of {first.file}"
                raise Error(cause, own.file, "the files need the same features and labels, in the same order")


def _resized(examples: Examples, fields: Sequence[Field], models: Sequence[Examples]) -> Examples:
    if not (isinstance(examples.origin, Stored) and examples.origin.format == "libsvm" and examples):
        return examples
    columns = dict(examples.columns)
    for field in fields:
        widths = [int(model.columns[field.name].shapes.max()) for model in models if field.name in model.columns]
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
