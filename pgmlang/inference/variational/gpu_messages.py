"""Decides whether belief propagation runs on the GPU, and chooses its kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.graph.groups import FactorGroup, Kind
from pgmlang.kernels import devices
from pgmlang.kernels.bp.select import Messages, wants_single

if TYPE_CHECKING:
    from pgmlang.kernels.graphs.adjacency import Adjacency


def gpu_messages(
    flat: Flat,
    links: Adjacency,
    groups: list[FactorGroup],
    maximise: bool,
    schedule: str,
    precision: str,
    budget: Budget,
    shares: Array | None = None,
    *,
    backend: str,
) -> Messages | None:
    """Returns messages on the GPU, like `select.uniform_messages`, or None if the CPU is to do the job."""
    if schedule != "parallel":
        devices.cpu_only(backend, f"the schedule '{schedule}'", "use schedule=parallel")
        return None
    by_distance = (Kind.POTTS, Kind.TRUNCATED_LINEAR)
    steps = sum(group.count * (sum(group.shape) if group.kind in by_distance else group.entries) for group in groups)
    if not devices.takes_gpu(backend, steps):
        return None
    from pgmlang.kernels.cuda import bp_general, bp_pairs

    single = shares is None and wants_single(groups, precision) and bp_pairs.suits(flat, links, groups, maximise)
    needed = bp_general.DeviceMessages.bytes_needed(flat) + (single and bp_pairs.bytes_needed(flat, groups, maximise))
    if not devices.has_room(backend, needed, "belief propagation"):
        return None
    on_host = 8.0 * (len(flat.unary) + 8 * len(flat.scope) + maximise * float(flat.sizes[flat.scope].sum()))
    budget.require(on_host, "belief propagation", remedy="use fewer variables or states")
    if not single:
        return bp_general.GeneralMessages(flat, links, maximise, shares)
    return (bp_pairs.BinaryMessages if flat.sizes[0] == 2 else bp_pairs.PairwiseMessages)(flat, links, groups, maximise)
