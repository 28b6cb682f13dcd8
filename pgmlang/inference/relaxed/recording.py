"""Turns the inner state of belief propagation and of gradient inference into frames. It only reads that state."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pgmlang.graph.arrays import Array, offsets, ranges
from pgmlang.inference.options import GradientOptions
from pgmlang.inference.query import Query
from pgmlang.inference.relaxed import descent
from pgmlang.inference.relaxed.relaxation import Relaxation
from pgmlang.kernels.bp.decode import decode
from pgmlang.kernels.bp.select import Messages
from pgmlang.kernels.graphs.adjacency import breadth_first

_MOST_REPLAYS = 200  # each costs up to a whole run


def _normalised(logs: Array, sizes: Array) -> Array:
    """A distribution from each run of `sizes` logs; or zeros, if they are all −∞."""
    if not len(logs):
        return logs
    firsts = offsets(sizes)[:-1]
    weights = np.exp(logs - np.repeat(np.nan_to_num(np.maximum.reduceat(logs, firsts)), sizes))
    return weights / np.repeat(np.maximum(np.add.reduceat(weights, firsts), 1.0), sizes)


def sweep(query: Query, messages: Messages, maximise: bool, step: int, residual: float | None = None) -> None:
    """Under max-product, the beliefs are max-marginals, and the frame has the assignment that they give."""
    if query.trace is None or not query.trace.detailed:
        query.record(step, residual=residual)
        return
    flat, links, beliefs, (sent, sent_at) = query.flat, query.links, messages.log_beliefs(), messages.log_messages()
    widths, order = flat.sizes[flat.scope], breadth_first(flat, links, np.arange(len(flat.sizes))) if maximise else None
    query.record(
        step,
        residual=residual,
        probabilities=_normalised(beliefs, flat.sizes),
        messages=_normalised(sent[ranges(sent_at[: len(widths)], widths)].astype(float), widths),
        states=None if order is None else decode(flat, links, order, beliefs, sent, sent_at),
    )


def descend(
    query: Query,
    relaxation: Relaxation,
    options: GradientOptions,
    deadline: float,
    rounded: Callable[[Array], Array] | None = None,
) -> descent.Descent:
    """`descent.descend`, with the energy, which is minus the relaxed score. With an entropy, also the free energy."""
    if query.trace is None:
        return descent.descend(relaxation, options, deadline=deadline)

    def watch(step: int, point: Array) -> None:
        own = np.asarray(relaxation.space.probabilities(point))
        energy = -query.graph.constant - relaxation.value(point)[0]
        free = energy + options.entropy * (own @ np.log(np.where(own > 0, own, 1.0))) if options.entropy else None
        query.record(step, rounded(own) if rounded else None, probabilities=own, energy=energy, free_energy=free)

    found = descent.descend(relaxation, options, watch=watch, deadline=deadline)
    if relaxation.network:  # the kernel cannot be watched, so it is run again and stopped at each step
        last = int(found.steps[0])
        for step in range(0, last, -(-last // _MOST_REPLAYS) or 1):
            watch(step, descent.descend(relaxation, replace(options, steps=step)).point)
        watch(last, found.point)
    return found
