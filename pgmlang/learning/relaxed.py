"""Training and prediction through gradient inference, for models with energies or without.

`ssvm` (Belanger and McCallum 2016) is the hinge [cost(ŷ) + score(ŷ) − score(y)]₊, where ŷ maximises cost + score.
`unrolled` (Domke 2012) is the cost of the point that inference ends at, differentiated through its steps.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from pgmlang.errors import Error, NotFinite
from pgmlang.inference.descent import back_through, descend
from pgmlang.inference.options import GradientOptions, MeanFieldOptions
from pgmlang.inference.relaxation import Relaxation
from pgmlang.ir.arrays import Array
from pgmlang.ir.problem import Grounded
from pgmlang.learning.costs import Cost
from pgmlang.learning.loss import Loss
from pgmlang.learning.options import Ssvm, Unrolled
from pgmlang.learning.solver import Decoded, Decoder
from pgmlang.limits import Budget
from pgmlang.tensor.build import Builder
from pgmlang.tensor.groups import group_of

METHODS = ("gradient", "meanfield")


def _relaxation(data: Grounded, budget: Budget) -> Relaxation:
    budget.require(150.0 * len(data.variables), "gradient inference", remedy="use fewer examples at once")
    groups = [(own.name, group_of(own, budget)) for own in data.potentials if own.shape]
    return Relaxation(data.variables.sizes, data.variables.example_at, groups, data.energies, Builder(budget))


def _steps(decoder: Decoder) -> GradientOptions:
    assert isinstance(decoder.options, GradientOptions | MeanFieldOptions)
    return decoder.options.as_gradient()


class RelaxedLoss(Loss):
    def __init__(self, data: Grounded, options: Ssvm | Unrolled, decoder: Decoder, budget: Budget) -> None:
        self._relaxation, self._steps, self._method = _relaxation(data, budget), _steps(decoder), decoder.method
        self._unrolled, real = isinstance(options, Unrolled), data.variables.real
        loss = options.loss or ("log" if self._unrolled and not len(real) else "squared")
        self._cost = Cost(loss, self._relaxation.space, data.labels, real)

    @property
    def inference(self) -> str:
        return self._method

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        try:
            with np.errstate(all="ignore"):
                self._relaxation.bind(params, seed)
                value = self._end_to_end(bool(wanted)) if self._unrolled else self._hinge(bool(wanted))
        except NotFinite:
            value = math.inf
        if not math.isfinite(value) or not self._relaxation.allows(self._cost.gold):
            return math.inf, {}, multipliers
        return value, self._relaxation.gradients(wanted) if wanted else {}, multipliers

    def release(self) -> None:
        self._relaxation.release()

    def _hinge(self, differentiate: bool) -> float:
        relaxation, gold = self._relaxation, self._cost.gold
        rival = descend(relaxation, self._steps, self._cost.as_bonus()).point
        margins = self._cost(rival)[0] + relaxation.value(rival) - relaxation.value(gold)
        if differentiate:
            relaxation.pull(rival, 1.0 * (margins > 0))
            relaxation.pull(gold, -1.0 * (margins > 0))
        return float(np.maximum(margins, 0).sum())

    def _end_to_end(self, differentiate: bool) -> float:
        found = descend(self._relaxation, self._steps, unrolled=True)
        costs, by_point = self._cost(found.point)
        if differentiate:
            back_through(self._relaxation, self._steps, found, by_point)
        return float(costs.sum())


class RelaxedPredictor:
    """The labels of `data` are evidence."""

    def __init__(self, data: Grounded, budget: Budget) -> None:
        self._relaxation, self._variables, self._allowed = _relaxation(data, budget), data.variables, None
        if (data.labels[data.variables.real] >= 0).any():
            raise Error("a real variable cannot be observed", hint="make it an input")
        if (known := data.labels >= 0).any():
            self._allowed = np.repeat(~known, data.variables.sizes)
            self._allowed[(data.variables.state_at[:-1] + data.labels)[known]] = True

    def __call__(self, params: Mapping[str, Array], decoder: Decoder) -> Decoded:
        self._relaxation.bind(params, allowed=self._allowed)
        found = descend(self._relaxation, _steps(decoder))
        states, probabilities = (
            np.zeros(len(self._variables), np.int64),
            self._relaxation.space.probabilities(found.point),
        )
        return Decoded(states, probabilities, {decoder.method}, np.flatnonzero(~found.converged).tolist())
