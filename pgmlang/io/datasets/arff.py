"""Multi-label ARFF, as Mulan and MEKA write it, with dense or sparse rows."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pgmlang.base.errors import Error, listing, plural, shorten
from pgmlang.graph import sparse
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.examples import Examples
from pgmlang.graph.schema import Reading
from pgmlang.io import headers
from pgmlang.io.datasets import arff_columns, arff_labels, arff_syntax, coding, multilabel
from pgmlang.io.datasets.arff_syntax import Attribute, Header, Row
from pgmlang.io.datasets.prediction import Prediction
from pgmlang.io.datasets.protocol import Request, Rewritten

_BATCH = 256  # rows that are held as words at a time

log = logging.getLogger("pgmlang")


def check(request: Request) -> None:
    request.allow("arff", "labels")
    request.word("labels")
    multilabel.bound(request, "arff")


def read(path: Path, request: Request) -> Examples:
    file, texts = str(path), request.read_text(path).split("\n")
    header = arff_syntax.header(texts, file)
    x, y = multilabel.bound(request, "arff")
    labels = _labels(path, header, request)
    table = _Table(header.attributes, labels, x.names, file)
    texts[header.end :] = map(arff_syntax.masked, texts[header.end :])
    lines = np.array([at for at in range(header.end, len(texts)) if texts[at]], np.int64)
    origin = _Instances(file, lines, np.arange(len(lines) + 1), texts, header, labels)
    origin.reading = Reading({x.name: table.names, y.name: origin.label_names if labels else y.names or ()})
    blocks = [sparse.from_dense(np.zeros((0, table.width)))]
    truths = multilabel.zeros(len(lines), len(labels), np.int8, file)
    for start in range(0, len(lines), _BATCH):
        batch = slice(start, start + _BATCH)
        dense = multilabel.zeros(len(lines[batch]), table.width, np.float64, file)
        table.fill(dense, truths[batch], origin.rows(batch), lines[batch])
        blocks.append(sparse.from_dense(dense))
    columns = {x.name: multilabel.features(sparse.stacked(blocks), file)}
    if labels:
        columns[y.name] = multilabel.column(truths > 0, truths < 0)
    return Examples(columns, len(lines), origin)


def _labels(path: Path, header: Header, request: Request) -> list[int]:
    """Return the positions of the labels. A trained model finds them by name, and can read a file without any."""
    option, known = request.word("labels"), request.variables[0].names
    if option is None and known:
        names = [attribute.name for attribute in header.attributes]
        present = sorted(at for at in headers.positions(known, names, str(path)) if at is not None)
        if present or not request.labelled:
            return present
    return arff_labels.positions(path, header, option)


class _Table:
    """Maps each attribute to its columns among the features or the labels, and decodes its values."""

    def __init__(
        self, attributes: Sequence[Attribute], labels: Sequence[int], known: Sequence[str] | None, file: str
    ) -> None:
        self.attributes, self.file = attributes, file
        self.is_label = np.isin(np.arange(len(attributes)), labels)
        for attribute in map(attributes.__getitem__, labels):
            if not (attribute.numeric or (attribute.values and arff_columns.truths(attribute.values))):
                hint = "declare it {0,1}, or say which attributes are labels with -D labels="
                raise Error(f"the label '{attribute.name}' is not true or false", f"{file}:{attribute.line + 1}", hint)
        if unused := [attribute.name for attribute in attributes if not (attribute.numeric or attribute.values)]:
            log.info("%s: string and date attributes are ignored: %s", file, listing(unused))
        codings = arff_columns.features([attributes[at] for at in np.flatnonzero(~self.is_label).tolist()], known)
        self.names = tuple(name for columns, _ in codings for name in columns)
        if not self.names:
            raise Error(f"it has none of the features {listing(known)}" if known else "it has no features", file)
        for at in labels:
            codings.insert(at, arff_columns.declared(attributes[at]))
        self.codings, counts = codings, np.array([len(columns) for columns, _ in codings])
        self.numeric = np.array([attribute.numeric for attribute in attributes]) & (counts > 0)
        self.nominal, self.one_hot = ~self.numeric & (counts > 0), counts > 1
        self.width = len(self.names)
        self.column = np.where(self.is_label, np.cumsum(self.is_label) - 1, offsets(counts * ~self.is_label)[:-1])
        pairs = [
            tuple(zip(attribute.values or (), meanings, strict=False))
            for attribute, (_, meanings) in zip(attributes, codings, strict=True)
        ]
        kinds = {kind: at for at, kind in enumerate(dict.fromkeys(pairs))}
        self.kind, self.meanings = np.array([kinds[kind] for kind in pairs]), list(map(dict, kinds))
        self.omitted = np.array([kind[0][1] if kind else 0 for kind in kinds])[self.kind]
        self.lacking = np.array([arff_columns.UNKNOWN in meanings for _, meanings in codings])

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
        """Return the rows as numbers [rows, attributes], with NaN for a missing label."""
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
        self._refuse_unknown(values, lines)
        return values

    def _refuse_unknown(self, values: Array, lines: Array) -> None:
        """Refuse a row with a value that the file declares, but the data that set the columns did not."""
        for at in np.flatnonzero(self.lacking).tolist():
            if (unknown := values[:, at] == arff_columns.UNKNOWN).any():
                new = [value for value, meaning in self.meanings[self.kind[at]].items() if meaning < 0]
                cause = f"'{self.attributes[at].name}' has a value that the training data lacks: {listing(new)}"
                hint = f"its columns are {listing(self.codings[at].columns)}; declare every value in the first file"
                raise Error(cause, self._place(lines[unknown.argmax()]), hint)

    def _attributes(self, rows: Sequence[Row], row_of: Array, lines: Array) -> Array:
        """Return the index of the attribute that each word belongs to."""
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
        if (meant == -1).any():
            at = int((meant == -1).argmax())
            declared = self.attributes[attribute[at]]
            cause = f"'{shorten(arff_syntax.value(words[at]))}' is not a value of the attribute '{declared.name}'"
            raise Error(cause, self._place(lines[at]), f"its values are {listing(declared.values or ())}")
        return meant


@dataclass(eq=False)
class _Instances(multilabel.Rows):
    texts: Sequence[str]  # the header's lines as written, and the rows masked
    header: Header
    labels: list[int]
    format = "arff"

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(self.header.attributes[at].name for at in self.labels)

    def rows(self, which: slice) -> list[Row]:
        width, lines = len(self.header.attributes), self.lines[which].tolist()
        return [arff_syntax.row(self.texts[line], width, f"{self.file}:{line + 1}") for line in lines]

    def rewritten(self, predictions: Mapping[str, Prediction]) -> Rewritten | None:
        """Return ARFF with the predicted labels first or last, counted by `-C` so that it needs no XML file."""
        predicted = self.predicted(predictions)
        if predicted is None or predicted.shape[1] != len(self.labels):
            return None
        (names,) = (self.reading.columns[name] for name in predictions)  # in the model's order
        if names != self.label_names:
            predicted = predicted[:, np.argsort(np.array(headers.positions(names, self.label_names, self.file)))]
        attributes, count = self.header.attributes, len(self.labels)
        features = sorted(set(range(len(attributes))) - set(self.labels))
        first = self.labels[-1] < count
        order = self.labels + features if first else features + self.labels
        declared = [self.texts[attribute.line].strip() for attribute in attributes]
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
