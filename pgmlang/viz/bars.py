"""One picture of how likely each state is: a grid as a grey image, and anything else as bars."""

from __future__ import annotations

import io
import warnings

import numpy as np

from pgmlang.errors import TooLarge, shorten
from pgmlang.ir.arrays import Array
from pgmlang.ir.variables import Variables

_MOST_BARS = 200
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#999999")  # Okabe and Ito


def png(variables: Variables, probabilities: Array, title: str) -> bytes:
    """A PNG with a bar for each variable, divided among its values."""
    if not 0 < len(variables) <= _MOST_BARS:
        cause = f"a picture shows a variable with two axes, or up to {_MOST_BARS} variables, not {len(variables):,}"
        raise TooLarge(cause, hint="write .csv or .npz")
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1 + 0.32 * len(variables)), layout="constrained")
    axes = figure.subplots()
    for row, labels in enumerate(variables.labels()):
        own = probabilities[variables.state_at[row] : variables.state_at[row + 1]]
        lefts, shown = np.cumsum(own) - own, np.flatnonzero(own > 1e-3)
        axes.barh(row, own[shown], left=lefts[shown], color=[_COLOURS[state % len(_COLOURS)] for state in shown])
        for state in shown:
            words = shorten(labels[state], 30) + (f" {own[state]:.2f}" if own[state] < 0.995 else "")
            if own[state] > 0.017 * len(words):
                colour = "black" if state % len(_COLOURS) else "white"
                axes.text(
                    lefts[state] + own[state] / 2, row, words, ha="center", va="center", color=colour, parse_math=False
                )
    axes.set_yticks(range(len(variables)), [shorten(name, 30) for name in variables.names()], parse_math=False)
    axes.set(xlim=(0, 1), ylim=(len(variables) - 0.5, -0.5), title=title)
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about letters that the font lacks
        figure.savefig(content, format="png", dpi=120)
    return content.getvalue()
