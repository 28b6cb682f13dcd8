"""Cuts some variables and factors out of a graph."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array, offsets, ranges
from pgmlang.graph.flat import Flat, some_factors
from pgmlang.kernels.graphs.tables import entry_counts


def subgraph(flat: Flat, variables: Array, factors: Array, with_tables: bool) -> Flat:
    """Returns the graph of these variables and factors, with a copy of their unary scores.

    `with_tables` copies the factors' tables, so that a pass over `tables` does not cost that of the whole graph.
    """
    if len(factors) < len(flat.table_at):
        flat = _with_factors(flat, factors)
        if with_tables:
            starts, firsts, table_of = np.unique(flat.table_at, return_index=True, return_inverse=True)
            entries = entry_counts(flat)[firsts]
            flat = flat._replace(table_at=offsets(entries)[table_of], tables=flat.tables[ranges(starts, entries)])
    unary, sizes = flat.unary[entries_of_rows(flat.state_at, variables)].copy(), flat.sizes[variables]
    if variables.max(initial=0) >= len(variables):
        renumbered = np.empty(len(flat.sizes), np.int32)
        renumbered[variables] = np.arange(len(variables))
        flat = flat._replace(scope=renumbered[flat.scope])
    return flat._replace(sizes=sizes, state_at=offsets(sizes), unary=unary)


def _with_factors(flat: Flat, factors: Array) -> Flat:
    """As `some_factors`, for ascending `factors`. If they are adjacent, it copies little."""
    if not isinstance(edges := entries_of_rows(flat.scope_at, factors), slice):
        return some_factors(flat, factors)
    first, stop = factors[0], factors[-1] + 1
    return flat._replace(
        scope_at=flat.scope_at[first : stop + 1] - edges.start,
        scope=flat.scope[edges],
        table_at=flat.table_at[first:stop],
        weight=flat.weight[first:stop],
    )


def entries_of_rows(starts: Array, rows: Array) -> Array | slice:
    """Returns the index of all the entries of ascending `rows`, where row r is from `starts[r]` to `starts[r + 1]`."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return slice(starts[rows[0]], starts[rows[-1] + 1])
    return ranges(starts[rows], starts[rows + 1] - starts[rows])
