"""A count whose variables lie on chains of pairs, as in "at most three names in a sentence".

Its scope is widened to those whole chains, in their order, and it then solves their tables with itself.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from pgmlang.base.limits import Budget
from pgmlang.factors.count import recursions
from pgmlang.factors.count.recursions import Chains, Results, Scratch
from pgmlang.factors.totals.group import TotalFactors
from pgmlang.factors.totals.partial_sums import Totals
from pgmlang.graph.arrays import Array, offsets, ranges
from pgmlang.graph.flat import Flat
from pgmlang.graph.special import Contexts, Gradients, Links, SpecialGroup
from pgmlang.kernels.graphs.adjacency import Adjacency, adjacency
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.simd.rows import for_width

_MOST_STEPS = 5e9  # of one factor: some ten seconds
_MOST_TASKS = 16  # each has its own gradient of the links' tables


class _Plan(NamedTuple):
    """What does not depend on the scores."""

    totals: Totals
    rows: Array  # as in `Chains`
    closing: Array
    steps: Array  # [factors]: the work of each
    entries: Array  # [factors]: of all its rows


def plan_of(counts: TotalFactors, scope_at: Array, scope: Array, sizes: Array, edges: Array) -> _Plan:
    """The counts get the wider `scope`, whose variables have these `sizes`. Their own are at its `edges`."""
    narrow, state_at, starts = counts.packed, offsets(sizes), scope_at[:-1]
    steps, reach = np.zeros(state_at[-1], np.int64), np.zeros(len(scope), np.int64)
    steps[ranges(state_at[edges], counts.sizes)] = narrow.steps
    reach[edges] = np.maximum.reduceat(narrow.steps, counts.state_at[:-1])
    closing, so_far = np.maximum.reduceat(edges, counts.scope_at[:-1]), offsets(reach)
    counting, rows = ranges(starts, lengths := closing + 1 - starts), np.ones(len(scope), np.int64)
    reached = 1 + so_far[counting + 1] - np.repeat(so_far[starts], lengths)
    rows[counting] = np.minimum(reached, np.repeat(narrow.width, lengths))
    totals, entries = narrow._replace(scope_at=scope_at, scope=scope, step_at=state_at, steps=steps), rows * sizes
    work = np.add.reduceat(entries * (12 + sizes), starts).astype(float)
    return _Plan(totals, rows, closing, work, np.add.reduceat(entries, starts))


@dataclass(frozen=True, eq=False)
class ChainCounts(SpecialGroup):
    """Only `inference.isolated` makes these, so they write no more than it calls."""

    kind = "count"
    takes_links = True
    plan: _Plan
    tables: Array  # as in `plan.totals`, or positions in the source if they are learned
    links: Links | None = None

    def with_links(self, links: Links, contexts: Contexts | None) -> Self:
        return replace(self, links=links)

    def work(self) -> float:
        return float(self.plan.steps.sum())

    def check(self, maximise: bool, budget: Budget) -> None:
        """Their size is checked when they are made."""

    def _chains(self, incoming: Array) -> Chains:
        assert self.links is not None
        return Chains(self.plan.totals._replace(tables=self.tables), *self.plan[1:3], incoming, self.links)

    def _scratch(self) -> Scratch:
        widest, plan = int(self.sizes.max()), self.plan
        forward, scales = np.empty((2, plan.entries.max() + widest))
        backward = np.empty((2, plan.rows.max() * widest))
        (table, pairs, unary), (mixed, ones) = np.zeros((3, widest**2)), np.ones((2, widest))
        return Scratch(forward, scales, backward, table, pairs, unary, mixed, ones, np.empty(widest, np.int64))

    @property
    def _width(self) -> int:
        return int(self.sizes[0]) if (self.sizes == self.sizes[0]).all() else 0

    def expectations(self, incoming: Array) -> tuple[Array, Array, Gradients]:
        chains, steps = self._chains(incoming), self.work()
        out = Results(np.zeros(len(incoming)), np.empty(self.count), np.zeros(len(self.tables)), np.empty(0))
        tasks = int(np.clip(steps / (2e5 + 100 * len(chains.links.tables)), 1, _MOST_TASKS))  # whatever the threads
        run, bounds = for_width(recursions.plain_sums, self._width, 4 * steps), parallel.balanced(self._ends, tasks)

        def task(at: int) -> Array:
            own, scratch = out._replace(by_links=np.zeros(len(chains.links.tables))), self._scratch()
            run(chains, bounds[at], bounds[at + 1], own, scratch)
            if len(unsafe := bounds[at] + np.flatnonzero(np.isnan(out.log_z[bounds[at] : bounds[at + 1]]))):
                recursions.log_sums.sized(4 * steps)(chains, unsafe, own, scratch)
            return own.by_links

        by_links = np.sum(parallel.share(task, len(bounds) - 1, steps), axis=0)
        return np.minimum(out.marginals, 1.0), out.log_z, {"tables": out.by_tables, "links": by_links}

    @property
    def _ends(self) -> Array:
        return np.append(0.0, np.cumsum(self.plan.steps))

    def choose(self, incoming: Array, states: Array, factors: Array, random: np.random.Generator | None) -> None:
        """All the factors choose, and none of their variables may have a state yet."""
        chains, steps = self._chains(incoming), self.work() + 10.0 * len(states) * len(incoming)
        uniforms = random.random((len(states), len(self.scope))) if random else np.empty((1, 0))
        run = for_width(recursions.choose, self._width, 2 * steps)
        bounds = parallel.balanced(self._ends, parallel.threads_for(steps))
        parallel.share(
            lambda at: run(chains, bounds[at], bounds[at + 1], uniforms, states, self._scratch()),
            len(bounds) - 1,
            steps,
        )


def along_chains(group: TotalFactors, flat: Flat, owners: Array, budget: Budget) -> list[SpecialGroup]:
    """Return the counts, with `ChainCounts` for those that can be. `owners` has each variable's special factors."""
    degree = np.bincount(flat.scope, minlength=len(flat.sizes))[group.scope]
    if group.heads:  # it comes last, so it cannot be on a chain
        degree[group.scope_at[1:] - 1] *= 3
    linked = np.isin(np.maximum.reduceat(degree, group.scope_at[:-1]), (1, 2))
    if not linked.any():
        return [group]
    walk = _Walk(flat, adjacency(flat), owners, *np.full((3, len(flat.sizes)), -1))
    lengths = np.zeros(group.count, np.int64)
    _follow_chains.sized(10 * len(flat.scope))(walk, group.scope_at, group.scope, np.flatnonzero(linked), lengths)
    if not len(chosen := np.flatnonzero(lengths)):
        return [group]
    counts, scope = group.take(chosen), walk.scope[: lengths.sum()].astype(np.int32)
    plan = plan_of(counts, offsets(lengths[chosen]), scope, flat.sizes[scope], walk.place[counts.scope])
    if plan.steps.max() > _MOST_STEPS or not budget.allows(16.0 * parallel.thread_count() * plan.entries.max()):
        return [group]
    edges, tables = plan.totals[:3], plan.totals.tables
    chained = ChainCounts(group.name, group.site, *edges, plan, tables, learned=group.learned, source=group.source)
    return [chained] if lengths.all() else [chained, group.take(np.flatnonzero(lengths == 0))]


class _Walk(NamedTuple):
    flat: Flat
    links: Adjacency
    owners: Array
    factor: Array  # [variables]: the count that was last seen to have each
    place: Array  # [variables], in `scope`, or -1
    scope: Array  # the chains of the counts so far


@helper
def _onward(w: _Walk, factor: int, variable: int, came_from: int) -> int:
    """Return a neighbour but the one that the walk came from, the lowest; -1 if none; and -2 if this is no chain."""
    first, stop, lowest = w.links.edge_at[variable], w.links.edge_at[variable + 1], -1
    if stop - first > 2 or w.owners[variable] > (w.factor[variable] == factor):
        return -2
    met = -1
    for at in range(first, stop):
        table = w.links.factor[w.links.edges[at]]
        start = w.flat.scope_at[table]
        other = np.int64(w.flat.scope[start]) + w.flat.scope[start + 1] - variable
        if w.flat.scope_at[table + 1] - start > 2 or other == met:
            return -2
        met = other
        if other != came_from and (lowest < 0 or other < lowest):
            lowest = other
    return lowest


@helper
def _add_chain(w: _Walk, factor: int, member: int, filled: int) -> int:
    """Append the chain that has this variable to the scope, and return its new length, or -1 if there is no chain."""
    variable: Any = np.int64(member)
    for appending in range(2):  # to one end, and from there to the other
        onward, variable = variable, -1
        while onward >= 0:
            variable, onward = onward, _onward(w, factor, onward, variable)
            if onward == -2 or (onward == member and not appending):
                return -1
            if appending:
                w.scope[filled], w.place[variable], filled = variable, filled, filled + 1
    return filled


@kernel
def _follow_chains(w: _Walk, scope_at: Array, scope: Array, factors: Array, lengths: Array) -> None:
    """Fill in the length of each of these factors' widened scopes, or leave 0 if it is not on chains alone."""
    done = 0
    for factor in factors:
        filled = done
        for edge in range(scope_at[factor], scope_at[factor + 1]):
            w.factor[scope[edge]], w.place[scope[edge]] = factor, -1
        for edge in range(scope_at[factor], scope_at[factor + 1]):
            if filled >= 0 and w.place[scope[edge]] < 0:
                filled = _add_chain(w, factor, int(scope[edge]), filled)
        if filled >= 0:
            lengths[factor], done = filled - done, filled
