"""Marginals of a large graph whose pairs strongly favour agreement.

From uniform messages, `bp` splits such a graph into patches of different labels. Their borders then creep for
thousands of sweeps, and where they stop the answer is far from the truth. From the assignment that graph cuts find, it
settles in a few sweeps on the mode that has nearly all the probability.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pgmlang.base.errors import Infeasible, NotFound, TooLarge, Unsuited
from pgmlang.graph.flat import joining
from pgmlang.inference.map import graphcut
from pgmlang.inference.map.cut_plan import plan_cuts
from pgmlang.inference.options import BpOptions
from pgmlang.inference.query import Marginals, Query
from pgmlang.inference.variational import bp
from pgmlang.kernels.runtime import jit

_STRONG = 7.5  # the spreads of all the pairs at an average variable; on a grid, a Potts weight of about 2
_LEAST_SHARE = 0.01  # of all the factors, for a group to take part in the cuts
_UNIFORM_SWEEPS = 25  # are tried first. They settle a model with symmetry, where one mode would be the wrong answer
_SWEEPS = 1000
_ROUNDS = 2  # of expansion moves


def _main_pairs(query: Query) -> Query | None:
    """Return the query with only its large groups of pairs, or None unless those are strong."""
    from pgmlang.kernels.bp.pair_setup import spreads

    graph = query.graph
    least = _LEAST_SHARE * graph.factor_count
    pairs = [group for group in joining(graph) if group.arity == 2 and group.count >= least]
    total = sum(group.count * float(np.mean(spreads(group, finite=True))) for group in pairs)
    if 2 * total < _STRONG * len(graph.variables):
        return None
    if len(pairs) == len(joining(graph)) and not graph.special:
        return query
    groups = tuple(group for group in graph.groups if group.arity < 2 or group in pairs)
    return replace(query, graph=replace(graph, groups=groups, special=()))


def marginals(query: Query, seconds: float) -> Marginals | None:
    """Return the marginals of `bp`, or None if the couplings are weak or do not suit cuts."""
    deadline = jit.clock() + seconds
    if query.trace or query.backend == "cuda" or not (core := _main_pairs(query)):
        return None
    with suppress(TooLarge, Unsuited, NotFound, Infeasible):
        plan = plan_cuts(core, "auto")
        first = bp.marginals(query, BpOptions(iterations=_UNIFORM_SWEEPS, seconds=seconds / 4))
        if first.converged:
            return first
        cuts = graphcut.GraphCutOptions(iterations=_ROUNDS, seconds=max(deadline - jit.clock(), 1e-3) / 2)
        states = graphcut.by_plan(core, plan, cuts).states[0]
        options = BpOptions(iterations=_SWEEPS, seconds=max(deadline - jit.clock(), 1e-3) / 2)
        return bp.marginals(query, options, states=states)
    return None
