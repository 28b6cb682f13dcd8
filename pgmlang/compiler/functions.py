"""Lowers the built-ins that are neither element-wise nor reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.compiler import sparse_inputs
from pgmlang.compiler import typed as ty
from pgmlang.compiler.frames import Frame
from pgmlang.errors import Error
from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array, distinct_rows
from pgmlang.ir.schema import OUTSIDE
from pgmlang.ir.variables import label
from pgmlang.tensor import build, masks

if TYPE_CHECKING:
    from pgmlang.compiler.lower import Lowering


def lower(lowering: Lowering, node: ty.Function, frame: Frame) -> ex.Expr:
    if node.name == "@" and (product := sparse_inputs.stored_product(lowering, node, frame)):
        return product
    builder, depth = lowering.builder(node.span), frame.depth
    args = [lowering.lower(arg, frame) for arg in node.args]
    first = args[0]
    inner, own = first.shape[:depth], first.shape[depth:]
    match node.name:
        case "same":
            return first
        case "@":
            return _matmul(builder, first, args[1], depth, node)
        case "conv":
            return _conv(lowering, first, args[1], frame, node)
        case "stack":
            return _concat(builder, [build.insert_axes(arg, depth, 1) for arg in args], -node.rank, depth, node)
        case "concat":
            return _concat(builder, args[1:], lowering.whole(node.args[0]) - node.rank, depth, node)
        case "transpose":
            return builder.transpose(first, [*range(-len(first.shape), -node.rank), *range(-1, -node.rank - 1, -1)])
        case "reshape":
            shape = [lowering.length(axis, frame, node.span) for axis in node.type.axes]
            if math.prod(shape) != math.prod(own):
                raise Error(f"the lengths {list(own)} cannot be reshaped to {shape}", node.span)
            return build.reshape(first, (*inner, *shape))
        case "fill":
            shape = [lowering.length(axis, frame, node.span) for axis in node.type.axes]
            assert isinstance(first, ex.Const)
            lowering.budget.require(8.0 * math.prod(shape), "this constant", node.span)
            return lowering.constant(np.broadcast_to(first.value.flat[0], shape), frame)
        case "log_softmax":
            total = build.insert_axes(builder.reduce("logsumexp", first, [-1]), len(first.shape) - 1, 1)
            return builder.apply("+", first, builder.apply("negative", total))
        case "onehot" | "is_state":
            domain = node.args[0].type.domain
            assert domain is not None
            values = lowering.domain_values(domain)
            if node.name == "onehot":
                every = build.insert_axes(build.const(values), 0, len(first.shape))
                return builder.apply("==", build.insert_axes(first, len(first.shape), 1), every)
            state = lowering.bounded(args[1], len(values), f"the axis {domain.label}", frame, node.span)
            return builder.apply("==", first, builder.gather(build.const(values), [state]))
        case "within":  # entry args[1] of the slice that starts at args[0] and has the length args[2]
            inside = builder.apply(
                "where", builder.apply("<", args[1], args[2]), args[1], lowering.constant(np.array(-1), frame)
            )
            return builder.apply(
                "+", first, lowering.bounded(inside, 2**53, f"the slice {node.span.text}", frame, node.span)
            )
    return _text(lowering, node, args, frame)


def _matmul(builder: build.Builder, left: ex.Expr, right: ex.Expr, depth: int, node: ty.Node) -> ex.Expr:
    *rows, shared = left.shape[depth:]
    other, *columns = right.shape[depth:]
    if shared != other:
        raise Error(f"'@' contracts an axis of length {shared} with one of length {other}", node.span)
    if sparse := sparse_inputs.product(builder, left, right, False) or sparse_inputs.product(
        builder, right, left, True
    ):
        return sparse
    product = builder.matmul(
        build.reshape(left, (*left.shape[:depth], math.prod(rows), shared)),
        build.reshape(right, (*right.shape[:depth], shared, math.prod(columns))),
    )
    return build.reshape(product, (*product.shape[:depth], *rows, *columns))


def _conv(lowering: Lowering, array: ex.Expr, kernel: ex.Expr, frame: Frame, node: ty.Node) -> ex.Expr:
    """Each cell's patch times the kernel. Past the border, a patch reads a row of zeros."""
    builder, depth = lowering.builder(node.span), frame.depth
    inner, (*sizes, channels) = array.shape[:depth], array.shape[depth:]
    *widths, _, outputs = kernel.shape[depth:]
    cells, taps = math.prod(sizes), math.prod(widths)
    if not taps:
        raise Error(f"the kernel of 'conv' has the size {widths}, and so covers nothing", node.args[1].span)
    lowering.budget.require(16.0 * cells * taps, "this convolution", node.span)
    numbers = np.pad(np.arange(cells).reshape(sizes), [((w - 1) // 2, w // 2) for w in widths], constant_values=cells)
    windows = np.lib.stride_tricks.sliding_window_view(numbers, widths) if cells else numbers[:0]
    zeros = lowering.constant(np.zeros((1, channels)), frame)
    padded = builder.concat([build.reshape(array, (*inner, cells, channels)), zeros], -2)
    patches = lowering.gather(padded, [lowering.constant(windows.reshape(cells, taps), frame)], frame, node.span)
    product = builder.matmul(
        build.reshape(patches, (*inner, cells, taps * channels)),
        build.reshape(kernel, (*kernel.shape[:depth], taps * channels, outputs)),
    )
    return build.reshape(product, (*product.shape[:depth], *sizes, outputs))


def dropout(lowering: Lowering, node: ty.Dropout, frame: Frame) -> ex.Expr:
    value, builder = lowering.lower(node.args[0], frame), lowering.builder(node.span)
    if lowering.weights is not None:
        return value
    indices = [lowering.lower(index, frame) for index in node.args[1:]]
    columns = [lowering.example_of(frame), *(index.value for index in indices if isinstance(index, ex.Const))]
    own = masks.identities(node.key, columns)
    mask = ex.Mask((own.size, *value.shape[frame.depth :]), (), node.rate, own.ravel())
    return builder.apply("*", value, builder.gather(mask, [build.per_row(np.arange(own.size).reshape(own.shape))]))


def _concat(builder: build.Builder, parts: list[ex.Expr], axis: int, depth: int, node: ty.Node) -> ex.Expr:
    if len({(part.shape[depth:axis], part.shape[axis:][1:]) for part in parts}) > 1:
        raise Error(f"the lengths {', '.join(str(list(p.shape[depth:])) for p in parts[:4])} do not match", node.span)
    return builder.concat(parts, axis)


def _text(lowering: Lowering, node: ty.Function, args: list[ex.Expr], frame: Frame) -> ex.Expr:
    words = lowering.words

    def plain(arg: ty.Node, value: float) -> object:
        return (
            words.strings[int(value)]
            if arg.type.dtype == "text"
            else bool(value)
            if arg.type.dtype == "bool"
            else value
        )

    def each(values: Array, setting: list[object]) -> Array:
        if node.args[0].type.dtype == "text":
            return words.mapped(node.name, setting, values)
        distinct, inverse = _distinct(values)  # this is `text`, of numbers
        outside = lowering.marking and values.dtype.kind == "f"
        texts = [OUTSIDE if outside and math.isnan(v) else label(plain(node.args[0], v)) for v in distinct.tolist()]
        return words.codes(texts)[inverse].reshape(values.shape)

    if len(args) == 1:
        return _map_values(args[0], lambda values: each(values, []), node)
    builder, settings = lowering.builder(node.span), build.insert_axes(args[1], len(args[1].shape), node.rank)
    assert isinstance(settings, ex.Const)
    distinct, result = np.unique(settings.value), None
    if not np.isfinite(distinct).all():  # read outside its array, or in a branch that is not taken
        if not (lowering.marking or frame.guards):
            raise Error(f"'{node.args[1].span.text}' is not a whole number in every turn", node.args[1].span)
        result = build.insert_axes(build.const(words.codes([OUTSIDE])[0]), 0, len(settings.shape))
    if isinstance(args[0], ex.Const) and result is None and len(distinct):  # each entry needs only its own setting
        subjects, own = np.broadcast_arrays(args[0].value, settings.value)
        values = np.empty(subjects.shape, bool if node.type.dtype == "bool" else np.int64)
        for value in distinct.tolist():
            values[own == value] = each(subjects[own == value], [plain(node.args[1], int(value))])
        return build.per_row(values)
    for value in distinct[np.isfinite(distinct)].tolist() or [0]:
        setting = plain(node.args[1], int(value))
        mapped = _map_values(args[0], lambda values, setting=setting: each(values, [setting]), node)  # type: ignore[misc]
        chosen = builder.apply("==", settings, build.insert_axes(build.const(value), 0, len(settings.shape)))
        result = mapped if result is None else builder.apply("where", chosen, mapped, result)
    assert result is not None
    return result


def _distinct(numbers: Array) -> tuple[Array, Array]:
    """The distinct numbers, and which each entry is. Small whole ones need no sorting."""
    flat = numbers.ravel()
    if len(flat) and np.abs(flat).max() < 2**31 and ((whole := flat.astype(np.int64)) == flat).all():
        one_of, which = distinct_rows([whole], len(whole))
        return flat[one_of], which
    return np.unique(flat, return_inverse=True)


def _map_values(value: ex.Expr, change: Callable[[Array], Array], node: ty.Node) -> ex.Expr:
    """Applies `change` to the values that an expression chooses among, so that it runs once for each."""
    match value:
        case ex.Const():
            return build.per_row(change(value.value))
        case ex.Read():
            return build.read(value.which, change(value.values))
        case ex.Gather() | ex.Reshape() | ex.Transpose():
            choices = range(1)
        case ex.Concat():
            choices = range(len(value.args))
        case ex.Apply(op="where"):
            choices = range(1, 3)
        case _:
            raise Error("'text' can take a variable, but not a formula of variables", node.span)
    args = [_map_values(arg, change, node) if at in choices else arg for at, arg in enumerate(value.args)]
    return replace(value, args=tuple(args))
