"""Says what is wrong with the labels of a data set, or why its loss is not a number."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from pgmlang import limits
from pgmlang.errors import Error, Infeasible
from pgmlang.ir.arrays import Array
from pgmlang.ir.examples import Examples
from pgmlang.ir.problem import Grounded
from pgmlang.learning import trees
from pgmlang.learning.options import Likelihood, Training
from pgmlang.limits import Budget
from pgmlang.tensor.groups import group_of
from pgmlang.tensor.tabulate import not_a_score, turn_of
from pgmlang.tensor.tape import Tape


def _place(data: Grounded, examples: Examples, variable: int) -> str:
    block, example = data.variables.block_of(variable), int(data.variables.example_of(np.array(variable)))
    labelled = block.name in examples.columns and examples.columns[block.name].shapes[example].all()
    return examples.place(example, block.name, variable - block.start) if labelled else examples.place(example)


def can_teach(data: Grounded) -> bool:
    return bool((data.labels >= 0).any()) or any(own.emission for own in data.potentials)


def no_labels(variables: Iterable[str], place: str | None) -> Error:
    return Error(
        "the data has no labels, so there is nothing to learn", place, f"give values for {', '.join(variables)}"
    )


def check_labels(data: Grounded, examples: Examples, options: Training) -> None:
    if not can_teach(data):
        raise no_labels(data.variables.declared, examples.place(0))
    check_gaps(data, examples, options)


def check_gaps(data: Grounded, examples: Examples, options: Training) -> None:
    missing = data.labels < 0
    if missing.any() and not isinstance(options, Likelihood):
        first = int(missing.argmax())
        cause = f"'{options.method}' needs every label, and '{data.variables.name_of(first)}' has none"
        raise Error(cause, _place(data, examples, first), "the method 'likelihood' sums missing labels out")
    trees.check_labels(data, examples)


def check_scores(data: Grounded, params: Mapping[str, Array], budget: Budget, examples: Examples | None = None) -> None:
    """Refuses a score that is not a number; and given the `examples`, labels that a factor rules out."""
    for potential in data.potentials:
        group = group_of(potential, budget)
        tables = Tape([group.tables]).forward(params)[0][0]
        if not tables.max() <= limits.SCORE:
            raise not_a_score(tables, potential, data.variables)
        states = data.labels[group.scopes]
        broken = (tables[(group.which, *states.T)] == -np.inf) & (states >= 0).all(axis=1)
        for row in np.flatnonzero(broken)[:1].tolist() if examples else ():
            assert examples is not None and potential.site is not None
            scope, names = group.scopes[row].tolist(), data.variables
            values = ", ".join(
                f"{names.name_of(v)} = {names.block_of(v).domain.labels[data.labels[v]]}" for v in scope[:8]
            )
            line = f"'{potential.name}' (line {potential.site.span.line} of the model)"
            fault = f"the labels break {line}" if scope else f"the data has probability zero under {line}"
            cause = f"{fault}{potential.site.turn([turn_of(potential, row)])}{': ' + values if scope else ''}"
            place = _place(data, examples, max(scope)) if scope else examples.place(0)
            raise Infeasible(cause, place, "correct the data, or loosen the model")


def check_gradients(gradients: Mapping[str, Array]) -> None:
    for name, gradient in gradients.items():
        if not np.isfinite(gradient).all():
            hint = "look for a root or a log at 0, and start the parameters elsewhere: param w = randn(0.1)"
            raise Error(f"the gradient by '{name}' is not a finite number", hint=hint)


def infinite_loss(data: Grounded, params: Mapping[str, Array], budget: Budget, examples: Examples) -> Error:
    check_scores(data, params, budget, examples)
    for energy in data.energies[:1]:
        hint = "look for a division by zero, or the log or root of a number that can reach 0"
        return Error("an energy or its slope is not a finite number", energy.site.span, hint)
    return Infeasible(
        "no values of the missing labels make this example possible", hint="correct the data, or loosen the model"
    )
