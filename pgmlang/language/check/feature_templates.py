"""Checks the templates of a `features` set, where it is used."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pgmlang.base.errors import Error, Span
from pgmlang.language import typed_tree as ty
from pgmlang.language.check import indexing, loops, scope_reduction
from pgmlang.language.check.checker import Checker
from pgmlang.language.check.symbol_table import FeatureSet, Locals
from pgmlang.language.check.type_rules import describe
from pgmlang.language.syntax import ast


def use(checker: Checker, features: FeatureSet, indices: Sequence[ty.Node], span: Span) -> ty.Node:
    """Return the typed node for a `features` set at these indices."""
    name, args = features.axis.label, indexing.spread(indices)
    for arg in args:
        if arg.rank or arg.type.dtype == "real" or arg.learned:
            raise Error(f"an index of '{name}' is a whole number or a value of a domain, but {describe(arg)}", arg.span)
    dtypes = [arg.type.dtype for arg in args]
    features.dtypes[:] = features.dtypes or dtypes
    if features.dtypes != dtypes:
        raise Error(f"'{name}' is used above with another kind of index", span, "declare a second set of features")
    stand_ins = list(map(_stand_in, indices))
    local = dict(zip(features.parameters, stand_ins, strict=True))
    templates = tuple(_template(checker, item, local) for item in features.body.children())
    columns = tuple(column for column in indexing.spread(stand_ins) if isinstance(column, ty.LoopValue))
    return ty.Features(span, ty.Type("real", (features.axis,)), tuple(args), name, templates, columns)


def _stand_in(index: ty.Node) -> ty.Node:
    """Return a new loop value of the index's type, against which the templates are checked."""
    if isinstance(index, ty.Group):
        return replace(index, args=tuple(map(_stand_in, index.args)))
    return ty.LoopValue(index.span, index.type, ())


def _template(checker: Checker, written: ast.Node, local: Locals) -> ty.Template:
    loop: ty.Loop = ()
    if isinstance(written, ast.Comprehension):
        loop, local = loops.check(checker, written.loop, local)
        written = written.body
    parts = []
    for part in indexing.spread([checker.check(written, local)]):
        if part.random:
            hint = "the weights take the variable instead: (f[t] @ w)[tag[t]]"
            raise Error(f"a feature cannot read a variable, but '{part.span.text}' does", part.span, hint)
        if part.learned or any(isinstance(node, ty.Features) for node in ty.within(part)):
            raise Error(f"a feature cannot read a parameter or other features, but '{part.span.text}' does", part.span)
        entries = [ty.count_to(axis, part.span) for axis in part.type.axes]  # an array gives a feature for each entry
        parts.append(scope_reduction.index(part, [entry.columns[0] for entry in entries], part.span))
        loop = (*loop, *entries)
    return ty.Template(written.span.text, loop, tuple(parts))
