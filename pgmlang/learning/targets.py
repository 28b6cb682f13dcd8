"""What `predict` and `evaluate` are asked: which variables to predict, and which values of the data are evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pgmlang.base.errors import Error, require_names
from pgmlang.base.limits import Budget
from pgmlang.graph.examples import Examples
from pgmlang.graph.layout import Layout
from pgmlang.language.compiled import Compiled
from pgmlang.language.program import Program
from pgmlang.learning import labelling
from pgmlang.learning.decoding import Decoded, Decoder
from pgmlang.learning.predictions import Evaluation, Predictions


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
            raise Error(f"'{name}' cannot be both a target and observed")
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
        return labelling.predict(compiled, examples, evidence, decoder, budget)

    def predict(
        self, compiled: Compiled, examples: Examples, decoder: Decoder, budget: Budget, marginals: bool
    ) -> Predictions:
        predictions = Predictions(examples, *self.decode(compiled, examples, decoder, budget), marginals)
        for name in compiled.program.variables.keys() - self.target if self.target else ():
            del predictions._columns[name]
            predictions._probabilities.pop(name, None)
            for example in predictions:
                del example[name]
        return predictions

    def evaluate(self, compiled: Compiled, examples: Examples, decoder: Decoder, budget: Budget) -> Evaluation:
        scored = self.target or [name for name in compiled.program.variables if name not in self.observe]
        if self.observe and not scored:
            raise Error("every variable is observed, so there is nothing to evaluate", hint="observe fewer")
        for name in set(self.target or ()) - examples.columns.keys():
            raise Error(f"the data has no values of the target '{name}' to compare with", examples.place(0))
        return Evaluation(examples, *self.decode(compiled, examples, decoder, budget), scored)


class RowLikelihood(Evaluation):
    """The evaluation of a model that predicts nothing: the log-likelihood of the rows, with their gaps summed out."""

    def __init__(self, log_likelihood: float, examples: int, method: str) -> None:
        self.update(log_likelihood=log_likelihood, mean_log_likelihood=log_likelihood / examples)
        self.method, self.exact, self.converged, self.unconverged = method, method == "exact", True, []
        self.examples, self.labels, self.entities, self.variables, self._fixed_steps = examples, {}, {}, {}, None
