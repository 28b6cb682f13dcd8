"""Grounds a `Program` on one example's data."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from pgmlang import limits
from pgmlang.compiler import frames, inputs, scopes
from pgmlang.compiler.conditionals import Network
from pgmlang.compiler.frames import Frame
from pgmlang.compiler.lower import Lowering
from pgmlang.compiler.program import Conditional, Factor, Program, Requirement
from pgmlang.errors import Error, Infeasible, TooLarge
from pgmlang.ir import expr as ex
from pgmlang.ir.problem import Potential, Problem
from pgmlang.ir.variables import Block, Variables
from pgmlang.limits import Budget
from pgmlang.tensor import build


def ground(
    program: Program, data: Mapping[str, object], budget: Budget, drawn: frozenset[str] = frozenset()
) -> Problem:
    """`drawn` names real inputs that are missing from `data` because they are to be sampled."""
    lowering = bound(program, data, budget, drawn)
    variables = _variables(program, lowering)
    network = Network(program, lowering, variables, drawn)
    potentials: list[Potential] = []
    for term in program.terms:
        frame, _ = frames.run(lowering, term.loop, Frame())
        if not frame.rows:
            continue
        if isinstance(term, Conditional):
            potentials += network.add(term, frame)
        else:
            site = lowering.site(term.span, frame)
            potentials += scopes.potentials(
                term.name, _score(term, lowering, frame), frame.rows, site, variables, budget
            )
    network.check()
    return Problem(variables, tuple(potentials), tuple(network.draws))


def bound(
    program: Program, data: Mapping[str, object], budget: Budget, drawn: frozenset[str] = frozenset()
) -> Lowering:
    """The data, checked against every declaration and shape in the program."""
    lowering = Lowering(budget)
    inputs.bind(program, data, lowering, drawn)
    for agreement in program.agreements:
        first, second = (lowering.whole(axis.size) for axis in (agreement.first, agreement.second))
        if first != second:
            lengths = f"{agreement.first.label} is {first} and {agreement.second.label} is {second}"
            raise Error(f"{agreement.cause}: {lengths}", agreement.span)
    return lowering


def _variables(program: Program, lowering: Lowering) -> Variables:
    count = 0
    for name, node in program.variables.items():
        assert node.type.domain is not None
        shape = tuple(lowering.length(axis, Frame(), node.span) for axis in node.type.axes)
        domain = lowering.domain(node.type.domain)
        if math.prod(shape) and not len(domain):
            raise Error(f"the domain of '{name}', {domain}, is empty", node.span)
        axes = tuple(lowering.domain(axis.domain) if axis.domain else None for axis in node.type.axes)
        lowering.blocks[name] = Block(name, shape, domain, count, axes)
        count += math.prod(shape)
        lowering.budget.require(24.0 * count, f"a model of {count:,} variables", node.span)
        if max(count, *shape, 0) > limits.VARIABLES:
            raise TooLarge(f"a model may have at most {limits.VARIABLES:,} variables", node.span)
    return Variables(list(lowering.blocks.values()))


def _score(term: Factor, lowering: Lowering, frame: Frame) -> ex.Expr:
    value = lowering.lower(term.score, frame)
    if not isinstance(term, Requirement):
        return value
    if isinstance(value, ex.Const) and not value.value.all():
        turn = lowering.site(term.span, frame).turn([int(np.argmin(value.value != 0))])
        raise Infeasible(f"this condition is false whatever the variables are{turn}", term.score.span)
    return lowering.builder(term.span).apply("where", value, build.const(0.0), build.const(-math.inf))
