"""Parallel belief propagation on pairs of binary variables, eight variables at a time.

Any finite 2×2 table is two unary scores plus a gain for agreeing, so a message is one float32: the odds of state 1
(sum-product), or their log (max-product, and strong gains). Variables of like degree form *blocks* of eight lanes, with
a *row* for each of their edges, and a variable stores the messages that it sends. The lanes of a block lie far apart in
the model, so that on a regular graph all eight neighbours are one row of another block, and are read with one load.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.flat import Flat
from pgmlang.graph.groups import FactorGroup
from pgmlang.kernels.bp.general import Border
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.intrinsics import (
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
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.runtime.parallel import Run, finish_task, next_task
from pgmlang.kernels.simd.vector_math import vector_exp, vector_log

LANES = 8
MAXIMISE = LOGS = 0  # set for each compiled variant

MESSAGE_NANOSECONDS = 0.8
_SATURATED = 72.0  # odds past 2^±72 send the same messages as infinite odds
_CERTAIN = 1e7  # log-odds that no sum of messages can overturn, and that float32 still holds as a whole number


class _State(NamedTuple):
    row_at: Array  # [blocks + 1]
    direct: Array  # int32 [rows]: where the eight incoming messages start, if they are adjacent; else -1
    source: Array  # uint32 [rows * 8]: where each incoming message is
    gain: Array  # [rows * 8]
    field: Array  # [blocks * 8]: the log-odds of each variable alone, or the mantissa of its odds
    field_exponent: Array
    messages: Array  # [2 * rows * 8]: a sweep reads one half and writes the other
    bounds: Array  # [tasks + 1], of blocks


def ising_form(tables: Array) -> tuple[Array, Array, Array, Array]:
    """Returns tables [n, 2, 2] as the four terms of `constant + first·x + second·y + gain·[x = y]`."""
    gain = (tables[:, 0, 0] + tables[:, 1, 1] - tables[:, 0, 1] - tables[:, 1, 0]) / 2
    constant = tables[:, 0, 0] - gain
    return constant, tables[:, 1, 0] - constant, tables[:, 0, 1] - constant, gain


class BinaryMessages:
    precision, imprecise = "single", False

    def __init__(self, flat: Flat, links: Adjacency, groups: list[FactorGroup], maximise: bool, logs: bool) -> None:
        """`maximise` needs `logs`, and so does a gain beyond ±16: four messages multiply before they are rescaled."""
        self._flat, self._logs, self._sweeps_done = flat, logs, 0
        self._kernel = _sweeps.specialised(MAXIMISE=int(maximise), LOGS=int(logs))
        self._constant, self._bias, self._gain = _reparametrise(groups)
        degree = np.diff(links.edge_at)
        self._lane, blocks = _lanes(degree)
        row_counts = np.zeros(blocks, np.int64)
        np.maximum.at(row_counts, self._lane // LANES, degree)
        row_at = offsets(row_counts)
        slots, neutral = int(row_at[-1]) * LANES, 0.0 if logs else 1.0
        self.nanoseconds = MESSAGE_NANOSECONDS * slots
        self._tasks, self._longest = parallel.task_count(self.nanoseconds), int(row_counts.max())
        self._state = _State(
            row_at,
            np.empty(row_at[-1], np.int32),
            np.arange(slots, dtype=np.uint32),  # an unused slot has no gain, and listens to itself
            parallel.aligned(slots, neutral),
            parallel.aligned(blocks * LANES, neutral),
            parallel.aligned(0 if logs else blocks * LANES),
            parallel.aligned(2 * slots, neutral),
            parallel.balanced(row_at + np.arange(blocks + 1), self._tasks),
        )
        self._received_at = np.empty(len(flat.scope), np.uint32)  # [edge]: the slot of what its variable receives
        self._biases = np.empty(len(degree))  # [variable]: the sum over its edges
        gain = self._gain if logs else np.exp(self._gain)
        _lay_out(links, self._lane, self._bias, gain, self._state, self._received_at, self._biases)
        _set_fields(flat.unary, self._biases, self._lane, np.arange(len(degree)), self._state)

    @staticmethod
    def bytes_needed(flat: Flat) -> float:
        return 48.0 * len(flat.scope) + 80.0 * len(flat.sizes)

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        run = parallel.new_run(self._sweeps_done, count, self._tasks, damping, tol)
        changes = parallel.together(self._kernel, self._state, run, lambda: parallel.aligned(self._longest * LANES))
        self._sweeps_done += len(changes)
        return changes

    def _sent(self) -> Array:
        """Returns the half of the messages that was written last."""
        return self._state.messages.reshape(2, -1)[self._sweeps_done % 2]

    def received(self, border: Border) -> Array:
        sums = np.zeros(len(border.places))
        _add_received(self._state, self._sent(), self._biases, self._lane, border.variables, sums)
        return sums

    def set_unary(self, border: Border, scores: Array) -> None:
        self._flat.unary[border.places] = scores
        _set_fields(self._flat.unary, self._biases, self._lane, border.variables, self._state)

    def edge_messages(self) -> Array:
        messages = np.empty(2 * len(self._bias))
        _write_logs(self._sent(), self._received_at, self._bias, self._logs, messages)
        return messages

    def start_from(self, messages: Array) -> None:
        strongest = np.repeat(np.abs(self._gain), 2)  # the most that a factor can send, and the kernel can take
        odds = np.clip(np.diff(np.maximum(messages, -1e300))[::2] - self._bias, -strongest, strongest)
        self._sent()[self._received_at] = odds if self._logs else np.exp(odds)

    def log_messages(self) -> tuple[Array, Array]:
        return self.edge_messages(), np.arange(0, 2 * len(self._bias) + 1, 2)

    def log_beliefs(self) -> Array:
        beliefs = self._flat.unary.copy()
        _add_received(self._state, self._sent(), self._biases, self._lane, np.arange(len(self._lane)), beliefs)
        return beliefs

    def marginals(self) -> tuple[Array, float]:
        """The Bethe log Z is Σ_v log Z_v + Σ_f log Σ ψ_f·Π(b_v / m_fv)."""
        flat, received, beliefs = self._flat, self._sent().take(self._received_at), self.log_beliefs()
        marginals = np.empty(len(beliefs))
        log_z = self._constant + _normalise(beliefs, marginals)
        if not self._logs:
            return marginals, log_z + _factor_terms(flat.scope, marginals, received, np.exp(self._gain))
        odds = np.clip(beliefs[1::2] - beliefs[::2], -_CERTAIN, _CERTAIN)
        return marginals, log_z + _factor_terms_in_logs(flat.scope, odds, received, self._gain)


def _reparametrise(groups: list[FactorGroup]) -> tuple[float, Array, Array]:
    """Returns the sum of the constants, each edge's bias for state 1, and each factor's gain."""
    starts = offsets(np.array([group.count for group in groups]))
    total, bias, gain = 0.0, np.empty((starts[-1], 2)), np.empty(starts[-1])
    for group, start, stop in zip(groups, starts, starts[1:], strict=False):
        parts = [part if group.weights is None else part * group.weights for part in ising_form(group.tables)]
        constant, bias[start:stop, 0], bias[start:stop, 1], gain[start:stop] = parts
        total += float(constant.mean()) * group.count
    return total, bias.ravel(), gain


def _lanes(degree: Array) -> tuple[Array, int]:
    """Returns each variable's place, `block * 8 + lane`, and the number of blocks. Degrees within 19% share blocks."""
    kind = np.ceil(4 * np.log2(np.arange(1, degree.max() + 2))).astype(np.uint8)[degree]
    order = np.argsort(kind, kind="stable")
    lane, placed, blocks = np.empty(len(degree), np.int64), 0, 0
    for count in filter(None, np.bincount(kind).tolist()):
        needed = -(-count // LANES)
        places = np.arange(blocks * LANES, (blocks + needed) * LANES).reshape(needed, LANES).T.ravel()
        lane[order[placed : placed + count]] = places[:count]
        placed, blocks = placed + count, blocks + needed
    return lane, blocks


@kernel
def _lay_out(
    links: Adjacency, lane: Array, bias: Array, gain: Array, s: _State, received_at: Array, biases: Array
) -> None:
    for variable in range(len(lane)):
        slot = s.row_at[lane[variable] // LANES] * LANES + lane[variable] % LANES
        total = 0.0
        for at in range(links.edge_at[variable], links.edge_at[variable + 1]):
            edge = links.edges[at]
            received_at[edge ^ 1], s.gain[slot] = slot, gain[edge // 2]
            total += bias[edge]
            slot += LANES
        biases[variable] = total
    for edge in range(len(received_at)):
        s.source[received_at[edge ^ 1]] = received_at[edge]
    for row in range(len(s.direct)):
        first = s.direct[row] = s.source[row * LANES]
        for other in range(LANES):
            if s.source[row * LANES + other] != first + other:
                s.direct[row] = -1


@kernel
def _set_fields(unary: Array, biases: Array, lane: Array, variables: Array, s: _State) -> None:
    """Copies the odds of `variables` alone. If both states are impossible, even odds keep NaN out of the messages."""
    for variable in variables:
        off, on = unary[2 * variable], unary[2 * variable + 1]
        odds = min(max((on - off if on != off else 0.0) + biases[variable], -_CERTAIN), _CERTAIN)
        if len(s.field_exponent):
            s.field_exponent[lane[variable]] = whole = np.floor(odds / np.log(2))
            odds = np.exp(odds - whole * np.log(2))
        s.field[lane[variable]] = odds


@kernel
def _write_logs(sent: Array, received_at: Array, bias: Array, logs: bool, messages: Array) -> None:
    for edge in range(len(bias)):
        odds = np.float64(sent[received_at[edge]])
        messages[2 * edge], messages[2 * edge + 1] = 0.0, bias[edge] + (odds if logs else np.log(odds))


@kernel
def _add_received(s: _State, sent: Array, biases: Array, lane: Array, variables: Array, sums: Array) -> None:
    """Adds to `sums` [variables, 2] the log-messages to each of `variables`."""
    for at, variable in enumerate(variables):
        block, total, product = lane[variable] // LANES, biases[variable], 1.0
        for slot in range(s.row_at[block] * LANES + lane[variable] % LANES, s.row_at[block + 1] * LANES, LANES):
            if s.source[slot] == slot:  # unused, as are those after it
                break
            if not len(s.field_exponent):
                total += sent[s.source[slot]]
            elif not 1e-200 < (product := product * sent[s.source[slot]]) < 1e200:
                total, product = total + np.log(product), 1.0
        sums[2 * at + 1] += total + np.log(product) if product != 1.0 else total


@kernel
def _normalise(beliefs: Array, marginals: Array) -> float:
    """Fills in the marginals, and returns Σ_v log Z_v."""
    log_z = 0.0
    for variable in range(len(beliefs) // 2):
        off, on = beliefs[2 * variable], beliefs[2 * variable + 1]
        odds = np.exp(-abs(on - off))
        likely = 2 * variable + (on > off)
        marginals[likely], marginals[likely ^ 1] = 1 / (1 + odds), odds / (1 + odds)
        log_z += max(on, off) + np.log(1 + odds)
    return log_z


@kernel
def _factor_terms(scope: Array, marginals: Array, received: Array, gain: Array) -> float:
    log_z, product = 0.0, 1.0
    for factor in range(len(gain)):
        a, b = 2 * np.int64(scope[2 * factor]), 2 * np.int64(scope[2 * factor + 1])
        a_off, a_on = marginals[a], marginals[a + 1] / received[2 * factor]
        b_off, b_on = marginals[b], marginals[b + 1] / received[2 * factor + 1]
        product *= gain[factor] * (a_off * b_off + a_on * b_on) + a_on * b_off + a_off * b_on
        if factor % 8 == 7:  # each term is within e^±48
            log_z, product = log_z + np.log(product), 1.0
    return log_z + np.log(product)


@kernel
def _factor_terms_in_logs(scope: Array, odds: Array, received: Array, gain: Array) -> float:
    """As `_factor_terms`, from the logs of the beliefs' odds, of the messages and of the gains."""
    log_z = 0.0
    for factor in range(len(gain)):
        a_odds, b_odds = odds[scope[2 * factor]], odds[scope[2 * factor + 1]]
        a, b = a_odds - received[2 * factor], b_odds - received[2 * factor + 1]
        term = np.logaddexp(gain[factor] + np.logaddexp(0.0, a + b), np.logaddexp(a, b))
        log_z += term - np.logaddexp(0.0, a_odds) - np.logaddexp(0.0, b_odds)
    return log_z


@helper
def _sweep_blocks(s: _State, first: int, stop: int, old: Array, new: Array, incoming: Array, damping: float) -> float:
    kept, taken = splat(damping, LANES), splat(1 - damping, LANES)
    change = splat(0, LANES)
    for block in range(np.uint64(first), np.uint64(stop)):
        start, rows = s.row_at[block], s.row_at[block + np.uint64(1)] - s.row_at[block]
        belief = load(s.field, block * np.uint64(LANES), LANES)
        scale = splat(0, LANES) if LOGS else load(s.field_exponent, block * np.uint64(LANES), LANES)
        for row in range(rows):
            direct = s.direct[np.uint64(start + row)]
            message = load(old, direct, LANES) if direct >= 0 else gather(s.source, (start + row) * LANES, old, LANES)
            prefetch(old, direct + AHEAD)
            store(incoming, row * LANES, message)
            if LOGS:
                belief += message
            else:
                belief *= message
                if row & 3 == 3 or row == rows - 1:
                    scale, belief = scale + exponent(belief), mantissa(belief)
        for slot in range(start * LANES + AHEAD, (start + rows) * LANES + AHEAD, 16):
            prefetch(s.gain, slot)
            prefetch(new, slot)
        if not LOGS:
            belief *= power_of_two(larger(smaller(scale, _SATURATED), -_SATURATED))
        for row in range(rows):
            slot = (start + row) * LANES
            message, gain, before = (
                load(incoming, row * LANES, LANES),
                load(s.gain, slot, LANES),
                load(old, slot, LANES),
            )
            if LOGS:
                cavity = belief - message
                pull, limit = magnitude(cavity), magnitude(gain)
                fresh = smaller(pull, limit)
                if not MAXIMISE:  # log((e^(pull + limit) + 1) / (e^pull + e^limit))
                    fresh += vector_log(
                        (1 + vector_exp(0 - pull - limit)) / (1 + vector_exp(0 - magnitude(pull - limit)))
                    )
                fresh = times_sign(times_sign(fresh, cavity), gain)
                after = fma(taken, fresh - before, before)
                step = after - before  # as rounded: half a unit in the last place is never taken
            else:  # mix the old and the new message as distributions, with one division
                on, off = fma(gain, belief, message), fma(gain, message, belief)
                of_old, of_new = kept * (on + off), fma(taken, before, taken)
                after = fma(before, of_old, on * of_new) / fma(off, of_new, of_old)
                step = floats_between(after, before)
            store(new, slot, after)
            change = larger(magnitude(step), change)
    return lane_max(change) * (1.0 if LOGS else 2.0**-23)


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
