"""The continuous relaxation of a model's score, as a smooth function of a point, for one example or many.

A *point* is a distribution for each variable (see `spaces`). A factor becomes its expectation under those independent
distributions. In an energy, a variable becomes its mean and `onehot` its distribution. At a corner, both equal the
discrete score. Whatever does not depend on the point is on an outer tape, which runs once for all the steps.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pgmlang.autodiff import build
from pgmlang.autodiff.forward_mode import tangents
from pgmlang.autodiff.reverse_mode import Tape
from pgmlang.base.errors import Infeasible, NotFinite, Unsuited
from pgmlang.factors.dense.energy import DenseEnergy
from pgmlang.factors.table.label_scores import stays_finite
from pgmlang.factors.table.learned import Group, unary_of
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import Energy
from pgmlang.inference.relaxed.dense import DenseTerms
from pgmlang.inference.relaxed.network import WeightedNetwork
from pgmlang.inference.relaxed.network_recognition import network_of
from pgmlang.inference.relaxed.spaces import FORBIDDEN, POINT, Box, Simplices, space_of
from pgmlang.kernels import beside, on_device

_DIRECTION = "the direction"


def _relaxed(energy: ex.Expr, space: Simplices) -> ex.Expr:
    """Return the energy as a function of the point. Any `==` on a variable in it comes from `onehot`."""
    relaxed: dict[ex.Expr, ex.Expr] = {}

    def relax(node: ex.Expr) -> ex.Expr:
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
            relaxed[node] = replace(node, args=tuple(map(relax, node.args)))
    return relax(energy)


def _hoist(terms: Sequence[tuple[ex.Expr, Array]]) -> tuple[list[ex.Expr], dict[str, ex.Expr]]:
    """Hoist out of the terms each largest subexpression that is learned and does not read the point.

    Each term comes with the example of each of its rows. Returns the terms with a new parameter in place of each such
    part, and the parts by those parameters' names.
    """
    reads_point: set[ex.Expr] = set()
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
            if (isinstance(node, ex.Param) and node.name == POINT) or not reads_point.isdisjoint(node.args):
                reads_point.add(node)
                inner.setdefault(node, replace(node, args=tuple(inside(arg, len(examples)) for arg in node.args)))
    return [inside(root, len(examples)) for root, examples in terms], parts


class Relaxation:
    """The relaxed score and its derivatives. It is `slopes · point` for the unary factors, plus the other terms.

    Call `bind` first. To train, `pull`, `pull_slopes` and `curve` accumulate gradients, and `gradients` then sends
    their sum back to the parameters.

    Args:
        sizes: each variable's number of states.
        example_at: [examples + 1], where each example's variables start.
        groups: the table factors, with their names.
        energies: the energy terms.
        builder: makes the expressions.
        slopes: [variables], in place of the groups on one variable, if all variables have two states.
    """

    def __init__(
        self,
        sizes: Array,
        example_at: Array,
        groups: Sequence[tuple[str, Group]],
        energies: Sequence[Energy],
        builder: build.Builder,
        slopes: ex.Expr | None = None,
    ) -> None:
        self.space, self._variables_at = (Box if slopes else space_of)(sizes, example_at, builder), example_at
        self._couplings = [(name, group) for name, group in groups if len(group.shape) > 1]
        self.tabled, self._builder = slopes is None, builder
        terms = [
            (builder.apply("negative", _relaxed(energy.value, self.space)), energy.examples) for energy in energies
        ] + [
            (self.space.expectation(group), np.searchsorted(example_at, group.scopes[:, 0], "right") - 1)
            for _, group in self._couplings
        ]
        self._examples = [examples for _, examples in terms]
        self._terms, self._parts = _hoist(terms)
        self._inner = Tape(self._terms)
        couplings = [group for _, group in self._couplings]
        self._network = network_of(energies, couplings, self.space, builder)
        self.dense_examples = [energy.examples for energy in energies if isinstance(energy, DenseEnergy)]
        self._dense = DenseTerms.of(energies, couplings, self.space, example_at, builder)
        unary_groups = [group for _, group in groups if len(group.shape) == 1]
        unary = slopes or unary_of(unary_groups, sizes, self.space.state_at, builder)
        # Whether float32 will do. It has no room for `FORBIDDEN` beside other scores.
        self.single = slopes is not None or (self._network is not None and stays_finite(unary))
        tables, operands = [group.tables for _, group in self._couplings], self._network.roots if self._network else ()
        self._outer = Tape([unary, *self._parts.values(), *tables, *operands])

    def bind(self, params: Mapping[str, Array], seed: int | None = None, allowed: Array | None = None) -> None:
        """Set the parameters and the dropout seed. `allowed`, [states], marks the states that may have probability."""
        scores, *others = self._outer.forward(params, seed)
        scores = scores.astype(self._outer.real, copy=False)
        self._part_values = dict(zip(self._parts, others, strict=False))
        for (name, _), tables in zip(self._couplings, others[len(self._parts) :], strict=False):
            if tables.min(initial=0.0) == -np.inf:
                raise Unsuited(f"'{name}' rules out joint values of its variables, and that has no useful relaxation")
        self.network = None
        fits_gpu = self._network and self._network.is_shallow and isinstance(self.space, Box)
        if self._network and (fits_gpu or not on_device(scores)):
            self.network = WeightedNetwork(self._network, others[len(self._parts) + len(self._couplings) :])
        self.dense = None if on_device(scores) else self._dense
        if self.dense:
            self.dense.bind(params, seed)
        self.ruled_out: Array | None = None
        if self.tabled:
            self.slopes, self._intercepts = self._slopes(
                scores[0] if allowed is None else np.where(allowed, scores[0], -np.inf)
            )
        else:
            assert allowed is None
            self.slopes, self._intercepts = scores[0], None
            if not np.isfinite(self.slopes.sum()):
                raise NotFinite("the score of a label is not a finite number")
        self._clear_gradients()

    def _clear_gradients(self) -> None:
        self._slopes_grad: Array | float = 0.0
        self._intercepts_grad = np.zeros(len(self._variables_at) - 1)
        self._parts_grad: dict[str, Array] = {}
        self._network_grad: dict[int, Array] = {}

    def _slopes(self, scores: Array) -> tuple[Array, Array | None]:
        """Return `space.slopes(scores)` with `FORBIDDEN` in place of −∞, and note which states those are."""
        if scores.min(initial=0.0) == -np.inf:
            if np.maximum.reduceat(scores, self.space.state_at[:-1]).min() == -np.inf:
                raise Infeasible("the evidence and the constraints leave a variable with no possible value")
            self.ruled_out = self.space.slopes(np.where(scores == -np.inf, FORBIDDEN, 0.0))[0]
            scores = np.where(scores == -np.inf, FORBIDDEN, scores)
        return self.space.slopes(scores)

    def release(self) -> None:
        """Free what `bind` and the steps since have computed."""
        self._part_values, self._parts_grad, self._network_grad, self.network = {}, {}, {}, None
        self.slopes = self._intercepts = self._slopes_grad = np.empty(0)
        for tape in (self._outer, self._inner, self.__dict__.get("_tangents", self._inner)):
            tape.release()

    def allows(self, corner: Array, among: Array | None = None) -> bool:
        """Return whether the assignment at this corner uses no state that is ruled out, `among` some entries or all."""
        if self.ruled_out is None:
            return True
        broken = self.space.gaps(corner, self.ruled_out) > 0
        return not (broken if among is None else broken & beside(among, broken)).any()

    def intercepts(self) -> Array | float:
        """Return the part of the relaxed score that does not depend on the point, as [examples]."""
        return 0.0 if self._intercepts is None else self.space.totals(self._intercepts)

    def value(self, point: Array) -> Array:
        """Return the relaxed score at the point, as [examples]."""
        totals = self.space.totals(
            self.slopes * point if self._intercepts is None else self.slopes * point + self._intercepts
        )
        if self.network:
            with np.errstate(all="ignore"):
                return totals - self.network.energies(point)
        for values, examples in zip(
            self._inner.forward({**self._part_values, POINT: point}), self._examples, strict=True
        ):
            np.add.at(totals, examples, values)
        return totals

    def gradient(self, point: Array) -> Array:
        """Return the gradient of the relaxed score by the point, in the point's shape."""
        if self.network:
            with np.errstate(all="ignore"):
                gradient = self.slopes - self.network.gradient(point)
        else:
            self._inner.forward({**self._part_values, POINT: point})
            gradients = self._inner.backward(self._ones(point), {POINT})
            gradient = self.slopes + gradients.get(POINT, 0.0)
        if not np.isfinite(gradient.sum()):
            hint = "an energy needs a slope at every point: write log(y + 1e-6), or use update=mirror with an entropy"
            raise NotFinite("the gradient of the score is not a finite number", hint=hint)
        return gradient

    def _ones(self, point: Array) -> list[Array]:
        """Return a 1 for each row of each term, on the point's device."""
        return [np.ones(len(examples), like=point) for examples in self._examples]

    def _accumulate(self, gradients: Mapping[str, Array]) -> None:
        for name in gradients.keys() & self._parts.keys():
            self._parts_grad[name] = self._parts_grad.get(name, 0.0) + gradients[name]

    def _accumulate_network(self, gradients: Mapping[int, Array]) -> None:
        for at, gradient in gradients.items():
            self._network_grad[at] = self._network_grad[at] + gradient if at in self._network_grad else gradient

    def pull(self, point: Array, weights: Array) -> None:
        """Accumulate the parameters' gradient of weights · value(point). `weights` is [examples]."""
        self.pull_slopes(self.space.spread(weights, point) * point)
        self._intercepts_grad += weights
        if self.network:
            self._accumulate_network(self.network.weight_gradients(point, -weights))
            return
        self._inner.forward({**self._part_values, POINT: point})
        self._accumulate(self._inner.backward([weights[examples] for examples in self._examples], set(self._parts)))

    def pull_slopes(self, weights: Array) -> None:
        """Accumulate the parameters' gradient of weights · slopes. `weights` has the point's shape."""
        self._slopes_grad = self._slopes_grad + weights

    @cached_property
    def _tangents(self) -> Tape:
        return Tape(tangents(self._terms, POINT, _DIRECTION, self._builder))

    def curve(self, point: Array, direction: Array) -> Array | float:
        """Return the Hessian at the point times `direction`.

        It also accumulates the parameters' gradient of direction · gradient(point).
        """
        self.pull_slopes(direction)
        if self.network:
            by_point, by_weights = self.network.second_order(point, -direction)
            self._accumulate_network(by_weights)
            return by_point
        self._tangents.forward({**self._part_values, POINT: point, _DIRECTION: direction})
        gradients = self._tangents.backward(self._ones(point), {POINT, *self._parts})
        self._accumulate(gradients)
        return gradients.get(POINT, 0.0)

    def gradients(self, wanted: set[str]) -> dict[str, Array]:
        """Return the accumulated gradient of each `wanted` parameter, flat, and start again from zero."""
        scores_grad = np.broadcast_to(self._slopes_grad, self.space.length)
        if self.tabled:
            scores_grad = self.space.score_gradient(
                scores_grad, np.repeat(beside(self._intercepts_grad.copy(), scores_grad), np.diff(self._variables_at))
            )
        parts = [
            self._parts_grad[name].reshape(value.shape) if name in self._parts_grad else None
            for name, value in self._part_values.items()
        ]
        operands = map(self._network_grad.get, range(len(self._network.roots if self._network else ())))
        gradients = self._outer.backward([scores_grad[None], *parts, *[None] * len(self._couplings), *operands], wanted)
        self._clear_gradients()
        return gradients
