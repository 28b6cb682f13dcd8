"""Reads the file that holds an input, whatever its format."""

from __future__ import annotations

from pathlib import Path

from pgmlang.graph.arrays import Array
from pgmlang.io import files, images, npy, text_input
from pgmlang.io.text_input import Wanted

_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm")


def read(path: Path, wanted: Wanted, encoding: str | None = None, option: str = files.MODEL_ENCODING) -> Array:
    """Return an input's array. `option` is how the user names the `encoding` of a text file."""
    data, extension = files.read_bytes(path), files.extension(path)
    if extension == ".npz":
        return npy.read_member(data, wanted.name, path)
    if data.startswith(b"\x93NUMPY") or extension == ".npy":
        return npy.read(data, path)
    if is_picture(data, extension):
        return images.read(data, str(path), len(wanted.shape), wanted.shape[2] if len(wanted.shape) == 3 else None)
    return text_input.read(files.decode(data, path, encoding, option), wanted, prose=extension not in (".csv", ".tsv"))


def is_picture(data: bytes, extension: str) -> bool:
    return extension in _IMAGES or (files.is_image(data) and extension not in (".csv", ".tsv", ".txt"))
