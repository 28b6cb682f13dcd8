"""The passes of `calibrate` in products, with NumPy, for a job that is over before numba would have loaded.

Each clique is one array [blocks, states, block size]. Numbers are multiplied and added in the kernel's order, so the
results are the same to the last bit, and do not depend on whether numba happens to be loaded.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.graphs.tables import SAFE_SPREAD
from pgmlang.kernels.junction_tree.bucket_tree import Pass

Split = Callable[[Any, Any, int], tuple[int, int]]  # the kernel's rule for cutting a clique into blocks


class _Input(NamedTuple):
    source: int
    places: Array  # where each entry of the clique is in this input; the last axis has length 1 if it is `constant`
    constant: bool  # across a block


def steps(cost: float, buckets: int) -> float:
    """Return the time of one pass, in steps of an interpreted kernel."""
    return 0.06 * cost + 60 * buckets


def run(s: Pass, order: Array, downward: bool, split: Split) -> bool:
    """Process the buckets of `order`. Return false if products could underflow."""
    cliques = _Cliques(s, split)
    for variable in order.tolist():
        clique, inputs, peak, spread = cliques.product(variable)
        if spread > SAFE_SPREAD:
            return False
        if downward:
            _send_down(s, variable, clique, inputs, math.exp(s.scale[variable] - peak))
            continue
        message, start = _sum_in_order(clique, 1).ravel(), s.tree.message_at[variable]
        high, s.scale[variable] = float(message.max()), -math.inf
        if high > 0.0:
            s.scale[variable], s.spread[variable] = math.log(high) + peak, math.log(high / message[message > 0].min())
        s.up[start : start + len(message)] = message * (1 / high if high > 0.0 else 1.0)
    return True


class _Cliques:
    def __init__(self, s: Pass, split: Split) -> None:
        self._pass, self._split, self._factors = s, split, len(s.flat.table_at)
        self._sizes, self._scope_at = s.flat.sizes.tolist(), s.tree.scope_at.tolist()

    def _scope(self, source: int) -> list[int]:
        start, stop = self._scope_at[source]
        scope: list[int] = self._pass.tree.scope[start:stop].tolist()
        return scope

    def product(self, variable: int) -> tuple[Array, list[_Input], float, float]:
        """Return the product of a bucket's inputs, the inputs, and the sums of their peaks and of their spreads."""
        s, sizes, factors = self._pass, self._sizes, self._factors
        unary = s.flat.unary[s.flat.state_at[variable] : s.flat.state_at[variable + 1]].tolist()
        finite = [score for score in unary if score > -math.inf] or [0.0]
        peak, spread = max(finite), max(finite) - min(finite)
        clique = np.array([math.exp(score - peak) for score in unary]).reshape(1, -1, 1)
        sources = [int(s.tree.first_input[variable])]
        while sources[-1] >= 0:
            sources.append(int(s.tree.next_input[sources[-1]]))
        separator = self._scope(factors + variable)
        outer, size = self._split(sizes, separator, len(sources) - 1)
        inputs = [
            self._input(source, [*separator[:outer], variable], separator[outer:], size) for source in sources[:-1]
        ]
        for source in sources[:-1]:
            peak += s.plain.peak[source] if source < factors else 0.0
            spread += s.plain.spread[source] if source < factors else s.spread[source - factors]
        for source, places, _ in sorted(inputs, key=lambda item: not item.constant):
            if source < factors:
                clique = clique * s.plain.tables[s.flat.table_at[source] :].take(places)
            else:
                clique = clique * s.up[s.tree.message_at[source - factors] :].take(places)
        return clique, inputs, peak, spread

    def _input(self, source: int, outer: list[int], inner: list[int], size: int) -> _Input:
        strides, entries = {}, 1
        for variable in reversed(self._scope(source)):
            strides[variable], entries = 8 * entries, entries * self._sizes[variable]
        constant = strides.keys().isdisjoint(inner)
        axes = outer if constant else outer + inner
        shape, steps = [self._sizes[axis] for axis in axes], [strides.get(axis, 0) for axis in axes]
        places = np.ndarray(shape, np.int64, np.arange(entries, dtype=np.int64), 0, steps)
        return _Input(source, places.reshape(-1, self._sizes[outer[-1]], 1 if constant else size), constant)


def _sum_in_order(values: Array, axis: int) -> Array:
    """Return the sum along an axis from first to last, where `sum` might add pairs."""
    return np.add.accumulate(values, axis).take(-1, axis)


def _send_down(s: Pass, variable: int, clique: Array, inputs: list[_Input], divisor: float) -> None:
    """Add to the marginals of the bucket's variable and inputs."""
    blocks, states, size = clique.shape
    start, (first, stop) = s.tree.message_at[variable], s.tree.scope_at[len(s.flat.table_at) + variable]
    message, marginal = s.up[start : start + blocks * size], s.down[start : start + blocks * size]
    if first == stop:
        marginal[0] = 1.0
    terms = clique = clique * np.where(message > 0.0, marginal / (message * divisor), 0.0).reshape(blocks, 1, size)
    if whole := size - size % 4:  # the kernel adds four at a time
        pairs = clique[..., 0:whole:2] + clique[..., 1:whole:2]
        terms = np.concatenate([pairs[..., ::2] + pairs[..., 1::2], clique[..., whole:]], axis=2)
    totals = _sum_in_order(terms, 2)
    s.marginals[s.flat.state_at[variable] :][:states] += _sum_in_order(totals, 0)
    for source, places, constant in inputs:
        if (at := s.down_at[source]) >= 0:
            np.add.at(s.down[at:], places.ravel(), (totals if constant else clique).ravel())
