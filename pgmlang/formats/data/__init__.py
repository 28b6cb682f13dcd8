"""Data sets: reads them from files or Python objects as a model's fields ask, and writes predictions back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from pgmlang.errors import Error, listing
from pgmlang.formats.data import registry
from pgmlang.formats.data.alignment import agreeing, aligned
from pgmlang.formats.data.conform import conform
from pgmlang.formats.data.joining import joined
from pgmlang.formats.data.python import from_python
from pgmlang.formats.data.reader import Request
from pgmlang.formats.data.writing import write
from pgmlang.ir.examples import Examples, Field

__all__ = ["aligned", "check_options", "from_python", "read", "write"]


def read(
    paths: Sequence[Path],
    fields: Sequence[Field],
    format: str | None,
    options: Mapping[str, object],
    declared: tuple[str, Mapping[str, object]] | None = None,
    *,
    labelled: bool | None = None,
) -> Examples:
    """The examples of all the files, in order.

    `format` and `options` are the caller's, and override `declared`, the model's `data` line. With `labelled`, a file
    that gives no variable is an error; otherwise it is data to predict on.
    """
    if not paths:
        raise Error("no data file is given")
    parts = []
    for path in paths:
        name = format or registry.detect(path, fields, declared[0] if declared else None)
        own = {**declared[1], **options} if declared and declared[0] == name else options
        check_options(name, own, fields)
        part = registry.module(name).read(path, Request(fields, own, bool(labelled)))
        if not part:
            raise Error("there are no examples in it", str(path))
        variables = [field.name for field in fields if field.variable]
        if labelled and not any(name in part.columns for name in variables):
            raise Error(f"it has no labels: nothing in it is named {listing(variables)}", str(path))
        parts.append(part)
    return conform(joined(agreeing(parts, fields)), fields, from_text=True)


def check_options(format: str, options: Mapping[str, object], fields: Sequence[Field]) -> None:
    """Refuses an unknown format or option, or a binding to a name that the model lacks."""
    registry.module(format).check(Request(fields, options))
