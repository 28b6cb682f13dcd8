"""Multi-label libsvm: an example a line, its labels between commas and then `index:value` pairs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from pgmlang.base.errors import Error, shorten
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.examples import Examples, Field
from pgmlang.graph.sparse import Sparse
from pgmlang.io.datasets import multilabel
from pgmlang.io.datasets.prediction import Prediction
from pgmlang.io.datasets.protocol import Request, Rewritten

_LABELS = r"\d{1,15}+(?:\.0*+)?(?:, *+\d{1,15}+(?:\.0*+)?)*+(?!\S)"
_PAIR = r"\d{1,15}+:[!-9;-~]++"  # a value is printable ASCII, without a colon
_ROW = re.compile(rf"({_LABELS})?\s*+((?:qid:\d++\s*+)?)((?:{_PAIR}\s*+)*+)", re.A)


class Entries(NamedTuple):
    rows: Array
    positions: Array
    values: Array


def check(request: Request) -> None:
    request.allow("libsvm")
    multilabel.bound(request, "libsvm")


def read(path: Path, request: Request) -> Examples:
    texts = uncommented(path, request)
    lines = [at for at, text in enumerate(texts) if text]
    origin = Pairs.parse(str(path), texts, lines)
    return origin.examples(request, [field.shape[0] for field in multilabel.bound(request, "libsvm")])


def uncommented(path: Path, request: Request) -> list[str | None]:
    """Return the file's lines without comments, with None for a line that is only a comment."""
    parts = (line.partition("#") for line in request.read_text(path).split("\n"))
    return [text.strip() or (None if mark else "") for text, mark, _ in parts]


def _refusal(text: str, place: str) -> Error:
    start = _ROW.match(text)
    assert start
    hint = "a row is 'label,label index:value index:value', with labels and indices that are whole numbers from 0"
    if re.fullmatch(r"\d+\s+\d+\s+\d+", text):
        hint = "if this is an Extreme Classification header, use -D format=xc"
    return Error(f"cannot read '{shorten(text[start.end() :].split()[0])}'", place, hint)


@dataclass(eq=False)
class Pairs(multilabel.Rows):
    rows: Sequence[re.Match[str]]
    format = "libsvm"

    @classmethod
    def parse(cls, file: str, texts: Sequence[str | None], lines: Sequence[int]) -> Self:
        rows = []
        for line in lines:
            if not (row := _ROW.fullmatch(text := texts[line] or "")):
                raise _refusal(text, f"{file}:{line + 1}")
            rows.append(row)
        return cls(file, np.array(lines, np.int64), np.arange(len(lines) + 1), rows)

    def examples(self, request: Request, widths: Sequence[int | None]) -> Examples:
        """Build the examples. `widths` are those of the features and the labels; None is as wide as needed."""
        columns = {}
        fields = multilabel.bound(request, self.format)
        for field, entries, width in zip(fields, (self._features(), self._labels()), widths, strict=True):
            if field.variable and not len(entries.rows) and (width is None or request.labelled):
                continue
            rows, positions, values = entries
            width = int(positions.max(initial=0)) + 1 if width is None else width
            inside = self._within(field, entries, width)
            rows, positions, values = rows[inside], positions[inside], values[inside]
            if not field.variable and width < 2**31:
                row_at = offsets(np.bincount(rows, minlength=self.count))
                sparse = Sparse(row_at, positions.astype(np.int32), values, width).ascending()
                columns[field.name] = multilabel.features(sparse, self.file)
                continue
            matrix = multilabel.zeros(self.count, width, values.dtype.type, self.file)
            matrix[rows, positions] = values
            columns[field.name] = multilabel.column(matrix)
        return Examples(columns, self.count, self)

    def _within(self, field: Field, entries: Entries, width: int) -> Array:
        return multilabel.within(field, entries.positions, width, lambda at: self.place(entries.rows[at]))

    def _features(self) -> Entries:
        pairs = [row[3] for row in self.rows]
        rows = np.repeat(np.arange(self.count), [text.count(":") for text in pairs])
        words = " ".join(pairs).replace(":", " ").split()
        positions = multilabel.indices(words[::2])
        multilabel.refuse_repeats(rows, positions, self.place)
        return Entries(rows, positions, multilabel.numbers(words[1::2], lambda at: self.place(rows[at])))

    def _labels(self) -> Entries:
        lists = [row[1] or "" for row in self.rows]
        rows = np.repeat(np.arange(self.count), [text.count(",") + bool(text) for text in lists])
        words = " ".join(lists).replace(",", " ").split()
        positions = multilabel.numbers(words, lambda at: self.place(rows[at])).astype(np.int64)
        return Entries(rows, positions, np.ones(len(rows), bool))

    def rewritten(self, predictions: Mapping[str, Prediction]) -> Rewritten | None:
        """Return the rows with predicted labels. An empty row gets `0:0`, since a blank line is not an example."""
        if (predicted := self.predicted(predictions)) is None:
            return None
        labels = [",".join(map(str, np.flatnonzero(truths).tolist())) for truths in predicted]
        rows = [
            f"{text} {row[2]}{row[3] or ('' if text else '0:0')}" for text, row in zip(labels, self.rows, strict=True)
        ]
        return Rewritten("", "".join(row.rstrip() + "\n" for row in rows))
