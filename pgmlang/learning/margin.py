"""`ssvm` on a factor graph (Tsochantaridis et al. 2005): in place of log Z stands the best score plus Hamming cost."""

from __future__ import annotations

import numpy as np

from pgmlang.ir.arrays import Array
from pgmlang.learning.graph import Graph, Scores
from pgmlang.learning.normaliser import Normaliser
from pgmlang.learning.solver import Decoder, Solver
from pgmlang.limits import Budget


class Margin(Normaliser):
    def __init__(self, graph: Graph, labels: Array, decoder: Decoder, budget: Budget) -> None:
        self._graph, self._labels, self._decoder = graph, labels, decoder
        self._solve = Solver(graph, budget, lambda _: None)

    def __call__(self, scores: Scores, multipliers: Array) -> tuple[Scores, Array]:
        graph, unary = self._graph, scores.unary + 1.0
        unary[graph.skeleton.state_at[:-1] + self._labels] -= 1.0
        augmented = scores._replace(unary=unary)
        found = self._solve(augmented, self._decoder)
        self.inference = min(found.methods, default=self.inference)
        # An approximate search may do worse than the labels themselves, and the hinge is then zero.
        rivals, own = graph.score_by_example(augmented, found.states), graph.score_by_example(augmented, self._labels)
        states, entries, counts = graph.labelled(
            np.where(np.repeat(rivals > own, np.diff(graph.example_at)), found.states, self._labels)
        )
        picked = Scores(np.zeros(len(unary)), np.zeros(len(scores.tables)), float(np.maximum(rivals, own).sum()))
        picked.unary[states], picked.tables[entries] = 1.0, counts
        return picked, multipliers
