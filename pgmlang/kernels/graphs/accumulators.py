"""Sums the marginals of factors from several threads, in an order that does not depend on the thread count."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime.jit import helper

_MOST_TASKS = 32
_STEPS_PER_TASK = 200_000


class Totals(NamedTuple):
    """Accumulators laid out as `Flat.tables`. Shared tables come first, and each task has a private copy of them."""

    entries: Array  # all the tables, then the copies
    length: int  # of all the tables
    shared: int


def new_totals(length: int, shared: int, steps: float) -> tuple[Totals, int]:
    """Return zeroed totals, and the number of tasks for a job of this many steps."""
    tasks = int(max(1, min(_MOST_TASKS, steps / max(_STEPS_PER_TASK, 8 * shared))))
    return Totals(np.zeros(length + (tasks - 1) * shared), length, shared), tasks


@helper
def place(totals: Totals, table_at: int, task: int) -> int:
    """Return where in `totals.entries` this task accumulates the table that starts at `table_at`."""
    return table_at + totals.length + (task - 1) * totals.shared if task and table_at < totals.shared else table_at


def summed(totals: Totals) -> Array:
    """Add the tasks' copies together, and return the totals."""
    if len(totals.entries) > totals.length:
        totals.entries[: totals.shared] += totals.entries[totals.length :].reshape(-1, totals.shared).sum(axis=0)
    return totals.entries[: totals.length]
