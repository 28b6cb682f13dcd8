"""Gradient inference for a label energy network (Belanger and McCallum 2016), one example at a time.

It maximises slopes·y − mix·h over y in [0, 1]^labels, or by mirror steps over a distribution for each variable. The
units h are g(matrix·y + bias), or any network that a `Wiring` describes. A step costs O(measurements · labels + links),
and an example that has converged costs no more. It takes the same steps as `inference.relaxed.descent`, and is tested
against it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels import twinned
from pgmlang.kernels.graphs.softmax import exp_of_negative
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import clock, helper, kernel, reassociated

ACTIVATIONS = ("softplus", "relu", "hardtanh", "tanh", "sigmoid")
FUNCTIONS = (*ACTIVATIONS, "identity", "abs", "log", "*")  # of a unit in a `Wiring`
SOFTPLUS, RELU, HARDTANH, TANH, SIGMOID, IDENTITY, ABS, LOG, PRODUCT = range(len(FUNCTIONS))
SHRINK, GROW = 0.5, 1.1  # of a rate that adapts: after a step that went too far, and after any other

_TRIAL_WORK = 2e7  # inner steps of the first run under a deadline, which take some milliseconds
_TRIAL_GROWTH = 16


class Wiring(NamedTuple):
    """Units that may read each other. A *place* is a label's number, or the number of labels plus an earlier unit's.

    A unit's argument is its bias, its measurement if the matrix has that row, and the weighted sum over its links.
    """

    functions: Array  # [units]: positions in `FUNCTIONS`
    partners: Array  # [units]: the place by which a product multiplies its argument
    is_read: Array  # [units]: whether another unit needs its value
    link_at: Array  # [units + 1]: where each unit's links start
    sources: Array  # uint32 [links]: places
    weights: Array  # [links]


_NONE = np.empty(0, np.int64)


class Job(NamedTuple):
    matrix: Array  # [measurements, labels]
    bias: Array  # [examples, units]
    mix: Array
    slopes: Array  # [examples, labels]
    position: Array  # where each example starts; then the point where it ends
    steps_taken: Array  # [examples]; -1 if it did not converge
    activation: int  # of all units, if there is no wiring
    bowl: float  # the score also has bowl·Σ y² / 2
    mirror: bool
    nesterov: bool
    steps: int
    rate: float
    fastest: float  # the most to which the rate may grow, if it adapts; else 0
    momentum: float
    entropy: float
    tol: float
    wiring: Wiring = Wiring(_NONE, _NONE, np.empty(0, bool), _NONE, np.empty(0, np.uint32), np.empty(0))
    state_at: Array = _NONE  # [variables + 1], if the labels are the states of variables

    def work(self) -> int:
        """Return about how many inner steps one step of one example takes."""
        wired = 2 * len(self.wiring.sources) + 30 * len(self.wiring.functions)
        return int(self.slopes.shape[1] * (2 * len(self.matrix) + 30) + wired)


@twinned("label_energy.run")
def run(job: Job) -> None:
    examples, places = len(job.slopes), job.slopes.shape[1] + job.mix.shape[1]
    steps = float(examples * job.steps) * job.work()
    tasks, descend = min(examples, parallel.parts_for(steps / 8)), _descend.sized(steps)
    parallel.share(
        lambda task: descend(job, np.empty((6, places)), task * examples // tasks, (task + 1) * examples // tasks),
        tasks,
        steps / 8,
    )


def run_until(deadline: float, run: Callable[[Job], None], job: Job) -> int:
    """Calls `run(job)` with as many of its steps as can be taken by `deadline`, and returns that number.

    A kernel cannot read the clock, least of all on a GPU. So short runs measure its speed, and each longer one starts
    afresh. An example that converges in time therefore ends exactly where it would without a deadline.
    """
    if deadline == math.inf:
        run(job)
        return job.steps
    start = job.position.copy()
    steps = min(job.steps, math.ceil(_TRIAL_WORK / (len(job.slopes) * job.work())))
    while True:
        began = clock()
        run(job._replace(steps=steps))
        now = clock()
        affordable = steps * (deadline - now) / max(now - began, 1e-9)
        if (job.steps_taken >= 0).all() or steps == job.steps or affordable < steps + 1:
            return steps
        steps = int(min(job.steps, affordable, steps * _TRIAL_GROWTH))
        job.position[...] = start


@helper
def _sigmoid(x: float) -> float:
    small = exp_of_negative(-abs(x))
    return (1.0 if x > 0 else small) / (1.0 + small)


@helper
def _value(function: int, x: float) -> float:
    if function == SOFTPLUS:
        return max(x, 0.0) + math.log1p(exp_of_negative(-abs(x)))
    if function == RELU:
        return max(x, 0.0)
    if function == HARDTANH:
        return min(max(x, -1.0), 1.0)
    if function == TANH:
        return math.tanh(x)
    if function == SIGMOID:
        return _sigmoid(x)
    return np.log(x) if function == LOG else abs(x) if function == ABS else x


@helper
def _slope(function: int, x: float) -> float:
    if function == SOFTPLUS:
        return _sigmoid(x)
    if function <= HARDTANH:
        return 1.0 if (x > 0 if function == RELU else abs(x) < 1) else 0.0
    if function <= SIGMOID:
        middle = _sigmoid(2 * x if function == TANH else x)
        return middle * (1 - middle) * (4 if function == TANH else 1)
    return 1 / x if function == LOG else np.sign(x) if function == ABS else 1.0


@helper
def _backpropagate(job: Job, example: int, values: Array, gradient: Array, pushes: Array) -> None:
    """Turn the measurements in `pushes` into the score's derivatives by them, and add what links give to `gradient`."""
    wiring, labels = job.wiring, job.slopes.shape[1]
    for unit in range(len(wiring.functions)):
        x = job.bias[example, unit] + (pushes[unit] if unit < len(job.matrix) else 0.0)
        for link in range(np.uint64(wiring.link_at[unit]), np.uint64(wiring.link_at[unit + 1])):
            x += wiring.weights[link] * values[wiring.sources[link]]
        pushes[unit], gradient[labels + unit] = x, -job.mix[example, unit]
        if wiring.is_read[unit]:
            function = wiring.functions[unit]
            values[labels + unit] = x * values[wiring.partners[unit]] if function == PRODUCT else _value(function, x)
    for unit in range(len(wiring.functions) - 1, -1, -1):
        push = gradient[labels + unit]
        if wiring.functions[unit] == PRODUCT:
            gradient[wiring.partners[unit]] += push * pushes[unit]
            push *= values[wiring.partners[unit]]
        else:
            push *= _slope(wiring.functions[unit], pushes[unit])
        pushes[unit] = push
        for link in range(np.uint64(wiring.link_at[unit]), np.uint64(wiring.link_at[unit + 1])):
            gradient[wiring.sources[link]] += wiring.weights[link] * push


@helper
def _clipped(x: float) -> float:
    return 0.0 if x < 0.0 else 1.0 if x > 1.0 else x


@helper
def _softmax(state_at: Array, logits: Array, point: Array) -> None:
    for variable in range(len(state_at) - 1):
        first, stop, peak = np.uint64(state_at[variable]), np.uint64(state_at[variable + 1]), -np.inf
        for at in range(first, stop):
            peak = logits[at] if logits[at] > peak else peak
        for at in range(first, stop):
            point[at] = logits[at] - peak
    for at in range(state_at[-1]):
        point[at] = exp_of_negative(point[at])
    for variable in range(len(state_at) - 1):
        first, stop, total = np.uint64(state_at[variable]), np.uint64(state_at[variable + 1]), 0.0
        for at in range(first, stop):
            total += point[at]
        for at in range(first, stop):
            point[at] *= 1 / total


@helper
def _unsettled(state_at: Array, gradient: Array, point: Array, tol: float) -> int:
    """Return 1 if some variable would gain `tol` or more, to first order, by going to its best state."""
    for variable in range(len(state_at) - 1):
        best, mean = -np.inf, 0.0
        for at in range(state_at[variable], state_at[variable + 1]):
            best, mean = max(best, gradient[at]), mean + gradient[at] * point[at]
        if not max(best - mean, 0.0) < tol:
            return 1
    return 0


@kernel
@reassociated
def _descend(job: Job, scratch: Array, first: int, stop: int) -> None:
    velocity, ahead, point, previous, gradient = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    pushes, wired = scratch[5], len(job.wiring.functions) > 0
    labels, lead, entropy, bowl = job.slopes.shape[1], job.momentum if job.nesterov else 0.0, job.entropy, job.bowl
    for example in range(first, stop):
        position, slopes, rate = job.position[example], job.slopes[example], job.rate
        job.steps_taken[example] = -1
        for at in range(labels):
            velocity[at] = previous[at] = 0.0
        for step in range(job.steps + 1):
            last = step == job.steps
            for at in range(labels):
                ahead[at] = position[at] + (0.0 if last else lead) * velocity[at]
            if len(job.state_at):
                _softmax(job.state_at, ahead, point)
            for at in range(labels if job.mirror and not len(job.state_at) else 0):
                point[at] = _sigmoid(ahead[at])
            for at in range(0 if job.mirror else labels):
                point[at] = _clipped(ahead[at])
                ahead[at] = np.log(max(point[at], 1e-12) / max(1 - point[at], 1e-12)) if entropy else 0.0
            for at in range(labels):
                gradient[at] = slopes[at] + bowl * point[at] - entropy * ahead[at]
            for row in range(len(job.matrix)):
                weights, total = job.matrix[row], 0.0
                for at in range(labels):
                    total += weights[at] * point[at]
                pushes[row] = total
            if wired:
                _backpropagate(job, example, point, gradient, pushes)
            for row in range(len(job.matrix)):
                weights, push = job.matrix[row], pushes[row]
                if not wired:
                    push = -job.mix[example, row] * _slope(job.activation, push + job.bias[example, row])
                for at in range(labels):
                    gradient[at] += push * weights[at]
            unsettled, agreement = 0, 0.0
            for at in range(labels):
                unsettled += not gradient[at] * ((1.0 if gradient[at] > 0 else 0.0) - point[at]) < job.tol
                agreement += gradient[at] * (point[at] - previous[at])
                previous[at] = point[at]
            unsettled = _unsettled(job.state_at, gradient, point, job.tol) if len(job.state_at) else unsettled
            if unsettled == 0 or last:
                job.steps_taken[example] = step if unsettled == 0 else -1
                break
            if job.fastest:
                rate = rate * SHRINK if step and agreement < 0 else min(rate * GROW, job.fastest)
            for at in range(labels):
                velocity[at] = job.momentum * velocity[at] + rate * gradient[at]
                position[at] = position[at] + velocity[at] if job.mirror else _clipped(position[at] + velocity[at])
        for at in range(labels):
            position[at] = point[at] if math.isfinite(gradient[at]) else math.nan
