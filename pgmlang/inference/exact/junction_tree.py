"""The junction-tree algorithm (Lauritzen and Spiegelhalter 1988) on a structure whose elimination order is known."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import TooLarge, Unsuited
from pgmlang.base.limits import Budget
from pgmlang.graph.flat import Flat
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.special import SpecialGroup
from pgmlang.graph.structure import Scores, extended
from pgmlang.inference.exact.elimination_order import Planner
from pgmlang.inference.solver import EXPECTATIONS, Solution, Solver, Task
from pgmlang.kernels.graphs.adjacency import adjacency
from pgmlang.kernels.graphs.tables import Plain, plain_tables
from pgmlang.kernels.junction_tree import traceback
from pgmlang.kernels.junction_tree.bucket_tree import Tree, build_tree
from pgmlang.kernels.junction_tree.calibrate import LOG_SUMS, MAXIMA, NO_TABLES, PRODUCTS, Calibration
from pgmlang.kernels.runtime import parallel

_MOST_KEPT = 2**16  # entries of the special factors' tables. A data set has a solver for each of its parts


def decomposed(
    flat: Flat, special: Sequence[SpecialGroup], maximise: bool, budget: Budget
) -> tuple[Flat, list[list[FactorGroup]]]:
    """The graph with tables for its special factors, and the tables of each group. Auxiliary variables come last."""
    tables, sizes = [], np.empty(0, np.int64)
    for group in special:
        try:
            more_tables, more_sizes = group.decompose(len(flat.sizes) + len(sizes), maximise, budget)
        except Unsuited as refusal:
            raise TooLarge(refusal.cause, refusal.at) from None
        tables.append(more_tables)
        sizes = np.append(sizes, more_sizes)
    return extended(flat, [table for some in tables for table in some], sizes), tables


def collect(flat: Flat, tree: Tree, plain: Plain, cost: float) -> tuple[Calibration, float]:
    """The upward pass and log Z, in products if that is safe and else in logs; or with `NO_TABLES`, the best score."""
    calibration = Calibration(flat, tree, MAXIMA if plain is NO_TABLES else PRODUCTS, plain, cost)
    if (log_z := calibration.collect()) is None:
        calibration.switch_to(LOG_SUMS)
        log_z = calibration.collect()
    assert log_z is not None
    return calibration, log_z


class JunctionTree(Solver):
    """For any scores on a structure. It is refused if its cliques have more than `most` entries."""

    def __init__(self, task: Task, most: float) -> None:
        self._task = task
        self._kept: tuple[Flat, list[list[FactorGroup]]] | None = None
        flat = self._flat(task.any_scores)[0]
        plan = Planner(flat, adjacency(flat), np.full(len(flat.table_at), np.nan), most).plan(True)
        if plan.order is None:
            entries = limits.show_count(math.log2(plan.cost))
            raise TooLarge(
                f"the variables are too densely connected for exact inference: it needs {entries} entries or more",
                hint="use inference=bp, or the method camel",
            )
        needed = 20.0 * plan.room * parallel.thread_count()
        task.budget.require(needed, "exact inference", remedy="use an approximate method")
        self.cost, self._tree = plan.cost, build_tree(flat, plan.order, 0)

    def _flat(self, scores: Scores) -> tuple[Flat, Sequence[SpecialGroup], list[list[FactorGroup]]]:
        """Return the graph as tables, the special factors, and their tables. Those that are not learned are kept."""
        structure, special = self._task.structure, self._task.structure.special_groups(scores)
        if not (kept := self._kept):
            flat, tables = decomposed(structure.flat(scores), special, self._task.job == "map", self._task.budget)
            small = len(scores.unary) and len(flat.tables) - len(scores.tables) <= _MOST_KEPT
            if special and small and not any(group.learned for group in special):
                self._kept = flat, tables
            return flat, special, tables
        unary, entries = kept[0].unary[len(scores.unary) :], kept[0].tables[len(scores.tables) :]
        flat = kept[0]._replace(unary=np.append(scores.unary, unary), tables=np.append(scores.tables, entries))
        return flat, special, kept[1]

    def solve(self, scores: Scores) -> Solution:
        (flat, special, tables), job, structure = self._flat(scores), self._task.job, self._task.structure
        calibration, log_z = collect(flat, self._tree, NO_TABLES if job == "map" else plain_tables(flat), self.cost)
        if log_z == -math.inf:
            return Solution(possible=False)
        if job == "map":
            return Solution(states=traceback.assign(calibration.state, None)[0, : len(structure.sizes)])
        unary, entries = calibration.expectations()
        start, by_special = len(scores.tables), np.zeros(len(scores.special))
        for template, group, some in zip(structure.special, special, tables, strict=True):
            marginals = []
            for table in some:
                marginals.append(entries[start : start + table.tables.size].reshape(table.tables.shape))
                start += table.tables.size
            if group.learned and job == EXPECTATIONS:
                template.add_gradients(group.decomposed_expectations(marginals), by_special)
        return Solution(marginals=Scores(unary[: len(scores.unary)], entries[: len(scores.tables)], by_special, log_z))
