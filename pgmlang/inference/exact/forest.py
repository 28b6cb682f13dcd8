"""Exact inference on forests of pairs by forward-backward and Viterbi, for one query or for a batch.

It is three to four times as fast as the junction tree, which needs no special shape and which also works in logs.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import joining, some_factors
from pgmlang.graph.structure import Scores, Structure
from pgmlang.inference.query import Marginals, Query
from pgmlang.kernels import on_device
from pgmlang.kernels.bp.forward_backward import Forest
from pgmlang.kernels.graphs.softmax import Exponentials, exponentials, row_totals_repeated
from pgmlang.kernels.graphs.spanning_forest import spanning

_FEWEST_VARIABLES = 50_000  # of a query; with fewer, the gain does not repay compiling more kernels
_UNDERFLOW = 750.0  # nats below the peak of its row, from which a score's exponential is 0
_EASED = 90.0  # and where it is put. A state with two such scores is still within the range of the forest's products
_NEGLIGIBLE = 1e-20


class PairForest:
    """The `factors` of a structure, which have two variables each and form no cycle. Its other factors are ignored."""

    def __init__(self, structure: Structure, factors: Array, roots: Array | None = None) -> None:
        self._structure, self._factors, flat = structure, factors, structure.skeleton
        self._trees = Forest(flat if len(factors) == len(flat.table_at) else some_factors(flat, factors), roots)

    @cached_property
    def _tables(self) -> Array:
        return self._structure.table_of[self._factors]

    def marginals(
        self,
        scores: Scores,
        plain: Exponentials | None = None,
        terms: Array | None = None,
        downward: bool = True,
        shares: Array | None = None,
    ) -> Scores | None:
        """Return all the marginals with log Z as their constant, or None if products could underflow.

        `plain` are the exponentials of the tables, if the caller has them. To `terms`, [variables], it adds numbers
        that sum to log Z tree by tree, without the constant of the scores. Unless `downward`, only the roots have
        marginals. Those of each tree are multiplied by its variables' `shares`.
        """
        structure = self._structure
        plain = plain or exponentials(scores.tables, structure.table_at)
        on_host = partial(self._trees.sums, downward=downward, shares=shares)
        run = self._trees.expectations if downward and shares is None else on_host
        if not (sums := run(scores.unary, structure.state_at, plain, structure.shared, terms)):
            return None
        (log_z, unary, tables), peaks = sums, plain.peaks[self._tables]
        if terms is not None:
            firsts = structure.skeleton.scope[structure.skeleton.scope_at[self._factors]]
            terms += np.bincount(firsts, np.asarray(peaks), len(terms))
        return Scores(unary, tables, np.zeros(len(scores.special)), scores.constant + (log_z + float(peaks.sum())))

    def with_penalties_eased(self, scores: Scores, terms: Array | None = None) -> Scores | None:
        """Return the marginals where some scores are far below the rest, such as -10,000 for "forbidden"; or None.

        Those are raised to where products are safe. If they are negligible even then, they were so before.
        """
        if on_device(scores):
            return None
        structure, eased, penalised = self._structure, [], []
        for values, row_at in ((scores.unary, structure.state_at), (scores.tables, structure.table_at)):
            peaks = row_totals_repeated(values, row_at, maximise=True)
            penalised.append(places := np.flatnonzero((values < peaks - _UNDERFLOW) & (values > -np.inf)))
            eased.append(values.copy())
            eased[-1][places] = peaks[places] - _EASED
        more_terms = None if terms is None else np.zeros(len(terms))
        marginals = self.marginals(scores._replace(unary=eased[0], tables=eased[1]), None, more_terms)
        if not marginals or marginals.unary[penalised[0]].sum() + marginals.tables[penalised[1]].sum() > _NEGLIGIBLE:
            return None
        marginals.unary[penalised[0]] = marginals.tables[penalised[1]] = 0.0
        if terms is not None:
            terms += more_terms
        return marginals

    def best(self, scores: Scores) -> tuple[Array, Array]:
        """Return each variable's best state, and whether its tree has any possible assignment."""
        return self._trees.best(scores.unary, scores.tables)

    def best_with_terms(self, scores: Scores) -> tuple[Array, Array]:
        """Return each variable's best state, and numbers [variables] that add up to the best score tree by tree."""
        states, roots = self._trees.maxima(below := scores.unary.copy(), scores.tables)[0], self._trees.roots
        terms = np.zeros(len(states))
        terms[roots] = below[self._structure.state_at[roots] + states[roots]]
        return states, terms

    def best_below(self, scores: Scores) -> Array:
        """Return for each state the best score of its variable and of all that is below that in its tree."""
        self._trees.maxima(below := scores.unary.copy(), scores.tables)
        return below


def is_forest(query: Query) -> bool:
    """Return whether the graph is a forest of pairs, and no joint marginal is asked for."""
    if query.joints or query.graph.special or any(group.arity != 2 for group in joining(query.graph)):
        return False
    count = len(query.flat.table_at)
    return count < max(len(query.flat.sizes), 1) and bool(spanning(query.flat, np.arange(count)).all())


def is_worthwhile(query: Query, most: float) -> bool:
    """Return whether forward-backward is affordable on this graph's trees, and repays its kernels."""
    if query.graph.variables.count < _FEWEST_VARIABLES or query.joints:
        return False
    flat = query.flat
    entries = sum(group.count * group.entries for group in joining(query.graph))
    tables = 40.0 * entries if (flat.weight != 1).any() else 24.0 * len(flat.tables)
    return 0 < entries <= most and query.budget.allows(tables + (16.0 * flat.sizes.max() + 100.0) * len(flat.sizes))


def without_weights(query: Query) -> Query:
    """Return the query with a table for each factor that has a weight, as forward-backward needs."""
    if (query.flat.weight == 1).all():
        return query
    groups = (g if g.weights is None else replace(g, tables=g.dense(), weights=None) for g in query.graph.groups)
    return replace(query, graph=replace(query.graph, groups=tuple(groups)))


def marginals(query: Query) -> Marginals | None:
    """Return those of a forest, or None if it needs a junction tree, which also says why evidence is impossible."""
    trees = PairForest(query.structure, np.arange(len(query.flat.table_at)))
    sums = trees.marginals(query.scores) or trees.with_penalties_eased(query.scores)
    return Marginals(sums.unary, sums.constant, [], method="exact") if sums and sums.constant > -np.inf else None
