"""Cuts a data set into a share for each worker, without reading it.

The files are laid end to end by their sizes on disk, and cut into equal lengths. A worker reads the files that its
share touches, and keeps its examples of the first and the last. So every format can be cut, gzipped or not.
"""

from __future__ import annotations

import math
import os
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from pgmlang.base.errors import Error
from pgmlang.graph.arrays import offsets
from pgmlang.graph.examples import Examples
from pgmlang.io import datasets
from pgmlang.language.compiled import Compiled

_NEAR = Fraction(1, 20)  # of a share: a cut this close to the end of a file moves there, which saves reading it twice


@dataclass(frozen=True)
class Files:
    """Data that the workers will read."""

    paths: Sequence[Path]
    format: str | None = None
    options: Mapping[str, object] = field(default_factory=dict)

    def absolute(self) -> Files:
        """Return these files with absolute paths, since a worker may have another working directory."""
        return replace(self, paths=[path.absolute() for path in self.paths])

    def sizes(self) -> list[int]:
        """Return each file's size in bytes, plus 1. A file that cannot be read is left for its reader to report."""
        sizes = [1] * len(self.paths)
        for at, path in enumerate(self.paths):
            with suppress(OSError, ValueError):
                sizes[at] += sum(map(os.path.getsize, path.rglob("*") if path.is_dir() else [path]))
        return sizes

    def read(self, compiled: Compiled, labelled: bool) -> Examples:
        usual = compiled.data_line, compiled.reading
        labelled = labelled and not compiled.program.observed
        try:
            return datasets.read(self.paths, compiled.fields, self.format, self.options, *usual, labelled=labelled)
        except Error as failure:
            if not failure.cause.startswith("cannot read"):
                raise
            hint = "workers read the data themselves, so each needs it at this path"
            raise Error(f"a worker {failure.cause}", failure.at, hint) from None


@dataclass(frozen=True)
class Share:
    """The examples from `start` of the way through the first file, to `stop` of the way through the last."""

    key: int  # its place among the shares
    source: Files | Examples
    first: int = 0  # the number of its first file, among all
    start: Fraction = Fraction(0)
    stop: Fraction = Fraction(1)

    def read(self, compiled: Compiled, labelled: bool) -> tuple[Examples, dict[int, int]]:
        """Return the share's examples, and how many come from each file."""
        if isinstance(self.source, Examples):
            return self.source, {}
        examples = self.source.read(compiled, labelled)
        file_at = np.array(getattr(examples.origin, "example_at", [0, len(examples)]))
        start = _cut(compiled, examples, file_at[0], file_at[1], self.start)
        stop = _cut(compiled, examples, file_at[-2], file_at[-1], self.stop)
        counts = np.diff(file_at.clip(start, stop)).tolist()
        return examples if stop - start == len(examples) else examples[start:stop], dict(enumerate(counts, self.first))


def _cut(compiled: Compiled, examples: Examples, first: int, stop: int, fraction: Fraction) -> int:
    """Return the example at a fraction of the range `first:stop`, weighted by the sizes of the inputs.

    The arithmetic is exact, so that two workers agree.
    """
    lengths = np.zeros(stop - first, np.int64)
    for name in compiled.program.inputs.keys() & examples.columns.keys():
        lengths += examples.columns[name].shapes[first:stop].prod(axis=1)
    starts = offsets(np.maximum(lengths, 1))
    return int(first + np.searchsorted(starts, math.ceil(fraction * int(starts[-1]))))


def of_examples(compiled: Compiled, examples: Examples, count: int) -> list[Share]:
    cuts = [_cut(compiled, examples, 0, len(examples), Fraction(at, count)) for at in range(count + 1)]
    return [Share(key, examples[start:stop]) for key, (start, stop) in enumerate(pairwise(cuts)) if start < stop]


def of_files(files: Files, sizes: Sequence[int], count: int) -> list[Share]:
    ends = [0, *accumulate(sizes)]
    length, cuts = Fraction(ends[-1], count), []
    for cut in (at * length for at in range(count + 1)):
        nearest = min(ends, key=lambda end: abs(end - cut))
        cuts.append(Fraction(nearest) if abs(nearest - cut) <= _NEAR * length else cut)
    shares: list[Share] = []
    for start, stop in pairwise(cuts):
        first, last = bisect_right(ends, start) - 1, bisect_left(ends, stop) - 1
        fractions = (start - ends[first]) / sizes[first], (stop - ends[last]) / sizes[last]
        shares.append(Share(len(shares), replace(files, paths=files.paths[first : last + 1]), first, *fractions))
    return shares
