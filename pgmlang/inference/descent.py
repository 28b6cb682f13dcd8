"""Climbs the relaxed score by mirror or projected steps, and sends a gradient back through those steps.

A *position* is the logits of the point under mirror steps, and the point itself under projected ones. Each example has
its own rate and stops by itself, so a batch gives what its examples give alone.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pgmlang.backends import beside, plain
from pgmlang.backends.cpu import label_energy
from pgmlang.backends.cpu.jit import clock
from pgmlang.errors import NotFinite
from pgmlang.inference.options import GradientOptions
from pgmlang.inference.relaxation import Relaxation
from pgmlang.ir.arrays import Array

_FASTEST = 1000.0  # times the first rate


class Bonus(NamedTuple):
    """A term added to the score. Its gradient is `slopes + bowl * point`, plus `rest(point)` if there is that."""

    slopes: Array
    bowl: float = 0.0
    rest: Callable[[Array], Array] | None = None


class _Step(NamedTuple):
    point: Array  # where the gradient was taken
    rate: Array
    landed: Array  # the next position


@dataclass
class Descent:
    point: Array
    steps: Array  # that each example took
    converged: Array  # of each example
    trail: list[_Step] = field(default_factory=list)


def _rates(options: GradientOptions) -> tuple[float, float]:
    """The first rate, and the most to which it may grow. With no `rate`, it adapts; with one, the second is 0."""
    if options.rate is not None:
        return options.rate, options.rate * options.cautious
    first = 1.0 if options.update == "mirror" else 0.1
    fastest = 1 / options.entropy if options.entropy else first * _FASTEST
    return min(first, fastest), fastest


def _start(relaxation: Relaxation, options: GradientOptions) -> Array:
    if options.start == "local":
        logits = relaxation.slopes.copy()
    else:
        logits = np.zeros_like(relaxation.slopes) if relaxation.ruled_out is None else relaxation.ruled_out.copy()
    return logits if options.update == "mirror" else relaxation.space.softmax(logits)


def _in_kernel(relaxation: Relaxation, options: GradientOptions, bonus: Bonus | None) -> Descent:
    assert relaxation.network is not None
    matrix, bias, mix = relaxation.network.weights
    shape = (len(relaxation.space.example_at) - 1, matrix.shape[1])
    slopes = relaxation.slopes + bonus.slopes if bonus else relaxation.slopes
    bias, mix = (np.full(shape, own, slopes.dtype, like=slopes) for own in (bias, mix))
    job = label_energy.Job(
        plain(matrix[0], slopes.dtype),
        bias,
        mix,
        plain(slopes).reshape(shape[0], -1),
        _start(relaxation, options).reshape(shape[0], -1),
        np.empty(shape[0], np.int64),
        relaxation.network.activation,
        bonus.bowl if bonus else 0.0,
        options.update == "mirror",
        options.nesterov,
        options.steps,
        *_rates(options),
        options.momentum,
        options.entropy,
        options.tol,
    )
    if slopes.dtype == np.float32:
        from pgmlang.backends.cpu import label_lanes  # it loads numba

        label_lanes.run(job)
    else:
        label_energy.run(job)
    if np.isnan(job.position.sum()):
        relaxation.gradient(job.position.ravel())  # says what is wrong
        raise NotFinite("the steps of inference have left the finite numbers", hint="use a lower rate")
    return Descent(
        job.position.ravel(), np.where(job.steps_taken < 0, options.steps, job.steps_taken), job.steps_taken >= 0
    )


def descend(
    relaxation: Relaxation,
    options: GradientOptions,
    bonus: Bonus | None = None,
    unrolled: bool = False,
    watch: Callable[[int, Array], None] | None = None,
    deadline: float = np.inf,
) -> Descent:
    """If `unrolled`, it takes every step, and keeps the trail for `back_through`."""
    if relaxation.network and not unrolled and not (bonus and bonus.rest):
        return _in_kernel(relaxation, options, bonus)
    space, mirror = relaxation.space, options.update == "mirror"
    to_point, (first_rate, fastest) = space.softmax if mirror else space.project, _rates(options)
    position, examples = _start(relaxation, options), len(space.example_at) - 1
    velocity = np.zeros_like(position)
    found = Descent(np.empty_like(position), np.full(examples, options.steps), np.zeros(examples, bool))
    rates, point = np.full(examples, first_rate), to_point(position)
    for step in range(options.steps + 1):
        if last := step == options.steps or clock() > deadline:
            found.steps[~found.converged] = step
        ahead = position + options.momentum * velocity if options.nesterov and not last else position
        previous, point = point, to_point(ahead) if step else point
        found.point = (
            np.where(space.spread(beside(found.converged.copy(), point)), found.point, point)
            if found.converged.any()
            else point
        )
        if watch:
            watch(step, point)
        if last and unrolled:
            break
        gradient = relaxation.gradient(point)
        if bonus:
            gradient += bonus.slopes + bonus.bowl * point + (bonus.rest(point) if bonus.rest else 0.0)
        if options.entropy:
            gradient -= options.entropy * (ahead if mirror else space.logits(point))
        if not unrolled:
            settled = (space.totals(space.gaps(point, gradient) >= options.tol) == 0) & ~found.converged
            found.steps[settled], found.converged[settled] = step, True
            if last or found.converged.all():
                break
        if fastest:
            overshot = space.totals(gradient * (point - previous)) < 0
            rates = np.where(overshot, rates * label_energy.SHRINK, np.minimum(rates * label_energy.GROW, fastest))
        rate = space.spread(rates * ~found.converged, point)
        velocity = options.momentum * velocity + rate * gradient if options.momentum else rate * gradient
        position = position + velocity if mirror else space.project(position + velocity)
        if unrolled:
            found.trail.append(_Step(point, rate, position))
    return found


def back_through(relaxation: Relaxation, options: GradientOptions, found: Descent, by_point: Array) -> None:
    """Adds to the relaxation's gradients that of `by_point`·(the final point)."""
    space, mirror = relaxation.space, options.update == "mirror"
    through_point = space.softmax_gradient if mirror else space.project_gradient
    by_position, by_velocity = through_point(found.point, by_point), np.zeros_like(found.point)
    for point, rate, landed in reversed(found.trail):
        by_position = by_position if mirror else space.project_gradient(landed, by_position)
        by_velocity += by_position
        by_gradient = rate * by_velocity
        by_point = np.broadcast_to(relaxation.curve(point, by_gradient), space.length)
        if options.entropy and not mirror:
            by_point = by_point - options.entropy * space.logits_gradient(point, by_gradient)
        by_ahead = through_point(point, by_point)
        if options.entropy and mirror:
            by_ahead -= options.entropy * by_gradient
        by_position += by_ahead
        by_velocity = options.momentum * (by_velocity + by_ahead if options.nesterov else by_velocity)
    if options.start == "local":
        relaxation.pull_slopes(
            by_position if mirror else space.softmax_gradient(_start(relaxation, options), by_position)
        )
