"""Splits a text file into lines of cells, with no Python-level work per cell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pgmlang.formats import files
from pgmlang.formats.data.coding import Coder, encode
from pgmlang.ir.arrays import Array

EMPTY, END = 0, 1  # the codes of an empty cell and of the end of a line
_CHUNK = 2**16  # characters split at a time, so that the short-lived strings stay in the cache


def read_text(path: Path, encoding: str | None = None) -> str:
    return files.read_text(path, encoding).text


@dataclass(frozen=True, eq=False)
class Cells:
    codes: Array  # [cells], into `words`
    line_at: Array  # [lines + 1], into `codes`
    words: list[str]

    @classmethod
    def of(cls, codes: Array, words: list[str]) -> Cells:
        """From codes in which `END` follows every line."""
        ends = codes == END
        last = np.flatnonzero(ends)
        return cls(codes[~ends], np.append(0, last - np.arange(len(last))), words)

    @cached_property
    def widths(self) -> Array:
        return np.diff(self.line_at)

    @cached_property
    def reach(self) -> Array:
        """Each line's width without the empty cells at its end."""
        reach, lines = self.widths.copy(), np.flatnonzero(self.widths)
        while len(lines := lines[self.codes[self.line_at[lines] + reach[lines] - 1] == EMPTY]):
            reach[lines] -= 1
            lines = lines[reach[lines] > 0]
        return reach

    def code(self, word: str) -> int:
        """-1 if no cell has it."""
        return self.words.index(word) if word in self.words else -1

    def line(self, number: int) -> list[str]:
        return [self.words[code] for code in self.codes[self.line_at[number] : self.line_at[number + 1]].tolist()]

    def column(self, lines: Array, position: int) -> Array:
        return self.codes[self.line_at[lines] + position]

    def columns(self, lines: Array, positions: Sequence[int]) -> Array:
        """[lines, positions]"""
        return self.codes[self.line_at[lines, None] + np.array(positions, np.int64)]

    def stripped(self) -> Cells:
        """Without white space around the cells."""
        bare = list(map(str.strip, self.words))
        if bare == self.words:
            return self
        new_code, words = encode(bare)
        return Cells(new_code[self.codes], self.line_at, words)

    def filled(self) -> Cells:
        """Without the empty cells."""
        kept = self.codes != EMPTY
        if kept.all():
            return self
        dropped_before = np.searchsorted(np.flatnonzero(~kept), self.line_at)
        return Cells(self.codes[kept], self.line_at - dropped_before, self.words)


def new_coder() -> Coder:
    """One that knows `EMPTY` and `END`. No text holds a NUL, so that can stand for the end of a line."""
    return Coder("", "\0")


def split(text: str, separator: str) -> Cells:
    coder = new_coder()
    end = f"{separator}\0{separator}"
    codes = [coder((chunk.replace("\n", end) + end[:2]).split(separator)) for chunk in _chunks(text)]
    return Cells.of(np.concatenate(codes), coder.words)


def _chunks(text: str) -> Iterator[str]:
    """Runs of whole lines, without the line ends between the runs."""
    start = 0
    while (stop := text.find("\n", start + _CHUNK)) >= 0:
        yield text[start:stop]
        start = stop + 1
    yield text[start:]


def runs(starts: Array) -> Array:
    """Offsets of the runs that begin where `starts` is true, and at 0."""
    return np.concatenate([[0], np.flatnonzero(starts[1:]) + 1, [len(starts)]])
