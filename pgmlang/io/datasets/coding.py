"""Encodes text as indices into its distinct words, so that all later work is done once per word."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Column, Field
from pgmlang.graph.variables import label


class Coder:
    """Gives each distinct word a code, in order of first appearance."""

    def __init__(self, *first: str) -> None:
        self._code_of: dict[str, int] = defaultdict(itertools.count().__next__)
        self(first)

    def __call__(self, texts: Iterable[str]) -> Array:
        return np.fromiter(map(self._code_of.__getitem__, texts), np.int32)

    @property
    def words(self) -> list[str]:
        return list(self._code_of)


def encode(texts: Iterable[str]) -> tuple[Array, list[str]]:
    coder = Coder()
    return coder(texts), coder.words


def in_use(codes: Array, words: Sequence[str]) -> tuple[Array, list[str]]:
    """Return the codes and words without the words that no code refers to."""
    used = np.zeros(len(words), bool)
    used[codes] = True
    if used.all():
        return codes, list(words)
    kept, new_code = np.flatnonzero(used), np.empty(len(words), np.int32)
    new_code[kept] = np.arange(len(kept))
    return new_code[codes], list(map(words.__getitem__, kept.tolist()))


def as_words(column: Column) -> Column:
    """Return the column as text, with numbers replaced by their labels."""
    if column.words is not None:
        return column
    distinct, codes = np.unique(column.values, return_inverse=True)
    return replace(column, values=codes, words=list(map(label, distinct.tolist())))


def texts(column: Column) -> list[str]:
    """Return the label of every entry."""
    column = as_words(column)
    return np.array(column.words, object)[column.values].tolist()


def text_column(field: Field, codes: Array, words: Sequence[str], shapes: Array, unknown: Sequence[str] = ()) -> Column:
    """Build a column of text. The words in `unknown` mark missing entries, unless the field declares them."""
    codes, words = in_use(codes.ravel(), words)
    marks = [
        words.index(mark) for mark in unknown if mark in words and not (field.domain and mark in field.domain.labels)
    ]
    return Column(codes, shapes, words, np.isin(codes, marks) if marks else None)
