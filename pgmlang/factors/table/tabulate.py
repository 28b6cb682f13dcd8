"""Evaluates a potential over the states of its variables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from pgmlang.autodiff.evaluate import Evaluator, Fault
from pgmlang.base import limits
from pgmlang.base.errors import Error
from pgmlang.base.limits import Budget
from pgmlang.factors.table.weighted import separate
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.problem import Potential
from pgmlang.graph.variables import Variables

_CHUNK_ENTRIES = 2**16  # of an intermediate array: it stays in cache
_STATE_CHUNK_ENTRIES = 2**20  # past this, even one factor is evaluated in parts


def tabulate(potential: Potential, variables: Variables, budget: Budget) -> tuple[FactorGroup, float]:
    """Return the potential's factors in their most compact form, and a constant that their scores leave out."""
    make = partial(FactorGroup, potential.name, potential.scopes, conditional=potential.conditional)
    score = potential.score
    count = len(potential.scopes)
    if isinstance(score, ex.Expr) and score.varies and score.random and (parts := separate(score)):
        offset, weights = (_tables(part, (), potential, budget) for part in (parts.offset, parts.weight))
        table = _tables(parts.table, potential.shape, potential, budget)
        with np.errstate(all="ignore"):
            in_range = np.abs(weights).max() * np.abs(table).max() <= limits.SCORE
        if in_range and np.abs(offset).max() <= limits.OFFSET:
            return make(table, np.broadcast_to(weights, count).copy()), float(np.broadcast_to(offset, count).sum())
    tables = _tables(score, potential.shape, potential, budget) if isinstance(score, ex.Expr) else score
    if not tables.max() <= limits.SCORE:
        raise not_a_score(tables, potential, variables)
    if tables.min() < -limits.SCORE:
        tables = np.where(tables < -limits.SCORE, -np.inf, tables)
    return make(tables), 0.0


def _tables(root: ex.Expr, shape: tuple[int, ...], potential: Potential, budget: Budget) -> Array:
    """Return the expression's value at every joint state, as [rows or 1, *shape]."""
    rows = len(potential.scopes) if root.varies else 1
    at = potential.site.span if potential.site else None
    remedy = "write the factor as a weight times a formula of the variables alone, which is stored once"
    budget.require(8.0 * rows * math.prod(shape), f"a table for each of {rows:,} factors", at, remedy)
    widest = max((math.prod(node.shape) for node in ex.walk(root) if node.random), default=1)
    fixed = 0  # this many leading variables are stepped through, one state at a time
    while fixed < len(shape) and widest * math.prod(shape[fixed:]) > _STATE_CHUNK_ENTRIES:
        fixed += 1
    free = shape[fixed:]
    step = max(1, _CHUNK_ENTRIES // max(1, widest * math.prod(free)))
    grids = np.indices(free, sparse=True)
    budget.hold(tables := np.empty((rows, *shape)))
    for prefix in np.ndindex(shape[:fixed]):
        evaluate = Evaluator(root, partial(read_states, [*map(np.array, prefix), *grids]))
        for first in range(0, rows, step):
            chunk = slice(first, first + step)
            try:
                values = evaluate(chunk)
            except Fault as fault:
                raise fault.error(turn_of(potential, first + fault.position[0])) from None
            np.moveaxis(tables[(chunk, *prefix)], 0, -1)[...] = values
    return tables


def read_states(states: Sequence[Array], which: Array, values: Array) -> Array:
    """Return the values that a `Read` gives, where `states[k]` has the states of position k of the scope."""
    result = None
    for position in np.unique(np.maximum(which, 0)).tolist() if states else ():
        state = np.minimum(states[position], len(values) - 1)  # a switched-off read may land on any variable
        value = values[state].reshape(*state.shape, *[1] * which.ndim)
        result = value if result is None else np.where(which == position, value, result)
    result = np.full(which.shape, values[0]) if result is None else result
    return np.broadcast_to(result, result.shape[: -which.ndim] + which.shape)


def turn_of(potential: Potential, row: int) -> int:
    return row if potential.turns is None else int(potential.turns[row])


def not_a_score(tables: Array, potential: Potential, variables: Variables) -> Error:
    row, *states = map(int, np.unravel_index(np.argmax(~(tables <= limits.SCORE)), tables.shape))
    assignment = ", ".join(
        f"{variables.name_of(number)} = {variables.block_of(number).domain.labels[state]}"
        for number, state in zip(potential.scopes[row].tolist(), states, strict=True)
    )
    value = tables[(row, *states)]
    fault = "not a number" if np.isnan(value) else "+infinity" if np.isinf(value) else f"above {limits.SCORE:g}"
    assert potential.site is not None
    return potential.site.error(
        f"the score of '{potential.name}' is {fault}{' when ' + assignment if assignment else ''}",
        [turn_of(potential, row)],
        "look for a division by zero, the log or root of a negative number, 0 * log(0) or an overflow; "
        "where(condition, a, b) can step around it",
    )
