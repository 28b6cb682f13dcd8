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
from pgmlang.graph.arrays import Array, sorted_set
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


def without_softmax(root: ex.Expr) -> ex.Expr:
    copies: dict[ex.Expr, ex.Expr] = {}
    for node in ex.walk(root):
        if isinstance(node, ex.Reduce) and node.op == "logsumexp":
            copies[node] = build.const(np.zeros(node.shape))
        else:
            copies[node] = replace(node, args=tuple(copies[arg] for arg in node.args)) if node.args else node
    return copies[root]


def _entries(potential: Potential, group: Group, params: Mapping[str, Array], marks: Array) -> Array:
    """Return which weight each table entry is, as [factors, *shape]. Each weight is traced by a distinct mark."""
    tables = without_softmax(group.tables) if potential.conditional or potential.emission else group.tables
    ends = np.cumsum([value.size for value in params.values()])
    values = Tape([tables]).forward(dict(zip(params, np.split(marks, ends[:-1]), strict=True)))[0][0]
    entries = np.searchsorted(marks, values).clip(max=len(marks) - 1)
    if (marks[entries] != values).any():
        raise _refuse(potential, "is not simply an entry of a parameter")
    return entries[group.which]


def solve(
    data: Grounded, params: Mapping[str, Array], wanted: set[str], options: Moments, budget: Budget
) -> dict[str, Array]:
    """Return the parameters, with those in `wanted` set from the frequencies of the labels."""
    potentials = [
        potential
        for potential in tabulated(data, budget, "'moments'").potentials
        if potential.shape or potential.emission
    ]
    directed = all(potential.conditional or potential.emission for potential in potentials)
    weights = np.concatenate([np.empty(0), *params.values()], axis=None)
    marks = np.cumsum(np.random.default_rng(0).uniform(1, 2, len(weights)))
    groups = [(potential, group_of(potential, budget)) for potential in potentials]
    tables = [
        (potential, _entries(potential, group, params, marks))
        for potential, group in groups
        if group.tables.learned or not directed
    ]
    seen, offered = np.zeros((2, len(weights)))
    for potential, entries in tables:
        picked = entries[(np.arange(len(entries)), *data.labels[potential.scopes].T)]
        seen += np.bincount(picked, minlength=len(weights))
        offered += np.bincount(entries.ravel(), minlength=len(weights))
    counts = np.maximum(seen + options.smoothing, _LEAST_COUNT)
    targets = np.log(counts) if directed else _bethe(tables, counts, len(data.variables)) / np.maximum(offered, 1)
    touched = np.full(len(weights), True) if directed else offered > 0  # a softmax also reads what no factor picks
    parts = np.split(np.arange(len(weights)), np.cumsum([value.size for value in params.values()])[:-1])
    return {
        name: np.where(touched[span], targets[span], weights[span]).reshape(value.shape)
        if name in wanted and offered[span].any()
        else value
        for (name, value), span in zip(params.items(), parts, strict=True)
    }


def _bethe(tables: list[tuple[Potential, Array]], counts: Array, variables: int) -> Array:
    """Return, for each weight, the sum of its Bethe targets over the table entries that it fills."""
    for potential, _ in tables:
        same_arity = [other.scopes for other, _ in tables if len(other.shape) == len(potential.shape)]
        keys = scope_keys(np.concatenate(same_arity))
        if len(sorted_set(keys)) < len(keys):
            raise _refuse(potential, "is among factors that have the same variables")
    degree, has_unary = np.zeros(variables), np.zeros(variables, bool)
    for potential, _ in tables:
        degree += np.bincount(potential.scopes.ravel(), minlength=variables) * (len(potential.shape) > 1)
        has_unary[potential.scopes] |= len(potential.shape) == 1
    # A variable with no unary table shares its log p_i among its factors.
    taken = np.where(has_unary, 1.0, 1 - 1 / np.maximum(degree, 1))
    totals = np.zeros(len(counts))
    for potential, entries in tables:
        axes = tuple(range(1, entries.ndim))
        joint = counts[entries] / counts[entries].sum(axes, keepdims=True)
        target = np.log(joint)
        for axis in axes if len(axes) > 1 else ():
            single = joint.sum(tuple(other for other in axes if other != axis), keepdims=True)
            target -= taken[potential.scopes[:, axis - 1]].reshape(-1, *[1] * len(axes)) * np.log(single)
        totals += np.bincount(entries.ravel(), target.ravel(), len(counts))
    return totals
