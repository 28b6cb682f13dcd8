"""Parallel belief propagation on pairs of binary variables, eight variables at a time.

Any finite 2×2 table is two unary scores plus a gain for agreeing, so a message is one float32: the odds of state 1
(sum-product), or their log (max-product). Variables of like degree form *blocks* of eight lanes, with a *row* for each
of their edges, and a variable stores the messages that it sends. The lanes of a block lie far apart in the model, so
that on a regular graph all eight neighbours are one row of another block, and are read with one load.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.backends.cpu import team
from pgmlang.backends.cpu.adjacency import Adjacency
from pgmlang.backends.cpu.bp_general import sum_messages
from pgmlang.backends.cpu.intrinsics import (
    AHEAD,
    exponent,
    floats_between,
    fma,
    gather,
    lane_max,
    larger,
    load,
    magnitude,
    mantissa,
    power_of_two,
    prefetch,
    smaller,
    splat,
    store,
    times_sign,
)
from pgmlang.backends.cpu.jit import helper, kernel
from pgmlang.backends.cpu.team import Run, finish_task, next_task
from pgmlang.ir.arrays import Array, offsets
from pgmlang.ir.flat import Flat
from pgmlang.ir.graph import FactorGroup

LANES = 8
MAXIMISE = 0  # set for each compiled variant

STRONGEST_SUM = 16.0  # a gain of e^16 is 2^23, so four messages multiply safely before the exponent is taken out
_SATURATED = 72.0  # odds past 2^±72 send the same messages as infinite odds
_CERTAIN = 1e7  # log-odds that no sum of messages can overturn, and that float32 still holds as a whole number


class _State(NamedTuple):
    row_at: Array  # [blocks + 1]
    direct: Array  # int32 [rows]: where the eight incoming messages start, if they are adjacent; else -1
    source: Array  # uint32 [rows * 8]: where each incoming message is
    gain: Array  # [rows * 8]
    field: Array  # [blocks * 8]: log-odds to maximise; else the mantissa of the odds
    field_exponent: Array
    messages: Array  # [2 * rows * 8]: a sweep reads one half and writes the other
    bounds: Array  # [tasks + 1], of blocks


def ising_form(tables: Array) -> tuple[Array, Array, Array, Array]:
    """[…, 2, 2] as `constant + first·x + second·y + gain·[x = y]`."""
    gain = (tables[:, 0, 0] + tables[:, 1, 1] - tables[:, 0, 1] - tables[:, 1, 0]) / 2
    constant = tables[:, 0, 0] - gain
    return constant, tables[:, 1, 0] - constant, tables[:, 0, 1] - constant, gain


class BinaryMessages:
    precision = "single"

    def __init__(self, flat: Flat, links: Adjacency, groups: list[FactorGroup], maximise: bool) -> None:
        self._flat, self._maximise, self._sweeps_done = flat, maximise, 0
        self._constant, self._bias, self._gain = _reparametrise(groups)
        degree = np.diff(links.edge_at)
        self._lane, blocks = _lanes(degree)
        row_counts = np.zeros(blocks, np.int64)
        np.maximum.at(row_counts, self._lane // LANES, degree)
        row_at = offsets(row_counts)
        slots = int(row_at[-1]) * LANES
        self.nanoseconds = 0.8 * slots
        self._tasks, self._longest = team.task_count(self.nanoseconds), int(row_counts.max())
        self._state = _State(
            row_at,
            np.empty(row_at[-1], np.int32),
            np.arange(slots, dtype=np.uint32),  # an unused slot has no gain, and listens to itself
            team.aligned(slots, 0.0 if maximise else 1.0),
            team.aligned(blocks * LANES, 0.0 if maximise else 1.0),
            team.aligned(0 if maximise else blocks * LANES),
            team.aligned(2 * slots, 0.0 if maximise else 1.0),
            team.balanced(row_at + np.arange(blocks + 1), self._tasks),
        )
        self._sent_at = np.empty(len(flat.scope), np.uint32)  # [edge]: the slot of what its variable sends along it
        self._odds = np.empty(len(degree))  # log-odds of each variable alone, with the biases of its edges
        gain = self._gain if maximise else np.exp(self._gain)
        _lay_out(flat, links, self._lane, self._bias, gain, self._state, self._sent_at, self._odds)
        odds = np.clip(self._odds, -_CERTAIN, _CERTAIN)
        if maximise:
            self._state.field[self._lane] = odds
        else:
            whole = np.floor(odds / np.log(2))
            self._state.field[self._lane] = np.exp(odds - whole * np.log(2))
            self._state.field_exponent[self._lane] = whole

    @staticmethod
    def bytes_needed(flat: Flat) -> float:
        return 48.0 * len(flat.scope) + 80.0 * len(flat.sizes)

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        run = team.new_run(first, count, self._tasks, damping, tol)
        sweeps = _sweeps.specialised(MAXIMISE=int(self._maximise))
        changes = team.together(sweeps, self._state, run, lambda: team.aligned(self._longest * LANES))
        self._sweeps_done = first + len(changes)
        return changes

    def _received(self) -> Array:
        """[edge]: what its variable has received along it."""
        sent: Array = np.split(self._state.messages, 2)[self._sweeps_done % 2]
        return sent[self._sent_at.reshape(-1, 2)[:, ::-1]].ravel()

    def edge_messages(self) -> Array:
        return self.log_messages()[0]

    def start_from(self, messages: Array) -> None:
        strongest = np.repeat(np.abs(self._gain), 2)  # the most that a factor can send, and the kernel can take
        odds = np.clip(messages[1::2] - messages[::2] - self._bias, -strongest, strongest)
        self._sweeps_done = 0
        self._state.messages[self._sent_at.reshape(-1, 2)[:, ::-1].ravel()] = odds if self._maximise else np.exp(odds)

    def log_messages(self) -> tuple[Array, Array]:
        messages = np.zeros((len(self._bias), 2))
        messages[:, 1] = self._bias + (self._received() if self._maximise else np.log(self._received(), dtype=float))
        return messages.ravel(), np.arange(0, messages.size + 1, 2)

    def log_beliefs(self) -> Array:
        return sum_messages(self._flat, *self.log_messages())

    def marginals(self) -> tuple[Array, float]:
        flat, received = self._flat, self._received()
        shift = np.bincount(flat.scope, self._bias + np.log(received, dtype=float), len(flat.sizes))
        marginals = np.empty(len(flat.unary))
        return marginals, self._constant + _bethe(flat, shift, received, np.exp(self._gain), marginals)


def _reparametrise(groups: list[FactorGroup]) -> tuple[float, Array, Array]:
    """The sum of the constants, each edge's bias for state 1, and each factor's gain."""
    starts = offsets(np.array([group.count for group in groups]))
    total, bias, gain = 0.0, np.empty((starts[-1], 2)), np.empty(starts[-1])
    for group, start, stop in zip(groups, starts, starts[1:], strict=False):
        parts = [part if group.weights is None else part * group.weights for part in ising_form(group.tables)]
        constant, bias[start:stop, 0], bias[start:stop, 1], gain[start:stop] = parts
        total += float(constant.mean()) * group.count
    return total, bias.ravel(), gain


def _lanes(degree: Array) -> tuple[Array, int]:
    """Each variable's place, `block * 8 + lane`, and the number of blocks. Degrees within 19% share blocks."""
    kind = np.ceil(4 * np.log2(np.arange(1, degree.max() + 2))).astype(np.uint8)[degree]
    order = np.argsort(kind, kind="stable")
    lane, placed, blocks = np.empty(len(degree), np.int64), 0, 0
    for count in filter(None, np.bincount(kind).tolist()):
        own = -(-count // LANES)
        places = np.arange(blocks * LANES, (blocks + own) * LANES).reshape(own, LANES).T.ravel()
        lane[order[placed : placed + count]] = places[:count]
        placed, blocks = placed + count, blocks + own
    return lane, blocks


@kernel
def _lay_out(
    flat: Flat, links: Adjacency, lane: Array, bias: Array, gain: Array, s: _State, sent_at: Array, odds: Array
) -> None:
    for variable in range(len(lane)):
        slot = s.row_at[lane[variable] // LANES] * LANES + lane[variable] % LANES
        total = flat.unary[2 * variable + 1] - flat.unary[2 * variable]
        for at in range(links.edge_at[variable], links.edge_at[variable + 1]):
            edge = links.edges[at]
            sent_at[edge], s.gain[slot] = slot, gain[edge // 2]
            total += bias[edge]
            slot += LANES
        odds[variable] = total
    for edge in range(len(sent_at)):
        s.source[sent_at[edge]] = sent_at[edge ^ 1]
    for row in range(len(s.direct)):
        first = s.direct[row] = s.source[row * LANES]
        for other in range(LANES):
            if s.source[row * LANES + other] != first + other:
                s.direct[row] = -1


@kernel
def _bethe(flat: Flat, shift: Array, received: Array, gain: Array, marginals: Array) -> float:
    """Fills in the marginals, and returns Σ_v log Z_v + Σ_f log Σ ψ_f·Π(b_v / m_fv)."""
    log_z = 0.0
    for variable in range(len(shift)):
        off, on = flat.unary[2 * variable], flat.unary[2 * variable + 1] + shift[variable]
        odds = np.exp(-abs(on - off))
        likely = 2 * variable + (on > off)
        marginals[likely], marginals[likely ^ 1] = 1 / (1 + odds), odds / (1 + odds)
        log_z += max(on, off) + np.log(1 + odds)
    product = 1.0
    for factor in range(len(gain)):
        a, b = 2 * np.int64(flat.scope[2 * factor]), 2 * np.int64(flat.scope[2 * factor + 1])
        a_off, a_on = marginals[a], marginals[a + 1] / received[2 * factor]
        b_off, b_on = marginals[b], marginals[b + 1] / received[2 * factor + 1]
        product *= gain[factor] * (a_off * b_off + a_on * b_on) + a_on * b_off + a_off * b_on
        if factor % 8 == 7:  # each term is within e^±48
            log_z, product = log_z + np.log(product), 1.0
    return log_z + np.log(product)


@helper
def _sweep_blocks(s: _State, first: int, stop: int, old: Array, new: Array, incoming: Array, damping: float) -> float:
    kept, taken = splat(damping, LANES), splat(1 - damping, LANES)
    change = splat(0, LANES)
    for block in range(np.uint64(first), np.uint64(stop)):
        start, rows = s.row_at[block], s.row_at[block + np.uint64(1)] - s.row_at[block]
        belief = load(s.field, block * np.uint64(LANES), LANES)
        scale = splat(0, LANES) if MAXIMISE else load(s.field_exponent, block * np.uint64(LANES), LANES)
        for row in range(rows):
            direct = s.direct[np.uint64(start + row)]
            message = load(old, direct, LANES) if direct >= 0 else gather(s.source, (start + row) * LANES, old, LANES)
            prefetch(old, direct + AHEAD)
            store(incoming, row * LANES, message)
            if MAXIMISE:
                belief += message
            else:
                belief *= message
                if row & 3 == 3 or row == rows - 1:
                    scale, belief = scale + exponent(belief), mantissa(belief)
        for slot in range(start * LANES + AHEAD, (start + rows) * LANES + AHEAD, 16):
            prefetch(s.gain, slot)
            prefetch(new, slot)
        if not MAXIMISE:
            belief *= power_of_two(larger(smaller(scale, _SATURATED), -_SATURATED))
        for row in range(rows):
            slot = (start + row) * LANES
            message, gain, before = (
                load(incoming, row * LANES, LANES),
                load(s.gain, slot, LANES),
                load(old, slot, LANES),
            )
            if MAXIMISE:
                cavity = belief - message
                fresh = times_sign(times_sign(smaller(magnitude(cavity), magnitude(gain)), cavity), gain)
                step = taken * (fresh - before)
                store(new, slot, before + step)
            else:  # mix the old and the new message as distributions, with one division
                on, off = fma(gain, belief, message), fma(gain, message, belief)
                of_old, of_new = kept * (on + off), fma(taken, before, taken)
                after = fma(before, of_old, on * of_new) / fma(off, of_new, of_old)
                step = floats_between(after, before)
                store(new, slot, after)
            change = larger(magnitude(step), change)
    return lane_max(change) * (1.0 if MAXIMISE else 2.0**-23)


@kernel
def _sweeps(s: _State, run: Run, incoming: Array) -> None:
    half = len(s.messages) // 2
    while True:
        sweep, _, task = next_task(run, 1)
        if sweep < 0:
            return
        old, new = s.messages[:half], s.messages[half:]
        if (run.first + sweep) % 2 == 1:
            old, new = new, old
        run.changes[sweep, task] = _sweep_blocks(s, s.bounds[task], s.bounds[task + 1], old, new, incoming, run.damping)
        finish_task(run)
