"""Exact inference on forests of pairwise factors: forward-backward and Viterbi (Rabiner 1989; Pearl 1988).

The cost is O(K²) for each factor, with K states. Sum-product multiplies probabilities instead of adding logs. Where
that could underflow the kernel reports it, and the caller uses the junction tree, which works in logs.
"""

from __future__ import annotations

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels import twinned
from pgmlang.kernels.graphs.accumulators import Totals, new_totals, place, summed
from pgmlang.kernels.graphs.adjacency import Adjacency, adjacency, breadth_first
from pgmlang.kernels.graphs.softmax import Exponentials, exponentials
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.simd.rows import (
    WIDEST,
    WIDTH,
    add_row,
    divide_into_row,
    dot_rows,
    for_width,
    known,
    mix_rows,
    multiply_row,
)

_SMALLEST = 1e-100  # of a belief, a unary or a table: a product of three is still a full float64
_SPREAD = -np.log(_SMALLEST)
_HARMLESS = 300.0  # if a variable's tables span fewer nats, a state that underflows is negligible anyway
_DRIFT = 1e6  # a belief is normalised again once its sum is this far from 1
_NOT_ZERO = 1e-300  # added to a divisor; it is below the rounding error of any message that is not 0


class _Trees(NamedTuple):
    """Each tree's variables in breadth-first order. A *node* is a position in that order."""

    tree_at: Array  # [trees + 1], into the nodes
    state_at: Array  # [nodes]
    size: Array
    parent: Array  # a node; -1 for a root
    table_at: Array  # of the factor that joins it to its parent
    parent_first: Array  # whether the parent has that table's first axis


class Forest:
    """Sum-product and max-sum on a graph whose factors have two variables each and form no cycle.

    A tree's root is its first variable among `roots`, or else among all.
    """

    def __init__(self, flat: Flat, roots: Array | None = None) -> None:
        links, count = adjacency(flat), len(flat.sizes)
        self._order = breadth_first(
            flat, links, np.arange(count) if roots is None else np.append(roots, np.arange(count))
        )
        trees = _Trees._make([np.empty(count + 1, np.int64), *np.empty((4, count), np.int64), np.empty(count, bool)])
        arrange, sizes = _arrange.sized(10 * count), flat.sizes
        found, self._degree, entries = arrange(flat, links, self._order, np.full(count, -1, np.int32), trees)
        self._trees = trees._replace(tree_at=(tree_at := trees.tree_at[: found + 1].copy()))
        self._widest = int(sizes.max(initial=1))
        self._width = self._widest if (sizes == self._widest).all() else 0
        self._room = (int(np.diff(tree_at).max(initial=0)) + 2) * self._widest + min(self._width, WIDEST) ** 2 + 1
        self._steps = 3.0 * entries + 8.0 * float(flat.state_at[-1])

    @twinned("forest.expectations")
    def expectations(
        self, unary: Array, state_at: Array, plain: Exponentials, shared: int, log_z_terms: Array | None = None
    ) -> tuple[float, Array, Array] | None:
        """Return log Z less the tables' maxima, the variables' marginals and the factors' marginals.

        Returns None if products of probabilities could underflow. To `log_z_terms`, [variables], it adds numbers that
        sum to the same log Z tree by tree.
        """
        return self.sums(unary, state_at, plain, shared, log_z_terms, downward=True)

    def sums(
        self,
        unary: Array,
        state_at: Array,
        plain: Exponentials,
        shared: int,
        log_z_terms: Array | None,
        downward: bool,
        shares: Array | None = None,
    ) -> tuple[float, Array, Array] | None:
        """As `expectations`, on the host. Unless `downward`, only log Z and the roots' marginals are right.

        The marginals of each tree are multiplied by its root's entry in `shares`, [variables].
        """
        exp_unary = exponentials(unary, state_at)
        may_underflow = plain.zeros or plain.spread * self._degree > _HARMLESS
        if may_underflow and max(exp_unary.spread, plain.spread) > _SPREAD:
            return None
        totals, tasks = new_totals(len(plain.values), shared, self._steps)
        run, bounds = for_width(_sum_product, self._width, self._steps), parallel.balanced(self._trees.tree_at, tasks)

        by_tree = np.ones(len(self.roots)) if shares is None else shares[self.roots]

        def work(task: int) -> float:
            arrays = exp_unary.values, plain.values, totals, by_tree, np.empty(self._room)
            return run(self._trees, *arrays, self._widest, may_underflow, downward, task, bounds)

        log_z = sum(parallel.share(work, tasks, self._steps / 2)) + float(exp_unary.peaks.sum())
        if np.isnan(log_z):
            return None
        if log_z_terms is not None:
            log_z_terms += exp_unary.peaks
            log_z_terms[self.roots] += by_tree
        tables = summed(totals)
        tables *= plain.values
        return log_z, exp_unary.values, tables

    @twinned("forest.best")
    def best(self, unary: Array, tables: Array) -> tuple[Array, Array]:
        """Return each variable's MAP state, and whether its tree has any assignment of positive probability."""
        return self.maxima(unary.copy(), tables)

    def maxima(self, scores: Array, tables: Array) -> tuple[Array, Array]:
        """As `best`, on the host. It adds to each of the unary `scores` the best score of all that is below it."""
        count, bounds = len(self._order), self._bounds_by_thread
        states, possible = np.empty(count, np.int64), np.empty(count, bool)
        run = for_width(_max_sum, self._width, self._steps)
        work = partial(run, self._trees, self._order, scores, tables, states, possible, bounds)
        if len(bounds) == 2:  # for one sentence, asking how many threads there are would take as long as the work
            work(0)
        else:
            parallel.share(work, len(bounds) - 1, self._steps)
        return states, possible

    @cached_property
    def roots(self) -> Array:
        return np.asarray(self._order[self._trees.tree_at[:-1]])

    @cached_property
    def _bounds_by_thread(self) -> Array:
        return parallel.balanced(self._trees.tree_at, parallel.threads_for(self._steps))


@kernel
def _arrange(flat: Flat, links: Adjacency, order: Array, node_of: Array, trees: _Trees) -> tuple[int, int, float]:
    """Fill in the trees, and return their number, the most factors at a variable and the entries of all tables."""
    roots, degree, entries = 0, 0, 0.0
    for node, variable in enumerate(order):
        node_of[variable], degree = node, max(degree, links.edge_at[variable + 1] - links.edge_at[variable])
        trees.state_at[node], trees.size[node] = flat.state_at[variable], flat.sizes[variable]
        trees.parent[node], trees.table_at[node], trees.parent_first[node] = -1, 0, False
        for at in range(links.edge_at[variable], links.edge_at[variable + 1]):
            edge = links.edges[at]
            if node_of[flat.scope[edge ^ 1]] >= 0:
                trees.parent[node], trees.table_at[node] = node_of[flat.scope[edge ^ 1]], flat.table_at[edge >> 1]
                trees.parent_first[node] = edge & 1 == 1
                entries += flat.sizes[variable] * flat.sizes[flat.scope[edge ^ 1]]
        if trees.parent[node] < 0:
            trees.tree_at[roots], roots = node, roots + 1
    trees.tree_at[roots] = len(order)
    return roots, degree, entries


@helper
def _table_times_vector(
    trees: _Trees, tables: Array, node: int, upward: bool, source: Array, start: int, scratch: Array, to: int
) -> None:
    """Set `scratch[to:]` to the node's table times `source[start:]`, summed over the node's states if `upward`, and
    otherwise over its parent's."""
    size, parent_size = known(trees.size[node]), known(trees.size[trees.parent[node]])
    length, width = (size, parent_size) if upward else (parent_size, size)
    at, by_rows = trees.table_at[node], trees.parent_first[node] == upward
    if not by_rows:
        mix_rows(scratch, to, tables, at, source, start, length, width)
    elif WIDTH:  # summing short rows is slow, so the transpose is kept for as long as the factors share the table
        kept = len(scratch) - 1 - WIDTH * WIDTH
        if scratch[-1] != at:
            scratch[-1] = at
            for row in range(WIDTH):
                for column in range(WIDTH):
                    scratch[np.uint64(kept + column * WIDTH + row)] = tables[np.uint64(at + row * WIDTH + column)]
        mix_rows(scratch, to, scratch, kept, source, start, length, width)
    else:
        for state in range(width):
            scratch[np.uint64(to + state)] = dot_rows(tables, at + state * length, source, start, length)


@kernel
def _sum_product(
    trees: _Trees,
    beliefs: Array,
    tables: Array,
    totals: Totals,
    by_tree: Array,
    scratch: Array,
    widest: int,
    may_underflow: bool,
    downward: bool,
    task: int,
    bounds: Array,
) -> float:
    """Turn `beliefs` from unary potentials into marginals, and return log Z, or NaN if it could underflow.

    The caller must multiply `totals` by the tables to get the factors' marginals. `by_tree` has what each tree's
    marginals add up to, and gets its log Z. `scratch` holds a row for temporary values, a row of ones, each node's
    message to its parent, and last a table's transpose and the place of that table.
    """
    total_log_z, ones, scratch[-1] = 0.0, widest, -1.0
    for state in range(widest):
        scratch[ones + state] = 1.0
    for tree in range(bounds[task], bounds[task + 1]):
        root, stop, log_z = trees.tree_at[tree], trees.tree_at[tree + 1], 0.0
        for node in range(stop - 1, root - 1, -1):
            parent = max(trees.parent[node], root)
            parent_at, parent_size = trees.state_at[parent], known(trees.size[parent])
            if node > root:
                message = (node - root + 1) * widest
                _table_times_vector(trees, tables, node, True, beliefs, trees.state_at[node], scratch, message)
                multiply_row(beliefs, parent_at, scratch, message, parent_size)
            total = dot_rows(beliefs, parent_at, scratch, ones, parent_size)
            if total == 0.0:
                return -np.inf
            if node == root or not 1 / _DRIFT < total < _DRIFT:  # seldom, so the next step need not wait for the sum
                log_z += np.log(total)
                for state in range(parent_size):
                    beliefs[np.uint64(parent_at + state)] *= 1 / total
            tiny = False
            for state in range(parent_size if may_underflow else 0):
                belief = beliefs[np.uint64(parent_at + state)]
                tiny |= (belief > 0.0) & (belief < _SMALLEST)
            if tiny:
                return np.nan
        for state in range(trees.size[root]):
            beliefs[trees.state_at[root] + state] *= by_tree[tree]
        by_tree[tree] = log_z
        total_log_z += log_z
        for node in range(root + 1, stop if downward else 0):
            parent, by_rows = trees.parent[node], trees.parent_first[node]
            node_at, parent_at, cavity = trees.state_at[node], trees.state_at[parent], (node - root + 1) * widest
            size, parent_size = known(trees.size[node]), known(trees.size[parent])
            into = place(totals, trees.table_at[node], task)
            # The parent's belief without this child's message. Where that message is 0, so is the belief.
            add_row(scratch, cavity, scratch, ones, _NOT_ZERO, parent_size)
            divide_into_row(scratch, cavity, beliefs, parent_at, parent_size)
            _table_times_vector(trees, tables, node, False, scratch, cavity, scratch, 0)
            for state in range(parent_size if by_rows else 0):
                add_row(totals.entries, into + state * size, beliefs, node_at, scratch[np.uint64(cavity + state)], size)
            for state in range(0 if by_rows else size):
                belief = beliefs[np.uint64(node_at + state)]
                add_row(totals.entries, into + state * parent_size, scratch, cavity, belief, parent_size)
            multiply_row(beliefs, node_at, scratch, 0, size)
    return total_log_z


@helper
def _best_given(trees: _Trees, scores: Array, tables: Array, node: int, parent_state: int) -> tuple[float, int]:
    """Return the node's best score and state, given its parent's state."""
    size, node_at = known(trees.size[node]), trees.state_at[node]
    row, step = (size, 1) if trees.parent_first[node] else (1, known(trees.size[trees.parent[node]]))
    best, chosen, start = -np.inf, 0, trees.table_at[node] + parent_state * row
    for state in range(size):
        score = scores[np.uint64(node_at + state)] + tables[np.uint64(start + state * step)]
        best, chosen = max(best, score), state if score > best else chosen
    return best, chosen


@kernel
def _max_sum(
    trees: _Trees,
    variable: Array,
    scores: Array,
    tables: Array,
    states: Array,
    possible: Array,
    bounds: Array,
    task: int,
) -> None:
    """Fill in `states` and `possible`, which are by variable. `variable` has that of each node."""
    for tree in range(bounds[task], bounds[task + 1]):
        root, stop = trees.tree_at[tree], trees.tree_at[tree + 1]
        for node in range(stop - 1, root, -1):
            parent_at = trees.state_at[trees.parent[node]]
            for state in range(known(trees.size[trees.parent[node]])):
                scores[np.uint64(parent_at + state)] += _best_given(trees, scores, tables, node, state)[0]
        best, root_at = 0, trees.state_at[root]
        for state in range(trees.size[root]):
            best = state if scores[root_at + state] > scores[root_at + best] else best
        states[variable[root]] = best
        for node in range(root + 1, stop):
            states[variable[node]] = _best_given(trees, scores, tables, node, states[variable[trees.parent[node]]])[1]
        for node in range(root, stop):
            possible[variable[node]] = scores[root_at + best] > -np.inf
