"""Normalises each factor separately, after adding a vector of log-scores for each of its variables."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.base import limits
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.flat import Flat
from pgmlang.kernels import twinned
from pgmlang.kernels.graphs.accumulators import Totals, new_totals, place, summed
from pgmlang.kernels.graphs.softmax import Exponentials, exp_of_negative, exponentials
from pgmlang.kernels.graphs.tables import advance, entry_count, entry_counts
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.simd.rows import add_row, dot_rows, for_width, known

_SMALLEST = 1e-200  # a sum of products below this may have lost terms that matter


class _Job(NamedTuple):
    flat: Flat
    shares: Array
    edge_at: Array
    added: Array
    plain_added: Array
    added_peaks: Array  # [edges]
    plain_tables: Array
    table_peaks: Array  # [factors]
    marginals: Array  # laid out as `added`
    outer: Totals  # of factors done in products, before they are multiplied by their tables
    direct: Totals  # of factors done in logs


class Local:
    """Local beliefs: factor c has b ∝ exp((table + Σ added) / ρ) and the value ρ·log Σ exp(…), for ρ = `shares[c]`."""

    def __init__(self, flat: Flat, shares: Array) -> None:
        self._flat, self._shares = flat, shares
        self.edge_at = offsets(flat.sizes[flat.scope])  # [edges + 1], into the added scores
        self._work = offsets(entry_counts(flat))
        self._largest = int(np.diff(self._work).max(initial=0))
        sizes = np.unique(flat.sizes[flat.scope])
        self._width = int(sizes[0]) if len(sizes) == 1 else 0

    @twinned("local.expectations")
    def expectations(
        self, tables: Array, plain: Exponentials, table_peaks: Array, shared: int, added: Array
    ) -> tuple[float, Array, Array]:
        """Return the sum of the values, each belief's marginal on each variable, and the beliefs, as the tables lie."""
        exp_added, steps = exponentials(added, self.edge_at), 4.0 * float(self._work[-1])
        (outer, tasks), (direct, _) = new_totals(len(tables), shared, steps), new_totals(len(tables), shared, steps)
        flat, marginals = self._flat._replace(tables=tables), np.zeros(len(added))
        job = _Job(
            flat,
            self._shares,
            self.edge_at,
            added,
            exp_added.values,
            exp_added.peaks,
            plain.values,
            table_peaks,
            marginals,
            outer,
            direct,
        )
        run, bounds = for_width(_normalise_factors, self._width, steps), parallel.balanced(self._work, tasks)
        partial_sums = parallel.share(
            lambda task: run(job, np.empty(self._largest), np.zeros(limits.ARITY, np.int64), task, bounds),
            tasks,
            steps / 2,
        )
        beliefs = summed(outer)
        beliefs *= plain.values
        if any(in_logs for _, in_logs in partial_sums):
            beliefs += summed(direct)
        return sum(value for value, _ in partial_sums), marginals, beliefs


@helper
def _in_products(job: _Job, factor: int, task: int) -> float:
    """Normalise a pairwise factor by products, and return its sum. If that underflows, nothing is stored."""
    edge, table_at = job.flat.scope_at[factor], job.flat.table_at[factor]
    weights, marginals = job.plain_added, job.marginals
    first, second = job.edge_at[edge], job.edge_at[edge + 1]
    rows, columns, total = known(second - first), known(job.edge_at[edge + 2] - second), 0.0
    for row in range(rows):
        at = np.uint64(first + row)
        marginals[at] = weights[at] * dot_rows(job.plain_tables, table_at + row * columns, weights, second, columns)
        total += marginals[at]
    inverse, into = 1 / total if total > _SMALLEST else 0.0, place(job.outer, table_at, task)
    for row in range(rows):
        at = np.uint64(first + row)
        marginals[at] *= inverse
        add_row(marginals, second, job.plain_tables, table_at + row * columns, weights[at] * inverse, columns)
        add_row(job.outer.entries, into + row * columns, weights, second, weights[at] * inverse, columns)
    for column in range(columns):
        marginals[np.uint64(second + column)] *= weights[np.uint64(second + column)]
    return total


@helper
def _in_logs(job: _Job, factor: int, task: int, belief: Array, states: Array) -> float:
    """Normalise any factor in the log domain, and return its value."""
    flat, share = job.flat, job.shares[factor]
    first, last, table_at = flat.scope_at[factor], flat.scope_at[factor + 1] - 1, flat.table_at[factor]
    entries, size = entry_count(flat, factor), known(flat.sizes[flat.scope[last]])
    last_at, peak = job.edge_at[last], -np.inf
    for row in range(0, entries, size):
        common = 0.0
        for edge in range(first, last):
            common += job.added[job.edge_at[edge] + states[edge - first]]
        for state in range(size):
            score = flat.tables[np.uint64(table_at + row + state)] + common + job.added[np.uint64(last_at + state)]
            belief[np.uint64(row + state)], peak = score, max(peak, score)
        advance(flat, first, last - first, states)
    if peak == -np.inf:
        return peak
    inverse, total = 1 / share, 0.0
    for entry in range(entries):
        belief[entry] = exp_of_negative((belief[entry] - peak) * inverse)
    for entry in range(entries):
        total += belief[entry]
    inverse, into = 1 / total, place(job.direct, table_at, task)
    for row in range(0, entries, size):
        add_row(job.direct.entries, into + row, belief, row, inverse, size)
        add_row(job.marginals, last_at, belief, row, inverse, size)
        mass = 0.0
        for state in range(size):
            mass += belief[np.uint64(row + state)]
        for edge in range(first, last):
            job.marginals[job.edge_at[edge] + states[edge - first]] += mass * inverse
        advance(flat, first, last - first, states)
    return peak + share * np.log(total)


@kernel
def _normalise_factors(job: _Job, belief: Array, states: Array, task: int, bounds: Array) -> tuple[float, bool]:
    value, in_logs = 0.0, False
    for factor in range(bounds[task], bounds[task + 1]):
        edge = job.flat.scope_at[factor]
        pair = job.flat.scope_at[factor + 1] == edge + 2 and job.shares[factor] == 1.0
        total = _in_products(job, factor, task) if pair else 0.0
        if total > _SMALLEST:
            value += np.log(total) + job.table_peaks[factor] + job.added_peaks[edge] + job.added_peaks[edge + 1]
        else:
            value, in_logs = value + _in_logs(job, factor, task, belief, states), True
    return value, in_logs
