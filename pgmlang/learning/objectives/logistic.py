"""Truth values that are independent given the input: their likelihood is logistic, and needs no graph."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from pgmlang.autodiff.reverse_mode import Tape
from pgmlang.base import limits
from pgmlang.base.errors import Error, NotFinite
from pgmlang.base.limits import Budget
from pgmlang.factors.table.label_scores import slopes_of
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import Grounded
from pgmlang.kernels import beside
from pgmlang.learning.decoding import Decoded, Decoder
from pgmlang.learning.objectives.loss import Loss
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


def _in_range(slopes: Array) -> bool:
    return float(slopes.min()) >= -limits.SCORE and float(slopes.max()) <= limits.SCORE


class Logistic(Loss):
    """The logistic loss. With `listed` below 1, the data shows a true label with that probability, and else nothing."""

    single = True

    def __init__(self, slopes: ex.Expr, labels: Array, listed: float = 1.0) -> None:
        self._tape, self._wrong, self._listed = Tape([slopes]), np.empty(0), listed
        labels = np.maximum(labels, 0) if listed < 1 else labels
        self._known = None if (labels >= 0).all() else labels >= 0
        self._signs = np.array([1, -1, 0], np.int8)[labels]  # of a slope that points away from the label

    @classmethod
    def of(cls, data: Grounded, options: Training, budget: Budget) -> Logistic | None:
        exact = isinstance(options, Likelihood) and options.inference != "gibbs"
        slopes = slopes_of(data, budget) if exact else None
        if options.listed < 1 and not slopes:
            cause = f"'{options.method}' takes 'listed' only for truth values that are independent given the input"
            raise Error(cause, hint="write each factor as scores[i] * y[i], or use the method unrolled")
        return cls(slopes, data.labels, options.listed) if slopes else None

    @property
    def inference(self) -> str:
        return "exact"

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        slopes = self._tape.forward(params, seed)[0][0]
        if not _in_range(slopes):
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


class LogisticPredictor:
    def __init__(self, slopes: ex.Expr) -> None:
        self._tape = Tape([slopes])

    def __call__(self, params: Mapping[str, Array], decoder: Decoder) -> Decoded:
        slopes = self._tape.forward(params)[0][0].astype(float, copy=False)
        if not _in_range(slopes):
            raise NotFinite("the score of a label is not a finite number")
        if decoder.job == "map":
            return Decoded((slopes > 0).view(np.int8), None)
        with np.errstate(over="ignore"):
            return Truths(1 / (1 + np.exp(-slopes)), decoder.threshold)
