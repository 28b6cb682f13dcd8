"""From a `Problem` to its `FactorGraph`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pgmlang.ir.graph import FactorGraph, FactorGroup
from pgmlang.ir.problem import Problem
from pgmlang.ir.special import SpecialGroup
from pgmlang.limits import Budget
from pgmlang.tensor import unfold
from pgmlang.tensor.kinds import classify
from pgmlang.tensor.merge import merge
from pgmlang.tensor.tabulate import tabulate


def factor_graph(problem: Problem, budget: Budget) -> FactorGraph:
    """Evaluates the potentials, merges factors with the same scope and names each group's kind."""
    tabulated = [tabulate(potential, problem.variables, budget) for potential in problem.potentials]
    groups, constant = [group for group, _ in tabulated], sum((offset for _, offset in tabulated), 0.0)
    special, narrow = unfold.settled(problem.special, groups, problem.variables.sizes, budget)
    return with_tables(FactorGraph(problem.variables, (), constant, problem.energies), groups + narrow, special, budget)


def with_tables(
    graph: FactorGraph, more: Iterable[FactorGroup], special: Iterable[SpecialGroup], budget: Budget
) -> FactorGraph:
    """The graph with more tables, and with these special factors in place of its own."""
    groups = [*graph.groups, *more]
    constant = graph.constant + sum(float(np.sum(group.dense())) for group in groups if not group.arity)
    groups, offset = merge([group for group in groups if group.arity], budget)
    classified = [classify(group) for group in groups]
    constant += offset + sum(offset for _, offset in classified)
    return replace(graph, groups=tuple(own for own, _ in classified), constant=constant, special=tuple(special))


def without_special(graph: FactorGraph, budget: Budget, user: str, kept: tuple[str, ...] = ()) -> FactorGraph:
    """With tables for the special factors whose kind is not `kept`. `user` says who needs them."""
    others = [group for group in graph.special if group.kind not in kept]
    tables = [own for group in others for own in unfold.as_tables(group, graph.variables.sizes, budget, user)]
    return with_tables(graph, tables, (g for g in graph.special if g.kind in kept), budget) if others else graph
