"""Adds up the marginals of factors from several threads, in an order that does not depend on their number."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.backends.cpu.jit import helper
from pgmlang.ir.arrays import Array

_MOST_TASKS = 32
_STEPS_PER_TASK = 200_000


class Totals(NamedTuple):
    """Laid out as `Flat.tables`. The tables that several factors share come first, and each task has its own copy."""

    entries: Array  # all the tables, then the copies
    length: int  # of all the tables
    shared: int


def new_totals(length: int, shared: int, steps: float) -> tuple[Totals, int]:
    """Zeros, and into how many tasks to cut a job of so many steps."""
    tasks = int(max(1, min(_MOST_TASKS, steps / max(_STEPS_PER_TASK, 8 * shared))))
    return Totals(np.zeros(length + (tasks - 1) * shared), length, shared), tasks


@helper
def place(totals: Totals, table_at: int, task: int) -> int:
    return table_at + totals.length + (task - 1) * totals.shared if task and table_at < totals.shared else table_at


def summed(totals: Totals) -> Array:
    if len(totals.entries) > totals.length:
        totals.entries[: totals.shared] += totals.entries[totals.length :].reshape(-1, totals.shared).sum(axis=0)
    return totals.entries[: totals.length]
