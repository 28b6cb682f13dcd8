"""Exact marginals of a large forest of pairs by forward-backward, which is faster than a junction tree."""

from __future__ import annotations

import numpy as np

from pgmlang.inference.query import Marginals, Query
from pgmlang.kernels.bp.forward_backward import Forest
from pgmlang.kernels.graphs.softmax import exponentials
from pgmlang.kernels.graphs.spanning_forest import spanning
from pgmlang.kernels.graphs.tables import entry_counts

_FEWEST_VARIABLES = 50_000  # with fewer, the gain does not repay loading more kernels


def marginals(query: Query, most: float) -> Marginals | None:
    """Return the marginals, or None if the query needs a junction tree, which also says why evidence is impossible."""
    graph = query.graph
    if query.joints or graph.special or len(graph.variables) < _FEWEST_VARIABLES:
        return None
    flat, structure = query.flat, query.structure
    factors = len(flat.table_at)
    if not 0 < factors < len(flat.sizes) or len(flat.scope) != 2 * factors or (flat.weight != 1).any():
        return None
    needed = 24.0 * len(flat.tables) + (16.0 * flat.sizes.max() + 100.0) * len(flat.sizes)
    if entry_counts(flat).sum() > most or not query.budget.allows(needed):
        return None
    if not spanning(flat, np.arange(factors)).all():
        return None
    plain = exponentials(flat.tables, structure.table_at)
    if (result := Forest(flat).expectations(flat.unary, flat.state_at, plain, structure.shared)) is None:
        return None
    log_z = result[0] + float(plain.peaks[structure.table_of].sum()) + graph.constant
    return Marginals(result[1], log_z, [], method="exact") if log_z > -np.inf else None
