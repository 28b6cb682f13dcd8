"""GPU arrays with NumPy's interface, so that expressions, engines and optimisers are written once.

CuPy's arrays refuse NumPy operands, and lack `initial=` and most of `reduceat`. A `Resident` wraps one, uploads other
operands, and returns scalars as NumPy scalars. An operation with no GPU version runs on a copy on the host, which is
correct but slow: tests count the bytes that each training step transfers.

An integer array used with a `Resident` is taken to be structure, and is uploaded only once. It must never change.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, TypeVar, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pgmlang.graph.arrays import Array
from pgmlang.kernels import OnDevice
from pgmlang.kernels.cuda.device import device

T = TypeVar("T")

_ON_A_COPY = ("argmax", "argmin", "argsort", "cumsum", "flatten", "item", "mean", "nonzero", "round", "tolist")
_made: dict[tuple[int, object], Any] = {}


def remembered(owner: object, key: object, make: Callable[[], T]) -> T:
    """Return `make()`, cached until `owner` is freed. The value must not refer to `owner`."""
    if (place := (id(owner), key)) not in _made:
        _made[place] = make()
        weakref.finalize(owner, _made.pop, place, None)
    return _made[place]


def upload(values: Any, dtype: Any = None) -> Array:
    """Return a contiguous copy on the GPU."""
    return cast(Array, Resident(device().cupy.asarray(np.asarray(values, dtype, order="C"))))


def kept(constant: Array, dtype: Any = None) -> Array:
    """Return a read-only GPU copy of an array that never changes. It is uploaded only once."""
    if isinstance(constant, Resident):
        return contiguous(constant, dtype)
    return remembered(constant, dtype, lambda: upload(constant, dtype))


def contiguous(values: Any, dtype: Any = None) -> Array:
    """Return a contiguous GPU array, copying only if necessary."""
    if not isinstance(values, Resident):
        return upload(values, dtype)
    return wrapped(device().cupy.ascontiguousarray(values.raw, dtype))


def fresh(values: Any, dtype: Any) -> Array:
    """Return a contiguous GPU copy that may be written to."""
    return wrapped(values.raw.astype(dtype, order="C")) if isinstance(values, Resident) else upload(values, dtype)


def empty(shape: Any, dtype: Any = float) -> Array:
    return wrapped(device().cupy.empty(whole_numbers(shape), dtype))


def zeros(shape: Any, dtype: Any = float) -> Array:
    return wrapped(device().cupy.zeros(whole_numbers(shape), dtype))


def whole_numbers(numbers: Any) -> tuple[int, ...]:
    return tuple(map(int, numbers)) if np.iterable(numbers) else (int(numbers),)


def wrapped(raw: Any) -> Any:
    """Return a CuPy result as a `Resident`, or as a NumPy scalar if it has no axes."""
    return Resident(raw) if raw.ndim else raw.get()[()]


def operand(value: Any) -> Any:
    """Return the value as a CuPy array or a scalar."""
    if isinstance(value, Resident):
        return value.raw
    if isinstance(value, int | float | np.generic):
        return value
    array = np.asarray(value)
    if not array.ndim:
        return array[()]
    if array.size and 0 in array.strides:  # it is broadcast, and so can its copy be
        core = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        if core.shape != array.shape:
            return device().cupy.broadcast_to(operand(upload(core)), array.shape)
    return operand(kept(array) if array.dtype.kind == "i" else upload(array))


def on_host(value: Any) -> Any:
    if isinstance(value, Resident):
        return np.asarray(value)
    if isinstance(value, dict):
        return {name: on_host(member) for name, member in value.items()}
    return type(value)(map(on_host, value)) if type(value) in (tuple, list) else value


def _index(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    if isinstance(key, slice):
        return slice(*(None if end is None else int(end) for end in (key.start, key.stop, key.step)))
    key = key if key is None or key is Ellipsis else operand(key)
    return int(key) if isinstance(key, np.integer) else key


def _functions() -> Any:
    return import_module("pgmlang.kernels.cuda.functions")


def _cupy_ufunc(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """Return CuPy's version of a ufunc, or None if it lacks one that agrees with NumPy.

    CuPy floors a quotient after rounding it, so that 1 // 0.1 is 10 and not 9.
    """
    if ufunc.nout > 1 or (ufunc in (np.floor_divide, np.remainder) and np.result_type(*inputs).kind == "f"):
        return None
    return getattr(device().cupy, ufunc.__name__, None)


def _method(function: Any) -> Any:
    return lambda self, *args, **named: function(self, *args, **named)


class Resident(OnDevice, NDArrayOperatorsMixin):
    __slots__ = ("raw",)

    def __init__(self, raw: Any) -> None:
        self.raw = raw

    shape = property(lambda self: self.raw.shape)
    dtype = property(lambda self: self.raw.dtype)
    ndim = property(lambda self: self.raw.ndim)
    size = property(lambda self: self.raw.size)
    nbytes = property(lambda self: self.raw.nbytes)
    itemsize = property(lambda self: self.dtype.itemsize)
    T = property(lambda self: self.transpose())
    sum, prod, min, max, any, all = map(_method, (np.sum, np.prod, np.min, np.max, np.any, np.all))
    take, repeat, clip, dot, squeeze = map(_method, (np.take, np.repeat, np.clip, np.dot, np.squeeze))

    def __getattr__(self, name: str) -> Any:
        if name not in _ON_A_COPY:
            raise AttributeError(f"an array on the GPU has no '{name}'")
        return getattr(np.asarray(self), name)

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on the GPU>"

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self))) if self.ndim > 1 else iter(np.asarray(self))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __getitem__(self, key: Any) -> Any:
        return wrapped(self.raw[_index(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.raw[_index(key)] = operand(value)

    def reshape(self, *shape: Any) -> Any:
        return Resident(self.raw.reshape(whole_numbers(shape[0] if len(shape) == 1 else shape)))

    def ravel(self) -> Any:
        """Return a contiguous flat array, as NumPy does. CuPy would return a view of a strided array."""
        return Resident(device().cupy.ascontiguousarray(self.raw).ravel())

    def transpose(self, *axes: Any) -> Any:
        order = whole_numbers(axes[0] if len(axes) == 1 else axes) or range(self.ndim)[::-1]
        return Resident(self.raw.transpose(*(axis % self.ndim for axis in order)))

    def swapaxes(self, first: int, second: int) -> Any:
        return Resident(self.raw.swapaxes(first % self.ndim, second % self.ndim))

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> Any:
        return Resident(self.raw.astype(dtype, order=order, copy=copy))

    def view(self, dtype: Any) -> Any:
        return Resident(self.raw.view(dtype))

    def copy(self) -> Any:
        return Resident(self.raw.copy())

    def fill(self, value: float) -> None:
        self[...] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU has no view on the host")
        return np.asarray(self.raw.get(), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        return _functions().call(function, args, named)

    def __array_ufunc__(self, ufunc: Any, method: str, /, *inputs: Any, **named: Any) -> Any:
        (target,) = named.pop("out", (None,))
        if method == "__call__" and (gpu_ufunc := _cupy_ufunc(ufunc, inputs)) and named.keys() <= {"casting", "dtype"}:
            if isinstance(target, Resident) and ufunc is not np.matmul:
                gpu_ufunc(*map(operand, inputs), out=target.raw, **named)
                return target
            result = wrapped(gpu_ufunc(*map(operand, inputs), **named))
        elif method == "reduceat" and ufunc in (np.add, np.maximum):
            result = _functions().reduceat(ufunc is np.maximum, *inputs, **named)
        else:
            copies, named = on_host((inputs, named if target is None else {**named, "out": target}))
            result = getattr(ufunc, method)(*copies, **named)
            if method == "at":
                inputs[0][...] = copies[0]
        if target is None:
            return result
        target[...] = result
        return target
