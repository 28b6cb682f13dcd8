"""The variables of many examples as those of one graph, numbered example after example."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgmlang.graph.arrays import Array, offsets, ranges
from pgmlang.graph.variables import Block, Domain, Interval, Variables


@dataclass(frozen=True, eq=False)
class Domains:
    """A domain for each example: a fixed one, or a range that its data sets."""

    sizes: Array  # [examples]
    fixed: Domain | None = None
    firsts: Array | None = None  # [examples]

    def of(self, example: int) -> Domain:
        if self.firsts is None:
            assert self.fixed is not None
            return self.fixed
        first = int(self.firsts[example])
        return Domain(range(first, first + int(self.sizes[example])))


@dataclass(frozen=True, eq=False)
class Declared:
    """One declared name, in every example."""

    name: str
    shapes: Array  # [examples, rank]
    domains: Domains
    axes: tuple[Domains | None, ...]
    heads: bool = False  # of a `tree`

    @cached_property
    def counts(self) -> Array:
        return self.shapes.prod(axis=1)


class Layout(Variables):
    """The variables of a batch, numbered by example, then by declared name, then in C order."""

    def __init__(self, declared: Sequence[Declared], examples: int) -> None:
        super().__init__(())
        self.declared = {array.name: array for array in declared}
        self._counts = np.array([array.counts for array in declared], np.int64).reshape(len(declared), examples).T
        self._starts = offsets(self._counts.ravel())
        self.count = int(self._starts[-1])
        self.example_at = offsets(self._counts.sum(axis=1))  # [examples + 1]: where each one's variables start
        by_name = self._starts[:-1].reshape(self._counts.shape).T.copy()
        self.starts = {array.name: starts for array, starts in zip(declared, by_name, strict=True)}

    @cached_property
    def sizes(self) -> Array:
        sizes = np.array([array.domains.sizes for array in self.declared.values()], np.int32).T
        return np.repeat(sizes.ravel(), self._counts.ravel())

    @cached_property
    def real(self) -> Array:
        names = [name for name, array in self.declared.items() if isinstance(array.domains.fixed, Interval)]
        return np.concatenate([np.empty(0, np.int64), *map(self.numbers, names)])

    def numbers(self, name: str) -> Array:
        """Return the numbers of the variables of one name, example after example."""
        return ranges(self.starts[name], self.declared[name].counts)

    def example_of(self, numbers: Array) -> Array:
        return np.searchsorted(self.example_at, numbers, "right") - 1

    def _block(self, array: Declared, example: int) -> Block:
        axes = tuple(axis.of(example) if axis else None for axis in array.axes)
        shape = tuple(array.shapes[example].tolist())
        return Block(array.name, shape, array.domains.of(example), int(self.starts[array.name][example]), axes)

    def block_of(self, number: int) -> Block:
        example, at = divmod(int(np.searchsorted(self._starts, number, "right")) - 1, len(self.declared))
        return self._block(list(self.declared.values())[at], example)

    def example(self, example: int) -> Variables:
        """Return one example's variables, numbered from 0."""
        blocks, first = [self._block(array, example) for array in self.declared.values()], int(self.example_at[example])
        return Variables([replace(block, start=block.start - first) for block in blocks])
