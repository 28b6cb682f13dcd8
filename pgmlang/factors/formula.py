"""A line of a model after its loop has run, in the form in which each kind of factor looks for itself."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmlang.autodiff.build import Builder
from pgmlang.base.limits import Budget
from pgmlang.factors.terms import Splitter
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, offsets


@dataclass(frozen=True, eq=False)
class Formula:
    """`score` is a scalar expression with a row for each of `rows` factors. It reads variables by their numbers."""

    name: str
    score: ex.Expr
    rows: int
    site: ex.Site
    sizes: Array  # the number of states of every variable of the model
    budget: Budget

    @cached_property
    def builder(self) -> Builder:
        return Builder(self.budget, self.site.span)

    @cached_property
    def splitter(self) -> Splitter:
        return Splitter(self.score, self.rows, self.builder)

    @cached_property
    def widths(self) -> tuple[Array, Array]:
        """For each factor: how many variables it reads, and log2 of the entries that its table would have."""
        read = np.sort(self.variables_of(reads(self.score)), axis=1)
        distinct = np.diff(read, axis=1, prepend=-1) > 0
        return distinct.sum(axis=1), (distinct * np.log2(self.sizes[read])).sum(axis=1)

    def variables_of(self, leaves: list[ex.Read]) -> Array:
        """The numbers of the variables that these leaves read, side by side [rows, reads]; -1 where none is read."""
        return side_by_side([leaf.which for leaf in leaves], self.rows, self.budget, self.site)

    def scopes(self, read: ex.Read) -> tuple[Array, Array, Array]:
        """`scope_at`, `scope` and `state_at` of a `SpecialGroup` whose factors have the variables of one leaf."""
        variables = self.variables_of([read])
        scope = variables[variables >= 0]
        return offsets((variables >= 0).sum(axis=1)), scope, offsets(self.sizes[scope])


def side_by_side(arrays: list[Array], rows: int, budget: Budget, site: ex.Site) -> Array:
    """Arrays of variable numbers, each [rows or 1, …], as one matrix [rows, …]."""
    widths = [math.prod(array.shape[1:]) for array in arrays]
    what = f"reading {sum(widths):,} variables in each of {rows:,} factors"
    budget.require(16.0 * rows * sum(widths), what, site.span)
    columns = [np.broadcast_to(a.reshape(len(a), w), (rows, w)) for a, w in zip(arrays, widths, strict=True)]
    return np.concatenate([np.empty((rows, 0), np.int32), *columns], axis=1, dtype=np.int32, casting="unsafe")


def reads(score: ex.Expr) -> list[ex.Read]:
    """The leaves of an expression that read variables."""
    return [node for node in ex.walk(score, enter=lambda node: node.random) if isinstance(node, ex.Read)]
