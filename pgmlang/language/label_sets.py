"""Grounds `factor f = scores[i] * y[i] for i in L` as the whole array `scores`, with no factor for each label."""

from __future__ import annotations

import copy
from dataclasses import replace
from itertools import compress
from weakref import WeakKeyDictionary

from pgmlang.autodiff import build
from pgmlang.base.limits import Budget
from pgmlang.factors.table.label_scores import stays_finite, unary_slopes
from pgmlang.graph import expr as ex
from pgmlang.graph.examples import Examples
from pgmlang.graph.problem import Grounded
from pgmlang.language import typed_tree as ty
from pgmlang.language.check.canonical import is_number, is_position
from pgmlang.language.compiled import Compiled
from pgmlang.language.program import Conditional, EnergyTerm, Factor, Program


def _scores(term: Factor | Conditional) -> ty.Node | None:
    """Return the array `scores`, if the term has that form."""
    if type(term) is not Factor or len(term.loop) != 1:
        return None
    score = term.score
    if not (isinstance(score, ty.Apply) and (score.op, len(score.args)) in (("*", 2), ("where", 3))):
        return None
    if score.op == "where" and not (score.args[0].random and is_number(score.args[2], 0)):
        return None
    for entry in score.args[:2]:
        if not (isinstance(entry, ty.Index) and entry.args[0].rank == 1):
            return None
        if not is_position(entry.parts[0], term.loop[0], entry.args[0].type.axes[0]):
            return None
    scores, read = sorted((entry.args[0] for entry in score.args[:2]), key=lambda array: array.random)
    return scores if isinstance(read, ty.Variable) and not (scores.random or scores.free) else None


_energies: WeakKeyDictionary[Factor | Conditional, EnergyTerm | None] = WeakKeyDictionary()


def _as_energy(term: Factor | Conditional) -> EnergyTerm | None:
    """Return the line that gives the term's `scores`. It is the same object each time, so that its plans are found."""
    if term not in _energies:
        _energies[term] = EnergyTerm("", term.span, scores, ()) if (scores := _scores(term)) else None
    return _energies[term]


def _of_scores(program: Program) -> list[Factor | Conditional]:
    """Return the factors of that form, if the model's one variable is a vector of truth values."""
    variables = list(program.variables.values())
    if len(variables) != 1 or variables[0].rank != 1 or variables[0].type.dtype != "bool":
        return []
    return [term for term in program.terms if not isinstance(term, EnergyTerm) and _scores(term)]


def suits(program: Program) -> bool:
    """Return whether the model's one variable is a vector of truth values, and it has factors, all of that form."""
    return 0 < len(_of_scores(program)) == len(program.terms) - len(program.energies)


def ground(compiled: Compiled, examples: Examples, budget: Budget) -> tuple[Grounded, ex.Expr] | None:
    """Return the examples grounded without labels or such factors, and the labels' `unary_slopes`.

    Returns None unless the model has such factors, and the examples have equal sizes.
    """
    if not (factors := _of_scores(program := compiled.program)):
        return None
    arrays = [array for array in map(_as_energy, factors) if array]
    whole = copy.copy(compiled)  # an energy is what is lowered once for each example, so the arrays go as energies
    whole.program = replace(program, terms=[*arrays, *(term for term in program.terms if term not in factors)])
    data = whole.ground_all(examples, budget, ())
    rows = [energy.value for energy in data.energies if not energy.name]
    if len(rows) != len(arrays) or not len(data.variables) or not any(row.varies or len(examples) == 1 for row in rows):
        return None
    chosen = [isinstance(term, Factor) and getattr(term.score, "op", None) == "where" for term in factors]
    if not all(map(stays_finite, compress(rows, chosen))):
        return None
    flat = build.reshape(build.stacked(build.total(rows), len(examples)), (len(data.variables),))
    slopes = unary_slopes(data, budget, flat)
    return (replace(data, energies=data.energies[len(rows) :]), slopes) if slopes else None
