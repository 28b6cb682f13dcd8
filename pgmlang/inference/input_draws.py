"""Samples the inputs that `normal`, `mvnormal` and `poisson` describe, given samples of the variables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pgmlang.autodiff.evaluate import Evaluator, Fault
from pgmlang.base.errors import Error
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, correlations
from pgmlang.graph.problem import Draw

_NEEDS = {
    "normal": "a finite mean and a positive sd",
    "mvnormal": "a finite mean and a positive definite covariance",
    "poisson": "a rate from 0 to 10¹⁵",
}


def _values(draw: Draw, arguments: list[Array], random: np.random.Generator) -> Array:
    """Return the draws as [samples, turns, entries]. Each argument has the axes [samples, turns, …]."""
    first, last = arguments[0], arguments[-1]
    valid = np.all([np.isfinite(values).all(axis=(0, *range(2, values.ndim))) for values in arguments], axis=0)
    if draw.density == "mvnormal":
        last = np.nan_to_num(last / 2 + last.swapaxes(-1, -2) / 2)
        valid &= (np.linalg.eigvalsh(correlations(last)) > 1e-15).all(axis=(0, 2))
    else:
        valid &= (last > 0 if draw.density == "normal" else (last >= 0) & (last <= 1e15)).all(axis=0)
    if not valid.all():
        raise draw.site.error(f"'{draw.density}' needs {_NEEDS[draw.density]}", [int(valid.argmin())])
    if draw.density == "mvnormal":
        return np.asarray(first + (np.linalg.cholesky(last) @ random.normal(size=(*first.shape, 1)))[..., 0])
    return np.asarray(random.normal(first, last) if draw.density == "normal" else random.poisson(first))[..., None]


def draw_inputs(draws: Sequence[Draw], states: Array, seed: int | None, budget: Budget) -> dict[str, Array]:
    """Return samples of each such input by name, as [samples, *its axes], for `states` of [samples, variables]."""
    random = np.random.default_rng(None if seed is None else [seed, 1])  # not the stream that drew the variables

    def read(which: Array, values: Array) -> Array:
        return values.take(states[:, which], mode="clip")

    drawn: dict[str, Array] = {}
    for draw in draws:
        needed = 40.0 * len(states) * float(np.prod(draw.shape)) * draw.entries.shape[1]
        budget.require(needed, f"drawing '{draw.name}'", remedy="draw fewer")
        try:
            arguments = [
                np.broadcast_to(Evaluator(part, read)(), (len(states), len(draw.entries), *part.shape))
                for part in draw.arguments
            ]
        except Fault as fault:
            raise fault.error() from None
        values = drawn.setdefault(draw.name, np.full((len(states), *draw.shape), np.nan))
        values.reshape(len(states), -1)[:, draw.entries] = _values(draw, arguments, random)
    for draw in draws:
        if np.isnan(drawn[draw.name]).any():
            raise Error(f"'{draw.name}' cannot be drawn: some of its entries have no 'prob'", draw.site.span)
    return drawn | {draw.name: drawn[draw.name].astype(np.int64) for draw in draws if draw.density == "poisson"}
