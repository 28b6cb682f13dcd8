"""Where gradient inference moves: a distribution over the values of each variable, held as one flat *point*."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pgmlang.backends import beside
from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array, offsets, ragged_arange
from pgmlang.ir.variables import REAL_STEPS
from pgmlang.tensor import build

POINT = "the point"  # the parameter that stands for it in expressions; no name in a model has a space


class Simplices:
    """An entry for every state."""

    def __init__(self, sizes: Array, example_at: Array, builder: build.Builder) -> None:
        self.sizes, self._builder = sizes, builder
        self.example_at = self._first_entries(example_at)
        self.length, self._lengths = int(self.example_at[-1]), np.diff(self.example_at)
        self._point = ex.Param((self.length,), (), POINT)

    @cached_property
    def state_at(self) -> Array:
        return offsets(self.sizes)

    def _first_entries(self, variables: Array) -> Array:
        return self.state_at[variables]

    def _each(self, combine: np.ufunc, values: Array) -> Array:
        """Over each variable's entries, and repeated for them."""
        return np.repeat(combine.reduceat(values, self.state_at[:-1]), self.sizes) if self.length else values

    # In expressions

    def probability(self, variables: Array, states: Array) -> ex.Expr:
        return self._builder.gather(self._point, [build.per_row(self.state_at[variables] + states)])

    def mean(self, variables: Array, values: Array) -> ex.Expr:
        every = self.probability(
            variables[..., None], np.minimum(np.arange(len(values)), self.sizes[variables, None] - 1)
        )
        weights = build.insert_axes(build.const(values.astype(float)), 0, variables.ndim - 1)
        return self._builder.reduce("sum", self._builder.apply("*", every, weights), [-1])

    # To and from a number for every state

    def slopes(self, scores: Array) -> tuple[Array, Array | None]:
        """The expectation of unary scores is slopes·point, plus what the second array has for each variable."""
        return scores, None

    def score_gradient(self, by_slopes: Array, by_rest: Array | float) -> Array:
        return by_slopes

    def probabilities(self, point: Array) -> Array:
        return point

    def corner(self, states: Array, real: Array | slice = slice(0)) -> Array:
        """The point of an assignment. The variables with the numbers `real` lie between their two ends."""
        chosen, shares, point = states.copy(), np.ones(len(states)), np.zeros(self.length)
        chosen[real], shares[real] = 1, states[real] / REAL_STEPS
        point[self.state_at[:-1]] = 1 - shares
        point[self.state_at[:-1] + chosen] = shares
        return point

    # Moves

    def softmax(self, logits: Array) -> Array:
        weights = np.exp(logits - self._each(np.maximum, logits))
        return weights / self._each(np.add, weights)

    def softmax_gradient(self, point: Array, gradient: Array) -> Array:
        return point * (gradient - self._each(np.add, point * gradient))

    def logits(self, point: Array) -> Array:
        return np.log(np.maximum(point, 1e-12))

    def logits_gradient(self, point: Array, gradient: Array) -> Array:
        return np.where(point > 1e-12, gradient / np.maximum(point, 1e-12), 0.0)

    def project(self, position: Array) -> Array:
        """The nearest point (Held, Wolfe and Crowder 1974)."""
        position = np.maximum(position - self._each(np.maximum, position), -1.0)  # what is further down comes to zero
        variable, rank = ragged_arange(self.sizes)
        totals = np.cumsum(ordered := position[np.lexsort((-position, variable))])
        totals -= (totals - ordered)[self.state_at[:-1]][variable]
        return np.maximum(position - self._each(np.maximum, (totals - 1) / (rank + 1)), 0.0)

    def project_gradient(self, point: Array, gradient: Array) -> Array:
        inside = (point > 0).astype(float)
        return inside * (gradient - self._each(np.add, inside * gradient) / self._each(np.add, inside))

    def gaps(self, point: Array, gradient: Array) -> Array:
        """For each entry: what its variable would gain, to first order, by moving to its best corner."""
        return self._each(np.maximum, gradient) - self._each(np.add, point * gradient)

    # For each example

    def totals(self, values: Array) -> Array:
        filled, totals = self._lengths > 0, np.zeros(len(self._lengths))
        kind = np.result_type(values, np.float32)
        totals[filled] = np.add.reduceat(values, self.example_at[:-1][filled], dtype=kind) if self.length else 0.0
        return totals

    def spread(self, values: Array, like: Array | None = None) -> Array:
        """From a number for each example, one for each entry; in the precision of `like`."""
        return np.repeat(values if like is None else beside(values.astype(like.dtype), like), self._lengths)


class Box(Simplices):
    """For variables that all have two values: one entry for each, the probability of its second."""

    def _first_entries(self, variables: Array) -> Array:
        return variables

    def mean(self, variables: Array, values: Array) -> ex.Expr:
        low, high = values.astype(float)
        return self._between(variables, np.full([1] * variables.ndim, low), np.full([1] * variables.ndim, high))

    def probability(self, variables: Array, states: Array) -> ex.Expr:
        states = states.reshape((1,) * (variables.ndim - states.ndim) + states.shape)
        return self._between(variables, 1.0 - states, 0.0 + states)

    def _between(self, variables: Array, low: Array, high: Array) -> ex.Expr:
        second, apply = self._builder.gather(self._point, [build.per_row(variables)]), self._builder.apply
        if low.size == 1 and (low.item(), high.item()) == (0, 1):
            return second
        return apply("+", build.per_row(low), apply("*", build.per_row(high - low), second))

    def slopes(self, scores: Array) -> tuple[Array, Array | None]:
        return scores[1::2] - scores[::2], scores[::2]

    def score_gradient(self, by_slopes: Array, by_rest: Array | float) -> Array:
        return np.stack([by_rest - by_slopes, by_slopes], axis=1).ravel()

    def probabilities(self, point: Array) -> Array:
        return self.score_gradient(point, 1.0)

    def corner(self, states: Array, real: Array | slice = slice(0)) -> Array:
        point = states.astype(float)
        point[real] /= REAL_STEPS
        return point

    def softmax(self, logits: Array) -> Array:
        with np.errstate(over="ignore"):
            point = 1 / (1 + np.exp(-logits))
        return point + 1e-18 - 1e-18 if point.dtype == np.float32 else point  # so that no product is denormal

    def softmax_gradient(self, point: Array, gradient: Array) -> Array:
        return point * (1 - point) * gradient

    def logits(self, point: Array) -> Array:
        return super().logits(point) - super().logits(1 - point)

    def logits_gradient(self, point: Array, gradient: Array) -> Array:
        return super().logits_gradient(point, gradient) + super().logits_gradient(1 - point, gradient)

    def project(self, position: Array) -> Array:
        return np.clip(position, 0.0, 1.0)

    def project_gradient(self, point: Array, gradient: Array) -> Array:
        return np.where((point > 0) & (point < 1), gradient, 0.0)

    def gaps(self, point: Array, gradient: Array) -> Array:
        return gradient * ((gradient > 0) - point)


def space_of(sizes: Array, example_at: Array, builder: build.Builder) -> Simplices:
    return (Box if (sizes == 2).all() else Simplices)(sizes, example_at, builder)
