"""Belief propagation with counts and noisy-ORs. The tables see their messages as part of the unary scores."""

from __future__ import annotations

import numpy as np

from pgmlang.backends.cpu import noisy_or, tallies, tally_tree
from pgmlang.backends.cpu.adjacency import Adjacency
from pgmlang.backends.cpu.bp_general import GeneralMessages, message_floor, shift_to_marginals
from pgmlang.backends.cpu.tallies import Totals
from pgmlang.ir.arrays import Array, ranges
from pgmlang.ir.flat import Flat


def places(totals: Totals, state_at: Array) -> Array:
    """For each state of each edge, its place in `Flat.unary`."""
    return ranges(state_at[totals.scope], np.diff(totals.step_at))


class SpecialMessages:
    """The special factors always send one after another: in parallel, counts swing to and fro.

    `unary` may be lowered between sweeps.
    """

    precision = "double"

    def __init__(self, flat: Flat, links: Adjacency, totals: Totals, maximise: bool, schedule: str) -> None:
        self.unary, self._with_messages = flat.unary.copy(), flat.unary.copy()
        schedule = "sequential" if schedule == "residual" else schedule  # its queue would not hear of these messages
        self._tables = GeneralMessages(flat._replace(unary=self._with_messages), links, maximise, schedule)
        self._totals, self._maximise, self._state_at = totals, maximise, flat.state_at
        self._places, self._has_tables = places(totals, flat.state_at), len(flat.table_at) > 0
        self._messages = np.zeros(len(self._places))
        self._knapsacks = np.flatnonzero(totals.noisy & maximise)
        self._steps = float(tallies.work(totals).sum())
        self.nanoseconds = self._tables.nanoseconds + 8 * self._steps + 1e5
        self._floor = message_floor(flat, (totals.tables, totals.idle), len(totals.scope))

    @staticmethod
    def bytes_needed(flat: Flat, totals: Totals) -> float:
        fronts = 64.0 * noisy_or.ROOM * np.diff(totals.scope_at)[totals.noisy].max(initial=0)
        trees = 16.0 * tally_tree.scratch_entries(totals)
        return GeneralMessages.bytes_needed(flat) + 48.0 * len(totals.steps) + fronts + trees

    def _inputs(self, beliefs: Array) -> Array:
        """A state with no belief is proven impossible, and stays so."""
        own = beliefs[self._places]
        return np.subtract(own, self._messages, out=own, where=own > -np.inf)

    def _send(self, beliefs: Array, damping: float) -> tuple[float, float]:
        inputs, outputs = np.empty((2, len(self._places)))
        if len(self._knapsacks):
            noisy_or.send_maxima(self._totals, self._knapsacks, self._inputs(self._shifted(beliefs)), outputs)
        arrays = (beliefs, self._places, self._messages, inputs, outputs)
        return tally_tree.send(
            self._totals, tally_tree.Sweep(*arrays, self._maximise, damping, self._floor), self._steps
        )

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        changes: list[float] = []
        while len(changes) < count and not (changes and changes[-1] < tol):
            change = self._send(self.log_beliefs(), float(damping))[0]
            self._with_messages[:] = self.unary + np.bincount(self._places, self._messages, len(self.unary))
            if self._has_tables:
                change = max(change, self._tables.sweep(first + len(changes), 1, damping, tol)[0])
            changes.append(change)
        return np.array(changes)

    def _shifted(self, beliefs: Array) -> Array:
        """With each variable's best at 0."""
        peaks = np.maximum.reduceat(beliefs, self._state_at[:-1])
        return beliefs - np.repeat(np.where(peaks > -np.inf, peaks, 0.0), np.diff(self._state_at))

    def log_messages(self) -> tuple[Array, Array]:
        return self._tables.log_messages()

    def log_beliefs(self) -> Array:
        return self._tables.log_beliefs()

    def marginals(self) -> tuple[Array, float]:
        marginals, log_z = self._tables.marginals()
        if log_z == -np.inf:
            return marginals, log_z
        logs = self.log_beliefs()
        shift_to_marginals.sized(len(logs))(self._state_at, marginals, logs)
        return marginals, log_z + self._send(logs, 1.0)[1]

    def to_factors(self) -> Array:
        """The messages to the special factors, laid out as `Totals.steps`."""
        return self._inputs(self._shifted(self.log_beliefs()))

    def log_beliefs_without(self, factors: Array) -> Array:
        """Without the messages of the special factors that are marked. An impossible state stays so."""
        left_out = np.repeat(factors, np.diff(self._totals.step_at[self._totals.scope_at]))
        beliefs = self.log_beliefs()
        sent = np.bincount(self._places[left_out], self._messages[left_out], len(beliefs))
        return np.subtract(beliefs, sent, out=beliefs, where=beliefs > -np.inf)
