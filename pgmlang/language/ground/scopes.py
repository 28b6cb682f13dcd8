"""Finds which variables each factor reads, and sorts the factors by the state counts of their scopes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from pgmlang.autodiff import build
from pgmlang.base import limits
from pgmlang.base.errors import TooLarge
from pgmlang.factors.formula import Formula, reads
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, equal_rows
from pgmlang.graph.problem import Density, Potential
from pgmlang.graph.special import SpecialGroup

_FEW_READS = 8  # up to here, comparing every pair of reads is faster than sorting each row


def factors(
    formula: Formula, in_data_set: bool, density: Density | None = None, **flags: Any
) -> Sequence[Potential | SpecialGroup]:
    """The formula's factors, with these flags: of a special kind if it is wide and has one, and otherwise as tables."""
    leaves = reads(formula.score)
    count = sum(math.prod(leaf.shape) for leaf in leaves)
    most_bits = sum(math.prod(leaf.shape) * math.log2(len(leaf.values)) for leaf in leaves)

    def as_potentials() -> list[Potential]:
        return [replace(potential, **flags) for potential in _potentials(formula, density)]

    if count < 3 or not (most_bits > limits.SMALL_BITS or (limits.is_wide(count, 0) and not in_data_set)):
        return as_potentials()
    from pgmlang.factors.registry import recognise

    parts = recognise(formula)
    special = [  # only training needs `as_potentials`, which cannot be pickled
        replace(part, as_potentials=as_potentials if part.learned else None, **flags)
        for part in parts
        if isinstance(part, SpecialGroup)
    ]
    if special and in_data_set:  # training by a small table is quick, and by a larger one it is at least exact
        exact = all(group.is_exact(maximise=False) for group in special)
        parts = parts if formula.widths[1].max() > (limits.SMALL_BITS if exact else limits.WIDE_BITS) else []
    if not parts:
        return as_potentials()
    tables = [replace(part, **flags) for part in parts if isinstance(part, Potential)]
    return [*(group for group in special if group.count), *tables]


def _potentials(formula: Formula, density: Density | None) -> Iterator[Potential]:
    """A scope lists its variables in the order of their first reads."""
    name, score, rows, site, leaves = formula.name, formula.score, formula.rows, formula.site, reads(formula.score)
    scopes, positions = _scopes(formula.variables_of(leaves))
    ends = np.cumsum([math.prod(leaf.shape) for leaf in leaves], dtype=int)
    position_of = {
        leaf: positions[:, end - math.prod(leaf.shape) : end].reshape(len(positions), *leaf.shape)
        for leaf, end in zip(leaves, ends, strict=True)
    }
    sizes = formula.sizes

    def sizes_of(variables: Array) -> Array:
        return sizes.take(variables) * (variables >= 0) if len(sizes) else variables * 0  # a scope is padded with -1

    alike = rows and scopes.size > len(sizes) and scopes.min() >= 0 and (sizes == sizes[0]).all()
    for turns in [None] if alike else equal_rows(sizes_of(scopes)):
        first, subset = (0, None) if turns is None or len(turns) == rows else (int(turns[0]), turns)
        shape = tuple(size for size in sizes_of(scopes[first]).tolist() if size)
        _check_size(name, shape, site, first)
        chosen = slice(None) if subset is None else subset

        def restrict(leaf: ex.Expr, chosen: Array | slice = chosen) -> ex.Expr:
            if isinstance(leaf, ex.Read):
                return build.read(_rows(position_of[leaf], chosen), leaf.values)
            assert isinstance(leaf, ex.Const)
            return build.per_row(_rows(leaf.value, chosen))

        some_scopes = np.ascontiguousarray(scopes[chosen, : len(shape)])
        formula.budget.hold(some_scopes)
        named = density and Density(density.name, tuple(ex.map_leaves(arg, restrict) for arg in density.operands))
        yield Potential(
            name, some_scopes, shape, ex.map_leaves(score, restrict), site=site, turns=subset, density=named
        )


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
            kept = sorted(set(same_as))
            return read if len(kept) == count else read[:, kept], np.array([list(map(kept.index, same_as))], int)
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
        "write it as a sum or an 'and' of smaller terms, or as an energy. A function of one sum "
        "of whole numbers, a noisy-OR and all_different need no table",
    )
