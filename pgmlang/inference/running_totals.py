"""Lets a recursion along a sequence take in a count of its variables. The running total is its context.

This does for counts what `contexts.Detours` does for tables.
"""

from __future__ import annotations

from itertools import product

import numpy as np

from pgmlang.base.limits import Budget
from pgmlang.factors.count.chains import plan_of
from pgmlang.factors.count.group import Counts
from pgmlang.graph.arrays import Array, offsets, ragged_arange
from pgmlang.graph.flat import Flat
from pgmlang.graph.special import Contexts, SpecialGroup
from pgmlang.graph.structure import Scores
from pgmlang.inference.contexts import BYTES_PER_ARC, MOST_CONTEXTS


def with_counts_taken_in(
    special: list[SpecialGroup], flat: Flat, unlinked: Array, budget: Budget
) -> tuple[list[SpecialGroup], dict[SpecialGroup, Counts]]:
    """Return the groups without the counts that sequences take in; and for each group of such sequences, its counts.

    `unlinked` marks the tables that are not links.
    """
    sequences, others = [g for g in special if g.takes_links], [g for g in special if not g.takes_links]
    if not (sequences and any(isinstance(group, Counts) for group in others)):
        return special, {}
    scopes = [flat.scope[np.repeat(unlinked, np.diff(flat.scope_at))], *(group.scope for group in special)]
    further, taken = np.bincount(np.concatenate(scopes), minlength=len(flat.sizes)) - 1, dict[SpecialGroup, Counts]()
    for one, other in product(range(len(sequences)), range(len(others))):
        group, counts = sequences[one], others[other]
        if isinstance(counts, Counts) and group.count and counts.count:
            sequence = _counted_sequences(group, counts, further, budget)
            if len(chosen := np.flatnonzero(sequence >= 0)):
                taken[group.take(sequence[chosen])] = counts.take(chosen)
                sequences[one] = group.take(np.delete(np.arange(group.count), sequence[chosen]))
                others[other] = counts.take(np.flatnonzero(sequence < 0))
    return [group for group in (*taken, *sequences, *others) if group.count], taken


def _counted_sequences(group: SpecialGroup, counts: Counts, others: Array, budget: Budget) -> Array:
    """Return for each count the sequence of the group that can take it in, or -1.

    `others` is the number of further factors at each variable, apart from the links. A sequence takes a count only if
    that is all that it has.
    """
    owner, starts = np.full(len(others), -1), counts.scope_at[:-1]
    owner[group.scope] = group.factor_of_edge
    sequence = np.minimum.reduceat(owner[counts.scope], starts)
    is_alone = np.append(np.add.reduceat(others[group.scope], group.scope_at[:-1]), -1)[sequence] == counts.arities
    width, arcs = counts.packed.width, np.diff(group.state_at[group.scope_at])[sequence]
    fits = is_alone & (sequence == np.maximum.reduceat(owner[counts.scope], starts)) & (width <= MOST_CONTEXTS)
    return np.where(
        fits & (not counts.heads and budget.allows(BYTES_PER_ARC * float(width @ (arcs * fits)))), sequence, -1
    )


class RunningTotals:
    """The contexts of a group's sequences, given a count for each, in their order."""

    outside = states_outside = np.empty(0, np.int64)  # as in `Detours`

    def __init__(self, group: SpecialGroup, counts: Counts) -> None:
        step = np.zeros(group.scope.max() + 1, np.int64)
        step[group.scope] = np.arange(len(group.scope))
        plan = plan_of(counts, group.scope_at, group.scope, group.sizes, step[counts.scope])
        edges, factors, totals = np.arange(len(group.scope)), group.factor_of_edge, plan.totals
        is_open = (edges > group.scope_at[factors]) & (edges <= plan.closing[factors])
        node_at = offsets(np.where(is_open, np.roll(plan.rows, 1), 1))
        edge, arc = ragged_arange(np.diff(node_at) * group.sizes)
        (total, state), factor = np.divmod(arc, group.sizes[edge]), factors[edge]
        total, width = total + totals.steps[group.state_at[edge] + state], totals.width[factor]
        total = np.where(totals.cyclic[factor], total % width, np.minimum(total, width - 1))
        self._counts, self._closing = counts, np.flatnonzero(edge == plan.closing[factor])
        self._entries = totals.tables[(totals.table_at[factor] + total)[self._closing]]  # if learned, their positions
        after = node_at[edge + 1] + np.where(edge < plan.closing[factor], total, 0)
        self._contexts = Contexts(node_at, after, np.empty(0), *[self.outside] * 4)

    def contexts(self, scores: Scores) -> Contexts:
        arcs = np.zeros(len(self._contexts.after))
        arcs[self._closing] = scores.special[self._entries] if self._counts.learned else self._entries
        return self._contexts._replace(scores=arcs)

    def add_marginals(self, arcs: Array, marginals: Scores) -> None:
        if self._counts.learned:
            np.add.at(marginals.special, self._entries, arcs[self._closing])
