"""What an optimiser needs of the loss of some examples."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.learning.objectives.normaliser import Normaliser
from pgmlang.learning.objectives.remote_multipliers import RemoteMultipliers

_MANY_WEIGHTS = 2**15  # with fewer, Python takes longer than the arithmetic


def in_single(precision: str, params: Mapping[str, Array]) -> bool:
    """Return whether to train in float32. The data has no say, so an example is treated alike in any batch."""
    weights = sum(values.size for values in params.values())
    return precision == "single" or (precision == "auto" and weights >= _MANY_WEIGHTS)


def as_single(params: Mapping[str, Array]) -> dict[str, Array]:
    # glibc hands freed memory back to the system, and faults it in again for the next layer or batch, until it has
    # seen a block this large freed. The block is never touched.
    np.empty(30 * 2**20, np.uint8)
    with np.errstate(over="ignore"):
        return {name: values.astype(np.float32, copy=False) for name, values in params.items()}


class Loss:
    """The loss of some examples as a function of the parameters, without the regulariser."""

    normaliser = Normaliser()
    remote = RemoteMultipliers()
    single = False  # whether it works in float32 when it is given weights in that

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        """Return the loss, its gradient by the `wanted` parameters that it reads (flat), and that by the multipliers.

        Where the scores are not numbers, or rule the labels out, the loss is infinite. With a `seed`, dropout is on.
        """
        raise NotImplementedError

    @property
    def inference(self) -> str:
        """The engine whose answers the learned weights suit."""
        raise NotImplementedError

    @property
    def converged(self) -> bool:
        """Whether the inference inside the last call did all that it should."""
        return True

    def curvature(self, wanted: set[str]) -> dict[str, Array] | None:
        """Return a rough diagonal of the Hessian at the last call, if there is one."""
        return None

    def release(self) -> None:
        """Frees what the last call computed."""

    def accept(self) -> None:
        """Note that the optimiser has moved to the point of the last call."""

    def recover(self) -> bool:
        """Tries to give better answers after the optimiser has found no step. False if nothing is left to try."""
        return False

    def report(self) -> dict[str, object]:
        """Return the numbers that go into the stage's entry in the history."""
        return {}


class Extended(Loss):
    """A loss with terms besides those of an `inner` one. All the inference is that of the inner one."""

    def __init__(self, inner: Loss) -> None:
        self.inner, self.normaliser = inner, inner.normaliser

    @property
    def inference(self) -> str:
        return self.inner.inference

    @property
    def converged(self) -> bool:
        return self.inner.converged

    def accept(self) -> None:
        self.inner.accept()

    def recover(self) -> bool:
        return self.inner.recover()

    def report(self) -> dict[str, object]:
        return self.inner.report()
