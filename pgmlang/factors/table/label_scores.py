"""Finds models whose factors are all `score * y` for a Boolean y. They need one number a variable, and no tables."""

from __future__ import annotations

import numpy as np

from pgmlang.autodiff import build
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


def _slope(potential: Potential, count: int) -> ex.Expr | None:
    """Return the scores as [count], if the potential is `score * y` for each of the `count` variables in order."""
    if potential.shape != (2,) or potential.emission:
        return None
    operands = _operands(potential.score)
    reads, others = [arg for arg in operands if arg.random], tuple(arg for arg in operands if not arg.random)
    if not (len(reads) == 1 and isinstance(reads[0], ex.Read) and reads[0].values.tolist() == [0, 1]):
        return None
    if reads[0].which.any() or not np.array_equal(potential.scopes[:, 0], np.arange(count)):
        return None
    if not any(arg.varies for arg in others):
        return None
    return build.stacked(others[0] if len(others) == 1 else ex.Apply((), others, "*"), count)


def slopes_of(data: Grounded) -> ex.Expr | None:
    """Return what each variable adds to the score by being true, as [variables]; None if there are other factors."""
    potentials, count = data.potentials, len(data.variables)
    if data.special or not potentials or any(len(potential.scopes) != count for potential in potentials):
        return None
    terms = [term for potential in potentials if (term := _slope(potential, count))]
    return build.total(terms) if len(terms) == len(potentials) else None
