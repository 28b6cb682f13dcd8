"""Random numbers as a function of a key and a counter, so that it does not matter which thread asks, or when."""

from __future__ import annotations

import numpy as np

from pgmlang.backends.cpu.jit import helper
from pgmlang.ir.arrays import Array

# SplitMix64 (Steele, Lea and Flood 2014)
_STEP, _FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def keys(random: np.random.Generator, count: int) -> Array:
    """One for each stream. The streams are parts of one cycle of 2⁶⁴, far enough apart never to meet."""
    return random.integers(2**62, size=count)


@helper
def bits(key: int, counter: int) -> int:
    """53 random bits."""
    z = np.uint64(key + counter) * _STEP
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11))  # type: ignore[return-value]


@helper
def uniform(key: int, counter: int) -> float:
    """From 0 up to, but not including, 1."""
    return bits(key, counter) * 2.0**-53
