"""Tables as data sets: one example a row, or a run of rows for fields whose first axis runs down the table."""

from __future__ import annotations

import csv
import io
import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from pgmlang.base.errors import Error, did_you_mean, listing
from pgmlang.graph.arrays import Array, ragged_arange
from pgmlang.graph.examples import Column, Examples, Field
from pgmlang.graph.schema import Reading
from pgmlang.io import cell_values, delimited, files, headers, outputs, spreadsheets
from pgmlang.io.datasets import binding, cells, coding
from pgmlang.io.datasets.binding import Binding, Layout
from pgmlang.io.datasets.lines import Lines
from pgmlang.io.datasets.prediction import Prediction
from pgmlang.io.datasets.protocol import TABLE_OPTIONS, Request, Rewritten
from pgmlang.io.delimited import Sheet

_DECIMAL_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_BY = Field("the option by", False, "text", (), ())

log = logging.getLogger("pgmlang")


class Table(binding.Headed, Protocol):
    """A CSV file or a DataFrame."""

    @property
    def lines(self) -> Array: ...

    def row_place(self, row: int) -> str: ...

    def columns(self, wanted: Mapping[str, tuple[Field, Sequence[int]]], request: Request) -> dict[str, Column]:
        """Return the cells at each field's positions, row after row. The shapes are yet to be set."""


def check(request: Request) -> None:
    request.allow("csv", *TABLE_OPTIONS, *(field.name for field in request.fields))
    by, names = request.word("by"), request.columns()
    if by and names and by not in names:
        raise Error(f"the option by names '{by}', which is not among the columns{did_you_mean(by, names)}")
    if request.word("gather") not in (None, "true", "false"):
        raise Error(f"the option gather is true or false, not '{request.word('gather')}'")
    if (decimal := request.word("decimal")) not in _DECIMAL_MARKS:
        raise Error(f"the option decimal is point or comma, not '{decimal}'")
    for field in request.fields:
        chosen = [] if field.name in TABLE_OPTIONS else request.words(field.name) or []
        if len(set(chosen)) < len(chosen) or "" in chosen:
            raise Error(f"the option {field.name} must name each of its columns once")


def read(path: Path, request: Request) -> Examples:
    given = request.columns()
    inputs = {field.name for field in request.inputs if field.name in (given or ())}

    def names_in(line: Sequence[str], is_first: bool) -> int:
        """Count the expected names in a line. With `columns` there may be no header, so one name is too few."""
        present = binding.named(line, request)
        if given and is_first and list(map(headers.key, line)) == list(map(headers.key, given)):
            return len(line) + 1
        return len(present) if given is None or (inputs <= present and (is_first or len(present) > 1)) else 0

    only_words = any(map(is_free_text, request.fields)) and all(f.kind in ("text", "auto") for f in request.fields)
    if files.extension(path) in spreadsheets.EXTENSIONS:
        source, separator = spreadsheets.as_csv(path, request.word("worksheet")), ","
    else:
        source, separator = files.read_text(path, request.word("encoding")), None
    if (rows := delimited.read(source, names_in, None if only_words else cell_values.is_number, separator)) is None:
        return Examples({}, 0)
    table = _File(**{field.name: getattr(rows, field.name) for field in fields(rows)})
    bound = binding.bind(table, request)
    columns, row_at, order = grouped(table, bound, request)
    origin = _Rows(table.file, table.lines[order], row_at, table, bound.layouts)
    origin.reading = Reading(bound.names)
    return Examples(columns, origin.count, origin)


def is_free_text(field: Field) -> bool:
    return not field.variable and field.kind == "text" and field.domain is None


class _File(Sheet):
    """A `Table` of text."""

    def row_place(self, row: int) -> str:
        return f"{self.file}:{self.lines[row] + 1}"

    def columns(self, wanted: Mapping[str, tuple[Field, Sequence[int]]], request: Request) -> dict[str, Column]:
        marks, no_shapes, columns = ["", *request.missing("?", "NA")], np.empty((0, 0), np.int64), {}
        numeric = {name: positions for name, (field, positions) in wanted.items() if self._is_numeric(field, positions)}
        if numeric:  # all at once, so that each column can show the decimal mark of the others
            order = {
                at: k for k, at in enumerate(dict.fromkeys(at for positions in numeric.values() for at in positions))
            }
            numbers = self.numbers(list(order), marks, _DECIMAL_MARKS[request.word("decimal")])
            for name, positions in numeric.items():
                values = (numbers if len(numeric) == 1 else numbers[:, [order[at] for at in positions]]).ravel()
                if (gaps := np.isnan(values)).any() and not wanted[name][0].may_lack_values:
                    row, at = divmod(int(gaps.argmax()), len(positions))
                    raise self.error(row, positions[at], f"a value of '{name}' is missing", "an input can have no gaps")
                columns[name] = Column(values, no_shapes, missing=gaps)
        if textual := {name: positions for name, (_, positions) in wanted.items() if name not in numeric}:
            order = {at: k for k, at in enumerate(sorted({at for positions in textual.values() for at in positions}))}
            codes, written = coding.encode(self.cells(list(order)))
            new_code, words = coding.encode(outputs.from_text(word.strip()) for word in written)
            codes = new_code[codes].reshape(len(self.records), -1)
            for name, positions in textual.items():
                field, picked = wanted[name][0], codes[:, [order[at] for at in positions]]
                columns[name] = coding.text_column(
                    field, picked, words, no_shapes, [""] if is_free_text(field) else marks
                )
        return columns

    def _is_numeric(self, field: Field, positions: Sequence[int]) -> bool:
        """Whether to parse as floats. Integers stay text, which keeps all their digits, unless written as 1.000."""
        if field.kind == "int" and field.domain is None:
            return any(re.search("[.,]", cell) for at in positions for cell in self.sample[at])
        return field.kind == "real"


def grouped(table: Table, bound: Binding, request: Request) -> tuple[dict[str, Column], Array, Array]:
    """Return each field's column, the bounds of the examples among the rows, and the order of rows that both use."""
    present = [field for field in request.fields if field.name in bound.layouts]
    wanted = {field.name: (field, bound.layouts[field.name].positions) for field in present}
    along = {field.axes[0]: field.name for field in present if bound.layouts[field.name].along_rows}
    if len(along) > 1:
        cause = f"{listing(along.values())} all run down the table, but along different axes ({listing(along)})"
        raise Error(cause, table.place, "use a folder of .npz files")
    if by := request.word("by"):
        if (at := headers.positions([by], bound.header, table.place)[0]) is None:
            raise Error(f"there is no column '{by}' to group the rows by{did_you_mean(by, bound.header)}", table.place)
        wanted[_BY.name] = _BY, [at]
    columns, rows = table.columns(wanted, request), len(table.lines)
    order, gather = np.arange(rows), request.word("gather") == "true"
    if by:
        row_at, order = _runs(columns[_BY.name], by, table, gather)
        columns = {name: _in_order(column, order) for name, column in columns.items()} if gather else columns
    elif gather:
        raise Error("the option gather needs the option by", hint="name the column that tells the examples apart")
    else:
        row_at = np.array([0, rows]) if along else np.arange(rows + 1)
        if along and (np.diff(table.lines) > 1).any():
            log.warning("%s: blank rows do not end an example; name the column that does with -D by=", table.file)
    return (
        {f.name: _shaped(columns[f.name], f, bound.layouts[f.name], row_at, order, table) for f in present},
        row_at,
        order,
    )


def _in_order(column: Column, order: Array) -> Column:
    values, missing = column.values.reshape(len(order), -1)[order].ravel(), column.missing
    return replace(
        column, values=values, missing=None if missing is None else missing.reshape(len(order), -1)[order].ravel()
    )


def _runs(keys: Column, by: str, table: Table, gather: bool) -> tuple[Array, Array]:
    """With `gather`, the examples are in the order of their first rows."""
    if keys.missing is not None and keys.missing.any():
        place = table.row_place(int(keys.missing.argmax()))
        raise Error(f"'{by}' is empty, so this row belongs to no example", place, "fill it in on every row")
    _, firsts, kinds = np.unique(keys.values, return_index=True, return_inverse=True)
    order = np.argsort(firsts[kinds], kind="stable") if gather else np.arange(len(kinds))
    row_at = cells.runs(np.diff(kinds[order], prepend=-1) != 0)
    if len(firsts) < len(row_at) - 1:
        remark = "and only neighbours form an example; -D gather=true joins them"
        log.warning("%s: rows with the same '%s' lie apart, %s", table.file, by, remark)
    return row_at, order


def _shaped(column: Column, field: Field, layout: Layout, row_at: Array, order: Array, table: Table) -> Column:
    """Return the column cut into examples. A field that does not run down the table repeats on an example's rows."""
    lengths = np.diff(row_at)
    shapes = np.tile(np.array(layout.shape, np.int64), (len(lengths), 1))
    if layout.along_rows:
        return replace(column, shapes=np.column_stack([lengths, shapes]))
    if len(lengths) == row_at[-1]:
        return replace(column, shapes=shapes)
    values = column.values.reshape(row_at[-1], -1)
    missing = np.zeros(values.shape, bool) if column.missing is None else column.missing.reshape(values.shape)
    firsts = np.repeat(row_at[:-1], lengths)
    if (differs := ((missing != missing[firsts]) | ((values != values[firsts]) & ~missing)).any(axis=1)).any():
        cause = f"'{field.name}' has one value for an example, but it changes on this row"
        hint = "-D by= names the column that tells the examples apart; -D NAME=a,b,c names those of a vector"
        raise Error(cause, table.row_place(int(order[differs.argmax()])), hint)
    return Column(values[row_at[:-1]].ravel(), shapes, column.words, missing[row_at[:-1]].ravel())


def _as_written(cell: object) -> object:
    return outputs.as_text(cell) if isinstance(cell, str) and not cell_values.is_number(cell) else cell


@dataclass(eq=False)
class _Rows(Lines):
    table: Sheet
    layouts: Mapping[str, Layout]
    format = "csv"

    def place(self, example: int, name: str | None = None, entry: int = 0) -> str:
        layout = self.layouts.get(name or "")
        return super().place(example, name, entry // len(layout.positions) if layout else 0)

    def rewritten(self, predictions: Mapping[str, Prediction]) -> Rewritten | None:
        table = self.table
        codes, words = coding.encode(table.cells(range(table.width)))
        written_words = np.array([_as_written(word.strip()) for word in words], object)
        columns = written_words[codes.reshape(-1, table.width)].T.tolist()
        header = list(table.header or [""] * table.width)
        in_file = np.argsort(self.lines).tolist()  # the rows of an example may lie apart
        for name, whole in predictions.items():
            if (added := self._columns(name, whole)) is None:
                return None
            positions = self.layouts[name].positions if name in self.layouts else ()
            for at, (title, column) in enumerate(added.items()):
                if at >= len(positions) and title not in header:
                    header.append(title)
                    columns.append([])
                written = {cell: _as_written(cell) for cell in set(column)}
                columns[positions[at] if at < len(positions) else header.index(title)] = list(
                    map(written.__getitem__, map(column.__getitem__, in_file))
                )
        head, body = io.StringIO(), io.StringIO()
        if table.header:
            csv.writer(head, delimiter=table.separator, lineterminator="\n").writerow(map(_as_written, header))
        csv.writer(body, delimiter=table.separator, lineterminator="\n").writerows(zip(*columns, strict=True))
        return Rewritten(head.getvalue(), body.getvalue())

    def _columns(self, name: str, prediction: Prediction) -> dict[str, list[object]] | None:
        """Return a prediction's columns by header, with a value for every row; None if its shapes do not fit."""
        shapes, lengths, layout = prediction.column.shapes, np.diff(self.item_at), self.layouts.get(name)
        in_runs = any(other.along_rows for other in self.layouts.values())
        along = layout.along_rows if layout else in_runs and shapes.shape[1] > 0 and (shapes[:, 0] == lengths).all()
        shape = shapes[0, int(along) :].tolist()
        if (shapes[:, int(along) :] != shape).any() or (layout and len(layout.positions) != math.prod(shape)):
            return None
        columns = prediction.table(name, shape, self.reading.columns.get(name))
        if along or len(lengths) == len(self.lines):
            return columns
        example_of_row = ragged_arange(lengths)[0].tolist()
        return {title: [column[at] for at in example_of_row] for title, column in columns.items()}
