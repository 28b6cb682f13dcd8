"""A binary min-heap of the numbers 0..n-1, whose keys can change."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime.jit import helper


class Heap(NamedTuple):
    keys: Array  # [item]
    items: Array  # in heap order; items[0] has the lowest key
    place: Array  # [item], in `items`


def new_heap(count: int, key: float) -> Heap:
    return Heap(np.full(count, key), np.arange(count), np.arange(count))


@helper
def set_key(heap: Heap, item: int, key: float) -> None:
    keys, items, place = heap
    keys[item] = key
    at = place[item]
    while at > 0 and keys[items[(at - 1) // 2]] > key:
        items[at] = items[(at - 1) // 2]
        place[items[at]] = at
        at = (at - 1) // 2
    while 2 * at + 1 < len(items):
        child = 2 * at + 1
        if child + 1 < len(items) and keys[items[child + 1]] < keys[items[child]]:
            child += 1
        if keys[items[child]] >= key:
            break
        items[at] = items[child]
        place[items[at]] = at
        at = child
    items[at] = item
    place[item] = at
