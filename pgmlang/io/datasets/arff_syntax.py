"""Splits Weka's ARFF into its attributes and the words of its rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from pgmlang.base.errors import Error, plural, shorten

_QUOTED_OR_COMMENT = re.compile(r"""(?<![^\s,{])(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|%.*""")
_MASKED = re.compile(r"\0([0-9a-f]*);")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_ATTRIBUTE = re.compile(r"\S+\s+([^\s{]++)\s*(?:\{([^{}]*)\}|(\w+)(?:\s.*)?)")
_PAIR = r"\s*+[0-9]{1,15}+\s++[^\s,{}]++\s*+"
_SPARSE = re.compile(rf"\{{(?:{_PAIR}(?:,{_PAIR})*+,?)?\s*\}}")
_WEIGHT = re.compile(r"\{\s*([^\s,{}]+)\s*\}")
_GAP = re.compile(r",\s*,")
_NUMERIC, _UNUSED = ("numeric", "real", "integer"), ("string", "date")


class Attribute(NamedTuple):
    name: str
    values: tuple[str, ...] | None  # of a nominal attribute
    numeric: bool
    line: int  # from 0


class Header(NamedTuple):
    relation: str
    attributes: list[Attribute]
    end: int  # the line after `@data`


class Row(NamedTuple):
    """A row of data, whose words are still `masked`."""

    indices: list[str] | None  # None in a dense row
    words: list[str]


def masked(line: str) -> str:
    """Remove a line's comment, and encode each quoted value as one word, so that `str.split` can do the rest."""
    if "'" in line or '"' in line or "%" in line:
        line = _QUOTED_OR_COMMENT.sub(lambda match: "" if match[0][0] == "%" else f"\0{match[0].encode().hex()};", line)
    return line.strip()


def unmasked(text: str) -> str:
    """Restore the quoted values that `masked` encoded."""
    return _MASKED.sub(lambda match: bytes.fromhex(match[1]).decode(), text)


@lru_cache(1024)
def value(word: str) -> str:
    """Return the value that a masked word stands for. Backslashes are escapes only between quotes."""
    if not _MASKED.fullmatch(word):
        return unmasked(word)
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), unmasked(word)[1:-1])


def quoted(name: str) -> str:
    if re.fullmatch(r"[-\w.]+", name):
        return name
    return "'" + re.sub(r"[\\']", r"\\\g<0>", name).replace("\n", r"\n").replace("\r", r"\r") + "'"


def header(lines: Sequence[str], file: str) -> Header:
    relation, attributes = "", list[Attribute]()
    for at, line in enumerate(map(masked, lines)):
        keyword = line.split(maxsplit=1)[0].lower() if line else ""
        if keyword == "@relation":
            relation = value(line[len(keyword) :].strip())
        elif keyword == "@attribute":
            attributes.append(_attribute(line, at, f"{file}:{at + 1}"))
        elif line.lower() == "@data" and attributes:
            return Header(relation, attributes, at + 1)
        elif line:
            cause = f"expected @relation, @attribute or then @data, not '{shorten(unmasked(line))}'"
            raise Error(cause, f"{file}:{at + 1}", "a comment starts with %")
    raise Error("there is no @data line", file, "check that the file is complete")


def _attribute(line: str, at: int, place: str) -> Attribute:
    match = _ATTRIBUTE.fullmatch(line)
    if match and match[2] is not None:
        values = tuple(value(word.strip()) for word in match[2].split(",") if word.strip())
        if not values or len(set(values)) < len(values):
            raise Error(f"the attribute '{value(match[1])}' has no values, or one of them twice", place)
        return Attribute(value(match[1]), values, False, at)
    if not match or match[3].lower() not in _NUMERIC + _UNUSED:
        hint = "write '@attribute NAME TYPE'; the types are numeric, {a,b}, string and date; quote a name with spaces"
        raise Error(f"cannot read '{shorten(unmasked(line))}'", place, hint)
    return Attribute(value(match[1]), None, match[3].lower() in _NUMERIC, at)


def row(line: str, width: int, place: str) -> Row:
    """Parse a masked line that is not blank."""
    if (brace := line.rfind("{")) > 0 and (weight := _WEIGHT.fullmatch(line, brace)):
        if not re.fullmatch(r"1(\.0*)?", weight[1]):
            raise Error(f"the row weight {{{shorten(weight[1])}}} is not supported: every row has the weight 1", place)
        line = line[:brace].rstrip(", \t")
    if line.startswith("{"):
        if not _SPARSE.fullmatch(line):
            raise Error("cannot read this sparse row", place, "write {index value, index value}, on one line")
        words = line[1:-1].replace(",", " ").split()
        return Row(words[::2], words[1::2])
    if line.startswith(",") or _GAP.search(line):
        raise Error("a value in this row is empty", place, "a missing label is written ?")
    words = line.replace(",", " ").split()
    if len(words) != width:
        cause = f"this row has {plural(len(words), 'value')}, and the header {plural(width, 'attribute')}"
        raise Error(cause, place, "commas separate the values; quote one that holds a comma or a space")
    return Row(None, words)
