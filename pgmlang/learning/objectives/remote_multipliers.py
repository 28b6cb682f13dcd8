"""Multipliers that L-BFGS moves but does not hold, because they are on a cluster's workers."""

from __future__ import annotations

from collections.abc import Mapping

from pgmlang.graph.arrays import Array


class MultipliersLost(Exception):
    """A worker lost its multipliers, so the function is no longer the one that the optimiser knows."""


class RemoteMultipliers:
    """The workers' part of each of the optimiser's vectors. This base class has an empty part.

    A method that `optimiser_steps` also has does the same to this part, and returns its terms of the same sums.
    """

    length = 0
    slope = trial_slope = 0.0  # the gradient at the point, and at the last trial, times the direction
    longest = 0.0  # the largest entry of the direction

    def reserve(self, memory: int) -> None:
        """Makes room for a history of so many steps."""

    def project(self, filled: int) -> Array | float:
        return 0.0

    def remember(self, row: int, filled: int) -> Array | float:
        return 0.0

    def scaled_residual(self, weights: Array, gain: float) -> Array | float:
        return 0.0

    def descend(self, weights: Array) -> float:
        return 0.0

    def move(self, length: float) -> None:
        """Make the next evaluation a trial, this far along the direction. Otherwise it is at the point."""

    def accept(self) -> None:
        """Make the trial the current point."""

    def settle(self, params: Mapping[str, Array], rounds: int) -> None:
        """Solve for the multipliers that were lost, at these weights and after so many rounds."""
