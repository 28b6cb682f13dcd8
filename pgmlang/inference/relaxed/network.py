"""An energy as a network of the labels: its value, its gradient by the weights, and its form for the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmlang.autodiff.derivatives import SLOPES
from pgmlang.autodiff.evaluate import matmul
from pgmlang.autodiff.operations import ELEMENTWISE
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, offsets
from pgmlang.kernels import plain
from pgmlang.kernels.energy.descent import ACTIVATIONS, FUNCTIONS, Wiring

LABELS = 0  # the first source. Source k is the layer k − 1


class Link(NamedTuple):
    source: int
    weights: int  # a position in `Network.roots`, as is each bias


class Layer(NamedTuple):
    """`function(bias + Σ weights × source)`, where weights are a matrix or its diagonal."""

    function: str  # in `FUNCTIONS`
    size: int
    links: tuple[Link, ...]
    bias: int | None
    partner: int  # the source by which the function "*" multiplies
    measures: bool  # it reads only the labels, through one matrix


@dataclass(frozen=True, eq=False)
class Network:
    """The energy is `constant` + Σ weights · source, over the `mixes`. `roots` are the expressions of all weights."""

    labels: int
    layers: tuple[Layer, ...]
    mixes: tuple[Link, ...]
    constant: int | None
    roots: tuple[ex.Expr, ...]

    @property
    def is_shallow(self) -> bool:
        """Whether it is one layer with one of the `ACTIVATIONS`. The kernel then needs no wiring."""
        return len(self.layers) == 1 and self.layers[0].measures and self.layers[0].function in ACTIVATIONS

    @cached_property
    def order(self) -> list[int]:
        """The layers' source numbers in the kernel's order, which begins with those that measure."""
        return sorted(range(1, len(self.layers) + 1), key=lambda source: not self.layers[source - 1].measures)

    @cached_property
    def units(self) -> dict[int, slice]:
        """Where each layer is among the kernel's units."""
        starts = offsets(np.array([self.layers[source - 1].size for source in self.order], np.int64)).tolist()
        return {source: slice(*starts[at : at + 2]) for at, source in enumerate(self.order)}

    @cached_property
    def wiring(self) -> Wiring:
        """The kernel's wiring, without its weights."""

        def places(source: int) -> Array:
            return np.arange(self.labels) if source == LABELS else self.labels + np.r_[self.units[source]]

        columns: list[list[Array]] = [[np.empty(0, np.int64)] for _ in range(4)]
        for layer in (self.layers[source - 1] for source in self.order):
            reads = [np.empty((layer.size, 0), np.int64)]
            for link in () if layer.measures else layer.links:
                is_matrix, read = len(self.roots[link.weights].shape) == 2, places(link.source)
                reads.append(np.tile(read, (layer.size, 1)) if is_matrix else read[:, None])
            sources = np.concatenate(reads, axis=1)
            partners = places(layer.partner) if layer.function == "*" else np.zeros(layer.size, np.int64)
            functions, counts = (np.full(layer.size, n) for n in (FUNCTIONS.index(layer.function), sources.shape[1]))
            for column, values in zip(columns, (functions, partners, counts, sources.ravel()), strict=True):
                column.append(values)
        functions, partners, counts, sources = map(np.concatenate, columns)
        is_read = np.isin(self.labels + np.arange(len(functions)), np.append(sources, partners))
        return Wiring(functions, partners, is_read, offsets(counts), sources.astype(np.uint32), np.empty(0))


class WeightedNetwork:
    """A network with the values of its `roots`, each of which has a first axis for the examples or of length 1."""

    def __init__(self, network: Network, weights: Sequence[Array]) -> None:
        self._network, self._weights = network, weights
        self._recent: list[tuple[Array, list[Array], list[Array]]] = []

    def for_kernel(self, slopes: Array) -> dict[str, Any]:
        """Return the fields of a `Job` for the score `slopes` · y − energy(y). `slopes` is [examples, labels]."""
        network, weights, dtype = self._network, self._weights, slopes.dtype
        layers = [network.layers[source - 1] for source in network.order]
        bias, mix = (np.full((len(slopes), sum(n.size for n in layers)), 0, dtype, like=slopes) for _ in range(2))
        for source, layer in zip(network.order, layers, strict=True):
            if layer.bias is not None:
                bias[:, network.units[source]] = weights[layer.bias]
        for source, at in network.mixes:
            if source == LABELS:
                slopes = slopes - weights[at]
            else:
                mix[:, network.units[source]] += weights[at]
        fields = {"bias": bias, "mix": mix, "slopes": plain(slopes, dtype)}
        matrices = [weights[layer.links[0].weights][0] for layer in layers if layer.measures]
        if network.is_shallow:
            return {**fields, "matrix": plain(matrices[0], dtype), "activation": FUNCTIONS.index(layers[0].function)}
        links = [
            np.concatenate([weights[link.weights].reshape(layer.size, -1) for link in layer.links], axis=1)
            for layer in layers
            if not layer.measures
        ]
        matrix = plain(np.concatenate([np.empty((0, network.labels)), *matrices]), dtype)
        wiring = network.wiring._replace(weights=np.concatenate([np.empty(0), *links], axis=None).astype(dtype))
        return {**fields, "matrix": matrix, "activation": 0, "wiring": wiring}

    def _forward(self, point: Array) -> tuple[list[Array], list[Array]]:
        """Return the values of each source, and the argument of each layer."""
        for seen, values, arguments in self._recent:
            if seen is point:
                return values, arguments
        values, arguments = [point.reshape(-1, self._network.labels)], []
        for layer in self._network.layers:
            terms = [] if layer.bias is None else [self._weights[layer.bias]]
            for source, at in layer.links:
                weights = self._weights[at][0]
                terms.append(matmul(values[source], weights.T) if weights.ndim == 2 else values[source] * weights)
            arguments.append(argument := sum(terms[1:], terms[0]))
            operands = (argument, values[layer.partner]) if layer.function == "*" else (argument,)
            values.append(argument if layer.function == "identity" else ELEMENTWISE[layer.function](*operands))
        self._recent = [*self._recent[-1:], (point, values, arguments)]  # a hinge looks twice at each of two points
        return values, arguments

    def energies(self, point: Array) -> Array:
        """Return the energy at the point, as [examples]."""
        values, network = self._forward(point)[0], self._network
        terms = [(values[source] * self._weights[at]).sum(axis=1) for source, at in network.mixes]
        return np.asarray(sum(terms, 0.0 if network.constant is None else self._weights[network.constant][:, 0]))

    def gradients(self, point: Array, shares: Array) -> list[Array]:
        """Return the gradient of Σ shares × energies by each of the weights. `shares` is [examples]."""
        (values, arguments), network = self._forward(point), self._network
        shares = shares.astype(point.dtype)[:, None]
        by_weights: dict[int | None, Array] = {network.constant: shares}
        by_source: dict[int, Array] = {}

        def add(source: int, gradient: Array) -> None:
            by_source[source] = by_source[source] + gradient if source in by_source else gradient

        for source, at in network.mixes:
            by_weights[at] = shares * values[source]
            add(source, shares * self._weights[at])
        for number, layer in reversed(list(enumerate(network.layers, 1))):
            gradient, argument = by_source[number], arguments[number - 1]
            if layer.function == "*":
                add(layer.partner, gradient * argument)
                gradient = gradient * values[layer.partner]
            elif layer.function != "identity":
                gradient = gradient * SLOPES[layer.function](0, [argument], values[number])
            by_weights[layer.bias] = gradient
            for source, at in layer.links:
                weights = self._weights[at][0]
                by_weights[at] = (
                    matmul(gradient.T, values[source])[None] if weights.ndim == 2 else gradient * values[source]
                )
                if source != LABELS:
                    add(source, matmul(gradient, weights) if weights.ndim == 2 else gradient * weights)
        return [by_weights[at] for at in range(len(self._weights))]
