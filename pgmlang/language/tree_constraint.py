"""Checks and grounds `require tree(head, projective=false, single_root=true)`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.base.errors import Error, Span, plural
from pgmlang.graph import expr as ex
from pgmlang.graph.special import SpecialGroup
from pgmlang.graph.variables import Domain, Variables
from pgmlang.language import typed_tree as ty
from pgmlang.language.check.signatures import bind
from pgmlang.language.check.symbol_table import Locals
from pgmlang.language.check.type_rules import describe
from pgmlang.language.program import Conditional, Factor, Program, Requirement, declared, reads
from pgmlang.language.syntax import ast

if TYPE_CHECKING:
    from pgmlang.language.check.checker import Checker
    from pgmlang.language.ground.frame import Frame
    from pgmlang.language.ground.lower import Lowering

_DEFAULTS = {"projective": False, "single_root": True}
_USAGE = "declare var head[T] : 0..T - 1, in which a word that is its own head is the root"


def check(checker: Checker, node: ast.Call, local: Locals) -> ty.Node:
    bound = bind(node, ["head"], list(_DEFAULTS))
    heads = checker.check(bound["head"], local)
    if not isinstance(heads.args[0] if isinstance(heads, ty.Index) else heads, ty.Variable):
        raise Error(f"'tree' takes variables as they are declared, and not '{heads.span.text}'", heads.span, _USAGE)
    if heads.rank != 1:
        hint = "give each row its own: require tree(head[i, :]) for i in N" if heads.rank else _USAGE
        raise Error(f"'tree' needs a variable for each word, but {describe(heads)}", heads.span, hint)
    domain, length = declared(heads).type.domain, heads.type.axes[0].known
    assert domain is not None
    if domain.dtype != "int" or domain.auto:
        cause = f"a head is the position of a word, but '{heads.span.text}' takes {domain.label}"
        raise Error(cause, heads.span, _USAGE)
    if domain.fixed and length:
        _check_domain(domain.fixed, length, heads.span)
    settings = []
    for name, default in _DEFAULTS.items():
        value = checker.fold(checker.check(bound[name], local)) if name in bound else ty.scalar(default, node.span)
        if not (isinstance(value, ty.Literal) and not value.rank and value.value.item() in (False, True)):
            raise Error(f"'{name}' of 'tree' is the constant true or false", value.span)
        settings.append(value)
    return ty.Function(node.span, ty.Type("bool"), (heads, *settings), "tree")


def _check_domain(domain: Domain, length: int, span: Span) -> None:
    if len(domain) != length or (domain.array != np.arange(length)).any():
        cause = f"the heads of {plural(length, 'word')} are 0..{length - 1}, but '{span.text}' takes {domain}"
        raise Error(cause, span, _USAGE)


def _is_call(node: ty.Node) -> bool:
    return isinstance(node, ty.Function) and node.name == "tree"


def is_tree(term: Factor | Conditional) -> bool:
    return isinstance(term, Requirement) and _is_call(term.score)


def heads_in(program: Program) -> set[str]:
    """The names of the variables that a tree is made of."""
    return {declared(term.score.args[0]).name for term in program.terms if isinstance(term, Factor) and is_tree(term)}


def check_placement(program: Program) -> None:
    for term in program.terms:
        for node in () if is_tree(term) else filter(_is_call, reads(term)):
            hint = "write it on a line of its own: require " + node.span.text
            raise Error("'tree' can only stand at the top of a 'require', alone or joined by 'and'", node.span, hint)


def ground(term: Factor, lowering: Lowering, frame: Frame) -> list[SpecialGroup]:
    """A sentence with no words has one tree, and needs no factor."""
    heads, *settings = term.score.args
    read, domain = lowering.lower(heads, frame), declared(heads).type.domain
    assert domain is not None
    if not (length := read.shape[0]):
        return []
    if not isinstance(read, ex.Read):
        raise Error("a parameter cannot choose the variables of a tree", heads.span)
    _check_domain(lowering.domain(domain), length, heads.span)
    scope = np.broadcast_to(read.which, (frame.rows, length)).astype(np.int32).ravel()
    projective, single_root = (bool(own.value) for own in settings if isinstance(own, ty.Literal))
    site, scope_at = lowering.site(term.score.span, frame), np.arange(frame.rows + 1) * length
    from pgmlang.factors.dependency_tree.group import DependencyTrees

    state_at = np.arange(len(scope) + 1) * length
    return [DependencyTrees(f"require {site.span.text}", site, scope_at, scope, state_at, projective, single_root)]


def check_apart(special: Iterable[SpecialGroup], variables: Variables) -> None:
    groups = [group for group in special if group.kind == "tree"]
    uses = np.bincount(np.concatenate([np.empty(0, np.int32), *(group.scope for group in groups)]))
    for variable in np.flatnonzero(uses > 1)[:1].tolist():
        last = next(group for group in groups[::-1] if variable in group.scope)
        hint = "require each tree once, with all its options: tree(head, projective=true, single_root=true)"
        cause = f"'{variables.name_of(variable)}' is in two trees, or twice in one"
        raise Error(cause, last.site.span, hint)
