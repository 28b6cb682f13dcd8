"""Records the state of belief propagation as frames of a trace."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array, offsets, ranges
from pgmlang.inference.query import Query
from pgmlang.kernels.bp.decode import decode
from pgmlang.kernels.bp.select import Messages
from pgmlang.kernels.graphs.adjacency import breadth_first


def _normalised(logs: Array, sizes: Array) -> Array:
    """Return a distribution from each run of `sizes` logs; or zeros, if they are all −∞."""
    if not len(logs):
        return logs
    firsts = offsets(sizes)[:-1]
    weights = np.exp(logs - np.repeat(np.nan_to_num(np.maximum.reduceat(logs, firsts)), sizes))
    return weights / np.repeat(np.maximum(np.add.reduceat(weights, firsts), 1.0), sizes)


def sweep(query: Query, messages: Messages, maximise: bool, step: int, residual: float | None = None) -> None:
    """Record one sweep. Under max-product the frame has the max-marginals, and the assignment that they give."""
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
