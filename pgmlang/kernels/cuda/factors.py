"""Table factors on the GPU, in float64 logs. A *slot* is one state of the variable of one edge."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.graph.arrays import Array, offsets, ragged_arange
from pgmlang.graph.flat import Flat
from pgmlang.kernels.cuda.arrays import empty, upload, zeros
from pgmlang.kernels.cuda.launch import module
from pgmlang.kernels.graphs.tables import entry_counts

_FEWEST_IN_A_PART = 64  # factors


def single_pass() -> dict[str, Any]:
    """Return the arguments that the kernels of a sweep need when they run outside one."""
    return {"sweep": 0, "tol": 0.0, "changes": empty(0)}


def normalise_rows(scores: Array, row_at: Array) -> float:
    """Turn each row into log-probabilities in place, and return the sum of the log-normalisers."""
    log_sums = empty(len(row_at) - 1)
    module("factors").run(
        "normalise_rows", len(log_sums), rows=len(log_sums), row_at=row_at, scores=scores, log_sums=log_sums
    )
    return float(log_sums.sum())


class Factors:
    """Factor c has the belief exp(table / ρ + Σ cavities), where ρ is `shares[c]`. The scores of `flat` are unused."""

    def __init__(self, flat: Flat, shares: Array | None = None) -> None:
        shares = np.ones(len(flat.table_at)) if shares is None else shares
        self._flat, self.count, self.slot_at = flat, len(shares), offsets(flat.sizes[flat.scope])
        self.slots = int(self.slot_at[-1])
        self.layout: dict[str, Any] = {
            "factors": self.count,
            "edge_count": len(flat.scope),
            "scope_at": upload(flat.scope_at, np.int64),
            "slot_at": upload(self.slot_at),
            "factor_of": upload(np.repeat(np.arange(self.count, dtype=np.int32), np.diff(flat.scope_at))),
            "table_at": upload(flat.table_at, np.int64),
            "weight": upload(flat.weight / shares),
            "shares": upload(shares, float),
        }

    def normalise(self, tables: Array, cavities: Array) -> tuple[float, Array, Array]:
        """Return Σ ρ·log Z_c over the factors, each factor's log Z_c, and the beliefs' marginal at every slot."""
        kernels, sums, log_sums = module("factors"), empty(self.slots), empty(self.count)
        given = {**self.layout, "tables": tables, "cavities": cavities, "sums": sums}
        kernels.run("marginalise", self.slots, **single_pass(), maximise=False, **given)
        kernels.run("normalise_factors", self.count, log_sums=log_sums, **given)
        return float((log_sums * self.layout["shares"]).sum()), log_sums, sums

    @cached_property
    def _parts(self) -> tuple[dict[str, Any], int, int]:
        """How `table_beliefs` partitions the factors, the entries of all the parts, and those of the tables in use."""
        members = np.argsort(self._flat.table_at, kind="stable")
        used_at, firsts, counts = np.unique(self._flat.table_at[members], return_index=True, return_counts=True)
        sizes = entry_counts(self._flat)[members[firsts]]
        longest = max(_FEWEST_IN_A_PART, math.isqrt(self.count) // 4)
        parts = -(-counts // longest)
        table, part = ragged_arange(parts)
        arrays = {
            "part_at": offsets(sizes[table]),
            "member_at": np.append(firsts[table] + part * longest, self.count),
            "entry_at": offsets(sizes),
            "first_part": offsets(parts),
            "used_at": used_at,
        }
        layout: dict[str, Any] = {name: upload(indices, np.int64) for name, indices in arrays.items()}
        layout |= {"parts": len(table), "used": len(used_at), "members": upload(members, np.int32)}
        return layout, int(arrays["part_at"][-1]), int(sizes.sum())

    def table_beliefs(self, tables: Array, cavities: Array, log_sums: Array) -> Array:
        """Return, for each table, the sum of the beliefs of its factors, laid out as the tables."""
        kernels, (parts, in_parts, in_use), totals = module("factors"), self._parts, zeros(len(tables))
        given = {**self.layout, **parts, "partial": empty(in_parts)}
        kernels.run("add_beliefs", in_parts, tables=tables, cavities=cavities, log_sums=log_sums, **given)
        kernels.run("add_parts", in_use, totals=totals, **given)
        return totals
