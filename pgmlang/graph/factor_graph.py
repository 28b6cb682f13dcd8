"""The factor graph: groups of factors, held as arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.problem import Energy
from pgmlang.graph.special import SpecialGroup
from pgmlang.graph.variables import Variables

if TYPE_CHECKING:
    import networkx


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
        """Return the score, without the energies, of the assignment that gives variable v the state `states[v]`."""
        tables = sum(group.score(states) for group in self.groups)
        return self.constant + tables + sum(float(group.score(states)) for group in self.special)

    def to_networkx(self) -> networkx.Graph:
        """Return the bipartite graph: variables by name (`s[0,1]`), and factors as `(group name, number)`."""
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
                owners, scope = group.factor_of_edge, group.scope
            graph.add_edges_from((factors[f], names[v]) for f, v in zip(owners.tolist(), scope.tolist(), strict=True))
        return graph
