"""Records the state of belief propagation as frames of a trace."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import offsets, ranges
from pgmlang.inference.query import Query
from pgmlang.kernels.bp.decode import decode
from pgmlang.kernels.bp.select import Messages
from pgmlang.kernels.graphs.adjacency import breadth_first
from pgmlang.kernels.graphs.softmax import softmax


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
        probabilities=softmax(beliefs, flat.state_at)[1],
        messages=softmax(sent[ranges(sent_at[: len(widths)], widths)].astype(float), offsets(widths))[1],
        states=None if order is None else decode(flat, links, order, beliefs, sent, sent_at),
    )
