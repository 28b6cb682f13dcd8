"""Finds a network's layers, `x @ W + b` or its `relu`, so that the product's kernel can finish them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pgmlang.ir import expr as ex

_NARROWEST = 32  # of the products that the kernels take


class Layers(NamedTuple):
    """`finishes` has each product's bias, and the floor under its entries. The nodes in `done` then do nothing, and
    `done` has the position of the operand that each passes on."""

    finishes: dict[ex.Expr, tuple[str, float]]
    done: dict[ex.Expr, int]


def find(nodes: Sequence[ex.Expr], roots: Sequence[ex.Expr]) -> Layers:
    """The slope of `relu` can be read from its result, so gradients do not miss the values that are skipped."""
    uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    rectified = {node.args[0]: node for node in nodes if isinstance(node, ex.Apply) and node.op == "relu"}
    layers = Layers({}, {})
    for node in nodes:
        if not (isinstance(node, ex.Apply) and node.op == "+" and len(node.args) == 2 and node.shape):
            continue
        for at, (operand, other) in enumerate((node.args, node.args[::-1])):
            bias, product = _bias(other, node.shape[-1]), _product(operand, uses)
            if bias and product and operand.shape == node.shape:
                relu = rectified.get(node) if uses[node] == 1 else None
                layers.finishes[product] = bias, 0.0 if relu else -math.inf
                layers.done.update({node: at, relu: 0} if relu else {node: at})
    return layers


def _bias(node: ex.Expr, width: int) -> str | None:
    if node.shape[-1:] != (width,) or math.prod(node.shape) != width or width < _NARROWEST:
        return None
    while isinstance(node, ex.Reshape):
        node = node.args[0]
    return node.name if isinstance(node, ex.Param) else None


def _product(node: ex.Expr, uses: Counter[ex.Expr]) -> ex.Expr | None:
    """The product with one matrix whose rows these are, if nothing else reads them on the way."""
    while uses[node] == 1 and node.args:
        if isinstance(node, ex.SparseProduct):
            return node
        if isinstance(node, ex.MatMul):
            return node if len(node.args[1].shape) == 2 and not node.args[1].varies else None
        base = node.args[0]
        picks_rows = isinstance(node, ex.Gather) and len(node.args) <= len(base.shape)
        if not (picks_rows or (isinstance(node, ex.Reshape) and node.shape[-1:] == base.shape[-1:])):
            break
        node = base
    return None
