"""Lets a recursion along a sequence take in further tables, such as one that skips steps.

The *context* of a step is the joint state of the earlier variables that such a table has yet to read. The recursion
runs once for each context, so a table costs time only on the steps that it spans. A variable outside the sequence is
chosen before the first step, if all its tables are on that sequence.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, offsets, ragged_arange, ranges
from pgmlang.graph.flat import Flat, some_factors
from pgmlang.graph.special import Contexts, SpecialGroup
from pgmlang.graph.structure import Scores
from pgmlang.kernels.graphs.strides import strides

MOST_CONTEXTS = 128  # of a step, on average. With more, the junction tree is about as quick
_MOST_BITS = 16  # of any one context
BYTES_PER_ARC = 200.0


class _Spans(NamedTuple):
    """Where the tables on a group's sequences are read. Steps are the group's edges."""

    step: Array  # [variables]: its own; or for one outside, the first of its sequence
    outside: Array  # variable numbers
    closing: Array  # [tables]: the step of each one's last variable
    carried: Array  # the variables that are in some context
    first: Array  # and the steps in whose contexts each is, from this one
    stop: Array


def _spans(group: SpecialGroup, tables: Flat, sequence: Array) -> _Spans:
    """`sequence` is that of each table."""
    step, arities = np.full(len(tables.sizes), -1), np.diff(tables.scope_at)
    step[group.scope] = np.arange(len(group.scope))
    is_outside, last = np.zeros(len(step), bool), np.full(len(step), -1)
    is_outside[tables.scope] = step[tables.scope] < 0
    step[tables.scope] = np.maximum(step[tables.scope], np.repeat(group.scope_at[sequence], arities))
    closing = np.maximum.reduceat(step[tables.scope], tables.scope_at[:-1])
    np.maximum.at(last, tables.scope, np.repeat(closing, arities))
    carried = np.flatnonzero((last >= 0) & (is_outside | (last > step)))
    return _Spans(step, np.flatnonzero(is_outside), closing, carried, (step + ~is_outside)[carried], last[carried] + 1)


def _counts(spans: _Spans, sizes: Array, steps: int) -> Array:
    """Return how many contexts each step has, or ∞ if they are too many."""
    bits = np.log2(sizes[spans.carried])
    changes = np.bincount(spans.first, bits, steps + 1) - np.bincount(spans.stop, bits, steps + 1)
    totals = changes.cumsum()[:-1]
    return np.exp2(np.where(totals <= _MOST_BITS, totals, np.inf)).round()


def sequences_of(flat: Flat, groups: Sequence[SpecialGroup], tables: Array, budget: Budget) -> list[Array]:
    """Return, for each group, which of its sequences can take in each of these `tables`, or -1.

    A sequence takes all the tables on its variables or none, and those on a variable outside it too.
    """
    found, flat = [np.full(len(tables), -1) for _ in groups], some_factors(flat, tables)
    special = np.bincount(np.concatenate([group.scope for group in groups]), minlength=len(flat.sizes)) > 0
    for group, result in zip(groups, found, strict=True):
        if not (group.takes_links and len(tables)):
            continue
        owner, arities = np.full(len(flat.sizes), -1), np.diff(flat.scope_at)
        owner[group.scope] = group.factor_of_edge
        sequence = np.maximum.reduceat(owner[flat.scope], flat.scope_at[:-1])
        of_edge, inside = np.repeat(sequence, arities), owner >= 0
        claimed = np.full(len(owner), -1)
        np.maximum.at(claimed, flat.scope, of_edge)
        disputed = special & ~inside
        disputed[flat.scope[of_edge != np.where(inside, owner, claimed)[flat.scope]]] = True
        refused = np.zeros(group.count + 1, bool)  # the last entry is that of -1
        refused[-1] = refused[of_edge[disputed[flat.scope]]] = refused[owner[disputed]] = True
        if not len(chosen := np.flatnonzero(~refused[sequence])):
            continue
        spans = _spans(group, some_factors(flat, chosen), sequence[chosen])
        nodes = np.add.reduceat(_counts(spans, flat.sizes, len(group.scope)), group.scope_at[:-1])
        refused[:-1] |= nodes > MOST_CONTEXTS * group.arities
        if budget.allows(BYTES_PER_ARC * float(nodes[~refused[:-1]].sum()) * float(group.sizes[0])):
            result[:] = np.where(refused[sequence], -1, sequence)
    return found


class Detours:
    """The contexts of a group's sequences, given the `tables` that they take in and the `sequence` of each.

    An *arc* is a state of one step's variable in one context.
    """

    def __init__(self, group: SpecialGroup, flat: Flat, tables: Array, sequence: Array) -> None:
        flat, states = some_factors(flat, tables), int(group.sizes[0])
        sizes, spans = flat.sizes, _spans(group, flat, sequence)
        node_at = offsets(_counts(spans, sizes, len(group.scope)).astype(np.int64))
        # A context is a number with a digit for each variable in it. These are the places of all the digits, by step.
        carried, later = ragged_arange(spans.stop - spans.first)
        keys = np.sort((spans.first[carried] + later) * len(sizes) + spans.carried[carried])
        steps, variables = np.divmod(keys, len(sizes))
        bits = np.append(0.0, np.log2(sizes[variables]).cumsum())
        units = np.exp2(bits[:-1] - bits[np.searchsorted(steps, steps)]).round().astype(np.int64)

        def unit(step: Array, variable: Array) -> Array:
            return np.asarray(np.append(units, 1)[np.searchsorted(keys, step * len(sizes) + variable)])

        def read(step: Array, variable: Array) -> tuple[Array, Array, Array]:
            """Return for every arc of each step: which pair it belongs to, its place in the step, and the state."""
            pair, arc = ragged_arange(np.diff(node_at)[step] * states)
            earlier = arc // states // unit(step, variable)[pair] % sizes[variable][pair]
            return pair, arc, np.where((group.scope[step] == variable)[pair], arc % states, earlier)

        after = np.repeat(node_at[1:], np.diff(node_at) * states)
        continued = np.flatnonzero(steps != group.scope_at[group.factor_of_edge[steps]])
        pair, arc, state = read(before := steps[continued] - 1, variables[continued])
        np.add.at(after, node_at[before][pair] * states + arc, state * units[continued][pair])

        # Each table's entry on each arc of its closing step; and then the unary scores of the variables outside.
        arcs_of_table = np.diff(node_at)[spans.closing] * states
        table_of_edge, self._weights = ragged_arange(np.diff(flat.scope_at))[0], np.repeat(flat.weight, arcs_of_table)
        self._arcs = ranges(node_at[spans.closing] * states, arcs_of_table)
        self._entries = np.repeat(flat.table_at, arcs_of_table)
        edge, arc, state = read(spans.closing[table_of_edge], flat.scope)
        np.add.at(self._entries, offsets(arcs_of_table)[table_of_edge[edge]] + arc, state * strides(flat)[edge])
        pair, arc, state = read(starts := spans.step[spans.outside], spans.outside)
        self._first_arcs = node_at[starts][pair] * states + arc
        self._places = flat.state_at[spans.outside][pair] + state
        self.outside, self.states_outside = spans.outside, ranges(flat.state_at[spans.outside], sizes[spans.outside])
        chosen_first = group.factor_of_edge[starts], unit(starts, spans.outside), sizes[spans.outside]
        self._contexts = Contexts(node_at, after, np.empty(0), spans.outside, *chosen_first)

    def contexts(self, scores: Scores) -> Contexts:
        """Return the contexts with the score of each arc."""
        count, own = len(self._contexts.after), scores.unary[self._places]
        arcs = np.bincount(self._arcs, self._weights * scores.tables[self._entries], count)
        return self._contexts._replace(scores=arcs + np.bincount(self._first_arcs, own, count))

    def add_marginals(self, arcs: Array, marginals: Scores) -> None:
        """Given those of the arcs, write the marginals of the variables outside, and add those of the tables."""
        marginals.unary[self.states_outside] = 0.0
        np.add.at(marginals.unary, self._places, arcs[self._first_arcs])
        if len(marginals.tables):
            np.add.at(marginals.tables, self._entries, self._weights * arcs[self._arcs])
