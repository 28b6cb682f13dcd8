"""Draws of dependency trees by loop-erased random walks (Wilson 1996).

A walk is quick unless strong arcs form a cycle, so it has a limit. The tree is independent of the number of steps that
it took, so giving up and drawing in another way keeps the draws exact.
"""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.hashing.splitmix import uniform
from pgmlang.kernels.runtime.jit import kernel

_MOST_STEPS = 200  # for each word


@kernel
def draw(
    scope_at: Array,
    state_at: Array,
    sentences: Array,
    totals: Array,
    roots: Array,
    key: int,
    heads: Array,
    attached: Array,
) -> None:
    """Fill `heads` [draws, words] for these sentences. Where a walk gives up, the first word's head is -1.

    `totals` has the running sums of each word's arc weights. `roots` [draws, sentences] is the one root, or -1.
    """
    count = 0
    for row in range(len(heads)):
        for sentence in sentences:
            first, n = scope_at[sentence], scope_at[sentence + 1] - scope_at[sentence]
            root, last = roots[row, sentence], count + _MOST_STEPS * n
            for word in range(n):
                attached[word], heads[row, first + word] = word == root, word
            for start in range(n):
                word = start
                while not attached[word] and count < last:
                    arcs = totals[state_at[first + word] : state_at[first + word + 1]]
                    head, count = np.searchsorted(arcs, (1.0 - uniform(key, count)) * arcs[n - 1]), count + 1
                    heads[row, first + word], attached[word], word = head, head == word, head
                word = start
                while not attached[word] and count < last:  # the last head of each word erases the loops
                    attached[word], word = True, heads[row, first + word]
            if count == last:
                heads[row, first] = -1
