"""The step of the tables in a Bayesian network that also has factors or constraints without parameters.

Those *tilt* the network, so its log Z is no longer 0. It is the log Z of the factors with their variables' ancestors,
since the rest still sums to 1. The tables then have no closed form, and take a step of iterative scaling that is halved
until it gains: generalised EM (Dempster, Laird and Rubin 1977). Where most of the network is tilted, such steps are
short, and L-BFGS is quicker.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pgmlang.autodiff import build
from pgmlang.factors.table.learned import Group
from pgmlang.graph.arrays import Array, log_normalised, offsets
from pgmlang.graph.problem import Grounded, Potential
from pgmlang.graph.special import SpecialGroup
from pgmlang.graph.structure import Structure
from pgmlang.kernels.graphs.adjacency import Adjacency, breadth_first
from pgmlang.learning.em.counts import ExpectedCounts
from pgmlang.learning.objectives.likelihood import LogPartition
from pgmlang.learning.objectives.objective import log_z_of_network

_MOST_TILTED = 0.25  # of the variables
_HALVINGS = 20
_INERTIA = 1e-9  # of a row's counts; it holds still an entry that the constraints never let occur
_ROUNDING = 1e-14  # of the expected log-likelihood, relative to it


def _ancestors(data: Grounded) -> tuple[Array, Array]:
    """Return a mark on the variables of the tilting factors and their ancestors, and one on those with a `prob`."""
    lines: list[tuple[Potential | SpecialGroup, Array, Array]] = [(g, g.scope, g.arities) for g in data.special]
    lines += [(p, p.scopes.ravel(), np.full(len(p.scopes), len(p.shape))) for p in data.potentials if p.shape]
    families, roots = [(np.empty(0, np.int32), np.empty(0, np.int64))], [np.empty(0, np.int64)]
    for line, scope, arities in lines:
        if line.conditional and not line.emission:
            families.append((scope, arities))
        elif not line.emission:
            roots.append(scope)
    scope, arities = (np.concatenate(parts) for parts in zip(*families, strict=True))
    sizes, scope_at = data.variables.sizes, offsets(arities)
    # A variable is linked only to the factor whose child it is, so the search runs against the arrows.
    own = (scope_at[1:] - 1).astype(np.int32)
    has_prob = np.bincount(scope[own], minlength=len(sizes))
    factor = np.repeat(np.arange(len(arities), dtype=np.int32), arities)
    links = Adjacency(offsets(has_prob), own[np.argsort(scope[own])], factor)
    flat = Structure(sizes, offsets(sizes), np.empty(0)).skeleton._replace(scope_at=scope_at, scope=scope)
    reached = np.zeros(len(sizes), bool)
    reached[breadth_first(flat, links, np.concatenate(roots))] = True
    return reached, has_prob > 0


def is_local(data: Grounded) -> bool:
    """Return whether so little of the network is tilted, if any, that expectation maximisation suits it."""
    return log_z_of_network(data) is not None or bool(_ancestors(data)[0].mean() <= _MOST_TILTED)


class Tilt:
    """`groups` are those of `counts.tables_in`, and the rows of all the tables start at `row_at`."""

    def __init__(
        self,
        data: Grounded,
        groups: list[tuple[Group, bool]],
        row_at: Array,
        builder: build.Builder,
        prepare: Callable[[Structure], LogPartition],
    ) -> None:
        (reached, has_prob), self._row_at = _ancestors(data), row_at
        lines = (pair for pair, p in zip(groups, data.potentials, strict=True) if p.shape and not p.emission)
        taken = ((group.take(np.flatnonzero(reached[group.scopes[:, -1]])), learned) for group, learned in lines)
        special = (g.take(np.flatnonzero(reached[g.scope[g.scope_at[1:] - 1]])) for g in data.special if not g.emission)
        part = replace(data, labels=np.where(reached, -1, 0), special=tuple(g for g in special if g.count))
        kept = [(group, learned) for group, learned in taken if len(group.scopes)]
        self._graph = ExpectedCounts(part, kept, int(row_at[-1]), builder, prepare)
        self._orphans = float(np.log(data.variables.sizes[~reached & ~has_prob]).sum())
        self.is_exact = self._graph.engine.inference == "exact"
        self._last: tuple[Array, float, Array] | None = None

    def at(self, logs: Array) -> tuple[float, Array]:
        """Return log Z with these tables, and the counts that they expect in the tilted part."""
        if self._last is None or not np.array_equal(self._last[0], logs):
            if not (marginals := self._graph.marginals(logs)):
                return math.inf, logs
            counts = self._graph.counts(marginals) if len(logs) else logs
            self._last = logs.copy(), marginals.constant + self._orphans, counts
        return self._last[1:]

    def improved(self, logs: Array, counts: Array, free: Array) -> Array:
        """Return tables under which these counts are likelier. Only the `free` entries change."""
        (log_z, expected), starts, widths = self.at(logs), self._row_at[:-1], np.diff(self._row_at)
        # At the optimum, a row's counts less the expected ones are proportional to the row.
        found, due = (np.add.reduceat(some, starts).repeat(widths) * np.exp(logs) for some in (counts, expected))
        level = np.maximum(found, due) * (1 + _INERTIA) + 1e-300
        step = np.log(counts + (level - found)) - np.log(expected + (level - due))
        least = (value := counts @ logs - log_z) - _ROUNDING * abs(value)
        for _ in range(_HALVINGS):
            trial = np.where(free, log_normalised(logs + step, self._row_at)[0], logs)
            if counts @ trial - self.at(trial)[0] >= least:
                return trial
            step /= 2
        return logs
