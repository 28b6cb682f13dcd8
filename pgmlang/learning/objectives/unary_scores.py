"""Joins the many small products of features and weights that a data set can have into one.

Where a domain depends on the data, as a head's does, there is a product for each size of example. Each would send back
a gradient as long as all the weights, and none would be large enough to share among threads.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from pgmlang.autodiff import build
from pgmlang.factors.table.learned import Group, unary_of
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.sparse import from_entries, stacked

_FEWEST = 4  # products that repay a copy of their matrices


def _source(tables: ex.Expr) -> tuple[ex.SparseProduct, str] | None:
    """Return the sparse product and its parameter's name, if the tables only rearrange features × weights."""
    while isinstance(tables, ex.Gather | ex.Reshape | ex.Stacked):
        if not all(isinstance(index, ex.Const) for index in tables.args[1:]):
            return None
        tables = tables.args[0]
    if not (isinstance(tables, ex.SparseProduct) and len(tables.args) == tables.shape[1] == 1):
        return None
    weights = ex.without_reshapes(tables.args[0])
    return (tables, weights.name) if isinstance(weights, ex.Param) else None


def _rows(tables: ex.Expr, builder: build.Builder) -> ex.Expr:
    """Return a constant of the tables' shape, with the row of the sparse product that each entry comes from."""
    if isinstance(tables, ex.SparseProduct):
        return build.const(np.arange(tables.matrix.height)[:, None])
    return builder.node(replace(tables, args=(_rows(tables.args[0], builder), *tables.args[1:])))


def _fused(parts: list[tuple[Group, ex.SparseProduct]], state_at: Array, builder: build.Builder) -> ex.Expr:
    """Return the parts' scores summed for each state, as [states], from one product of their stacked matrices."""
    products = list(dict.fromkeys(product for _, product in parts))
    first_row = dict(zip(products, offsets(np.array([product.matrix.height for product in products])), strict=False))
    states, rows = [], []
    for group, product in parts:
        table_rows = _rows(group.tables, builder)
        assert isinstance(table_rows, ex.Const)
        states.append(state_at[group.scopes] + np.arange(group.shape[0]))
        rows.append(first_row[product] + table_rows.value[0, group.which])
    matrix, count = stacked([product.matrix for product in products]), int(state_at[-1])
    scatter = from_entries(np.concatenate(states, axis=None), np.concatenate(rows, axis=None), count, matrix.height)
    return build.reshape(builder.sparse_product(scatter, builder.sparse_product(matrix, products[0].args[0])), (count,))


def unary_scores(groups: list[Group], sizes: Array, state_at: Array, builder: build.Builder) -> ex.Expr:
    """Return the scores of these unary factors summed for each state of each variable, as [states]."""
    by_weights = defaultdict[str, list[tuple[Group, ex.SparseProduct]]](list)
    for group in groups:
        if source := _source(group.tables):
            by_weights[source[1]].append((group, source[0]))
    fusable = [parts for parts in by_weights.values() if len({product for _, product in parts}) >= _FEWEST]
    terms = [_fused(parts, state_at, builder) for parts in fusable]
    done = {group for parts in fusable for group, _ in parts}
    for learned in (True, False):  # constant scores, such as those of a constraint, are summed only once
        if rest := [group for group in groups if group not in done and group.tables.learned == learned]:
            terms.append(unary_of(rest, sizes, state_at, builder))
    return build.total(terms or [unary_of([], sizes, state_at, builder)])
