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


Rule = tuple[str, Callable[[Any], bool], Callable[[Any], Any]]  # what an option must be, its test, and its type


def number(need: str, test: Callable[[float], bool], kind: type = float) -> Rule:
    return need, lambda value: isinstance(value, Real) and not isinstance(value, bool) and test(float(value)), kind


def whole(least: int) -> Rule:
    return number(f"a whole number that is {least} or more", lambda x: x >= least and x.is_integer(), int)


def one_of(*words: str) -> Rule:
    return f"{', '.join(words[:-1])} or {words[-1]}", lambda value: isinstance(value, str) and value in words, str


SHARE = number("a number from 0 up to, but not including, 1", lambda x: 0 <= x < 1)
NOT_NEGATIVE = number("a number that is 0 or more", lambda x: 0 <= x < math.inf)
RULES: dict[str, Rule] = {
    "schedule": one_of("parallel", "sequential", "residual"),
    "precision": one_of("auto", "single", "double"),
    "damping": SHARE,
    "tol": NOT_NEGATIVE,
    "iterations": whole(1),
    "seconds": number("a positive number", lambda x: x > 0),
}


def parse(kind: type[Options], method: str, given: Mapping[str, object], rules: Mapping[str, Rule] = RULES) -> Options:
    known = [option.name for option in fields(kind)]  # type: ignore[arg-type]
    values = {}
    for name, value in given.items():
        if name not in known:
            hint = f"its options are {', '.join([*known, 'memory'])}" if known else "its only option is memory"
            raise Error(f"'{method}' has no option '{name}'{did_you_mean(name, known)}", hint=hint)
        need, test, convert = rules[name]
        if not test(value):
            raise Error(f"the option '{name}' must be {need}, not {value!r}")
        values[name] = convert(value)
    return kind(**values)
