"""Finds the GPU, or says why there is none and what to do."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from typing import Any

from pgmlang.base.errors import Error, shorten

_OLDEST_CUPY = 14  # the first that promotes types as NumPy 2 does
_CACHE_BYTES = 2**22  # that CuPy's cache must have room for
_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
INSTALL = "pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' if nvidia-smi shows CUDA 12"


class Unavailable(Error):
    """The CUDA back end cannot be used on this machine."""


def unavailable(cause: str, remedy: str) -> Unavailable:
    return Unavailable(f"the CUDA back end {cause}", hint=f"{remedy}; or use the back end 'cpu' or 'auto'")


def first_line(failure: BaseException) -> str:
    return shorten(next(filter(None, map(str.strip, str(failure).splitlines())), type(failure).__name__), 200)


@dataclass(frozen=True)
class Device:
    cupy: Any
    name: str
    memory: int  # in all
    threads: int  # that it can hold at once
    process: int  # that opened it

    def free_bytes(self) -> int:
        """Return the free memory, including what CuPy's pool holds for reuse."""
        return int(self.cupy.cuda.runtime.memGetInfo()[0] + self.cupy.get_default_memory_pool().free_bytes())


def _avoid_unusable_cache() -> None:
    """Keeps CuPy's kernels in memory if its cache is unwritable or full, which CuPy would treat as fatal."""
    folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
    try:
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(_CACHE_BYTES))
    except OSError:  # CuPy still wants a folder that exists, though it will not use it
        os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR=sys.prefix)


def _import_cupy() -> Any:
    """Import CuPy after quick checks, since it takes most of a second to import and does so without a driver."""
    if importlib.util.find_spec("cupy") is None:
        raise unavailable("needs CuPy, which is not installed", INSTALL)
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        remedy = "install NVIDIA's driver until nvidia-smi lists the GPU (a container needs --gpus all)"
        raise unavailable("found no NVIDIA driver", remedy) from None
    _avoid_unusable_cache()
    try:
        return importlib.import_module("cupy")
    except Exception as failure:
        raise unavailable(f"cannot import CuPy ({first_line(failure)})", f"uninstall it, then {INSTALL}") from None


def device() -> Device:
    """Return CuPy's current device: the first in CUDA_VISIBLE_DEVICES, unless the program has chosen another."""
    if (opened := _open()).process != os.getpid():  # every call of CUDA would fail
        remedy = "start processes with multiprocessing.get_context('spawn')"
        raise unavailable("cannot run in a process that was forked after its parent had opened the GPU", remedy)
    return opened


@cache
def _open() -> Device:
    cupy = _import_cupy()
    if int(cupy.__version__.partition(".")[0]) < _OLDEST_CUPY:
        raise unavailable(f"needs CuPy {_OLDEST_CUPY} or later, not {cupy.__version__}", "upgrade it with pip")
    try:
        facts = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    except cupy.cuda.runtime.CUDARuntimeError as failure:
        old = "InsufficientDriver" in str(failure)
        remedy = (
            "update NVIDIA's driver, or install the CuPy for the CUDA version that nvidia-smi shows"
            if old
            else "see that nvidia-smi lists one, and that CUDA_VISIBLE_DEVICES does not hide it"
        )
        raise unavailable(f"found no usable GPU ({first_line(failure)})", remedy) from None
    threads = facts["multiProcessorCount"] * facts["maxThreadsPerMultiProcessor"]
    return Device(cupy, facts["name"].decode(errors="replace"), facts["totalGlobalMem"], threads, os.getpid())
