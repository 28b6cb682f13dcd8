"""Stands in for CuPy where there is no GPU, and is at least as strict. test_sources.py checks it against the real one.

Its arrays are not NumPy's, do not convert to them or mix with them, and start as garbage. It counts what is copied.
"""

import weakref
from collections import Counter
from types import SimpleNamespace

import numpy as np

from tests.kernels.cuda import host

__version__ = "14.0.0"
UFUNCS = """absolute add bitwise_and bitwise_or bitwise_xor ceil copysign divide equal exp expm1 float_power floor
floor_divide greater greater_equal invert isfinite isinf isnan left_shift less less_equal log log1p logaddexp
logical_and logical_not logical_or logical_xor maximum minimum multiply negative not_equal positive power reciprocal
remainder right_shift rint sign sqrt square subtract tanh""".split()  # noqa: SIM905

counts = Counter()  # `uploaded` and `downloaded` bytes, and the launches of each kernel
memory = SimpleNamespace(total=2**33, used=0)


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


def _free(count):
    memory.used -= count


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values):
        self._values = values = np.asarray(values)
        if values.dtype.kind not in "biuf":
            raise TypeError(f"Unsupported dtype {values.dtype}")
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim
        self.size, self.nbytes, self.flags = values.size, values.nbytes, values.flags
        if values.base is None and values.nbytes > 1000:
            if memory.used + values.nbytes > memory.total:
                raise OutOfMemoryError
            memory.used += values.nbytes
            weakref.finalize(values, _free, values.nbytes)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def get(self):
        counts["downloaded"] += self.nbytes
        return self._values.copy()

    def __getitem__(self, key):
        return ndarray(self._values[_key(key)])

    def __setitem__(self, key, value):
        key, value = _key(key), _operand(value)
        target = self._values[key]
        if np.may_share_memory(target, value) and target.ctypes.data != value.ctypes.data:
            assert not np.shares_memory(target, value), "CuPy may copy these with memcpy"
        with np.errstate(all="ignore"):
            self._values[key] = value
            if np.ndim(value) and any(isinstance(own, np.ndarray) for own in key):
                written = np.broadcast_to(value.astype(self.dtype), target.shape)
                assert np.array_equal(self._values[key], written, equal_nan=True), "on a GPU, any of the writes may win"

    def reshape(self, shape):
        return ndarray(self._values.reshape(_ints(shape)))

    def ravel(self):
        """Unlike NumPy's, it is a view whenever some stride can reach all the entries."""
        return ndarray(self._values.reshape(-1))

    def transpose(self, *axes):
        return ndarray(self._values.transpose(_ints(axes)))

    def swapaxes(self, axis1, axis2):
        return ndarray(self._values.swapaxes(axis1, axis2))

    def astype(self, dtype, *, order="K", copy=True):
        with np.errstate(all="ignore"):
            values = self._values.astype(dtype, order, copy=copy)
        return self if values is self._values else ndarray(values)

    def view(self, dtype):
        return ndarray(self._values.view(dtype))

    def copy(self):
        return ndarray(self._values.copy())


def _array(value):
    if not isinstance(value, ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    return value._values


def _operand(value):
    return value if isinstance(value, int | float | np.generic) else _array(value)


def _ints(numbers):
    assert isinstance(numbers, tuple) and {*map(type, numbers)} <= {int}, numbers
    return numbers


def _key(key):
    """CuPy takes a mask only by itself. It wraps an index that is out of range, which here is an error."""
    parts = [own if own is None or own is ... or type(own) is slice else _operand(own) for own in _parts(key)]
    arrays = [own for own in parts if isinstance(own, np.ndarray)]
    assert len(arrays) == 1 or not any(own.dtype == bool for own in arrays)
    return tuple(parts)


def _parts(key):
    return key if isinstance(key, tuple) else (key,)


def asarray(a):
    counts["uploaded"] += np.asarray(a).nbytes
    return ndarray(np.array(a))


def ascontiguousarray(a, dtype=None):
    return a.astype(dtype or a.dtype, order="C", copy=False) if a.ndim else a.reshape((1,))


def empty(shape, dtype=float):
    garbage = {"f": np.nan, "i": -(2**30), "b": True}[np.dtype(dtype).kind]
    return ndarray(np.full(_ints(shape), garbage, dtype))


def zeros(shape, dtype=float):
    return ndarray(np.zeros(_ints(shape), dtype))


def broadcast_to(array, shape):
    return ndarray(np.broadcast_to(_array(array), _ints(shape)))


def where(condition, x, y):
    return ndarray(np.where(_array(condition), _operand(x), _operand(y)))


def concatenate(tup, axis=0):
    return ndarray(np.concatenate(list(map(_array, tup)), axis))


def matmul(a, b, /):
    with np.errstate(all="ignore"):
        return ndarray(_array(a) @ _array(b))


def _ufunc(function):
    def call(*args, out=None, dtype=None, casting="same_kind"):
        assert len(args) == function.nin
        with np.errstate(all="ignore"):
            result = function(*map(_operand, args), out=out and _array(out), dtype=dtype, casting=casting, order="C")
        return out or ndarray(result)

    return call


def _floor_divide(x, y):
    """CuPy rounds the quotient first, so that 1 // 0.1 is 10."""
    x, y = _operand(x), _operand(y)
    with np.errstate(all="ignore"):
        return ndarray(np.floor(np.divide(x, y)) if np.result_type(x, y).kind == "f" else np.floor_divide(x, y))


def _remainder(x, y):
    return ndarray(_operand(x) - _floor_divide(x, y)._values * _operand(y))


def _reduction(function):
    def call(a, *, axis=None, keepdims=False):
        with np.errstate(all="ignore"):
            return ndarray(function(_array(a), axis=axis and _ints(axis), keepdims=keepdims))

    return call


reductions = {name: _reduction(getattr(np, name)) for name in ("sum", "prod", "min", "max", "any", "all")}
_FUNCTIONS = {name: _ufunc(getattr(np, name)) for name in UFUNCS} | reductions
_FUNCTIONS |= {"floor_divide": _floor_divide, "remainder": _remainder}


def __getattr__(name):
    if name not in _FUNCTIONS:
        raise AttributeError(name)
    return _FUNCTIONS[name]


class RawModule:
    def __init__(self, code=None, *, options=()):
        self._library = host.compiled(code)

    def get_function(self, name):
        def launch(grid, block, args):
            (blocks,), (threads,) = _ints(grid), _ints(block)
            assert 1 <= blocks < 2**31 and threads in range(32, 1025, 32) and isinstance(args, tuple)
            counts[name] += 1
            arrays = [
                (own._values, False) if isinstance(own, ndarray) else (np.array(_operand(own)), True) for own in args
            ]
            host.launch(self._library, name, blocks, threads, arrays, backwards=counts[name] % 2)

        return launch


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)


def _properties(_):
    """So small that even small jobs have more work than threads."""
    return {"name": b"stand-in", "totalGlobalMem": 2**33, "multiProcessorCount": 1, "maxThreadsPerMultiProcessor": 128}


cuda = SimpleNamespace(
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDevice=lambda: 0,
        getDeviceProperties=_properties,
        memGetInfo=lambda: (memory.total - memory.used, memory.total),
        deviceSynchronize=lambda: None,
        driverGetVersion=lambda: 13000,
    ),
)
