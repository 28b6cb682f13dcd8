"""The origin of examples that are runs of lines in a text file."""

from __future__ import annotations

from dataclasses import dataclass

from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Field
from pgmlang.io.datasets.protocol import Rewritten, Stored


@dataclass(eq=False)
class Lines(Stored):
    file: str
    lines: Array  # [items]: the line of each token or row, from 0
    item_at: Array  # [examples + 1], into `lines`

    def __post_init__(self) -> None:
        self.count = len(self.item_at) - 1

    def place(self, example: int, name: str | None = None, entry: int = 0) -> str:
        return f"{self.file}:{self.lines[self.item_at[example] + entry] + 1}"


def per_line(field: Field) -> bool:
    """Whether the field can have one word or number on each line."""
    return len(field.shape) == 1 and field.kind != "features"


def sentences(rows: list[str]) -> Rewritten:
    """Join rows into a text that ends in a blank line, so that another file's text can follow."""
    return Rewritten("", "\n".join(rows).rstrip("\n") + "\n\n")
