"""Text in expressions. Arrays hold a code per string, and each function runs once per distinct string."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count, filterfalse, groupby, repeat
from typing import Any

import numpy as np

from pgmlang.compiler.typed import Dtype
from pgmlang.ir.arrays import Array
from pgmlang.ir.schema import MARKERS


class Words:
    """Numbers the strings of one grounding."""

    def __init__(self) -> None:
        self.strings: list[str] = []
        self._codes: dict[str, int] = {}
        self._results: dict[tuple[object, ...], Array] = {}  # of a function for each string, or -1

    def encode(self, values: Array) -> Array:
        """Codes for an array of strings. An array of numbers is returned as it is."""
        return self.codes(values.ravel().tolist()).reshape(values.shape) if values.dtype.kind in "UO" else values

    def codes(self, strings: Sequence[str]) -> Array:
        new = list(filterfalse(self._codes.__contains__, dict.fromkeys(strings)))
        self._codes.update(zip(new, count(len(self.strings))))
        self.strings += new
        return np.fromiter(map(self._codes.__getitem__, strings), np.int64, len(strings))

    def decode(self, codes: Array) -> Array:
        return np.asarray(np.array(self.strings)[codes])

    def mapped(self, name: str, settings: Sequence[object], codes: Array) -> Array:
        """A function at each of `codes`. It keeps a boundary marker; or if it gives no text, sees that as empty."""
        function, key = FUNCTIONS[name], (name, *settings)
        known = self._results.get(key, np.empty(0, np.int64))
        known = self._results[key] = np.append(known, np.full(len(self.strings) - len(known), -1))
        wanted = np.zeros(len(known), bool)
        wanted[codes] = True
        new = np.flatnonzero(wanted & (known < 0))
        results: list[Any] = list(
            map(function.run, map(self.strings.__getitem__, new.tolist()), *map(repeat, settings))
        )
        known[new] = self.codes(results) if function.gives == "text" else results
        for marker in (self._codes[text] for text in MARKERS if self._codes.get(text, len(known)) < len(known)):
            known[marker] = marker if function.gives == "text" else function.run("", *settings)
        return known[codes].astype(bool if function.gives == "bool" else np.int64, copy=False)


@dataclass(frozen=True)
class TextFunction:
    run: Callable[..., object]
    gives: Dtype = "text"
    settings: dict[str, Dtype] = field(default_factory=dict)  # the parameters after the text


class _Classes(dict[int, str]):
    def __missing__(self, point: int) -> str:
        c = chr(point)
        return self.setdefault(point, "X" if c.isupper() else "x" if c.islower() else "d" if c.isdigit() else c)


_CLASSES = _Classes()


@lru_cache(2**12)
def _collapsed(symbols: str) -> str:
    return "".join(symbol for symbol, _ in groupby(symbols))


def _shape(word: str) -> str:
    """`McDonald's` is `XxXx'x`: capitals, small letters and digits, with runs collapsed."""
    return _collapsed(word.translate(_CLASSES))


FUNCTIONS = {
    "text": TextFunction(str),
    "lower": TextFunction(str.lower),
    "upper": TextFunction(str.upper),
    "shape": TextFunction(_shape),
    "prefix": TextFunction(lambda word, n: word[: max(n, 0)], settings={"n": "int"}),
    "suffix": TextFunction(lambda word, n: word[-n:] if n > 0 else "", settings={"n": "int"}),
    "before": TextFunction(lambda word, mark: word.partition(mark)[0] if mark else "", settings={"mark": "text"}),
    "after": TextFunction(lambda word, mark: word.partition(mark)[2] if mark else word, settings={"mark": "text"}),
    "length": TextFunction(len, "int"),
    "capitalized": TextFunction(lambda word: word[:1].isupper(), "bool"),
    "digit": TextFunction(str.isdigit, "bool"),
    "matches": TextFunction(lambda word, pattern: bool(re.search(pattern, word)), "bool", {"pattern": "text"}),
}
