"""The derivative of an expression along a direction, as another expression.

Its gradient is then the Hessian times that direction, which is what differentiating through gradient steps needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.ir import expr as ex
from pgmlang.tensor import build


def _of(op: str, *args: ex.Expr | float) -> ex.Expr:
    rank = next(len(arg.shape) for arg in args if isinstance(arg, ex.Expr))
    nodes = tuple(arg if isinstance(arg, ex.Expr) else build.const(np.full([1] * rank, arg)) for arg in args)
    return ex.Apply(build.broadcast(nodes), nodes, op)


def _shared_by_ties(winners: ex.Expr, count: ex.Expr) -> ex.Expr:
    return _of("/", winners, _of("max", count, 1.0))


def _extreme(at: int, args: Sequence[ex.Expr], result: ex.Expr) -> ex.Expr:
    return _shared_by_ties(_of("==", args[at], result), _of("+", *(_of("==", arg, result) for arg in args), 0.0))


def _power(at: int, args: Sequence[ex.Expr], result: ex.Expr) -> ex.Expr:
    base, exponent = args
    return _of("*", result, _of("log", base)) if at else _of("*", exponent, _of("**", base, _of("+", exponent, -1.0)))


# As in `derivatives.SLOPES`, with expressions in place of arrays. A test holds the two together.
_SLOPES: dict[str, Callable[[int, Sequence[ex.Expr], ex.Expr], ex.Expr | float]] = {
    "*": lambda at, args, _: _of("*", *args[:at], *args[at + 1 :]) if len(args) > 1 else 1.0,
    "/": lambda at, args, result: _of("/", _of("negative", result) if at else 1.0, args[1]),
    "%": lambda at, args, _: _of("negative", _of("//", *args)) if at else 1.0,
    "**": _power,
    "negative": lambda *_: -1.0,
    "min": _extreme,
    "max": _extreme,
    "abs": lambda _, args, __: _of("+", _of(">", args[0], 0.0), _of("negative", _of("<", args[0], 0.0))),
    "exp": lambda _, __, result: result,
    "log": lambda _, args, __: _of("/", 1.0, args[0]),
    "sqrt": lambda _, __, result: _of("/", 0.5, result),
    "tanh": lambda _, __, result: _of("+", 1.0, _of("*", -1.0, result, result)),
    "relu": lambda _, args, __: _of(">", args[0], 0.0),
    "hardtanh": lambda _, args, __: _of("<", _of("abs", args[0]), 1.0),
    "sigmoid": lambda _, __, result: _of("*", result, _of("+", 1.0, _of("negative", result))),
    "softplus": lambda _, args, __: _of("sigmoid", args[0]),
}


def _zeros(node: ex.Expr) -> ex.Expr:
    return build.const(np.broadcast_to(0.0, node.shape))


def _total(terms: list[ex.Expr], node: ex.Expr) -> ex.Expr:
    terms += [_zeros(node)] * (build.broadcast(terms) != node.shape)
    return terms[0] if len(terms) == 1 else _of("+", *terms)


def _with_axes(reduced: ex.Expr, node: ex.Reduce) -> ex.Expr:
    shape = node.args[0].shape
    return build.reshape(reduced, [1 if axis - len(shape) in node.axes else size for axis, size in enumerate(shape)])


def _reduction(node: ex.Reduce, moved: ex.Expr) -> ex.Expr | None:
    (x,), result = node.args, _with_axes(node, node)

    def reduced(op: str, arg: ex.Expr) -> ex.Expr:
        return replace(node, args=(arg,), op=op)

    if node.op == "logsumexp":
        moved = _of("*", moved, _of("exp", _of("+", x, _of("negative", result))))
    elif node.op in ("min", "max"):
        winners = _of("==", x, result)
        moved = _of("*", moved, _shared_by_ties(winners, _with_axes(reduced("sum", winners), node)))
    elif node.op == "prod":  # an exact zero is nudged, so that it can be divided out of the product
        x = _of("+", x, _of("*", _of("==", x, 0.0), 1e-8))
        moved = _of("*", moved, _of("/", _with_axes(reduced("prod", x), node), x))
    elif node.op != "sum":
        return None
    return reduced("sum", moved)


def _tangent(node: ex.Expr, moved: list[ex.Expr | None]) -> ex.Expr | None:
    """From those of its operands, with None for zero."""
    known = [(at, own) for at, own in enumerate(moved) if own]
    filled = tuple(own or _zeros(arg) for own, arg in zip(moved, node.args, strict=True))
    match node:
        case ex.Apply(op="+"):
            return _total([own for _, own in known], node)
        case ex.Apply(op="where"):
            return replace(node, args=(node.args[0], *filled[1:]))
        case ex.Apply() if node.op in _SLOPES:
            return _total([_of("*", own, _SLOPES[node.op](at, node.args, node)) for at, own in known], node)
        case ex.Reduce():
            return _reduction(node, filled[0])
        case ex.MatMul():
            return _total([replace(node, args=(*node.args[:at], own, *node.args[at + 1 :])) for at, own in known], node)
        case ex.Concat():
            return replace(node, args=filled)
        case ex.Gather() | ex.Reshape() | ex.Transpose() | ex.Stacked() | ex.SparseProduct() if moved[0]:
            return replace(node, args=(filled[0], *node.args[1:]))
    return None


def tangents(roots: Sequence[ex.Expr], name: str, direction: str) -> list[ex.Expr]:
    """How fast each root changes as the parameter `name` moves along the parameter `direction`."""
    moved: dict[ex.Expr, ex.Expr] = {}
    for node in ex.walk(*roots):
        if isinstance(node, ex.Param) and node.name == name:
            moved[node] = replace(node, name=direction)
        elif any(arg in moved for arg in node.args) and (own := _tangent(node, list(map(moved.get, node.args)))):
            moved[node] = own
    return [moved.get(root) or _zeros(root) for root in roots]
