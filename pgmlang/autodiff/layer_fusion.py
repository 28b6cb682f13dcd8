"""Fuses a network's layer, `x @ W + b` or its `relu`, into one call of the float32 product's kernel."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array

_MIN_WIDTH = 32  # the kernels add a bias only to a product with this many columns


class Fusion(NamedTuple):
    # For each fused product: the name of its bias, and the floor under its entries (0 for `relu`, else −∞).
    epilogues: dict[ex.Expr, tuple[str, float]]
    # For each `+` and `relu` whose work a product has done: the position of the operand that it passes on.
    skipped: dict[ex.Expr, int]


def find(nodes: Sequence[ex.Expr], roots: Sequence[ex.Expr]) -> Fusion:
    """Return the layers among `nodes` whose intermediate values nothing else reads.

    The backward pass does not miss those values, because the slope of `relu` can be read from its result.
    """
    uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    relu_of = {node.args[0]: node for node in nodes if isinstance(node, ex.Apply) and node.op == "relu"}
    fusion = Fusion({}, {})
    for node in nodes:
        if not (isinstance(node, ex.Apply) and node.op == "+" and len(node.args) == 2 and node.shape):
            continue
        for at, (operand, other) in enumerate((node.args, node.args[::-1])):
            bias, product = _bias_name(other, node.shape[-1]), _product_behind(operand, uses)
            if bias and product and operand.shape == node.shape:
                relu = relu_of.get(node) if uses[node] == 1 else None
                fusion.epilogues[product] = bias, 0.0 if relu else -math.inf
                fusion.skipped.update({node: at, relu: 0} if relu else {node: at})
    return fusion


def fused_product(product: ex.Expr, args: list[Array], bias: Array, floor: float) -> Array:
    """Return max(product + bias, floor) in float32, given the values of the product's operands."""
    from pgmlang.kernels.linalg import dense32, sparse32  # they load numba

    if isinstance(product, ex.SparseProduct):
        return sparse32.multiply(product.matrix.scaled(*args[1:]), args[0][0], bias, floor)[None]
    a, b = (arg.astype(np.float32, copy=False) for arg in args)
    rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
    return dense32.multiply(rows, b[0], bias, floor).reshape(*a.shape[:-1], b.shape[-1])


def _bias_name(node: ex.Expr, width: int) -> str | None:
    """Return the parameter's name, if the node is a parameter with one entry for each of `width` columns."""
    if node.shape[-1:] != (width,) or math.prod(node.shape) != width or width < _MIN_WIDTH:
        return None
    node = ex.without_reshapes(node)
    return node.name if isinstance(node, ex.Param) else None


def _product_behind(node: ex.Expr, uses: Counter[ex.Expr]) -> ex.Expr | None:
    """Return the product with one matrix that the node takes its rows from, if nothing else reads them on the way."""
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
