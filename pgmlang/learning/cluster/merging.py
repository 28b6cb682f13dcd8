"""Merges what the workers have seen of the data into the domains, widths and schema of the whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from pgmlang.graph.arrays import distinct_rows
from pgmlang.graph.examples import Column, Examples, Field, Origin
from pgmlang.graph.schema import Reading, Schema, Vocabulary
from pgmlang.io.datasets import coding
from pgmlang.io.datasets.joining import concatenated


@dataclass(frozen=True)
class Outline:
    """A summary of one share, whose size does not grow with the number of examples."""

    key: int
    count: int
    counts: Mapping[int, int]  # by file
    values: Mapping[str, Column]  # the distinct values of each field with an `auto` domain
    widths: Mapping[str, int]  # the longest axis of each field
    reading: Reading

    @classmethod
    def of(cls, key: int, examples: Examples, counts: Mapping[int, int], fields: Sequence[Field]) -> Outline:
        columns = examples.columns
        values = {
            field.name: _distinct(columns[field.name])
            for field in fields
            if field.kind == "auto" and field.name in columns
        }
        return cls(
            key,
            len(examples),
            counts,
            {name: column for name, column in values.items() if len(column.values)},
            {name: int(column.shapes.max(initial=0)) for name, column in columns.items()},
            examples.origin.reading,
        )


def _distinct(column: Column) -> Column:
    values, words = np.unique(column.values if column.missing is None else column.values[~column.missing]), None
    if column.words is not None:
        values, words = coding.in_use(values, column.words)
    return Column(values, np.array([[len(values)]]), words)


def all_values(outlines: Sequence[Outline]) -> Examples:
    """Return a stand-in data set that sets the same `auto` domains as the real data."""
    names = {name for outline in outlines for name in outline.values}
    columns = {name: concatenated([part.values[name] for part in outlines if name in part.values]) for name in names}
    return Examples(columns, 1)


def widest(outlines: Sequence[Outline]) -> Examples:
    """Return a stand-in data set to which each share is `aligned`. The first share with column names sets them."""
    origin = Origin()
    origin.reading = reduce(Reading.updated, (outline.reading for outline in reversed(outlines)))
    widths = {name: max(other.widths.get(name, 0) for other in outlines) for part in outlines for name in part.widths}
    columns = {name: Column(np.empty(0), np.array([[width]])) for name, width in widths.items()}
    return Examples(columns, 1, origin)


def schemas(first: Schema, second: Schema) -> Schema:
    """Merge two shares' schemas.

    A size is 0 where the examples were empty. Sizes that differ otherwise are refused later, in grounding.
    """
    return Schema(
        first.domains,
        {name: size or second.sizes[name] for name, size in first.sizes.items()},
        {name: _vocabularies(words, second.vocabularies[name]) for name, words in first.vocabularies.items()},
        second.reading.updated(first.reading),
    )


def _vocabularies(first: Vocabulary, second: Vocabulary) -> Vocabulary:
    words = Vocabulary(sorted(dict.fromkeys([*first.words, *second.words])))
    if first.templates is None or second.templates is None:
        return words
    if not (first.templates and second.templates):  # no factor reads them in one of the shares
        return first if first.templates else second
    positions, templates = [words.positions(vocabulary.words) for vocabulary in (first, second)], []
    for alike in zip(first.templates, second.templates, strict=True):
        textual, parts = [kind == "text" for kind in alike[0].kinds], [template.keys.copy() for template in alike]
        for part, position in zip(parts, positions, strict=True):
            part[:, textual] = position[part[:, textual]]
        keys = np.concatenate(parts)
        templates.append(replace(alike[0], keys=keys[distinct_rows(list(keys.T), len(keys))[0]]))
    return Vocabulary(words.words, tuple(templates))
