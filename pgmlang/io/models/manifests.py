"""What saved models and checkpoints share: a zip of a JSON manifest with a version, and `.npy` arrays."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pgmlang.base.errors import Error
from pgmlang.graph.arrays import Array
from pgmlang.io import npy


@contextmanager
def refusing(path: Path, damaged: Callable[[Path, object], Error]) -> Iterator[None]:
    """Report any exception as a damaged file: zipfile and a malformed manifest raise many kinds."""
    try:
        yield
    except Error:
        raise
    except Exception as failure:
        raise damaged(path, f"it lacks {failure}" if isinstance(failure, KeyError) else failure) from None


def require(holds: object, fault: str) -> None:
    """Raise ValueError unless the condition holds. Use it inside `refusing`."""
    if not holds:
        raise ValueError(fault)


def write(manifest: dict[str, Any]) -> bytes:
    return json.dumps(manifest, indent=1, allow_nan=False).encode()


def read(data: bytes, path: Path, format: str, newest: int, noun: str) -> Any:
    """Parse a manifest, and refuse another format or a version above `newest`."""
    manifest = json.loads(data, parse_constant=int)  # which refuses NaN and Infinity
    version = manifest["version"]
    require(manifest["format"] == format and type(version) is int and version >= 1, "it has no known format")
    if version > newest:
        cause = f"this {noun} has format version {version}, from a newer pgmlang; this one reads up to {newest}"
        raise Error(cause, str(path), "upgrade pgmlang")
    return manifest


def array(archive: zipfile.ZipFile, name: str) -> Array:
    try:
        return npy.read(archive.read(name), Path(name))
    except Error:
        raise ValueError(f"{name} is not a whole array") from None
