"""The steps of `label_energy` in float32, with an example in each lane of a vector.

When an example stops, the next one takes its lane. Lanes never mix, so an answer does not depend on its neighbours.
"""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pgmlang.backends import twinned
from pgmlang.backends.cpu import team
from pgmlang.backends.cpu.intrinsics import fma, if_less, larger, load, magnitude, power_of_two, smaller, splat, store
from pgmlang.backends.cpu.jit import helper, kernel
from pgmlang.backends.cpu.label_energy import GROW, SHRINK, Job
from pgmlang.backends.cpu.vector_math import Vector, vector_log
from pgmlang.ir.arrays import Array

LANES = 8
ROWS = 8  # measurements that are taken together, each in a register
WIDE = 4 * LANES  # the sigmoids of four labels at once hide each other's latency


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
    lengths = [labels * LANES + WIDE] * 6 + [blocks * ROWS * LANES] * 3 + [WIDE] * 3
    starts = [0, *accumulate(-(-length // 16) * 16 for length in lengths)]
    nanoseconds, groups = examples * (job.steps + 1.0) * labels * (1 + blocks) / 2, -(-examples // LANES)
    threads = team.threads_for(nanoseconds)
    tasks = min(groups, 4 * threads if threads > 1 else 1)

    def work(task: int) -> None:
        floats = team.aligned(starts[-1])
        arrays = [floats[start : start + length] for start, length in zip(starts, lengths, strict=False)]
        arrays[5] = arrays[0 if direct else 5]
        counters = np.full((6, LANES), -1)[2:4]  # far from those of other threads
        first, stop = (min(at * groups // tasks * LANES, examples) for at in (task, task + 1))
        _descend(job, Room._make([*arrays, *counters, direct]), first, stop)

    team.share(work, tasks, nanoseconds)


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
    n = fma(x, -1.4426950408889634, 12582912.0) - 12582912.0  # adding 1.5·2^23 rounds to a whole number
    r = fma(n, 0.6931471805599453, x)  # exp(−x) is 2^n·exp(−r), with |r| ≤ 0.35
    even = fma(r, r, 12.030136)  # exp(r) is (even + odd) / (even − odd), to 5e-7: Padé's, with the error levelled
    top = fma(r, 6.0150305, even)
    return top / fma(fma(r, -6.0150305, even), power_of_two(n), top)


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
        store(room.gradient, at, fma(ahead, -job.entropy, fma(point, job.bowl, load(room.slopes, at, WIDE))))


@helper
def _measure(matrix: Array, room: Room, block: int) -> None:
    """Sets a block of the pushes to matrix·point."""
    a = b = c = d = e = f = g = h = splat(0.0, LANES)
    for label in range(matrix.shape[1]):
        y, w = load(room.point, label * LANES, LANES), matrix[block, np.uint64(label)]
        a, b, c, d = fma(y, w[0], a), fma(y, w[1], b), fma(y, w[2], c), fma(y, w[3], d)
        e, f, g, h = fma(y, w[4], e), fma(y, w[5], f), fma(y, w[6], g), fma(y, w[7], h)
    totals = a, b, c, d, e, f, g, h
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
    own = own[4 * LANES :]
    e, f, g, h = load(own, 0, LANES), load(own, LANES, LANES), load(own, 2 * LANES, LANES), load(own, 3 * LANES, LANES)
    for label in range(matrix.shape[1]):
        at, w = label * LANES, matrix[block, np.uint64(label)]
        half = fma(a, w[0], fma(b, w[1], fma(c, w[2], fma(d, w[3], load(room.gradient, at, LANES)))))
        store(room.gradient, at, half + fma(e, w[4], fma(f, w[5], fma(g, w[6], h * w[7]))))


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
def _descend(job: Job, room: Room, first: int, stop: int) -> None:
    entries, left = job.slopes.shape[1] * LANES, stop - first
    while left:
        for lane in range(LANES):
            if room.example[lane] < 0 and first < stop:
                _enter(job, room, lane, first)
                first += 1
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
                left -= 1
            room.step[lane] += 1
