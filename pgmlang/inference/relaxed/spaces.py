"""The feasible sets of gradient inference. A *point* is a distribution for each variable, all in one flat array."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from pgmlang.autodiff import build
from pgmlang.factors.table.learned import Group
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, offsets, ragged_arange
from pgmlang.graph.variables import REAL_STEPS
from pgmlang.kernels import beside, on_device
from pgmlang.kernels.graphs.softmax import row_totals_repeated

FORBIDDEN = -1e8  # the score of a state that is ruled out: the first step leaves it with exactly no probability
POINT = "the point"  # its parameter's name in expressions, which cannot clash since a model's names have no spaces


class Simplices:
    """A product of probability simplices: the point has an entry for every state of every variable.

    `sizes` has each variable's number of states. `example_at`, [examples + 1], is where each example's variables start.
    """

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

    def _per_variable(self, combine: np.ufunc, values: Array) -> Array:
        """Return each variable's entries reduced by `combine`, with the result repeated for each of them."""
        if not on_device(values):
            return row_totals_repeated(values, self.state_at, combine is np.maximum)
        return np.repeat(combine.reduceat(values, self.state_at[:-1]), self.sizes) if self.length else values

    # Expressions of the point

    def probability(self, variables: Array, states: Array) -> ex.Expr:
        """Return the probability that `variables` are in `states`. They broadcast to [row, *shape]."""
        starts = self.state_at[variables]
        if len(starts) == starts.shape[-1] == 1 and starts.size * states.size == self.length > 0:
            in_order = np.array_equal(starts.ravel(), np.arange(0, self.length, states.size))
            if in_order and states.shape[-1] == states.size and np.array_equal(states.ravel(), np.arange(states.size)):
                return build.reshape(self._point, (*starts.shape[1:-1], states.size))  # all of the point, as it is
        return self._builder.gather(self._point, [build.per_row(starts + states)])

    def mean(self, variables: Array, values: Array) -> ex.Expr:
        """Return the expected value of `variables`, [row, *shape], whose states have these `values`."""
        beliefs = self.probability(
            variables[..., None], np.minimum(np.arange(len(values)), self.sizes[variables, None] - 1)
        )
        weights = build.insert_axes(build.const(values.astype(float)), 0, variables.ndim - 1)
        return self._builder.reduce("sum", self._builder.apply("*", beliefs, weights), [-1])

    def expectation(self, group: Group) -> ex.Expr:
        """Return each factor's expected score at the point, by contracting its table with one variable at a time."""
        builder, shared = self._builder, group.tables.shape[0] == 1
        tables = group.tables if shared else builder.gather(group.tables, [build.per_row(group.which)])
        for axis in reversed(range(len(group.shape))):
            size, rest = group.shape[axis], math.prod(group.shape[:axis])
            beliefs = self.probability(group.scopes[:, axis, None], np.arange(size))
            tables = builder.matmul(build.reshape(tables, (rest, size)), build.reshape(beliefs, (size, 1)))
        return build.reshape(tables, ())

    # Conversions between a point and an array of [states]

    def slopes(self, scores: Array) -> tuple[Array, Array | None]:
        """Return the slopes and intercepts (None for 0) for which E[scores] = slopes · point + Σ intercepts."""
        return scores, None

    def score_gradient(self, slopes_grad: Array, intercepts_grad: Array | float) -> Array:
        """Return the gradient by the scores, as [states], from those by the two results of `slopes`."""
        return slopes_grad

    def probabilities(self, point: Array) -> Array:
        """Return the probability of every state, as [states]."""
        return point

    def corner(self, states: Array, real: Array | slice = slice(0)) -> Array:
        """Return the point of an assignment. The variables numbered in `real` lie between their two ends."""
        chosen, shares, point = states.copy(), np.ones(len(states)), np.zeros(self.length)
        chosen[real], shares[real] = 1, states[real] / REAL_STEPS
        point[self.state_at[:-1]] = 1 - shares
        point[self.state_at[:-1] + chosen] = shares
        return point

    # Steps. Each `…_gradient` sends a gradient back through the function of that name

    def softmax(self, logits: Array) -> Array:
        """Return the point with these logits."""
        weights = np.exp(logits - self._per_variable(np.maximum, logits))
        return weights / self._per_variable(np.add, weights)

    def softmax_gradient(self, point: Array, gradient: Array) -> Array:
        return point * (gradient - self._per_variable(np.add, point * gradient))

    def logits(self, point: Array) -> Array:
        """Return the logits of a point, with probabilities floored at 1e-12."""
        return np.log(np.maximum(point, 1e-12))

    def logits_gradient(self, point: Array, gradient: Array) -> Array:
        return np.where(point > 1e-12, gradient / np.maximum(point, 1e-12), 0.0)

    def project(self, position: Array) -> Array:
        """Return the Euclidean projection onto the simplices (Held, Wolfe and Crowder 1974)."""
        # An entry 1 below the largest projects to 0 anyway, and clipping it keeps the running sums accurate.
        position = np.maximum(position - self._per_variable(np.maximum, position), -1.0)
        variable, rank = ragged_arange(self.sizes)
        totals = np.cumsum(ordered := position[np.lexsort((-position, variable))])
        totals -= (totals - ordered)[self.state_at[:-1]][variable]
        return np.maximum(position - self._per_variable(np.maximum, (totals - 1) / (rank + 1)), 0.0)

    def project_gradient(self, point: Array, gradient: Array) -> Array:
        inside = (point > 0).astype(float)
        return inside * (gradient - self._per_variable(np.add, inside * gradient) / self._per_variable(np.add, inside))

    def gaps(self, point: Array, gradient: Array) -> Array:
        """Return for each entry its variable's Frank-Wolfe gap: the first-order gain from its best corner."""
        return self._per_variable(np.maximum, gradient) - self._per_variable(np.add, point * gradient)

    # Conversions between a point and an array of [examples]

    def totals(self, values: Array) -> Array:
        """Return the sum of each example's entries."""
        filled, totals = self._lengths > 0, np.zeros(len(self._lengths))
        kind = np.result_type(values, np.float32)
        totals[filled] = np.add.reduceat(values, self.example_at[:-1][filled], dtype=kind) if self.length else 0.0
        return totals

    def spread(self, values: Array, like: Array | None = None) -> Array:
        """Return each example's value repeated for its entries, with the dtype and device of `like`."""
        return np.repeat(values if like is None else beside(values.astype(like.dtype), like), self._lengths)


class Box(Simplices):
    """The unit cube, for variables that all have two states: an entry is the probability of the second."""

    def _first_entries(self, variables: Array) -> Array:
        return variables

    def mean(self, variables: Array, values: Array) -> ex.Expr:
        low, high = values.astype(float)
        return self._between(variables, np.full([1] * variables.ndim, low), np.full([1] * variables.ndim, high))

    def probability(self, variables: Array, states: Array) -> ex.Expr:
        states = states.reshape((1,) * (variables.ndim - states.ndim) + states.shape)
        return self._between(variables, 1.0 - states, 0.0 + states)

    def _between(self, variables: Array, low: Array, high: Array) -> ex.Expr:
        """Return low + (high − low) × the point's entries for `variables`."""
        second, apply = self._builder.gather(self._point, [build.per_row(variables)]), self._builder.apply
        if low.size == 1 and (low.item(), high.item()) == (0, 1):
            return second
        return apply("+", build.per_row(low), apply("*", build.per_row(high - low), second))

    def slopes(self, scores: Array) -> tuple[Array, Array | None]:
        return scores[1::2] - scores[::2], scores[::2]

    def score_gradient(self, slopes_grad: Array, intercepts_grad: Array | float) -> Array:
        return np.stack([intercepts_grad - slopes_grad, slopes_grad], axis=1).ravel()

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
    """Return a `Box` if every variable has two states, and otherwise `Simplices`."""
    return (Box if (sizes == 2).all() else Simplices)(sizes, example_at, builder)
