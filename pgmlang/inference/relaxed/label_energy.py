"""Recognises the label energy of a SPEN, `c @ g(C @ y + b)`, whose whole descent has a kernel of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmlang.autodiff import build
from pgmlang.autodiff.derivatives import SLOPES
from pgmlang.autodiff.evaluate import matmul
from pgmlang.autodiff.operations import ELEMENTWISE
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import Energy
from pgmlang.inference.relaxed.spaces import Box, Simplices
from pgmlang.kernels.energy.descent import ACTIVATIONS


class Network(NamedTuple):
    activation: int
    roots: tuple[ex.Expr, ex.Expr, ex.Expr]  # C as [measurements, labels], b and c


class Bound:
    """A network with its weights, each of which has a first axis for the examples or of length 1."""

    def __init__(self, activation: int, weights: Sequence[Array]) -> None:
        self.activation, self.weights = activation, weights
        self._seen: list[tuple[Array, tuple[Array, Array, Array]]] = []

    def _layer(self, point: Array) -> tuple[Array, Array, Array]:
        for seen, layer in self._seen:
            if seen is point:
                return layer
        matrix, bias, _ = self.weights
        labels = point.reshape(-1, matrix.shape[-1])
        measured = matmul(labels, matrix[0].T) + bias
        layer = labels, measured, ELEMENTWISE[ACTIVATIONS[self.activation]](measured)
        self._seen = [*self._seen[-1:], (point, layer)]  # a hinge looks twice at each of two points
        return layer

    def energies(self, point: Array) -> Array:
        return np.asarray((self._layer(point)[2] * self.weights[2]).sum(axis=1))

    def gradients(self, point: Array, shares: Array) -> list[Array]:
        """Of Σ shares·energies, by each of the weights."""
        labels, measured, active = self._layer(point)
        shares = shares.astype(point.dtype)[:, None]
        by_bias = shares * self.weights[2] * SLOPES[ACTIVATIONS[self.activation]](0, [measured], active)
        return [matmul(by_bias.T, labels)[None], by_bias, shares * active]


def _bare(node: ex.Expr) -> ex.Expr:
    while isinstance(node, ex.Reshape):
        node = node.args[0]
    return node


def _sides(node: ex.Expr) -> tuple[ex.Expr, ex.Expr] | None:
    """Of two operands, the one that reads variables, and the one that does not."""
    if sorted(arg.random for arg in node.args) != [False, True]:
        return None
    fixed, random = sorted(node.args, key=lambda arg: arg.random)
    return _bare(random), fixed


def _counts_up(numbers: Array, count: int) -> bool:
    """Whether these numbers, which are below `count`, are all from 0 in order."""
    return len(numbers) == count and numbers[0] == 0 and bool((numbers[1:] > numbers[:-1]).all())


def find(energies: Sequence[Energy], space: Simplices) -> Network | None:
    """Only where that is the one energy, and reads all the variables, which are truth values."""
    if len(energies) != 1 or not isinstance(space, Box) or not space.length:
        return None
    outer = _bare(energies[0].value)
    if not (isinstance(outer, ex.MatMul) and (sides := _sides(outer))):
        return None
    active, mix = sides
    if not (isinstance(active, ex.Apply) and active.op in ACTIVATIONS and len(active.shape) == 1):
        return None
    product = _bare(active.args[0])
    offset: ex.Expr = build.const(np.zeros(active.shape))
    if isinstance(product, ex.Apply) and product.op == "+" and (sides := _sides(product)):
        product, offset = sides
    if not (isinstance(product, ex.MatMul) and (sides := _sides(product))):
        return None
    read, matrix = sides
    labels = math.prod(read.shape)
    whole = isinstance(read, ex.Read) and _counts_up(read.which.ravel(), space.length)
    if not (whole and isinstance(read, ex.Read) and read.values.tolist() == [0, 1] and not matrix.varies):
        return None
    if matrix is product.args[1] and matrix.shape == (labels, *active.shape):
        matrix = ex.Transpose(matrix.shape[::-1], (matrix,), (-1, -2))
    elif matrix is product.args[1] or matrix.shape != (*active.shape, labels):
        return None
    return Network(ACTIVATIONS.index(active.op), (matrix, offset, build.reshape(mix, active.shape)))
