"""Mean field on a dense CRF in compiled kernels, for dense terms with symmetric tables.

The steps are those of `descent.descend`. But a step is taken in the same pass that measures the one before it, so the
rate adapts one step later, and the value and the test of convergence are those of the last beliefs but one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pgmlang.autodiff.build import Builder
from pgmlang.autodiff.evaluate import Evaluator
from pgmlang.base.errors import NotFinite
from pgmlang.factors.dense.energy import DenseEnergy
from pgmlang.factors.table.learned import Group
from pgmlang.graph.arrays import Array
from pgmlang.graph.problem import Energy
from pgmlang.inference.options import GradientOptions
from pgmlang.inference.relaxed.spaces import Box, Simplices
from pgmlang.kernels.energy.descent import GROW, SHRINK
from pgmlang.kernels.runtime import parallel
from pgmlang.kernels.runtime.jit import clock

if TYPE_CHECKING:
    from pgmlang.inference.relaxed.sparse_terms import SparseTerms

_FINEST = 1e-4  # a smaller gap is lost in the rounding of float32


class Solved(NamedTuple):
    """The fields of a `Descent`."""

    point: Array
    steps: Array
    converged: Array
    values: Array


class DenseTerms:
    """Dense terms, in sets that each have the same variables of some examples. `rest` takes what they leave."""

    def __init__(self, sets: Sequence[Sequence[DenseEnergy]], space: Simplices, rest: SparseTerms | None) -> None:
        self._sets, self._space, self._rest = sets, space, rest
        self._evaluator, self._tables = Evaluator([term.table for terms in sets for term in terms]), list[Array]()

    @staticmethod
    def of(
        energies: Sequence[Energy], couplings: Sequence[Group], space: Simplices, example_at: Array, builder: Builder
    ) -> DenseTerms | None:
        """Return None unless the kernels can take all the energies. Other variables and couplings need one set."""
        by_examples = defaultdict[bytes, list[DenseEnergy]](list)
        for energy in energies:
            if not (isinstance(energy, DenseEnergy) and energy.symmetric and not energy.table.varies):
                return None
            by_examples[energy.examples.tobytes()].append(energy)
        sets = list(by_examples.values())
        if not all(np.array_equal(term.variables, terms[0].variables) for terms in sets for term in terms[1:]):
            return None
        examples = np.concatenate([np.empty(0, np.int64), *(terms[0].examples for terms in sets)])
        if not (sets and np.array_equal(np.sort(examples), np.arange(len(example_at) - 1))):
            return None
        if not couplings and sum(terms[0].variables.size for terms in sets) == len(space.sizes):
            return DenseTerms(sets, space, None)
        if len(sets) > 1:
            return None
        from pgmlang.inference.relaxed.sparse_terms import SparseTerms

        return DenseTerms(sets, space, SparseTerms(couplings, space.sizes, example_at, sets[0][0].variables, builder))

    def bind(self, params: Mapping[str, Array], seed: int | None) -> None:
        self._tables = [np.asarray(table[0]) for table in self._evaluator.forward(params, seed)]
        self._bound = params, seed

    @staticmethod
    def suits(options: GradientOptions) -> bool:
        """Return whether these options are mean field's."""
        steps = options.update, options.entropy, options.start, options.momentum, options.cautious
        return steps == ("mirror", 1.0, "local", 0.0, True)

    def solve(self, slopes: Array, options: GradientOptions, deadline: float) -> Solved:
        """Return where the steps end. The values leave out the intercepts of the unary scores."""
        space, tables, count = self._space, iter(self._tables), len(self._space.example_at) - 1
        is_box = isinstance(space, Box)
        scores = np.stack([np.zeros_like(slopes), slopes], axis=1).ravel() if is_box else slopes
        whole = Solved(np.empty(len(scores)), np.empty(count, np.int64), np.empty(count, bool), np.empty(count))
        if self._rest:
            self._rest.start(scores, *self._bound)
        for terms in self._sets:
            variables, examples = terms[0].variables, terms[0].examples
            states, is_all = int(space.sizes[variables[0, 0]]), variables.size == len(space.sizes)
            entries = slice(None) if is_all else (space.state_at[variables][..., None] + np.arange(states)).ravel()
            unary = scores[entries].reshape(*variables.shape, states)
            part = _solve(unary, terms, [next(tables) for _ in terms], self._rest, options, deadline)
            if is_all:
                whole = whole._replace(point=part.point.ravel())
            else:
                whole.point[entries] = part.point.ravel()
            whole.steps[examples], whole.converged[examples], whole.values[examples] = part[1:]
        if self._rest:
            self._rest.finish(whole.point)
        return whole._replace(point=whole.point[1::2].copy()) if is_box else whole


def _solve(
    unary: Array,
    terms: Sequence[DenseEnergy],
    tables: Sequence[Array],
    rest: SparseTerms | None,
    options: GradientOptions,
    deadline: float,
) -> Solved:
    from pgmlang.kernels.lattice.mean_field import MeanField

    terms[0].weights.budget.require(24.0 * unary[..., 0].size * (unary.shape[2] + 8), "mean field on this dense CRF")
    lattices = parallel.share(lambda at: terms[at].weights.lattice(), len(terms), 200.0 * terms[0].variables.size)
    field = MeanField(unary, lattices, tables)
    fastest = options.rate or 1.0
    rates, steps = np.full(len(unary), fastest), np.zeros(len(unary), np.int64)
    converged, tol = np.zeros(len(unary), bool), max(options.tol, _FINEST) if options.tol else -np.inf
    for step in range(max(options.steps, 1)):
        moving = rates * ~converged * (step < options.steps)
        measured = rest.step(field, moving) if rest else field.step(moving)
        if not np.isfinite(measured.values).all():
            raise NotFinite(f"the score of '{terms[0].name}' or of another dense factor is not a finite number")
        steps[~converged] = min(step + 1, options.steps)
        converged |= measured.gaps < tol
        if converged.all() or clock() > deadline:
            break
        rates = np.where(measured.progress < 0, rates * SHRINK, np.minimum(rates * GROW, fastest))
    return Solved(field.beliefs(), steps, converged, measured.values)
