"""BIF. A `table` has the child slowest; a labelled row is one distribution; `default` fills the rows not listed."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from pgmlang.errors import Error, Source, Span, did_you_mean, plural
from pgmlang.formats.network import Network, as_network
from pgmlang.formats.numbers import format_numbers
from pgmlang.ir.arrays import Array
from pgmlang.ir.graph import FactorGraph
from pgmlang.ir.problem import Problem

_COMMENT = r"//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)"
_BARE = r'(?:[^\s{}()\[\],;|"/]|/(?![/*]))++'
# Commas and bars count as spaces. Keywords are known by their position, so any of them can be a name.
_TOKEN = re.compile(rf'(?:[\s,|]++|{_COMMENT})*+(?P<token>"[^"\n]*"|{_BARE}|.|\Z)')
_UP_TO_SEMICOLON = re.compile(rf"(?:[^;{{}}()/]++|{_COMMENT})*+")
_PROPERTY = re.compile(r'(?:"[^"\n]*"|[^;])*+')
_NETWORK_NAME = re.compile(rf"[^{{\n]{{0,500}}+(?:\s|{_COMMENT})*+\{{")
BLOCK = re.compile(r"(?im)^\s*(network\b[^{\n]*\s*\{|variable\s[^{\n]*\s*\{|probability\s*\()")


@dataclass
class _Entry:
    at: Span
    states: list[str] | None  # None for `table`; [] for `default`
    numbers: list[float]


@dataclass
class _Probability:
    at: Span
    names: list[str]
    entries: list[_Entry] = field(default_factory=list)


class _Scanner:
    def __init__(self, source: Source) -> None:
        self.source, self.start, self.end = source, 0, 0

    @property
    def span(self) -> Span:
        """Of the last token."""
        return Span(self.source, self.start, self.end)

    def next(self) -> str:
        """The next token, with its quotes; "" at the end."""
        match = _TOKEN.match(self.source.text, self.end)
        assert match is not None
        self.start, self.end = match.span("token")
        return match["token"]

    def peek(self, count: int = 1) -> str:
        saved = self.start, self.end
        token = [self.next() for _ in range(count)][-1]
        self.start, self.end = saved
        return token

    def take(self, pattern: re.Pattern[str]) -> str | None:
        match = pattern.match(self.source.text, self.end)
        self.end = match.end() if match else self.end
        return match[0] if match else None

    def unexpected(self, wanted: str) -> Error:
        if self.start == len(self.source.text):
            end = len(self.source.text.rstrip())
            return Error(f"the file ends where {wanted} should be", Span(self.source, end, end), "it may be cut short")
        return Error(f"expected {wanted}, but found '{self.span.text}'", self.span)

    def expect(self, word: str) -> None:
        if self.next().lower() != word:
            raise self.unexpected(f"'{word}'")

    def name(self, token: str, wanted: str = "a name") -> str:
        if token in ("", *'{}()[];"'):
            raise self.unexpected(wanted)
        return token[1:-1] if token[0] == '"' else token

    def names(self, closer: str) -> list[str]:
        return [self.name(token, f"a name or '{closer}'") for token in iter(self.next, closer)]

    def numbers(self) -> list[float]:
        start = self.end
        words = re.sub(_COMMENT, " ", self.take(_UP_TO_SEMICOLON) or "").replace(",", " ").split()
        try:
            numbers = list(map(float, words))
        except ValueError:
            self.end = start
            while re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", self.next()):
                pass
            raise self.unexpected("a probability or ';'") from None
        self.expect(";")
        return numbers

    def statement(self) -> str | None:
        """The first token of the block's next statement that is not a property, or None at its end."""
        while (token := self.next().lower()) in ("property", ";"):
            if token == "property":
                self.take(_PROPERTY)
                self.expect(";")
        return None if token == "}" else token


def read(source: Source) -> Problem:
    scanner, network, probabilities = _Scanner(source), Network(), []
    while token := scanner.next().lower():
        if token == "network" and scanner.take(_NETWORK_NAME):
            if scanner.statement() is not None:
                raise scanner.unexpected("'property' or '}'")
        elif token == "variable" and scanner.peek(2) == "{":
            _variable(scanner, network)
        elif token == "probability" and scanner.peek() == "(":
            probabilities.append(_probability(scanner))
        elif token in ("{", "}"):  # other free text may stand between blocks
            raise Error(
                "this brace belongs to no block", scanner.span, "a block starts: variable NAME {, or probability ("
            )
    for block in probabilities:
        child, *parents = block.names
        network.add_family(child, parents, _table(block, network), block.at)
    return network.problem(source.name)


def _variable(scanner: _Scanner, network: Network) -> None:
    name, at = scanner.name(scanner.next()), scanner.span
    states: list[str] = []
    scanner.expect("{")
    while (token := scanner.statement()) is not None:
        if token != "type" or states:
            raise scanner.unexpected("'property' or '}'" if states else "'type'")
        scanner.expect("discrete")
        scanner.expect("[")
        count, count_at = scanner.next(), scanner.span
        scanner.expect("]")
        scanner.expect("{")
        states = scanner.names("}")
        if count.lstrip("0") != str(len(states)):
            cause = f"'{name}' is declared with {count[:20]} states, but lists {len(states)}"
            raise Error(cause, count_at, 'a state with a space in it needs "quotes"')
    network.add_variable(name, states, at)


def _probability(scanner: _Scanner) -> _Probability:
    start = scanner.span
    scanner.expect("(")
    names = scanner.names(")")
    block = _Probability(start.to(scanner.span), names)
    if not names:
        raise Error("this block names no variable", block.at)
    scanner.expect("{")
    while (token := scanner.statement()) is not None:
        start = scanner.span
        if token not in ("table", "default", "("):
            raise scanner.unexpected("'table', 'default', '(' or '}'")
        states = None if token == "table" else scanner.names(")") if token == "(" else []
        block.entries.append(_Entry(start.to(scanner.span), states, scanner.numbers()))
    return block


def _table(block: _Probability, network: Network) -> Array:
    child, *parents = block.names
    shape = network.shape(child, parents, block.at)
    table, filled, default = np.empty(shape), np.zeros(shape[:-1], bool), None
    positions = [{state: at for at, state in enumerate(network.states[parent])} for parent in parents]
    for entry in block.entries:
        needed = math.prod(shape) if entry.states is None else shape[-1]
        if len(entry.numbers) != needed:
            raise Error(f"'{child}' needs {plural(needed, 'number')} here, and has {len(entry.numbers)}", entry.at)
        if entry.states:
            row = _row(entry.states, parents, positions, entry.at)
            if filled[row]:
                raise Error(f"the row of '{child}'{network.given(parents, row)} is listed twice", entry.at)
            table[row], filled[row] = entry.numbers, True
        elif (filled.any() and entry.states is None) or (default and entry.states is not None):
            raise Error(f"this repeats probabilities of '{child}' that are already given", entry.at)
        elif entry.states is None:
            table[...], filled[...] = np.reshape(entry.numbers, (shape[-1], -1)).T.reshape(shape), True
        else:
            default = entry.numbers
    if default:
        table[~filled] = default
    elif not filled.all():
        missing = network.given(parents, np.unravel_index(filled.argmin(), filled.shape))
        raise Error(f"the row of '{child}'{missing} is missing", block.at, "add it, or a 'default' row")
    return table


def _row(states: list[str], parents: list[str], positions: list[dict[str, int]], at: Span) -> tuple[int, ...]:
    if len(states) != len(parents):
        raise Error(f"this row names {plural(len(states), 'state')} for {plural(len(parents), 'parent')}", at)
    for state, parent, known in zip(states, parents, positions, strict=True):
        if state not in known:
            raise Error(f"'{parent}' has no state '{state}'{did_you_mean(state, known)}", at)
    return tuple(known[state] for state, known in zip(states, positions, strict=True))


def _quoted(name: str) -> str:
    if '"' in name or "\n" in name or "\r" in name:
        raise Error(f"BIF cannot hold the name {name!r}", hint="write .xmlbif, which can hold any name")
    return name if re.fullmatch(_BARE, name) else f'"{name}"'


def write(graph: FactorGraph, title: str) -> str:
    network = as_network(graph)
    states = {name: [_quoted(state) for state in own] for name, own in network.states.items()}
    lines = [f"network {re.sub(r'[^A-Za-z0-9_]', '_', title)} {{", "}"]
    for name, own in states.items():
        lines += [f"variable {_quoted(name)} {{", f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};", "}"]
    for child, family in network.families.items():
        given = " | " + ", ".join(map(_quoted, family.parents)) if family.parents else ""
        lines.append(f"probability ( {_quoted(child)}{given} ) {{")
        rows = family.table.reshape(-1, family.table.shape[-1])
        for row, probabilities in zip(product(*(states[parent] for parent in family.parents)), rows, strict=True):
            start = f"({', '.join(row)})" if row else "table"
            lines.append(f"  {start} {format_numbers(probabilities).replace(' ', ', ')};")
        lines.append("}")
    return "\n".join([*lines, ""])
