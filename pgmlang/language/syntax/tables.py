"""Reads tables of plain numbers whole, since the parser would take 100 µs for each number.

Anything else, such as a ragged table or one with a formula in it, is left to the parser, which reports its errors.
"""

from __future__ import annotations

import re
from functools import cache, cached_property

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import Source, Span
from pgmlang.graph.arrays import Array
from pgmlang.language.syntax import ast

_COMMENT = r"#[^\n]*+"
_GAP = rf"\s*+(?:{_COMMENT}\s*+)*+"
_NUMBER = r"(?!-0+[^0-9.eE])-?(?:[0-9]++(?:\.[0-9]++)?|\.[0-9]++)(?:[eE][+-]?[0-9]++)?"  # NumPy would keep the - of -0
_STRING = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
# After one of these signs, a bracket opens a list and not a subscript.
_BEFORE_LIST = re.compile(
    rf"{_STRING}|{_COMMENT}|[-=(,\[{{+*/@]{_GAP}(?=(?P<brackets>(?:\[{_GAP}){{1,{limits.RANK}}}))"
)


class Table(ast.List):
    """A list whose numbers are already an array. Its `items` are built only if they are asked for."""

    values: Array

    def __init__(self, span: Span, values: Array) -> None:
        self.span, self.values, self.depth = span, values, values.ndim
        self._inside = span.start + 1, span.end  # parentheses around the table will widen `span`

    def children(self) -> tuple[ast.Node, ...]:
        return ()

    @cached_property
    def items(self) -> tuple[ast.Node, ...]:  # type: ignore[override]
        source, rank = self.span.source, self.values.ndim - 1
        matches = re.compile(f"{_COMMENT}|({_pattern(rank)})").finditer(source.text, *self._inside)
        spans = [Span(source, *match.span()) for match in matches if match[1]]
        entries = [(span, _array(source.text[span.start : span.end], rank)) for span in spans]
        return tuple(Table(span, a) if rank else ast.Constant(span, a.item()) for span, a in entries if a is not None)

    @property
    def first_rows(self) -> list[Span]:
        """For each axis, the span of the first list along it."""
        source, spans, start = self.span.source, [self.span], self._inside[0]
        for rank in range(self.values.ndim - 1, 0, -1):
            row = re.compile(f"{_GAP}({_pattern(rank)})").match(source.text, start)
            assert row is not None
            spans.append(Span(source, *row.span(1)))
            start = row.start(1) + 1
        return spans


def take_tables(source: Source) -> tuple[str, dict[int, Table]]:
    """Return the text with blanks inside each table's outer brackets, and the tables by where they start."""
    text, pieces, tables, copied, position = source.text, [], {}, 0, 0
    while match := _BEFORE_LIST.search(text, position):
        start = position = match.end()
        if not match["brackets"]:
            continue
        rank = re.sub(_COMMENT, "", match["brackets"]).count("[")
        table = re.compile(_pattern(rank)).match(text, start)
        if table and (values := _array(table[0], rank)) is not None:
            tables[start] = Table(Span(source, start, table.end()), values)
            pieces += [text[copied : start + 1], " " * (len(table[0]) - 2)]
            copied = position = table.end() - 1
    return "".join([*pieces, text[copied:]]), tables


@cache
def _pattern(rank: int) -> str:
    """Return the pattern of numbers in lists that nest `rank` deep."""
    return rf"\[{_GAP}(?:{_pattern(rank - 1)}{_GAP}(?:,{_GAP}|(?=\])))++\]" if rank else _NUMBER


def _array(text: str, rank: int) -> Array | None:
    """Return the numbers of a text that matches `_pattern(rank)`, or None if it is ragged or one is too large."""
    text = re.sub(_COMMENT, "", text)
    outline = re.sub(r"[^\[\],]+", "0", "".join(text.split())).replace(",", "")  # such as [[00][00]]
    shape, expected = list[int](), "0"
    for depth in range(1, rank + 1):
        first_row = outline[rank - depth : outline.index("]" * depth) + depth]
        shape.insert(0, (len(first_row) - 2) // len(expected))
        expected = f"[{expected * shape[0]}]"
    if outline != expected:
        return None
    values = np.array(text.replace("[", " ").replace("]", " ").replace(",", " ").split(), float).reshape(shape)
    if np.isinf(values).any():
        return None
    return values if re.search("[.eE]", text) or np.abs(values).max() >= 2**53 else values.astype(np.int64)
