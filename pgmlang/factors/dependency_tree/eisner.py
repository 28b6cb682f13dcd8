"""Projective dependency trees by Eisner's (1996) chart, in O(n³): inside-outside, the best tree, and exact draws.

An *item* is a span from a head to an end on either side of it. In an *open* item the end is a dependent of the head; in
a *closed* one it is the head's last descendant on that side. Each is a sum, over a point r, of two smaller items:

    open(h, e)   = arc(e, h) · Σ closed(left, r) · closed(right, r + 1)
    closed(h, e) = Σ open(h, r) · closed(r, e)

Z is closed(0, n). The chart holds closed(h, e) at `h * size + e`, and the open items after all of those.
"""

from __future__ import annotations

import numpy as np

from pgmlang.factors.dependency_tree.arcs import (
    LOG_SUMS,
    MAXIMA,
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
def _item(size: int, left: int, right: int, kind: int, single_root: bool) -> tuple[int, int, int, int, int, int]:
    """Kinds 0 and 1 are open, 2 and 3 closed; the even ones have their head on the left.

    Returns the item, its arc or -1, and its terms: how many, the two parts of the first, and the step of the second
    part from term to term. That of the first part is 1.
    """
    head, end = (left, right) if kind % 2 == 0 else (right, left)
    entry, opened, count = head * size + end, size * size, right - left if end > 0 else 0
    if kind < 2:
        count = 1 if single_root and head == 0 else count  # no root comes before this one
        return opened + entry, end * size + head, count, left * size + left, right * size + left + 1, 1
    first = left + 1 if head == left else left
    return entry, -1, count, opened + head * size + first, first * size + end, size


@helper
def _inside(arcs: Array, chart: Array, size: int, single_root: bool, mode: int) -> float:
    """log Z, or the best score; NaN if products are unsafe."""
    for node in range(size):
        chart[node * size + node] = 1.0 if mode == PRODUCTS else 0.0
    for width in range(1, size):
        for left in range(size - width):
            for kind in range(4):
                item, arc, count, first, second, step = _item(size, left, left + width, kind, single_root)
                total = zero(mode)
                for r in range(count):
                    term = times(chart[np.uint64(first + r)], chart[np.uint64(second + r * step)], mode)
                    total = plus(total, term, mode)
                chart[item] = total if arc < 0 else times(total, arcs[arc], mode)
                if unsafe(chart[item], mode):
                    return np.nan
    return logarithm(chart[size - 1], mode)


@helper
def _outside(arcs: Array, chart: Array, used: Array, size: int, single_root: bool, mode: int) -> None:
    """`used` becomes the probability of each item, which it hands down to its parts. `arcs` become probabilities."""
    for item in range(2 * size * size):
        used[item] = 0.0
    used[size - 1] = 1.0
    for width in range(size - 1, 0, -1):
        for left in range(size - width):
            for kind in range(3, -1, -1):
                item, arc, count, first, second, step = _item(size, left, left + width, kind, single_root)
                if used[item] > 0.0:
                    total = chart[item] if arc < 0 else over(chart[item], arcs[arc], mode)
                    for r in range(count):
                        a, b = np.uint64(first + r), np.uint64(second + r * step)
                        share = used[item] * plain(over(times(chart[a], chart[b], mode), total, mode), mode)
                        used[a] += share
                        used[b] += share
                if arc >= 0:
                    arcs[arc] = used[item]


@kernel
def expectations(
    sentences: Sentences, chosen: Array, scores: Array, log_z: Array, marginals: Array, room: Array
) -> None:
    """For the `chosen` sentences. `room` is [3, 2·size²]."""
    arcs, chart, used = room[0], room[1], room[2]
    for sentence in chosen:
        size = sentences.word_at[sentence + 1] - sentences.word_at[sentence] + 1
        for mode in range(PRODUCTS, LOG_SUMS + 1):
            log_z[sentence] = load(sentences, sentence, scores, arcs, mode)
            if np.isfinite(log_z[sentence]):
                log_z[sentence] += _inside(arcs, chart, size, sentences.single_root[sentence], mode)
            if np.isfinite(log_z[sentence]):
                _outside(arcs, chart, used, size, sentences.single_root[sentence], mode)
                store(sentences, sentence, arcs, marginals)
            if not np.isnan(log_z[sentence]):
                break


@helper
def _choose(chart: Array, count: int, first: int, second: int, step: int, uniform: float, mode: int) -> int:
    """The best term; or the one at which the terms add up to a share `uniform` of their total."""
    peak, best, total = -np.inf, 0, 0.0
    for r in range(count):
        term = chart[first + r] + chart[second + r * step]
        peak, best = max(peak, term), r if term > peak else best
    if mode == MAXIMA:
        return best
    for r in range(count):
        total += np.exp(chart[first + r] + chart[second + r * step] - peak)
    total *= uniform
    for r in range(count):
        total -= np.exp(chart[first + r] + chart[second + r * step] - peak)
        if total < 0.0:
            return r
    return best


@kernel
def assign(
    sentences: Sentences,
    chosen: Array,
    scores: Array,
    possible: Array,
    heads: Array,
    uniforms: Array,
    room: Array,
    spans: Array,
) -> None:
    """Fills `heads` [draws, words], by `uniforms` [draws, 2·words]; or if there are none, with the best trees.

    `room` is [2, 2·size²]. `spans` [2·size, 3] is a queue of items, of which a tree has two for each word.
    """
    arcs, chart, mode = room[0], room[1], LOG_SUMS if len(uniforms) else MAXIMA
    for sentence in chosen:
        start, single_root = sentences.word_at[sentence], sentences.single_root[sentence]
        size = sentences.word_at[sentence + 1] - start + 1
        possible[sentence] = (
            load(sentences, sentence, scores, arcs, mode) > -np.inf
            and _inside(arcs, chart, size, single_root, mode) > -np.inf
        )
        for draw in range(len(heads) if possible[sentence] else 0):
            spans[0, 0], spans[0, 1], spans[0, 2], queued = 0, 0, size - 1, 1
            for at in range(2 * size - 2):
                opened, head, end = spans[at, 0], spans[at, 1], spans[at, 2]
                kind = 2 * (1 - opened) + (head > end)
                _, _, count, first, second, step = _item(size, min(head, end), max(head, end), kind, single_root)
                uniform = uniforms[draw, 2 * start + at] if len(uniforms) else 0.0
                r = _choose(chart, count, first, second, step, uniform, mode)
                if opened:
                    heads[draw, start + end - 1] = (head if head else end) - 1
                for part in (first + r, second + r * step):
                    row, column = part // size, part % size
                    if row != column:
                        spans[queued, 0], spans[queued, 1], spans[queued, 2] = row // size, row % size, column
                        queued += 1
