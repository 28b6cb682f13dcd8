"""Factors whose tables are expressions of the parameters: conditioning them on labels, and merging equal scopes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgmlang.autodiff import build
from pgmlang.base.limits import Budget
from pgmlang.factors.table.expressions import tables_of
from pgmlang.factors.table.merge import by_order, clashes
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, distinct_rows, equal_rows, offsets
from pgmlang.graph.problem import Potential
from pgmlang.graph.sparse import from_entries

_MOST_TERMS_COMPARED = 8
_MANY_TABLES = 200


@dataclass(frozen=True, eq=False)
class Group:
    """Factor f has the variables `scopes[f]` and the table `tables[which[f]]`."""

    scopes: Array  # int32 [factors, arity]
    tables: ex.Expr  # [tables, *state counts], the same in every row
    which: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tables.shape[1:]

    def take(self, rows: Array) -> Group:
        return replace(self, scopes=self.scopes[rows], which=self.which[rows])

    def permuted(self, order: Sequence[int], builder: build.Builder) -> Group:
        if list(order) == sorted(order):
            return self
        tables = builder.transpose(self.tables, [-len(order) - 1, *(axis - len(order) for axis in order)])
        return Group(self.scopes[:, order], tables, self.which)


def group_of(potential: Potential, budget: Budget) -> Group:
    count, span = len(potential.scopes), potential.site.span if potential.site else None
    needed = 0.0
    if isinstance(potential.score, ex.Expr) and potential.score.varies:
        needed = 40.0 * count * math.prod(potential.shape)
        budget.require(needed, f"a table and its gradient for each of {count:,} factors", span, "use fewer examples")
    tables = build.stacked(tables_of(potential, build.Builder(budget, span)), count)
    budget.reserve(needed, tables)  # a tape allocates them at each evaluation
    return Group(potential.scopes, tables, np.arange(count) if tables.shape[0] > 1 else np.zeros(count, np.int64))


def group_across(potential: Potential, examples: int, budget: Budget) -> Group:
    """Return `group_of`, with the tables of only the first example if all the others repeat them."""
    score, (count, uneven) = potential.score, divmod(len(potential.scopes), examples)
    nodes = ex.walk(score, enter=lambda node: node.varies) if isinstance(score, ex.Expr) else [build.per_row(score)]
    leaves: dict[ex.Expr, Array] = {
        node: node.which if isinstance(node, ex.Read) else node.value
        for node in nodes
        if isinstance(node, ex.Read | ex.Const)
    }
    if uneven or not all((rows[count:] == rows[:-count]).all() for rows in leaves.values() if len(rows) > 1):
        return group_of(potential, budget)

    def first_rows(leaf: ex.Expr) -> ex.Expr:
        return (
            build.read(leaf.which[:count], leaf.values)
            if isinstance(leaf, ex.Read)
            else build.per_row(leaves[leaf][:count])
        )

    score = ex.map_leaves(score, first_rows) if isinstance(score, ex.Expr) else score[:count]
    first = group_of(replace(potential, scopes=potential.scopes[:count], score=score), budget)
    return Group(potential.scopes, first.tables, np.tile(first.which, examples))


def fixed_at(group: Group, positions: Sequence[int], states: Array, builder: build.Builder) -> Group:
    """Return the group with the variables at these positions of its scopes fixed at their `states`."""
    arity, count = len(group.shape), len(positions)
    group = group.permuted([*positions, *(at for at in range(arity) if at not in positions)], builder)
    which = group.which
    for size, variables in zip(group.shape[:count], group.scopes.T, strict=False):
        which = which * size + states[variables]
    slices = build.reshape(group.tables, (math.prod(group.tables.shape[: count + 1]), *group.shape[count:]))
    return Group(group.scopes[:, count:], slices, which)


def conditioned(groups: Sequence[Group], states: Array, builder: build.Builder) -> list[Group]:
    """Return the factors on the variables whose state is -1, given the states of the others."""
    result = []
    for group in groups:
        known = states[group.scopes] >= 0
        for rows in equal_rows(known):
            part = group if len(rows) == len(known) else group.take(rows)
            result.append(fixed_at(part, np.flatnonzero(known[rows[0]]).tolist(), states, builder))
    return result


def without_repeats(group: Group) -> Group:
    """Return the group with each constant table once, if they are of few kinds, as under a condition on a word."""
    if not isinstance(group.tables, ex.Const) or (count := group.tables.shape[0]) < _MANY_TABLES:
        return group
    bits = np.ascontiguousarray(group.tables.value[0], float).reshape(count, -1).view(np.uint64)
    weights = np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype=np.uint64)
    one_of, kind = distinct_rows([((bits ^ bits >> 32) @ weights >> 1).astype(np.int64)], count)
    if 2 * len(one_of) > count or not np.array_equal(bits[one_of][kind], bits):  # the hash may clash
        return group
    return Group(group.scopes, build.const(group.tables.value[0][one_of]), kind[group.which])


def merged(groups: Sequence[Group], builder: build.Builder) -> list[Group]:
    """Return groups in which no scope occurs twice. Left apart, two such factors would form a loop."""
    kept: list[Group] = []
    clashing: dict[tuple[int, ...], list[tuple[Group, Array]]] = defaultdict(list)
    for at, clash, keys in clashes([group.scopes for group in groups]):
        group = groups[at]
        kept += [group] if not clash.any() else [] if clash.all() else [group.take(~clash)]
        for rows, order in by_order(group.scopes, np.flatnonzero(clash)):
            part = compact(group.take(rows), builder).permuted(order.tolist(), builder)
            clashing[part.shape].append((part, keys[rows]))
    return kept + [_sum(parts, builder) for parts in clashing.values()]


def compact(group: Group, builder: build.Builder) -> Group:
    """Return the group without the tables that no factor has, if those are most of them."""
    one_of, which = distinct_rows([group.which], len(group.which))
    if 2 * len(one_of) > group.tables.shape[0]:
        return group
    return Group(group.scopes, builder.gather(group.tables, [build.const(group.which[one_of])]), which)


def _sum(pieces: list[tuple[Group, Array]], builder: build.Builder) -> Group:
    parts = [part for part, _ in pieces]
    keys = np.concatenate([keys for _, keys in pieces])
    one_of, target = distinct_rows([keys], len(keys))
    starts = offsets(np.array([part.tables.shape[0] for part in parts]))
    sources = np.concatenate([start + part.which for start, part in zip(starts, parts, strict=False)])
    terms, which = from_entries(target, sources, len(one_of), int(starts[-1])), np.arange(len(one_of))
    lengths = np.diff(terms.row_at)
    if lengths.max() <= _MOST_TERMS_COMPARED:  # sums of the same tables share one table
        columns = [
            np.where(at < lengths, terms.columns.take(terms.row_at[:-1] + at, mode="clip"), -1)
            for at in range(lengths.max())
        ]
        kinds, which = distinct_rows(columns, len(one_of))
        terms = terms.take(kinds)
    tables = builder.sparse_product(terms, concatenated([part.tables for part in parts], builder))
    return Group(np.concatenate([part.scopes for part in parts])[one_of], tables, which)


def concatenated(parts: Sequence[ex.Expr], builder: build.Builder) -> ex.Expr:
    return parts[0] if len(parts) == 1 else builder.concat(parts, -len(parts[0].shape))


def unary_of(groups: list[Group], sizes: Array, state_at: Array, builder: build.Builder) -> ex.Expr:
    """Return the sum of the unary tables for each state of each variable, as [states]."""
    count, states = len(sizes), int(state_at[-1])
    if not groups:
        return build.const(np.zeros(states))
    if len(groups) == 1 and groups[0].tables.shape[0] == count == len(groups[0].scopes):
        in_order = np.arange(count)
        if (groups[0].scopes[:, 0] == in_order).all() and (groups[0].which == in_order).all():
            return build.reshape(groups[0].tables, (states,))
    unit = int(sizes[0]) if (sizes == sizes[0]).all() else 1
    parts, targets, sources, start = [], [], [], 0
    for group in (compact(group, builder) for group in groups):
        steps = np.arange(group.shape[0] // unit)
        parts.append(build.reshape(group.tables, (group.tables.shape[0] * len(steps), unit)))
        targets.append(state_at[group.scopes] // unit + steps)
        sources.append(start + group.which[:, None] * len(steps) + steps)
        start += parts[-1].shape[0]
    terms = from_entries(np.concatenate(targets, axis=None), np.concatenate(sources, axis=None), states // unit, start)
    return build.reshape(builder.sparse_product(terms, concatenated(parts, builder)), (states,))
