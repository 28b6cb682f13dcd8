"""Keeps the junction tree of a graph for its next evidence, where pruning afresh would cost more than it saves.

Whether a query uses such a tree depends only on that query and its graph, and it only reads the tree. So an answer does
not depend on what was asked before, and threads may share a tree.
"""

from __future__ import annotations

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pgmlang.graph.arrays import Array, normalise
from pgmlang.graph.evidence import Evidence
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.flat import Flat
from pgmlang.graph.structure import Scores
from pgmlang.inference.exact.elimination_order import Planner
from pgmlang.inference.exact.junction_tree import collect
from pgmlang.inference.query import Marginals, Query
from pgmlang.kernels.graphs.adjacency import adjacency
from pgmlang.kernels.graphs.tables import Plain, entry_counts, plain_tables
from pgmlang.kernels.junction_tree import calibrate
from pgmlang.kernels.junction_tree.bucket_tree import Tree, build_tree

# What pruning and planning cost, in clique entries: for any graph, for each edge, and for each entry of a factor.
_PRUNING, _PER_EDGE, _PER_ENTRY = 1e5, 400.0, 2.0
_LITTLE_EVIDENCE = 0.05  # of the variables; it removes so little that a tree of `_LENIENCE` times that cost still pays
_LENIENCE = 4.0
_MOST_EDGES = 20_000  # on a larger graph, a failed attempt to plan would cost more than a kept tree can save
_MOST_ENTRIES = 2e6  # of all cliques, which bounds the memory that is kept
_BYTES_PER_ENTRY = 100.0  # ample; under a tighter limit on memory, the pruned query is given its chance


class KeptTree(NamedTuple):
    flat: Flat  # without evidence
    plain: Plain
    tree: Tree
    cost: float
    pruning_cost: float


_trees: WeakKeyDictionary[FactorGraph, KeptTree | None] = WeakKeyDictionary()


def marginals(query: Query, most: float) -> Marginals | None:
    """Return the marginals, or None if the query needs pruning, as it does to say why its evidence is impossible."""
    graph = query.graph
    if query.joints or graph.special or not len(graph.variables):
        return None
    if graph not in _trees:
        _trees[graph] = _prepare(query)
    if (kept := _trees[graph]) is None or kept.cost > most or not query.budget.allows(_BYTES_PER_ENTRY * kept.cost):
        return None
    if kept.cost > kept.pruning_cost and len(query.evidence.variables) > _LITTLE_EVIDENCE * len(graph.variables):
        return None
    flat = kept.flat._replace(unary=_with_evidence(kept.flat, query.evidence))
    state, log_z = collect(flat, kept.tree, kept.plain, kept.cost)
    if (log_z := log_z + graph.constant) == -math.inf:
        return None
    probabilities = calibrate.distribute(state, [], [], kept.cost)[0]
    normalise(probabilities, flat.state_at)
    return Marginals(probabilities, log_z, [], method="exact")


def _prepare(query: Query) -> KeptTree | None:
    """Return the tree of the whole graph, unless running it costs more than pruning does."""
    skeleton = query.structure.skeleton
    if len(skeleton.scope) > _MOST_EDGES or skeleton.sizes.min() < 2:  # the planner needs two states or more
        return None
    if (entries := float(entry_counts(skeleton).sum() + skeleton.state_at[-1])) > _MOST_ENTRIES:
        return None
    pruning_cost = _PRUNING + _PER_EDGE * len(skeleton.scope) + _PER_ENTRY * entries
    most = min(_LENIENCE * pruning_cost, _MOST_ENTRIES)
    flat = query.structure.flat(Scores.of(query.graph, Evidence()))
    plan = Planner(flat, adjacency(flat), np.full(len(flat.table_at), np.nan), most, most).plan(True, thorough=False)
    if plan.order is None or plan.cost > most:
        return None
    return KeptTree(flat, plain_tables(flat), build_tree(flat, plan.order, 0), plan.cost, pruning_cost)


def _with_evidence(flat: Flat, evidence: Evidence) -> Array:
    """Return the score of every state."""
    unary, observed = flat.unary.copy(), np.zeros(len(flat.sizes), bool)
    for variable, logs in evidence.soft:
        unary[flat.state_at[variable] : flat.state_at[variable + 1]] += logs
    observed[evidence.variables] = True
    ruled_out = observed.repeat(flat.sizes)
    ruled_out[flat.state_at[evidence.variables] + evidence.states] = False
    unary[ruled_out] = -np.inf
    return unary
