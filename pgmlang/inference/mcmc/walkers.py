"""Local moves on a model with energies, which can only be evaluated whole.

Several assignments move in step, so that one evaluation scores every value of a variable in all of them.
"""

from __future__ import annotations

import math

import numpy as np

from pgmlang.base.errors import NotFound
from pgmlang.factors.energy import energy_of
from pgmlang.graph.arrays import Array, ranges
from pgmlang.graph.flat import Flat, some_factors
from pgmlang.inference.mcmc.state_space import Reduced
from pgmlang.inference.query import Assignments
from pgmlang.kernels.graphs.strides import entries_at, spreads, strides
from pgmlang.kernels.runtime.jit import clock

_MOST_JOINT_STATES = 256  # of a constraint whose variables also move together
_CHUNK = 2**16  # variables, over all the assignments whose energies are computed at once
_NANOSECONDS_PER_MOVE = 2e5  # mostly Python's


class Walkers:
    """`states` is [walkers, variables], and must break no constraint."""

    def __init__(self, space: Reduced, states: Array, random: np.random.Generator) -> None:
        self._space, self._random, self.states, flat = space, random, states, space.flat
        self._stride, self._energies = strides(flat), space.query.graph.energies
        scopes = (flat.scope[flat.scope_at[f] : flat.scope_at[f + 1]] for f in np.flatnonzero(spreads(flat)[1]))
        joint = [own for own in scopes if math.prod(flat.sizes[own].tolist()) <= _MOST_JOINT_STATES]
        self._moves = [self._move(own) for own in (*joint, *np.flatnonzero(flat.sizes > 1)[:, None])]
        self.nanoseconds = 1.0 + sum(_NANOSECONDS_PER_MOVE + 100.0 * len(m[1]) * states.size for m in self._moves)

    @staticmethod
    def scattered(space: Reduced, start: Array | None, count: int, method: str, random: np.random.Generator) -> Walkers:
        """The first is at `start`, and the others anywhere."""
        first = space.favourites() if start is None else space.own(start)
        rows = [first, *(random.integers(space.flat.sizes) for _ in range(count - 1))]
        return Walkers(space, np.array([space.feasible(row, method) for row in rows]), random)

    def _move(self, variables: Array) -> tuple[Array, Array, Flat, Array]:
        """The variables, their joint states, and their factors with the strides of those."""
        flat, links = self._space.flat, self._space.links
        edges = links.edges[ranges(links.edge_at[variables], links.edge_at[variables + 1] - links.edge_at[variables])]
        near = some_factors(flat, np.unique(links.factor[edges]))
        return variables, np.indices(flat.sizes[variables].tolist()).reshape(len(variables), -1).T, near, strides(near)

    def _score(self, states: Array, variables: Array | slice, flat: Flat, stride: Array) -> Array:
        """Of each row: the energies, the factors of `flat`, and the own scores of `variables`."""
        own = flat.unary[flat.state_at[:-1][variables] + states[:, variables]].sum(axis=1)
        tables = (flat.tables[entries_at(flat, stride, states)] * flat.weight).sum(axis=1)
        return own + tables - energy_of(self._energies, self._space.original(states))

    def record(self, **numbers: float) -> None:
        """The first walker."""
        self._space.record(None, self.states[0], **numbers)

    def scores(self) -> Array:
        """Up to a constant."""
        return self._score(self.states, slice(None), self._space.flat, self._stride)

    def require_finite(self, method: str, everywhere: bool) -> None:
        finite = self.scores() > -np.inf
        if not (finite.all() if everywhere else finite.any()):
            raise NotFound(
                f"'{method}' could not leave the assignments whose energy is infinite",
                hint="write what is impossible as a 'require'",
            )

    def _options(self, variables: Array, values: Array, near: Flat, stride: Array) -> Array:
        """[walkers, joint states]: the scores, up to a constant for each walker."""
        scores, step = np.empty(len(self.states) * len(values)), max(1, _CHUNK // self.states.shape[1])
        for first in range(0, len(scores), step):
            walker, value = np.divmod(np.arange(first, min(first + step, len(scores))), len(values))
            tried = self.states[walker]
            tried[:, variables] = values[value]
            scores[first : first + step] = self._score(tried, variables, near, stride)
        return scores.reshape(len(self.states), -1)

    def gaps(self) -> Array:
        """How much worse than the best each move's second choice is."""
        ordered = [np.sort(self._options(*move), axis=1)[:, -2:] for move in self._moves]
        pairs = np.concatenate([np.empty((0, 2)), *ordered])
        return np.diff(pairs[pairs[:, 0] > -np.inf]).ravel()

    def sweep(self, temperature: float, tally: Array | None = None) -> bool:
        """Returns whether anything moved. Each variable's conditional distribution is added to `tally`."""
        flat, rows, before = self._space.flat, np.arange(len(self.states)), self.states.copy()
        for move in self._moves:
            variables, values = move[:2]
            scores = self._options(*move)
            current = np.ravel_multi_index(tuple(self.states[:, variables].T), flat.sizes[variables].tolist())
            lost = scores.max(axis=1) == -np.inf
            scores[rows[lost], current[lost]] = 0.0
            scores -= scores.max(axis=1, keepdims=True)
            if tally is not None and len(variables) == 1:
                weights = np.exp(scores)
                tally[:, flat.state_at[variables[0]] + values[:, 0]] += weights / weights.sum(axis=1, keepdims=True)
            if temperature:
                scores += temperature * self._random.gumbel(size=scores.shape)
            else:
                scores[rows, current] += 1e-10  # a tie is no reason to move
            self.states[:, variables] = values[scores.argmax(axis=1)]
        if tally is not None:
            tally[:, flat.state_at[:-1][flat.sizes == 1]] += 1.0
        return bool((self.states != before).any())

    def descend(self, most: int, deadline: float) -> tuple[int, bool]:
        """How many sweeps it took, and whether all came to rest."""
        for done in range(1, most + 1):
            self.record()
            if not (moved := self.sweep(0.0)) or clock() > deadline:
                return done, not moved
        return most, False

    def answer(self, method: str, sweeps: int, settled: bool) -> Assignments:
        """The best walker."""
        self.require_finite(method, everywhere=False)
        states = self._space.original(self.states[[self.scores().argmax()]])
        return Assignments(states, method=method, exact=False, converged=settled, iterations=sweeps)


class WalkingChains(Walkers):
    """As `backends.cpu.chains.Chains`."""

    def __init__(self, space: Reduced, states: Array, random: np.random.Generator, watched: Array) -> None:
        super().__init__(space, states, random)
        self._watched, self.tally, self.sweeps = watched, np.zeros((len(states), len(space.flat.unary))), 0
        self.connected, self.at_once = not spreads(space.flat)[1].any(), 1

    def advance(self, kept: Array) -> Array:
        trace = np.empty((len(self.states), np.count_nonzero(kept), len(self._watched)), np.int32)
        for row, keep in zip(np.cumsum(kept) - 1, kept, strict=True):
            self.sweep(1.0, self.tally)
            if keep:
                trace[:, row] = self.states[:, self._watched]
        self.sweeps += len(kept)
        return trace
