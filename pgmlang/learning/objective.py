"""The loss of a data set: log Z, or what a method puts in its place, minus the log-score of the labels.

Where labels are missing, that score is the log Z of the graph that is left once the others are fixed.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from pgmlang.errors import TooLarge
from pgmlang.ir.arrays import Array, offsets
from pgmlang.ir.problem import Grounded, Potential
from pgmlang.learning import options as methods
from pgmlang.learning import trees
from pgmlang.learning.camel import Camel
from pgmlang.learning.exact import Exact
from pgmlang.learning.graph import Graph, Scores, scores_of
from pgmlang.learning.loopy import Loopy
from pgmlang.learning.loss import Loss
from pgmlang.learning.margin import Margin
from pgmlang.learning.normaliser import Normaliser
from pgmlang.learning.sampled import Sampled
from pgmlang.learning.solver import Decoder
from pgmlang.limits import Budget
from pgmlang.tensor.build import Builder
from pgmlang.tensor.groups import Group, conditioned, fixed_at, group_of
from pgmlang.tensor.tape import Tape

_NONE = np.empty(0)


def hidden_graph(data: Grounded, groups: list[Group], builder: Builder) -> Graph:
    """Of the variables that have no label, given those that have."""
    hidden, variables = data.labels < 0, data.variables
    example_at = offsets(hidden)[variables.example_at]
    groups = conditioned(groups, data.labels, builder)
    return Graph(variables.sizes[hidden], example_at, groups, builder, trees.of(data, data.labels))


def _inference(graph: Graph, options: methods.Training, budget: Budget, seed: int, hidden: bool = False) -> Normaliser:
    tables = _of_tables(graph, options, budget, seed, hidden)
    return trees.WithTrees(graph.trees, tables) if graph.trees else tables


def _of_tables(graph: Graph, options: methods.Training, budget: Budget, seed: int, hidden: bool) -> Normaliser:
    options = options if isinstance(options, methods.Likelihood) else methods.Likelihood()
    if options.inference == "exact":
        return Exact(graph, budget)
    with suppress(TooLarge):
        if options.inference == "auto" or not len(graph.table) or (hidden and options.inference == "gibbs"):
            return Exact(graph, budget, frugal=True)
    if options.inference == "gibbs":
        return Sampled(graph, options.sweeps, budget, seed)
    return Loopy(graph, options, seed)


def _given_the_rest(groups: list[Group], labels: Array, builder: Builder) -> list[Group]:
    """Each factor once for each of its variables, with the others at their labels. Their likelihood is Besag's
    pseudolikelihood."""
    arities = ((group, range(len(group.shape))) for group in groups)
    return [
        fixed_at(group, [at for at in scope if at != own], labels, builder) for group, scope in arities for own in scope
    ]


def _log_z_of_network(conditionals: list[Potential], sizes: Array) -> float:
    """A Bayesian network sums to 1, apart from the variables that are nobody's child."""
    orphans = np.ones(len(sizes), bool)
    for own in conditionals:
        orphans[own.scopes[:, -1]] = False
    return float(np.log(sizes[orphans]).sum())


class Objective(Loss):
    def __init__(
        self, data: Grounded, options: methods.Training, decoder: Decoder | None, budget: Budget, seed: int
    ) -> None:
        """`decoder` is for `ssvm`."""
        data = trees.tabled(data, budget)
        builder, variables, potentials = Builder(budget), data.variables, data.potentials
        # The probability of an input sums to 1, and a factor with no variables cancels.
        priors = [own for own in potentials if not own.emission and own.shape]
        prior = [group_of(own, budget) for own in priors]
        emissions = [group_of(own, budget) for own in potentials if own.emission]
        if isinstance(options, methods.Pseudolikelihood):
            prior = _given_the_rest(prior, data.labels, builder)
        self._log_z, labels = 0.0, data.labels
        if all(own.conditional for own in priors) and isinstance(options, methods.Likelihood) and not data.special:
            self._log_z, free = _log_z_of_network(priors, variables.sizes), Graph(_NONE, np.zeros(1, int), [], builder)
            self._labelled = free.labelled(labels[:0])
        else:
            free = Graph(variables.sizes, variables.example_at, prior, builder, trees.of(data))
            self._labelled = free.labelled(labels)
            prior = [group.take(np.flatnonzero((labels[group.scopes] < 0).any(axis=1))) for group in prior]
        clamped = hidden_graph(data, prior + emissions, builder)
        self._clamped = _inference(clamped, options, budget, seed, hidden=True)
        if decoder:
            self.normaliser = Margin(free, labels, decoder, budget)
        elif isinstance(options, methods.Camel | methods.Piecewise):
            self.normaliser = Camel(free, getattr(options, "entropy", None), data.labels, budget)
        else:
            self.normaliser = _inference(free, options, budget, seed)
        self.tape = Tape([*free.roots, *clamped.roots])
        self._shared, self._budget = free.shared, budget
        self._surplus: Scores | None = None  # the marginals of the last call, less the labels

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        self._surplus = None
        values = self.tape.forward(params, seed)
        scores, hidden = scores_of(values[:3]), scores_of(values[3:])
        if not (scores.valid and hidden.valid):
            return math.inf, {}, multipliers
        scores, hidden = self.normaliser.takes(scores, self._budget), self._clamped.takes(hidden, self._budget)
        (free, slope), (clamped, _) = self.normaliser(scores, multipliers), self._clamped(hidden, _NONE)
        states, entries, counts = self._labelled
        labelled = float(scores.unary[states].sum() + (scores.tables[entries] * counts).sum())
        loss = self._log_z + free.constant - labelled - clamped.constant
        if not math.isfinite(loss):
            return math.inf, {}, multipliers
        free.unary[states] -= 1.0
        free.tables[entries] -= counts
        self._surplus = free
        gradients = [free.unary, free.tables, np.array(1.0), -clamped.unary, -clamped.tables, np.array(-1.0)]
        return float(loss), self.tape.backward([gradient[None] for gradient in gradients], wanted), slope

    def curvature(self, wanted: set[str]) -> dict[str, Array] | None:
        """A rough diagonal of the Hessian at the last call, from each state's variance. None for a Bayesian network."""
        free, self._surplus, (states, entries, counts) = self._surplus, None, self._labelled
        if free is None or not len(free.unary):
            return None
        free.unary[states] += 1.0
        free.tables[entries] += counts
        for marginals in (free.unary, free.tables[self._shared :]):  # a shared table's sums will do as they are
            marginals *= 1 - marginals
        return self.tape.backward([free.unary[None], free.tables[None], None, None, None, None], wanted, squared=True)

    def release(self) -> None:
        self._surplus = None
        self.tape.release()

    def accept(self) -> None:
        self.normaliser.accept()
        self._clamped.accept()

    def recover(self) -> bool:
        return any([self.normaliser.recover(), self._clamped.recover()])

    @property
    def inference(self) -> str:
        return self.normaliser.inference if self.normaliser.inference != "exact" else self._clamped.inference

    @property
    def converged(self) -> bool:
        return self.normaliser.converged and self._clamped.converged

    def report(self) -> dict[str, object]:
        return {**self._clamped.report(), **self.normaliser.report()}
