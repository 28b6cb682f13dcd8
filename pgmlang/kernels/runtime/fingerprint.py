"""Digests of everything that a kernel's machine code depends on, by which the cache finds that code again.

numba's own key covers only the file of the function that it compiles. This one follows the names that the function
uses, wherever they are defined: helpers by their bytecode, constants by their values, and anything that generates code
(an intrinsic, the compiler) by the source of its module and of the modules that this one imports. Those are read and
not imported, since they import numba.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Mapping
from enum import Enum
from functools import cache
from importlib.util import find_spec
from numbers import Number
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}
_PLAIN = {int, float, bool, str, type(None)}  # nearly all constants; testing for the others takes longer
_CONSTANTS = (str, bytes, Enum, np.generic, np.dtype, Number)


def fingerprint(function: Any, constants: Mapping[str, int]) -> str:
    """Return a digest of `function` and all that it uses, with `constants` in place of the globals of those names."""
    walk = _Walk(constants)
    walk.function(function)
    walk.parts += [_compiler_digest(), str(sorted(function.__dict__.get("fastmath", ())))]
    return hashlib.sha256("\0".join(walk.parts).encode(errors="backslashreplace")).hexdigest()


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _read(path: str | None) -> bytes:
    try:
        with open(path or "", "rb", buffering=0) as file:
            return file.read()
    except OSError:  # a notebook, or a zipped package
        return b""


@cache
def _compiler_digest() -> str:
    paths = [os.path.join(os.path.dirname(__file__), name) for name in ("compiler.py", "entry.py", "lowering.py")]
    return hashlib.sha256(b"".join(map(_read, paths))).hexdigest()


@cache
def _source(module: str) -> tuple[str, list[str]]:
    """Return a digest of a module's source, and the modules that it imports."""
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):  # a name within a module, or a notebook
        spec = None
    source, imported = _read(spec.origin if spec else None), []
    for line in source.replace(b"(\n", b"").replace(b",\n", b",").splitlines():
        match line.replace(b",", b" ").rstrip(b")").decode(errors="replace").split() if b"import " in line else []:
            case ["import", *names]:
                imported += names[:1]
            case ["from", origin, "import", *names] if not _is_library(origin):
                is_package = (parent := find_spec(origin)) and parent.submodule_search_locations
                imported += [origin, *(f"{origin}.{name}" for name in names if is_package)]
    return hashlib.sha256(source).hexdigest(), imported


class _Walk:
    """Describes each function and module once, as a list of strings that is the same in every process."""

    def __init__(self, constants: Mapping[str, int]) -> None:
        self.parts: list[str] = []
        self._constants = constants
        self._seen: set[object] = set()

    def _is_new(self, key: object) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def function(self, function: FunctionType) -> None:
        self.parts.append(function.__qualname__)
        if self._is_new(function):
            self._value(function.__defaults__)
            self._used(function.__globals__, self._code(function.__code__))

    def _code(self, code: CodeType) -> tuple[str, ...]:
        """Describe bytecode, and return the globals and attributes that it and its inner functions name."""
        names = code.co_names
        self.parts += [code.co_code.hex(), " ".join(names)]
        for constant in code.co_consts:
            if type(constant) in _PLAIN:
                self.parts.append(repr(constant))
            elif isinstance(constant, CodeType):
                names += self._code(constant)
            else:
                self._value(constant)
        return names

    def _used(self, namespace: Mapping[str, Any], names: tuple[str, ...]) -> None:
        for name in filter(namespace.__contains__, names):
            self.parts.append(name)
            if not isinstance(value := self._constants.get(name, namespace[name]), ModuleType):
                self._value(value)
            elif _is_library(value.__name__):
                self.parts.append(value.__name__)
            elif self._is_new((value, *names)):  # as in `limits.SCORE`
                self._used(vars(value), names)

    def _value(self, value: Any) -> None:
        marks = value.__dict__ if isinstance(value, FunctionType) else {}
        if type(value) in _PLAIN:
            self.parts.append(repr(value))
        elif "intrinsic" in marks:
            self._module(marks["intrinsic"])
        elif "helper" in marks:
            self.function(value)
        elif isinstance(value, tuple):
            self.parts.append(f"{len(value)}{getattr(value, '_fields', '')}")
            for item in value:
                self._value(item)
        elif isinstance(value, type) and issubclass(value, tuple):
            self.parts.append(f"{value.__module__}.{value.__qualname__}{getattr(value, '_fields', '')}")
        elif isinstance(value, _CONSTANTS):
            self.parts.append(repr(value))
        elif isinstance(value, np.ndarray):
            self.parts.append(f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}")
        elif isinstance(value, frozenset):
            self.parts += sorted(map(repr, value))
        elif callable(value):
            self.parts.append(str(getattr(value, "__name__", "")))
            self._module(getattr(value, "__module__", None) or "builtins")

    def _module(self, module: str) -> None:
        self.parts.append(module)
        if not _is_library(module) and self._is_new(module):
            digest, imported = _source(module)
            self.parts.append(digest)
            for other in imported:
                self._module(other)
