"""A model's text, compiled: the one door through which the rest of the package uses the compiler."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pgmlang.compiler import ground
from pgmlang.compiler import typed as ty
from pgmlang.compiler.program import Conditional
from pgmlang.compiler.statements import compile_program
from pgmlang.errors import Error, Source
from pgmlang.ir.arrays import Array
from pgmlang.ir.problem import Problem
from pgmlang.ir.variables import Domain
from pgmlang.limits import Budget
from pgmlang.syntax.parser import parse

_TRIAL_SIZE = 4


class Compiled:
    def __init__(self, source: Source, constants: Mapping[str, object]) -> None:
        self.source, self.constants = source, dict(constants)
        self._statements = parse(source.text, source.name)
        self.program = compile_program(self._statements, self.constants)
        if not self.program.variables and not self.program.observed:
            raise Error("the model has no variables", source.name, "declare one: var x : bool")

    def ground(self, inputs: Mapping[str, object], budget: Budget) -> Problem:
        return ground.ground(self.program, inputs, budget)

    def ground_to_draw(self, inputs: Mapping[str, object], budget: Budget) -> tuple[Problem, dict[str, Array]]:
        """Observed inputs that `inputs` lacks become variables, or draws if real. Also returns those that it has."""
        program = self.program
        missing = [name for name in program.observed if name not in inputs]
        real = frozenset(name for name in missing if program.inputs[name].type.domain is None)
        for term in program.terms if real else ():
            nodes = [term.distribution, *term.parents] if isinstance(term, Conditional) else [term.score]
            for node in (*nodes, *ty.loop_operands(term.loop)):
                if use := _use_of(node, real):
                    raise Error(
                        f"'{use.name}' cannot be drawn, because it is used here", use.span, "give it as an input"
                    )
        if discrete := set(missing) - real:
            program = compile_program(self._statements, self.constants, discrete)
        problem = ground.ground(program, inputs, budget, real)
        observed = {}
        if len(missing) < len(self.program.observed):
            lowering = ground.bound(program, inputs, budget, real)
            for name in self.program.observed:
                if name not in missing:
                    text = program.inputs[name].type.dtype == "text"
                    observed[name] = lowering.words.decode(lowering.inputs[name]) if text else lowering.inputs[name]
        return problem, observed

    def domain(self, name: str, inputs: Mapping[str, object]) -> Domain | None:
        """Of a variable or an input, if it has one."""
        node = self.program.variables.get(name) or self.program.inputs.get(name)
        spec = node.type.domain if node else None
        return None if spec is None else spec.fixed or ground.bound(self.program, inputs, Budget()).domain(spec)

    def needs_data(self) -> list[str]:
        """The model's inputs; or if it has none, its sizes."""
        return list(self.program.inputs or self.program.sizes)

    def trial(self, budget: Budget) -> Problem:
        """The model on small made-up data, which is enough to show the kinds of its factors."""
        program = compile_program(
            self._statements, {**dict.fromkeys(self.program.sizes, _TRIAL_SIZE), **self.constants}
        )
        inputs, random = {}, np.random.default_rng(0)
        for name, node in program.inputs.items():
            shape = [_TRIAL_SIZE if axis.known is None else axis.known for axis in node.type.axes]
            budget.require(8.0 * (len(shape) + 1) * float(np.prod(shape, dtype=float)), f"'{name}'", node.span)
            counting = np.indices(shape).sum(axis=0, dtype=np.int64)
            if node.type.domain and node.type.domain.fixed:
                inputs[name] = node.type.domain.fixed.array.take(counting, mode="wrap")
            else:
                made_up = {"real": random.random(shape), "text": np.full(shape, "Word")}
                inputs[name] = made_up.get(node.type.dtype, counting % _TRIAL_SIZE)
        return ground.ground(program, inputs, budget)


def _use_of(node: ty.Node, inputs: frozenset[str]) -> ty.Input | None:
    if isinstance(node, ty.Input) and node.name in inputs:
        return node
    return next((use for arg in node.args if arg.from_data and (use := _use_of(arg, inputs))), None)
