"""Reads and writes XMLBIF. A table lists the GIVEN variables in order and then FOR, which changes fastest."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from html import escape
from xml.parsers import expat

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import Error, Source, Span, TooLarge, plural
from pgmlang.graph.arrays import Array
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.problem import Problem
from pgmlang.io.models.bayesian_network import Network, as_network
from pgmlang.io.models.number_stream import format_numbers

_OLDER_NAMES = {"PROBABILITY": "DEFINITION", "VALUE": "OUTCOME"}


@dataclass
class _Element:
    tag: str
    attributes: dict[str, str]
    at: Span
    children: list[_Element] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    def all(self, tag: str) -> list[_Element]:
        return [child for child in self.children if child.tag == tag]

    def one(self, tag: str) -> _Element:
        matches = self.all(tag)
        if len(matches) != 1:
            raise Error(f"<{self.tag}> needs one <{tag}>, and has {len(matches)}", self.at)
        return matches[0]


def _parse(source: Source) -> _Element:
    """Parse XML into elements with their positions. It uses expat because ElementTree keeps no line numbers."""
    text = source.text
    line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
    # Blank lines before the declaration are not XML, but editors add them. It has no other use here.
    text = re.sub(r"\A\s*<\?xml[^>]*\?>", lambda match: re.sub(r"[^\n]", " ", match[0]), text)
    parser, stack = expat.ParserCreate(), [_Element("", {}, Span(source, 0, 0))]

    def here(length: int = 1) -> Span:
        start = min(
            line_starts[min(parser.CurrentLineNumber, len(line_starts)) - 1] + parser.CurrentColumnNumber, len(text)
        )
        return Span(source, start, start + length)

    def start(name: str, attributes: dict[str, str]) -> None:
        if len(stack) > limits.NESTING:
            raise TooLarge(f"the elements nest more than {limits.NESTING} deep", here())
        tag = name.rpartition(":")[2].upper()
        element = _Element(
            _OLDER_NAMES.get(tag, tag), {k.upper(): v for k, v in attributes.items()}, here(len(name) + 1)
        )
        stack[-1].children.append(element)
        stack.append(element)

    def entity(*_: object) -> None:
        raise Error("entity declarations are not read", here(), "write their text in place")

    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: stack.pop()
    parser.CharacterDataHandler = lambda piece: stack[-1].pieces.append(piece)
    parser.CommentHandler = lambda _: stack[-1].pieces.append(" " if stack[-1].tag == "TABLE" else "")
    parser.EntityDeclHandler = parser.SkippedEntityHandler = entity
    try:
        parser.Parse(text, True)
    except expat.ExpatError as failure:
        raise Error(f"this is not well-formed XML: {expat.ErrorString(failure.code)}", here()) from None
    return stack[0].children[0]


def read(source: Source) -> Problem:
    root, network = _parse(source), Network()
    if root.tag not in ("BIF", "NETWORK"):
        raise Error(f"an XMLBIF file starts with <BIF>, not <{root.tag}>", root.at)
    body = root if root.tag == "NETWORK" else root.one("NETWORK")
    for variable in body.all("VARIABLE"):
        name, kind = variable.one("NAME").text, variable.attributes.get("TYPE", "").lower()
        if kind in ("decision", "utility"):
            raise Error(
                f"'{name}' is a {kind} node; only Bayesian networks are read, not influence diagrams", variable.at
            )
        network.add_variable(name, [outcome.text for outcome in variable.all("OUTCOME")], variable.at)
    old = root.attributes.get("VERSION", "").strip() in ("0.1", "0.2")
    for definition in body.all("DEFINITION"):
        child, parents = definition.one("FOR").text, [given.text for given in definition.all("GIVEN")]
        table = _table(definition.one("TABLE"), child, network.shape(child, parents, definition.at), old)
        network.add_family(child, parents, table, definition.one("TABLE").at)
    return network.problem(source.name)


def _table(element: _Element, child: str, shape: tuple[int, ...], old: bool) -> Array:
    try:
        values = np.array(re.sub(r",(?=\s)", " ", element.text).split(), np.float64)
    except ValueError as failure:
        word = str(failure).rpartition(": ")[2][:40]
        raise Error(f"the table of '{child}' holds {word}, which is not a number", element.at) from None
    if len(values) != math.prod(shape):
        raise Error(
            f"the table of '{child}' needs {plural(math.prod(shape), 'number')}, and has {len(values)}", element.at
        )
    table, child_slowest = values.reshape(shape), values.reshape(shape[-1], -1).T.reshape(shape)
    if not old or not np.isfinite(values).all() or not np.allclose(child_slowest.sum(axis=-1), 1, atol=0.01):
        return table
    if np.allclose(table.sum(axis=-1), 1, atol=0.01) and not np.array_equal(table, child_slowest):
        hint = 'if FOR changes fastest, set VERSION="0.3"'
        raise Error(
            f"before version 0.3 a table could have either order, and that of '{child}' fits both", element.at, hint
        )
    return child_slowest  # older files may have BIF's order


def _element(tag: str, text: str) -> str:
    if re.search(r"[\x00-\x08\x0b-\x1f]", text):
        raise Error(f"XML cannot hold the name {text!r}")
    return f"<{tag}>{escape(text, quote=False)}</{tag}>"


def write(graph: FactorGraph, title: str) -> str:
    network = as_network(graph)
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<BIF VERSION="0.3">', "<NETWORK>", _element("NAME", title)]
    for name, states in network.states.items():
        parts = [_element("NAME", name), *(_element("OUTCOME", state) for state in states)]
        lines += ['<VARIABLE TYPE="nature">', *("  " + part for part in parts), "</VARIABLE>"]
    for child, family in network.families.items():
        parts = [_element("FOR", child), *(_element("GIVEN", parent) for parent in family.parents)]
        parts.append(_element("TABLE", format_numbers(family.table)))
        lines += ["<DEFINITION>", *("  " + part for part in parts), "</DEFINITION>"]
    return "\n".join([*lines, "</NETWORK>", "</BIF>", ""])
