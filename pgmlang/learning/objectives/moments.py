"""`moments`: pseudo-moment matching in closed form (Wainwright, Jaakkola and Willsky 2003).

With p the frequencies in the data, a variable's own table becomes log p_i, and a factor's log p_c − Σ log p_i. Those
frequencies are then a fixed point of belief propagation. A `prob` table becomes its conditional frequencies.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pgmlang.autodiff import build
from pgmlang.autodiff.reverse_mode import Tape
from pgmlang.base.errors import Error
from pgmlang.base.limits import Budget
from pgmlang.factors.potentials import tabulated
from pgmlang.factors.table.learned import Group, group_of
from pgmlang.factors.table.merge import scope_keys
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import Grounded, Potential
from pgmlang.learning.options import Moments

_LEAST_COUNT = 1e-9  # in place of 0, so that the weights stay finite


def _refuse(potential: Potential, why: str) -> Error:
    hint = "use 'camel' or 'likelihood', which match moments for any model"
    return Error(
        f"'moments' has no closed form here: '{potential.name}' {why}",
        potential.site.span if potential.site else None,
        hint,
    )


def _without_softmax(root: ex.Expr) -> ex.Expr:
    copies: dict[ex.Expr, ex.Expr] = {}
    for node in ex.walk(root):
        if isinstance(node, ex.Reduce) and node.op == "logsumexp":
            copies[node] = build.const(np.zeros(node.shape))
        else:
            copies[node] = replace(node, args=tuple(copies[arg] for arg in node.args)) if node.args else node
    return copies[root]


def _entries(potential: Potential, group: Group, params: Mapping[str, Array], marks: Array) -> Array:
    """[factors, *shape]: which weight each entry of a table is. It is found by giving every weight a mark."""
    tables = _without_softmax(group.tables) if potential.conditional or potential.emission else group.tables
    ends = np.cumsum([value.size for value in params.values()])
    values = Tape([tables]).forward(dict(zip(params, np.split(marks, ends[:-1]), strict=True)))[0][0]
    entries = np.searchsorted(marks, values).clip(max=len(marks) - 1)
    if (marks[entries] != values).any():
        raise _refuse(potential, "is not simply an entry of a parameter")
    return entries[group.which]


def solve(
    data: Grounded, params: Mapping[str, Array], wanted: set[str], options: Moments, budget: Budget
) -> dict[str, Array]:
    potentials = [own for own in tabulated(data, budget, "'moments'").potentials if own.shape or own.emission]
    directed = all(own.conditional or own.emission for own in potentials)
    weights = np.concatenate([np.empty(0), *params.values()], axis=None)
    marks = np.cumsum(np.random.default_rng(0).uniform(1, 2, len(weights)))
    groups = [(own, group_of(own, budget)) for own in potentials]
    tables = [
        (own, _entries(own, group, params, marks)) for own, group in groups if group.tables.learned or not directed
    ]
    seen, offered = np.zeros((2, len(weights)))
    for own, entries in tables:
        seen += np.bincount(entries[(np.arange(len(entries)), *data.labels[own.scopes].T)], minlength=len(weights))
        offered += np.bincount(entries.ravel(), minlength=len(weights))
    counts = np.maximum(seen + options.smoothing, _LEAST_COUNT)
    targets = np.log(counts) if directed else _bethe(tables, counts, len(data.variables)) / np.maximum(offered, 1)
    touched = np.full(len(weights), True) if directed else offered > 0  # a softmax also reads what no factor picks
    parts = np.split(np.arange(len(weights)), np.cumsum([value.size for value in params.values()])[:-1])
    return {
        name: np.where(touched[own], targets[own], weights[own]).reshape(value.shape)
        if name in wanted and offered[own].any()
        else value
        for (name, value), own in zip(params.items(), parts, strict=True)
    }


def _bethe(tables: list[tuple[Potential, Array]], counts: Array, variables: int) -> Array:
    """For each weight, the sum of what the factors that have it would like it to be."""
    for own, _ in tables:
        keys = scope_keys(np.concatenate([other.scopes for other, _ in tables if len(other.shape) == len(own.shape)]))
        if len(np.unique(keys)) < len(keys):
            raise _refuse(own, "is among factors that have the same variables")
    degree, has_own = np.zeros(variables), np.zeros(variables, bool)
    for own, _ in tables:
        degree += np.bincount(own.scopes.ravel(), minlength=variables) * (len(own.shape) > 1)
        has_own[own.scopes] |= len(own.shape) == 1
    taken = np.where(has_own, 1.0, 1 - 1 / np.maximum(degree, 1))  # with no table of its own, its factors keep log p_i
    totals = np.zeros(len(counts))
    for own, entries in tables:
        axes = tuple(range(1, entries.ndim))
        joint = counts[entries] / counts[entries].sum(axes, keepdims=True)
        target = np.log(joint)
        for axis in axes if len(axes) > 1 else ():
            single = joint.sum(tuple(other for other in axes if other != axis), keepdims=True)
            target -= taken[own.scopes[:, axis - 1]].reshape(-1, *[1] * len(axes)) * np.log(single)
        totals += np.bincount(entries.ravel(), target.ravel(), len(counts))
    return totals
