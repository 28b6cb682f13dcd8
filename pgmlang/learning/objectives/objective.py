"""The loss of a data set: log Z, or what a method puts in its place, minus the log-score of the labels.

Where labels are missing, that score is the log Z of the graph that is left once the others are fixed.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from pgmlang.autodiff.build import Builder
from pgmlang.autodiff.reverse_mode import Tape
from pgmlang.base.limits import Budget
from pgmlang.factors.table.learned import group_of
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import Grounded
from pgmlang.graph.structure import Scores
from pgmlang.learning import options as methods
from pgmlang.learning.decoding import Decoder
from pgmlang.learning.objectives.camel import Camel
from pgmlang.learning.objectives.likelihood import Conditionals, LogPartition, given_the_rest
from pgmlang.learning.objectives.loss import Loss
from pgmlang.learning.objectives.score_function import ScoreFunction, given_labels
from pgmlang.learning.objectives.ssvm import Margin

_NONE = np.empty(0)


def _log_z_of_network(data: Grounded) -> float | None:
    """Return log Z of a Bayesian network, to which only variables with no `prob` add; or else None."""
    tables = [potential for potential in data.potentials if potential.shape and not potential.emission]
    special = [group for group in data.special if not group.emission]
    if not all(potential.conditional for potential in tables) or not all(group.conditional for group in special):
        return None
    orphans = np.ones(len(data.variables), bool)
    for children in (*(p.scopes[:, -1] for p in tables), *(g.scope[g.scope_at[1:] - 1] for g in special)):
        orphans[children] = False
    return float(np.log(data.variables.sizes[orphans]).sum())


class Objective(Loss):
    """The loss on two graphs: the *free* one of all the variables, and the *clamped* one that the labels leave."""

    def __init__(
        self,
        data: Grounded,
        options: methods.Training,
        decoder: Decoder | None,
        budget: Budget,
        seed: int,
        backend: str = "cpu",
    ) -> None:
        """`decoder` is for `ssvm`."""
        builder, variables, labels, special = Builder(budget), data.variables, data.labels, data.special
        # The probability of an input sums to 1, and a factor with no variables cancels.
        groups = [group_of(p, budget) for p in data.potentials if p.shape and not p.emission]
        emissions = [group_of(potential, budget) for potential in data.potentials if potential.emission]
        if pseudo := isinstance(options, methods.Pseudolikelihood):
            groups, special = given_the_rest(groups, labels, builder), tuple(g for g in special if g.emission)
        self._log_z = _log_z_of_network(data) if isinstance(options, methods.Likelihood) else None
        if self._log_z is None:
            free_special = [group for group in data.special if not group.emission]
            self._free = ScoreFunction(variables.sizes, variables.example_at, groups, builder, free_special)
            self._labelled = self._free.structure.statistics(labels)
            groups = [group.take(np.flatnonzero((labels[group.scopes] < 0).any(axis=1))) for group in groups]
        else:
            self._free = ScoreFunction(labels[:0], np.zeros(1, int), [], builder)
            self._labelled = self._free.structure.statistics(labels[:0])
        self._clamped = given_labels(data, groups + emissions, special, builder)[0]
        settings = options if isinstance(options, methods.Likelihood) else methods.Likelihood()
        free, inference = self._free.structure, settings.inference
        log_partition = partial(LogPartition, options=settings, budget=budget, seed=seed, backend=backend)
        self._hidden = log_partition(self._clamped.structure, inference.replace("gibbs", "auto"))
        if inference == "gibbs" and self._hidden.inference != "exact":
            self._hidden = log_partition(self._clamped.structure, inference)
        if decoder:
            self.normaliser = Margin(free, labels, replace(decoder, backend=backend), budget)
        elif isinstance(options, methods.Camel | methods.Piecewise):
            self.normaliser = Camel(free, getattr(options, "entropy", None), labels, budget)
        elif pseudo:
            self.normaliser = Conditionals(free, labels)
        else:
            inference = inference if free.groups or free.special else "auto"
            self.normaliser = log_partition(free, inference)
        self.tape = Tape([*self._free.roots, *self._clamped.roots])
        self._surplus: Scores | None = None  # the marginals of the last call, less the labels

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        self._surplus = None
        values = self.tape.forward(params, seed)
        scores, hidden = self._free.scores(values[:4]), self._clamped.scores(values[4:])
        if not (scores.valid and hidden.valid):
            return math.inf, {}, multipliers
        (free, slope), (clamped, _) = self.normaliser(scores, multipliers), self._hidden(hidden, _NONE)
        states, entries, counts = self._labelled
        labelled = float(scores.unary[states].sum() + (scores.tables[entries] * counts).sum())
        loss = (self._log_z or 0.0) + free.constant - labelled - clamped.constant
        if not math.isfinite(loss):
            return math.inf, {}, multipliers
        free.unary[states] -= 1.0
        free.tables[entries] -= counts
        self._surplus = free
        gradients = self._free.root_gradients(scores, free)
        gradients += [-gradient for gradient in self._clamped.root_gradients(hidden, clamped)]
        return float(loss), self.tape.backward(gradients, wanted), slope

    def curvature(self, wanted: set[str]) -> dict[str, Array] | None:
        """Return a rough diagonal of the Hessian from each state's variance, or None for a Bayesian network."""
        free, self._surplus, (states, entries, counts) = self._surplus, None, self._labelled
        if free is None or not len(free.unary):
            return None
        free.unary[states] += 1.0
        free.tables[entries] += counts
        for marginals in (free.unary, free.tables[self._free.structure.shared :]):  # a shared table's sums will do
            marginals *= 1 - marginals
        variances = [free.unary[None], free.tables[None], np.abs(free.special)[None]]
        return self.tape.backward([*variances, *[None] * 5], wanted, squared=True)

    def release(self) -> None:
        self._surplus = None
        self.tape.release()

    def accept(self) -> None:
        self.normaliser.accept()
        self._hidden.accept()

    def recover(self) -> bool:
        return any([self.normaliser.recover(), self._hidden.recover()])

    @property
    def inference(self) -> str:
        return self.normaliser.inference if self.normaliser.inference != "exact" else self._hidden.inference

    @property
    def converged(self) -> bool:
        return self.normaliser.converged and self._hidden.converged

    def report(self) -> dict[str, object]:
        return {**self._hidden.report(), **self.normaliser.report()}
