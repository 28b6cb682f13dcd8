"""Tells the model formats apart, by extension and then by content."""

from __future__ import annotations

import re
from pathlib import Path

from pgmlang.errors import Error, Source, located
from pgmlang.formats import bif, files, pgm, pgmz, uai, xmlbif
from pgmlang.ir.graph import FactorGraph
from pgmlang.ir.problem import Problem

_BY_EXTENSION = {
    ".pgm": "pgm",
    ".uai": "uai",
    ".lg": "lg",
    ".bif": "bif",
    ".xmlbif": "xml",
    ".xml": "xml",
    ".bifxml": "xml",
}


def read(path: Path, encoding: str | None = None) -> Problem | Source | pgmz.Saved:
    """The model in a file of tables, the text of a `.pgm` file, or a saved model."""
    data = files.read_bytes(path)
    if pgmz.is_saved(data, path):
        return pgmz.read(data, path)
    if files.is_image(data):
        netpbm = " (.pgm is also Netpbm's extension for grey pictures)" if data.startswith(b"P") else ""
        kind = f"a {data[:2].decode()} image" if netpbm else "an image"
        raise Error(f"this is {kind}, not a model{netpbm}", str(path), f"give it to a model: --input NAME={path.name}")
    with located(str(path)):
        source = files.decode(data, path, encoding or files.xml_encoding(data), files.MODEL_ENCODING)
    if not source.text.strip():
        raise Error("the file is empty", str(path))
    format, head = _BY_EXTENSION.get(files.extension(path)), source.text[:10_000]
    if format in (None, "bif") and re.match(r"\s*<", head):
        format = "xml"
    format = format or ("uai" if uai.HEADER.search(head) else "bif" if bif.BLOCK.search(head) else "pgm")
    if format in ("uai", "lg"):
        return uai.read(source, logs=format == "lg")
    return source if format == "pgm" else bif.read(source) if format == "bif" else xmlbif.read(source)


def target_format(path: Path) -> str:
    if files.extension(path) not in _BY_EXTENSION:
        raise Error("a model is written as .pgm, .uai, .LG, .bif or .xmlbif, with or without .gz", str(path))
    return _BY_EXTENSION[files.extension(path)]


def text_of(graph: FactorGraph, format: str, title: str) -> str:
    if format in ("uai", "lg"):
        return uai.write(graph, logs=format == "lg")
    return {"pgm": pgm.write, "bif": bif.write, "xml": xmlbif.write}[format](graph, title)
