"""Concatenates data sets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import cast

import numpy as np

from pgmlang.graph.arrays import offsets
from pgmlang.graph.examples import Column, Examples, SparseColumn
from pgmlang.graph.schema import Reading
from pgmlang.graph.sparse import Sparse, stacked
from pgmlang.io.datasets import coding
from pgmlang.io.datasets.prediction import Prediction
from pgmlang.io.datasets.protocol import Rewritten, Stored


def joined(parts: Sequence[Examples]) -> Examples:
    """Concatenate data sets. A variable that only some of them have is unlabelled in the others."""
    if len(parts) == 1:
        return parts[0]
    ranks = {name: column.shapes.shape[1] for part in parts for name, column in part.columns.items()}
    columns = {
        name: concatenated([part.columns.get(name) or unlabelled(len(part), rank) for part in parts])
        for name, rank in ranks.items()
    }
    origin = _JoinedOrigin([cast(Stored, part.origin) for part in parts])
    return Examples(columns, origin.count, origin)


def unlabelled(count: int, rank: int) -> Column:
    entries = 0 if rank else count
    return Column(np.zeros(entries, bool), np.zeros((count, rank), np.int64), missing=np.ones(entries, bool))


def concatenated(parts: Sequence[Column]) -> Column:
    shapes = np.concatenate([part.shapes for part in parts])
    matrices = [part.matrix for part in parts if isinstance(part, SparseColumn)]
    if len(matrices) == len(parts) and len({matrix.width for matrix in matrices}) == 1:
        return SparseColumn(stacked(matrices))
    missing = None
    if any(part.missing is not None for part in parts):
        missing = np.concatenate([np.zeros(len(p.values), bool) if p.missing is None else p.missing for p in parts])
    if all(part.words is None for part in parts):
        return Column(np.concatenate([part.values for part in parts]), shapes, missing=missing)
    coder = coding.Coder()
    parts = list(map(coding.as_words, parts))
    new_codes = [coder(part.words or ()) for part in parts]
    words = coder.words
    if parts[0].features is None:
        codes = np.concatenate([new[part.values] for part, new in zip(parts, new_codes, strict=True)])
        return Column(codes, shapes, words, missing)
    blocks = [
        cast(Sparse, part.features).take(part.values).renumbered(new, len(words))
        for part, new in zip(parts, new_codes, strict=True)
    ]
    features = stacked(blocks)
    return Column(np.arange(features.height), shapes, words, features=features)


class _JoinedOrigin(Stored):
    def __init__(self, parts: Sequence[Stored]) -> None:
        self.parts, self.example_at = parts, offsets(np.array([part.count for part in parts]))
        self.format = parts[0].format if len({part.format for part in parts}) == 1 else "mixed"
        self.count = int(self.example_at[-1])
        self.reading = reduce(Reading.updated, (part.reading for part in parts))

    def place(self, example: int, name: str | None = None, entry: int = 0) -> str:
        part = int(np.searchsorted(self.example_at, example, "right")) - 1
        return self.parts[part].place(example - int(self.example_at[part]), name, entry)

    def _shares(self, predictions: Mapping[str, Prediction]) -> Iterator[tuple[Stored, dict[str, Prediction]]]:
        for part, start in zip(self.parts, self.example_at.tolist(), strict=False):
            yield part, {name: whole.between(start, start + part.count) for name, whole in predictions.items()}

    def rewritten(self, predictions: Mapping[str, Prediction]) -> Rewritten | None:
        texts = [text for part, share in self._shares(predictions) if (text := part.rewritten(share))]
        if self.format == "mixed" or len(texts) < len(self.parts) or len({text.head for text in texts}) > 1:
            return None
        return texts[0]._replace(body="".join(text.body for text in texts))

    def files(self, predictions: Mapping[str, Prediction]) -> dict[str, bytes] | None:
        """Return a numbered subfolder for each folder that was read, since their files may have the same names."""
        folders = [folder for part, share in self._shares(predictions) if (folder := part.files(share))]
        if len(folders) < len(self.parts):
            return None
        return {f"{at}/{name}": content for at, folder in enumerate(folders, 1) for name, content in folder.items()}
