"""Finds, in linear time, the variables that can be eliminated without fill edges.

A *barren* variable is the child of its only factor, which sums to a constant over it: the two can simply be left out
of a question about other variables. A *leaf* shares only one factor with the variables that remain: eliminating it
joins no others. Forests are all leaves.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.graphs.tables import entry_count
from pgmlang.kernels.runtime.jit import helper, kernel, scalars_only

_SAME_TOTAL = 1e-11  # rows whose log-sums differ by less are taken to be equal


def row_totals(flat: Flat, count: int) -> Array:
    """Return, for the first `count` factors, log Σ over the last variable if all rows agree on it, else NaN."""
    totals = np.full(len(flat.table_at), np.nan)
    _row_totals.sized(2 * len(flat.tables) + 8 * count)(flat, totals[:count])
    return totals


@kernel
def _row_totals(flat: Flat, totals: Array) -> None:
    for factor in range(len(totals)):
        child = flat.scope[flat.scope_at[factor + 1] - 1]
        size, child_at, start = flat.sizes[child], flat.state_at[child], flat.table_at[factor]
        peak, first = -np.inf, 0.0
        for state in range(size):
            peak = max(peak, flat.weight[factor] * flat.tables[start + state] + flat.unary[child_at + state])
        for row in range(start, start + entry_count(flat, factor), size):
            total = 0.0
            for state in range(size):
                total += np.exp(flat.weight[factor] * flat.tables[row + state] + flat.unary[child_at + state] - peak)
            first = total if row == start else first
            if not abs(total - first) <= _SAME_TOTAL * first:
                first = np.nan
                break
        totals[factor] = peak + np.log(first)


class Peeled(NamedTuple):
    order: Array  # the barren variables, then the leaves
    barren: int
    live: Array  # [factors]: false for those that went with a barren variable
    cost: float  # the entries of the leaves' cliques
    room: float  # the entries of their messages


def peel(flat: Flat, links: Adjacency, totals: Array, wanted: Array) -> Peeled:
    """Return an elimination order of the barren variables and the leaves. `wanted` variables are never barren."""
    order, live = np.empty(len(flat.sizes), np.int64), np.ones(len(flat.table_at), bool)
    degree, left, gone = np.diff(links.edge_at), np.diff(flat.scope_at), np.zeros(len(order), bool)
    run = _peel.sized(4 * len(flat.scope) + 2 * len(order))
    barren, count, cost, room = run(flat, links, totals, wanted, live, degree, left, gone, order)
    return Peeled(order[:count], barren, live, cost, room)


@helper
def _open_factor(links: Adjacency, variable: int, left: Array) -> int:
    """Return a factor that joins the variable to another that remains, or -1."""
    for at in range(links.edge_at[variable], links.edge_at[variable + 1]):
        if left[links.factor[links.edges[at]]] > 1:
            return links.factor[links.edges[at]]
    return -1


@helper
def _is_barren(flat: Flat, links: Adjacency, variable: int, totals: Array, degree: Array, left: Array) -> bool:
    if degree[variable] != 1:
        return False
    factor = _open_factor(links, variable, left)
    return factor >= 0 and flat.scope[flat.scope_at[factor + 1] - 1] == variable and not np.isnan(totals[factor])


@kernel
@scalars_only
def _peel(
    flat: Flat,
    links: Adjacency,
    totals: Array,
    wanted: Array,
    live: Array,
    degree: Array,
    left: Array,
    gone: Array,
    order: Array,
) -> tuple[int, int, float, float]:
    """Fill `order`, and return the number of barren variables, of all peeled ones, and the cost and room.

    `left` counts each factor's remaining variables, and `degree` each variable's factors that have two or more.
    """
    count = 0
    for start in range(len(order)):
        done = count
        if not (gone[start] or wanted[start]) and _is_barren(flat, links, start, totals, degree, left):
            gone[start], order[count] = True, start
            count += 1
        while done < count:
            factor = _open_factor(links, order[done], left)
            done += 1
            live[factor], left[factor] = False, 0
            for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1] - 1):
                parent = flat.scope[edge]
                degree[parent] -= 1
                if not wanted[parent] and _is_barren(flat, links, parent, totals, degree, left):
                    gone[parent], order[count] = True, parent
                    count += 1
    barren, cost, room = count, 0.0, 0.0
    for start in range(len(order)):
        variable = start
        while variable >= 0 and not gone[variable] and degree[variable] <= 1:
            gone[variable], order[count] = True, variable
            count += 1
            size, factor, variable, entries = flat.sizes[variable], _open_factor(links, variable, left), -1, 1.0
            if factor >= 0:
                left[factor] -= 1
                for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
                    if not gone[flat.scope[edge]]:
                        entries *= flat.sizes[flat.scope[edge]]
                        if left[factor] == 1:
                            degree[flat.scope[edge]] -= 1
                            variable = flat.scope[edge] if flat.scope[edge] < start else -1
            cost, room = cost + entries * size, room + entries
    return barren, count, cost, room
