"""The named columns that each ARFF attribute becomes, and what its values mean in them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pgmlang.io import headers
from pgmlang.io.datasets.arff_syntax import Attribute

UNKNOWN = -2  # the meaning of a value that the file declares and the model has no column for
_TRUTHS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))
_PAIR = re.compile(r"(.*) \(else (.*)\)", re.S)


class Coding(NamedTuple):
    """How an attribute is encoded.

    With one column, a value's meaning is the number that it puts there. With several (one-hot), it is the index of the
    column that is 1.
    """

    columns: tuple[str, ...]  # none for an attribute that is ignored
    meanings: tuple[int, ...] = ()  # of each declared value


def truths(values: Sequence[str]) -> tuple[int, ...] | None:
    """Return what each value means, if they are false and true in some spelling and order."""
    lower = [value.lower() for value in values]
    pair = next((pair for pair in _TRUTHS if set(lower) <= set(pair)), None)
    return None if pair is None or len(values) > 2 else tuple(map(pair.index, lower))


def declared(attribute: Attribute) -> Coding:
    """Return the coding that the attribute's declaration implies: `size`, `sex=m (else f)`, or `colour=red`."""
    name, values = attribute.name, attribute.values
    if values is None:
        return Coding((name,) if attribute.numeric else ())
    if meanings := truths(values):
        return Coding((name,), meanings)
    if len(values) > 2:
        return Coding(tuple(f"{name}={value}" for value in values), tuple(range(len(values))))
    return Coding((f"{name}={''.join(values[1:])} (else {values[0]})",), tuple(range(len(values))))


def features(attributes: Sequence[Attribute], known: Sequence[str] | None) -> list[Coding]:
    """Return each attribute's coding. With the `known` columns of earlier data, values go to those, by name."""
    codings = list(map(declared, attributes))
    if known is None or tuple(known) == tuple(name for coding in codings for name in coding.columns):
        return codings
    plain, nominal = set(map(headers.key, known)), defaultdict(list)
    names = {attribute.name for attribute in attributes}
    for column in known:
        for equals in re.finditer("=", column) if column not in names else ():
            nominal[column[: equals.start()]].append((column, column[equals.end() :]))
    alike = {headers.key(name): columns for name, columns in nominal.items() if name not in names}
    for at, attribute in enumerate(attributes):
        if attribute.values and (columns := nominal.get(attribute.name) or alike.get(headers.key(attribute.name))):
            codings[at] = _into(attribute.values, dict(columns))
        elif headers.key(attribute.name) not in plain:
            codings[at] = Coding(())
    return codings


def _into(values: Sequence[str], columns: dict[str, str]) -> Coding:
    """Return the coding into existing columns, each given with what follows the `=` in its name."""
    order = list(columns.values())
    if len(order) == 1:
        pair = _PAIR.fullmatch(order[0])
        order = [pair[2], pair[1]] if pair else ["", order[0]]
    meaning = {value: at for at, value in enumerate(order)}
    return Coding(tuple(columns), tuple(meaning.get(value, UNKNOWN) for value in values))
