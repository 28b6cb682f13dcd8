"""The best states of an `all_different` for given scores: an assignment problem."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from pgmlang.backends.cpu import jit
from pgmlang.ir.arrays import Array, ragged_arange
from pgmlang.ir.graph import FactorGraph
from pgmlang.ir.tallies import AllDifferent


def matched(graph: FactorGraph, scores: Array) -> Array:
    """The states that suit each `all_different` that shares no variable with another, and -1 for other variables.

    `scores` are laid out as `Flat.unary`.
    """
    groups = [group for group in graph.special if isinstance(group, AllDifferent)]
    chosen = np.full(len(graph.variables), -1)
    shared = np.bincount(np.concatenate([chosen[:0], *(group.scope for group in groups)]), minlength=len(chosen)) > 1
    for group in groups:
        owner = ragged_arange(np.diff(group.scope_at))[0]
        for factor in np.setdiff1d(owner, owner[shared[group.scope]]):
            first, stop = group.scope_at[factor : factor + 2]
            variables, values = group.scope[first:stop], group.steps[group.step_at[first] : group.step_at[stop]]
            row, state = ragged_arange(graph.variables.sizes[variables])
            taken = _assigned(row, values, scores[graph.variables.state_at[variables[row]] + state])
            chosen[variables[row[taken]]] = state[taken]
    return chosen


def _assigned(row: Array, values: Array, scores: Array) -> Array:
    """The entries with the highest sum of scores, one in each row and no two with the same value; or none."""
    with jit.loading():
        from scipy.optimize import linear_sum_assignment

    column = np.unique(values, return_inverse=True)[1]
    table = np.full((row[-1] + 1, column.max() + 1), -np.inf)
    np.maximum.at(table, (row, column), scores)
    if len(table) <= table.shape[1]:
        with suppress(ValueError):  # every assignment is impossible
            columns = linear_sum_assignment(table, maximize=True)[1]
            return np.flatnonzero((column == columns[row]) & (scores == table[row, column]))
    return row[:0]
