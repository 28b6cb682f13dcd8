"""Finds factors that are `score * y` for every truth value y. They need one number a variable, and no tables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pgmlang.ir import expr as ex
from pgmlang.ir.problem import Grounded, Potential
from pgmlang.tensor import build


def _slope(potential: Potential, count: int) -> ex.Expr | None:
    score = potential.score
    if not (isinstance(score, ex.Apply) and score.op == "*" and potential.shape == (2,) and not potential.emission):
        return None
    reads, others = [arg for arg in score.args if arg.random], tuple(arg for arg in score.args if not arg.random)
    if not (len(reads) == 1 and isinstance(reads[0], ex.Read) and reads[0].values.tolist() == [0, 1]):
        return None
    if reads[0].which.any() or not np.array_equal(potential.scopes[:, 0], np.arange(count)):
        return None
    if not any(arg.varies for arg in others):
        return None
    return build.stacked(others[0] if len(others) == 1 else ex.Apply((), others, "*"), count)


def total(terms: Sequence[ex.Expr]) -> ex.Expr:
    return terms[0] if len(terms) == 1 else ex.Apply(terms[0].shape, tuple(terms), "+")


def slopes_of(data: Grounded) -> ex.Expr | None:
    """[variables]: how much each variable adds to the score by being true, if that is all that the potentials say."""
    potentials, count = data.potentials, len(data.variables)
    if data.special or not potentials or any(len(own.scopes) != count for own in potentials):
        return None
    terms = [term for own in potentials if (term := _slope(own, count))]
    return total(terms) if len(terms) == len(potentials) else None
