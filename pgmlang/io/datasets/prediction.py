"""What was predicted for one variable, in the forms that the writers need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Column
from pgmlang.graph.variables import element_name
from pgmlang.io.datasets import coding


class Prediction(NamedTuple):
    column: Column
    values: Sequence[str] = ()  # the labels of the columns of `probabilities`
    probabilities: Array | None = None  # [entries, values]

    def between(self, start: int, stop: int) -> Prediction:
        entries = slice(self.column.starts[start], self.column.starts[stop])
        probabilities = None if self.probabilities is None else self.probabilities[entries]
        return Prediction(self.column.take(np.arange(start, stop)), self.values, probabilities)

    def weighted(self, names: Sequence[str]) -> list[list[str]]:
        """Return, for each value, the text `name:probability` of every entry."""
        columns = [] if self.probabilities is None else self.probabilities.T.tolist()
        return [[f"{name}:{p:.6g}" for p in column] for name, column in zip(names, columns, strict=True)]

    def table(self, name: str, shape: Sequence[int], titles: Sequence[str] | None = None) -> dict[str, list[object]]:
        """Return columns by header, for a table whose rows each hold an array of `shape`. Probabilities come last."""
        headers = [element_name(name, index) for index in np.ndindex(*shape)]
        headers = list(titles) if titles and len(titles) == len(headers) else headers
        numeric = self.column.words is None and self.column.values.dtype != bool
        cells: list[object] = self.column.values.tolist() if numeric else [*coding.texts(self.column)]
        columns = {header: cells[at :: len(headers)] for at, header in enumerate(headers)}
        if self.probabilities is not None:
            for at, header in enumerate(headers):
                for value, column in zip(self.values, self.probabilities[at :: len(headers)].T, strict=True):
                    columns[f"P({header}={value})"] = column.tolist()
        return columns

    def arrays(self, name: str, shape: Sequence[int]) -> dict[str, Array]:
        column = self.column
        flat = column.values if column.words is None else np.array(column.words, str)[column.values]
        named = {name: flat.reshape(shape)}
        if self.probabilities is not None:
            named[f"{name}.probabilities"] = self.probabilities.reshape(*shape, len(self.values))
            named[f"{name}.values"] = np.array(self.values, str)
        return named
