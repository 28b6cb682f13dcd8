"""One step of expectation maximisation (Dempster, Laird and Rubin 1977) on a Bayesian network."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from pgmlang.autodiff import build
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, log_normalised, offsets
from pgmlang.graph.structure import Structure
from pgmlang.language.program import Conditional, Program
from pgmlang.learning import stages
from pgmlang.learning.em.clustering import clustered
from pgmlang.learning.em.counts import ExpectedCounts, tables_in
from pgmlang.learning.em.densities import Densities, Normals, Poissons
from pgmlang.learning.em.points import Points
from pgmlang.learning.em.roles import Role, roles_of
from pgmlang.learning.em.tilting import Tilt, is_local
from pgmlang.learning.em.vectors import MultivariateNormals
from pgmlang.learning.objectives import smoothing
from pgmlang.learning.objectives.likelihood import LogPartition
from pgmlang.learning.objectives.objective import log_z_of_network
from pgmlang.learning.optim.monitor import Params
from pgmlang.learning.options import Likelihood, Training

_LEAST_COUNT = 1e-30  # in place of 0, so that the weights stay finite and a row with no counts is uniform
_POOLED = 0.01  # the number of values, spread over all the data, that each state has besides its cluster at the start
_MANY = 1000  # hidden variables. With more, restarts gained almost nothing over k-means on simulated HMMs
_KINDS: dict[str, type[Densities]] = {"normal": Normals, "mvnormal": MultivariateNormals, "poisson": Poissons}


def roles_for(program: Program, options: Training, backend: str) -> dict[str, Role] | None:
    """Return the roles of the parameters, or None if the model's text or the options already rule a closed form out."""
    if not isinstance(options, Likelihood) or options.optimizer or options.l1 or options.l2 or options.listed < 1:
        return None
    return roles_of(program) if backend != "cuda" and stages.optimiser_of(options) == "lbfgs" else None


class Network:
    """The loss and the update of a point, which `Points` lays out."""

    @classmethod
    def of(cls, program: Program, task: stages.Task, options: Training, params: Params) -> Network | None:
        """Return the network, or None if the stage or the model has no closed form."""
        if not (roles := roles_for(program, options, task.backend)):
            return None
        assert isinstance(options, Likelihood)
        data, read = stages.in_use(task.data, options), task.reads(options)[0]
        named = {term.span for term in program.terms if isinstance(term, Conditional) and term.density}
        learned = (p for p in data.potentials if isinstance(p.score, ex.Expr) and p.score.learned)
        if any(p.site and p.site.span in named and not (p.density and len(p.shape) < 2) for p in learned):
            return None
        wanted = set(roles if options.learn is None else options.learn) & roles.keys()
        if any(group.learned for group in data.special) or not wanted & read or not is_local(data):
            return None
        network = cls(replace(task, data=data), options, {name: params[name].shape for name in roles}, roles, wanted)
        is_plain = network._tilt is None or (network._tilt.is_exact and options.inference in ("auto", "exact"))
        return network if is_plain else None

    @classmethod
    def of_probs(cls, program: Program, task: stages.Task, options: Training, params: Params) -> Network | None:
        """Return the network of the `prob` lines alone. It cannot train the model, but it can find first weights."""
        probs = replace(program, terms=[term for term in program.terms if isinstance(term, Conditional)])
        potentials, special = (
            tuple(part for part in parts if part.conditional or part.emission)
            for parts in (task.data.potentials, task.data.special)
        )
        data = replace(task.data, potentials=potentials, special=special, energies=())  # type: ignore[arg-type]
        return cls.of(probs, replace(task, data=data), options, params) if probs.terms else None

    def __init__(
        self,
        task: stages.Task,
        options: Likelihood,
        shapes: Mapping[str, tuple[int, ...]],
        roles: Mapping[str, Role],
        wanted: set[str],
    ) -> None:
        data, builder, self._points = task.data, build.Builder(task.budget), Points(shapes, roles)
        self._data, self._roles, self._wanted = data, roles, wanted
        self.factors = sum(len(potential.scopes) for potential in data.potentials)
        task.budget.require(50.0 * self.factors + 32.0 * data.variables.state_at[-1], "expectation maximisation")
        self.needs_restarts = False  # whether its first weights may well lead to a poor optimum
        tables = [shapes[name] for name in roles if roles[name] == "table"]
        self._widths = np.repeat([0, *(shape[-1] for shape in tables)], [0, *(math.prod(s[:-1]) for s in tables)])
        self._row_at = offsets(self._widths)
        self._tables = slice(int(self._row_at[-1]))

        def prepare(inference: str, structure: Structure) -> LogPartition:
            return LogPartition(structure, inference, options, task.budget, task.seed, "cpu")

        named = defaultdict(list)
        for potential in (potential for potential in data.potentials if potential.density):
            named[potential.density.name].append(potential)  # type: ignore[union-attr]
        # A factor with no variables cancels.
        tabled = (p for p in data.potentials if not p.density and (p.shape or p.conditional or p.emission))
        groups = tables_in(data := replace(data, potentials=tuple(tabled)), self._points, builder)
        self._log_z = log_z_of_network(data)
        self._tilt = (
            Tilt(data, groups, self._row_at, builder, partial(prepare, "auto")) if self._log_z is None else None
        )
        self._graph = ExpectedCounts(data, groups, self._tables.stop, builder, partial(prepare, options.inference))
        self.engine, self._state_at = self._graph.engine, self._graph.state_at
        self._densities = [_KINDS[name](lines, self._points, self._state_at, builder) for name, lines in named.items()]
        self._free, self._units = self._points.marked(wanted), np.ones(self._points.length)
        self._added = smoothing.count_of(options) * self._points.marked(smoothing.smoothed(wanted))[self._tables]

    @property
    def floored(self) -> bool:
        """Whether the last step left a spread on its floor."""
        return any(densities.floored for densities in self._densities)

    def point(self, params: Params) -> Array:
        """Return the point that stands for these weights."""
        return self._normalised(self._points.of(params))

    def _normalised(self, point: Array) -> Array:
        if self._tables.stop:
            point[self._tables] = log_normalised(point[self._tables], self._row_at)[0]
        return point

    def params(self, point: Array, others: Params) -> dict[str, Array]:
        """Return the weights that the point stands for, with those that are not learned taken from `others`."""
        return {**others, **self._points.params(point, self._wanted)}

    @np.errstate(all="ignore")
    def step(self, point: Array) -> tuple[float, Array]:
        """Return the objective at a point, and the point that maximises the expected log-likelihood from there."""
        logs, free = point[self._tables], self._free[self._tables]
        log_z = self._tilt.at(logs)[0] if self._tilt else self._log_z
        marginals = self._graph.marginals(logs, lambda unary: sum(d.add_scores(point, unary) for d in self._densities))
        if not marginals or log_z is None or log_z == math.inf:
            return math.inf, point
        updated = point.copy()
        for densities in self._densities:
            densities.update(updated, marginals.unary, self._free, self._units)
        if len(logs):
            counts = self._graph.counts(marginals) + self._added + _LEAST_COUNT
            if self._tilt:
                updated[self._tables] = self._tilt.improved(logs, counts, free)
            else:
                counts /= np.add.reduceat(counts, self._row_at[:-1]).repeat(self._widths)
                np.log(counts, out=updated[self._tables], where=free)
        return log_z - marginals.constant - float(self._added @ logs), updated

    @np.errstate(all="ignore")
    def extrapolated(self, points: list[Array], longest: float) -> Array:
        """Return a guess at where the steps through three points lead, by SQUAREM (Varadhan and Roland 2008).

        Tables move as the roots of their probabilities, in which one that falls to zero has a limit.
        """
        path, tables = np.array(points), self._tables
        path[:, tables] = np.exp(path[:, tables] / 2)
        velocity, bend = path[1] - path[0], path[2] - 2 * path[1] + path[0]
        speed, turn = (np.linalg.norm((change / self._units)[self._free]) for change in (velocity, bend))
        length = max(speed / turn if speed < longest * turn else longest, 1.0)
        guess = path[0] + 2 * length * velocity + length**2 * bend
        guess[tables] = np.log(guess[tables] ** 2 + _LEAST_COUNT)
        guess = np.where(self._free, self._normalised(guess), points[0])
        for densities in self._densities:
            densities.raise_to_floors(guess, self._free)
        return guess

    def on_the_data(self, params: Params, unset: set[str], hidden: Collection[str], seed: int) -> Params:
        """Return the weights with the densities that are `unset` fitted to the labels, or for the `hidden` variables
        to clusters of their children's values."""
        written = {self._roles[name] for name in self._wanted - unset}
        unset = {name for name in unset & self._wanted if self._roles[name] != "table"}
        is_well_placed = bool(self._densities and unset) and (self._state_at >= 0).sum() > _MANY
        self.needs_restarts = bool(hidden) and written <= {"sd", "log_sd", "cov"} and not is_well_placed
        if not (self._densities and unset):
            return params
        point = self._placed(self.point(params), self._points.marked(unset), np.random.default_rng(seed), rough=False)
        return {**params, **self._points.params(point, unset)}

    def drawn(self, point: Array, random: np.random.Generator) -> Array:
        """Return another place to start from: random tables, and densities on rough clusters."""
        point, free = point.copy(), self._free.copy()
        np.copyto(point[self._tables], random.normal(size=self._tables.stop), where=free[self._tables])
        free[self._tables] = False
        return self._placed(self._normalised(point), free, random, rough=True) if self._densities else point

    @np.errstate(all="ignore")
    def _placed(self, point: Array, free: Array, random: np.random.Generator, rough: bool) -> Array:
        states, variables = int(self.engine.structure.state_at[-1]), self._data.variables
        marginals = np.full(states, _POOLED / max(states, 1))
        lines = [line for densities in self._densities for line in densities.lines]
        for numbers in map(variables.numbers, variables.declared):
            if len(numbers) and (starts := self._state_at[numbers]).min() >= 0:
                marginals[clustered(lines, self._free, starts, int(variables.sizes[numbers].min()), random, rough)] = 1
        point = np.where(free, 0.0, point)
        for densities in self._densities:
            densities.reset(point, free)
            for _ in range(2):  # moments are taken about the old means, so only the second spreads are accurate
                densities.update(point, marginals, free, self._units)
        return point
