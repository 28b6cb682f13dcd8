"""Checks columns of text or numbers against the model's declarations, and gives them their declared types."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgmlang.base.errors import Error, shorten
from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Column, Examples, Field, SparseColumn
from pgmlang.graph.variables import BOOL, Domain, label
from pgmlang.io import cell_values
from pgmlang.io.datasets import coding

_CANONICAL = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?")
_WHOLE = re.compile(r"[-+]?[0-9]{1,18}(\.0*)?")
_ANSWERS = {"yes": "true", "no": "false"}


def conform(examples: Examples, fields: Sequence[Field], from_text: bool) -> Examples:
    """Check the examples' shapes, and convert each column to its declared type.

    With `from_text`, words that are all whole numbers are numbers in an `auto` domain.
    """
    present = [field for field in fields if field.name in examples.columns]
    _check_shapes(examples, present)
    columns = {field.name: examples.columns[field.name] for field in present}
    for field in present:
        if not isinstance(columns[field.name], SparseColumn):
            columns[field.name] = _Converter(examples, field, from_text).column()
    return Examples(columns, len(examples), examples.origin, examples.numbers)


def declaration(field: Field) -> str:
    return f"{field.name}[{', '.join(field.axes)}]" if field.axes else field.name


def _check_shapes(examples: Examples, fields: Sequence[Field]) -> None:
    lengths: dict[str, tuple[Field, Array, Array]] = {}
    for field in sorted(fields, key=lambda field: field.variable):
        shapes = examples.columns[field.name].shapes
        given = np.asarray(shapes.any(axis=1) | (not field.variable))
        for axis, known, actual in zip(field.axes, field.shape, shapes.T, strict=True):
            other, needed, other_given = lengths.setdefault(axis, (field, actual, given))
            wrong = given & other_given & (actual != needed) if known is None else given & (actual != known)
            if wrong.any():
                at = int(wrong.argmax())
                source = f"'{other.name}' sets {axis} to {needed[at]}" if known is None else f"{axis} is {known}"
                source = f"it needs a length of {known}" if axis == str(known) else source
                cause = f"{declaration(field)} has the shape {shapes[at].tolist()}, but {source}"
                raise Error(cause, examples.place(at, field.name))


class _Converter:
    """Converts the entries of one field that are not missing."""

    def __init__(self, examples: Examples, field: Field, from_text: bool) -> None:
        self.examples, self.field, self.from_text = examples, field, from_text
        self.raw = examples.columns[field.name]
        self.missing = np.zeros(len(self.raw.values), bool) if self.raw.missing is None else self.raw.missing

    def column(self) -> Column:
        raw = self.raw
        if self.field.kind == "features":
            return raw
        if not self.missing.any():
            return self._converted(replace(raw, missing=None))
        if not self.field.may_lack_values:
            place = self.examples.place_of(self.field.name, int(self.missing.argmax()))
            raise Error(f"a value of '{self.field.name}' is missing or NaN", place, "an input can have no gaps")
        known = self._converted(replace(raw, values=raw.values[~self.missing]))
        values = np.zeros(len(raw.values), known.values.dtype)
        values[~self.missing] = known.values
        return replace(known, values=values, missing=self.missing)

    def _error(self, wrong: Array, cause: str, hint: str | None = None) -> Error:
        entry = int(np.flatnonzero(~self.missing)[wrong.argmax()])
        return Error(cause, self.examples.place_of(self.field.name, entry), hint)

    def _converted(self, column: Column) -> Column:
        if column.words is not None:
            codes, words = coding.in_use(column.values, column.words)
            column = replace(column, values=codes if self.field.kind == "real" else codes.astype(np.int64), words=words)
        kind = self.field.kind
        if kind == "bool" and column.words is None and column.values.dtype == bool:
            return Column(column.values, column.shapes)
        if domain := self.field.domain or (BOOL if kind == "bool" else None):
            return self._in_domain(column, domain)
        if kind == "text":
            return coding.as_words(column)
        if kind == "auto":
            return self._automatic(column)
        if kind == "int" and column.words is not None and all(map(_WHOLE.fullmatch, column.words)):
            return _as_whole(column, column.words)
        numbers = column.values if column.words is None else self._parsed(column.values, column.words)
        wrong = ~np.isfinite(numbers) if kind == "real" else ~_whole(numbers)
        if wrong.any():
            need = "finite" if kind == "real" else "whole"
            raise self._error(wrong, f"'{self.field.name}' needs {need} numbers, not {numbers[wrong.argmax()]}")
        return Column(numbers.astype(np.float64 if kind == "real" else np.int64, copy=False), column.shapes)

    def _parsed(self, codes: Array, words: Sequence[str]) -> Array:
        def refuse(word: str, cause: str, hint: str | None) -> Error:
            return self._error(codes == words.index(word), f"in '{self.field.name}', {cause}", hint)

        numbers = cell_values.plain_numbers(words)
        return (np.array(cell_values.parse_numbers(words, refuse)) if numbers is None else numbers)[codes]

    def _automatic(self, column: Column) -> Column:
        if column.words is not None:
            numeric = self.from_text and column.words and all(map(_CANONICAL.fullmatch, column.words))
            return _as_whole(column, column.words) if numeric else column
        if column.values.dtype == bool:
            return column
        whole = _whole(column.values).all()
        return replace(column, values=column.values.astype(np.int64)) if whole else coding.as_words(column)

    def _in_domain(self, column: Column, domain: Domain) -> Column:
        """Convert to a domain's values. A variable keeps any value outside it, which evaluation counts as an error."""
        if column.words is None:
            distinct, codes = np.unique(column.values, return_inverse=True)
            column, written = replace(column, values=codes), distinct.tolist()
        else:
            written = column.words
        states = np.array([self._state(value, domain) for value in written], np.int64)
        if (states < 0).any() and not self.field.variable:
            wrong = (states < 0)[column.values]
            value = shorten(label(written[column.values[wrong.argmax()]]))
            raise self._error(wrong, domain.no_such_value(value, f"'{self.field.name}'"))
        if (states >= 0).all() and domain.array.dtype.kind != "U":
            return _decoded(column, domain.array[states])
        labels = [label(value) if at < 0 else domain.labels[at] for value, at in zip(written, states, strict=True)]
        if domain.array.dtype.kind == "i" and all(map(_WHOLE.fullmatch, labels)):
            return _as_whole(column, labels)
        new_code, words = coding.encode(labels)
        return Column(new_code.astype(np.int64)[column.values], column.shapes, words)

    def _state(self, value: object, domain: Domain) -> int:
        if not isinstance(value, str):
            state = domain.state(value)  # a DataFrame has True where its CSV file has the word
            return cell_values.state_of(label(value), domain) if state < 0 and isinstance(value, bool) else state
        return cell_values.state_of(_ANSWERS.get(value.lower(), value) if domain.array.dtype == bool else value, domain)


def _decoded(column: Column, value_of_code: Array) -> Column:
    return Column(value_of_code[column.values], column.shapes)


def _as_whole(column: Column, words: Sequence[str]) -> Column:
    return _decoded(column, np.array([int(word.partition(".")[0]) for word in words], np.int64))


def _whole(numbers: Array) -> Array:
    if numbers.dtype.kind in "bi":
        return np.ones(len(numbers), bool)
    return (numbers == np.floor(numbers)) & (np.abs(numbers) <= 2**53)
