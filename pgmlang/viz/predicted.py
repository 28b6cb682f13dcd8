"""Chooses the picture for a prediction."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.errors import Error, listing, plural, require_names
from pgmlang.ir.arrays import Array
from pgmlang.ir.examples import Column, Examples
from pgmlang.ir.variables import BOOL, Block, Domain, Interval, Variables, label
from pgmlang.viz.picture import Picture, for_notebook, printable
from pgmlang.viz.scene import Scene

if TYPE_CHECKING:
    from pgmlang.viz.tags import Token

_MOST_TOKENS = 100
_UNLIKELY = 0.1  # a label that is off, in the data too, is left out below this probability


class ShownPredictions:
    """The methods of predictions that draw."""

    method: str
    exact: bool
    unconverged: list[int]
    _examples: Examples
    _columns: dict[str, Column]
    _probabilities: dict[str, tuple[list[str], Array]]

    def show(self, example: int = 0, var: str | None = None) -> Picture:
        """One example's words and labels, or its image. Confidences are drawn after `predict(marginals=True)`."""
        from pgmlang.viz import heat, tags

        count = len(self._examples)
        if not (isinstance(example, Integral) and -count <= example < count):
            raise Error(f"there is no example {example!r} among {plural(count, 'prediction')}, counted from 0")
        outcome = "NOT converged" if example % count in self.unconverged else "converged"
        status = "exact" if self.exact else f"{self.method}, approximate, {outcome}"
        number, columns = int(example) % count, self._columns
        name = max(columns, key=lambda own: columns[own].shapes[number].prod()) if var is None else str(var)
        require_names([name], columns, "variable")
        place = self._examples.place(number).replace("\\", "/").rpartition("/")[2]
        notes, values = [printable(place, 60), status], np.asarray(columns[name].example(number))
        if values.ndim > 1 and values.size:
            return heat.image(*_as_scene("; ".join(notes), name, values, *self._table(name, number)))
        names = (
            [own for own in columns if not columns[own].shapes.shape[1]] if var is None and not values.ndim else [name]
        )
        tokens = [token for own in names[:_MOST_TOKENS] for token in self._tokens(own, number, notes)]
        return tags.picture(f"{listing(names, 3)}, predicted", "; ".join(notes), tokens)

    def _repr_svg_(self) -> str | None:
        return for_notebook(self.show)

    def _table(self, name: str, number: int) -> tuple[list[str], Array | None]:
        labels, table = self._probabilities.get(name, ([], None))
        return labels, None if table is None else table[slice(*self._columns[name].starts[number : number + 2])]

    def _tokens(self, name: str, number: int, notes: list[str]) -> Iterator[Token]:
        """Adds to `notes` what it leaves out."""
        from pgmlang.viz.tags import Token

        values, (labels, table) = np.asarray(self._columns[name].example(number)), self._table(name, number)
        gold, switches = self._examples.columns.get(name), values.dtype == bool
        truths = np.ravel(gold.example(number)) if gold else np.empty(0)
        truths = truths if len(truths) == values.size else np.full(values.size, None)
        words, shown = self._words(name, number), np.arange(values.size)
        if words is None and switches and values.size > 20:
            shown = np.flatnonzero(values | (truths == 1) | (table is not None and table[:, 1] > _UNLIKELY))
            notes.append(f"{values.size - len(shown):,} labels that are off are left out")
        if len(shown) > _MOST_TOKENS:
            notes.append(f"the first {_MOST_TOKENS} of {len(shown):,}")
        domain = BOOL if switches else Domain(labels)
        for at in shown[:_MOST_TOKENS].tolist():
            value, truth = values.flat[at], truths[at]
            word = _text(words[at]) if words is not None else f"{name}[{at}]" if values.ndim else name
            confidence = None if table is None else float(table[at, domain.state(value)])
            truth = BOOL.values[state] if switches and (state := BOOL.state(truth)) >= 0 else truth
            yield Token(word, _text(value), confidence, None if truth is None else _text(truth))

    def _words(self, name: str, number: int) -> Array | None:
        """An input with an entry for each of the variable's: text if there is any. Features of a set of labels may
        happen to be as many as the labels."""
        labelled = self._columns[name]
        alike = [
            own
            for other, own in self._examples.columns.items()
            if other not in self._columns and own.features is None and np.array_equal(own.shapes, labelled.shapes)
            if own.shapes.size and not (own.values.dtype.kind == "f" and labelled.values.dtype == bool)
        ]
        return np.ravel(min(alike, key=lambda own: own.words is None).example(number)) if alike else None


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
