"""Writes results as CSV and `.npz`."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence

from pgmlang.graph.arrays import Array
from pgmlang.io import npy

_FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.]*\Z)")


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return "'" + cell if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(as_text, header))
    writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def npz(arrays: Mapping[str, Array]) -> bytes:
    """Encode arrays as `.npz`. `np.savez` takes names as keywords, so it cannot save a variable called `file`."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            npy.add(archive, name, array)
    return content.getvalue()
