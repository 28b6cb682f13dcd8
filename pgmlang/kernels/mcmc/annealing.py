"""Single-variable moves for ICM (Besag 1986) and simulated annealing, and the crossover of two assignments.

Every state has a local *field*: the score that its variable's factors would give it. Visiting a variable reads only its
fields, and a move updates only those of its neighbours. At temperature T the state with the highest field + T·Gumbel
noise is taken, which is a sample from the conditional distribution at that temperature.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.graphs.strides import spreads, strides
from pgmlang.kernels.hashing.splitmix import bits
from pgmlang.kernels.runtime.jit import helper, kernel

_NOISE = 2**12  # values, which stay in cache. A search need not draw exactly
_TIE = 1e-9
_ROUNDING = 1e-12  # a gain below this share of a field is no reason to move


class Landscape(NamedTuple):
    flat: Flat
    links: Adjacency
    stride: Array
    softened: Array  # the tables, with a penalty in place of each zero
    noise: Array


class Position(NamedTuple):
    states: Array
    fields: Array  # laid out as `Flat.unary`
    entry: Array  # [factors], into the tables


@cache
def _gumbels() -> Array:
    return np.random.default_rng(0).permutation(-np.log(-np.log((np.arange(_NOISE) + 0.5) / _NOISE)))


def landscape(flat: Flat, links: Adjacency) -> Landscape:
    """Return the graph prepared for search, with a finite penalty in place of each score of −∞.

    The penalty is more than any one move can gain, so a greedy move never breaks a constraint.
    """
    tables = flat.tables
    if len(flat.table_at) and tables.min() == -np.inf:
        firsts, starts = flat.state_at[:-1], np.union1d(flat.table_at, 0)
        lowest = np.minimum.reduceat(np.where(flat.unary > -np.inf, flat.unary, np.inf), firsts)
        gains = np.maximum.reduceat(flat.unary, firsts) - lowest
        gains += np.bincount(flat.scope, spreads(flat)[0][links.factor], len(firsts))
        floors = np.minimum.reduceat(np.where(tables > -np.inf, tables, np.inf), starts)
        floors = np.where(floors < np.inf, floors, 0.0) - (1.5 * gains.max() + 1.0)
        tables = np.where(tables > -np.inf, tables, np.repeat(floors, np.diff(starts, append=len(tables))))
    return Landscape(flat, links, strides(flat), tables, _gumbels())


def nanoseconds(flat: Flat) -> float:
    """Return the estimated time of a sweep in which a tenth of the variables move."""
    arities = np.diff(flat.scope_at)
    updates = float(((flat.sizes[flat.scope] + 4) * np.repeat(arities - 1, arities)).sum())
    return 50.0 + 5.0 * len(flat.sizes) + 2.0 * len(flat.unary) + 0.15 * updates


def position(land: Landscape, states: Array) -> Position:
    """Return the assignment `states` with its local fields."""
    here = Position(states.astype(np.int64), land.flat.unary.copy(), land.flat.table_at.copy())
    _add_fields.sized(6 * len(land.stride))(land, here)
    return here


def gaps(land: Landscape, states: Array) -> Array:
    """Return, for each variable, how much its best other state would lose."""
    firsts, fields = land.flat.state_at[:-1], position(land, states).fields
    current = np.maximum(fields[firsts + states], np.finfo(float).min)
    fields[firsts + states] = -np.inf
    return current - np.maximum.reduceat(fields, firsts) if len(firsts) else current


@kernel
def _add_fields(land: Landscape, here: Position) -> None:
    flat = land.flat
    for factor in range(len(flat.table_at)):
        for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
            here.entry[factor] += land.stride[edge] * here.states[flat.scope[edge]]
        for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
            variable = flat.scope[edge]
            for state in range(flat.sizes[variable]):
                at = here.entry[factor] + (state - here.states[variable]) * land.stride[edge]
                here.fields[flat.state_at[variable] + state] += flat.weight[factor] * land.softened[at]


def sweep(land: Landscape, here: Position, temperatures: Array, key: int) -> int:
    """Run a sweep at each temperature. Return how many ran before one at zero in which nothing moved."""
    return _sweep.sized(len(temperatures) * (4 * len(here.fields) + len(land.stride)))(land, here, temperatures, key)


@helper
def _move(land: Landscape, here: Position, variable: int, new: int) -> None:
    """Give the variable the state `new`, and update its neighbours' fields."""
    flat, links, tables = land.flat, land.links, land.softened
    for link in range(links.edge_at[variable], links.edge_at[variable + 1]):
        variable_edge = links.edges[link]
        factor, shift = links.factor[variable_edge], (new - here.states[variable]) * land.stride[variable_edge]
        for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
            if edge != variable_edge:
                other, weight = flat.scope[edge], flat.weight[factor]
                at = here.entry[factor] - here.states[other] * land.stride[edge]
                for field in range(flat.state_at[other], flat.state_at[other + 1]):
                    here.fields[np.uint64(field)] += weight * (tables[np.uint64(at + shift)] - tables[np.uint64(at)])
                    at += land.stride[edge]
        here.entry[factor] += shift
    here.states[variable] = new


@kernel
def _sweep(land: Landscape, here: Position, temperatures: Array, key: int) -> int:
    state_at, fields, count = land.flat.state_at, here.fields, len(here.states)
    for done in range(len(temperatures)):
        temperature, moved = temperatures[done], False
        for variable in range(count):
            first, offset = state_at[variable], bits(key, done * count + variable)
            best = current = first + here.states[variable]
            peak = fields[np.uint64(current)] + temperature * land.noise[(offset + current) & (_NOISE - 1)]
            peak += _ROUNDING * abs(peak) if peak > -np.inf else 0.0
            for at in range(first, state_at[variable + 1]):
                value = fields[np.uint64(at)] + temperature * land.noise[(offset + at) & (_NOISE - 1)]
                if value > peak:
                    best, peak = at, value
            if best != current:
                _move(land, here, variable, best - first)
                moved = True
        if temperature == 0.0 and not moved:
            return done
    return len(temperatures)


def fuse(land: Landscape, best: Array, other: Array) -> tuple[bool, bool]:
    """Make `best` at least as good as both assignments, by partition crossover (Tinós, Whitley and Chicano 2015).

    The variables in which they differ fall into parts that share no factor, and each part is taken from the one that
    breaks fewer constraints there, or else scores more. Returns whether `other` had a better part, and a worse one.
    """
    left, counted = best != other, np.zeros(len(land.flat.table_at), bool)
    return _fuse.sized(4 * len(land.stride) + len(best))(land, best, other, left, counted, np.empty_like(best))


@helper
def _compare(current: float, candidate: float) -> tuple[int, float]:
    """Return how many fewer constraints `candidate` breaks than `current`, and its gain in finite score."""
    gain = (candidate if candidate > -np.inf else 0.0) - (current if current > -np.inf else 0.0)
    return int(current == -np.inf) - int(candidate == -np.inf), gain


@kernel
def _fuse(land: Landscape, best: Array, other: Array, left: Array, counted: Array, part: Array) -> tuple[bool, bool]:
    flat, links, better, worse = land.flat, land.links, False, False
    for root in range(len(best)):
        if not left[root]:
            continue
        part[0], left[root], done, size, mended, gain = root, False, 0, 1, 0, 0.0
        while done < size:
            variable, done = part[done], done + 1
            first = flat.state_at[variable]
            fewer, more = _compare(flat.unary[first + best[variable]], flat.unary[first + other[variable]])
            mended, gain = mended + fewer, gain + more
            for link in range(links.edge_at[variable], links.edge_at[variable + 1]):
                factor = links.factor[links.edges[link]]
                if counted[factor]:
                    continue
                counted[factor], best_at, other_at = True, flat.table_at[factor], flat.table_at[factor]
                for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
                    member = flat.scope[edge]
                    best_at, other_at = (
                        best_at + land.stride[edge] * best[member],
                        other_at + land.stride[edge] * other[member],
                    )
                    if left[member]:
                        part[size], left[member] = member, False
                        size += 1
                fewer, more = _compare(flat.tables[best_at], flat.tables[other_at])
                mended, gain = mended + fewer, gain + flat.weight[factor] * more
        if mended > 0 or (mended == 0 and gain >= 0.0):
            for at in range(size):
                best[part[at]] = other[part[at]]
        lead = float(mended) if mended else gain
        better, worse = better or lead > _TIE, worse or lead < -_TIE
    return better, worse
