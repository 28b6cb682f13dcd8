"""Counts and noisy-ORs as the flat arrays that kernels take, with as few totals as their tables need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmlang.ir.arrays import Array, offsets, ragged_arange
from pgmlang.ir.special import SpecialGroup
from pgmlang.ir.tallies import AllDifferent, NoisyOrs, Tallies

_LONGEST_PERIOD = 16
_DTYPES = (np.int64, np.int32, np.int64, np.int64, float, float, np.int64, bool, bool, np.int64, np.int64, float)


class Totals(NamedTuple):
    """A state adds its step to its factor's total if it fires, and else nothing. Arrays of states are as `steps`."""

    scope_at: Array  # [factors + 1]
    scope: Array  # int32 [edges]
    step_at: Array  # [edges + 1]
    steps: Array  # each below its factor's width
    fire: Array  # the log-probability of firing
    idle: Array  # and of not; −∞ in a count
    width: Array  # [factors]: the totals that differ
    cyclic: Array  # [factors]: whether a total wraps around at the width, or stays just below it
    noisy: Array  # [factors]
    heads: Array  # [factors], as `Tallies.heads`
    table_at: Array  # [factors + 1]
    tables: Array  # [width, heads or 1] for each


def tallies_of(special: Sequence[SpecialGroup]) -> list[Tallies]:
    each = (group.as_counts() if isinstance(group, AllDifferent) else group for group in special)
    return [group for group in each if isinstance(group, Tallies) and group.count]


def totals_of(groups: Sequence[Tallies]) -> Totals:
    parts = [_compressed(group) for group in groups]
    fields = []
    for name, dtype in zip(Totals._fields, _DTYPES, strict=True):
        own = [getattr(part, name) for part in parts]
        starts = name.endswith("_at")
        whole = np.concatenate([np.empty(0, dtype), *(map(np.diff, own) if starts else own)], dtype=dtype)
        fields.append(offsets(whole) if starts else whole)
    return Totals(*fields)


def _compressed(group: Tallies) -> Totals:
    count, columns, noisy = group.count, max(group.heads, 1), isinstance(group, NoisyOrs)
    width, cyclic, tables = np.diff(group.table_at) // columns, np.zeros(count, bool), group.tables
    if noisy:
        with np.errstate(divide="ignore"):
            steps, fire, idle = np.ones(len(group.steps), np.int64), np.log(-np.expm1(-group.steps)), -group.steps
    else:
        rows, lengths = tables.reshape(-1, columns), width
        width, cyclic, flipped = _fewest_totals(rows, lengths)
        factor, total = ragged_arange(width)
        tables = rows[offsets(lengths)[factor] + np.where(flipped[factor], lengths[factor] - 1 - total, total)].ravel()
        owner = ragged_arange(np.diff(group.step_at[group.scope_at]))[0]
        highest = np.repeat(np.maximum.reduceat(group.steps, group.step_at[:-1]), group.sizes)
        steps = np.where(flipped[owner], highest - group.steps, group.steps)
        steps = np.where(cyclic[owner], steps % width[owner], np.minimum(steps, width[owner] - 1))
        fire, idle = np.zeros(len(steps)), np.full(len(steps), -np.inf)
    each = (width, cyclic, np.full(count, noisy), np.full(count, group.heads))
    return Totals(
        group.scope_at, group.scope, group.step_at, steps, fire, idle, *each, offsets(width * columns), tables
    )


def _fewest_totals(rows: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """For tables of `lengths` rows: the width, whether they repeat, and whether to count down from the top.

    "At most 3" needs the totals 0…4, "at least n − 1" three from the top, and a parity two.
    """
    starts, (owner, total) = offsets(lengths), ragged_arange(lengths)

    def needed(end: Array, distance: Array) -> Array:
        differs = (rows != rows[end[owner]]).any(axis=1)
        return np.maximum.reduceat(np.where(differs, distance + 2, 1), starts[:-1])

    upward, downward = needed(starts[1:] - 1, total), needed(starts[:-1], lengths[owner] - 1 - total)
    width, cyclic = np.minimum(upward, downward), np.zeros(len(lengths), bool)
    for period in range(2, min(_LONGEST_PERIOD + 1, width.max())):
        repeats = np.logical_and.reduceat((rows == rows[starts[owner] + total % period]).all(axis=1), starts[:-1])
        cyclic |= (better := repeats & (period < width))
        width[better] = period
    return width, cyclic, (downward < upward) & ~cyclic


def work(totals: Totals) -> Array:
    """For each factor, about how many pairs of totals one pass up and down its tree visits."""
    arities, width = np.diff(totals.scope_at), totals.width.astype(float)
    if not len(arities):
        return width
    reach = np.add.reduceat(np.maximum.reduceat(totals.steps, totals.step_at[:-1]), totals.scope_at[:-1]) + 1.0
    return 3 * width * np.minimum(reach, width * arities) + 10 * np.diff(totals.step_at[totals.scope_at])
