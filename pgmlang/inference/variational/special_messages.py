"""Belief propagation with special factors. They are one more part, beside the kernels of the tables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, equal_rows, log_normalised, offsets, ranges, row_peaks
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.flat import Flat
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.special import SpecialGroup, Sweep, cavities, joined
from pgmlang.kernels.bp import decode
from pgmlang.kernels.bp.general import Border, message_floor
from pgmlang.kernels.bp.parts import JoinedMessages, Part
from pgmlang.kernels.bp.select import divided
from pgmlang.kernels.graphs.adjacency import Adjacency, adjacency, breadth_first
from pgmlang.kernels.runtime.jit import kernel

_FEW_REACHED = 0.05  # of the variables
_LARGEST_SCORE = 1e6  # that is assumed of a kind that states no range


def senders(special: Sequence[SpecialGroup]) -> list[SpecialGroup]:
    """Returns the groups that pass messages for these: the learned ones as they are, and then the others joined."""
    fixed = joined((group.for_messages() for group in special if not group.learned), across_lines=True)
    return [*(group for group in special if group.learned), *fixed]


def has_few_special(graph: FactorGraph) -> bool:
    """Returns whether the special factors reach so few variables that the tables decide nearly everything."""
    return sum(len(group.scope) for group in graph.special) <= _FEW_REACHED * len(graph.variables)


def send_nanoseconds(group: SpecialGroup, maximise: bool = False) -> float:
    """Returns the rough cost of sending all the messages of a group."""
    return 8 * (group.work() if maximise else group.work_of_sums()) + 5e4


class _Senders:
    """The special factors as one part of a run. They send one after another: in parallel, counts swing to and fro."""

    precision, imprecise = "double", False

    def __init__(self, flat: Flat, variables: Array, groups: Sequence[SpecialGroup], maximise: bool) -> None:
        self._groups, self._maximise, sizes = groups, maximise, flat.sizes[variables]
        self._unary, self._state_at = flat.unary[ranges(flat.state_at[variables], sizes)], offsets(sizes)
        state_at = np.zeros(len(flat.sizes), np.int64)
        state_at[variables] = self._state_at[:-1]
        self._places = [group.places(state_at) for group in groups]
        self.messages = [np.zeros(len(places)) for places in self._places]
        self._received = np.zeros(len(self._unary))
        self.nanoseconds = sum(send_nanoseconds(group, maximise) for group in groups) + 1e4
        bounds = np.nan_to_num([group.score_range() for group in groups], posinf=_LARGEST_SCORE, neginf=_LARGEST_SCORE)
        self._floor = message_floor(flat) - 2 * float(np.abs(bounds).sum())

    def _add_up(self) -> None:
        self._received[:] = 0.0
        for places, messages in zip(self._places, self.messages, strict=True):
            self._received += np.bincount(places, messages, len(self._unary))

    def _send(self, damping: float) -> float:
        """Sends every message once, and returns the largest change."""
        beliefs, change = self.log_beliefs(), 0.0
        for group, places, messages in zip(self._groups, self._places, self.messages, strict=True):
            change = max(
                change, group.send(Sweep(beliefs, places, messages, self._maximise, float(damping), self._floor))
            )
        self._add_up()
        return change

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        changes: list[float] = []
        while len(changes) < count and not (changes and changes[-1] < tol):
            changes.append(self._send(damping))
        return np.array(changes)

    def received(self, border: Border) -> Array:
        return self._received[border.places]

    def set_unary(self, border: Border, scores: Array) -> None:
        self._unary[border.places] = scores

    def edge_messages(self) -> Array:
        return np.concatenate([np.empty(0), *self.messages])

    def start_from(self, messages: Array) -> None:
        start = 0
        for sent in self.messages:
            sent[:], start = messages[start : start + len(sent)], start + len(sent)
        self._add_up()

    def log_messages(self) -> tuple[Array, Array]:
        return self.edge_messages(), offsets(np.concatenate([group.sizes for group in self._groups]))

    def log_beliefs(self) -> Array:
        return self._unary + self._received

    def marginals(self) -> tuple[Array, float]:
        beliefs, log_sums = log_normalised(self.log_beliefs(), self._state_at)
        log_z = float(log_sums.sum())
        for group, places, sent in zip(self._groups, self._places, self.messages, strict=True):
            log_z += group.messages(cavities(beliefs[places], sent), False)[1].sum()
        return np.exp(beliefs), log_z


class SpecialMessages(JoinedMessages):
    """The messages of special `groups`, which are `senders`, and of the tables of `flat`.

    Given the `tables` as groups, it runs them on the fastest kernels that `precision` allows; otherwise in float64.
    `unary` may be lowered before a sweep that is numbered 0.
    """

    def __init__(
        self,
        flat: Flat,
        links: Adjacency,
        groups: Sequence[SpecialGroup],
        maximise: bool,
        schedule: str,
        budget: Budget,
        shares: Array | None = None,
        tables: Sequence[FactorGroup] = (),
        precision: str = "auto",
    ) -> None:
        for group in groups:
            group.check(maximise, budget)
        schedule = "sequential" if schedule == "residual" else schedule  # its queue would not hear of these messages
        parts = divided(flat, links, list(tables), maximise, schedule, precision, budget, shares)
        touched = np.zeros(len(flat.sizes), bool)
        for group in groups:
            touched[group.scope] = True
        variables = np.flatnonzero(touched)
        self.groups, self.unary, self._senders = groups, flat.unary.copy(), _Senders(flat, variables, groups, maximise)
        disjoint = sum(len(group.scope) for group in groups) == len(variables)  # no factor then hears from another
        parts.insert(0, Part(self._senders, variables, np.empty(0, np.int64), settles_in=int(disjoint)))
        super().__init__(flat, parts, maximise, schedule, shares)

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        if first == 0 and (self.unary < self._flat.unary).any():
            self.replace_unary(self.unary.copy())
        return super().sweep(first, count, damping, tol)

    def edge_messages(self) -> Array:
        """Returns those of the special factors, and then those of the tables."""
        return np.concatenate([self._senders.edge_messages(), super().edge_messages()])

    def start_from(self, messages: Array) -> None:
        self._senders.start_from(messages)
        super().start_from(messages[sum(map(len, self._senders.messages)) :])

    def to_factors(self, beliefs: Array) -> list[Array]:
        """Returns for each group the messages that it gets from variables with these beliefs."""
        pairs = zip(self.groups, self._senders.messages, strict=True)
        return [cavities(beliefs[group.places(self._flat.state_at)], sent) for group, sent in pairs]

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
    """Returns the *nodes* in breadth-first order, and for each the number of special factors on the way to it.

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
