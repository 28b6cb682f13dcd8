"""Chooses the fastest belief-propagation kernel that is safe for a graph."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from pgmlang.backends.cpu.adjacency import Adjacency
from pgmlang.backends.cpu.bp_general import GeneralMessages
from pgmlang.ir.arrays import Array
from pgmlang.ir.flat import Flat
from pgmlang.ir.graph import FactorGroup
from pgmlang.limits import Budget

# What float32 can take. It holds e^±87, and 7 digits.
_MOST_NEIGHBOURS = 4096  # rounding errors of 6e-8 can add up, message by message
_SPREAD_OF_PRODUCTS = 70.0  # of all the tables at a variable, and the widest once more, leaving e^−17 for precision
_SPREAD_OF_SUMS = 60.0  # of one table, if messages are logs
_SPREAD_OF_MAXIMA = 1000.0  # of one table: sums of this size keep four decimals
_SMALL_ENTRIES = 20_000  # below this a float64 sweep takes under a millisecond, and needs fewer kernels

_REMEDY = "use fewer variables or states"


class Messages(Protocol):
    """All the messages of one run. A change is measured in the log of a message."""

    precision: str
    nanoseconds: float  # a rough cost of one sweep

    def sweep(self, first: int, count: int, damping: float, tol: float) -> Array:
        """Runs `count` sweeps after the `first` done, or fewer if one changes less than `tol`. Returns each change."""

    def log_messages(self) -> tuple[Array, Array]:
        """The messages to the variables, and where that of each edge starts."""

    def log_beliefs(self) -> Array:
        """Laid out as `Flat.unary`, and not normalised."""

    def marginals(self) -> tuple[Array, float]:
        """Laid out as `Flat.unary`, with the Bethe estimate of log Z. That is −∞ if a variable has no state left."""


class CpuMessages(Messages, Protocol):
    """Messages that can be saved and restored, so that a run can start where a similar one ended."""

    def edge_messages(self) -> Array:
        """Returns a copy of the float64 log-messages to the variables, edge after edge in the order of `Flat.scope`."""

    def start_from(self, messages: Array) -> None:
        """Replaces the messages by these, laid out as `edge_messages`, each up to a constant. Sweep 0 comes next."""


def wants_single(groups: list[FactorGroup], precision: str, shares: Array | None) -> bool:
    """Whether to use float32 where it is safe, on any back end."""
    small = sum(group.count * group.entries for group in groups) < _SMALL_ENTRIES
    return shares is None and (precision == "single" or (precision == "auto" and not small))


def uniform_messages(
    flat: Flat,
    links: Adjacency,
    groups: list[FactorGroup],
    maximise: bool,
    schedule: str,
    precision: str,
    budget: Budget,
    shares: Array | None = None,
) -> CpuMessages:
    """`groups` are the factors of `flat`. Every variable must have a state whose unary score is finite."""
    if (
        wants_single(groups, precision, shares)
        and schedule != "residual"
        and (fast := _single(flat, links, groups, maximise, schedule, budget))
    ):
        return fast
    budget.require(GeneralMessages.bytes_needed(flat), "belief propagation", remedy=_REMEDY)
    return GeneralMessages(flat, links, maximise, schedule, shares)


def _single(
    flat: Flat, links: Adjacency, groups: list[FactorGroup], maximise: bool, schedule: str, budget: Budget
) -> CpuMessages | None:
    size = int(flat.sizes.max(initial=0))
    if size < 2 or {group.shape for group in groups} != {(size, size)} or flat.sizes.min() != size:
        return None
    degree = int(np.diff(links.edge_at).max())
    if degree > _MOST_NEIGHBOURS:
        return None
    from pgmlang.backends.cpu import bp_binary, bp_pairwise, pair_setup  # these import numba

    spreads = [pair_setup.spreads(group) for group in groups]
    widest = max(float(spread.max()) for spread in spreads)
    if widest > (_SPREAD_OF_MAXIMA if maximise else _SPREAD_OF_SUMS):
        return None
    if size == 2 and schedule == "parallel" and (maximise or widest <= bp_binary.STRONGEST_SUM):
        budget.require(bp_binary.BinaryMessages.bytes_needed(flat), "belief propagation", remedy=_REMEDY)
        return bp_binary.BinaryMessages(flat, links, groups, maximise)
    products = widest * (degree + 1) <= _SPREAD_OF_PRODUCTS
    if not (products or maximise):
        each = np.concatenate([np.broadcast_to(spread, g.count) for spread, g in zip(spreads, groups, strict=True)])
        products = np.bincount(flat.scope, np.repeat(each, 2)).max() + widest <= _SPREAD_OF_PRODUCTS
    needed = bp_pairwise.PairwiseMessages.bytes_needed(flat, groups, maximise)
    budget.require(needed, "belief propagation", remedy=_REMEDY)
    return bp_pairwise.PairwiseMessages(
        flat, links, groups, maximise, maximise or not products, schedule == "sequential"
    )
