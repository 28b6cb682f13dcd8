"""Exact draws of dependency trees that need not be projective, in O(n³) each, whatever the scores.

Let a walk go from each word to a head chosen by the weights. A word takes a head in proportion to that arc's weight,
times the chance that a walk from the head arrives at a root without meeting the word (Wilson 1996). Walking can take
exponential time, so the chances are computed: eliminate half of the words, draw the other half, and change over. As in
`matrix_tree`, nothing is subtracted. The last axis of every array is the draws.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array

_CHUNK = 2**17  # arcs of the draws that are made together, so that they stay in the cache


class _Arithmetic(NamedTuple):
    plus: np.ufunc
    times: np.ufunc
    over: np.ufunc
    of_log: Callable[[Array], Array]


_PRODUCTS = _Arithmetic(np.add, np.multiply, np.divide, np.exp)
_LOGS = _Arithmetic(np.logaddexp, np.add, np.subtract, np.asarray)


class _Draws:
    """Heads are 0…n − 1, and n for a root. `reach[h, j]` is the chance that a walk from h first meets the words at hand
    at the j-th; the last column is the chance that it meets none."""

    def __init__(self, scores: Array, uniforms: Array, arithmetic: _Arithmetic) -> None:
        n, self._use = len(scores), arithmetic
        self._arcs, self._uniforms = arithmetic.of_log(scores), arithmetic.of_log(np.log1p(-uniforms))
        self._certain = arithmetic.of_log(np.where(np.eye(n + 1), 0.0, -np.inf))
        self.heads = np.empty(uniforms.shape, np.int64)
        self._draw(np.arange(n), self._certain[..., None])

    def _without(self, words: Array, reach: Array) -> Array:
        """Eliminates the first columns, which are those of these words."""
        plus, times, over, _ = self._use
        for word in words:
            through, reach = reach[:, :1], reach[:, 1:]
            leaving = plus.reduce(times(self._arcs[word, :, None], reach))
            reach = plus(reach, times(through, over(leaving, plus.reduce(leaving))))
        return reach

    def _draw(self, words: Array, reach: Array) -> None:
        if half := len(words) // 2:
            second_first = reach[:, np.r_[half : len(words), :half, len(words)]]
            self._draw(words[:half], self._without(words[half:], second_first))
            self._draw(words[half:], self._without(words[:half], reach))
            return
        (word,), (plus, times, _, _) = words, self._use
        totals = plus.accumulate(times(self._arcs[word], reach[:, 1]))
        self.heads[word] = (totals < times(self._uniforms[word], totals[-1])).sum(axis=0)
        self._arcs[word] = self._certain[:, self.heads[word]]


def draw(scores: Array, uniforms: Array, roots: Array | None) -> Array:
    """Return heads [draws, n] for scores [n, n] that allow a tree. `uniforms` is [draws, n], and
    `roots` gives each draw's only root, if it is not None.
    """
    n, words = len(scores), np.arange(len(scores))
    arcs = np.column_stack([np.where(np.eye(n), -np.inf, scores), scores.diagonal()])
    arcs -= arcs.max(axis=1, keepdims=True)
    heads, step = np.empty(uniforms.shape, np.int64), max(_CHUNK // n**2, 1)
    for start in range(0, len(uniforms), step):
        chunk = uniforms[start : start + step].T
        each = np.repeat(arcs[..., None], chunk.shape[1], axis=2)
        if roots is not None:
            root, number = roots[start : start + step], np.arange(chunk.shape[1])
            each[:, n] = each[root, :, number] = -np.inf
            each[root, n, number] = 0.0
        drawn = None
        with suppress(FloatingPointError), np.errstate(under="raise"):
            drawn = _Draws(each, chunk, _PRODUCTS)
        with np.errstate(under="ignore"):
            heads[start : start + step] = (drawn or _Draws(each, chunk, _LOGS)).heads.T
    return np.where(heads == n, words, heads)
