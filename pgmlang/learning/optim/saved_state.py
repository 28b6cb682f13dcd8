"""Helpers for an optimiser's state, which a checkpoint holds as named arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from pgmlang.graph.arrays import Array

State = Mapping[str, Array]


def fits(saved: State, current: State) -> bool:
    """Return whether a saved state has the keys and shapes of the current one. One from a cluster may not."""
    return saved.keys() == current.keys() and all(
        values.shape == current[name].shape and values.dtype.kind == current[name].dtype.kind
        for name, values in saved.items()
    )


def packed(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.empty(0), *map(np.asarray, arrays)])


def fill(arrays: Sequence[Array], values: Array) -> None:
    """Copy consecutive parts of `values` into the arrays: the inverse of `packed`."""
    for array, part in zip(
        arrays, np.split(values, np.cumsum([len(array) for array in arrays], dtype=int)), strict=False
    ):
        array[...] = part
