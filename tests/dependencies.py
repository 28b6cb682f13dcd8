"""Dependency trees by their definitions, one head assignment at a time."""

from functools import cache
from itertools import combinations, product

import numpy as np

KINDS = list(product([False, True], repeat=2))  # projective, single_root


def is_tree(heads, projective, single_root):
    for word in range(len(heads)):
        for _ in heads:
            word = heads[word]
        if heads[word] != word:
            return False
    arcs = [sorted((-1 if head == word else head, word)) for word, head in enumerate(heads)]
    if single_root and sum(left < 0 for left, _ in arcs) > 1:
        return False
    return not (projective and any(a < c < b < d or c < a < d < b for (a, b), (c, d) in combinations(arcs, 2)))


@cache
def all_trees(n, projective, single_root):
    """[trees, n]"""
    return np.array([own for own in product(range(n), repeat=n) if is_tree(own, projective, single_root)], int)


def tree_scores(scores, projective, single_root):
    """All trees, and the score of each under scores [word, head]."""
    trees = all_trees(len(scores), projective, single_root)
    return trees, scores[np.arange(len(scores)), trees].sum(axis=1)


def marginals_of(trees, totals):
    weights = np.exp(totals - totals.max())
    return np.einsum("t,tmh->mh", weights / weights.sum(), np.eye(trees.shape[1])[trees])


def requirement(projective, single_root, head="head"):
    return f"require tree({head}, projective={str(projective).lower()}, single_root={str(single_root).lower()})"
