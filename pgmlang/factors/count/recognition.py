"""Finds the sum of whole numbers that a formula depends on."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pgmlang.autodiff import build
from pgmlang.factors.formula import Formula
from pgmlang.factors.terms import REDUCTION
from pgmlang.factors.totals.recognition import TOTAL, Replaced, Steps
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, distinct_rows

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

# Terms to add up (their variables [rows, terms] and values [states, rows, terms]), and a function of their sum
_Sum = tuple[Array, Array, Callable[[ex.Expr], ex.Expr]]


def as_count(formula: Formula, node: ex.Expr) -> Replaced | None:
    """The node as a function of a total, whose steps are whole numbers with no common divisor."""
    if (summed := _as_sum(formula, node)) is None:
        return None
    (variables, values, function), apply = summed, formula.builder.apply
    if not (np.abs(values) < 2**31).all() or (values % 1).any():
        return None
    rows, terms = np.nonzero(variables >= 0)
    one_of, edge = distinct_rows([rows, variables[rows, terms]], len(rows))
    steps = np.zeros((len(one_of), len(values)), np.int64)
    np.add.at(steps, edge, values[:, rows, terms].T.astype(np.int64))
    rows, scope, least = rows[one_of], variables[rows, terms][one_of], steps.min(axis=1)
    offset = np.where(variables < 0, values[0], 0.0).sum(axis=1) + np.bincount(rows, least, formula.rows)
    matters = steps.max(axis=1) > least
    rows, steps, unit = rows[matters], (steps - least[:, None])[matters], np.zeros(formula.rows, np.int64)
    np.gcd.at(unit, rows, np.gcd.reduce(steps, axis=1))
    total = apply("+", _per_row(offset.astype(np.int64)), apply("*", _per_row(unit), TOTAL))
    return Steps(rows, scope[matters], build.const(steps // unit[rows, None])), function(total)


def _per_row(values: Array) -> ex.Expr:
    return build.per_row(values[:1] if (values == values[0]).all() else values)


def _as_sum(formula: Formula, node: ex.Expr) -> _Sum | None:
    op, split, apply, zero = getattr(node, "op", ""), formula.splitter, formula.builder.apply, build.const(0)
    reduction, compares = REDUCTION.get(op, op), op in _COMPARISONS and all(arg.random for arg in node.args)
    if compares:
        left, right = (split.terms(arg, "sum") for arg in node.args)
        terms = split.joined([left, split.mapped("negative", right)])
    elif reduction == "prod" and isinstance(node, ex.Reduce):
        terms = split.entries(node.args[0])
    else:
        reduction = reduction if reduction in ("any", "all", "max", "min") else "sum"
        terms = split.terms(node, reduction)
    if terms is None or (values := terms.numbers()) is None:
        return None
    if compares or reduction == "sum":
        return terms.variables, values, lambda total: apply(op, total, zero) if compares else total
    if reduction == "prod" and (np.abs(values) == 1).all():
        return terms.variables, (values < 0) * 1.0, lambda negatives: apply("**", build.const(-1), negatives)
    if reduction not in ("any", "all") and not np.isin(values, (0, 1)).all():
        return None
    some = reduction in ("any", "max")  # which count what is true; the others count what is false
    return terms.variables, ((values != 0) == some) * 1.0, lambda total: apply(">" if some else "==", total, zero)
