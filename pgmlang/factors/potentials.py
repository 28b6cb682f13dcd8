"""From a `Problem` to its `FactorGraph`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pgmlang.base import limits
from pgmlang.base.limits import Budget
from pgmlang.factors.table.merge import merge
from pgmlang.factors.table.patterns import classify
from pgmlang.factors.table.tabulate import tabulate
from pgmlang.graph.arrays import Array, offsets, repeated
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.problem import Grounded, Potential, Problem
from pgmlang.graph.special import SpecialGroup, joined

_kept_tables: WeakKeyDictionary[Potential, tuple[FactorGroup, float] | None] = WeakKeyDictionary()


def keep_tables(potentials: Iterable[Potential]) -> None:
    """Has `factor_graph` evaluate these potentials only once. Their tables are freed with them."""
    _kept_tables.update(dict.fromkeys(potentials))


def _tables(potential: Potential, problem: Problem, budget: Budget) -> tuple[FactorGroup, float]:
    tables = _kept_tables.get(potential) or tabulate(potential, problem.variables, budget)
    if potential in _kept_tables:
        _kept_tables[potential] = tables
    return tables


def factor_graph(problem: Problem, budget: Budget) -> FactorGraph:
    """Evaluates the potentials, merges factors with the same scope and names each group's kind."""
    tables = [_tables(potential, problem, budget) for potential in problem.potentials]
    groups, constant = [group for group, _ in tables], sum((offset for _, offset in tables), 0.0)
    special, narrow = split_narrow(problem.special, [group.scopes for group in groups], len(problem.variables), budget)
    graph = FactorGraph(problem.variables, (), constant, problem.energies, merge_special(special, budget))
    return with_tables(graph, groups + narrow, budget)


def tabulated(data: Grounded, budget: Budget, user: str) -> Grounded:
    """The data set with potentials for its special factors. `user` says who needs them, if they are too large."""
    learned = {group.site: group.as_potentials for group in data.special if group.learned and group.as_potentials}
    potentials = [potential for potential in data.potentials if potential.site not in learned]
    potentials += [potential for as_potentials in learned.values() for potential in as_potentials()]
    for group in (group for group in data.special if not group.learned):
        potentials += potentials_of(group, budget, user)
    return replace(data, potentials=tuple(potentials), special=())


def potentials_of(group: SpecialGroup, budget: Budget, user: str) -> list[Potential]:
    """The tables of a group that has no parameters."""
    flags: dict[str, Any] = {"conditional": group.conditional, "emission": group.emission, "optional": group.optional}
    tables = group.as_tables(budget, user)
    return [Potential(group.name, t.scopes, t.shape, t.tables, site=group.site, **flags) for t in tables]


def split_narrow(
    special: Sequence[SpecialGroup], scopes: Sequence[Array], variable_count: int, budget: Budget
) -> tuple[list[SpecialGroup], list[FactorGroup]]:
    """The special factors that stay so, and as tables those that are narrow, or small and share their scope with
    another factor. `scopes` are those of the tables."""
    if not special:
        return [], []
    marks = np.random.default_rng(0).integers(2**62, size=variable_count)  # their sum stands for a set of variables
    keys = [np.diff(offsets(marks[group.scope])[group.scope_at]) for group in special]
    shared = repeated(np.concatenate([*keys, *(marks[rows].sum(axis=1) for rows in scopes if rows.shape[1] > 2)]))
    kept, tables = [], []
    for group, key in zip(special, keys, strict=True):
        narrow = ~limits.is_wide(group.arities, group.bits) | (np.isin(key, shared) & (group.bits <= limits.SMALL_BITS))
        narrow &= group.prefers_tables
        tables += group.take(np.flatnonzero(narrow)).as_tables(budget, "") if narrow.any() else []
        kept.append(group.take(np.flatnonzero(~narrow)) if narrow.any() else group)
    return joined(kept), tables


def merge_special(groups: Sequence[SpecialGroup], budget: Budget) -> tuple[SpecialGroup, ...]:
    """Lets each kind add up those of its factors that belong together."""
    kinds = dict.fromkeys(type(group) for group in groups)
    return tuple(joined(g for kind in kinds for g in kind.merge([g for g in groups if type(g) is kind], budget)))


def with_tables(graph: FactorGraph, more: Iterable[FactorGroup], budget: Budget) -> FactorGraph:
    """The graph with more tables."""
    groups = [*graph.groups, *more]
    constant = graph.constant + sum(float(np.sum(group.dense())) for group in groups if not group.arity)
    groups, offset = merge([group for group in groups if group.arity], budget)
    return classified(replace(graph, groups=tuple(groups), constant=constant + offset))


def classified(graph: FactorGraph) -> FactorGraph:
    """The graph with the kind of each group's tables named. No two of its tables may have the same scope."""
    groups = [classify(group) for group in graph.groups]
    constant = graph.constant + sum(offset for _, offset in groups)
    return replace(graph, groups=tuple(group for group, _ in groups), constant=constant)


def without_special(graph: FactorGraph, budget: Budget, user: str) -> FactorGraph:
    """The graph with tables for its special factors. `user` says who needs them, if they are too large."""
    tables = [table for group in graph.special for table in group.as_tables(budget, user)]
    return with_tables(replace(graph, special=()), tables, budget) if graph.special else graph
