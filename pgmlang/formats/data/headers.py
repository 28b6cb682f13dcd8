"""Finds the columns of a table that hold each field."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pgmlang.errors import Error, listing, plural
from pgmlang.formats.data.conform import declaration
from pgmlang.ir.examples import Field

_INDEX = re.compile(r"\s*\[(.+)\]|[_. ]?([0-9]{1,9}(?:[_.][0-9]{1,9})*)")


class Layout(NamedTuple):
    """Where a field stands in a table."""

    positions: Sequence[int]  # of its columns, in C order
    shape: tuple[int, ...]  # of what one row holds
    along_rows: bool  # its first axis runs down the table


def key(header: str) -> str:
    """Returns what the spellings of a name share: `Unit price` and `unit_price`, or `x[0]`, `x_0` and `X0`."""
    return re.sub(r"(?<=\D)_(?=\d)", "", re.sub(r"[-\s_.,\[\]]+", "_", header.casefold()).strip("_"))


def positions(names: Sequence[str], header: Sequence[str], place: str) -> list[int | None]:
    """Returns the column of each name: the one spelt exactly so, or else a like one that no other name has."""
    exact, alike, taken = defaultdict(list), defaultdict(list), set(names)
    for at, cell in enumerate(header):
        (exact[cell] if cell in taken else alike[key(cell)]).append(at)
    matches = [exact[name] or alike.pop(key(name), []) for name in names]
    for name, columns in zip(names, matches, strict=True):
        if len(columns) > 1:
            raise Error(f"columns {columns[0] + 1} and {columns[1] + 1} are both named '{name}'", place)
    return [columns[0] if columns else None for columns in matches]


def position(name: str, header: Sequence[str], taken: Sequence[str], place: str) -> int | None:
    """The column with this name, in any letter case unless that is exactly one of the names `taken`."""
    found = [at for at, cell in enumerate(header) if cell == name]
    found = found or [at for at, cell in enumerate(header) if key(cell) == key(name) and cell not in taken]
    if len(found) > 1:
        raise Error(f"columns {found[0] + 1} and {found[1] + 1} are both named '{name}'", place)
    return found[0] if found else None


def _index(cell: str, field: Field) -> tuple[str, ...] | None:
    """Of a header such as `x[0,1]`, `x_0` or `x0`."""
    length = len(field.name)
    match = _INDEX.fullmatch(cell, length) if field.shape and cell[:length].lower() == field.name.lower() else None
    return tuple(map(str.strip, match[1].split(",") if match[1] else re.split("[_.]", match[2]))) if match else None


def named(header: Sequence[str], fields: Sequence[Field]) -> set[str]:
    """The fields that this line would name, as a header."""
    keys = set(map(key, header))
    return {f.name for f in fields if key(f.name) in keys or (f.shape and any(_index(cell, f) for cell in header))}


def layouts(header: Sequence[str], fields: Sequence[Field], place: str) -> dict[str, Layout]:
    names, found = [field.name for field in fields], {}
    for field in fields:
        if (at := position(field.name, header, names, place)) is not None:
            found[field.name] = layout(field, [at], (), place)
    used = {own.positions[0] for own in found.values()}
    for field in sorted(fields, key=lambda field: -len(field.name)):  # x1_0 belongs to x1 before x
        if field.name not in found:
            indices = {at: index for at, cell in enumerate(header) if at not in used and (index := _index(cell, field))}
            if indices:
                found[field.name] = layout(field, *_grid(indices, field, place), place)
                used.update(indices)
    return found


def _grid(indices: dict[int, tuple[str, ...]], field: Field, place: str) -> tuple[list[int], tuple[int, ...]]:
    """Numbers count in ascending order, from wherever they start, and words in the file's order."""
    axes = [list(dict.fromkeys(axis)) for axis in zip(*indices.values(), strict=False)]
    for axis in axes:
        if all(re.fullmatch(r"-?[0-9]{1,9}", index) for index in axis):
            axis.sort(key=int)
            if None in field.shape and int(axis[-1]) - int(axis[0]) + 1 != len(axis):
                raise Error(f"the columns of '{field.name}' skip a number: they have {listing(axis)}", place)
    position_of = {index: at for at, index in indices.items()}
    shape = tuple(map(len, axes))
    if len(set(map(len, position_of))) > 1 or not math.prod(shape) == len(position_of) == len(indices):
        raise Error(f"the header must name each element of '{field.name}' once", place)
    return [position_of[index] for index in itertools.product(*axes)], shape


def layout(field: Field, positions: Sequence[int], shape: tuple[int, ...], place: str) -> Layout:
    """A flat run of columns is folded into axes whose lengths are declared."""
    if field.kind == "features":
        raise Error(f"a table cannot hold the named features '{field.name}'", place, "use the format crfsuite")
    for declared in (field.shape, field.shape[1:]) if len(shape) == 1 else ():
        known = tuple(length for length in declared if length is not None)
        if len(known) == len(declared) > 1 and math.prod(known) == len(positions):
            shape = known
            break
    if len(field.shape) - len(shape) not in (0, 1):
        cause = f"{declaration(field)} does not fit {plural(len(positions), 'column')}"
        raise Error(cause, place, f"name a column for each element, such as {field.name}[0,1]")
    return Layout(positions, shape, len(field.shape) > len(shape))
