"""What is known about the variables before inference."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from pgmlang.graph.arrays import Array


def _nothing() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Hard: `variables[i]` has `states[i]`, each variable once. Soft: log-likelihoods for the states of a variable."""

    variables: Array = field(default_factory=_nothing)
    states: Array = field(default_factory=_nothing)
    soft: tuple[tuple[int, Array], ...] = ()

    def __bool__(self) -> bool:
        return bool(len(self.variables) or self.soft)

    def plus(self, variables: Array, states: Array) -> Evidence:
        """Return this evidence with more hard evidence, which replaces any on the same variables."""
        kept = ~np.isin(self.variables, variables)
        return Evidence(np.append(self.variables[kept], variables), np.append(self.states[kept], states), self.soft)

    def score(self, states: Array) -> float:
        """Return what the soft evidence adds to the score of an assignment."""
        return sum(float(logs[states[variable]]) for variable, logs in self.soft)
