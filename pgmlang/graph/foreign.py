"""Other libraries' containers. Whoever passes one has imported its library, and nobody else should wait for that."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from pgmlang.base.errors import Error


def from_gpu(value: Any) -> Any:
    """Return a CuPy array or a PyTorch tensor as NumPy's, also in a list; and CuPy's sparse matrix as SciPy's.

    Grounding is done on the host.
    """
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    arrays = (*([cupy.ndarray] if cupy else []), *([torch.Tensor] if torch else []))
    if isinstance(value, list | tuple) and value and isinstance(value[0], arrays):
        return list(map(from_gpu, value))
    if torch and isinstance(value, torch.Tensor):
        return _from_tensor(value)
    sparse = sys.modules.get("cupyx.scipy.sparse")
    return value.get() if isinstance(value, arrays) or (sparse and sparse.issparse(value)) else value


def _from_tensor(tensor: Any) -> Any:
    if tensor.is_meta:
        raise Error("a tensor on the device meta holds no values")
    if tensor.is_nested:
        return list(map(_from_tensor, tensor.unbind()))
    tensor = tensor.detach().cpu().to_dense()
    array = (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True)  # NumPy has no bfloat16
    return array if array.ndim else array.item()


class Coded(list[Any]):
    """A column whose library has already found its `distinct` values, and the `codes` that point to them."""

    def __init__(self, codes: Any, distinct: list[Any]) -> None:
        super().__init__(np.array(distinct, object)[codes].tolist())
        self.codes, self.distinct = codes.astype(np.int32), distinct


def _listed(series: Any) -> list[Any]:
    """Return a column's values. pandas codes its own kinds of text several times as fast as it lists them."""
    if series.implementation.is_pandas() and (native := series.to_native()).dtype.name in ("str", "string"):
        codes, distinct = native.factorize(use_na_sentinel=False)
        return Coded(codes, distinct.tolist())
    return list(series.to_list())


def columns_of(value: Any) -> dict[Any, Any] | None:
    """Returns the columns of a pandas, polars or Arrow table: arrays for numbers, and lists for all else."""
    if isinstance(value, np.ndarray) and value.dtype.names and value.ndim == 1:
        return {name: value[name] for name in value.dtype.names}
    if not (hasattr(type(value), "columns") or hasattr(type(value), "collect")):
        return None
    import narwhals

    try:
        frame = narwhals.from_native(value, pass_through=True)
    except narwhals.exceptions.DuplicateError:
        raise Error("two columns of the table have the same name", hint="rename or drop one") from None
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    if not isinstance(frame, narwhals.DataFrame):
        return None
    columns = {}
    for series in frame.iter_columns():
        plain = series.dtype.is_float() or series.dtype.is_integer() or series.dtype == narwhals.Boolean
        columns[series.name] = series.to_numpy() if plain and not series.null_count() else _listed(series)
    return columns


def is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def unwrapped(value: Any) -> Any:
    """Return a networkx graph as its edges, and a masked array with None in its gaps. Anything else stays as it is."""
    if "networkx" in sys.modules and isinstance(value, sys.modules["networkx"].Graph):
        numbered = all(isinstance(vertex, int | np.integer) for vertex in value)
        number = {vertex: vertex if numbered else at for at, vertex in enumerate(value)}
        return np.array([(number[a], number[b]) for a, b in value.edges()], np.int64).reshape(-1, 2)
    if np.ma.isMaskedArray(value):
        return np.where(np.ma.getmaskarray(value), None, value.data)  # type: ignore[call-overload]
    return value
