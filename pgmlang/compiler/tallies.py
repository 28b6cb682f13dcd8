"""Finds counts, noisy-ORs and `all_different` in a lowered formula, before any table exists.

The part of the formula that reads many variables is replaced by a stand-in for its total. What remains may read one
more variable, the head, and is evaluated for every total.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pgmlang import limits
from pgmlang.compiler import scopes
from pgmlang.compiler.lower import Lowering
from pgmlang.errors import OverBudget
from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array, distinct_rows, offsets, ragged_arange
from pgmlang.ir.tallies import AllDifferent, Counts, NoisyOrs, Stepped, Tallies
from pgmlang.limits import Budget
from pgmlang.tensor import build
from pgmlang.tensor.evaluate import Evaluator, Fault
from pgmlang.tensor.terms import REDUCTION, Splitter, Terms, is_scalar, joined

_COMPARISONS = {"==", "!=", "<", "<=", ">", ">="}
_PLAIN_DIFFERENT_BITS = 12  # up to here `all_different` is a table, whose messages are exact


class _Steps(NamedTuple):
    """Terms, with one for each variable that makes a difference. Each variable's least step is 0."""

    rows: Array  # [edges], ascending
    variables: Array  # [edges]
    steps: Array  # [edges, states]


def _steps(terms: Terms) -> tuple[_Steps, Array]:
    """And for each row, the least total."""
    rows, at = np.nonzero(terms.variables >= 0)
    one_of, edge = distinct_rows([rows, terms.variables[rows, at]], len(rows))
    steps = np.zeros((len(one_of), len(terms.values)))
    np.add.at(steps, edge, terms.values[:, rows, at].T)
    rows, variables, least = rows[one_of], terms.variables[rows, at][one_of], steps.min(axis=1)
    constant = np.where(terms.variables < 0, terms.values[0], 0.0).sum(axis=1)
    kept = steps.max(axis=1) > least
    found = _Steps(rows[kept], variables[kept], steps[kept] - least[kept, None])
    return found, constant + np.bincount(rows, least, len(constant))


def find(name: str, score: ex.Expr, rows: int, site: ex.Site, lowering: Lowering) -> Stepped | None:
    """Only for one example with its weights: learning needs tables."""
    if lowering.weights is None:
        return None
    return _Finder(name, score, rows, site, lowering.layout.sizes, lowering.budget).find()


@dataclass
class _Finder:
    """For one line's formula. `sizes` are the state counts of all variables."""

    name: str
    score: ex.Expr
    rows: int
    site: ex.Site
    sizes: Array
    budget: Budget

    def find(self) -> Stepped | None:
        leaves = scopes.reads(self.score)
        bits = sum(math.prod(leaf.shape) * math.log2(len(leaf.values)) for leaf in leaves)
        if (count := sum(math.prod(leaf.shape) for leaf in leaves)) < 3 or not limits.is_wide(count, 2 * bits):
            return None
        read = np.sort(scopes.side_by_side([leaf.which for leaf in leaves], self.rows, self.budget, self.site), axis=1)
        first = np.diff(read, axis=1, prepend=-1) > 0
        bits = (first * np.log2(self.sizes[read])).sum(axis=1)
        if not limits.is_wide(first.sum(axis=1), bits).any() and bits.max() <= _PLAIN_DIFFERENT_BITS:
            return None
        self._splitter, self._total = Splitter(self.score, self.rows, self.budget), build.read(np.array([0]), bits)
        try:
            if bits.max() > _PLAIN_DIFFERENT_BITS and (different := self._all_different()):
                return different
            wide = limits.is_wide(first.sum(axis=1), bits).any()
            return (self._counts() or self._noisy_ors()) if wide else None
        except (Fault, OverBudget):  # making the table will report it
            return None

    def _all_different(self) -> AllDifferent | None:
        match self.score:
            case ex.Apply(op="where", args=(ex.Reduce(op="all_different", args=(array,)), *outcomes)):
                hard = [own.value.tolist() for own in outcomes if isinstance(own, ex.Const)] == [[0], [-math.inf]]
                terms = self._splitter.entries(array) if hard else None
            case _:
                return None
        if terms is None or not np.array_equal(np.isnan(terms.values).any(axis=0), terms.variables < 0):
            return None
        rows, at = np.nonzero((terms.variables >= 0) & ((terms.variables >= 0).sum(axis=1, keepdims=True) > 1))
        variables = terms.variables[rows, at]
        if len(distinct_rows([rows, variables], len(rows))[0]) < len(rows):
            return None
        edge, state = ragged_arange(self.sizes[variables])
        codes = np.unique(terms.values[state, rows[edge], at[edge]], return_inverse=True)[1]
        scope_at = offsets(np.unique(rows, return_counts=True)[1])
        return AllDifferent(
            self.name, self.site, scope_at, variables.astype(np.int32), offsets(self.sizes[variables]), codes
        )

    # The formula around the total

    def _around(self, stand_in: Callable[[ex.Expr], tuple[_Steps, ex.Expr] | None]) -> tuple[_Steps, ex.Expr] | None:
        """The formula with a stand-in for each part that has one, if they all have the same steps."""
        found: list[_Steps] = []
        done: dict[ex.Expr, ex.Expr] = {}

        def rewritten(node: ex.Expr) -> ex.Expr:
            if node not in done and self._splitter.owner(node) is None:
                own = stand_in(node) if is_scalar(node) else None
                found.extend(own[:1] if own else ())
                done[node] = (
                    build.reshape(own[1], node.shape) if own else replace(node, args=tuple(map(rewritten, node.args)))
                )
            return done.get(node, node)

        outer = rewritten(self.score)
        same = all(all(map(np.array_equal, own, found[0])) for own in found[1:])
        return (found[0], outer) if found and same else None

    def _tallies(self, kind: type[Tallies], found: _Steps, outer: ex.Expr, totals: Array) -> Tallies | None:
        """`totals` are [row of a table, rows], and a table ends at its row's highest."""
        others = [leaf for leaf in scopes.reads(outer) if leaf is not self._total]
        head = scopes.side_by_side([leaf.which for leaf in others], self.rows, self.budget, self.site)
        if others and (head.min(initial=0) < 0 or not head.size or (head != head[:, :1]).any()):
            return None
        head, heads = head[:, :1].ravel(), len(others[0].values) if others else 0
        if others and (found.variables == head[found.rows]).any():
            return None

        def read(which: Array, values: Array) -> Array:
            if values is self._total.values:
                return totals[:, None]
            return np.broadcast_to(values.reshape(1, -1, *[1] * which.ndim), (1, heads, *which.shape))

        shape = (len(totals), max(heads, 1), self.rows)
        self.budget.require(40.0 * math.prod(shape), "the totals of a factor")
        tables = np.broadcast_to(Evaluator(outer, read)(), shape).transpose(2, 0, 1).astype(float)
        if not tables.max() <= limits.SCORE:
            if kind is NoisyOrs or found.steps.max(initial=0) > 1:  # that total may never occur
                return None
            row = int(np.argmax(~(tables.max(axis=(1, 2)) <= limits.SCORE)))
            hint = "look for a division by zero, the log or root of a negative number, or an overflow"
            raise self.site.error(
                f"the score of '{self.name}' is not a number, or +infinity, for some count", [row], hint
            )
        lengths = totals.max(axis=0).astype(np.int64) + 1
        tables = np.where(tables < -limits.SCORE, -np.inf, tables)[np.arange(len(totals)) < lengths[:, None]]
        rows = np.append(found.rows, np.arange(len(head)))
        order = np.argsort(rows, kind="stable")
        scope = np.append(found.variables, head)[order].astype(np.int32)
        edge, state = ragged_arange(self.sizes[scope])
        steps = np.pad(found.steps, [(0, len(head)), (0, 0)])[order[edge], np.minimum(state, found.steps.shape[1] - 1)]
        return kind(
            self.name,
            self.site,
            offsets(np.bincount(rows, minlength=self.rows)),
            scope,
            offsets(self.sizes[scope]),
            steps,
            heads,
            offsets(lengths * max(heads, 1)),
            tables.ravel(),
        )

    # Counts

    def _counts(self) -> Tallies | None:
        if (both := self._around(self._count)) is None:
            return None
        found, outer = both
        most = np.bincount(found.rows, found.steps.max(axis=1), self.rows).astype(np.int64)
        if most.max() >= limits.TABLE_ENTRIES:
            return None
        self.budget.require(8.0 * self.rows * most.max(), "the totals of a factor")
        return self._tallies(Counts, found, outer, np.minimum(np.arange(most.max() + 1)[:, None], most))

    def _count(self, node: ex.Expr) -> tuple[_Steps, ex.Expr] | None:
        terms, result = self._counted(node)
        if terms is None or not (np.abs(terms.values) < 2**31).all() or (terms.values % 1).any():
            return None
        found, least = _steps(terms)
        steps, unit = found.steps.astype(np.int64), np.zeros(self.rows, np.int64)
        np.gcd.at(unit, found.rows, np.gcd.reduce(steps, axis=1))
        scaled = self._apply("*", build.per_row(unit), self._total)
        total = self._apply("+", build.per_row(least.astype(np.int64)), scaled)
        return found._replace(steps=steps // unit[found.rows, None]), result(total)

    def _counted(self, node: ex.Expr) -> tuple[Terms | None, Callable[[ex.Expr], ex.Expr]]:
        """Terms to add up, and the node's value as a function of their sum."""
        op, split, zero = getattr(node, "op", ""), self._splitter.terms, build.const(0)
        if op in _COMPARISONS and all(arg.random for arg in node.args):
            left, right = (split(arg, "sum") for arg in node.args)
            difference = joined([left, right and right._replace(values=-right.values)])
            return difference, lambda total: self._apply(op, total, zero)
        reduction = REDUCTION.get(op, op)
        terms: Terms | None
        if reduction == "prod" and isinstance(node, ex.Reduce) and (own := self._splitter.entries(node.args[0])):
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

    def _noisy_ors(self) -> Tallies | None:
        """exp(score) must be linear in a product, which is then the chance that no variable fires."""
        both = self._around(self._product)
        if both is None or not self._linear(both[1], logged=True):
            return None
        return self._tallies(NoisyOrs, *both, np.broadcast_to([[0], [1]], (2, self.rows)))

    def _product(self, node: ex.Expr) -> tuple[_Steps, ex.Expr] | None:
        logs = self._splitter.terms(node, "prod")
        if logs is None or not (logs.values < np.inf).all() or not (logs.values.max(axis=0) > -np.inf).all():
            return None
        found, least = _steps(logs._replace(values=-logs.values))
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
