"""An energy as a network of the labels: its value, its derivatives, and its form for the kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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

# The second derivative of each function that has one, from its value and its slope.
_CURVATURES: dict[str, Callable[[Array, Array], Array]] = {
    "softplus": lambda _, slope: slope * (1 - slope),
    "tanh": lambda value, slope: -2 * value * slope,
    "sigmoid": lambda value, slope: (1 - 2 * value) * slope,
    "log": lambda _, slope: -slope * slope,
}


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


class _Forward(NamedTuple):
    """A network at one point. Each entry is [examples, size]."""

    point: Array
    values: list[Array]  # of each source
    arguments: list[Array]  # of each layer
    slopes: list[Any]  # of each layer, by its argument


class WeightedNetwork:
    """A network with the values of its `roots`, each of which has a first axis for the examples or of length 1."""

    def __init__(self, network: Network, weights: Sequence[Array]) -> None:
        self._network, self._weights = network, weights
        self._recent: list[_Forward] = []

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
        wiring, strengths = network.wiring, np.concatenate([np.empty(0), *links], axis=None).astype(dtype)
        used = strengths != 0  # most of a matrix that picks entries is zeros
        wiring = wiring._replace(
            link_at=offsets(used)[wiring.link_at], sources=wiring.sources[used], weights=strengths[used]
        )
        return {**fields, "matrix": matrix, "activation": 0, "wiring": wiring}

    def _linked(self, layer: Layer, values: Sequence[Array]) -> Array:
        """Return Σ weights × source over the layer's links."""
        terms = []
        for source, at in layer.links:
            weights = self._weights[at][0]
            terms.append(matmul(values[source], weights.T) if weights.ndim == 2 else values[source] * weights)
        return sum(terms[1:], terms[0])

    def _forward(self, point: Array) -> _Forward:
        for recent in self._recent:
            if recent.point is point:
                return recent
        forward = _Forward(point, [point.reshape(-1, self._network.labels)], [], [])
        for layer in self._network.layers:
            argument, function = self._linked(layer, forward.values), layer.function
            argument = argument if layer.bias is None else argument + self._weights[layer.bias]
            slope: Array | float
            if function == "*":
                value, slope = argument * forward.values[layer.partner], forward.values[layer.partner]
            elif function == "identity":
                value, slope = argument, 1.0
            else:
                value = ELEMENTWISE[function](argument)
                slope = SLOPES[function](0, [argument], value)
            forward.values.append(value)
            forward.arguments.append(argument)
            forward.slopes.append(slope)
        self._recent = [*self._recent[-1:], forward]  # a hinge looks twice at each of two points
        return forward

    def energies(self, point: Array) -> Array:
        """Return the energy at the point, as [examples]."""
        values, network = self._forward(point).values, self._network
        terms = [(values[source] * self._weights[at]).sum(axis=1) for source, at in network.mixes]
        return np.asarray(sum(terms, 0.0 if network.constant is None else self._weights[network.constant][:, 0]))

    def _backward(self, forward: _Forward, by_source: dict[int, Array], by_argument: dict[int, Array]) -> None:
        """Send the gradients by the sources and by the layers' arguments back to all earlier ones, in place."""
        for number, layer in reversed(list(enumerate(self._network.layers, 1))):
            if number in by_source:
                _add(by_argument, number, by_source[number] * forward.slopes[number - 1])
                if layer.function == "*":
                    _add(by_source, layer.partner, by_source[number] * forward.arguments[number - 1])
            for source, at in layer.links if number in by_argument else ():
                weights, gradient = self._weights[at][0], by_argument[number]
                _add(by_source, source, matmul(gradient, weights) if weights.ndim == 2 else gradient * weights)

    def _first_order(self, forward: _Forward, shares: Array) -> tuple[dict[int, Array], dict[int, Array]]:
        """Return the gradients of Σ shares × energies by each source and by each layer's argument."""
        by_source, by_argument = dict[int, Array](), dict[int, Array]()
        for source, at in self._network.mixes:
            _add(by_source, source, shares * self._weights[at])
        self._backward(forward, by_source, by_argument)
        return by_source, by_argument

    def _by_links(self, by_argument: dict[int, Array], values: Sequence[Array], totals: dict[int, Array]) -> None:
        """Add the gradients by the links' weights to `totals`, given what the links read."""
        for number, gradient in by_argument.items():
            for source, at in self._network.layers[number - 1].links:
                is_matrix = self._weights[at].ndim == 3
                _add(totals, at, matmul(gradient.T, values[source])[None] if is_matrix else gradient * values[source])

    def _by_biases(self, by_argument: dict[int, Array]) -> dict[int, Array]:
        layers = self._network.layers
        return {bias: by_argument[number] for number in by_argument if (bias := layers[number - 1].bias) is not None}

    def gradient(self, point: Array) -> Array:
        """Return the energy's gradient by the point, in its shape."""
        forward = self._forward(point)
        return self._first_order(forward, np.ones_like(forward.values[LABELS][:, :1]))[0][LABELS].reshape(-1)

    def weight_gradients(self, point: Array, shares: Array) -> dict[int, Array]:
        """Return the gradient of Σ shares × energies by the weights at each position. `shares` is [examples]."""
        forward, network, shares = self._forward(point), self._network, shares.astype(point.dtype)[:, None]
        by_argument = self._first_order(forward, shares)[1]
        totals = self._by_biases(by_argument) | {at: shares * forward.values[source] for source, at in network.mixes}
        self._by_links(by_argument, forward.values, totals)
        return totals if network.constant is None else totals | {network.constant: shares}

    def second_order(self, point: Array, direction: Array) -> tuple[Array | float, dict[int, Array]]:
        """Return the gradients of direction · gradient(point), by the point and by the weights (Pearlmutter 1994)."""
        forward, network = self._forward(point), self._network
        first_by_source, first_by_argument = self._first_order(forward, np.ones_like(forward.values[LABELS][:, :1]))
        tangents = [direction.reshape(-1, network.labels)]  # each source's rate of change along the direction
        by_source, by_argument = dict[int, Array](), dict[int, Array]()
        for number, layer in enumerate(network.layers, 1):
            moved, slope, first = self._linked(layer, tangents), forward.slopes[number - 1], first_by_source[number]
            tangents.append(moved * slope)
            if layer.function == "*":
                tangents[number] = tangents[number] + forward.arguments[number - 1] * tangents[layer.partner]
                by_argument[number] = first * tangents[layer.partner]
                _add(by_source, layer.partner, first * moved)
            elif layer.function in _CURVATURES:
                by_argument[number] = first * moved * _CURVATURES[layer.function](forward.values[number], slope)
        self._backward(forward, by_source, by_argument)
        totals = self._by_biases(by_argument) | {at: tangents[source] for source, at in network.mixes}
        self._by_links(by_argument, forward.values, totals)
        self._by_links(first_by_argument, tangents, totals)
        return by_source[LABELS].reshape(-1) if LABELS in by_source else 0.0, totals


def _add(totals: dict[int, Array], key: int, term: Array) -> None:
    totals[key] = totals[key] + term if key in totals else term
