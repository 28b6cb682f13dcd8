"""Checks subscripts, and turns the values in them into positions."""

from __future__ import annotations

from collections.abc import Sequence

from pgmlang.base.errors import Error, Span, plural
from pgmlang.language import typed_tree as ty
from pgmlang.language.check import domains, scope_reduction
from pgmlang.language.check.checker import Checker
from pgmlang.language.check.symbol_table import Locals
from pgmlang.language.check.type_rules import describe
from pgmlang.language.syntax import ast


def spread(nodes: Sequence[ty.Node]) -> list[ty.Node]:
    """Return `nodes` with each tuple replaced by its items."""
    return [item for node in nodes for item in (spread(node.args) if isinstance(node, ty.Group) else [node])]


def subscript(checker: Checker, base: ty.Node, subscripts: Sequence[ast.Node], local: Locals, span: Span) -> ty.Node:
    """Return the typed node for `base[subscripts]`."""
    if isinstance(base, ty.Group):
        at = checker.whole(subscripts[0], local, "a tuple's index")
        if len(subscripts) > 1 or not isinstance(at, ty.Literal) or not 0 <= at.value < len(base.args):
            raise Error(f"'{base.span.text}' is a tuple, and takes one fixed index in 0..{len(base.args) - 1}", span)
        return base.args[int(at.value)]
    if not base.rank:
        raise Error(f"{describe(base)}, so it takes no index", span)
    axes = base.type.axes
    given: list[ty.Node | ast.Slice] = []
    for written in subscripts:
        domain = axes[len(given)].domain if len(given) < len(axes) else None
        given += [written] if isinstance(written, ast.Slice) else spread([checker.value_of(written, local, domain)])
    if len(given) > len(axes):
        count = plural(len(given), "index", "indices")
        raise Error(f"'{base.span.text}' has axes {ty.show_axes(axes)}, but is given {count}", span)
    for part in given:
        if isinstance(base, ty.Variable) and isinstance(part, ty.Node) and part.random:
            hint = f"choose with a condition: sum({base.name}[i] * ({part.span.text} == i) for i in ...)"
            raise Error(f"inputs may index the variable '{base.name}', but variables may not", part.span, hint)
    if sum(isinstance(part, ty.Node) and part.rank > 0 for part in given) > 1:
        raise Error("only one index may be an array", span, "use a loop: sum(table[a[i], b[i]] for i in N)")
    parts = [
        _slice(checker, part, axis, local) if isinstance(part, ast.Slice) else _position(checker, part, axis, base)
        for part, axis in zip(given, axes, strict=False)
    ]
    return scope_reduction.index(base, parts, span)


def _slice(checker: Checker, part: ast.Slice, axis: ty.Axis, local: Locals) -> ty.Node | None:
    """Return the range of positions that a slice takes, or None for the whole axis."""
    if part.start is None and part.stop is None:
        return None
    first = axis.domain.first if axis.domain else ty.scalar(0, part.span)
    if first is None:
        raise Error(f"the axis {axis.label} lists its values, so it takes one of them or ':'", part.span)

    def place(bound: ast.Node) -> ty.Node:
        apply, value = checker.shapes.apply, checker.whole(bound, local, "a slice")
        return checker.fold(apply("+", [value, apply("negative", [first], bound.span)], bound.span))

    start = place(part.start) if part.start else ty.scalar(0, part.span)
    stop = place(part.stop) if part.stop else axis.size
    if any(isinstance(bound, ty.Literal) and bound.value < 0 for bound in (start, stop)):
        raise Error(
            "this slice has a bound before the start of its axis",
            part.span,
            f"nothing wraps: write {axis.label} - 1 for -1",
        )
    length = domains.length_between(checker, start, stop, 0)
    return ty.Range(part.span, ty.Type("int", (ty.Axis(part.span.text, length),)), (start, length))


def _position(checker: Checker, index: ty.Node, axis: ty.Axis, base: ty.Node) -> ty.Node:
    """Return the position along `axis` that an index stands for."""
    domain = axis.domain
    index = domains.conform(index, domain)
    index_domain, dtype = index.type.domain, index.type.dtype
    what = f"'{base.span.text}' has axes {ty.show_axes(base.type.axes)}, but is indexed with '{index.span.text}'"
    if dtype == "real":
        hint = "divide with // to get a whole number" if "/" in index.span.text else "an index is a whole number"
        raise Error(f"{what}, which is a real number", index.span, hint)
    if domain is None and dtype == "text" and index_domain:  # named values index a plain axis by position
        if index_domain.auto:
            raise Error(f"{what}, whose values the data sets", index.span, f"declare that axis as {index_domain.label}")
        checker.shapes.agree(
            axis, index_domain.axis, index.span, f"{what}, which takes the values {index_domain.fixed}"
        )
        domain = index_domain
    if (dtype == "text") != (domain is not None and domain.dtype == "text"):
        hint = f"that axis takes the values {domain.fixed or domain.label}" if domain else "that axis takes numbers"
        if dtype == "text" and not index_domain and base.learned:
            hint = "to learn one weight per text value, put it in a 'features' set"
        raise Error(f"{what}, which is {ty.Type(dtype, (), index_domain)}", index.span, hint)
    return position(index, domain) if domain else index


def position(value: ty.Node, domain: ty.DomainSpec) -> ty.Node:
    """Return a node for the position of `value` among the domain's values."""
    return ty.Position(value.span, ty.Type("int", value.type.axes), (value,), domain)
