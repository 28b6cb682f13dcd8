"""Metropolis moves that keep the variables of an `all_different` apart."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.hashing.splitmix import uniform
from pgmlang.kernels.runtime.jit import kernel

TRIES = 8  # for each free variable


@kernel
def swap(state_at: Array, slot: Array, incoming: Array, free: Array, key: int, states: Array, holder: Array) -> None:
    """Update the `states` of the `free` edges. An edge tries a random state, and swaps values with whoever holds that.

    `slot`, by edge state, numbers the pairs of a factor and a value. `holder` is the edge that has each slot, or -1;
    and -2 if that edge is not free.
    """
    for draw in range(0, 4 * TRIES * len(free), 4):
        edge = free[int(uniform(key, draw) * len(free))]
        old = state_at[edge] + states[edge]
        new = state_at[edge] + int(uniform(key, draw + 1) * (state_at[edge + 1] - state_at[edge]))
        other, gain, reply = holder[slot[new]], incoming[new] - incoming[old], 0
        if other == -2:
            continue
        if other >= 0 and other != edge:
            forth = back = 0  # several states may have one value; their numbers give the Hastings ratio
            for at in range(state_at[other], state_at[other + 1]):
                forth, back = forth + int(slot[at] == slot[old]), back + int(slot[at] == slot[new])
            if forth == 0:
                continue
            reply, left = state_at[other] - 1, int(uniform(key, draw + 2) * forth)
            while left >= 0:
                reply += 1
                left -= int(slot[reply] == slot[old])
            gain += incoming[reply] - incoming[state_at[other] + states[other]] + np.log(forth / back)
        if uniform(key, draw + 3) < np.exp(min(gain, 0.0)):
            holder[slot[old]] = other
            holder[slot[new]], states[edge] = edge, new - state_at[edge]
            if other >= 0 and other != edge:
                states[other] = reply - state_at[other]
