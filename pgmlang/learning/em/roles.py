"""Finds what each parameter of a Bayesian network stands for, if that is simple enough for a closed form."""

from __future__ import annotations

from typing import Literal

from pgmlang.language import typed_tree as ty
from pgmlang.language.program import Conditional, EnergyTerm, Program

Role = Literal["table", "mean", "sd", "log_sd", "rate", "log_rate", "means", "cov"]


def _unindexed(node: ty.Node) -> ty.Node:
    while isinstance(node, ty.Index):
        node = node.args[0]
    return node


def _exponent(node: ty.Node) -> ty.Node | None:
    return node.args[0] if isinstance(node, ty.Apply) and node.op == "exp" else None


def _whole(node: ty.Node, axes: int) -> ty.Node:
    """Return the array of which the node is some entries, with these last axes whole; or else the node."""
    while isinstance(node, ty.Index) and not any(node.parts[node.args[0].rank - axes :]):
        node = node.args[0]
    return node


def _positive(node: ty.Node, plain: Role, logged: Role) -> tuple[ty.Node, Role]:
    logs = _exponent(node := _unindexed(node))
    return (_unindexed(logs), logged) if logs else (node, plain)


def _uses(term: Conditional) -> list[tuple[ty.Node, Role]]:
    """Return the operands of a distribution, without their indices, and the role that each would have."""
    operands = term.distribution.args
    match term.density:
        case "normal":
            return [(_unindexed(operands[0]), "mean"), _positive(operands[1], "sd", "log_sd")]
        case "poisson":
            return [_positive(operands[0], "rate", "log_rate")]
        case "mvnormal":
            return [(_whole(operands[0], 1), "means"), (_whole(operands[1], 2), "cov")]
    logs = _exponent(term.distribution)
    if isinstance(logs, ty.Function) and logs.name == "log_softmax":
        return [(_whole(logs.args[0], 1), "table")]
    return [(term.distribution, "table")]


def roles_of(program: Program) -> dict[str, Role] | None:
    """Return the role of each parameter that is read, or None unless each has exactly one.

    A table is `softmax(w)`, or that of some rows of `w`. A mean is an entry of a parameter, and so is a standard
    deviation, a rate or the log of one. A vector of means and a covariance are the last axes of a parameter.
    """
    roles: dict[str, Role] = {}
    for term in program.terms:
        if not isinstance(term, Conditional):
            if term.score.learned or isinstance(term, EnergyTerm) or program.is_dense:
                return None
            continue
        if (term.density and term.child.random) or isinstance(_unindexed(term.distribution), ty.Param):
            return None
        for node, role in _uses(term):
            if node.learned and not (isinstance(node, ty.Param) and roles.setdefault(node.name, role) == role):
                return None
    return roles
