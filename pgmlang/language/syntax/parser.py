"""Parses `.pgm` text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import cast

from lark import Lark, Token, UnexpectedInput
from lark.lark import PostLex

from pgmlang.base import limits, resources
from pgmlang.base.errors import Error, Source, TooLarge
from pgmlang.language.syntax import ast
from pgmlang.language.syntax.builder import Builder, current_source, current_tables, span_of
from pgmlang.language.syntax.diagnostics import STATEMENT_START, explain
from pgmlang.language.syntax.tables import take_tables

_CLOSERS = {"LPAR": ")", "LSQB": "]", "LBRACE": "}"}


class _Layout(PostLex):
    """Keeps only the line ends that end a statement, and matches brackets."""

    always_accept = ("_NL",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        text = current_source.get().text
        opened: list[Token] = []
        indent = _first_indent(text)
        started = False
        for token in stream:
            if token.type == "_NL":
                following = len(token.rpartition("\n")[2].expandtabs())
                at_end = token.end_pos == len(text)
                if opened and at_end:
                    closer = _CLOSERS[opened[-1].type]
                    raise Error(f"this '{opened[-1]}' is never closed", span_of(opened[-1]), f"add the '{closer}'")
                if opened or (started and following > indent and not at_end):
                    continue
                indent = following
            elif token.type in _CLOSERS:
                opened.append(token)
                if len(opened) > limits.NESTING:
                    raise ast.too_deep(span_of(token))
            elif token in _CLOSERS.values() and opened:
                opened.pop()
            started = True
            yield token


def _first_indent(text: str) -> int:
    """Return the indent of the first statement.

    A triple-quoted Python string may begin right after its quotes. Its first line then counts as indented like the
    next.
    """
    first, second = [*re.findall(r"(?m)^[^\S\n]*[^\s#].*", text[:10_000]), "", ""][:2]
    line = second if first == first.lstrip() and STATEMENT_START.match(second.lstrip()) else first
    return len(line[: len(line) - len(line.lstrip())].expandtabs())


@cache
def _parser() -> Lark:
    folder = resources.cache_folder()
    return Lark(
        resources.GRAMMAR.read_text(encoding="utf-8"),
        parser="lalr",
        postlex=_Layout(),
        transformer=Builder(),
        cache=str(folder / "parser-tables") if folder else False,
    )


def parse(text: str, name: str) -> tuple[ast.Statement, ...]:
    """Return the statements of a model. `name` is what error messages call the text."""
    if len(text) > limits.MODEL_BYTES:
        raise TooLarge(
            f"the model's text is longer than {limits.MODEL_BYTES // 2**20} MB", name, "pass large tables as inputs"
        )
    source = Source(name, re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")) + "\n")
    remaining, tables = take_tables(source)
    previous_source, previous_tables = current_source.set(source), current_tables.set(tables)
    try:
        return cast(tuple[ast.Statement, ...], _parser().parse(remaining))
    except UnexpectedInput as failure:
        raise explain(failure, source) from None
    finally:
        current_source.reset(previous_source)
        current_tables.reset(previous_tables)
