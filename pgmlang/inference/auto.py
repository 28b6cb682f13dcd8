"""`auto`: exact when that is affordable, and otherwise the best approximations that fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pgmlang.base.errors import NotFinite, NotFound, TooLarge, Unsuited
from pgmlang.factors.dense.energy import is_dense
from pgmlang.factors.potentials import without_special
from pgmlang.graph.arrays import Array
from pgmlang.graph.variables import Variables
from pgmlang.inference import strong_couplings
from pgmlang.inference.exact import engine as exact
from pgmlang.inference.exact import enumeration, kept_joint, ranking
from pgmlang.inference.map import anneal, graphcut, portfolio
from pgmlang.inference.map.cut_plan import one_exact_cut
from pgmlang.inference.mcmc import gibbs
from pgmlang.inference.mcmc.factor_moves import constraints_overlap, with_small_tables
from pgmlang.inference.options import BpOptions, GradientOptions, MeanFieldOptions, NoOptions
from pgmlang.inference.query import Assignments, Marginals, Query
from pgmlang.inference.relaxed import gradient
from pgmlang.inference.solver import Solver, Task
from pgmlang.inference.variational import bp, trw
from pgmlang.inference.variational.special_messages import senders
from pgmlang.kernels.runtime import jit

_DEFAULT_SECONDS = 20.0
_MOST_ENUMERATED_BITS = 16
_FEW_VARIABLES = 100  # with more and with loops, a cut is tried before an elimination order is looked for
_LONG_RUN = 2000  # sweeps of a fallback


def _affordable(options: BpOptions) -> float:
    seconds = options.seconds if math.isfinite(options.seconds) else _DEFAULT_SECONDS
    return min(seconds * portfolio.ENTRIES_PER_SECOND, exact.MOST_ENTRIES)


def for_energies(variables: Variables, free: Array) -> str:
    """Return the method for a model with energies, in which the variables with these numbers have no evidence."""
    few = float(np.log2(variables.sizes[free], dtype=float).sum()) <= _MOST_ENUMERATED_BITS
    return "enumerate" if few and not len(variables.real) else "gradient"


def _untabled(query: Query) -> bool:
    """Return whether the model has terms that no table can hold."""
    return bool(query.graph.energies or len(query.graph.variables.real))


def _untabled_method(query: Query) -> str | None:
    if not _untabled(query):
        return None
    variables = query.graph.variables
    method = for_energies(variables, np.delete(np.arange(len(variables)), query.evidence.variables))
    if method == "gradient" and not len(variables.real):
        try:
            gradient.check(_tabulated(query))
        except Unsuited:  # hard constraints, or a factor too wide for a table
            if is_dense(query.graph.energies):  # each local move would filter all the points
                raise
            return "local moves"
        return "meanfield" if is_dense(query.graph.energies) else method
    return method


def _seeded(query: Query) -> Query:
    """Return the query with a seed, so that the answer is repeatable."""
    return replace(query, seed=0) if query.seed is None else query


def _tabulated(query: Query) -> Query:
    """Return the query with a seed, and with tables for its special factors."""
    if query.graph.special:
        return replace(query, graph=without_special(query.graph, query.budget, "here 'auto'"), seed=query.seed or 0)
    return _seeded(query)


def _joins(query: Query) -> int:
    """Return how many times the tables join a variable to others. A forest has fewer joins than variables."""
    return len(query.flat.scope) - len(query.flat.table_at)


def _refuse_hopeless(query: Query, most: float, summing: bool) -> None:
    """Raise `TooLarge` if the tables alone are beyond `exact`, which saves writing wide factors as tables."""
    graph = query.graph
    if graph.special and _joins(query) >= 1.5 * len(graph.variables) and not _rules_out_states(query):
        exact.check(replace(query, graph=replace(graph, special=()), joints=()), most, summing)


def _rules_out_states(query: Query) -> bool:
    """Return whether a special factor rules out a state that the tables allow. That may leave little to solve."""
    for hard in (group.constraints() for group in senders(query.graph.special)):
        if hard.count:
            hard.check(False, query.budget)
            possible = query.possible[hard.places(query.flat.state_at)]
            if (hard.messages(np.where(possible, 0.0, -np.inf), False)[0][possible] == -np.inf).any():
                return True
    return False


def check(query: Query) -> None:
    if len(query.graph.variables.real):
        gradient.check(_tabulated(query))


def prepare(task: Task) -> Solver:
    """Return the solver for training: a junction tree if that is affordable, and otherwise belief propagation."""
    with suppress(TooLarge):
        return exact.prepare(task, frugal=True)
    return bp.BeliefPropagation(task)


def marginals(query: Query, options: BpOptions) -> Marginals:
    match _untabled_method(query):
        case "enumerate":
            return enumeration.marginals(query, NoOptions())
        case "gradient":
            return gradient.marginals(_tabulated(query), GradientOptions(), jit.clock() + options.seconds)
        case "meanfield":
            return gradient.marginals(_tabulated(query), MeanFieldOptions(), jit.clock() + options.seconds)
        case "local moves":
            return gibbs.marginals(_seeded(query), gibbs.GibbsOptions(seconds=options.seconds))
    if answer := kept_joint.marginals(query):
        return answer
    deadline = jit.clock() + options.seconds
    with suppress(TooLarge):
        _refuse_hopeless(query, _affordable(options), summing=True)
        return exact.marginals(query, NoOptions(), _affordable(options))
    first = None if options.tuned else strong_couplings.marginals(query, _left(deadline))
    first = first or bp.marginals(query, _with_time(options, deadline))
    if first.converged or options.tuned:
        return first
    settled = None
    for fallback in _fallbacks(query, options, deadline):
        with suppress(TooLarge, Unsuited, NotFound, NotFinite):
            if jit.clock() < deadline and (answer := fallback()).converged:
                settled = replace(settled or answer, log_z=answer.log_z)  # `gibbs` takes that of the next to converge
                if settled.log_z is not None:
                    break
    return settled or first


def _left(deadline: float, share: float = 1.0) -> float:
    return max(share * (deadline - jit.clock()), 1e-3)


def _with_time(options: BpOptions, deadline: float, share: float = 1.0) -> BpOptions:
    return replace(options, seconds=_left(deadline, share))


def _sampled(query: Query, seconds: float) -> Marginals:
    """Return the marginals of `gibbs`, unless wide constraints overlap: it would then be slow, and hardly move."""
    query = with_small_tables(_seeded(query), maximise=False)
    if query.graph.special and constraints_overlap(query, hard_tables=False):
        raise Unsuited("'gibbs' cannot move between the assignments that these constraints allow")
    return gibbs.marginals(query, gibbs.GibbsOptions(seconds=seconds))


def _fallbacks(query: Query, options: BpOptions, deadline: float) -> Iterator[Callable[[], Marginals]]:
    """Yield engines to try after `bp`, from the most accurate to the surest to converge."""
    entries = _affordable(options) / 4  # for each
    sweeps = min(portfolio.sweeps_within(query, entries), _LONG_RUN)
    long = BpOptions("sequential", iterations=sweeps)
    if sweeps < _LONG_RUN:  # a large graph often only needs more sweeps, which are cheap on the float32 kernels
        nanoseconds = 1e9 * entries / portfolio.ENTRIES_PER_SECOND
        more = int(min(nanoseconds / bp.sweep_nanoseconds(query), _LONG_RUN))
        if more >= 2 * options.iterations:
            yield lambda: bp.marginals(query, _with_time(BpOptions(iterations=more), deadline, 0.2))
    if sweeps < options.iterations // 4:
        return
    yield lambda: bp.marginals(query, _with_time(long, deadline, 0.2))
    if sweeps == _LONG_RUN:
        yield lambda: _sampled(query, _left(deadline, 0.6))
    yield lambda: trw.marginals(query, _with_time(replace(long, damping=0.2, tol=1e-5), deadline, 0.7))
    yield lambda: gradient.marginals(_tabulated(query), MeanFieldOptions(sweeps, tol=1e-5), deadline)


def best(query: Query, options: BpOptions) -> Assignments:
    match _untabled_method(query):
        case "enumerate":
            return enumeration.best(query, NoOptions())
        case "gradient":
            return gradient.best(_tabulated(query), GradientOptions(), jit.clock() + options.seconds)
        case "meanfield":
            return gradient.best(_tabulated(query), MeanFieldOptions().as_gradient(), jit.clock() + options.seconds)
        case "local moves":
            return anneal.best(query, anneal.AnnealOptions(seconds=options.seconds))
    deadline, count = jit.clock() + options.seconds, len(query.graph.variables)
    loopy = _joins(query) >= count > _FEW_VARIABLES
    if loopy and (plan := one_exact_cut(query)):
        with suppress(TooLarge):
            return graphcut.by_plan(query, plan, graphcut.GraphCutOptions(seconds=_left(deadline)))
    with suppress(TooLarge):
        _refuse_hopeless(query, _affordable(options), summing=False)
        return exact.best(query, NoOptions(), _affordable(options))
    return portfolio.best(query, _with_time(options, deadline))


def samples(query: Query, options: BpOptions) -> Assignments:
    if len(query.graph.variables.real):
        raise Unsuited("no method can sample real variables")
    deadline = jit.clock() + options.seconds
    if not query.graph.energies:
        with suppress(TooLarge):
            return exact.samples(query, NoOptions(), _affordable(options))
    return gibbs.samples(query, gibbs.GibbsOptions(seconds=_left(deadline)))


def top(query: Query, _: BpOptions) -> Assignments:
    return (enumeration if _untabled(query) else ranking).top(query, NoOptions())


def marginal_best(query: Query, _: BpOptions) -> Assignments:
    return (enumeration if _untabled(query) else ranking).marginal_best(query, NoOptions())
