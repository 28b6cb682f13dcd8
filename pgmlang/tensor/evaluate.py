"""Computes the value of an expression."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from pgmlang.backends import as_array, twinned
from pgmlang.backends.cpu import sparse
from pgmlang.errors import Error
from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array
from pgmlang.ir.variables import label
from pgmlang.tensor.operations import ELEMENTWISE, REDUCTIONS, as_number

ROW_SUM_TOLERANCE = 1e-6
_BLAS_THREADS = 2**18  # the multiplications from which OpenBLAS wakes its threads

Reader = Callable[[Array, Array], Array]  # (Read.which, Read.values) to the values read, state axes first


class Fault(Exception):
    """A check inside an expression failed at `position`, which is [row, *shape] of the rows being evaluated."""

    def __init__(self, site: ex.Site, cause: str, position: Sequence[int], hint: str | None = None) -> None:
        self.site, self.cause, self.position, self.hint = site, cause, position, hint

    def error(self, turn: int | None = None) -> Error:
        position = self.position if turn is None else [turn, *self.position[1:]]
        return self.site.error(self.cause, position, self.hint)


class Evaluator:
    """Evaluates one expression a range of rows at a time. What is the same in every row is computed once."""

    def __init__(self, root: ex.Expr, read: Reader) -> None:
        self._nodes = ex.walk(root)
        self._read = read
        self._values: dict[ex.Expr, Array] = {}

    def __call__(self, rows: slice = slice(None)) -> Array:
        values = self._values
        for node in self._nodes:
            if node in values and not node.varies:
                continue
            own_rows = rows if node.varies else slice(None)
            if isinstance(node, ex.Const):
                values[node] = node.value[own_rows]
            elif isinstance(node, ex.Read):
                values[node] = self._read(node.which[own_rows], node.values)
            else:
                values[node] = compute(node, [values[arg] for arg in node.args])
        return values[self._nodes[-1]]


def compute(node: ex.Expr, args: list[Array]) -> Array:
    """The value of an inner node, from those of its operands."""
    first = args[0]
    leading = first.ndim - len(node.args[0].shape)
    with np.errstate(all="ignore"):
        match node:
            case ex.Apply():
                return as_array(ELEMENTWISE[node.op](*args))
            case ex.Reduce():
                return as_array(REDUCTIONS[node.op][0](first, node.axes))
            case ex.Gather():
                return gather(first, leading, args[1:], len(node.args[1].shape))
            case ex.Bounded():
                return _bounded(node, *args)
            case ex.Distribution():
                return _distribution(node, first)
            case ex.MatMul():
                return matmul(as_number(first), as_number(args[1]))
            case ex.Reshape():
                return first.reshape(first.shape[:leading] + node.shape)
            case ex.Transpose():
                return first.transpose([*range(leading), *node.order])
            case ex.Concat():
                return _concat(args, node.axis)
            case ex.Stacked():
                return first[None]
            case ex.SparseProduct():
                return sparse.multiply(node.matrix.scaled(*args[1:]), first[0])[None]
    raise TypeError(f"no rule to evaluate {type(node).__name__}")


def gather(base: Array, leading: int, indices: list[Array], index_rank: int) -> Array:
    """Each leading axis of the base is indexed by itself, so that it lines up with those of the indices."""
    own = [
        np.arange(size).reshape(-1, *[1] * (leading - axis - 1 + index_rank)) if size != 1 else 0
        for axis, size in enumerate(base.shape[:leading])
    ]
    indexed = base.shape[leading : leading + len(indices)]
    if 0 in indexed:  # only reads that a condition has switched off get here
        base = np.zeros([max(size, 1) for size in base.shape], base.dtype)
    result: Array = base[(*own, *indices)]
    return result


def _all_below(positions: Array, size: int) -> bool:
    """Whether all are from 0 to `size` − 1. Without its sign a negative one is huge, which saves a pass."""
    if isinstance(positions, np.ndarray) and positions.size:
        return bool(positions.view(np.uint64).max() < size)
    return bool(positions.min(initial=0) >= 0 and positions.max(initial=-1) < size)


def _bounded(node: ex.Bounded, index: Array, active: Array | None = None) -> Array:
    if active is not None:
        index, active = np.broadcast_arrays(index, active)
    position = index.astype(np.int64, copy=False)
    if node.keys is not None:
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
        where = _first(wrong)
        value = index[where]
        shown = f"'{node.words[value]}'" if node.words else label(value)
        hint = "indices do not wrap: narrow the loop, add an 'if', or clamp the index with min and max"
        raise Fault(node.site, f"index {shown} is outside {node.axis}", where[-len(node.shape) - 1 :], hint)
    return np.where(outside, 0, position)


def _distribution(node: ex.Distribution, rows: Array) -> Array:
    totals = rows.sum(axis=-1, keepdims=True)
    wrong = ~(np.abs(totals - 1) <= ROW_SUM_TOLERANCE) | (rows < 0).any(axis=-1, keepdims=True)
    if wrong.any():
        where = _first(wrong)
        row = rows[where[:-1]].astype(float)
        shown = "[" + ", ".join([f"{p:.7g}" for p in row[:8]] + ["..."] * (len(row) > 8)) + "]"
        fault = "has a negative entry" if (row < 0).any() else f"sums to {row.sum():.7g}, not 1"
        hint = "the last axis is the child's: each innermost list is one distribution (fractions such as 1/3 are exact)"
        hint = "learned numbers do not keep their sum: write softmax(w)" if node.learned else hint
        raise Fault(node.site, f"the row {shown} {fault}", where[-len(node.shape) - 1 :], hint)
    normalised: Array = rows / totals
    return normalised


def _first(mask: Array) -> tuple[int, ...]:
    return tuple(int(at) for at in np.unravel_index(np.argmax(mask), mask.shape))


@twinned("functions.product")
def _product(a: Array, b: Array) -> Array:
    if a.dtype == b.dtype == np.float32 and len(a) * b.size >= _BLAS_THREADS:
        from pgmlang.backends.cpu import dense_single  # it loads numba

        return dense_single.multiply(a, b)
    return np.asarray(a @ b)


def matmul(a: Array, b: Array) -> Array:
    if b.size == b.shape[-2] * b.shape[-1] and b.ndim <= a.ndim and a.size:  # one matrix for all: one product
        flat = _product(a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:]))
        return flat.reshape(*a.shape[:-1], b.shape[-1])
    if a.size == a.shape[-2] * a.shape[-1] and a.ndim <= b.ndim and b.size and b.shape[-1] == 1:
        return matmul(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
    return as_array(a @ b)


def _concat(parts: list[Array], axis: int) -> Array:
    def resized(shape: tuple[int, ...], size: int) -> list[int]:
        return [size if at == len(shape) + axis else n for at, n in enumerate(shape)]

    common = np.broadcast_shapes(*{tuple(resized(part.shape, 1)) for part in parts})
    return np.concatenate([np.broadcast_to(part, resized(common, part.shape[axis])) for part in parts], axis)
