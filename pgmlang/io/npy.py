"""Reads and writes NumPy's `.npy`, alone and in zip archives such as `.npz`. Nothing is pickled or unpickled."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import Error, TooLarge, listing
from pgmlang.graph.arrays import Array
from pgmlang.io import files


def read(data: bytes, path: Path) -> Array:
    """Decode a `.npy` file. Its header is checked against its length before anything is allocated."""
    stream, format = io.BytesIO(data), np.lib.format
    try:
        header = format.read_array_header_1_0 if format.read_magic(stream) == (1, 0) else format.read_array_header_2_0
        shape, fortran, dtype = header(stream)
    except Exception:  # NumPy reads the header with Python's own tokenizer
        raise Error("this is not a .npy file, or its header is damaged", str(path)) from None
    if dtype.kind not in "biufU":
        raise Error(
            f"the array holds {dtype}, and an input holds numbers or text", str(path), "save it as float, int or str"
        )
    if min((*shape, dtype.itemsize - 1)) < 0 or math.prod(shape) * dtype.itemsize != len(data) - stream.tell():
        raise Error(f"the file is damaged or cut short: its length does not fit the shape {list(shape)}", str(path))
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape, order="F" if fortran else "C")


def write(array: Array) -> bytes:
    content = io.BytesIO()
    np.lib.format.write_array(content, array, allow_pickle=False)
    return content.getvalue()


def add(archive: zipfile.ZipFile, name: str, array: Array) -> None:
    """Write an array to the archive as the member `name.npy`, without copying it."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_archive(path: Path, names: Collection[str]) -> dict[str, Array | None]:
    """Return an archive's arrays by name. Those outside `names` are not read, and are None."""
    with _archive(files.read_bytes(path), path) as (archive, members):
        return {name: _array(archive, member, path) if name in names else None for name, member in members.items()}


def read_member(data: bytes, name: str, path: Path) -> Array:
    """Return the archive's array of this name, or else its only array."""
    with _archive(data, path) as (archive, members):
        if name not in members and len(members) != 1:
            raise Error(f"there is no array '{name}' among {listing(members)}", str(path))
        return _array(archive, members.get(name) or next(iter(members.values())), path)


@contextmanager
def _archive(data: bytes, path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield archive, {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    except Error:
        raise
    except Exception as failure:  # zipfile and its decompressors raise many kinds
        raise Error(f"this is not a whole .npz file: {failure}", str(path)) from None


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Array:
    if member.file_size > limits.FILE_BYTES:
        raise TooLarge(f"the array holds more than {limits.show_bytes(limits.FILE_BYTES)}, the limit", str(path))
    return read(archive.read(member), path)
