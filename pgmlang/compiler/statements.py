"""Checks the statements of a model, one after another, into a `Program`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product

from pgmlang.compiler import builtins, distributions, energies, loops, parameters, rewrite, trees
from pgmlang.compiler import typed as ty
from pgmlang.compiler.checker import Checker
from pgmlang.compiler.inputs import constant_array
from pgmlang.compiler.names import FeatureSet, Let, Names
from pgmlang.compiler.program import Default, EnergyTerm, Factor, Program, Requirement
from pgmlang.compiler.shapes import Shapes, describe, need_number, need_single, need_value
from pgmlang.compiler.signatures import bind
from pgmlang.errors import Error, Span, did_you_mean, listing
from pgmlang.ir.variables import Domain
from pgmlang.syntax import ast

_DECLARING = ("const", "domain", "input", "var", "param", "let", "features")
_DEFAULTS = ("data", "train", "infer", "map")  # these may use names from further down
_PLAIN_TYPES: dict[str, ty.Dtype] = {"real": "real", "int": "int", "text": "text"}
_AUTO_TYPES: tuple[ty.Dtype, ...] = ("text", "int", "bool")
_MOST_GUESSES = 3  # each multiplies the attempts, so later `auto` domains share the last


def compile_program(
    statements: Sequence[ast.Statement],
    overrides: Mapping[str, object],
    settled: Mapping[str, Domain],
    drawn: Collection[str] = (),
) -> Program:
    """`overrides` replace constants and set sizes. The inputs named in `drawn` are compiled as variables.

    An `auto` domain that is not `settled` may turn out to hold any of `_AUTO_TYPES`, so the model need only suit one.
    """
    failures = []
    count = sum(isinstance(own.value, ast.Name) and own.value.name == "auto" for own in statements)
    for guesses in product(_AUTO_TYPES, repeat=min(count, _MOST_GUESSES)):
        compiler = _Compiler(statements, overrides, settled, drawn, guesses)
        try:
            for statement in sorted(statements, key=lambda statement: statement.keyword in _DEFAULTS):
                compiler.add(statement)
        except Error as failure:
            if not compiler.program.auto or settled:
                raise
            failures.append(failure)
        else:
            return compiler.finish()
    raise max(failures, key=lambda failure: failure.at.line if isinstance(failure.at, Span) else 0)


def _indices(statement: ast.Statement) -> tuple[str, ...]:
    (target,) = statement.targets
    names = tuple(index.name for index in target.subscripts if isinstance(index, ast.Name))
    if len(set(names)) < len(target.subscripts):
        raise Error(f"the indices of a '{statement.keyword}' are names, each used once", target.span)
    return names


class _Compiler:
    def __init__(
        self,
        statements: Sequence[ast.Statement],
        overrides: Mapping[str, object],
        settled: Mapping[str, Domain],
        drawn: Collection[str],
        guesses: Sequence[ty.Dtype],
    ) -> None:
        self.program = Program()
        self.names = Names(
            {t.name.name: t.span for s in statements[::-1] if s.keyword in _DECLARING for t in s.targets}
        )
        self.checker = Checker(self.names, Shapes(self.program.agreements))
        self.overrides, self.settled, self.drawn, self.guesses = overrides, settled, drawn, guesses
        self.settable: list[str] = []
        self.factor_names: dict[str, Span] = {}

    def add(self, statement: ast.Statement) -> None:
        self.checker.start_statement()
        getattr(self, "_" + statement.keyword)(statement, statement.value)

    def finish(self) -> Program:
        for name in self.overrides:
            if name not in self.settable:
                hint = f"it can set {listing(self.settable)}" if self.settable else "it has none to set"
                raise Error(
                    f"the model has no constant or size '{name}'{did_you_mean(str(name), self.settable)}", hint=hint
                )
        trees.check_placement(self.program)
        return self.program

    def _model(self, statement: ast.Statement, _: None) -> None:
        if self.program.name:
            raise Error(f"the model is already named '{self.program.name}'", statement.span, "a file holds one model")
        self.program.name = statement.targets[0].name.name

    def _const(self, statement: ast.Statement, written: ast.Node) -> None:
        (target,) = statement.targets
        name = target.name.name
        self.settable.append(name)
        if name in self.overrides:
            array = constant_array(self.overrides[name], name)
            axes = tuple(ty.plain_axis(size, target.span) for size in array.shape)
            value: ty.Node = ty.Literal(target.span, ty.Type(ty.DTYPE_OF_KIND[array.dtype.kind], axes), (), array)
        else:
            value = self.checker.fold(need_value(self.checker.check(written, {}), "a constant"))
        if not isinstance(value, ty.Literal):
            raise Error("a constant cannot depend on a variable or on the data", written.span, "use 'let' instead")
        if target.subscripts:
            axes = tuple(loops.axis(self.checker, axis, {}) for axis in target.subscripts)
            value = self._with_axes(value, axes, target)
        self.names.declare(target.name, value)

    def _with_axes(self, value: ty.Literal, axes: tuple[ty.Axis, ...], target: ast.Reference) -> ty.Node:
        """A table under the declared axes. A single value fills them."""
        shapes = self.checker.shapes
        if not value.rank:
            return ty.Function(target.span, replace(value.type, axes=axes), (value, *(a.size for a in axes)), "fill")
        cause = f"'{target.name.name}' is declared with axes {ty.show_axes(axes)}, "
        cause += f"but its value has {ty.show_axes(value.type.axes)}"
        if value.rank != len(axes):
            raise Error(cause, value.span)
        for declared, actual in zip(axes, value.type.axes, strict=True):
            shapes.agree(declared, actual, value.span, cause)
        return replace(value, type=replace(value.type, axes=axes))

    def _domain(self, statement: ast.Statement, written: ast.Node) -> None:
        name = statement.targets[0].name
        domain = self._domain_of(statement, written, "a domain is {a, b}, {-1, 1}, a range such as 0..9, or auto")
        domain = self.program.domains[name.name] = replace(domain, label=name.name)
        self.names.declare(name, domain)

    def _domain_of(self, statement: ast.Statement, written: ast.Node, hint: str) -> ty.DomainSpec:
        if domain := self.checker.domain(written, {}):
            return domain
        if self._is_word(written, "auto"):
            return self._auto(statement.targets[0].name.name, written.span)
        word = written.function if isinstance(written, ast.Call) else written
        if isinstance(word, ast.Name) and not self.names.find(word, {}):
            if word.name == "real" and isinstance(written, ast.Call) and statement.keyword == "var":
                return energies.interval(self.checker, written)
            if word.name not in (*_PLAIN_TYPES, "features"):
                close = did_you_mean(word.name, ["bool", "auto", *_PLAIN_TYPES, *self.names.domains()])
                raise Error(f"no domain '{word.name}' is declared above{close}", word.span, hint)
        raise Error(f"'{written.span.text}' is not a domain", written.span, hint)

    def _is_word(self, written: ast.Node, *words: str) -> bool:
        return isinstance(written, ast.Name) and written.name in words and not self.names.declared(written.name)

    def _auto(self, name: str, span: Span) -> ty.DomainSpec:
        if values := self.settled.get(name):
            dtype = ty.DTYPE_OF_KIND[values.array.dtype.kind]
            domain = ty.DomainSpec(name, dtype, ty.scalar(len(values), span), values, auto=True)
        else:
            guess = self.guesses[min(len(self.program.auto), _MOST_GUESSES - 1)]
            domain = ty.DomainSpec(name, guess, ty.Size(span, ty.INT, (), name), auto=True)
        self.program.auto[name] = domain
        return domain

    def _axes(self, target: ast.Reference) -> tuple[ty.Axis, ...]:
        """Declared axes. A new name among them is a size."""
        for written in target.subscripts:
            if self.names.features_axis(written, {}):
                cause = f"the features '{written.span.text}' cannot be an axis of an input or a variable"
                raise Error(cause, written.span, "they are found in the data, so they can only shape a 'param'")
            if isinstance(written, ast.Name) and written.name != "bool" and not self.names.declared(written.name):
                self._size(written)
        return tuple(loops.axis(self.checker, written, {}) for written in target.subscripts)

    def _size(self, name: ast.Name) -> None:
        self.settable.append(name.name)
        if name.name not in self.overrides:
            self.program.sizes[name.name] = ty.Size(name.span, ty.INT, (), name.name)
            self.names.declare(name, self.program.sizes[name.name])
            return
        size = constant_array(self.overrides[name.name], name.name)
        if size.ndim or size.dtype.kind != "i":
            raise Error(f"the size '{name.name}' must be set to a whole number, not {self.overrides[name.name]!r}")
        self.names.declare(name, ty.scalar(int(size), name.span))

    def _input(self, statement: ast.Statement, written: ast.Node) -> None:
        all_axes = [self._axes(target) for target in statement.targets]
        if self._is_word(written, "features"):
            for target, axes in zip(statement.targets, all_axes, strict=True):
                name = target.name.name
                rows = self.program.inputs[name] = ty.Input(target.span, ty.Type("int", axes), (), name)
                type = ty.Type("real", (*axes, self._features_axis(target)))
                self.names.declare(target.name, ty.Features(target.span, type, (rows,), name))
            return
        if isinstance(written, ast.Name) and self._is_word(written, *_PLAIN_TYPES):
            type = ty.Type(_PLAIN_TYPES[written.name])
        else:
            hint = "an input is real, int, text, features, bool or a domain such as {a, b} or 1..6"
            domain = self._domain_of(statement, written, hint)
            type = ty.Type(domain.dtype, (), domain)
        for target, axes in zip(statement.targets, all_axes, strict=True):
            self._declare(target, replace(type, axes=axes), as_variable=target.name.name in self.drawn)

    def _var(self, statement: ast.Statement, written: ast.Node) -> None:
        all_axes = [self._axes(target) for target in statement.targets]
        domain = self._domain_of(statement, written, "a variable is bool, or has a domain such as {a, b} or 0..9")
        for target, axes in zip(statement.targets, all_axes, strict=True):
            self._declare(target, ty.Type(domain.dtype, axes, domain), as_variable=True)

    def _param(self, statement: ast.Statement, written: ast.Node | None) -> None:
        for target in statement.targets:
            own = self.program.params[target.name.name] = parameters.check(self.checker, target, written)
            self.names.declare(target.name, own.node)

    def _declare(self, target: ast.Reference, type: ty.Type, as_variable: bool) -> None:
        name = target.name.name
        node: ty.Node
        if as_variable:
            node = self.program.variables[name] = ty.Variable(target.span, type, (), name)
        else:
            node = self.program.inputs[name] = ty.Input(target.span, type, (), name)
        self.names.declare(target.name, node)

    def _let(self, statement: ast.Statement, written: ast.Node) -> None:
        (target,) = statement.targets
        indices = _indices(statement)
        if indices:
            self._check_names(written, set(indices))
        else:
            self.checker.check(written, {})
        self.names.declare(target.name, Let(indices, written, len(self.names)))

    def _features(self, statement: ast.Statement, written: ast.Node) -> None:
        (target,) = statement.targets
        if not (isinstance(written, ast.Set) and written.items):
            raise Error("features are a set of templates", written.span, "write {1, word[t], suffix(word[t], 3)}")
        indices = _indices(statement)
        for item in written.items:
            self._check_names(item, set(indices))
        self.names.declare(target.name, FeatureSet(indices, written, len(self.names), self._features_axis(target)))

    def _features_axis(self, target: ast.Reference) -> ty.Axis:
        name = target.name.name
        self.program.features[name] = ty.Axis(name, ty.Size(target.span, ty.INT, (), name))
        return self.program.features[name]

    def _check_names(self, node: ast.Node, bound: set[str]) -> None:
        """The types in a `let` with indices depend on its use, but a misspelt name is wrong in any."""
        if isinstance(node, ast.Name) and node.name not in {*bound, "bool"} and not self.names.find(node, {}):
            raise self.names.unknown(node, {}, builtins.NAMES)
        if isinstance(node, ast.Comprehension):
            patterns = [clause.pattern for clause in node.loop if clause.pattern]
            bound = set(bound)
            while patterns:
                pattern = patterns.pop()
                patterns += pattern.children()
                bound |= {pattern.name} if isinstance(pattern, ast.Name) else set()
        for child in () if isinstance(node, ast.Set) else node.children():
            self._check_names(child, bound)

    def _term_name(self, statement: ast.Statement) -> ast.Name:
        name = statement.targets[0].name
        if name.name in self.factor_names:
            line = self.factor_names[name.name].line
            raise Error(
                f"there is already a factor or energy '{name.name}', on line {line}", name.span, "rename one of the two"
            )
        self.factor_names[name.name] = name.span
        return name

    def _energy(self, statement: ast.Statement, written: ast.Node) -> None:
        name = self._term_name(statement)
        value = need_number(need_single(self.checker.check(written, {}), "an energy"), "an energy")
        energies.check(value)
        self.program.terms.append(EnergyTerm(name.name, written.span, value, ()))

    def _factor(self, statement: ast.Statement, written: ast.Node) -> None:
        name = self._term_name(statement)
        loop, local = loops.check(self.checker, statement.loop, {})
        score = need_number(need_single(self.checker.check(written, local), "a factor"), "a factor")
        for piece in rewrite.split_sum(score, loop):
            self.program.terms.append(energies.if_real(Factor(name.name, written.span, *piece)))

    def _require(self, statement: ast.Statement, written: ast.Node) -> None:
        loop, local = loops.check(self.checker, statement.loop, {})
        condition = need_single(self.checker.check(written, local), "'require'", "index it, or reduce it with all(...)")
        if condition.type.dtype != "bool":
            raise Error(f"'require' needs a condition, but {describe(condition)}", written.span, "compare it: ... == 1")
        if condition.learned:
            cause = "a hard constraint cannot be learned, but this reads a parameter or has dropout"
            raise Error(cause, written.span, "write it as a factor, or make the parameter a 'const'")
        energies.refuse_real([condition], "a 'require'")
        name = f"require {written.span.text}"
        self.program.terms += [Requirement(name, written.span, *p) for p in rewrite.split_condition(condition, loop)]

    def _prob(self, statement: ast.Statement, written: ast.Node) -> None:
        term = distributions.check(self.checker, statement, written)
        energies.refuse_real([term.child, *term.parents, term.distribution], "a 'prob'")
        self.program.terms.append(term)

    def _train(self, statement: ast.Statement, written: ast.Node) -> None:
        self.program.stages.append(self._default(written))

    def _infer(self, statement: ast.Statement, written: ast.Node) -> None:
        defaults = self.program.defaults
        if statement.keyword in defaults:
            line = defaults[statement.keyword].span.line
            raise Error(f"'{statement.keyword}' is already chosen, on line {line}", statement.span)
        defaults[statement.keyword] = self._default(written)

    _map = _data = _infer

    def _default(self, written: ast.Node) -> Default:
        call = ast.Call(written.span, written, (), ()) if isinstance(written, ast.Name) else written
        assert isinstance(call, ast.Call)
        if call.arguments:
            raise Error("options are written name=value", call.arguments[0].span)
        bound = bind(call, [], [keyword.name for keyword, _ in call.keywords])
        return Default(call.function.name, {name: self._option(value) for name, value in bound.items()}, written.span)

    def _option(self, written: ast.Node) -> object:
        if isinstance(written, ast.Name):  # a bare word is just a word
            return written.name
        if isinstance(written, ast.List):
            return list(map(self._option, written.items))
        value = self.checker.fold(need_single(self.checker.check(written, {}), "an option"))
        if not isinstance(value, ty.Literal):
            raise Error("an option cannot depend on a variable or on the data", written.span)
        return value.value.item()
