"""The GPU version of `linalg.optimiser_steps`: passes over long vectors. Only sums return to the host."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.cuda.arrays import contiguous
from pgmlang.kernels.cuda.launch import module, real

if TYPE_CHECKING:
    from pgmlang.kernels.linalg.optimiser_steps import History


def dot(a: Array, b: Array) -> float:
    return float(np.vdot(a, b)) if len(a) else 0.0


def add_scaled(target: Array, a: Array, b: Array, scale: float) -> float:
    squares = dot(b, b)
    np.add(a, float(scale) * b, out=target, casting="same_kind")
    return squares


def _each_times(rows: Array, vector: Array) -> Array:
    return np.asarray(rows @ vector) if rows.size else np.zeros(len(rows))


def project(history: History, filled: int, along: Array) -> Array:
    return _each_times(history.steps[:filled], along)


def remember(
    history: History, row: int, filled: int, old: tuple[Array, Array], new: tuple[Array, Array], along: Array
) -> Array:
    change, totals = new[1] - old[1], np.zeros((3, len(history.steps)))
    history.steps[row], history.changes[row] = new[0] - old[0], change
    steps = history.steps[:filled].astype(float)
    totals[:2, :filled] = _each_times(steps, history.changes[row]), _each_times(steps, along)
    totals[2, 0] = dot(change * history.scale, change)
    return totals


def scaled_residual(history: History, weights: Array, gradient: Array, gain: float, target: Array) -> Array:
    changes = history.changes[: len(weights)].astype(float)
    target[...] = (gradient - weights @ changes if changes.size else gradient) * history.scale * gain
    return _each_times(changes, target)


def descend(history: History, weights: Array, gradient: Array, target: Array) -> float:
    steps = history.steps[: len(weights)]
    np.negative(target + weights @ steps if steps.size else target, out=target)
    return dot(target, gradient)


def adam(
    point: Array, gradient: Array, moments: Array, step: int, rate: float, shrink: float, l2: float = 0.0
) -> float:
    """Take one Adam step in place. Return the earlier point·point if `l2` is set, else 0: it waits for the GPU."""
    root, squares = math.sqrt(1 - 0.999**step), dot(point, point) if l2 else 0.0
    with np.errstate(over="ignore"):
        module("adam", REAL=real(point.dtype)).run(
            "adam",
            len(point),
            length=len(point),
            correction=1 / (1 - 0.9**step),
            rate=rate * root,
            least=1e-8 * root,
            shrink=shrink,
            l2=l2,
            gradient=contiguous(gradient, point.dtype),
            point=point,
            mean=moments[0],
            square=moments[1],
        )
    return squares
