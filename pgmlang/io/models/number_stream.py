"""Reads and writes text that is a long run of numbers, as all the UAI formats are."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from pgmlang.base.errors import Error, Source, Span
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array
from pgmlang.graph.factor_graph import FactorGraph

_CHUNK = 2**20  # characters; only so many are ever held as separate strings
_WORD = re.compile(r"\S+")


def format_numbers(values: Array) -> str:
    """Join numbers with spaces, at 15 digits, which hides the rounding of exp(log(p))."""
    return ("%.15g " * values.size)[:-1] % tuple(values.ravel().tolist())


def reserve_text(graph: FactorGraph) -> None:
    """Refuse a graph whose tables would not fit in memory as text."""
    Budget().require(60.0 * sum(group.count * group.entries for group in graph.groups), "writing every table in full")


def without_comments(source: Source) -> Source:
    """Drop `#` to the end of a line, and lines that start with the word `c`. Lines and columns stay as they were."""
    text = re.sub(r"#.*", "", source.text) if "#" in source.text else source.text
    text = re.sub(r"(?m)^[ \t]*[cC](?!\S).*", "", text) if "c" in text or "C" in text else text
    return Source(source.name, text)


class Numbers:
    """The numbers in `source.text[start:]`, with a cursor. An error can point at any of them."""

    def __init__(self, source: Source, start: int = 0) -> None:
        self.source, self._start, self.at = source, start, 0
        parts = [np.empty(0)]
        for _, words in self._chunks():
            try:
                parts.append(np.array(words, np.float64))
            except ValueError:
                bad = next(at for at, word in enumerate(words) if not _is_number(word))
                hint = "numbers have a decimal point, and spaces between them" if "," in words[bad] else None
                raise self.error(sum(map(len, parts)) + bad, f"'{words[bad][:40]}' is not a number", hint) from None
        self.values = np.concatenate(parts)

    def _chunks(self) -> Iterator[tuple[int, list[str]]]:
        text, start = self.source.text, self._start
        while start < len(text):
            word = _WORD.search(text, start + _CHUNK)
            stop = word.end() if word else len(text)
            yield start, text[start:stop].split()
            start = stop

    def span(self, index: int) -> Span:
        for start, words in self._chunks():
            if index < len(words):
                return Span(self.source, *next(islice(_WORD.finditer(self.source.text, start), index, None)).span())
            index -= len(words)
        end = len(self.source.text.rstrip())
        return Span(self.source, end, end)

    def error(self, index: int | np.integer, cause: str, hint: str | None = None) -> Error:
        return Error(cause, self.span(int(index)), hint)

    def ended(self, what: str) -> Error:
        return self.error(len(self.values), f"the file ends before {what}", "it may have been cut short")

    def wholes(self, count: int, what: str, low: int = 0, high: float = 2**53) -> Array:
        """Read the next `count` numbers, which must be integers within `low..high`."""
        values = self.values[self.at : self.at + count]
        if len(values) < count:
            raise self.ended(what)
        wrong = ~((values >= low) & (values <= high) & (values == np.floor(values)))
        if wrong.any():
            bounds = f"from {low} to {high:,.0f}" if high < 2**53 else f"of at least {low}"
            raise self.error(self.at + int(wrong.argmax()), f"{what} must be a whole number {bounds}")
        self.at += count
        return values.astype(np.int64)

    def whole(self, what: str, low: int = 0, high: float = 2**53) -> int:
        return int(self.wholes(1, what, low, high)[0])


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
