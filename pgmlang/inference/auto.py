"""`auto`: exact when that is affordable, and otherwise belief propagation."""

from __future__ import annotations

import math
from contextlib import suppress

from pgmlang.errors import TooLarge
from pgmlang.inference import bp, exact
from pgmlang.inference.options import BpOptions, NoOptions
from pgmlang.inference.query import Assignments, Marginals, Query

_DEFAULT_SECONDS = 20.0
_ENTRIES_PER_SECOND = 1e8  # the choice is made from this estimate and not from the clock, so that it is repeatable


def _affordable(options: BpOptions) -> float:
    seconds = options.seconds if math.isfinite(options.seconds) else _DEFAULT_SECONDS
    return min(seconds * _ENTRIES_PER_SECOND, exact.MOST_ENTRIES)


def check(query: Query) -> None:
    bp.check(query)


def marginals(query: Query, options: BpOptions) -> Marginals:
    with suppress(TooLarge):
        return exact.marginals(query, NoOptions(), _affordable(options))
    return bp.marginals(query, options)


def best(query: Query, options: BpOptions) -> Assignments:
    with suppress(TooLarge):
        return exact.best(query, NoOptions(), _affordable(options))
    return bp.best(query, options)


def samples(query: Query, _: BpOptions) -> Assignments:
    return exact.samples(query, NoOptions())
