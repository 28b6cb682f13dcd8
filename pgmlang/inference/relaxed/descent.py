"""Maximises the relaxed score by mirror or projected gradient steps, and backpropagates through those steps.

A *position* is the logits of the point under mirror steps, and the point itself under projected ones. Each example has
a separate rate and stops by itself, so a batch gives what its examples give alone.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pgmlang.base.errors import NotFinite
from pgmlang.graph.arrays import Array
from pgmlang.inference.options import GradientOptions
from pgmlang.inference.relaxed.relaxation import Relaxation
from pgmlang.inference.relaxed.spaces import Box
from pgmlang.kernels import beside
from pgmlang.kernels.energy import descent as label_energy
from pgmlang.kernels.runtime.jit import clock

_MAX_GROWTH = 1000.0  # an adaptive rate stays within this multiple of the first


class Bonus(NamedTuple):
    """A term added to the score for loss-augmented inference, with gradient `slopes + bowl * point + rest(point)`."""

    slopes: Array
    bowl: float = 0.0
    rest: Callable[[Array], Array] | None = None


class _Step(NamedTuple):
    point: Array  # where the gradient was taken
    rate: Array
    landed: Array  # the next position


@dataclass
class Descent:
    """The result of `descend`."""

    point: Array
    steps: Array  # [examples]: the number of steps taken
    converged: Array  # [examples]
    values: Array | None = None  # [examples]: the relaxed score plus the entropy, if the steps found it anyway
    trail: list[_Step] = field(default_factory=list)  # every step, if unrolled


def _rates(options: GradientOptions) -> tuple[float, float]:
    """Return the first rate, and the largest to which it may adapt. The second is 0 if the rate is fixed."""
    if options.rate is not None:
        return options.rate, options.rate * options.cautious
    if options.cautious:
        return 0.5, 0.5
    first = 1.0 if options.update == "mirror" else 0.1
    largest = 1 / options.entropy if options.entropy else first * _MAX_GROWTH
    return min(first, largest), largest


def _start(relaxation: Relaxation, options: GradientOptions) -> Array:
    """Return the first position: uniform over the allowed states, or from the unary scores."""
    if options.start == "local":
        logits = relaxation.slopes.copy()
    else:
        logits = np.zeros_like(relaxation.slopes) if relaxation.ruled_out is None else relaxation.ruled_out.copy()
    return logits if options.update == "mirror" else relaxation.space.softmax(logits)


def has_kernel(relaxation: Relaxation, options: GradientOptions) -> bool:
    """Return whether a kernel can take these steps. It cannot be watched."""
    return relaxation.network is not None and (options.update == "mirror" or isinstance(relaxation.space, Box))


def _in_kernel(relaxation: Relaxation, options: GradientOptions, bonus: Bonus | None, deadline: float) -> Descent:
    """Run `descend` in the compiled kernel for an energy network."""
    assert relaxation.network is not None
    examples = len(relaxation.space.example_at) - 1
    slopes = relaxation.slopes + bonus.slopes if bonus else relaxation.slopes
    rate, fastest = _rates(options)
    job = label_energy.Job(
        **relaxation.network.for_kernel(slopes.reshape(examples, -1)),
        position=_start(relaxation, options).reshape(examples, -1),
        steps_taken=np.empty(examples, np.int64),
        bowl=bonus.bowl if bonus else 0.0,
        mirror=options.update == "mirror",
        nesterov=options.nesterov,
        steps=options.steps,
        rate=rate,
        fastest=fastest,
        momentum=options.momentum,
        entropy=options.entropy,
        tol=options.tol,
    )
    if not isinstance(space := relaxation.space, Box):
        job = job._replace(state_at=space.state_at[: len(space.sizes) // examples + 1])
    run = label_energy.run
    if slopes.dtype == np.float32:
        from pgmlang.kernels.energy import descent32  # it loads numba

        run = descent32.run
    steps = label_energy.run_until(deadline, run, job)
    if np.isnan(job.position.sum()):
        relaxation.gradient(job.position.ravel())  # says what is wrong
        raise NotFinite("the steps of inference have left the finite numbers", hint="use a lower rate")
    return Descent(job.position.ravel(), np.where(job.steps_taken < 0, steps, job.steps_taken), job.steps_taken >= 0)


def descend(
    relaxation: Relaxation,
    options: GradientOptions,
    bonus: Bonus | None = None,
    unrolled: bool = False,
    watch: Callable[[int, Array], None] | None = None,
    deadline: float = np.inf,
    given: tuple[Array, Array] | None = None,
) -> Descent:
    """Maximise the relaxed score, and return the final point.

    Args:
        relaxation: the score, already bound to its parameters.
        options: the kind of step, its rate and when to stop.
        bonus: a term to add to the score.
        unrolled: take every step even after convergence, and record them for `back_through`.
        watch: is called with the step's number and the point, before each step.
        deadline: the time by `clock` at which to stop.
        given: a mask of the point's entries that are held fixed, and a point with their values.
    """
    if has_kernel(relaxation, options) and not (unrolled or given or (bonus and bonus.rest)):
        return _in_kernel(relaxation, options, bonus, deadline)
    if relaxation.dense and relaxation.dense.suits(options) and not (unrolled or given or bonus or watch):
        solved = relaxation.dense.solve(relaxation.slopes, options, deadline)
        return Descent(*solved._replace(values=solved.values + relaxation.intercepts()))
    space, mirror = relaxation.space, options.update == "mirror"
    first_rate, max_rate = _rates(options)
    position, examples = _start(relaxation, options), len(space.example_at) - 1
    velocity = np.zeros_like(position)
    result = Descent(np.empty_like(position), np.full(examples, options.steps), np.zeros(examples, bool))

    def to_point(position: Array) -> Array:
        point = space.softmax(position) if mirror else space.project(position)
        return np.where(*given, point) if given else point

    rates, max_rates, point = np.full(examples, first_rate), np.full(examples, max_rate), to_point(position)
    for dense in relaxation.dense_examples if options.cautious and options.rate is None else ():
        rates[dense] = max_rates[dense] = 1.0  # parallel updates swing on a sparse graph, and hardly on a dense one
    for step in range(options.steps + 1):
        if last := step == options.steps or clock() > deadline:
            result.steps[~result.converged] = step
        ahead = position + options.momentum * velocity if options.nesterov and not last else position
        previous, point = point, to_point(ahead) if step else point
        result.point = (
            np.where(space.spread(beside(result.converged.copy(), point)), result.point, point)
            if result.converged.any()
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
        if given:
            gradient = np.where(given[0], 0.0, gradient)
        if not unrolled:
            settled = (space.totals(space.gaps(point, gradient) >= options.tol) == 0) & ~result.converged
            result.steps[settled], result.converged[settled] = step, True
            if last or result.converged.all():
                break
        if max_rate:
            overshot = space.totals(gradient * (point - previous)) < 0
            rates = np.where(overshot, rates * label_energy.SHRINK, np.minimum(rates * label_energy.GROW, max_rates))
        rate = space.spread(rates * ~result.converged, point)
        velocity = options.momentum * velocity + rate * gradient if options.momentum else rate * gradient
        position = position + velocity if mirror else space.project(position + velocity)
        if unrolled:
            result.trail.append(_Step(point, rate, position))
    return result


def back_through(relaxation: Relaxation, options: GradientOptions, descent: Descent, point_grad: Array) -> None:
    """Accumulate in `relaxation` the parameters' gradient of `point_grad` · (the last point of an unrolled run)."""
    space, mirror = relaxation.space, options.update == "mirror"
    through_point = space.softmax_gradient if mirror else space.project_gradient
    position_grad, velocity_grad = through_point(descent.point, point_grad), np.zeros_like(descent.point)
    for point, rate, landed in reversed(descent.trail):
        position_grad = position_grad if mirror else space.project_gradient(landed, position_grad)
        velocity_grad += position_grad
        gradient_grad = rate * velocity_grad
        point_grad = np.broadcast_to(relaxation.curve(point, gradient_grad), space.length)
        if options.entropy and not mirror:
            point_grad = point_grad - options.entropy * space.logits_gradient(point, gradient_grad)
        ahead_grad = through_point(point, point_grad)
        if options.entropy and mirror:
            ahead_grad -= options.entropy * gradient_grad
        position_grad += ahead_grad
        velocity_grad = options.momentum * (velocity_grad + ahead_grad if options.nesterov else velocity_grad)
    if options.start == "local":
        relaxation.pull_slopes(
            position_grad if mirror else space.softmax_gradient(_start(relaxation, options), position_grad)
        )
