"""Truth values that are independent given the input: their likelihood is logistic, and needs no graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from pgmlang.autodiff.reverse_mode import Tape
from pgmlang.base import limits
from pgmlang.base.errors import Error
from pgmlang.base.limits import Budget
from pgmlang.factors.table.label_scores import SLOPES, is_mostly_independent, joined_part, unary_slopes
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import Grounded
from pgmlang.kernels import beside
from pgmlang.learning.decoding import Decoded
from pgmlang.learning.objectives.loss import Extended, Loss
from pgmlang.learning.options import Likelihood, Training


def _rounded_down(number: float, real: np.dtype[np.floating]) -> np.floating:
    """Return the largest value of this type that is at most `number`, so that comparing needs no wider type."""
    near = real.type(number)
    return near if float(near) <= number else np.nextafter(near, real.type(-np.inf))


class Truths(Decoded):
    """Predictions for variables that all have two values. `chances` are the probabilities of the second."""

    def __init__(self, chances: Array, threshold: float | None) -> None:
        self.chances, self.methods, self.unconverged = chances, set(), []
        self.states = (chances > _rounded_down(0.5 if threshold is None else threshold, chances.dtype)).view(np.int8)

    @cached_property
    def probabilities(self) -> Array:  # type: ignore[override]
        second = self.chances.astype(float)
        return np.stack([1 - second, second], axis=1).ravel()


def chances_of(decoded: Decoded) -> Array | None:
    """Return the probability of each variable's second state, where all have two."""
    if isinstance(decoded, Truths):
        return decoded.chances
    return None if decoded.probabilities is None else decoded.probabilities[1::2]


def in_range(slopes: Array) -> bool:
    return float(slopes.min()) >= -limits.SCORE and float(slopes.max()) <= limits.SCORE


class Logistic(Loss):
    """The logistic loss. With `listed` below 1, the data shows a true label with that probability, and else nothing."""

    single = True

    def __init__(self, slopes: ex.Expr, labels: Array, listed: float = 1.0) -> None:
        self._tape, self._wrong, self._listed = Tape([slopes]), np.empty(0), listed
        labels = np.maximum(labels, 0) if listed < 1 else labels
        self._known = None if (labels >= 0).all() else labels >= 0
        self._signs = np.array([1, -1, 0], np.int8)[labels]  # of a slope that points away from the label

    @property
    def inference(self) -> str:
        return "exact"

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        slopes = self._tape.forward(params, seed)[0][0]
        if not in_range(slopes):
            return math.inf, {}, multipliers
        single, against = slopes.dtype == np.float32, np.multiply(slopes, self._signs, dtype=self._tape.real)
        odds = np.exp(np.clip(against, -40 if single else -700, 40))  # past 40, log(1 + exp(x)) is x
        losses = np.maximum(np.log(1 + odds) if single else np.log1p(odds), against)
        self._wrong = odds / (1 + odds)
        if self._listed < 1:
            # With p = σ(s), −log(listed · p) is the usual loss less log(listed). And −log(1 − listed · p) is the usual
            # loss at s less that at s + log(1 − listed).
            unlisted, hidden = beside(self._signs > 0, odds), (1 - self._listed) * odds
            losses = np.where(unlisted, np.log1p(odds) - np.log1p(hidden), losses - math.log(self._listed))
            self._wrong -= np.where(unlisted, hidden / (1 + hidden), 0.0)
        loss = float((losses if self._known is None else losses[self._known]).sum())
        return loss, self._tape.backward([(self._wrong * self._signs)[None]], wanted) if wanted else {}, multipliers

    def curvature(self, wanted: set[str]) -> dict[str, Array] | None:
        return self._tape.backward([(self._wrong * (1 - self._wrong))[None]], wanted, squared=True)

    def release(self) -> None:
        self._wrong = np.empty(0)
        self._tape.release()


class PartlyJoined(Extended):
    """The loss where factors join some of the labels. The others are `Logistic`, and the slopes are computed once."""

    single = True

    def __init__(self, slopes: ex.Expr, labels: Array, numbers: Array, joined: Loss, names: set[str]) -> None:
        """`joined` is the loss of the variables with these `numbers`. It reads `SLOPES`, and the parameters `names`."""
        super().__init__(joined)
        self._tape, self._numbers, self._names = Tape([slopes]), numbers, names
        others = labels.copy()
        others[numbers] = -1
        self._others = Logistic(ex.Param(slopes.shape, (), SLOPES), others)

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        slopes, needed = self._tape.forward(params, seed)[0][0], wanted | {SLOPES} if wanted else wanted
        exact = {name: params[name].astype(float) for name in self._names}
        exact[SLOPES] = slopes[self._numbers].astype(float)
        loss, by_others, _ = self._others({SLOPES: slopes}, needed, multipliers, seed)
        more, gradients, _ = self.inner(exact, needed, multipliers, seed)
        if not (wanted and math.isfinite(loss + more)):
            return loss + more, {}, multipliers
        return loss + more, self._through_slopes(by_others[SLOPES], gradients, wanted, False), multipliers

    def _through_slopes(
        self, by_slopes: Array, of_joined: dict[str, Array], wanted: set[str], squared: bool
    ) -> dict[str, Array]:
        by_slopes[self._numbers] = of_joined.pop(SLOPES).astype(by_slopes.dtype)
        gradients = self._tape.backward([by_slopes[None]], wanted, squared)
        return gradients | {
            name: gradients.get(name, 0) + own.astype(by_slopes.dtype) for name, own in of_joined.items()
        }

    def curvature(self, wanted: set[str]) -> dict[str, Array] | None:
        others, joined = self._others.curvature({SLOPES}), self.inner.curvature(wanted | {SLOPES})
        return self._through_slopes(others[SLOPES], joined, wanted, True) if others and joined else None

    def release(self) -> None:
        for part in (self._tape, self._others, self.inner):
            part.release()


def by_slopes(data: Grounded, options: Training, budget: Budget, loss_of: Callable[[Grounded], Loss]) -> Loss | None:
    """Return the likelihood of truth values that are mostly independent, or else None. `loss_of` takes those joined."""
    suits = isinstance(options, Likelihood) and options.inference != "gibbs" and is_mostly_independent(data)
    slopes = unary_slopes(data, budget) if suits else None
    part = joined_part(data) if slopes else None
    if options.listed < 1 and (part or not slopes):
        cause = f"'{options.method}' takes 'listed' only for truth values that are independent given the input"
        raise Error(cause, hint="write each factor as scores[i] * y[i], or use the method unrolled")
    if not (slopes and part):
        return Logistic(slopes, data.labels, options.listed) if slopes else None
    nodes = ex.walk(*(potential.score for potential in part[1].potentials if isinstance(potential.score, ex.Expr)))
    names = {node.name for node in nodes if isinstance(node, ex.Param)} - {SLOPES}
    return PartlyJoined(slopes, data.labels, part[0], loss_of(part[1]), names)
