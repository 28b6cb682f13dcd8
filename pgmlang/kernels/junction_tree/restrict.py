"""Shrinks a graph before exact inference, to the states that are possible."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.base import limits
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.tables import advance, entry_count, entry_counts
from pgmlang.kernels.runtime.jit import kernel

_MOST_NEW_ENTRIES = 2**24  # narrowing a shared table gives each factor its own, so it is done only up to this size


class Restricted(NamedTuple):
    flat: Flat  # the same variables with fewer states; one that has a single state left is in no factor
    kept: Array  # for each of its states, the place of that state in the original's `unary`
    constant: float
    factors: Array  # for each of its factors, the original's


def restrict(flat: Flat, possible: Array, protected: int) -> Restricted:
    """Return the graph over the `possible` states. Each variable must have at least one.

    A factor that is left with one variable or with equal entries is dropped, unless it is among the last `protected`.
    """
    if possible.all() and flat.sizes.min(initial=2) > 1:
        return Restricted(flat, np.arange(len(possible)), 0.0, np.arange(len(flat.table_at)))
    sizes = np.add.reduceat(possible, flat.state_at[:-1], dtype=np.int64)
    before, after = entry_counts(flat), entry_counts(flat, sizes)
    if after[after != before].sum() > max(_MOST_NEW_ENTRIES, len(flat.tables)):
        possible = possible | np.repeat(sizes > 1, flat.sizes)
        sizes = np.where(sizes > 1, flat.sizes, 1)
        after = entry_counts(flat, sizes)
    kept = np.flatnonzero(possible)
    factors, room = len(flat.table_at), int(after[after != before].sum())
    new = Flat(
        sizes,
        offsets(sizes),
        flat.unary[kept],
        np.zeros(factors + 1, np.int64),
        np.empty_like(flat.scope),
        np.empty(factors, np.int64),
        np.ones(factors),
        np.concatenate([flat.tables, np.zeros(room)]),
    )
    origin = np.empty(factors, np.int64)
    copy = _copy_factors.sized(4 * (room + len(flat.scope)))
    count, constant = copy(flat, new, kept, factors - protected, origin, np.zeros(limits.ARITY, np.int64))
    scope_at = new.scope_at[: count + 1]
    new = new._replace(
        scope_at=scope_at, scope=new.scope[: scope_at[-1]], table_at=new.table_at[:count], weight=new.weight[:count]
    )
    return Restricted(new, kept, constant, origin[:count])


@kernel
def _copy_factors(
    old: Flat, new: Flat, kept: Array, unprotected: int, origin: Array, states: Array
) -> tuple[int, float]:
    view = Flat(new.sizes, new.state_at, new.unary, old.scope_at, old.scope, old.table_at, old.weight, old.tables)
    count, free, constant = 0, len(old.tables), 0.0
    for factor in range(len(old.table_at)):
        first, stop = old.scope_at[factor], old.scope_at[factor + 1]
        end = new.scope_at[count]
        for edge in range(first, stop):
            if new.sizes[old.scope[edge]] > 1:
                new.scope[end] = old.scope[edge]
                end += 1
        entries, start, weight = entry_count(view, factor), old.table_at[factor], old.weight[factor]
        varied = True
        if entries != entry_count(old, factor):
            for entry in range(entries):
                at = 0
                for edge in range(first, stop):
                    variable = old.scope[edge]
                    state = kept[new.state_at[variable] + states[edge - first]] - old.state_at[variable]
                    at = at * old.sizes[variable] + state
                new.tables[free + entry] = weight * old.tables[start + at]
                varied = (entry > 0 and varied) or new.tables[free + entry] != new.tables[free]
                advance(view, first, stop - first, states)
            start, weight, free = free, 1.0, free + entries
        if factor < unprotected and (entries == 1 or not varied):
            constant += weight * new.tables[start]
        elif factor < unprotected and end - new.scope_at[count] == 1:
            for state in range(entries):
                new.unary[new.state_at[new.scope[end - 1]] + state] += weight * new.tables[start + state]
        elif entries > 1:
            new.table_at[count], new.weight[count], new.scope_at[count + 1], origin[count] = start, weight, end, factor
            count += 1
    return count, constant
