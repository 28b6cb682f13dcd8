"""Chooses a rule of `pair_rules` for each group of pairwise factors, and lays out its numbers."""

from __future__ import annotations

import math

import numpy as np

from pgmlang.backends.cpu import team
from pgmlang.backends.cpu.pair_rules import BAND, REPEL, SCALED, TABLE, WIDE, WIDEST_BAND, Rules
from pgmlang.ir.arrays import Array, offsets
from pgmlang.ir.graph import FactorGroup, Kind

_EXPANDED_FLOATS = 2**22  # weighted tables up to this size are faster written out than exponentiated at each use


def spreads(group: FactorGroup) -> Array:
    """[factors or 1]: from each table's highest score to its lowest; infinite if it has a zero."""
    flat = group.tables.reshape(len(group.tables), -1)
    with np.errstate(invalid="ignore"):
        spread: Array = np.nan_to_num(np.ptp(flat, axis=1), nan=np.inf, posinf=np.inf)
    return spread if group.weights is None else spread * np.abs(group.weights)


def table_floats(group: FactorGroup, width: int, maximise: bool) -> int:
    """The room that the group's tables take."""
    if group.kind in (Kind.POTTS, Kind.TRUNCATED_LINEAR):
        return 0
    one = 2 * group.shape[0] * width
    expanded = group.weights is not None and not maximise and group.count * one <= _EXPANDED_FLOATS
    return one * (group.count if expanded else len(group.tables))


def rules_for(groups: list[FactorGroup], width: int, maximise: bool) -> tuple[Rules, float]:
    """The rules, and the sum of the scores that were taken out to bring each table's highest to 0."""
    size = groups[0].shape[0]
    starts = offsets(np.array([group.count for group in groups]))
    table_at = offsets(np.array([table_floats(group, width, maximise) for group in groups]))
    count = int(starts[-1])
    step, floor = np.zeros((2, count), np.float32)
    rules = Rules(
        np.empty(count, np.int8),
        np.zeros(count, np.int64),
        step,
        floor,
        team.aligned(table_at[-1], 0.0 if maximise else 1.0),
        size,
        width,
    )
    removed = 0.0
    for number, group in enumerate(groups):
        own = slice(starts[number], starts[number + 1])
        if table_at[number + 1] == table_at[number]:
            peaks = _by_distance(group, rules, own, maximise)
        else:
            room = rules.tables[table_at[number] : table_at[number + 1]].reshape(-1, 2, size, width)
            rules.where[own] = table_at[number] + np.arange(len(room)) * room[0].size
            peaks = _by_table(group, rules, own, room, maximise)
        removed += float(np.mean(peaks)) * group.count
    return rules, removed


def _by_distance(group: FactorGroup, rules: Rules, own: slice, maximise: bool) -> Array:
    weights = np.ones(1) if group.weights is None else group.weights
    row = group.tables[0, 0]
    step, floor = weights * (row[1] - row[0]), weights * (row[-1] - row[0])
    lift = np.maximum(floor, 0)
    if lift.any():
        rules.rule[own], step, floor = REPEL, -lift, floor - lift
    elif group.kind == Kind.POTTS:
        rules.rule[own] = BAND
    else:
        reach = math.ceil((row[-1] - row[0]) / (row[1] - row[0]) - 1e-9) - 1
        rules.rule[own], rules.where[own] = BAND if reach <= WIDEST_BAND else WIDE, reach
    rules.step[own], rules.floor[own] = (step, floor) if maximise else (np.exp(step), np.exp(floor))
    peaks: Array = weights * row[0] + lift
    return peaks


def _by_table(group: FactorGroup, rules: Rules, own: slice, room: Array, maximise: bool) -> Array:
    size = rules.size
    peaks: Array
    if group.weights is not None and len(room) == 1:
        tables, room[...] = group.tables - group.tables.max(), 0.0
        lift = np.maximum(group.weights * tables.min(), 0)
        peaks = group.weights * group.tables.max() + lift
        rules.rule[own], rules.step[own], rules.floor[own] = SCALED, group.weights, -lift
    else:
        tables = group.tables if group.weights is None else group.dense()
        peaks = tables.reshape(len(tables), -1).max(axis=1)
        tables = np.subtract(tables, peaks[:, None, None], out=np.empty(tables.shape, np.float32), casting="same_kind")
        tables = tables if maximise else np.exp(tables, out=tables)
        rules.rule[own] = TABLE
    room[:, 0, :, :size], room[:, 1, :, :size] = tables, tables.transpose(0, 2, 1)
    return peaks
