"""Chooses blocks of variables inside special factors, and scores their states by the tables around them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.runtime.jit import kernel


class FactorBlocks(NamedTuple):
    """Blocks that share no factor. A block is named by the special factor that holds all its variables."""

    of_variable: Array  # [variables]: its block, or -1
    of_factor: Array  # [factors]: the block that has some of its variables, or -1
    members: Array  # [factors]: how many of its variables are in that block


@kernel
def pick(scope: Array, links: Adjacency, edges: Array, most_shared: int, dense: bool, blocks: FactorBlocks) -> None:
    """Add the variable of each of `edges` in turn to the block of the edge's factor, if it fits.

    The edges of a factor must be adjacent. At most `most_shared` variables of a block may share a second factor with
    an earlier one. With `dense`, all the variables count as sharing one.
    """
    last, shared = -1, 0
    for edge in edges:
        block, variable = links.factor[edge], scope[edge]
        fits, shares = not dense or last < 0 or last == block, dense and last >= 0
        for link in range(links.edge_at[variable], links.edge_at[variable + 1]):
            factor = links.factor[links.edges[link]]
            if blocks.of_factor[factor] >= 0:
                fits, shares = fits and blocks.of_factor[factor] == block, shares or factor != block
        if fits and not (shares and shared >= most_shared):
            shared = (shared if last == block else 0) + int(shares)
            blocks.of_variable[variable] = last = block
            for link in range(links.edge_at[variable], links.edge_at[variable + 1]):
                factor = links.factor[links.edges[link]]
                blocks.of_factor[factor] = block
                blocks.members[factor] += 1


@kernel
def add_table_scores(
    flat: Flat, links: Adjacency, stride: Array, blocks: FactorBlocks, states: Array, scores: Array
) -> None:
    """Add to `scores` [rows, states] what the tables give each state of a variable in a block, if it alone changed.

    A zero is left out of a table that has several variables in the block, since they may avoid it together.
    """
    for row in range(len(states)):
        for variable in range(len(flat.sizes)):
            if blocks.of_variable[variable] < 0:
                continue
            for link in range(links.edge_at[variable], links.edge_at[variable + 1]):
                factor, step = links.factor[links.edges[link]], stride[links.edges[link]]
                at = flat.table_at[factor] - step * states[row, variable]
                for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
                    at += stride[edge] * states[row, flat.scope[edge]]
                for state in range(flat.sizes[variable]):
                    score = flat.weight[factor] * flat.tables[at + state * step]
                    if score > -np.inf or blocks.members[factor] == 1:
                        scores[row, flat.state_at[variable] + state] += score
