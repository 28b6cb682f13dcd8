"""Checks the ways of writing a domain: a name, a set of values or a range."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from pgmlang.base import limits
from pgmlang.base.errors import Error, Span, TooLarge
from pgmlang.graph.variables import BOOL, Domain, Value, label
from pgmlang.language import typed_tree as ty
from pgmlang.language.check.checker import Checker
from pgmlang.language.check.symbol_table import Locals
from pgmlang.language.syntax import ast


def is_range(node: ast.Node) -> bool:
    """Return whether the node is `a..b`."""
    return isinstance(node, ast.Chain) and node.operators == ("..",)


def check(checker: Checker, node: ast.Node, local: Locals) -> ty.DomainSpec | None:
    """Return the domain that the node names or writes out, or None if it is not a domain."""
    if isinstance(node, ast.Name):
        meaning = checker.names.find(node, local)
        if meaning is None and node.name == "bool":
            return _fixed(BOOL, "bool", node.span)
        return meaning if isinstance(meaning, ty.DomainSpec) else None
    if isinstance(node, ast.Set):
        return _listed(checker, node)
    if isinstance(node, ast.Chain) and is_range(node):
        first, last = (checker.whole(bound, local, "a range") for bound in node.operands)
        if isinstance(first, ty.Literal) and isinstance(last, ty.Literal):
            return replace(
                _fixed(integers(int(first.value), int(last.value), node.span), "int", node.span), first=first
            )
        return ty.DomainSpec(node.span.text, "int", length_between(checker, first, last, 1), first=first)
    return None


def length_between(checker: Checker, first: ty.Node, last: ty.Node, extra: int) -> ty.Node:
    """Return a node for `max(last - first + extra, 0)`."""
    span, apply = first.span.to(last.span), checker.shapes.apply
    length = apply("+", [last, apply("negative", [first], span), ty.scalar(extra, span)], span)
    return checker.fold(apply("max", [length, ty.scalar(0, span)], span))


def integers(first: int, last: int, span: Span) -> Domain:
    """Return the domain `first..last`, which includes both ends."""
    if last < first:
        raise Error(f"the domain {first}..{last} is empty", span, "a range includes both ends, the smaller first")
    if last - first >= limits.TABLE_ENTRIES:
        raise TooLarge(f"the domain {first}..{last} has more than {limits.TABLE_ENTRIES:,} values", span)
    return Domain(range(first, last + 1))


def _fixed(domain: Domain, dtype: ty.Dtype, span: Span) -> ty.DomainSpec:
    return ty.DomainSpec(span.text, dtype, ty.scalar(len(domain), span), domain)


def _listed(checker: Checker, node: ast.Set) -> ty.DomainSpec:
    """Return the domain `{a, b, …}`. Values that are names become visible to the rest of the model."""
    values: list[Value] = []
    for item in node.items:
        if isinstance(item, ast.Name):
            values.append(item.name)
        elif isinstance(item, ast.Constant) and not isinstance(item.value, float):
            values.append(item.value)
        else:
            hint = "for other numbers, index a table: const level = [0.5, 1.5], then level[x] with x : 0..1"
            raise Error("a domain's values are names, quoted text or whole numbers", item.span, hint)
    if not values:
        raise Error("this domain is empty", node.span)
    repeated, count = Counter(map(label, values)).most_common(1)[0]
    if count > 1:
        raise Error(f"the value '{repeated}' is listed twice", node.span)
    kinds = set(map(type, values))
    if kinds in ({int}, {bool}):
        return _fixed(Domain(tuple(values)), "int" if kinds == {int} else "bool", node.span)
    domain = _fixed(Domain(tuple(map(label, values))), "text", node.span)
    checker.names.add_values(domain)
    return domain


def conform(node: ty.Node, domain: ty.DomainSpec | None) -> ty.Node:
    """Return a literal as the value of `domain` that it spells (`1` and `"1"` agree), and other nodes as they are."""
    if not (isinstance(node, ty.Literal) and not node.rank and domain and domain.fixed):
        return node
    if "text" not in (node.type.dtype, domain.dtype):
        return node
    state = domain.fixed.state(node.value.item())
    if state < 0:
        raise Error(domain.fixed.no_such_value(node.value.item(), domain.label), node.span)
    return ty.scalar(domain.fixed.values[state], node.span, domain)
