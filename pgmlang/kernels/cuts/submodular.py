"""Tests whether the factors of a pairwise graph are submodular, as graph cuts need.

Two states of each of its variables give a factor a 2×2 table. It is *submodular* if its diagonal scores at least as
much as its other two entries.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pgmlang.base import limits
from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.runtime.jit import helper, kernel

_ROUNDING = 1e-14  # relative to the entries, up to those of the size `limits.OFFSET`
_BATCH_STEPS = 10**8  # between batches, Python sees Ctrl-C


@helper
def _diagonal_sign(flat: Flat, factor: Any, top: Any, bottom: Any, left: Any, right: Any) -> int:
    """Return the sign of (diagonal − off-diagonal) in this 2×2 table: 0 if they tie or both are impossible."""
    at, width = flat.table_at[factor], flat.sizes[flat.scope[2 * factor + 1]]
    a, b = flat.tables[at + top * width + left], flat.tables[at + top * width + right]
    c, d = flat.tables[at + bottom * width + left], flat.tables[at + bottom * width + right]
    # Like is subtracted from like, so that a row or column of huge penalties does not round the rest away.
    lead = (a - b) - (c - d) if abs(a - b) + abs(c - d) < abs(a - c) + abs(b - d) else (a - c) - (b - d)
    if abs(lead) > _ROUNDING * min(abs(a) + abs(b) + abs(c) + abs(d), limits.OFFSET):
        return int(np.sign(lead * flat.weight[factor]))
    return 0


def orient(flat: Flat, links: Adjacency, first: Array, second: Array) -> int:
    """Swap `first` and `second` for some variables, so that every factor is submodular.

    Returns -1, or a factor on a cycle for which that cannot be done.
    """
    seen, order = np.zeros(len(first), bool), np.empty(len(first), np.int32)
    return _orient.sized(8.0 * len(flat.scope) + len(first))(flat, links, first, second, seen, order)


@kernel
def _orient(flat: Flat, links: Adjacency, first: Array, second: Array, seen: Array, order: Array) -> int:
    done = count = 0
    for root in range(len(first)):
        if not seen[root]:
            seen[root], order[count] = True, root
            count += 1
        while done < count:
            variable = order[done]
            done += 1
            for edge in links.edges[links.edge_at[variable] : links.edge_at[variable + 1]]:
                factor, other = edge >> 1, flat.scope[edge ^ 1]
                p, q = flat.scope[2 * factor], flat.scope[2 * factor + 1]
                sign = _diagonal_sign(flat, factor, first[p], second[p], first[q], second[q])
                if sign < 0:
                    if seen[other]:
                        return int(factor)
                    first[other], second[other] = second[other], first[other]
                if sign and not seen[other]:
                    seen[other], order[count] = True, other
                    count += 1
    return -1


def breach(flat: Flat, possible: Array, factors: range, expansion: bool) -> tuple[int, int, int, int] | None:
    """Return a factor and states (a, b, c) with score(a, a) + score(b, c) < score(b, a) + score(a, c), or None.

    Expansion moves need there to be none, and swap moves none with b = c. Only `possible` states count.
    """
    witness, at = np.full(4, -1), factors.start
    while at < factors.stop and witness[0] < 0:
        steps = 4.0 * len(factors) * float(flat.sizes[flat.scope[2 * at : 2 * at + 2]].max()) ** (2 + expansion)
        at = _breach.sized(steps)(flat, possible, at, factors.stop, expansion, witness)
    return None if witness[0] < 0 else tuple(witness.tolist())


@kernel
def _breach(flat: Flat, possible: Array, start: int, stop: int, expansion: bool, witness: Array) -> int:
    """Search for a violation, and return the factor at which to resume. A table that has passed is skipped."""
    passed, sign, steps = -1, 0.0, 0
    for factor in range(start, stop):
        if flat.weight[factor] == 0 or (flat.table_at[factor] == passed and flat.weight[factor] * sign > 0):
            continue
        if steps > _BATCH_STEPS:
            return factor
        p, q = flat.scope[2 * factor], flat.scope[2 * factor + 1]
        rows = possible[flat.state_at[p] : flat.state_at[p + 1]]
        columns = possible[flat.state_at[q] : flat.state_at[q + 1]]
        for a in range(min(len(rows), len(columns))):
            for b in range(len(rows) if rows[a] and columns[a] else 0):
                for c in range(0 if expansion else b, len(columns) if expansion else min(b + 1, len(columns))):
                    steps += 1
                    if rows[b] and columns[c] and _diagonal_sign(flat, factor, a, b, a, c) < 0:
                        witness[0], witness[1], witness[2], witness[3] = factor, a, b, c
                        return stop
        whole = True
        for state in range(max(len(rows), len(columns))):
            whole = whole and rows[min(state, len(rows) - 1)] and columns[min(state, len(columns) - 1)]
        if whole:
            passed, sign = flat.table_at[factor], flat.weight[factor]
    return stop
