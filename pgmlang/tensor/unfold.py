"""Special factors as plain tables, for where they are small or an engine needs tables."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pgmlang import limits
from pgmlang.errors import Unsuited
from pgmlang.ir.arrays import Array, equal_rows, offsets, ragged_arange, ranges, repeated
from pgmlang.ir.graph import FactorGroup
from pgmlang.ir.special import SpecialGroup
from pgmlang.ir.tallies import AllDifferent, Counts, Tallies
from pgmlang.ir.trees import TABLE_HINT, TreeGroup
from pgmlang.limits import Budget

SMALL_BITS = 12  # a table up to this size costs less than any way around it


def as_tables(group: SpecialGroup, sizes: Array, budget: Budget, user: str) -> list[FactorGroup]:
    """`sizes` are those of all variables. `user` says who needs the tables, if they are too large."""
    if isinstance(group, AllDifferent):
        return list(_unequal_pairs(group, budget))
    found = []
    for rows, scopes in _alike(group, sizes):
        shape = tuple(sizes[scopes[0]].tolist())
        if len(shape) > limits.ARITY or math.prod(shape) > limits.TABLE_ENTRIES:
            entries = limits.show_count(sum(map(math.log2, shape)))
            cause = f"{user} needs every factor as a table, and '{group.name}' would have {entries} entries"
            raise Unsuited(cause, group.site.span, TABLE_HINT if isinstance(group, TreeGroup) else None)
        if isinstance(group, TreeGroup):
            return [FactorGroup(group.name, scopes, group.table()[None])]
        assert isinstance(group, Tallies)
        tables = _tally_tables(group.take(rows), shape, budget)
        found.append(FactorGroup(group.name, scopes, tables, conditional=group.conditional))
    return found


def _alike(group: SpecialGroup, sizes: Array) -> Iterator[tuple[Array, Array]]:
    """Factors whose variables have the same state counts, and their scopes."""
    arities = np.diff(group.scope_at)
    for rows in equal_rows(arities[:, None]):
        scopes = group.scope[group.scope_at[rows, None] + np.arange(arities[rows[0]])]
        yield from ((rows[same], scopes[same]) for same in equal_rows(sizes[scopes]))


def _tally_tables(group: Tallies, shape: tuple[int, ...], budget: Budget) -> Array:
    steps, lengths = group.steps.reshape(group.count, -1), np.diff(group.table_at)
    if (steps == steps[0]).all() and not np.diff(lengths).any():
        tables = group.tables.reshape(group.count, -1)
        steps = steps[:1] if (tables == tables[0]).all() else steps
    budget.require(
        40.0 * len(steps) * math.prod(shape), f"a table for each of {group.count:,} factors", group.site.span
    )
    grids = np.indices(shape, sparse=True)
    first = group.table_at[: len(steps)].reshape(-1, *[1] * len(shape))
    totals = np.zeros(first.shape, steps.dtype)
    for start, states in zip(offsets(np.array(shape, int)), grids, strict=False):
        totals = totals + steps[:, start + states]
    return group.scores_at(first + (grids[-1] if group.heads else 0), totals)


def _unequal_pairs(group: AllDifferent, budget: Budget) -> Iterator[FactorGroup]:
    owner, place = ragged_arange(np.diff(group.scope_at))
    sizes, span = group.sizes, group.site.span
    budget.require(48.0 * place.sum() * (1 + sizes.max(initial=0)), "a factor for each pair of variables", span)
    pairs = np.stack([ranges(group.scope_at[owner], place), np.repeat(np.arange(len(place)), place)], axis=1)
    for rows in equal_rows(sizes[pairs]):
        a, b = (group.steps[group.step_at[edges, None] + np.arange(sizes[edges[0]])] for edges in pairs[rows].T)
        if (a == a[0]).all() and (b == b[0]).all():
            a, b = a[:1], b[:1]
        budget.require(9.0 * a.size * b.shape[1], "a table for each pair of variables", span)
        yield FactorGroup(group.name, group.scope[pairs[rows]], np.where(a[:, :, None] == b[:, None], -np.inf, 0.0))


def settled(
    special: Sequence[SpecialGroup], tables: Sequence[FactorGroup], sizes: Array, budget: Budget
) -> tuple[list[SpecialGroup], list[FactorGroup]]:
    """Narrow tallies become tables. So do small ones that share their scope, and equal counts are added up."""
    kept = [group for group in special if not isinstance(group, Tallies)]
    tallies = [group for group in special if isinstance(group, Tallies)]
    if not tallies:
        return kept, []
    marks = np.random.default_rng(0).integers(2**62, size=len(sizes))  # their sum stands for a set of variables
    keys = [_row_sums(marks[group.scope], group.scope_at) for group in tallies]
    table_keys = [marks[group.scopes].sum(axis=1) for group in tables if group.arity > 2]
    shared, unfolded, wide = repeated(np.concatenate([*keys, *table_keys])), [], []
    for group, own in zip(tallies, keys, strict=True):
        narrow = ~limits.is_wide(np.diff(group.scope_at), group.bits)
        narrow |= np.isin(own, shared) & (group.bits <= SMALL_BITS)
        unfolded += as_tables(group.take(np.flatnonzero(narrow)), sizes, budget, "")
        wide.append(group.take(np.flatnonzero(~narrow)))
    wide = _added_up(wide, marks) if len(shared) else wide
    return [*kept, *(group for group in wide if group.count)], unfolded


def _row_sums(values: Array, starts: Array) -> Array:
    """Whole numbers, which may wrap around."""
    return np.diff(offsets(values)[starts])


def _added_up(groups: list[Tallies], marks: Array) -> list[Tallies]:
    """Counts of the same things become one, as `2 <= sum(x) <= 4` should. `marks` are random numbers for variables."""
    plain = [group for group in groups if isinstance(group, Counts) and not group.heads and group.count]
    if not plain:
        return groups
    keys = []
    for group in plain:
        edge, state = ragged_arange(group.sizes)
        mixed = (marks[group.scope][edge] + state) * 0x2545F4914F6CDD1D
        keys.append(_row_sums((mixed ^ (mixed >> 29)) * group.steps, group.step_at[group.scope_at]))
    _, first, target = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
    lengths = np.concatenate([np.diff(group.table_at) for group in plain])
    table_at = offsets(lengths)
    tables = np.zeros(table_at[-1])
    np.add.at(tables, ranges(table_at[first[target]], lengths), np.concatenate([group.tables for group in plain]))
    result, start = [group for group in groups if group not in plain], 0
    for group in plain:
        stop = start + group.count
        own = replace(group, tables=tables[table_at[start] : table_at[stop]])
        result.append(own.take(np.sort(first[(first >= start) & (first < stop)]) - start))
        start = stop
    return result
