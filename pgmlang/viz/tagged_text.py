"""A sentence with the predicted label and its probability under each word."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from pgmlang.viz import palette
from pgmlang.viz.canvas import Canvas, Key, Pen, percent, tint, width_of
from pgmlang.viz.picture import Picture, printable

_WIDTH, _WORD = 860.0, 16.0
_PLAIN = ("O", "false")
_WRONG = Pen(palette.PAPER, palette.VERMILION, 2.5)


class Token(NamedTuple):
    word: str
    label: str
    confidence: float | None = None
    truth: str | None = None

    @property
    def wrong(self) -> bool:
        return self.truth not in (None, self.label)


def picture(title: str, remark: str, tokens: Sequence[Token]) -> Picture:
    return Picture(title, lambda: _draw(title, remark, tokens))


def _draw(title: str, remark: str, tokens: Sequence[Token]) -> Figure:
    kinds = [re.sub("^[BIESLU]-", "", token.label) for token in tokens]  # the parts of an entity share a colour
    coloured = sorted(set(kinds).difference(_PLAIN))
    fills = dict(zip(coloured, map(tint, palette.TAGS), strict=False)) if len(coloured) <= len(palette.TAGS) else {}
    has_confidence = any(token.confidence is not None for token in tokens)
    has_errors = any(token.wrong for token in tokens)
    canvas, x, y = Canvas(), 0.0, 0.0
    for token, kind in zip(tokens, kinds, strict=True):
        word, label = printable(token.word, 24), printable(token.label, 20)
        truth = f"gold {printable(token.truth, 20)}" if token.wrong else ""
        width = max(width_of(word, _WORD), width_of(label) + 14, width_of(truth, bold=True), 42)
        if x and x + width > _WIDTH:
            x, y = 0.0, y + 64 + 30 * has_confidence + 14 * has_errors
        middle, fill = x + width / 2, palette.PAPER if kind in _PLAIN else fills.get(kind, palette.TRACK)
        canvas.text(middle, y, word, _WORD)
        pen = Pen(fill, _WRONG.edge, _WRONG.width) if token.wrong else Pen(fill, palette.GREY, 1)
        canvas.box(x, y + 14, width, 22, pen, 5)
        canvas.text(middle, y + 25, label)
        if token.confidence is not None:
            canvas.bar(x, y + 41, width, 6, [(token.confidence, palette.BELIEF)])
            canvas.text(middle, y + 57, percent(token.confidence), colour=palette.MUTED)
        if token.wrong:
            canvas.text(middle, y + 48 + 26 * has_confidence, truth, colour=palette.VERMILION, bold=True)
        x += width + 10
    legend = [Key("probability of the label", "bar", Pen(palette.BELIEF))] * has_confidence
    return canvas.finish(title, remark, legend + [Key("differs from the gold label", "pill", _WRONG)] * has_errors)
