"""Finds counts and noisy-ORs in a lowered formula, before any table exists.

The part of the formula that reads many variables is replaced by a stand-in for its total. What remains may read one
more variable, the head, and is evaluated for every total.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgmlang import limits
from pgmlang.compiler import all_different, scopes
from pgmlang.compiler import typed as ty
from pgmlang.compiler.lower import Lowering
from pgmlang.errors import OverBudget
from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array, equal_rows, offsets, ragged_arange
from pgmlang.ir.tallies import Counts, NoisyOrs, Stepped, Tallies
from pgmlang.limits import Budget
from pgmlang.tensor import build
from pgmlang.tensor.evaluate import Evaluator, Fault
from pgmlang.tensor.terms import REDUCTION, Splitter, Steps, Terms, is_scalar, joined, steps_of

_PLAIN_DIFFERENT_BITS = 12  # up to here `all_different` is a table, whose messages are exact

Replaced = tuple[Steps, ex.Expr]  # what a formula adds up, and the formula in terms of the stand-in


def find(name: str, score: ex.Expr, rows: int, site: ex.Site, lowering: Lowering) -> Sequence[Stepped]:
    """The line's factors, or none if they must be tables. Learning needs tables, so this needs the weights."""
    leaves, sizes, budget = scopes.reads(score), lowering.layout.sizes, lowering.budget
    count = sum(math.prod(leaf.shape) for leaf in leaves)
    most_bits = sum(math.prod(leaf.shape) * math.log2(len(leaf.values)) for leaf in leaves)
    if lowering.weights is None or count < 3 or not (limits.is_wide(count, 0) or most_bits > _PLAIN_DIFFERENT_BITS):
        return []
    read = np.sort(scopes.side_by_side([leaf.which for leaf in leaves], rows, budget, site), axis=1)
    distinct = np.diff(read, axis=1, prepend=-1) > 0
    bits = (distinct * np.log2(sizes[read])).sum(axis=1)
    wide, large = limits.is_wide(distinct.sum(axis=1), bits).any(), bits.max() > _PLAIN_DIFFERENT_BITS
    if not (wide or large):
        return []
    splitter = Splitter(score, rows, budget)
    try:
        if large and (different := all_different.find(name, score, site, splitter, sizes)):
            return different
        return _Finder(name, score, rows, site, sizes, budget, splitter).find() if wide else []
    except Fault as fault:
        raise fault.error() from None
    except OverBudget:  # making the table will report it
        return []


@dataclass
class _Finder:
    """For one line's formula. `sizes` are the state counts of all variables."""

    name: str
    score: ex.Expr
    rows: int
    site: ex.Site
    sizes: Array
    budget: Budget
    splitter: Splitter

    def __post_init__(self) -> None:
        self._total = build.read(np.array([0]), np.empty(0))

    def find(self) -> list[Tallies]:
        """A total takes in all that it can, as `sum(x) - y`; but `abs(sum(x) - y) * y` needs `sum(x)` alone."""
        return self._counts(self._count) or self._counts(self._bare_count) or self._noisy_ors()

    # The formula around the total

    def _around(self, stand_in: Callable[[ex.Expr], Replaced | None]) -> Replaced | None:
        """The formula with a stand-in for each part that has one, if they all have the same steps."""
        found: list[Steps] = []
        done: dict[ex.Expr, ex.Expr] = {}

        def rewritten(node: ex.Expr) -> ex.Expr:
            if node in done or self.splitter.owner(node) is not None:
                return done.get(node, node)
            if is_scalar(node) and (own := stand_in(node)):
                found.append(own[0])
                done[node] = build.reshape(own[1], node.shape)
            else:
                done[node] = replace(node, args=tuple(map(rewritten, node.args)))
            return done[node]

        outer = rewritten(self.score)
        same = all(all(map(np.array_equal, own, found[0])) for own in found[1:])
        return (found[0], outer) if found and same else None

    def _tallies(self, kind: type[Tallies], found: Steps, outer: ex.Expr, totals: Array) -> list[Tallies]:
        """`totals` are [row of a table, rows], and a table ends at its row's highest."""
        others = [leaf.which for leaf in scopes.reads(outer) if leaf is not self._total]
        read = scopes.side_by_side(others, self.rows, self.budget, self.site)
        head = read.max(axis=1, initial=-1)  # -1 where a row has none
        if ((read >= 0) & (read != head[:, None])).any() or (found.variables == head[found.rows]).any():
            return []
        heads = np.where(head < 0, 0, self.sizes[head])
        try:
            tables = self._tables(outer, totals, max(heads.max(), 1))
            sound = tables.max(axis=(1, 2)) <= limits.SCORE
            if not sound.all():
                cause = f"the score of '{self.name}' is not a number, or +infinity, for some count"
                hint = "look for a division by zero, the log or root of a negative number, or an overflow"
                raise Fault(self.site, cause, [int(sound.argmin())], hint)
        except Fault:
            if kind is Counts and found.steps.max(initial=0) <= 1:  # every total occurs
                raise
            self._tables(outer, totals[:1], max(heads.max(), 1))  # the first always does
            return []
        tables = np.where(tables < -limits.SCORE, -np.inf, tables)
        lengths = totals.max(axis=0).astype(np.int64) + 1
        return [
            self._group(kind, found.take(rows), head[rows], tables[rows], lengths[rows])
            for rows in equal_rows(heads[:, None])
        ]

    def _tables(self, outer: ex.Expr, totals: Array, columns: int) -> Array:
        """[rows, totals, columns]: a column for each state of the head, whose last state repeats."""

        def read(which: Array, values: Array) -> Array:
            if values is self._total.values:
                return totals[:, None]
            each = values.take(np.arange(columns), mode="clip").reshape(1, -1, *[1] * which.ndim)
            return np.broadcast_to(each, (1, columns, *which.shape))

        shape = (len(totals), columns, self.rows)
        self.budget.require(40.0 * math.prod(shape), "the totals of a factor")
        return np.broadcast_to(Evaluator(outer, read)(), shape).transpose(2, 0, 1).astype(float)

    def _group(self, kind: type[Tallies], found: Steps, head: Array, tables: Array, lengths: Array) -> Tallies:
        """Of rows whose heads have the same number of states, or that have none."""
        head = head[head >= 0]
        heads = int(self.sizes[head[0]]) if len(head) else 0
        rows = np.append(found.rows, np.arange(len(head)))
        order = np.argsort(rows, kind="stable")
        scope = np.append(found.variables, head)[order].astype(np.int32)
        edge, state = ragged_arange(self.sizes[scope])
        steps = np.pad(found.steps, [(0, len(head)), (0, 0)])[order[edge], np.minimum(state, found.steps.shape[1] - 1)]
        tables = tables[np.arange(tables.shape[1]) < lengths[:, None], : max(heads, 1)]
        scope_at, step_at = offsets(np.bincount(rows, minlength=len(lengths))), offsets(self.sizes[scope])
        table_at = offsets(lengths * max(heads, 1))
        return kind(self.name, self.site, scope_at, scope, step_at, steps, heads, table_at, tables.ravel())

    # Counts

    def _counts(self, stand_in: Callable[[ex.Expr], Replaced | None]) -> list[Tallies]:
        if (both := self._around(stand_in)) is None:
            return []
        found, outer = both
        most = np.bincount(found.rows, found.steps.max(axis=1), self.rows).astype(np.int64)
        if most.max() >= limits.TABLE_ENTRIES:
            return []
        self.budget.require(8.0 * self.rows * most.max(), "the totals of a factor")
        return self._tallies(Counts, found, outer, np.minimum(np.arange(most.max() + 1)[:, None], most))

    def _bare_count(self, node: ex.Expr) -> Replaced | None:
        return self._count(node) if isinstance(node, ex.Reduce | ex.MatMul) else None

    def _count(self, node: ex.Expr) -> Replaced | None:
        terms, result = self._counted(node)
        if terms is None or not (np.abs(terms.values) < 2**31).all() or (terms.values % 1).any():
            return None
        found, least = steps_of(terms)
        steps, unit = found.steps.astype(np.int64), np.zeros(self.rows, np.int64)
        np.gcd.at(unit, found.rows, np.gcd.reduce(steps, axis=1))
        scaled = self._apply("*", build.per_row(unit), self._total)
        total = self._apply("+", build.per_row(least.astype(np.int64)), scaled)
        return found._replace(steps=steps // unit[found.rows, None]), result(total)

    def _counted(self, node: ex.Expr) -> tuple[Terms | None, Callable[[ex.Expr], ex.Expr]]:
        """Terms to add up, and the node's value as a function of their sum."""
        op, split, zero = getattr(node, "op", ""), self.splitter.terms, build.const(0)
        if op in ty.COMPARISONS and all(arg.random for arg in node.args):
            left, right = (split(arg, "sum") for arg in node.args)
            difference = joined([left, right and right._replace(values=-right.values)])
            return difference, lambda total: self._apply(op, total, zero)
        reduction = REDUCTION.get(op, op)
        terms: Terms | None
        if reduction == "prod" and isinstance(node, ex.Reduce) and (own := self.splitter.entries(node.args[0])):
            if (np.abs(own.values) == 1).all():
                return own._replace(values=(own.values < 0) * 1.0), lambda n: self._apply("**", build.const(-1), n)
            reduction, terms = "min", own
        elif reduction in ("any", "all", "max", "min"):
            terms = split(node, reduction)
        else:
            return split(node, "sum"), lambda total: total
        if terms is None or (reduction in ("max", "min") and not np.isin(terms.values, (0, 1)).all()):
            return None, lambda total: total
        some = reduction in ("any", "max")
        counted = terms._replace(values=((terms.values != 0) == some) * 1.0)
        return counted, lambda total: self._apply(">" if some else "==", total, zero)

    def _apply(self, op: str, *args: ex.Expr) -> ex.Expr:
        return build.Builder(self.budget, self.site.span).apply(op, *args)

    # Noisy-ORs

    def _noisy_ors(self) -> list[Tallies]:
        """exp(score) must be linear in a product, which is then the chance that no variable fires."""
        both = self._around(self._product)
        if both is None or not self._linear(both[1], logged=True):
            return []
        return self._tallies(NoisyOrs, *both, np.broadcast_to([[0], [1]], (2, self.rows)))

    def _product(self, node: ex.Expr) -> Replaced | None:
        logs = self.splitter.terms(node, "prod")
        if logs is None or not (logs.values < np.inf).all() or not (logs.values.max(axis=0) > -np.inf).all():
            return None
        found, least = steps_of(logs._replace(values=-logs.values))
        if not (np.abs(least) < 500).all():
            return None
        return found, self._apply("*", build.per_row(np.exp(-least)), self._apply("not", self._total))

    def _linear(self, node: ex.Expr, logged: bool) -> bool:
        """Whether the node, or if it is `logged` its exponential, is a linear function of the stand-in."""
        moving = [at for at, arg in enumerate(node.args) if self._total in scopes.reads(arg)]
        op = node.op if isinstance(node, ex.Apply) else None
        if not moving or node.args == (self._total,):
            return True
        if op == "log" and logged:
            return self._linear(node.args[0], logged=False)
        chooses = isinstance(node, ex.Reshape | ex.Concat) or (op == "where" and 0 not in moving)
        chooses |= isinstance(node, ex.Gather) and moving == [0]
        if logged:
            keeps = op == "+" and len(moving) == 1
        else:
            keeps = op in ("+", "negative") or isinstance(node, ex.Distribution)
            keeps |= (op == "*" and len(moving) == 1) or (op == "/" and moving == [0])
        return (chooses or keeps) and all(self._linear(node.args[at], logged) for at in moving)
