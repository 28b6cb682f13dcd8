"""Chooses the picture for a prediction."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.base.errors import listing, require_names
from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Column, Examples
from pgmlang.graph.variables import BOOL, Block, Domain, Interval, Variables, label
from pgmlang.viz.picture import Picture, printable
from pgmlang.viz.scene import Scene

if TYPE_CHECKING:
    from pgmlang.viz.tagged_text import Token

_MOST_TOKENS = 100
_UNLIKELY = 0.1  # a label that is off, in the data too, is left out below this probability


@dataclass(frozen=True)
class PredictedExample:
    """One example of a data set, with the predictions for the whole set."""

    examples: Examples
    columns: dict[str, Column]  # the predicted values, by variable
    probabilities: dict[str, tuple[list[str], Array]]  # the labels and a table [entries, states], by variable
    number: int

    def values(self, name: str) -> Array:
        return np.asarray(self.columns[name].example(self.number))

    def marginals(self, name: str) -> tuple[list[str], Array | None]:
        """Returns a variable's labels, and its probabilities if they were computed."""
        labels, table = self.probabilities.get(name, ([], None))
        start, stop = self.columns[name].starts[self.number : self.number + 2]
        return labels, None if table is None else table[start:stop]

    def words(self, name: str) -> Array | None:
        """Returns an input that has an entry for each of the variable's, and a text one if there is any."""
        labelled = self.columns[name]
        aligned = [
            column
            for key, column in self.examples.columns.items()
            if key not in self.columns and column.features is None and np.array_equal(column.shapes, labelled.shapes)
            # Real features may be as many as a set of boolean labels by coincidence.
            if column.shapes.size and not (column.values.dtype.kind == "f" and labelled.values.dtype == bool)
        ]
        return np.ravel(min(aligned, key=lambda column: column.words is None).example(self.number)) if aligned else None


def picture(prediction: PredictedExample, var: str | None, status: str) -> Picture:
    """Draws a variable of two or more axes as an image, and any other as a row of labelled tokens."""
    from pgmlang.viz import heatmap, tagged_text

    columns, number = prediction.columns, prediction.number
    name = max(columns, key=lambda key: columns[key].shapes[number].prod()) if var is None else str(var)
    require_names([name], columns, "variable")
    place = prediction.examples.place(number).replace("\\", "/").rpartition("/")[2]
    notes, values = [printable(place, 60), status], prediction.values(name)
    if values.ndim > 1 and values.size:
        return heatmap.image(*_as_scene("; ".join(notes), name, values, *prediction.marginals(name)))
    scalars = [key for key, column in columns.items() if not column.shapes.shape[1]]
    names = scalars if var is None and not values.ndim else [name]
    tokens = [token for key in names[:_MOST_TOKENS] for token in _tokens(prediction, key, notes)]
    return tagged_text.picture(f"{listing(names, 3)}, predicted", "; ".join(notes), tokens)


def _tokens(prediction: PredictedExample, name: str, notes: list[str]) -> Iterator[Token]:
    """Yields a token for each entry of a variable, and adds a remark to `notes` if some are left out."""
    from pgmlang.viz.tagged_text import Token

    values, (labels, table) = prediction.values(name), prediction.marginals(name)
    gold, boolean = prediction.examples.columns.get(name), values.dtype == bool
    truths = np.ravel(gold.example(prediction.number)) if gold else np.empty(0)
    truths = truths if len(truths) == values.size else np.full(values.size, None)
    words, shown = prediction.words(name), np.arange(values.size)
    if words is None and boolean and values.size > 20:
        shown = np.flatnonzero(values | (truths == 1) | (table is not None and table[:, 1] > _UNLIKELY))
        notes.append(f"{values.size - len(shown):,} labels that are off are left out")
    if len(shown) > _MOST_TOKENS:
        notes.append(f"the first {_MOST_TOKENS} of {len(shown):,}")
    domain = BOOL if boolean else Domain(labels)
    for at in shown[:_MOST_TOKENS].tolist():
        value, truth = values.flat[at], truths[at]
        word = _text(words[at]) if words is not None else f"{name}[{at}]" if values.ndim else name
        confidence = None if table is None else float(table[at, domain.state(value)])
        truth = BOOL.values[state] if boolean and (state := BOOL.state(truth)) >= 0 else truth
        yield Token(word, _text(value), confidence, None if truth is None else _text(truth))


def _text(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else label(value)


def _as_scene(remark: str, name: str, values: Array, labels: list[str], table: Array | None) -> tuple[Scene, Block]:
    if table is not None:
        domain, states = Domain(labels), None
    elif values.dtype.kind == "f":
        domain = Interval((values.min(), max(values.max(), values.min() + 1e-6)))
        states = domain.states(values.ravel())
    else:
        domain = Domain([False, True] if values.dtype == bool else np.unique(values).tolist())
        states = domain.states(values.ravel())
    block = Block(name, values.shape, domain, 0)
    scene = Scene(f"{name}, predicted", Variables([block]), remark=remark, states=states)
    return replace(scene, probabilities=None if table is None else table.ravel()), block
