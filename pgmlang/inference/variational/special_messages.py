"""Belief propagation with special factors. The tables see their messages as part of the unary scores."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, equal_rows, log_normalised, offsets, row_peaks
from pgmlang.graph.flat import Flat
from pgmlang.graph.special import SpecialGroup, Sweep, cavities, joined
from pgmlang.kernels.bp import decode
from pgmlang.kernels.bp.general import GeneralMessages, message_floor
from pgmlang.kernels.graphs.adjacency import Adjacency, adjacency, breadth_first
from pgmlang.kernels.runtime.jit import kernel

_LARGEST_SCORE = 1e6  # that is assumed of a kind that states no range


def senders(special: Sequence[SpecialGroup]) -> list[SpecialGroup]:
    """The groups that pass messages for these: first the learned ones as they are, and then the others joined."""
    fixed = joined((group.for_messages() for group in special if not group.learned), across_lines=True)
    return [*(group for group in special if group.learned), *fixed]


class SpecialMessages:
    """`groups` are `senders`. They always send one after another, ahead of the tables.

    `unary` may be lowered between sweeps.
    """

    precision = "double"

    def __init__(
        self,
        flat: Flat,
        links: Adjacency,
        groups: Sequence[SpecialGroup],
        maximise: bool,
        schedule: str,
        budget: Budget,
        shares: Array | None = None,
    ) -> None:
        for group in groups:
            group.check(maximise, budget)
        budget.require(GeneralMessages.bytes_needed(flat), "belief propagation")
        self.groups, self.unary, self._with_messages = groups, flat.unary.copy(), flat.unary.copy()
        schedule = "sequential" if schedule == "residual" else schedule  # its queue would not hear of these messages
        self._tables = GeneralMessages(flat._replace(unary=self._with_messages), links, maximise, schedule, shares)
        self._flat, self._maximise = flat, maximise
        self.places = [group.places(flat.state_at) for group in groups]
        self.messages = [np.zeros(len(places)) for places in self.places]
        self.nanoseconds = self._tables.nanoseconds + sum(8 * group.work() + 5e4 for group in groups) + 5e4
        ranges = np.nan_to_num([group.score_range() for group in groups], posinf=_LARGEST_SCORE, neginf=_LARGEST_SCORE)
        self._floor = message_floor(flat) - 2 * float(np.abs(ranges).sum())

    def start_from(self, messages: Array) -> None:
        """`messages` are laid out as `edge_messages`."""
        *special, tables = np.split(messages, offsets(np.array(list(map(len, self.places)), int))[1:])
        self.messages = [part.copy() for part in special]
        self._tables.start_from(tables)
        self._pass_on()

    def edge_messages(self) -> Array:
        """Those of the special factors, and then those of the tables."""
        return np.concatenate([*self.messages, self._tables.edge_messages()])

    def _pass_on(self) -> None:
        self._with_messages[:] = self.unary
        for places, messages in zip(self.places, self.messages, strict=True):
            self._with_messages += np.bincount(places, messages, len(self.unary))

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        changes: list[float] = []
        while len(changes) < count and not (changes and changes[-1] < tol):
            beliefs, change = self.log_beliefs(), 0.0
            for group, places, messages in zip(self.groups, self.places, self.messages, strict=True):
                sweep = Sweep(beliefs, places, messages, self._maximise, float(damping), self._floor)
                change = max(change, group.send(sweep))
            self._pass_on()
            if len(self._flat.table_at):
                change = max(change, self._tables.sweep(first + len(changes), 1, damping, tol)[0])
            changes.append(change)
        return np.array(changes)

    def log_messages(self) -> tuple[Array, Array]:
        return self._tables.log_messages()

    def log_beliefs(self) -> Array:
        return self._tables.log_beliefs()

    def to_factors(self, beliefs: Array) -> list[Array]:
        """For each group, the messages that it gets from variables with these beliefs."""
        return [cavities(beliefs[places], sent) for places, sent in zip(self.places, self.messages, strict=True)]

    def marginals(self) -> tuple[Array, float]:
        marginals, log_z = self._tables.marginals()
        if log_z == -np.inf:
            return marginals, log_z
        incoming = self.to_factors(log_normalised(self.log_beliefs(), self._flat.state_at)[0])
        return marginals, log_z + sum(g.messages(m, False)[1].sum() for g, m in zip(self.groups, incoming, strict=True))

    def decode(self, links: Adjacency, states: Array) -> Array:
        """Completes an assignment, outwards from the variables that have a state and not -1.

        As in `decode.decode`, choices are made in breadth-first order, each given those before it. A special factor
        chooses for all its variables at once, as soon as it is reached. On a tree this is exact.
        """
        flat, beliefs, count = self._flat, self.log_beliefs(), len(states)
        decoding = decode.new_decoding(flat, links, beliefs, *self.log_messages())._replace(chosen=states)
        incoming = self.to_factors(beliefs - np.repeat(row_peaks(beliefs, flat.state_at), flat.sizes))
        order, depths = _outwards(flat, self.groups, np.argsort(states < 0, kind="stable"))
        first_node = count + offsets(np.array([group.count for group in self.groups], int))
        group_of = np.searchsorted(first_node, order, "right") - 1  # -1 for a variable
        for rows in equal_rows(np.stack([depths[order], group_of], axis=1)):
            nodes, at = order[rows], group_of[rows[0]]
            if at < 0:
                decode.choose_states.sized(decode.decoding_steps(decoding))(decoding, nodes[states[nodes] < 0])
            else:
                self.groups[at].choose(incoming[at], states[None], nodes - first_node[at], None)
        return states


def _outwards(flat: Flat, groups: Sequence[SpecialGroup], roots: Array) -> tuple[Array, Array]:
    """The *nodes* in breadth-first order, and for each node the number of special factors on the way to it.

    The nodes are the variables and, numbered after them, the special factors.
    """
    arities = np.concatenate([group.arities for group in groups])
    factors = len(flat.sizes) + np.repeat(np.arange(len(arities)), arities)
    pairs = np.stack([np.concatenate([group.scope for group in groups]), factors], axis=1)
    bipartite = flat._replace(
        sizes=np.append(flat.sizes, arities),
        scope_at=np.append(flat.scope_at, len(flat.scope) + 2 * np.arange(1, len(pairs) + 1)),
        scope=np.append(flat.scope, pairs).astype(np.int32),
    )
    links, depths = adjacency(bipartite), np.full(len(bipartite.sizes), -1)
    order = breadth_first(bipartite, links, roots)
    _count_crossings.sized(2 * len(bipartite.scope) + len(order))(bipartite, links, order, len(flat.sizes), depths)
    return order, depths


@kernel
def _count_crossings(flat: Flat, links: Adjacency, order: Array, variables: int, depths: Array) -> None:
    for node in order:
        depths[node] = max(depths[node], 0)
        for at in range(links.edge_at[node], links.edge_at[node + 1]):
            factor = links.factor[links.edges[at]]
            for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
                if depths[flat.scope[edge]] < 0:
                    depths[flat.scope[edge]] = depths[node] + (node >= variables)
