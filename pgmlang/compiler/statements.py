"""Checks the statements of a model, one after another, into a `Program`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from pgmlang.compiler import builtins, indexing, loops, rewrite
from pgmlang.compiler import typed as ty
from pgmlang.compiler.checker import Checker
from pgmlang.compiler.inputs import constant_array
from pgmlang.compiler.names import Let, Locals, Names
from pgmlang.compiler.program import Conditional, Default, Factor, Program, Requirement
from pgmlang.compiler.shapes import Shapes, describe, need_number, need_single, need_value
from pgmlang.compiler.signatures import bind
from pgmlang.errors import Error, Span, did_you_mean, listing
from pgmlang.syntax import ast

_DECLARING = ("const", "domain", "input", "var", "let")
_PLAIN_TYPES: dict[str, ty.Dtype] = {"real": "real", "int": "int", "text": "text"}


def compile_program(
    statements: Sequence[ast.Statement], overrides: Mapping[str, object], drawn: Collection[str] = ()
) -> Program:
    """`overrides` replace constants and set sizes. The inputs named in `drawn` are compiled as variables."""
    compiler = _Compiler(statements, overrides, drawn)
    for statement in statements:
        compiler.add(statement)
    return compiler.finish()


class _Compiler:
    def __init__(
        self, statements: Sequence[ast.Statement], overrides: Mapping[str, object], drawn: Collection[str]
    ) -> None:
        self.program = Program()
        self.names = Names(
            {t.name.name: t.span for s in statements[::-1] if s.keyword in _DECLARING for t in s.targets}
        )
        self.checker = Checker(self.names, Shapes(self.program.agreements))
        self.overrides, self.drawn = overrides, drawn
        self.settable: list[str] = []
        self.factor_names: dict[str, Span] = {}

    def add(self, statement: ast.Statement) -> None:
        rule = getattr(self, "_" + statement.keyword, None)
        if rule is None:
            raise builtins.not_yet(f"'{statement.keyword}'", statement)
        self.checker.start_statement()
        rule(statement, statement.value)

    def finish(self) -> Program:
        for name in self.overrides:
            if name not in self.settable:
                hint = f"it can set {listing(self.settable)}" if self.settable else "it has none to set"
                raise Error(
                    f"the model has no constant or size '{name}'{did_you_mean(str(name), self.settable)}", hint=hint
                )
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
        domain = self._domain_of(written, "a domain is {a, b}, {-1, 1} or a range such as 0..9")
        self.names.declare(name, replace(domain, label=name.name))

    def _domain_of(self, written: ast.Node, hint: str) -> ty.DomainSpec:
        if domain := self.checker.domain(written, {}):
            return domain
        word = written.function if isinstance(written, ast.Call) else written
        if isinstance(word, ast.Name) and not self.names.find(word, {}):
            if word.name in ("auto", "features") or (word.name == "real" and word is not written):
                raise builtins.not_yet(f"'{written.span.text}'", written)
            if word.name not in _PLAIN_TYPES:
                close = did_you_mean(word.name, ["bool", *_PLAIN_TYPES, *self.names.domains()])
                raise Error(f"no domain '{word.name}' is declared above{close}", word.span, hint)
        raise Error(f"'{written.span.text}' is not a domain", written.span, hint)

    def _axes(self, target: ast.Reference) -> tuple[ty.Axis, ...]:
        """Declared axes. A new name among them is a size."""
        for written in target.subscripts:
            if isinstance(written, ast.Slice):
                raise Error("an axis is a length or a domain", written.span, "a range of values is written a..b")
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
        if isinstance(written, ast.Name) and written.name in _PLAIN_TYPES and not self.names.declared(written.name):
            type = ty.Type(_PLAIN_TYPES[written.name])
        else:
            domain = self._domain_of(written, "an input is real, int, text, bool or a domain such as {a, b} or 1..6")
            type = ty.Type(domain.dtype, (), domain)
        for target, axes in zip(statement.targets, all_axes, strict=True):
            self._declare(target, replace(type, axes=axes), as_variable=target.name.name in self.drawn)

    def _var(self, statement: ast.Statement, written: ast.Node) -> None:
        all_axes = [self._axes(target) for target in statement.targets]
        domain = self._domain_of(written, "a variable is bool, or has a domain such as {a, b} or 0..9")
        for target, axes in zip(statement.targets, all_axes, strict=True):
            self._declare(target, ty.Type(domain.dtype, axes, domain), as_variable=True)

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
        parameters = [index.name for index in target.subscripts if isinstance(index, ast.Name)]
        if len(set(parameters)) < len(target.subscripts):
            raise Error("the indices of a 'let' are names, each used once", target.span)
        if parameters:
            self._check_names(written, set(parameters))
        else:
            self.checker.check(written, {})
        self.names.declare(target.name, Let(tuple(parameters), written, len(self.names)))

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

    def _factor(self, statement: ast.Statement, written: ast.Node) -> None:
        name = statement.targets[0].name
        if name.name in self.factor_names:
            line = self.factor_names[name.name].line
            raise Error(f"there is already a factor '{name.name}', on line {line}", name.span, "rename one of the two")
        self.factor_names[name.name] = name.span
        loop, local = loops.check(self.checker, statement.loop, {})
        score = need_number(need_single(self.checker.check(written, local), "a factor"), "a factor")
        self.program.terms += [Factor(name.name, written.span, *piece) for piece in rewrite.split_sum(score, loop)]

    def _require(self, statement: ast.Statement, written: ast.Node) -> None:
        loop, local = loops.check(self.checker, statement.loop, {})
        condition = need_single(self.checker.check(written, local), "'require'", "index it, or reduce it with all(...)")
        if condition.type.dtype != "bool":
            raise Error(f"'require' needs a condition, but {describe(condition)}", written.span, "compare it: ... == 1")
        name = f"require {written.span.text}"
        self.program.terms += [Requirement(name, written.span, *p) for p in rewrite.split_condition(condition, loop)]

    def _prob(self, statement: ast.Statement, written: ast.Node) -> None:
        loop, local = loops.check(self.checker, statement.loop, {})
        child, *parents = (self._reference(r, local) for r in (*statement.targets, *statement.parents))
        need_single(child, "the child of a 'prob'", f"use a loop: prob {child.span.text}[i] = ... for i in ...")
        if isinstance(written, ast.Call) and written.function.name == "normal" and not self.names.declared("normal"):
            distribution = self._normal(written, child, local)
        else:
            distribution = need_number(self.checker.check(written, local), "a 'prob'")
            self._check_table(distribution, child, parents, written.span)
        span = statement.span.to(written.span)
        name = " | ".join(filter(None, (child.span.text, listing(parent.span.text for parent in parents))))
        self.program.terms.append(Conditional(name, span, child, tuple(parents), distribution, loop))

    def _reference(self, reference: ast.Reference, local: Locals) -> ty.Node:
        node = self.checker.check(reference.name, local)
        if not isinstance(self.names.find(reference.name, local), ty.Variable | ty.Input):
            raise Error(f"'{reference.name.name}' is not a variable or an input", reference.name.span)
        if reference.subscripts:
            node = indexing.subscript(self.checker, node, reference.subscripts, local, reference.span)
        if any(arg.random for arg in node.args[1:]):
            raise Error("a variable cannot choose the child or a parent of a 'prob'", reference.span)
        return node

    def _normal(self, call: ast.Call, child: ty.Node, local: Locals) -> ty.Node:
        if child.type.dtype != "real":
            raise Error(f"'normal' is for a real input, but {describe(child)}", child.span)
        args = (self.checker.check(arg, local) for arg in bind(call, ["mean", "sd"]).values())
        checked = tuple(need_number(need_single(arg, "'normal'"), "'normal'") for arg in args)
        return ty.Function(call.span, ty.Type("real"), checked, "normal")

    def _check_table(self, table: ty.Node, child: ty.Node, parents: list[ty.Node], span: Span) -> None:
        if child.type.domain is None:
            hint = "give it a domain" + (", or use normal(mean, sd)" if child.type.dtype == "real" else "")
            raise Error(f"a table needs a child with a domain, but {describe(child)}", child.span, hint)
        family = [*parents, child] if table.rank != 1 else [child]
        for member in family:
            if member.rank or member.type.domain is None:
                hint = "give one row as a formula of the parents, such as [1 - p, p]"
                raise Error(
                    f"a whole table needs parents that are single values of a domain, but {describe(member)}",
                    member.span,
                    hint,
                )
        axes = [ty.Axis(m.span.text, m.type.domain.size) for m in family if m.type.domain]
        cause = f"this 'prob' needs a table with axes {ty.show_axes(axes)} (the parents, then the child), "
        cause += f"but it has {ty.show_axes(table.type.axes) if table.rank else 'a single number'}"
        if table.rank != len(axes):
            raise Error(cause, span)
        for needed, actual, member in zip(axes, table.type.axes, family, strict=True):
            self.checker.shapes.agree(needed, actual, span, cause)
            own = member.type.domain
            if own and actual.domain and actual.domain.fixed != own.fixed:
                raise Error(f"{cause}: '{member.span.text}' takes {own.fixed}, not {actual.domain.fixed}", span)

    def _infer(self, statement: ast.Statement, written: ast.Node) -> None:
        defaults = self.program.defaults
        if statement.keyword in defaults:
            line = defaults[statement.keyword].span.line
            raise Error(f"'{statement.keyword}' is already chosen, on line {line}", statement.span)
        call = ast.Call(written.span, written, (), ()) if isinstance(written, ast.Name) else written
        assert isinstance(call, ast.Call)
        if call.arguments:
            raise Error("options are written name=value", call.arguments[0].span)
        bound = bind(call, [], [keyword.name for keyword, _ in call.keywords])
        options = {name: self._option(value) for name, value in bound.items()}
        defaults[statement.keyword] = Default(call.function.name, options, written.span)

    _map = _infer

    def _option(self, written: ast.Node) -> object:
        if isinstance(written, ast.Name):  # a bare word is just a word
            return written.name
        value = self.checker.fold(need_single(self.checker.check(written, {}), "an option"))
        if not isinstance(value, ty.Literal):
            raise Error("an option cannot depend on a variable or on the data", written.span)
        return value.value.item()
