"""Reads the file that holds an input, whatever its format."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pgmlang import limits
from pgmlang.errors import Error, TooLarge, listing
from pgmlang.formats import delimited, files, images
from pgmlang.formats.delimited import Wanted
from pgmlang.ir.arrays import Array

_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm")


def read(path: Path, wanted: Wanted) -> Array:
    data, extension = files.read_bytes(path), files.extension(path)
    if extension == ".npz":
        return _member(data, wanted.name, path)
    if data.startswith(b"\x93NUMPY") or extension == ".npy":
        return npy(data, path)
    if is_picture(data, extension):
        return images.read(data, str(path), len(wanted.shape), wanted.shape[2] if len(wanted.shape) == 3 else None)
    return delimited.read(files.decode(data, path), wanted, prose=extension not in (".csv", ".tsv"))


def is_picture(data: bytes, extension: str) -> bool:
    return extension in _IMAGES or (files.is_image(data) and extension not in (".csv", ".tsv", ".txt"))


def npz(path: Path, names: Collection[str]) -> dict[str, Array | None]:
    """The archive's arrays by name. Those outside `names` are not read, and are None."""
    with _archive(files.read_bytes(path), path) as (archive, members):
        return {name: _array(archive, member, path) if name in names else None for name, member in members.items()}


def _member(data: bytes, name: str, path: Path) -> Array:
    """The archive's array of this name, or its only one."""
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
    return npy(archive.read(member), path)


def npy(data: bytes, path: Path) -> Array:
    """The header is checked against the file's length before anything is allocated, and nothing is unpickled."""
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
