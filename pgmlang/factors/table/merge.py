"""Merges factors that have the same variables. Left apart, two of them would form a loop."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.base import limits
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, equal_rows, offsets, repeated
from pgmlang.graph.groups import FactorGroup

_MOST_SHARED_TABLES = 16  # past this many different tables, merged factors simply get one each
_FEW = 500  # factors, which a set compares sooner than NumPy does

Piece = tuple[FactorGroup, Array]  # factors with ascending scopes, and the merged factor that each goes into


def merge(groups: Sequence[FactorGroup], budget: Budget) -> tuple[list[FactorGroup], float]:
    """Return groups in which no scope occurs twice, and a constant that their scores leave out."""
    count = sum(group.count for group in groups)
    if count <= _FEW and len({frozenset(scope) for group in groups for scope in group.scopes.tolist()}) == count:
        return [group for group in groups if group.count], 0.0
    groups, constant = _over_same_loops(groups, budget)
    kept = list(groups)
    pieces: dict[tuple[int, ...], list[Piece]] = defaultdict(list)
    for at, clash, keys in clashes([group.scopes for group in groups]):
        if clash.any():
            kept[at] = groups[at].take(~clash)
            for rows, order in by_order(groups[at].scopes, np.flatnonzero(clash)):
                part = _permuted(groups[at].take(rows), order)
                pieces[part.shape].append((part, keys[rows]))
    merged = [_sum(parts, budget) for parts in pieces.values()]
    survivors = [group for group in kept if group.count]
    return survivors + [group for group, _ in merged], constant + sum(offset for _, offset in merged)


def _over_same_loops(groups: Sequence[FactorGroup], budget: Budget) -> tuple[list[FactorGroup], float]:
    """Add up large groups that have the same scopes in the same order, which needs no sorting."""
    alike: list[list[FactorGroup]] = []
    by_ends: dict[tuple[bytes, bytes, int], list[FactorGroup]] = {}
    for group in groups:
        key = group.scopes[:1].tobytes(), group.scopes[-1:].tobytes(), group.count
        if group.count > _FEW and key in by_ends and np.array_equal(by_ends[key][0].scopes, group.scopes):
            by_ends[key].append(group)
        else:
            alike.append([group])
            by_ends.setdefault(key, alike[-1])
    sums = [
        _added(parts, parts[0].scopes, [np.arange(parts[0].count)] * len(parts), budget)
        if parts[1:]
        else (parts[0], 0.0)
        for parts in alike
    ]
    return [group for group, _ in sums], sum(offset for _, offset in sums)


def clashes(scopes: Sequence[Array]) -> Iterator[tuple[int, Array, Array]]:
    """Yield each array's position, which of its scopes occur twice among all the arrays, and their keys.

    The narrowest arrays come first. If no scope occurs twice, the keys may be empty.
    """
    for arity in sorted({array.shape[1] for array in scopes}):
        alike = [at for at, array in enumerate(scopes) if array.shape[1] == arity]
        rows = np.concatenate([scopes[at] for at in alike]) if alike[1:] else scopes[alike[0]]
        if _in_diagonals(rows):
            keys, clash = np.empty(0, np.int64), np.zeros(len(rows), bool)
        elif arity == 1:
            clash = (np.bincount(keys := rows[:, 0]) > 1)[keys]
        else:
            twice = np.append(repeated(keys := scope_keys(rows)), np.iinfo(np.int64).max)  # ascending
            clash = twice[np.searchsorted(twice, keys)] == keys
        start = 0
        for at in alike:
            stop = start + len(scopes[at])
            yield at, clash[start:stop], keys[start:stop]
            start = stop


def _in_diagonals(scopes: Array) -> bool:
    """Return whether single variables or pairs ascend by their distance, and then by the first, as on chains and grids.

    Then no two are the same, which saves a sort.
    """
    if scopes.shape[1] not in (1, 2):
        return False
    first, distance = scopes[:, 0], scopes[:, -1] - scopes[:, 0]
    later = (distance[1:] > distance[:-1]) | ((distance[1:] == distance[:-1]) & (first[1:] > first[:-1]))
    return bool(later.all() and distance[:1].min(initial=0) >= 0)


def by_order(scopes: Array, rows: Array) -> Iterator[tuple[Array, Array]]:
    """Yield sets of these rows, each with the permutation that sorts its scopes."""
    orders = np.argsort(scopes[rows], axis=1)
    for same in equal_rows(orders):
        yield rows[same], orders[same[0]]


def scope_keys(scopes: Array) -> Array:
    """Return a number per row, equal for rows with the same variables."""
    if scopes.shape[1] <= 2:
        first, last = scopes[:, 0], scopes[:, -1]
        keys: Array = np.minimum(first, last).astype(np.int64) << 32 | np.maximum(first, last)
        return keys
    ordered = np.sort(scopes, axis=1)
    order = np.lexsort(ordered.T)
    keys = np.empty(len(scopes), np.int64)
    keys[order] = offsets((np.diff(ordered[order], axis=0) != 0).any(axis=1))
    return keys


def _permuted(group: FactorGroup, order: Array) -> FactorGroup:
    return replace(group, scopes=group.scopes[:, order], tables=group.tables.transpose(0, *(order + 1)))


def _sum(pieces: list[Piece], budget: Budget) -> tuple[FactorGroup, float]:
    parts = [part for part, _ in pieces]
    _, first, target = np.unique(np.concatenate([keys for _, keys in pieces]), return_index=True, return_inverse=True)
    targets = np.split(target, offsets(np.array([part.count for part in parts]))[1:-1])
    return _added(parts, np.concatenate([part.scopes for part in parts])[first], targets, budget)


def _added(parts: list[FactorGroup], scopes: Array, targets: list[Array], budget: Budget) -> tuple[FactorGroup, float]:
    """Return one group with these scopes, into whose factors `targets` sends those of each part; and a constant."""
    names = list(dict.fromkeys(part.name for part in parts))
    name = " + ".join(names[:4] + ["..."] * (len(names) > 4))
    if len(parts) <= _MOST_SHARED_TABLES and all(len(part.tables) == 1 for part in parts):
        weights = np.array([np.bincount(t, p.weights, len(scopes)) for p, t in zip(parts, targets, strict=True)], float)
        if compact := _sum_of_shared(np.concatenate([part.tables for part in parts]), weights):
            return FactorGroup(name, scopes, compact[0][None], compact[1]), compact[2]
    shape = parts[0].shape
    budget.require(16.0 * len(scopes) * math.prod(shape), f"merging the factors of {name}, which have the same scopes,")
    budget.hold(tables := np.zeros((len(scopes), *shape)))
    for part, rows in zip(parts, targets, strict=True):
        if (np.diff(rows) > 0).all():
            tables[rows] += part.dense()
        else:
            np.add.at(tables, rows, part.dense())
    return FactorGroup(name, scopes, tables), 0.0


def _sum_of_shared(tables: Array, weights: Array) -> tuple[Array, Array | None, float] | None:
    """Return Σ_k weights[k, f]·tables[k] as one table, a weight per factor and a constant, if it has that form."""
    if (weights == weights[:, :1]).all():
        return (weights[:, 0] * tables.T).T.sum(axis=0), None, 0.0
    if not np.abs(tables).max() * np.abs(weights).max() <= limits.OFFSET:
        return None
    flat = tables.reshape(len(tables), -1)
    centred = flat - flat[:, :1]
    largest = np.unravel_index(np.argmax(np.abs(centred)), centred.shape)
    scales = centred[:, largest[1]] / (centred[largest] or 1.0)
    if np.abs(np.outer(scales, centred[largest[0]]) - centred).max() > 1e-12 * abs(centred[largest]):
        return None
    return centred[largest[0]].reshape(tables.shape[1:]), scales @ weights, float(flat[:, 0] @ weights.sum(axis=1))
