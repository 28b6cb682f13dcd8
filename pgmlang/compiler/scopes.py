"""Finds which variables each factor reads, and sorts the factors by the state counts of their scopes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from pgmlang import limits
from pgmlang.errors import TooLarge
from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array, equal_rows
from pgmlang.ir.problem import Potential
from pgmlang.ir.variables import Variables
from pgmlang.limits import Budget
from pgmlang.tensor import build

_FEW_READS = 8  # up to here, comparing every pair of reads is faster than sorting each row


def reads(score: ex.Expr) -> list[ex.Read]:
    return [node for node in ex.walk(score, enter=lambda node: node.random) if isinstance(node, ex.Read)]


def side_by_side(arrays: list[Array], rows: int, budget: Budget, site: ex.Site) -> Array:
    """Arrays of variable numbers, each [rows or 1, …], as one matrix [rows, …]."""
    widths = [math.prod(array.shape[1:]) for array in arrays]
    budget.require(
        16.0 * rows * sum(widths), f"reading {sum(widths):,} variables in each of {rows:,} factors", site.span
    )
    columns = [np.broadcast_to(a.reshape(len(a), w), (rows, w)) for a, w in zip(arrays, widths, strict=True)]
    return np.concatenate([np.empty((rows, 0), np.int32), *columns], axis=1, dtype=np.int32, casting="unsafe")


def potentials(
    name: str, score: ex.Expr, rows: int, site: ex.Site, variables: Variables, budget: Budget
) -> Iterator[Potential]:
    """The `rows` factors that `score` stands for. A scope lists its variables in the order of their first reads."""
    leaves = reads(score)
    scopes, positions = _scopes(side_by_side([leaf.which for leaf in leaves], rows, budget, site))
    ends = np.cumsum([math.prod(leaf.shape) for leaf in leaves], dtype=int)
    position_of = {
        leaf: positions[:, end - math.prod(leaf.shape) : end].reshape(len(positions), *leaf.shape)
        for leaf, end in zip(leaves, ends, strict=True)
    }
    sizes = np.append(variables.sizes, np.int32(0))  # a scope is padded with -1
    alike = rows and scopes.size >= len(sizes) and scopes.min() >= 0 and (sizes[:-1] == sizes[0]).all()
    for turns in [None] if alike else equal_rows(sizes[scopes]):
        first, subset = (0, None) if turns is None or len(turns) == rows else (int(turns[0]), turns)
        shape = tuple(size for size in sizes[scopes[first]].tolist() if size)
        _check_size(name, shape, site, first)
        chosen = slice(None) if subset is None else subset

        def restrict(leaf: ex.Expr, chosen: Array | slice = chosen) -> ex.Expr:
            if isinstance(leaf, ex.Read):
                return build.read(_rows(position_of[leaf], chosen), leaf.values)
            assert isinstance(leaf, ex.Const)
            return build.per_row(_rows(leaf.value, chosen))

        own_scopes = np.ascontiguousarray(scopes[chosen, : len(shape)])
        yield Potential(name, own_scopes, shape, ex.map_leaves(score, restrict), site=site, turns=subset)


def _rows(array: Array, chosen: Array | slice) -> Array:
    """Some rows of a leaf, or just one if they are all the same."""
    if len(array) == 1:
        return array
    array = array[chosen]
    return array[:1] if (array[-1] == array[0]).all() and (array == array[0]).all() else array


def _scopes(read: Array) -> tuple[Array, Array]:
    """For variable numbers [rows, reads]: each row's distinct ones, and where each read is among them (or -1)."""
    count = read.shape[1]
    if count <= _FEW_READS and read.min(initial=0) >= 0:
        same_as = list(range(count))
        for first, second in combinations(range(count), 2):
            equal = read[:, first] == read[:, second]
            if equal.all():
                same_as[second] = same_as[first]
            elif equal.any():
                break
        else:
            kept, positions = np.unique(np.array(same_as, int), return_inverse=True)
            return read if len(kept) == count else read[:, kept], positions[None]
    order = np.argsort(read, axis=1, kind="stable")
    ordered = np.take_along_axis(read, order, axis=1)
    starts_run = np.diff(ordered, axis=1, prepend=-2) != 0
    run_start = np.maximum.accumulate(np.where(starts_run, np.arange(count), 0), axis=1)
    first_read = np.empty_like(order)
    np.put_along_axis(first_read, order, np.take_along_axis(order, run_start, axis=1), axis=1)
    is_first = (first_read == np.arange(count)) & (read >= 0)
    positions = np.where(read >= 0, np.take_along_axis(np.cumsum(is_first, axis=1) - 1, first_read, axis=1), -1)
    scopes = np.full((len(read), positions.max(initial=-1) + 1), -1, np.int32)
    scopes[np.nonzero(is_first)[0], positions[is_first]] = read[is_first]
    return scopes, positions


def _check_size(name: str, shape: tuple[int, ...], site: ex.Site, turn: int) -> None:
    log2_entries = sum(map(math.log2, shape))
    if len(shape) <= limits.ARITY and math.prod(shape) <= limits.TABLE_ENTRIES:
        return
    raise TooLarge(
        f"'{name}' reads {len(shape):,} variables at once{site.turn([turn])}, so its table would have "
        f"{limits.show_count(log2_entries)} entries; the limits are {limits.TABLE_ENTRIES:,} entries "
        f"and {limits.ARITY} variables",
        site.span,
        "write it as a sum or an 'and' of smaller terms, or as an energy. Outside training, a function of one sum "
        "of whole numbers, a noisy-OR and all_different need no table",
    )
