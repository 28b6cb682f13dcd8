"""Multi-label ARFF, as Mulan and MEKA write it, with dense or sparse rows."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pgmlang.errors import Error, listing, plural, shorten
from pgmlang.formats.data import arff_labels, arff_syntax, cells, coding, multilabel
from pgmlang.formats.data.arff_syntax import Attribute, Header, Row
from pgmlang.formats.data.prediction import Prediction
from pgmlang.formats.data.reader import Heading, Request, Rewritten
from pgmlang.ir import sparse
from pgmlang.ir.arrays import Array, offsets
from pgmlang.ir.examples import Examples

_TRUTHS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))
_BATCH = 256  # rows that are held as words at a time

log = logging.getLogger("pgmlang")


def check(request: Request) -> None:
    request.allow("arff", "labels")
    request.word("labels")
    multilabel.bound(request, "arff")


def read(path: Path, request: Request) -> Examples:
    file, texts = str(path), cells.read_text(path, request.word("encoding")).split("\n")
    header = arff_syntax.header(texts, file)
    labels = arff_labels.positions(path, header, request.word("labels"))
    table = _Table(header.attributes, labels, file)
    texts[header.end :] = map(arff_syntax.masked, texts[header.end :])
    lines = np.array([at for at in range(header.end, len(texts)) if texts[at]], np.int64)
    origin = _Instances(file, lines, np.arange(len(lines) + 1), texts, header, labels)
    origin.heading = Heading(file, {"attributes": table.names}, exact=True)
    blocks = [sparse.from_dense(np.zeros((0, table.width)))]
    truths = multilabel.zeros(len(lines), len(labels), np.int8, file)
    for start in range(0, len(lines), _BATCH):
        batch = slice(start, start + _BATCH)
        dense = multilabel.zeros(len(lines[batch]), table.width, np.float64, file)
        table.fill(dense, truths[batch], origin.rows(batch), lines[batch])
        blocks.append(sparse.from_dense(dense))
    x, y = multilabel.bound(request, "arff")
    features = multilabel.features(sparse.stacked(blocks), file)
    columns = {x.name: features, y.name: multilabel.column(truths > 0, truths < 0)}
    return Examples(columns, len(lines), origin)


def _truths(values: Sequence[str]) -> list[int] | None:
    """What each value means, if they are false and true in some spelling and order."""
    lower = [value.lower() for value in values]
    pair = next((pair for pair in _TRUTHS if set(lower) <= set(pair)), None)
    return None if pair is None else list(map(pair.index, lower))


class _Table:
    """Where each attribute goes among the features or the labels, and what its values mean."""

    def __init__(self, attributes: Sequence[Attribute], labels: Sequence[int], file: str) -> None:
        self.attributes, self.file = attributes, file
        self.is_label = np.isin(np.arange(len(attributes)), labels)
        self.numeric = np.array([attribute.numeric for attribute in attributes])
        sizes = np.array([len(attribute.values or ()) for attribute in attributes])
        self.nominal, self.one_hot = sizes > 0, sizes > 2
        for attribute in map(attributes.__getitem__, labels):
            if not (attribute.numeric or (0 < len(attribute.values or ()) <= 2 and _truths(attribute.values or ()))):
                hint = "declare it {0,1}, or say which attributes are labels with -D labels="
                raise Error(f"the label '{attribute.name}' is not true or false", f"{file}:{attribute.line + 1}", hint)
        if unused := [own.name for own in attributes if not (own.numeric or own.values)]:
            log.info("%s: string and date attributes are ignored: %s", file, listing(unused))
        widths = np.where(self.one_hot, sizes, self.numeric | self.nominal) * ~self.is_label
        self.width = int(widths.sum())
        self.column = np.where(self.is_label, np.cumsum(self.is_label) - 1, offsets(widths)[:-1])
        kinds = {values: at for at, values in enumerate(dict.fromkeys(own.values or () for own in attributes))}
        self.kind = np.array([kinds[own.values or ()] for own in attributes])
        self.meanings = [
            dict(zip(values, (len(values) <= 2 and _truths(values)) or range(len(values)), strict=True))
            for values in kinds
        ]
        self.omitted = np.array([next(iter(own.values()), 0) for own in self.meanings])[self.kind]
        in_order = [*np.flatnonzero(widths), *labels]
        self.names = [f"{attributes[at].name} {attributes[at].values if self.one_hot[at] else ''}" for at in in_order]

    def fill(self, features: Array, truths: Array, rows: Sequence[Row], lines: Array) -> None:
        values = self._values(rows, lines)
        labels = values[:, self.is_label]
        if (wrong := (labels != 0) & (labels != 1) & ~np.isnan(labels)).any():
            row, at = np.argwhere(wrong)[0]
            cause = f"the label '{self.attributes[np.flatnonzero(self.is_label)[at]].name}' is {labels[row, at]:g}"
            raise Error(f"{cause}, not 0 or 1", self._place(lines[row]), "-D labels= says which attributes are labels")
        truths[:] = np.nan_to_num(labels, nan=-1)
        plain = ~self.is_label & ~self.one_hot & (self.numeric | self.nominal)
        features[:, self.column[plain]] = values[:, plain]
        features[np.arange(len(rows))[:, None], self.column[self.one_hot] + values[:, self.one_hot].astype(int)] = 1

    def _place(self, line: int) -> str:
        return f"{self.file}:{line + 1}"

    def _values(self, rows: Sequence[Row], lines: Array) -> Array:
        """[rows, attributes], with NaN for a missing label."""
        row_of = np.repeat(np.arange(len(rows)), [len(row.words) for row in rows])
        attribute, line = self._attributes(rows, row_of, lines), lines[row_of]
        words = np.array(list(itertools.chain.from_iterable(row.words for row in rows)), object)
        known = words != "?"
        if (gap := ~known & (~self.is_label & (self.numeric | self.nominal))[attribute]).any():
            cause = f"the feature '{self.attributes[attribute[gap.argmax()]].name}' is missing"
            raise Error(cause, self._place(line[gap.argmax()]), "an input can have no gaps")
        parsed = np.full(len(words), np.nan)
        numeric, nominal = known & self.numeric[attribute], known & self.nominal[attribute]
        parsed[numeric] = self._numbers(words[numeric].tolist(), line[numeric])
        parsed[nominal] = self._nominals(words[nominal].tolist(), attribute[nominal], line[nominal])
        values = np.tile(self.omitted.astype(np.float64), (len(rows), 1))
        values[row_of, attribute] = parsed
        return values

    def _attributes(self, rows: Sequence[Row], row_of: Array, lines: Array) -> Array:
        """The attribute of every word."""
        width, indexed = len(self.attributes), np.array([row.indices is not None for row in rows])[row_of]
        attribute = np.empty(len(row_of), np.int64)
        attribute[~indexed] = np.arange(np.count_nonzero(~indexed)) % width
        attribute[indexed] = multilabel.indices(list(itertools.chain.from_iterable(row.indices or () for row in rows)))
        if (past := attribute >= width).any():
            cause = f"there is no attribute {attribute[past.argmax()]}: the header has {plural(width, 'attribute')}"
            raise Error(cause, self._place(lines[row_of[past.argmax()]]), "indices count from 0")
        multilabel.refuse_repeats(row_of, attribute, lambda row: self._place(lines[row]))
        return attribute

    def _numbers(self, words: list[str], lines: Array) -> Array:
        bare = list(map(arff_syntax.value, words)) if "\0" in "".join(words) else words
        return multilabel.numbers(bare, lambda at: self._place(lines[at]))

    def _nominals(self, words: list[str], attribute: Array, lines: Array) -> Array:
        codes, distinct = coding.encode(words)
        pairs, which = np.unique(self.kind[attribute] * len(distinct) + codes, return_inverse=True)
        parts = (divmod(pair, len(distinct)) for pair in pairs.tolist())
        meanings = [self.meanings[kind].get(arff_syntax.value(distinct[code]), -1) for kind, code in parts]
        meant = np.array(meanings)[which]
        if (meant < 0).any():
            at = int(meant.argmin())
            own = self.attributes[attribute[at]]
            cause = f"'{shorten(arff_syntax.value(words[at]))}' is not a value of the attribute '{own.name}'"
            raise Error(cause, self._place(lines[at]), f"its values are {listing(own.values or ())}")
        return meant


@dataclass(eq=False)
class _Instances(multilabel.Rows):
    texts: Sequence[str]  # the header's lines as written, and the rows masked
    header: Header
    labels: list[int]
    format = "arff"

    def rows(self, which: slice) -> list[Row]:
        width, lines = len(self.header.attributes), self.lines[which].tolist()
        return [arff_syntax.row(self.texts[line], width, f"{self.file}:{line + 1}") for line in lines]

    def rewritten(self, predictions: Mapping[str, Prediction]) -> Rewritten | None:
        """The labels stand first or last and `-C` counts them, so that the file needs no XML beside it."""
        predicted = self.predicted(predictions)
        if predicted is None or predicted.shape[1] != len(self.labels):
            return None
        attributes, count = self.header.attributes, len(self.labels)
        features = sorted(set(range(len(attributes))) - set(self.labels))
        first = self.labels[-1] < count
        order = self.labels + features if first else features + self.labels
        declared = [self.texts[own.line].strip() for own in attributes]
        for at in self.labels:
            declared[at] = f"@attribute {arff_syntax.quoted(attributes[at].name)} {{0,1}}"
        head = [f"@relation 'predictions: -C {count if first else -count}'", *(declared[at] for at in order), "@data"]
        moved = np.argsort(order)
        feature_at, label_at = dict(zip(features, moved[features].tolist(), strict=True)), moved[self.labels]
        body = []
        for row, truths in zip(self.rows(slice(None)), predicted, strict=True):
            given = zip(map(int, row.indices or range(len(row.words))), row.words, strict=True)
            words = {feature_at[at]: word for at, word in given if at in feature_at}
            words |= dict.fromkeys(label_at[truths].tolist(), "1")
            if row.indices is None:
                body.append(",".join(words.get(at, "0") for at in range(len(order))))
            else:
                body.append("{" + ",".join(f"{at} {words[at]}" for at in sorted(words)) + "}")
        return Rewritten("\n".join(head) + "\n", arff_syntax.unmasked("\n".join(body)) + "\n")
