"""Recognises the structure in a group's tables that lets messages be passed faster."""

from __future__ import annotations

import numpy as np

from pgmlang.base import limits
from pgmlang.graph.arrays import Array
from pgmlang.graph.groups import FactorGroup, Kind

_ROUNDING = 1e-14  # relative to a table's largest entry


def classify(group: FactorGroup) -> tuple[FactorGroup, float]:
    """Return the same factors with their kind named, and a constant that their scores now leave out."""
    tables, weights, constant = group.tables, group.weights, 0.0
    if len(tables) > 1 and (tables[1] == tables[0]).all() and (tables == tables[0]).all():
        tables = tables[:1].copy()
    square = group.arity == 2 and group.shape[0] == group.shape[1] > 1
    if len(tables) > 1 and square and not group.conditional and (common := _common_table(tables)):
        constant = float(tables[:, 0, 0].sum())
        tables, weights = common
    if weights is not None and (weights == weights[0]).all():
        tables, weights = tables * weights[0], None
    kind = Kind.TABLE if len(tables) == group.count else Kind.SHARED if weights is None else Kind.SCALED
    if len(tables) == 1 and square:
        kind = _pattern(tables[0], weights) or kind
    return FactorGroup(group.name, group.scopes, tables, weights, kind, group.conditional), constant


def _pattern(table: Array, weights: Array | None) -> Kind | None:
    if not np.abs(table).max() <= limits.OFFSET:
        return None
    drop = table[0, 0] - table[0]  # the fall in score at each distance
    distance = np.abs(np.subtract.outer(*[np.arange(len(table))] * 2))
    tolerance = _ROUNDING * np.abs(table).max()
    if np.abs(table[0][distance] - table).max() > tolerance:
        return None
    if np.abs(drop[1:] - drop[1]).max() <= tolerance:
        return Kind.POTTS
    attracts = drop[1] > 0 if weights is None else (weights * drop[1] >= 0).all()
    if drop[1] and attracts and np.abs(drop[1] * np.minimum(distance[0], drop[-1] / drop[1]) - drop).max() <= tolerance:
        return Kind.TRUNCATED_LINEAR
    return None


def _common_table(tables: Array) -> tuple[Array, Array] | None:
    """Return one Potts or truncated-linear table and weights, if the tables are its multiples plus constants."""
    with np.errstate(all="ignore"):
        weights = tables[:, 0, 0] - tables[:, 0, 1]
        strongest = np.argmax(np.abs(weights))
        unit = (tables[strongest] - tables[strongest, 0, 0]) / weights[strongest]
        if not (_pattern(unit, weights) and np.abs(tables).max() <= limits.OFFSET):
            return None
        for rows in (slice(16), slice(None)):  # a few first: most groups fail at once
            rebuilt = tables[rows, :1, :1] + weights[rows, None, None] * unit
            tolerance = _ROUNDING * np.abs(rebuilt).max(axis=(1, 2), keepdims=True)
            if not (np.abs(rebuilt - tables[rows]) <= tolerance).all():
                return None
    return unit[None], weights
