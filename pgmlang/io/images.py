"""Reads and writes images as arrays of numbers from 0 to 1."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.base.errors import Error
from pgmlang.graph.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_LUMA = np.array([299, 587, 114])  # ITU-R 601, in thousandths, so that a grey pixel keeps its value exactly


def read(data: bytes, name: str, rank: int, channels: int | None) -> Array:
    """Decode an image as grey [H, W] if `rank` is 2, or as [H, W, C] if it is 3.

    C is `channels`, or else 1 or 3 as in the file.
    """
    if rank not in (2, 3):
        raise Error(f"an image has axes [H, W] or [H, W, C], and this input has {rank}", name)
    with _open(data, name) as image:
        deep = image.mode[0] in "IF"
        grey = deep or image.mode in ("1", "L", "LA")
        full = 1 if image.mode == "F" else 65535 if deep else 255
        pixels = np.asarray(image if deep else image.convert("RGBA" if channels == 4 else "L" if grey else "RGB"))
    if pixels.ndim == 3 and (rank == 2 or channels == 1):
        pixels = pixels @ _LUMA / 1000
    if pixels.ndim == 2 and rank == 3:
        pixels = np.repeat(pixels[..., None], 3 if channels == 3 else 1, axis=2)
    return np.asarray(pixels / np.float64(full))


def levels(data: bytes, name: str, palette: bool) -> Array:
    """Return the unscaled grey levels [H, W] of a label image, or with `palette`, any palette indices."""
    with _open(data, name) as image:
        as_stored = image.mode[0] in "1IFL" or (palette and image.mode == "P")
        pixels = np.asarray(image.getchannel(0) if image.mode == "LA" else image if as_stored else image.convert("RGB"))
    if pixels.ndim == 3 and palette and (pixels != pixels[..., :1]).any():
        raise Error("this picture of labels is in colour", name, "save it with grey levels or a palette")
    return pixels.max(axis=2) if pixels.ndim == 3 else pixels


@contextmanager
def _open(data: bytes, name: str) -> Iterator[Image]:
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as opened:
            yield ImageOps.exif_transpose(opened)
    except Exception as failure:  # Pillow's decoders raise many kinds
        reason = "its format is unknown or its header is damaged" if "cannot identify" in str(failure) else failure
        raise Error(f"cannot read the image: {reason}", name) from None


def png(grey: Array) -> bytes:
    """Encode [H, W] numbers from 0 to 1 as an 8-bit grey PNG."""
    from PIL import Image

    content = io.BytesIO()
    Image.fromarray(np.rint(grey * 255).astype(np.uint8)).save(content, "PNG")
    return content.getvalue()
