"""Text in expressions. Arrays hold a code per string, and each function runs once per distinct string."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from pgmlang.compiler.typed import Dtype
from pgmlang.ir.arrays import Array


class Words:
    """Numbers the strings of one grounding."""

    def __init__(self) -> None:
        self.strings: list[str] = []
        self._codes: dict[str, int] = {}

    def encode(self, values: Array) -> Array:
        """Codes for an array of strings. An array of numbers is returned as it is."""
        if values.dtype.kind not in "UO":
            return values
        strings = values.ravel().tolist()
        for string in dict.fromkeys(strings):
            if string not in self._codes:
                self._codes[string] = len(self.strings)
                self.strings.append(string)
        return np.fromiter(map(self._codes.__getitem__, strings), np.int64, len(strings)).reshape(values.shape)

    def decode(self, codes: Array) -> Array:
        return np.asarray(np.array(self.strings)[codes])


@dataclass(frozen=True)
class TextFunction:
    run: Callable[..., object]
    gives: Dtype = "text"
    settings: dict[str, Dtype] = field(default_factory=dict)  # the parameters after the text


def _shape(word: str) -> str:
    """`McDonald's` is `XxXx'x`: capitals, small letters and digits, with runs collapsed."""
    classes = ("X" if c.isupper() else "x" if c.islower() else "d" if c.isdigit() else c for c in word)
    return "".join(symbol for symbol, _ in groupby(classes))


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
