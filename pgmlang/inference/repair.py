"""Turns an approximate engine's assignment into one that breaks no constraint."""

from __future__ import annotations

import math

import numpy as np

from pgmlang.backends.cpu import constraints
from pgmlang.backends.cpu.adjacency import breadth_first
from pgmlang.errors import NotFound
from pgmlang.inference.query import Query
from pgmlang.ir.arrays import Array


def repaired(query: Query, states: Array, beliefs: Array, method: str) -> Array:
    """`states`, or if that is impossible, a possible assignment near it. `beliefs` are laid out as `Flat.unary`."""
    if query.score(states) > -math.inf:
        return states
    flat, links, states = query.flat, query.links, states.astype(np.int64)
    order = breadth_first(flat, links, np.arange(len(flat.sizes)))
    outcome = constraints.search(flat, links, order, beliefs, states)
    if outcome == constraints.IMPOSSIBLE or query.graph.constant == -math.inf:
        raise query.infeasible()
    if outcome == constraints.GAVE_UP:
        raise NotFound(
            f"'{method}' found no assignment that meets all the constraints, though there may be one",
            hint="try --method auto with more -O seconds=, or --method exact if the model is small enough",
        )
    return states
