"""Chooses a rule of `pair_rules` for each group of pairwise factors, and lays out its numbers."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.groups import FactorGroup, Kind
from pgmlang.kernels.bp import pair_rules
from pgmlang.kernels.bp.pair_rules import Rules
from pgmlang.kernels.runtime import parallel

WIDEST_PLAIN = 60.0  # the spread of a table whose sums are safe in plain float32, which holds e^−87
_EXPANDED_FLOATS = 2**22  # weighted tables up to this size are faster written out than exponentiated at each use


def spreads(group: FactorGroup, finite: bool = False) -> Array:
    """Returns the distance from each table's highest score to its lowest, with shape [factors or 1].

    It is infinite for a table with a zero, unless only the `finite` scores are to count.
    """
    scores = group.tables.reshape(len(group.tables), -1)
    highest = scores.max(axis=1)
    lowest = scores.min(axis=1, where=scores > -np.inf, initial=np.inf) if finite else scores.min(axis=1)
    spread: Array = np.where(highest > -np.inf, highest, 0.0) - lowest
    return np.maximum(spread, 0.0) if group.weights is None else spread * np.abs(group.weights)


def padded(group: FactorGroup, size: int) -> FactorGroup:
    """Returns the group with `size` × `size` tables. The new states repeat the last, so the spreads stay the same."""
    if group.shape == (size, size):
        return group
    rows, columns = (np.minimum(np.arange(size), length - 1) for length in group.shape)
    return replace(group, tables=group.tables[:, rows[:, None], columns])


def reweighted(groups: list[FactorGroup], shares: Array) -> list[FactorGroup]:
    """Returns the groups with each factor's scores divided by its share. `shares` runs over all their factors."""
    divided = []
    for group, own in zip(groups, np.split(shares, np.cumsum([group.count for group in groups])), strict=False):
        if len(group.tables) == 1 and group.tables.min() > -np.inf:
            divided.append(replace(group, weights=(1.0 if group.weights is None else group.weights) / own))
        else:
            divided.append(replace(group, tables=group.tables / own.reshape(-1, *[1] * group.arity), kind=Kind.TABLE))
    return divided


def clipped_messages(messages: Array, real: Array, groups: list[FactorGroup]) -> Array:
    """Returns log-messages as rows whose highest is 0. `real` [edges, width] says which entries are not padding.

    No factor sends more than the spread of its table, and plain numbers rely on that to stay in range.
    """
    logs = np.full(real.shape, pair_rules.LOWEST)
    logs[real] = messages
    logs -= logs.max(axis=1, keepdims=True, initial=pair_rules.LOWEST)
    spread = np.concatenate([np.broadcast_to(spreads(group), group.count) for group in groups])
    return np.where(real, np.maximum(logs, -np.repeat(spread, 2)[:, None]), 0.0)


def _reach(group: FactorGroup) -> int:
    """Returns the longest distance at which a Potts or truncated-linear table is above its floor."""
    row = group.tables[0, 0]
    return 0 if group.kind == Kind.POTTS else math.ceil((row[-1] - row[0]) / (row[1] - row[0]) - 1e-9) - 1


def _rule(group: FactorGroup, width: int, maximise: bool, strong: bool) -> int:
    """Returns the cheapest rule that suits all the factors of the group."""
    if group.kind in (Kind.POTTS, Kind.TRUNCATED_LINEAR):
        row, weights = group.tables[0, 0], 1.0 if group.weights is None else group.weights
        repels = np.any(weights * (row[-1] - row[0]) > 0)
        if not repels and _reach(group) <= pair_rules.WIDEST_BAND:
            return pair_rules.STRONG_BAND if strong else pair_rules.BAND
        if not strong:
            return pair_rules.REPEL if repels else pair_rules.WIDE
    if group.weights is None or not (maximise or strong or group.count * 2 * group.shape[0] * width > _EXPANDED_FLOATS):
        return pair_rules.STRONG_TABLE if strong else pair_rules.TABLE
    return pair_rules.STRONG_SCALED if strong else pair_rules.SCALED


def _room(group: FactorGroup, width: int, rule: int) -> tuple[int, int, int, int]:
    """Returns the shape of the group's part of `Rules.tables`: [tables, forms and directions, source state, width]."""
    written = len(group.tables) if group.weights is None else group.count
    counts = {
        pair_rules.TABLE: written,
        pair_rules.STRONG_TABLE: written,
        pair_rules.SCALED: 1,
        pair_rules.STRONG_SCALED: 1,
    }
    return counts.get(rule, 0), 4 if rule == pair_rules.STRONG_TABLE else 2, group.shape[0], width


def table_floats(group: FactorGroup, width: int, maximise: bool, strong: bool = False) -> int:
    """Returns how many floats the group's tables take."""
    return math.prod(_room(group, width, _rule(group, width, maximise, strong)))


def rules_for(
    groups: list[FactorGroup], width: int, maximise: bool, strong: bool = False, shares: Array | None = None
) -> tuple[Rules, float]:
    """Returns the rules, and the sum of the scores that were taken out to bring each table's highest to 0.

    With `strong`, a group that is beyond `WIDEST_PLAIN` gets a rule that sums in logs. With `shares`, each factor's
    part of the sum is multiplied by its own.
    """
    chosen = [_rule(group, width, maximise, strong and spreads(group).max() > WIDEST_PLAIN) for group in groups]
    shapes = [_room(group, width, rule) for group, rule in zip(groups, chosen, strict=True)]
    counts = np.array([group.count for group in groups])
    starts, table_at = offsets(counts), offsets(np.prod(shapes, axis=1))
    step, floor = np.zeros((2, starts[-1]), np.float32)
    rules = Rules(
        np.repeat(np.array(chosen, np.int8), counts),
        np.zeros(starts[-1], np.int64),
        step,
        floor,
        parallel.aligned(table_at[-1], 0.0 if maximise else 1.0),
        groups[0].shape[0],
        width,
    )
    removed = 0.0
    for number, (group, rule, shape) in enumerate(zip(groups, chosen, shapes, strict=True)):
        factors = slice(starts[number], starts[number + 1])
        if shape[0]:
            room = rules.tables[table_at[number] : table_at[number + 1]].reshape(shape)
            rules.where[factors] = table_at[number] + np.arange(len(room)) * room[0].size
            peaks = _by_table(group, rule, rules, factors, room, maximise)
        else:
            peaks = _by_distance(group, rule, rules, factors, maximise or rule == pair_rules.STRONG_BAND)
        removed += float(np.mean(peaks if shares is None else peaks * shares[factors])) * group.count
    return rules, removed


def _by_distance(group: FactorGroup, rule: int, rules: Rules, factors: slice, logs: bool) -> Array:
    """Fills in the numbers of Potts or truncated-linear factors, and returns each table's highest score."""
    weights = np.ones(1) if group.weights is None else group.weights
    row = group.tables[0, 0]
    step, floor = weights * (row[1] - row[0]), weights * (row[-1] - row[0])
    lift = np.maximum(floor, 0)
    if rule == pair_rules.REPEL:
        step, floor = -lift, floor - lift
    else:
        rules.where[factors] = _reach(group)
    rules.step[factors], rules.floor[factors] = (step, floor) if logs else (np.exp(step), np.exp(floor))
    peaks: Array = weights * row[0] + lift
    return peaks


def _by_table(group: FactorGroup, rule: int, rules: Rules, factors: slice, room: Array, maximise: bool) -> Array:
    """Writes the group's tables into `room`, and returns each table's highest score."""
    peaks: Array
    if group.weights is not None and rule != pair_rules.TABLE:
        tables, room[...] = group.tables - group.tables.max(), 0.0
        lift = np.maximum(group.weights * tables.min(), 0)
        peaks = group.weights * group.tables.max() + lift
        rules.step[factors], rules.floor[factors] = group.weights, -lift
    else:
        tables = group.tables if group.weights is None else group.dense()
        peaks = np.nan_to_num(tables.reshape(len(tables), -1).max(axis=1), neginf=0.0)
        tables = np.subtract(tables, peaks[:, None, None], out=np.empty(tables.shape, np.float32), casting="same_kind")
        if rule == pair_rules.STRONG_TABLE:
            room[:, 2:] = 0.0
            room[:, 2, :, : rules.size], room[:, 3, :, : rules.size] = tables, tables.transpose(0, 2, 1)
            rules.step[factors] = 1.0
        tables = tables if maximise else np.exp(tables, out=tables)
    room[:, 0, :, : rules.size], room[:, 1, :, : rules.size] = tables, tables.transpose(0, 2, 1)
    return peaks
