"""The one reader of delimited text, for data sets and inputs: finds the separator, the header and the rows."""

from __future__ import annotations

import csv
import itertools
import logging
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from operator import itemgetter

import numpy as np

from pgmlang.base.errors import Error, Source, plural
from pgmlang.graph.arrays import Array
from pgmlang.io import cell_values, outputs

IsValue = Callable[[str], bool]
SAMPLE = 100  # rows from which the nature of a column is judged
_CHUNK = 512  # rows that are split at a time
_TOP = 30  # lines in which a header is looked for
# A row is one string with NUL between its cells: no text holds NUL, and a string for each cell takes far more memory.
_NUL = "\0"
_BLANK = _NUL + " \t\xa0"
_STATED_SEPARATOR = re.compile(r'(?i)"?sep=(.)"?[,;\t]*')
_COMMENT = re.compile(rf"[ \t\0]*(?!{cell_values.SHEET_ERROR})#")
_UNITS = re.compile(r"[ \0]*+([(\[][^\d\0][^\0]*[)\]][ \0]*+)+")  # a row of nothing but (kg) or [m/s]
_SUMS = r"(grand |sub-?)?total[es]?|totaal|sum(me|a)?|gesamt|razem"
_SUMMARY = re.compile(rf"(?i)(?<![^\0]) *(?P<label>(?P<sum>{_SUMS})|average|avg|mean)( ?\(.*?\))?:? *(?![^\0])")

log = logging.getLogger("pgmlang")


@dataclass(frozen=True, eq=False)
class Sheet:
    """The rows of a table, without titles, blank rows and totals. Each has at least `width` cells."""

    file: str
    separator: str
    header: list[str] | None
    heading: str  # the header's text
    place: str  # of the header, or else of the first row
    records: list[str]
    lines: Array  # of each row, from 0
    width: int
    empty: int  # the columns after those, which have no header and no value
    even: bool = False  # whether all the rows have the same number of cells

    @cached_property
    def sample(self) -> list[Sequence[str]]:
        """The first cells of each column."""
        return list(zip(*map(_cells, self.records[:SAMPLE]), strict=False))

    def cells(self, positions: Sequence[int]) -> Iterator[str]:
        """Yield the cells of these columns, row after row, with any spaces around them."""
        if list(positions) == list(range(self.records[0].count(_NUL) + 1)) and self.even:  # the quickest case
            chunks = (_NUL.join(self.records[at : at + _CHUNK]) for at in range(0, len(self.records), _CHUNK))
            return itertools.chain.from_iterable(chunk.split(_NUL) for chunk in chunks)
        if min(positions) > self.width // 2 and self.even:  # split no more of a row than is needed
            count = self.records[0].count(_NUL) + 1
            rows = map(str.rsplit, self.records, repeat(_NUL), repeat(count - min(positions)))
            positions = [at - count for at in positions]
        else:
            rows = map(str.split, self.records, repeat(_NUL), repeat(max(positions) + 1))
        picked = map(itemgetter(*positions), rows)
        return itertools.chain.from_iterable(picked) if len(positions) > 1 else picked

    def error(self, row: int, position: int, cause: str, hint: str | None = None) -> Error:
        """Return an error that names the line and the column of a cell."""
        title = f" ({self.header[position]})" if self.header and self.header[position] else ""
        column = f"in column {position + 1}{title}, " if self.width > 1 else ""
        return Error(column + cause, f"{self.file}:{self.lines[row] + 1}", hint)

    def _load_numbers(self, positions: Sequence[int]) -> Array:
        """Return columns of plain numbers, or raises ValueError. Counts and pixels are parsed faster as integers."""
        load = partial(np.loadtxt, self.records, comments=None, delimiter=_NUL, usecols=positions, ndmin=2)
        if all("".join(self.sample[at]).isdigit() for at in positions):
            with suppress(ValueError):
                return load(dtype=np.int32).astype(np.float64)
        return load(dtype=np.float64)

    def numbers(self, positions: Sequence[int], missing: Collection[str] = (), decimal: str | None = None) -> Array:
        """Return these columns as [rows, positions], with NaN for the marks in `missing`.

        The decimal mark is `decimal`, or else the one that the cells show. Between semicolons, 1.200 does not show it.
        """
        shown = decimal or (
            self.separator == ";" and cell_values.decimal_mark(c for at in positions for c in self.sample[at])
        )
        if shown in (False, ".") and not any(map(cell_values.is_number, missing)):
            with suppress(ValueError):
                numbers = self._load_numbers(positions)
                if len(numbers) == len(self.records) and not np.isnan(numbers).any():
                    return numbers
        cells = list(map(str.strip, self.cells(positions)))

        def refuse(cell: str, cause: str, hint: str | None) -> Error:
            row, at = divmod(cells.index(cell), len(positions))
            return self.error(row, positions[at], cause, hint)

        words = [cell for cell in dict.fromkeys(cells) if cell not in missing]
        parsed = cell_values.parse_numbers(words, refuse, decimal, usual=None if self.separator == ";" else ".")
        number_of = dict.fromkeys(missing, math.nan) | dict(zip(words, parsed, strict=True))
        return np.fromiter(map(number_of.__getitem__, cells), np.float64, len(cells)).reshape(-1, len(positions))


def read(
    source: Source,
    names_in: Callable[[Sequence[str], bool], int],
    is_value: IsValue | None,
    separator: str | None = None,
    *,
    comments: bool = False,
    wrapped: bool = False,
) -> Sheet | None:
    """Return the table in a text, or None if it has no rows.

    `names_in(cells, is_first_line)` counts the expected names in a line: the line with the most is the header. If none
    has any, words above a column of values are the header. `is_value` tells those, and is None if any text is a value.
    With `comments`, every line that starts with `#` is one. With `wrapped`, all the cells form one column.
    """
    file, lines = source.name, source.text.split("\n")
    if stated := _STATED_SEPARATOR.fullmatch(lines[0]):
        separator, lines[0] = stated[1], ""
    if lines[0].startswith("```"):  # pasted from Markdown
        lines = ["" if line.startswith("```") else line for line in lines]
    separator, header_line = _named_header(lines, separator, names_in, is_value)
    if separator == " " or '"' in source.text:
        rows = dict(_records(lines, separator, file))
    else:
        joined = "\n".join(lines).replace(separator, _NUL).split("\n")
        rows = dict(itertools.compress(enumerate(joined), map(str.lstrip, joined, repeat(_BLANK))))
    header = None if header_line is None else _names(rows[header_line], separator)
    is_named = header is not None
    if "#" in source.text and (comments or (header and len(header) > 1)):
        for line in [line for line, record in rows.items() if line != header_line and _COMMENT.match(record)]:
            if comments or _NUL not in rows[line]:
                del rows[line]
    if header is None and is_value and (header_line := _unnamed_header(rows, is_value)) is not None:
        header = _names(rows[header_line], separator)
        log.info("%s:%d: this line is taken as a header", file, header_line + 1)
    if header is not None and header_line is not None:
        if next(iter(rows)) < header_line:
            log.info("%s: the header is on line %d; what is above is taken as a title", file, header_line + 1)
        repeated = rows[header_line] if len(header) > 1 else None  # in files that were pasted together
        rows = {line: record for line, record in rows.items() if line > header_line and record != repeated}
        if is_value and len(rows) > 1 and _UNITS.fullmatch(rows[line := next(iter(rows))]):
            log.info("%s:%d: this line is taken as the units of the columns", file, line + 1)
            del rows[line]
        while len(header) > 1 and len(rows) > 1 and _is_footnote(rows, line := next(reversed(rows))):
            log.info("%s:%d: this line is taken as a note below the table", file, line + 1)
            del rows[line]
    for line in _summary_rows(rows, file):
        log.warning("%s:%d: this row sums up the others, so it is left out", file, line + 1)
        del rows[line]
    if not rows:
        return None
    place = f"{file}:{(next(iter(rows)) if header_line is None else header_line) + 1}"
    records, row_lines = list(rows.values()), np.fromiter(rows, np.int64)
    if wrapped:
        row_lines = row_lines.repeat([record.count(_NUL) + 1 for record in records])
        records = _NUL.join(records).split(_NUL)
    heading = " ".join(header or ())
    if header and (wrapped or (not is_named and _is_title(header, records[0]))):
        header = None  # it is only a title
    return _rectangular(Sheet(file, separator, header, heading, place, records, row_lines, 0, 0))


def _is_title(words: Sequence[str], first_row: str) -> bool:
    """Return whether a line of words does not fit the row below. A header may lack a name for the row numbers."""
    fits = _filled_width(first_row) <= len(words) <= first_row.count(_NUL) + 1
    return not (fits or len(words) == _filled_width(first_row) - 1 > 1)


def _rectangular(sheet: Sheet) -> Sheet:
    """Return the sheet with its width. A row with more or fewer cells is refused."""
    widths = np.fromiter(map(str.count, sheet.records, repeat(_NUL)), np.int64) + 1
    reach, header = widths.copy(), sheet.header
    for row in np.flatnonzero(np.fromiter(map(str.endswith, sheet.records, repeat(tuple(_BLANK))), bool)).tolist():
        reach[row] = _filled_width(sheet.records[row])
    if header and (reach == len(header) + 1).all() and len(reach) > 2 and cell_values.counts_up(sheet.sample[0]):
        header = ["", *header]  # R's write.table has no heading for its row names
    width = len(header) if header else min(int(widths[np.bincount(widths)[widths].argmax()]), int(reach.max()))
    if (wrong := (widths < width) | (reach > width)).any():
        row = int(wrong.argmax())
        has = plural(int(max(reach[row], min(widths[row], width))), "value")
        hint = f"put quotes around a cell that holds '{sheet.separator}'" if reach[row] > width else None
        cause = f"this row has {has}, and {'the header' if header else 'most have'} {width}"
        raise Error(cause, f"{sheet.file}:{sheet.lines[row] + 1}", hint)
    empty = 0 if header else int(widths.min()) - width
    return replace(sheet, header=header, width=width, empty=empty, even=bool(widths.min() == widths.max()))


def _records(lines: Sequence[str], separator: str, file: str) -> Iterator[tuple[int, str]]:
    """Yield the line and the joined cells of each row that is not blank."""
    quoting = not (separator == "\t" and any('\t"\t' in f"\t{line}\t" for line in lines))  # a lone quote is a token
    numbered = enumerate(lines)
    for number, line in numbered:
        if separator == " ":
            line = line.replace("\t", " ").strip(" ")
        if quoting and '"' in line:
            rest = itertools.chain([line], map(itemgetter(1), numbered))  # a quoted cell may run over several lines
            unpadded = (cell_values.without_padding(text) + "\n" for text in rest)
            try:
                record = _NUL.join(next(csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)))
            except csv.Error as failure:
                raise Error(f"cannot read this row: {failure}", f"{file}:{number + 1}", "check its quotes") from None
        else:
            record = re.sub(" +", _NUL, line) if separator == " " else line.replace(separator, _NUL)
        if record.lstrip(_BLANK) or line == '""':  # a spreadsheet writes a gap in a single column as ""
            yield number, record


def _cells(record: str) -> list[str]:
    return list(map(str.strip, record.split(_NUL)))


def _filled_width(record: str) -> int:
    """Return the number of cells, without the empty ones at the end."""
    return record.rstrip(_BLANK).count(_NUL) + 1


def _names(record: str, separator: str) -> list[str]:
    """Return the cells of a header. `np.savetxt` starts it with `#`."""
    record = record.removeprefix("#" + _NUL if separator == " " else "# ")
    return list(map(outputs.from_text, _cells(record)[: _filled_width(record)]))


def _named_header(
    lines: Sequence[str], stated: str | None, names_in: Callable[[Sequence[str], bool], int], is_value: IsValue | None
) -> tuple[str, int | None]:
    """Return the separator and the line that give the most names. A title may give some, but is narrower."""
    candidates = []
    for separator in stated or ",;\t| ":
        top: list[tuple[int, str]] = []
        with suppress(Error):
            top.extend(_records(lines[:_TOP], separator, ""))
        for line, record in top:
            if count := names_in(names := _names(record, separator), line == top[0][0]):
                as_wide = record.count(_NUL) == top[-1][1].count(_NUL)
                candidates.append(((count, as_wide, separator != " ", len(names)), separator, line))
    if candidates:
        return max(candidates, key=itemgetter(0))[1:]
    return stated or _likeliest_separator(lines, is_value), None


def _likeliest_separator(lines: Sequence[str], is_value: IsValue | None) -> str:
    """Guess the separator from the last lines, since titles come first.

    A comma ranks last: it may be a decimal mark.
    """
    last = itertools.islice((line for line in reversed(lines) if line.strip() and not _COMMENT.match(line)), 20)
    lines = [re.sub(r'"[^"]*"', "0", line[:5000]).strip(" ") for line in last]
    if is_value:
        lines = [line for line in lines if any(map(is_value, re.split(r"[\s,;|]+", line)))] or lines
    for separator in "\t;|":
        if lines and all(separator in line.strip() for line in lines):
            return separator
    if is_value and lines and all(" " in line and all(map(is_value, line.split())) for line in lines):
        return " "
    present = next((separator for separator in ",;\t" if any(separator in line for line in lines)), None)
    return present or (" " if any(" " in line for line in lines) and is_value else ",")


def _unnamed_header(rows: dict[int, str], is_value: IsValue) -> int | None:
    """Return the last line at the top with words where the rows have values, or with the `,0,1,2` of pandas."""
    top = {line: _cells(record) for line, record in itertools.islice(rows.items(), _TOP)}
    below = list(top.values())[len(top) * 2 // 3 :]
    columns = itertools.zip_longest(*below, fillvalue="")
    valued = {at for at, column in enumerate(columns) if 2 * sum(map(is_value, column)) >= len(column)}
    header = None
    for line, cells in top.items():
        filled = [cell for at, cell in enumerate(cells) if at in valued and cell]
        values = sum(is_value(cell) or cell_values.is_missing(cell) for cell in filled)
        if 2 * values < len(filled) or cells[0].endswith(":") or (len(top) > 1 and cell_values.is_pandas_header(cells)):
            header = line
        elif filled or not any(cells):
            break
    return header


def _is_footnote(rows: dict[int, str], line: int) -> bool:
    """Return whether a line is one phrase, such as `Source: the census`, below a blank row or other phrases."""
    phrase = line in rows and _filled_width(rows[line]) == 1 and " " in _cells(rows[line])[0]
    return phrase and (line - 1 not in rows or _filled_width(rows[line - 1]) == 1)


def _summary_rows(rows: dict[int, str], file: str) -> list[int]:
    """Return the lines of subtotals, and of totals and means at the end. `total` may also be a value."""
    lines = list(rows)[1:]
    if not lines or _NUL not in rows[lines[0]]:
        return []
    last = list(itertools.takewhile(lambda line: _SUMMARY.search(rows[line]), reversed(lines))) or lines[-1:]
    subtotals = [line for line in lines if "Subtotal" in rows[line] and _SUMMARY.search(rows[line])]
    candidates, summaries = {*subtotals, *last}, []
    others = [record for line, record in rows.items() if line not in candidates]
    sample = list(zip(*map(_cells, others[:SAMPLE]), strict=False))
    for line in sorted(candidates):
        cells, match = _cells(rows[line]), _SUMMARY.search(rows[line])
        has_gaps = any(all(column) and not cell for cell, column in zip(cells, sample, strict=False))
        if match is None:  # a row of sums with no label
            sums = list(_sums_up(cells, others, True)) if has_gaps and len(others) > 2 else []
            summaries += [line] * (len(sums) > 1 and all(sums))
            continue
        at, word = rows[line].count(_NUL, 0, match.start()), match["label"]
        among_numbers = at < len(sample) and all(not cell or cell_values.is_number(cell) for cell in sample[at])
        leads = not any(cells[:at]) and (among_numbers or line in subtotals or (has_gaps and word[0].isupper()))
        if leads or any(_sums_up(cells, others, bool(match["sum"]))):
            summaries.append(line)
        elif any(map(cell_values.is_number, cells)):
            log.warning("%s:%d: '%s' does not sum up the rows above, so it is one of them", file, line + 1, word)
    return summaries


def _sums_up(cells: Sequence[str], records: Sequence[str], is_sum: bool) -> Iterator[bool]:
    """Yield whether each of a row's first numbers is the sum, or else the mean, of its column, as rounded for show."""
    for at, cell in [(at, cell) for at, cell in enumerate(cells) if cell_values.is_number(cell)][:5]:
        with suppress(Error, IndexError):
            column = [record.split(_NUL, at + 1)[at].strip() for record in records]
            written = [*filter(None, column), cell]
            plain = cell_values.plain_numbers(written)
            *numbers, stated = (
                cell_values.parse_numbers(written, lambda *_: Error("")) if plain is None else plain.tolist()
            )
            rounding = 0.5 * 0.1 ** len(re.split("[.,]", cell)[-1]) if re.search("[.,]", cell) else 0.5 * is_sum
            if np.count_nonzero(numbers) > 1:
                expected = sum(numbers) / (1 if is_sum else len(numbers))
                yield math.isclose(stated, expected, rel_tol=1e-3, abs_tol=rounding)
