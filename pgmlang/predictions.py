"""What `predict` and `evaluate` return."""

from __future__ import annotations

from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pgmlang import convergence
from pgmlang.arguments import PathLike, path_of
from pgmlang.errors import Error, plural
from pgmlang.formats import data as data_files
from pgmlang.formats import files
from pgmlang.ir.arrays import Array, ranges
from pgmlang.ir.examples import Column, Examples
from pgmlang.ir.layout import Layout
from pgmlang.ir.marginals import padded
from pgmlang.ir.variables import BOOL
from pgmlang.learning.evaluation import column_of, compare
from pgmlang.learning.solver import Decoded
from pgmlang.viz.predicted import ShownPredictions


def check_path(path: Path) -> None:
    """A model's extension is refused, so that a slip cannot overwrite the model."""
    if files.extension(path) in (".pgm", ".pgmz"):
        raise Error("this is a name for a model, not for predictions", str(path), "use the data's extension, or .json")
    files.check_folder(path)


class _Status:
    """`method` is `exact` if every example was done exactly. `unconverged` lists those on which it did not converge."""

    def _set_status(self, decoded: Decoded) -> None:
        self.method, self.exact = " and ".join(sorted(decoded.methods)) or "exact", not decoded.methods
        self.unconverged, self.converged = decoded.unconverged, not decoded.unconverged
        self._fixed_steps = decoded.fixed_steps
        if self.unconverged and self._fixed_steps is None:
            convergence.warn_unconverged(self.method, f" on {plural(len(self.unconverged), 'example')}")


class Predictions(_Status, ShownPredictions, list[dict[str, Any]]):
    """For each example, a dict of the variables' values; or of their probabilities, with a last axis for the states."""

    def __init__(self, examples: Examples, variables: Layout, decoded: Decoded, marginals: bool) -> None:
        self._set_status(decoded)
        self._examples = examples
        self._columns = {name: _column(variables, name, decoded.states) for name in variables.declared}
        discrete = [name for name, column in self._columns.items() if column.values.dtype.kind != "f"]
        self._probabilities = {name: _table(variables, name, decoded) for name in discrete if marginals}
        self.extend([{} for _ in range(len(examples))])
        for name, column in self._columns.items():
            values = column.values if column.words is None else np.array(column.words)[column.values]
            shapes, sizes = column.shapes, variables.declared[name].domains.sizes
            if name not in self._probabilities and shapes.size and (shapes == shapes[0]).all():
                for own, row in zip(self, values.reshape(len(self), *shapes[0]), strict=True):
                    own[name] = row
                continue
            for own, (start, stop), shape, size in zip(
                self, pairwise(column.starts.tolist()), shapes.tolist(), sizes.tolist(), strict=True
            ):
                if name in self._probabilities:
                    own[name] = self._probabilities[name][1][start:stop, :size].reshape(*shape, size)
                else:
                    own[name] = values[start:stop].reshape(shape) if shape else values[start].item()

    def save(self, path: PathLike) -> None:
        """Writes them in the data's own format, or as the `.json`, `.jsonl`, `.csv` or `.npz` that the path names."""
        check_path(file := path_of(path, "save"))
        data_files.write(self._examples, self._columns, file, self._probabilities)

    def to_dict(self) -> dict[str, Any]:
        """What the command line prints with `--json`."""
        rows = [{name: np.asarray(values).tolist() for name, values in own.items()} for own in self]
        return {**{key: getattr(self, key) for key in ("method", "exact", "converged")}, "predictions": rows}

    def _text(self) -> str:
        return data_files.write(self._examples, self._columns, None, self._probabilities) or ""


def _column(variables: Layout, name: str, states: Array) -> Column:
    own = variables.declared[name]
    if len(variables.declared) == 1 and own.domains.fixed is BOOL:
        return Column(states.astype(bool), own.shapes)
    return column_of(variables, name, states)


def _table(variables: Layout, name: str, decoded: Decoded) -> tuple[list[str], Array]:
    """The labels of the widest domain, and the probabilities as [entries, states], padded with zeros."""
    assert decoded.probabilities is not None
    numbers, domains = variables.numbers(name), variables.declared[name].domains
    sizes, labels = variables.sizes[numbers], domains.of(int(domains.sizes.argmax())).labels
    return labels, padded(decoded.probabilities[ranges(variables.state_at[numbers], sizes)], sizes, len(labels))


class Evaluation(_Status, dict[str, float]):
    """Metrics by name, as fractions. `labels` and `entities` give the precision, recall, f1 and support of each.

    With several labelled variables, each has its own keys, such as `result["chunk.entity_f1"]`, and its own tables, as
    in `result.variables["chunk"].entities`. A plain key such as `accuracy` is then the mean over the variables.
    """

    def __init__(self, examples: Examples, variables: Layout, decoded: Decoded, names: Collection[str]) -> None:
        self._set_status(decoded)
        measures = compare(variables, decoded.states, examples, names)
        self.update(measures.metrics)
        self.examples, self.labels, self.entities = len(examples), measures.labels, measures.entities
        self.variables = measures.variables

    def to_dict(self) -> dict[str, Any]:
        """What the command line prints with `--json`."""
        keys = ("examples", "method", "exact", "converged", "labels", "entities")
        result = {"metrics": dict(self), **{key: getattr(self, key) for key in keys}}
        if len(self.variables) > 1:
            result["variables"] = {
                name: {"metrics": measures.metrics, "labels": measures.labels, "entities": measures.entities}
                for name, measures in self.variables.items()
            }
        return result
