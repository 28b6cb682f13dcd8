"""Labels a data set whose model has factors alone, and rounds marginals to labels that keep every constraint."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pgmlang.autodiff import build
from pgmlang.autodiff.build import Builder
from pgmlang.autodiff.evaluate import Evaluator
from pgmlang.base import limits
from pgmlang.base.errors import NotFinite
from pgmlang.base.limits import Budget
from pgmlang.factors.table.label_scores import SLOPES, joined_part
from pgmlang.factors.table.learned import group_of
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, ranges
from pgmlang.graph.examples import Examples
from pgmlang.graph.problem import Grounded
from pgmlang.graph.structure import Scores
from pgmlang.graph.variables import Variables
from pgmlang.inference.batch import BatchSolver
from pgmlang.inference.options import BpOptions
from pgmlang.inference.relaxed.gradient import likeliest, states_of
from pgmlang.inference.solver import Task
from pgmlang.language.ground.kept_terms import with_values
from pgmlang.learning.decoding import Decoded, Decoder
from pgmlang.learning.objectives import checks
from pgmlang.learning.objectives.logistic import Truths, in_range
from pgmlang.learning.objectives.score_function import given_labels
from pgmlang.learning.relevance import relevant


def _name_of(variables: Variables, kept: Array, number: int) -> str:
    """Return the name of a variable, which is numbered among those that are `kept`."""
    return variables.name_of(int(np.flatnonzero(kept)[number]))


class Predictor:
    """The labels of `data` are evidence. Its energies are left out.

    With `only`, which is some names and the weights, the answer holds only for those variables and at those weights.
    """

    def __init__(
        self,
        data: Grounded,
        examples: Examples,
        budget: Budget,
        only: tuple[Sequence[str], Mapping[str, Array]] | None = None,
    ) -> None:
        checks.check_special_factors(data, examples)
        groups = [group_of(potential, budget) for potential in data.potentials if potential.shape or potential.emission]
        if only:
            groups, labels = relevant(groups, data, *only)
            data = replace(data, labels=labels)
        self._data, self._examples, self._budget = data, examples, budget
        self._function, self._kept = given_labels(data, groups, data.special, Builder(budget))
        self._evaluator, self._solvers = Evaluator(self._function.roots), dict[Decoder, BatchSolver]()

    def scores(self, params: Mapping[str, Array]) -> Scores:
        scores = self._function.scores(self._evaluator.forward(params))
        if not (scores.valid and scores.constant > -np.inf):
            checks.check_scores(self._data, params, self._budget, self._examples)
            raise NotFinite("the scores are too large to add up")
        return scores

    def __call__(self, params: Mapping[str, Array], decoder: Decoder) -> Decoded:
        key = decoder if decoder.threshold is None else replace(decoder, threshold=None)
        if (solver := self._solvers.get(key)) is None:
            task = decoder.task(self._function.structure, self._budget)
            name_of = partial(_name_of, self._data.variables, self._kept)
            solver = self._solvers[key] = BatchSolver(task, decoder.method, self._examples.place, name_of)
        scores, variables = self.scores(params), self._data.variables
        solution = solver.solve(scores)
        if solution.states is not None and len(solution.states) == len(variables):
            return Decoded(solution.states, None, solution.methods, solution.unconverged)
        states = np.maximum(self._data.labels, 0)
        decoded = Decoded(states, None, solution.methods, solution.unconverged)
        if solution.marginals is None:
            states[self._kept] = solution.states
            return decoded
        decoded.probabilities = np.asarray(solution.marginals.unary)
        if not self._kept.all():
            decoded.probabilities = np.zeros(variables.state_at[-1])
            decoded.probabilities[variables.state_at[:-1] + states] = 1.0
            decoded.probabilities[self._kept_states] = np.asarray(solution.marginals.unary)
        decoded.states = self.rounded(scores, decoded.probabilities, decoder)
        return decoded

    @cached_property
    def _kept_states(self) -> Array:
        variables = self._data.variables
        return ranges(variables.state_at[:-1][self._kept], variables.sizes[self._kept])

    def rounded(self, scores: Scores, probabilities: Array, decoder: Decoder) -> Array:
        """Each variable's likeliest state; or in an example where those break a constraint, the possible assignment
        with the most right labels on average. A `threshold` is what it is worth to leave a truth value false."""
        threshold = decoder.threshold
        variables, structure = self._data.variables, self._function.structure
        if len(variables.real) or self._kept.all():
            states = states_of(probabilities, variables, threshold)
        else:
            states = np.maximum(self._data.labels, 0)
            states[self._kept] = likeliest(probabilities[self._kept_states], structure.sizes, threshold)
        if not structure.special and min(scores.unary.min(initial=0.0), scores.tables.min(initial=0.0)) > -np.inf:
            return states
        scores = scores.on_host()
        broken = np.flatnonzero(structure.score_by_example(scores, states[self._kept]) == -np.inf)
        if not len(broken):
            return states
        part, gains = structure.part(broken), probabilities[self._kept_states]
        if threshold is not None:
            gains[structure.state_at[:-1][structure.sizes == 2]] = threshold
        some, constrained = part.scores(scores), part.structure
        unary = np.where(some.unary > -np.inf, gains[part.states], -np.inf)
        tables = np.where(some.tables > -np.inf, 0.0, -np.inf)
        has_zero = np.minimum.reduceat(tables, constrained.table_at[:-1])[constrained.table_of] < 0
        special = tuple(hard for group in constrained.special_groups(some) if (hard := group.constraints()).count)
        task = Task(
            "map",
            replace(constrained.with_only(has_zero), special=special),
            BpOptions(),
            self._budget,
            backend=decoder.backend,
        )
        solver = BatchSolver(task, "auto", lambda example: self._examples.place(int(broken[example])))
        states[np.flatnonzero(self._kept)[part.variables]] = solver.solve(Scores(unary, tables)).states
        return states


class LogisticPredictor:
    """For truth values whose `slopes` stand for their unary factors. Only those that are joined need a graph."""

    def __init__(self, slopes: ex.Expr, data: Grounded, examples: Examples, budget: Budget) -> None:
        self._evaluator, part = Evaluator(slopes), joined_part(data)
        self._joined = (part[0], Predictor(part[1], examples, budget)) if part else None

    def __call__(self, params: Mapping[str, Array], decoder: Decoder) -> Decoded:
        slopes = self._evaluator.forward(params)[0][0].astype(float, copy=False)
        if not in_range(slopes):
            raise NotFinite("the score of a label is not a finite number")
        if decoder.job == "map":
            answer = Decoded((slopes > 0).view(np.int8), None)
        else:
            with np.errstate(over="ignore"):
                answer = Truths(1 / (1 + np.exp(-slopes)), decoder.threshold)
        if self._joined:
            numbers, predictor = self._joined
            joined, answer.states = predictor({**params, SLOPES: slopes[numbers]}, decoder), np.asarray(answer.states)
            answer.states[numbers] = joined.states
            answer.methods, answer.unconverged = joined.methods, joined.unconverged
            if isinstance(answer, Truths) and joined.probabilities is not None:
                answer.chances = np.asarray(answer.chances)
                answer.chances[numbers] = joined.probabilities[1::2]
        return answer


class OpenPredictor(Predictor):
    """A predictor with its weights folded in, for a plan of tables. It is called with `inputs` in their place."""

    def __init__(self, data: Grounded, weights: Mapping[str, Array], budget: Budget) -> None:
        super().__init__(data, Examples({}, len(data.variables.example_at) - 1), budget)
        builder = Builder(budget)
        roots = _without_idle_gathers(with_values(self._function.roots, weights, builder), builder)
        self.inputs = list({node.name for node in ex.walk(*roots) if isinstance(node, ex.Param)})
        self._open = [at for at, root in enumerate(roots) if not isinstance(root, ex.Const)]
        self._evaluator = Evaluator([roots[at] for at in self._open])
        values = [root.value if isinstance(root, ex.Const) else np.zeros((1, 0)) for root in roots]
        self._fixed = self._function.scores(values)
        if not (self._fixed.valid and self._fixed.constant > -np.inf and set(self._open) <= {0, 1}):
            raise NotFinite("the scores are too large to add up")

    def scores(self, params: Mapping[str, Array]) -> Scores:
        fields: list[Any] = list(self._fixed)
        for at, value in zip(self._open, self._evaluator.forward(params), strict=True):
            fields[at] = np.array(value[0], float)
            if not np.maximum.reduce(fields[at], initial=0.0) <= limits.SCORE:
                raise NotFinite("the scores are too large to add up")
        return Scores(*fields)


def _without_idle_gathers(roots: list[ex.Expr], builder: Builder) -> list[ex.Expr]:
    """Return the expressions with a parameter in place of each series of steps that leaves its entries in order."""
    places: dict[
        ex.Expr, tuple[str, int, ex.Expr]
    ] = {}  # a parameter, its size, and where the node's entries are in it
    copies: dict[ex.Expr, ex.Expr] = {}
    for node in ex.walk(*roots):
        moves = isinstance(node, ex.Gather | ex.Reshape | ex.Stacked) and node.args[0] in places
        if isinstance(node, ex.Param):
            size = math.prod(node.shape)
            places[node] = node.name, size, build.const(np.arange(size).reshape(node.shape))
        elif moves and all(isinstance(index, ex.Const) for index in node.args[1:]):
            name, size, entries = places[node.args[0]]
            places[node] = name, size, (entries := builder.node(replace(node, args=(entries, *node.args[1:]))))
            assert isinstance(entries, ex.Const)
            if not node.varies and np.array_equal(entries.value.ravel(), np.arange(size)):
                copies[node] = ex.Param(node.shape, (), name)
        if node not in copies and not copies.keys().isdisjoint(node.args):
            copies[node] = replace(node, args=tuple(copies.get(arg, arg) for arg in node.args))
    return [copies.get(root, root) for root in roots]
