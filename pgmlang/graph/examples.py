"""A data set, held by column: for each input or variable, the entries of all the examples end to end."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeVar, overload

import numpy as np

from pgmlang.base.errors import Error, OverBudget, listing, plural
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, offsets, ranges
from pgmlang.graph.schema import Reading
from pgmlang.graph.sparse import Sparse
from pgmlang.graph.variables import Domain

T = TypeVar("T")


@dataclass(frozen=True)
class Field:
    """An input or a variable as the model declares it, which is all that a reader of data knows of the model."""

    name: str
    variable: bool
    kind: Literal["real", "int", "bool", "text", "features", "auto"]  # `auto` is a domain that the data will set
    axes: tuple[str, ...]  # as written; axes with the same label are equally long. `features` adds no axis here
    shape: tuple[int | None, ...]  # None for a length that the data sets
    domain: Domain | None = None
    names: tuple[str, ...] | None = None  # of its columns in the training data, as in `Reading.columns`
    axis_labels: tuple[Sequence[str] | None, ...] = ()  # for each axis that is a domain of words, those words
    gaps: bool = False  # whether it is an input that may lack values

    @property
    def may_lack_values(self) -> bool:
        return self.variable or self.gaps


@dataclass(frozen=True, eq=False)
class Column:
    """One input or variable in all examples: numbers, codes into `words`, or rows of named `features`."""

    values: Array  # [entries]: each example's array in C order; bool, int64 or float64
    shapes: Array  # int64 [examples, rank]
    words: Sequence[str] | None = None  # distinct; with `features`, the names of its columns
    missing: Array | None = None  # bool [entries], where `values` holds 0
    features: Sparse | None = None

    @cached_property
    def starts(self) -> Array:
        """[examples + 1], into `values`."""
        return offsets(self.shapes.prod(axis=1))

    def take(self, examples: Array) -> Column:
        entries = ranges(self.starts[examples], self.starts[examples + 1] - self.starts[examples])
        missing = None if self.missing is None else self.missing[entries]
        return replace(self, values=self.values[entries], shapes=self.shapes[examples], missing=missing)

    def locate(self, entry: int) -> tuple[int, int]:
        """Return the example that holds `values[entry]`, and its position there."""
        example = int(np.searchsorted(self.starts, entry, "right")) - 1
        return example, int(entry - self.starts[example])

    def example(self, number: int) -> Any:
        """Return one example's value as a user would write it, with None for what is missing."""
        span = slice(self.starts[number], self.starts[number + 1])
        values = self.values[span]
        if self.words is not None:
            values = np.fromiter(map(self._decoded, values.tolist()), object, len(values))
        if self.missing is not None and self.missing[span].any():
            values = np.where(self.missing[span], None, values)  # type: ignore[call-overload]
        return values.reshape(self.shapes[number]) if self.shapes.shape[1] else values.tolist()[0]

    def _decoded(self, code: int) -> object:
        assert self.words is not None
        if self.features is None:
            return self.words[code] if self.words else None
        row, named = self.features.take(np.array([code])), dict[str, float]()
        for column, value in zip(row.columns.tolist(), row.values.tolist() or [1.0] * len(row.columns), strict=True):
            named[self.words[column]] = named.get(self.words[column], 0.0) + value
        return named


class SparseColumn(Column):
    """A real vector in each example, as the rows of a matrix whose columns ascend. `values` are made if asked for."""

    matrix: Sparse

    def __new__(cls, matrix: Sparse | None = None, **fields: Any) -> Any:
        """`replace` passes the fields of a dense column, and gets one."""
        return Column(**fields) if fields else super().__new__(cls)

    def __init__(self, matrix: Sparse) -> None:
        vars(self).update(matrix=matrix, shapes=np.full((matrix.height, 1), matrix.width, np.int64))

    @cached_property
    def values(self) -> Array:
        what = f"a dense table of {plural(self.matrix.height, 'example')} by {plural(self.matrix.width, 'column')}"
        remedy = "an input stays sparse if the model only multiplies it by a matrix of weights"
        Budget().require(8.0 * self.matrix.height * self.matrix.width, what, remedy=remedy)
        return self.matrix.dense().ravel()

    def take(self, examples: Array) -> Column:
        return SparseColumn(self.matrix.take(examples))

    def example(self, number: int) -> Any:
        return self.matrix.take(np.array([number])).dense()[0]


class Origin:
    """Where a data set came from. Each reader has its own kind, which can also write predictions back."""

    reading = Reading()

    def place(self, example: int, name: str | None = None, entry: int = 0) -> str:
        """Return the place to name in an error: the example, or if possible its `entry`-th value for `name`."""
        return f"example {example}"


class Examples(Sequence[dict[str, Any]]):
    """A sequence of examples, each a dict of names to values. Slices and arrays of numbers select from it."""

    def __init__(
        self, columns: Mapping[str, Column], count: int, origin: Origin | None = None, numbers: Array | None = None
    ) -> None:
        self.columns, self.origin = dict(columns), origin or Origin()
        self.numbers = np.arange(count) if numbers is None else numbers  # of the examples in their origin

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return f"<{plural(len(self), 'example')} of {listing(self.columns)}>"

    @overload
    def __getitem__(self, key: int) -> dict[str, Any]: ...

    @overload
    def __getitem__(self, key: slice | Array) -> Examples: ...

    def __getitem__(self, key: int | slice | Array) -> dict[str, Any] | Examples:
        if isinstance(key, int | np.integer):
            return {name: column.example(range(len(self))[key]) for name, column in self.columns.items()}
        chosen = np.arange(len(self))[key]
        columns = {name: column.take(chosen) for name, column in self.columns.items()}
        return Examples(columns, len(chosen), self.origin, self.numbers[chosen])

    def place(self, example: int, name: str | None = None, entry: int = 0) -> str:
        return self.origin.place(int(self.numbers[example]), name, entry)

    def column_names(self, name: str) -> tuple[str, ...] | None:
        """Returns what the data, or else the training data, calls each value in a row of an input or a variable."""
        return self.origin.reading.columns.get(name)

    def place_of(self, name: str, entry: int) -> str:
        """Return the place in the data, for an error, of `columns[name].values[entry]`."""
        example, position = self.columns[name].locate(entry)
        return self.place(example, name, position)


def blaming(examples: Examples, attempt: Callable[[Examples], T]) -> T:
    """Return `attempt(examples)`. If that fails, the error names the first example to fail alone, by bisection."""
    try:
        return attempt(examples)
    except OverBudget:  # half of them might fit, and none is to blame
        raise
    except Error as error:
        failure = error
    while len(examples) > 1 and not isinstance(failure.at, str):
        for half in (examples[: len(examples) // 2], examples[len(examples) // 2 :]):
            try:
                attempt(half)
            except Error as error:
                examples, failure = half, error
                break
        else:
            raise failure
    if isinstance(failure.at, str):
        raise failure
    place = examples.place(0)
    raise type(failure)(
        f"{failure.cause}, in {place}" if failure.at else failure.cause, failure.at or place, failure.hint
    )
