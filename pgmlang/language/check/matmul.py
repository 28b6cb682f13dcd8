"""Checks `@`, and arranges it so that features stay sparse and nothing is multiplied once for each state."""

from __future__ import annotations

from dataclasses import replace

from pgmlang.base.errors import Error, Span
from pgmlang.language import typed_tree as ty
from pgmlang.language.check import indexing, scope_reduction
from pgmlang.language.check.type_rules import Shapes, describe


def matmul(shapes: Shapes, left: ty.Node, right: ty.Node, span: Span) -> ty.Node:
    """Return the typed node for `left @ right`."""
    product = shapes.matmul(left, right, span)
    if _sparse(left) and (sparse := _sparse_product(shapes, left, right, 0, span)):
        return sparse
    if _sparse(right) and right.rank == 1 and (sparse := _sparse_product(shapes, right, left, left.rank - 1, span)):
        return sparse
    return _index_last(shapes, left, right, span) or product


def _sparse(node: ty.Node) -> bool:
    """Return whether the node is features, or sums and multiples of them."""
    if not isinstance(node, ty.Apply):
        return isinstance(node, ty.Features)
    arrays = [arg for arg in node.args if arg.rank]
    if node.op in ("+", "negative"):
        return all(_sparse(arg) and arg.rank == node.rank for arg in node.args)
    return (
        len(arrays) == 1 and _sparse(arrays[0]) and (node.op == "*" or (node.op == "/" and arrays[0] is node.args[0]))
    )


def _sparse_product(shapes: Shapes, features: ty.Node, dense: ty.Node, axis: int, span: Span) -> ty.Node | None:
    """Return `features` contracted with one axis of `dense`; None if `dense` varies other than by its indices."""
    feature_axis, dense_axis = features.type.axes[-1], dense.type.axes[axis]
    if feature_axis.size is not dense_axis.size:
        cause = f"'{features.span.text}' has an entry for each feature of '{feature_axis.label}', but {describe(dense)}"
        raise Error(cause, span, f"declare that axis as {feature_axis.label}")
    if isinstance(features, ty.Apply):
        terms = [_sparse_product(shapes, arg, dense, axis, span) if arg.rank else arg for arg in features.args]
        return shapes.apply(features.op, list(filter(None, terms)), span) if all(terms) else None
    if not (dense.free or dense.random or dense.from_data):
        axes = (*features.type.axes[:-1], *dense.type.axes[:axis], *dense.type.axes[axis + 1 :])
        return _for_each_value(ty.SparseProduct(span, ty.Type("real", axes), (features, dense), axis))
    if not isinstance(dense, ty.Index) or any(part and part.rank for part in dense.parts):
        return None
    parts = [*dense.parts, *[None] * (dense.args[0].rank - len(dense.parts))]
    whole_axis = [at for at, part in enumerate(parts) if part is None][axis]
    del parts[whole_axis]
    product = _sparse_product(shapes, features, dense.args[0], whole_axis, span)
    return product and scope_reduction.index(product, [None] * (features.rank - 1) + parts, span)


def _for_each_value(product: ty.SparseProduct) -> ty.Node:
    """Rewrite `f[head[m], m] @ w` as a table over the values of `head[m]`, indexed by that variable."""
    features, span = product.args[0], product.span
    chosen = next((index for index in features.args if index.random), None)
    if chosen is None:
        return product
    domain = chosen.type.domain
    if domain is None:
        raise Error("features can be indexed by a variable, but not by a formula of variables", chosen.span)
    value = ty.LoopValue(chosen.span, chosen.type, ())
    at_value = replace(features, args=tuple(value if index is chosen else index for index in features.args))
    body = _for_each_value(replace(product, args=(at_value, product.args[1])))
    loop = ty.For(ty.LoopSet(chosen.span, "domain", {"size": domain.size}, domain), (value,), {})
    table = ty.over("stack", body, (loop,), ty.Type("real", (domain.axis, *product.type.axes)), span)
    position = indexing.position(chosen, domain)
    return ty.Index(span, product.type, (table, position), (position,))


def _index_last(shapes: Shapes, left: ty.Node, right: ty.Node, span: Span) -> ty.Node | None:
    """Rewrite `w[y] @ x` as `(w @ x)[y]` and `x @ w[:, y]` as `(x @ w)[y]`, so one product serves every state."""
    chooser = left if left.random else right
    if (left.random and right.random) or not (isinstance(chooser, ty.Index) and chooser.random):
        return None
    table, parts = chooser.args[0], list(chooser.parts)
    if table.random or any(part and (part.rank or not part.random) for part in parts):
        return None
    if left.rank == right.rank == 1:  # the product of two vectors is the same in either order
        vector = right if chooser is left else left
        left, right = (vector, chooser) if parts[0] is None else (chooser, vector)
    if chooser is left and not any(parts[table.rank - 1 :]):
        return scope_reduction.index(shapes.matmul(table, right, span), parts[: table.rank - 1], span)
    if chooser is right and parts[0] is None:
        return scope_reduction.index(shapes.matmul(left, table, span), [None] * (left.rank - 1) + parts[1:], span)
    return None
