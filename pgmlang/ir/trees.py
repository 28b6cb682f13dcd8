"""The constraint `tree(head)`: the state of a word's variable is the position of its head, and a root has its own."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pgmlang import limits
from pgmlang.errors import TooLarge
from pgmlang.ir.arrays import Array
from pgmlang.ir.special import SpecialGroup

TABLE_HINT = (
    "the best tree, marginals and samples by 'exact' need no table, if no factor joins a head to another variable"
)


@dataclass(frozen=True, eq=False)
class TreeGroup(SpecialGroup):
    """Sentences of one length n ≥ 1, whose variables have n states. No variable is in two trees."""

    kind = "tree"
    projective: bool = False
    single_root: bool = True

    @property
    def length(self) -> int:
        return int(self.scope_at[1]) if self.count else 1

    @property
    def words(self) -> Array:
        """[sentences, n]"""
        return self.scope.reshape(self.count, self.length)

    def take(self, sentences: Array) -> Self:
        words = self.words[sentences]
        return replace(self, scope_at=np.arange(len(words) + 1) * self.length, scope=words.ravel())

    def holds(self, heads: Array) -> Array:
        """For heads [..., n]."""
        broken = rootless(heads).any(axis=-1)
        if self.single_root:
            broken |= roots(heads).sum(axis=-1) > 1
        if self.projective:
            broken |= crossed(heads).any(axis=-1)
        return np.asarray(~broken)

    def score(self, states: Array) -> Array:
        return np.where(self.holds(states[..., self.words]).all(axis=-1), 0.0, -np.inf)

    def table(self) -> Array:
        """The score of one sentence, with an axis for each word."""
        n = self.length
        if n**n > limits.TABLE_ENTRIES:
            raise TooLarge(
                f"'{self.name}' must be a table here; for {n:,} words that has "
                f"{limits.show_count(n * math.log2(n))} entries, and the limit is {limits.TABLE_ENTRIES:,}",
                self.site.span,
                TABLE_HINT,
            )
        table, heads = np.empty((n,) * n), np.indices((1, *(n,) * (n - 1)), np.int8)
        for first in range(n):  # a slice at a time, to spare memory
            heads[0] = first
            table[first] = np.where(self.holds(np.moveaxis(heads, 0, -1)), 0.0, -np.inf)[0]
        return table


def trees_among(special: Iterable[SpecialGroup]) -> list[TreeGroup]:
    return [group for group in special if isinstance(group, TreeGroup) and group.count]


# Each of these takes heads [..., n], and marks words.


def roots(heads: Array) -> Array:
    return heads == np.arange(heads.shape[-1])


def rootless(heads: Array) -> Array:
    """Those whose heads lead into a cycle. Each round doubles the number of steps taken."""
    ancestors = heads
    for _ in range(heads.shape[-1].bit_length()):
        ancestors = np.take_along_axis(ancestors, ancestors, axis=-1)
    return ~np.take_along_axis(roots(heads), ancestors, axis=-1)


def crossed(heads: Array) -> Array:
    """Those whose arc passes over a root, or over a word whose head lies beyond the arc's ends."""
    words = np.arange(heads.shape[-1], dtype=heads.dtype)
    left, right, found = np.minimum(heads, words), np.maximum(heads, words), np.zeros(heads.shape, bool)
    for word in range(len(words)):
        head = heads[..., word, None]
        found |= (left < word) & (word < right) & ((head < left) | (head > right) | (head == word))
    return found
