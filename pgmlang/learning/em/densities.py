"""The normal and Poisson distributions of a network: their scores, and the weights that best suit some marginals."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from pgmlang.autodiff import build
from pgmlang.factors.table.expressions import tables_of
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, distinct_rows
from pgmlang.graph.problem import Potential
from pgmlang.kernels.graphs.observations import Observations, add_moments, add_quadratics, fit_normals
from pgmlang.kernels.simd.rows import for_width
from pgmlang.language import variance_floors
from pgmlang.language.ground.densities import log_factorials
from pgmlang.learning.em.points import Points

UNUSED = 1e-200  # a distribution that explains fewer values than this is left as it is
LOG_ROOT_TAU = math.log(2 * math.pi) / 2
_LEAST_RATE = 1e-30  # in place of 0, so that the weights stay finite


class Line(NamedTuple):
    """The values of one `prob`, and where in a point the operands of each row and state start, [rows, states]."""

    seen: Observations
    mean_at: Array
    spread_at: Array  # for a Poisson distribution, its mean again
    present: Array  # [rows, entries of a value]: a row of vectors has one pattern of gaps, in which the values are 0


class Densities(ABC):
    """The lines of a network that have one named distribution. Each has at most one variable as a parent.

    `state_at` has, for each variable, what `Observations.state_at` has for its children.
    """

    logged: ClassVar[tuple[bool, ...]]  # which operands a point holds as logs
    floored = False  # whether the last update left a spread on its floor

    def __init__(
        self, potentials: Sequence[Potential], points: Points, state_at: Array, builder: build.Builder
    ) -> None:
        self.lines = [self._line(potential, points, state_at, builder) for potential in potentials]
        self._mean_at = np.concatenate([line.mean_at for line in self.lines], axis=None)
        self._spread_at = np.concatenate([line.spread_at for line in self.lines], axis=None)

    def _line(self, potential: Potential, points: Points, state_at: Array, builder: build.Builder) -> Line:
        assert potential.density is not None
        (child, *operands), count, starts = potential.density.operands, len(potential.scopes), []
        assert isinstance(child, ex.Const)
        for operand, logged in zip(operands, self.logged, strict=True):
            at = points.positions(build.stacked(tables_of(replace(potential, score=operand), builder), count), logged)
            starts.append(at.reshape(len(at), math.prod(potential.shape), -1)[..., 0])
        values = np.full((count, *child.shape), child.value, float)
        present = ~np.isnan(values) if child.shape else np.ones((1, 1), bool)
        tables = np.broadcast_arrays(starts[0], starts[-1], present[:, :1])[:2]
        varying = [column for table in (*starts, present) if len(table) > 1 for column in table.T]
        one_of, row = distinct_rows(varying, len(tables[0]))
        parents = state_at[potential.scopes[:, 0]] if potential.shape else np.full(count, -1)
        seen = Observations(np.nan_to_num(values) if child.shape else values, np.full(count, row), parents)
        return Line(seen, tables[0][one_of], tables[1][one_of], present[one_of % len(present)])

    @abstractmethod
    def add_scores(self, point: Array, unary: Array) -> float:
        """Add the log-densities to the unary scores of unlabelled parents, and return the sum of the others."""

    @abstractmethod
    def update(self, point: Array, marginals: Array, free: Array, units: Array) -> None:
        """Give the point the best `free` means for these `marginals`, and then the best spreads.

        `units` gets the scale on which to measure a change of each weight, where that is not 1.
        """

    def reset(self, point: Array, free: Array) -> None:  # noqa: B027 (zeros will do for most)
        """Make the `free` weights, which are zeros, a valid place to update from."""

    def raise_to_floors(self, point: Array, free: Array) -> None:  # noqa: B027 (not all have spreads)
        """Raise the `free` spreads to their floors. A floor is found when it may matter."""

    def _moments(self, means: Array, marginals: Array) -> Array:
        """Return Σ p(state)·(value − mean)ⁿ for n = 0, 1, 2, as [rows and states of all lines, 3]."""
        parts = []
        for seen, mean_at, _, _ in self.lines:
            parts.append(moments := np.zeros((*mean_at.shape, 3)))
            states = mean_at.shape[1]
            for_width(add_moments, states, 6 * len(seen.values) * states)(seen, means[mean_at], marginals, moments)
        return np.concatenate(parts, axis=None).reshape(-1, 3)


def _add_quadratics(line: Line, terms: Sequence[Array], unary: Array) -> float:
    states = line.mean_at.shape[1]
    return for_width(add_quadratics, states, 6 * len(line.seen.values) * states)(line.seen, np.array(terms), unary)


class Poissons(Densities):
    logged = (True,)

    @cached_property
    def _log_factorials(self) -> float:
        return sum(float(log_factorials(line.seen.values).sum()) for line in self.lines)

    def add_scores(self, point: Array, unary: Array) -> float:
        total = -self._log_factorials
        for line in self.lines:
            log_rates, zeros = point[line.mean_at], np.zeros(line.mean_at.shape)
            total += _add_quadratics(line, [zeros, -np.exp(log_rates), log_rates, zeros], unary)
        return total

    def update(self, point: Array, marginals: Array, free: Array, units: Array) -> None:
        moments = self._moments(np.zeros(len(point)), marginals).T[:2]
        counts, sums = (np.bincount(self._mean_at, moment, len(point)) for moment in moments)
        moved = free & (counts > UNUSED)
        rates = sums[moved] / counts[moved] + _LEAST_RATE
        point[moved], units[moved] = np.log(rates), rates**-0.5


class Normals(Densities):
    logged = (False, True)

    def add_scores(self, point: Array, unary: Array) -> float:
        total = 0.0
        for line in self.lines:
            means, logs = point[line.mean_at], -point[line.spread_at]
            terms = [means, logs - LOG_ROOT_TAU, np.zeros(means.shape), np.exp(2 * logs) / -2]
            total += _add_quadratics(line, terms, unary)
        return total

    def update(self, point: Array, marginals: Array, free: Array, units: Array) -> None:
        moments, fit = self._moments(point, marginals), fit_normals.sized(10 * (len(point) + len(self._mean_at)))
        fit(point, self._mean_at, self._spread_at, moments, free, UNUSED, units, np.zeros((4, len(point))))
        self.raise_to_floors(point, free)

    @cached_property
    def _floors(self) -> dict[int, float]:
        return {}

    @cached_property
    def _far_above_floors(self) -> float:
        peak = max(float(np.abs(line.seen.values).max(initial=1.0)) for line in self.lines)
        return math.log(2 * peak * variance_floors.SHARE)

    def raise_to_floors(self, point: Array, free: Array) -> None:
        self.floored, low = False, self._spread_at[point[self._spread_at] < self._far_above_floors]
        for at in set(low[free[low]].tolist()) if len(low) else ():
            if at not in self._floors:
                covered = [line.seen.values[(line.spread_at == at).any(axis=1)[line.seen.row]] for line in self.lines]
                self._floors[at] = math.log(variance_floors.floor_of(np.concatenate(covered)))
            if point[at] <= self._floors[at]:
                point[at], self.floored = self._floors[at], True
