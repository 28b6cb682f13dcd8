"""Layered layout of a directed graph, with few crossings (Sugiyama, Tagawa and Toda 1981)."""

from __future__ import annotations

import graphlib
from itertools import pairwise

import numpy as np

from pgmlang.graph.arrays import Array

Routes = dict[tuple[int, int], Array]  # for an edge that skips layers, the points [layers skipped, 2] where it does
Neighbours = list[list[int]]

_BEND_WIDTH = 0.2  # what an edge takes of a layer that it passes; a node takes 1
_EFFORT = 4000  # nodes and bends, summed over the tries at an order


def in_layers(count: int, edges: list[tuple[int, int]]) -> tuple[Array, Routes] | None:
    """Return points [count, 2] at which every edge leads down, and the long edges' routes; None for a cycle."""
    if (depths := _depths(count, edges)) is None:
        return None
    paths = {}
    for parent, child in edges:
        skipped = range(depths[parent] + 1, depths[child])
        paths[parent, child] = [parent, *range(len(depths), len(depths) + len(skipped)), child]
        depths += skipped
    above, below = _neighbours(len(depths), [step for path in paths.values() for step in pairwise(path)])
    random = np.random.default_rng(0)
    shuffles = [random.permutation(len(depths)) for _ in range(min(11, _EFFORT // (4 * len(depths))))]
    tries = [_order_layers(depths, above, below, order) for order in (np.arange(len(depths)), *shuffles)]
    rows = min(tries, key=lambda attempt: attempt[0])[1]
    near = [ups + downs or [node] for node, (ups, downs) in enumerate(zip(above, below, strict=True))]
    for path in paths.values():  # an edge's bends share one target, so that it runs straight
        for bend in path[1:-1]:
            near[bend] = path[:: max(len(path) // 4, 1)]
    points = np.stack([_x_positions(rows, count, near), np.array(depths, float)], axis=1)
    return points[:count], {edge: points[path[1:-1]] for edge, path in paths.items() if len(path) > 2}


def _neighbours(count: int, edges: list[tuple[int, int]]) -> tuple[Neighbours, Neighbours]:
    above: Neighbours = [[] for _ in range(count)]
    below: Neighbours = [[] for _ in range(count)]
    for parent, child in edges:
        above[child].append(parent)
        below[parent].append(child)
    return above, below


def _depths(count: int, edges: list[tuple[int, int]]) -> list[int] | None:
    """Assign each node a layer by the longest path from a root, or return None if there is a cycle.

    A node then moves down towards its children, if that adds no bends.
    """
    parents, children = _neighbours(count, edges)
    try:
        order = list(graphlib.TopologicalSorter(dict(enumerate(parents))).static_order())
    except graphlib.CycleError:
        return None
    depths = [0] * count
    for node in order:
        depths[node] = 1 + max((depths[parent] for parent in parents[node]), default=-1)
    for node in reversed(order):
        if len(children[node]) >= max(len(parents[node]), 1):
            depths[node] = min(depths[child] for child in children[node]) - 1
    return depths


def _order_layers(depths: list[int], above: Neighbours, below: Neighbours, order: Array) -> tuple[int, list[list[int]]]:
    """Order each layer by the barycentre heuristic and adjacent swaps. Return the crossings and the orders."""
    rows: list[list[int]] = [[] for _ in range(max(depths) + 1)]
    place = [0] * len(depths)
    for node in order.tolist():
        place[node] = len(rows[depths[node]])
        rows[depths[node]].append(node)

    def crossings(left: int, right: int) -> int:
        return sum(place[a] > place[b] for side in (above, below) for a in side[left] for b in side[right])

    for sweep in range(8):
        side = below if sweep % 2 else above
        for row in reversed(rows) if sweep % 2 else rows:
            row.sort(key=lambda n: sum(place[m] for m in side[n]) / len(side[n]) if side[n] else place[n])
            for at, node in enumerate(row):
                place[node] = at
        for row in rows * 2 if sweep > 3 else ():
            for at in range(len(row) - 1):
                left, right = row[at : at + 2]
                if crossings(right, left) < crossings(left, right):
                    row[at : at + 2], place[left], place[right] = [right, left], at + 1, at
    if len(depths) > _EFFORT // 4:
        return 0, rows
    return sum(crossings(left, right) for row in rows for at, left in enumerate(row) for right in row[at + 1 :]), rows


def _x_positions(rows: list[list[int]], count: int, near: Neighbours) -> Array:
    """Return each node's x: as near the mean of its neighbours as the order of its layer allows."""
    x = np.zeros(len(near))
    packed = []
    for row in rows:
        widths = np.where(np.array(row) < count, 1.0, _BEND_WIDTH)
        packed.append(np.cumsum(widths) - widths / 2)
        x[row] = packed[-1] - widths.sum() / 2
    layers = list(zip(rows, packed, strict=True))
    for sweep in range(24):
        for row, least in reversed(layers) if sweep % 2 else layers:
            wanted = np.array([sum(x[other] for other in near[node]) / len(near[node]) for node in row])
            x[row] = least + _isotonic(wanted - least, [len(near[node]) for node in row])
    return x - x.min()


def _isotonic(values: Array, weights: list[int]) -> Array:
    """Return the weighted isotonic regression of the values, by pooling adjacent violators."""
    pools: list[tuple[float, int, int]] = []
    for mean, weight in zip(values.tolist(), weights, strict=True):
        size = 1
        while pools and pools[-1][0] > mean:
            other, its_weight, its_size = pools.pop()
            mean = (mean * weight + other * its_weight) / (weight + its_weight)
            weight, size = weight + its_weight, size + its_size
        pools.append((mean, weight, size))
    return np.repeat([pool[0] for pool in pools], [pool[2] for pool in pools])
