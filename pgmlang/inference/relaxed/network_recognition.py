"""Recognises energies that are networks of the labels, however they are written, so that one kernel can descend them.

Every part of an energy is read as an affine function of *sources*: the labels, and the layers found so far. A
nonlinear function of such a part adds a layer. Factors that join labels add the products in their polynomial. The sum
of all the energies is then one more affine function.

The *labels* are the entries of one example's point: a probability for each truth value, or else for each state.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmlang.autodiff import build
from pgmlang.factors.table.learned import Group
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, distinct_rows, offsets, sorted_set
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
    if vector.bias or not weights or vector.terms[0][0] < LABELS:
        return False
    return len(weights) == len(weights[0].shape) == 1 and _is_ones(weights[0])


class _Reader:
    """Reads the energies of `examples` examples whose variables have these `sizes`, each in a space like `space`."""

    def __init__(self, examples: int, sizes: Array, space: Simplices, builder: build.Builder) -> None:
        self._examples, self._sizes, self._space, self._builder = examples, sizes, space, builder
        self._labels = space.length // examples
        self._selections: list[Array] = []  # some of the labels. Until it is written out, source −1 − n is the n-th
        self._layers: list[tuple[str, _Affine, int]] = []  # the function, its argument, and a product's other source
        self._vectors: dict[ex.Expr, _Affine] = {}

    def network(self, energies: Sequence[ex.Expr], score: Polynomial) -> Network:
        for node in ex.walk(*energies, enter=lambda node: node.random):
            if node.random and not isinstance(node, ex.Read):  # `onehot` may read values that are not numbers
                self._vectors[node] = self._read(node)
        lost = [self._scaled(part, build.const([-1.0])) for part in self._polynomial(score)]
        total = self._written_out(self._sum([*(self._vector(energy, ()) for energy in energies), *lost]))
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
            case ex.Apply(op="==", args=(ex.Read() as read, ex.Const(varies=False) as values)):
                return self._one_hot(read, values.value[0], node.shape)
            case ex.Apply():
                return self._elementwise(node, fixed, [self._vector(arg, node.shape) for arg in random])
            case ex.Reshape():
                return self._entries(random[0])
            case ex.Transpose():
                places = np.arange(_size(node)).reshape(random[0].shape)
                moved = np.moveaxis(places, node.order, range(-len(node.order), 0))
                return self._picked(self._entries(random[0]), moved.ravel())
            case ex.Reduce(op="sum") if _size(node) * _size(random[0]) <= _MOST_ENTRIES:
                kept = [1 if at - len(random[0].shape) in node.axes else n for at, n in enumerate(random[0].shape)]
                rows = np.broadcast_to(np.arange(_size(node)).reshape(kept), random[0].shape).ravel()
                return self._mapped(
                    build.const(1.0 * (np.arange(_size(node))[:, None] == rows)), self._entries(random[0])
                )
            case ex.MatMul() if fixed:
                return self._matrix_product(*node.args)
            case ex.MatMul() if _size(node) == 1:
                return self._total(self._product(*map(self._entries, random)))
            case ex.Gather() if len(random) == 1 and node.args[0].random:
                numbers = build.const(np.arange(_size(random[0])).reshape(random[0].shape))
                picked = self._builder.gather(numbers, fixed)
                if isinstance(picked, ex.Const) and not picked.varies:
                    return self._picked(self._entries(random[0]), picked.value.ravel())
            case ex.Concat() if _size(node) == node.shape[node.axis]:
                return self._joined(node.args)
        raise _NoNetwork

    def _entries(self, node: ex.Expr) -> _Affine:
        if isinstance(node, ex.Read) and node not in self._vectors:
            self._vectors[node] = self._means(node)
        return self._vectors[node]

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
        return self._picked(self._entries(node), np.arange(size) if _size(node) == size else np.zeros(size, int))

    def _source(self, source: int) -> _Affine:
        size = self._labels if source == LABELS else self._layers[source - 1][1].size
        return _Affine(size, ((source, build.const(np.ones(size))),))

    def _variables(self, read: ex.Read) -> Array:
        """Return the numbers of the first example's variables, in the shape of the read."""
        numbers = read.which.reshape(len(read.which), -1)
        if len(numbers) != self._examples or not numbers.size or numbers[0].min() < 0:
            raise _NoNetwork
        if (np.diff(numbers, axis=0) != len(self._sizes)).any() or (self._sizes[numbers[0]] != len(read.values)).any():
            raise _NoNetwork
        return np.asarray(read.which[0])

    def _chances(self, variables: Array, states: Array) -> _Affine:
        """Return the probability that each of the variables is in its state."""
        if not isinstance(self._space, Box):
            return self._picked(self._source(LABELS), offsets(self._sizes)[variables] + states)
        seconds = self._scaled(self._picked(self._source(LABELS), variables), build.const(2.0 * states - 1))
        return seconds if states.all() else seconds._replace(bias=build.const(1.0 - states))

    def _one_hot(self, read: ex.Read, values: Array, shape: tuple[int, ...]) -> _Affine:
        order = np.argsort(read.values)
        states = order[np.searchsorted(read.values, values, sorter=order)]
        return self._chances(*(np.broadcast_to(part, shape).ravel() for part in (self._variables(read), states)))

    def _means(self, read: ex.Read) -> _Affine:
        """Return the first value, plus what each other state adds to that times its probability."""
        if read.values.dtype.kind not in "bif":
            raise _NoNetwork
        variables, (first, *others) = self._variables(read).ravel(), read.values.astype(float)
        size = len(variables)
        terms = [
            self._scaled(self._chances(variables, np.full(size, state)), build.const(np.full(size, value - first)))
            for state, value in enumerate(others, 1)
        ]
        return self._sum([*terms, _Affine(size, (), build.const(np.full(size, first)) if first else None)])

    def _written_out(self, vector: _Affine) -> _Affine:
        """Return the vector in terms of all the labels where it reads selections of them, with one matrix for those."""
        terms, matrices = [], []
        for source, weights in vector.terms:
            if source >= LABELS:
                terms.append((source, weights))
                continue
            positions = self._selections[-1 - source]
            if len(weights.shape) == 1:
                picking = _Affine(vector.size, ((LABELS, self._picking(positions, self._labels)),))
                matrices.append(self._scaled(picking, weights).terms[0][1])
                continue
            columns, zeros = np.full(self._labels, len(positions)), build.const(np.zeros((1, vector.size)))
            columns[positions], builder = np.arange(len(positions)), self._builder
            rows = builder.concat([builder.transpose(weights, [-1, -2]), zeros], -2)
            matrices.append(builder.transpose(builder.gather(rows, [build.const(columns)]), [-1, -2]))
        return vector._replace(terms=(*terms, (LABELS, build.total(matrices))) if matrices else vector.terms)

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
        self._layers.append((function, self._written_out(argument), partner))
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
        is_distinct = len(sorted_set(positions[(positions >= 0) & (positions < vector.size)])) == len(positions)
        if is_distinct and all(source <= LABELS and len(weights.shape) == 1 for source, weights in vector.terms):
            taken = partial(self._builder.gather, indices=[build.const(positions)])
            terms = tuple((self._selection(source, positions), taken(weights)) for source, weights in vector.terms)
            return _Affine(len(positions), terms, vector.bias and taken(vector.bias))
        return self._mapped(self._picking(positions, vector.size), vector)

    def _selection(self, source: int, positions: Array) -> int:
        """Return the source that is these positions of the labels, or of a selection. No matrix has to pick those."""
        self._selections.append(positions if source == LABELS else self._selections[-1 - source][positions])
        return -len(self._selections)

    @staticmethod
    def _picking(positions: Array, size: int) -> ex.Expr:
        if len(positions) * size > _MOST_ENTRIES:
            raise _NoNetwork
        return build.const(1.0 * (positions[:, None] == np.arange(size)))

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
        return self._mapped(build.reshape(matrix, (_size(matrix) // length, length)), self._entries(vector))


def network_of(
    energies: Sequence[Energy], couplings: Sequence[Group], space: Simplices, builder: build.Builder
) -> Network | None:
    """Return the sum of the energies, less the expected scores of the `couplings`, as one network; or else None.

    All the examples must have variables of the same sizes, and the same couplings.
    """
    counts = np.diff(space.example_at)
    if not (energies and space.length and (counts == counts[0]).all()):
        return None
    sizes = space.sizes[: len(space.sizes) // len(counts)]
    if not isinstance(space, Box) and not np.array_equal(np.tile(sizes, len(counts)), space.sizes):
        return None
    if any(len(energy.examples) != len(counts) for energy in energies):
        return None
    if (score := polynomial_of(couplings, len(counts), sizes, builder)) is None:
        return None
    try:
        return _Reader(len(counts), sizes, space, builder).network([energy.value for energy in energies], score)
    except _NoNetwork:
        return None
