"""Lets an optimiser work in coordinates in which the inputs seem centred and of the order of 1.

The weights are w = anchor + T·z, and the optimiser moves z. The objective, regulariser included, is still that of w,
so its minimum is the same. T divides each weight by the size of what it multiplies. For a block of weights it also
whitens them, which takes out offsets and other near dependence, as a sketch does for least squares.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels import beside
from pgmlang.kernels.linalg import optimiser_steps
from pgmlang.learning.optim.monitor import Params
from pgmlang.learning.optim.packing import Packing
from pgmlang.learning.optim.sensitivity import DEPENDENT, Sketcher

FEW_WEIGHTS = 100  # so many are whitened whenever they are scaled, which costs little
_WHOLE_BLOCK = 600  # so many can all be in the block. Each costs two passes over the data
_PARTIAL_BLOCK = 128  # of more, so many are
_LARGEST_SKETCH = 2**23  # entries. Within it, what the block can do for the other weights is taken out of them too
_NEAR_ONE = 4.0  # a scale within this factor of 1 is left at 1


def params_on_host(params: Params) -> dict[str, Array]:
    return {name: np.asarray(values) for name, values in params.items()}


def _scales(norms: Array, l2: float) -> Array:
    """Return a power of two to multiply each weight's unit by. L2's curvature counts with the data's."""
    actual, usual = np.hypot(norms, math.sqrt(l2))
    known = (norms > 0).all(axis=0) & np.isfinite(actual)
    powers = np.log2(np.where(known, usual, 1.0)) - np.log2(np.where(known, actual, 1.0))
    powers = np.where(np.abs(powers) > math.log2(_NEAR_ONE), powers.round().clip(-1000, 1000), 0)
    return np.ldexp(1.0, powers.astype(int))


def units_of(params: Params, names: set[str], sketcher: Sketcher) -> dict[str, Array]:
    """Return, for each weight of these parameters, the change that does what 1 would do on inputs near 1."""
    return Packing(params, names).params(_scales(sketcher.norms(params), 0.0))


class Preconditioned(Packing):
    """A `Packing` whose point is z. It is on the host, also if the weights are on a GPU.

    Unless `whitened`, T is diagonal and z is zero where w is, so the optimiser can apply L1 itself. A whitened one
    adds `l1`·‖w‖₁ to the objective, and if that is not 0 it leaves the weights that are zero where they are.
    """

    def __init__(
        self, params: Params, wanted: set[str], sketcher: Sketcher, whitened: bool, l1: float, l2: float
    ) -> None:
        super().__init__(params_on_host(params), wanted)
        self._given, self._whitened, self._l1, self._l2 = params, whitened, l1, l2
        self._anchor, norms = super().first_point(), sketcher.norms(self._params)
        self._scale = _scales(norms, l2)
        self._block, self._mixed = np.empty((2, 0), np.int64)
        self._mixing = np.empty((0, 0))  # w[block] moves by mixing @ z[mixed]
        if whitened:
            self._scale[(self._anchor == 0) & (l1 > 0)] = 0.0
            self._whiten(sketcher, norms, l2)

    def _choose_block(self, movable: Array, norms: Array) -> Array:
        """Return the weights to whiten: all if they are few, or else the biases and the most influential."""
        if len(movable) <= _WHOLE_BLOCK:
            return movable
        priority, room = norms[0].copy(), _PARTIAL_BLOCK // 2
        for part in sorted(self._parts.values(), key=lambda part: part.stop - part.start):
            if (room := room - (part.stop - part.start)) >= 0:
                priority[part] = np.inf
        return np.sort(movable[np.argsort(-priority[movable], kind="stable")[:_PARTIAL_BLOCK]])

    def _whiten(self, sketcher: Sketcher, norms: Array, l2: float) -> None:
        movable = np.flatnonzero((norms > 0).all(axis=0) & np.isfinite(norms[0]) & (self._scale > 0))
        if not len(movable):
            return
        block = self._choose_block(movable, norms)
        count, ridge = len(block), math.sqrt(l2)
        rows = 2 * count + min(4 * count + 32, 256)
        others = np.setdiff1d(movable, block) if rows * len(movable) <= _LARGEST_SKETCH else block[:0]
        self._block, self._mixed = block, np.concatenate([block, others])
        lengths, usual = np.hypot(norms[:, self._mixed], ridge)
        sketch = sketcher.sketch(self._params, self._mixed, rows) / lengths
        sketch = np.vstack([sketch, np.eye(count, len(lengths)) * (ridge / lengths)])
        left, singular, right = np.linalg.svd(sketch[:, :count], full_matrices=False)
        moves = singular > DEPENDENT  # the other directions change no score, and must not be magnified
        inverse = 1 / np.where(moves, singular, 1.0)
        mixing = (right.T * inverse) @ right * np.sqrt(np.mean(usual[:count] ** 2))
        explained = left[:, moves].T @ sketch[:, count:]
        rest = np.linalg.norm(sketch[:, count:] - left[:, moves] @ explained, axis=0)
        rest = np.hypot(rest * math.sqrt(rows / (rows - count)), ridge / lengths[count:])
        stretch = usual[count:] / np.where(rest > DEPENDENT, rest, 1.0)
        shear = -(right.T * inverse)[:, moves] @ explained * stretch
        self._mixing = np.hstack([mixing, shear]) / lengths[:count, None]
        self._scale[others] = stretch / lengths[count:]

    def state(self) -> dict[str, Array]:
        block = {"block": self._block, "mixed": self._mixed, "mixing": self._mixing}
        return {"anchor": self._anchor, "units": self._scale, **block}

    def first_point(self, extra: int = 0) -> Array:
        return np.concatenate(
            [np.zeros(self.length) if self._whitened else self._anchor / self._scale, np.zeros(extra)]
        )

    def weights(self, point: Array) -> Array:
        with np.errstate(all="ignore"):  # a trial that overflows has an infinite loss
            moves = point[: self.length] * self._scale
            moves[self._block] = self._mixing @ point[self._mixed]
            return self._anchor + moves if self._whitened else moves

    def params(self, point: Array) -> dict[str, Array]:
        moved = super().params(self.weights(point))
        return {**self._given, **{name: beside(moved[name], self._given[name]) for name in self._parts}}

    def l1(self, strength: float) -> float | Array:
        return 0.0 if self._whitened or not strength else strength * self._scale

    def pack(self, arrays: Mapping[str, Array], point: Array, l2: float, target: Array) -> float:
        weights, gradient, penalty = self.weights(point), self.flat(arrays), 0.0
        with np.errstate(all="ignore"):
            if l2:
                gradient += l2 * weights
                penalty += l2 / 2 * float(weights @ weights)
            if self._whitened and self._l1:
                gradient += self._l1 * np.sign(weights)
                penalty += self._l1 * float(np.abs(weights).sum())
            through_block = gradient[self._block] @ self._mixing
            gradient *= self._scale
            gradient[self._block] = 0.0
            gradient[self._mixed] += through_block
        target[: self.length] = gradient
        return penalty

    def curvature(self, diagonal: Mapping[str, Array], point: Array, target: Array) -> None:
        """Set `target` to the curvature along each axis. Whitened weights share one, and so one step length."""
        with np.errstate(all="ignore"):
            target[:] = (self.flat(diagonal) + self._l2) * self._scale * self._scale
            if len(self._block):
                target[self._mixed] = np.median(target[self._block])

    def adam(
        self, arrays: Mapping[str, Array], point: Array, moments: Array, step: int, rate: float, l1: float, l2: float
    ) -> float:
        gradient = np.empty(self.length)
        penalty = self.pack(arrays, point, l2, gradient)
        optimiser_steps.adam(point, gradient, moments, step, rate, 0.0)
        if l1:  # the kernel's soft threshold, with a strength for each weight
            cut = rate * self.l1(l1) / (np.sqrt(moments[1] / (1 - 0.999**step)) + 1e-8)
            point -= np.clip(point, -cut, cut)
        return penalty
