"""The items of a plate diagram: one for each name in the model, however many variables or factors it stands for."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

from pgmlang.base.errors import plural

Kind = Literal["variable", "evidence", "input", "parameter", "factor", "prob", "require", "energy"]
TERMS = ("factor", "prob", "require", "energy")

MOST_ITEMS = 24


@dataclass(eq=False)
class Item:
    kind: Kind
    lines: list[str]  # its name, then what else there is to say; or for parameters, one each
    plate: str = ""  # what it is repeated over
    reads: list[Item] = field(default_factory=list)  # what a term reads, once for each entry
    child: Item | None = None  # of a `prob`
    count: int = 1  # how many names or tables it stands for
    alone: bool = False  # whether it gets a separate plate, even if another has the same label


def by_plate(items: list[Item]) -> list[list[Item]]:
    """Group the items by plate. An item without a shared plate is a group of one."""
    groups: dict[object, list[Item]] = defaultdict(list)
    for item in items:
        groups[item if item.alone or not item.plate else item.plate].append(item)
    return list(groups.values())


def condensed(items: list[Item], counted: str = "") -> list[Item]:
    """Merge the items of each kind, and the terms of each kind and arity, so that a large model fits a page."""
    alike: dict[tuple[Kind, int], list[Item]] = defaultdict(list)
    for item in items:
        arity = sum(read.kind in ("variable", "evidence") for read in [*item.reads, *filter(None, [item.child])])
        alike[item.kind, min(arity, 4)].append(item)
    merged: dict[Item, Item] = {}
    for (kind, arity), members in sorted(alike.items(), key=lambda entry: (entry[0][0] in TERMS, entry[0][1])):
        size = "of 4 or more variables" if arity == 4 else f"of {plural(arity, 'variable')}"
        noun = {"evidence": "observed", "prob": "distribution", "require": "constraint"}.get(kind, kind)
        lines = [noun, size] if kind in TERMS else [noun]
        item = Item(kind, lines, f"{sum(item.count for item in members):,}{counted}", alone=True)
        for old in members:
            reads = Counter(item.reads) | Counter(merged[read] for read in old.reads)
            item.reads, item.child = list(reads.elements()), merged[old.child] if old.child else None
        merged |= dict.fromkeys(members, item)
    return list(dict.fromkeys(merged.values()))
