"""Kernels over flat arrays. They know nothing of the language.

Work follows its data. An array on the GPU obeys NumPy's rules (`cuda.arrays`), so code above this layer is written
once, and a CPU function that is marked `@twinned(…)` hands such arrays to its twin in `cuda`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import numpy as np

from pgmlang.ir.arrays import Array

F = TypeVar("F", bound=Callable[..., Any])


class OnDevice:
    """The base of `cuda.arrays.Resident`, which the CPU's code need not import."""

    __slots__ = ()
    in_use = False  # until that is defined, nothing can be on the GPU

    def __init_subclass__(cls) -> None:
        OnDevice.in_use = True


def on_device(*values: object) -> bool:
    """Whether any of them is on the GPU, or is a tuple that holds something that is."""
    for value in values if OnDevice.in_use else ():
        if isinstance(value, OnDevice) or (isinstance(value, tuple) and on_device(*value)):
            return True
    return False


def beside(constant: Array, *others: object) -> Array:
    """An array that never changes, on the GPU if any of the others is. It is copied there once."""
    if isinstance(constant, OnDevice) or not on_device(*others):
        return constant
    return import_module("pgmlang.backends.cuda.arrays").kept(constant)


def plain(values: Any, dtype: Any = None) -> Array:
    """As a kernel takes it, without leaving its device: contiguous, and perhaps of another type."""
    if isinstance(values, OnDevice):
        return import_module("pgmlang.backends.cuda.arrays").contiguous(values, dtype)
    return np.require(values, dtype, ["C", "W"])


def as_array(values: Any) -> Array:
    """`np.asarray`, which would bring an array back from the GPU."""
    return cast(Array, values) if isinstance(values, OnDevice) else np.asarray(values)


def twinned(twin: str) -> Callable[[F], F]:
    """`twin` is `module.function` in `cuda`. It is called instead if some positional argument is on the GPU."""
    module, name = f"pgmlang.backends.cuda.{twin}".rsplit(".", 1)

    def mark(function: F) -> F:
        @wraps(function)
        def either(*args: Any, **named: Any) -> Any:
            moved = OnDevice.in_use and on_device(*args)
            return (getattr(import_module(module), name) if moved else function)(*args, **named)

        return cast(F, either)

    return mark
