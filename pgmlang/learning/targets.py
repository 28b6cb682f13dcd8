"""What `predict` and `evaluate` are asked: which variables to predict, and which values of the data are evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pgmlang.base.errors import Error, require_names
from pgmlang.base.limits import Budget
from pgmlang.graph.examples import Examples
from pgmlang.graph.layout import Layout
from pgmlang.kernels.runtime import parallel
from pgmlang.language.compiled import Compiled
from pgmlang.language.program import Program
from pgmlang.learning import label_splits, labelling
from pgmlang.learning.decoding import Decoded, Decoder
from pgmlang.learning.options import parse
from pgmlang.learning.predictions import Evaluation, Gathered, Predictions

_SOME_OF_EACH = "to score some of a variable's labels given the others, evaluate with 'evidence' or 'holdout'"
_SLICE = 450_000  # cells of a table; with fewer, Python's share of the work keeps the threads waiting
_NANOSECONDS_PER_CELL = 500.0


def _cells(examples: Examples) -> int:
    return sum(len(column.values) for column in examples.columns.values())


@dataclass(frozen=True)
class Question:
    observe: Sequence[str]  # evidence that the data must have
    optional: Sequence[str]  # evidence wherever the data has it
    target: Sequence[str] | None
    sums_out_others: bool  # the target is a single value, whose best state is that of its marginal

    @classmethod
    def of(cls, program: Program, observe: Sequence[str], target: Sequence[str] | None) -> Question:
        """Returns the question that the arguments `observe` and `target` put to a model."""
        variables = program.variables
        require_names([*observe, *(target or ())], variables, "variable")
        if target is None:
            return cls(observe, [] if program.inputs or observe else list(variables), None, False)
        if not target:
            raise Error("target names no variable", hint="name those to predict, or leave it out")
        for name in set(target) & set(observe):
            raise Error(f"'{name}' cannot be both a target and observed", hint=_SOME_OF_EACH)
        others = [name for name in variables if name not in (*target, *observe)]
        single = len(target) == 1 and not variables[target[0]].rank and not program.energies
        return cls(observe, others, target, single and bool(others))

    @property
    def fills_in(self) -> bool:
        """Whether every value present is evidence, so that only the gaps are predicted."""
        return self.target is None and bool(self.optional)

    def usual_decoding(self, method: str | None) -> str | None:
        """Returns "marginal" where the best joint assignment need not hold the target's likeliest value."""
        return "marginal" if self.sums_out_others and method in (None, "auto", "exact", "bp") else None

    def decode(
        self, compiled: Compiled, examples: Examples, decoder: Decoder, budget: Budget
    ) -> tuple[Layout, Decoded]:
        evidence = [*self.observe, *(name for name in self.optional if name in examples.columns)]
        return labelling.predict(compiled, examples, evidence, decoder, budget, self.target if self.optional else None)

    def predict(
        self, compiled: Compiled, examples: Examples, decoder: Decoder, budget: Budget, marginals: bool
    ) -> Predictions:
        """A long table for a model with no inputs goes in slices, which share the cores and bound the memory."""
        count = 1 if compiled.program.inputs else min(_cells(examples) // _SLICE, len(examples))
        if count < 2 or decoder.backend == "cuda":
            return Predictions(examples, *self.decode(compiled, examples, decoder, budget), marginals, self.target)

        def predict_slice(at: int) -> Predictions:
            some = examples[at * len(examples) // count : (at + 1) * len(examples) // count]
            return self.predict_part(compiled, some, decoder, budget, marginals)

        return Gathered(examples, parallel.share(predict_slice, count, _NANOSECONDS_PER_CELL * _SLICE * count))

    def predict_part(
        self, compiled: Compiled, examples: Examples, decoder: Decoder, budget: Budget, marginals: bool
    ) -> Predictions:
        """Returns predictions that are to be `Gathered` with others."""
        decoded = self.decode(compiled, examples, decoder, budget)
        return Predictions(examples, *decoded, marginals, self.target, is_part=True)

    def evaluate(self, compiled: Compiled, examples: Examples, decoder: Decoder, budget: Budget) -> Evaluation:
        scored = self.target or [name for name in compiled.program.variables if name not in self.observe]
        if self.observe and not scored:
            raise Error("every variable is observed, so there is nothing to evaluate", hint=_SOME_OF_EACH)
        for name in set(self.target or ()) - examples.columns.keys():
            raise Error(f"the data has no values of the target '{name}' to compare with", examples.place(0))
        return Evaluation(examples, *self.decode(compiled, examples, decoder, budget), scored)

    def evaluate_held_out(
        self, compiled: Compiled, examples: Examples, share: object, seed: int, decoder: Decoder, budget: Budget
    ) -> Evaluation:
        """Scores a random share of the labels, with all the others as evidence."""
        variables, share = compiled.program.variables, parse("likelihood", {"holdout": share}).holdout
        scored = self.target or [name for name in variables if name not in self.observe] or list(variables)
        evidence, held = label_splits.at_random(examples, scored, share, seed)
        return _scored_given(compiled, held, evidence, scored, decoder, budget)

    def evaluate_given(
        self, compiled: Compiled, examples: Examples, evidence: Examples, decoder: Decoder, budget: Budget
    ) -> Evaluation:
        """Scores the labels that `evidence`, the same examples with other labels, does not have."""
        program = compiled.program
        if self.observe:
            raise Error("'observe' cannot be combined with 'evidence'", hint="put those labels in the evidence")
        if difference := label_splits.difference(program, examples, evidence):
            hint = "give the same examples in the same order, with the labels that are known"
            raise Error(f"the evidence is not for these examples: {difference}", evidence.place(0), hint)
        rest, scored = label_splits.beyond(program, examples, evidence), self.target or list(program.variables)
        if not label_splits.label_count(rest, scored):
            hint = "the data needs labels that the evidence lacks"
            raise Error("no label is left to score, apart from those in the evidence", examples.place(0), hint)
        return _scored_given(compiled, rest, evidence, scored, decoder, budget)


def _scored_given(
    compiled: Compiled, gold: Examples, evidence: Examples, scored: Sequence[str], decoder: Decoder, budget: Budget
) -> Evaluation:
    """Returns the metrics on `gold` of predictions that are made from `evidence` alone."""
    observed = [name for name in compiled.program.variables if name in evidence.columns]
    return Evaluation(gold, *labelling.predict(compiled, evidence, observed, decoder, budget), scored)


class RowLikelihood(Evaluation):
    """The evaluation of a model that predicts nothing: the log-likelihood of the rows, with their gaps summed out."""

    def __init__(self, log_likelihood: float, examples: int, method: str) -> None:
        self.update(log_likelihood=log_likelihood, mean_log_likelihood=log_likelihood / examples)
        self.method, self.exact, self.converged, self.unconverged = method, method == "exact", True, []
        self.examples, self.labels, self.entities, self.variables, self._fixed_steps = examples, {}, {}, {}, None
