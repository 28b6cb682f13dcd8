"""Counter-based random numbers: each is a function of a key and a counter, and so the same on any thread."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime.jit import helper

# SplitMix64 (Steele, Lea and Flood 2014)
_STEP, _FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def keys(random: np.random.Generator, count: int) -> Array:
    """Return a key for each of `count` streams. They are far enough apart in one cycle of 2⁶⁴ not to overlap."""
    return random.integers(2**62, size=count)


@helper
def splitmix(z: np.uint64) -> np.uint64:
    """Return the 64 bits scrambled by the finaliser of SplitMix64."""
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@helper
def bits(key: int, counter: int) -> int:
    """Return 53 random bits."""
    return np.int64(splitmix(np.uint64(key + counter) * _STEP) >> np.uint64(11))  # type: ignore[return-value]


@helper
def uniform(key: int, counter: int) -> float:
    """Return a uniform number in [0, 1)."""
    return bits(key, counter) * 2.0**-53
