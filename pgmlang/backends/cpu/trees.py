"""Exact inference on many dependency trees at once, given a score for each head of each word."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from pgmlang.backends.cpu import edmonds, eisner, matrix_tree, team, tree_draws
from pgmlang.backends.cpu.arcs import Sentences
from pgmlang.errors import TooLarge
from pgmlang.ir.arrays import Array, offsets, ranges
from pgmlang.ir.trees import TreeGroup

MOST_WORDS = 2000  # for the algorithms that take n³ steps: minutes, if they must be taken in logs
_STEPS_PER_ARC = 20.0  # apart from the innermost loops


class Trees:
    """The variables that have `labels` are given. The others are numbered anew, and have their scores at `state_at`."""

    def __init__(self, groups: Sequence[TreeGroup], state_at: Array, labels: Array | None = None) -> None:
        self._groups, counts = groups, [group.count for group in groups]
        self._lengths = np.repeat([group.length for group in groups], counts)
        self._projective = np.repeat([group.projective for group in groups], counts)
        words, word_at = np.concatenate([group.scope for group in groups]), offsets(self._lengths)
        given = np.full(len(words), -1) if labels is None else labels[words].astype(np.int64)
        numbers, self._free = words if labels is None else offsets(labels < 0)[words], given < 0
        single_root = np.repeat([group.single_root for group in groups], counts)
        self._sentences = Sentences(word_at, state_at[numbers], given, single_root)
        self.variables = numbers[self._free]
        self.sentence = np.repeat(np.arange(len(self._lengths)), self._lengths)[self._free]  # of each of those
        self.sizes = self._lengths[self.sentence]
        self.alone = len(self.variables) == len(state_at) - 1  # whether there is no other variable

    @property
    def states(self) -> Array:
        """Of the heads, among the scores."""
        return ranges(self._sentences.row_at[self._free], self.sizes)

    def check(self, summing: bool) -> None:
        for group in self._groups:
            if group.length > MOST_WORDS and (summing or group.projective):
                cause = f"'{group.name}' has {group.length:,} words; its time grows as their cube, and the limit is "
                hint = "split the text into sentences; only 'map' with projective=false takes any length"
                raise TooLarge(f"{cause}{MOST_WORDS:,}", group.site.span, hint)

    def _share(self, projective: bool, cubic: bool, work: Callable[[Array, int, float], None]) -> None:
        """`work(sentences, their most nodes, all the steps)`, on all those of one kind. None depends on another."""
        chosen = np.flatnonzero(self._projective == projective)
        lengths = self._lengths[chosen]
        ends = offsets(lengths**2 * (int(_STEPS_PER_ARC) + cubic * lengths))
        steps = float(ends[-1])
        parts = np.split(chosen, team.balanced(ends, 8 * team.threads_for(steps))[1:-1])
        parts = [part for part in parts if len(part)]
        team.share(lambda at: work(parts[at], int(self._lengths[parts[at]].max()) + 1, steps), len(parts), steps)

    def expectations(self, scores: Array, marginals: Array) -> Array:
        """Returns each sentence's log Z. Where that is not −∞, it writes the marginals of the heads."""
        self.check(summing=True)
        log_z = np.empty(len(self._lengths))

        def any_tree(chosen: Array, size: int, steps: float) -> None:
            room = np.empty((3, size * size))
            matrix_tree.expectations.sized(steps)(self._sentences, chosen, scores, log_z, marginals, room)

        def projective(chosen: Array, size: int, steps: float) -> None:
            room = np.empty((3, 2 * size * size))
            eisner.expectations.sized(steps)(self._sentences, chosen, scores, log_z, marginals, room)

        self._share(False, True, any_tree)
        self._share(True, True, projective)
        return log_z

    def _assign_projective(self, scores: Array, possible: Array, heads: Array, uniforms: Array) -> None:
        def work(chosen: Array, size: int, steps: float) -> None:
            room, spans = np.empty((2, 2 * size * size)), np.empty((2 * size, 3), np.int64)
            run = eisner.assign.sized(steps + _STEPS_PER_ARC * heads.size)
            run(self._sentences, chosen, scores, possible, heads, uniforms, room, spans)

        self._share(True, True, work)

    def best(self, scores: Array) -> tuple[Array, Array]:
        """The states of `variables`, and whether each sentence has any tree."""
        self.check(summing=False)
        heads, possible = np.zeros((1, len(self._free)), np.int64), np.empty(len(self._lengths), bool)

        def any_tree(chosen: Array, size: int, steps: float) -> None:
            arcs, entering = np.empty(2 * size * size), np.empty(2 * size * size, np.int32)
            nodes = np.empty((3, 2 * size), np.int64)
            edmonds.best.sized(steps)(self._sentences, chosen, scores, possible, heads[0], arcs, entering, nodes)

        self._share(False, False, any_tree)
        self._assign_projective(scores, possible, heads, np.empty((0, 0)))
        return heads[0, self._free], possible

    def draw(self, scores: Array, marginals: Array, count: int, random: np.random.Generator) -> Array:
        """[count, variables]. No word may be given, and every sentence must have a tree and its `marginals`."""
        word_at, row_at, _, single_root = self._sentences
        heads, uniforms = np.empty((count, word_at[-1]), np.int64), random.random((count, 2 * word_at[-1]))
        self._assign_projective(scores, np.empty(len(self._lengths), bool), heads, uniforms)
        for sentence in np.flatnonzero(~self._projective):
            first, stop = word_at[sentence : sentence + 2]
            arcs, roots = row_at[first:stop, None] + np.arange(stop - first), None
            if single_root[sentence]:
                totals = marginals[arcs.diagonal()].cumsum()
                roots = np.searchsorted(totals, (1 - uniforms[:, first + stop]) * totals[-1])
            heads[:, first:stop] = tree_draws.draw(scores[arcs], uniforms[:, 2 * first : first + stop], roots)
        return heads
