"""The loss of each example of a batch, and its marginals, by whichever way suits the objective and the engine."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from pgmlang.base.errors import Error, NotFinite
from pgmlang.base.limits import Budget
from pgmlang.factors.table.label_scores import unary_slopes
from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Examples, blaming
from pgmlang.graph.layout import Layout
from pgmlang.graph.problem import Grounded
from pgmlang.inference.batch import BatchSolver
from pgmlang.inference.options import RELAXED, GradientOptions, MeanFieldOptions
from pgmlang.inference.relaxed.descent import back_through, descend
from pgmlang.inference.solver import Task
from pgmlang.kernels.bp.forward_backward import Forest
from pgmlang.language import typed_tree as ty
from pgmlang.language.compiled import Compiled, Weights
from pgmlang.language.ground import bind_data
from pgmlang.language.ground.lower import Lowering
from pgmlang.language.program import reads
from pgmlang.learning import fitting, labelling, stages
from pgmlang.learning.decoding import Decoded, Decoder
from pgmlang.learning.differentiable.apart import ScoredBatch, scored
from pgmlang.learning.differentiable.graph import BatchGraph, Differentiable
from pgmlang.learning.differentiable.templates import Templates
from pgmlang.learning.objectives import checks, relaxed
from pgmlang.learning.optim.preconditioning import params_on_host
from pgmlang.learning.options import Likelihood, Ssvm, Training, Unrolled

_NO_MULTIPLIERS = np.empty(0)


@dataclass(frozen=True, eq=False)
class Call:
    """A model on one batch."""

    compiled: Compiled  # its weights give only the shapes
    templates: Templates  # of that model
    examples: Examples
    sizes: Mapping[str, Sequence[int]]  # in each example
    arrays: Mapping[str, Array]  # the parameters, and the inputs among `wanted`: flat, on the host or the GPU
    wanted: set[str]  # the names to take gradients by
    budget: Budget
    seed: int | None = None  # of the dropout masks, or None for no dropout

    @property
    def inputs(self) -> set[str]:
        """The inputs to take gradients by."""
        return self.wanted & self.compiled.program.inputs.keys()

    def ground(self, labelled: Collection[str]) -> Grounded:
        """Return the graph of the batch, with the labels of these variables."""
        terms = self.compiled.program.terms if self.compiled.program.features else []
        features = (read for term in terms for read in reads(term) if isinstance(read, ty.Features))
        for node in chain.from_iterable(map(ty.within, features)):
            if isinstance(node, ty.Input) and node.name in self.inputs:
                hint = "detach it, or multiply it by weights instead"
                raise Error(f"'{node.name}' has no gradient through features", node.span, hint)
        ground = partial(self.compiled.ground_all, budget=self.budget, labelled=labelled, differentiated=self.inputs)
        return blaming(self.examples, ground)

    def placed(self, data: Grounded) -> Mapping[str, Array]:
        """Return `arrays` where this graph can be solved: special factors have no kernels on the GPU."""
        return params_on_host(self.arrays) if data.special else self.arrays

    def from_templates(self) -> ScoredBatch | None:
        """Return the batch's graph with its scores, if that takes no grounding."""
        return self.templates.scored(self.compiled, self.examples, self.sizes, self.arrays)

    def scored(self, stage: Training | None = None) -> ScoredBatch:
        """Return the batch's graph with its scores: of the factors that a stage uses, or of all."""
        if (stage is None or stage.use is None) and (batch := self.from_templates()):
            return batch
        data = stages.in_use(self.ground(()), stage) if stage else self.ground(())
        return scored(data, self.placed(data), self.wanted, self.budget, self.seed)

    def with_weights(self) -> Compiled:
        """Return the model with the parameters' present values."""
        weights = self.compiled.weights
        assert weights is not None
        params = {name: np.asarray(self.arrays[name]).reshape(old.shape) for name, old in weights.params.items()}
        return self.compiled.with_weights(Weights(weights.schema, params))


def loss(call: Call, stage: Training, engine: Decoder | None) -> Differentiable:
    """Return the objective of a stage as [examples], without its regulariser. `engine` is the inference inside it."""
    relaxing = isinstance(stage, Ssvm | Unrolled) and engine is not None and engine.method in RELAXED
    if not relaxing and (call.compiled.program.observed or not isinstance(stage, Likelihood)):
        return _one_by_one(call, stage, engine)
    assert engine is not None
    try:
        if isinstance(stage, Ssvm | Unrolled):
            return _relaxed_loss(call, stage, engine)
        batch = call.scored(stage)
        lowering = Lowering(call.budget, len(call.examples))
        lowering.layout = batch.variables
        labels = bind_data.labels(call.examples, lowering, call.compiled.program.variables, strict=True)
        return BatchGraph(batch, engine, call.budget).likelihood(labels)
    except NotFinite:
        _one_by_one(call, stage, engine)  # it finds the line and the example to blame
        raise


def _relaxed_loss(call: Call, stage: Ssvm | Unrolled, engine: Decoder) -> Differentiable:
    data = stages.in_use(call.ground(call.compiled.program.variables), stage)
    checks.check_gaps(data, call.examples, stage)
    losses, gradients = relaxed.RelaxedLoss(data, stage, engine, call.budget).by_example(call.placed(data), call.seed)
    if not np.isfinite(losses).all():
        raise NotFinite("the loss is not a finite number")
    return Differentiable(
        losses, lambda weights: gradients(np.asarray(weights), call.wanted), frozenset([engine.method])
    )


def _one_by_one(call: Call, stage: Training, engine: Decoder | None) -> Differentiable:
    """Return `loss` from one objective of `fit` for each example."""
    compiled, losses, parts = call.with_weights(), np.zeros(len(call.examples)), []
    assert compiled.weights is not None
    if isinstance(stage, Likelihood) and engine:
        stage, engine = replace(stage, inference=engine.method, residual=1e-8, sweeps=1000), None
    for number in range(len(call.examples)):
        example = call.examples[number : number + 1]
        task = replace(fitting.task_of(compiled, example, call.budget, 0, call.inputs)[1], decoder=engine)
        if checks.can_teach(task.data):
            checks.check_gaps(task.data, example, stage)
            arrays = {**compiled.weights.params, **{name: example.columns[name].values for name in call.inputs}}
            objective, losses[number], _ = task.loss(stage, arrays, set())
            seed = None if call.seed is None else call.seed + number
            if seed is not None:
                losses[number] = objective(arrays, set(), _NO_MULTIPLIERS, seed)[0]
            objective.release()
            parts.append((number, objective, arrays, seed))

    def pullback(weights: Array) -> dict[str, Array]:
        totals, weights = {name: np.zeros(call.arrays[name].size) for name in call.wanted}, np.asarray(weights)
        for number, objective, arrays, seed in (part for part in parts if weights[part[0]]):
            for name, gradient in objective(arrays, call.wanted, _NO_MULTIPLIERS, seed)[1].items():
                start = call.examples.columns[name].starts[number] if name in call.inputs else 0
                totals[name][start : start + len(gradient)] += weights[number] * gradient
            objective.release()
        return totals

    objectives = [part[1] for part in parts]
    approximations = frozenset(objective.inference for objective in objectives) - {"exact"}
    return Differentiable(losses, pullback, approximations, sum(not objective.converged for objective in objectives))


def marginals(call: Call, engine: Decoder) -> tuple[Layout, Differentiable]:
    """Return the batch's variables, and the probability of every state of every one."""
    try:
        if isinstance(engine.options, GradientOptions | MeanFieldOptions):
            data = call.ground(())
            return data.variables, _relaxed_marginals(call, data, engine.method, engine.options.as_gradient())
        batch = call.scored()
        return batch.variables, BatchGraph(batch, engine, call.budget).marginals()
    except NotFinite:
        labelling.predict(call.with_weights(), call.examples, (), engine, call.budget)  # it finds what to blame
        raise


def _relaxed_marginals(call: Call, data: Grounded, method: str, steps: GradientOptions) -> Differentiable:
    """Return the point after all the steps: stopping at a tolerance would make it jump as the scores change."""
    relaxation = relaxed.relaxation_of(data, unary_slopes(data, call.budget), call.budget)
    with np.errstate(all="ignore"):
        relaxation.bind(call.placed(data), call.seed)
        descent = descend(relaxation, replace(steps, tol=0.0), unrolled=bool(call.wanted))

    def pullback(vector: Array) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            vector = np.where(relaxation.space.probabilities(descent.point) > 0, vector, 0.0)
            back_through(relaxation, steps, descent, relaxation.space.slopes(vector)[0])
        return relaxation.gradients(call.wanted)

    return Differentiable(relaxation.space.probabilities(descent.point).copy(), pullback, frozenset([method]))


def predict(call: Call, decoder: Decoder) -> tuple[Layout, Decoded]:
    """Return the batch's variables and their predicted states, as `labelling.predict` does."""
    batch = call.from_templates() if decoder.job == "map" and decoder.method not in RELAXED else None
    if batch and batch.scores.valid:
        if batch.is_forest:  # finding that out again would take longer than Viterbi
            states, possible = Forest(batch.structure.skeleton).best(batch.scores.unary, batch.scores.tables)
            if possible.all():
                return batch.variables, Decoded(states, None)
        task = Task("map", batch.structure, decoder.options, call.budget)
        solution = BatchSolver(task, decoder.method, call.examples.place).solve(batch.scores)
        assert solution.states is not None
        return batch.variables, Decoded(solution.states, None, solution.methods, solution.unconverged)
    return labelling.predict(call.with_weights(), call.examples, (), decoder, call.budget)
