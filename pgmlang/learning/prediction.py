"""Labels a data set whose model has factors alone."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pgmlang.errors import NotFinite
from pgmlang.ir.arrays import Array, ranges
from pgmlang.ir.examples import Examples
from pgmlang.ir.problem import Grounded
from pgmlang.learning import faults, trees
from pgmlang.learning.graph import scores_of
from pgmlang.learning.objective import hidden_graph
from pgmlang.learning.solver import Decoded, Decoder, Solver
from pgmlang.limits import Budget
from pgmlang.tensor.build import Builder
from pgmlang.tensor.groups import group_of
from pgmlang.tensor.tape import Tape


class Predictor:
    """The labels of `data` are evidence."""

    def __init__(self, data: Grounded, examples: Examples, budget: Budget) -> None:
        trees.check_labels(data, examples)
        data = trees.tabled(data, budget, data.labels)
        self._data, self._examples, self._budget = data, examples, budget
        groups = [group_of(own, budget) for own in data.potentials if own.shape or own.emission]
        self._graph = hidden_graph(data, groups, Builder(budget))
        self._tape, self._solve = Tape(self._graph.roots), Solver(self._graph, budget, examples.place)

    def __call__(self, params: Mapping[str, Array], decoder: Decoder) -> Decoded:
        scores = scores_of(self._tape.forward(params))
        if not (scores.valid and scores.constant > -np.inf):
            faults.check_scores(self._data, params, self._budget, self._examples)
            raise NotFinite("the scores are too large to add up")
        found, labels, variables = self._solve(scores, decoder), self._data.labels, self._data.variables
        if (hidden := labels < 0).all():
            return found
        states, starts = labels.copy(), variables.state_at[:-1]
        states[hidden] = found.states
        if found.probabilities is not None:
            probabilities = np.zeros(variables.state_at[-1])
            probabilities[starts + states] = 1.0
            probabilities[ranges(starts[hidden], variables.sizes[hidden])] = found.probabilities
            found.probabilities = probabilities
        found.states = states
        return found
