"""`auto`: exact when that is affordable, and otherwise belief propagation, or with energies gradient steps."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from pgmlang.errors import TooLarge, Unsuited
from pgmlang.inference import bp, enumeration, exact, gradient, ranking, structured
from pgmlang.inference.options import BpOptions, GradientOptions, NoOptions
from pgmlang.inference.query import Assignments, Marginals, Query
from pgmlang.ir.arrays import Array
from pgmlang.ir.variables import Variables

_DEFAULT_SECONDS = 20.0
_MOST_ENUMERATED_BITS = 16
_ENTRIES_PER_SECOND = 1e8  # the choice is made from this estimate and not from the clock, so that it is repeatable


def _affordable(options: BpOptions) -> float:
    seconds = options.seconds if math.isfinite(options.seconds) else _DEFAULT_SECONDS
    return min(seconds * _ENTRIES_PER_SECOND, exact.MOST_ENTRIES)


def for_energies(variables: Variables, free: Array) -> str:
    """The method for a model with energies, in which the variables with these numbers have no evidence."""
    few = float(np.log2(variables.sizes[free], dtype=float).sum()) <= _MOST_ENUMERATED_BITS
    return "enumerate" if few and not len(variables.real) else "gradient"


def _without_tables(query: Query) -> str | None:
    variables = query.graph.variables
    if not (query.graph.energies or len(variables.real)):
        return None
    return for_energies(variables, np.delete(np.arange(len(variables)), query.evidence.variables))


def check(query: Query) -> None:
    if _without_tables(query) == "gradient":
        gradient.check(query)


def marginals(query: Query, options: BpOptions) -> Marginals:
    if method := _without_tables(query):
        return (
            enumeration.marginals(query, NoOptions())
            if method == "enumerate"
            else gradient.marginals(query, GradientOptions())
        )
    with suppress(TooLarge):
        return structured.marginals(query, NoOptions(), _affordable(options))
    return bp.marginals(query, options)


def best(query: Query, options: BpOptions) -> Assignments:
    if method := _without_tables(query):
        return (
            enumeration.best(query, NoOptions()) if method == "enumerate" else gradient.best(query, GradientOptions())
        )
    with suppress(TooLarge):
        return structured.best(query, NoOptions(), _affordable(options))
    return bp.best(query, options)


def samples(query: Query, _: BpOptions) -> Assignments:
    if _without_tables(query):
        raise Unsuited("no method can sample from a model with energies or real variables")
    return structured.samples(query, NoOptions())


def top(query: Query, _: BpOptions) -> Assignments:
    return (enumeration if _without_tables(query) else ranking).top(query, NoOptions())


def marginal_best(query: Query, _: BpOptions) -> Assignments:
    return (enumeration if _without_tables(query) else ranking).marginal_best(query, NoOptions())
