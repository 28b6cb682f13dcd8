"""Parallel belief propagation on any graph in float64 logs, with the same updates as `bp.general`.

It also computes the marginals from the messages of the float32 kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.bp.general import message_floor
from pgmlang.kernels.cuda.arrays import empty, upload, zeros
from pgmlang.kernels.cuda.factors import Factors, normalise_rows, single_pass
from pgmlang.kernels.cuda.launch import Launch, module
from pgmlang.kernels.graphs.adjacency import Adjacency

_QUEUED = 32  # sweeps, after which the host looks whether they have converged
_BYTES_PER_NANOSECOND = 500.0  # a guess at a GPU's memory, which only sets how often Python sees the clock
_LAUNCH_NANOSECONDS = 2e4


class DeviceMessages:
    """`Messages` on the GPU. A subclass supplies the kernels of a sweep, and its messages as float64 logs."""

    precision = "single"

    def __init__(self, flat: Flat, links: Adjacency, bytes_per_sweep: float, shares: Array | None = None) -> None:
        self._flat, self._shares = flat, shares
        self.nanoseconds = _LAUNCH_NANOSECONDS + bytes_per_sweep / _BYTES_PER_NANOSECOND
        self._links: dict[str, Any] = {
            "variables": len(flat.sizes),
            "edge_at": upload(links.edge_at, np.int32),
            "edges": upload(links.edges, np.int32),
            "scope": upload(flat.scope, np.int32),
        }

    @staticmethod
    def bytes_needed(flat: Flat) -> float:
        """Return the GPU memory needed for the float64 sweeps, or for computing marginals."""
        slots = float(flat.sizes[flat.scope].sum())
        return 8.0 * (3 * slots + 3 * len(flat.unary) + len(flat.tables) + 6 * len(flat.scope) + 3 * len(flat.sizes))

    def _launches(self, **run: Any) -> Sequence[Launch]:
        raise NotImplementedError

    def _logs(self) -> Array:
        """Return the log-messages on the device, with an entry for each slot."""
        raise NotImplementedError

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        changes = zeros(count)
        launches = self._launches(sweep=0, tol=tol, changes=changes, damping=damping)
        for sweep in range(count):
            for launch in launches:
                launch(sweep)
            if tol and sweep % _QUEUED == _QUEUED - 1 and changes[sweep] < tol:
                break
        changes = np.asarray(changes)
        below = np.flatnonzero(changes < tol)
        return changes[: below[0] + 1] if len(below) else changes

    @cached_property
    def _factors(self) -> Factors:
        return Factors(self._flat, self._shares)

    @cached_property
    def _layout(self) -> dict[str, Any]:
        flat = self._flat
        scores = {"unary": upload(flat.unary, float), "tables": upload(flat.tables, float)}
        return {**self._links, **self._factors.layout, **scores, "state_at": upload(flat.state_at, np.int64)}

    def _beliefs(self, messages: Array) -> Array:
        beliefs = empty(len(self._flat.unary))
        module("factors").run(
            "collect", len(beliefs), **single_pass(), **self._layout, messages=messages, beliefs=beliefs
        )
        return beliefs

    def log_messages(self) -> tuple[Array, Array]:
        return np.asarray(self._logs()), self._factors.slot_at

    def log_beliefs(self) -> Array:
        return np.asarray(self._beliefs(self._logs()))

    def marginals(self) -> tuple[Array, float]:
        """Return the marginals and the Bethe log Z, Σ_v log Z_v + Σ_f ρ_f·log Σ (ψ_f / Π m_fv)^(1/ρ_f)·Π b_v."""
        messages, layout = self._logs(), self._layout
        beliefs, cavities = self._beliefs(messages), empty(len(messages))
        log_z = normalise_rows(beliefs, layout["state_at"])
        module("factors").run(
            "leave_out", len(messages), **single_pass(), **layout, messages=messages, beliefs=beliefs, cavities=cavities
        )
        log_z += self._factors.normalise(layout["tables"], cavities)[0]
        return np.asarray(np.exp(beliefs, out=beliefs)), log_z


class GeneralMessages(DeviceMessages):
    precision = "double"

    def __init__(self, flat: Flat, links: Adjacency, maximise: bool, shares: Array | None = None) -> None:
        sizes = flat.sizes[flat.scope]
        super().__init__(flat, links, 100.0 * float(sizes @ sizes), shares)
        slots = self._factors.slots
        self._state: dict[str, Any] = {
            "maximise": maximise,
            "lowest": message_floor(flat if shares is None else flat._replace(weight=flat.weight / shares)),
            "messages": zeros(slots),
        }

    def _launches(self, **run: Any) -> Sequence[Launch]:
        flat, slots = self._flat, self._factors.slots
        scratch = {"beliefs": empty(len(flat.unary)), "cavities": empty(slots), "sums": empty(slots)}
        threads = {"collect": len(flat.unary), "leave_out": slots, "marginalise": slots, "deliver": len(flat.scope)}
        given = {**run, **self._layout, **self._state, **scratch}
        return [module("factors").prepare(name, count, **given) for name, count in threads.items()]

    def _logs(self) -> Array:
        """Return the log-messages on the GPU, with an entry for each slot."""
        return self._state["messages"]
