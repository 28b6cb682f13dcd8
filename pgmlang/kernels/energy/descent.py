"""Gradient inference for a label energy network (Belanger and McCallum 2016), one example at a time.

It maximises slopes·y − mix·g(matrix·y + bias) over y in [0, 1]^labels. A step costs O(measurements · labels), and an
example that has converged costs no more. It takes the same steps as `inference.descent`, and is tested against it.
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
SHRINK, GROW = 0.5, 1.1  # of a rate that adapts: after a step that went too far, and after any other

_TRIAL_WORK = 2e7  # inner steps of the first run under a deadline, which take some milliseconds
_TRIAL_GROWTH = 16


class Job(NamedTuple):
    matrix: Array  # [measurements, labels]
    bias: Array  # [examples, measurements]
    mix: Array
    slopes: Array  # [examples, labels]
    position: Array  # where each example starts; then the point where it ends
    steps_taken: Array  # [examples]; -1 if it did not converge
    activation: int
    bowl: float  # the score also has bowl·Σ y² / 2
    mirror: bool
    nesterov: bool
    steps: int
    rate: float
    fastest: float  # the most to which the rate may grow, if it adapts; else 0
    momentum: float
    entropy: float
    tol: float


@twinned("label_energy.run")
def run(job: Job) -> None:
    examples, labels = job.slopes.shape
    steps = float(examples * job.steps) * labels * (2 * len(job.matrix) + 30)
    tasks, descend = min(examples, 4 * parallel.threads_for(steps / 8)), _descend.sized(steps)
    parallel.share(
        lambda task: descend(job, np.empty((5, labels)), task * examples // tasks, (task + 1) * examples // tasks),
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
    steps = min(job.steps, math.ceil(_TRIAL_WORK / (job.slopes.size * (2 * len(job.matrix) + 30))))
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
def _slope(activation: int, x: float) -> float:
    if activation == 0:
        return _sigmoid(x)
    if activation <= 2:
        return 1.0 if (x > 0 if activation == 1 else abs(x) < 1) else 0.0
    middle = _sigmoid(2 * x if activation == 3 else x)
    return middle * (1 - middle) * (4 if activation == 3 else 1)


@helper
def _clipped(x: float) -> float:
    return 0.0 if x < 0.0 else 1.0 if x > 1.0 else x


@kernel
@reassociated
def _descend(job: Job, scratch: Array, first: int, stop: int) -> None:
    velocity, ahead, point, previous, gradient = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    labels, lead, entropy, bowl = len(point), job.momentum if job.nesterov else 0.0, job.entropy, job.bowl
    for example in range(first, stop):
        position, slopes, rate = job.position[example], job.slopes[example], job.rate
        job.steps_taken[example] = -1
        for at in range(labels):
            velocity[at] = previous[at] = 0.0
        for step in range(job.steps + 1):
            last = step == job.steps
            for at in range(labels):
                ahead[at] = position[at] + (0.0 if last else lead) * velocity[at]
            for at in range(labels if job.mirror else 0):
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
                push = job.mix[example, row] * _slope(job.activation, total + job.bias[example, row])
                for at in range(labels):
                    gradient[at] -= push * weights[at]
            unsettled, agreement = 0, 0.0
            for at in range(labels):
                unsettled += not gradient[at] * ((1.0 if gradient[at] > 0 else 0.0) - point[at]) < job.tol
                agreement += gradient[at] * (point[at] - previous[at])
                previous[at] = point[at]
            if unsettled == 0 or last:
                job.steps_taken[example] = step if unsettled == 0 else -1
                break
            if job.fastest:
                rate = rate * SHRINK if step and agreement < 0 else min(rate * GROW, job.fastest)
            for at in range(labels):
                velocity[at] = job.momentum * velocity[at] + rate * gradient[at]
                position[at] = position[at] + velocity[at] if job.mirror else _clipped(position[at] + velocity[at])
        for at in range(labels):
            position[at] = point[at]
