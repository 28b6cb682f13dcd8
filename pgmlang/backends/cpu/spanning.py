"""Spanning forests of a factor graph, by Kruskal's algorithm."""

from __future__ import annotations

import numpy as np

from pgmlang.backends.cpu.jit import helper, kernel
from pgmlang.ir.arrays import Array
from pgmlang.ir.flat import Flat

_FORESTS = 16  # are averaged; more if some factor is still in none


def spanning(flat: Flat, candidates: Array) -> Array:
    """Which factors are in the forest, if each of `candidates` is taken in turn unless it would close a loop."""
    count, taken = len(flat.sizes), np.zeros(len(flat.table_at), bool)
    _kruskal.sized(6 * len(flat.scope))(flat, candidates, np.arange(count), np.full(count, -1), taken)
    return taken


def forest_shares(flat: Flat) -> Array:
    """For each factor, the share of some spanning forests that hold it. Each forest prefers the least used factors."""
    uses, forests = np.zeros(len(flat.table_at)), 0
    while forests < _FORESTS or not uses.all():
        uses += spanning(flat, np.argsort(uses, kind="stable"))
        forests += 1
    return uses / forests


@helper
def _root(parent: Array, variable: int) -> int:
    while parent[variable] != variable:
        parent[variable] = parent[parent[variable]]
        variable = parent[variable]
    return variable


@kernel
def _kruskal(flat: Flat, candidates: Array, parent: Array, met_by: Array, taken: Array) -> None:
    for factor in candidates:
        first, stop, apart = flat.scope_at[factor], flat.scope_at[factor + 1], True
        for edge in range(first, stop):
            root = _root(parent, int(flat.scope[edge]))
            apart, met_by[root] = apart and met_by[root] != factor, factor
        taken[factor] = apart
        for edge in range(first + 1, stop if apart else 0):
            parent[_root(parent, int(flat.scope[edge]))] = _root(parent, int(flat.scope[first]))
