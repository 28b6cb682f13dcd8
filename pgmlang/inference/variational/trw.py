"""`trw`: tree-reweighted belief propagation (Wainwright, Jaakkola and Willsky 2005).

Each factor counts for the share of some spanning forests that hold it. That makes the free energy convex, so there is
one fixed point, and its log Z is an upper bound. A sweep costs the total size of the tables.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from pgmlang.base.errors import Unsuited
from pgmlang.factors.potentials import without_special
from pgmlang.inference.options import BpOptions
from pgmlang.inference.query import Marginals, Query
from pgmlang.inference.solver import Solver, Task
from pgmlang.inference.variational import bp


def prepare(task: Task) -> Solver:
    return bp.BeliefPropagation(task, reweighted=True)


def marginals(query: Query, options: BpOptions) -> Marginals:
    """A special factor that is too wide for a table counts whole, as in `bp`. There is then no bound to report."""
    with suppress(Unsuited):
        if query.graph.special:
            query = replace(query, graph=without_special(query.graph, query.budget, "'trw'"))
    answer = bp.marginals(query, options, reweighted=True)
    return replace(answer, log_z=None) if query.graph.special else answer
