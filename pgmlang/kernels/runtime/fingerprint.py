"""Digests of everything that a kernel's machine code depends on, by which `kernel_cache` finds that code again.

numba's own key covers only the file of the function that it compiles. This one follows the names that the function
uses, wherever they are defined: helpers by their bytecode, constants by their values, and anything that generates code
(an intrinsic, an overload) by the source of its module and of the modules that this one uses.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cache
from importlib import import_module
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}  # the cache's key has their versions instead
_CONSTANTS = (Number, str, bytes, Enum, np.generic, np.dtype, type(None))


def fingerprint(function: Any, constants: Mapping[str, int]) -> str:
    """Returns a digest of `function` and all that it uses, with `constants` in place of the globals of those names."""
    parts = _Walk(constants).function(function)
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()


def _names(code: CodeType) -> list[str]:
    """Returns the globals and attributes that the code names, with those of its inner functions."""
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return [*code.co_names, *inner]


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


@cache
def _source_digest(module: ModuleType) -> str:
    try:
        return hashlib.sha256(Path(module.__file__ or "").read_bytes()).hexdigest()
    except (AttributeError, OSError):  # a notebook, or a zipped package
        return ""


class _Walk:
    """Describes each function and module once, as a sequence of strings that is the same in every process."""

    def __init__(self, constants: Mapping[str, int]) -> None:
        self._constants = constants
        self._seen: set[object] = set()

    def _is_new(self, key: object) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def function(self, function: FunctionType) -> Iterator[str]:
        yield f"{function.__module__}.{function.__qualname__}"
        if self._is_new(function):
            yield from self._value((function.__code__, function.__defaults__))
            yield from self._used({**function.__globals__, **self._constants}, _names(function.__code__))

    def _used(self, namespace: Mapping[str, Any], names: list[str]) -> Iterator[str]:
        for name in filter(namespace.__contains__, names):
            yield name
            if not isinstance(value := namespace[name], ModuleType):
                yield from self._value(value)
            elif _is_library(value.__name__):
                yield value.__name__
            elif self._is_new((value, *names)):  # as in `limits.SCORE`
                yield from self._used(vars(value), names)

    def _value(self, value: Any) -> Iterator[str]:
        marks = value.__dict__ if isinstance(value, FunctionType) else {}
        if isinstance(value, _CONSTANTS):
            yield repr(value)
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
        elif isinstance(value, tuple):
            yield f"{len(value)}{getattr(value, '_fields', '')}"
            for item in value:
                yield from self._value(item)
        elif isinstance(value, frozenset):
            yield from sorted(map(repr, value))
        elif isinstance(value, CodeType):
            yield from self._value((value.co_code, value.co_names, value.co_varnames, value.co_consts))
        elif isinstance(value, type) and issubclass(value, tuple):
            yield f"{value.__module__}.{value.__qualname__}{getattr(value, '_fields', '')}"
        elif "intrinsic" in marks:
            yield from self._module(import_module(marks["intrinsic"]))
        elif "helper" in marks:
            yield from self.function(value)
        elif isinstance(value, ModuleType):
            yield from self._module(value)
        elif callable(value):
            yield str(getattr(value, "__name__", ""))
            if module := sys.modules.get(getattr(value, "__module__", "")):
                yield from self._module(module)

    def _module(self, module: ModuleType) -> Iterator[str]:
        yield module.__name__
        if not _is_library(module.__name__) and self._is_new(module):
            yield _source_digest(module)
            for name, value in list(vars(module).items()):
                if not name.startswith("__"):  # `__file__` differs between two copies of the same code
                    yield from self._value(value)
