"""Tables in memory: pandas, polars and Arrow tables, and dicts of columns. They are bound as a CSV file is."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.errors import Error, plural
from pgmlang.graph.examples import Column, Examples, Field, Origin
from pgmlang.graph.foreign import columns_of
from pgmlang.graph.schema import Reading
from pgmlang.io import cell_values, delimited, headers
from pgmlang.io.datasets import binding, csv_table, objects
from pgmlang.io.datasets.protocol import Request


def as_columns(data: object, request: Request) -> Mapping[Any, Any] | None:
    """Return the columns of a DataFrame, or of dicts that are keyed as a table is and not by the model's names."""
    if (columns := columns_of(data)) is not None:
        return columns
    rows: Any = data if isinstance(data, list | tuple) and data else None
    keyed = rows[0] if rows else data
    if not isinstance(keyed, Mapping) or not (absent := [f for f in request.fields if f.name not in keyed]):
        return None
    present = binding.named(list(map(str, keyed)), request)
    if not any(field.name in present or (field.shape and not field.variable) for field in absent):
        return None
    if rows:
        if _holds_arrays(list(keyed.values())) or not all(isinstance(row, Mapping) for row in rows):
            return None
        return {name: [row.get(name) for row in rows] for name in dict.fromkeys(itertools.chain.from_iterable(rows))}
    if not all(isinstance(v, list | tuple | range) or (np.ndim(v) and columns_of(v) is None) for v in keyed.values()):
        return None
    columns = {name: list(v) if isinstance(v, list | tuple | range) else np.asarray(v) for name, v in keyed.items()}
    if any(isinstance(values, np.ndarray) and not values.ndim for values in columns.values()):  # a sparse matrix
        return None
    if len(counts := {len(values): name for name, values in columns.items()}) > 1:
        raise Error(" and ".join(f"the column '{name}' has {plural(count, 'value')}" for count, name in counts.items()))
    return columns


def _title(name: object) -> str:
    """Return a column's name as text. A MultiIndex of pandas has tuples."""
    return " ".join(map(str, name if isinstance(name, tuple) else [name])).strip()


def _holds_arrays(values: Any) -> bool:
    return any(np.iterable(value) and not isinstance(value, str | bytes) for value in values[: delimited.SAMPLE])


class _Frame:
    """A `table.Table`. Columns that are numbered from 0, as pandas does by default, have no header."""

    file = place = "the table"
    empty = 0

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self.values, self.width = list(columns.values()), len(columns)
        self.header = None if list(columns) == list(range(len(columns))) else list(map(_title, columns))
        self.lines = np.arange(len(self.values[0]) if columns else 0)

    @cached_property
    def sample(self) -> list[list[str]]:
        return [["" if objects.is_missing(v) else str(v) for v in values[: delimited.SAMPLE]] for values in self.values]

    def row_place(self, row: int) -> str:
        return f"row {row}"

    def columns(self, wanted: Mapping[str, tuple[Field, Sequence[int]]], request: Request) -> dict[str, Column]:
        return {name: self._column(field, positions, request) for name, (field, positions) in wanted.items()}

    def _column(self, field: Field, positions: Sequence[int], request: Request) -> Column:
        parts = [self.values[at] for at in positions]
        numeric = all(isinstance(part, np.ndarray) and part.dtype.kind in "biuf" for part in parts)
        if numeric:
            entries: Any = np.stack(parts, axis=1).ravel()
        elif len(parts) == 1 and isinstance(parts[0], list):
            entries = parts[0]
        else:
            entries = list(itertools.chain.from_iterable(zip(*parts, strict=True)))
        scalar, origin = replace(field, axes=(), shape=()), _Cells(len(parts))
        column = objects.by_name({field.name: entries}, [scalar], origin).columns[field.name]
        marks = [] if csv_table.is_free_text(field) else ["", *request.missing("?")]
        if column.words is None:
            unknown = np.isin(column.values, [float(m) for m in marks if cell_values.plain_numbers([m]) is not None])
        else:
            declared = field.domain.labels if field.domain else ()
            unknown = np.array([word in marks and word not in declared for word in column.words])[column.values]
        gaps = [mask for mask in (column.missing, unknown) if mask is not None and mask.any()]
        if gaps and not field.may_lack_values:
            row, at = divmod(int(np.logical_or.reduce(gaps).argmax()), len(parts))
            title = self.header[positions[at]] if self.header else positions[at]
            raise Error(
                f"in the column '{title}', a value is missing or NaN", f"row {row}", "an input can have no gaps"
            )
        return replace(column, missing=np.logical_or.reduce(gaps) if gaps else None)


class _Cells(Origin):
    """The origin of the cells of `width` columns, taken row after row."""

    def __init__(self, width: int) -> None:
        self.width = width

    def place(self, example: int, name: str | None = None, entry: int = 0) -> str:
        return f"row {example // self.width}"


def read(columns: Mapping[Any, Any], request: Request) -> Examples:
    """Return the examples in a table. A column of arrays, named as a field, has one example's value in each row."""
    frame, origin = _Frame(columns), Origin()
    if not len(frame.lines):
        return Examples({}, 0)
    positions = headers.positions([field.name for field in request.fields], frame.header or (), frame.place)
    nested = {
        field.name: at
        for field, at in zip(request.fields, positions, strict=True)
        if at is not None and (field.shape or field.kind == "features") and _holds_arrays(frame.values[at])
    }
    whole = [field for field in request.fields if field.name in nested]
    arrays = objects.by_name({name: frame.values[at] for name, at in nested.items()}, whole, origin).columns
    if nested:  # so each row is an example
        options = {
            option: value for option, value in request.options.items() if option not in ("by", "gather", "columns")
        }
        request = Request([field for field in request.fields if field.name not in nested], options)
    bound = binding.bind(frame, request, list(nested.values()))
    for name in (name for name, layout in bound.layouts.items() if nested and layout.along_rows):
        raise Error(f"'{name}' needs an array in each row, as '{whole[0].name}' has", frame.place)
    flat, row_at, _ = csv_table.grouped(frame, bound, request)
    origin.reading = Reading(bound.names)
    return Examples(arrays | flat, len(row_at) - 1, origin)
