"""The scopes of a graph's factors, which are all that a layout needs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pgmlang.graph.arrays import Array, offsets, sorted_set
from pgmlang.graph.expr import Read, walk
from pgmlang.graph.factor_graph import FactorGraph


@dataclass(frozen=True, eq=False)
class Scopes:
    """The factors of `graph.groups`, then those of `graph.special`, then one for each of `graph.energies`."""

    at: Array  # [factors + 1], into `members`
    members: Array
    directed: Array  # whether each is a distribution of its last member
    tables: int  # how many come from `graph.groups`

    @classmethod
    def of(cls, graph: FactorGraph) -> Scopes:
        reads = [[n.which for n in walk(energy.value) if isinstance(n, Read)] for energy in graph.energies]
        energies = [np.setdiff1d(joined(indices), [-1]) for indices in reads]
        arities = [np.full(group.count, group.arity) for group in graph.groups]
        arities += [np.diff(group.scope_at) for group in graph.special] + [np.array([len(scope)]) for scope in energies]
        members = [group.scopes for group in graph.groups] + [group.scope for group in graph.special] + energies
        directed = [np.full(group.count, group.conditional) for group in graph.groups]
        directed += [np.full(group.count, getattr(group, "conditional", False)) for group in graph.special]
        at, tables = offsets(joined(arities)), sum(group.count for group in graph.groups)
        return cls(at, joined(members), joined([*directed, np.zeros(len(energies))]) > 0, tables)

    def __len__(self) -> int:
        return len(self.at) - 1

    def __getitem__(self, factor: int) -> Array:
        return self.members[self.at[factor] : self.at[factor + 1]]

    @property
    def arities(self) -> Array:
        return np.diff(self.at)

    @property
    def owners(self) -> Array:
        """The factor of each entry of `members`."""
        return np.repeat(np.arange(len(self)), self.arities)

    def links(self) -> Array:
        """Return distinct edges [links, 2]: from parents to children, and along the scopes of other tables."""
        owners = self.owners
        last = self.at[owners + 1] - 1
        inner = np.flatnonzero((np.arange(len(owners)) < last) & ((owners < self.tables) | self.directed[owners]))
        targets = np.where(self.directed[owners[inner]], last[inner], inner + 1)
        keys = sorted_set(self.members[inner] << 32 | self.members[targets])
        return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1)


def factor_names(graph: FactorGraph) -> list[str]:
    """Return each factor's name, in the order of `Scopes`."""
    tables = [group.name for group in graph.groups for _ in range(group.count)]
    special = [group.name for group in graph.special for _ in range(group.count)]
    return tables + special + [energy.name for energy in graph.energies]


def joined(parts: list[Array]) -> Array:
    """Flatten and concatenate integer arrays, of which there may be none."""
    return np.concatenate([np.empty(0, np.int64), *parts], axis=None).astype(np.int64)
