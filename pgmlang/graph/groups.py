"""Factors that are held as tables, a group at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from pgmlang.graph.arrays import Array

_CHUNK = 2**14  # factors that are scored at once, so that their states stay in cache


class Kind(StrEnum):
    TABLE = "table"  # one per factor
    SHARED = "shared"  # one table for all
    SCALED = "scaled"  # a weight per factor times one table
    POTTS = "potts"  # one table, perhaps weighted: c + w·[i = j]
    TRUNCATED_LINEAR = "truncated-linear"  # one table, perhaps weighted: c − w·min(|i − j|, cap), with w ≥ 0


@dataclass(frozen=True, eq=False)
class FactorGroup:
    """Factor f scores `weights[f] * tables[f][states of scopes[f]]`, in natural logs."""

    name: str
    scopes: Array  # int32 [factors, arity]
    tables: Array  # float64 [factors or 1, *state counts]; finite or −∞
    weights: Array | None = None  # [factors]; only with a single finite table
    kind: Kind = Kind.TABLE
    conditional: bool = False  # each factor is a distribution of the last variable of its scope

    @property
    def count(self) -> int:
        return len(self.scopes)

    @property
    def arity(self) -> int:
        return self.tables.ndim - 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tables.shape[1:]

    @property
    def entries(self) -> int:
        return math.prod(self.shape)

    def dense(self) -> Array:
        """Return a table for each factor, as a view if they are all the same."""
        if self.weights is not None:
            return self.weights.reshape(-1, *[1] * self.arity) * self.tables
        return (
            self.tables if len(self.tables) == self.count else np.broadcast_to(self.tables, (self.count, *self.shape))
        )

    def take(self, rows: Array | slice) -> FactorGroup:
        rows = rows if isinstance(rows, slice) or rows.dtype != bool else np.flatnonzero(rows)
        return replace(
            self,
            scopes=self.scopes[rows] if isinstance(rows, slice) else self.scopes.take(rows, axis=0),  # which is quicker
            tables=self.tables if len(self.tables) == 1 else self.tables[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def score(self, states: Array) -> float:
        total, tables = 0.0, self.tables.ravel()
        for first in range(0, self.count, _CHUNK):
            assigned = states.take(self.scopes[first : first + _CHUNK])
            count = len(assigned)
            entries = np.arange(first, first + count) if len(self.tables) > 1 else np.zeros(count, np.int64)
            for position, size in enumerate(self.shape):
                entries *= size
                entries += assigned[:, position]
            scores = tables.take(entries)
            total += float(np.sum(scores if self.weights is None else scores * self.weights[first : first + _CHUNK]))
        return total
