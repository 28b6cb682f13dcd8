"""Parameters: their declarations, their shapes and their first values."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from pgmlang.base.errors import Error
from pgmlang.graph.arrays import Array
from pgmlang.language import typed_tree as ty
from pgmlang.language.check import loops
from pgmlang.language.check.checker import Checker
from pgmlang.language.check.signatures import bind
from pgmlang.language.check.type_rules import need_number
from pgmlang.language.ground.lower import Lowering
from pgmlang.language.program import Parameter, Program
from pgmlang.language.syntax import ast


def check(checker: Checker, target: ast.Reference, written: ast.Node | None) -> Parameter:
    """Check a `param` declaration. If it declares no axes, the parameter has those of its initial table."""
    name, start = target.name.name, _start(checker, written) if written else ty.scalar(0.0, target.span)
    axes = tuple(loops.axis(checker, axis, {}) for axis in target.subscripts) or start.type.axes
    for axis in axes:
        if any(isinstance(node, ty.Input) for node in ty.within(axis.size)):
            raise Error(f"the axis {axis.label} of '{name}' cannot depend on the values of an input", target.span)
    if start.rank:
        cause = f"'{name}' is declared with axes {ty.show_axes(axes)}, "
        cause += f"but its table has {ty.show_axes(start.type.axes)}"
        checker.shapes.agree_all(axes, start.type.axes, start.span, cause)
    return Parameter(ty.Param(target.span, ty.Type("real", axes), (), name), start)


def _start(checker: Checker, written: ast.Node) -> ty.Node:
    name = written.function.name if isinstance(written, ast.Call) else None
    if isinstance(written, ast.Call) and name in ("randn", "glorot") and not checker.names.declared(name):
        given = bind(written, [], ["sd"] if name == "randn" else [])
        sd = _constant(checker, given["sd"]) if given else ty.scalar(1.0, written.span)
        if sd.rank or sd.value < 0:
            raise Error("the sd of 'randn' is one number that is 0 or more", sd.span)
        return ty.Function(written.span, ty.Type("real"), (sd,), name)
    return _constant(checker, written)


def _constant(checker: Checker, written: ast.Node) -> ty.Literal:
    value = checker.fold(need_number(checker.check(written, {}), "a parameter"))
    if not (isinstance(value, ty.Literal) and np.isfinite(value.value).all()):
        raise Error("a parameter starts as finite constants, randn(sd) or glorot()", written.span)
    return value


def shaping_sizes(program: Program) -> dict[str, ty.Param]:
    """Return the sizes set by the data that shape a parameter, each with one parameter that it shapes."""
    return {
        node.name: parameter.node
        for parameter in program.params.values()
        for axis in parameter.node.type.axes
        for node in ty.within(axis.size)
        if isinstance(node, ty.Size) and node.name in program.sizes
    }


def shapes(program: Program, lowering: Lowering) -> dict[str, tuple[int, ...]]:
    """Return each parameter's shape, after checking that they all fit in memory."""
    by_name = {name: tuple(lowering.shapes(parameter.node)[0].tolist()) for name, parameter in program.params.items()}
    total = 0
    for name, shape in by_name.items():
        count = math.prod(shape)
        what = f"'{name}', with {count:,} entries," + (" and the parameters before it," if total else "")
        total += count
        lowering.budget.require(8.0 * total, what, program.params[name].node.span)
    return by_name


def first_values(program: Program, shapes: Mapping[str, tuple[int, ...]], seed: int) -> dict[str, Array]:
    """Return the initial values. Each parameter has a separate random stream, seeded by its name."""
    return {
        name: _drawn(program.params[name].start, shape, np.random.default_rng([seed, *name.encode()]))
        for name, shape in shapes.items()
    }


def _drawn(start: ty.Node, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    if isinstance(start, ty.Literal):
        if start.rank and start.value.shape != shape:
            raise Error(f"this table has the shape {list(start.value.shape)}, and must have {list(shape)}", start.span)
        return np.full(shape, start.value, float) if start.value.any() else np.zeros(shape)
    assert isinstance(start, ty.Function)
    if start.name == "randn":
        (sd,) = start.args
        assert isinstance(sd, ty.Literal)
        return random.normal(0.0, float(sd.value), shape)
    fans = math.prod(shape[:-2]) * sum((1, 1, *shape)[-2:])  # a kernel's first axes multiply both fans
    bound = math.sqrt(6 / max(fans, 1))  # Glorot and Bengio 2010
    return random.uniform(-bound, bound, shape)
