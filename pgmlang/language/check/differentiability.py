"""Checks that an `energy` is a differentiable function of its variables, and that only energies read real ones."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pgmlang.base.errors import Error
from pgmlang.graph.variables import Interval
from pgmlang.language import typed_tree as ty
from pgmlang.language.check.checker import Checker
from pgmlang.language.check.signatures import bind
from pgmlang.language.check.type_rules import need_number
from pgmlang.language.program import EnergyTerm, Factor
from pgmlang.language.syntax import ast
from pgmlang.language.text import FUNCTIONS

_STEPS = {*ty.COMPARISONS, "and", "or", "not", "//", "%", "any", "all", "all_different"}
_REMEDY = "use the variable as a number, or onehot(y), which is its distribution; or write this as a factor"


def check(energy: ty.Node) -> None:
    """Raise if the energy is not a differentiable function of its variables."""
    for node in ty.within(energy):
        if node.random and (fault := _fault(node)):
            raise Error(f"an energy must be differentiable, but '{node.span.text}' {fault}", node.span, _REMEDY)


def interval(checker: Checker, written: ast.Call) -> ty.DomainSpec:
    """Return the domain `real(low, high)`."""
    ends = [
        checker.fold(need_number(checker.check(end, {}), "'real'")) for end in bind(written, ["low", "high"]).values()
    ]
    values = tuple(float(end.value) for end in ends if isinstance(end, ty.Literal) and not end.rank)
    if len(values) < 2 or not -math.inf < values[0] < values[1] < math.inf:
        raise Error("'real' takes two finite constants, the smaller first", written.span)
    return ty.DomainSpec(written.span.text, "real", ty.scalar(2, written.span), Interval(values))  # type: ignore[arg-type]


def real_variable(roots: Iterable[ty.Node]) -> ty.Node | None:
    """Return the first real variable that the formulas read, if any."""
    nodes = (node for root in roots if root.random for node in ty.within(root))
    return next((node for node in nodes if isinstance(node, ty.Variable) and node.type.dtype == "real"), None)


def refuse_real(roots: Iterable[ty.Node], use: str) -> None:
    """Raise if the formulas read a real variable. `use` names them in the error."""
    if node := real_variable(roots):
        raise Error(f"{use} cannot read the real variable '{node.span.text}'", node.span, "use an energy or a factor")


def if_real(factor: Factor) -> Factor:
    """Return the factor, or an equivalent energy if it reads a real variable and so has no table."""
    if not real_variable([factor.score]):
        return factor
    check(factor.score)
    span, real = factor.span, ty.Type("real")
    total = ty.over("sum", factor.score, factor.loop, real, span) if factor.loop else factor.score
    return EnergyTerm(factor.name, span, ty.Apply(span, real, (total,), "negative"), ())


def _fault(node: ty.Node) -> str | None:
    """Return why the node is not differentiable in the variables, as a phrase; or None if it is."""
    match node:
        case ty.Apply() | ty.Reduce() | ty.Over() if node.op in _STEPS:
            return "rounds a variable" if node.op in ("//", "%") else "compares a variable"
        case ty.Apply(op="where") if node.args[0].random:
            return "chooses by a variable"
        case ty.Index() | ty.Features() if any(arg.random for arg in node.args[isinstance(node, ty.Index) :]):
            return "indexes by a variable"
        case ty.Function() if node.name in FUNCTIONS:
            return "takes a variable as text"
        case ty.Function(name="onehot" | "is_state"):
            read = node.args[0].args[0] if isinstance(node.args[0], ty.Index) else node.args[0]
            return None if isinstance(read, ty.Variable) and read.type.dtype != "real" else "needs a discrete variable"
    return None
