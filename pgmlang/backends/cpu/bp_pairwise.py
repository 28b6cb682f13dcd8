"""Belief propagation on pairwise graphs whose variables have the same number of states, in float32 vector code.

Messages are plain numbers where their products are known to stay in range, so that a sweep needs no exp or log.
Otherwise they are logs. A message is a normalised cavity times a table, so it lies between the table's least entry and
1 and needs no normalising itself.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.backends.cpu import pair_rules, team
from pgmlang.backends.cpu.adjacency import Adjacency
from pgmlang.backends.cpu.bp_general import sum_messages
from pgmlang.backends.cpu.intrinsics import (
    floats_between,
    flush_denormals,
    fma,
    lane_max,
    larger,
    load,
    magnitude,
    splat,
    store,
)
from pgmlang.backends.cpu.jit import helper, kernel
from pgmlang.backends.cpu.pair_rules import WIDEST_BAND, Rules, Vector, apply_rule, largest_of, sum_of, width_of
from pgmlang.backends.cpu.pair_setup import rules_for, spreads, table_floats
from pgmlang.backends.cpu.tables import finite_range
from pgmlang.backends.cpu.team import Run, finish_task, next_task
from pgmlang.backends.cpu.vector_math import vector_exp, vector_log
from pgmlang.ir.arrays import Array
from pgmlang.ir.flat import Flat
from pgmlang.ir.graph import FactorGroup

# Set for each compiled variant, with those of `pair_rules`
LANES, MAXIMISE, LOGS, SEQUENTIAL = 8, 0, 0, 0

_FIXED_WIDTH = 32  # the length of a message up to this long is fixed at compile time, so that its loops unroll
_BATCH = 16  # even, so that both cavities of a factor are taken before either of its messages changes


class _State(NamedTuple):
    scope: Array
    links: Adjacency
    rules: Rules
    unary: Array  # [variables * width], with each variable's highest score taken out
    beliefs: Array
    messages: Array
    variable_bounds: Array
    factor_bounds: Array
    log_z: Array  # [factors] while measuring, else empty


def _width(size: int) -> int:
    lanes = 4 if size <= 4 else 8 if size <= _FIXED_WIDTH else 16
    return -(-size // lanes) * lanes


class PairwiseMessages:
    precision = "single"

    def __init__(
        self, flat: Flat, links: Adjacency, groups: list[FactorGroup], maximise: bool, logs: bool, sequential: bool
    ) -> None:
        self._flat, self._groups, self._logs = flat, groups, logs
        width = _width(groups[0].shape[0])
        rules, self._removed = rules_for(groups, width, maximise)
        used = np.bincount(rules.rule, minlength=5) > 0
        dense = used[pair_rules.TABLE] or used[pair_rules.SCALED]
        self.nanoseconds = len(flat.scope) * (4 + width * (0.3 + 0.05 * rules.size * dense))
        self._tasks = 1 if sequential else team.task_count(self.nanoseconds / 4)
        self._kernel = _sweeps.specialised(
            LANES=8 if width == 24 else width if width <= _FIXED_WIDTH else 16,
            WIDTH=width if width <= _FIXED_WIDTH else 0,
            MAXIMISE=int(maximise),
            LOGS=int(logs),
            SEQUENTIAL=int(sequential),
            **{
                f"HAS_{name}": int(used[getattr(pair_rules, name)])
                for name in ("BAND", "WIDE", "REPEL", "TABLE", "SCALED")
            },
        )
        self._nothing = -np.inf if maximise else 0.0
        unary = team.aligned(len(flat.sizes) * width, -np.inf if logs else 0.0)
        _scale_unary(flat, width, logs, unary)
        # Factors are renumbered by their first variable, so that a task's factors and variables share their memory.
        order = links.edges[links.edges & 1 == 0] >> 1
        renumbered = np.empty((len(order), 2), np.int32)
        renumbered[order] = np.arange(len(flat.scope), dtype=np.int32).reshape(-1, 2)
        self._renumbered = renumbered.ravel()
        self._state = _State(
            flat.scope.reshape(-1, 2)[order].ravel(),
            links._replace(edges=self._renumbered[links.edges]),
            Rules(rules.rule[order], rules.where[order], rules.step[order], rules.floor[order], *rules[4:]),
            unary,
            team.aligned(len(unary)),
            team.aligned(len(flat.scope) * width, 0.0 if logs else 1.0),
            team.balanced(links.edge_at + np.arange(len(links.edge_at)), self._tasks),
            np.arange(self._tasks + 1) * len(rules.rule) // self._tasks,
            np.empty(0),
        )

    @staticmethod
    def bytes_needed(flat: Flat, groups: list[FactorGroup], maximise: bool) -> float:
        width = _width(groups[0].shape[0])
        tables = sum(table_floats(group, width, maximise) for group in groups)
        return 4.0 * (width * (len(flat.scope) + 2 * len(flat.sizes)) + 1.5 * tables) + 8.0 * len(flat.unary)

    def _scratch(self) -> Array:
        """A batch of cavities with margins between them, and of the messages made from them."""
        return team.aligned((2 * _BATCH + 1) * (self._state.rules.width + WIDEST_BAND), self._nothing)

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        return team.together(
            self._kernel, self._state, team.new_run(first, count, self._tasks, damping, tol), self._scratch
        )

    def edge_messages(self) -> Array:
        rules = self._state.rules
        messages = self._state.messages.reshape(-1, rules.width)[self._renumbered, : rules.size].astype(float).ravel()
        return messages if self._logs else np.log(messages)

    def start_from(self, messages: Array) -> None:
        rules = self._state.rules
        spread = np.concatenate([np.broadcast_to(spreads(group), group.count) for group in self._groups])
        logs = messages.reshape(-1, rules.size)
        # No factor sends more than the spread of its table, and the kernel relies on that.
        logs = np.maximum(logs - logs.max(axis=1, keepdims=True), -np.repeat(spread, 2)[:, None])
        self._state.messages.reshape(-1, rules.width)[self._renumbered, : rules.size] = (
            logs if self._logs else np.exp(logs)
        )

    def log_messages(self) -> tuple[Array, Array]:
        messages = self._state.messages
        return messages if self._logs else np.log(messages), self._renumbered * np.int64(self._state.rules.width)

    def log_beliefs(self) -> Array:
        return sum_messages(self._flat, *self.log_messages())

    def marginals(self) -> tuple[Array, float]:
        """The Bethe log Z is Σ_v log Z_v + Σ_f log Σ ψ_f·Π(b_v / m_fv); the sweep kernel measures the second sum."""
        marginals = np.empty(len(self._flat.unary))
        log_z = _marginals(self._flat, self._state, self._logs, marginals)
        state = self._state._replace(log_z=np.empty(len(self._flat.table_at)))
        team.together(self._kernel, state, team.new_run(0, 1, self._tasks, 0.0, 0.0), self._scratch)
        return marginals, log_z + self._removed + float(state.log_z.sum())


@kernel
def _scale_unary(flat: Flat, width: int, logs: bool, unary: Array) -> None:
    for variable in range(len(flat.sizes)):
        start, size = flat.state_at[variable], flat.sizes[variable]
        peak = finite_range(flat.unary, start, start + size)[0]
        for state in range(size):
            score = np.float32(flat.unary[start + state] - peak)
            unary[variable * width + state] = score if logs else np.exp(score)


@kernel
def _marginals(flat: Flat, s: _State, logs: bool, marginals: Array) -> float:
    """In float64. `s.beliefs` gets them too, or their logs. Returns Σ_v log Z_v."""
    size, width, log_z = s.rules.size, s.rules.width, 0.0
    for variable in range(len(flat.sizes)):
        own = marginals[variable * size : (variable + 1) * size]
        for state in range(size):
            own[state] = 0.0 if logs else 1.0
        for at in range(s.links.edge_at[variable], s.links.edge_at[variable + 1]):
            message = s.messages[np.int64(s.links.edges[at]) * width :]
            for state in range(size):
                own[state] = own[state] + message[state] if logs else own[state] * message[state]
        unary, peak, total = flat.unary[variable * size :], -np.inf, 0.0
        for state in range(size):
            peak = max(peak, unary[state] + own[state] if logs else unary[state])
        beliefs = s.beliefs[variable * width :]
        for state in range(size):
            beliefs[state] = unary[state] + own[state] - peak
            own[state] = np.exp(unary[state] + own[state] - peak) if logs else np.exp(unary[state] - peak) * own[state]
            total += own[state]
        log_total = np.log(total)
        for state in range(size):
            own[state] *= 1 / total
            beliefs[state] = beliefs[state] - log_total if logs else own[state]
        log_z += peak + log_total
    return log_z


@helper
def _collect(s: _State, variable: int) -> None:
    width = width_of(s.rules)
    for lane in range(0, width, LANES):
        belief = load(s.unary, variable * width + lane, LANES)
        for at in range(s.links.edge_at[np.uint64(variable)], s.links.edge_at[np.uint64(variable + 1)]):
            message = load(s.messages, np.int64(s.links.edges[np.uint64(at)]) * width + lane, LANES)
            belief = belief + message if LOGS else belief * message
        store(s.beliefs, variable * width + lane, belief)


@helper
def _cavity(s: _State, edge: int, scratch: Array, at: int) -> tuple[float, float]:
    """The belief of the edge's variable without the edge's message, normalised. It was divided by e^peak·total."""
    width = width_of(s.rules)
    belief_at, peak, total = np.int64(s.scope[np.uint64(edge)]) * width, np.float32(0), np.float32(1)
    for lane in range(0, width, LANES):
        belief, message = load(s.beliefs, belief_at + lane, LANES), load(s.messages, edge * width + lane, LANES)
        store(scratch, at + lane, belief - message if LOGS else belief / message)
    if LOGS:
        peak = largest_of(scratch, at, width)
        for lane in range(0, width, LANES):
            shifted = load(scratch, at + lane, LANES) - peak
            store(scratch, at + lane, shifted if MAXIMISE else vector_exp(shifted))
    if not MAXIMISE:
        total = sum_of(scratch, at, width)
        for lane in range(0, width, LANES):
            store(scratch, at + lane, load(scratch, at + lane, LANES) * (np.float32(1) / total))
    return peak, total  # type: ignore[return-value]


@helper
def _deliver(s: _State, edge: int, scratch: Array, at: int, taken: Vector, change: Vector) -> Vector:
    """Damps and stores a message, and adds to `change` how far each lane moved."""
    width = width_of(s.rules)
    for lane in range(0, width, LANES):
        old, new = load(s.messages, edge * width + lane, LANES), load(scratch, at + lane, LANES)
        if LOGS:
            step = taken * ((new if MAXIMISE else vector_log(new)) - old)
            new = old + step
        else:
            new = fma(taken, new, (1 - taken) * old)
            step = floats_between(new, old)
        change = larger(magnitude(step), change)
        store(s.messages, edge * width + lane, new)
    return change


@helper
def _slot(s: _State, number: int) -> int:
    """Where a cavity starts in the scratch array. The message made from it goes `_BATCH` slots further."""
    return WIDEST_BAND + number * (width_of(s.rules) + WIDEST_BAND)


@helper
def _measure(s: _State, factor: int, scratch: Array) -> None:
    shift, scale = 0.0, 1.0
    for side in range(2):
        peak, total = _cavity(s, 2 * factor + side, scratch, _slot(s, side))
        shift, scale = shift + peak, scale * total
    apply_rule(s.rules, factor, 0, scratch, _slot(s, 0), _slot(s, _BATCH))
    total = 0.0
    for state in range(s.rules.size):
        total += np.float64(scratch[_slot(s, _BATCH) + state]) * scratch[_slot(s, 1) + state]
    s.log_z[factor] = shift + np.log(scale * total)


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
            _cavity(s, _edge(s, start + number), scratch, _slot(s, number))
        for number in range(count):
            edge = _edge(s, start + number)
            apply_rule(s.rules, np.uint64(edge >> 1), edge & 1, scratch, _slot(s, number), _slot(s, _BATCH + number))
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
            if (
                SEQUENTIAL
            ):  # each variable gathers its messages and sends its own, so news crosses the graph in one sweep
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
