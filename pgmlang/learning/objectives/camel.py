"""CAMEL: constrained approximate maximum entropy learning (Ganapathi, Vickrey, Duchi and Koller 2008), and piecewise.

In place of log Z stands the dual of maximising an approximate entropy over pseudo-marginals π that agree:

    log Z of a forest with the unaries (s_i + g_i − Σ_c δ_ci)  +  Σ_c ρ_c·lse((s_c + Σ_i δ_ci) / ρ_c)

Here c runs over the factors off the forest, and the multipliers δ enforce agreement. It is convex, and needs no inner
inference. The Bethe, convex and cautious entropies subtract Σ_c ρ_c·H(π_i), which the concave-convex procedure
replaces by its tangent, g_i = Σ_c ρ_c·log π_i, in rounds. The simple entropy has no forest and g = 0; piecewise also
has δ = 0.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, distinct_rows, ranges
from pgmlang.graph.flat import some_factors
from pgmlang.graph.structure import Scores, Structure
from pgmlang.inference.batch import BatchSolver, pair_forest
from pgmlang.inference.isolated import Isolated
from pgmlang.inference.solver import EXPECTATIONS, Task
from pgmlang.inference.variational.special_messages import senders
from pgmlang.kernels import beside
from pgmlang.kernels.bp.local_beliefs import Local
from pgmlang.kernels.graphs.spanning_forest import forest_shares
from pgmlang.learning.objectives.normaliser import Normaliser

_SMOOTHING = 0.1  # of the labels, which are the first π
_TINY = 1e-12  # the least that a pseudo-marginal counts as, in a log
_FLAT = 0.02  # the least curvature along a multiplier: a belief that is near 0 now may not stay so
_EXTRAPOLATION = 0.8  # of the tangent; it is stable below 1
_PLAIN_ROUNDS = 2  # at first, in which the weights move too far for that


class Camel(Normaliser):
    """CAMEL's dual in place of log Z. `entropy` is cautious, convex, bethe or simple; or None for piecewise."""

    def __init__(self, structure: Structure, entropy: str | None, labels: Array, budget: Budget) -> None:
        flat, reweighted = structure.skeleton, entropy in ("cautious", "convex")
        concave = reweighted or entropy == "bethe"
        shares = forest_shares(flat, entropy == "cautious") if reweighted else np.ones(len(flat.table_at))
        kept = pair_forest(flat) & (shares == 1) & concave
        off = np.flatnonzero(~kept)
        if reweighted:  # so that `Local` can reuse its exponentials
            off = off[np.lexsort((shares[off], structure.table_of[off]))]
        others, forest, special = (
            some_factors(flat, off),
            replace(structure.with_only(kept), special=()),
            structure.special,
        )
        if concave and special:  # an isolated factor is a forest by itself. Any other has ρ = 1
            isolated = Isolated(structure, False, budget)
            forest, special = replace(forest, special=(*isolated.groups, *isolated.counts)), isolated.rest.special
        self._structure, self._special = structure, senders(special)
        self._forest, self._local = (
            BatchSolver(Task(EXPECTATIONS, forest, None, budget), "exact"),
            Local(others, shares[off]),
        )
        exact = kept.all() and not special
        self.inference = "exact" if exact else "trw" if reweighted else "bp"
        # A *site* is a state of a variable that some factor off the forest reads.
        places = [ranges(flat.state_at[others.scope], flat.sizes[others.scope])]
        places += [group.places(flat.state_at) for group in self._special]
        states, self._ends = np.concatenate(places), np.cumsum([len(part) for part in places]).tolist()
        one_of, self._site = distinct_rows([states], len(states))
        self._sites, self.multipliers = states[one_of], len(states) if entropy else 0
        self._share = np.ones(len(states))
        self._share[: self._ends[0]] = np.repeat(shares[off], np.diff(self._local.edge_at[others.scope_at]))
        self._degree = np.bincount(self._site, self._share, len(self._sites))
        self._tangent = np.zeros(len(self._sites))  # log π, as g has it
        self.has_rounds = concave and not exact
        self._variable = variable = np.searchsorted(flat.state_at, self._sites, "right") - 1
        self._extrapolates = bool((labels >= 0).all())  # missing labels are a target that moves in each round
        if concave:
            observed = self._sites == flat.state_at[variable] + labels[variable]
            smoothing = np.where(labels[variable] < 0, 1.0, _SMOOTHING)
            self._tangent = np.log((1 - smoothing) * observed + smoothing / flat.sizes[variable])
        self._origin = self._share * self._tangent[self._site]  # δ is this plus the optimiser's multipliers
        self._beliefs, self._factor_beliefs = np.zeros(len(self._sites)), np.zeros(len(states))
        self._rounds = 1

    def __call__(self, scores: Scores, multipliers: Array) -> tuple[Scores, Array]:
        structure = self._structure
        if not len(self._site):
            return self._forest.solve(scores).marginals or scores._replace(constant=-np.inf), multipliers
        unary = scores.unary
        self._share, self._degree, self._tangent, self._origin = (
            beside(array, unary) for array in (self._share, self._degree, self._tangent, self._origin)
        )
        added = self._origin
        if self.multipliers:
            unary, added = unary.copy(), added + multipliers
            unary[self._sites] += self._degree * self._tangent - np.bincount(self._site, added)
        if not (forest := self._forest.solve(scores._replace(unary=unary)).marginals):
            return scores._replace(constant=-np.inf), multipliers
        to_tables = added[: self._ends[0]]
        value, self._factor_beliefs, tables = self._local.normalise(scores.tables, structure.shared, to_tables)
        for group, start, stop in zip(self._special, self._ends, self._ends[1:], strict=False):
            beliefs, log_z, gradients = group.with_scores(scores.special).expectations(added[start:stop])
            group.add_gradients(gradients, forest.special)
            value, self._factor_beliefs = value + float(log_z.sum()), np.append(self._factor_beliefs, beliefs)
        tables += forest.tables
        self._beliefs = forest.unary[self._sites]
        disagreement = self._factor_beliefs - self._beliefs[self._site] if self.multipliers else multipliers
        return Scores(forest.unary, tables, forest.special, forest.constant + value), disagreement

    def curvature(self) -> Array:
        if not self.multipliers:
            return np.empty(0)
        variables, factors = self._beliefs[self._site], self._factor_beliefs
        return variables * (1 - variables) + factors * (1 - factors) / self._share + _FLAT

    def agree(self, multipliers: Array) -> None:
        """Move each variable and its factors halfway to the geometric mean of their beliefs."""
        self._extrapolates = False  # these steps leave a round far from its minimum
        variables, factors = np.log(self._beliefs + _TINY), np.log(self._factor_beliefs + _TINY)
        mean = (variables + np.bincount(self._site, self._share * factors)) / (1 + self._degree)
        multipliers += 0.5 * self._share * (mean[self._site] - factors)

    def next_round(self) -> None:
        """Take the tangent at the mean of each variable's and its factors' beliefs, in which errors of δ cancel.

        A round leaves about d / (1 + d) of the tangent's error, where d = Σ ρ, so the tangent goes further by part of
        that. δ then shares the change in g out evenly, so that beliefs that agreed still do.
        """
        if not self.has_rounds:
            return
        lag = self._degree / (1 + self._degree)
        beliefs = (self._beliefs + np.bincount(self._site, self._share * self._factor_beliefs)) / (1 + self._degree)
        tangent = np.log(np.maximum(beliefs, _TINY))
        if self._extrapolates and self._rounds > _PLAIN_ROUNDS:
            tangent += _EXTRAPOLATION * lag * np.clip(tangent - self._tangent, -1.0, 1.0)
            tangent -= np.log(np.bincount(self._variable, np.exp(tangent))[self._variable])
        self._origin = self._origin + self._share * (lag * (tangent - self._tangent))[self._site]
        self._tangent, self._rounds = tangent, self._rounds + 1

    def state(self) -> list[Array]:
        return [self._tangent, self._origin] if self.has_rounds else [self._tangent]

    def report(self) -> dict[str, object]:
        gap = np.abs(self._factor_beliefs - self._beliefs[self._site]).max(initial=0.0)
        return {"rounds": self._rounds, "disagreement": float(gap)} if self.multipliers else {"rounds": 1}
