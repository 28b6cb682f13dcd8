"""Grounding many examples at once: they are one more loop, around every other.

An expression's axes have one length in all its rows. Where the examples would differ, a rule raises `Uneven`, and the
work is done again for each set of examples that have the same sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, TypeVar

import numpy as np

from pgmlang.compiler import typed as ty
from pgmlang.compiler.frames import Frame
from pgmlang.ir.arrays import Array, distinct_rows, equal_rows

T = TypeVar("T")


class Uneven(Exception):
    """The examples at hand differ in something that must be one number."""


def the_same(values: Array) -> int:
    """The one value that all the examples have."""
    if len(values) > 1 and (values != values[0]).any():
        raise Uneven
    return int(values[0])


class Batch:
    """`examples` are those at hand, in ascending order, and `root` has a row for each."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.sizes: dict[str, Array] = {}  # each [count]
        self._choose(np.arange(count))

    def _choose(self, examples: Array) -> None:
        self.examples, self.batched = examples, len(examples) > 1
        self.root = Frame(len(examples), values={ty.EXAMPLE: examples} if self.batched else {})

    @contextmanager
    def among(self, examples: Array) -> Iterator[None]:
        outer = self.examples, self.batched, self.root
        if len(examples) < len(self.examples):
            self._choose(examples)
        try:
            yield
        finally:
            self.examples, self.batched, self.root = outer

    def each_alike(self, work: Callable[[], T]) -> list[T]:
        """`work` for all the examples; or if they are uneven, for each set with equal sizes; or at worst for each."""
        with suppress(Uneven):
            return [work()]
        sizes = np.stack([np.zeros(self.count, np.int64), *self.sizes.values()], axis=1)
        sets, results = equal_rows(sizes[self.examples]), []
        for own in sets if len(sets) > 1 else np.arange(len(self.examples))[:, None]:
            with self.among(self.examples[own]):
                results += self.each_alike(work)
        return results

    def need_even(self) -> NoReturn:
        """Gives up the examples at hand, to do the work again on fewer."""
        assert self.batched
        raise Uneven

    def example_of(self, frame: Frame) -> Array:
        """[rows or 1, 1 for each inner loop]"""
        return frame.values[ty.EXAMPLE] if self.batched else self.examples.reshape((1,) * (frame.depth + 1))

    def for_rows(self, values: Array, frame: Frame) -> Array | int:
        """From a number for each example, one for each row of the frame; or just one if they are all the same."""
        own = values[self.examples]
        return values[self.example_of(frame)] if self.batched and (own != own[0]).any() else int(own[0])

    def present(self, frame: Frame) -> tuple[Array, Array]:
        """The examples that have rows in a frame, and the position of each row's among them."""
        column = self.example_of(frame).ravel()
        one_of, positions = distinct_rows([column], len(column))
        return column[one_of], positions
