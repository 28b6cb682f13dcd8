"""The factor graph: groups of factors, held as arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.ir.arrays import Array, ragged_arange
from pgmlang.ir.problem import Energy
from pgmlang.ir.special import SpecialGroup
from pgmlang.ir.variables import Variables

if TYPE_CHECKING:
    import networkx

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
        """A table for each factor, as a view if they are all the same."""
        if self.weights is not None:
            return self.weights.reshape(-1, *[1] * self.arity) * self.tables
        return (
            self.tables if len(self.tables) == self.count else np.broadcast_to(self.tables, (self.count, *self.shape))
        )

    def take(self, rows: Array | slice) -> FactorGroup:
        return replace(
            self,
            scopes=self.scopes[rows],
            tables=self.tables if len(self.tables) == 1 else self.tables[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def score(self, states: Array) -> float:
        total, tables = 0.0, self.tables.ravel()
        for first in range(0, self.count, _CHUNK):
            own = states.take(self.scopes[first : first + _CHUNK])
            entries = np.arange(first, first + len(own)) if len(self.tables) > 1 else np.zeros(len(own), np.int64)
            for position, size in enumerate(self.shape):
                entries *= size
                entries += own[:, position]
            scores = tables.take(entries)
            total += float(np.sum(scores if self.weights is None else scores * self.weights[first : first + _CHUNK]))
        return total


@dataclass(frozen=True, eq=False, repr=False)
class FactorGraph:
    """A model on one example: score(y) = constant + its factors − its energies. No two tables have the same scope."""

    variables: Variables
    groups: tuple[FactorGroup, ...]
    constant: float = 0.0
    energies: tuple[Energy, ...] = ()
    special: tuple[SpecialGroup, ...] = ()

    @property
    def factor_count(self) -> int:
        return sum(group.count for group in self.groups) + sum(group.count for group in self.special)

    def __repr__(self) -> str:
        return f"<FactorGraph of {len(self.variables):,} variables and {self.factor_count:,} factors>"

    def score(self, states: Array) -> float:
        """Of the assignment that gives variable v its state `states[v]`, apart from the energies."""
        tables = sum(group.score(states) for group in self.groups)
        return self.constant + tables + sum(float(group.score(states)) for group in self.special)

    def to_networkx(self) -> networkx.Graph:
        """The bipartite graph: variables by name (`s[0,1]`), and factors as `(group name, number)`."""
        import networkx

        graph = networkx.Graph()
        names = list(self.variables.names())
        graph.add_nodes_from(names, kind="variable", bipartite=0)
        used: dict[str, int] = {}
        groups: list[FactorGroup | SpecialGroup] = [*self.groups, *self.special]
        for group in groups:
            first = used.get(group.name, 0)
            used[group.name] = first + group.count
            factors = [(group.name, first + row) for row in range(group.count)]
            graph.add_nodes_from(factors, kind="factor", bipartite=1)
            if isinstance(group, FactorGroup):
                owners, scope = np.tile(np.arange(group.count), group.arity), group.scopes.T.ravel()
            else:
                owners, scope = ragged_arange(np.diff(group.scope_at))[0], group.scope
            graph.add_edges_from((factors[f], names[v]) for f, v in zip(owners.tolist(), scope.tolist(), strict=True))
        return graph
