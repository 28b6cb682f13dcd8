"""A factor graph with its evidence as a few flat arrays: the form that kernels take."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array, offsets, ragged_arange, ranges, sorted_set
from pgmlang.graph.evidence import Evidence
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.groups import FactorGroup


class Flat(NamedTuple):
    """Factors on one variable are summed into `unary`. An *edge* is a position in `scope`."""

    sizes: Array  # [variables]
    state_at: Array  # [variables + 1], into `unary`
    unary: Array  # log-scores; may be the graph's own memory, so never written
    scope_at: Array  # [factors + 1], into `scope`
    scope: Array  # int32 [edges]
    table_at: Array  # [factors], into `tables`; factors that share a table are adjacent
    weight: Array  # [factors], which multiplies the table
    tables: Array  # log-scores in C order


def some_factors(flat: Flat, factors: Array) -> Flat:
    """Return the graph with only these factors. Their tables stay where they are."""
    arities = flat.scope_at[factors + 1] - flat.scope_at[factors]
    scope = flat.scope[ranges(flat.scope_at[factors], arities)]
    return flat._replace(
        scope_at=offsets(arities), scope=scope, table_at=flat.table_at[factors], weight=flat.weight[factors]
    )


def joining(graph: FactorGraph) -> list[FactorGroup]:
    """Return the groups on two or more variables, in the order of their factors in the `Flat`."""
    return [group for group in graph.groups if group.arity > 1]


def end_to_end(arrays: list[Array], dtype: type) -> Array:
    """Return the entries of all the arrays as one vector, which is a view if there is just one array."""
    if len(arrays) == 1:
        return np.require(arrays[0], dtype, ["C", "W"]).ravel()
    return np.concatenate([np.empty(0, dtype), *arrays], axis=None, dtype=dtype)


def unary_scores(graph: FactorGraph, evidence: Evidence) -> Array:
    """Return a score for every state of every variable, from its unary factors and the evidence."""
    sizes, state_at = graph.variables.sizes, graph.variables.state_at
    groups = [group for group in graph.groups if group.arity == 1]
    unary = np.zeros(state_at[-1])
    for group in groups:  # no variable is in two of them: factors with one scope are merged
        variables = group.scopes[:, 0]
        if (np.diff(variables) != 1).any():
            unary[state_at[variables][:, None] + np.arange(group.entries)] = group.dense()
        elif group.count == len(sizes) and not evidence:
            return end_to_end([group.dense()], np.float64)
        else:
            unary[state_at[variables[0]] : state_at[variables[-1] + 1]].reshape(group.count, -1)[:] = group.dense()
    for variable, logs in evidence.soft:
        unary[state_at[variable] : state_at[variable + 1]] += logs
    given, state = ragged_arange(sizes[evidence.variables])
    unary[(state_at[evidence.variables[given]] + state)[state != evidence.states[given]]] = -np.inf
    return unary


def unary_groups(unary: Array, sizes: Array, state_at: Array) -> list[FactorGroup]:
    """Return the scores as a unary factor on each variable, with a group for each number of states."""
    if len(sizes) and (sizes == sizes[0]).all():
        return [FactorGroup("", np.arange(len(sizes), dtype=np.int32)[:, None], unary.reshape(len(sizes), -1))]
    alike = ((size, np.flatnonzero(sizes == size)[:, None]) for size in sorted_set(sizes))
    return [
        FactorGroup("", variables.astype(np.int32), unary[state_at[variables] + np.arange(size)])
        for size, variables in alike
    ]


def best_states(scores: Array, state_at: Array) -> Array:
    """Return each variable's first state with its highest score."""
    starts = state_at[:-1]
    at_peak = scores == np.repeat(np.maximum.reduceat(scores, starts), np.diff(state_at))
    return np.minimum.reduceat(np.where(at_peak, np.arange(len(scores)), len(scores)), starts) - starts
