"""What an optimiser needs of the loss of some examples."""

from __future__ import annotations

from collections.abc import Mapping

from pgmlang.ir.arrays import Array
from pgmlang.learning.normaliser import Normaliser


class Loss:
    """Without the regulariser."""

    normaliser = Normaliser()

    def __call__(
        self, params: Mapping[str, Array], wanted: set[str], multipliers: Array, seed: int | None = None
    ) -> tuple[float, dict[str, Array], Array]:
        """The loss, its gradient by the `wanted` parameters that it reads (flat), and that by the multipliers.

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
        """A rough diagonal of the Hessian at the last call, if there is one."""
        return None

    def release(self) -> None:
        """Frees what the last call computed."""

    def accept(self) -> None:
        """The optimiser has moved to the point of the last call."""

    def recover(self) -> bool:
        """Tries to give better answers after the optimiser has found no step. False if nothing is left to try."""
        return False

    def report(self) -> dict[str, object]:
        """For the history of the stage."""
        return {}
