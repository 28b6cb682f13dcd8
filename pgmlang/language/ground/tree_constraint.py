"""Grounds `require tree(...)` to dependency-tree factors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.base.errors import Error, Span, plural
from pgmlang.graph import expr as ex
from pgmlang.graph.special import SpecialGroup
from pgmlang.graph.variables import Domain, Variables
from pgmlang.language import typed_tree as ty
from pgmlang.language.program import Conditional, Factor, Program, Requirement, declared

if TYPE_CHECKING:
    from pgmlang.language.ground.frame import Frame
    from pgmlang.language.ground.lower import Lowering

USAGE = "declare var head[T] : 0..T - 1, in which a word that is its own head is the root"


def check_domain(domain: Domain, length: int, span: Span) -> None:
    if len(domain) != length or (domain.array != np.arange(length)).any():
        cause = f"the heads of {plural(length, 'word')} are 0..{length - 1}, but '{span.text}' takes {domain}"
        raise Error(cause, span, USAGE)


def is_tree_call(node: ty.Node) -> bool:
    return isinstance(node, ty.Function) and node.name == "tree"


def is_tree(term: Factor | Conditional) -> bool:
    return isinstance(term, Requirement) and is_tree_call(term.score)


def heads_in(program: Program) -> set[str]:
    """Return the names of the variables that some tree is made of."""
    return {declared(term.score.args[0]).name for term in program.terms if isinstance(term, Factor) and is_tree(term)}


def ground(term: Factor, lowering: Lowering, frame: Frame) -> list[SpecialGroup]:
    """Return the tree factors of a `require tree(...)`. A sentence with no words has one tree, and needs none."""
    heads, *settings = term.score.args
    read, domain = lowering.lower(heads, frame), declared(heads).type.domain
    assert domain is not None
    if not (length := read.shape[0]):
        return []
    if not isinstance(read, ex.Read):
        raise Error("a parameter cannot choose the variables of a tree", heads.span)
    check_domain(lowering.domain(domain), length, heads.span)
    scope = np.broadcast_to(read.which, (frame.rows, length)).astype(np.int32).ravel()
    projective, single_root = (bool(flag.value) for flag in settings if isinstance(flag, ty.Literal))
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
