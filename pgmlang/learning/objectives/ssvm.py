"""`ssvm` on a factor graph (Tsochantaridis et al. 2005): in place of log Z stands the best score plus Hamming cost."""

from __future__ import annotations

import numpy as np

from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array
from pgmlang.graph.structure import Scores, Structure
from pgmlang.inference.batch import BatchSolver
from pgmlang.inference.solver import Task
from pgmlang.learning.decoding import Decoder
from pgmlang.learning.objectives.normaliser import Normaliser


class Margin(Normaliser):
    """The score of the loss-augmented MAP assignment, with its statistics as the subgradient."""

    def __init__(self, structure: Structure, labels: Array, decoder: Decoder, budget: Budget) -> None:
        self._structure, self._labels = structure, labels
        self._solver = BatchSolver(
            Task("map", structure, decoder.options, budget, backend=decoder.backend), decoder.method
        )

    def __call__(self, scores: Scores, multipliers: Array) -> tuple[Scores, Array]:
        structure, labels, unary = self._structure, self._labels, scores.unary + 1.0
        unary[structure.state_at[:-1] + labels] -= 1.0
        augmented = scores._replace(unary=unary)
        solution = self._solver.solve(augmented)
        assert solution.states is not None
        self.inference = min(solution.methods, default=self.inference)
        # An approximate search may do worse than the labels themselves, and the hinge is then zero.
        rivals, gold = (structure.score_by_example(augmented, states) for states in (solution.states, labels))
        states = np.where(np.repeat(rivals > gold, np.diff(structure.example_at)), solution.states, labels)
        by_unary, by_tables, by_special = (np.zeros(len(part)) for part in scores[:3])
        places, entries, counts = structure.statistics(states)
        by_unary[places], by_tables[entries] = 1.0, counts
        for group in (group for group in structure.special if group.learned):
            group.add_gradients(group.with_scores(scores.special).score_gradients(states[group.scope]), by_special)
        return Scores(by_unary, by_tables, by_special, float(np.maximum(rivals, gold).sum())), multipliers
