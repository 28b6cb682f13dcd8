"""A delimited file as people save it: finds its separator, its header and its rows."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pgmlang.errors import Error, plural
from pgmlang.formats import delimited, outputs
from pgmlang.formats.data import cells, headers
from pgmlang.formats.data.cells import Cells
from pgmlang.ir.arrays import Array
from pgmlang.ir.examples import Field

_TOP = 20  # lines in which a header is looked for

log = logging.getLogger("pgmlang")


@dataclass(frozen=True, eq=False)
class Sheet:
    file: str
    cells: Cells
    separator: str
    header: list[str] | None
    place: str  # of the header, or else of the first row
    rows: Array  # their lines, from 0
    width: int


def read(path: Path, fields: Sequence[Field], bound: Sequence[Field] | None) -> Sheet | None:
    """None if there are no rows. `bound` are the fields that the option `columns` names, if it is given."""
    text, file = cells.read_text(path), str(path)
    if stated := delimited.STATED_SEPARATOR.match(text):
        text = text[stated.end() - 1 :]
    separator, header_line = _header(text, stated[1] if stated else ",;\t| ", fields, bound)
    table = _split(text, separator, file)
    rows = np.flatnonzero(table.reach)
    if '""' in text:  # a spreadsheet writes an empty cell of a single column so, and it is a gap, not a blank row
        rows = np.union1d(rows, np.flatnonzero([line == '""' for line in text.split("\n")]))
    if header_line is None and len(rows):
        header_line = _unnamed_header(table, rows)
    header = None
    if header_line is not None:
        if rows[0] < header_line:
            log.info("%s: the header is on line %d; what is above is taken as a title", file, header_line + 1)
        header = _names(table.line(header_line)[: table.reach[header_line]])
        rows = _without_repeats(table, rows[rows > header_line], header_line)
    if not len(rows):
        return None
    usual = int(np.bincount(table.widths[rows]).argmax())
    width = len(header) if header else min(usual, int(table.reach[rows].max()))
    if (wrong := (table.widths[rows] < width) | (table.reach[rows] > width)).any():
        line = rows[wrong.argmax()]
        has = plural(int(max(table.reach[line], min(table.widths[line], width))), "value")
        raise Error(f"this row has {has}, and {'the header' if header else 'most have'} {width}", f"{file}:{line + 1}")
    place = f"{file}:{(rows[0] if header_line is None else header_line) + 1}"
    return Sheet(file, table, separator, header, place, rows, width)


def _split(text: str, separator: str, file: str) -> Cells:
    if separator == " ":
        return cells.split_quoted(re.sub(r"(?m) +$", "", text.replace("\t", " ")), " ", file).filled()
    return cells.split_quoted(text, separator, file).stripped()


def _names(line: Sequence[str]) -> list[str]:
    """`np.savetxt` starts its header with `#`."""
    return [outputs.from_text(cell if at else cell.removeprefix("# ")) for at, cell in enumerate(line)]


def _header(
    text: str, separators: str, fields: Sequence[Field], bound: Sequence[Field] | None
) -> tuple[str, int | None]:
    """The separator and the line that name the most fields. A title may name some too, but is not as wide as a row."""
    top = [(at, line) for at, line in enumerate(text.split("\n", _TOP)[:_TOP]) if line.strip()]
    candidates = []
    for separator in separators if top else ():
        split = [(at, _names(_loosely_split(line, separator))) for at, line in top]
        for at, line in split:
            named = headers.named(line, fields)
            complete = all(field.name in named for field in bound or () if not field.variable)
            if named and complete and (bound is None or len(named) > 1 or at == top[0][0]):
                candidates.append(((len(named), len(line) == len(split[-1][1]), separator != " "), separator, at))
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1:]
    return separators if len(separators) == 1 else delimited.find_separator(text, delimited.is_number), None


def _loosely_split(line: str, separator: str) -> list[str]:
    try:
        return _split(line, separator, "").line(0)
    except Error:
        return []


def _unnamed_header(table: Cells, rows: Array) -> int | None:
    """The last line above the numbers, if it has no numbers and no value from below; or the 0, 1, 2, … of pandas."""
    top = [table.line(row) for row in rows[:_TOP]]
    numbered = [cell for cell in top[0] if cell]
    if len(numbered) > 2 and len(top) > 1 and numbered == list(map(str, range(len(numbered)))) and not top[0][0]:
        return int(rows[0])
    first = next((at for at, line in enumerate(top) if any(map(delimited.is_number, line))), 0)
    if not first or any(cell and cell in line for line in top[first:] for cell in top[first - 1]):
        return None
    return int(rows[first - 1])


def _without_repeats(table: Cells, rows: Array, header_line: int) -> Array:
    """Files that were pasted together repeat their header."""
    width = int(table.reach[header_line])
    repeats = rows[table.reach[rows] == width] if width > 1 else rows[:0]
    for position in range(width):
        repeats = repeats[table.column(repeats, position) == table.codes[table.line_at[header_line] + position]]
    return np.setdiff1d(rows, repeats, assume_unique=True)
