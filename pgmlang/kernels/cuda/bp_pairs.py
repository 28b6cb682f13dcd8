"""Parallel belief propagation in float32 logs, on pairs of variables that all have the same number of states."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.graph.groups import FactorGroup
from pgmlang.kernels.bp import pair_rules, pair_setup
from pgmlang.kernels.bp.binary import ising_form
from pgmlang.kernels.cuda.arrays import empty, upload, zeros
from pgmlang.kernels.cuda.bp_general import DeviceMessages
from pgmlang.kernels.cuda.launch import WARP, Launch, module
from pgmlang.kernels.graphs.adjacency import Adjacency

_MOST_STATES = 512  # a block's cavities must fit in 48 kB of shared memory
_MOST_NEIGHBOURS = 4096  # rounding errors of 6e-8 can add up, message by message
_SPREAD_OF_SUMS = 60.0  # of one table: float32 holds e^−87
_SPREAD_OF_MAXIMA = 1000.0  # sums of this size keep four decimals
_CERTAIN = 1e7  # log-odds that no sum of messages can overturn


def suits(flat: Flat, links: Adjacency, groups: list[FactorGroup], maximise: bool) -> bool:
    """Return whether the graph is pairwise with one number of states, and float32 is safe for its tables."""
    size = int(flat.sizes.max(initial=0))
    if not 2 <= size <= _MOST_STATES or {group.shape for group in groups} != {(size, size)} or flat.sizes.min() != size:
        return False
    widest = max(float(pair_setup.spreads(group).max()) for group in groups)
    return widest <= (_SPREAD_OF_MAXIMA if maximise else _SPREAD_OF_SUMS) and (
        np.diff(links.edge_at).max() <= _MOST_NEIGHBOURS
    )


def _width(flat: Flat) -> int:
    return -(-int(flat.sizes[0]) // 4) * 4


def bytes_needed(flat: Flat, groups: list[FactorGroup], maximise: bool) -> float:
    """Return the GPU memory needed beyond that of `DeviceMessages`."""
    tables = sum(pair_setup.table_floats(group, _width(flat), maximise) for group in groups)
    return 4.0 * (_width(flat) * (len(flat.scope) + 2 * len(flat.sizes)) + tables + 3 * len(flat.scope))


class BinaryMessages(DeviceMessages):
    """A 2×2 table is a bias for each variable plus a gain for agreeing, so a message is one number."""

    def __init__(self, flat: Flat, links: Adjacency, groups: list[FactorGroup], maximise: bool) -> None:
        super().__init__(flat, links, 24.0 * len(flat.scope))
        parts = [np.stack(ising_form(group.tables)[1:], axis=1) for group in groups]
        weighted = np.concatenate(
            [
                np.broadcast_to(ising, (group.count, 3)) if group.weights is None else ising * group.weights[:, None]
                for ising, group in zip(parts, groups, strict=True)
            ]
        )
        bias = weighted[:, :2].ravel()
        field = flat.unary[1::2] - flat.unary[::2] + np.bincount(flat.scope, bias, len(flat.sizes))
        self._kernels, self._bias = module("binary", MAXIMISE=int(maximise)), upload(bias)
        self._state: dict[str, Any] = {
            **self._links,
            "factors": len(weighted),
            "gain": upload(weighted[:, 2], np.float32),
            "field": upload(np.clip(field, -_CERTAIN, _CERTAIN), np.float32),
            "beliefs": empty(len(field), np.float32),
            "messages": zeros(len(bias), np.float32),
        }

    def _launches(self, **run: Any) -> Sequence[Launch]:
        threads = {"collect": self._state["variables"], "send": self._state["factors"]}
        return [self._kernels.prepare(name, count, **run, **self._state) for name, count in threads.items()]

    def _logs(self) -> Array:
        logs = zeros((len(self._bias), 2))
        logs[:, 1] = self._bias + self._state["messages"]
        return logs.ravel()


class PairwiseMessages(DeviceMessages):
    """A message costs K for Potts factors, K times the reach for truncated-linear ones, and K² for tables."""

    def __init__(self, flat: Flat, links: Adjacency, groups: list[FactorGroup], maximise: bool) -> None:
        size, width = int(flat.sizes[0]), _width(flat)
        rules, _ = pair_setup.rules_for(groups, width, maximise)
        terms = size if len(rules.tables) else 2 * int(rules.where.max())
        super().__init__(flat, links, (15.0 + terms) * width * len(flat.scope))
        self._lanes = min(1 << (width // 4 - 1).bit_length(), WARP)
        self._kernels = module(
            "pairwise",
            STATES=size,
            LANES=self._lanes,
            MAXIMISE=int(maximise),
            REPELS=int((rules.rule == pair_rules.REPEL).any()),
            MIXES=int(terms > 0),
            **{name: getattr(pair_rules, name) for name in ("REPEL", "TABLE", "SCALED")},
        )
        scores, unary = upload(flat.unary).reshape(-1, size), zeros((len(flat.sizes), width), np.float32)
        unary[:, :size] = scores - scores.max(axis=1, keepdims=True)
        self._state: dict[str, Any] = {
            **self._links,
            "factors": len(rules.rule),
            "rules": upload(rules.rule),
            "where": upload(rules.where),
            "steps": upload(rules.step),
            "floors": upload(rules.floor),
            "tables": upload(rules.tables),
            "unary": unary,
            "beliefs": empty(unary.shape, np.float32),
            "messages": zeros((len(flat.scope), width), np.float32),
        }

    def _launches(self, **run: Any) -> Sequence[Launch]:
        threads = {"collect": self._state["unary"].size // 4, "send": self._state["factors"] * self._lanes}
        return [self._kernels.prepare(name, count, **run, **self._state) for name, count in threads.items()]

    def _logs(self) -> Array:
        return self._state["messages"][:, : self._flat.sizes[0]].astype(float, order="C").ravel()
