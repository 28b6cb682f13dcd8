"""CRFsuite's format: an item a line, its label and then `name` or `name:weight` between tabs."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pgmlang.base.errors import Error, shorten
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.examples import Column, Examples
from pgmlang.io.datasets import cells, coding, feature_dicts
from pgmlang.io.datasets.cells import EMPTY, Cells
from pgmlang.io.datasets.lines import Lines, sentences
from pgmlang.io.datasets.prediction import Prediction
from pgmlang.io.datasets.protocol import Request, Rewritten

_FIELD = re.compile(r"((?:[^\\:]+|\\[\\:]?)*+):?(.*)", re.S)  # the name ends at the first colon that is not escaped
_ESCAPE_HINT = "a colon inside a name is written \\:"


def check(request: Request) -> None:
    request.allow("crfsuite", "missing")
    kinds = [(field.kind, len(field.shape)) for field in request.inputs]
    if kinds != [("features", 1)] or [len(field.shape) for field in request.variables] != [1]:
        hint = "declare 'input x[T] : features' and 'var tag[T] : ...', and no other input or variable"
        raise Error("the format crfsuite gives the features and the label of each item", hint=hint)


def read(path: Path, request: Request) -> Examples:
    text = request.read_text(path)
    table = cells.split(_without_trailing_spaces(text), "\t")
    lines = np.flatnonzero(table.reach)
    directives = _directives(table, lines, str(path))
    sequence = np.cumsum(np.diff(lines, prepend=-2) > 1)[~directives]
    lines = lines[~directives]
    if not len(lines):
        return Examples({}, 0)
    if table.reach[lines].max() == 1:
        raise Error("no item has any attributes", f"{path}:{lines[0] + 1}", "only tabs separate the fields")
    item_at = cells.runs(np.diff(sequence, prepend=0) > 0)
    shapes = np.diff(item_at)[:, None]
    (features,), (variable,) = request.inputs, request.variables
    codes, labels = _labels(table, lines, str(path))
    columns = {
        features.name: _features(table, lines, shapes, str(path)),
        variable.name: coding.text_column(variable, codes, labels, shapes, ["", *request.missing("?")]),
    }
    return Examples(columns, len(shapes), _Items(str(path), lines, item_at, text))


def _without_trailing_spaces(text: str) -> str:
    """Strip the ends of lines, so that unseen spaces neither fill a blank line nor join the last name."""
    if " \n" not in text and " \t\n" not in text and not text.endswith(" "):
        return text
    return "\n".join(line.rstrip(" \t") for line in text.split("\n"))


def _parts(field: str) -> tuple[str, str]:
    """Split a field into its name and its weight, both as text."""
    if "\\" not in field:
        name, _, weight = field.partition(":")
        return name, weight
    match = _FIELD.fullmatch(field)
    assert match
    return match[1].replace("\\\\", "\0").replace("\\:", ":").replace("\0", "\\"), match[2]


def _weight(text: str) -> float:
    """Parse a weight: 1 if it is blank, and NaN if it is not a number."""
    try:
        return math.nan if "_" in text else float(text.strip() or 1)
    except ValueError:
        return math.nan


def _directives(table: Cells, lines: Array, file: str) -> Array:
    """Return a mask of the lines that are `@weight:1`. Any other directive is refused."""
    codes, firsts = coding.in_use(table.column(lines, 0), table.words)
    directive = np.array([first.startswith("@") for first in firsts], bool)
    for code in np.flatnonzero(directive).tolist():
        name, weight = _parts(firsts[code])
        if name != "@weight" and not weight:  # a label, as in tagged tweets
            directive[code] = False
        elif name != "@weight" or _weight(weight) != 1:
            place = f"{file}:{lines[np.argmax(codes == code)] + 1}"
            raise Error(f"'{shorten(firsts[code])}' is not supported: every sequence has the weight 1", place)
    return directive[codes]


def _labels(table: Cells, lines: Array, file: str) -> tuple[Array, list[str]]:
    codes, fields = coding.in_use(table.column(lines, 0), table.words)
    for code, field in enumerate(fields):
        name, weight = _parts(field)
        if weight or (field and not name):
            place = f"{file}:{lines[np.argmax(codes == code)] + 1}"
            raise Error(f"the label '{shorten(field)}' holds a colon", place, _ESCAPE_HINT)
    new_code, labels = coding.encode(_parts(field)[0].strip(" ") for field in fields)
    return new_code[codes], labels


def _features(table: Cells, lines: Array, shapes: Array, file: str) -> Column:
    is_item = np.zeros(len(table.widths), bool)
    is_item[lines] = True
    kept = np.repeat(is_item, table.widths) & (table.codes != EMPTY)
    kept[table.line_at[lines]] = False
    row_at = offsets(np.add.reduceat(kept, table.line_at[lines], dtype=np.int32))
    codes, fields = coding.in_use(table.codes[kept], table.words)
    parts = list(map(_parts, fields))
    weights = np.array([_weight(weight) if weight else 1.0 for _, weight in parts])
    if not np.isfinite(weights).all():
        entry = int(np.argmax(~np.isfinite(weights)[codes]))
        place = f"{file}:{lines[np.searchsorted(row_at, entry, 'right') - 1] + 1}"
        raise Error(f"the weight in '{shorten(fields[codes[entry]])}' is not a finite number", place, _ESCAPE_HINT)
    new_code, names = coding.encode(name for name, _ in parts)
    weights = weights[:0] if (weights == 1).all() else weights[codes]
    return feature_dicts.features_column(row_at, new_code[codes], weights, names, shapes)


def _escaped(name: str) -> str:
    return name.replace("\\", "\\\\").replace(":", "\\:")


@dataclass(eq=False)
class _Items(Lines):
    text: str
    format = "crfsuite"

    def rewritten(self, predictions: Mapping[str, Prediction]) -> Rewritten | None:
        """Return the file with the predicted labels. Any probabilities replace the attributes, as `label:p`."""
        (prediction,) = predictions.values()
        labels = map(_escaped, coding.texts(prediction.column))
        weighted = prediction.weighted(list(map(_escaped, prediction.values)))
        rows = self.text.split("\n")
        for line, label, *probabilities in zip(self.lines.tolist(), labels, *weighted, strict=True):
            rows[line] = "\t".join([label, *(probabilities or rows[line].split("\t", 1)[1:])])
        return sentences(rows)
