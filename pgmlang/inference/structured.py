"""`exact` on any graph. A special factor that meets no other is solved by its own algorithm; others become tables."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from pgmlang import limits
from pgmlang.backends.cpu import tallies, tally_tree
from pgmlang.backends.cpu.bp_special import places
from pgmlang.backends.cpu.tables import normalise
from pgmlang.backends.cpu.tallies import Totals, totals_of
from pgmlang.errors import Infeasible, TooLarge, Unsuited
from pgmlang.inference import exact
from pgmlang.inference.options import NoOptions
from pgmlang.inference.query import Assignments, Marginals, Query
from pgmlang.inference.running_totals import chained
from pgmlang.ir.special import SpecialGroup
from pgmlang.ir.tallies import NoisyOrs, Tallies
from pgmlang.tensor import unfold
from pgmlang.tensor.potentials import with_tables


def _has_totals(group: SpecialGroup, maximise: bool) -> TypeGuard[Tallies]:
    """Whether partial totals answer exactly. The best states of a noisy-OR need a sum inside the maximum."""
    return isinstance(group, Tallies) and not (maximise and isinstance(group, NoisyOrs))


@contextmanager
def tables_only(query: Query, maximise: bool) -> Iterator[Query]:
    """The query with tables for its special factors, which may bring extra variables after its own."""
    graph, tables, long = query.graph, [], []
    for group in graph.special:
        if _has_totals(group, maximise):
            width, states = totals_of([group]).width, np.diff(group.step_at[group.scope_at])
            small = group.bits <= np.maximum(
                unfold.SMALL_BITS, np.log2(np.minimum(width**2.0 * states, limits.TABLE_ENTRIES))
            )
            long.append(group.take(np.flatnonzero(~small)))
            group = group.take(np.flatnonzero(small))
        try:
            tables += unfold.as_tables(group, graph.variables.sizes, query.budget, "here 'exact'")
        except Unsuited as refusal:
            raise TooLarge(refusal.cause, refusal.at) from None
    plain = replace(query, graph=with_tables(graph, tables, (), query.budget)) if graph.special else query
    long = [group for group in long if group.count]
    try:
        yield chained(plain, long) if long else plain
    except Infeasible as proof:  # which may name an extra variable
        raise (query.infeasible() if long else proof) from None


def _without_lone(query: Query, most: float, maximise: bool) -> tuple[Query, Totals]:
    """The query without the counts and noisy-ORs whose variables are in no other factor; and those."""
    graph, lone, rest = query.graph, [], []
    scopes: list[ArrayLike] = [query.flat.scope, *(group.scope for group in graph.special), *query.joints]
    shared = np.bincount(np.concatenate(scopes), minlength=len(graph.variables)) > 1
    for group in graph.special:
        if _has_totals(group, maximise):
            met = np.logical_or.reduceat(shared[group.scope], group.scope_at[:-1])
            lone.append(group.take(np.flatnonzero(~met)))
            group = group.take(np.flatnonzero(met))
        rest.append(group)
    totals = totals_of([group for group in lone if group.count])
    if (steps := float(tallies.work(totals).sum())) > most:
        raise TooLarge(f"'exact' would take {limits.show_count(np.log2(steps))} steps for a count with so many totals")
    query.budget.require(16.0 * tally_tree.scratch_entries(totals), "'exact'")
    return replace(query, graph=replace(graph, special=tuple(group for group in rest if group.count))), totals


def check(query: Query) -> None:
    rest = _without_lone(query, exact.MOST_ENTRIES, False)[0] if query.graph.special else query
    with tables_only(rest, False) as plain:
        exact.check(plain)


def marginals(query: Query, options: NoOptions, most: float = exact.MOST_ENTRIES) -> Marginals:
    if not query.graph.special:
        return exact.marginals(query, options, most)
    (rest, totals), flat = _without_lone(query, most, False), query.flat
    with tables_only(rest, False) as plain:
        found = exact.marginals(plain, options, most)
    own, beliefs = places(totals, flat.state_at), flat.unary.copy()
    sweep = tally_tree.Sweep(
        beliefs, own, np.zeros(len(own)), np.empty(len(own)), np.empty(len(own)), False, 0.0, -np.inf
    )
    log_z = tally_tree.send(totals, sweep, float(tallies.work(totals).sum()))[1] if len(own) else 0.0
    if log_z == -np.inf:
        raise query.infeasible()
    edges, probabilities = flat._replace(state_at=totals.step_at), found.probabilities[: len(flat.unary)]
    log_z -= normalise(edges, flat.unary[own])  # which the rest has counted
    normalise(edges, lone := beliefs[own])
    probabilities[own] = lone
    assert found.log_z is not None
    return replace(found, probabilities=probabilities, log_z=found.log_z + log_z)


def _assignments(query: Query, options: NoOptions, most: float, maximise: bool) -> Assignments:
    solve = exact.best if maximise else exact.samples
    if not query.graph.special:
        return solve(query, options, most)
    (rest, totals), flat = _without_lone(query, most, maximise), query.flat
    with tables_only(rest, maximise) as plain:
        found = solve(plain, options, most)
    states = found.states[:, : len(flat.sizes)].copy()
    states[:, totals.scope] = -1
    random = np.random.default_rng(None if query.seed is None else [query.seed, 1])
    uniforms = None if maximise else random.random((query.draws, 2 * len(totals.scope)))
    tally_tree.choose(totals, flat.unary[places(totals, flat.state_at)], states, uniforms)
    if states.min(initial=0) < 0:
        raise query.infeasible()
    return replace(found, states=states)


def best(query: Query, options: NoOptions, most: float = exact.MOST_ENTRIES) -> Assignments:
    return _assignments(query, options, most, maximise=True)


def samples(query: Query, options: NoOptions, most: float = exact.MOST_ENTRIES) -> Assignments:
    return _assignments(query, options, most, maximise=False)
