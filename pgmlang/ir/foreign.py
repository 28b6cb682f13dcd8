"""Arrays that a caller holds on a GPU. Grounding is done on the host, so they are copied there."""

from __future__ import annotations

import sys
from typing import Any


def from_gpu(value: Any) -> Any:
    """A CuPy array as NumPy's, and a sparse one as SciPy's, also in a list. Whoever passes one has imported CuPy."""
    if (cupy := sys.modules.get("cupy")) is None:
        return value
    if isinstance(value, list | tuple) and value and isinstance(value[0], cupy.ndarray):
        return list(map(from_gpu, value))
    sparse = sys.modules.get("cupyx.scipy.sparse")
    return value.get() if isinstance(value, cupy.ndarray) or (sparse and sparse.issparse(value)) else value
