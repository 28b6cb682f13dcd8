"""The best dependency tree (Chu and Liu 1965; Edmonds 1967), in O(n²) as Tarjan (1977) has it for dense graphs.

Each node takes its best head, and a cycle becomes one new node. For a single root, a node takes node 0 only if it has
no other head. That finds the best of the trees with the fewest roots, without a penalty that would cost precision.
"""

from __future__ import annotations

import numpy as np

from pgmlang.factors.dependency_tree.arcs import MAXIMA, Sentences, load
from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime.jit import helper, kernel


@helper
def _contract(arcs: Array, entering: Array, nodes: Array, size: int, single_root: bool) -> int:
    """Returns the number of nodes, or 0 if one has no head.

    `arcs` and `entering` have a row for each node: for every head, the gain of its best arc, and that arc's word.
    """
    head, cycle, outermost = nodes[0], nodes[1], nodes[2]
    for word in range(size):
        outermost[word], cycle[word] = word, 0
        for other in range(size):
            entering[word * size + other] = word
    node, count = 1, size
    while node < count:
        row, best, peak = node * size, 0, -np.inf
        for other in range(1, size):
            if outermost[other] != node and arcs[row + other] > peak:
                best, peak = other, arcs[row + other]
        if peak == -np.inf or (arcs[row] > peak and not single_root):
            best, peak = 0, arcs[row]
        if peak == -np.inf:
            return 0
        head[node] = best
        for other in range(size):
            arcs[row + other] -= peak
        member = outermost[best]
        while 0 < member < node:  # later nodes have no head yet
            member = outermost[head[member]]
        if member == node:
            new, cycle[count] = count * size, 0
            for other in range(size):
                arcs[new + other] = -np.inf
            while cycle[member] != count:
                for other in range(size):
                    if arcs[member * size + other] > arcs[new + other]:
                        arcs[new + other] = arcs[member * size + other]
                        entering[new + other] = entering[member * size + other]
                cycle[member] = count
                member = outermost[head[member]]
            for word in range(size):
                outermost[word] = count if cycle[outermost[word]] == count else outermost[word]
            count += 1
        node += 1
    return count


@kernel
def best(
    sentences: Sentences,
    chosen: Array,
    scores: Array,
    possible: Array,
    heads: Array,
    arcs: Array,
    entering: Array,
    nodes: Array,
) -> None:
    """Fills `heads` [words] for the `chosen` sentences. `arcs` and `entering` are [2·size²]; `nodes` [3, 2·size]."""
    head, cycle = nodes[0], nodes[1]
    for sentence in chosen:
        start, single_root = sentences.word_at[sentence], sentences.single_root[sentence]
        size, count, roots = sentences.word_at[sentence + 1] - start + 1, 0, 0
        if load(sentences, sentence, scores, arcs, MAXIMA) > -np.inf:
            count = _contract(arcs, entering, nodes, size, single_root)
        for node in range(count - 1, 0, -1):  # a cycle's arc replaces those of the nodes that it enters
            if head[node] >= 0:
                inner = entering[node * size + head[node]]
                heads[start + inner - 1] = (head[node] if head[node] else inner) - 1
                roots += head[node] == 0
                while inner != node:
                    head[inner] = -1
                    inner = cycle[inner]
        possible[sentence] = count > 0 and (roots == 1 or not single_root)
