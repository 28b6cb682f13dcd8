"""Reverse-mode differentiation: sends gradients back through the values that an `Evaluator` has kept."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgmlang.autodiff.derivatives import REDUCTION_SLOPES, SLOPES
from pgmlang.autodiff.evaluate import Evaluator, filtered, matmul, sparse_product_float32
from pgmlang.autodiff.operations import as_number
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.sparse import Sparse
from pgmlang.kernels import on_device
from pgmlang.kernels.linalg import optimiser_steps, sparse
from pgmlang.kernels.linalg.factored import Factored
from pgmlang.kernels.runtime import recycling

_LONG = 2**19  # entries
_SHORT_ROW = 64  # over shorter rows, `einsum` sums four times as fast as `sum`


class Tape(Evaluator):
    """An evaluator of expressions that read parameters and no variables, with a `backward` after each `forward`."""

    def __init__(self, roots: Sequence[ex.Expr]) -> None:
        super().__init__(roots)
        self._dependents: dict[frozenset[str], dict[ex.Expr, list[int]]] = {}
        self._transposed: dict[ex.Expr, sparse.Transposed] = {}
        self._transposed_float32: dict[ex.Expr, tuple[Sparse, Array]] = {}
        self._factored: dict[ex.Expr, Factored | None] = {}

    def _value(
        self, node: ex.Expr, args: list[Array], params: Mapping[str, Array], seed: int | None, rows: slice | None
    ) -> Array:
        if isinstance(node, ex.SparseProduct) and (factored := self._factors_of(node, args[0])):
            return factored.times(args[0][0])[None]
        if isinstance(node, ex.Apply) and node.op == "+" and _are_two_long_vectors(args):
            total = recycling.empty(args[0].size)
            optimiser_steps.add_scaled(total, args[0][0], args[1][0], 1.0)  # on all threads, in reused memory
            return total[None]
        return super()._value(node, args, params, seed, rows)

    def _factors_of(self, node: ex.SparseProduct, dense: Array) -> Factored | None:
        """Return the node's matrix as two smaller ones, if that makes its product with `dense` quicker."""
        if len(node.args) > 1 or self.real is np.float32 or on_device(dense):
            return None
        if node not in self._factored:
            self._factored[node] = Factored.of(node.matrix)
        return self._factored[node]

    def backward(self, gradients: Sequence[Array | None], wanted: set[str], squared: bool = False) -> dict[str, Array]:
        """Return the flat gradient of each `wanted` parameter that the roots depend on, at the last `forward`.

        Args:
            gradients: the gradient of the loss by each root, as [row, *shape], or None for zero.
            wanted: names of parameters.
            squared: square every derivative. The loss's curvature at the roots then becomes an estimate of the
                diagonal of the Hessian (Becker and LeCun 1988).
        """
        dependents = self._dependents_of(frozenset(wanted))
        pending: dict[ex.Expr | str, Array] = {}

        def add(node: ex.Expr, gradient: Array) -> None:
            if node in dependents and self._values[node].dtype.kind == "f":
                key = node.name if isinstance(node, ex.Param) else node
                gradient = self._rounded(_summed_to(gradient, self._values[node].shape))
                pending[key] = pending[key] + gradient.reshape(pending[key].shape) if key in pending else gradient

        for root, gradient in zip(self._roots, gradients, strict=True):
            if gradient is not None:
                add(root, gradient)
        with np.errstate(all="ignore"):
            for node, operands in reversed(dependents.items()):
                if node in pending:
                    for at, gradient in self._operand_gradients(node, pending.pop(node), operands, squared):
                        add(node.args[at], gradient)
        return {name: gradient.ravel() for name, gradient in pending.items() if isinstance(name, str)}

    def _dependents_of(self, wanted: frozenset[str]) -> dict[ex.Expr, list[int]]:
        """Return the nodes that depend on these parameters, in order, each with the positions of operands that do."""
        if wanted not in self._dependents:
            dependents = self._dependents[wanted] = {}
            for node in self._nodes:
                operands = [at for at, arg in enumerate(node.args) if arg in dependents]
                if operands or (isinstance(node, ex.Param) and node.name in wanted):
                    dependents[node] = operands
        return self._dependents[wanted]

    def _operand_gradients(
        self, node: ex.Expr, gradient: Array, operands: list[int], squared: bool
    ) -> Iterator[tuple[int, Array]]:
        """Yield each position in `operands` with that operand's gradient, before its broadcast axes are summed."""
        args, result = [self._values[arg] for arg in node.args], self._values[node]
        match node:
            case ex.Reshape() | ex.Stacked():
                yield 0, gradient.reshape(args[0].shape)
            case ex.Apply(op="+"):
                yield from ((at, gradient) for at in operands)
            case ex.Apply() if node.op in SLOPES:
                numbers = [as_number(arg) for arg in args]
                yield from ((at, _times(gradient, SLOPES[node.op](at, numbers, result), squared)) for at in operands)
            case ex.Reduce():
                spread = np.broadcast_to(np.expand_dims(gradient, node.axes), args[0].shape)
                if node.op in REDUCTION_SLOPES:
                    slope = REDUCTION_SLOPES[node.op](args[0], node.axes, np.expand_dims(result, node.axes))
                    spread = _times(spread, slope, squared)
                yield 0, spread
            case ex.Gather() if 0 in operands:
                yield 0, self._gather_plans[node].scatter_add(gradient)
            case ex.Distribution():  # it divides each row by its sum, which is 1
                yield 0, gradient if squared else gradient - (gradient * result).sum(axis=-1, keepdims=True)
            case ex.MatMul():
                for at in operands:
                    other, shape = as_number(args[1 - at]), args[at].shape
                    other = other * other if squared else other
                    product = _matmul_gradient(at, gradient, other, shape)
                    if not np.isfinite(product.sum()):  # from a branch that is not taken, where the gradient is zero
                        product = _matmul_gradient(at, gradient, np.where(np.isfinite(other), other, 0.0), shape)
                    yield at, product
            case ex.Transpose():
                yield 0, gradient.transpose(0, *(1 + np.argsort(node.order)))
            case ex.Concat():
                parts = np.split(gradient, np.cumsum([arg.shape[node.axis] for arg in args[:-1]]), node.axis)
                yield from ((at, parts[at]) for at in operands)
            case ex.Filtered():
                yield 0, gradient if squared else node.matrix.transposed_sign * filtered(node.matrix, gradient)
            case ex.SparseProduct():
                yield 0, self._transposed_product(node, args[1:], gradient[0], squared)[None]

    def _transposed_product(self, node: ex.SparseProduct, masks: list[Array], dense: Array, squared: bool) -> Array:
        """Return the transpose of the node's matrix, with its entries scaled by the dropout masks, times `dense`."""
        if factored := self._factors_of(node, dense):
            return factored.transposed_times(dense, squared)
        if self.real is np.float32 and not squared:
            if node not in self._transposed_float32:
                self._transposed_float32[node] = node.matrix.transposed()
            matrix, order = self._transposed_float32[node]
            return sparse_product_float32(matrix.scaled(*(mask.ravel()[order] for mask in masks)), dense)
        if node not in self._transposed:
            self._transposed[node] = sparse.Transposed.of(node.matrix, node.shape[1])
        # A matrix with a mask has ascending columns, so `Transposed.of` has not reordered its entries.
        transposed = replace(self._transposed[node], matrix=self._transposed[node].matrix.scaled(*masks))
        return (transposed.squared() if squared else transposed) @ dense


def _are_two_long_vectors(values: list[Array]) -> bool:
    if len(values) != 2 or values[0].size < _LONG or on_device(*values):
        return False
    return all(v.shape == (1, values[0].size) and v.dtype == np.float64 and v.flags.carray for v in values)


def _times(gradient: Array, slope: Any, squared: bool) -> Array:
    """Return gradient × slope, where 0 × ∞ and 0 × NaN are 0: such a zero marks a branch that is not taken."""
    product: Array = gradient * (slope * slope if squared else slope)
    return product if np.isfinite(product.sum()) else np.where((gradient == 0) | (slope == 0), 0.0, product)


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Return the gradient summed over the axes along which an operand of this shape was broadcast."""
    if gradient.shape == shape:
        return gradient
    axes = tuple(axis for axis, size in enumerate(shape) if size != gradient.shape[axis])
    if isinstance(gradient, np.ndarray) and gradient.dtype == float and gradient.shape[-1] < _SHORT_ROW < gradient.size:
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        return np.asarray(np.einsum(gradient, range(len(shape)), kept)).reshape(shape)
    return gradient.sum(axes, keepdims=True)


def _matmul_gradient(side: int, gradient: Array, other: Array, shape: tuple[int, ...]) -> Array:
    """Return the gradient of the left (0) or right (1) operand, which has this shape.

    A matrix that serves a whole batch gets its sum over the batch from a single product.
    """
    if side == 0 and other.size == other.shape[-2] * other.shape[-1] and gradient.shape[:-1] == shape[:-1]:
        return matmul(gradient, other.swapaxes(-1, -2))
    if side == 0:
        transposed = (*shape[:-2], shape[-1], shape[-2])
        return _matmul_gradient(1, gradient.swapaxes(-1, -2), other.swapaxes(-1, -2), transposed).swapaxes(-1, -2)
    if math.prod(shape[:-2]) == 1 and gradient.size and other.size:
        return matmul(other.reshape(-1, shape[-2]).T, gradient.reshape(-1, shape[-1])).reshape(shape)
    return matmul(other.swapaxes(-1, -2), gradient)
