"""Stochastic maximum likelihood (Younes 1989; Tieleman 2008): the model's marginals come from persistent Gibbs chains.

Each example has a chain, which takes a few more sweeps at every visit. The gradient is noisy, and unbiased as far as
the chains keep up with the weights. In place of log Z stands the chain's score plus the entropy of each variable given
the others, which on average is a lower bound.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np

from pgmlang.backends.cpu import constraints, counter
from pgmlang.backends.cpu.adjacency import adjacency, breadth_first
from pgmlang.backends.cpu.blocks import blocks
from pgmlang.backends.cpu.chains import Chains
from pgmlang.backends.cpu.entries import entries_at, strides
from pgmlang.errors import NotFound
from pgmlang.ir.arrays import Array
from pgmlang.ir.flat import Flat
from pgmlang.learning.graph import Graph, Scores
from pgmlang.learning.loss import Loss
from pgmlang.learning.normaliser import Normaliser
from pgmlang.limits import Budget

_BURN = 50  # sweeps ahead of the first visit


def _advance(chains: Chains, sweeps: int) -> None:
    for done in range(0, sweeps, chains.at_once):
        chains.advance(np.zeros(min(chains.at_once, sweeps - done), bool))


class Sampled(Normaliser):
    inference = "gibbs"
    converged = False  # one draw cannot tell

    def __init__(self, graph: Graph, sweeps: int, budget: Budget, seed: int) -> None:
        self.graph, self._sweeps, self._budget, self._random = graph, sweeps, budget, np.random.default_rng(seed)
        self._stride = strides(graph.skeleton)
        self._chains: Chains | None = None

    def _started(self, flat: Flat) -> Chains | None:
        """None if no assignment is possible. The blocks are those that suit the first weights."""
        links, random, states = adjacency(flat), self._random, self._random.integers(flat.sizes)
        if min(flat.tables.min(initial=0.0), flat.unary.min(initial=0.0)) == -np.inf:
            order = breadth_first(flat, links, np.arange(len(states)))
            outcome = constraints.search(flat, links, order, random.random(len(flat.unary)), states)
            if outcome == constraints.GAVE_UP:
                raise NotFound("'gibbs' found no assignment to start from that meets all the constraints")
            if outcome == constraints.IMPOSSIBLE or flat.unary[flat.state_at[:-1] + states].min() == -np.inf:
                return None
        plan = blocks(flat, links, None, random, self._budget)
        chains = Chains(flat, links, plan, states[None], counter.keys(random, 1), states[:0])
        _advance(chains, _BURN)
        return chains

    def __call__(self, scores: Scores, multipliers: Array) -> tuple[Scores, Array]:
        flat = self.graph.skeleton._replace(unary=scores.unary, tables=scores.tables)
        self._chains = chains = self._chains or self._started(flat)
        if chains is None:
            return Scores(np.zeros(len(flat.unary)), np.zeros(len(flat.tables)), -np.inf), multipliers
        chains.rescore(flat)
        _advance(chains, self._sweeps - 1)
        chains.tally[:] = 0.0
        _advance(chains, 1)
        states, marginals = chains.states[0], chains.tally[0].copy()
        entries, possible = entries_at(flat, self._stride, states), marginals[marginals > 0]
        score = flat.unary[flat.state_at[:-1] + states].sum() + flat.tables[entries].sum() + scores.constant
        counts = np.bincount(entries, minlength=len(flat.tables)).astype(float)
        return Scores(marginals, counts, float(score - possible @ np.log(possible))), multipliers


def pool(losses: Iterable[Loss]) -> None:
    """For a model without inputs: batches with the same graph share their chains, which then do not lag by an epoch."""
    first: dict[bytes, Sampled] = {}
    for loss in losses:
        if isinstance(own := loss.normaliser, Sampled):
            flat = own.graph.skeleton
            shape = hashlib.sha256(b"|".join(part.tobytes() for part in flat)).digest()
            loss.normaliser = first.setdefault(shape, own)
