"""Mean field for what a dense CRF's kernels leave: tables that join variables, and variables in no dense term."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.autodiff import build
from pgmlang.autodiff.reverse_mode import Tape
from pgmlang.factors.table.learned import Group
from pgmlang.graph.arrays import Array, offsets, ranges
from pgmlang.inference.relaxed.spaces import FORBIDDEN, POINT, Simplices
from pgmlang.kernels.lattice.mean_field import MeanField, Measured


class SparseTerms:
    """The `couplings`, on a point of just their variables and those outside the `dense` ones, [examples, points].

    As in the kernels, a variable's logits are its unary scores plus a *shift*, which tends to the couplings' field.
    """

    def __init__(
        self, couplings: Sequence[Group], sizes: Array, example_at: Array, dense: Array, builder: build.Builder
    ) -> None:
        point_of = np.full(len(sizes), -1)
        point_of[dense.ravel()] = np.arange(dense.size)
        chosen = point_of < 0
        for group in couplings:
            chosen[group.scopes] = True
        number, points = offsets(chosen), point_of[chosen]
        self._space = space = Simplices(sizes[chosen], number[example_at], builder)
        self._tape = Tape([space.expectation(replace(group, scopes=number[group.scopes])) for group in couplings])
        self._examples = [np.searchsorted(example_at, group.scopes[:, 0], "right") - 1 for group in couplings]
        self._points, self._outside = points[points >= 0], np.repeat(points < 0, space.sizes)
        self._states = ranges(offsets(sizes)[:-1][chosen], space.sizes)

    def start(self, scores: Array, params: Mapping[str, Array], seed: int | None) -> None:
        """Begin a run, with these unary `scores` of all the states."""
        self._unary, self._params, self._seed = scores[self._states], params, seed
        self._shift, self._previous = np.zeros(len(self._states)), np.empty(0)

    def step(self, field: MeanField, rates: Array) -> Measured:
        """Take a step on all the variables, and return `field.step` with what these terms add to it."""
        space, outside, shift = self._space, self._outside, self._shift
        point = space.softmax(self._unary + shift)
        point[~outside] = (inside := field.beliefs_at(self._points)).ravel()
        values = space.totals(point * np.where(outside, self._unary - np.log(np.maximum(point, 1e-300)), -shift))
        expected = self._tape.forward({**self._params, POINT: point}, self._seed)
        for scores, examples in zip(expected, self._examples, strict=True):
            np.add.at(values, examples, scores)
        slopes = self._tape.backward([np.ones(len(examples)) for examples in self._examples], {POINT})
        gradient = slopes.get(POINT, 0.0) - shift
        self._shift = shift + (move := space.spread(rates) * gradient)
        field.add_to_unary(self._points, move[~outside].reshape(inside.shape))
        gaps, progress, dense_values = field.step(rates)
        possible = np.where(self._unary > FORBIDDEN / 2, gradient, gradient.min(initial=0.0))
        np.maximum.at(gaps, space.spread(np.arange(len(rates))), space.gaps(point, possible))
        progress += space.totals(gradient * (point - self._previous)) if len(self._previous) else 0.0
        self._previous = point
        return Measured(gaps, progress, dense_values + values)

    def finish(self, probabilities: Array) -> None:
        """Write the beliefs of the variables outside the dense terms among those of all the states."""
        probabilities[self._states[self._outside]] = self._space.softmax(self._unary + self._shift)[self._outside]
