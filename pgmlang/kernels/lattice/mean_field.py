"""The steps of parallel mean field on a dense CRF (Krähenbühl and Koltun 2011), in float32.

Arrays have a row for each point or corner, padded with states that never get any probability to a multiple of `LANES`.
A row's logits are its unary scores plus its `shift`, which tends to the field that the other points give it.

Memory sets the speed, so one pass slices, updates and splats. The points are cut into *runs*, and each run splats onto
its own copies of the corners: no two threads write to one place, and the sums do not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.sparse import Sparse, from_entries
from pgmlang.kernels.lattice.permutohedral import Lattice
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.simd.vector_math import vector_exp
from pgmlang.kernels.simd.vectors import fma, if_less, lane_max, lane_sum, larger, load, splat, store

LANES = 8
WIDTH = LANES  # of a row; the kernels are specialised for it
_RUN = 2**13  # points, at most
_BLOCK = 32  # points that go through each stage together: the processor overlaps the turns of a short loop
_NEVER = -1e30  # the score of a padding state
_NEGLIGIBLE = -50.0  # below the best logit: such a state gets exactly 0, so that no product is denormal


class _Terms(NamedTuple):
    """The lattices side by side, with their corners numbered one lattice after another."""

    ends: Array  # [terms + 1], into the columns of the next two
    copies: Array  # uint32 [points, columns]: the copy of each of a point's corners
    weights: Array  # [points, columns]
    corners: Array  # uint32 [copies]: what each is a copy of
    diagonals: Array  # [terms, points]
    tables: Array  # [terms * WIDTH * WIDTH]
    potts: Array  # [terms]: whether all the entries off the diagonal are the same
    peaks: Array  # [terms * WIDTH]: for those, the diagonal less that entry


class _Rows(NamedTuple):
    unary: Array
    shift: Array
    beliefs: Array
    previous: Array  # the beliefs of the step before, which the new ones overwrite
    splatted: Array  # by copy
    blurred: Array  # by corner


class Measured(NamedTuple):
    """For each example, at the beliefs from which a step started."""

    gaps: Array  # the largest Frank-Wolfe gap of a variable
    progress: Array  # the gradient times the last move, which is negative if that went too far
    values: Array  # the expected score plus the entropy


def _single(matrix: Sparse) -> Sparse:
    return matrix._replace(columns=matrix.columns.view(np.uint32), values=matrix.values.astype(np.float32))


class MeanField:
    """Holds the beliefs of some examples of equal size. They start as the softmax of the unary scores.

    Args:
        unary: [examples, points, states].
        lattices: the weights of each term.
        tables: the symmetric table [states, states] of each term.
    """

    def __init__(self, unary: Array, lattices: Sequence[Lattice], tables: Sequence[Array]) -> None:
        self._shape = examples, count, states = unary.shape
        self._width = width = -(-states // LANES) * LANES
        self._multiply, self._update = _multiply.specialised(WIDTH=width), _update.specialised(WIDTH=width)
        self._runs = np.append(np.arange(examples)[:, None] * count + np.arange(0, count, _RUN), examples * count)
        self._nanoseconds = 2.0 * examples * count * width
        self._corner_at = offsets(np.array([lattice.slice.width for lattice in lattices]))
        self._blurs = [list(map(_single, lattice.blurs)) for lattice in lattices]
        self._terms, self._copy_at = self._side_by_side(lattices, np.stack(tables))
        corners, copies = int(self._corner_at[-1]), len(self._terms.corners)
        halves = np.full(copies, 0.5)  # since the two orders of blurring are added
        self._gather = _single(from_entries(self._terms.corners, np.arange(copies), corners, copies).scaled(halves))
        self._rows = _Rows(*(parallel.aligned(rows * width) for rows in [examples * count] * 4 + [copies, corners]))
        self._gathered, self._backward, *self._spare = (parallel.aligned(corners * width) for _ in range(4))
        self._sums, peaks = np.zeros((len(self._runs) - 1, 4)), np.empty(len(self._runs) - 1)
        scores = np.require(unary, np.float64, ["C", "W"]).reshape(-1, states)
        self._each_task(lambda *runs: _start(scores, self._rows.unary, peaks, width, self._runs, *runs))
        self._peaks = peaks.reshape(examples, -1).sum(axis=1)
        self._pass(np.zeros(examples), 0)
        self._moved = False

    def _side_by_side(self, lattices: Sequence[Lattice], tables: Array) -> tuple[_Terms, Array]:
        """Return the terms, and where each run's copies start."""
        points, states = int(self._runs[-1]), self._shape[2]
        ends = offsets(np.array([len(lattice.blurs) for lattice in lattices]))
        copies, weights = np.empty((points, ends[-1]), np.uint32), np.empty((points, ends[-1]), np.float32)
        slices = tuple(lattice.slice for lattice in lattices)
        corners, copy_at = np.empty(copies.size, np.uint32), np.zeros(len(self._runs), np.int64)
        _copy_corners(slices, self._runs, np.full(self._corner_at[-1], -1), copies, weights, corners, copy_at)
        padding, others = (0, self._width - states), tables[:, :1, -1:]
        terms = _Terms(
            ends,
            copies,
            weights,
            corners[: copy_at[-1]],
            np.stack([lattice.diagonal for lattice in lattices], dtype=np.float32),
            np.pad(tables, ((0, 0), padding, padding)).astype(np.float32).ravel(),
            (tables == others)[:, ~np.eye(states, dtype=bool)].all(axis=1),
            np.pad(np.diagonal(tables - others, 0, 1, 2), ((0, 0), padding)).astype(np.float32).ravel(),
        )
        return terms, copy_at

    def _each_task(self, work: Callable[[int, int], None]) -> None:
        """Call `work(first, stop)` on ranges that cover the runs."""
        bounds = parallel.balanced(self._runs, min(8 * parallel.threads_for(self._nanoseconds), len(self._runs) - 1))
        parallel.share(lambda at: work(bounds[at], bounds[at + 1]), len(bounds) - 1, self._nanoseconds)

    def _product(self, matrix: Sparse, values: Array, product: Array, threads: int) -> None:
        def work(at: int) -> None:
            self._multiply(matrix, values, product, matrix.height * at // threads, matrix.height * (at + 1) // threads)

        parallel.share(work, threads, len(matrix.columns) * self._width / 4)

    def _blur(self) -> None:
        threads, orders = parallel.threads_for(self._nanoseconds), 2 * len(self._blurs)
        self._product(self._gather, self._rows.splatted, self._gathered, threads)

        def work(task: int) -> None:
            term, backward = divmod(task, 2)
            rows, blurs = slice(*self._corner_at[term : term + 2] * self._width), self._blurs[term]
            values, buffers = (
                self._gathered,
                (self._backward if backward else self._rows.blurred, self._spare[backward]),
            )
            for at, matrix in enumerate(reversed(blurs) if backward else blurs):
                product = buffers[(len(blurs) - 1 - at) % 2]  # so that the last lands in the first
                self._product(matrix, values[rows], product[rows], max(threads // orders, 1))
                values = product

        parallel.share(work, orders, 4.0 * len(self._gathered))
        np.add(self._rows.blurred, self._backward, out=self._rows.blurred)

    def _pass(self, rates: Array, terms: int) -> None:
        rows, by_run = self._rows, np.repeat(rates.astype(np.float32), len(self._sums) // len(rates))

        def work(first: int, stop: int) -> None:
            scratch = parallel.aligned(2 * _BLOCK * self._width)
            self._update(self._terms, terms, rows, by_run, self._sums, scratch, self._runs, self._copy_at, first, stop)

        self._each_task(work)
        self._rows = rows._replace(beliefs=rows.previous, previous=rows.beliefs)

    def step(self, rates: Array) -> Measured:
        """Move each example's shifts towards the field, by its share in `rates`."""
        log_totals = self._sums[:, 0].reshape(len(rates), -1).sum(axis=1)
        self._blur()
        self._pass(rates, len(self._blurs))
        _, gaps, progress, rest = self._sums.reshape(len(rates), -1, 4).transpose(2, 0, 1)
        moved, self._moved = self._moved, True
        return Measured(gaps.max(axis=1), progress.sum(axis=1) * moved, self._peaks + log_totals + rest.sum(axis=1))

    def beliefs_at(self, points: Array) -> Array:
        """Return the probabilities of some points, which are numbered through the examples, as [points, states]."""
        return self._rows.beliefs.reshape(-1, self._width)[points, : self._shape[2]].astype(float)

    def add_to_unary(self, points: Array, scores: Array) -> None:
        """Add `scores`, [points, states], to the unary scores of these points. The next step takes them in."""
        self._rows.unary.reshape(-1, self._width)[points, : self._shape[2]] += scores.astype(np.float32)

    def beliefs(self) -> Array:
        """Return the probabilities [examples, points, states], which sum to 1 in float64."""
        beliefs = np.empty(self._shape)
        rows = beliefs.reshape(-1, self._shape[2])
        self._each_task(lambda first, stop: _finish(self._rows.beliefs, rows, self._width, *self._runs[[first, stop]]))
        return beliefs


@kernel
def _copy_corners(
    slices: tuple[Sparse, ...],
    runs: Array,
    latest: Array,
    copies: Array,
    weights: Array,
    corners: Array,
    copy_at: Array,
) -> None:
    """Fill the last four. `latest` has the last copy of each corner so far."""
    count = 0
    for run in range(len(runs) - 1):
        column, offset = np.uint64(0), 0
        for matrix in slices:
            sides = np.uint64(matrix.row_at[1])
            for point in range(np.uint64(runs[run]), np.uint64(runs[run + 1])):
                for at in range(sides):
                    corner = np.uint64(matrix.columns[point * sides + at] + offset)
                    if latest[corner] < copy_at[run]:
                        latest[corner], corners[count], count = count, corner, count + 1
                    copies[point, column + at] = latest[corner]
                    weights[point, column + at] = matrix.values[point * sides + at]
            column, offset = column + sides, offset + matrix.width
        copy_at[run + 1] = count


@kernel
def _start(scores: Array, unary: Array, peaks: Array, width: int, runs: Array, first: int, stop: int) -> None:
    """Copy the scores less each row's largest, which float32 could not carry beside their differences."""
    states = np.uint64(scores.shape[1])
    for run in range(first, stop):
        total = 0.0
        for row in range(np.uint64(runs[run]), np.uint64(runs[run + 1])):
            peak, start = -np.inf, row * np.uint64(width)
            for state in range(states):
                peak = max(peak, scores[row, state])
            for state in range(states):
                unary[start + state] = max(scores[row, state] - peak, _NEVER)
            for state in range(states, np.uint64(width)):
                unary[start + state] = _NEVER
            total += peak
        peaks[run] = total


@kernel
def _finish(beliefs: Array, rows: Array, width: int, first: int, stop: int) -> None:
    for row in range(np.uint64(first), np.uint64(stop)):
        total, start = 0.0, row * np.uint64(width)
        for state in range(np.uint64(rows.shape[1])):
            total += beliefs[start + state]
        for state in range(np.uint64(rows.shape[1])):
            rows[row, state] = beliefs[start + state] * (1 / total)


@helper
def _three_blocks(lane: int) -> tuple[int, int]:
    """Return where the two blocks after this one start. Their sums run side by side, and overlap at a row's end."""
    return min(lane + LANES, WIDTH - LANES), min(lane + 2 * LANES, WIDTH - LANES)


@kernel
def _multiply(matrix: Sparse, values: Array, product: Array, first: int, stop: int) -> None:
    for row in range(np.uint64(first), np.uint64(stop)):
        begin, end = np.uint64(matrix.row_at[row]), np.uint64(matrix.row_at[row + np.uint64(1)])
        for lane in range(0, WIDTH, 3 * LANES):
            second, third = _three_blocks(lane)
            a = b = c = splat(0.0, LANES)
            for entry in range(begin, end):
                start, weight = np.int64(matrix.columns[entry]) * WIDTH, matrix.values[entry]
                a = fma(load(values, start + lane, LANES), weight, a)
                b = fma(load(values, start + second, LANES), weight, b)
                c = fma(load(values, start + third, LANES), weight, c)
            store(product, np.int64(row) * WIDTH + lane, a)
            store(product, np.int64(row) * WIDTH + second, b)
            store(product, np.int64(row) * WIDTH + third, c)


@helper
def _slice(terms: _Terms, term: int, rows: _Rows, first: int, size: int, scratch: Array) -> None:
    """Put in the second half of `scratch` each point's weighted sum of the other points' beliefs."""
    begin, end = np.uint64(terms.ends[term]), np.uint64(terms.ends[term + np.uint64(1)])
    for nth in range(size):
        point, row, sums = np.uint64(first + nth), (first + nth) * WIDTH, (_BLOCK + nth) * WIDTH
        itself = -terms.diagonals[term, point]
        for lane in range(0, WIDTH, 3 * LANES):
            second, third = _three_blocks(lane)
            a = load(rows.beliefs, row + lane, LANES) * itself
            b, c = load(rows.beliefs, row + second, LANES) * itself, load(rows.beliefs, row + third, LANES) * itself
            at = begin
            while at < end:
                start, weight = np.int64(terms.corners[terms.copies[point, at]]) * WIDTH, terms.weights[point, at]
                a = fma(load(rows.blurred, start + lane, LANES), weight, a)
                b = fma(load(rows.blurred, start + second, LANES), weight, b)
                c = fma(load(rows.blurred, start + third, LANES), weight, c)
                at += np.uint64(1)
            store(scratch, sums + lane, a)
            store(scratch, sums + second, b)
            store(scratch, sums + third, c)


@helper
def _add_field(terms: _Terms, term: int, size: int, scratch: Array) -> float:
    """Add the second half of `scratch` times the term's table to the first half, but for a part that is the same for
    all states. Return the sum of that part."""
    table, peaks, mass = np.int64(term) * WIDTH * WIDTH, np.int64(term) * WIDTH, splat(0.0, LANES)
    if terms.potts[term]:
        for row in range(0, size * WIDTH, WIDTH):
            for lane in range(0, WIDTH, LANES):
                sums, field = load(scratch, _BLOCK * WIDTH + row + lane, LANES), load(scratch, row + lane, LANES)
                store(scratch, row + lane, fma(sums, load(terms.peaks, peaks + lane, LANES), field))
                mass = mass + sums
        return lane_sum(mass) * (terms.tables[np.uint64(table)] - terms.peaks[np.uint64(peaks)])
    for state in range(WIDTH):
        for row in range(0, size * WIDTH, WIDTH):
            weight = scratch[np.uint64(_BLOCK * WIDTH + row + state)]
            for lane in range(0, WIDTH, LANES):
                entries = load(terms.tables, table + state * WIDTH + lane, LANES)
                store(scratch, row + lane, fma(entries, weight, load(scratch, row + lane, LANES)))
    return lane_sum(mass)


@helper
def _move(rows: _Rows, first: int, size: int, rate: float, scratch: Array, sums: Array, run: int) -> None:
    """Move the shifts, and replace the fields in `scratch` by the new logits, each row less its largest."""
    gaps = moved = gained = splat(0.0, LANES)
    peaks = 0.0
    for nth in range(size):
        row, local = (first + nth) * WIDTH, nth * WIDTH
        expected, steepest, highest = splat(0.0, LANES), splat(_NEVER, LANES), splat(_NEVER, LANES)
        for lane in range(0, WIDTH, LANES):
            field, belief = load(scratch, local + lane, LANES), load(rows.beliefs, row + lane, LANES)
            shift = load(rows.shift, row + lane, LANES)
            gradient = field - shift
            steepest, expected = larger(steepest, gradient), fma(belief, gradient, expected)
            moved = fma(belief - load(rows.previous, row + lane, LANES), gradient, moved)
            gained = fma(belief, fma(field, -0.5, gradient), gained)
            shift = fma(gradient, rate, shift)
            logits = load(rows.unary, row + lane, LANES) + shift
            store(rows.shift, row + lane, shift)
            store(scratch, local + lane, logits)
            highest = larger(highest, logits)
        gaps, peak = larger(gaps, steepest - lane_sum(expected)), lane_max(highest)
        peaks += peak
        for lane in range(0, WIDTH, LANES):
            store(scratch, local + lane, load(scratch, local + lane, LANES) - peak)
    sums[run, 0], sums[run, 1] = sums[run, 0] + peaks, max(sums[run, 1], lane_max(gaps))
    sums[run, 2], sums[run, 3] = sums[run, 2] + lane_sum(moved), sums[run, 3] + lane_sum(gained)


@helper
def _softmax(rows: _Rows, first: int, size: int, scratch: Array) -> float:
    """Write the new beliefs over the previous ones, and return the sum of the logs of their normalisers."""
    for at in range(0, size * WIDTH, LANES):
        logits = load(scratch, at, LANES)
        store(scratch, at, if_less(logits, _NEGLIGIBLE, 0.0, vector_exp(larger(logits, _NEGLIGIBLE))))
    product = 1.0  # of at most `_BLOCK` numbers from 1 to `WIDTH`
    for row in range(0, size * WIDTH, WIDTH):
        total = splat(0.0, LANES)
        for lane in range(0, WIDTH, LANES):
            total = total + load(scratch, row + lane, LANES)
        mass = lane_sum(total)
        product *= mass
        for lane in range(0, WIDTH, LANES):
            store(rows.previous, first * WIDTH + row + lane, load(scratch, row + lane, LANES) * (np.float32(1) / mass))
    return np.log(product)


@helper
def _splat(terms: _Terms, rows: _Rows, first: int, size: int) -> None:
    for point in range(np.uint64(first), np.uint64(first + size)):
        row = np.int64(point) * WIDTH
        for lane in range(0, WIDTH, 3 * LANES):
            second, third = _three_blocks(lane)
            a = load(rows.previous, row + lane, LANES)
            b, c = load(rows.previous, row + second, LANES), load(rows.previous, row + third, LANES)
            for at in range(np.uint64(terms.copies.shape[1])):
                start, weight = np.int64(terms.copies[point, at]) * WIDTH, terms.weights[point, at]
                store(rows.splatted, start + lane, fma(a, weight, load(rows.splatted, start + lane, LANES)))
                if second > lane:
                    store(rows.splatted, start + second, fma(b, weight, load(rows.splatted, start + second, LANES)))
                if third > second:
                    store(rows.splatted, start + third, fma(c, weight, load(rows.splatted, start + third, LANES)))


@kernel
def _update(
    terms: _Terms,
    count: int,
    rows: _Rows,
    rates: Array,
    sums: Array,
    scratch: Array,
    runs: Array,
    copy_at: Array,
    first: int,
    stop: int,
) -> None:
    """Take a step with the field of the first `count` terms. Each run's `sums` are the new log-sum-exps, and at the old
    beliefs the largest gap, the progress, and the rest of the value."""
    for run in range(first, stop):
        for at in range(copy_at[run] * WIDTH, copy_at[run + 1] * WIDTH, LANES):
            store(rows.splatted, at, splat(0.0, LANES))
        for at in range(4):
            sums[run, at] = 0.0
        for point in range(runs[run], runs[run + 1], _BLOCK):
            size = min(_BLOCK, runs[run + 1] - point)
            for at in range(0, size * WIDTH, LANES):
                store(scratch, at, splat(0.0, LANES))
            for term in range(np.uint64(count)):
                _slice(terms, term, rows, point, size, scratch)
                sums[run, 3] += _add_field(terms, term, size, scratch) / 2
            _move(rows, point, size, rates[run], scratch, sums, run)
            sums[run, 0] += _softmax(rows, point, size, scratch)
            _splat(terms, rows, point, size)
