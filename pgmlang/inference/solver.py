"""An engine prepares a structure once, and the `Solver` that it returns then solves any scores on it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array
from pgmlang.graph.structure import Scores, Structure

EXPECTATIONS = "expectations"  # the job of training: log Z and its gradient


@dataclass(frozen=True, eq=False)
class Task:
    """What an engine is asked to prepare for."""

    job: str  # `infer`, `map` or `expectations`
    structure: Structure
    options: Any
    budget: Budget
    share: float = 1.0  # of the batch that the structure is
    whole: float = 1.0  # how many times as large it was before its trees were taken off
    backend: str = "cpu"  # or `cuda` or `auto`, as in `kernels.devices`
    apart: bool = False  # for `expectations` on a batch: solve each example as if alone, and fill in `log_z_terms`
    exact_first: bool = False  # for a prediction: solve exactly each example whose junction tree is small

    @property
    def any_scores(self) -> Scores:
        """Scores with which to look at the shape of the special factors. Their numbers mean nothing."""
        fields = [getattr(group, name) for group in self.structure.special for name in group.learned]
        return Scores(np.empty(0), np.empty(0), np.ones(max((field.max() + 1 for field in fields), default=0)))


@dataclass(eq=False)
class Solution:
    """`map` gives the states. `infer` gives the marginals of the variables, and `expectations` all of them."""

    states: Array | None = None  # [variables]
    marginals: Scores | None = None  # the gradient of log Z by the scores, with log Z in place of the constant
    possible: bool = True  # False if some example has no assignment; nothing else then has a meaning
    methods: set[str] = field(default_factory=set)  # the approximate ones that ran
    unconverged: list[int] = field(default_factory=list)  # examples
    log_z_terms: Array | None = None  # [variables]: an example's sum to its log Z, without the constant


class Solver:
    """An engine, prepared for one `Task`. It may keep its messages from one call to the next."""

    method = "exact"  # or the name of the approximation
    cost = 0.0  # of one call, in nanoseconds, roughly

    def solve(self, scores: Scores) -> Solution:
        raise NotImplementedError

    def accept(self) -> None:
        """Later calls start from the state of the last one. Until then, they leave no trace."""

    def restart(self, random: np.random.Generator | None) -> None:
        """Later calls start afresh, or with `random` from a random state."""
