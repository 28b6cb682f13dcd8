"""NumPy's functions on `Resident` arrays. Sums are in a fixed order, so the same seed gives the same result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from pgmlang.graph.arrays import Array, offsets
from pgmlang.kernels.cuda import sparse
from pgmlang.kernels.cuda.arrays import (
    Resident,
    contiguous,
    empty,
    on_host,
    operand,
    remembered,
    upload,
    whole_numbers,
    wrapped,
    zeros,
)
from pgmlang.kernels.cuda.device import device
from pgmlang.kernels.cuda.launch import module

_WRITERS = (np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal)  # of their first argument


def call(function: Any, args: Sequence[Any], named: dict[str, Any]) -> Any:
    if (gpu_function := _ON_DEVICE.get(function)) and _accepts(gpu_function, len(args), tuple(named)):
        return gpu_function(*args, **named)
    copies = on_host(args)
    result = function(*copies, **on_host(named))
    if function in _WRITERS:
        args[0][...] = copies[0]
    if (target := named.get("out")) is not None:
        target[...], result = result, target
    return result


@cache
def _accepts(function: Callable[..., Any], count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _raw(values: Any) -> Any:
    """Return the values as a CuPy array, even if they are a scalar."""
    converted = operand(values)
    return device().cupy.asarray(converted) if isinstance(converted, int | float | np.generic) else converted


def _placeholder(x: Array) -> Array:
    """Return a host array with the shape and type of `x` that takes no memory."""
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


def _axes(x: Array, axis: Any) -> tuple[int, ...] | None:
    return None if axis is None else tuple(number % x.ndim for number in whole_numbers(axis))


def _reduce(name: str, x: Array, axis: Any = None, *, keepdims: bool = False, dtype: Any = None) -> Any:
    if not x.size or axis == ():
        return getattr(np, name)(np.asarray(x), axis, keepdims=keepdims, **({"dtype": dtype} if dtype else {}))
    raw = operand(x.astype(dtype, copy=False) if dtype else x)
    return wrapped(getattr(device().cupy, name)(raw, axis=_axes(x, axis), keepdims=keepdims))


def _extreme(name: str, x: Array, axis: Any = None, *, keepdims: bool = False, initial: float | None = None) -> Any:
    if initial is None:
        return _reduce(name, x, axis, keepdims=keepdims)
    if not x.size:
        return getattr(np, name)(_placeholder(x), axis, keepdims=keepdims, initial=initial)
    return (np.maximum if name == "max" else np.minimum)(_reduce(name, x, axis, keepdims=keepdims), initial)


def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None:
        return np.where(np.asarray(condition))
    return wrapped(device().cupy.where(_raw(condition), operand(x), operand(y)))


def _clip(x: Array, a_min: Any, a_max: Any, out: Any = None) -> Any:
    raised = x if a_min is None else np.maximum(x, a_min)
    return np.positive(raised, out=out) if a_max is None else np.minimum(raised, a_max, out=out)


def _copyto(target: Array, source: Any, *, where: Any = True) -> None:
    target[...] = source if where is True else np.where(where, source, target)


def _concatenate(parts: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Any:
    raws = [_raw(part).ravel() if axis is None else _raw(part) for part in parts]
    joined = wrapped(device().cupy.concatenate(raws, axis=(axis or 0) % raws[0].ndim))
    return joined.astype(dtype, copy=False) if dtype else joined


def _split(x: Array, cuts: Any, axis: int = 0) -> list[Array]:
    sizes = [part.shape[axis] for part in np.split(_placeholder(x), on_host(cuts), axis)]
    return [x[(*[slice(None)] * (axis % x.ndim), slice(*ends))] for ends in pairwise(offsets(np.array(sizes)))]


def _take(x: Array, indices: Any, axis: int | None = None) -> Any:
    x = contiguous(x) if not isinstance(x, Resident) else x
    return x.ravel()[indices] if axis is None else x[(*[slice(None)] * (axis % x.ndim), indices)]


def _repeat(x: Array, repeats: Any, axis: int | None = None) -> Any:
    counts = np.asarray(repeats)
    if axis is not None or not counts.size:
        return np.repeat(np.asarray(x), counts, axis)
    x = contiguous(x).ravel()
    if (counts == counts.flat[0]).all():
        return np.broadcast_to(x[:, None], (len(x), counts.flat[0])).copy().ravel()
    row_at = offsets(counts)
    numbers = empty(row_at[-1], np.int64)
    module("sparse", REAL="double").run(
        "number_rows", len(numbers), rows=len(x), row_at=upload(row_at), numbers=numbers
    )
    return x[numbers]


def _tile(x: Array, reps: Any) -> Any:
    if x.ndim > 1 or np.ndim(reps):
        return np.tile(np.asarray(x), reps)
    return np.broadcast_to(x, (reps, x.size)).copy().ravel()


def product(a: Array, b: Array) -> Array:
    return a @ b


def reduceat(maximise: bool, x: Array, starts: Array, axis: int = 0, dtype: Any = None) -> Any:
    x, row_at = x.astype(dtype or x.dtype, copy=False), np.append(np.asarray(starts), len(x))
    lengths = np.diff(row_at)
    if x.ndim > 1 or x.dtype.kind != "f" or row_at[0] or not len(lengths) or lengths.min() < 1:
        return (np.maximum if maximise else np.add).reduceat(np.asarray(x), row_at[:-1], axis)
    if (lengths == lengths[0]).all():
        return _reduce("max" if maximise else "sum", x.reshape(len(lengths), -1), 1)
    return sparse.Rows(row_at).times(x[:, None], maximise=maximise).ravel()


def _bincount(bins: Any, weights: Any = None, minlength: int = 0) -> Any:
    """Sum the weights of each bin in a fixed order. CuPy's `bincount` uses atomics, whose order varies."""
    if weights is None or not len(bins := np.asarray(bins)):
        return np.bincount(np.asarray(bins), on_host(weights), minlength)

    def plan() -> sparse.Rows:
        return sparse.Rows(offsets(np.bincount(bins, minlength=minlength)), np.argsort(bins, kind="stable"))

    return remembered(bins, ("bins", minlength), plan).times(contiguous(weights, float)[:, None]).ravel()


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", device: None = None) -> Array:
    filled = empty(shape, dtype or np.result_type(fill_value))
    filled[...] = fill_value
    return filled


_ON_DEVICE: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): partial(_reduce, name) for name in ("sum", "prod", "any", "all")},
    **{getattr(np, name): partial(_extreme, name) for name in ("min", "max")},
    np.where: _where,
    np.clip: _clip,
    np.copyto: _copyto,
    np.concatenate: _concatenate,
    np.stack: lambda parts, axis=0: _concatenate([np.expand_dims(part, axis) for part in parts], axis),
    np.split: _split,
    np.take: _take,
    np.repeat: _repeat,
    np.tile: _tile,
    np.bincount: _bincount,
    np.vdot: lambda a, b: (a.ravel() * b.ravel()).sum(),
    np.broadcast_to: lambda x, shape: wrapped(device().cupy.broadcast_to(x.raw, whole_numbers(shape))),
    np.expand_dims: lambda x, axis: x.reshape(np.expand_dims(_placeholder(x), axis).shape),
    np.squeeze: lambda x, axis=None: x.reshape(np.squeeze(_placeholder(x), axis).shape),
    np.result_type: lambda *xs: np.result_type(*(x.dtype if isinstance(x, Resident) else x for x in xs)),
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x: x.size,
    np.zeros_like: lambda x, dtype=None: zeros(x.shape, dtype or x.dtype),
    np.empty_like: lambda x, dtype=None: empty(x.shape, dtype or x.dtype),
    np.zeros: zeros,  # these come here through `like=`
    np.empty: empty,
    np.ones: lambda shape, dtype=None, order="C", device=None: _full(shape, 1, dtype or float),
    np.full: _full,
}
