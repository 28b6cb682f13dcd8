"""Grounds many examples at once, by treating them as one more loop around all the others.

An expression's axes have the same lengths in all its rows. Where the examples would differ, a rule raises `Uneven`, and
the work is done again for each set of examples that have the same sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, TypeVar

import numpy as np

from pgmlang.graph.arrays import Array, distinct_rows, equal_rows
from pgmlang.language import typed_tree as ty
from pgmlang.language.ground.frame import Frame

T = TypeVar("T")


class Uneven(Exception):
    """The current examples differ in a length that must be the same for them all."""


def the_same(values: Array) -> int:
    """Return the value that all the examples have, or raise `Uneven`."""
    if len(values) > 1 and (values != values[0]).any():
        raise Uneven
    return int(values[0])


class Batch:
    """Tracks which of `count` examples are being grounded.

    `examples` has the numbers of the current ones, in ascending order, and the frame `root` has a row for each.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.sizes: dict[str, Array] = {}  # each [count]
        self._choose(np.arange(count))

    def _choose(self, examples: Array) -> None:
        self.examples, self.batched = examples, len(examples) > 1
        self.root = Frame(len(examples), values={ty.EXAMPLE: examples} if self.batched else {})

    @contextmanager
    def among(self, examples: Array) -> Iterator[None]:
        """Within the block, make this subset the current examples."""
        outer = self.examples, self.batched, self.root
        if len(examples) < len(self.examples):
            self._choose(examples)
        try:
            yield
        finally:
            self.examples, self.batched, self.root = outer

    def each_alike(self, work: Callable[[], T]) -> list[T]:
        """Return the results of `work` on sets of the current examples that are as large as it allows.

        It is tried on them all. If it raises `Uneven`, it is tried on each set with equal sizes, and then on each
        example.
        """
        with suppress(Uneven):
            return [work()]
        sizes = np.stack([np.zeros(self.count, np.int64), *self.sizes.values()], axis=1)
        sets, results = equal_rows(sizes[self.examples]), []
        for subset in sets if len(sets) > 1 else np.arange(len(self.examples))[:, None]:
            with self.among(self.examples[subset]):
                results += self.each_alike(work)
        return results

    def need_even(self) -> NoReturn:
        """Raise `Uneven`, so that `each_alike` does the work again on fewer examples."""
        assert self.batched
        raise Uneven

    def example_of(self, frame: Frame) -> Array:
        """Return the example of each row of the frame, as [rows or 1, 1 for each inner loop]."""
        return frame.values[ty.EXAMPLE] if self.batched else self.examples.reshape((1,) * (frame.depth + 1))

    def for_rows(self, values: Array, frame: Frame) -> Array | int:
        """Return `values`, [all examples], for each row of the frame; or one number if they are all equal."""
        first = values[self.examples[0]]
        differ = self.batched and (values[self.examples[-1]] != first or (values[self.examples] != first).any())
        return values[self.example_of(frame)] if differ else int(first)

    def present(self, frame: Frame) -> tuple[Array, Array]:
        """Return the examples that have rows in the frame, and each row's position among those examples."""
        column = self.example_of(frame).ravel()
        representatives, positions = distinct_rows([column], len(column))
        return column[representatives], positions
