"""Leaves out of a prediction the factors that the evidence separates from what is asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from pgmlang.autodiff.evaluate import Evaluator
from pgmlang.base import limits
from pgmlang.factors.table.learned import Group
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import Grounded
from pgmlang.graph.structure import Structure, TableLayout
from pgmlang.kernels.graphs.adjacency import adjacency, breadth_first


def _is_harmless(group: Group, params: Mapping[str, Array]) -> bool:
    """Return whether the factors share one table, which rules nothing out and has no fault to report."""
    if group.tables.shape[0] > 1 or not group.shape:
        return False
    return bool(np.abs(Evaluator(group.tables).forward(params)[0]).max() <= limits.SCORE)


def relevant(
    groups: Sequence[Group], data: Grounded, target: Sequence[str], params: Mapping[str, Array]
) -> tuple[list[Group], Array]:
    """Return the factors that bear on the `target` or could make the evidence impossible, and new labels.

    In those, a variable that is in no factor any more has its first state, so that nothing is computed for it.
    """
    variables, known, harmless = data.variables, data.labels >= 0, [_is_harmless(group, params) for group in groups]
    roots = [variables.numbers(name) for name in target] + [group.scope for group in data.special]
    pairs = (TableLayout(group.scopes, group.shape, 1) for group in groups if len(group.shape) > 1)
    flat = Structure(variables.sizes, variables.state_at, variables.example_at, tuple(pairs)).skeleton
    reached = np.zeros(len(known), bool)
    reached[breadth_first(flat, adjacency(flat), np.concatenate(roots, axis=None, dtype=np.int64), known)] = True
    kept = [
        group.take(np.flatnonzero(np.logical_or.reduce(reached[group.scopes.T]))) if is_harmless else group
        for group, is_harmless in zip(groups, harmless, strict=True)
    ]
    needed = known | reached
    for group in (group for group, is_harmless in zip(groups, harmless, strict=True) if not is_harmless):
        needed[group.scopes] = True
    return [group for group in kept if len(group.scopes)], np.where(needed, data.labels, 0)
