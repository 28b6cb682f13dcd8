"""Finds the formulas that are a weight per factor times one table, before any table per factor exists."""

from __future__ import annotations

from typing import NamedTuple

from pgmlang.autodiff.build import const
from pgmlang.graph import expr as ex

_ZERO, _ONE = const(0.0), const(1.0)


class Separated(NamedTuple):
    """`offset + weight * table`. The first two read no variable, and the table is the same in every row."""

    offset: ex.Expr
    weight: ex.Expr
    table: ex.Expr


def _apply(op: str, *args: ex.Expr) -> ex.Expr:
    return ex.Apply((), args, op)


def separate(score: ex.Expr) -> Separated | None:
    """Return a scalar that reads variables as `offset + weight * table`, or None if its operators hide that."""
    if not score.varies:
        return Separated(_ZERO, _ONE, score)
    if not isinstance(score, ex.Apply):
        return None
    plain = [arg for arg in score.args if not arg.random]
    if score.op == "where":
        condition, yes, no = score.args
        if condition.varies or yes.random or no.random:
            return None
        return Separated(no, _apply("+", yes, _apply("negative", no)), _apply("!=", condition, _ZERO))
    parts = [part for arg in score.args if arg.random and (part := separate(arg))]
    if len(parts) + len(plain) < len(score.args):
        return None
    offset, weight, table = parts[0]
    if score.op == "*" and all(part.offset is _ZERO for part in parts):
        weights, tables = [part.weight for part in parts], [part.table for part in parts]
        return Separated(_ZERO, _apply("*", *weights, *plain), _apply("*", *tables))
    if len(parts) > 1:
        return None
    if score.op == "+":
        return Separated(_apply("+", offset, *plain), weight, table)
    if score.op in ("*", "negative") or (score.op == "/" and score.args[0].random):
        scaled_offset = offset if offset is _ZERO else _apply(score.op, offset, *plain)
        return Separated(scaled_offset, _apply(score.op, weight, *plain), table)
    return None
