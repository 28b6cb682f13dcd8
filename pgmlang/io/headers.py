"""Matches the names of columns, however they are spelt."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from pgmlang.base.errors import Error, did_you_mean, listing


def key(header: str) -> str:
    """Return what the spellings of a name share: `Unit price` and `unit_price`, or `x[0]`, `x_0` and `X0`."""
    return re.sub(r"(?<=\D)_(?=\d)", "", re.sub(r"[-\s_.,\[\]]+", "_", header.casefold()).strip("_"))


def positions(names: Sequence[str], header: Sequence[str], place: str) -> list[int | None]:
    """Return the column of each name: the one spelt exactly so, or else a like one that no other name has."""
    exact, alike, taken = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list), set(names)
    for at, cell in enumerate(header):
        (exact[cell] if cell in taken else alike[key(cell)]).append(at)
    matches = [exact[name] or alike.pop(key(name), []) for name in names]
    for name, columns in zip(names, matches, strict=True):
        if len(columns) > 1:
            raise Error(f"columns {columns[0] + 1} and {columns[1] + 1} are both named '{name}'", place)
    return [columns[0] if columns else None for columns in matches]


def required(owner: str, names: Sequence[str], header: Sequence[str], place: str) -> list[int]:
    """Return the column of each name that the input or variable `owner` needs. A missing one is refused."""
    columns = positions(names, header, place)
    if absent := [name for name, at in zip(names, columns, strict=True) if at is None]:
        close = did_you_mean(absent[0], [cell for at, cell in enumerate(header[:1000]) if at not in columns])
        cause = f"there is no column {listing(map(repr, absent))}, which '{owner}' needs{close}"
        raise Error(cause, place, f"the columns here are {listing(filter(None, header))}")
    return [at for at in columns if at is not None]
