"""Constructors for expressions. They infer shapes and fold constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pgmlang.autodiff.evaluate import Fault, compute
from pgmlang.base.errors import Span
from pgmlang.base.limits import Budget
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.sparse import Sparse

_MANY_READS = 10_000


def const(value: ArrayLike) -> ex.Const:
    """Return a constant that is the same in every row."""
    return per_row(np.asarray(value)[None])


def per_row(value: Array) -> ex.Const:
    """Return a constant whose value is [row, *shape]."""
    return ex.Const(value.shape[1:], (), value)


def read(which: Array, values: Array) -> ex.Read:
    """Return a node for the variables numbered `which`, [row, *shape], whose states have these `values`."""
    return ex.Read(which.shape[1:], (), which, values)


def reshape(arg: ex.Expr, shape: Sequence[int]) -> ex.Expr:
    """Return `arg` with another shape. A constant or a read stays one."""
    shape = tuple(shape)
    if shape == arg.shape:
        return arg
    if isinstance(arg, ex.Const):
        return per_row(arg.value.reshape(len(arg.value), *shape))
    if isinstance(arg, ex.Read):
        return read(arg.which.reshape(len(arg.which), *shape), arg.values)
    return ex.Reshape(shape, (arg,))


def insert_axes(arg: ex.Expr, at: int, count: int) -> ex.Expr:
    """Return `arg` with `count` new axes of length 1 before axis `at`."""
    return reshape(arg, (*arg.shape[:at], *[1] * count, *arg.shape[at:]))


def stacked(arg: ex.Expr, rows: int) -> ex.Expr:
    """Return `arg` with its rows as a first axis, of length `rows` if it varies from row to row and otherwise 1."""
    if not arg.varies:
        return insert_axes(arg, 0, 1)
    return const(arg.value) if isinstance(arg, ex.Const) else ex.Stacked((rows, *arg.shape), (arg,))


def total(terms: Sequence[ex.Expr]) -> ex.Expr:
    """Return the sum of one or more expressions, which broadcast together."""
    return terms[0] if len(terms) == 1 else ex.Apply(broadcast(terms), tuple(terms), "+")


@dataclass(frozen=True)
class Builder:
    """The constructors that may allocate. They keep within `budget`, and their errors point at `span`."""

    budget: Budget
    span: Span | None = None

    def node(self, node: ex.Expr) -> ex.Expr:
        """Return `node`, or its value as a constant if all its operands are constants."""
        constants = [arg.value for arg in node.args if isinstance(arg, ex.Const)]
        if len(constants) < len(node.args):
            return node
        rows = max(map(len, constants))
        self.budget.require(16.0 * rows * math.prod(node.shape), "this expression", self.span)
        try:
            value = compute(node, constants)
        except Fault as fault:
            raise fault.error() from None
        if not any(np.may_share_memory(value, operand) for operand in constants):  # a view of an input costs nothing
            self.budget.hold(value)
        return per_row(value)

    def apply(self, op: str, *args: ex.Expr) -> ex.Expr:
        """Return the element-wise operation `op` of `operations.ELEMENTWISE`. The operands broadcast."""
        return self.node(ex.Apply(broadcast(args), args, op))

    def reduce(self, op: str, arg: ex.Expr, axes: Sequence[int]) -> ex.Expr:
        """Return the reduction `op` of `operations.REDUCTIONS` over `axes`, which are negative."""
        shape = tuple(size for axis, size in enumerate(arg.shape) if axis - len(arg.shape) not in axes)
        return self.node(ex.Reduce(shape, (arg,), op, tuple(axes)))

    def gather(self, base: ex.Expr, indices: Sequence[ex.Expr]) -> ex.Expr:
        """Return `base` with its first axes indexed by `indices`, which broadcast together and are in range."""
        if not indices:
            return base
        if isinstance(base, ex.Read) and (numbers := _by_strides(base.which, indices)) is not None:
            return read(numbers, base.values)
        if isinstance(base, ex.Read):  # narrow what is read, so that the scope holds no more than it must
            which = self.gather(per_row(base.which), indices)
            if isinstance(which, ex.Const):
                return read(which.value if base.which.size else which.value - 1, base.values)
        return self.node(ex.Gather(broadcast(indices) + base.shape[len(indices) :], (base, *indices)))

    def matmul(self, a: ex.Expr, b: ex.Expr) -> ex.Expr:
        """Return the matrix product over the last two axes. The other axes broadcast."""
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return self.node(ex.MatMul((*batch, a.shape[-2], b.shape[-1]), (a, b)))

    def sparse_product(self, matrix: Sparse, dense: ex.Expr) -> ex.Expr:
        """Return `matrix` times the first axis of `dense`, which must be the same in every row."""
        width = math.prod(dense.shape[1:])
        product = self.node(ex.SparseProduct((matrix.height, width), (reshape(dense, (matrix.width, width)),), matrix))
        return reshape(product, (matrix.height, *dense.shape[1:]))

    def transpose(self, arg: ex.Expr, order: Sequence[int]) -> ex.Expr:
        """Return `arg` with its axes in this `order`, which lists them all as negative numbers."""
        if isinstance(arg, ex.Read):
            return read(arg.which.transpose(0, *order), arg.values)
        return self.node(ex.Transpose(tuple(arg.shape[axis] for axis in order), (arg,), tuple(order)))

    def concat(self, parts: Sequence[ex.Expr], axis: int) -> ex.Expr:
        """Return the parts joined along a negative `axis`. The other axes broadcast."""
        at = len(parts[0].shape) + axis
        others = np.broadcast_shapes(*{part.shape[:at] + part.shape[at + 1 :] for part in parts})
        shape = (*others[:at], sum(part.shape[at] for part in parts), *others[at:])
        return self.node(ex.Concat(shape, tuple(parts), axis))


def _by_strides(which: Array, indices: Sequence[ex.Expr]) -> Array | None:
    """Return `which[0][indices]` by arithmetic, which is quicker, if `which` counts up by 1 and is read often."""
    given = [index.value for index in indices if isinstance(index, ex.Const)]
    if not (len(which) == 1 and len(given) == len(indices) == which.ndim - 1 and given[0].size >= _MANY_READS):
        return None
    if not 0 < which.size <= 2 * given[0].size or any(index.shape != given[0].shape for index in given):
        return None
    flat = which.ravel()
    if flat[-1] - flat[0] != len(flat) - 1 or (flat[1:] <= flat[:-1]).any():
        return None
    numbers = given[0].astype(which.dtype)
    for size, positions in zip(which.shape[2:], given[1:], strict=True):
        numbers *= size
        numbers += positions
    numbers += which.flat[0]
    return numbers


def broadcast(args: Sequence[ex.Expr]) -> tuple[int, ...]:
    """Return the shape to which the expressions broadcast."""
    shapes = {arg.shape for arg in args}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
