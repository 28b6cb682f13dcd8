"""Splits a text file into lines of cells, with no Python-level work per cell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.io.datasets.coding import Coder, encode

EMPTY, END = 0, 1  # the codes of an empty cell and of the end of a line
_CHUNK = 2**16  # characters split at a time, so that the short-lived strings stay in the cache


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of a text file, as codes into its distinct words."""

    codes: Array  # [cells], into `words`
    line_at: Array  # [lines + 1], into `codes`
    words: list[str]

    @classmethod
    def of(cls, codes: Array, words: list[str]) -> Cells:
        """Build cells from codes in which `END` follows every line."""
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
        """Return a word's code, or -1 if no cell has it."""
        return self.words.index(word) if word in self.words else -1

    def line(self, number: int) -> list[str]:
        return [self.words[code] for code in self.codes[self.line_at[number] : self.line_at[number + 1]].tolist()]

    def column(self, lines: Array, position: int) -> Array:
        return self.codes[self.line_at[lines] + position]

    def columns(self, lines: Array, positions: Sequence[int]) -> Array:
        """Return the codes [lines, positions]."""
        return self.codes[self.line_at[lines, None] + np.array(positions, np.int64)]

    def stripped(self) -> Cells:
        """Return the cells without white space around them."""
        bare = list(map(str.strip, self.words))
        if bare == self.words:
            return self
        new_code, words = encode(bare)
        return Cells(new_code[self.codes], self.line_at, words)

    def filled(self) -> Cells:
        """Return the cells that are not empty."""
        kept = self.codes != EMPTY
        if kept.all():
            return self
        dropped_before = np.searchsorted(np.flatnonzero(~kept), self.line_at)
        return Cells(self.codes[kept], self.line_at - dropped_before, self.words)


def split(text: str, separator: str) -> Cells:
    coder = Coder("", "\0")  # EMPTY and END: no text holds a NUL, so it can mark the end of a line
    end = f"{separator}\0{separator}"
    codes = [coder((chunk.replace("\n", end) + end[:2]).split(separator)) for chunk in _chunks(text)]
    return Cells.of(np.concatenate(codes), coder.words)


def _chunks(text: str) -> Iterator[str]:
    """Yield runs of whole lines, without the line ends between the runs."""
    start = 0
    while (stop := text.find("\n", start + _CHUNK)) >= 0:
        yield text[start:stop]
        start = stop + 1
    yield text[start:]


def runs(starts: Array) -> Array:
    """Return the offsets of the runs that begin at 0 and where `starts` is true, and then the total length."""
    return np.concatenate([[0], np.flatnonzero(starts[1:]) + 1, [len(starts)]])
