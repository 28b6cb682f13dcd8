"""Gives each factor of a graph to the fastest belief-propagation kernel that is safe for it.

Pairs are sorted into *batches* by their number of states and by what they need of a kernel. From the costliest down, a
batch joins another, gets a kernel to itself, or goes to the float64 kernel with all the larger factors, whichever is
estimated to be fastest. `parts` makes one run of them.
"""

from __future__ import annotations

from enum import IntFlag
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.flat import Flat, some_factors
from pgmlang.graph.groups import FactorGroup, Kind
from pgmlang.kernels.bp.general import GeneralMessages
from pgmlang.kernels.bp.lane_layout import Layout, lay_out
from pgmlang.kernels.bp.parts import (
    EXCHANGE_NANOSECONDS,
    NANOSECONDS_PER_SHARED_STATE,
    CpuMessages,
    JoinedMessages,
    Messages,
    Part,
    float64_part,
)
from pgmlang.kernels.graphs.adjacency import Adjacency, adjacency
from pgmlang.kernels.graphs.subgraph import subgraph

if TYPE_CHECKING:
    from pgmlang.kernels.bp.binary import BinaryMessages
    from pgmlang.kernels.bp.lanes import StateMessages
    from pgmlang.kernels.bp.pairwise import PairwiseMessages

__all__ = ["CpuMessages", "Messages", "divided", "kernel_costs", "uniform_messages", "wants_single"]

# What float32 can take. It holds e^±87, and 7 digits. The *spread* of a table is from its highest score to its lowest.
_MOST_NEIGHBOURS = 4096  # rounding errors of 6e-8 can add up, message by message
_SPREAD_OF_PRODUCTS = 70.0  # of all the tables at a variable, and one of them once more, leaving e^−17 for precision
_SPREAD_OF_ODDS = 16.0  # of one binary table: e^16 is 2^23, so four such messages multiply safely
_SPREAD_OF_LOGS = 1000.0  # of one table: sums of this size keep four decimals
_SPREAD_OF_STRONG = 1e6  # of the finite scores of one table, in a kernel that watches its own precision
_SMALL_ENTRIES = 20_000  # below this a float64 sweep takes under a millisecond, and needs fewer kernels

_REMEDY = "use fewer variables or states"


class _Needs(IntFlag):
    """What a factor needs of a kernel. Each makes the kernel slower for all its factors."""

    LOGS = 1  # with a number for each state
    STRONG = 2  # likewise
    LOG_ODDS = 4  # in the binary kernel
    STATES = 8  # the binary kernel cannot take it
    TABLES = 16  # it is not an attractive Potts factor, so lanes need its table
    PAIRWISE = 32  # lanes cannot take it
    FLOAT64 = 64


class _Batch(NamedTuple):
    """Factors for one kernel."""

    size: int  # the most states of a variable
    needs: int
    factors: int
    dense: int  # how many of them are neither Potts nor truncated linear
    float64_nanoseconds: float  # for a sweep of them on the general kernel
    members: list[tuple[int, Array | None]]  # a group's number, and which of its factors (None for all)

    def plus(self, other: _Batch) -> _Batch:
        padding = _Needs.STATES if self.size != other.size else 0
        return _Batch(
            max(self.size, other.size),
            self.needs | other.needs | padding,
            self.factors + other.factors,
            self.dense + other.dense,
            self.float64_nanoseconds + other.float64_nanoseconds,
            self.members + other.members,
        )


def wants_single(groups: list[FactorGroup], precision: str) -> bool:
    """Returns whether to use float32 where it is safe, on any back end."""
    small = sum(group.count * group.entries for group in groups) < _SMALL_ENTRIES
    return precision == "single" or (precision == "auto" and not small)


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
    """Returns the messages with which belief propagation starts, on the fastest kernels.

    `groups` are the factors of `flat`. Every variable must have a state whose unary score is finite.
    """
    groups, batches = _plan(flat, links, groups, maximise, schedule, precision, shares)
    if not batches:
        budget.require(GeneralMessages.bytes_needed(flat), "belief propagation", remedy=_REMEDY)
        return GeneralMessages(flat, links, maximise, schedule, shares)
    batch = batches[0]
    if batch.factors < len(flat.table_at) or not _fits(batch, flat.sizes).all():
        parts = _parts(batches, flat, links, groups, maximise, schedule, budget, shares)
        return JoinedMessages(flat, parts, maximise, schedule, shares)
    kernel = _float32_kernel(batch, flat, links, groups, maximise, schedule, budget, shares)
    if not kernel.may_be_imprecise:
        return kernel
    whole = Part(kernel, np.arange(len(flat.sizes)), np.arange(batch.factors))  # which can then go on in float64
    return JoinedMessages(flat, [whole], maximise, schedule, shares)


def divided(
    flat: Flat,
    links: Adjacency,
    groups: list[FactorGroup],
    maximise: bool,
    schedule: str,
    precision: str,
    budget: Budget,
    shares: Array | None = None,
) -> list[Part]:
    """Returns the kernels of `uniform_messages` as parts, to which a caller can add others."""
    groups, batches = _plan(flat, links, groups, maximise, schedule, precision, shares)
    return _parts(batches, flat, links, groups, maximise, schedule, budget, shares)


def kernel_costs(flat: Flat, links: Adjacency, groups: list[FactorGroup]) -> list[tuple[FactorGroup, str, int, float]]:
    """Returns where sum-product with the default options runs each group's factors.

    A row has the group, the name of a kernel, how many of the group's factors it takes, and their rough nanoseconds for
    one sweep on one core.
    """
    rows, left = [], [group.count for group in groups]
    for batch in _plan(flat, links, groups, False, "parallel", "auto", None)[1]:
        scopes = [groups[number].scopes[slice(None) if rows is None else rows] for number, rows in batch.members]
        pairs = flat._replace(scope=np.concatenate(scopes, axis=None), scope_at=2 * np.arange(batch.factors + 1))
        states, layout = batch.needs & _Needs.STATES, _layout(batch, adjacency(pairs), False)
        logs = batch.needs & (_Needs.LOGS if states else _Needs.LOG_ODDS)
        name = ("pairwise" if layout is None else "lanes" if states else "binary") + (" in logs" if logs else "")
        for number, chosen in batch.members:
            group = groups[number]
            count = group.count if chosen is None else int(chosen.sum())
            alone = batch._replace(factors=count, dense=count * _is_dense(group))
            rows.append((group, name, count, _in_lanes(alone, False, layout) if layout else _in_pairwise(alone, False)))
            left[number] -= count
    rest = zip(groups, left, strict=True)
    return rows + [(group, "general", count, count * _float64_nanoseconds(group)) for group, count in rest if count]


def _is_dense(group: FactorGroup) -> bool:
    return group.kind not in (Kind.POTTS, Kind.TRUNCATED_LINEAR)


def _float64_nanoseconds(group: FactorGroup) -> float:
    """Returns the rough cost of a sweep of one of the group's factors on the general kernel."""
    return 4.0 * (group.entries + 6 * sum(group.shape))


def _plan(
    flat: Flat,
    links: Adjacency,
    groups: list[FactorGroup],
    maximise: bool,
    schedule: str,
    precision: str,
    shares: Array | None,
) -> tuple[list[FactorGroup], list[_Batch]]:
    """Returns the groups as float32 kernels take them, and a batch for each such kernel. The rest is for float64."""
    has_pairs = any(group.arity == 2 for group in groups)
    if schedule == "residual" or not has_pairs or not wants_single(groups, precision):
        return groups, []
    from pgmlang.kernels.bp.pair_setup import reweighted

    groups = groups if shares is None else reweighted(groups, shares)
    batches = _sorted_pairs(flat, links, groups, maximise, schedule, shares is not None)
    uses_float64 = sum(batch.factors for batch in batches) < len(flat.table_at)
    kernels: list[_Batch] = []
    for batch in sorted(batches, key=lambda batch: -batch.float64_nanoseconds):
        border = NANOSECONDS_PER_SHARED_STATE * min(2 * batch.factors * batch.size, len(flat.unary))
        another_part = EXCHANGE_NANOSECONDS + border if kernels or uses_float64 else 0.0
        alone = _nanoseconds(batch, maximise) + another_part
        in_float64 = batch.float64_nanoseconds + (border * bool(kernels) if uses_float64 else another_part)
        joined = [_nanoseconds(kernel.plus(batch), maximise) - _nanoseconds(kernel, maximise) for kernel in kernels]
        cheapest = int(np.argmin([in_float64, alone, *joined]))
        if cheapest == 0:
            uses_float64 = True
        elif cheapest == 1:
            kernels.append(batch)
        else:
            kernels[cheapest - 2] = kernels[cheapest - 2].plus(batch)
    return groups, kernels


def _sorted_pairs(
    flat: Flat, links: Adjacency, groups: list[FactorGroup], maximise: bool, schedule: str, has_shares: bool
) -> list[_Batch]:
    """Returns the pairs that float32 can take, in a batch for each size and set of needs."""
    from pgmlang.kernels.bp.lanes import is_attractive_potts
    from pgmlang.kernels.bp.pair_setup import WIDEST_PLAIN, spreads

    pairs = {number: group for number, group in enumerate(groups) if group.arity == 2 and group.entries > 1}
    spread_of = {number: spreads(group) for number, group in pairs.items()}
    degree = np.diff(links.edge_at)
    most_neighbours = int(degree.max())
    # A wider table is never multiplied with others, so it adds no load to its variables.
    mild = {number: np.where(spread > _SPREAD_OF_PRODUCTS / 2, 0.0, spread) for number, spread in spread_of.items()}
    load = None
    if not maximise and any(spread.max() * (most_neighbours + 1) > _SPREAD_OF_PRODUCTS for spread in mild.values()):
        ends = np.concatenate([group.scopes for group in pairs.values()], axis=None)
        each = np.concatenate([np.broadcast_to(mild[number], group.count) for number, group in pairs.items()])
        load = np.bincount(ends, np.repeat(each, 2))

    batches: dict[tuple[int, int], _Batch] = {}
    for number, group in pairs.items():
        spread, (first, second), size = spread_of[number], group.scopes.T, max(group.shape)
        finite_spread = spreads(group, finite=True) if spread.max() == np.inf else spread
        total_spread = 2 * spread if load is None else np.maximum(load[first], load[second]) + spread
        at_hub = most_neighbours > _MOST_NEIGHBOURS and np.maximum(degree[first], degree[second]) > _MOST_NEIGHBOURS
        not_in_lanes = has_shares or schedule != "parallel" or spread > _SPREAD_OF_LOGS
        conditions = {
            _Needs.LOGS: maximise or has_shares or (total_spread > _SPREAD_OF_PRODUCTS) | (spread > mild[number]),
            _Needs.STRONG: spread > (_SPREAD_OF_LOGS if maximise else WIDEST_PLAIN),
            _Needs.LOG_ODDS: maximise or spread > _SPREAD_OF_ODDS,
            _Needs.STATES: group.shape != (2, 2) or not_in_lanes,
            _Needs.TABLES: not is_attractive_potts(group),
            _Needs.PAIRWISE: not_in_lanes,
            _Needs.FLOAT64: (finite_spread > _SPREAD_OF_STRONG) | at_hub,
        }
        needs = np.asarray(sum(np.uint8(need) * holds for need, holds in conditions.items()))
        counts = np.bincount(needs)
        for kind in np.flatnonzero(counts[: _Needs.FLOAT64]).tolist():
            rows = None if counts[kind] == len(needs) else needs == kind
            count = group.count if rows is None else int(counts[kind])
            in_float64 = count * _float64_nanoseconds(group)
            batch = _Batch(size, kind, count, count * _is_dense(group), in_float64, [(number, rows)])
            batches[size, kind] = batches[size, kind].plus(batch) if (size, kind) in batches else batch
    return list(batches.values())


def _nanoseconds(batch: _Batch, maximise: bool) -> float:
    """Returns the rough cost of a sweep of the batch in float32, if its graph is regular."""
    return min(_in_lanes(batch, maximise), _in_pairwise(batch, maximise))


def _in_pairwise(batch: _Batch, maximise: bool) -> float:
    from pgmlang.kernels.bp import pairwise

    slowdown = 1.0 if maximise else 3.0 if batch.needs & _Needs.STRONG else 2.0 if batch.needs & _Needs.LOGS else 1.0
    return 2 * batch.factors * pairwise.message_nanoseconds(batch.size, batch.dense / batch.factors) * slowdown


def _in_lanes(batch: _Batch, maximise: bool, layout: Layout | None = None) -> float:
    """Returns the rough cost of a sweep with a variable in each lane, or ∞ if the batch cannot run so."""
    from pgmlang.kernels.bp import binary, lanes

    slots, scattered = (len(layout.edges), float(np.mean(layout.partner < 0))) if layout else (2 * batch.factors, 0.0)
    if not batch.needs & _Needs.STATES:
        message, logs = binary.message_nanoseconds(scattered), batch.needs & _Needs.LOG_ODDS
    elif (
        batch.needs & _Needs.PAIRWISE
        or (batch.needs & _Needs.STRONG and batch.needs & _Needs.TABLES)
        or batch.size > lanes.MOST_STATES
        or batch.size * slots >= 2**31  # messages are found by int32
    ):
        return np.inf
    else:
        message = lanes.message_nanoseconds(batch.size, not batch.needs & _Needs.TABLES, scattered)
        logs = batch.needs & _Needs.LOGS
    return slots * message * (3.0 if logs and not maximise else 1.0)


def _layout(batch: _Batch, links: Adjacency, maximise: bool) -> Layout | None:
    """Returns the batch's variables in lanes, or None if the pairwise kernel is faster on this graph."""
    if not batch.needs & _Needs.STATES:
        return lay_out(links)
    to_beat = _in_pairwise(batch, maximise)
    if _in_lanes(batch, maximise) > to_beat:
        return None
    layout = lay_out(links)
    return layout if _in_lanes(batch, maximise, layout) <= to_beat else None


def _fits(batch: _Batch, sizes: Array) -> Array:
    """Returns whether the batch's kernel can hold a variable of each size."""
    fits: Array = sizes <= batch.size if batch.needs & _Needs.STATES else sizes == 2
    return fits


def _float32_kernel(
    batch: _Batch,
    flat: Flat,
    links: Adjacency,
    groups: list[FactorGroup],
    maximise: bool,
    schedule: str,
    budget: Budget,
    shares: Array | None,
) -> BinaryMessages | StateMessages | PairwiseMessages:
    from pgmlang.kernels.bp.binary import BinaryMessages
    from pgmlang.kernels.bp.lanes import StateMessages
    from pgmlang.kernels.bp.pairwise import PairwiseMessages

    if not batch.needs & _Needs.STATES:
        budget.require(BinaryMessages.bytes_needed(flat), "belief propagation", remedy=_REMEDY)
        return BinaryMessages(flat, lay_out(links), groups, maximise, bool(batch.needs & _Needs.LOG_ODDS))
    logs, strong = bool(batch.needs & _Needs.LOGS), bool(batch.needs & _Needs.STRONG)
    layout = _layout(batch, links, maximise)
    if layout and budget.allows(StateMessages.bytes_needed(flat, layout, groups)):  # else pairwise may still fit
        return StateMessages(flat, layout, groups, maximise, logs)
    budget.require(PairwiseMessages.bytes_needed(flat, groups, maximise, strong), "belief propagation", remedy=_REMEDY)
    return PairwiseMessages(flat, links, groups, maximise, logs, strong, schedule == "sequential", shares)


def _parts(
    batches: list[_Batch],
    flat: Flat,
    links: Adjacency,
    groups: list[FactorGroup],
    maximise: bool,
    schedule: str,
    budget: Budget,
    shares: Array | None = None,
) -> list[Part]:
    """Returns a part for each batch and one in float64 for what is left, the costliest last."""
    first_factor = offsets(np.array([group.count for group in groups], np.int64))
    left, unplaced = np.ones(len(flat.table_at), bool), np.ones(len(flat.sizes), bool)
    parts: list[Part] = []
    for batch in batches:
        chosen, members = np.zeros(len(left), bool), []
        for number, rows in batch.members:
            chosen[first_factor[number] : first_factor[number + 1]] |= True if rows is None else rows
        held = _fits(batch, flat.sizes) & (not parts)  # the first part takes every variable that it can
        for number in sorted({number for number, _ in batch.members}):
            rows = chosen[first_factor[number] : first_factor[number + 1]]
            members.append(groups[number] if rows.all() else groups[number].take(rows))
            if parts:
                held[members[-1].scopes] = True
        variables, factors = np.flatnonzero(held), np.flatnonzero(chosen)
        graph = subgraph(flat, variables, factors, with_tables=False)
        edges = links if chosen.all() and held.all() else adjacency(graph)
        own = None if shares is None else shares[factors]
        kernel = _float32_kernel(batch, graph, edges, members, maximise, schedule, budget, own)
        parts.append(Part(kernel, variables, factors))
        left, unplaced = left & ~chosen, unplaced & ~held
    if left.any() or unplaced.any() or not parts:
        rest = some_factors(flat, factors := np.flatnonzero(left))
        unplaced[rest.scope] = True
        budget.require(GeneralMessages.bytes_needed(rest), "belief propagation", remedy=_REMEDY)
        parts.append(float64_part(flat, np.flatnonzero(unplaced), factors, maximise, schedule, shares))
        if len(parts) > 1 and shares is None and _is_star(rest):
            parts[-1].settles_in = 2
    return sorted(parts, key=lambda part: (not part.settles_in, part.kernel.nanoseconds))


def _is_star(flat: Flat) -> bool:
    """Returns whether nearly all the factors meet in one variable, which has too many neighbours for float32."""
    degree = np.bincount(flat.scope, minlength=1)
    return bool(degree.max() > max(_MOST_NEIGHBOURS, 0.9 * len(flat.table_at)) and (degree > 1).mean() < 0.1)
