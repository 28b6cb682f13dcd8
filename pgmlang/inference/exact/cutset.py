"""Solves pairs whose loops all pass through one variable, such as a ring, or a chain with a hidden class.

For each state of that *cut* variable the rest is a forest, so forward-backward solves a *copy* of it: loop cutset
conditioning (Pearl 1988). It is the junction tree's arithmetic, on kernels that are quicker for small cliques.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from pgmlang.graph.arrays import Array, log_normalised, offsets, ragged_arange, ranges
from pgmlang.graph.flat import best_states
from pgmlang.graph.structure import Scores, Structure
from pgmlang.inference.exact.branches import core_of
from pgmlang.inference.exact.forest import PairForest
from pgmlang.inference.exact.junction_tree import JunctionTree
from pgmlang.inference.solver import EXPECTATIONS, Solution, Solver, Task
from pgmlang.kernels.graphs.observations import add_taken
from pgmlang.kernels.graphs.softmax import exponentials
from pgmlang.kernels.graphs.spanning_forest import spanning

_LEAST_CORE = 0.5  # of an example's variables; the junction tree does not repeat the work on the others
_BYTES_PER_STATE = 120.0  # of a copy


def cut_variables(structure: Structure) -> Array:
    """Return the cut variable of each example, or -1 if it has none. Every example must have a variable."""
    flat, starts, (core, in_loops) = structure.skeleton, structure.example_at[:-1], core_of(structure)
    arities = np.diff(flat.scope_at)
    degree = np.bincount(flat.scope[np.repeat(in_loops, arities)], minlength=len(core))
    cut, is_cut = starts + best_states(degree + 1 / (1 + flat.sizes), structure.example_at), np.zeros(len(core), bool)
    is_cut[cut] = True
    touches = np.logical_or.reduceat(is_cut[flat.scope], flat.scope_at[:-1]) if len(arities) else in_loops
    fits = (arities == 2) & (flat.weight == 1) & (touches | spanning(flat, np.flatnonzero(~touches)))
    for variables in (flat.scope[flat.scope_at[:-1][~fits]], *(group.scope for group in structure.special)):
        cut[structure.example_of(variables)] = -1
    return np.where(np.add.reduceat(core, starts, dtype=float) >= _LEAST_CORE * np.diff(structure.example_at), cut, -1)


def bytes_needed(structure: Structure, cut: Array) -> float:
    states = np.diff(structure.state_at[structure.example_at])
    return _BYTES_PER_STATE * float(states @ structure.sizes[cut].astype(float))


class Conditioned(Solver):
    """For a structure with these `cut` variables.

    Scores that forests cannot take go to a junction tree of up to `most` entries.
    """

    def __init__(self, task: Task, cut: Array, most: float) -> None:
        structure, flat = task.structure, task.structure.skeleton
        self._task, self._structure, self._most, self._failed = task, structure, most, False
        counts, choices = np.diff(structure.example_at), flat.sizes[cut]
        self._copy_at, example = offsets(choices), np.repeat(np.arange(len(cut)), choices)
        self._originals = ranges(structure.example_at[example], counts[example])
        variable_at, sizes = offsets(counts[example]), structure.sizes[self._originals]
        self._variable_at, state_at = variable_at, offsets(sizes)

        def in_copies(variables: Array) -> tuple[Array, Array, Array]:
            """Return for each copy of each variable: which that is, the cut variable's state, and how far it moves."""
            own = structure.example_of(variables)
            row, state = ragged_arange(choices[own])
            return row, state, variable_at[self._copy_at[own][row] + state] - structure.example_at[own][row]

        pairs = flat.scope.reshape(-1, 2)
        at_cut, groups = np.isin(pairs, cut), []
        for group in structure.with_only(~(at_cut[:, 0] | at_cut[:, 1])).groups:
            row, _, moved = in_copies(group.scopes[:, 0])
            groups.append(replace(group.take(row), scopes=(group.scopes[row] + moved[:, None]).astype(np.int32)))
        copies = Structure(sizes, state_at, variable_at, tuple(groups))
        self._forest = PairForest(copies, np.arange(len(copies.skeleton.table_at)))
        self._sources = ranges(structure.state_at[self._originals], sizes)
        self._cut_states, self._cut = ranges(structure.state_at[cut], choices), cut

        # A factor on the cut variable becomes one on its other variable: `_targets` get the table's `_entries`.
        factors, sides = np.nonzero(at_cut)
        row, state, moved = in_copies(others := pairs[factors, 1 - sides])
        width, height = flat.sizes[others][row], flat.sizes[pairs[factors, sides]][row]
        pair, own = ragged_arange(width)
        self._targets = state_at[others[row] + moved][pair] + own
        within = np.where(sides[row][pair], own * height[pair] + state[pair], state[pair] * width[pair] + own)
        self._entries = flat.table_at[factors][row][pair] + within

    @cached_property
    def _fallback(self) -> Solver:
        return JunctionTree(self._task, self._most)

    def solve(self, scores: Scores) -> Solution:
        solution = None if self._failed else self.attempt(scores)
        self._failed = solution is None
        return solution or self._fallback.solve(scores)

    def attempt(self, scores: Scores) -> Solution | None:
        """Return the solution without the constant, or None if a copy is impossible or products could underflow."""
        unary = scores.unary.copy()
        unary[self._cut_states] = 0.0
        copied = Scores(unary[self._sources], scores.tables)
        add_taken.sized(len(self._targets))(copied.unary, self._targets, scores.tables, self._entries)
        return (self._best if self._task.job == "map" else self._marginals)(copied, scores.unary[self._cut_states])

    def _best(self, copied: Scores, own: Array) -> Solution | None:
        states, terms = self._forest.best_with_terms(copied)
        totals = own + np.add.reduceat(terms, self._variable_at[:-1])
        chosen = best_states(totals, self._copy_at)
        if totals[self._copy_at[:-1] + chosen].min() == -np.inf:
            return None
        states = states[ranges(self._variable_at[self._copy_at[:-1] + chosen], np.diff(self._structure.example_at))]
        states[self._cut] = chosen
        return Solution(states=states)

    def _marginals(self, copied: Scores, own: Array) -> Solution | None:
        structure, terms = self._structure, np.zeros(len(self._originals))
        plain = exponentials(copied.tables, structure.table_at)
        if not (below := self._forest.marginals(copied, plain, terms, downward=False)) or below.constant == -np.inf:
            return None
        logs, log_z = log_normalised(own + np.add.reduceat(terms, self._variable_at[:-1]), self._copy_at)
        shares = np.exp(logs)
        whole = self._forest.marginals(copied, plain, shares=np.repeat(shares, np.diff(self._variable_at)))
        if not whole or log_z.min() == -np.inf:
            return None
        unary = np.bincount(self._sources, whole.unary)
        unary[self._cut_states] = shares
        if self._task.job == EXPECTATIONS:
            add_taken.sized(len(self._targets))(whole.tables, self._entries, whole.unary, self._targets)
        surplus = np.log(np.diff(self._copy_at)).sum()  # each copy has the cut variable too, with no scores
        return Solution(marginals=whole._replace(unary=np.minimum(unary, 1.0), constant=float(log_z.sum() - surplus)))
