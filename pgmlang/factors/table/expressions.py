"""Turns a potential's score into an expression for its whole tables, which reads no variables."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pgmlang.autodiff import build
from pgmlang.factors.table.tabulate import read_states
from pgmlang.graph import expr as ex
from pgmlang.graph.problem import Potential


def tables_of(potential: Potential, builder: build.Builder) -> ex.Expr:
    """Return the potential's tables as one expression of its shape. What depends on no parameter is computed now."""
    score = potential.score
    return over_states(score, potential.shape, builder) if isinstance(score, ex.Expr) else build.per_row(score)


def over_states(score: ex.Expr, sizes: tuple[int, ...], builder: build.Builder) -> ex.Expr:
    """Return the expression with a leading axis for each variable of a scope, whose state counts are `sizes`."""
    arity, grids = len(sizes), np.indices(sizes, sparse=True)
    spread: dict[ex.Expr, ex.Expr] = {}  # each node, with a leading axis for each variable of the scope

    def widened(node: ex.Expr) -> ex.Expr:
        return spread.get(node) or build.insert_axes(node, 0, arity)

    for node in ex.walk(score, enter=lambda node: node.random):
        if isinstance(node, ex.Read):
            values = read_states(grids, node.which, node.values)
            values = values.reshape((1,) * (arity + node.which.ndim - values.ndim) + values.shape)
            spread[node] = build.per_row(np.moveaxis(values, arity, 0))
        elif isinstance(node, ex.Gather) and node.random:
            base, indices = spread.get(node.args[0], node.args[0]), [widened(index) for index in node.args[1:]]
            axes = np.indices(base.shape[:arity], sparse=True) if node.args[0].random else ()
            rank = len(node.args[1].shape)
            spread[node] = builder.gather(
                base, [*(build.insert_axes(build.const(i), arity, rank) for i in axes), *indices]
            )
        elif node.random:
            args = tuple(map(widened, node.args))
            wide = replace(
                node, shape=np.broadcast_shapes(*(arg.shape[:arity] for arg in args)) + node.shape, args=args
            )
            if isinstance(wide, ex.Transpose):
                wide.order = (*range(-len(wide.shape), -len(node.shape)), *wide.order)
            spread[node] = builder.node(wide)
    tables, shape = widened(score), sizes + score.shape
    if tables.shape == shape and not (isinstance(tables, ex.Const) and tables.value.dtype != float):
        return tables
    return builder.apply("+", tables, build.const(np.zeros(shape)))
