"""A number that tells one data set from another, whatever its files and however its words are coded.

It is a sum of a hash for each example and its place, so parts of the data can be digested apart. It guards against
mistakes, not against forgery. Checkpoints hold it, so it must not change.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np

from pgmlang.formats.data import coding
from pgmlang.ir.arrays import Array, ragged_arange
from pgmlang.ir.examples import Column, Examples, SparseColumn


def digest(examples: Examples, first: int = 0) -> int:
    """Of examples that are numbered from `first`. Sums are modulo 2⁶⁴."""
    hashes = np.zeros(len(examples), np.uint64)
    for name, column in examples.columns.items():
        hashes += _of_column(column, _of_words([name]))
    return int(_mixed(hashes + _mixed(np.arange(first + 1, first + 1 + len(examples), dtype=np.uint64))).sum())


def _of_column(column: Column, name: Array) -> Array:
    """For each example. A real zero is only counted, so that a sparse column gives the same as a dense one."""
    if isinstance(column, SparseColumn):
        matrix = column.matrix
        values = matrix.values if len(matrix.values) else np.ones(len(matrix.columns))
        entries = _mixed(_bits(values) + _mixed(matrix.columns.astype(np.uint64) + name))
        return _sums(entries * (values != 0), matrix.row_at) + name * matrix.width
    positions = ragged_arange(np.diff(column.starts))[1].astype(np.uint64)
    entries = _mixed(_values(column) + _mixed(positions + name))
    if column.values.dtype.kind == "f":
        entries = entries * (column.values != 0) + name
    return _sums(entries if column.missing is None else entries * ~column.missing, column.starts)


def _values(column: Column) -> Array:
    if (matrix := column.features) is not None:
        values = matrix.values if len(matrix.values) else np.ones(len(matrix.columns))
        entries = _mixed(_of_words(column.words or ())[matrix.columns] + _bits(values))
        return _sums(entries, matrix.row_at)[column.values]
    if column.values.dtype.kind == "f":
        return _bits(column.values)
    column = coding.as_words(column)  # one part may read as numbers what the whole reads as text
    return _of_words(column.words or [""])[column.values]


def _bits(numbers: Array) -> Array:
    return np.ascontiguousarray(numbers, np.float64).view(np.uint64)


def _of_words(words: Iterable[str]) -> Array:
    hashes = (hashlib.blake2b(word.encode(errors="surrogatepass"), digest_size=8).digest() for word in words)
    return np.frombuffer(b"".join(hashes), "<u8")


def _mixed(numbers: Array) -> Array:
    """The last step of SplitMix64 (Steele, Lea and Flood 2014)."""
    numbers = (numbers ^ (numbers >> 30)) * 0xBF58476D1CE4E5B9
    numbers = (numbers ^ (numbers >> 27)) * 0x94D049BB133111EB
    return numbers ^ (numbers >> 31)


def _sums(entries: Array, starts: Array) -> Array:
    return np.diff(np.concatenate([np.zeros(1, np.uint64), entries.cumsum()])[starts])
