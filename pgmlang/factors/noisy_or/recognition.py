"""Finds a noisy-OR: exp(score) is linear in a product, which is then the chance that no cause fires."""

from __future__ import annotations

import numpy as np

from pgmlang.autodiff import build
from pgmlang.factors.formula import Formula, reads
from pgmlang.factors.totals.recognition import TOTAL, Replaced, Steps
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import distinct_rows
from pgmlang.graph.sparse import from_entries

_LARGEST_LOG = 500  # of the product's highest value, which must stay a float


def as_product(formula: Formula, node: ex.Expr) -> Replaced | None:
    """The node as its highest value times the chance that no cause fires. A step is minus the log of a term."""
    if (terms := formula.splitter.mapped("negative", formula.splitter.terms(node, "prod"))) is None:
        return None
    builder, (rows, width), states = formula.builder, terms.variables.shape, terms.values.shape[0]
    # All the terms of one variable in one row are added up. The constants of a row count as the variable -1.
    row, term = np.divmod(np.arange(rows * width), width)
    one_of, edge = distinct_rows([row, terms.variables.ravel()], len(row))
    by_term = build.stacked(builder.transpose(terms.values, [-1, -2]), rows)
    count = by_term.shape[0] * width
    sums = from_entries(edge, (row * width + term) % count, len(one_of), count)
    values = builder.sparse_product(sums, build.reshape(by_term, (count, states)))
    least, row, variables = builder.reduce("min", values, [-1]), row[one_of], terms.variables.ravel()[one_of]
    steps = builder.apply("+", values, build.insert_axes(builder.apply("negative", least), 1, 1))
    offset = builder.sparse_product(from_entries(row, np.arange(len(row)), rows, len(row)), least)
    matters = variables >= 0
    if isinstance(steps, ex.Const) and isinstance(offset, ex.Const):
        if not ((steps.value >= 0).all() and (np.abs(offset.value) < _LARGEST_LOG).all()):
            return None
        matters &= steps.value[0].max(axis=1) > 0
    highest = builder.apply("exp", builder.apply("negative", builder.gather(offset, [build.per_row(np.arange(rows))])))
    steps = builder.gather(steps, [build.const(np.flatnonzero(matters))])
    return Steps(row[matters], variables[matters], steps), builder.apply("*", highest, builder.apply("not", TOTAL))


def is_linear(node: ex.Expr, logged: bool) -> bool:
    """Whether the node, or if it is `logged` its exponential, is a linear function of the stand-in."""
    moving = [at for at, arg in enumerate(node.args) if TOTAL in reads(arg)]
    op = node.op if isinstance(node, ex.Apply) else None
    if not moving or node.args == (TOTAL,):
        return True
    if op == "log" and logged:
        return is_linear(node.args[0], logged=False)
    chooses = isinstance(node, ex.Reshape | ex.Concat) or (op == "where" and 0 not in moving)
    chooses |= isinstance(node, ex.Gather) and moving == [0]
    if logged:
        keeps = op == "+" and len(moving) == 1
    else:
        keeps = op in ("+", "negative") or isinstance(node, ex.Distribution)
        keeps |= (op == "*" and len(moving) == 1) or (op == "/" and moving == [0])
    return (chooses or keeps) and all(is_linear(node.args[at], logged) for at in moving)
