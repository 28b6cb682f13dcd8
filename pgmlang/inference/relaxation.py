"""The score of a model as a smooth function of a point, for one example or many.

A factor becomes its expectation under independent distributions. In an energy, a variable becomes its mean and
`onehot` its distribution. At a corner, both equal the discrete score. Whatever does not depend on the point is on an
outer tape, which runs once for all the steps of inference.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pgmlang.backends import beside
from pgmlang.errors import Infeasible, NotFinite, Unsuited
from pgmlang.inference import measurements
from pgmlang.inference.spaces import POINT, Box, Simplices, space_of
from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array
from pgmlang.ir.problem import Energy
from pgmlang.tensor import build
from pgmlang.tensor.groups import Group, unary_of
from pgmlang.tensor.tangents import tangents
from pgmlang.tensor.tape import Tape

_DIRECTION = "the direction"
FORBIDDEN = -1e8  # the score of a state that is ruled out: the first step leaves it with exactly no probability


def _expectation(group: Group, space: Simplices, builder: build.Builder) -> ex.Expr:
    shared = group.tables.shape[0] == 1
    tables = group.tables if shared else builder.gather(group.tables, [build.per_row(group.which)])
    for axis in reversed(range(len(group.shape))):
        size, rest = group.shape[axis], math.prod(group.shape[:axis])
        beliefs = space.probability(group.scopes[:, axis, None], np.arange(size))
        tables = builder.matmul(build.reshape(tables, (rest, size)), build.reshape(beliefs, (size, 1)))
    return build.reshape(tables, ())


def _relaxed(energy: ex.Expr, space: Simplices) -> ex.Expr:
    """In an energy, only `onehot` compares a variable."""
    relaxed: dict[ex.Expr, ex.Expr] = {}

    def of(node: ex.Expr) -> ex.Expr:
        if isinstance(node, ex.Read) and node not in relaxed:
            which = node.which if node.which.min(initial=0) >= 0 else np.maximum(node.which, 0)
            relaxed[node] = space.mean(which, node.values)
        return relaxed.get(node, node)

    for node in ex.walk(energy, enter=lambda node: node.random):
        if isinstance(node, ex.Apply) and node.op == "==" and node.random:
            read, values = node.args
            assert isinstance(read, ex.Read) and isinstance(values, ex.Const)
            order = np.argsort(read.values)
            states = order[np.searchsorted(read.values, values.value, sorter=order)]
            relaxed[node] = space.probability(np.maximum(read.which, 0), states)
        elif node.random and node.args:
            relaxed[node] = replace(node, args=tuple(map(of, node.args)))
    return of(energy)


def _cut(terms: Sequence[tuple[ex.Expr, Array]]) -> tuple[list[ex.Expr], dict[str, ex.Expr]]:
    """The terms, with a parameter for each largest learned part that does not read the point; and those parts."""
    moving: set[ex.Expr] = set()
    inner: dict[ex.Expr, ex.Expr] = {}
    parts: dict[str, ex.Expr] = {}

    def inside(node: ex.Expr, rows: int) -> ex.Expr:
        if node.learned and node not in inner:
            name = f"part {len(parts)}"
            parts[name] = node
            inner[node] = ex.Param((rows, *node.shape) if node.varies else node.shape, (), name)
            if node.varies:
                inner[node] = ex.Gather(node.shape, (inner[node], build.per_row(np.arange(rows))))
        return inner.get(node, node)

    for root, examples in terms:
        for node in ex.walk(root):
            if (isinstance(node, ex.Param) and node.name == POINT) or not moving.isdisjoint(node.args):
                moving.add(node)
                inner.setdefault(node, replace(node, args=tuple(inside(arg, len(examples)) for arg in node.args)))
    return [inside(root, len(examples)) for root, examples in terms], parts


class Relaxation:
    """`bind` sets the parameters. Gradients by them gather over `pull` and `curve`, until `gradients` collects them."""

    def __init__(
        self,
        sizes: Array,
        example_at: Array,
        groups: Sequence[tuple[str, Group]],
        energies: Sequence[Energy],
        builder: build.Builder,
        slopes: ex.Expr | None = None,
    ) -> None:
        """`slopes` stand in place of the groups, for variables that all have two values."""
        self.space, self._variables_at = (Box if slopes else space_of)(sizes, example_at, builder), example_at
        self._joining = [(name, group) for name, group in groups if len(group.shape) > 1]
        self.tabled, self._builder = slopes is None, builder
        terms = [(builder.apply("negative", _relaxed(own.value, self.space)), own.examples) for own in energies] + [
            (_expectation(group, self.space, builder), np.searchsorted(example_at, group.scopes[:, 0], "right") - 1)
            for _, group in self._joining
        ]
        self._examples = [examples for _, examples in terms]
        self._terms, self._parts = _cut(terms)
        self._inner = Tape(self._terms)
        self._network = None if self._joining else measurements.find(energies, self.space)
        singles = [group for _, group in groups if len(group.shape) == 1]
        unary = slopes or unary_of(singles, sizes, self.space.state_at, builder)
        tables, operands = [own.tables for _, own in self._joining], self._network.roots if self._network else ()
        self._outer = Tape([unary, *self._parts.values(), *tables, *operands])

    def bind(self, params: Mapping[str, Array], seed: int | None = None, allowed: Array | None = None) -> None:
        """Only the states that are `allowed` may have probability."""
        scores, *rest = self._outer.forward(params, seed)
        self._values = dict(zip(self._parts, rest, strict=False))
        for (name, _), tables in zip(self._joining, rest[len(self._parts) :], strict=False):
            if tables.min(initial=0.0) == -np.inf:
                raise Unsuited(f"'{name}' rules out joint values of its variables, and that has no useful relaxation")
        self.network = measurements.Bound(self._network.activation, rest[-3:]) if self._network else None
        self.ruled_out: Array | None = None
        if self.tabled:
            self.slopes, self._rest = self._slopes(
                scores[0] if allowed is None else np.where(allowed, scores[0], -np.inf)
            )
        else:
            assert allowed is None
            self.slopes, self._rest = scores[0].astype(self._outer.real, copy=False), None
            if not np.isfinite(self.slopes.sum()):
                raise NotFinite("the score of a label is not a finite number")
        self._by_slopes: Array | float = 0.0
        self._by_rest = np.zeros(len(self._variables_at) - 1)
        self._by_parts: dict[str, Array] = {}
        self._by_network: list[Array] = []

    def _slopes(self, scores: Array) -> tuple[Array, Array | None]:
        if scores.min(initial=0.0) == -np.inf:
            if np.maximum.reduceat(scores, self.space.state_at[:-1]).min() == -np.inf:
                raise Infeasible("the evidence and the constraints leave a variable with no possible value")
            self.ruled_out = self.space.slopes(np.where(scores == -np.inf, FORBIDDEN, 0.0))[0]
            scores = np.where(scores == -np.inf, FORBIDDEN, scores)
        return self.space.slopes(scores)

    def release(self) -> None:
        """Frees what `bind` and the steps since have computed."""
        self._values, self._by_parts, self._by_network, self.network = {}, {}, [], None
        self.slopes = self._rest = self._by_slopes = np.empty(0)
        for tape in (self._outer, self._inner, self.__dict__.get("_tangents", self._inner)):
            tape.release()

    def allows(self, corner: Array) -> bool:
        return self.ruled_out is None or not (self.space.gaps(corner, self.ruled_out) > 0).any()

    def value(self, point: Array) -> Array:
        """For each example."""
        totals = self.space.totals(self.slopes * point if self._rest is None else self.slopes * point + self._rest)
        if self.network:
            return totals - self.network.energies(point)
        for values, examples in zip(self._inner.forward({**self._values, POINT: point}), self._examples, strict=True):
            np.add.at(totals, examples, values)
        return totals

    def gradient(self, point: Array) -> Array:
        self._inner.forward({**self._values, POINT: point})
        found = self._inner.backward([np.ones(len(examples)) for examples in self._examples], {POINT})
        gradient = self.slopes + found.get(POINT, 0.0)
        if not np.isfinite(gradient.sum()):
            hint = "an energy needs a slope at every point: write log(y + 1e-6), or use update=mirror with an entropy"
            raise NotFinite("the gradient of the score is not a finite number", hint=hint)
        return gradient

    def _gather(self, found: Mapping[str, Array]) -> None:
        for name in found.keys() & self._parts.keys():
            self._by_parts[name] = self._by_parts.get(name, 0.0) + found[name]

    def pull(self, point: Array, weights: Array) -> None:
        """Adds the gradient of Σ weights·value(point)."""
        self.pull_slopes(self.space.spread(weights, point) * point)
        self._by_rest += weights
        if self.network:
            found = self.network.gradients(point, -weights)
            self._by_network = list(map(np.add, found, self._by_network)) or found
            return
        self._inner.forward({**self._values, POINT: point})
        self._gather(self._inner.backward([weights[examples] for examples in self._examples], set(self._parts)))

    def pull_slopes(self, weights: Array) -> None:
        """Adds the gradient of weights·slopes."""
        self._by_slopes = self._by_slopes + weights

    @cached_property
    def _tangents(self) -> Tape:
        return Tape(tangents(self._terms, POINT, _DIRECTION, self._builder))

    def curve(self, point: Array, direction: Array) -> Array | float:
        """Adds the gradient of direction·gradient(point), and returns that by the point: the Hessian times it."""
        self.pull_slopes(direction)
        self._tangents.forward({**self._values, POINT: point, _DIRECTION: direction})
        found = self._tangents.backward([np.ones(len(own)) for own in self._examples], {POINT, *self._parts})
        self._gather(found)
        return found.get(POINT, 0.0)

    def gradients(self, wanted: set[str]) -> dict[str, Array]:
        by_scores = np.broadcast_to(self._by_slopes, self.space.length)
        if self.tabled:
            by_scores = self.space.score_gradient(
                by_scores, np.repeat(beside(self._by_rest.copy(), by_scores), np.diff(self._variables_at))
            )
        parts = [
            self._by_parts[name].reshape(own.shape) if name in self._by_parts else None
            for name, own in self._values.items()
        ]
        rest: Sequence[Array | None] = self._by_network or [None] * (len(self._joining) + 3 * bool(self._network))
        return self._outer.backward([by_scores[None], *parts, *rest], wanted)
