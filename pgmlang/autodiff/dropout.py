"""Dropout masks. Each entry is a hash of the seed and of what it masks, so batching does not change it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.kernels import beside, on_device
from pgmlang.kernels.hashing import dropout_masks


def identities(key: int, columns: Sequence[Array]) -> Array:
    """Return a uint64 hash of `key` and of each combination of values in the columns, which broadcast together."""
    numbers = np.array([key], np.uint64)
    for column in columns:
        numbers = _mixed(numbers) + column.astype(np.int64).astype(np.uint64)
    return _mixed(numbers)


def mask(node: ex.Mask, seed: int | None, real: type = np.float64, near: object = None) -> Array:
    """Return the node's mask as [1, *shape].

    Args:
        node: the mask to draw.
        seed: with None, dropout is off and the mask is all ones.
        real: the mask's dtype.
        near: arrays that it will be used with. If they are on the GPU, the mask of a dense array is made there.
    """
    if seed is None:
        return np.broadcast_to(real(1.0), (1, *node.shape))
    near = near if node.entries is None else None
    if real is np.float32 and not on_device(near):
        values = np.empty((len(node.identities), math.prod(node.shape[1:])), np.float32)
        columns = np.empty(0, np.int32) if node.entries is None else node.entries
        dropout_masks.fill(
            values, node.identities, _salt(seed), columns, np.empty(values.shape[1], np.uint32), node.rate
        )
        return values.reshape(1, *node.shape)
    rows = _mixed(node.identities + _salt(seed))
    places = np.arange(math.prod(node.shape[1:])) if node.entries is None else node.entries[:, None]
    entries = _mixed(places.astype(np.uint64))
    bits: Array = beside(rows.astype(np.uint32), near)[:, None] ^ entries.astype(np.uint32)
    bits *= 0x85EBCA6B  # MurmurHash3's finaliser, less the steps that only serve the low bits
    bits ^= bits >> 13
    bits *= 0xC2B2AE35
    kept: Array = bits >= int(node.rate * 2**32)
    scaled: Array = kept.reshape(1, *node.shape) * real(1 / (1 - node.rate))
    return scaled


@lru_cache(maxsize=1)
def _salt(seed: int) -> Array:
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


def _mixed(numbers: Array) -> Array:
    """Return a hash of each uint64: one step of SplitMix64."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    numbers = (numbers ^ (numbers >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> 27)) * np.uint64(0x94D049BB133111EB)
    mixed: Array = numbers ^ (numbers >> 31)
    return mixed
