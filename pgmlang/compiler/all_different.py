"""Finds `require all_different(…)` in a lowered formula, before any table exists."""

from __future__ import annotations

import math

import numpy as np

from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array, distinct_rows, offsets, ragged_arange
from pgmlang.ir.tallies import AllDifferent, Counts, Stepped
from pgmlang.tensor.terms import Splitter, Terms


def find(name: str, score: ex.Expr, site: ex.Site, splitter: Splitter, sizes: Array) -> list[Stepped]:
    """Nothing unless each entry is a constant or reads a variable of its own. `sizes` are those of all variables."""
    terms = _entries(score, splitter)
    if terms is None:
        return []
    rows, at = np.nonzero(terms.variables >= 0)
    variables = terms.variables[rows, at].astype(np.int32)
    edge, state = ragged_arange(sizes[variables])
    values = terms.values[state, rows[edge], at[edge]]
    if np.isnan(values).any() or len(distinct_rows([rows, variables], len(rows))[0]) < len(rows):
        return []
    codes, arities = np.unique(values, return_inverse=True)[1], np.bincount(rows)
    whole = AllDifferent(name, site, offsets(arities), variables, offsets(sizes[variables]), codes)
    taken, impossible = _against_constants(terms, rows[edge], values)
    groups = [whole.take(np.flatnonzero(arities > 1)), _forbidding(whole, taken).take(np.unique(edge[taken]))]
    return [group for group in groups if group.count] + [_never(name, site)] * impossible


def _entries(score: ex.Expr, splitter: Splitter) -> Terms | None:
    match score:
        case ex.Apply(op="where", args=(ex.Reduce(op="all_different", args=(array,)), *outcomes)):
            if [own.value.tolist() for own in outcomes if isinstance(own, ex.Const)] == [[0], [-math.inf]]:
                return splitter.entries(array)
    return None


def _against_constants(terms: Terms, rows: Array, values: Array) -> tuple[Array, bool]:
    """Whether each of `values` is a constant of its row, and whether any row has a constant twice."""
    own_rows, at = np.nonzero((terms.variables < 0) & ~np.isnan(terms.values[0]))  # NaN pads a ragged loop
    codes = np.unique(np.append(terms.values[0, own_rows, at], values), return_inverse=True)[1]
    constants, others = np.split(np.append(own_rows, rows) * len(codes) + codes, [len(own_rows)])
    return np.isin(others, constants), len(np.unique(constants)) < len(constants)


def _forbidding(group: AllDifferent, taken: Array) -> Counts:
    """For each edge a count of that one variable, which forbids the states that are `taken`."""
    scope_at, tables = np.arange(len(group.scope) + 1), np.tile([0.0, -np.inf], len(group.scope))
    return Counts(group.name, group.site, scope_at, group.scope, group.step_at, taken * 1, 0, 2 * scope_at, tables)


def _never(name: str, site: ex.Site) -> Counts:
    """A count of no variables, which forbids everything."""
    scope, steps, scope_at = np.empty(0, np.int32), np.empty(0, np.int64), np.zeros(2, np.int64)
    return Counts(name, site, scope_at, scope, offsets(steps), steps, 0, np.arange(2), np.array([-np.inf]))
