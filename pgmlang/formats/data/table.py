"""CSV and TSV: one example a row, or a run of rows for fields whose first axis runs down the table."""

from __future__ import annotations

import csv
import io
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pgmlang.errors import Error, did_you_mean, listing, plural
from pgmlang.formats import outputs, spelling
from pgmlang.formats.data import cells, coding, headers, sheet
from pgmlang.formats.data.headers import Layout
from pgmlang.formats.data.lines import Lines
from pgmlang.formats.data.prediction import Prediction
from pgmlang.formats.data.reader import Request, Rewritten
from pgmlang.formats.data.sheet import Sheet
from pgmlang.ir.arrays import Array, ragged_arange
from pgmlang.ir.examples import Column, Examples, Field
from pgmlang.ir.schema import Reading

log = logging.getLogger("pgmlang")


def check(request: Request) -> None:
    request.allow("csv", "columns", "by", "missing")
    by, names = request.word("by"), request.columns()
    if by and names and by not in names:
        raise Error(f"the option by names '{by}', which is not among the columns{did_you_mean(by, names)}")


def read(path: Path, request: Request) -> Examples:
    names = request.columns()
    bound = None if names is None else [field for field in request.fields if field.name in names]
    table = sheet.read(path, request.fields, bound, request.word("encoding"))
    if table is None:
        return Examples({}, 0)
    if names is None or _header_decides(table, names, bound or []):
        header, layouts = _by_header(table, request)
    else:
        table = _with_empty_columns(table, names, request)
        header, layouts = _by_position(table, names, request)
    _check_complete(table, header, layouts, request)
    fields = [field for field in request.fields if field.name in layouts]
    split, numbers = table.parsed(_real_columns(header, fields, layouts, request))
    row_at = _example_rows(split, header, layouts, request)
    columns = {field.name: _column(split, numbers, field, layouts[field.name], row_at, request) for field in fields}
    origin = _Rows(table.file, table.rows, row_at, table, layouts)
    if table.header:
        arrays = {name: layout.positions for name, layout in layouts.items() if layout.shape}
        origin.reading = Reading({name: tuple(table.header[at] for at in own) for name, own in arrays.items()})
    return Examples(columns, origin.count, origin)


def _header_decides(table: Sheet, names: Sequence[str], bound: Sequence[Field]) -> bool:
    """The option `columns` may rename a header's columns, but not move those that already have a field's name."""
    header = table.header or []
    named = headers.named(header, bound)
    in_place = {name for name, cell in zip(names, header, strict=False) if headers.key(name) == headers.key(cell)}
    complete = all(field.name in named for field in bound if not field.variable)
    return bool(named - in_place or (named and complete and table.width != len(names)))


def _by_header(table: Sheet, request: Request) -> tuple[Sequence[str], dict[str, Layout]]:
    header = table.header or ["_"] * table.width
    layouts = headers.layouts(header, request.fields, table.place)
    arrays = [field for field in request.inputs if field.kind == "real" and field.shape and field.name not in layouts]
    used = {at for layout in layouts.values() for at in layout.positions}
    ignored = ("", "unnamed:0", headers.key(request.word("by") or ""))  # pandas' names for its index
    rest = [
        at for at, cell in enumerate(header) if at not in used and (cell == "_" or headers.key(cell) not in ignored)
    ]
    if len(arrays) == 1 and rest:
        which = f" ({listing(header[at] for at in rest)})" if table.header else ""
        log.info("%s: '%s' takes the remaining %s%s", table.file, arrays[0].name, plural(len(rest), "column"), which)
        layouts[arrays[0].name] = _remaining(arrays[0], rest, layouts, request, table)
    return header, layouts


def _with_empty_columns(table: Sheet, names: Sequence[str], request: Request) -> Sheet:
    """Empty columns at the end are only trailing separators, unless the option `columns` needs them."""
    absent, variables = names[table.width :], {field.name for field in request.variables}
    if len(absent) > table.empty or set(absent) <= variables:
        return table
    return replace(table, width=len(names), empty=table.empty - len(absent))


def _by_position(table: Sheet, names: Sequence[str], request: Request) -> tuple[Sequence[str], dict[str, Layout]]:
    """The variables' columns at the end may be absent."""
    fields = {field.name: field for field in request.fields}
    last = fields.get(names[-1])
    spreads = last is not None and not last.variable and bool(last.shape)
    absent = names[table.width :]
    if (table.width > len(names) and not spreads) or not set(absent) <= {field.name for field in request.variables}:
        cause = f"the file has {plural(table.width, 'column')}, and the option columns names {len(names)}"
        raise Error(f"{cause} ({listing(names)})", table.place, "'_' skips a column")
    single = names[:-1] if spreads else names[: table.width]
    layouts = {n: headers.layout(fields[n], [at], (), table.place) for at, n in enumerate(single) if n in fields}
    if last is not None and spreads:
        layouts[last.name] = _remaining(last, range(len(single), table.width), layouts, request, table)
    return names[: table.width], layouts


def _remaining(
    field: Field, rest: Sequence[int], others: Mapping[str, Layout], request: Request, table: Sheet
) -> Layout:
    """A single column for `x[T]` is a sequence, unless the other fields make every row an example."""
    if table.empty:
        log.warning(
            "%s: column %d is empty throughout, so it is no part of '%s'", table.file, table.width + 1, field.name
        )
    in_runs = request.word("by") or not others or any(layout.along_rows for layout in others.values())
    shape = () if in_runs and len(rest) == len(field.shape) == 1 else (len(rest),)
    return headers.layout(field, rest, shape, table.place)


def _check_complete(table: Sheet, header: Sequence[str], layouts: Mapping[str, Layout], request: Request) -> None:
    used = {at for layout in layouts.values() for at in layout.positions}
    spare = [cell for at, cell in enumerate(header) if at not in used]
    absent = [field for field in request.fields if field.name not in layouts]
    unlabelled = not any(field.name in layouts for field in request.variables)
    for field in sorted(absent, key=lambda field: field.variable):
        close = did_you_mean(field.name, spare)
        if not field.variable or not layouts or (request.labelled and unlabelled):
            has = f"the header has {listing(table.header)}" if table.header else "no header was found"
            hint = f"{has}; name the columns with -D columns=a,b,c, or another format with -D format="
            raise Error(f"there is no column for '{field.name}'{close}", table.place, hint)
        if close:
            log.warning("%s: there is no column for '%s'%s", table.place, field.name, close)
    if absent:
        log.info("%s: with no column, these are missing throughout: %s", table.file, listing(f.name for f in absent))


def _real_columns(
    header: Sequence[str], fields: Sequence[Field], layouts: Mapping[str, Layout], request: Request
) -> set[int]:
    """There are none if an option needs one of them as it is written."""
    reals = {at for field in fields if field.kind == "real" for at in layouts[field.name].positions}
    by = request.word("by")
    grouping = by is not None and any(headers.key(header[at]) == headers.key(by) for at in reals if at < len(header))
    return set() if grouping or any(map(spelling.is_number, request.missing())) else reals


def _example_rows(table: Sheet, header: Sequence[str], layouts: Mapping[str, Layout], request: Request) -> Array:
    """Where each example starts among the rows, then where the last one ends."""
    along = {
        field.axes[0]: field.name
        for field in request.fields
        if field.name in layouts and layouts[field.name].along_rows
    }
    if len(along) > 1:
        cause = f"{listing(along.values())} all run down the table, but along different axes ({listing(along)})"
        raise Error(cause, table.place, "use a folder of .npz files")
    by = request.word("by")
    if by is None:
        if along and (np.diff(table.rows) > 1).any():
            log.warning("%s: blank rows do not end an example; name the column that does with -D by=", table.file)
        return np.array([0, len(table.rows)]) if along else np.arange(len(table.rows) + 1)
    at = headers.position(by, header, (), table.place)
    if at is None:
        raise Error(f"there is no column '{by}' to group the rows by{did_you_mean(by, header)}", table.place)
    keys = table.cells.column(table.rows, at)
    if (keys == cells.EMPTY).any():
        place = f"{table.file}:{table.rows[np.argmax(keys == cells.EMPTY)] + 1}"
        raise Error(f"'{by}' is empty, so this row belongs to no example", place, "fill it in on every row")
    row_at = cells.runs(np.diff(keys, prepend=-1) != 0)
    if len(np.unique(keys)) < len(row_at) - 1:
        log.warning("%s: rows with the same '%s' lie apart, and only neighbours form an example", table.file, by)
    return row_at


def _column(
    table: Sheet, numbers: Array | None, field: Field, layout: Layout, row_at: Array, request: Request
) -> Column:
    numbers, lengths = numbers if field.kind == "real" else None, np.diff(row_at)
    codes = table.cells.columns(table.rows, layout.positions) if numbers is None else numbers.take(layout.positions, 1)
    shapes = np.tile(np.array(layout.shape, np.int64), (len(lengths), 1))
    if layout.along_rows:
        shapes = np.column_stack([lengths, shapes])
    elif len(lengths) < len(codes):
        if (differs := (codes != np.repeat(codes[row_at[:-1]], lengths, axis=0)).any(axis=1)).any():
            cause = f"'{field.name}' has one value for an example, but it changes on this row"
            hint = "the option by names the column that tells the examples apart"
            raise Error(cause, f"{table.file}:{table.rows[differs.argmax()] + 1}", hint)
        codes = codes[row_at[:-1]]
    if numbers is not None:
        return Column(codes.ravel(), shapes)
    free_text = not field.variable and field.kind == "text" and field.domain is None
    column = coding.text_column(
        field, codes, table.cells.words, shapes, ["", *(() if free_text else request.missing("?", "NA"))]
    )
    if field.kind not in ("text", "auto"):
        return column
    new_code, words = coding.encode(map(outputs.from_text, column.words or ()))
    return replace(column, values=new_code[column.values], words=words)


def _as_written(cell: object) -> object:
    return outputs.as_text(cell) if isinstance(cell, str) and not spelling.is_number(cell) else cell


@dataclass(eq=False)
class _Rows(Lines):
    table: Sheet
    layouts: Mapping[str, Layout]
    format = "csv"

    def place(self, example: int, name: str | None = None, entry: int = 0) -> str:
        layout = self.layouts.get(name or "")
        return super().place(example, name, entry // len(layout.positions) if layout else 0)

    def rewritten(self, predictions: Mapping[str, Prediction]) -> Rewritten | None:
        table = self.table.whole()
        words = np.array(list(map(_as_written, table.cells.words)), object)
        columns = words[table.cells.columns(table.rows, range(table.width))].T.tolist()
        header = list(table.header or [""] * table.width)
        for name, whole in predictions.items():
            if (added := self._columns(name, whole)) is None:
                return None
            own = self.layouts[name].positions if name in self.layouts else ()
            for at, (title, column) in enumerate(added.items()):
                if at >= len(own) and title not in header:
                    header.append(title)
                    columns.append([])
                written = {cell: _as_written(cell) for cell in set(column)}
                columns[own[at] if at < len(own) else header.index(title)] = list(map(written.__getitem__, column))
        head, body = io.StringIO(), io.StringIO()
        if table.header:
            csv.writer(head, delimiter=table.separator, lineterminator="\n").writerow(map(_as_written, header))
        csv.writer(body, delimiter=table.separator, lineterminator="\n").writerows(zip(*columns, strict=True))
        return Rewritten(head.getvalue(), body.getvalue())

    def _columns(self, name: str, prediction: Prediction) -> dict[str, list[object]] | None:
        """By header, with a value for every row. None if the examples' shapes do not fit the rows."""
        shapes, lengths, layout = prediction.column.shapes, np.diff(self.item_at), self.layouts.get(name)
        in_runs = any(other.along_rows for other in self.layouts.values())
        along = layout.along_rows if layout else in_runs and shapes.shape[1] > 0 and (shapes[:, 0] == lengths).all()
        shape = shapes[0, int(along) :].tolist()
        if (shapes[:, int(along) :] != shape).any() or (layout and len(layout.positions) != math.prod(shape)):
            return None
        columns = prediction.table(name, shape)
        if along or len(lengths) == len(self.lines):
            return columns
        example_of_row = ragged_arange(lengths)[0].tolist()
        return {title: [column[at] for at in example_of_row] for title, column in columns.items()}
