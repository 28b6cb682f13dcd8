"""The optimisers' passes over long vectors, fused so that each reads its operands from memory once.

Sums are taken over fixed chunks, so they do not depend on the number of threads.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels import twinned
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import Kernel, kernel, reassociated

_CHUNK = 2**17
_BLOCK = 1024  # entries that stay in the nearest cache while each row of a history passes by


class History(NamedTuple):
    """The recent steps and gradient changes of L-BFGS. They only shape a direction, so float32 is enough."""

    steps: Array  # [memory, length]
    changes: Array
    scale: Array  # float32 [length]: the inverse of a diagonal estimate of the Hessian


def _over_chunks(run: Kernel[..., None], length: int, passes: int, sums: int, *args: Any) -> Array:
    """Calls `run(*args, start, stop, totals)` for each chunk, and adds up the totals."""
    chunks, work = -(-length // _CHUNK), run.sized(2.0 * length * passes)
    totals = np.zeros((chunks, sums))
    if chunks == 1:
        work(*args, 0, length, totals[0])
        return np.asarray(totals[0])
    parallel.share(
        lambda at: work(*args, at * _CHUNK, min(at * _CHUNK + _CHUNK, length), totals[at]), chunks, length * passes / 2
    )
    return totals.sum(axis=0)


@twinned("vectors.add_scaled")
def add_scaled(target: Array, a: Array, b: Array, scale: float) -> float:
    """Sets `target` to a + scale·b, and returns b·b."""
    return float(_over_chunks(_add_scaled, len(target), 3, 1, target, a, b, float(scale))[0])


@twinned("vectors.dot")
def dot(a: Array, b: Array) -> float:
    return float(_over_chunks(_dot, len(a), 2, 1, a, b)[0])


@twinned("vectors.project")
def project(history: History, filled: int, along: Array) -> Array:
    """Return the dot product of each stored step with `along`."""
    return np.array([dot(step.astype(float), along) for step in history.steps[:filled]])


@twinned("vectors.remember")
def remember(
    history: History, row: int, filled: int, old: tuple[Array, Array], new: tuple[Array, Array], along: Array
) -> Array:
    """Stores the step between two (point, gradient) in `row`.

    Returns [3, memory]: the stored steps times the new change y, and times `along`; and at [2, 0], y·scale·y.
    """
    memory = len(history.steps)
    totals = _over_chunks(_remember, len(along), 4 + filled, 3 * memory, history, row, filled, *old, *new, along)
    return totals.reshape(3, memory)


@twinned("vectors.scaled_residual")
def scaled_residual(history: History, weights: Array, gradient: Array, gain: float, target: Array) -> Array:
    """Sets `target` to gain·scale·(gradient − Σ weights·changes). Returns each change times it."""
    return _over_chunks(
        _scaled_residual, len(target), 3 + len(weights), len(weights), history, weights, gradient, gain, target
    )


@twinned("vectors.descend")
def descend(history: History, weights: Array, gradient: Array, target: Array) -> float:
    """Sets `target` to −(target + Σ weights·steps). Returns the gradient times it."""
    return float(_over_chunks(_descend, len(target), 3 + len(weights), 1, history, weights, gradient, target)[0])


@twinned("vectors.adam")
def adam(
    point: Array, gradient: Array, moments: Array, step: int, rate: float, shrink: float, l2: float = 0.0
) -> float:
    """Take one step of Adam (Kingma and Ba 2015) in place, and return point·point from before it.

    The step follows gradient + l2·point, and then soft-thresholds with the L1 weight `shrink`. It works in the point's
    precision.
    """
    root = math.sqrt(1 - 0.999**step)
    numbers = [0.9, 0.1, 0.999, 0.001, 1 / (1 - 0.9**step), rate * root, 1e-8 * root, shrink, l2, 0.0, 1e-30]
    with np.errstate(over="ignore"):
        settings = np.array(numbers, point.dtype)
    return float(_over_chunks(_adam, len(point), point.itemsize // 2, 1, point, gradient, *moments, settings)[0])


@kernel
@reassociated
def _add_scaled(target: Array, a: Array, b: Array, scale: float, start: int, stop: int, totals: Array) -> None:
    squares = 0.0
    for at in range(np.uint64(start), np.uint64(stop)):
        squares += b[at] * b[at]
        target[at] = a[at] + scale * b[at]
    totals[0] = squares


@kernel
@reassociated
def _dot(a: Array, b: Array, start: int, stop: int, totals: Array) -> None:
    total = 0.0
    for at in range(np.uint64(start), np.uint64(stop)):
        total += a[at] * b[at]
    totals[0] = total


@kernel
@reassociated
def _remember(
    history: History,
    row: int,
    filled: int,
    point: Array,
    gradient: Array,
    new_point: Array,
    new_gradient: Array,
    along: Array,
    start: int,
    stop: int,
    totals: Array,
) -> None:
    memory, step, change, scale = len(history.steps), history.steps[row], history.changes[row], history.scale
    for block in range(start, stop, _BLOCK):
        first, last, squares = np.uint64(block), np.uint64(min(block + _BLOCK, stop)), 0.0
        for at in range(first, last):
            step[at] = new_point[at] - point[at]
        for at in range(first, last):
            difference = new_gradient[at] - gradient[at]
            change[at] = difference
            squares += difference * difference * scale[at]
        totals[2 * memory] += squares
        for other in range(filled):
            steps, with_change, with_along = history.steps[other], 0.0, 0.0
            for at in range(first, last):
                with_change += np.float64(steps[at]) * change[at]
                with_along += steps[at] * along[at]
            totals[other] += with_change
            totals[memory + other] += with_along


@kernel
@reassociated
def _scaled_residual(
    history: History, weights: Array, gradient: Array, gain: float, target: Array, start: int, stop: int, totals: Array
) -> None:
    for block in range(start, stop, _BLOCK):
        first, last = np.uint64(block), np.uint64(min(block + _BLOCK, stop))
        for at in range(first, last):
            target[at] = gradient[at]
        for row in range(len(weights)):
            change, weight = history.changes[row], weights[row]
            for at in range(first, last):
                target[at] -= weight * change[at]
        for at in range(first, last):
            target[at] *= gain * history.scale[at]
        for row in range(len(weights)):
            change, product = history.changes[row], 0.0
            for at in range(first, last):
                product += change[at] * target[at]
            totals[row] += product


@kernel
@reassociated
def _descend(
    history: History, weights: Array, gradient: Array, target: Array, start: int, stop: int, totals: Array
) -> None:
    for block in range(start, stop, _BLOCK):
        first, last, slope = np.uint64(block), np.uint64(min(block + _BLOCK, stop)), 0.0
        for row in range(len(weights)):
            step, weight = history.steps[row], weights[row]
            for at in range(first, last):
                target[at] += weight * step[at]
        for at in range(first, last):
            target[at] = -target[at]
            slope += target[at] * gradient[at]
        totals[0] += slope


@kernel
@reassociated
def _adam(
    point: Array, gradient: Array, mean: Array, square: Array, settings: Array, start: int, stop: int, totals: Array
) -> None:
    keep, take, keep_square, take_square, correction, rate, floor, shrink, l2, zero, tiny = settings
    squares = zero
    for at in range(np.uint64(start), np.uint64(stop)):
        weight = point[at]
        slope = gradient[at] + l2 * weight
        first, second = keep * mean[at] + take * slope, keep_square * square[at] + take_square * slope * slope
        mean[at], square[at] = zero if abs(first) < tiny else first, zero if second < tiny else second  # no denormals
        step = rate / (np.sqrt(second) + floor)
        moved, cut = weight - step * first * correction, step * shrink
        point[at] = zero if abs(moved) <= cut else moved - (cut if moved > zero else -cut)
        squares += weight * weight
    totals[0] = squares
