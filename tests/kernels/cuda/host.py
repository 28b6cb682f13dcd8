"""Builds CUDA sources for the host, behind shim.h, and launches their kernels."""

import ctypes
import hashlib
import re
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
_LOCK = threading.Lock()  # the fibers are global
_FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fno-gnu-unique", "-Wl,--as-needed"]


class KernelFault(Exception):
    """An access out of bounds, an argument of the wrong size, or a barrier that not all threads reach."""


class Argument(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_longlong), ("item", ctypes.c_longlong))


@cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="pgmlang-kernels-")


def _built(source, *flags):
    target = Path(_folder().name) / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.so"
    command = ["g++", *_FLAGS, "-xc++", "-", "-xnone", *flags, "-o", target]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert not done.returncode, done.stderr
    return target


@cache
def _threads():
    library = ctypes.CDLL(path := str(_built((HERE / "threads.cpp").read_text())))
    library.launch.restype = ctypes.c_char_p
    return library, path


@cache
def compiled(source):
    entries = "".join(
        f'extern "C" void enter_{name}(Argument* given, int count) {{ call({name}, given, count); }}\n'
        for name in re.findall(r"KERNEL (\w+)\(", source)
    )
    whole = f'{(HERE / "shim.h").read_text()}#line 1 "kernel"\n{source}{entries}'
    # With -Bsymbolic, `send` is the kernel and not the C library's function.
    return ctypes.CDLL(str(_built(whole, "-fsanitize=bounds-strict", "-Wl,-Bsymbolic", _threads()[1])))


def launch(library, name, blocks, threads, arrays, backwards):
    """`arrays` pairs each NumPy array with whether it stands for a number."""
    given = (Argument * len(arrays))(*((a.ctypes.data, a.nbytes, 0 if number else a.itemsize) for a, number in arrays))
    with _LOCK:
        fault = _threads()[0].launch(library[f"enter_{name}"], blocks, threads, given, len(arrays), int(backwards))
    if fault:
        raise KernelFault(f"{name}: {fault.decode()}")
