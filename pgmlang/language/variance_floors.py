"""Keeps the learned spread of a normal distribution above a floor that the training data sets.

Without one the likelihood has no maximum: a state that takes only equal values gains without bound as its spread
shrinks. The floor is a steep penalty in training alone, so the learned weights themselves obey it, and the trained
model is the one that its text describes.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pgmlang.graph.arrays import Array, sorted_set
from pgmlang.graph.examples import Column, Examples
from pgmlang.language import typed_tree as ty
from pgmlang.language.compiled import Compiled
from pgmlang.language.program import Conditional, Factor, Program, declared

SHARE = 1e-3  # of the data's standard deviation
_GAPS = 10  # median gaps between distinct values. It keeps the floor low where outliers or far clusters widen the data


def _has_learned_spread(term: Factor | Conditional) -> bool:
    return (
        isinstance(term, Conditional) and term.density in ("normal", "mvnormal") and term.distribution.args[1].learned
    )


def floor_of(values: Array) -> float:
    """Return the least standard deviation allowed for the values that are not NaN. If equal, their size sets it."""
    distinct = sorted_set(values := values[~np.isnan(values)])
    peak = float(np.abs(distinct).max(initial=0.0))  # dividing by it keeps the squares in range
    if len(distinct) < 2:
        return SHARE * (peak or 1.0)
    return min(SHARE * peak * float((values / peak).std()), _GAPS * float(np.median(np.diff(distinct))))


def _width(program: Program, name: str, column: Column) -> int:
    """Return the length of the input's last axis if it lists separate measurements, and 1 if it is a series."""
    axes = program.inputs[name].type.axes
    if not axes or column.shapes[:, -1].min() != column.shapes[:, -1].max():
        return 1
    shapes_weights = any(
        axis.label == axes[-1].label for parameter in program.params.values() for axis in parameter.node.type.axes
    )
    short = axes[-1].known is not None and axes[-1].known ** 2 <= len(column.values)
    return max(int(column.shapes[0, -1]), 1) if shapes_weights or short else 1


def floors_of(program: Program, examples: Examples) -> dict[str, Array]:
    """Return the floor of each input with a learned spread: one number, or one for each position on its last axis."""
    floors = {}
    children = {declared(term.child).name for term in program.terms if isinstance(term, Conditional)}
    for name in children & examples.columns.keys():
        terms = [term for term in program.terms if isinstance(term, Conditional) and declared(term.child).name == name]
        column = examples.columns[name]
        usable = column.shapes.shape[1] == program.inputs[name].rank if name in program.inputs else False
        if usable and any(map(_has_learned_spread, terms)) and len(column.values):
            values = column.values if column.missing is None else np.where(column.missing, np.nan, column.values)
            table = values.astype(float).reshape(-1, _width(program, name, column))
            floors[name] = np.array([floor_of(values) for values in table.T])
    return floors


def merged(shares: list[dict[str, Array]]) -> dict[str, Array]:
    """Return the median of the floors from several shards of the data."""
    by_name = {name: [share[name] for share in shares if name in share] for share in shares for name in share}
    return {
        name: np.median(floors if len(set(map(len, floors))) == 1 else np.concatenate(floors)[:, None], axis=0)
        for name, floors in by_name.items()
    }


def with_floors(compiled: Compiled, floors: Mapping[str, Array]) -> Compiled:
    """Return the model for training, in which each `normal` with a learned spread has its floors as an operand."""

    def floored(term: Factor | Conditional) -> Factor | Conditional:
        if not (isinstance(term, Conditional) and _has_learned_spread(term) and declared(term.child).name in floors):
            return term
        normal, least = term.distribution, floors[declared(term.child).name]
        operand = ty.Literal(normal.span, ty.Type("real", (ty.plain_axis(len(least), normal.span),)), (), least)
        return replace(term, distribution=replace(normal, args=(*normal.args, operand)))

    if not floors:
        return compiled
    other = copy.copy(compiled)
    other.program = replace(compiled.program, terms=list(map(floored, compiled.program.terms)))
    return other
