"""Chooses the device for a job. `cpu` and `cuda` are obeyed or refused; `auto` uses a working GPU for large jobs."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeVar

import numpy as np

from pgmlang.base.errors import Error, OverBudget, Unsuited
from pgmlang.base.limits import show_bytes
from pgmlang.graph.arrays import Array
from pgmlang.kernels import on_device
from pgmlang.kernels.runtime import jit

T = TypeVar("T")

# The least work in one sweep or training step for which `auto` uses the GPU.
# That is some 5 ms on a CPU, so a few hundred of them repay the second that CuPy takes to start.
GAINFUL_STEPS = 1e7

_SMALLER = "free the GPU's memory or make the job smaller; or use the back end 'cpu' or 'auto'"

log = logging.getLogger("pgmlang")


@cache
def obstacle() -> Error | None:
    """Return the reason that the GPU cannot be used, or None if it can."""
    from pgmlang.kernels.cuda.device import Unavailable, device

    with jit.loading():
        try:
            device()
        except Unavailable as failure:  # a copy, or its traceback would keep the first job's arrays for ever
            return Unavailable(failure.cause, failure.at, failure.hint)
        from pgmlang.kernels.cuda import self_check

        return self_check.fault()


@cache
def _usable() -> bool:
    if (failure := obstacle()) and "cupy" in sys.modules:  # which is imported only if there is a driver
        log.info("the CPU is used, because %s; see pgmlang info", failure.cause)
    return failure is None


if hasattr(os, "register_at_fork"):  # a child cannot use its parent's GPU
    os.register_at_fork(after_in_child=obstacle.cache_clear)
    os.register_at_fork(after_in_child=_usable.cache_clear)


def require_gpu() -> None:
    if failure := obstacle():
        raise type(failure)(failure.cause, failure.at, failure.hint)


def takes_gpu(backend: str, steps: float) -> bool:
    """Return whether a job that repeats `steps` inner steps is to run on the GPU."""
    if backend == "cuda":
        require_gpu()
        return True
    return backend == "auto" and steps >= GAINFUL_STEPS and _usable()


def cpu_only(backend: str, what: str, remedy: str = "") -> None:
    """Raise `Unsuited` if the back end `cuda` was asked for. Call it before work that has no CUDA kernel."""
    if backend == "cuda":
        hint = "; or ".join(filter(None, (remedy, "use the back end 'auto', which runs it on the CPU")))
        raise Unsuited(f"{what} has no CUDA kernel", hint=hint)


def has_room(backend: str, needed: float, what: str) -> bool:
    from pgmlang.kernels.cuda.device import device

    if needed > (free := device().free_bytes()) and backend == "cuda":
        cause = f"{what} needs {show_bytes(needed)} of the GPU's memory, and {show_bytes(free)} is free"
        raise OverBudget(cause, hint=_SMALLER)
    return needed <= free


def within_memory(backend: str, job: Callable[[str], T]) -> T:
    """Return `job(backend)`. If the GPU runs out of memory under `auto`, run the job again on the CPU."""
    try:
        return job(backend)
    except MemoryError as failure:
        if type(failure).__name__ != "OutOfMemoryError":  # CuPy's
            raise
    from pgmlang.kernels.cuda.device import device

    device().cupy.get_default_memory_pool().free_all_blocks()
    if backend == "cuda":
        raise OverBudget("the job ran out of the GPU's memory", hint=_SMALLER)
    log.info("the GPU's memory ran out, so the job starts again on the CPU")
    return job("cpu")


def placed(params: Mapping[str, Array], backend: str, steps: float) -> Mapping[str, Array]:
    """Return the parameters, uploaded if the job is to run on the GPU. What is computed from them stays there."""
    if on_device(*params.values()) or not takes_gpu(backend, steps):
        return params
    from pgmlang.kernels.cuda.arrays import upload

    # A model with no parameters gets an empty one, under a name that no model can have.
    return {name: upload(values) for name, values in (params or {"a mark": np.empty(0)}).items()}
