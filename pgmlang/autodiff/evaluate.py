"""Computes the values of expressions: for tables, for constants, and for the forward pass of training."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from pgmlang.autodiff import layer_fusion
from pgmlang.autodiff.dropout import mask
from pgmlang.autodiff.operations import ELEMENTWISE, REDUCTIONS, GatherPlan, as_number, concat, gather
from pgmlang.base.errors import Error
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.sparse import Sparse
from pgmlang.graph.variables import label
from pgmlang.kernels import as_array, beside, on_device, twinned
from pgmlang.kernels.linalg import sparse

ROW_SUM_TOLERANCE = 1e-6
_BLAS_THREADS = 2**18  # the multiplications from which OpenBLAS wakes its threads

# From `Read.which` and `Read.values` to the values of those variables, [*states, row, *shape].
Reader = Callable[[Array, Array], Array]


class Fault(Exception):
    """A check inside an expression failed at `position`, which is [row, *shape] among the rows being evaluated."""

    def __init__(self, site: ex.Site, cause: str, position: Sequence[int], hint: str | None = None) -> None:
        self.site, self.cause, self.position, self.hint = site, cause, position, hint

    def error(self, turn: int | None = None) -> Error:
        """Return the error for the user. `turn` is the iteration of the loop, if that is not the row's number."""
        position = self.position if turn is None else [turn, *self.position[1:]]
        return self.site.error(self.cause, position, self.hint)


class Evaluator:
    """Evaluates one expression or several. A node that they share is computed once.

    Call it to evaluate a formula of variables in chunks of rows. Use `forward` for formulas of parameters.

    Args:
        roots: the expressions.
        read: gives the values of the variables, if the expressions read any.
    """

    def __init__(self, roots: ex.Expr | Sequence[ex.Expr], read: Reader | None = None) -> None:
        self._roots = [roots] if isinstance(roots, ex.Expr) else list(roots)
        self._nodes, self._read = ex.walk(*self._roots), read
        self._param_names = [node.name for node in self._nodes if isinstance(node, ex.Param)]
        self._values: dict[ex.Expr, Array] = {}
        self._gather_plans: dict[ex.Expr, GatherPlan] = {}
        self.real: type = np.float64  # the precision of the last `forward`

    def __call__(self, rows: slice = slice(None)) -> Array:
        """Return the first root at these rows, as [*states, row, *shape]. A failed check raises a `Fault`.

        What is the same in every row is kept from one call to the next.
        """
        return self._evaluate({}, None, rows)[0]

    def forward(self, params: Mapping[str, Array], seed: int | None = None) -> list[Array]:
        """Return the value of each root, as [row, *shape]. They must not be written to.

        Args:
            params: the flat array of each parameter. If one is float32, so is every real value.
            seed: draws the dropout masks. Without it, dropout is off.
        """
        self.release()
        self.real = np.float32 if any(params[name].dtype == np.float32 for name in self._param_names) else np.float64
        try:
            return self._evaluate(params, seed, None)
        except Fault as fault:
            raise fault.error() from None

    def release(self) -> None:
        """Free the values of the last evaluation."""
        self._values.clear()

    @cached_property
    def _fusion(self) -> layer_fusion.Fusion:
        return layer_fusion.find(self._nodes, self._roots)

    def _evaluate(self, params: Mapping[str, Array], seed: int | None, rows: slice | None) -> list[Array]:
        values = self._values
        fusing = self.real is np.float32 and not on_device(*params.values())
        epilogues, skipped = self._fusion if fusing else layer_fusion.Fusion({}, {})
        with np.errstate(all="ignore"):
            for node in self._nodes:
                if node in values and not node.varies:
                    continue
                if isinstance(node, ex.Reshape):  # the commonest node, so it takes the shortest path
                    values[node] = _reshape(node, values[node.args[0]])
                    continue
                args = [values[arg] for arg in node.args]
                if seed is None and isinstance(node, ex.SparseProduct):
                    del args[1:]  # dropout is off, so its mask is all ones
                if node in skipped:
                    values[node] = args[skipped[node]]
                elif node in epilogues:
                    bias, floor = epilogues[node]
                    values[node] = layer_fusion.fused_product(node, args, params[bias], floor)
                else:
                    values[node] = self._rounded(self._value(node, args, params, seed, rows))
        return [values[root] for root in self._roots]

    def _rounded(self, value: Array) -> Array:
        return value.astype(np.float32) if self.real is np.float32 and value.dtype == np.float64 else value

    def _value(
        self, node: ex.Expr, args: list[Array], params: Mapping[str, Array], seed: int | None, rows: slice | None
    ) -> Array:
        match node:
            case ex.Apply():
                if seed is None and _is_dropout(node) and args[0].dtype == self.real:
                    shape = np.broadcast_shapes(args[0].shape, args[1].shape)
                    return args[0] if shape == args[0].shape else np.broadcast_to(args[0], shape)
            case ex.Param():
                return params[node.name].reshape(1, *node.shape)
            case ex.Const():
                value = node.value[rows] if rows and node.varies else node.value
                return value if value.dtype.kind == "i" else beside(value, *params.values())
            case ex.Read():
                assert self._read is not None
                return self._read(node.which[rows] if rows and node.varies else node.which, node.values)
            case ex.Mask():
                return mask(node, seed, self.real, tuple(params.values()))
            case ex.Gather() if rows is None:  # training repeats the same gather at every step
                if node not in self._gather_plans or any(index.learned for index in node.args[1:]):
                    self._gather_plans[node] = GatherPlan(args[0].shape, args[1:], len(node.args[1].shape))
                return self._gather_plans[node].take(args[0])
        return _operate(node, args, self.real)


def _is_dropout(node: ex.Apply) -> bool:
    last = node.args[-1]
    return node.op == "*" and len(node.args) == 2 and isinstance(last, ex.Gather) and isinstance(last.args[0], ex.Mask)


def compute(node: ex.Expr, args: list[Array]) -> Array:
    """Return the value of one inner node, given those of its operands."""
    with np.errstate(all="ignore"):
        return _operate(node, args, np.float64)


def _operate(node: ex.Expr, args: list[Array], real: type) -> Array:
    first = args[0]
    match node:
        case ex.Apply():
            return as_array(ELEMENTWISE[node.op](*args))
        case ex.MatMul():
            return matmul(as_number(first), as_number(args[1]))
        case ex.Reshape():
            return _reshape(node, first)
        case ex.Reduce():
            return as_array(REDUCTIONS[node.op][0](first, node.axes))
        case ex.Gather():
            return gather(first, first.ndim - len(node.args[0].shape), args[1:], len(node.args[1].shape))
        case ex.Bounded():
            return _checked_index(node, *args)
        case ex.Distribution():
            return _checked_distribution(node, first)
        case ex.Transpose():
            return first.transpose([*range(first.ndim - len(node.shape)), *node.order])
        case ex.Concat():
            return concat(args, node.axis)
        case ex.Stacked():
            return first[None]
        case ex.SparseProduct():
            multiply = sparse_product_float32 if real is np.float32 else sparse.multiply
            return multiply(node.matrix.scaled(*args[1:]), first[0])[None]
        case ex.Filtered():
            return filtered(node.matrix, first)
    raise TypeError(f"no rule to evaluate {type(node).__name__}")


def filtered(matrix: ex.Filter, values: Array) -> Array:
    """Return the matrix times `values` [*states, row, points, channels], for each of the states."""
    if values.ndim == 3:
        return (matrix @ as_number(values).reshape(-1, values.shape[-1])).reshape(values.shape)
    by_point = np.moveaxis(values, (-3, -2), (0, 1))
    product = filtered(matrix, by_point.reshape(*by_point.shape[:2], -1))
    return np.moveaxis(product.reshape(by_point.shape), (0, 1), (-3, -2))


def _reshape(node: ex.Expr, value: Array) -> Array:
    return value.reshape(value.shape[: value.ndim - len(node.args[0].shape)] + node.shape)


def _all_below(positions: Array, size: int) -> bool:
    """Return whether all are from 0 to `size` − 1. Read as unsigned, a negative one is huge, which saves a pass."""
    if isinstance(positions, np.ndarray) and positions.size:
        return bool(positions.view(np.uint64).max() < size)
    return bool(positions.min(initial=0) >= 0 and positions.max(initial=-1) < size)


def _checked_index(node: ex.Bounded, index: Array, active: Array | None = None) -> Array:
    """Return the positions of `index` along the node's axis. One outside it is a `Fault` where `active` is true."""
    if active is not None:
        index, active = np.broadcast_arrays(index, active)
    position = index.astype(np.int64, copy=False)
    if node.keys is not None and index.dtype == node.keys.dtype == np.int64 and (np.diff(node.keys) == 1).all():
        if _all_below(position := position - node.keys[0], node.size):
            return position
        outside = (position < 0) | (position >= node.size)
    elif node.keys is not None:
        order = np.argsort(node.keys)
        position = order[np.minimum(np.searchsorted(node.keys, index, sorter=order), node.size - 1)]
        outside = node.keys[position] != index
    elif index.dtype.kind != "f" and _all_below(position, node.size):
        return position
    else:
        outside = (position < 0) | (position >= node.size) | (position != index)
    if node.lenient:
        return np.where(outside, np.where(index < 0, -1, -2), position)
    wrong = outside if active is None else np.logical_and(outside, active)
    if wrong.any():
        where = _first_true(wrong)
        value = index[where]
        shown = f"'{node.words[value]}'" if node.words else label(value)
        hint = "indices do not wrap: narrow the loop, add an 'if', or clamp the index with min and max"
        raise Fault(node.site, f"index {shown} is outside {node.axis}", where[-len(node.shape) - 1 :], hint)
    return np.where(outside, 0, position)


def _checked_distribution(node: ex.Distribution, rows: Array) -> Array:
    """Return the rows divided by their sums. A row that is not a probability distribution is a `Fault`."""
    totals = rows.sum(axis=-1, keepdims=True)
    wrong = ~(np.abs(totals - 1) <= ROW_SUM_TOLERANCE) | (rows < 0).any(axis=-1, keepdims=True)
    if wrong.any():
        where = _first_true(wrong)
        row = rows[where[:-1]].astype(float)
        shown = "[" + ", ".join([f"{p:.7g}" for p in row[:8]] + ["..."] * (len(row) > 8)) + "]"
        fault = "has a negative entry" if (row < 0).any() else f"sums to {row.sum():.7g}, not 1"
        hint = "the last axis is the child's: each innermost list is one distribution (fractions such as 1/3 are exact)"
        hint = "learned numbers do not keep their sum: write softmax(w)" if node.learned else hint
        raise Fault(node.site, f"the row {shown} {fault}", where[-len(node.shape) - 1 :], hint)
    normalised: Array = rows / totals
    return normalised


def _first_true(flags: Array) -> tuple[int, ...]:
    return tuple(int(at) for at in np.unravel_index(np.argmax(flags), flags.shape))


@twinned("sparse.multiply")
def sparse_product_float32(matrix: Sparse, dense: Array) -> Array:
    """Return `matrix @ dense` in single precision."""
    from pgmlang.kernels.linalg import sparse32  # it loads numba

    return sparse32.multiply(matrix, dense)


@twinned("functions.product")
def _dense_product(a: Array, b: Array) -> Array:
    if a.dtype == b.dtype == np.float32 and len(a) * b.size >= _BLAS_THREADS:
        from pgmlang.kernels.linalg import dense32  # it loads numba

        return dense32.multiply(a, b)
    return np.asarray(a @ b)


def matmul(a: Array, b: Array) -> Array:
    """Return `a @ b`. Where one matrix serves a whole batch, the batch is done as a single product."""
    if b.size == b.shape[-2] * b.shape[-1] and b.ndim <= a.ndim and a.size:
        flat = _dense_product(a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:]))
        return flat.reshape(*a.shape[:-1], b.shape[-1])
    if a.size == a.shape[-2] * a.shape[-1] and a.ndim <= b.ndim and b.size and b.shape[-1] == 1:
        return matmul(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
    return as_array(a @ b)
