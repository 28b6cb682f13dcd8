"""Indexes factor tables by an assignment, and measures the range of their scores."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.tables import entry_count, finite_range
from pgmlang.kernels.runtime.jit import kernel


def strides(flat: Flat) -> Array:
    """Return, for each edge, the stride of its variable in its factor's table."""
    stride = np.empty(len(flat.scope), np.int32)
    _strides.sized(len(stride))(flat, stride)
    return stride


@kernel
def _strides(flat: Flat, stride: Array) -> None:
    for factor in range(len(flat.table_at)):
        step = 1
        for edge in range(flat.scope_at[factor + 1] - 1, flat.scope_at[factor] - 1, -1):
            stride[edge] = step
            step *= flat.sizes[flat.scope[edge]]


def entries_at(flat: Flat, stride: Array, states: Array) -> Array:
    """Return the index in `flat.tables` of each factor's score, [..., factors], for states of [..., variables]."""
    if not len(flat.table_at):
        return np.empty((*states.shape[:-1], 0), np.int64)
    return flat.table_at + np.add.reduceat(states[..., flat.scope] * stride, flat.scope_at[:-1], axis=-1)


def spreads(flat: Flat) -> tuple[Array, Array]:
    """Return, for each factor, the range of its finite scores and whether it has a score of −∞."""
    spread, hard = np.empty(len(flat.table_at)), np.empty(len(flat.table_at), bool)
    _spreads.sized(2 * len(flat.tables) + len(hard))(flat, spread, hard)
    return spread, hard


@kernel
def _spreads(flat: Flat, spread: Array, hard: Array) -> None:
    previous, width, zero = -1, 0.0, False
    for factor in range(len(flat.table_at)):
        start = flat.table_at[factor]
        if start != previous:
            previous, stop, zero = start, start + entry_count(flat, factor), False
            width = finite_range(flat.tables, start, stop)[1]
            for at in range(start, stop):
                zero = zero or flat.tables[at] == -np.inf
        spread[factor], hard[factor] = width * abs(flat.weight[factor]), zero
