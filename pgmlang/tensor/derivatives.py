"""The derivative of each element-wise operation and reduction. Those that give truth values or steps have none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from pgmlang.ir.arrays import Array
from pgmlang.tensor.operations import ELEMENTWISE, Axes

# From which operand, the operands and the result, to the derivative of the result by that operand.
Slope = Callable[[int, Sequence[Array], Array], Any]


def _product(at: int, args: Sequence[Array], _: Array) -> Any:
    return reduce(np.multiply, [*args[:at], *args[at + 1 :]]) if len(args) > 1 else 1.0


def _power(at: int, args: Sequence[Array], result: Array) -> Any:
    base, exponent = (arg.astype(float, copy=False) for arg in args)
    if at == 0:
        return np.where(exponent == 0, 0.0, exponent * np.float_power(base, exponent - 1))
    return np.where(result == 0, 0.0, result * np.log(base))


def _extreme(at: int, args: Sequence[Array], result: Array) -> Any:
    """Operands that tie share the derivative."""
    return (args[at] == result) / np.maximum(sum(arg == result for arg in args), 1)


def _normal(at: int, args: Sequence[Array], _: Array) -> Any:
    x, mean, sd = args
    z = (x - mean) / sd
    return (z * z - 1) / sd if at == 2 else z / sd if at == 1 else -z / sd


SLOPES: dict[str, Slope] = {
    "*": _product,
    "/": lambda at, args, result: -result / args[1] if at else 1 / args[1],
    "%": lambda at, args, _: -np.floor(args[0] / args[1]) if at else 1.0,
    "**": _power,
    "negative": lambda *_: -1.0,
    "where": lambda at, args, _: 0.0 if at == 0 else (args[0] != 0) == (at == 1),
    "min": _extreme,
    "max": _extreme,
    "abs": lambda _, args, __: np.sign(args[0]),
    "exp": lambda _, __, result: result,
    "log": lambda _, args, __: 1 / args[0],
    "sqrt": lambda _, __, result: 0.5 / result,
    "tanh": lambda _, __, result: 1 - result * result,
    "relu": lambda _, args, __: args[0] > 0,
    "hardtanh": lambda _, args, __: np.abs(args[0]) < 1,
    "sigmoid": lambda _, __, result: result * (1 - result),
    "softplus": lambda _, args, __: ELEMENTWISE["sigmoid"](args[0]),
    "normal_log_density": _normal,
}


def _other_factors(x: Array, axes: Axes, _: Array) -> Any:
    zero = x == 0
    safe = np.where(zero, 1.0, x)
    return np.where(zero.sum(axes, keepdims=True) == zero, np.prod(safe, axes, keepdims=True) / safe, 0.0)


def _winners(x: Array, axes: Axes, result: Array) -> Any:
    return (x == result) / np.maximum((x == result).sum(axes, keepdims=True), 1)


# From the operand, the axes and the result (with those axes kept), to the derivative by each entry of the operand.
REDUCTION_SLOPES: dict[str, Callable[[Array, Axes, Array], Any]] = {
    "prod": _other_factors,
    "min": _winners,
    "max": _winners,
    "logsumexp": lambda x, _, result: np.where(x > -np.inf, np.exp(x - result), 0.0),
}
