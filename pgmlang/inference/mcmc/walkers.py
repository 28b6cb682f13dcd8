"""Local moves on a model with energies or special factors, on several assignments in step.

An energy can only be evaluated whole, and one evaluation scores every value of a variable in all the assignments.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pgmlang.base.errors import NotFound
from pgmlang.factors.energy import energy_of
from pgmlang.graph.arrays import Array, ranges, sorted_set
from pgmlang.graph.flat import Flat, some_factors
from pgmlang.graph.special import SpecialGroup
from pgmlang.inference.mcmc.factor_moves import CHUNK, FactorMoves
from pgmlang.inference.mcmc.state_space import Reduced
from pgmlang.inference.query import Assignments
from pgmlang.kernels.graphs.strides import entries_at, spreads, strides
from pgmlang.kernels.mcmc import annealing
from pgmlang.kernels.runtime.jit import clock

_MOST_JOINT_STATES = 256  # of a constraint whose variables also move together
_NANOSECONDS_PER_MOVE = 2e5  # mostly Python's

_Move = tuple[Array, Array, Flat, Array]


class Walkers:
    """Assignments that move in step. `states` is [walkers, variables], and must break no constraint."""

    def __init__(self, space: Reduced, states: Array, random: np.random.Generator) -> None:
        self._space, self._random, self.states, flat = space, random, states, space.flat
        self._stride, self._energies = strides(flat), space.query.graph.energies
        self._special, self._moves, self.nanoseconds = space.query.graph.special, [], 1.0
        if self._energies:
            scopes = (flat.scope[flat.scope_at[f] : flat.scope_at[f + 1]] for f in np.flatnonzero(spreads(flat)[1]))
            joint = [scope for scope in scopes if math.prod(flat.sizes[scope].tolist()) <= _MOST_JOINT_STATES]
            self._moves = [self._move(variables) for variables in (*joint, *np.flatnonzero(flat.sizes > 1)[:, None])]
            self.nanoseconds += sum(_NANOSECONDS_PER_MOVE + 100.0 * len(m[1]) * states.size for m in self._moves)
        else:
            self._land = annealing.landscape(flat, space.links)
            self.nanoseconds += 5 * len(states) * annealing.nanoseconds(flat)
        self._blocks = None
        if self._special:
            energy = partial(energy_of, self._energies) if self._energies else None
            self._blocks = FactorMoves(flat, space.links, self._special, states, random, energy)
            self.nanoseconds += self._blocks.nanoseconds

    @staticmethod
    def scattered(space: Reduced, start: Array | None, count: int, method: str, random: np.random.Generator) -> Walkers:
        """Return walkers of which the first is at `start`, and the others at random."""
        first = space.favourites() if start is None else space.reduced(start)
        rows = [first, *(random.integers(space.flat.sizes) for _ in range(count - 1))]
        return Walkers(space, np.array([space.feasible(row, method) for row in rows]), random)

    def _move(self, variables: Array) -> _Move:
        """Return the variables, their joint states, and their factors with the strides of those."""
        flat, links = self._space.flat, self._space.links
        edges = links.edges[ranges(links.edge_at[variables], links.edge_at[variables + 1] - links.edge_at[variables])]
        near = some_factors(flat, sorted_set(links.factor[edges]))
        return variables, np.indices(flat.sizes[variables].tolist()).reshape(len(variables), -1).T, near, strides(near)

    def _score(
        self, states: Array, variables: Array | slice, flat: Flat, stride: Array, special: Sequence[SpecialGroup]
    ) -> Array:
        """Return each row's score, from the energies, the unary scores of `variables`, and the factors given."""
        unary = flat.unary[flat.state_at[:-1][variables] + states[:, variables]].sum(axis=1)
        tables = (flat.tables[entries_at(flat, stride, states)] * flat.weight).sum(axis=1)
        factors = tables + sum(group.score(states) for group in special)
        return unary + factors - energy_of(self._energies, self._space.original(states))

    def record(self, **numbers: float) -> None:
        """Add the first walker to the trace."""
        self._space.record(None, self.states[0], **numbers)

    def scores(self) -> Array:
        """Return the score of each walker, up to a constant."""
        return self._score(self.states, slice(None), self._space.flat, self._stride, self._special)

    def require_finite(self, method: str, everywhere: bool) -> None:
        finite = self.scores() > -np.inf
        if not (finite.all() if everywhere else finite.any()):
            raise NotFound(
                f"'{method}' could not leave the assignments whose energy is infinite",
                hint="write what is impossible as a 'require'",
            )

    def _options(self, move: _Move, special: Sequence[SpecialGroup]) -> Array:
        """Return the scores [walkers, joint states] of a move, up to a constant for each walker."""
        variables, values, near, stride = move
        scores, step = np.empty(len(self.states) * len(values)), max(1, CHUNK // self.states.shape[1])
        for first in range(0, len(scores), step):
            walker, value = np.divmod(np.arange(first, min(first + step, len(scores))), len(values))
            tried = self.states[walker]
            tried[:, variables] = values[value]
            scores[first : first + step] = self._score(tried, variables, near, stride, special)
        return scores.reshape(len(self.states), -1)

    def gaps(self) -> Array:
        """Return how much worse than its best choice each move's second is."""
        if not self._energies:
            return np.abs(annealing.gaps(self._land, self.states[0]))
        # The special factors are left out, since a count that must be met would leave no second choice.
        ordered = [np.sort(self._options(move, ()), axis=1)[:, -2:] for move in self._moves]
        pairs = np.concatenate([np.empty((0, 2)), *ordered])
        return np.diff(pairs[pairs[:, 0] > -np.inf]).ravel()

    def sweep(self, temperature: float, tally: Array | None = None) -> bool:
        """Run one sweep, and return whether anything moved.

        A sampler passes a `tally`, to which each variable's conditional distribution is added.
        """
        flat, rows, before = self._space.flat, np.arange(len(self.states)), self.states.copy()
        for move in self._moves:
            variables, values = move[:2]
            scores = self._options(move, self._special)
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
        if self._blocks:
            self._blocks.sweep(self.states, temperature if tally is None else None)
            if not self._energies and not self._blocks.variables.all():
                self._sweep_tables(self._blocks.variables, temperature)
        return bool((self.states != before).any())

    def _sweep_tables(self, frozen: Array, temperature: float) -> None:
        """Sweep the variables that are not `frozen` with the annealing kernel, unless that breaks a constraint."""
        flat = self._space.flat
        for states in self.states:
            here = annealing.position(self._land, states)
            here.fields[np.repeat(frozen, flat.sizes)] = -np.inf
            annealing.sweep(self._land, here, np.array([temperature]), int(self._random.integers(2**62)))
            hard = self._land.softened is not flat.tables
            if not hard or flat.tables[here.entry].min() > -np.inf:
                states[:] = here.states

    def descend(self, most: int, deadline: float) -> tuple[int, bool]:
        """Move greedily. Return the number of sweeps, and whether all the walkers came to rest."""
        for done in range(1, most + 1):
            self.record()
            moved, checked = self.sweep(0.0), True
            if not moved and self._blocks and not self._energies:  # random blocks may have missed a variable
                before = self.states.copy()
                checked = self._blocks.settle(self.states)
                moved = bool((self.states != before).any())
            if not moved or clock() > deadline:
                return done, checked and not moved
        return most, False

    def answer(self, method: str, sweeps: int, settled: bool) -> Assignments:
        """Return the best walker."""
        self.require_finite(method, everywhere=False)
        states = self._space.original(self.states[[self.scores().argmax()]])
        return Assignments(states, method=method, exact=False, converged=settled, iterations=sweeps)


class WalkingChains(Walkers):
    """Gibbs chains on a model with energies, with the interface of `kernels.mcmc.gibbs.Chains`."""

    def __init__(self, space: Reduced, states: Array, random: np.random.Generator, watched: Array) -> None:
        super().__init__(space, states, random)
        self._watched, self.tally, self.sweeps = watched, np.zeros((len(states), len(space.flat.unary))), 0
        self.connected, self.at_once = (
            not spreads(space.flat)[1].any() and (not self._blocks or self._blocks.connected),
            1,
        )

    def advance(self, kept: Array) -> Array:
        self.sweeps += len(kept)
        return watched_sweeps(partial(self.sweep, 1.0, self.tally), self.states, kept, self._watched)


def watched_sweeps(sweep: Callable[[], object], states: Array, kept: Array, watched: Array) -> Array:
    """Sweep once for each entry of `kept`, and return [chains, kept sweeps, watched variables] of the `states`."""
    trace = np.empty((len(states), np.count_nonzero(kept), len(watched)), np.int32)
    for row, keep in zip(np.cumsum(kept) - 1, kept, strict=True):
        sweep()
        if keep:
            trace[:, row] = states[:, watched]
    return trace
