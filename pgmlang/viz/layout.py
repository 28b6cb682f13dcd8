"""Layout of a factor graph's variables and factors, chosen by its structure: rows, grid, layers or free."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.variables import Block
from pgmlang.viz.layout_layered import Routes, in_layers
from pgmlang.viz.layout_stress import by_distance
from pgmlang.viz.scopes import Scopes

Shape = Literal["rows", "grid", "layers", "free"]

MOST_ARRANGED = 400  # variables in a layout that needs a search; more are placed in a plain square
_MOST_NUDGED = 1500  # factors, each of which is checked against all that were placed before it
_CLEARANCE = 0.2  # between the centres of two factors
_AROUND = np.array([(0, 1), (0, -1), (-1, 0), (1, 0), (0.8, 0.8), (-0.8, 0.8), (0.8, -0.8), (-0.8, -0.8)])


@dataclass(frozen=True, eq=False)
class Placement:
    """The positions of a graph's nodes.

    x grows to the right and y downwards. Any two variables differ by 1 or more in one of them.
    """

    shape: Shape
    variables: Array  # [variables, 2]
    factors: Array  # [factors and energies, 2], in the order of `Scopes`
    routes: Routes


def place(graph: FactorGraph) -> Placement:
    """Lay out a graph. A pairwise factor lies on its edge, or on an arc if the edge would cross other variables."""
    scopes = Scopes.of(graph)
    shape, points, routes = _arrange(graph, scopes)
    return Placement(shape, points, _factor_positions(shape, points, scopes), routes)


def _arrange(graph: FactorGraph, scopes: Scopes) -> tuple[Shape, Array, Routes]:
    """Choose the kind of layout, and place the variables."""
    count, blocks = len(graph.variables), [block for block in graph.variables.blocks.values() if block.count]
    if not count:
        return "rows", np.zeros((0, 2)), {}
    links = scopes.links()
    joining = scopes.directed[(scopes.arities > 1) & (scopes.directed | (np.arange(len(scopes)) < scopes.tables))]
    directed = len(joining) > 0 and joining.mean() > 0.5
    if (points := _grid(blocks, links)) is not None:
        return "grid", points, {}
    if rows := _chains(blocks, links, directed) or (not directed and _bipartite_sides(count, links)):
        longest, points = max(map(len, rows)), np.zeros((count, 2))
        for level, row in enumerate(rows):
            points[row, 0] = (np.arange(len(row)) + 0.5) * longest / len(row) - 0.5
            points[row, 1] = level * (1 if len(links) <= 2 * count else max(1.5, longest / 4))
        return "rows", points, {}
    if count > MOST_ARRANGED:
        return "free", np.stack(np.divmod(np.arange(count), math.isqrt(count))[::-1], axis=1).astype(float), {}
    if directed and len(links) <= 4 * MOST_ARRANGED and (layout := in_layers(count, list(map(tuple, links.tolist())))):
        return "layers", *layout
    return "free", _free(count, scopes), {}


def _grid(blocks: list[Block], links: Array) -> Array | None:
    """Place 2-D arrays of one shape on a grid, each offset diagonally; None if the variables are not such.

    A flat array counts if its links are those of a grid.
    """
    shape = blocks[0].shape
    if len(blocks) == 1 and len(shape) == 1 and len(links):
        first, steps = links.min(axis=1), np.abs(links[:, 0] - links[:, 1])
        width = int(np.bincount(steps[steps > 1], minlength=2)[1:].argmax()) + 1
        wrapped = (steps == shape[0] - width) | ((steps == width - 1) & (first % width == 0))
        wired = (steps == width) | ((steps == 1) & ((first + 1) % width > 0)) | wrapped
        if 1 < width <= shape[0] / 2 and shape[0] % width == 0 and wired.all() and len(links) >= shape[0]:
            shape = (shape[0] // width, width)
    if len(shape) != 2 or any(block.shape != blocks[0].shape for block in blocks):
        return None
    cells = np.indices(shape, float).reshape(2, -1)[::-1].T * len(blocks)
    return np.concatenate([cells + level for level in range(len(blocks))])


def _chains(blocks: list[Block], links: Array, directed: bool) -> list[Array]:
    """Return a row for each array, if each is a chain with few skips or has no links within; else no rows."""
    rows = [block for block in blocks if len(block.shape) == 1]
    if len(blocks) > 4 or not rows or any(len(block.shape) > 1 for block in blocks):
        return []
    chained = False
    for block in rows:
        inside = links[((links >= block.start) & (links < block.start + block.count)).all(axis=1)]
        steps = int((np.abs(inside[:, 0] - inside[:, 1]) == 1).sum())
        if len(inside) and (2 * steps < block.count - 1 or len(inside) - steps >= steps):
            return []
        if directed and len(inside) > steps and len(blocks) == 1:
            return []
        chained |= steps > 0
    plain = not directed and (len(blocks) <= 2 or not len(links))
    layered = not directed and len(rows) == len(blocks) and _between_successive(blocks, links)
    return [block.numbers.ravel() for block in blocks] if chained or plain or layered else []


def _between_successive(blocks: list[Block], links: Array) -> bool:
    levels = np.searchsorted([block.start for block in blocks], links, side="right")
    return bool((np.abs(levels[:, 0] - levels[:, 1]) <= 1).all())


def _bipartite_sides(count: int, links: Array) -> list[Array]:
    """Return the first variable's non-neighbours and neighbours, if they are the sides of a bipartite graph."""
    far = np.zeros(count, bool)
    far[links[(links == 0).any(axis=1)].max(axis=1, initial=0)] = True
    crossing = len(links) > count and (far[links[:, 0]] != far[links[:, 1]]).all()
    return [np.flatnonzero(~far), np.flatnonzero(far)] if crossing else []


def _free(count: int, scopes: Scopes) -> Array:
    """Place variables by stress majorization. A factor of three or more is a node too, so they gather round it."""
    pairs = scopes.members[np.repeat(scopes.arities == 2, scopes.arities)].reshape(-1, 2)
    hubs = np.flatnonzero(scopes.arities > 2)
    if len(hubs) > MOST_ARRANGED:
        return by_distance(count, scopes.links())
    spokes = np.isin(scopes.owners, hubs)
    ends = np.stack([scopes.members[spokes], count + np.searchsorted(hubs, scopes.owners[spokes])], axis=1)
    return by_distance(count + len(hubs), np.concatenate([pairs, ends]))[:count]


def _factor_positions(shape: Shape, points: Array, scopes: Scopes) -> Array:
    """Return the position of every factor and energy."""
    arities, owners, ends = scopes.arities, scopes.owners, points[scopes.members]
    spots = np.zeros((len(scopes), 2))
    if not len(ends):
        return spots
    np.add.at(spots, owners, ends / arities[owners, None])
    first, last = ends[np.minimum(scopes.at[:-1], len(ends) - 1)], ends[scopes.at[1:] - 1]
    reach, lone, top = np.abs(last - first), arities == 1, points[:, 1].min()
    whole = (np.arange(len(scopes)) >= scopes.tables) & ~lone & ~scopes.directed
    if shape == "rows":
        outward = np.where((spots[:, 1] == top) & (top < points[:, 1].max()), -1, 1)
        spots[lone, 1] += 0.5 * outward[lone]
        arcs = ~lone & (reach[:, 1] == 0) & ((reach[:, 0] > 1.01) | whole)
        lift = np.where(whole, 0.8 + 0.06 * reach[:, 0], 0.45 + 0.2 * np.sqrt(reach[:, 0]))
        spots[arcs, 1] -= (np.where(spots[:, 1] == top, 1, -1) * np.minimum(lift, 2.5))[arcs]
    elif shape == "grid":
        spots[lone] += (0.36, -0.36)
        pitch = np.abs(np.diff(points[:2], axis=0)).max(initial=1)
        arcs = (arities == 2) & (reach.max(axis=1) > pitch)
        spots[arcs] -= 0.5 * (reach[arcs] == 0)
        step, offsets = (last - first) / np.maximum(reach.max(axis=1, keepdims=True), 1), ends - first[owners]
        astray = np.abs(offsets[:, 0] * step[owners, 1] - offsets[:, 1] * step[owners, 0])
        in_line = (arities > 2) & (np.bincount(owners, astray, len(spots)) < 1e-6)
        spots[in_line] = _past_the_border(first[in_line], step[in_line], points.max(axis=0))
        spots[(arities > 2) & ~in_line & ~(spots.round(6) % 1).any(axis=1)] -= 0.5  # off the variable in their middle
        whole &= ~in_line
    elif shape == "layers":
        spots[scopes.directed] = last[scopes.directed] - (0, 0.42)
        spots[lone & ~scopes.directed] += (0.42, 0.3)
    else:
        away = np.full(points.shape, (0, 1e-3))
        np.add.at(away, scopes.members, (ends - spots[owners]) / np.maximum(_lengths(ends - spots[owners]), 1e-9))
        away = away[scopes.members[scopes.at[:-1][lone]]]
        spots[lone] += 0.45 * away / np.maximum(np.abs(away).max(axis=1, keepdims=True), 1e-9)
    if shape != "rows":  # one that reads most of the graph stands beside it
        beside = np.flatnonzero(whole & (arities > max(8, len(points) / 2)))
        spots[beside] = points.mean(axis=0) * (0, 1) + (points[:, 0].max() + 1.5, 0)
        spots[beside, 1] += np.arange(len(beside)) - (len(beside) - 1) / 2
    if len(spots) <= _MOST_NUDGED:
        _nudge(
            spots,
            points,
            (last - first) * (arities == 2)[:, None],
            np.where(whole & (shape != "grid"), 3 * _CLEARANCE, _CLEARANCE),
        )
    return spots


def _past_the_border(starts: Array, steps: Array, corner: Array) -> Array:
    """Return where rows, columns and diagonals leave a grid that reaches from the origin to `corner`."""
    room = np.where(steps > 0, corner - starts, starts) + np.where(steps.all(axis=1, keepdims=True), 0.62, 0.9)
    return starts + steps * (room / np.maximum(np.abs(steps), 1e-9)).min(axis=1, keepdims=True)


def _lengths(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=-1, keepdims=True)


def _nudge(spots: Array, points: Array, edges: Array, clear: Array) -> None:
    """Move each factor off variables and earlier factors: along its edge if possible, or else aside."""
    slides = np.array([0, 0.1, -0.1, 0.18, -0.18, 0.05, -0.05, 0.25, -0.25])[:, None]
    aside = np.concatenate([radius * _AROUND for radius in (0.25, 0.45, 0.7)])
    for factor, spot in enumerate(spots):
        for tries in (spot[None], spot + np.concatenate([slides * edges[factor], aside])):
            room = np.minimum(
                np.abs(tries[:, None] - points).max(axis=2).min(axis=1) / 0.35,
                np.abs(tries[:, None] - spots[:factor]).max(axis=2).min(axis=1, initial=9) / clear[factor],
            )
            if room.max() >= 1:
                break
        spots[factor] = tries[np.argmax(np.minimum(room, 1))]
