"""The factors of `require tree(head)`. The state of a word is the position of its head, and a root is its own head."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pgmlang.base.errors import TooLarge
from pgmlang.base.limits import Budget
from pgmlang.factors.dependency_tree import edmonds, eisner, matrix_tree, sampling, wilson
from pgmlang.factors.dependency_tree.arcs import Sentences
from pgmlang.graph.arrays import Array, equal_rows, offsets, ranges
from pgmlang.graph.special import SpecialGroup
from pgmlang.kernels.runtime import parallel

_MOST_WORDS = 2000  # for the algorithms that take n³ steps: minutes, if they must be taken in logs
_STEPS_PER_ARC = 20  # apart from the innermost loops
_LEAST_MARGINAL = 1e-300  # one that underflows must not become a proof that the arc is impossible
_SHARPNESS = 5.0  # of the sums that stand in for max-product's messages


@dataclass(frozen=True, eq=False)
class DependencyTrees(SpecialGroup):
    """A factor for each sentence of n ≥ 1 words, whose variables have n states. No variable is in two trees.

    Sums come from the matrix-tree theorem, or for projective trees from inside-outside, in O(n³). The best tree comes
    from Chu-Liu/Edmonds in O(n²), or from Eisner's chart in O(n³).
    """

    kind = "tree"
    prefers_tables = False
    projective: bool
    single_root: bool

    def scores(self, states: Array) -> Array:
        scores = np.empty((*states.shape[:-1], self.count))
        for sentences in equal_rows(self.arities[:, None]):
            heads = states[..., self.scope_at[sentences, None] + np.arange(self.arities[sentences[0]])]
            scores[..., sentences] = self._score(heads)
        return scores

    def _score(self, heads: Array) -> Array:
        """Return 0 where heads [..., n] form a tree of this kind, and −∞ elsewhere."""
        broken = _rootless(heads).any(axis=-1)
        if self.single_root:
            broken |= _roots(heads).sum(axis=-1) > 1
        if self.projective:
            broken |= _crossed(heads).any(axis=-1)
        return np.where(broken, -np.inf, 0.0)

    def score_range(self) -> tuple[float, float]:
        return 0.0, 0.0

    def table_count(self) -> int:
        return 1

    def tabulate(self, shape: tuple[int, ...]) -> Array:
        table, heads = np.empty(shape), np.indices((1, *shape[1:]), np.int8)
        for first in range(shape[0]):  # a slice at a time, to spare memory
            heads[0] = first
            table[first] = self._score(np.moveaxis(heads, 0, -1))[0]
        return table[None]

    def check(self, maximise: bool, budget: Budget) -> None:
        if (longest := self.arities.max(initial=0)) > _MOST_WORDS and (self.projective or not maximise):
            cause = f"'{self.name}' has {longest:,} words; its time grows as their cube, and the limit is "
            hint = "split the text into sentences; only 'map' with projective=false takes any length"
            raise TooLarge(f"{cause}{_MOST_WORDS:,}", self.site.span, hint)
        budget.require(80.0 * self.state_at[-1], "inference on trees")

    def work(self) -> float:
        return float((self.arities**2.0 * (_STEPS_PER_ARC + self.arities)).sum())

    @property
    def _sentences(self) -> Sentences:
        return Sentences(self.scope_at, self.state_at, np.full(self.count, self.single_root))

    def _in_parallel(self, sentences: Array, cubic: bool, work: Callable[[Array, int, float], None]) -> None:
        """Calls `work(some sentences, their most nodes, the steps of all)` on all cores."""
        lengths = self.arities[sentences]
        ends = offsets(lengths**2 * (_STEPS_PER_ARC + cubic * lengths))
        steps = float(ends[-1])
        bounds = parallel.balanced(ends, 8 * parallel.threads_for(steps))
        parts = [part for part in np.split(sentences, bounds[1:-1]) if len(part)]
        parallel.share(lambda at: work(parts[at], int(self.arities[parts[at]].max()) + 1, steps), len(parts), steps)

    def expectations(self, incoming: Array) -> tuple[Array, Array, dict[str, Array]]:
        marginals, log_z = np.zeros(len(incoming)), np.empty(self.count)

        def work(sentences: Array, size: int, steps: float) -> None:
            run = (eisner if self.projective else matrix_tree).expectations.sized(steps)
            run(self._sentences, sentences, incoming, log_z, marginals, np.empty((3, (1 + self.projective) * size**2)))

        self._in_parallel(np.arange(self.count), True, work)
        return marginals, log_z, {}

    def messages(self, incoming: Array, maximise: bool) -> tuple[Array, Array]:
        """No quick algorithm gives the max-marginals of trees, so max-product gets sums at a low temperature."""
        sharpness = _SHARPNESS if maximise else 1.0
        marginals, log_z, _ = self.expectations(sharpness * incoming)
        possible = (incoming > -np.inf) & np.repeat((log_z > -np.inf)[self.factor_of_edge], self.sizes)
        beliefs = np.log(np.maximum(marginals, _LEAST_MARGINAL)) / sharpness
        return np.subtract(beliefs, incoming, out=np.full(len(beliefs), -np.inf), where=possible), log_z / sharpness

    def choose(self, incoming: Array, states: Array, factors: Array, random: np.random.Generator | None) -> None:
        if ((given := states[0, self.scope]) >= 0).any():
            known = np.repeat(given >= 0, self.sizes)
            incoming[known] = self.evidence(given)[known]
        heads, possible = np.zeros((len(states), len(self.scope)), np.int64), np.zeros(self.count, bool)
        uniforms = random.random((len(states), 2 * len(self.scope))) if random and self.projective else np.empty((0, 0))

        def by_chart(sentences: Array, size: int, steps: float) -> None:
            room, spans = np.empty((2, 2 * size * size)), np.empty((2 * size, 3), np.int64)
            run = eisner.assign.sized(steps + _STEPS_PER_ARC * heads.size)
            run(self._sentences, sentences, incoming, possible, heads, uniforms, room, spans)

        def by_contraction(sentences: Array, size: int, steps: float) -> None:
            scratch = np.empty(2 * size * size), np.empty(2 * size * size, np.int32), np.empty((3, 2 * size), np.int64)
            edmonds.best.sized(steps)(self._sentences, sentences, incoming, possible, heads[0], *scratch)

        if random and not self.projective:
            self._draw(incoming, factors, random, heads, possible)
        else:
            self._in_parallel(factors, self.projective, by_chart if self.projective else by_contraction)
        words = ranges(self.scope_at[:-1][possible], self.arities[possible])
        states[:, self.scope[words]] = heads[:, words]

    def _draw(
        self, incoming: Array, sentences: Array, random: np.random.Generator, heads: Array, possible: Array
    ) -> None:
        """Draw trees that need not be projective. A single root is drawn first, from its marginal."""
        marginals, log_z, _ = self.expectations(incoming)
        possible[sentences] = log_z[sentences] > -np.inf
        roots, totals = np.full((len(heads), self.count), -1), np.empty(len(incoming))
        sentences = np.flatnonzero(possible)
        for alike in (sentences[rows] for rows in equal_rows(self.arities[sentences, None])):
            words = np.arange(self.arities[alike[0]])
            arcs = self.state_at[self.scope_at[alike, None] + words][..., None] + words  # [sentences, words, heads]
            scores = incoming[arcs]
            if self.single_root:
                chances = marginals[arcs[:, words, words]].cumsum(axis=1)
                levels = (1 - random.random((len(heads), len(alike), 1))) * chances[:, -1:]
                roots[:, alike], scores[:, words, words] = (chances < levels).sum(axis=2), -np.inf
            peaks = scores.max(axis=2, keepdims=True)
            totals[arcs] = np.exp(scores - np.where(peaks > -np.inf, peaks, 0.0)).cumsum(axis=2)
        key, attached = int(random.integers(2**62)), np.empty(self.arities.max(initial=0), bool)
        run = wilson.draw.sized(20 * _STEPS_PER_ARC * heads.size)
        run(self.scope_at, self.state_at, sentences, totals, roots, key, heads, attached)
        stuck = heads[:, self.scope_at[:-1]] < 0
        for sentence in np.flatnonzero(stuck.any(axis=0)):
            (first, stop), rows = self.scope_at[sentence : sentence + 2], np.flatnonzero(stuck[:, sentence])
            scores = incoming[self.state_at[first] : self.state_at[stop]].reshape(stop - first, -1)
            uniforms = random.random((len(rows), stop - first))
            heads[rows, first:stop] = sampling.draw(
                scores, uniforms, roots[rows, sentence] if self.single_root else None
            )

    def explain(self, states: Array) -> tuple[int, str, str]:
        known, advice = states >= 0, "correct these heads, or mark them as missing (_ in CoNLL-U, None in Python)"
        heads = np.where(known, states, np.arange(len(states)))
        if (lost := _rootless(heads)).any():
            return int(lost.argmax()), "from {} the heads lead into a cycle, and never to a root", advice
        if self.single_root and len(roots := np.flatnonzero(_roots(heads) & known)) > 1:
            return int(roots[1]), "{} is a second root", f"write single_root=false, {advice}"
        advice = f"write projective=false, {advice}"
        if known.all():
            cause = "the arc of {} crosses another or passes over a root, so the tree is not projective"
            return int(_crossed(heads).argmax()), cause, advice
        return int(known.argmax()), "no projective tree has {} and the other heads given", advice

    def describe(self) -> str:
        return "projective " * self.projective + "tree" + " with a single root" * self.single_root


# Each of these takes heads [..., n], and marks words.


def _roots(heads: Array) -> Array:
    return heads == np.arange(heads.shape[-1])


def _rootless(heads: Array) -> Array:
    """Mark the words whose heads lead into a cycle. Each round doubles the number of steps taken."""
    ancestors = heads
    for _ in range(heads.shape[-1].bit_length()):
        ancestors = np.take_along_axis(ancestors, ancestors, axis=-1)
    return ~np.take_along_axis(_roots(heads), ancestors, axis=-1)


def _crossed(heads: Array) -> Array:
    """Mark the words whose arc passes over a root, or over a word whose head lies beyond the arc's ends."""
    words = np.arange(heads.shape[-1], dtype=heads.dtype)
    left, right, crossed = np.minimum(heads, words), np.maximum(heads, words), np.zeros(heads.shape, bool)
    for word in range(len(words)):
        head = heads[..., word, None]
        crossed |= (left < word) & (word < right) & ((head < left) | (head > right) | (head == word))
    return crossed
