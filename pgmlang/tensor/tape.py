"""Evaluates expressions of parameters, and sends gradients back through them (reverse-mode differentiation)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.backends import as_array, beside, on_device, twinned
from pgmlang.backends.cpu import sparse
from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array
from pgmlang.ir.sparse import Sparse
from pgmlang.tensor import layers
from pgmlang.tensor.derivatives import REDUCTION_SLOPES, SLOPES
from pgmlang.tensor.evaluate import Fault, compute, gather, matmul
from pgmlang.tensor.masks import mask
from pgmlang.tensor.operations import ELEMENTWISE, as_number

_Paths = tuple[set[ex.Expr], list[tuple[ex.Expr, list[int]]]]


class _Lookup:
    """A `Gather` as a choice among the slices of its base. Often it takes them all in order, once or many times."""

    def __init__(self, node: ex.Gather, base: Array, indices: list[Array]) -> None:
        indexed = base.shape[: 1 + len(indices)]
        self._count, self._width = math.prod(indexed), math.prod(base.shape[len(indexed) :])
        chosen = gather(np.arange(self._count).reshape(indexed), 1, indices, len(node.args[1].shape))
        self._base_shape, self._shape = base.shape, chosen.shape + base.shape[len(indexed) :]
        self._repeats = chosen.size // self._count if self._count and not chosen.size % self._count else 0
        whole = self._repeats and (chosen.reshape(self._repeats, -1) == np.arange(self._count)).all()
        self._chosen = None if whole else chosen.ravel()
        self._transposed: sparse.Transposed | None = None

    def forward(self, base: Array) -> Array:
        if self._chosen is None:
            return (base if self._repeats == 1 else np.tile(base.ravel(), self._repeats)).reshape(self._shape)
        if not self._count:  # only reads that a condition has switched off get here
            return np.zeros(self._shape)
        return base.reshape(self._count, self._width).take(self._chosen, axis=0).reshape(self._shape)

    def backward(self, gradient: Array) -> Array:
        if self._chosen is None:
            total = gradient if self._repeats == 1 else gradient.reshape(self._repeats, *self._base_shape).sum(axis=0)
            return total.reshape(self._base_shape)
        if not self._count:
            return np.zeros(self._base_shape)
        if self._width == 1:
            return np.bincount(self._chosen, gradient.ravel(), self._count).reshape(self._base_shape)
        if self._transposed is None:
            choice = Sparse(np.arange(len(self._chosen) + 1), self._chosen.astype(np.int32), np.empty(0), self._count)
            self._transposed = sparse.Transposed.of(choice, 0)
        slices = gradient.reshape(len(self._chosen), self._width)
        return (self._transposed @ slices).reshape(self._base_shape)


class Tape:
    """Expressions that read no variables. Each value has the axes [row, *shape]. What they share is computed once.

    If a parameter is given in float32, so is every real value and gradient.
    """

    def __init__(self, roots: Sequence[ex.Expr]) -> None:
        self._roots, self._nodes = list(roots), ex.walk(*roots)
        self._lookups: dict[ex.Expr, _Lookup] = {}
        self._transposed: dict[ex.Expr, sparse.Transposed] = {}
        self._paths: dict[frozenset[str], _Paths] = {}
        self._transposed_single: dict[ex.Expr, tuple[Sparse, Array]] = {}
        self._values: dict[ex.Expr, Array] = {}
        self._names = [node.name for node in self._nodes if isinstance(node, ex.Param)]
        self.real: type = np.float64  # the precision of the last `forward`

    def release(self) -> None:
        """Frees the values of the last `forward`."""
        self._values.clear()

    def forward(self, params: Mapping[str, Array], seed: int | None = None) -> list[Array]:
        """The values of the roots, which must not be written to. With a `seed`, dropout is on."""
        values = self._values
        values.clear()
        self.real = np.float32 if any(params[name].dtype == np.float32 for name in self._names) else np.float64
        fusing = self.real is np.float32 and not on_device(*params.values())
        finishes, done = self._layers if fusing else layers.Layers({}, {})
        with np.errstate(all="ignore"):
            for node in self._nodes:
                if isinstance(node, ex.Reshape):
                    values[node] = (operand := values[node.args[0]]).reshape(len(operand), *node.shape)
                elif node in done:
                    values[node] = values[node.args[done[node]]]
                elif node in finishes:
                    bias, floor = finishes[node]
                    values[node] = _layer(node, [values[arg] for arg in node.args], seed, params[bias], floor)
                else:
                    values[node] = self._rounded(self._value(node, [values[arg] for arg in node.args], params, seed))
        return [values[root] for root in self._roots]

    @cached_property
    def _layers(self) -> layers.Layers:
        return layers.find(self._nodes, self._roots)

    def _rounded(self, value: Array) -> Array:
        return value.astype(np.float32) if self.real is np.float32 and value.dtype == np.float64 else value

    def _value(self, node: ex.Expr, args: list[Array], params: Mapping[str, Array], seed: int | None) -> Array:
        match node:
            case ex.Param():
                return params[node.name].reshape(1, *node.shape)
            case ex.Const():
                return node.value if node.value.dtype.kind == "i" else beside(node.value, *params.values())
            case ex.Mask():
                return mask(node, seed, self.real, tuple(params.values()))
            case ex.Gather():
                if node not in self._lookups or any(index.learned for index in node.args[1:]):
                    self._lookups[node] = _Lookup(node, args[0], args[1:])
                return self._lookups[node].forward(args[0])
            case ex.Apply(op="*") if seed is None and _is_dropout(node) and args[0].dtype == self.real:
                shape = np.broadcast_shapes(args[0].shape, args[1].shape)
                return args[0] if shape == args[0].shape else np.broadcast_to(args[0], shape)
            case ex.Apply():
                return as_array(ELEMENTWISE[node.op](*args))
            case ex.MatMul():
                return matmul(as_number(args[0]), as_number(args[1]))
            case ex.SparseProduct() if self.real is np.float32:
                return _single_product(node.matrix if seed is None else node.matrix.scaled(*args[1:]), args[0][0])[None]
        try:
            return compute(node, args)
        except Fault as fault:
            raise fault.error() from None

    def backward(self, gradients: Sequence[Array | None], wanted: set[str], squared: bool = False) -> dict[str, Array]:
        """From a gradient for each root at the last `forward`, those of the `wanted` parameters that they reach.

        If `squared`, every derivative is squared, so that the curvature at each root's entries becomes an estimate of
        the diagonal of the Hessian (Becker and LeCun 1988).
        """
        needed, paths = self._paths_to(frozenset(wanted))
        pending: dict[ex.Expr | str, Array] = {}

        def add(node: ex.Expr, gradient: Array) -> None:
            if node in needed and self._values[node].dtype.kind == "f":
                key = node.name if isinstance(node, ex.Param) else node
                gradient = self._rounded(_summed_to(gradient, self._values[node].shape))
                pending[key] = pending[key] + gradient.reshape(pending[key].shape) if key in pending else gradient

        for root, gradient in zip(self._roots, gradients, strict=True):
            if gradient is not None:
                add(root, gradient)
        with np.errstate(all="ignore"):
            for node, through in paths:
                if node in pending:
                    for at, gradient in self._pull(node, pending.pop(node), through, squared):
                        add(node.args[at], gradient)
        return {name: gradient.ravel() for name, gradient in pending.items() if isinstance(name, str)}

    def _paths_to(self, wanted: frozenset[str]) -> _Paths:
        """The nodes that read these parameters; and last to first, each with the positions of its operands that do."""
        if wanted not in self._paths:
            needed, paths = set[ex.Expr](), []
            for node in self._nodes:
                through = [at for at, arg in enumerate(node.args) if arg in needed]
                if through or (isinstance(node, ex.Param) and node.name in wanted):
                    needed.add(node)
                    paths.append((node, through))
            self._paths[wanted] = needed, paths[::-1]
        return self._paths[wanted]

    def _pull(self, node: ex.Expr, gradient: Array, through: list[int], squared: bool) -> Iterator[tuple[int, Array]]:
        """The gradients of the operands at the positions `through`, before their broadcast axes are summed."""
        args, result = [self._values[arg] for arg in node.args], self._values[node]
        match node:
            case ex.Reshape() | ex.Stacked():
                yield 0, gradient.reshape(args[0].shape)
            case ex.Apply(op="+"):
                yield from ((at, gradient) for at in through)
            case ex.Apply() if node.op in SLOPES:
                numbers = [as_number(arg) for arg in args]
                yield from ((at, _times(gradient, SLOPES[node.op](at, numbers, result), squared)) for at in through)
            case ex.Reduce():
                spread = np.broadcast_to(np.expand_dims(gradient, node.axes), args[0].shape)
                if node.op in REDUCTION_SLOPES:
                    slope = REDUCTION_SLOPES[node.op](args[0], node.axes, np.expand_dims(result, node.axes))
                    spread = _times(spread, slope, squared)
                yield 0, spread
            case ex.Gather() if 0 in through:
                yield 0, self._lookups[node].backward(gradient)
            case ex.Distribution():  # it divides each row by its sum, which is 1
                yield 0, gradient if squared else gradient - (gradient * result).sum(axis=-1, keepdims=True)
            case ex.MatMul():
                for at in through:
                    other = as_number(args[1 - at])
                    other = other * other if squared else other
                    own = _matmul_gradient(at, gradient, other, args[at].shape)
                    if not np.isfinite(own.sum()):  # from a branch that is not taken, where the gradient is zero
                        own = _matmul_gradient(at, gradient, np.where(np.isfinite(other), other, 0.0), args[at].shape)
                    yield at, own
            case ex.Transpose():
                yield 0, gradient.transpose(0, *(1 + np.argsort(node.order)))
            case ex.Concat():
                parts = np.split(gradient, np.cumsum([arg.shape[node.axis] for arg in args[:-1]]), node.axis)
                yield from ((at, parts[at]) for at in through)
            case ex.SparseProduct() if self.real is np.float32 and not squared:
                if node not in self._transposed_single:
                    self._transposed_single[node] = node.matrix.transposed()
                turned, order = self._transposed_single[node]
                yield 0, _single_product(turned.scaled(*(own.ravel()[order] for own in args[1:])), gradient[0])[None]
            case ex.SparseProduct():
                if node not in self._transposed:
                    self._transposed[node] = sparse.Transposed.of(node.matrix, node.shape[1])
                matrix = self._transposed[node]  # one with a mask is in ascending order, so this has kept its order
                matrix = replace(matrix, matrix=matrix.matrix.scaled(*args[1:]))
                yield 0, ((matrix.squared() if squared else matrix) @ gradient[0])[None]


def _is_dropout(product: ex.Expr) -> bool:
    return (
        len(product.args) == 2 and isinstance(last := product.args[1], ex.Gather) and isinstance(last.args[0], ex.Mask)
    )


def _layer(product: ex.Expr, args: list[Array], seed: int | None, bias: Array, floor: float) -> Array:
    from pgmlang.backends.cpu import dense_single, sparse_single  # they load numba

    if isinstance(product, ex.SparseProduct):
        matrix = product.matrix if seed is None else product.matrix.scaled(*args[1:])
        return sparse_single.multiply(matrix, args[0][0], bias, floor)[None]
    a, b = (own.astype(np.float32, copy=False) for own in args)
    rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
    return dense_single.multiply(rows, b[0], bias, floor).reshape(*a.shape[:-1], b.shape[-1])


@twinned("sparse.multiply")
def _single_product(matrix: Sparse, dense: Array) -> Array:
    from pgmlang.backends.cpu import sparse_single  # it loads numba

    return sparse_single.multiply(matrix, dense)


def _times(gradient: Array, slope: Any, squared: bool) -> Array:
    """A zero in either wins over an infinity or a NaN in the other: it marks a branch that is not taken."""
    product: Array = gradient * (slope * slope if squared else slope)
    return product if np.isfinite(product.sum()) else np.where((gradient == 0) | (slope == 0), 0.0, product)


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    if gradient.shape == shape:
        return gradient
    axes = tuple(axis for axis, size in enumerate(shape) if size != gradient.shape[axis])
    return gradient.sum(axes, keepdims=True) if axes else gradient


def _matmul_gradient(side: int, gradient: Array, other: Array, shape: tuple[int, ...]) -> Array:
    """Of the left (0) or right (1) operand. One matrix that serves every row gets its sum in a single product."""
    if side == 0 and other.size == other.shape[-2] * other.shape[-1] and gradient.shape[:-1] == shape[:-1]:
        return matmul(gradient, other.swapaxes(-1, -2))
    if side == 0:
        turned = (*shape[:-2], shape[-1], shape[-2])
        return _matmul_gradient(1, gradient.swapaxes(-1, -2), other.swapaxes(-1, -2), turned).swapaxes(-1, -2)
    if math.prod(shape[:-2]) == 1 and gradient.size and other.size:
        return matmul(other.reshape(-1, shape[-2]).T, gradient.reshape(-1, shape[-1])).reshape(shape)
    return matmul(other.swapaxes(-1, -2), gradient)
