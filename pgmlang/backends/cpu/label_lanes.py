"""The steps of `label_energy` in float32, with an example in each lane of a vector.

When an example stops, the next one takes its lane. Lanes never mix, so an answer does not depend on its neighbours.
"""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pgmlang.backends import twinned
from pgmlang.backends.cpu import team
from pgmlang.backends.cpu.intrinsics import (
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
from pgmlang.backends.cpu.jit import helper, kernel
from pgmlang.backends.cpu.label_energy import GROW, SHRINK, Job
from pgmlang.backends.cpu.team import fetch_add
from pgmlang.backends.cpu.vector_math import ROUNDER, Vector, vector_log
from pgmlang.ir.arrays import Array

LANES = 16  # two registers, so that each weight that is loaded serves twice
ROWS = 5  # measurements that are taken together, and stay in registers
WIDE = 2 * LANES  # the sigmoids of two labels at once hide each other's latency


class Room(NamedTuple):
    """A thread's scratch."""

    position: Array  # [labels, lanes], as are the next five
    slopes: Array
    velocity: Array
    point: Array
    previous: Array
    gradient: Array
    bias: Array  # [measurements, lanes], as are the next two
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
    job = job._replace(matrix=matrix.reshape(blocks, ROWS, labels).transpose(0, 2, 1).copy())
    # A plain mirror step gives (1 − rate·entropy)·position + rate·(the rest of the gradient). With no test of
    # convergence, that can be added up in place of the gradient.
    direct = job.mirror and not (job.tol or job.momentum or job.fastest)
    if direct:
        job = job._replace(entropy=job.rate * job.entropy - 1, bowl=job.rate * job.bowl)
    lengths = [labels * LANES + WIDE] * 6 + [-(-blocks * ROWS * LANES // WIDE) * WIDE] * 3 + [WIDE] * 3
    starts = [0, *accumulate(-(-length // 16) * 16 for length in lengths)]
    nanoseconds, taken = examples * (job.steps + 1.0) * labels * (1 + blocks) / 4, np.zeros(1, np.int64)

    def work(_: int) -> None:
        floats = team.aligned(starts[-1])
        arrays = [floats[start : start + length] for start, length in zip(starts, lengths, strict=False)]
        arrays[5] = arrays[0 if direct else 5]
        counters = np.full((4, LANES), -1)[1:3]  # far from those of other threads
        _descend(job, Room._make([*arrays, *counters, direct]), taken)

    team.share(work, min(team.threads_for(nanoseconds), -(-examples // LANES)), nanoseconds)


@helper
def _enter(job: Job, room: Room, lane: int, example: int) -> None:
    room.example[lane], room.step[lane], room.rate[lane] = example, 0, job.rate
    position, slopes = job.position[example], job.slopes[example]
    scale = np.float32(job.rate if room.direct else 1.0)
    for label in range(np.uint64(len(slopes))):
        at = np.uint64(label * np.uint64(LANES) + np.uint64(lane))
        room.position[at], room.slopes[at] = position[label], scale * slopes[label]
        if job.momentum:
            room.velocity[at] = 0.0
    for row in range(job.mix.shape[1]):
        room.bias[row * LANES + lane] = job.bias[example, row]
        room.mix[row * LANES + lane] = scale * job.mix[example, row]


@helper
def _leave(job: Job, room: Room, lane: int) -> None:
    """A gradient that is not finite makes the point NaN."""
    point = job.position[room.example[lane]]
    for label in range(np.uint64(len(point))):
        at = np.uint64(label * np.uint64(LANES) + np.uint64(lane))
        point[label] = (room.point[at] - np.float32(1e-25)) + np.float32(0.0) * room.gradient[at]
    for label in range(np.uint64(len(point))):
        point[label] = np.float32(0.0) if point[label] < 0 else point[label]
    room.example[lane] = -1


@helper
def _sigmoid(x: Vector) -> Vector:
    """At least 1e-26, so that its products are not denormal. `_leave` takes that off again."""
    x = smaller(60.0, larger(-60.0, x))
    rounded = fma(x, -1.4426950408889634, ROUNDER)
    r = fma(rounded - ROUNDER, 0.6931471805599453, x)  # exp(−x) is a power of two times exp(−r), with |r| ≤ 0.35
    even = fma(r, r, 12.030136)  # exp(r) is (even + odd) / (even − odd), to 5e-7: Padé's, with the error levelled
    top = fma(r, 6.0150305, even)
    return top / fma(fma(r, -6.0150305, even), power_of_rounded(rounded), top)


@helper
def _look(job: Job, room: Room, entries: int) -> None:
    """Sets the point, and the gradient there of all but the energy."""
    for at in range(0, entries, WIDE):
        ahead = load(room.position, at, WIDE)
        if job.nesterov:
            ahead = fma(load(room.lead, 0, WIDE), load(room.velocity, at, WIDE), ahead)
        if job.mirror:
            point = _sigmoid(ahead)
        else:
            point = smaller(larger(ahead, 0.0), 1.0)
            ahead = vector_log(larger(point, 1e-12) / larger(1.0 - point, 1e-12)) if job.entropy else point
        if job.fastest:
            store(room.previous, at, load(room.point, at, WIDE))
        store(room.point, at, point)
        gradient = fma(ahead, -job.entropy, load(room.slopes, at, WIDE))
        store(room.gradient, at, fma(point, job.bowl, gradient) if job.bowl else gradient)


@helper
def _measure(matrix: Array, room: Room, block: int) -> None:
    """Sets a block of the pushes to matrix·point."""
    a = b = c = d = e = splat(0.0, LANES)
    for label in range(matrix.shape[1]):
        y, w = load(room.point, label * LANES, LANES), matrix[block, np.uint64(label)]
        a, b, c, d, e = fma(y, w[0], a), fma(y, w[1], b), fma(y, w[2], c), fma(y, w[3], d), fma(y, w[4], e)
    totals = a, b, c, d, e
    for row in range(ROWS):
        store(room.pushes, (block * ROWS + row) * LANES, totals[row])


@helper
def _activate(activation: int, room: Room) -> None:
    """From measurements to the score's slopes by them."""
    for at in range(0, len(room.pushes), WIDE):
        x = load(room.pushes, at, WIDE) + load(room.bias, at, WIDE)
        slope = _sigmoid(2.0 * x if activation == 3 else x)
        if activation == 1:
            slope = if_less(0.0, x, 1.0, 0.0)
        elif activation == 2:
            slope = if_less(magnitude(x), 1.0, 1.0, 0.0)
        elif activation > 2:
            slope = slope * (1.0 - slope) * (4.0 if activation == 3 else 1.0)
        store(room.pushes, at, slope * (0.0 - load(room.mix, at, WIDE)))


@helper
def _push(matrix: Array, room: Room, block: int) -> None:
    """Adds a block of pushes·matrix to the gradient."""
    own = room.pushes[block * ROWS * LANES :]
    a, b, c, d = load(own, 0, LANES), load(own, LANES, LANES), load(own, 2 * LANES, LANES), load(own, 3 * LANES, LANES)
    e = load(own, 4 * LANES, LANES)
    for label in range(matrix.shape[1]):
        at, w = label * LANES, matrix[block, np.uint64(label)]
        before = load(room.gradient, at, LANES)
        store(room.gradient, at, fma(a, w[0], fma(b, w[1], fma(c, w[2], fma(d, w[3], fma(e, w[4], before))))))


@helper
def _adapt(job: Job, room: Room, entries: int) -> None:
    agreement, rate = splat(0.0, LANES), load(room.rate, 0, LANES)
    for at in range(0, entries, LANES):
        moved = load(room.point, at, LANES) - load(room.previous, at, LANES)
        agreement = fma(load(room.gradient, at, LANES), moved, agreement)
    store(room.gap, 0, agreement)
    for lane in range(LANES):
        room.gap[lane] = room.gap[lane] if room.step[lane] else 0.0
    store(room.rate, 0, if_less(load(room.gap, 0, LANES), 0.0, rate * SHRINK, smaller(rate * GROW, job.fastest)))


@helper
def _move(job: Job, room: Room, entries: int) -> None:
    """Also sets each lane's gap: the most that a label could have gained."""
    gap, rate = splat(0.0, LANES), load(room.rate, 0, LANES)
    for at in range(0, entries, LANES):
        gradient = load(room.gradient, at, LANES)
        gap = larger(gap, larger(gradient, 0.0) - gradient * load(room.point, at, LANES))
        velocity = rate * gradient
        if job.momentum:
            velocity = fma(load(room.velocity, at, LANES), job.momentum, velocity)
            store(room.velocity, at, velocity)
        position = load(room.position, at, LANES) + velocity
        store(room.position, at, position if job.mirror else smaller(larger(position, 0.0), 1.0))
    store(room.gap, 0, gap)


@kernel
def _descend(job: Job, room: Room, taken: Array) -> None:
    """Takes `LANES` examples at a time until none are left. `taken` counts those turns, for all threads."""
    examples, entries = len(job.slopes), job.slopes.shape[1] * LANES
    first = stop = busy = 0
    while True:
        for lane in range(LANES):
            if room.example[lane] < 0 and first == stop < examples:
                first = min(fetch_add(taken, 0) * LANES, examples)
                stop = min(first + LANES, examples)
            if room.example[lane] < 0 and first < stop:
                _enter(job, room, lane, first)
                first, busy = first + 1, busy + 1
        if not busy:
            return
        for at in range(WIDE if job.nesterov else 0):
            room.lead[at] = 0.0 if room.step[at % LANES] == job.steps else job.momentum
        _look(job, room, entries)
        blocks = 0 if room.direct and room.step[0] == job.steps else len(job.matrix)
        for block in range(blocks):
            _measure(job.matrix, room, block)
        _activate(job.activation, room)
        for block in range(blocks):
            _push(job.matrix, room, block)
        if job.fastest:
            _adapt(job, room, entries)
        if not room.direct:
            _move(job, room, entries)
        for lane in range(LANES):
            settled = room.gap[lane] < job.tol
            if room.example[lane] >= 0 and (settled or room.step[lane] == job.steps):
                job.steps_taken[room.example[lane]] = room.step[lane] if settled else -1
                _leave(job, room, lane)
                busy -= 1
            room.step[lane] += 1
