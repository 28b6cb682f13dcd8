"""Data sets: reads them from files or Python objects as a model's fields ask, and writes predictions back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from pgmlang.base.errors import Error, listing
from pgmlang.graph.examples import Examples, Field
from pgmlang.graph.schema import Reading
from pgmlang.graph.variables import label
from pgmlang.io.datasets import csv_table, dataframes, objects, registry
from pgmlang.io.datasets.alignment import aligned, equal_widths, matched, named_as
from pgmlang.io.datasets.conform import conform
from pgmlang.io.datasets.joining import joined
from pgmlang.io.datasets.protocol import TABLE_OPTIONS, Request, request_for
from pgmlang.io.datasets.writing import write

__all__ = ["aligned", "check_options", "from_python", "named_as", "read", "write"]


# These describe one file and would misread the next, so a model does not keep them. It knows ARFF labels by name.
_PER_FILE_OPTIONS = ("encoding", "decimal", "labels")


def read(
    paths: Sequence[Path],
    fields: Sequence[Field],
    format: str | None,
    options: Mapping[str, object],
    declared: tuple[str, Mapping[str, object]] | None = None,
    saved: Reading | None = None,
    *,
    labelled: bool | None = None,
) -> Examples:
    """Return the examples of all the files, in order, with the columns of each matched by name to those before.

    `format` and `options` are the caller's. They override `saved`, how the training data was read, which overrides
    `declared`, the model's `data` line. With `labelled`, a file that gives no variable is an error.
    """
    if not paths:
        raise Error("no data file is given")
    saved, parts = saved or Reading(), []
    variables = [field.name for field in fields if field.variable]
    for path in paths:
        by_extension = registry.by_extension(path) or ""
        usual = saved.formats.get(by_extension) or (declared[0] if declared else None)
        name = format or registry.detect(path, Request(fields, options), usual)
        request = request_for(name, fields, options, declared, saved, bool(labelled))
        registry.module(name).check(request)
        part = registry.module(name).read(path, request)
        if not part:
            raise Error("there are no examples in it", str(path))
        if labelled and not any(name in part.columns for name in variables):
            raise Error(f"it has no labels: nothing in it is named {listing(variables)}", str(path))
        _record_options(part, name, options, {by_extension: name} if format else {})
        parts.append(matched(part, fields, _renamed(request)))
        fields = named_as(parts[-1], fields)
    return conform(joined(equal_widths(parts, fields)), fields, from_text=True)


def from_python(
    data: object,
    fields: Sequence[Field],
    options: Mapping[str, object] | None = None,
    declared: tuple[str, Mapping[str, object]] | None = None,
    saved: Reading | None = None,
    *,
    labelled: bool = False,
) -> Examples:
    """Return the examples in Python objects. A table is read as a CSV file is, with the same options: see `read`."""
    request = request_for("csv", fields, options or {}, declared, saved or Reading(), labelled)
    if isinstance(data, Examples):
        objects.check_fit(data, fields)
        examples = matched(data, fields)
    else:
        if (columns := dataframes.as_columns(data, request)) is not None:
            csv_table.check(request)
            examples = dataframes.read(columns, request)
            _record_options(examples, "csv", options or {}, {})
        elif options:
            raise Error(f"the option '{next(iter(options))}' is for files and tables, and this data is neither")
        else:
            examples = objects.read(data, fields)
        examples = conform(matched(examples, fields, _renamed(request)), fields, from_text=False)
    if not examples:
        raise Error("the data has no examples")
    return examples


def _renamed(request: Request) -> list[str]:
    """Return the fields whose columns the caller has just named, so that the saved names need not be there."""
    return [field.name for field in request.fields if field.names is None]


def _record_options(examples: Examples, format: str, options: Mapping[str, object], formats: Mapping[str, str]) -> None:
    """Record the options that a model must keep. Those that name a field's columns are kept as its column names."""
    names = examples.origin.reading.columns
    temporary = {*_PER_FILE_OPTIONS, *(set(names) - set(TABLE_OPTIONS))}
    kept = {key: _as_text(value) for key, value in options.items() if key not in temporary and value is not None}
    examples.origin.reading = Reading(names, {format: kept} if kept else {}, formats)


def _as_text(value: object) -> str | list[str]:
    return list(map(label, value)) if isinstance(value, list | tuple) else label(value)


def check_options(format: str, options: Mapping[str, object], fields: Sequence[Field]) -> None:
    """Refuse an unknown format or option, or a binding to a name that the model lacks."""
    registry.module(format).check(Request(fields, options))
