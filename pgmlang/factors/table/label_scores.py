"""Finds models whose factors are all `score * y` for a Boolean y. They need one number a variable, and no tables."""

from __future__ import annotations

import numpy as np

from pgmlang.autodiff import build
from pgmlang.graph import expr as ex
from pgmlang.graph.problem import Grounded, Potential


def _slope(potential: Potential, count: int) -> ex.Expr | None:
    """Return the scores as [count], if the potential is `score * y` for each of the `count` variables in order."""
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


def slopes_of(data: Grounded) -> ex.Expr | None:
    """Return what each variable adds to the score by being true, as [variables]; None if there are other factors."""
    potentials, count = data.potentials, len(data.variables)
    if data.special or not potentials or any(len(potential.scopes) != count for potential in potentials):
        return None
    terms = [term for potential in potentials if (term := _slope(potential, count))]
    return build.total(terms) if len(terms) == len(potentials) else None
