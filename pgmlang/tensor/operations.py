"""The element-wise operations and reductions, on NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from pgmlang.ir.arrays import Array

Operation = Callable[..., Any]
Axes = tuple[int, ...]


def as_number(x: Array) -> Array:
    """A truth value counts as 0 or 1."""
    return x.astype(np.int64) if x.dtype == bool else x


def _arithmetic(function: Operation) -> Operation:
    return lambda *operands: function(*map(as_number, operands))


def _folded(function: Operation) -> Operation:
    return lambda *operands: reduce(function, operands)


def _multiply(a: Array, b: Array) -> Any:
    """Whole numbers become real before they could wrap around."""
    if a.dtype.kind == b.dtype.kind == "i" and float(np.abs(a).max(initial=0)) * np.abs(b).max(initial=0) > 2**53:
        a = a.astype(float)
    return a * b


def _division(function: Operation) -> Operation:
    """NumPy divides whole numbers by zero to give 0. Give NaN instead, which is reported if it matters."""
    return lambda a, b: function(a, b) if b.all() else np.where(b == 0, np.nan, function(a, b))


def _normal_log_density(x: Array, mean: Array, sd: Array) -> Any:
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * math.log(2 * math.pi)


ELEMENTWISE: dict[str, Operation] = {
    "+": _arithmetic(_folded(np.add)),
    "*": _arithmetic(_folded(_multiply)),
    "/": np.true_divide,
    "//": _arithmetic(_division(np.floor_divide)),
    "%": _arithmetic(_division(np.mod)),
    "**": np.float_power,
    "negative": _arithmetic(np.negative),
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "and": _folded(np.logical_and),
    "or": _folded(np.logical_or),
    "not": np.logical_not,
    "where": np.where,
    "min": _folded(np.minimum),
    "max": _folded(np.maximum),
    "abs": np.abs,
    "exp": _arithmetic(np.exp),
    "log": _arithmetic(np.log),
    "sqrt": _arithmetic(np.sqrt),
    "tanh": _arithmetic(np.tanh),
    "relu": _arithmetic(lambda x: np.maximum(x, 0)),
    "hardtanh": _arithmetic(lambda x: np.clip(x, -1, 1)),
    "sigmoid": _arithmetic(lambda x: np.exp(-np.logaddexp(0, -x))),
    "softplus": _arithmetic(lambda x: np.logaddexp(0, x)),
    "normal_log_density": _arithmetic(_normal_log_density),
}


def logsumexp(x: Array, axis: Axes | None = None) -> Any:
    top = np.max(x, axis=axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.sum(np.exp(x - top), axis=axis)) + np.squeeze(top, axis=axis)


def _extreme(function: Operation, of_nothing: float) -> Operation:
    return lambda x, axes: function(x, axes) if x.size else function(x.astype(float), axes, initial=of_nothing)


def _all_different(x: Array, axes: Axes) -> Any:
    """Over the last axes. NaN equals nothing, so it marks the entries to leave out."""
    kept = x.shape[: x.ndim - len(axes)]
    ordered = np.sort(x.reshape(*kept, math.prod(x.shape[len(kept) :])), axis=-1)
    return (ordered[..., 1:] != ordered[..., :-1]).all(axis=-1)


# Each reduction, with the value that leaves its result unchanged.
REDUCTIONS: dict[str, tuple[Operation, float | bool]] = {
    "sum": (np.sum, 0),
    "prod": (lambda x, axes: np.prod(x, axes, dtype=float), 1),
    "min": (_extreme(np.min, math.inf), math.inf),
    "max": (_extreme(np.max, -math.inf), -math.inf),
    "any": (np.any, False),
    "all": (np.all, True),
    "logsumexp": (lambda x, axes: logsumexp(x.astype(float), axes), -math.inf),
    "all_different": (_all_different, math.nan),
}
