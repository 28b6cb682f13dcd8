"""Saves the weights that `train` has, wherever they can go."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from pgmlang.api.model import Model
from pgmlang.base.errors import Error


def beside(path: Path, prefix: str) -> Path:
    """Returns a path that no file has yet: `prefix-NAME` in the same folder, or else `prefix-2-NAME` and so on."""
    name = path.name[-100:]  # a long one must leave room for the prefix
    candidates = (
        path.with_name(f"{prefix}-{number}-{name}" if number > 1 else f"{prefix}-{name}") for number in count(1)
    )
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


def _other_folders(path: Path) -> Iterator[Path]:
    yield path.parent
    for folder in (Path.cwd, Path.home, tempfile.gettempdir):
        with suppress(OSError, RuntimeError):  # there may be none
            yield Path(folder())


def save(model: Model, path: Path, remark: str = "") -> bool:
    """Saves the model and says where. Returns whether that is `path`.

    If `path` cannot be written, it tries another name in that folder, and then the current, home and temporary folders.
    """
    try:
        model.save(path)
    except Error as failure:
        for folder in _other_folders(path):
            with suppress(Error):
                model.save(other := beside(folder / path.name, "rescued"))
                print(f"{failure}\nwrote {other} instead{remark}", file=sys.stderr)
                return False
        cause = f"{failure.cause}; nor could the weights be saved in the current, home or temporary folder"
        raise Error(cause, failure.at, "make room, and train again; --resume goes on from a checkpoint") from None
    print(f"wrote {path}{remark}", file=sys.stderr)
    return True
