"""Belief propagation on a graph whose factors are divided among several kernels.

Each *part* runs on a graph of its own factors and their variables. At a variable that parts share, each sees the
messages of the others as part of the unary scores. So the fixed points are those of the whole graph, and an exchange
costs time only for the shared variables.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pgmlang.graph.arrays import Array, offsets, ranges
from pgmlang.graph.flat import Flat
from pgmlang.kernels.bp.general import Border, GeneralMessages, message_floor
from pgmlang.kernels.graphs.adjacency import adjacency
from pgmlang.kernels.graphs.subgraph import entries_of_rows, subgraph

EXCHANGE_NANOSECONDS = 1e5  # of Python, for each part
NANOSECONDS_PER_SHARED_STATE = 10.0
_LONGEST_ROUND = 8  # sweeps between exchanges; a power of two
_SHARE_OF_EXCHANGES = 0.05  # of the time, above which rounds are made longer
_SLOW_DECAY = 0.8  # of the change, in one sweep
_ROUNDING = 1e-4  # a change that float32 alone can keep up


class Messages(Protocol):
    """All the messages of one run. A change is measured in the log of a message."""

    precision: str
    nanoseconds: float  # a rough cost of one sweep

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        """Runs `count` sweeps after the `first` done, or fewer if one changes less than `tol`. Returns each change."""

    def log_messages(self) -> tuple[Array, Array]:
        """Returns the messages to the variables, and where that of each edge starts."""

    def log_beliefs(self) -> Array:
        """Returns the beliefs, laid out as `Flat.unary` and not normalised."""

    def marginals(self) -> tuple[Array, float]:
        """Returns the marginals, laid out as `Flat.unary`, and the Bethe log Z: −∞ if a variable has no state left."""


class CpuMessages(Messages, Protocol):
    """Messages that can be saved and restored, so that a run can start where a similar one ended."""

    def edge_messages(self) -> Array:
        """Returns a copy of the float64 log-messages to the variables, edge after edge in the order of `Flat.scope`."""

    def start_from(self, messages: Array) -> None:
        """Replaces the messages by these, laid out as `edge_messages`, each up to a constant. Sweep 0 comes next."""


class PartMessages(CpuMessages, Protocol):
    """The messages of a kernel that can work beside others."""

    @property
    def imprecise(self) -> bool:
        """Whether float32 has turned out too coarse."""

    def received(self, border: Border) -> Array:
        """Returns the sum of this kernel's log-messages to each state of the border."""

    def set_unary(self, border: Border, scores: Array) -> None:
        """Replaces the unary scores of the border's states, also in the kernel's `Flat`."""


@dataclass
class Part:
    """A kernel, and the variables and factors of the whole graph that it has, both in ascending order."""

    kernel: PartMessages
    variables: Array
    factors: Array
    settles_in: int = 0  # undamped sweeps, if that is known. So many longer steps then stand for all those of a round


def float64_part(
    flat: Flat, variables: Array, factors: Array, maximise: bool, schedule: str, shares: Array | None = None
) -> Part:
    """Returns a part that runs these factors on the general kernel. `shares` are those of the whole graph."""
    shares = None if shares is None else shares[factors]
    graph = subgraph(flat, variables, factors, with_tables=True)
    floor = message_floor(flat) if len(factors) else 0.0
    return Part(GeneralMessages(graph, adjacency(graph), maximise, schedule, shares, floor=floor), variables, factors)


class JoinedMessages:
    """The messages of all the parts. Every variable must be in a part, and every table in exactly one.

    The parts take turns in their order. Beside float32 kernels, whose sweep can take less time than an exchange, a turn
    is a *round* of a few sweeps; so the costliest part should come last.
    """

    def __init__(
        self, flat: Flat, parts: Sequence[Part], maximise: bool, schedule: str, shares: Array | None = None
    ) -> None:
        self._flat, self._parts, self._settings = flat, parts, (maximise, schedule, shares)
        self._active = [number for number, part in enumerate(parts) if part.kernel.nanoseconds]
        self.precision = "single" if any(part.kernel.precision == "single" for part in parts) else "double"
        owners = np.bincount(np.concatenate([part.variables for part in parts]), minlength=len(flat.sizes))
        shared = np.flatnonzero(owners > 1)
        work = sum(part.kernel.nanoseconds for part in parts if not part.settles_in)
        exchange = sum(EXCHANGE_NANOSECONDS + part.kernel.nanoseconds * part.settles_in for part in parts)
        exchange += NANOSECONDS_PER_SHARED_STATE * float(flat.sizes[shared].sum())
        self._round = 1
        while (
            self.precision == "single"
            and self._round < _LONGEST_ROUND
            and exchange > _SHARE_OF_EXCHANGES * work * self._round
        ):
            self._round *= 2
        self.nanoseconds = work + exchange / self._round
        self._change = 0.0  # the largest so far in this round
        self._earlier_change = np.inf  # of the parts before the last, in this round
        self._last_change = np.inf  # of the last part, in the last sweep

        self._surplus, self._shared_at = owners[shared] - 1, offsets(flat.sizes[shared])
        self._shared_places = ranges(flat.state_at[shared], flat.sizes[shared])
        self._borders, self._columns = [], []
        for part in parts:
            local, sizes = np.flatnonzero(owners[part.variables] > 1), flat.sizes[part.variables]
            self._borders.append(Border(local, ranges(offsets(sizes)[local], sizes[local])))
            self._columns.append(ranges(self._shared_at[np.searchsorted(shared, part.variables[local])], sizes[local]))
        # For each shared state: what each part sends it, and last its unary score
        self._scores = np.zeros((len(parts) + 1, len(self._shared_places)))
        self._scores[-1] = flat.unary[self._shared_places]
        self._others = ~np.eye(len(parts), len(parts) + 1, dtype=bool)[:, :, None]
        self._publish_all()

    def _publish(self, number: int) -> None:
        """Notes what a part sends to the shared variables."""
        if len(self._columns[number]):
            self._scores[number, self._columns[number]] = self._parts[number].kernel.received(self._borders[number])

    def _publish_all(self) -> None:
        for number in range(len(self._parts)):
            self._publish(number)

    def _inform(self, number: int) -> None:
        """Tells a part what the others send to its variables."""
        if len(self._columns[number]):
            scores = self._scores.sum(axis=0, where=self._others[number])[self._columns[number]]
            self._parts[number].kernel.set_unary(self._borders[number], scores)

    def _run(self, number: int, first: int, count: int, damping: float, tol: float) -> Array:
        """Sweeps a part. If float32 turns out too coarse for it, it goes on in float64 from then on."""
        part = self._parts[number]
        changes = part.kernel.sweep(first, count, damping, tol)
        if part.kernel.imprecise:
            kernel = float64_part(self._flat, part.variables, part.factors, *self._settings).kernel
            kernel.start_from(part.kernel.edge_messages())
            part.kernel, self.nanoseconds = kernel, self.nanoseconds + kernel.nanoseconds
            self._inform(number)
            changes = kernel.sweep(first, count, damping, tol)
        self._publish(number)
        return changes

    def _start_round(self, done: int, damping: float) -> None:
        """Runs a round of every part but the last, and tells the last."""
        self._change = 0.0
        for number in self._active[:-1]:
            self._inform(number)
            count = min(self._parts[number].settles_in or self._round, self._round)
            changes = self._run(number, done, count, damping ** (self._round / count), 0.0)
            self._change = max(self._change, *changes.tolist())
        self._inform(self._active[-1])
        # Late news can make parts swing against each other, so rounds shorten if the exchange is what fails to settle.
        if self._change > max(_SLOW_DECAY**self._round * self._earlier_change, 2 * self._last_change, _ROUNDING):
            self._round = max(self._round // 2, 1)
        self._earlier_change = self._change

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        """The change of a sweep is the largest since its round began, so a run converges only after an exchange."""
        *earlier, last = self._active
        if not earlier:
            return self._run(last, first, count, damping, tol)
        changes: list[float] = []
        while len(changes) < count and not (changes and changes[-1] < tol):
            done = first + len(changes)
            if done % self._round == 0:
                self._start_round(done, damping)
            length = min(self._round - done % self._round, count - len(changes))
            if self._change < tol:  # the others have settled, so this sweep may be the last
                length = 1
            for change in self._run(last, done, length, damping, 0.0).tolist():
                self._change, self._last_change = max(self._change, change), change
                changes.append(self._change)
        return np.array(changes)

    def replace_unary(self, unary: Array) -> None:
        """Gives the whole graph other unary scores, and keeps the messages."""
        self._flat, self._scores[-1] = self._flat._replace(unary=unary), unary[self._shared_places]
        for part in self._parts:
            scores = unary[entries_of_rows(self._flat.state_at, part.variables)]
            part.kernel.set_unary(Border(np.arange(len(part.variables)), np.arange(len(scores))), scores)

    def _entries(self) -> list[tuple[PartMessages, Array | slice]]:
        """Returns the kernels that have tables, each with the places of its messages in `edge_messages`."""
        starts = offsets(self._flat.sizes[self._flat.scope])[self._flat.scope_at]
        return [(part.kernel, entries_of_rows(starts, part.factors)) for part in self._parts if len(part.factors)]

    def edge_messages(self) -> Array:
        messages = np.empty(self._flat.sizes[self._flat.scope].sum())
        for kernel, entries in self._entries():
            messages[entries] = kernel.edge_messages()
        return messages

    def start_from(self, messages: Array) -> None:
        for kernel, entries in self._entries():
            kernel.start_from(messages[entries])
        self._publish_all()

    def log_messages(self) -> tuple[Array, Array]:
        if whole := [part for part in self._parts if len(part.factors) == len(self._flat.table_at) > 0]:
            return whole[0].kernel.log_messages()
        pieces, message_at, filled = [np.empty(0)], np.zeros(len(self._flat.scope), np.int64), 0
        for part in self._parts:
            if len(part.factors):
                edges = entries_of_rows(self._flat.scope_at, part.factors)
                messages, starts = part.kernel.log_messages()
                message_at[edges], filled = filled + starts[: len(message_at[edges])], filled + len(messages)
                pieces.append(messages)
        return np.concatenate(pieces), message_at

    def log_beliefs(self) -> Array:
        beliefs = np.empty(len(self._flat.unary))
        for part in self._parts:
            beliefs[entries_of_rows(self._flat.state_at, part.variables)] = part.kernel.log_beliefs()
        beliefs[self._shared_places] = self._scores.sum(axis=0)
        return beliefs

    def marginals(self) -> tuple[Array, float]:
        """Each part's log Z has a term log Z_v for each of its variables, so the shared ones have too many."""
        marginals, beliefs, starts = np.zeros(len(self._flat.unary)), self._scores.sum(axis=0), self._shared_at[:-1]
        log_z = -float(self._surplus @ np.logaddexp.reduceat(beliefs, starts))
        if log_z == np.inf:
            return marginals, -np.inf
        for number, part in enumerate(self._parts):
            self._inform(number)
            marginals[entries_of_rows(self._flat.state_at, part.variables)], term = part.kernel.marginals()
            log_z += term
        return marginals, log_z
