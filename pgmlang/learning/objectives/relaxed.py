"""Training and prediction through gradient inference, for models with energies or without.

`ssvm` (Belanger and McCallum 2016) is the hinge [cost(ŷ) + score(ŷ) − score(y)]₊, where ŷ maximises cost + score.
`unrolled` (Domke 2012) is the cost of the point that inference ends at, differentiated through its steps.
A missing label has no cost. In `ssvm`, y has the best values for those that are missing (Yu and Joachims 2009).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from pgmlang.autodiff.build import Builder
from pgmlang.base.errors import Error, NotFinite
from pgmlang.base.limits import Budget
from pgmlang.factors.potentials import tabulated
from pgmlang.factors.table.label_scores import unary_slopes
from pgmlang.factors.table.learned import group_across, group_of
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import Grounded
from pgmlang.inference.options import GradientOptions, MeanFieldOptions
from pgmlang.inference.relaxed.descent import back_through, descend
from pgmlang.inference.relaxed.gradient import states_of
from pgmlang.inference.relaxed.relaxation import Relaxation
from pgmlang.kernels import beside
from pgmlang.learning.decoding import Decoded, Decoder
from pgmlang.learning.objectives.costs import Cost
from pgmlang.learning.objectives.logistic import Truths
from pgmlang.learning.objectives.loss import Loss, as_single, in_single
from pgmlang.learning.options import Ssvm, Unrolled

_TIGHT = 1e-5  # a smaller tolerance is lost in the rounding of float32


def relaxation_of(data: Grounded, slopes: ex.Expr | None, budget: Budget) -> Relaxation:
    """Return the relaxed score of a data set. `slopes` may stand in place of its factors on one variable."""
    data = tabulated(data, budget, "gradient inference")
    variables = data.variables
    budget.require(150.0 * len(variables), "gradient inference", remedy="use fewer examples at once")
    examples, potentials = len(variables.example_at) - 1, data.potentials
    groups = [] if slopes else [(p.name, group_of(p, budget)) for p in potentials if len(p.shape) == 1]
    groups += [(p.name, group_across(p, examples, budget)) for p in potentials if len(p.shape) > 1]
    sizes = np.broadcast_to(np.int32(2), len(variables)) if slopes else variables.sizes
    return Relaxation(sizes, variables.example_at, groups, data.energies, Builder(budget), slopes)


def _steps(decoder: Decoder) -> GradientOptions:
    assert isinstance(decoder.options, GradientOptions | MeanFieldOptions)
    return decoder.options.as_gradient()


class RelaxedLoss(Loss):
    def __init__(self, data: Grounded, options: Ssvm | Unrolled, decoder: Decoder, budget: Budget) -> None:
        self._relaxation = relaxation_of(data, unary_slopes(data, budget), budget)
        self._steps, self._method, self.single = _steps(decoder), decoder.method, self._relaxation.single
        self._unrolled, real = isinstance(options, Unrolled), data.variables.real
        loss = options.loss or ("log" if self._unrolled and not len(real) else "squared")
        self._cost = Cost(loss, self._relaxation.space, data.labels, real, options.listed)

    @property
    def inference(self) -> str:
        return self._method

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        try:
            losses, gradients = self.by_example(params, seed)
            if math.isfinite(value := float(losses.sum())):
                return value, gradients(np.ones(len(losses)), wanted) if wanted else {}, multipliers
        except NotFinite:
            pass
        return math.inf, {}, multipliers

    def by_example(
        self, params: Mapping[str, Array], seed: int | None = None
    ) -> tuple[Array, Callable[[Array, set[str]], dict[str, Array]]]:
        """Return each example's loss, and a function from weights, [examples], to the weighted sum's gradients."""
        with np.errstate(all="ignore"):
            self._relaxation.bind(params, seed)
            losses, pull = self._end_to_end() if self._unrolled else self._hinge()

        def gradients(weights: Array, wanted: set[str]) -> dict[str, Array]:
            with np.errstate(all="ignore"):
                pull(weights)
            return self._relaxation.gradients(wanted)

        return losses if self._relaxation.allows(self._cost.gold, self._cost.known) else losses + math.inf, gradients

    def release(self) -> None:
        self._relaxation.release()

    def _hinge(self) -> tuple[Array, Callable[[Array], None]]:
        relaxation, slopes = self._relaxation, self._relaxation.slopes
        gold = beside(self._cost.gold, slopes).astype(slopes.dtype)
        if self._cost.known is not None:
            gold = descend(relaxation, self._steps, given=(beside(self._cost.known, slopes), gold)).point
        rival = descend(relaxation, self._steps, self._cost.as_bonus(gold)).point
        margins = self._cost(rival)[0] + relaxation.value(rival) - relaxation.value(gold)

        def pull(weights: Array) -> None:
            relaxation.pull(rival, weights * (margins > 0))
            relaxation.pull(gold, -weights * (margins > 0))

        return np.maximum(margins, 0), pull

    def _end_to_end(self) -> tuple[Array, Callable[[Array], None]]:
        descent = descend(self._relaxation, self._steps, unrolled=True)
        costs, by_point = self._cost(descent.point)

        def pull(weights: Array) -> None:
            weighted = by_point if (weights == 1).all() else by_point * self._relaxation.space.spread(weights, by_point)
            back_through(self._relaxation, self._steps, descent, weighted)

        return costs, pull


class RelaxedPredictor:
    """The labels of `data` are evidence. If it has none, `slopes` may stand in place of its unary factors."""

    def __init__(self, data: Grounded, budget: Budget, slopes: ex.Expr | None = None) -> None:
        self._relaxation, self._variables, self._allowed = relaxation_of(data, slopes, budget), data.variables, None
        if (data.labels[data.variables.real] >= 0).any():
            raise Error("a real variable cannot be observed", hint="make it an input")
        if slopes is None and (known := data.labels >= 0).any():
            self._allowed = np.repeat(~known, data.variables.sizes)
            self._allowed[(data.variables.state_at[:-1] + data.labels)[known]] = True

    def __call__(self, params: Mapping[str, Array], decoder: Decoder) -> Decoded:
        steps = _steps(decoder)
        is_coarse = self._relaxation.single and self._allowed is None and not 0 < steps.tol < _TIGHT
        if is_coarse and in_single("auto", params):
            with suppress(NotFinite), np.errstate(all="ignore"):  # float64 may have room for it
                return self._decode(as_single(params), decoder)
        return self._decode(params, decoder)

    def _decode(self, params: Mapping[str, Array], decoder: Decoder) -> Decoded:
        self._relaxation.bind(params, allowed=self._allowed)
        descent, space = descend(self._relaxation, steps := _steps(decoder)), self._relaxation.space
        if self._relaxation.tabled:
            probabilities = np.asarray(space.probabilities(descent.point), float)
            answer = Decoded(states_of(probabilities, self._variables, decoder.threshold), probabilities)
        else:
            answer = Truths(descent.point, decoder.threshold)
        answer.methods, answer.unconverged = {decoder.method}, np.flatnonzero(~descent.converged).tolist()
        answer.fixed_steps = None if steps.tol else steps.steps
        return answer
