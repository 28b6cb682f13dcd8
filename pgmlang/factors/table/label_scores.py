"""Finds models whose truth values have factors `score * y`. They need one number a variable, and no tables."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pgmlang.autodiff import build
from pgmlang.base.limits import Budget
from pgmlang.factors.table.learned import Group, group_of, unary_of
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.layout import Declared, Domains, Layout
from pgmlang.graph.problem import Grounded, Potential
from pgmlang.graph.variables import BOOL

SLOPES = "the slopes"  # as a parameter; no model can have this name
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


def unary_slopes(data: Grounded, budget: Budget, more: ex.Expr | None = None) -> ex.Expr | None:
    """Return what each variable adds by its second state to its factors on one variable, as [variables].

    Returns None unless all the variables have two states, no such factor can rule one out, and some are `score * y`.
    `more` are the slopes of such factors that `data` leaves out.
    """
    count, unary = len(data.variables), [potential for potential in data.potentials if len(potential.shape) == 1]
    if any(potential.emission or not potential.shape for potential in data.potentials):
        return None
    if any(group.learned or group.emission or group.arities.min(initial=2) < 2 for group in data.special):
        return None
    slopes = [_slope(potential) for potential in unary]
    if not (more or any(slopes)) or len(data.variables.real) or (data.variables.sizes != 2).any():
        return None
    builder, whole, others = build.Builder(budget), [more] if more else [], []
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


def joined_variables(data: Grounded) -> Array:
    """Return a mark on the variables that share a factor with another."""
    joined = np.zeros(len(data.variables), bool)
    for scopes in (*(p.scopes for p in data.potentials if len(p.shape) > 1), *(group.scope for group in data.special)):
        joined[scopes] = True
    return joined


def is_mostly_independent(data: Grounded) -> bool:
    """Return whether tables join at most half of the variables, so that it pays to take the others by their slopes."""
    return 2 * int(joined_variables(replace(data, special=())).sum()) <= len(data.variables)


def joined_part(data: Grounded) -> tuple[Array, Grounded] | None:
    """Return the numbers of the joined variables, and their graph; or None if there are none.

    In that graph, the parameter `SLOPES` stands for the factors on one variable.
    """
    if not len(numbers := np.flatnonzero(joined := joined_variables(data))):
        return None
    renumbered, rows = offsets(joined).astype(np.int32), np.arange(len(numbers), dtype=np.int32)
    counts = np.diff(renumbered[data.variables.example_at])[:, None]
    layout = Layout([Declared("label", counts, Domains(np.full(len(counts), 2), BOOL), (None,))], len(counts))
    slope = ex.Gather((), (ex.Param(rows.shape, (), SLOPES), build.per_row(rows.astype(np.int64))))
    score = ex.Apply((), (slope, build.read(np.zeros(1, np.int64), np.arange(2))), "*")
    tables = (replace(p, scopes=renumbered[p.scopes]) for p in data.potentials if len(p.shape) > 1)
    special = tuple(replace(group, scope=renumbered[group.scope]) for group in data.special)
    potentials = Potential("", rows[:, None], (2,), score), *tables
    return numbers, Grounded(layout, potentials, data.labels[numbers], data.schema, special=special)
