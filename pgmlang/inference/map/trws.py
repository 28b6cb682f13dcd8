"""`trws`: sequential tree-reweighted message passing (Kolmogorov 2006), and for larger factors SRMP (Kolmogorov 2015).

It is coordinate descent on the dual of the linear relaxation, so its bound never rises. An assignment that meets the
bound is the best. A sweep costs the total size of the tables, or K per message for Potts and truncated-linear factors.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import joining
from pgmlang.inference.query import Assignments, Query
from pgmlang.inference.variational.repair import repaired
from pgmlang.kernels.runtime import jit
from pgmlang.kernels.trws import sweeps

_ROUNDING = 1e-11
_WINDOW = 10  # sweeps over which progress is judged


@dataclass(frozen=True)
class TrwsOptions:
    iterations: int = 200
    tol: float = 1e-4
    seconds: float = math.inf


@dataclass(frozen=True, eq=False)
class Dual:
    states: Array  # the best that any sweep decoded, or the last if all were impossible
    score: float  # of those, which may be −∞
    bound: float
    beliefs: Array  # the variables' scores with their messages, laid out as `Flat.unary`
    exact: bool
    converged: bool
    iterations: int


def is_rounding(gap: float, size: float) -> bool:
    """Return whether the gap between a score and its bound is only rounding, in a sum of about `size`."""
    return gap <= _ROUNDING * max(abs(size), 1.0)


def check(query: Query) -> None:
    needed = sweeps.bytes_needed(query.flat, joining(query.graph))
    query.budget.require(needed, "a message for every factor")


def sweep_nanoseconds(query: Query) -> float:
    """Return a rough estimate of a sweep's time, from the size of the graph."""
    return sweeps.sweep_nanoseconds(query.flat, joining(query.graph))


def best(query: Query, options: TrwsOptions) -> Assignments:
    dual = solve(query, options)
    states, exact = dual.states, dual.exact
    if dual.score == -math.inf:
        states = repaired(query, states, dual.beliefs, "trws", options.seconds)
        exact = query.score(states) >= dual.bound
    return Assignments(
        states[None], dual.bound, method="trws", exact=exact, converged=dual.converged, iterations=dual.iterations
    )


def solve(query: Query, options: TrwsOptions) -> Dual:
    """Sweep until the bound is met or stalls, and return the dual solution. The first sweep ignores the time limit."""
    deadline = jit.clock() + options.seconds
    check(query)
    constant = query.graph.constant
    passes = sweeps.Passes(query.flat, query.links, joining(query.graph))
    bounds: list[float] = []
    states, score, exact, stalled = np.empty(0, np.int64), -math.inf, False, False

    def late() -> bool:
        return bool(bounds) and jit.clock() > deadline

    while len(bounds) < options.iterations and not (exact or stalled):
        if (sweep := passes.sweep(late)) is None:
            break
        if constant + sweep.bound == -math.inf:
            raise query.infeasible()
        bounds.append(min([sweep.bound, *bounds[-1:]]))
        if sweep.score > score or score == -math.inf:
            states, score = sweep.states, sweep.score
        query.record(len(bounds), states, bound=constant + max(bounds[-1], score))
        gap = bounds[-1] - score
        exact = is_rounding(gap, sweep.terms)
        if len(bounds) > _WINDOW:
            fall = (bounds[-1 - _WINDOW] - bounds[-1]) / _WINDOW
            stalled = fall < options.tol * (gap if gap < math.inf else max(sweep.terms, 1.0))
    bound = constant + max(bounds[-1], score)
    return Dual(states, constant + score, bound, passes.beliefs(), exact, exact or stalled, len(bounds))
