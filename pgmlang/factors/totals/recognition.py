"""Finds the one total that a formula reads, before any table exists.

The part of the formula that reads many variables is replaced by a stand-in for its total. What remains, the *outer*
formula, may read one more variable, the head, and is evaluated for every total.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from pgmlang.autodiff import build
from pgmlang.base import limits
from pgmlang.factors.formula import Formula, reads
from pgmlang.factors.table.expressions import over_states
from pgmlang.factors.terms import at_position, is_scalar
from pgmlang.factors.totals.group import TotalFactors
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, equal_rows, offsets, ragged_arange
from pgmlang.graph.problem import Potential

Kind = TypeVar("Kind", bound=TotalFactors)

TOTAL = build.read(np.array([0]), np.empty(0))  # the stand-in


class Steps(NamedTuple):
    """What each state of each variable adds to the total of a row. Each variable's least step is 0."""

    rows: Array  # [edges], ascending
    variables: Array  # [edges]
    steps: ex.Expr  # [edges, states], the same in every row; a variable's last state repeats

    def equals(self, other: Steps) -> bool:
        same_edges = np.array_equal(self.rows, other.rows) and np.array_equal(self.variables, other.variables)
        return same_edges and ex.equal(self.steps, other.steps)


Replaced = tuple[Steps, ex.Expr]  # what a formula adds up, and the formula in terms of `TOTAL`


def around_total(formula: Formula, stand_in: Callable[[ex.Expr], Replaced | None]) -> Replaced | None:
    """The formula with a stand-in for each part that has one, if all those parts have the same steps."""
    totals: list[Steps] = []
    done: dict[ex.Expr, ex.Expr] = {}

    def rewritten(node: ex.Expr) -> ex.Expr:
        if node in done or formula.splitter.owner(node) is not None:
            return done.get(node, node)
        if is_scalar(node) and (replaced := stand_in(node)):
            totals.append(replaced[0])
            done[node] = build.reshape(replaced[1], node.shape)
        elif isinstance(node, ex.Apply) and node.op == "+" and (apart := _constants_apart(formula, node)):
            done[node] = replace(node, args=(rewritten(apart[0]), *apart[1:]))
        else:
            done[node] = replace(node, args=tuple(map(rewritten, node.args)))
        return done[node]

    outer = rewritten(formula.score) if limits.is_wide(*formula.widths).any() else formula.score
    return (totals[0], outer) if totals and all(map(totals[0].equals, totals[1:])) else None


def _constants_apart(formula: Formula, total: ex.Apply) -> list[ex.Expr] | None:
    """Return the operands of `a + b + c + 1.5` as `a + b + c`, which may be a count, and the constants."""
    random, constants = [arg for arg in total.args if arg.random], [arg for arg in total.args if not arg.random]
    if len(random) < 2 or not constants:
        return None
    formula.splitter.add(inner := build.total(random))
    return [inner, *constants]


def total_factors(
    kind: type[Kind], formula: Formula, steps: Steps, outer: ex.Expr, highest: Array
) -> list[Kind | Potential]:
    """The factors whose tables have a row for each total up to `highest` [rows]; none if there are several heads."""
    read = formula.variables_of([leaf for leaf in reads(outer) if leaf is not TOTAL])
    head = read.max(axis=1, initial=-1)  # -1 where a row has none
    if ((read >= 0) & (read != head[:, None])).any() or (steps.variables == head[steps.rows]).any():
        return []
    heads = np.where(head < 0, 0, formula.sizes[head])
    tables = outer_tables(formula, outer, highest, max(int(heads.max()), 1))
    # A field that depends on parameters holds positions in one vector, the source.
    fields, learned, source = {}, dict[str, int](), []
    for name, values in (("steps", steps.steps), ("tables", build.stacked(tables, formula.rows))):
        if isinstance(values, ex.Const):
            fields[name] = values.value[0]
        else:
            fields[name] = sum(learned.values()) + np.arange(size := math.prod(values.shape)).reshape(values.shape)
            learned[name] = size
            source.append(build.reshape(values, (size,)))
    if "tables" not in learned:
        fields["tables"] = np.where(fields["tables"] < -limits.SCORE, -np.inf, fields["tables"])
    by_row = np.broadcast_to(fields["tables"], (formula.rows, *tables.shape))
    vector = formula.builder.concat([*source, build.const(np.zeros(1))], -1) if source else None
    zero = sum(learned.values()) if "steps" in learned else 0  # the step of a head
    padded = np.pad(fields["steps"], [(0, 1), (0, 0)], constant_values=zero)
    groups, has_total = list[Kind | Potential](), np.bincount(steps.rows, minlength=formula.rows) > 0
    for rows in equal_rows(np.stack([heads, has_total], axis=1)):
        if not has_total[rows[0]]:
            first_rows = by_row[rows, 0, : max(heads[rows[0]], 1)]
            groups.append(
                _without_total(formula, rows, head[rows], first_rows, vector if "tables" in learned else None)
            )
            continue
        edges, columns = np.flatnonzero(np.isin(steps.rows, rows)), int(heads[rows[0]])
        ending = rows if columns else rows[:0]
        factor = np.searchsorted(rows, np.append(steps.rows[edges], ending))
        order = np.argsort(factor, kind="stable")
        scope = np.append(steps.variables[edges], head[ending])[order].astype(np.int32)
        edge, state = ragged_arange(formula.sizes[scope])
        entries = by_row[rows][np.arange(tables.shape[0]) <= highest[rows, None], : max(columns, 1)]
        group = kind(
            formula.name,
            formula.site,
            scope_at=offsets(np.bincount(factor, minlength=len(rows))),
            scope=scope,
            state_at=offsets(formula.sizes[scope]),
            steps=padded[np.append(edges, np.full(len(ending), -1))[order][edge], state.clip(max=padded.shape[1] - 1)],
            heads=columns,
            table_at=offsets((highest[rows] + 1) * max(columns, 1)),
            tables=entries.ravel(),
            learned=tuple(learned),
            source=vector,
        )
        groups.append(group)
    return groups


def _without_total(formula: Formula, rows: Array, head: Array, tables: Array, source: ex.Expr | None) -> Potential:
    """Factors to whose total nothing adds are tables on their heads. With a `source`, `tables` are positions in it."""
    shape = tables.shape[1:] if head[0] >= 0 else ()
    state = build.read(np.array([0]), np.arange(shape[0])) if shape else build.const(0)
    score = formula.builder.gather(build.per_row(tables), [state])
    score = formula.builder.gather(source, [score]) if source else score
    scopes = head[:, None][:, : len(shape)].astype(np.int32)
    return Potential(formula.name, scopes, shape, score, site=formula.site, turns=rows)


def outer_tables(formula: Formula, outer: ex.Expr, highest: Array, columns: int) -> ex.Expr:
    """[totals, columns] in each row. A row's highest total repeats, and so does the last state of its head."""
    shape = (int(highest.max()) + 1, columns)
    formula.budget.require(40.0 * formula.rows * math.prod(shape), "the totals of a factor")
    total: ex.Expr = build.read(np.array([0]), np.arange(shape[0]))
    if highest.min() < highest.max():
        total = formula.builder.apply("min", total, build.per_row(highest))
    in_scope = ex.map_leaves(outer, lambda leaf: total if leaf is TOTAL else at_position(leaf, 1))
    tables = over_states(in_scope, shape, formula.builder)
    if isinstance(tables, ex.Const) and not (sound := tables.value.max(axis=(1, 2)) <= limits.SCORE).all():
        cause = f"the score of '{formula.name}' is not a number, or +infinity, for some count"
        hint = "look for a division by zero, the log or root of a negative number, or an overflow"
        raise formula.site.error(cause, [int(sound.argmin())], hint)
    return tables
