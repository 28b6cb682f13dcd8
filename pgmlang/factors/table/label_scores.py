"""Finds models whose truth values have factors `score * y`. They need one number a variable, and no tables."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pgmlang.autodiff import build
from pgmlang.base.limits import Budget
from pgmlang.factors.table.learned import Group, group_of, unary_of
from pgmlang.graph import expr as ex
from pgmlang.graph.problem import Grounded, Potential

_MAY_BE_INFINITE = {"log", "sqrt", "exp", "/", "//", "%", "**"}


def stays_finite(score: ex.Expr) -> bool:
    """Return whether an expression is finite wherever its parameters are, unless it overflows."""
    return not any(
        getattr(node, "op", None) in _MAY_BE_INFINITE
        or (isinstance(node, ex.Const) and not np.isfinite(node.value).all())
        for node in ex.walk(score)
    )


def _operands(score: object) -> tuple[ex.Expr, ...]:
    """Return the operands of a product. `where(y, s, 0)` is one, unless s may be −∞ to forbid y."""
    if isinstance(score, ex.Apply) and score.op == "where":
        condition, yes, no = score.args
        is_product = condition.random and isinstance(no, ex.Const) and not no.value.any() and stays_finite(yes)
        return (condition, yes) if is_product else ()
    return score.args if isinstance(score, ex.Apply) and score.op == "*" else ()


def _slope(potential: Potential) -> ex.Expr | None:
    """Return the score of each factor as [factors], if the potential is `score * y` and the scores vary."""
    operands = _operands(potential.score)
    reads, others = [arg for arg in operands if arg.random], tuple(arg for arg in operands if not arg.random)
    if not (len(reads) == 1 and isinstance(reads[0], ex.Read) and reads[0].values.tolist() == [0, 1]):
        return None
    if reads[0].which.any() or not any(arg.varies for arg in others):
        return None
    return build.stacked(others[0] if len(others) == 1 else ex.Apply((), others, "*"), len(potential.scopes))


def unary_slopes(data: Grounded, budget: Budget) -> ex.Expr | None:
    """Return what each variable adds by its second state to its factors on one variable, as [variables].

    Returns None unless all the variables have two states, no such factor can rule one out, and some are `score * y`.
    """
    count, unary = len(data.variables), [potential for potential in data.potentials if len(potential.shape) == 1]
    if any(potential.emission or not potential.shape for potential in data.potentials):
        return None
    if any(group.learned or group.emission or group.arities.min(initial=2) < 2 for group in data.special):
        return None
    slopes = [_slope(potential) for potential in unary]
    if not any(slopes) or len(data.variables.real) or (data.variables.sizes != 2).any():
        return None
    builder, whole, others = build.Builder(budget), [], []
    for potential, slope in zip(unary, slopes, strict=True):
        if slope and np.array_equal(potential.scopes[:, 0], np.arange(count)):
            whole.append(slope)
        elif slope:
            others.append(Group(potential.scopes, build.insert_axes(slope, 1, 1), np.arange(len(potential.scopes))))
        elif stays_finite((group := group_of(potential, budget)).tables):
            others.append(replace(group, tables=builder.matmul(group.tables, build.const([[-1.0], [1.0]]))))
        else:
            return None
    whole += [unary_of(others, np.ones(count, int), np.arange(count + 1), builder)] if others else []
    return build.total(whole)


def slopes_of(data: Grounded, budget: Budget) -> ex.Expr | None:
    """Return `unary_slopes`, or None if a factor joins variables."""
    joined = data.special or any(len(potential.shape) > 1 for potential in data.potentials)
    return None if joined else unary_slopes(data, budget)
