"""Numbers the distinct rows of integers in order of first appearance, with an open-addressing hash table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime.jit import kernel
from pgmlang.kernels.simd.rows import prefetch

_CHUNK = 2**14  # rows at a time, which stay in the cache and bound the room that new ones need
_AHEAD = 16  # rows, whose slots are fetched early
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio


class Interner:
    def __init__(self, width: int) -> None:
        self._count, self._rows, self._slots = 0, np.empty((0, width), np.int64), np.empty(0, np.int32)

    @property
    def rows(self) -> Array:
        """The distinct rows so far, [rows, width], in the order of their numbers."""
        return self._rows[: self._count]

    def __call__(self, columns: Sequence[Array], count: int) -> Array:
        """Return the number of each of the `count` rows of `columns`, adding those that are new."""
        numbers, run = np.empty(count, np.int32), _intern.sized(count * (3.0 * len(columns) + 3))
        for start in range(0, count, _CHUNK):
            chunk_numbers = numbers[start : start + _CHUNK]
            if self._count + len(chunk_numbers) > len(self._rows):
                self._grow(self._count + len(chunk_numbers))
            chunk = np.empty((len(columns), len(chunk_numbers)), np.int64)
            for row, column in zip(chunk, columns, strict=True):
                row[:] = column[start : start + _CHUNK]
            self._count = run(chunk, chunk_numbers, self._slots, self._rows, self._count)
        return numbers

    def _grow(self, needed: int) -> None:
        old, room = np.ascontiguousarray(self.rows.T), 1 << needed.bit_length()
        self._rows, self._slots = np.empty((room, len(old)), np.int64), np.full(2 * room, -1, np.int32)
        _intern.sized(3.0 * old.size)(old, np.empty(self._count, np.int32), self._slots, self._rows, 0)


@kernel
def _intern(columns: Array, numbers: Array, slots: Array, rows: Array, count: int) -> int:
    """Fill `numbers`, and return the new count of `rows`. `slots` has a power of two entries, at most half used."""
    mask, shift = np.uint64(len(slots) - 1), np.uint64(64 - round(np.log2(len(slots))))
    for at in range(len(numbers)):
        mixed = np.uint64(0)
        for column in range(len(columns)):
            mixed = (mixed ^ (mixed >> np.uint64(32)) ^ np.uint64(columns[column, at])) * _MIXER
        numbers[at] = mixed >> shift
    for at in range(len(numbers)):
        prefetch(slots, numbers[min(at + _AHEAD, len(numbers) - 1)])
        prefetch(rows, slots[numbers[min(at + _AHEAD // 2, len(numbers) - 1)]] * len(columns))
        slot = np.uint64(numbers[at])
        while slots[slot] >= 0:
            same = True
            for column in range(len(columns)):
                same &= rows[slots[slot], column] == columns[column, at]
            if same:
                break
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] < 0:
            for column in range(len(columns)):
                rows[count, column] = columns[column, at]
            slots[slot] = count
            count += 1
        numbers[at] = slots[slot]
    return count
