"""The adjacency lists of a factor graph, and breadth-first search."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.runtime.jit import kernel


class Adjacency(NamedTuple):
    edge_at: Array  # [variables + 1], into `edges`
    edges: Array  # int32, ascending for each variable
    factor: Array  # int32 [edges]


def adjacency(flat: Flat) -> Adjacency:
    """Return the edges at each variable, and the factor of each edge."""
    count = len(flat.scope)
    edge_at = np.zeros(len(flat.sizes) + 2, np.int64)
    links = Adjacency(edge_at, np.empty(count, np.int32), np.empty(count, np.int32))
    _sort_edges.sized(2 * count + len(edge_at))(flat.scope_at, flat.scope, links)
    return links._replace(edge_at=edge_at[:-1])


@kernel
def _sort_edges(scope_at: Array, scope: Array, links: Adjacency) -> None:
    """Counting-sort the edges by variable. The cursor of variable v is `edge_at[v + 1]`."""
    edge_at = links.edge_at
    for variable in scope:
        edge_at[variable + 2] += 1
    for at in range(2, len(edge_at)):
        edge_at[at] += edge_at[at - 1]
    for factor in range(len(scope_at) - 1):
        for edge in range(scope_at[factor], scope_at[factor + 1]):
            links.factor[edge] = factor
            links.edges[edge_at[scope[edge] + 1]] = edge
            edge_at[scope[edge] + 1] += 1


def breadth_first(flat: Flat, links: Adjacency, roots: Array, skipped: Array | None = None, most: int = 0) -> Array:
    """Return the variables in breadth-first order, searching from each of `roots` that is not yet reached.

    Variables marked in `skipped` are neither listed nor passed through. A positive `most` stops the search at about
    that many variables.
    """
    seen = np.zeros(len(flat.sizes), bool) if skipped is None else skipped.copy()
    order = np.empty(len(seen), np.int64)
    search = _search.sized(2 * len(flat.scope) + len(seen))
    return order[: search(flat, links, roots, seen, order, most or len(seen))]


@kernel
def _search(flat: Flat, links: Adjacency, roots: Array, seen: Array, order: Array, most: int) -> int:
    done = count = 0
    for root in roots:
        if not seen[root] and count < most:
            seen[root] = True
            order[count] = root
            count += 1
        while done < count < most:
            variable = order[done]
            done += 1
            for at in range(links.edge_at[variable], links.edge_at[variable + 1]):
                factor = links.factor[links.edges[at]]
                for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
                    if not seen[flat.scope[edge]]:
                        seen[flat.scope[edge]] = True
                        order[count] = flat.scope[edge]
                        count += 1
    return count
