"""The Extreme Classification repository's format: libsvm rows under a line `examples features labels`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from pgmlang.base.errors import Error, plural
from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Examples, Field
from pgmlang.io.datasets import libsvm, multilabel
from pgmlang.io.datasets.prediction import Prediction
from pgmlang.io.datasets.protocol import Request, Rewritten

_HEADER = re.compile(r"(\d{1,15})\s+(\d{1,15})\s+(\d{1,15})", re.A)


def check(request: Request) -> None:
    request.allow("xc")
    multilabel.bound(request, "xc")


def read(path: Path, request: Request) -> Examples:
    texts = libsvm.uncommented(path, request)
    first, *lines = [at for at, text in enumerate(texts) if text] or [0]
    place = f"{path}:{first + 1}"
    if not (header := _HEADER.fullmatch(texts[first] or "")):
        cause = "the first line must give the numbers of examples, features and labels"
        raise Error(cause, place, "without that line, use -D format=libsvm")
    count, *widths = map(int, header.groups())
    with_blanks = [at for at in range(first + 1, len(texts) - (texts[-1] == "")) if texts[at] is not None]
    if len(with_blanks) == count:  # a blank line is then an example with no labels and no features
        lines = with_blanks
    if len(lines) != count:
        cause = f"the header announces {plural(count, 'example')}, and the file has {len(lines):,}"
        raise Error(cause, place, "check that the file is complete")
    origin = _Counted.parse(str(path), texts, lines)
    origin.features = widths[0]
    return origin.examples(request, widths)


class _Counted(libsvm.Pairs):
    features: int
    format = "xc"

    def _within(self, field: Field, entries: libsvm.Entries, width: int) -> Array:
        inside = entries.positions < width
        if not inside.all():
            at, noun = inside.argmin(), "label" if field.variable else "feature"
            cause = f"there is no {noun} {entries.positions[at]}: the header announces {plural(width, noun)}"
            raise Error(cause, self.place(entries.rows[at]), "indices count from 0")
        return inside

    def rewritten(self, predictions: Mapping[str, Prediction]) -> Rewritten | None:
        if (text := super().rewritten(predictions)) is None:
            return None
        (prediction,) = predictions.values()
        return Rewritten(f"{self.features} {prediction.column.shapes[0, 0]}\n", text.body, counted=True)
