"""Plate notation: variables above, terms between and inputs below, with a frame round whatever is repeated."""

from __future__ import annotations

import math
import random
from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from matplotlib.figure import Figure

from pgmlang.graph.arrays import Array
from pgmlang.viz import dot, palette
from pgmlang.viz.canvas import (
    DASHED,
    EVIDENCE,
    INPUT,
    LINE,
    NAME,
    PLATES,
    SMALL,
    VARIABLE,
    Canvas,
    Key,
    Pen,
    tint,
    width_of,
)
from pgmlang.viz.picture import Picture, printable
from pgmlang.viz.plate_items import TERMS, Item, by_plate

_PAD, _GAP, _LINE, _BETWEEN_ROWS = 14.0, 22.0, 18.0, 84.0
_TRIES, _CROSSING = 120, 250.0  # a crossing is as bad as an edge that is this much longer
_FAN = 22.0  # how far from the middle of an item its edges may leave it
_ROUND = ("variable", "evidence", "input")
_KEYS = {
    "variable": Key("variable", "pill", VARIABLE),
    "evidence": Key("evidence", "pill", EVIDENCE),
    "input": Key("input", "pill", INPUT),
    "parameter": Key("parameters", "pill", Pen(palette.PAPER, palette.BLUE, dashes=DASHED)),
    "factor": Key("factor", "square", Pen(palette.FACTOR, palette.FACTOR)),
    "prob": Key("distribution", "square", Pen(tint(palette.SKY), palette.BLUE)),
    "require": Key("constraint", "square", Pen(palette.PAPER, palette.INK, 3.0)),
    "energy": Key("energy", "square", Pen(tint(palette.ENERGY), palette.ENERGY, 2.0)),
}
_PLATE = Pen(palette.PLATE_FILL, palette.GREY, 1.2)


def picture(title: str, remark: str, items: list[Item]) -> Picture:
    for item in items:
        item.lines, item.plate = [printable(line, 40) for line in item.lines], printable(item.plate, 40)
    return Picture(title, lambda: _draw(title, remark, items), lambda: dot.of_plates(title, items))


def _fonts(item: Item) -> list[tuple[str, float, bool]]:
    heading = item.kind != "parameter"
    return [(line, *((NAME, True) if heading and not row else (SMALL, False))) for row, line in enumerate(item.lines)]


def _size(item: Item) -> tuple[float, float]:
    height, round = _LINE * len(item.lines) + 16, item.kind in _ROUND
    width = max(width_of(*font) for font in _fonts(item)) + (30 if round else 20)
    return max(width, height + 8 * round), height + 8 * round


@dataclass(frozen=True, eq=False)
class _Group:
    """A group that the layout moves as one: a plate with its items, or an item that is on no plate."""

    label: str
    rows: dict[Item, int]
    offsets: dict[Item, float]  # of their centres, from its left edge
    width: float

    @classmethod
    def of(cls, items: list[Item]) -> _Group:
        rows = {item: 1 if item.kind in TERMS else 2 if item.kind == "input" else 0 for item in items}
        lines = [[item for item in items if rows[item] == row] for row in sorted(set(rows.values()))]
        widths = [sum(_size(item)[0] + _GAP for item in line) - _GAP for line in lines]
        label, offsets = items[0].plate, {}
        pad = _PAD * bool(label)
        for line, width in zip(lines, widths, strict=True):
            x = pad + (max(widths) - width) / 2
            for item in line:
                offsets[item], x = x + _size(item)[0] / 2, x + _size(item)[0] + _GAP
        # Edges leave a row of variables or terms downwards, so the label keeps to the right of them.
        last = lines[-1][-1]
        clear = 0 if rows[last] == 2 else offsets[last] + _FAN + 4
        return cls(label, rows, offsets, max(max(widths) + 2 * pad, (clear + width_of(label) + 10) * bool(label)))

    @property
    def span(self) -> range:
        return range(min(self.rows.values()), max(self.rows.values()) + 1)


def _pack(groups: list[_Group], edges: list[tuple[Item, Item]]) -> tuple[float, dict[_Group, float]]:
    """Place the groups in this order, each as near its neighbours as possible. Return the cost and left edges."""
    owner = {item: group for group in groups for item in group.rows}
    meeting = [(a, b) for a, b in combinations(groups, 2) if a.span.start < b.span.stop and b.span.start < a.span.stop]
    before = {group: [a for a, b in meeting if b is group] for group in groups}
    after = {group: [b for a, b in meeting if a is group] for group in groups}
    ties = [(a, b) for edge in edges for a, b in (edge, edge[::-1]) if owner[a] is not owner[b]]
    pulls = {
        group: [(owner[b], owner[b].offsets[b] - group.offsets[a]) for a, b in ties if a in group.rows]
        for group in groups
    }
    x: dict[_Group, float] = {}
    for group in groups:
        x[group] = max((x[other] + other.width + 4 * _GAP for other in before[group]), default=0.0)
    for group in (groups + groups[::-1]) * 4:
        wanted = sum(x[other] + shift for other, shift in pulls[group]) / len(pulls[group]) if pulls[group] else 0.0
        least = max((x[other] + other.width + _GAP for other in before[group]), default=-np.inf)
        x[group] = min(
            max(wanted, least), min((x[other] - group.width - _GAP for other in after[group]), default=np.inf)
        )
    at = {item: x[group] + group.offsets[item] for item, group in owner.items()}
    crossings = sum(
        owner[b].rows[b] == owner[d].rows[d] and (at[a] - at[c]) * (at[b] - at[d]) < 0
        for (a, b), (c, d) in combinations(edges, 2)
    )
    return sum(abs(at[a] - at[b]) for a, b in edges) + _CROSSING * crossings, x


def _arrange(items: list[Item], edges: list[tuple[Item, Item]]) -> dict[_Group, float]:
    """Return the groups' left edges, by a local search over their order and the parameters' rows."""
    groups, rng = list(map(_Group.of, by_plate(items))), random.Random(0)
    least, best = _pack(groups, edges)
    for _ in range(_TRIES if groups else 0):
        other = groups.copy()
        group = other.pop(rng.randrange(len(other)))
        if (first := next(iter(group.rows))).kind == "parameter":
            group = replace(group, rows={first: rng.choice((0, 2))})
        other.insert(rng.randrange(len(groups)), group)
        cost, x = _pack(other, edges)
        if cost <= least:
            groups, least, best = other, cost, x
    return best


def _draw(title: str, remark: str, items: list[Item]) -> Figure:
    ties = {term: Counter([*term.reads, *filter(None, [term.child])]) for term in items}
    lefts = _arrange(items, [(term, other) for term in items for other in ties[term]])
    rows = {item: row for group in lefts for item, row in group.rows.items()}
    halves = np.array([max((_size(item)[1] / 2 for item in items if rows[item] == row), default=0) for row in range(3)])
    middles, canvas = np.cumsum(2 * halves + _BETWEEN_ROWS) - halves, Canvas()
    x = {item: left + offset for group, left in lefts.items() for item, offset in group.offsets.items()}
    for group, left in lefts.items():
        if group.label:
            top, bottom = (middles - halves)[group.span[0]] - _PAD, (middles + halves)[group.span[-1]] + 26
            canvas.box(left, top, group.width, bottom - top, _PLATE, 8, PLATES)
            canvas.text(left + group.width - 8, bottom - 12, group.label, align="right", colour=palette.MUTED)
    for item in items:
        (width, height), y = _size(item), middles[rows[item]]
        radius = 3 if item.kind in TERMS else 9 if item.kind == "parameter" else height
        canvas.box(x[item] - width / 2, y - height / 2, width, height, _KEYS[item.kind].pen, radius)
        for row, (line, size, bold) in enumerate(_fonts(item)):
            colour = palette.PAPER if item.kind == "factor" else palette.INK
            canvas.text(x[item], y + _LINE * (row - (len(item.lines) - 1) / 2), line, size, colour=colour, bold=bold)
    _edges(canvas, ties, rows, x, middles, halves)
    legend = [key for kind, key in _KEYS.items() if any(item.kind == kind for item in items)]
    return canvas.finish(
        title, remark, legend + [Key("repeated", "square", _PLATE)] * any(item.plate for item in items)
    )


def _edges(
    canvas: Canvas,
    ties: dict[Item, Counter[Item]],
    rows: dict[Item, int],
    x: dict[Item, float],
    middles: Array,
    halves: Array,
) -> None:
    """Draw an edge for each entry that a term reads, up to three. They bend between rows, where there is no text."""
    strands = [
        (term, other, at) for term, counts in ties.items() for other, n in counts.items() for at in range(min(n, 3))
    ]

    def port(item: Item, strand: tuple[Item, Item, int], side: int) -> tuple[float, float]:
        """Return where an edge meets an item. The edges on one side are in the order of their other ends."""
        siblings = [other for other in strands if item in other[:2] and rows[other[1]] == rows[strand[1]]]
        siblings.sort(key=lambda other: (x[other[1] if other[0] is item else other[0]], other[2]))
        shift = (siblings.index(strand) - (len(siblings) - 1) / 2) * min(13, 2 * _FAN / max(len(siblings) - 1, 1))
        (width, height), round = _size(item), item.kind in _ROUND
        beyond = max(abs(shift) - (width - height) / 2, 0) * round
        return x[item] + shift, middles[rows[item]] + side * math.sqrt(max(height**2 / 4 - beyond**2, 0))

    for strand in strands:
        term, other, at = strand
        upper, lower = sorted((term, other), key=rows.__getitem__)
        first, last, row = port(upper, strand, 1), port(lower, strand, -1), rows[upper]
        top, bottom = middles[row] + halves[row] + 26, middles[row + 1] - halves[row + 1] - _PAD
        level = (top + bottom) / 2 - 12 * np.sign(last[0] - first[0]) * (at - (min(ties[term][other], 3) - 1) / 2)
        way = [first, (first[0], top), (first[0], level), (last[0], level), (last[0], bottom), last]
        if other.kind == "parameter":
            canvas.path(way, replace(_KEYS["parameter"].pen, fill="none"), (1, 3, 1))
        elif term.kind == "prob":
            head = other if other is term.child and not at else term
            canvas.arrow(way if head is lower else way[::-1], LINE, (1, 3, 1))
        else:
            canvas.path(way, LINE, (1, 3, 1))
