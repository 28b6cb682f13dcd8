"""Checks of the arguments that many of `Model`'s methods share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from pgmlang.base.errors import Error
from pgmlang.base.types import Named
from pgmlang.graph.foreign import from_gpu
from pgmlang.kernels import devices


def named(values: Named | None, what: str) -> Named:
    """Returns a mapping, or None, as a dict whose arrays are on the host. `what` names the argument in errors."""
    if values is not None and not hasattr(values, "keys"):
        raise Error(f"{what} must be a dict of names to values, not {type(values).__name__}")
    if values is None:
        return {}
    return {name: from_gpu(values[name]) for name in values.keys()}  # noqa: SIM118 (.npz, DataFrame)


def names(values: Any, what: str) -> list[str]:
    """Returns one name or several as a list without repeats."""
    listed: list[Any] = [values] if isinstance(values, str) else list(values) if hasattr(values, "__iter__") else [None]
    if not all(isinstance(name, str) for name in listed):
        raise Error(f"{what} must be a list of names, not {values!r}")
    return list(dict.fromkeys(listed))


def count_of(count: int, nouns: str) -> int:
    """Returns a count that must be a whole number of at least 1."""
    if not (isinstance(count, Integral) and count >= 1):
        raise Error(f"the number of {nouns} must be a whole number that is 1 or more, not {count!r}")
    return int(count)


def paths_in(data: object) -> list[Path]:
    """Returns the paths if `data` is a path or a list of paths, and otherwise an empty list."""
    listed: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    return list(map(Path, listed)) if all(isinstance(item, str | os.PathLike) for item in listed) else []


def check_backend(backend: str) -> str:
    if not isinstance(backend, str) or backend not in ("auto", "cpu", "cuda"):
        raise Error(f"the back end must be auto, cpu or cuda, not {backend!r}")
    if backend == "cuda":
        devices.require_gpu()
    return backend


def check_seed(seed: int | None) -> None:
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise Error(f"the seed must be a whole number that is 0 or more, not {seed!r}")
