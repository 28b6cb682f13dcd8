"""Sums over all dependency trees by the matrix-tree theorem (Tutte 1984; Koo et al. 2007), in O(n³).

Z is the determinant of a Laplacian. Gaussian elimination would cancel, so each pivot is found as the sum of the arcs
that are left in its row (Grassmann, Taksar and Heyman 1985). Nothing is then subtracted, and the same steps work in
logs. A single root is the limit in which the arcs to node 0 are scaled to nothing: they count in the last pivot alone.
The marginals are the gradient of log Z, by the same steps in reverse.
"""

from __future__ import annotations

import numpy as np

from pgmlang.factors.dependency_tree.arcs import (
    LOG_SUMS,
    PRODUCTS,
    Sentences,
    load,
    logarithm,
    over,
    plain,
    plus,
    store,
    times,
    unsafe,
    zero,
)
from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime.jit import helper, kernel


@helper
def _exchange(matrix: Array, size: int, word: int) -> None:
    """Word 1 and this one change places."""
    for at in range(size):
        matrix[size + at], matrix[word * size + at] = matrix[word * size + at], matrix[size + at]
    for row in range(0, size * size, size):
        matrix[row + 1], matrix[row + word] = matrix[row + word], matrix[row + 1]


@helper
def _eliminate(left: Array, size: int, single_root: bool, mode: int) -> tuple[float, int]:
    """log Z, or NaN if products are unsafe; and the word that changed places with word 1, which goes last.

    Row k ends up divided by its pivot, which is kept at `left[k]`.
    """
    log_z, moved, k = 0.0, 1, size - 1
    while k > 0:
        row, pivot, among_words = k * size, zero(mode), single_root and k > 1
        for head in range(1 if among_words else 0, k):
            pivot = plus(pivot, left[row + head], mode)
        if pivot == zero(mode):
            if moved > 1 or not among_words:
                return -np.inf, moved
            moved = k  # it leads to no word that is left, so all of those must lead to it
            _exchange(left, size, k)
            continue
        log_z, left[k] = log_z + logarithm(pivot, mode), pivot
        for head in range(k):
            left[row + head] = over(left[row + head], pivot, mode)
            if unsafe(left[row + head], mode) or (head > 0 and unsafe(left[head * size + k], mode)):
                return np.nan, moved
        for word_at in range(size, row, size):  # an arc to k goes on to each head of k
            through = left[word_at + k]
            for head in range(k if through != zero(mode) else 0):
                at = np.uint64(word_at + head)
                left[at] = plus(left[at], times(through, left[np.uint64(row + head)], mode), mode)
        k -= 1
    return log_z, moved


@helper
def _differentiate(left: Array, slopes: Array, size: int, single_root: bool, mode: int) -> None:
    """∂ log Z / ∂ arc. Times its arc, each term is a probability, so the one subtraction loses nothing that counts."""
    for entry in range(size * size):
        slopes[entry] = zero(mode)
    for k in range(1, size):
        row, dependents = k * size, 0.0
        for word_at in range(size, row, size):
            through, total = left[word_at + k], zero(mode)
            for head in range(k if through != zero(mode) else 0):
                slope, at = slopes[np.uint64(word_at + head)], np.uint64(row + head)
                total = plus(total, times(slope, left[at], mode), mode)
                slopes[at] = plus(slopes[at], times(slope, through, mode), mode)
            slopes[word_at + k] = total
            dependents += plain(times(total, through, mode), mode)
        for head in range(k):
            share = left[row + head]
            marginal = plain(times(slopes[row + head], share, mode), mode)
            if head > 0 or k == 1 or not single_root:
                marginal += plain(share, mode) * (1.0 - dependents)
            slopes[row + head] = zero(mode)
            if marginal > 0.0:
                arc = times(share, left[k], mode)
                slopes[row + head] = over(marginal if mode == PRODUCTS else np.log(marginal), arc, mode)


@kernel
def expectations(
    sentences: Sentences, chosen: Array, scores: Array, log_z: Array, marginals: Array, room: Array
) -> None:
    """For the `chosen` sentences. `room` is [3, size²]."""
    arcs, left, slopes = room[0], room[1], room[2]
    for sentence in chosen:
        size = sentences.word_at[sentence + 1] - sentences.word_at[sentence] + 1
        single_root = sentences.single_root[sentence]
        for mode in range(PRODUCTS, LOG_SUMS + 1):
            log_z[sentence], moved = load(sentences, sentence, scores, arcs, mode), 1
            if np.isfinite(log_z[sentence]):
                for at in range(size * size):
                    left[at] = arcs[at]
                log_pivots, moved = _eliminate(left, size, single_root, mode)
                log_z[sentence] += log_pivots
            if np.isfinite(log_z[sentence]):
                _differentiate(left, slopes, size, single_root, mode)
                _exchange(slopes, size, moved)
                for at in range(size * size):
                    slopes[at] = plain(times(slopes[at], arcs[at], mode), mode)
                store(sentences, sentence, slopes, marginals)
            if not np.isnan(log_z[sentence]):
                break
