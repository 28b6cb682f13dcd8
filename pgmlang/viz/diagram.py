"""A model as its text has it, with one item for each name however many variables or factors that stands for."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

from pgmlang.errors import plural

Kind = Literal["variable", "evidence", "input", "parameter", "factor", "prob", "require", "energy"]
TERMS = ("factor", "prob", "require", "energy")

MOST_ITEMS = 24


@dataclass(eq=False)
class Item:
    kind: Kind
    lines: list[str]  # its name, then what else there is to say; or for parameters, one each
    plate: str = ""  # what it is repeated over
    reads: list[Item] = field(default_factory=list)  # by a term; twice if it reads two entries
    child: Item | None = None  # of a `prob`
    count: int = 1  # how many names or tables it stands for
    alone: bool = False  # on its plate, even if another has the same label


def by_plate(items: list[Item]) -> list[list[Item]]:
    """Those that share a plate; and by itself, each that does not."""
    groups: dict[object, list[Item]] = defaultdict(list)
    for item in items:
        groups[item if item.alone or not item.plate else item.plate].append(item)
    return list(groups.values())


def condensed(items: list[Item], counted: str = "") -> list[Item]:
    """An item for each kind of name, and for each kind of term with so many variables."""
    alike: dict[tuple[Kind, int], list[Item]] = defaultdict(list)
    for item in items:
        arity = sum(read.kind in ("variable", "evidence") for read in [*item.reads, *filter(None, [item.child])])
        alike[item.kind, min(arity, 4)].append(item)
    merged: dict[Item, Item] = {}
    for (kind, arity), own in sorted(alike.items(), key=lambda entry: (entry[0][0] in TERMS, entry[0][1])):
        size = "of 4 or more variables" if arity == 4 else f"of {plural(arity, 'variable')}"
        noun = {"evidence": "observed", "prob": "distribution", "require": "constraint"}.get(kind, kind)
        lines = [noun, size] if kind in TERMS else [noun]
        item = Item(kind, lines, f"{sum(item.count for item in own):,}{counted}", alone=True)
        for old in own:
            reads = Counter(item.reads) | Counter(merged[read] for read in old.reads)
            item.reads, item.child = list(reads.elements()), merged[old.child] if old.child else None
        merged |= dict.fromkeys(own, item)
    return list(dict.fromkeys(merged.values()))
