"""The driver's side of training: the sum of the shards' objectives, in the form that the optimiser knows."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from pgmlang.cluster import shard
from pgmlang.cluster.crew import Crew
from pgmlang.cluster.multipliers import Parts
from pgmlang.cluster.shard import Shard, Term
from pgmlang.ir.arrays import Array
from pgmlang.learning.loss import Loss
from pgmlang.learning.monitor import Params
from pgmlang.learning.normaliser import Normaliser
from pgmlang.learning.options import Optimised


class _Rounds(Normaliser):
    """The driver has none of the multipliers."""

    def __init__(self, crew: Crew[Shard], parts: Parts, has_rounds: bool) -> None:
        self._crew, self._parts, self.has_rounds = crew, parts, has_rounds

    def next_round(self) -> None:
        self._crew.later(Shard.next_round)
        self._parts.rounds += 1


class Summed(Loss):
    def __init__(self, crew: Crew[Shard], options: Optimised, params: Params, wanted: set[str]) -> None:
        starts = crew.establish(Shard.begin, options, params, wanted)
        self._crew, self._params, self._last = crew, params, Term(0.0, {})
        for start in starts:
            self._last = shard.add(self._last, start.term)
        self.first_value = self._last.loss
        self._inference = next((own.inference for own in starts if own.inference != "exact"), "exact")
        self._parts = Parts(crew, sum(own.multipliers for own in starts))
        self.normaliser = _Rounds(crew, self._parts, any(own.has_rounds for own in starts))
        if self._parts.length:
            self.elsewhere = self._parts

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        term = self._crew.total(shard.add, Shard.evaluate, params, wanted, self._parts.take_move())
        self._parts.check()
        self._params, self._last, self._parts.trial_slope = params, term._replace(gradients={}), term.slope
        if not math.isfinite(term.loss):
            return math.inf, {}, multipliers
        return term.loss, shard.usable(term.gradients), multipliers

    def curvature(self, wanted: set[str]) -> dict[str, Array] | None:
        return shard.usable(self._crew.total(shard.add, Shard.curvature, self._params, wanted).gradients) or None

    def accept(self) -> None:
        self._crew.later(Shard.accept)

    def recover(self) -> bool:
        return any(self._crew.ask(Shard.recover))

    @property
    def inference(self) -> str:
        return self._inference

    @property
    def converged(self) -> bool:
        return self._last.converged

    def report(self) -> dict[str, object]:
        """From the last evaluation, since Ctrl-C may have ended the workers too."""
        merged: dict[str, object] = {}
        for key in dict.fromkeys(key for own in self._last.reports for key in own):
            values = [own[key] for own in self._last.reports if key in own]
            merged[key] = float(np.mean(values)) if key == "bp_converged" else max(values)
        return merged | ({"rounds": self._parts.rounds + 1} if "rounds" in merged else {})
