"""Probabilities laid out as `Variables.state_at`, read as a table with a row for each variable."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array, ragged_arange
from pgmlang.graph.variables import Block, Variables


def padded(probabilities: Array, sizes: Array, width: int) -> Array:
    """Return the probabilities as [variables, width], with zeros past each one's states; a view if none are needed."""
    if len(probabilities) == len(sizes) * width:
        return probabilities.reshape(len(sizes), width)
    table = np.zeros((len(sizes), width))
    table[ragged_arange(sizes)] = probabilities
    return table


def of_block(variables: Variables, probabilities: Array, block: Block) -> Array:
    """Return one block's probabilities, as [its variables, the states of its domain]."""
    start, stop = block.start, block.start + block.count
    entries = probabilities[variables.state_at[start] : variables.state_at[stop]]
    return padded(entries, variables.sizes[start:stop], len(block.domain))
