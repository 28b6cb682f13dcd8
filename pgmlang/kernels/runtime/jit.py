"""Runs kernels: as plain Python while the jobs are tiny, and compiled by numba once that pays.

Importing numba and loading a cached kernel takes half a second, so a kernel is a plain function until it is needed
fast. Its compiled twin is a copy in which each `@helper` that it names is compiled too, and in which module constants
may be replaced. Kernels allocate nothing and raise nothing: they are given their scratch arrays and return a status.
"""

from __future__ import annotations

import gc
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from pgmlang.base.errors import Error

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_SECONDS_PER_STEP = 1e-6  # of an inner loop in plain Python
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS = {"forceinline": True, "no_cpython_wrapper": True}


class _Process:
    """What all kernels share."""

    allowance = 0.3  # seconds left for plain Python; nothing is left once numba is loaded anyway
    lock = threading.RLock()
    loading = threading.local()


if hasattr(os, "register_at_fork"):  # a child forked while another thread compiles would find numba's locks held
    _LOCK = _Process.lock
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


def loading_seconds() -> float:
    """Return how long this thread has spent loading and compiling kernels."""
    return getattr(_Process.loading, "seconds", 0.0)


def clock() -> float:
    """Return the time in seconds, leaving out the time spent loading kernels."""
    return time.perf_counter() - loading_seconds()


def is_loading() -> bool:
    """Return whether another thread is loading or compiling a kernel now."""
    if free := _Process.lock.acquire(blocking=False):
        _Process.lock.release()
    return not free


def always_compile() -> None:
    _Process.allowance = 0.0


@contextmanager
def loading() -> Iterator[None]:
    """Count the time spent in the block as loading."""
    start, before = time.perf_counter(), loading_seconds()
    try:
        yield
    finally:
        _Process.loading.seconds = before + time.perf_counter() - start


@contextmanager
def uncompiled() -> Iterator[None]:
    """Count the block's time against what may be spent before kernels are loaded. NumPy is as silent as a kernel."""
    start = time.thread_time()
    with np.errstate(all="ignore"):
        yield
    _Process.allowance -= time.thread_time() - start


def scalars_only(function: F) -> F:
    """Marks a kernel that never divides, takes a row of a matrix or calls an array's method.

    As plain Python it is then given memoryviews, whose entries are Python's numbers, and runs about twice as fast.
    """
    function.__dict__["scalars_only"] = True
    return function


def _viewed(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_viewed, value))
    return value.data if isinstance(value, np.ndarray) else value


def helper(function: F) -> F:
    """Marks a function that kernels call by its bare name. It is inlined."""
    function.__dict__["helper"] = True
    return function


def reassociated(function: F) -> F:
    """Marks a kernel whose sums may be added up in any fixed order, which lets them be vectorised."""
    function.__dict__["fastmath"] = {"reassoc", "contract"}
    return function


def replaced_by(module: str) -> Callable[[F], F]:
    """Marks a function whose compiled form is the intrinsic of the same name in `module`."""

    def mark(function: F) -> F:
        function.__dict__["intrinsic"] = module
        return function

    return mark


class Kernel(Generic[P, R]):
    def __init__(self, function: Callable[P, R], constants: Mapping[str, int] | None = None) -> None:
        self._function, self._constants = function, dict(constants or {})
        self._variants: dict[tuple[tuple[str, int], ...], Kernel[P, R]] = {}
        self._dispatcher: Any = None

    def specialised(self, **constants: int) -> Kernel[P, R]:
        """Return the kernel compiled with these values for the constants of its module and its helpers' modules."""
        return self._variants.setdefault(tuple(constants.items()), Kernel(self._function, constants))

    def interpreted(self, steps: float) -> bool:
        return not self._constants and steps * _SECONDS_PER_STEP < _Process.allowance

    def sized(self, steps: float) -> Callable[P, R]:
        """Return the faster way to run a job of about `steps` inner steps: as plain Python, or compiled."""
        return self._interpret if self.interpreted(steps) else self

    def _interpret(self, *args: P.args, **kwargs: P.kwargs) -> R:
        function: Callable[..., R] = self._function
        with uncompiled():
            return function(*(map(_viewed, args) if "scalars_only" in function.__dict__ else args))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        self.load(*args)
        result: R = self._dispatcher(*args)
        return result

    def load(self, *args: Any) -> None:
        """Compiles the kernel for arguments like these, or reads it from the disk cache."""
        if self._dispatcher is not None:
            return
        start = time.perf_counter()
        with _Process.lock, _without_collection():
            import numba

            from pgmlang.kernels.runtime import cache
            from pgmlang.kernels.runtime.fingerprint import fingerprint

            if numba.config.DISABLE_JIT:
                cause = "this job needs compiled kernels, and NUMBA_DISABLE_JIT turns numba's compiler off"
                raise Error(cause, hint="unset NUMBA_DISABLE_JIT, or set it to 0")
            _Process.allowance = 0.0
            twin = _compilable_copy(self._function, self._constants, {})
            digest, fastmath = fingerprint(self._function, self._constants), self._function.__dict__.get("fastmath", ())
            twin.__qualname__ = f"{twin.__name__}_{digest[:16]}"  # each variant needs a symbol to itself
            dispatcher = numba.njit(twin, fastmath=fastmath or False, **_OPTIONS)
            cache.attach(dispatcher, f"{digest} {_OPTIONS} {_HELPER_OPTIONS} {sorted(fastmath)}")
            dispatcher.compile(tuple(map(numba.typeof, args)))
            self._dispatcher = dispatcher
        _Process.loading.seconds = loading_seconds() + time.perf_counter() - start


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector, which would scan numba's millions of new objects many times."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    return Kernel(function)


def _compilable_copy(function: Any, constants: Mapping[str, int], done: dict[Any, Any]) -> FunctionType:
    """Return a copy of the function whose globals hold compiled helpers, intrinsics and these constants."""
    import numba

    namespace = {**function.__globals__, **constants}
    for name in function.__code__.co_names:
        callee = namespace.get(name)
        marks = callee.__dict__ if isinstance(callee, FunctionType) else {}
        if "intrinsic" in marks:
            namespace[name] = getattr(import_module(marks["intrinsic"]), name)
        elif "helper" in marks:
            if callee not in done:
                twin = _compilable_copy(callee, constants, done)
                done[callee] = numba.njit(twin, **_OPTIONS, **_HELPER_OPTIONS)
            namespace[name] = done[callee]
    return FunctionType(function.__code__, namespace, function.__name__)
