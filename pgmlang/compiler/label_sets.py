"""Grounds `factor f = scores[i] * y[i] for i in L` as the array `scores`, without a turn for each variable."""

from __future__ import annotations

import copy
from dataclasses import replace

from pgmlang.compiler import typed as ty
from pgmlang.compiler.compiled import Compiled
from pgmlang.compiler.program import Conditional, EnergyTerm, Factor
from pgmlang.ir import expr as ex
from pgmlang.ir.examples import Examples
from pgmlang.ir.problem import Grounded
from pgmlang.limits import Budget
from pgmlang.tensor import build


def _length(size: ty.Node) -> object:
    """Equal for lengths that are sure to be."""
    return size.name if isinstance(size, ty.Size) else int(size.value) if isinstance(size, ty.Literal) else size


def _is_entry(node: ty.Node, turn: ty.LoopValue) -> bool:
    part = node.parts[0] if isinstance(node, ty.Index) and len(node.parts) == 1 else None
    return isinstance(part, ty.Function) and part.name == "same" and part.args[0] is turn


def _scores(term: Factor | Conditional, variable: ty.Variable) -> ty.Node | None:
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
    """The examples with no labels and no potentials, and the slope of each variable in place of those.

    None unless the one variable is a list of truth values, all its factors have this form, and the examples are alike.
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
    rows = [own.value for own in data.energies if not own.name]
    if len(rows) != len(arrays) or not len(data.variables) or not all(own.varies or len(examples) == 1 for own in rows):
        return None
    flat = [build.reshape(build.stacked(own, len(examples)), (len(data.variables),)) for own in rows]
    return replace(data, energies=data.energies[len(rows) :]), build.total(flat)
