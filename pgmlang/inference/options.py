"""The options of the methods, and their checks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, TypeVar

from pgmlang.errors import Error, did_you_mean

Options = TypeVar("Options")


@dataclass(frozen=True)
class NoOptions:
    pass


@dataclass(frozen=True)
class BpOptions:
    schedule: str = "parallel"
    damping: float = 0.5
    tol: float | None = None  # by default, what suits the precision
    iterations: int = 200
    precision: str = "auto"
    seconds: float = math.inf


def _number(test: Callable[[float], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Real) and not isinstance(value, bool) and test(float(value))


def _one_of(*words: str) -> tuple[str, Callable[[Any], bool], type]:
    return f"{', '.join(words[:-1])} or {words[-1]}", lambda value: isinstance(value, str) and value in words, str


# What each option must be, its test, and its type.
_RULES: dict[str, tuple[str, Callable[[Any], bool], type]] = {
    "schedule": _one_of("parallel", "sequential", "residual"),
    "precision": _one_of("auto", "single", "double"),
    "damping": ("a number from 0 up to, but not including, 1", _number(lambda x: 0 <= x < 1), float),
    "tol": ("a number that is 0 or more", _number(lambda x: 0 <= x < math.inf), float),
    "iterations": ("a whole number that is 1 or more", _number(lambda x: x >= 1 and x.is_integer()), int),
    "seconds": ("a positive number", _number(lambda x: x > 0), float),
}


def parse(kind: type[Options], method: str, given: Mapping[str, object]) -> Options:
    known = [option.name for option in fields(kind)]  # type: ignore[arg-type]
    values = {}
    for name, value in given.items():
        if name not in known:
            hint = f"its options are {', '.join([*known, 'memory'])}" if known else "its only option is memory"
            raise Error(f"'{method}' has no option '{name}'{did_you_mean(name, known)}", hint=hint)
        need, test, convert = _RULES[name]
        if not test(value):
            raise Error(f"the option '{name}' must be {need}, not {value!r}")
        values[name] = convert(value)
    return kind(**values)
