"""Kernels over flat arrays. They know nothing of the language.

Work runs where its data is. An array on the GPU follows NumPy's interface (`cuda.arrays`), so code above this layer is
written once, and a CPU function marked `@twinned(…)` passes such arrays to its counterpart in `cuda`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import numpy as np

from pgmlang.graph.arrays import Array

F = TypeVar("F", bound=Callable[..., Any])


class OnDevice:
    """The base class of GPU arrays, so that CPU code can recognise one without importing `cuda`."""

    __slots__ = ()
    in_use = False  # until that is defined, nothing can be on the GPU

    def __init_subclass__(cls) -> None:
        OnDevice.in_use = True


def on_device(*values: object) -> bool:
    """Return whether any value is on the GPU, or is a tuple that holds one that is."""
    for value in values if OnDevice.in_use else ():
        if isinstance(value, OnDevice) or (isinstance(value, tuple) and on_device(*value)):
            return True
    return False


def beside(constant: Array, *others: object) -> Array:
    """Return the constant array on the GPU if any of `others` is there. It is uploaded only once."""
    if isinstance(constant, OnDevice) or not on_device(*others):
        return constant
    return import_module("pgmlang.kernels.cuda.arrays").kept(constant)


def plain(values: Any, dtype: Any = None) -> Array:
    """Return the values as a contiguous array of this type, on the device where they are."""
    if isinstance(values, OnDevice):
        return import_module("pgmlang.kernels.cuda.arrays").contiguous(values, dtype)
    return np.require(values, dtype, ["C", "W"])


def as_array(values: Any) -> Array:
    """Like `np.asarray`, but leave a GPU array on the GPU."""
    return cast(Array, values) if isinstance(values, OnDevice) else np.asarray(values)


def twinned(twin: str) -> Callable[[F], F]:
    """Return a decorator that calls `twin`, a `module.function` in `cuda`, if a positional argument is on the GPU."""
    module, name = f"pgmlang.kernels.cuda.{twin}".rsplit(".", 1)

    def mark(function: F) -> F:
        @wraps(function)
        def dispatch(*args: Any, **named: Any) -> Any:
            moved = OnDevice.in_use and on_device(*args)
            return (getattr(import_module(module), name) if moved else function)(*args, **named)

        return cast(F, dispatch)

    return mark
