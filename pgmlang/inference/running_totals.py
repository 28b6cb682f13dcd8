"""Counts and noisy-ORs as chains of small tables, through extra variables that hold the running totals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.backends.cpu.tallies import Totals, totals_of
from pgmlang.inference.query import Query
from pgmlang.ir.arrays import Array, equal_rows, ragged_arange
from pgmlang.ir.graph import FactorGraph, FactorGroup
from pgmlang.ir.tallies import Tallies
from pgmlang.ir.variables import Block, Domain, Variables
from pgmlang.limits import Budget


def chained(query: Query, tallies: Sequence[Tallies]) -> Query:
    """The query with these as its only special factors, and as chains. The extra variables come last.

    Summing them out gives the factors back. So does maximising, except for a noisy-OR.
    """
    graph, count = query.graph, len(query.graph.variables)
    if not tallies:
        return replace(query, graph=replace(graph, special=()))
    t = totals_of(tallies)
    links = np.diff(t.scope_at) - (t.heads > 0)
    factor, place = ragged_arange(links)
    edges, before = t.scope_at[factor] + place, count + np.arange(len(factor)) + factor
    starts = count + np.cumsum(links + 1) - links - 1
    groups = list(_links(t, factor, edges, before, query.budget))
    for rows in equal_rows(np.stack([t.width, t.heads], axis=1)):
        width, heads = t.width[rows[0]], t.heads[rows[0]]
        ends = np.stack([starts[rows] + links[rows], t.scope[t.scope_at[rows + 1] - 1]], axis=1)[:, : 1 + (heads > 0)]
        tables = t.tables[t.table_at[rows, None] + np.arange(width * max(heads, 1))]
        groups.append(
            FactorGroup("", ends.astype(np.int32), tables.reshape(len(rows), width, *[heads] * int(heads > 0)))
        )
        zero = np.where(np.arange(width), -np.inf, 0.0)
        groups.append(FactorGroup("", starts[rows, None].astype(np.int32), zero[None]))
    sizes = np.repeat(t.width, links + 1)
    extra = Block("a running total", sizes.shape, Domain(range(sizes.max())), count, sizes=sizes)
    variables = Variables([*graph.variables.blocks.values(), extra])
    return replace(query, graph=FactorGraph(variables, (*graph.groups, *groups), graph.constant))


def _links(t: Totals, factor: Array, edges: Array, before: Array, budget: Budget) -> Iterator[FactorGroup]:
    """For each edge, a table on the total before it, its variable, and the total after."""
    shapes = np.stack([t.width[factor], t.cyclic[factor], np.diff(t.step_at)[edges]], axis=1)
    for rows in equal_rows(shapes):
        width, cyclic, size = shapes[rows[0]].tolist()
        states = t.step_at[edges[rows], None] + np.arange(size)
        if all((own[states] == own[states[0]]).all() for own in (t.steps, t.idle)):
            states = states[:1]
        budget.require(32.0 * states.size * width**2, f"a count with {width:,} totals, as tables,")
        old, new = np.arange(width)[:, None, None], np.arange(width)
        steps, fire, idle = (own[states][:, None, :, None] for own in (t.steps, t.fire, t.idle))
        moved = (old + steps) % width if cyclic else np.minimum(old + steps, width - 1)
        tables = np.logaddexp(np.where(moved == new, fire, -np.inf), np.where(old == new, idle, -np.inf))
        scopes = np.stack([before[rows], t.scope[edges[rows]], before[rows] + 1], axis=1)
        yield FactorGroup("", scopes.astype(np.int32), tables)
