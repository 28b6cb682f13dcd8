"""Keeps the whole joint distribution of a tiny graph. A query then takes two products, and needs no kernel."""

from __future__ import annotations

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.inference.query import Marginals, Query

_MOST_VARIABLES, _MOST_ENTRIES = 10, 2**14  # with more, a junction tree is as quick
_LARGEST_SCORE = 300.0  # so that no product underflows, and adding the logs loses nothing that matters


class _Joint(NamedTuple):
    weights: Array  # [assignments]
    takes: Array  # [states, assignments]: 1 where the assignment gives the state's variable that state


_joints: WeakKeyDictionary[FactorGraph, _Joint | None] = WeakKeyDictionary()


def marginals(query: Query) -> Marginals | None:
    """Return the marginals, or None if the query needs a junction tree, which also says why evidence is impossible."""
    graph, evidence = query.graph, query.evidence
    if graph.variables.count > _MOST_VARIABLES or query.joints or graph.special or evidence.soft:
        return None
    try:
        joint = _joints[graph]
    except KeyError:
        joint = _joints[graph] = _joint_of(graph)
    if joint is None:
        return None
    weights, takes = joint
    if len(evidence.variables):
        weights = weights * np.multiply.reduce(
            takes.take(graph.variables.state_at[evidence.variables] + evidence.states, 0)
        )
    if not (total := np.add.reduce(weights)):
        return None
    return Marginals(takes.dot(weights) / total, math.log(total) + graph.constant, [], method="exact")


def _joint_of(graph: FactorGraph) -> _Joint | None:
    sizes = graph.variables.sizes.tolist()
    if not 0 < math.prod(sizes) * sum(sizes) <= _MOST_ENTRIES or graph.constant == -math.inf:
        return None
    states = np.indices(sizes).reshape(len(sizes), -1)
    scores = np.concatenate(
        [np.zeros((1, states.shape[1]))]
        + [group.dense()[(np.arange(group.count)[:, None], *states[group.scopes.T])] for group in graph.groups]
    )
    if np.abs(scores, where=scores > -np.inf, out=np.zeros(scores.shape)).sum(axis=0).max() > _LARGEST_SCORE:
        return None
    takes = states.repeat(sizes, axis=0) == np.array([[state] for size in sizes for state in range(size)])
    return _Joint(np.exp(scores.sum(axis=0)), takes.astype(float))
