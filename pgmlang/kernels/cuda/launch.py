"""Compiles the sources in `kernels`, and launches their kernels with arguments that are checked.

CuPy passes whatever it is given: a Python int as 64 bits, and a transposed view as if it were the original. So the
signature is read from the source, and arguments go by name.
"""

from __future__ import annotations

import re
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pgmlang.kernels.cuda.arrays import Resident
from pgmlang.kernels.cuda.device import device
from pgmlang.kernels.runtime import jit

BLOCK, WARP = 256, 32  # threads
SOURCES = Path(__file__).parent / "sources"
OPTIONS = ("--std=c++17",)

_FILLINGS = 4  # of the device, by the largest grid: more than one, so that the last does not leave much of it idle
_TYPES = {"bool": "?", "char": "i1", "int": "i4", "Index": "i8", "float": "f4", "double": "f8", "Quad": "f4"}
_KERNEL = re.compile(r"^KERNEL (\w+)\(([^)]*)\)", re.MULTILINE)
_PARAMETER = re.compile(r"(?:(In|Out)<(\w+)>|(\w+)) (\w+)")

Constants = tuple[tuple[str, int | str], ...]


class Parameter(NamedTuple):
    name: str
    access: str | None  # In or Out; None for a number
    type: str
    dtype: np.dtype[Any]

    def checked(self, value: Any) -> Any:
        """Return the value in the form that CuPy needs, or raise `TypeError` if it does not fit this parameter."""
        if self.access is None:
            wanted: type = Real if self.dtype.kind == "f" else Integral
            if not isinstance(value, wanted):
                raise TypeError(f"'{self.name}' must be a number of the type {self.type}, not {value!r}")
            return self.dtype.type(np.asarray(value).item())  # raises if a whole number is out of range
        if not isinstance(value, Resident):
            raise TypeError(f"'{self.name}' must be an array on the device, not {type(value).__name__}")
        if value.dtype != self.dtype:
            raise TypeError(f"'{self.name}' must hold {self.dtype}, not {value.dtype}")
        if not value.raw.flags.c_contiguous:
            raise TypeError(f"'{self.name}' must be contiguous")
        if self.type == "Quad" and (value.size % 4 or value.raw.data.ptr % 16):
            raise TypeError(f"'{self.name}' must be whole, aligned quads")
        return value.raw


def source_of(file: str, constants: Constants) -> str:
    defined = "".join(f"#define {name} {value}\n" for name, value in (("BLOCK", BLOCK), *constants))
    return defined + "".join((SOURCES / name).read_text("utf-8") for name in ("common.cuh", f"{file}.cu"))


def signatures(source: str) -> dict[str, list[Parameter]]:
    defined = dict(re.findall(r"^#define (\w+) (\w+)$", source, re.MULTILINE))

    def parameter(text: str) -> Parameter:
        match = _PARAMETER.fullmatch(text.strip())
        assert match, text
        written = str(match[2] or match[3])
        kind = defined.get(written, written)
        return Parameter(match[4], match[1], kind, np.dtype(_TYPES[kind]))

    return {name: list(map(parameter, listed.split(","))) for name, listed in _KERNEL.findall(source)}


class Launch:
    """A kernel with its arguments, checked once for any number of launches."""

    def __init__(self, function: Any, parameters: list[Parameter], threads: int, arguments: dict[str, Any]) -> None:
        if not (isinstance(threads, int | np.integer) and threads >= 0):
            raise TypeError(f"a grid needs a count of threads, not {threads!r}")
        if missing := [parameter.name for parameter in parameters if parameter.name not in arguments]:
            raise TypeError(f"the kernel is not given {', '.join(missing)}")
        self._function, self._parameters = function, parameters
        self._values = [parameter.checked(arguments[parameter.name]) for parameter in parameters]
        self._blocks = int(min(-(-threads // BLOCK), max(_FILLINGS * device().threads // BLOCK, 1)))
        spans = [
            (parameter, value.data.ptr, value.data.ptr + value.nbytes)
            for parameter, value in zip(parameters, self._values, strict=True)
            if parameter.access and value.size
        ]
        for written, start, stop in (span for span in spans if span[0].access == "Out"):
            for other, other_start, other_stop in spans:
                if other is not written and start < other_stop and other_start < stop:
                    raise TypeError(f"'{written.name}' is written, and overlaps '{other.name}'")

    def __call__(self, first: int | None = None) -> None:
        """Launch the kernel. `first`, if given, replaces the first argument."""
        values = self._values if first is None else [self._parameters[0].checked(first), *self._values[1:]]
        if self._blocks:  # an empty grid is an error
            self._function((self._blocks,), (BLOCK,), tuple(values))


class Module:
    def __init__(self, file: str, constants: Constants) -> None:
        source = source_of(file, constants)
        self._signatures = signatures(source)
        compiled = device().cupy.RawModule(code=source, options=OPTIONS)
        self._functions = {name: compiled.get_function(name) for name in self._signatures}

    def prepare(self, kernel: str, threads: int, /, **arguments: Any) -> Launch:
        """Return a launch for work that can keep `threads` threads busy. Unused arguments are ignored."""
        return Launch(self._functions[kernel], self._signatures[kernel], threads, arguments)

    def run(self, kernel: str, threads: int, /, **arguments: Any) -> None:
        self.prepare(kernel, threads, **arguments)()


@cache
def module(file: str, **constants: int | str) -> Module:
    """Return the kernels of one source file, compiled with these constants. CuPy caches them on disk."""
    with jit.loading():
        return Module(file, tuple(constants.items()))


def real(dtype: np.dtype[Any]) -> str:
    return "float" if dtype == np.float32 else "double"
