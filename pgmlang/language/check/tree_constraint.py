"""Checks `require tree(head, projective=false, single_root=true)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pgmlang.base.errors import Error
from pgmlang.language import typed_tree as ty
from pgmlang.language.check.signatures import bind
from pgmlang.language.check.symbol_table import Locals
from pgmlang.language.check.type_rules import describe
from pgmlang.language.ground.tree_constraint import USAGE, check_domain, is_tree, is_tree_call
from pgmlang.language.program import Program, declared, reads
from pgmlang.language.syntax import ast

if TYPE_CHECKING:
    from pgmlang.language.check.checker import Checker

_DEFAULTS = {"projective": False, "single_root": True}


def check(checker: Checker, node: ast.Call, local: Locals) -> ty.Node:
    bound = bind(node, ["head"], list(_DEFAULTS))
    heads = checker.check(bound["head"], local)
    if not isinstance(heads.args[0] if isinstance(heads, ty.Index) else heads, ty.Variable):
        raise Error(f"'tree' takes variables as they are declared, and not '{heads.span.text}'", heads.span, USAGE)
    if heads.rank != 1:
        hint = "give each row its own: require tree(head[i, :]) for i in N" if heads.rank else USAGE
        raise Error(f"'tree' needs a variable for each word, but {describe(heads)}", heads.span, hint)
    domain, length = declared(heads).type.domain, heads.type.axes[0].known
    assert domain is not None
    if domain.dtype != "int" or domain.auto:
        cause = f"a head is the position of a word, but '{heads.span.text}' takes {domain.label}"
        raise Error(cause, heads.span, USAGE)
    if domain.fixed and length:
        check_domain(domain.fixed, length, heads.span)
    settings = []
    for name, default in _DEFAULTS.items():
        value = checker.fold(checker.check(bound[name], local)) if name in bound else ty.scalar(default, node.span)
        if not (isinstance(value, ty.Literal) and not value.rank and value.value.item() in (False, True)):
            raise Error(f"'{name}' of 'tree' is the constant true or false", value.span)
        settings.append(value)
    return ty.Function(node.span, ty.Type("bool"), (heads, *settings), "tree")


def check_placement(program: Program) -> None:
    for term in program.terms:
        for node in () if is_tree(term) else filter(is_tree_call, reads(term)):
            hint = "write it on a line of its own: require " + node.span.text
            raise Error("'tree' can only stand at the top of a 'require', alone or joined by 'and'", node.span, hint)
