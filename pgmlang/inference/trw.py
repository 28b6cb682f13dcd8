"""`trw`: tree-reweighted belief propagation (Wainwright, Jaakkola and Willsky 2005).

Each factor counts for the share of some spanning forests that hold it. That makes the free energy convex, so there is
one fixed point, and its log Z is an upper bound. A sweep costs the total size of the tables.
"""

from __future__ import annotations

from dataclasses import replace

from pgmlang.backends.cpu.spanning import forest_shares
from pgmlang.inference import bp
from pgmlang.inference.options import BpOptions
from pgmlang.inference.query import Marginals, Query


def marginals(query: Query, options: BpOptions) -> Marginals:
    return replace(bp.marginals(query, options, forest_shares(query.flat)), method="trw")
