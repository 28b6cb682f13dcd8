"""The types of the arguments that name files and values."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pgmlang.base.errors import Error

Named = Mapping[str, Any]
PathLike = str | os.PathLike[str]


def path_of(path: PathLike, call: str) -> Path:
    """Returns the argument of `call` as a path."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"{call} takes a path, not {type(path).__name__}")
    return Path(path)
