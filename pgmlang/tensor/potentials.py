"""From a `Problem` to its `FactorGraph`."""

from __future__ import annotations

import numpy as np

from pgmlang.ir.graph import FactorGraph
from pgmlang.ir.problem import Problem
from pgmlang.limits import Budget
from pgmlang.tensor.kinds import classify
from pgmlang.tensor.merge import merge
from pgmlang.tensor.tabulate import tabulate


def factor_graph(problem: Problem, budget: Budget) -> FactorGraph:
    """Evaluates the potentials, merges factors with the same scope and names each group's kind."""
    groups, constant = [], 0.0
    for potential in problem.potentials:
        group, offset = tabulate(potential, problem.variables, budget)
        constant += offset
        if group.arity:
            groups.append(group)
        else:
            constant += float(np.sum(group.dense()))
    groups, offset = merge(groups, budget)
    classified = [classify(group) for group in groups]
    constant += offset + sum(offset for _, offset in classified)
    tables = tuple(group for group, _ in classified)
    return FactorGraph(problem.variables, tables, constant, problem.energies, problem.special)
