"""Rolls the terms of a long flat sum, such as `2 * x[0] * x[1] - 3 * x[4] * x[7] + …`, into loops over their numbers.

Grounding a term costs about as much as grounding a loop of thousands.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.language import typed_tree as ty
from pgmlang.language.check.scope_reduction import Piece

_FEWEST = 32  # terms of one pattern that are worth a loop


def rolled(pieces: Sequence[Piece]) -> list[Piece]:
    """Return pieces with the same sum, in which many terms that differ only in their numbers have become one loop."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for at, (term, loop) in enumerate(pieces):
        if not loop and (pattern := _pattern(term)):
            alike[pattern].append(at)
    by_position = dict(enumerate(pieces))
    for places in alike.values():
        if len(places) >= _FEWEST:
            terms = [by_position.pop(at)[0] for at in places]
            axis = ty.plain_axis(len(terms), terms[0].span)
            turns = ty.count_to(axis, terms[0].span)
            by_position[places[0]] = _merged(terms, axis, turns.columns[0]), (turns,)
    return [by_position[at] for at in sorted(by_position)]


def _pattern(node: ty.Node) -> Hashable | None:
    """Return a key for the node without its numbers; None if it could fail, since the error must point at the term."""
    match node:
        case ty.Literal() if not node.rank:
            return node.value.dtype.kind
        case ty.Variable() | ty.Param() | ty.Input():
            return node.name
        case ty.Apply():
            op = node.op
        case ty.Index() if all(map(_is_inside, node.parts, node.args[0].type.axes)):
            op = "index"
        case _:
            return None
    patterns = tuple(map(_pattern, node.args))
    return (op, patterns) if all(patterns) and not node.rank else None


def _is_inside(part: ty.Node | None, axis: ty.Axis) -> bool:
    return isinstance(part, ty.Literal) and not part.rank and 0 <= part.value.item() < (axis.known or 0)


def _merged(nodes: Sequence[ty.Node], axis: ty.Axis, turn: ty.LoopValue) -> ty.Node:
    """Return a node that equals `nodes[turn]`. They all have the same pattern."""
    first = nodes[0]
    if isinstance(first, ty.Literal):
        values = np.array([node.value for node in nodes if isinstance(node, ty.Literal)])
        if (values == values[0]).all():
            return first
        table = ty.Literal(first.span, ty.Type(first.type.dtype, (axis,)), (), values)
        return ty.Index(first.span, ty.Type(first.type.dtype), (table, turn), (turn,))
    args = tuple(_merged(same, axis, turn) for same in zip(*(node.args for node in nodes), strict=True))
    return replace(first, args=args, parts=args[1:]) if isinstance(first, ty.Index) else replace(first, args=args)
