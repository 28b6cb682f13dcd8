"""A page that grows to hold what is drawn on it. Lengths are in points, and y grows downwards."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from pgmlang.graph.arrays import Array
from pgmlang.viz import palette
from pgmlang.viz.picture import printable

TITLE, NAME, SMALL = 17.0, 14.0, 12.5  # sizes of text
PLATES, EDGES, NODES = range(3)  # layers, from back to front
Mark = Literal["square", "diamond", "hexagon", "line", "bar", "pill"]

_MARGIN, _NARROWEST = 14.0, 380.0
_CORNERS = {"square": (4, 1.3, np.pi / 4), "diamond": (4, 1.7, 0.0), "hexagon": (6, 1.7, 0.0)}


@dataclass(frozen=True)
class Pen:
    """The fill and the outline of a shape."""

    fill: str = "none"
    edge: str = "none"
    width: float = 1.4
    dashes: tuple[float, ...] = ()  # lengths of dash and gap in turn, in line widths


DASHED = (3.7, 1.6)
LINE = Pen(edge=palette.LINE, width=1.6)
EVIDENCE = Pen(palette.EVIDENCE_FILL, palette.EVIDENCE, 3.0)
INPUT = Pen(palette.INPUT_FILL, palette.LINE)
VARIABLE = Pen(palette.PAPER, palette.INK)


class Key(NamedTuple):
    """An entry of the legend."""

    words: str
    mark: Mark
    pen: Pen


@lru_cache(4096)
def width_of(words: str, size: float = SMALL, bold: bool = False) -> float:
    """Measure a text's width in points. A wide letter that the font may lack, as in Chinese, counts as a W."""
    words = "".join("W" if unicodedata.east_asian_width(letter) in "WF" else letter for letter in words)
    font = FontProperties(family=["sans-serif"], size=size, weight="bold" if bold else "normal")
    return float(text_to_path.get_text_width_height_descent(words, font, False)[0]) if words else 0.0


def wrapped(words: str, width: float, size: float = SMALL) -> list[str]:
    """Break a text into lines of at most `width` points."""
    lines: list[str] = []
    for word in words.split():
        if lines and width_of(f"{lines[-1]} {word}", size) <= width:
            lines[-1] += " " + word
        else:
            lines.append(word)
    return lines


def tint(colour: str, strength: float = 0.35) -> str:
    """Mix a colour with white, so that black text can be read on it."""
    red, green, blue = (1 - strength * (1 - part) for part in to_rgb(colour))
    return to_hex((red, green, blue))


def ink_on(colour: ColorType) -> str:
    """Choose black or white for text on a background colour, by its luminance."""
    return palette.PAPER if np.dot(to_rgb(colour), (0.3, 0.59, 0.11)) < 0.5 else palette.INK


def percent(probability: float) -> str:
    """Format a probability as a percentage. Only an impossible event is 0%, and only a certain one is 100%."""
    if 0 < probability < 0.005 or 0.995 <= probability < 1 - 1e-12:
        return "<1%" if probability < 0.5 else ">99%"
    return f"{probability:.0%}"


class Canvas:
    def __init__(self) -> None:
        self._shapes: list[tuple[int, Path, Pen]] = []
        self._texts: list[Text] = []
        self._corners: list[Array] = []

    def path(self, points: ArrayLike, pen: Pen, degrees: Sequence[int] = (), layer: int = EDGES) -> None:
        """Draw a path. `degrees` gives each segment's Bézier degree (1, 2 or 3), which is its number of points."""
        points = np.array(points, float)
        kinds = [1 + degree for degree in degrees or [1] * (len(points) - 1) for _ in range(degree)]
        codes = [int(Path.MOVETO), *kinds]
        self._corners.append(points)
        if pen.fill == "none" and layer == EDGES:
            self._shapes.append((layer, Path(points, codes), pen))
        else:
            self._shapes.append((layer, Path(np.vstack([points, points[:1]]), [*codes, int(Path.CLOSEPOLY)]), pen))

    def arrow(self, points: ArrayLike, pen: Pen = LINE, degrees: Sequence[int] = ()) -> None:
        points = np.array(points, float)
        tip, along = points[-1].copy(), points[-1] - points[-2]
        along /= max(np.hypot(*along), 1e-9)
        points[-1], across = tip - 9 * along, 4.2 * along[::-1] * (1, -1)
        self.path(points, pen, degrees)
        self.path([tip, tip - 10.5 * along + across, tip - 10.5 * along - across], Pen(pen.edge))

    def box(
        self, x: float, y: float, width: float, height: float, pen: Pen, radius: float = 0, layer: int = NODES
    ) -> None:
        """Draw a rectangle whose top left corner is (`x`, `y`)."""
        right, bottom, r = x + width, y + height, min(radius, width / 2, height / 2)
        if not r:
            self.path([(x, y), (right, y), (right, bottom), (x, bottom)], pen, layer=layer)
            return
        c = 0.448 * r  # where the control points of a quarter circle lie
        points = [(x, y + r), (x, y + c), (x + c, y), (x + r, y)]
        points += [(right - r, y), (right - c, y), (right, y + c), (right, y + r)]
        points += [(right, bottom - r), (right, bottom - c), (right - c, bottom), (right - r, bottom)]
        points += [(x + r, bottom), (x + c, bottom), (x, bottom - c), (x, bottom - r)]
        self.path(points, pen, (3, 1, 3, 1, 3, 1, 3), layer)

    def bar(self, x: float, y: float, width: float, height: float, parts: Sequence[tuple[float, str]]) -> None:
        """Draw a stacked bar from (fraction, colour) pairs."""
        self.box(x, y, width, height, Pen(palette.TRACK))
        for share, colour in parts:
            if share > 1e-3:
                self.box(x, y, share * width, height, Pen(colour))
                x += share * width

    def mark(self, x: float, y: float, mark: Mark, pen: Pen) -> None:
        if mark == "pill":
            self.box(x - 11, y - 7, 22, 14, pen, 7)
        elif mark == "bar":
            self.box(x - 11, y - 4, 22, 8, pen)
        elif mark in _CORNERS:
            count, radius, first = _CORNERS[mark]
            angles = first + 2 * np.pi * np.arange(count) / count
            self.path(np.stack([np.cos(angles), np.sin(angles)], axis=1) * 6 * radius + np.r_[x, y], pen, layer=NODES)
        else:
            self.path([(x - 11, y), (x + 11, y)], pen)

    def text(
        self,
        x: float,
        y: float,
        words: str,
        size: float = SMALL,
        *,
        align: Literal["left", "center", "right"] = "center",
        colour: str = palette.INK,
        bold: bool = False,
    ) -> None:
        """Write one line of text, centred vertically on `y`."""
        width = width_of(words, size, bold)
        left = x - width * {"left": 0, "center": 0.5, "right": 1}[align]
        self._corners.append(np.array([(left, y - 0.6 * size), (left + width, y + 0.6 * size)]))
        weight = "bold" if bold else "normal"
        self._texts.append(Text(x, y + 0.35 * size, words, color=colour, ha=align, size=size, weight=weight))

    def _bounds(self) -> tuple[Array, Array]:
        corners = np.concatenate(self._corners or [np.zeros((1, 2))])
        return corners.min(axis=0), corners.max(axis=0)

    def finish(self, title: str, remark: str = "", legend: Sequence[Key] = ()) -> Figure:
        """Return the drawing as a figure, with the title and the remark above it and the legend below."""
        (left, top), (right, bottom) = self._bounds()
        width = max(right - left, _NARROWEST)
        left -= (width - (right - left)) / 2
        lines = wrapped(remark, width)
        self.text(left, top - 24 - 18 * len(lines), printable(title, 60), TITLE, align="left", bold=True)
        for row, line in enumerate(lines):
            self.text(left, top - 20 - 18 * (len(lines) - 1 - row), line, align="left", colour=palette.MUTED)
        x, y = left, bottom + 26
        for key in dict.fromkeys(legend):
            needed = 28 + width_of(key.words)
            if x > left and x + needed > left + width:
                x, y = left, y + 23
            self.mark(x + 11, y, key.mark, key.pen)
            self.text(x + 28, y, key.words, align="left", colour=palette.MUTED)
            x += needed + 18
        low, high = self._bounds()
        low, high = low - _MARGIN, high + _MARGIN
        low[0], high[0] = min(low[0], left - _MARGIN), max(high[0], left + width + _MARGIN)
        figure = Figure(figsize=tuple((high - low) / 72))
        to_page = Affine2D().translate(-low[0], -high[1]).scale(1 / 72, -1 / 72) + figure.dpi_scale_trans
        shapes = sorted(self._shapes, key=lambda shape: shape[0])
        pens = [pen for _, _, pen in shapes]
        figure.add_artist(
            PathCollection(
                [path for _, path, _ in shapes],
                facecolors=[pen.fill for pen in pens],
                edgecolors=[pen.edge for pen in pens],
                linewidths=[pen.width for pen in pens],
                linestyles=[(0, pen.dashes or None) for pen in pens] or "solid",
                transform=to_page,
                clip_on=False,
            )
        )
        for text in self._texts:
            text.set(transform=to_page, clip_on=False)
            figure.add_artist(text)
        return figure
