"""The steps of `descent` in float32, with an example in each lane of a vector.

When an example stops, the next one takes its lane. Lanes never mix, so an answer does not depend on its neighbours.
"""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels import twinned
from pgmlang.kernels.energy.descent import (
    ABS,
    GROW,
    HARDTANH,
    IDENTITY,
    LOG,
    PRODUCT,
    RELU,
    SHRINK,
    SIGMOID,
    SOFTPLUS,
    TANH,
    Job,
)
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.runtime.parallel import fetch_add
from pgmlang.kernels.simd.vector_math import ROUNDER, Vector, vector_exp, vector_log
from pgmlang.kernels.simd.vectors import (
    fma,
    if_less,
    larger,
    load,
    magnitude,
    power_of_rounded,
    smaller,
    splat,
    store,
)

LANES = 16  # two registers, so that each weight that is loaded serves twice
ROWS = 5  # measurements that are taken together, and stay in registers
WIDE = 2 * LANES  # the sigmoids of two labels at once hide each other's latency
WIRED = STATES = 0  # the kernel is compiled apart for jobs with a wiring, and for those with `state_at`


class _Scratch(NamedTuple):
    """The scratch arrays of one thread."""

    position: Array  # [places, lanes], as are the next five
    slopes: Array
    velocity: Array
    point: Array
    previous: Array
    gradient: Array
    bias: Array  # [units, lanes], as are the next two
    mix: Array
    pushes: Array
    rate: Array  # [lanes]
    gap: Array
    lead: Array  # [WIDE]: how far along its velocity each lane looks
    example: Array  # [lanes]; -1 where there is none
    step: Array
    direct: bool  # whether the gradient is the position itself


@twinned("label_energy.run")
def run(job: Job) -> None:
    (examples, labels), blocks = job.slopes.shape, -(-len(job.matrix) // ROWS)
    matrix = np.zeros((blocks * ROWS, labels), np.float32)
    matrix[: len(job.matrix)] = job.matrix
    wiring, units = job.wiring._replace(weights=job.wiring.weights.astype(np.float32)), job.mix.shape[1]
    job = job._replace(matrix=matrix.reshape(blocks, ROWS, labels).transpose(0, 2, 1).copy(), wiring=wiring)
    variant = {name: 1 for name, part in (("WIRED", wiring.functions), ("STATES", job.state_at)) if len(part)}
    descend = _descend.specialised(**variant) if variant else _descend
    # A plain mirror step gives (1 − rate·entropy)·position + rate·(the rest of the gradient). With no test of
    # convergence, that can be added up in place of the gradient.
    direct = job.mirror and not (job.tol or job.momentum or job.fastest)
    if direct:
        job = job._replace(entropy=job.rate * job.entropy - 1, bowl=job.rate * job.bowl)
    lengths = (
        [(labels + units) * LANES + WIDE] * 6 + [-(-max(blocks * ROWS, units) * LANES // WIDE) * WIDE] * 3 + [WIDE] * 3
    )
    starts = [0, *accumulate(-(-length // 16) * 16 for length in lengths)]
    nanoseconds, taken = examples * (job.steps + 1.0) * labels * (1 + blocks) / 4, np.zeros(1, np.int64)

    def work(_: int) -> None:
        floats = parallel.aligned(starts[-1])
        arrays = [floats[start : start + length] for start, length in zip(starts, lengths, strict=False)]
        arrays[5] = arrays[0 if direct else 5]
        counters = np.full((4, LANES), -1)[1:3]  # far from those of other threads
        descend(job, _Scratch._make([*arrays, *counters, direct]), taken)

    parallel.share(work, min(parallel.threads_for(nanoseconds), -(-examples // LANES)), nanoseconds)


@helper
def _enter(job: Job, scratch: _Scratch, lane: int, example: int) -> None:
    """Load an example into a lane."""
    scratch.example[lane], scratch.step[lane], scratch.rate[lane] = example, 0, job.rate
    position, slopes = job.position[example], job.slopes[example]
    scale = np.float32(job.rate if scratch.direct else 1.0)
    for label in range(np.uint64(len(slopes))):
        at = np.uint64(label * np.uint64(LANES) + np.uint64(lane))
        scratch.position[at], scratch.slopes[at] = position[label], scale * slopes[label]
        if job.momentum:
            scratch.velocity[at] = 0.0
    for row in range(job.mix.shape[1]):
        scratch.bias[row * LANES + lane] = job.bias[example, row]
        scratch.mix[row * LANES + lane] = scale * job.mix[example, row]


@helper
def _leave(job: Job, scratch: _Scratch, lane: int) -> None:
    """Store the lane's final point and free the lane. A gradient that is not finite makes the point NaN."""
    point = job.position[scratch.example[lane]]
    for label in range(np.uint64(len(point))):
        at = np.uint64(label * np.uint64(LANES) + np.uint64(lane))
        point[label] = (scratch.point[at] - np.float32(1e-25)) + np.float32(0.0) * scratch.gradient[at]
    for label in range(np.uint64(len(point))):
        point[label] = np.float32(0.0) if point[label] < 0 else point[label]
    scratch.example[lane] = -1


@helper
def _sigmoid(x: Vector) -> Vector:
    """Return the sigmoid, at least 1e-26 so that products are not denormal. `_leave` subtracts that floor."""
    x = smaller(60.0, larger(-60.0, x))
    rounded = fma(x, -1.4426950408889634, ROUNDER)
    r = fma(rounded - ROUNDER, 0.6931471805599453, x)  # exp(−x) is a power of two times exp(−r), with |r| ≤ 0.35
    even = fma(r, r, 12.030136)  # exp(r) is (even + odd) / (even − odd), to 5e-7: Padé's, with the error levelled
    top = fma(r, 6.0150305, even)
    return top / fma(fma(r, -6.0150305, even), power_of_rounded(rounded), top)


@helper
def _softmax(job: Job, scratch: _Scratch) -> None:
    """Set the look-ahead point, where the labels are the states of variables. It has the floor of `_sigmoid`."""
    for variable in range(len(job.state_at) - 1):
        first, stop = job.state_at[variable] * LANES, job.state_at[variable + 1] * LANES
        peak, total = splat(-np.inf, LANES), splat(0.0, LANES)
        for at in range(first, stop, LANES):
            ahead = load(scratch.position, at, LANES)
            if job.nesterov:
                ahead = fma(load(scratch.lead, 0, LANES), load(scratch.velocity, at, LANES), ahead)
            store(scratch.previous, at, load(scratch.point, at, LANES))
            store(scratch.point, at, ahead)
            peak = larger(ahead, peak)
        for at in range(first, stop, LANES):
            weight = vector_exp(larger(load(scratch.point, at, LANES) - peak, -60.0))
            store(scratch.point, at, weight)
            total += weight
        for at in range(first, stop, LANES):
            store(scratch.point, at, load(scratch.point, at, LANES) * (1.0 / total))


@helper
def _gap_of_states(job: Job, scratch: _Scratch) -> Vector:
    """Return the most that a single variable could gain by going to its best state, to first order."""
    gap = splat(0.0, LANES)
    for variable in range(len(job.state_at) - 1):
        best, mean = splat(-np.inf, LANES), splat(0.0, LANES)
        for at in range(job.state_at[variable] * LANES, job.state_at[variable + 1] * LANES, LANES):
            gradient = load(scratch.gradient, at, LANES)
            best, mean = larger(gradient, best), fma(gradient, load(scratch.point, at, LANES), mean)
        gap = larger(gap, best - mean)
    return gap


@helper
def _look_ahead(job: Job, scratch: _Scratch, entries: int) -> None:
    """Set the look-ahead point, and the gradient there of every term but the energy."""
    if STATES:
        _softmax(job, scratch)
    for at in range(0, entries, WIDE):
        ahead = load(scratch.position, at, WIDE)
        if job.nesterov:
            ahead = fma(load(scratch.lead, 0, WIDE), load(scratch.velocity, at, WIDE), ahead)
        if STATES:
            point = load(scratch.point, at, WIDE)
        elif job.mirror:
            point = _sigmoid(ahead)
        else:
            point = smaller(larger(ahead, 0.0), 1.0)
            ahead = vector_log(larger(point, 1e-12) / larger(1.0 - point, 1e-12)) if job.entropy else point
        if job.fastest and not STATES:
            store(scratch.previous, at, load(scratch.point, at, WIDE))
        store(scratch.point, at, point)
        gradient = fma(ahead, -job.entropy, load(scratch.slopes, at, WIDE))
        store(scratch.gradient, at, fma(point, job.bowl, gradient) if job.bowl else gradient)


@helper
def _measure(matrix: Array, scratch: _Scratch, block: int) -> None:
    """Sets a block of the pushes to matrix·point."""
    a = b = c = d = e = splat(0.0, LANES)
    for label in range(matrix.shape[1]):
        y, w = load(scratch.point, label * LANES, LANES), matrix[block, np.uint64(label)]
        a, b, c, d, e = fma(y, w[0], a), fma(y, w[1], b), fma(y, w[2], c), fma(y, w[3], d), fma(y, w[4], e)
    totals = a, b, c, d, e
    for row in range(ROWS):
        store(scratch.pushes, (block * ROWS + row) * LANES, totals[row])


@helper
def _value(function: int, x: Vector) -> Vector:
    if function == SOFTPLUS:
        return larger(x, 0.0) - vector_log(_sigmoid(magnitude(x)))
    if function == RELU:
        return larger(x, 0.0)
    if function == HARDTANH:
        return smaller(larger(x, -1.0), 1.0)
    if function <= SIGMOID:
        return fma(_sigmoid(2.0 * x), 2.0, -1.0) if function == TANH else _sigmoid(x)
    if function == LOG:
        return if_less(0.0, x, vector_log(x), np.nan)
    return magnitude(x) if function == ABS else x


@helper
def _slope(function: int, x: Vector) -> Vector:
    if function == RELU:
        return if_less(0.0, x, 1.0, 0.0)
    if function == HARDTANH:
        return if_less(magnitude(x), 1.0, 1.0, 0.0)
    if function == ABS:
        return if_less(0.0, x, 1.0, if_less(x, 0.0, -1.0, 0.0))
    if function == LOG:
        return 1.0 / x
    middle = _sigmoid(2.0 * x if function == TANH else x)
    return middle if function == SOFTPLUS else middle * (1.0 - middle) * (4.0 if function == TANH else 1.0)


@helper
def _activate(activation: int, scratch: _Scratch) -> None:
    """Turn the measurements into the derivatives of the score with respect to them."""
    for at in range(0, len(scratch.pushes), WIDE):
        x = load(scratch.pushes, at, WIDE) + load(scratch.bias, at, WIDE)
        store(scratch.pushes, at, _slope(activation, x) * (0.0 - load(scratch.mix, at, WIDE)))


@helper
def _backpropagate(job: Job, scratch: _Scratch, entries: int) -> None:
    """Do `_activate` for units with a wiring. Their values and gradients follow the `entries` of the labels."""
    wiring, values, gradient, pushes = job.wiring, scratch.point, scratch.gradient, scratch.pushes
    for unit in range(len(wiring.functions)):
        at, function = unit * LANES, wiring.functions[unit]
        x = load(scratch.bias, at, LANES)
        if unit < len(job.matrix) * ROWS:
            x += load(pushes, at, LANES)
        for link in range(np.uint64(wiring.link_at[unit]), np.uint64(wiring.link_at[unit + 1])):
            x = fma(load(values, wiring.sources[link] * LANES, LANES), wiring.weights[link], x)
        store(pushes, at, x)
        store(gradient, entries + at, 0.0 - load(scratch.mix, at, LANES))
        if function == PRODUCT:
            store(values, entries + at, x * load(values, wiring.partners[unit] * LANES, LANES))
        elif wiring.is_read[unit]:
            store(values, entries + at, _value(function, x))
    for unit in range(len(wiring.functions) - 1, -1, -1):
        at, function = unit * LANES, wiring.functions[unit]
        x, push = load(pushes, at, LANES), load(gradient, entries + at, LANES)
        if function == PRODUCT:
            partner = wiring.partners[unit] * LANES
            store(gradient, partner, fma(push, x, load(gradient, partner, LANES)))
            push *= load(values, partner, LANES)
        elif function != IDENTITY:
            push *= _slope(function, x)
        store(pushes, at, push)
        for link in range(np.uint64(wiring.link_at[unit]), np.uint64(wiring.link_at[unit + 1])):
            source = wiring.sources[link] * LANES
            store(gradient, source, fma(push, wiring.weights[link], load(gradient, source, LANES)))


@helper
def _push(matrix: Array, scratch: _Scratch, block: int) -> None:
    """Adds a block of pushes·matrix to the gradient."""
    pushes = scratch.pushes[block * ROWS * LANES :]
    a, b, c, d = (
        load(pushes, 0, LANES),
        load(pushes, LANES, LANES),
        load(pushes, 2 * LANES, LANES),
        load(pushes, 3 * LANES, LANES),
    )
    e = load(pushes, 4 * LANES, LANES)
    for label in range(matrix.shape[1]):
        at, w = label * LANES, matrix[block, np.uint64(label)]
        before = load(scratch.gradient, at, LANES)
        store(scratch.gradient, at, fma(a, w[0], fma(b, w[1], fma(c, w[2], fma(d, w[3], fma(e, w[4], before))))))


@helper
def _adapt(job: Job, scratch: _Scratch, entries: int) -> None:
    """Shrink each lane's rate if its last step overshot, and otherwise grow it."""
    agreement, rate = splat(0.0, LANES), load(scratch.rate, 0, LANES)
    for at in range(0, entries, LANES):
        moved = load(scratch.point, at, LANES) - load(scratch.previous, at, LANES)
        agreement = fma(load(scratch.gradient, at, LANES), moved, agreement)
    store(scratch.gap, 0, agreement)
    for lane in range(LANES):
        scratch.gap[lane] = scratch.gap[lane] if scratch.step[lane] else 0.0
    store(scratch.rate, 0, if_less(load(scratch.gap, 0, LANES), 0.0, rate * SHRINK, smaller(rate * GROW, job.fastest)))


@helper
def _move(job: Job, scratch: _Scratch, entries: int) -> None:
    """Take a step, and set each lane's gap: the most that a single label could have gained."""
    gap, rate = splat(0.0, LANES), load(scratch.rate, 0, LANES)
    for at in range(0, entries, LANES):
        gradient = load(scratch.gradient, at, LANES)
        gap = larger(gap, larger(gradient, 0.0) - gradient * load(scratch.point, at, LANES))
        velocity = rate * gradient
        if job.momentum:
            velocity = fma(load(scratch.velocity, at, LANES), job.momentum, velocity)
            store(scratch.velocity, at, velocity)
        position = load(scratch.position, at, LANES) + velocity
        store(scratch.position, at, position if job.mirror else smaller(larger(position, 0.0), 1.0))
    if STATES:
        gap = _gap_of_states(job, scratch)
    store(scratch.gap, 0, gap)


@kernel
def _descend(job: Job, scratch: _Scratch, taken: Array) -> None:
    """Optimise `LANES` examples at a time until none is left. `taken` counts the batches claimed by all threads."""
    examples, entries = len(job.slopes), job.slopes.shape[1] * LANES
    first = stop = busy = 0
    while True:
        for lane in range(LANES):
            if scratch.example[lane] < 0 and first == stop < examples:
                first = min(fetch_add(taken, 0) * LANES, examples)
                stop = min(first + LANES, examples)
            if scratch.example[lane] < 0 and first < stop:
                _enter(job, scratch, lane, first)
                first, busy = first + 1, busy + 1
        if not busy:
            return
        for at in range(WIDE if job.nesterov else 0):
            scratch.lead[at] = 0.0 if scratch.step[at % LANES] == job.steps else job.momentum
        _look_ahead(job, scratch, entries)
        if not (scratch.direct and scratch.step[0] == job.steps):
            for block in range(len(job.matrix)):
                _measure(job.matrix, scratch, block)
            if WIRED:
                _backpropagate(job, scratch, entries)
            else:
                _activate(job.activation, scratch)
            for block in range(len(job.matrix)):
                _push(job.matrix, scratch, block)
        if job.fastest:
            _adapt(job, scratch, entries)
        if not scratch.direct:
            _move(job, scratch, entries)
        for lane in range(LANES):
            settled = scratch.gap[lane] < job.tol
            if scratch.example[lane] >= 0 and (settled or scratch.step[lane] == job.steps):
                job.steps_taken[scratch.example[lane]] = scratch.step[lane] if settled else -1
                _leave(job, scratch, lane)
                busy -= 1
            scratch.step[lane] += 1
