"""Computes the dropout masks of `autodiff.dropout` in one pass, in float32. It is tested against that module."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.hashing.splitmix import splitmix
from pgmlang.kernels.runtime.jit import helper, kernel


@helper
def _mixed(number: np.uint64) -> np.uint32:
    return np.uint32(splitmix(number + np.uint64(0x9E3779B97F4A7C15)))


@helper
def _hashed(row: np.uint32, entry: np.uint32) -> np.uint32:
    bits = np.uint32((row ^ entry) * np.uint32(0x85EBCA6B))
    return np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))


@kernel
def fill(mask: Array, identities: Array, salt: Array, entries: Array, places: Array, rate: float) -> None:
    """Fill `mask`, [rows, places], with 0 at the given rate and 1 / (1 − rate) elsewhere.

    With `entries`, each row has only that one place. `places` is scratch.
    """
    least, kept = np.uint32(rate * 2**32), np.float32(1 / (1 - rate))
    for at in range(len(places)):
        places[at] = _mixed(np.uint64(at))
    for row in range(len(entries)):
        bits = _hashed(_mixed(identities[row] + salt[0]), _mixed(np.uint64(entries[row])))
        mask[row, 0] = kept * np.float32(bits >= least)
    for row in range(len(entries), len(identities)):
        row_hash = _mixed(identities[row] + salt[0])
        for at in range(len(places)):
            mask[row, at] = kept * np.float32(_hashed(row_hash, places[at]) >= least)
