"""Reads the array of one input from CSV or plain text."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.errors import Error, Source
from pgmlang.graph.arrays import Array
from pgmlang.graph.variables import Domain
from pgmlang.io import cell_values, delimited, headers
from pgmlang.io.delimited import Sheet

log = logging.getLogger("pgmlang")


@dataclass(frozen=True)
class Wanted:
    """The declaration of the input that a file is read for."""

    name: str
    shape: tuple[int | None, ...]  # None for a length that the data sets
    text: bool = False
    domain: Domain | None = None
    names: tuple[str, ...] | None = None  # of its columns in the training data

    def is_value(self, cell: str) -> bool:
        return cell_values.is_number(cell) or (self.domain is not None and cell_values.state_of(cell, self.domain) >= 0)


def read(source: Source, wanted: Wanted, prose: bool) -> Array:
    """Return the input's array. With `prose` (a .txt file), text is split at white space and nothing else."""
    rank, file = len(wanted.shape), source.name
    if rank > 2:
        raise Error(f"a text file holds one or two axes, and '{wanted.name}' has {rank}", file, "use a .npy file")
    free_text = wanted.text and wanted.domain is None
    if free_text and prose and rank < 2:
        return np.array(re.findall(r"[^ \t\n]+", source.text) if rank else source.text.strip(), object)
    keys = {headers.key(name) for name in (wanted.name, *(wanted.names or ())) if not wanted.is_value(name)}
    table = delimited.read(
        source,
        lambda cells, _: len(keys.intersection(map(headers.key, cells))),
        None if free_text else wanted.is_value,
        " " if free_text and prose else None,
        comments=not free_text,
        wrapped=prose and rank == 1 and not wanted.names and not any(mark in source.text for mark in ",;\t"),
    )
    if table is None:
        raise Error("the file holds no values", file)
    if table.heading and table.width == 1 and headers.key(table.heading) not in keys and _is_mistyped(table, wanted):
        hint = f"correct it, or if it is a header, change it to '{wanted.name}'"
        raise Error(f"'{table.heading}' is not a value of '{wanted.name}'", table.place, hint)
    positions, rows = _positions(table, wanted), len(table.records)
    if rank < 2 and (min(rows, len(positions)) > 1 or (rank == 0 and rows * len(positions) > 1)):
        need = "one row or one column" if rank else "one value"
        hint = f"name its column '{wanted.name}' in a header line; with decimal commas, use points instead"
        raise Error(f"'{wanted.name}' needs {need}, and the file has {rows} rows of {len(positions)}", file, hint)
    return _values(table, positions, wanted).reshape((rows, -1) if rank == 2 else (-1,) * rank)


def _is_mistyped(table: Sheet, wanted: Wanted) -> bool:
    """Return whether the heading of a single column looks like its first value, mistyped."""
    words = table.heading.split()
    if wanted.domain is not None and wanted.text:
        return len(words) == 1
    return len(words) <= 2 and any(re.match(r"[-+.~<>]?\d", word) for word in words)


def _positions(table: Sheet, wanted: Wanted) -> Sequence[int]:
    """Return the input's columns: those with its names, or else all but blank margins, row labels and notes."""
    header = table.header or []
    if len(wanted.shape) < 2 and (at := headers.positions([wanted.name], header, table.place)[0]) is not None:
        return [at]
    if wanted.names and len(header) > 1:
        return headers.required(wanted.name, wanted.names, header, table.place)
    if table.empty:
        log.info("%s: the empty cells after column %d are left out", table.file, table.width)
    first = next((at for at in range(table.width) if any(map(str.strip, table.cells([at])))), 0)
    has_row_labels = len(header) > first + 1 and not header[first] and all(header[first + 1 :])
    positions = range(first + has_row_labels, table.width)
    if wanted.text or not header:
        return positions
    kept = [at for at in positions if any(map(_may_be_a_number, table.sample[at])) or not any(table.sample[at])]
    for at in sorted(set(positions) - set(kept)) if kept else ():
        log.warning("%s: '%s' is text, so it is no part of '%s'", table.file, header[at], wanted.name)
    return kept or positions


def _may_be_a_number(cell: str) -> bool:
    return cell_values.is_number(cell) or any(map(str.isdigit, cell))


def _values(table: Sheet, positions: Sequence[int], wanted: Wanted) -> Array:
    domain = wanted.domain
    if domain is None and not wanted.text:
        return table.numbers(positions)
    cells = list(map(str.strip, table.cells(positions)))
    states = {cell: cell_values.state_of(cell, domain) if domain else len(cell) - 1 for cell in dict.fromkeys(cells)}
    for cell in (cell for cell, state in states.items() if state < 0):
        row, at = divmod(cells.index(cell), len(positions))
        known = domain and not cell_values.is_missing(cell) and domain.no_such_value(cell, f"'{wanted.name}'")
        raise table.error(row, positions[at], known or f"a value is missing ('{cell}')")
    return np.asarray(domain.array[[states[cell] for cell in cells]]) if domain else np.array(cells, object)


def literal(text: str) -> Any:
    """Returns a number, a truth value or a JSON list if the text is one; otherwise the text."""
    for convert in (int, float, lambda text: json.loads(text.lower() if text.isalpha() else text)):
        try:
            return convert(text)
        except (ValueError, RecursionError):
            continue
    return text
