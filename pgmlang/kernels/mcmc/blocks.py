"""Partitions the variables for blocked Gibbs sampling, and colours the blocks (Jensen, Kjærulff and Kong 1995).

A block grows along *tight* (nearly deterministic) factors, which would trap a single-site sampler, as long as variable
elimination within it stays cheap. Its variables are eliminated in the reverse of the order in which they joined. A
*layer* is one such partition. If a tight factor has to be cut there are several layers, which cut in different places
and are used in turn. Blocks of one colour share no factor, so they can be sampled in parallel.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.kernels.graphs.adjacency import Adjacency
from pgmlang.kernels.graphs.strides import spreads
from pgmlang.kernels.graphs.tables import entry_counts
from pgmlang.kernels.hashing.splitmix import bits
from pgmlang.kernels.runtime.jit import helper, kernel

_TIGHT = 4.5  # the spread of a table in which some entry is a hundredth of another
_USUAL_ENTRIES, MOST_ENTRIES = 2**8, 2**14  # of a clique; more than usual only to hold a whole constraint
_LAYERS, _FEW_LAYERS, _MANY_VARIABLES = 16, 4, 10_000
_TRIES = 8  # how often a variable may try to join a block, so that a hub costs linear time
_CHOICE = 8  # the next variable to join is drawn from this many at the head of the queue


class Layers(NamedTuple):
    """Every array starts with an axis for the layers."""

    order: Array  # by colour, then by block, then in the order of joining
    owns: Array  # [edges]: whether its variable was the last of its block to join the factor
    width: Array  # [variables]: the number of variables in its separator
    separator: Array  # [variables, most]: the scope of its message, in the order of joining
    message_at: Array  # [variables]
    first_child: Array  # [variables]: a variable that sends it a message, or -1
    next_child: Array


class Blocks(NamedTuple):
    layers: Layers
    colours: Array  # [layers, variables], in `order`
    work: Array  # [layers, variables]: estimated nanoseconds, in `order`
    room: int  # the entries of the messages of the largest layer
    connected: bool  # whether some layer cuts no constraint, so that the chain is sure to reach every assignment


class _Partition(NamedTuple):
    flat: Flat
    links: Adjacency
    tight: Array
    most: int
    key: int
    block: Array  # [variables]: the first of its block, or -1
    rank: Array  # [variables]: when it joined
    order: Array
    width: Array
    separator: Array
    colour: Array
    owns: Array
    scratch: Array  # [4, variables + 1]
    sets: Array  # [2, most + 1]


def blocks(
    flat: Flat, links: Adjacency, most: int | None, random: np.random.Generator, budget: Budget, frozen: Array
) -> Blocks:
    """Return the layers of blocks, in which no clique has more than `most` entries. `frozen` variables are in none."""
    (spread, hard), count = spreads(flat), len(flat.sizes)
    most = most or int(np.clip(entry_counts(flat)[hard].max(initial=0), _USUAL_ENTRIES, MOST_ENTRIES))
    tight = (hard | (spread >= _TIGHT)) & (most >= 4)
    widest, wanted = int(math.log2(most)) * int(tight.any()), _LAYERS if count < _MANY_VARIABLES else _FEW_LAYERS
    grown: list[list[Array]] = []
    connected = False
    while len(grown) < wanted:
        budget.require(2.0 * (len(grown) + 1) * ((64 + 4 * widest) * count + len(flat.scope)), "the blocks of 'gibbs'")
        block, *layer = _layer(flat, links, tight, most, widest, random, frozen)
        cut = np.bincount(links.factor, block[flat.scope] != block[flat.scope[flat.scope_at[links.factor]]], len(hard))
        connected |= not cut[hard].any()
        grown.append(layer)
        if not cut[tight].any():
            grown = [layer]
            break
    *arrays, colours, work, room = map(np.array, zip(*grown, strict=True))
    return Blocks(Layers(*arrays), colours, work, int(room.max()), connected)


def _layer(
    flat: Flat, links: Adjacency, tight: Array, most: int, widest: int, random: np.random.Generator, frozen: Array
) -> tuple[Array, ...]:
    """Return one random partition: each variable's block, the fields of `Layers`, colours, work and message size."""
    count = len(flat.sizes)
    block, rank, order, width, colour, first_child, next_child = np.full((7, count), -1, np.int32)
    block[frozen], width[frozen] = frozen, 0
    separator, owns = np.zeros((count, widest), np.int32), np.ones(len(flat.scope), bool)
    scratch, sets = np.full((4, count + 1), -1, np.int32), np.empty((2, widest + 1), np.int32)
    key, loose = int(random.integers(2**62)), np.ones(count, bool)
    loose[flat.scope[tight[links.factor]]] = False
    # The loose variables stay in their order, which suits the cache and the colouring.
    roots = np.append(random.permutation(np.flatnonzero(~loose)), np.flatnonzero(loose))
    growth = _Partition(
        flat, links, tight, most, key, block, rank, order, width, separator, colour, owns, scratch, sets
    )
    _partition.sized((40 if widest else 6) * len(flat.scope) + 8 * count)(growth, roots, first_child, next_child)
    rows = np.where(np.arange(widest) < width[:, None], flat.sizes[separator], 1).prod(axis=1) * (width > 0)
    order = order[: count - len(frozen)]
    order = order[np.argsort(colour[order], kind="stable")]
    work = (rows + 1.0) * (10 + (8 + flat.sizes) * (np.diff(links.edge_at) + 2))
    layer = order, owns, width, separator, np.cumsum(rows) - rows, first_child, next_child
    return block, *layer, colour[order], work[order], rows.sum()


@helper
def _insert(g: _Partition, members: Array, size: int, variable: int) -> int:
    """Insert into a set sorted by rank, and return its size. A set that fills its array counts as too large."""
    for at in range(size):
        if members[at] == variable:
            return size
    if size == len(members):
        return size
    hole = size
    while hole > 0 and g.rank[members[hole - 1]] > g.rank[variable]:
        members[hole] = members[hole - 1]
        hole -= 1
    members[hole] = variable
    return size + 1


@helper
def _join(g: _Partition, variable: int, root: int, commit: bool) -> bool:
    """Return whether every clique stays small if the variable joins the block; with `commit`, store the separators.

    The new variable is eliminated first, so its separator spreads to its ancestors.
    """
    flat, links, separator, merged, size = g.flat, g.links, g.sets[0], g.sets[1], 0
    for link in range(links.edge_at[variable], links.edge_at[variable + 1] if variable != root else 0):
        factor = links.factor[links.edges[link]]
        for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1]):
            if g.block[flat.scope[edge]] == root:
                size = _insert(g, separator, size, flat.scope[edge])
    while True:
        entries = float(flat.sizes[variable])
        for at in range(size):
            entries *= flat.sizes[separator[at]]
        if size == len(separator) or (size > 0 and entries > g.most):
            return False
        if commit:
            g.width[variable] = size
            for at in range(size):
                g.separator[variable, at] = separator[at]
        if size <= 1:
            return True
        variable = separator[size - 1]
        grown = g.width[variable]
        for at in range(grown):
            merged[at] = g.separator[variable, at]
        for at in range(size - 1):
            grown = _insert(g, merged, grown, separator[at])
        if grown == g.width[variable]:
            return True
        separator, merged, size = merged, separator, grown


@helper
def _grow(g: _Partition, root: int, count: int) -> int:
    """Grow the block of `root`. `count` variables have a block so far; return the new count."""
    flat, links, queue, seen_by, tries = g.flat, g.links, g.scratch[0], g.scratch[1], g.scratch[2]
    queue[0], head, tail = root, 0, 1
    while head < tail:
        pick = head + bits(g.key, count + head) % min(tail - head, _CHOICE)
        variable, queue[pick], head = queue[pick], queue[head], head + 1
        fits = True
        for commit in range(2):
            fits = fits and _join(g, variable, root, commit == 1)
        if not fits:
            continue
        g.block[variable], g.rank[variable], g.order[count] = root, count, variable
        count += 1
        for link in range(links.edge_at[variable], links.edge_at[variable + 1]):
            factor = links.factor[links.edges[link]]
            for edge in range(flat.scope_at[factor], flat.scope_at[factor + 1] if g.tight[factor] else 0):
                other = flat.scope[edge]
                if g.block[other] < 0 and seen_by[other] != root and tries[other] < _TRIES:
                    queue[tail], seen_by[other], tries[other] = other, root, tries[other] + 1
                    tail += 1
    return count


@kernel
def _partition(g: _Partition, roots: Array, first_child: Array, next_child: Array) -> None:
    """Grow a block from each root that has none, and colour the blocks greedily."""
    flat, links, refused_by, count = g.flat, g.links, g.scratch[3], 0
    for root in roots:
        if g.block[root] >= 0:
            continue
        first, count, colour = count, _grow(g, root, count), 0
        for variable in g.order[first:count]:
            for link in range(links.edge_at[variable], links.edge_at[variable + 1]):
                factor = links.factor[links.edges[link]]
                for other in flat.scope[flat.scope_at[factor] : flat.scope_at[factor + 1]]:
                    if g.colour[other] >= 0:
                        refused_by[g.colour[other]] = root
                    elif g.rank[other] > g.rank[variable]:
                        g.owns[links.edges[link]] = False
            if g.width[variable] > 0:
                parent = g.separator[variable, g.width[variable] - 1]
                next_child[variable], first_child[parent] = first_child[parent], variable
        while refused_by[colour] == root:
            colour += 1
        for variable in g.order[first:count]:
            g.colour[variable] = colour
