"""Decides which graph cuts suit a graph (one exact cut, expansion moves or swap moves), or says why none does."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.base.errors import TooLarge, Unsuited
from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import joining
from pgmlang.graph.groups import FactorGroup, Kind
from pgmlang.inference.map import odd_factors
from pgmlang.inference.query import Query
from pgmlang.kernels.cuts import submodular

_MOST_CHECKED_STATES = 1024  # the check of a table takes their cube
_MOST_FACTORS = 2**30 - 1  # arcs are numbered in 31 bits


class CutPlan(NamedTuple):
    moves: str = ""  # expansion or swap
    pairs: tuple[Array, Array] | None = None  # the two states of each variable, if one cut is exact
    split: odd_factors.Split | None = None  # if the pairs are those of the graph without a few odd factors


def one_exact_cut(query: Query) -> CutPlan | None:
    """Return the plan of one cut, or a few, that find the MAP assignment; or None. It may raise `Infeasible`."""
    graph = query.graph
    if graph.energies or len(graph.variables.real) or graph.factor_count > _MOST_FACTORS:
        return None
    if not graph.special and all(group.arity <= 2 for group in graph.groups) and (pairs := _two_states(query)[0]):
        return CutPlan(pairs=pairs)
    split = odd_factors.split(query, lambda group: group.shape == (2, 2) and _is_metric(group))
    return CutPlan(pairs=pairs, split=split) if split and (pairs := _two_states(split.core)[0]) else None


def plan_cuts(query: Query, wanted: str) -> CutPlan:
    """Return the plan for the `wanted` moves (`auto`, `expansion` or `swap`), or raise `Unsuited` with the reason."""
    for group in query.graph.groups:
        if group.arity > 2:
            raise Unsuited(f"'graphcut' needs factors of one or two variables, and '{group.name}' has {group.arity}")
    if query.graph.factor_count > _MOST_FACTORS:
        raise TooLarge(f"'graphcut' takes at most {_MOST_FACTORS:,} factors")
    pairs, frustrated = _two_states(query)
    if pairs:
        return CutPlan(pairs=pairs)
    if query.flat.sizes.max() == 2:
        raise Unsuited(
            f"'graphcut' needs submodular factors, and {_factor_name(query, frustrated)} is on a cycle in which an odd "
            "number of them favour disagreement"
        )
    for kind in ("expansion", "swap") if wanted == "auto" else (wanted,):
        if (violation := _violation(query, kind == "expansion")) is None:
            return CutPlan(kind)
    swaps = wanted == "expansion" and _violation(query, False) is None
    raise Unsuited(
        f"'graphcut' cannot make {'expansion or swap' if wanted == 'auto' else wanted} moves: {violation}",
        hint="-O moves=swap suits this model" if swaps else None,
    )


def _two_states(query: Query) -> tuple[tuple[Array, Array] | None, int]:
    """Return each variable's two states, ordered to make every factor submodular, or a factor that prevents it."""
    flat, possible, starts = query.flat, query.possible, query.flat.state_at[:-1]
    binary = flat.sizes.max(initial=0) <= 2
    if binary and possible.all():
        first, second = np.zeros(len(starts), np.uint32), flat.sizes.astype(np.uint32) - np.uint32(1)
    elif (counts := np.add.reduceat(possible, starts, dtype=np.int64)).max() <= 2:
        left, ends = np.flatnonzero(possible), np.cumsum(counts)
        first, second = ((left[at] - starts).astype(np.uint32) for at in (ends - counts, ends - 1))
    else:
        return None, -1
    ordered = all(group.shape == (2, 2) and _is_metric(group) for group in joining(query.graph))
    factor = -1 if ordered else submodular.orient(flat, query.links, first, second)
    return (first, second) if factor < 0 else None, factor


def _is_metric(group: FactorGroup) -> bool:
    """Return whether the group's kind alone shows that every move is submodular."""
    if group.kind not in (Kind.POTTS, Kind.TRUNCATED_LINEAR):
        return False
    drop = group.tables[0, 0, 0] - group.tables[0, 0, 1]
    return bool(np.all(drop * (1.0 if group.weights is None else group.weights) >= 0))


def _violation(query: Query, expansion: bool) -> str | None:
    """Return a sentence on why this kind of move is not submodular, or None if it is."""
    possible, stop = query.possible, 0
    for group in joining(query.graph):
        factors, stop = range(stop, stop + group.count), stop + group.count
        if _is_metric(group):
            continue
        if expansion and max(group.shape) > _MOST_CHECKED_STATES:
            raise TooLarge(
                f"'graphcut' cannot check expansion moves on '{group.name}': it has over {_MOST_CHECKED_STATES} states",
                hint="write it as a Potts or truncated-linear factor, or try -O moves=swap",
            )
        # A shared table that passes for all states is checked once, and otherwise for each factor's own states.
        witness = submodular.breach(query.flat, np.ones_like(possible), factors, expansion)
        if witness := witness and submodular.breach(query.flat, possible, factors, expansion):
            factor, a, b, c = witness
            p, q = (query.graph.variables.block_of(v).domain.labels for v in group.scopes[factor - factors.start])
            return (
                f"{_factor_name(query, factor)} scores less for ({p[a]}, {q[a]}) and ({p[b]}, {q[c]}) together than "
                f"for ({p[a]}, {q[c]}) and ({p[b]}, {q[a]})"
            )
    return None


def _factor_name(query: Query, factor: int) -> str:
    groups = joining(query.graph)
    group = groups[np.searchsorted(np.cumsum([group.count for group in groups]), factor, side="right")]
    p, q = map(query.graph.variables.name_of, query.flat.scope[2 * factor : 2 * factor + 2].tolist())
    return f"the factor {group.name and f'{group.name!r} '}on {p} and {q}"
