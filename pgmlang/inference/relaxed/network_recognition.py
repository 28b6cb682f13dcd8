"""Recognises energies that are networks of the labels, however they are written, so that one kernel can descend them.

Every part of an energy is read as an affine function of *sources*: the labels, and the layers found so far. A
nonlinear function of such a part adds a layer. Factors that join labels add the products in their polynomial. The sum
of all the energies is then one more affine function.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmlang.autodiff import build
from pgmlang.factors.table.learned import Group
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, distinct_rows
from pgmlang.graph.problem import Energy
from pgmlang.graph.sparse import from_entries
from pgmlang.inference.relaxed.network import LABELS, Layer, Link, Network
from pgmlang.inference.relaxed.polynomials import Polynomial, Terms, polynomial_of
from pgmlang.inference.relaxed.spaces import Box, Simplices
from pgmlang.kernels.energy.descent import FUNCTIONS

_MOST_PARTS = 64  # layers, or terms of one sum. Beyond, the energy is more like a list of factors
_MOST_ENTRIES = 2**18  # of a matrix that only picks or repeats entries
_SPARSE = 0.1  # a constant matrix with a smaller share of entries that are not 0 is quicker as links


class _NoNetwork(Exception):
    """The energy has an operation that the kernel lacks."""


class _Affine(NamedTuple):
    """A vector: `bias` + Σ weights × source. Weights are a matrix [size, the source's size], or its diagonal."""

    size: int
    terms: tuple[tuple[int, ex.Expr], ...]
    bias: ex.Expr | None = None


def _size(node: ex.Expr) -> int:
    return math.prod(node.shape)


def _is_ones(node: ex.Expr) -> bool:
    return isinstance(node, ex.Const) and not node.varies and bool((node.value == 1).all())


def _is_dense(weights: ex.Expr) -> bool:
    return len(weights.shape) == 2 and not (isinstance(weights, ex.Const) and (weights.value != 0).mean() < _SPARSE)


def _is_source(vector: _Affine) -> bool:
    """Return whether the vector is one source as it is."""
    weights = [weights for _, weights in vector.terms]
    return vector.bias is None and len(weights) == len(weights[0].shape) == 1 and _is_ones(weights[0])


class _Reader:
    """Reads the energies of `examples` examples that each have `labels` variables with two states."""

    def __init__(self, examples: int, labels: int, builder: build.Builder) -> None:
        self._examples, self._labels, self._builder = examples, labels, builder
        self._layers: list[tuple[str, _Affine, int]] = []  # the function, its argument, and a product's other source
        self._vectors: dict[ex.Expr, _Affine] = {}

    def network(self, energies: Sequence[ex.Expr], score: Polynomial) -> Network:
        for node in ex.walk(*energies, enter=lambda node: node.random):
            if node.random:
                self._vectors[node] = self._read(node)
        lost = [self._scaled(part, build.const([-1.0])) for part in self._polynomial(score)]
        total = self._sum([*(self._vector(energy, ()) for energy in energies), *lost])
        roots: list[ex.Expr] = []

        def position(weights: ex.Expr) -> int:
            roots.append(build.per_row(weights.value.astype(float)) if isinstance(weights, ex.Const) else weights)
            return len(roots) - 1

        layers = []
        for function, (size, terms, bias), partner in self._layers:
            links = tuple(Link(source, position(weights)) for source, weights in terms)
            measures = function != "*" and [(source, _is_dense(weights)) for source, weights in terms] == [
                (LABELS, True)
            ]
            layers.append(Layer(function, size, links, position(bias) if bias else None, partner, measures))
        mixes = tuple(Link(source, position(build.reshape(mix, (_size(mix),)))) for source, mix in total.terms)
        constant = position(total.bias) if total.bias else None
        return Network(self._labels, tuple(layers), mixes, constant, tuple(roots))

    def _polynomial(self, polynomial: Polynomial) -> list[_Affine]:
        """Return a number for each degree. Terms that differ only in their last variable share one product."""
        top, labels = max(polynomial.by_degree, default=-1), self._source(LABELS)
        empty = np.empty((0, max(top, 0)), np.int64)
        terms = [polynomial.by_degree.get(n, Terms(empty[:, :n], empty.ravel())) for n in range(top + 1)]
        # `products[n]` are the sets of n variables that are multiplied. Each term, then each larger set, extends one.
        products, extends = {top: empty}, {}
        for degree in range(top, 0, -1):
            starts = np.concatenate([terms[degree].variables, products[degree]])[:, :-1]
            one_of, extends[degree] = distinct_rows(list(starts.T), len(starts))
            products[degree - 1] = starts[one_of]

        def weights(rows: Array, columns: Array | int, shape: tuple[int, int], places: Array) -> ex.Expr:
            if math.prod(shape) > _MOST_ENTRIES:
                raise _NoNetwork
            (count,), builder = polynomial.coefficients.shape, self._builder
            sums = from_entries(rows * shape[1] + columns, places, math.prod(shape), count)
            return build.reshape(builder.sparse_product(sums, polynomial.coefficients), shape)

        parts: list[_Affine] = []
        product: _Affine | None = None
        for degree, (variables, places) in enumerate(terms):
            if degree == 0:
                parts.append(_Affine(1, (), build.reshape(weights(places * 0, 0, (1, 1), places), (1,))))
                continue
            if len(places):
                shape = len(products[degree - 1]), self._labels
                last = self._mapped(weights(extends[degree][: len(places)], variables[:, -1], shape, places), labels)
                parts.append(self._total(self._product(last, product)) if product else last)
            if degree < top:
                last = self._picked(labels, products[degree][:, -1])
                earlier = product and self._picked(product, extends[degree][len(places) :])
                product = self._product(last, earlier) if earlier else self._as_source(last)
        return parts

    def _read(self, node: ex.Expr) -> _Affine:
        """Return the entries of a node whose operands have been read."""
        fixed, random = [arg for arg in node.args if not arg.random], [arg for arg in node.args if arg.random]
        match node:
            case ex.Read():
                return self._variables(node)
            case ex.Apply():
                return self._elementwise(node, fixed, [self._vector(arg, node.shape) for arg in random])
            case ex.Reshape():
                return self._vectors[random[0]]
            case ex.Transpose() if _size(node) == max(node.shape, default=1):
                return self._vectors[random[0]]
            case ex.Reduce(op="sum") if _size(node) == 1:
                return self._total(self._vectors[random[0]])
            case ex.MatMul() if fixed:
                return self._matrix_product(*node.args)
            case ex.MatMul() if _size(node) == 1:
                return self._total(self._product(*(self._vectors[arg] for arg in random)))
            case ex.Gather() if len(random) == 1 and node.args[0].random:
                numbers = build.const(np.arange(_size(random[0])).reshape(random[0].shape))
                picked = self._builder.gather(numbers, fixed)
                if isinstance(picked, ex.Const) and not picked.varies:
                    return self._picked(self._vectors[random[0]], picked.value.ravel())
            case ex.Concat() if _size(node) == node.shape[node.axis]:
                return self._joined(node.args)
        raise _NoNetwork

    def _flat(self, node: ex.Expr, shape: tuple[int, ...]) -> ex.Expr:
        """Return a node that reads no variables as a vector, once it is broadcast to this shape."""
        if _size(node) != math.prod(shape):
            node = self._builder.apply("+", node, build.const(np.zeros(shape)))
        return build.reshape(node, (_size(node),))

    def _vector(self, node: ex.Expr, shape: tuple[int, ...]) -> _Affine:
        """Return the entries of the node, once it is broadcast to this shape."""
        size = math.prod(shape)
        if not node.random:
            return _Affine(size, (), self._flat(node, shape))
        if _size(node) not in (1, size):
            raise _NoNetwork
        return self._vectors[node] if _size(node) == size else self._picked(self._vectors[node], np.zeros(size, int))

    def _source(self, source: int) -> _Affine:
        size = self._labels if source == LABELS else self._layers[source - 1][1].size
        return _Affine(size, ((source, build.const(np.ones(size))),))

    def _variables(self, read: ex.Read) -> _Affine:
        numbers = read.which.reshape(len(read.which), -1)
        if len(numbers) != self._examples or not numbers.size or numbers[0].min() < 0:
            raise _NoNetwork
        if (np.diff(numbers, axis=0) != self._labels).any() or read.values.dtype.kind not in "bif":
            raise _NoNetwork
        low, high = read.values.astype(float)
        chosen = self._picked(self._source(LABELS), numbers[0])
        scaled = self._scaled(chosen, build.const(np.full(chosen.size, high - low)))
        return scaled._replace(bias=build.const(np.full(chosen.size, low))) if low else scaled

    def _elementwise(self, node: ex.Apply, fixed: list[ex.Expr], vectors: list[_Affine]) -> _Affine:
        first, op = vectors[0], node.op
        if op == "+":
            return self._sum([*vectors, *(self._vector(arg, node.shape) for arg in fixed)])
        if op == "negative":
            return self._scaled(first, build.const(np.full(first.size, -1.0)))
        if op == "/" and not node.args[1].random:
            one = build.const(np.ones((1,) * len(node.shape)))
            op, fixed = "*", [self._builder.apply("/", one, fixed[0])]
        if op == "**" and isinstance(power := node.args[1], ex.Const) and (power.value == 2).all():
            op, fixed, vectors = "*", [], [self._as_source(first)] * 2
        if op == "*":
            product = vectors[0]
            for vector in vectors[1:]:
                product = self._product(product, vector)
            for factor in fixed:
                product = self._scaled(product, self._flat(factor, node.shape))
            return product
        if op in FUNCTIONS:
            return self._layer(op, first)
        raise _NoNetwork

    def _layer(self, function: str, argument: _Affine, partner: int = LABELS) -> _Affine:
        """Add a layer, and return its values. Only its bias may differ from example to example."""
        if len(self._layers) == _MOST_PARTS or any(weights.varies for _, weights in argument.terms):
            raise _NoNetwork
        self._layers.append((function, argument, partner))
        return self._source(len(self._layers))

    def _as_source(self, vector: _Affine) -> _Affine:
        return vector if _is_source(vector) else self._layer("identity", vector)

    def _product(self, first: _Affine, second: _Affine) -> _Affine:
        """Return the element-wise product of two vectors."""
        first, second = (second, first) if _is_source(first) else (first, second)
        return self._layer("*", first, self._as_source(second).terms[0][0])

    def _sum(self, vectors: list[_Affine]) -> _Affine:
        terms, biases = tuple(term for v in vectors for term in v.terms), [v.bias for v in vectors if v.bias]
        if len(terms) > _MOST_PARTS:
            raise _NoNetwork
        return _Affine(vectors[0].size, terms, build.total(biases) if biases else None)

    def _times(self, first: ex.Expr, second: ex.Expr) -> ex.Expr:
        for ones, other in ((first, second), (second, first)):
            if _is_ones(ones) and build.broadcast([first, second]) == other.shape:
                return other
        return self._builder.apply("*", first, second)

    def _scaled(self, vector: _Affine, scales: ex.Expr) -> _Affine:
        """Return the vector with each entry multiplied by its scale."""
        terms = tuple(
            (source, self._times(build.insert_axes(scales, 1, len(weights.shape) - 1), weights))
            for source, weights in vector.terms
        )
        return _Affine(vector.size, terms, vector.bias and self._times(scales, vector.bias))

    def _mapped(self, matrix: ex.Expr, vector: _Affine) -> _Affine:
        """Return `matrix @ vector`."""
        matmul, size = self._builder.matmul, matrix.shape[0]
        terms = tuple(
            (source, matmul(matrix, w) if len(w.shape) == 2 else self._times(matrix, build.insert_axes(w, 0, 1)))
            for source, w in vector.terms
        )
        bias = vector.bias and build.reshape(matmul(matrix, build.insert_axes(vector.bias, 1, 1)), (size,))
        return _Affine(size, terms, bias)

    def _total(self, vector: _Affine) -> _Affine:
        return self._mapped(build.const(np.ones((1, vector.size))), vector)

    def _picked(self, vector: _Affine, positions: Array) -> _Affine:
        """Return the entries at these positions, with 0 where the position is outside the vector."""
        if np.array_equal(positions, np.arange(vector.size)):
            return vector
        if len(positions) * vector.size > _MOST_ENTRIES:
            raise _NoNetwork
        return self._mapped(build.const(1.0 * (positions[:, None] == np.arange(vector.size))), vector)

    def _joined(self, parts: Sequence[ex.Expr]) -> _Affine:
        starts = np.cumsum([0, *map(_size, parts)])
        vectors = [self._vector(part, part.shape) for part in parts]
        return self._sum([self._picked(v, np.arange(starts[-1]) - at) for v, at in zip(vectors, starts, strict=False)])

    def _matrix_product(self, left: ex.Expr, right: ex.Expr) -> _Affine:
        length = left.shape[-1]
        vector, matrix = (left, right) if left.random else (right, left)
        if _size(vector) != length or not length:
            raise _NoNetwork
        if matrix is right and matrix.shape[-1] > 1:
            matrix = self._builder.transpose(matrix, [*range(-len(matrix.shape), -2), -1, -2])
        return self._mapped(build.reshape(matrix, (_size(matrix) // length, length)), self._vectors[vector])


def network_of(
    energies: Sequence[Energy], couplings: Sequence[Group], space: Simplices, builder: build.Builder
) -> Network | None:
    """Return the sum of the energies, less the expected scores of the `couplings`, as one network; or else None.

    All the variables must have two states, and all the examples equally many, and the same couplings.
    """
    counts = np.diff(space.example_at)
    if not (energies and isinstance(space, Box) and space.length and (counts == counts[0]).all()):
        return None
    if any(len(energy.examples) != len(counts) for energy in energies):
        return None
    if (score := polynomial_of(couplings, len(counts), int(counts[0]), builder)) is None:
        return None
    try:
        return _Reader(len(counts), int(counts[0]), builder).network([energy.value for energy in energies], score)
    except _NoNetwork:
        return None
