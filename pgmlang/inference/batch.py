"""Inference on a batch of examples, for training and prediction.

Each example gets the cheapest solver that suits it. Isolated special factors and forests of pairs are solved exactly,
all at once, whatever the method. The other examples are cut into parts, and the method's engine prepares each part.
If those are mostly trees too, it gets only their cores: see `exact.branches`. Those whose loops all pass through one
variable need no engine: see `exact.cutset`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from pgmlang.base.errors import Error, Infeasible, TooLarge
from pgmlang.factors.potentials import classified
from pgmlang.graph.arrays import Array, offsets, sorted_set
from pgmlang.graph.flat import Flat
from pgmlang.graph.structure import Part, Scores, Structure
from pgmlang.graph.variables import Variables
from pgmlang.inference import registry
from pgmlang.inference.exact import cutset
from pgmlang.inference.exact.branches import Branches, core_of
from pgmlang.inference.exact.engine import MOST_ENTRIES
from pgmlang.inference.exact.forest import PairForest
from pgmlang.inference.isolated import ImpossibleFactor, Isolated
from pgmlang.inference.query import Query
from pgmlang.inference.solver import EXPECTATIONS, Solution, Solver, Task
from pgmlang.kernels import devices, on_device
from pgmlang.kernels.graphs.softmax import softmax
from pgmlang.kernels.graphs.spanning_forest import spanning
from pgmlang.kernels.runtime import parallel

_PART = 1000  # variables and factors, so that Python's share of the work on a part is small
_PART_PER_GROUP = 200  # since that share grows with the groups of factors
_FEWEST_CUT = 5  # variables of an example; with fewer, a junction tree is as quick as conditioning
_FEWEST_SPARED, _SHARE_SPARED = 500, 0.4  # of the variables

Place = Callable[[int], str | None]  # names an example in an error


def pair_forest(flat: Flat) -> Array:
    """Which factors are in a spanning forest of pairs. It prefers near neighbours, so a skip chain gives its chain."""
    pairs = np.flatnonzero(np.diff(flat.scope_at) == 2)
    distance = np.abs(flat.scope[flat.scope_at[pairs]] - flat.scope[flat.scope_at[pairs] + 1])
    return spanning(flat, pairs[np.argsort(distance, kind="stable")])


class BatchSolver(Solver):
    """For `infer` and `map`, an example with no possible assignment is an error, which `place` locates.

    `name_of` gives the name of a variable in errors.
    """

    def __init__(
        self, task: Task, method: str, place: Place = lambda _: None, name_of: Callable[[int], str] | None = None
    ) -> None:
        self._name_of = name_of
        self._task, self._method, self._place, structure = task, method, place, task.structure
        self._isolated: Isolated | None = None
        if structure.special and method != "enumerate":
            self._isolated = Isolated(structure, task.job == "map", task.budget)
            structure = self._isolated.rest
        self._structure, flat = structure, structure.skeleton
        example_of_factor = structure.example_of(flat.scope[flat.scope_at[:-1]])
        self._loopy = np.full(structure.example_count, method == "enumerate")
        self._loopy[example_of_factor[~pair_forest(flat)]] = True
        for group in structure.special:
            self._loopy[structure.example_of(group.scope[group.scope_at[:-1]])] = True
        self._all_loopy = bool(self._loopy.all())
        self._in_forest = np.flatnonzero(~self._loopy[example_of_factor])
        self._work = np.diff(structure.example_at) + np.bincount(example_of_factor, minlength=len(self._loopy))
        self._may_skip_engine = method in ("auto", "exact") and not task.apart  # by branches, or by conditioning
        self._branches = self._around_cores() if self._may_skip_engine else None
        self._solvers = [self._branches.solver] if self._branches else [solver for _, solver in self._parts]
        self.method = next((solver.method for solver in self._solvers if solver.method != "exact"), "exact")

    @cached_property
    def _parts(self) -> list[tuple[Part, Solver]]:
        loopy = np.flatnonzero(self._loopy)
        conditioned = self._conditioned(loopy) if self._may_skip_engine else []
        rest = np.setdiff1d(loopy, [part.examples for part, _ in conditioned])
        return conditioned + self._prepare(rest, self._method)

    def _conditioned(self, examples: Array) -> list[tuple[Part, Solver]]:
        """Return a part for the examples whose loops all pass through one variable, if they are worth one."""
        structure, counts = self._structure, np.diff(self._structure.example_at)
        examples = examples[(self._work[examples] < 3 * counts[examples]) & (counts[examples] >= _FEWEST_CUT)]
        if counts[examples].sum() < _FEWEST_SPARED:
            return []
        part = structure.part(examples)
        if ((cut := cutset.cut_variables(part.structure)) < 0).any():
            if counts[examples := examples[cut >= 0]].sum() < _FEWEST_SPARED:
                return []
            within = (cut - part.structure.example_at[:-1])[cut >= 0]
            part = structure.part(examples)
            cut = part.structure.example_at[:-1] + within
        if not self._task.budget.allows(cutset.bytes_needed(part.structure, cut)):
            return []
        task = replace(self._task, structure=part.structure)
        return [(part, cutset.Conditioned(task, cut, MOST_ENTRIES))]

    def _around_cores(self) -> Branches | None:
        """Return the branches, if they spare the engine enough variables to pay for a second pass over all."""
        structure, name_of = self._structure, self._name_of
        loopy = int(np.diff(structure.example_at)[self._loopy].sum())
        if loopy < _FEWEST_SPARED or any(group.weights is not None for group in structure.groups):
            return None
        core, tables = core_of(structure)
        if loopy - core.sum() < max(_FEWEST_SPARED, _SHARE_SPARED * len(core)):
            return None

        def prepare(core: Structure, numbers: Array) -> Solver:
            names = name_of and (lambda number: name_of(int(numbers[number])))
            return BatchSolver(
                replace(self._task, structure=core, whole=loopy / len(numbers)), self._method, self._place, names
            )

        return Branches(structure, core, tables, self._task.job, prepare)

    def _prepare(self, examples: Array, method: str) -> list[tuple[Part, Solver]]:
        """Small examples share a part. Where the engine prepares no solver, each example is a query of its own."""
        examples = examples[self._work[examples] > 0] if self._task.apart else examples
        work, task = offsets(self._work[examples]), self._task
        large = np.flatnonzero(np.diff(work) > (0 if task.apart or task.exact_first else _PART / 4))
        ends = np.searchsorted(work, np.arange(0, work[-1], max(_PART, _PART_PER_GROUP * len(self._structure.groups))))
        bounds = sorted_set(np.concatenate([[0, len(examples)], ends, large, large + 1])).tolist()
        engine = registry.ENGINES["exact" if task.exact_first else method]
        prepare, parts = engine.solvers.get(task.job), list[tuple[Part, Solver]]()
        for first, stop in pairwise(bounds):
            try:
                if prepare:
                    part = self._structure.part(examples[first:stop])
                    share = 1.0 if task.apart else len(part.variables) / max(len(self._structure.sizes), 1)
                    parts.append((part, prepare(replace(task, structure=part.structure, share=share))))
                    continue
            except TooLarge:
                if task.job == EXPECTATIONS:
                    raise
            parts += self._one_by_one(examples[first:stop])
        return parts

    def _one_by_one(self, examples: Array) -> list[tuple[Part, Solver]]:
        parts = [self._structure.part(example) for example in examples[:, None]]
        return [
            (p, _Query(replace(self._task, structure=p.structure), self._method, self._place, self._name_of, p))
            for p in parts
        ]

    @cached_property
    def _forest(self) -> PairForest:
        return PairForest(self._structure, self._in_forest)

    @cached_property
    def _forest_in_logs(self) -> list[tuple[Part, Solver]]:
        """For scores too far apart for the forest's plain products."""
        return self._prepare(np.flatnonzero(~self._loopy), "exact")

    def accept(self) -> None:
        for solver in self._solvers:
            solver.accept()

    def restart(self, random: np.random.Generator | None) -> None:
        for solver in self._solvers:
            solver.restart(random)

    def solve(self, scores: Scores) -> Solution:
        if not (isolated := self._isolated):
            return self._solve_connected(scores)
        if isolated.is_all:
            solution = self._blank(scores, scores.constant + isolated.log_states)
            solution.log_z_terms = np.log(self._structure.sizes) if self._task.apart else None
        else:
            solution = self._solve_connected(isolated.without(scores))
        try:
            if solution.states is not None:
                isolated.choose(scores, solution.states[None])
            elif marginals := solution.marginals:
                log_z = isolated.expectations(scores, marginals, solution.log_z_terms) - isolated.log_states
                solution.marginals = marginals._replace(constant=marginals.constant + log_z)
        except ImpossibleFactor as failure:
            if self._task.job == EXPECTATIONS:
                return Solution(possible=False)
            place = self._place(int(self._structure.example_of(np.array(failure.variable))))
            raise Infeasible(f"no {failure.group.describe()} is possible for this example", place) from None
        return solution

    def _blank(self, scores: Scores, log_z: float) -> Solution:
        if self._task.job == "map":
            return Solution(states=np.zeros(len(self._structure.sizes), np.int64))
        unary, tables, special = (np.zeros(len(part)) for part in scores[:3])
        return Solution(marginals=Scores(unary, tables, special, log_z), log_z_terms=self._no_terms())

    def _no_terms(self) -> Array | None:
        return np.zeros(len(self._structure.sizes)) if self._task.apart else None

    def _solve_connected(self, scores: Scores) -> Solution:
        if self._branches and not on_device(scores) and (solution := self._branches.solve(scores)):
            return solution
        parts, job, terms = self._parts, self._task.job, self._no_terms()
        if parts and on_device(scores):  # an engine takes its one example to the GPU by itself, or is refused
            if any(not isinstance(solver, _Query) for _, solver in parts):
                devices.cpu_only(self._task.backend, "the junction tree")
            scores = scores.on_host()
        if self._all_loopy:
            solution = self._blank(scores, scores.constant)
        elif job == "map":
            states, possible = self._forest.best(scores)
            if not parts and possible.all():
                return Solution(states=states)
            impossible = sorted_set(self._structure.example_of(np.flatnonzero(~possible)))
            solution, parts = Solution(states=states), self._one_by_one(impossible[:1]) + parts
        elif (marginals := self._sum_over_forest(scores, terms)) and marginals.constant > -np.inf:
            solution = Solution(marginals=marginals, log_z_terms=terms)
        else:
            scores = scores.on_host()
            solution, parts = self._blank(scores, scores.constant), self._forest_in_logs + parts
        return self._add_parts(solution, scores, parts) if parts else solution

    def _sum_over_forest(self, scores: Scores, terms: Array | None) -> Scores | None:
        """None if products are not safe. The variables of the other examples count for nothing."""
        structure, unary, log_z = self._structure, scores.unary, scores.constant
        if self._parts:
            elsewhere = np.repeat(self._loopy, np.diff(structure.example_at))
            unary = np.where(np.repeat(elsewhere, structure.sizes), 0.0, unary)
            log_z -= float(np.log(structure.sizes[elsewhere]).sum())
            if terms is not None:
                terms[elsewhere] = -np.log(structure.sizes[elsewhere])
        if not len(self._in_forest) and terms is None:
            log_sum, marginals = softmax(unary, structure.state_at)
            return Scores(marginals, np.zeros_like(scores.tables), np.zeros(len(scores.special)), log_z + log_sum)
        scores = scores._replace(unary=unary, constant=log_z)
        return self._forest.marginals(scores, None, terms) or self._forest.with_penalties_eased(scores, terms)

    def _add_parts(self, whole: Solution, scores: Scores, parts: list[tuple[Part, Solver]]) -> Solution:
        def solve(at: int) -> Solution:
            return parts[at][1].solve(parts[at][0].scores(scores))

        solutions = parallel.share(solve, len(parts), sum(solver.cost for _, solver in parts))
        for (part, _), solution in zip(parts, solutions, strict=True):
            if not solution.possible and self._task.job == EXPECTATIONS:
                return solution
            if not solution.possible:  # one of them says which example it is
                self._add_parts(whole, scores, self._one_by_one(part.examples))
            elif whole.states is not None:
                whole.states[part.variables] = solution.states
            elif (total := whole.marginals) and (marginals := solution.marginals):
                total.unary[part.states] = marginals.unary
                if self._task.job == EXPECTATIONS:
                    total.tables[part.entries] += marginals.tables
                    total.special[part.special] += marginals.special
                if whole.log_z_terms is not None:
                    whole.log_z_terms[part.variables[0]] += marginals.constant
                whole.marginals = total._replace(constant=total.constant + marginals.constant)
            whole.methods |= solution.methods
            whole.unconverged += part.examples[solution.unconverged].tolist()
        whole.unconverged.sort()
        return whole


class _Renamed(Variables):
    """The variables of one example, with the names that they have in the model."""

    def __init__(self, variables: Variables, name_of: Callable[[int], str]) -> None:
        super().__init__(list(variables.blocks.values()))
        self._name_of = name_of

    def name_of(self, number: int) -> str:
        return self._name_of(number)


class _Query(Solver):
    """Runs an engine on one example, as `Model.infer` and `Model.map` do."""

    def __init__(self, task: Task, method: str, place: Place, name_of: Callable[[int], str] | None, part: Part) -> None:
        self._name_of = name_of and (lambda number: name_of(int(part.variables[number])))
        self._task, self.method, self._place, self._example = task, method, place, int(part.examples[0])
        edges = sum(group.scopes.size for group in part.structure.groups)
        self.cost = 200.0 * (edges + sum(len(group.scope) for group in part.structure.special))

    def solve(self, scores: Scores) -> Solution:
        task, graph = self._task, self._task.structure.graph(scores)
        if self._name_of:
            graph = replace(graph, variables=_Renamed(graph.variables, self._name_of))
        # The seed makes predictions repeatable.
        query = Query(classified(graph), budget=task.budget, seed=0, backend=task.backend)
        try:
            answer, _ = registry.run(task.job, self.method, query, task.options)
        except Infeasible as failure:
            which = "".join(failure.cause.partition(" (no value is left for ")[1:]) if self._name_of else ""
            raise Infeasible(f"no labels are possible for this example{which}", self._place(self._example)) from None
        except Error as failure:
            raise type(failure)(failure.cause, self._place(self._example), failure.hint) from None
        methods, unconverged = set() if answer.exact else {answer.method}, [] if answer.converged else [0]
        solution = Solution(methods=methods, unconverged=unconverged)
        if task.job == "map":
            solution.states = answer.states[0]
        else:
            solution.marginals = Scores(answer.probabilities, np.empty(0))
        return solution
