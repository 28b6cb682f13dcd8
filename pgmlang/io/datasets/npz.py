"""NumPy's `.npz`: arrays by name, with a first axis for the examples."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pgmlang.graph.examples import Examples
from pgmlang.io import npy
from pgmlang.io.datasets import objects
from pgmlang.io.datasets.protocol import Request, Stored


def check(request: Request) -> None:
    request.allow("npz")


def read(path: Path, request: Request) -> Examples:
    origin = _Archive(str(path))
    arrays = npy.read_archive(path, [field.name for field in request.fields])
    examples = objects.by_name(arrays, request.fields, origin, str(path))
    origin.count = len(examples)
    return examples


@dataclass
class _Archive(Stored):
    file: str
    format = "npz"

    def place(self, example: int, name: str | None = None, entry: int = 0) -> str:
        return f"{self.file}, example {example}"
