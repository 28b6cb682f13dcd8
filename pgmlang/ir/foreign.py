"""Other libraries' containers. Whoever passes one has imported its library, and nobody else should wait for that."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


def from_gpu(value: Any) -> Any:
    """A CuPy array as NumPy's, and a sparse one as SciPy's, also in a list. Grounding is done on the host."""
    if (cupy := sys.modules.get("cupy")) is None:
        return value
    if isinstance(value, list | tuple) and value and isinstance(value[0], cupy.ndarray):
        return list(map(from_gpu, value))
    sparse = sys.modules.get("cupyx.scipy.sparse")
    return value.get() if isinstance(value, cupy.ndarray) or (sparse and sparse.issparse(value)) else value


def is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def unwrapped(value: Any) -> Any:
    """A networkx graph as its edges, and a masked array with None in its gaps. Anything else stays as it is."""
    if "networkx" in sys.modules and isinstance(value, sys.modules["networkx"].Graph):
        numbered = all(isinstance(vertex, int | np.integer) for vertex in value)
        number = {vertex: vertex if numbered else at for at, vertex in enumerate(value)}
        return np.array([(number[a], number[b]) for a, b in value.edges()], np.int64).reshape(-1, 2)
    if np.ma.isMaskedArray(value):
        return np.where(np.ma.getmaskarray(value), None, value.data)  # type: ignore[call-overload]
    return value
