"""Grounds `factor f = scores[i] * y[i] for i in L` as the whole array `scores`, with no factor for each label."""

from __future__ import annotations

import copy
from dataclasses import replace

from pgmlang.autodiff import build
from pgmlang.base.limits import Budget
from pgmlang.graph import expr as ex
from pgmlang.graph.examples import Examples
from pgmlang.graph.problem import Grounded
from pgmlang.language import typed_tree as ty
from pgmlang.language.compiled import Compiled
from pgmlang.language.program import Conditional, EnergyTerm, Factor


def _length(size: ty.Node) -> object:
    """Return a key that is equal for two lengths only if they are certain to be equal."""
    return size.name if isinstance(size, ty.Size) else int(size.value) if isinstance(size, ty.Literal) else size


def _is_entry(node: ty.Node, turn: ty.LoopValue) -> bool:
    """Return whether the node is an array indexed by just this loop value."""
    part = node.parts[0] if isinstance(node, ty.Index) and len(node.parts) == 1 else None
    return isinstance(part, ty.Function) and part.name == "same" and part.args[0] is turn


def _scores(term: Factor | Conditional, variable: ty.Variable) -> ty.Node | None:
    """Return the array `scores`, if the term has that form."""
    if type(term) is not Factor or len(term.loop) != 1 or not isinstance(loop := term.loop[0], ty.For):
        return None
    size, score, turns = _length(variable.type.axes[0].size), term.score, loop.source
    if turns.name != "count" or list(turns.args) != ["size"] or _length(turns.args["size"]) != size:
        return None
    if not (isinstance(score, ty.Apply) and score.op == "*" and len(score.args) == 2):
        return None
    if not all(_is_entry(arg, loop.columns[0]) for arg in score.args):
        return None
    scores, read = sorted((arg.args[0] for arg in score.args), key=lambda array: array.random)
    fits = scores.rank == 1 and _length(scores.type.axes[0].size) == size and not (scores.random or scores.free)
    return scores if fits and isinstance(read, ty.Variable) else None


def ground(compiled: Compiled, examples: Examples, budget: Budget) -> tuple[Grounded, ex.Expr] | None:
    """Return the examples grounded without labels or potentials, and the score of each label as [variables].

    Returns None unless the model's one variable is a vector of truth values, all its factors have that form, and the
    examples have equal sizes.
    """
    program, variable = compiled.program, next(iter(compiled.program.variables.values()), None)
    if variable is None or len(program.variables) > 1 or variable.rank != 1 or variable.type.dtype != "bool":
        return None
    factors = [term for term in program.terms if not isinstance(term, EnergyTerm)]
    arrays = [EnergyTerm("", term.span, scores, ()) for term in factors if (scores := _scores(term, variable))]
    if not factors or len(arrays) < len(factors):
        return None
    whole = copy.copy(compiled)  # an energy is what is lowered once for each example, so the arrays go as energies
    whole.program = replace(program, terms=[*arrays, *program.energies])
    data = whole.ground_all(examples, budget, ())
    rows = [energy.value for energy in data.energies if not energy.name]
    if len(rows) != len(arrays) or not len(data.variables) or not all(row.varies or len(examples) == 1 for row in rows):
        return None
    flat = [build.reshape(build.stacked(row, len(examples)), (len(data.variables),)) for row in rows]
    return replace(data, energies=data.energies[len(rows) :]), build.total(flat)
