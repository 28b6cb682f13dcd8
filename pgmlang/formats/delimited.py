"""An input from CSV or plain text, as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pgmlang.errors import Error, Source, plural
from pgmlang.formats import spelling
from pgmlang.ir.arrays import Array
from pgmlang.ir.variables import Domain

_SHEET_ERROR = r"#(?:[A-Z/0]+[!?]|N/A|#+(?![^,;\t\n]))"  # such as #DIV/0!, which is no comment
_MISSING = re.compile(rf"(?i:|\?|na|n/a|nan|null|none|-)|{_SHEET_ERROR}")

log = logging.getLogger("pgmlang")


@dataclass(frozen=True)
class Wanted:
    """The declaration of the input that a file is read for."""

    name: str
    shape: tuple[int | None, ...]  # None for a length that the data sets
    text: bool = False
    domain: Domain | None = None


@dataclass
class _Row:
    line: int
    cells: list[str]


def read(source: Source, wanted: Wanted, prose: bool) -> Array:
    """With `prose` (a .txt file), text is split at white space and nothing else."""
    rank = len(wanted.shape)
    if rank > 2:
        raise Error(
            f"a text file holds one or two axes, and '{wanted.name}' has {rank}", source.name, "use a .npy file"
        )
    free_text = wanted.text and wanted.domain is None
    if free_text and prose and rank < 2:
        return np.array(re.findall(r"[^ \t\n]+", source.text) if rank else source.text.strip(), object)
    is_value = _test_for_values(wanted)
    rows = _rows(source, None if free_text else is_value, " " if free_text and prose else None)
    rows = _without_headings(rows, wanted, None if free_text else is_value, source.name)
    if not rows:
        raise Error("the file holds no values", source.name)
    run_on = prose and rank == 1 and not any(mark in source.text for mark in ",;\t")  # values wrapped over lines
    width = len(rows[0].cells)
    for row in [] if run_on else rows:
        if len(row.cells) != width:
            cause = f"this row has {plural(len(row.cells), 'value')}, and the one on line {rows[0].line} has {width}"
            raise Error(cause, f"{source.name}:{row.line}")
    if rank < 2 and not run_on and (min(len(rows), width) > 1 or (rank == 0 and len(rows) * width > 1)):
        need = "one row or one column" if rank else "one value"
        hint = f"name its column '{wanted.name}' in a header line; with decimal commas, use points instead"
        raise Error(f"'{wanted.name}' needs {need}, and the file has {len(rows)} rows of {width}", source.name, hint)
    values = _values(rows, wanted, source.name)
    return values.reshape((len(rows), width) if rank == 2 else (-1,) * rank)


def _test_for_values(wanted: Wanted) -> Callable[[str], bool]:
    domain = wanted.domain
    return lambda cell: spelling.is_number(cell) or (domain is not None and spelling.state_of(cell, domain) >= 0)


def _split(source: Source, text: str, separator: str, first_line: int) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=separator != " ")
    try:
        rows = [_Row(first_line + reader.line_num - 1, list(map(str.strip, cells))) for cells in reader]
    except csv.Error as failure:
        raise Error(f"cannot read this row: {failure}", f"{source.name}:{first_line + reader.line_num - 1}") from None
    # A spreadsheet writes an empty cell of a single column as "", which is a gap and not a blank row.
    lines = text.split("\n") if '""' in text else None
    return [row for row in rows if any(row.cells) or (lines and lines[row.line - first_line] == '""')]


def _rows(source: Source, is_value: Callable[[str], bool] | None, separator: str | None) -> list[_Row]:
    """The rows that are not blank, without the columns at either side that are blank in all of them."""
    text, first_line = source.text, 1
    if stated := spelling.STATED_SEPARATOR.match(text):
        text, first_line, separator = text[stated.end() :], 2, stated[1]
    if is_value:
        text = re.sub(rf"(?m)^[ \t]*(?!{_SHEET_ERROR})#.*", "", text)
    separator = separator or spelling.find_separator(text, is_value)
    if separator == " ":
        text = spelling.only_spaces(text)
    rows = _split(source, spelling.without_padding(text), separator, first_line)
    width = widest = max((len(row.cells) for row in rows), default=0)
    while width and not any(len(row.cells) >= width and row.cells[width - 1] for row in rows):
        width -= 1
    if 0 < width < widest:
        log.info("%s: the empty cells after column %d are left out", source.name, width)
    start = next((at for at in range(width) if any(len(row.cells) > at and row.cells[at] for row in rows)), 0)
    return [_Row(row.line, row.cells[start:width]) for row in rows]


def _without_headings(
    rows: list[_Row], wanted: Wanted, is_value: Callable[[str], bool] | None, file: str
) -> list[_Row]:
    """Drops titles and the header. The header may name the input's own column, or leave that of row labels blank."""
    named = next((at for at, row in enumerate(rows[:20]) if wanted.name.lower() in map(str.lower, row.cells)), None)
    if named is not None and (is_value is None or not is_value(wanted.name)):
        start = named + 1
    elif is_value is None:
        start = 0
    else:
        start = next((at for at, row in enumerate(rows) if _holds_values(row, rows[-1], is_value)), 0)
        start += len(rows) > start + 1 and spelling.is_pandas_header(rows[start].cells)
        if start and len(rows[-1].cells) == 1 and _may_be_a_value(above := " ".join(rows[start - 1].cells), wanted):
            hint = f"correct it, or if it is a header, change it to '{wanted.name}'"
            raise Error(f"'{above}' is not a value of '{wanted.name}'", f"{file}:{rows[start - 1].line}", hint)
    if not start:
        return rows
    line = rows[min(start, len(rows) - 1)].line
    log.info("%s: the values start on line %d; what is above is taken as headings", file, line)
    header, rows = [cell.lower() for cell in rows[start - 1].cells], rows[start:]
    for row in rows:
        if len(header) > 1 and wanted.name.lower() in header and len(row.cells) != len(header):
            raise Error(
                f"this row has {plural(len(row.cells), 'value')}, and the header {len(header)}", f"{file}:{row.line}"
            )
    if len(wanted.shape) < 2 and header.count(wanted.name.lower()) == 1 and len(header) > 1:
        return [_Row(row.line, [row.cells[header.index(wanted.name.lower())]]) for row in rows]
    return [_Row(row.line, row.cells[1:]) for row in rows] if header[0] == "" and all(header[1:]) else rows


def _holds_values(row: _Row, last: _Row, is_value: Callable[[str], bool]) -> bool:
    """False for a title or a header. A row that is as wide as the data and has any value in it is data, if faulty."""
    filled = [cell for cell in row.cells if cell]
    if all(is_value(cell) or _MISSING.fullmatch(cell) for cell in filled):
        return True
    return (
        len(filled) == len(last.cells)
        and is_value(filled[0] if len(filled) <= 2 else filled[1])
        and not filled[0].endswith(":")
    )


def _may_be_a_value(cell: str, wanted: Wanted) -> bool:
    """In a single column, a mistyped first value would pass for a header."""
    if wanted.domain is not None and wanted.text:
        return " " not in cell
    return len(cell.split()) <= 2 and any(re.match(r"[-+.~<>]?\d", word) for word in cell.split())


def _values(rows: list[_Row], wanted: Wanted, file: str) -> Array:
    cells = [cell for row in rows for cell in row.cells]

    def refuse(cell: str, cause: str, hint: str | None = None) -> Error:
        row = next(row for row in rows if cell in row.cells)
        what = f"a value is missing ('{cell}')" if _MISSING.fullmatch(cell) else cause
        column = f"in column {row.cells.index(cell) + 1}, " if len(row.cells) > 1 else ""
        return Error(column + what, f"{file}:{row.line}", hint)

    if wanted.domain is not None:
        states = {cell: spelling.state_of(cell, wanted.domain) for cell in dict.fromkeys(cells)}
        if (wrong := next((cell for cell, state in states.items() if state < 0), None)) is not None:
            raise refuse(wrong, wanted.domain.no_such_value(wrong, f"'{wanted.name}'"))
        return np.asarray(wanted.domain.array[[states[cell] for cell in cells]])
    if wanted.text:
        if "" in cells:
            raise refuse("", "")
        return np.array(cells, object)
    distinct = list(dict.fromkeys(cells))
    number_of = dict(zip(distinct, spelling.parse_numbers(distinct, refuse), strict=True))
    return np.fromiter(map(number_of.__getitem__, cells), np.float64, len(cells))
