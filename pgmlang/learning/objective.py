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
from pgmlang.learning.camel import Camel
from pgmlang.learning.exact import Exact
from pgmlang.learning.graph import Graph, Scores
from pgmlang.learning.groups import Group, conditioned, fixed_at, group_of
from pgmlang.learning.loopy import Loopy
from pgmlang.learning.normaliser import Normaliser
from pgmlang.limits import Budget
from pgmlang.tensor.build import Builder
from pgmlang.tensor.tape import Tape

_NONE = np.empty(0)


def terms_in_use(data: Grounded, options: methods.Training) -> list[Potential]:
    """`use` chooses among the `factor` lines. A `prob` or a `require` has no name, and always holds."""
    return [own for own in data.potentials if options.use is None or own.name in options.use or not own.optional]


def hidden_graph(data: Grounded, groups: list[Group], builder: Builder) -> Graph:
    """Of the variables that have no label, given those that have."""
    hidden, variables = data.labels < 0, data.variables
    example_at = offsets(hidden)[variables.example_at]
    return Graph(variables.sizes[hidden], example_at, conditioned(groups, data.labels, builder), builder)


def _inference(graph: Graph, options: methods.Training, budget: Budget, seed: int) -> Normaliser:
    options = options if isinstance(options, methods.Likelihood) else methods.Likelihood()
    if options.inference == "exact":
        return Exact(graph, budget)
    with suppress(TooLarge):
        if options.inference == "auto" or not len(graph.table):
            return Exact(graph, budget, frugal=True)
    return Loopy(graph, options, seed)


def _given_the_rest(groups: list[Group], labels: Array, builder: Builder) -> list[Group]:
    """Each factor once for each of its variables, with the others at their labels. Their likelihood is Besag's
    pseudolikelihood."""
    arities = ((group, range(len(group.shape))) for group in groups)
    return [
        fixed_at(group, [at for at in scope if at != own], labels, builder) for group, scope in arities for own in scope
    ]


class Objective:
    """Without the regulariser."""

    def __init__(self, data: Grounded, options: methods.Training, budget: Budget, seed: int) -> None:
        builder, variables, potentials = Builder(budget), data.variables, terms_in_use(data, options)
        priors = [
            own for own in potentials if not own.emission and own.shape
        ]  # emissions sum to 1, and constants cancel
        prior = [group_of(own, budget) for own in priors]
        emissions = [group_of(own, budget) for own in potentials if own.emission]
        if isinstance(options, methods.Pseudolikelihood):
            prior = _given_the_rest(prior, data.labels, builder)
        self._log_z = 0.0
        if (
            all(own.conditional for own in priors) and type(options) is methods.Likelihood
        ):  # a Bayesian network has Z = 1
            orphans = np.ones(len(variables), bool)
            for own in priors:
                orphans[own.scopes[:, -1]] = False
            self._log_z, free = (
                float(np.log(variables.sizes[orphans]).sum()),
                Graph(_NONE, np.zeros(1, int), [], builder),
            )
        else:
            free = Graph(variables.sizes, variables.example_at, prior, builder)
        clamped = hidden_graph(data, prior + emissions, builder)
        self._clamped = _inference(clamped, options, budget, seed)
        self.normaliser: Normaliser
        if isinstance(options, methods.Camel | methods.Piecewise):
            self.normaliser = Camel(free, getattr(options, "entropy", None), data.labels, budget)
        else:
            self.normaliser = _inference(free, options, budget, seed)
        self.tape = Tape([*free.roots, *clamped.roots])
        self._shared = free.shared, clamped.shared
        self._marginals: tuple[Scores, Scores] | None = None

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        """The loss, its gradient by the `wanted` parameters that it reads (flat), and that by the multipliers.

        Where the scores are not numbers, or rule the labels out, the loss is infinite. With a `seed`, dropout is on.
        """
        self._marginals = None
        values = [np.require(value[0], float, ["C", "W"]) for value in self.tape.forward(params, seed)]
        if not all(value.max(initial=0.0) < np.inf for value in values):
            return math.inf, {}, multipliers
        free, slope = self.normaliser(Scores(values[0], values[1], float(values[2].sum())), multipliers)
        clamped, _ = self._clamped(Scores(values[3], values[4], float(values[5].sum())), _NONE)
        loss = self._log_z + free.constant - clamped.constant
        if not math.isfinite(loss):
            return math.inf, {}, multipliers
        self._marginals = free, clamped
        gradients = [free.unary, free.tables, np.array(1.0), -clamped.unary, -clamped.tables, np.array(-1.0)]
        return loss, self.tape.backward([gradient[None] for gradient in gradients], wanted), slope

    def curvature(self, wanted: set[str]) -> dict[str, Array] | None:
        """A rough diagonal of the Hessian at the last call, from the variance of each state. None for a network."""
        assert self._marginals is not None
        free, shared = self._marginals[0], self._shared[0]
        if not len(free.unary):
            return None
        tables = free.tables * (1 - free.tables)
        tables[:shared] = free.tables[:shared]
        variances = [(free.unary * (1 - free.unary))[None], tables[None], None, None, None, None]
        return self.tape.backward(variances, wanted, squared=True)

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
