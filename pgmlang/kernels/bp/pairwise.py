"""Belief propagation on pairs of variables, in float32 vector code across the states.

Messages are plain numbers where their products are known to stay in range, so that a sweep needs no exp or log.
Otherwise they are logs. A message is a normalised cavity times a table, so it lies between the table's least entry and
1 and needs no normalising itself. A variable with fewer states than the others is padded with impossible ones.

With *strong* tables, a log-message can be −∞ or as low as `_FLOOR`. That costs no precision in the states that matter
until low messages meet in every state of one variable, and the kernel reports when they do.

Tree-reweighted messages are logs. A factor with the share ρ divides its table and the message that it takes out of a
belief by ρ, and multiplies the message that it sends by ρ.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.graph.groups import FactorGroup
from pgmlang.kernels.bp import pair_rules
from pgmlang.kernels.bp.general import Border
from pgmlang.kernels.bp.pair_rules import (
    LOWEST,
    WIDEST_BAND,
    Rules,
    Vector,
    apply_rule,
    apply_strong_rule,
    largest_of,
    sum_of,
    width_of,
)
from pgmlang.kernels.bp.pair_setup import clipped_messages, padded, rules_for, table_floats
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.runtime.parallel import Run, finish_task, next_task
from pgmlang.kernels.simd.vector_math import vector_exp, vector_log
from pgmlang.kernels.simd.vectors import (
    floats_between,
    flush_denormals,
    fma,
    if_less,
    lane_max,
    larger,
    load,
    magnitude,
    splat,
    store,
)

# Set for each compiled variant, with those of `pair_rules`
LANES, MAXIMISE, LOGS, STRONG, SEQUENTIAL, REWEIGHTED = 8, 0, 0, 0, 0, 0
TAKES_LOGS = 0  # whether messages are logs, but the rules give plain numbers

_FIXED_WIDTH = 32  # the length of a message up to this long is fixed at compile time, so that its loops unroll
_BATCH = 16  # even, so that both cavities of a factor are taken before either of its messages changes
_ROUNDING = 5e-7  # a change of this share of a log-message is rounding, and does not count
_FLOOR = -1e7  # under a finite message, which loops of hard constraints can push down without end
_DEEPEST_BELIEF = -4000.0  # in a variable's best state; float32 keeps three decimals at this size


class _State(NamedTuple):
    scope: Array
    links: Adjacency
    rules: Rules
    shares: Array  # [factors] if reweighted, else empty
    unary: Array  # [variables * width], with each variable's highest score taken out
    beliefs: Array
    messages: Array
    variable_bounds: Array
    factor_bounds: Array
    log_z: Array  # [factors] while measuring, else empty
    imprecise: Array  # bool [1]: whether a belief has been under `_DEEPEST_BELIEF`


def padded_width(size: int) -> int:
    """Returns how many floats hold a message over `size` states."""
    lanes = 4 if size <= 4 else 8 if size <= _FIXED_WIDTH else 16
    return -(-size // lanes) * lanes


def message_nanoseconds(size: int, dense: float) -> float:
    """Returns the rough cost of one message in plain numbers, if a share `dense` of the factors need their tables."""
    return 7 + padded_width(size) * (0.4 + 0.12 * size * dense)


class PairwiseMessages:
    precision = "single"

    def __init__(
        self,
        flat: Flat,
        links: Adjacency,
        groups: list[FactorGroup],
        maximise: bool,
        logs: bool,
        strong: bool,
        sequential: bool,
        shares: Array | None = None,
    ) -> None:
        """`strong` tables, `maximise` and `shares` need `logs`. With `shares`, `groups` are already divided by them."""
        groups = [padded(group, int(flat.sizes.max())) for group in groups]
        self._flat, self._groups, self._logs, self.may_be_imprecise = flat, groups, logs, strong
        width = padded_width(groups[0].shape[0])
        rules, self._removed = rules_for(groups, width, maximise, strong and not maximise, shares)
        used = np.bincount(rules.rule, minlength=len(pair_rules.RULE_NAMES)) > 0
        self.nanoseconds = len(flat.scope) * message_nanoseconds(rules.size, len(rules.tables) > 0)
        self._tasks = 1 if sequential else parallel.task_count(self.nanoseconds / 4)
        self._kernel = _sweeps.specialised(
            LANES=8 if width == 24 else width if width <= _FIXED_WIDTH else 16,
            WIDTH=width if width <= _FIXED_WIDTH else 0,
            MAXIMISE=int(maximise),
            LOGS=int(logs),
            STRONG=int(strong),
            TAKES_LOGS=int(logs and not strong and not maximise),
            SEQUENTIAL=int(sequential),
            REWEIGHTED=int(shares is not None),
            **{f"HAS_{name}": int(is_used) for name, is_used in zip(pair_rules.RULE_NAMES, used, strict=True)},
        )
        self._nothing = -np.inf if maximise else 0.0
        unary = parallel.aligned(len(flat.sizes) * width, -np.inf if logs else 0.0)
        _scale_unary(flat, np.arange(len(flat.sizes)), width, logs, unary)
        # Factors are renumbered by their first variable, so that a task's factors and variables share their memory.
        order = links.edges[links.edges & 1 == 0] >> 1
        renumbered = np.empty((len(order), 2), np.int32)
        renumbered[order] = np.arange(len(flat.scope), dtype=np.int32).reshape(-1, 2)
        self._renumbered = renumbered.ravel()
        self._state = _State(
            flat.scope.reshape(-1, 2)[order].ravel(),
            links._replace(edges=self._renumbered[links.edges]),
            Rules(rules.rule[order], rules.where[order], rules.step[order], rules.floor[order], *rules[4:]),
            np.empty(0, np.float32) if shares is None else shares[order].astype(np.float32),
            unary,
            parallel.aligned(len(unary)),
            parallel.aligned(len(flat.scope) * width, 0.0 if logs else 1.0),
            parallel.balanced(links.edge_at + np.arange(len(links.edge_at)), self._tasks),
            np.arange(self._tasks + 1) * len(rules.rule) // self._tasks,
            np.empty(0),
            np.zeros(1, bool),
        )

    @staticmethod
    def bytes_needed(flat: Flat, groups: list[FactorGroup], maximise: bool, strong: bool) -> float:
        size = int(flat.sizes.max())
        width = padded_width(size)
        tables = sum(table_floats(group, width, maximise, strong) * size / group.shape[0] for group in groups)
        return 4.0 * (width * (len(flat.scope) + 2 * len(flat.sizes)) + 1.5 * tables) + 8.0 * len(flat.unary)

    @property
    def imprecise(self) -> bool:
        """Whether strong tables have made float32 too coarse, so that the run must go on in float64."""
        return bool(self._state.imprecise[0])

    def _scratch(self) -> Array:
        """Returns room for a batch of cavities with margins between them, of their messages, and of their logs."""
        stride = self._state.rules.width + WIDEST_BAND
        scratch = parallel.aligned((3 * _BATCH + 1) * stride, self._nothing)
        scratch[2 * _BATCH * stride :] = -np.inf
        return scratch

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        return parallel.together(
            self._kernel, self._state, parallel.new_run(first, count, self._tasks, damping, tol), self._scratch
        )

    def received(self, border: Border) -> Array:
        sums = np.empty(len(border.places))
        _sum_received(self._flat.sizes, self._state, self._logs, border.variables, sums)
        return sums

    def set_unary(self, border: Border, scores: Array) -> None:
        self._flat.unary[border.places] = scores
        _scale_unary(self._flat, border.variables, self._state.rules.width, self._logs, self._state.unary)

    def _real_states(self) -> Array:
        """Returns which entries of each edge's message are not padding, as bool [edges, width]."""
        return np.arange(self._state.rules.width) < self._flat.sizes[self._flat.scope, None]

    def edge_messages(self) -> Array:
        real = self._real_states()
        messages: Array = self._state.messages.reshape(real.shape)[self._renumbered][real].astype(float)
        return messages if self._logs else np.log(messages)

    def start_from(self, messages: Array) -> None:
        real = self._real_states()
        logs = np.maximum(clipped_messages(messages, real, self._groups), _FLOOR)
        self._state.messages.reshape(real.shape)[self._renumbered] = logs if self._logs else np.exp(logs)

    def log_messages(self) -> tuple[Array, Array]:
        messages = self._state.messages
        return messages if self._logs else np.log(messages), self._renumbered * np.int64(self._state.rules.width)

    def log_beliefs(self) -> Array:
        beliefs = np.empty(len(self._flat.unary))
        _sum_received(self._flat.sizes, self._state, self._logs, np.arange(len(self._flat.sizes)), beliefs)
        beliefs += self._flat.unary
        return beliefs

    def marginals(self) -> tuple[Array, float]:
        """The Bethe log Z is Σ_v log Z_v + Σ_f log Σ ψ_f·Π(b_v / m_fv); the sweep kernel measures the second sum."""
        marginals = np.empty(len(self._flat.unary))
        log_z = _marginals(self._flat, self._state, self._logs, marginals)
        if log_z == -np.inf:
            return marginals, log_z
        state = self._state._replace(log_z=np.empty(len(self._flat.table_at)))
        parallel.together(self._kernel, state, parallel.new_run(0, 1, self._tasks, 0.0, 0.0), self._scratch)
        return marginals, log_z + self._removed + float(state.log_z.sum())


@kernel
def _scale_unary(flat: Flat, variables: Array, width: int, logs: bool, unary: Array) -> None:
    """Copies the unary scores of `variables`, less their highest. If all are −∞, zeros keep NaN out of the messages."""
    for variable in variables:
        start, size, peak = flat.state_at[variable], flat.sizes[variable], -np.inf
        for state in range(size):
            peak = max(peak, flat.unary[start + state])
        for state in range(size):
            score = np.float32(flat.unary[start + state] - peak if peak > -np.inf else 0.0)
            unary[variable * width + state] = score if logs else np.exp(score)


@helper
def _combine_messages(s: _State, logs: bool, variable: int, result: Array) -> None:
    """Fills `result` with the product of the messages to a variable, or with the sum of their logs."""
    for state in range(len(result)):
        result[state] = 0.0 if logs else 1.0
    for at in range(s.links.edge_at[variable], s.links.edge_at[variable + 1]):
        message = s.messages[np.int64(s.links.edges[at]) * s.rules.width :]
        for state in range(len(result)):
            result[state] = result[state] + message[state] if logs else result[state] * message[state]


@kernel
def _sum_received(sizes: Array, s: _State, logs: bool, variables: Array, sums: Array) -> None:
    start = 0
    for variable in variables:
        _combine_messages(s, logs, variable, sums[start : start + sizes[variable]])
        start += sizes[variable]
    for at in range(0 if logs else start):
        sums[at] = np.log(sums[at])


@kernel
def _marginals(flat: Flat, s: _State, logs: bool, marginals: Array) -> float:
    """Fills in the marginals in float64, and puts them or their logs in `s.beliefs`. Returns Σ_v log Z_v."""
    width, log_z = s.rules.width, 0.0
    for variable in range(len(flat.sizes)):
        start, size = flat.state_at[variable], flat.sizes[variable]
        row, unary, beliefs = marginals[start : start + size], flat.unary[start:], s.beliefs[variable * width :]
        _combine_messages(s, logs, variable, row)
        peak, total = -np.inf, 0.0
        for state in range(size):
            peak = max(peak, unary[state] + row[state] if logs else unary[state])
        if peak == -np.inf:
            return peak
        for state in range(size):
            beliefs[state] = unary[state] + row[state] - peak
            row[state] = np.exp(unary[state] + row[state] - peak) if logs else np.exp(unary[state] - peak) * row[state]
            total += row[state]
        log_total = np.log(total)
        for state in range(size):
            row[state] *= 1 / total
            beliefs[state] = beliefs[state] - log_total if logs else row[state]
        for state in range(size, width):
            beliefs[state] = -np.inf if logs else 0.0
        log_z += peak + log_total
    return log_z


@helper
def _collect(s: _State, variable: int) -> None:
    """Works out a variable's belief from its unary scores and its messages."""
    width = width_of(s.rules)
    for lane in range(0, width, LANES):
        belief = load(s.unary, variable * width + lane, LANES)
        for at in range(s.links.edge_at[np.uint64(variable)], s.links.edge_at[np.uint64(variable + 1)]):
            message = load(s.messages, np.int64(s.links.edges[np.uint64(at)]) * width + lane, LANES)
            belief = belief + message if LOGS else belief * message
        store(s.beliefs, variable * width + lane, belief)
    if STRONG:  # noqa: SIM102 (numba drops a branch only if its whole condition is a constant)
        if -np.inf < largest_of(s.beliefs, variable * width, width) < _DEEPEST_BELIEF:
            s.imprecise[0] = True


@helper
def _cavity(s: _State, edge: int, scratch: Array, number: int) -> tuple[float, float]:
    """Writes in slot `number` the belief of the edge's variable without the edge's message.

    Returns `peak` and `total`: to normalise it, it was divided by e^peak·total.
    """
    width, at = width_of(s.rules), _slot(s, number)
    belief_at, peak, total = np.int64(s.scope[np.uint64(edge)]) * width, np.float32(0), np.float32(1)
    for lane in range(0, width, LANES):
        belief, message = load(s.beliefs, belief_at + lane, LANES), load(s.messages, edge * width + lane, LANES)
        if REWEIGHTED:
            message = message * (np.float32(1) / s.shares[np.uint64(edge >> 1)])
        cavity = belief - message if LOGS else belief / message
        store(scratch, at + lane, _nan_as_impossible(cavity))
    if LOGS:
        peak = largest_of(scratch, at, width)
        for lane in range(0, width, LANES):
            shifted = _nan_as_impossible(load(scratch, at + lane, LANES) - peak)
            store(scratch, at + lane, shifted if MAXIMISE else vector_exp(shifted))
            if STRONG:
                store(scratch, _slot(s, 2 * _BATCH + number) + lane, shifted)
    if not MAXIMISE:
        total = sum_of(scratch, at, width)
        for lane in range(0, width, LANES):
            store(scratch, at + lane, load(scratch, at + lane, LANES) * (np.float32(1) / total))
    return peak, total  # type: ignore[return-value]


@helper
def _nan_as_impossible(logs: Vector) -> Vector:
    """Makes −∞ of the NaN that is −∞ − (−∞): a state that is proven impossible stays so."""
    return larger(logs, -np.inf) if STRONG else logs


@helper
def _apply(s: _State, factor: Any, side: int, scratch: Array, number: int) -> None:
    """Makes a message from the cavity in slot `number`."""
    at, out = _slot(s, number), _slot(s, _BATCH + number)
    if MAXIMISE:
        apply_rule(s.rules, factor, side, scratch, at, out)
    elif STRONG:
        apply_strong_rule(s.rules, factor, side, scratch, at, _slot(s, 2 * _BATCH + number), out)
    else:
        apply_rule(s.rules, factor, side, scratch, at, out)


@helper
def _deliver(s: _State, edge: int, scratch: Array, at: int, taken: Vector, change: Vector) -> Vector:
    """Damps and stores a message. Returns `change`, raised to how far each lane moved."""
    width = width_of(s.rules)
    for lane in range(0, width, LANES):
        old, new = load(s.messages, edge * width + lane, LANES), load(scratch, at + lane, LANES)
        if TAKES_LOGS:
            new = vector_log(new)
        if REWEIGHTED:
            new = new * s.shares[np.uint64(edge >> 1)]
        if STRONG:
            step = taken * (if_less(-np.inf, new, larger(new, _FLOOR), new) - old)
            new = _nan_as_impossible(old + step)
        elif LOGS:
            new = fma(taken, new - old, old)
            step = new - old  # as rounded: half a unit in the last place is never taken
        else:
            new = fma(taken, new, (1 - taken) * old)
            step = floats_between(new, old)
        change = larger(fma(old, _ROUNDING, magnitude(step)) if STRONG else magnitude(step), change)
        store(s.messages, edge * width + lane, new)
    return change


@helper
def _slot(s: _State, number: int) -> int:
    """Returns where a cavity starts in scratch. Its message is `_BATCH` slots on, and its logs as many more."""
    return WIDEST_BAND + number * (width_of(s.rules) + WIDEST_BAND)


@helper
def _measure(s: _State, factor: int, scratch: Array) -> None:
    """Works out the factor's term of the Bethe log Z."""
    shift, scale = 0.0, 1.0
    for side in range(2):
        peak, total = _cavity(s, 2 * factor + side, scratch, side)
        shift, scale = shift + peak, scale * total
    _apply(s, factor, 0, scratch, 0)
    message, overlap = scratch[_slot(s, _BATCH) :], 0.0
    if STRONG:
        cavity, best = scratch[_slot(s, 2 * _BATCH + 1) :], LOWEST
        for state in range(s.rules.size):
            best = max(best, np.float64(message[state]) + cavity[state])
        for state in range(s.rules.size):
            overlap += np.exp(np.float64(message[state]) + cavity[state] - best) / total
        shift += best
    else:
        for state in range(s.rules.size):
            overlap += np.float64(message[state]) * scratch[_slot(s, 1) + state]
    s.log_z[factor] = shift + np.log(scale * overlap)
    if REWEIGHTED:
        s.log_z[factor] *= s.shares[factor]


@helper
def _edge(s: _State, at: int) -> int:
    return np.int64(s.links.edges[np.uint64(at)]) if SEQUENTIAL else at  # type: ignore[return-value]


@helper
def _send(s: _State, first: int, stop: int, scratch: Array, taken: Vector, change: Vector) -> Vector:
    """Sends a message from the variable of each of these edges, through its factor.

    Each step is done for a batch of edges before the next. One message is a long chain of dependent instructions, and
    this lets the processor overlap many.
    """
    for start in range(max(first, 0), stop, _BATCH):
        count = min(_BATCH, stop - start)
        for number in range(count):
            _cavity(s, _edge(s, start + number), scratch, number)
        for number in range(count):
            edge = _edge(s, start + number)
            _apply(s, np.uint64(edge >> 1), edge & 1, scratch, number)
        for number in range(count):
            change = _deliver(s, _edge(s, start + number) ^ 1, scratch, _slot(s, _BATCH + number), taken, change)
    return change


@kernel
def _sweeps(s: _State, run: Run, scratch: Array) -> None:
    flushed, taken = flush_denormals(True), splat(1 - run.damping, LANES)
    while True:
        sweep, phase, task = next_task(run, 2)
        if sweep < 0:
            break
        first, stop = s.factor_bounds[task], s.factor_bounds[task + 1]
        if len(s.log_z):
            if not MAXIMISE:
                for factor in range(first, stop * phase):
                    _measure(s, factor, scratch)
        elif phase == 1:
            change, count = splat(0, LANES), len(s.links.edge_at) - 1
            if SEQUENTIAL:  # each variable gathers and then sends, so news crosses the graph in one sweep
                for step in range(count):
                    variable = count - 1 - step if (run.first + sweep) % 2 == 1 else step
                    _collect(s, variable)
                    change = _send(s, s.links.edge_at[variable], s.links.edge_at[variable + 1], scratch, taken, change)
            else:
                change = _send(s, 2 * first, 2 * stop, scratch, taken, change)
            run.changes[sweep, task] = lane_max(change) * (1.0 if LOGS else 2.0**-23)
        elif not SEQUENTIAL:
            for variable in range(s.variable_bounds[task], s.variable_bounds[task + 1]):
                _collect(s, variable)
        finish_task(run)
    flush_denormals(flushed)
