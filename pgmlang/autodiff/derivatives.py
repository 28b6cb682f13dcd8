"""The derivative of each element-wise operation and reduction. Comparisons and steps have none, and sums need none.

Each formula is written once, in NumPy. `tape` runs it on arrays. `tangents` runs it on symbols, to get an expression
that is differentiated again, so a formula must be right to first order around a special case, and not just at it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from pgmlang.autodiff.operations import Axes


def _product(at: int, args: Sequence[Any], _: Any) -> Any:
    return reduce(np.multiply, [*args[:at], *args[at + 1 :]]) if len(args) > 1 else 1.0


def _power(at: int, args: Sequence[Any], result: Any) -> Any:
    base, exponent = args
    if at == 1:
        return np.where(result == 0, 0.0, result * np.log(base))
    if (exponent == 0).any():  # the slope of x⁰ is 0 even at x = 0, where x⁻¹ is infinite
        base = np.where((exponent == 0) & (base == 0), 1.0, base)
    return exponent * np.float_power(base, exponent - 1)


def _extreme(at: int, args: Sequence[Any], result: Any) -> Any:
    """Operands that tie share the derivative."""
    return (args[at] == result) / np.maximum(sum(arg == result for arg in args), 1)


def _normal_log_density(at: int, args: Sequence[Any], _: Any) -> Any:
    x, mean, sd = args
    z = (x - mean) / sd
    return (z * z - 1) / sd if at == 2 else z / sd if at == 1 else -z / sd


# From an operand's position, the operands and the result, to the derivative of the result by that operand.
SLOPES: dict[str, Callable[[int, Sequence[Any], Any], Any]] = {
    "*": _product,
    "/": lambda at, args, result: -result / args[1] if at else 1 / args[1],
    "%": lambda at, args, _: -(args[0] // args[1]) if at else 1.0,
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
    "softplus": lambda _, args, result: np.exp(args[0] - result),  # eˣ / (1 + eˣ)
    "normal_log_density": _normal_log_density,
}


def _product_of_others(x: Any, axes: Axes, result: Any) -> Any:
    """Zeros cannot be divided out of the product, so they are set aside and counted."""
    is_zero = x == 0
    if not is_zero.any():
        return result / x
    nonzero, zeros = np.where(is_zero, 1.0, x), np.where(is_zero, x, 0.0)
    other_zeros = np.sum(is_zero, axes, keepdims=True) - is_zero
    lone_zero = np.sum(zeros, axes, keepdims=True) - zeros  # its value is 0, but it has a derivative
    slope = np.prod(nonzero, axes, keepdims=True) / nonzero
    return np.where(other_zeros > 1, 0.0, slope * np.where(other_zeros == 1, lone_zero, 1.0))


def _extreme_entries(x: Any, axes: Axes, result: Any) -> Any:
    """Entries that tie share the derivative."""
    winners = x == result
    return winners / np.maximum(np.sum(winners, axes, keepdims=True), 1)


# From the operand, the axes and the result (with those axes kept), to the derivative by each entry of the operand.
REDUCTION_SLOPES: dict[str, Callable[[Any, Axes, Any], Any]] = {
    "prod": _product_of_others,
    "min": _extreme_entries,
    "max": _extreme_entries,
    "logsumexp": lambda x, _, result: np.where(x > -np.inf, np.exp(x - result), 0.0),
}
