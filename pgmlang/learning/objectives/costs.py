"""How far a point of the relaxation is from the labels, for each example."""

from __future__ import annotations

import numpy as np

from pgmlang.base.errors import Error
from pgmlang.graph.arrays import Array
from pgmlang.inference.relaxed.descent import Bonus
from pgmlang.inference.relaxed.spaces import Box, Simplices
from pgmlang.kernels import beside

_FLOOR = 1e-12  # added to a probability in a log, and to the size of an empty set of labels


class Cost:
    """`squared` and `hamming` are 1 for each variable that is wholly wrong. `f1` is 1 − soft F1."""

    def __init__(self, name: str, space: Simplices, labels: Array, real: Array) -> None:
        self._name, self._space, self.gold = name, space, space.corner(labels, real)
        self.gold = self.gold if len(real) else self.gold.astype(np.int8)
        self._two_sided = isinstance(space, Box)  # an entry then stands for both states
        if len(real) and name != "squared":
            raise Error(f"the loss '{name}' is not for real variables", hint="use loss=squared")
        if name == "f1" and not self._two_sided:
            raise Error("the loss 'f1' is for variables that have two values", hint="use loss=log or loss=squared")

    def __call__(self, point: Array) -> tuple[Array, Array]:
        """The costs, and their gradient."""
        space, gold = self._space, beside(self.gold, point).astype(point.dtype, copy=False)
        if self._name == "f1":
            sizes = space.totals(point + gold) + _FLOOR
            f1 = (2 * space.totals(point * gold) + _FLOOR) / sizes
            return 1 - f1, space.spread(f1 / sizes, point) - gold * space.spread(2 / sizes, point)
        if self._name == "squared":
            weight = 1.0 if self._two_sided else 0.5
            errors = point - gold
            return weight * space.totals(errors * errors), 2 * weight * errors
        sign = 2 * gold - 1 if self._two_sided else gold
        right = np.where(gold == 1, point, 1 - point if self._two_sided else 1.0)  # the probability of the label
        if self._name == "hamming":
            return space.totals(1 - right), -sign
        return space.totals(np.log((1 + _FLOOR) / (right + _FLOOR))), -sign / (right + _FLOOR)

    def as_bonus(self, like: Array) -> Bonus:
        if self._name == "squared":
            bowl = 2.0 if self._two_sided else 1.0
            return Bonus(np.multiply(beside(self.gold, like), -bowl, dtype=like.dtype), bowl)
        if self._name == "hamming":
            return Bonus(self(np.zeros_like(like))[1])
        return Bonus(np.zeros_like(like), rest=lambda point: self(point)[1])
