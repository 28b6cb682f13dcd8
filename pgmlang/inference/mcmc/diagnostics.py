"""MCMC convergence diagnostics for the indicator of every state, from running sums alone.

Split R-hat (Gelman et al. 2013) compares the halves of all chains. The effective sample size is the variance of one
draw over that of the estimate, which comes from batch means, or from the halves if that gives more.
"""

from __future__ import annotations

import math

import numpy as np

from pgmlang.graph.arrays import Array

MOST_R_HAT, LEAST_ESS = 1.05, 400.0
_FLOOR = 1e-4  # added to a variance, so that the noise in a tiny probability does not count


class Batches:
    """Accumulates the means of `count` batches of sweeps in each chain. `count` must be even."""

    def __init__(self, count: int, chains: int, states: int) -> None:
        self._count, self._added, self._draws = count, 0, 0
        self._halves, self._squares = np.zeros((2, chains, states)), np.zeros(states)

    def add(self, tally: Array, sweeps: int) -> None:
        """Add a batch. `tally`, [chains, states], is the sum of each state's probability over its sweeps."""
        means = tally / sweeps
        self._halves[2 * self._added // self._count] += means * (2 / self._count)
        self._squares += np.einsum("cs,cs->s", means, means)
        self._added, self._draws = self._added + 1, self._draws + sweeps * len(tally)

    def mean(self) -> Array:
        return self._halves.mean(axis=(0, 1))

    def r_hat(self) -> float:
        """Return the largest split R-hat of any state. An indicator with mean m has variance m·(1 − m)."""
        within = (self._halves * (1 - self._halves)).mean(axis=(0, 1))
        return math.sqrt(1 + (self._halves.var(axis=(0, 1), ddof=1) / (within + _FLOOR)).max(initial=0.0))

    def ess(self) -> float:
        """Return the smallest effective sample size of any state, at most the number of draws."""
        mean, chains = self.mean(), self._halves.shape[1]
        by_batches = (self._squares / (self._count * chains) - mean**2) / (self._count * chains - 1)
        error = np.maximum(by_batches, self._halves.var(axis=(0, 1), ddof=1) / (2 * chains))
        return 1 / float((error / (mean * (1 - mean) + _FLOOR)).max(initial=1 / self._draws))
