"""Keeps compiled kernels on disk. A file that is missing, damaged or cannot be written only costs a compilation.

This takes the place of numba's `cache=True`, which raises on a cut file or a full disk, runs the code of a file that is
damaged within, and sets up the whole compiler before it reads anything, which takes longer than a small query.

It is the only module that uses private names of numba: `Dispatcher._cache`, `CompileResult._reduce` and
`CompileResult._rebuild`. So `pyproject.toml` bounds numba's version, and `tests/kernels/test_kernel_cache.py` fails if
they change.
"""

from __future__ import annotations

import hashlib
import logging
import os
import pickle
import sys
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize

from pgmlang.base import resources

_VERSIONS = f"{sys.implementation.cache_tag} {numba.__version__} {llvmlite.__version__} {np.__version__}"
_CHECKSUM_BYTES = hashlib.sha256().digest_size

log = logging.getLogger("pgmlang")


def attach(dispatcher: Any, key: str) -> None:
    """Makes `dispatcher` read and write the cache. `key` stands for all that its code depends on, but for the types."""
    dispatcher._cache = _Cache(dispatcher.py_func, key)


def _folders(source: str) -> list[Path]:
    """Returns where to look for the kernels of a source file, in order. The first that can be written gets new ones."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen) / "pgmlang"]
    user = resources.cache_folder()
    return ([user / "kernels"] if user else []) + [Path(source).parent / "__pycache__"] * os.path.isfile(source)


def _layout(kind: Any) -> str:
    """Returns a type in words. numba's name for a named tuple leaves out its fields, which the code reads by place."""
    if isinstance(kind, numba.types.BaseNamedTuple):
        return f"{kind.instance_class.__module__}.{kind}{kind.fields}{[_layout(part) for part in kind.types]}"
    return str([_layout(part) for part in kind.types] if isinstance(kind, numba.types.BaseTuple) else kind)


@cache
def _log_once(level: int, message: str) -> None:
    log.log(level, "%s", message)


class _Cache(caching.NullCache):  # type: ignore[misc]
    """One file for each signature: a SHA-256 checksum, and then the compiled code as numba serialises it."""

    def __init__(self, function: Any, key: str) -> None:
        self._function, self._key = function, key

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        key = f"{self._key} {_VERSIONS} {codegen.magic_tuple()} {[_layout(kind) for kind in signature]}"
        name = f"{self._function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"
        return [folder / name for folder in _folders(self._function.__code__.co_filename)]

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths(signature, context.codegen()):
            try:
                content = path.read_bytes()
                checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(code).digest() == checksum:
                    # Kernels use none of numba's run-time library, so the context need not be refreshed first.
                    return compiler.CompileResult._rebuild(context, *pickle.loads(code))
            except Exception as failure:
                log.debug("%s was not loaded: %s", path, failure)
        # A warning, since Python shows nothing milder unless the program sets up logging.
        _log_once(logging.WARNING, "compiling kernels for this machine takes some seconds; later runs reuse them")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses in this process
            return
        cause = "no folder can be written"
        for path in self._paths(signature, compiled.codegen):
            try:
                code = serialize.dumps(compiled._reduce())
                _write(path, hashlib.sha256(code).digest() + code)
                return
            except Exception as failure:
                cause = f"{path.parent}: {getattr(failure, 'strerror', None) or failure}"
        remedy = "set NUMBA_CACHE_DIR to a folder with room"
        _log_once(logging.WARNING, f"compiled kernels cannot be kept ({cause}), so each run compiles them; {remedy}")


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
