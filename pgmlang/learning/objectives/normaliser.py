"""log Z, or the approximation of it that an objective uses."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.structure import Scores


class Normaliser:
    """log Z or a stand-in, with its gradient. It may have *multipliers*, which are minimised with the weights."""

    inference = "exact"  # the engine whose answers the learned weights suit
    multipliers = 0
    has_rounds = False  # whether it stands for a series of problems, whose minima rise to the objective
    converged = True  # whether the inference inside the last call did

    def __call__(self, scores: Scores, multipliers: Array) -> tuple[Scores, Array]:
        """Return the marginals, with the value in place of the constant; and the gradient of the multipliers."""
        raise NotImplementedError

    def curvature(self) -> Array:
        """Return the curvature along each multiplier, at the last call."""
        return np.empty(0)

    def agree(self, multipliers: Array) -> None:
        """Moves the multipliers towards their minimum for the scores of the last call."""

    def next_round(self) -> None:
        """Moves on to the next problem, from the solution of the last call."""

    def accept(self) -> None:
        """Note that the optimiser has moved to the point of the last call."""

    def recover(self) -> bool:
        """Tries to give better answers after the optimiser has found no step. False if nothing is left to try."""
        return False

    def state(self) -> list[Array]:
        """Return the vectors that it carries from one step to the next. A checkpoint restores them in place."""
        return []

    def report(self) -> dict[str, object]:
        """Return the numbers that go into the stage's entry in the history."""
        return {}
