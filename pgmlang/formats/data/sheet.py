"""A delimited file as people save it: finds its separator, its header and its rows."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pgmlang.errors import Error, plural
from pgmlang.formats import outputs, spelling
from pgmlang.formats.data import cells, headers
from pgmlang.formats.data.cells import Cells
from pgmlang.ir.arrays import Array, offsets
from pgmlang.ir.examples import Field

_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.I)
_TOP = 20  # lines in which a header is looked for
_SAMPLE = 4 * _TOP  # lines that are split to learn the layout of a file of decimals
_DECIMAL = re.compile(r"[0-9]\.[0-9]")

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
    empty: int  # the columns after those, which have no header and no value
    unsplit: Sequence[str] = ()  # all the lines, if `cells` holds only the first ones

    def whole(self) -> Sheet:
        """With all the lines in `cells`."""
        if not self.unsplit:
            return self
        return replace(self, cells=_split("\n".join(self.unsplit), self.separator, self.file), unsplit=())

    def parsed(self, reals: Collection[int]) -> tuple[Sheet, Array | None]:
        """The cells outside the columns `reals`, and [rows, width] with the numbers in those.

        Coding cells as words is slow if they all differ. Anything but plain finite numbers gives all the cells instead.
        """
        if not (self.unsplit and reals):
            return self.whole(), None
        kinds = np.dtype([(str(at), np.float64 if at in reals else object) for at in range(self.width)])
        lines = [self.unsplit[row] for row in self.rows.tolist()]
        try:
            records = np.loadtxt(lines, kinds, comments=None, delimiter=self.separator)
        except ValueError:
            return self.whole(), None
        coder = cells.new_coder()
        numbers, codes = np.zeros((len(lines), self.width)), np.full((len(lines), self.width), cells.EMPTY, np.int32)
        for at in range(self.width):
            if at in reals:
                numbers[:, at] = records[str(at)]
            else:
                codes[:, at] = coder(records[str(at)].tolist())
        if not np.isfinite(numbers).all():
            return self.whole(), None
        widths = np.zeros(len(self.unsplit), np.int64)
        widths[self.rows] = self.width
        return replace(self, cells=Cells(codes.ravel(), offsets(widths), coder.words).stripped()), numbers


def read(path: Path, fields: Sequence[Field], bound: Sequence[Field] | None, encoding: str | None) -> Sheet | None:
    """None if there are no rows. `bound` are the fields that the option `columns` names, if it is given."""
    text, file = cells.read_text(path, encoding), str(path)
    if stated := spelling.STATED_SEPARATOR.match(text):
        text = text[stated.end() - 1 :]
    separator, header_line = _header(text, stated[1] if stated else ",;\t| ", fields, bound)
    unsplit = _lines_of_decimals(text, separator, header_line)
    table = _split("\n".join(unsplit[:_SAMPLE]) if unsplit else text, separator, file)
    rows = np.flatnonzero(table.reach)
    if '""' in text:  # a spreadsheet writes an empty cell of a single column so, and it is a gap, not a blank row
        rows = np.union1d(rows, np.flatnonzero([line == '""' for line in text.split("\n")]))
    if header_line is None and len(rows):
        header_line = _unnamed_header(table, rows)
        if header_line is not None:
            log.info("%s:%d: this line is taken as a header", file, header_line + 1)
    header = None
    if header_line is not None:
        if rows[0] < header_line:
            log.info("%s: the header is on line %d; what is above is taken as a title", file, header_line + 1)
        header = _names(table.line(header_line)[: table.reach[header_line]])
        rows = _without_repeats(table, rows[rows > header_line], header_line)
        if _ends_in_total(table, rows, bound is not None or bool(headers.named(header[:1], fields))):
            log.warning("%s:%d: this row sums up the others, so it is left out", file, rows[-1] + 1)
            rows = rows[:-1]
    if not len(rows):
        return None
    usual = int(np.bincount(table.widths[rows]).argmax())
    width = len(header) if header else min(usual, int(table.reach[rows].max()))
    if (wrong := (table.widths[rows] < width) | (table.reach[rows] > width)).any():
        line = rows[wrong.argmax()]
        has = plural(int(max(table.reach[line], min(table.widths[line], width))), "value")
        raise Error(f"this row has {has}, and {'the header' if header else 'most have'} {width}", f"{file}:{line + 1}")
    place = f"{file}:{(rows[0] if header_line is None else header_line) + 1}"
    empty = 0 if header else max(int(table.widths[rows].min()) - width, 0)
    rows = np.append(rows, np.arange(_SAMPLE, len(unsplit)))
    return Sheet(file, table, separator, header, place, rows, width, empty, unsplit)


def _lines_of_decimals(text: str, separator: str, header_line: int | None) -> list[str]:
    """All the lines, if those below the top are rows of one width with decimals, so that a sample speaks for them."""
    if separator == " " or not _DECIMAL.search(text[-1000:]):
        return []
    lines = text.rstrip("\n").split("\n")
    rows = lines[_TOP:]
    if len(lines) <= _SAMPLE or (header_line is not None and lines[header_line] in rows):
        return []
    count = rows[0].count(separator)
    plain = all(
        row.count(separator) == count and '"' not in row and row.rpartition(separator)[2].strip() for row in rows
    )
    totals = any(_TOTAL.fullmatch(lines[at].partition(separator)[0].strip()) for at in (_SAMPLE - 1, -1))
    return lines if plain and not totals and all(map(_DECIMAL.search, rows)) else []


def _split(text: str, separator: str, file: str) -> Cells:
    if separator == " ":
        return cells.split_quoted(spelling.only_spaces(text), " ", file).filled()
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
    return separators if len(separators) == 1 else spelling.find_separator(text, spelling.is_number), None


def _loosely_split(line: str, separator: str) -> list[str]:
    try:
        return _split(line, separator, "").line(0)
    except Error:
        return []


def _unnamed_header(table: Cells, rows: Array) -> int | None:
    """A line of words above a column of numbers, with only narrower lines above it; or the `,0,1,2` of pandas."""
    widths = table.reach[rows[:_TOP]]
    first = int(np.argmax(widths >= widths[-1]))
    line, *below = (table.line(row) for row in rows[first : first + _TOP])
    if len(line) > 2 and spelling.is_pandas_header(line):
        return int(rows[first])
    numeric = any(all(map(spelling.is_number, column)) for column in zip(*below, strict=False))
    words = not any(spelling.is_number(cell) or cell in ("?", "NA") for cell in line)
    return int(rows[first]) if numeric and words else None


def _ends_in_total(table: Cells, rows: Array, first_is_field: bool) -> bool:
    """In a field's own column, `Total` is a value, unless it follows a number."""
    if len(rows) < 2 or not _TOTAL.fullmatch(table.line(rows[-1])[0]):
        return False
    firsts = table.column(rows, 0)
    return firsts[-1] not in firsts[:-1] and (not first_is_field or spelling.is_number(table.words[firsts[-2]]))


def _without_repeats(table: Cells, rows: Array, header_line: int) -> Array:
    """Files that were pasted together repeat their header."""
    width = int(table.reach[header_line])
    repeats = rows[table.reach[rows] == width] if width > 1 else rows[:0]
    for position in range(width):
        repeats = repeats[table.column(repeats, position) == table.codes[table.line_at[header_line] + position]]
    return np.setdiff1d(rows, repeats, assume_unique=True)
