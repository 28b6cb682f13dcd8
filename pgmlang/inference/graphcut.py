"""`graphcut`: minimum cuts on pairwise graphs.

One cut is exact if no variable has more than two possible states, and they can be ordered so that every factor is
submodular (Greig, Porteous and Seheult 1989). With more states, cuts make the best expansion or swap move until none
gains (Boykov, Veksler and Zabih 2001).
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgmlang.backends.cpu import constraints, jit, maxflow, submodular
from pgmlang.backends.cpu.moves import Cutter, Move
from pgmlang.errors import TooLarge, Unsuited
from pgmlang.inference.query import Assignments, Query
from pgmlang.inference.repair import repaired
from pgmlang.ir.arrays import Array, ranges
from pgmlang.ir.flat import joining
from pgmlang.ir.graph import FactorGroup, Kind

_MOST_KEPT_FLOW_BYTES = 2**29  # for each label's flow, from which its move in the next round starts
_MOST_CHECKED_STATES = 1024  # the check of a table takes their cube
_MOST_FACTORS = 2**30 - 1  # arcs are numbered in 31 bits


@dataclass(frozen=True)
class GraphCutOptions:
    moves: str = "auto"
    iterations: int = 100
    seconds: float = math.inf


class _Plan(NamedTuple):
    possible: Array  # laid out as `Flat.unary`
    moves: str = ""  # expansion or swap
    pairs: tuple[Array, Array] | None = None  # the two states of each variable, if one cut is exact


def check(query: Query) -> None:
    _plan(query, "auto")


def is_exact(query: Query) -> bool:
    """Whether one cut finds the best assignment. It takes linear time, and may raise `Infeasible`."""
    graph = query.graph
    if graph.energies or graph.special or len(graph.variables.real) or any(group.arity > 2 for group in graph.groups):
        return False
    return _two_states(query, _possible(query))[0] is not None


def best(query: Query, options: GraphCutOptions, start: Array | None = None) -> Assignments:
    """Moves begin at `start`, if it is given, and never score less than it."""
    deadline = time.perf_counter() - jit.loading_seconds() + options.seconds

    def late() -> bool:
        return time.perf_counter() - jit.loading_seconds() > deadline

    plan = _plan(query, options.moves)
    query.budget.require(maxflow.bytes_needed(query.flat), "the network of a graph cut")
    cutter = Cutter(query.flat, query.links, late)
    if plan.pairs:
        return _one_cut(query, cutter, *plan.pairs)
    return _by_moves(query, cutter, plan, start, options.iterations, late)


def _one_cut(query: Query, cutter: Cutter, first: Array, second: Array) -> Assignments:
    flat = query.flat
    move = Move(_all(len(first)), _all(len(flat.weight)), first, second)
    done = cutter.cut(move, np.zeros(len(flat.weight)), cold=True)
    states = cutter.choice(move).astype(np.int64)
    if (not done or flat.tables.min(initial=0.0) == -np.inf) and query.score(states) == -math.inf:
        states, done = repaired(query, states, flat.unary, "graphcut"), False
    query.record(1, states)
    return Assignments(states[None], method="graphcut", exact=done, converged=done)


def _by_moves(
    query: Query, cutter: Cutter, plan: _Plan, start: Array | None, rounds: int, late: Callable[[], bool]
) -> Assignments:
    flat, expansion = query.flat, plan.moves == "expansion"
    states, labels = _favourites(query)
    if start is not None:
        states = start
    elif expansion:  # then the first moves have little to undo
        states[_may_take(query, plan.possible, labels[0], slice(None))] = labels[0]
    if not plan.possible.all() or flat.tables.min(initial=0.0) == -np.inf:
        states = repaired(query, states, flat.unary, "graphcut")
    states = states.astype(np.uint32)
    each_round = len(labels) if expansion else math.comb(len(labels), 2)
    flow_bytes = 8 * len(labels) * len(flat.weight)
    kept = expansion and flow_bytes <= _MOST_KEPT_FLOW_BYTES and query.budget.allows(flow_bytes)
    flows = np.zeros((len(labels) if kept else 1, len(flat.weight)))
    made = settled = 0  # after a move has gained, it is settled, and the others must be tried again
    query.record(0, states)
    for move in (_expansions if expansion else _swaps)(query, plan.possible, labels, states):
        if not kept:
            flows[0, move.factors] = 0.0
        done = cutter.cut(move, flows[made % len(flows)], cold=not kept or made < each_round)
        gained = cutter.take_if_better(move, states)
        made, settled = made + 1, 0 if not done else 1 if gained else settled + 1
        query.record(made, states)
        if settled == each_round or made == rounds * each_round or late():
            break
    converged, rounds = settled == each_round, -(-made // each_round)
    return Assignments(
        states[None].astype(np.int64), method="graphcut", exact=False, converged=converged, iterations=rounds
    )


def _all(count: int) -> Array:
    return np.arange(count, dtype=np.uint32)


def _favourites(query: Query) -> tuple[Array, list[int]]:
    """Each variable's own best state; and all labels, with those first that are best for the most variables."""
    flat, starts = query.flat, query.flat.state_at[:-1]
    peaks = np.flatnonzero(flat.unary == np.repeat(np.maximum.reduceat(flat.unary, starts), flat.sizes))
    firsts = np.searchsorted(peaks, flat.state_at)
    labels = peaks - np.repeat(starts, np.diff(firsts))
    return labels[firsts[:-1]], np.argsort(-np.bincount(labels, minlength=flat.sizes.max()), kind="stable").tolist()


def _may_take(query: Query, possible: Array, label: int, variables: Array | slice) -> Array:
    flat = query.flat
    at = flat.state_at[:-1][variables] + label
    return np.asarray((label < flat.sizes[variables]) & possible.take(at, mode="clip"))


def _expansions(query: Query, possible: Array, labels: list[int], states: Array) -> Iterator[Move]:
    """For each label in turn, for ever: any variable may take it."""
    variables, factors = _all(len(states)), _all(len(query.flat.weight))
    open_to_all = int(query.flat.sizes.min()) if possible.all() else 0
    for label in itertools.cycle(labels):
        second = np.full_like(states, label)
        if label >= open_to_all:
            np.copyto(second, states, where=~_may_take(query, possible, label, slice(None)))
        yield Move(variables, factors, states.copy(), second)


def _swaps(query: Query, possible: Array, labels: list[int], states: Array) -> Iterator[Move]:
    """For each two labels in turn, for ever: the variables that have either may take either."""
    links, scope = query.links, query.flat.scope
    first, second = states.copy(), states.copy()
    while True:
        for a, b in itertools.combinations(labels, 2):
            variables = np.flatnonzero((states == a) | (states == b))
            variables = variables[_may_take(query, possible, a, variables) & _may_take(query, possible, b, variables)]
            first[variables], second[variables] = a, b
            starts = links.edge_at[variables]
            edges = links.edges[ranges(starts, links.edge_at[variables + 1] - starts)]
            others = scope[edges ^ 1]
            factors = edges[(edges & 1 == 0) | (first[others] == second[others])] >> 1
            yield Move(variables.astype(np.uint32), factors.astype(np.uint32), first, second)
            first[variables] = second[variables] = states[variables]


def _plan(query: Query, wanted: str) -> _Plan:
    for group in query.graph.groups:
        if group.arity > 2:
            raise Unsuited(f"'graphcut' needs factors of one or two variables, and '{group.name}' has {group.arity}")
    if query.graph.factor_count > _MOST_FACTORS:
        raise TooLarge(f"'graphcut' takes at most {_MOST_FACTORS:,} factors")
    possible = _possible(query)
    pairs, frustrated = _two_states(query, possible)
    if pairs:
        return _Plan(possible, pairs=pairs)
    if query.flat.sizes.max() == 2:
        raise Unsuited(
            f"'graphcut' needs submodular factors, and {_factor_name(query, frustrated)} is on a cycle in which an odd "
            "number of them favour disagreement"
        )
    for kind in ("expansion", "swap") if wanted == "auto" else (wanted,):
        if (breach := _breach(query, possible, kind == "expansion")) is None:
            return _Plan(possible, kind)
    swaps = wanted == "expansion" and _breach(query, possible, False) is None
    raise Unsuited(
        f"'graphcut' cannot make {'expansion or swap' if wanted == 'auto' else wanted} moves: {breach}",
        hint="-O moves=swap suits this model" if swaps else None,
    )


def _possible(query: Query) -> Array:
    possible = constraints.possible_states(query.flat)
    if query.graph.constant == -math.inf:
        raise query.infeasible()
    if not possible.all():
        query.require_a_state(np.where(possible, 0.0, -np.inf))
    return possible


def _two_states(query: Query, possible: Array) -> tuple[tuple[Array, Array] | None, int]:
    """Each variable's possible states in an order that makes every factor submodular; or a factor that prevents it."""
    flat, starts = query.flat, query.flat.state_at[:-1]
    binary = flat.sizes.max(initial=0) <= 2
    if binary and possible.all():
        first, second = np.zeros(len(starts), np.uint32), flat.sizes.astype(np.uint32) - np.uint32(1)
    elif (counts := np.add.reduceat(possible, starts, dtype=np.int64)).max() <= 2:
        left, ends = np.flatnonzero(possible), np.cumsum(counts)
        first, second = ((left[at] - starts).astype(np.uint32) for at in (ends - counts, ends - 1))
    else:
        return None, -1
    ordered = binary and all(map(_is_metric, joining(query.graph)))
    factor = -1 if ordered else submodular.orient(flat, query.links, first, second)
    return (first, second) if factor < 0 else None, factor


def _is_metric(group: FactorGroup) -> bool:
    """Whether its kind alone shows that every move is submodular."""
    if group.kind not in (Kind.POTTS, Kind.TRUNCATED_LINEAR):
        return False
    drop = group.tables[0, 0, 0] - group.tables[0, 0, 1]
    return bool(np.all(drop * (1.0 if group.weights is None else group.weights) >= 0))


def _breach(query: Query, possible: Array, expansion: bool) -> str | None:
    """Why this kind of move does not suit, if it does not."""
    stop = 0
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
        found = submodular.breach(query.flat, np.ones_like(possible), factors, expansion)
        if found := found and submodular.breach(query.flat, possible, factors, expansion):
            factor, a, b, c = found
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
    return f"the factor '{group.name}' on {p} and {q}"
