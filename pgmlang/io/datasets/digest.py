"""A hash that identifies a data set, however it is split into files and however its words are coded.

It is a sum of a hash for each example and its place, so parts of the data can be digested apart. It guards against
mistakes, not against forgery. Checkpoints hold it, so it must not change.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np

from pgmlang.graph.arrays import Array, ragged_arange
from pgmlang.graph.examples import Column, Examples, SparseColumn
from pgmlang.io.datasets import coding


def digest(examples: Examples, first: int = 0) -> int:
    """Return the hash of examples that are numbered from `first`. The hashes of parts add up, modulo 2⁶⁴."""
    hashes = np.zeros(len(examples), np.uint64)
    for name, column in examples.columns.items():
        hashes += _hash_column(column, _hash_words([name]))
    return int(_mix(hashes + _mix(np.arange(first + 1, first + 1 + len(examples), dtype=np.uint64))).sum())


def _hash_column(column: Column, name: Array) -> Array:
    """Return each example's hash. A real zero is only counted, so sparse and dense columns hash alike."""
    if isinstance(column, SparseColumn):
        matrix = column.matrix
        values = matrix.values if len(matrix.values) else np.ones(len(matrix.columns))
        entries = _mix(_bits(values) + _mix(matrix.columns.astype(np.uint64) + name))
        return _sums(entries * (values != 0), matrix.row_at) + name * matrix.width
    positions = ragged_arange(np.diff(column.starts))[1].astype(np.uint64)
    entries = _mix(_hash_values(column) + _mix(positions + name))
    if column.values.dtype.kind == "f":
        entries = entries * (column.values != 0) + name
    return _sums(entries if column.missing is None else entries * ~column.missing, column.starts)


def _hash_values(column: Column) -> Array:
    if (matrix := column.features) is not None:
        values = matrix.values if len(matrix.values) else np.ones(len(matrix.columns))
        entries = _mix(_hash_words(column.words or ())[matrix.columns] + _bits(values))
        return _sums(entries, matrix.row_at)[column.values]
    if column.values.dtype.kind == "f":
        return _bits(column.values)
    column = coding.as_words(column)  # one part may read as numbers what the whole reads as text
    return _hash_words(column.words or [""])[column.values]


def _bits(numbers: Array) -> Array:
    return np.ascontiguousarray(numbers, np.float64).view(np.uint64)


def _hash_words(words: Iterable[str]) -> Array:
    hashes = (hashlib.blake2b(word.encode(errors="surrogatepass"), digest_size=8).digest() for word in words)
    return np.frombuffer(b"".join(hashes), "<u8")


def _mix(numbers: Array) -> Array:
    """Scramble the bits with the finalizer of SplitMix64 (Steele, Lea and Flood 2014)."""
    numbers = (numbers ^ (numbers >> 30)) * 0xBF58476D1CE4E5B9
    numbers = (numbers ^ (numbers >> 27)) * 0x94D049BB133111EB
    return numbers ^ (numbers >> 31)


def _sums(entries: Array, starts: Array) -> Array:
    return np.diff(np.concatenate([np.zeros(1, np.uint64), entries.cumsum()])[starts])
