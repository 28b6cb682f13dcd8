"""The typing rules that operators and built-ins share: what may be combined, and with which axes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from pgmlang.base.errors import Error, Span
from pgmlang.language import typed_tree as ty
from pgmlang.language.program import Agreement

_GIVES_TRUTH = {*ty.COMPARISONS, "and", "or", "not", "any", "all", "all_different"}
_KEEPS_WHOLE = {"+", "*", "//", "%", "**", "negative", "abs", "min", "max", "relu", "hardtanh", "sum", "prod", "@"}


def describe(node: ty.Node) -> str:
    """Return the node's text and type as a clause for an error, such as "'x' is a real number"."""
    return f"'{node.span.text}' is {'a tuple' if isinstance(node, ty.Group) else node.type}"


def need_value(node: ty.Node, use: str) -> ty.Node:
    """Return the node, or raise if it is a tuple. In all these checks, `use` names what needs the node."""
    if isinstance(node, ty.Group):
        raise Error(f"{use} needs a value, but {describe(node)}", node.span, "take it apart: for (i, j) in ...")
    return node


def need_number(node: ty.Node, use: str) -> ty.Node:
    """Return the node, or raise if it holds text."""
    if need_value(node, use).type.dtype == "text":
        kind = "named values" if node.type.domain else "text"
        hint = "compare it with == or !=, or use it to index a table"
        raise Error(f"{use} needs numbers, but '{node.span.text}' holds {kind}", node.span, hint)
    return node


def need_single(node: ty.Node, use: str, hint: str = "index it, or reduce it with sum(...)") -> ty.Node:
    """Return the node, or raise if it is an array."""
    if need_value(node, use).rank:
        raise Error(f"{use} needs a single value, but {describe(node)}", node.span, hint)
    return node


def need_fixed(node: ty.Node, use: str) -> ty.Node:
    """Return the node, or raise if it depends on a variable, a parameter or dropout."""
    if node.random:
        hint = "a model's structure is fixed before inference; to score by a variable, use where(condition, a, b)"
        raise Error(f"{use} cannot depend on a variable, but '{node.span.text}' does", node.span, hint)
    if node.learned:
        hint = "a model's structure is fixed before training; to score by a parameter, use where(condition, a, b)"
        raise Error(f"{use} cannot depend on a parameter or on dropout, but '{node.span.text}' does", node.span, hint)
    return node


def need_whole(node: ty.Node, use: str) -> ty.Node:
    """Return the node, or raise unless it is one integer that depends on no variable or parameter."""
    if need_value(node, use).rank or node.type.dtype not in ("int", "bool"):
        hint = "divide with // to get a whole number" if "/" in node.span.text else None
        raise Error(f"{use} needs a whole number, but {describe(node)}", node.span, hint)
    return need_fixed(node, use)


def result_dtype(op: str, args: Sequence[ty.Node]) -> ty.Dtype:
    """Return the dtype that an operation gives for these operands."""
    if op in _GIVES_TRUTH:
        return "bool"
    return "int" if op in _KEEPS_WHOLE and all(arg.type.dtype != "real" for arg in args) else "real"


def common_type(args: Sequence[ty.Node], axes: tuple[ty.Axis, ...], span: Span) -> ty.Type:
    """Return the narrowest type with these axes that can hold any of `args`."""
    dtypes = {need_value(arg, "this").type.dtype for arg in args}
    if "text" in dtypes and len(dtypes) > 1:
        raise Error("text and numbers cannot be mixed here", span)
    domains = {arg.type.domain for arg in args}
    widest: ty.Dtype = next(dtype for dtype in ("text", "real", "int", "bool") if dtype in dtypes)
    return ty.Type(widest, axes, domains.pop() if len(domains) == 1 else None)


class Shapes:
    """Matches axes. What cannot be decided before the data is known is kept for grounding to check."""

    def __init__(self, agreements: list[Agreement]) -> None:
        self._agreements = agreements

    def agree(self, first: ty.Axis, second: ty.Axis, span: Span, cause: str) -> ty.Axis:
        """Require two axes to be equally long, with `cause` as the error. Return one, preferring one with a domain."""
        if first.known is not None and second.known is not None:
            if first.known != second.known:
                raise Error(cause, span)
        elif first.size is not second.size and not (first.size.free or second.size.free):
            self._agreements.append(Agreement(first, second, span, cause))
        return second if second.domain and not first.domain else first

    def agree_all(self, firsts: Sequence[ty.Axis], seconds: Sequence[ty.Axis], span: Span, cause: str) -> None:
        if len(firsts) != len(seconds):
            raise Error(cause, span)
        for first, second in zip(firsts, seconds, strict=True):
            self.agree(first, second, span, cause)

    def broadcast(self, args: Sequence[ty.Node], span: Span) -> tuple[ty.Axis, ...]:
        """Return the axes to which the operands broadcast, by NumPy's rule."""
        arrays = [arg for arg in args if arg.rank]
        axes = arrays[0].type.axes if arrays else ()
        for arg in arrays[1:]:
            cause = f"the axes {ty.show_axes(axes)} do not match {ty.show_axes(arg.type.axes)} of '{arg.span.text}'"
            joined = []
            for left, right in zip_longest(reversed(axes), reversed(arg.type.axes)):
                if left is None or right is None:
                    joined.append(left or right)
                elif 1 in (left.known, right.known):
                    joined.append(right if left.known == 1 else left)
                else:
                    joined.append(self.agree(left, right, span, cause))
            axes = tuple(reversed(joined))
        return axes

    def apply(self, op: str, args: Sequence[ty.Node], span: Span) -> ty.Node:
        """Return the typed node for an element-wise operation on numbers."""
        for arg in args:
            need_number(arg, "'-'" if op == "negative" else f"'{op}'")
        return ty.Apply(span, ty.Type(result_dtype(op, args), self.broadcast(args, span)), tuple(args), op)

    def matmul(self, left: ty.Node, right: ty.Node, span: Span) -> ty.Node:
        """Return the typed node that contracts the last axis of `left` with the first of `right`."""
        for side in (left, right):
            if not need_number(side, "'@'").rank:
                raise Error(f"'@' needs arrays, but {describe(side)}", side.span, "to scale by a number, use '*'")
        cause = (
            f"'@' contracts the last axis of '{left.span.text}' {ty.show_axes(left.type.axes)} "
            f"with the first of '{right.span.text}' {ty.show_axes(right.type.axes)}, but they differ"
        )
        self.agree(left.type.axes[-1], right.type.axes[0], span, cause)
        type = ty.Type(result_dtype("@", (left, right)), left.type.axes[:-1] + right.type.axes[1:])
        return ty.Function(span, type, (left, right), "@")
