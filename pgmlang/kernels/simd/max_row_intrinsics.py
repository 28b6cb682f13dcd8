"""The intrinsics that max-product needs on rows of four float64: broadcast, maximum and horizontal maximum."""

from __future__ import annotations

from typing import Any

from numba import types

from pgmlang.kernels.runtime.intrinsics import _fold, larger, literal_intrinsic, repeated
from pgmlang.kernels.simd.row_intrinsics import Row

_ROW = Row(4)


@literal_intrinsic
def row_of(_: Any, value: Any) -> Any:
    return _ROW(types.float64), lambda _, builder, __, args: _ROW.joined(builder, [repeated(builder, args[0], 4)])


@literal_intrinsic
def row_larger(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _ROW.joined(builder, [larger(builder, *(_ROW.split(builder, arg)[0] for arg in args))])

    return _ROW(a, b), emit


@literal_intrinsic
def row_peak(_: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _fold(builder, _ROW.split(builder, args[0])[0], lambda a, b: larger(builder, a, b))

    return types.float64(row), emit
