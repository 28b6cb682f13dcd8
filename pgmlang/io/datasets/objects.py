"""Examples from Python objects: dicts, one for each example, or arrays with a leading example axis, by name."""

from __future__ import annotations

import datetime
import itertools
import math
import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from pgmlang.base.errors import Error, did_you_mean, listing, plural, shorten
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.examples import Column, Examples, Field, Origin
from pgmlang.graph.foreign import Coded, columns_of, from_gpu, is_sparse, unwrapped
from pgmlang.graph.schema import Reading
from pgmlang.graph.variables import label
from pgmlang.io import cell_values, headers
from pgmlang.io.datasets import coding, feature_dicts
from pgmlang.io.datasets.conform import declaration
from pgmlang.io.datasets.multilabel import from_scipy

_SAMPLE = 100  # values that show whether a column is text
_NUMBERS = int | float | np.bool_ | Real | Decimal


def read(data: object, fields: Sequence[Field]) -> Examples:
    """Return the examples in dicts that are keyed by the model's names, before they are given their types."""
    if isinstance(data, Mapping):
        return by_name(data, fields, Origin())
    if isinstance(data, Iterable) and not isinstance(data, str | bytes | os.PathLike):
        return by_example(list(data), fields, Origin())
    hint = "pass a list of dicts, a dict of arrays or a DataFrame; model.read(path) reads a file"
    raise Error(f"{shorten(repr(data))} is not a data set", hint=hint)


def check_fit(examples: Examples, fields: Sequence[Field]) -> None:
    """Refuse examples that were read for a model with other declarations."""
    _check_names(examples.columns, fields, None)
    for field in fields:
        if (column := examples.columns.get(field.name)) and column.shapes.shape[1] != len(field.shape):
            raise Error(f"the examples were read for another model: they do not fit {declaration(field)}")


def _check_names(names: Collection[Any], fields: Sequence[Field], place: str | None) -> None:
    """Refuse data that lacks an input. An extra name is ignored, unless it seems to misspell an absent field."""
    absent = [field for field in fields if field.name not in names]
    if not absent:
        return
    known = {field.name for field in fields}
    for name in names:
        if name not in known and (close := did_you_mean(str(name), [field.name for field in absent])):
            raise Error(f"the model has no input or variable '{name}'{close}", place)
    for field in absent:
        if not field.variable:
            raise Error(f"the input '{field.name}' is missing", place, f"the data has {listing(names) or 'no names'}")
    if len(absent) == len(fields) and len(names):
        raise Error(f"the data has none of the model's names ({listing(field.name for field in fields)})", place)


def in_order(value: Any, name: str, names: Sequence[str] | None) -> tuple[Any, Sequence[str] | None]:
    """Return the value of `name` as an array, and its column names, if it is a DataFrame, or a row of one.

    `names` are the columns to take, where the training data has set them. Any other value is returned as it is.
    """
    columns = columns_of(value)
    if columns is None and names and hasattr(value, "keys"):
        columns = dict(value.items())
    if not columns:
        return value, None
    parts, titles = list(columns.values()), list(map(label, columns))
    if list(columns) == list(range(len(columns))) and set(titles) != set(names or ()):  # pandas' default: no names
        return value, None
    if names:
        parts = [parts[at] for at in headers.required(name, names, titles, f"the value of '{name}'")]
    numeric = all(isinstance(part, np.ndarray) for part in parts)
    return np.stack(parts, axis=-1) if numeric else np.array(parts, object).T, names or titles


def by_example(examples: Sequence[object], fields: Sequence[Field], origin: Origin) -> Examples:
    """Return the examples in a sequence of dicts, one for each example."""
    dicts, checked = [], set()
    for at, example in enumerate(examples):
        if not isinstance(example, Mapping):
            hint = f"write {{{', '.join(f'{field.name!r}: ...' for field in fields[:4])}}}"
            raise Error(
                f"an example is a dict of names to values, not {shorten(repr(example))}", origin.place(at), hint
            )
        if (names := tuple(example)) not in checked:
            _check_names(names, fields, origin.place(at))
            checked.add(names)
        dicts.append({name: from_gpu(value) for name, value in example.items()} if "cupy" in sys.modules else example)
    columns = {
        field.name: _ragged([example.get(field.name) for example in dicts], field, origin)
        for field in fields
        if any(field.name in names for names in checked)
    }
    return Examples(columns, len(dicts), origin)


def by_name(arrays: Mapping[Any, Any], fields: Sequence[Field], origin: Origin, place: str | None = None) -> Examples:
    """Return the examples in a dict of arrays, whose first axes run over the examples."""
    _check_names(arrays, fields, place)
    columns = {}
    for field in fields:
        if field.name not in arrays or (field.variable and arrays[field.name] is None):
            continue
        if sparse := from_scipy(arrays[field.name], field):
            columns[field.name] = sparse
            continue
        whole, names = in_order(
            arrays[field.name], field.name, field.names if hasattr(arrays[field.name], "columns") else None
        )
        if names and field.shape:
            origin.reading = origin.reading.updated(Reading({field.name: tuple(names)}))
        whole = _to_numpy(whole, field)
        if isinstance(whole, np.ndarray) and whole.dtype != object and whole.size and field.kind != "features":
            if whole.ndim != len(field.shape) + 1:
                cause = f"{declaration(field)} is given an array of the shape {list(whole.shape)}"
                raise Error(cause, place, "it needs a first axis for the examples, and then its own")
            columns[field.name] = _flat(whole.ravel(), np.tile(np.array(whole.shape[1:], np.int64), (len(whole), 1)))
        elif np.iterable(whole) and not isinstance(whole, str | bytes | Mapping | set):
            values = whole if isinstance(whole, Coded) else list(whole)
            if field.shape and values and isinstance(values[0], str | int):
                cause = f"{declaration(field)} needs an array for each example, not {shorten(repr(values[0]))}"
                raise Error(cause, place, "to pass a single example, put its dict in a list")
            columns[field.name] = _ragged(values, field, origin)
        else:
            raise Error(f"'{field.name}' needs a value for each example, not {shorten(repr(whole))}", place)
    counts = {len(column.shapes): name for name, column in columns.items()}
    if len(counts) > 1:
        raise Error(" and ".join(f"'{name}' has {plural(count, 'example')}" for count, name in counts.items()), place)
    return Examples(columns, next(iter(counts), 0), origin)


def _to_numpy(value: Any, field: Field) -> Any:
    """Convert another library's container to a NumPy array."""
    value = unwrapped(from_gpu(value))
    if is_sparse(value):
        Budget().require(8.0 * math.prod(value.shape), f"'{field.name}' as a dense array", remedy="use fewer examples")
        return value.toarray()
    return np.asarray(value) if hasattr(value, "__array__") and not isinstance(value, np.generic) else value


def is_missing(value: object) -> bool:
    nan = isinstance(value, float | np.floating) and math.isnan(value)
    return nan or value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType")


def _ragged(values: list[Any], field: Field, origin: Origin) -> Column:
    """Build a column from one value for each example. Their shapes may differ."""
    rank = len(field.shape)
    parts, shapes = [values], np.zeros((len(values), rank), np.int64)
    if not rank and field.kind != "features" and (column := _words_and_gaps(values, shapes)):
        return column
    if rank:
        parts, names = [], field.names
        for at, value in enumerate(values):
            try:
                if not isinstance(value, list | np.ndarray) and field.kind != "features":
                    value, titles = in_order(value, field.name, names)
                    if titles and not names:
                        names = tuple(titles)
                        origin.reading = origin.reading.updated(Reading({field.name: names}))
                entries, shapes[at] = _entries(value, field)
            except Error as failure:
                raise type(failure)(failure.cause, origin.place(at, field.name), failure.hint) from None
            parts.append(entries)
        _complete_empty_shapes(shapes, field)
    filled = [part for part in parts if len(part)]

    def place(entry: int) -> str:
        starts = offsets(shapes.prod(axis=1))
        example = int(np.searchsorted(starts, entry, "right")) - 1
        return origin.place(example, field.name, entry - int(starts[example]))

    if field.kind == "features":
        return feature_dicts.column(list(itertools.chain.from_iterable(filled)), shapes, place)
    if filled and all(isinstance(part, np.ndarray) and part.dtype.kind in "biuf" for part in filled):
        return _flat(np.concatenate(filled), shapes)
    entries = list(itertools.chain.from_iterable(p.tolist() if isinstance(p, np.ndarray) else p for p in filled))
    kinds = set(map(type, entries))
    if any(issubclass(kind, np.ndarray) for kind in kinds):
        entries = [entry[()] if isinstance(entry, np.ndarray) else entry for entry in entries]
        kinds = set(map(type, entries))
    if not all(issubclass(kind, str | _NUMBERS) for kind in kinds):
        for at, entry in enumerate(entries):
            if isinstance(entry, str | _NUMBERS) or is_missing(entry):
                continue
            if field.kind not in ("text", "auto") or (text := _as_text(entry)) is None:
                cause = f"{declaration(field)} needs a number or text in place of {shorten(repr(entry))}"
                raise Error(cause, place(at))
            entries[at] = text
            kinds.add(str)
    return _objects(entries, kinds, shapes)


def _words_and_gaps(values: list[Any], shapes: Array) -> Column | None:
    """Return the column if it holds only text and gaps, as most do. Each distinct value is looked at once."""
    if not any(type(value) is str for value in values[:_SAMPLE]):
        return None
    try:
        codes, distinct = (values.codes, values.distinct) if isinstance(values, Coded) else coding.encode(values)
    except TypeError:  # a value that has no hash, such as a list
        return None
    is_word = np.array([type(value) is str for value in distinct])
    if not all(map(is_missing, itertools.compress(distinct, ~is_word))):
        return None
    if is_word.all():
        return Column(codes, shapes, distinct)
    renumbered = np.where(is_word, offsets(is_word)[:-1], 0).astype(np.int32)
    return Column(renumbered[codes], shapes, list(itertools.compress(distinct, is_word)), ~is_word[codes])


def _as_text(value: Any) -> str | None:
    """Return a date, a time or a range from `pandas.cut` as text, and None for anything else."""
    if type(value).__name__ == "Interval":  # its own text has 5.0 for 5 if the column has a gap
        return f"{'(['[value.closed_left]}{label(value.left)}, {label(value.right)}{')]'[value.closed_right]}"
    is_time = isinstance(value, datetime.date | datetime.time | datetime.timedelta) or type(value).__name__ == "Period"
    return cell_values.date_text(value) if is_time else None


def _entries(given: Any, field: Field) -> tuple[Any, Sequence[int]]:
    """Return one example's entries in C order, and their shape. Lengths that an empty list leaves open are -1."""
    rank = len(field.shape)
    if type(given) is np.ndarray and given.ndim == rank:
        return given.ravel(), given.shape
    if field.variable and is_missing(given):
        return [], [0] * rank
    value = given if isinstance(given, list) else _to_numpy(given, field)
    if isinstance(value, np.ndarray) and value.dtype != object and value.size and field.kind != "features":
        if rank == 1 and hasattr(given, "toarray") and 1 in value.shape:  # a sparse matrix always has two axes
            value = value.ravel()
        if value.ndim != rank:
            raise Error(f"{declaration(field)} is given an array of the shape {list(value.shape)}")
        return value.ravel(), value.shape
    if isinstance(value, np.ndarray) and value.ndim == rank:
        return value.ravel(), value.shape
    rows, shape = [value], list[int]()
    while rows and len(shape) < rank:
        rows = [row if isinstance(row, list | tuple | range) else _to_numpy(row, field) for row in rows]
        for row in rows:
            if not (isinstance(row, list | tuple | range) or (isinstance(row, np.ndarray) and row.ndim)):
                raise Error(f"{declaration(field)} needs a list or an array in place of {shorten(repr(row))}")
        if len(set(map(len, rows))) > 1:
            raise Error(f"the rows of {declaration(field)} differ in length")
        shape.append(len(rows[0]))
        rows = list(itertools.chain.from_iterable(rows))
    return rows, shape + [-1] * (rank - len(shape))


def _complete_empty_shapes(shapes: Array, field: Field) -> None:
    """Fill in the lengths that `[]` leaves open, from the declaration or else from the other examples."""
    for lengths, known in zip(shapes.T, field.shape, strict=True):
        lengths[lengths < 0] = lengths.max(initial=0) if known is None else known


def _flat(entries: Array, shapes: Array) -> Column:
    if entries.dtype.kind in "biuf":
        return Column(entries, shapes, missing=np.isnan(entries) if entries.dtype.kind == "f" else None)
    text = np.char.decode(entries, "utf-8", "replace") if entries.dtype.kind == "S" else entries.astype(str)
    codes, words = coding.encode(text.tolist())
    return Column(codes, shapes, words)


def _objects(entries: list[Any], kinds: set[type], shapes: Array) -> Column:
    """Build a column from Python objects: of numbers, unless some entry is text."""
    missing = None
    if not all(issubclass(kind, str | int | np.integer | np.bool_) for kind in kinds):
        missing = np.fromiter(map(is_missing, entries), bool, len(entries))
        known = list(itertools.compress(entries, (~missing).tolist()))
        entries, kinds = known, set(map(type, known))
    words = None
    numbers = None if any(issubclass(kind, str) for kind in kinds) else np.array(entries)
    if numbers is None or numbers.dtype == object:
        numbers, words = coding.encode(entries if kinds == {str} else map(label, entries))
    if missing is None or not missing.any():
        return Column(numbers, shapes, words)
    values = np.zeros(len(missing), numbers.dtype)
    values[~missing] = numbers
    return Column(values, shapes, words, missing)
