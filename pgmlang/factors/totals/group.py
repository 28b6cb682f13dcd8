"""Factors that see their variables only through a total, and perhaps one more variable, the *head*."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import TooLarge
from pgmlang.base.limits import Budget
from pgmlang.factors.totals import partial_sums
from pgmlang.factors.totals.partial_sums import Results, Scratch, Totals
from pgmlang.factors.totals.windows import FEWEST_TOTALS, LONGEST_STEP, Windows
from pgmlang.graph.arrays import Array, equal_rows, offsets, ragged_arange
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.special import Gradients, SpecialGroup, Sweep
from pgmlang.kernels.runtime import parallel

_MOST_STEPS = 1e10  # of one factor's messages: half a minute
_STEPS_PER_LEAF = 40.0  # of `windows`


@dataclass(frozen=True, eq=False)
class TotalFactors(SpecialGroup):
    """A factor scores `table[total of the steps, state of the head]`. The head ends its scope, and its steps are 0.

    Its messages pass through a tree of partial totals (Tarlow and others 2012), in about n·W steps for n variables and
    W totals; sums over many totals usually in n·log n.
    """

    layout: ClassVar[Mapping[str, str]] = {"steps": "state", "tables": "table_at"}
    steps: Array  # by edge state: what it adds to the total
    heads: int  # the number of states of the head; 0 if there is none, and the tables have one column
    table_at: Array  # [factors + 1], into `tables`
    tables: Array

    def scores_at(self, first: Array, totals: Array) -> Array:
        """The scores at these totals, in the columns of the tables that start at `first`."""
        raise NotImplementedError

    def _pack(self) -> Totals:
        raise NotImplementedError

    @cached_property
    def packed(self) -> Totals:
        return self._pack()

    def _totals(self, states: Array) -> tuple[Array, Array]:
        """The arguments of `scores_at` for each factor, from a state of each edge."""
        totals = np.add.reduceat(self.steps[self.state_at[:-1] + states], self.scope_at[:-1], axis=-1)
        return self.table_at[:-1] + (states[..., self.scope_at[1:] - 1] if self.heads else 0), totals

    def scores(self, states: Array) -> Array:
        return self.scores_at(*self._totals(states))

    def _changed_totals(self, states: Array) -> tuple[Array, Array]:
        """The arguments of `scores_at` for each edge state, if its edge alone changed."""
        (edge, state), taken = ragged_arange(self.sizes), self.steps[self.state_at[:-1] + states]
        factor, certain = self.factor_of_edge[edge], np.isinf(taken)  # ∞ cannot be subtracted again
        taken = np.where(certain, 0, taken)
        others = (np.add.reduceat(taken, self.scope_at[:-1])[self.factor_of_edge] - taken).clip(min=0)
        if certain.any():
            others[np.bincount(self.factor_of_edge, certain)[self.factor_of_edge] > certain] = np.inf
        head = self.scope_at[1:][factor] - 1
        column = np.where(edge == head, state, states[head]) if self.heads else 0
        return self.table_at[factor] + column, others[edge] + self.steps

    def conditional_scores(self, states: Array) -> Array:
        return self.scores_at(*self._changed_totals(states))

    # The tree of partial totals

    @cached_property
    def _costs(self) -> tuple[float, int]:
        return partial_sums.work(self.packed), partial_sums.scratch_entries(self.packed)

    def work(self) -> float:
        return self._costs[0]

    def work_of_sums(self) -> float:
        """Windows do for a concave table, unless the variables' scores are extreme."""
        totals = self.packed
        if self.learned or self.heads or totals.cyclic.any() or totals.steps.max(initial=0) > LONGEST_STEP:
            return self.work()
        with np.errstate(invalid="ignore"):
            bends = np.append(np.diff(totals.tables, 2), [0.0, 0.0])
        bends[totals.table_at[1:] - 1] = bends[totals.table_at[1:] - 2] = 0.0  # those span two tables
        in_windows = _STEPS_PER_LEAF * len(self.scope) + 4.0 * len(self.steps)
        return self.work() if (bends > 1e-9).any() else min(self.work(), in_windows)

    def check(self, maximise: bool, budget: Budget) -> None:
        widest = int(self.packed.width.argmax())
        if self.work() > _MOST_STEPS and self.take(np.array([widest])).work() > _MOST_STEPS:
            cause = f"'{self.name}' is a count with {self.packed.width[widest]:,} totals that all matter"
            raise TooLarge(cause, self.site.span, "round its weights to smaller whole numbers")
        budget.require(16.0 * self._costs[1] + 48.0 * len(self.steps), f"inference on '{self.name}'", self.site.span)

    def _scratch(self) -> Scratch:
        node_at, totals = np.zeros((2, 2 * self.arities.max(initial=0) + 1), np.int64)
        up, down = np.empty((2, self._costs[1]))
        return Scratch(node_at, totals, up, down, np.empty(self.packed.width.max(initial=0)))

    def _scratches(self, maximise: bool) -> tuple[Scratch, Windows | None]:
        """The second is None if no factor can use windows, which are then not compiled."""
        scratch, totals = self._scratch(), self.packed
        if maximise or self.heads or not ((totals.width >= FEWEST_TOTALS) & ~totals.cyclic).any():
            return scratch, None
        most = int(self.arities.max()) * (min(int(totals.steps.max()), LONGEST_STEP) + 1)
        if most > len(scratch.up):
            return scratch, None
        start, lowest, length = np.empty((3, len(scratch.node_at)), np.int64)
        table, hull = np.empty(most), np.empty(most, np.int64)
        return scratch, Windows(start, lowest, length, scratch.up, scratch.down, table, hull)

    def _solve(self, incoming: Array, maximise: bool, gradients: bool) -> Results:
        totals, steps = self.packed, 8 * self.work()
        by_tables, by_idle = (np.zeros(len(like) * gradients) for like in (totals.tables, incoming))
        results = Results(np.empty(len(incoming)), np.empty(self.count), by_tables, by_idle)
        run, bounds = partial_sums.solve.sized(steps), parallel.balanced(self.scope_at, parallel.parts_for(steps))

        def task(at: int) -> None:
            run(totals, bounds[at], bounds[at + 1], incoming, results, *self._scratches(maximise), maximise)

        parallel.share(task, len(bounds) - 1, steps)
        return results

    def messages(self, incoming: Array, maximise: bool) -> tuple[Array, Array]:
        return self._solve(incoming, maximise, False)[:2]

    def expectations(self, incoming: Array) -> tuple[Array, Array, Gradients]:
        results = self._solve(incoming, False, True)
        gradients = {"tables": results.by_tables, "steps": -results.by_idle}
        return self.beliefs(incoming, results.outgoing), results.log_z, gradients

    def send(self, sweep: Sweep) -> float:
        inputs, outputs = np.empty((2, len(self.steps)))
        run = partial_sums.send_in_turn.sized(8 * self.work())
        return run(self.packed, sweep, inputs, outputs, *self._scratches(sweep.maximise))

    def choose(self, incoming: Array, states: Array, factors: Array, random: np.random.Generator | None) -> None:
        uniforms = random.random((len(states), 2 * len(self.scope))) if random else np.empty((1, 0))
        run = partial_sums.choose_in_turn.sized(8 * self.work() * len(states))
        run(self.packed, factors, incoming, self._scratch(), uniforms, states, random is None)

    # Bounds and constraints

    def score_range(self) -> tuple[float, float]:
        lowest = np.minimum.reduceat(np.where(self.tables > -np.inf, self.tables, 0.0), self.table_at[:-1]).sum()
        idle = self.packed.idle
        return lowest + idle[idle > -np.inf].sum(), np.maximum.reduceat(self.tables, self.table_at[:-1]).sum()

    def constraints(self) -> Self:
        hard = np.flatnonzero(np.minimum.reduceat(self.tables, self.table_at[:-1]) == -np.inf)
        return replace(self, tables=np.where(self.tables > -np.inf, 0.0, -np.inf), learned=()).take(hard)

    # Tables

    @cached_property
    def _all_alike(self) -> bool:
        """Whether factors that have one shape also have one table."""
        if np.diff(self.table_at, 2).any():
            return False
        steps, tables = self.steps.reshape(self.count, -1), self.tables.reshape(self.count, -1)
        return bool((steps == steps[0]).all() and (tables == tables[0]).all())

    def table_count(self) -> int:
        return 1 if self._all_alike else self.count

    def tabulate(self, shape: tuple[int, ...]) -> Array:
        steps, grids = self.steps.reshape(self.count, -1)[: self.table_count()], np.indices(shape, sparse=True)
        first = self.table_at[: len(steps)].reshape(-1, *[1] * len(shape))
        totals = np.zeros(first.shape, steps.dtype)
        for start, states in zip(offsets(np.array(shape, int)), grids, strict=False):
            totals = totals + steps[:, start + states]
        return self.scores_at(first + (grids[-1] if self.heads else 0), totals)

    def decompose(self, first: int, maximise: bool, budget: Budget) -> tuple[list[FactorGroup], Array]:
        """A factor becomes a chain of running totals, unless its table is smaller than that."""
        if not self.is_exact(maximise):
            return super().decompose(first, maximise, budget)
        chain = np.minimum(self.packed.width**2.0 * np.diff(self.state_at[self.scope_at]), limits.TABLE_ENTRIES)
        small = (self.bits <= np.log2(chain)) & (not self.learned)
        tables = self.take(np.flatnonzero(small)).as_tables(budget, "here 'exact'")
        if small.all():
            return tables, np.empty(0, np.int64)
        chained = self.take(np.flatnonzero(~small)) if small.any() else self
        sizes = np.repeat(chained.packed.width, chained.arities + (not self.heads))
        return [*tables, *chained._links(first, budget), *chained._ends(first)], sizes

    # In a chain, the running total before an edge is the auxiliary variable with that edge's number, counted from
    # `first`. A factor with no head has one more, for the total after its last edge.

    def _total_before(self, edges: Array, factors: Array, first: int) -> Array:
        return first + edges + (0 if self.heads else factors)

    def _link_sets(self) -> list[Array]:
        """The edges that add to a total, in sets whose links have one shape."""
        edges = np.delete(np.arange(len(self.scope)), self.scope_at[1:] - 1 if self.heads else [])
        totals, factors = self.packed, self.factor_of_edge[edges]
        shapes = np.stack([totals.width[factors], totals.cyclic[factors], self.sizes[edges]], axis=1)
        return [edges[rows] for rows in equal_rows(shapes)]

    def _links(self, first: int, budget: Budget) -> Iterator[FactorGroup]:
        """For each edge, a table on the total before it, its variable, and the total after it."""
        totals = self.packed
        for edges in self._link_sets():
            factors = self.factor_of_edge[edges]
            width, states = totals.width[factors[0]], self.state_at[edges, None] + np.arange(self.sizes[edges[0]])
            if "steps" not in self.learned and (self.steps[states] == self.steps[states[0]]).all():
                states = states[:1] if (totals.steps[states] == totals.steps[states[0]]).all() else states
            budget.require(32.0 * states.size * width**2, f"a count with {width:,} totals, as tables,")
            old, new = np.arange(width)[:, None, None], np.arange(width)
            steps, fire, idle = (part[states][:, None, :, None] for part in (totals.steps, totals.fire, totals.idle))
            moved = (old + steps) % width if totals.cyclic[factors[0]] else np.minimum(old + steps, width - 1)
            tables = np.logaddexp(np.where(moved == new, fire, -np.inf), np.where(old == new, idle, -np.inf))
            before = self._total_before(edges, factors, first)
            yield FactorGroup("", np.stack([before, self.scope[edges], before + 1], axis=1).astype(np.int32), tables)

    def _end_sets(self) -> Iterator[tuple[Array, Array]]:
        """Sets of factors with one width, and the entries of their tables [factors, width * columns]."""
        for factors in equal_rows(self.packed.width[:, None]):
            starts = self.packed.table_at
            yield factors, starts[factors, None] + np.arange(starts[factors[0] + 1] - starts[factors[0]])

    def _ends(self, first: int) -> Iterator[FactorGroup]:
        """For each factor: its first total is 0, and its last total (with its head) has the factor's table."""
        for factors, entries in self._end_sets():
            width, last = self.packed.width[factors[0]], self.scope_at[factors + 1] - bool(self.heads)
            start = self._total_before(self.scope_at[factors], factors, first)
            yield FactorGroup("", start[:, None].astype(np.int32), np.where(np.arange(width), -np.inf, 0.0)[None])
            scopes = [self._total_before(last, factors, first), *([self.scope[last]] if self.heads else [])]
            tables = self.packed.tables[entries].reshape(len(factors), width, *[self.heads] * bool(self.heads))
            yield FactorGroup("", np.stack(scopes, axis=1).astype(np.int32), tables)

    def decomposed_expectations(self, marginals: Sequence[Array]) -> Gradients:
        by_tables = np.empty(len(self.tables))
        for (_, entries), ends in zip(self._end_sets(), marginals[len(self._link_sets()) + 1 :: 2], strict=True):
            by_tables[entries] = ends.reshape(entries.shape)
        return {"tables": by_tables}
