"""The expectation of factors, as a polynomial in the entries of one example's point.

A table of k truth values has a term for each subset of them, whose coefficient is an alternating sum of its entries
(the Möbius transform). So `0.5 * (a and b and c)` is the one term 0.5·a·b·c. A variable with more states has a term for
each state but the first, whose probability is 1 less the others'.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from pgmlang.autodiff import build
from pgmlang.factors.table.learned import Group, concatenated
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, offsets

_MOST_ENTRIES = 2**8  # of a table. The sums alternate, so with more float32 would lose too much
_MOST_TERMS = 2**18
_ROUNDING = 1e-13  # of the largest entry of a table; a smaller coefficient is taken for 0


class Terms(NamedTuple):
    """The terms of one degree."""

    variables: Array  # [terms, degree]: entries of the point, ascending in each row
    coefficients: Array  # [terms], into `Polynomial.coefficients`


class Polynomial(NamedTuple):
    coefficients: ex.Expr
    by_degree: dict[int, Terms]


def _of_first_example(group: Group, examples: int, labels: int) -> Group | None:
    """Return the factors of the first example, if every example has the same ones."""
    count, uneven = divmod(len(group.scopes), examples)
    if uneven or group.scopes[:count].max() >= labels or (group.which[count:] != group.which[:-count]).any():
        return None
    return group.take(np.arange(count)) if (group.scopes[count:] - group.scopes[:-count] == labels).all() else None


def _differences(size: int) -> Array:
    """Return the matrix that turns scores into the first, and what each of the others adds to that."""
    matrix = np.eye(size)
    matrix[0, 1:] = -1.0
    return matrix


def polynomial_of(groups: Sequence[Group], examples: int, sizes: Array, builder: build.Builder) -> Polynomial | None:
    """Return the expected score of one example's factors; or None if the examples differ in it, or it is too long."""
    parts, start, found = list[ex.Expr](), 0, defaultdict[int, list[Terms]](list)
    entry_at = np.arange(len(sizes)) - 1 if (sizes == 2).all() else offsets(sizes)  # plus a state that is not 0
    for group in groups:
        size, first = math.prod(group.shape), _of_first_example(group, examples, len(sizes))
        if first is None or size > _MOST_ENTRIES or max(len(first.which), first.tables.shape[0]) * size > _MOST_TERMS:
            return None
        tables = build.reshape(first.tables, (first.tables.shape[0], size))
        differences = reduce(np.kron, map(_differences, group.shape))
        coefficients, used = builder.matmul(tables, build.const(differences)), np.ones(tables.shape, bool)
        if isinstance(tables, ex.Const) and isinstance(coefficients, ex.Const):
            if not np.isfinite(tables.value).all():
                return None
            used = np.abs(coefficients.value[0]) > _ROUNDING * np.abs(tables.value[0]).max(axis=1, keepdims=True)
        factors, subsets = np.nonzero(used[first.which])
        states = np.indices(group.shape).reshape(-1, size).T[subsets]
        places, degrees = start + first.which[factors] * size + subsets, np.count_nonzero(states, axis=1)
        variables = np.sort(np.where(states, entry_at[first.scopes[factors]] + states, sizes.sum()), axis=1)
        for degree in np.unique(degrees).tolist():
            found[degree].append(Terms(variables[degrees == degree, :degree], places[degrees == degree]))
        parts.append(build.reshape(coefficients, (used.size,)))
        start += used.size
    by_degree = {degree: Terms(*map(np.concatenate, zip(*some, strict=True))) for degree, some in found.items()}
    return Polynomial(concatenated(parts or [build.const(np.empty(0))], builder), by_degree)
