"""What the kernels for dependency trees share: a sentence's matrix of arcs, and three kinds of arithmetic.

In a matrix of `size` = n + 1 nodes, the words are 1…n and node 0 stands above the roots. The arc that gives word m the
head h is at `m * size + h`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime.jit import helper

PRODUCTS, LOG_SUMS, MAXIMA = 0, 1, 2
_SMALLEST, _LARGEST = 1e-100, 1e100  # a product of three such numbers is still a full float64
_SPREAD = 230.0  # of scores whose ratio is within these


class Sentences(NamedTuple):
    word_at: Array  # [sentences + 1]
    row_at: Array  # [words]: where the scores of its heads start
    single_root: Array  # [sentences]


@helper
def zero(mode: int) -> float:
    return 0.0 if mode == PRODUCTS else -np.inf


@helper
def times(a: float, b: float, mode: int) -> float:
    return a * b if mode == PRODUCTS else a + b


@helper
def over(a: float, b: float, mode: int) -> float:
    return a / b if mode == PRODUCTS else a - b


@helper
def plus(a: float, b: float, mode: int) -> float:
    if mode == PRODUCTS:
        return a + b
    high, low = max(a, b), min(a, b)
    return high if mode == MAXIMA or not low - high > -40.0 else high + np.log1p(np.exp(low - high))


@helper
def plain(a: float, mode: int) -> float:
    return a if mode == PRODUCTS else np.exp(a)


@helper
def logarithm(a: float, mode: int) -> float:
    return np.log(a) if mode == PRODUCTS else a


@helper
def unsafe(a: float, mode: int) -> bool:
    return mode == PRODUCTS and a != 0.0 and not _SMALLEST < a < _LARGEST


@helper
def load(sentences: Sentences, sentence: int, scores: Array, arcs: Array, mode: int) -> float:
    """Fills in `arcs`, with each word's best score taken out. Returns the sum of those, or NaN if that is unsafe."""
    first = sentences.word_at[sentence]
    n = sentences.word_at[sentence + 1] - first
    arcs[0], total = zero(mode), 0.0
    for word in range(n):
        start, row, peak = sentences.row_at[first + word], (word + 1) * (n + 1), -np.inf
        for head in range(n):
            peak = max(peak, scores[start + head])
        if peak == -np.inf:
            return -np.inf
        total += peak
        for head in range(n):
            score = scores[start + head] - peak
            if mode == PRODUCTS and -np.inf < score < -_SPREAD:
                return np.nan
            arcs[row + head + 1] = np.exp(score) if mode == PRODUCTS else score
        arcs[row], arcs[row + word + 1], arcs[word + 1] = arcs[row + word + 1], zero(mode), zero(mode)
    return total


@helper
def store(sentences: Sentences, sentence: int, probabilities: Array, marginals: Array) -> None:
    """From a matrix of probabilities to the layout of the scores."""
    first = sentences.word_at[sentence]
    n = sentences.word_at[sentence + 1] - first
    for word in range(n):
        start, row = sentences.row_at[first + word], (word + 1) * (n + 1)
        for head in range(n):
            marginals[start + head] = min(probabilities[row if head == word else row + head + 1], 1.0)
