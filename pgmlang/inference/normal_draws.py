"""Samples the real inputs that `prob … = normal(mean, sd)` describes, given samples of the variables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pgmlang.autodiff.evaluate import Evaluator, Fault
from pgmlang.base.errors import Error
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import NormalDraw


def draw_normals(draws: Sequence[NormalDraw], states: Array, seed: int | None, budget: Budget) -> dict[str, Array]:
    """Return samples of each such input by name, as [samples, *its axes], for `states` of [samples, variables]."""
    random = np.random.default_rng(None if seed is None else [seed, 1])  # not the stream that drew the variables

    def read(which: Array, values: Array) -> Array:
        return values.take(states[:, which], mode="clip")

    drawn: dict[str, Array] = {}
    for draw in draws:
        budget.require(40.0 * len(states) * float(np.prod(draw.shape)), f"drawing '{draw.name}'", remedy="draw fewer")
        try:
            mean, sd = (
                np.broadcast_to(Evaluator(part, read)(), (len(states), len(draw.entries)))
                for part in (draw.mean, draw.sd)
            )
        except Fault as fault:
            raise fault.error() from None
        if not (valid := np.isfinite(mean) & np.isfinite(sd) & (sd > 0)).all():
            raise draw.site.error("'normal' needs a finite mean and a positive sd", [int(valid.all(axis=0).argmin())])
        values = drawn.setdefault(draw.name, np.full((len(states), *draw.shape), np.nan))
        values.reshape(len(states), -1)[:, draw.entries] = random.normal(mean, sd)
    for draw in draws:
        if np.isnan(drawn[draw.name]).any():
            raise Error(f"'{draw.name}' cannot be drawn: some of its entries have no 'prob'", draw.site.span)
    return drawn
