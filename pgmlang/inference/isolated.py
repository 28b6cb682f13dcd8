"""Special factors whose variables are in no other factor, apart from factors on one variable.

Such an *isolated* factor is independent of the rest of the graph, and its own algorithm solves it exactly. This is how
a parser finds its tree, and how a multi-label model keeps to `sum(y) <= 3`. A kind that `takes_links` may also
have a chain of tables along its scope, as a semi-Markov model has, and solves those with itself. It takes in a few
other tables too, or a count: see `contexts` and `running_totals`. A count on chains becomes such a factor,
by `along_chains`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from pgmlang.base.errors import Infeasible, TooLarge
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.evidence import Evidence
from pgmlang.graph.flat import Flat
from pgmlang.graph.special import Links, SpecialGroup
from pgmlang.graph.structure import Scores, Structure
from pgmlang.inference.contexts import Detours, sequences_of
from pgmlang.inference.query import Assignments, Marginals, Query
from pgmlang.inference.running_totals import RunningTotals, with_counts_taken_in

_MOST_RUNS = 10_000  # for one joint marginal


class Isolated:
    """The isolated factors of a structure that can be solved exactly for sums, or for maxima.

    Attributes:
        variables: marks those that the isolated factors have.
        counts: the counts that some of them have taken in.
        rest: the structure without all those factors and their links.
    """

    def __init__(self, structure: Structure, maximise: bool, budget: Budget) -> None:
        flat = structure.skeleton
        if len(flat.table_at) and structure.special:
            owners = np.bincount(np.concatenate([g.scope for g in structure.special]), minlength=len(flat.sizes))
            special = [some for group in structure.special for some in group.along_chains(flat, owners, budget)]
        else:
            special = list(structure.special)
        link = _links(flat, special)
        unlinked = np.ones(len(flat.table_at), bool)
        unlinked[link[link >= 0]] = False
        special, counts_of = with_counts_taken_in(special, flat, unlinked, budget)
        self.counts = list(counts_of.values())
        others, found = np.empty(0, np.int64), [np.empty(0, np.int64)] * len(special)
        if any(group.takes_links for group in special) and unlinked.any():
            found = sequences_of(flat, special, others := np.flatnonzero(unlinked), budget)
            unlinked[others] = np.max(found, axis=0) < 0
        self._detours: list[Detours | RunningTotals | None] = []
        scope = flat.scope if unlinked.all() else flat.scope[np.repeat(unlinked, np.diff(flat.scope_at))]
        scopes = [scope, *(group.scope for group in special)]
        shared = np.bincount(np.concatenate(scopes), minlength=len(structure.sizes)) > 1
        self.groups, connected, self.variables = list[SpecialGroup](), [], np.zeros(len(shared), bool)
        for group, sequence in zip(special, found, strict=True):
            alone = ~np.logical_or.reduceat(shared[group.scope], group.scope_at[:-1]) & group.is_exact(maximise)
            if not alone.all():
                connected.append(group.take(np.flatnonzero(~alone)))
            if alone.any():
                self.groups.append(group if alone.all() else group.take(np.flatnonzero(alone)))
                self.variables[self.groups[-1].scope] = True
                taken = np.append(alone, False)[sequence]
                detours: Detours | RunningTotals | None = None
                if group in counts_of:
                    detours = RunningTotals(group, counts_of[group])
                elif taken.any():
                    detours = Detours(self.groups[-1], flat, others[taken], offsets(alone)[sequence[taken]])
                    self.variables[detours.outside] = True
                self._detours.append(detours)
        self.rest, self.is_all = replace(structure, special=tuple(connected)), bool(self.variables.all())
        if not unlinked.all():
            self.rest = self.rest.with_only(~self.variables[flat.scope[flat.scope_at[:-1]]])
        self._links = [_links_of(group, link, flat) if group.takes_links else None for group in self.groups]
        self._places = [group.places(structure.state_at) for group in self.groups]
        self._maximise, self._budget = maximise, budget
        # What the rest counts in its log Z, if it sees these variables with no scores
        self.log_states = float(np.log(structure.sizes[self.variables]).sum())

    def without(self, scores: Scores) -> Scores:
        """The scores for the rest, in which all the states of an isolated variable are alike."""
        unary = scores.unary.copy()
        for places in (*self._places, *(detours.states_outside for detours in self._detours if detours)):
            unary[places] = 0.0
        return scores._replace(unary=unary)

    def check(self, scores: Scores) -> list[SpecialGroup]:
        """Returns the groups with their scores, unless one is too large to solve."""
        groups = [group.with_scores(scores.special) for group in self.groups]
        for group in groups:
            group.check(self._maximise, self._budget)
        return [
            group.with_links(links._replace(tables=scores.tables), detours.contexts(scores) if detours else None)
            if links
            else group
            for group, links, detours in zip(groups, self._links, self._detours, strict=True)
        ]

    def expectations(self, scores: Scores, marginals: Scores, log_z_terms: Array | None = None) -> float:
        """Returns log Z of these factors. It writes their variables' marginals, and adds their gradients.

        In `log_z_terms`, [variables], each factor's log Z takes the place of what the rest counted for its variables.
        """
        total = 0.0
        parts = zip(self.groups, self.check(scores), self._places, self._detours, strict=True)
        for template, group, places, detours in parts:
            marginals.unary[places], log_z, gradients = group.expectations(scores.unary[places])
            _require(group, log_z > -math.inf)
            template.add_gradients(gradients, marginals.special)
            if group.takes_links and len(marginals.tables):
                marginals.tables[:] += gradients["links"]
            if detours:
                detours.add_marginals(gradients["arcs"], marginals)
            total += float(log_z.sum())
            if log_z_terms is not None:
                if detours:
                    log_z_terms[detours.outside] -= np.log(self.rest.sizes[detours.outside])
                log_z_terms[group.scope] -= np.log(group.sizes)
                log_z_terms[group.scope[group.scope_at[:-1]]] += log_z
        return total

    def choose(self, scores: Scores, states: Array, random: np.random.Generator | None = None) -> None:
        """Writes their best states into `states` [draws, variables], or with `random` draws of them."""
        states[:, self.variables] = -1
        for group, places in zip(self.check(scores), self._places, strict=True):
            group.choose(scores.unary[places], states, np.arange(group.count), random)
            _require(group, np.minimum.reduceat(states[0, group.scope], group.scope_at[:-1]) >= 0)


def _links(flat: Flat, special: Sequence[SpecialGroup]) -> Array:
    """Return for each variable the table that joins it to the next in the scope of a factor that takes links, or -1."""
    link, following = np.full((2, len(flat.sizes)), -1)
    if groups := [group for group in special if group.takes_links]:
        for group in groups:
            following[group.scope] = np.roll(group.scope, -1)
            following[group.scope[group.scope_at[1:] - 1]] = -1
        pairs = np.flatnonzero(np.diff(flat.scope_at) == 2)
        ends = flat.scope[flat.scope_at[pairs]], flat.scope[flat.scope_at[pairs] + 1]
        for one, other in (ends, ends[::-1]):
            link[one[following[one] == other]] = pairs[following[one] == other]
    return link


def _links_of(group: SpecialGroup, link: Array, flat: Flat) -> Links:
    """Return the group's links, as yet without the scores of their tables."""
    factors = link[group.scope]  # -1 reads the entries that are appended here
    firsts = np.append(flat.scope[flat.scope_at[:-1]], -1)[factors]
    table_at, weight = np.append(flat.table_at, -1)[factors], np.append(flat.weight, 1.0)[factors]
    return Links(table_at, firsts != group.scope, weight, np.empty(0))


class ImpossibleFactor(Exception):
    """A factor of `group`, which has the variable with this number, has no possible assignment."""

    def __init__(self, group: SpecialGroup, variable: int) -> None:
        self.group, self.variable = group, variable


def _require(group: SpecialGroup, possible: Array) -> None:
    if not possible.all():
        raise ImpossibleFactor(group, int(group.scope[group.scope_at[possible.argmin()]]))


# One query. `engine` answers it for the rest of the graph.


def solve(job: str, query: Query, engine: Callable[[Query], Any], only_check: bool = False) -> Any:
    """The answer to a job, with any isolated factors solved apart. With `only_check`, `engine` is a check too."""
    if job not in _JOBS or not query.graph.special or query.graph.energies:
        return engine(query)
    if not (isolated := Isolated(query.structure, job == "map", query.budget)).groups:
        return engine(query)
    query.require_a_state(query.scores.unary)
    if query.graph.constant == -math.inf:
        raise query.infeasible()
    try:
        return (_check if only_check else _JOBS[job])(query, isolated, engine)
    except ImpossibleFactor as failure:
        allowed = "the evidence and the model allow" if query.evidence else "the model allows"
        name = query.graph.variables.name_of(failure.variable)
        cause = f"the values that {allowed} form no {failure.group.describe()}, at '{name}'"
        raise Infeasible(cause, failure.group.site.span) from None


def _rest_of(query: Query, isolated: Isolated) -> Query:
    """The query in which the isolated variables have no factors and no evidence."""
    graph, evidence, other = query.graph, query.evidence, ~isolated.variables
    groups = (group.take(kept) for group in graph.groups if (kept := other[group.scopes[:, 0]]).any())
    given, soft = other[evidence.variables], tuple(pair for pair in evidence.soft if other[pair[0]])
    joints = (tuple(variable for variable in joint if other[variable]) for joint in query.joints)
    return replace(
        query,
        graph=replace(graph, groups=tuple(groups), special=isolated.rest.special),
        evidence=Evidence(evidence.variables[given], evidence.states[given], soft),
        joints=tuple(dict.fromkeys(joint for joint in joints if len(joint) > 1)),
    )


def _check(query: Query, isolated: Isolated, engine: Callable[[Query], object]) -> None:
    isolated.check(query.scores)
    if not isolated.is_all:
        engine(_rest_of(query, isolated))


def _marginals(query: Query, isolated: Isolated, engine: Callable[[Query], Marginals]) -> Marginals:
    rest, state_at, joints = _rest_of(query, isolated), query.structure.state_at, []
    if isolated.is_all:
        answer = Marginals(np.empty(state_at[-1]), query.graph.constant + isolated.log_states, [], method="exact")
    else:
        answer = engine(rest)
    probabilities = answer.probabilities.copy()
    log_z = isolated.expectations(query.scores, Scores(probabilities, np.empty(0))) - isolated.log_states
    for joint in query.joints:
        inside = [variable for variable in joint if isolated.variables[variable]]
        outside = tuple(variable for variable in joint if variable not in inside)
        if (runs := math.prod(query.structure.sizes[inside[:-1]].tolist())) > _MOST_RUNS:
            cause = f"the joint marginal of {len(inside)} variables takes {runs:,} runs; the limit is {_MOST_RUNS:,}"
            raise TooLarge(cause, hint="ask for fewer at once")
        parts = [_joint(isolated, inside, query.scores, probabilities)] if inside else []
        if len(outside) == 1:
            parts.append(probabilities[state_at[outside[0]] : state_at[outside[0] + 1]])
        elif outside:
            parts.append(answer.joints[rest.joints.index(outside)])
        joints.append(reduce(np.multiply.outer, parts).transpose([[*inside, *outside].index(v) for v in joint]))
    total = None if answer.log_z is None else answer.log_z + log_z
    return replace(answer, probabilities=probabilities, log_z=total, joints=joints)


def _joint(isolated: Isolated, variables: Sequence[int], scores: Scores, marginals: Array) -> Array:
    """By the chain rule: one more run for each state of all but the last."""
    first = slice(*isolated.rest.state_at[variables[0] : variables[0] + 2])
    if len(variables) == 1:
        return marginals[first]
    table = np.zeros(isolated.rest.sizes[variables])
    for state in np.flatnonzero(marginals[first]):
        given, conditional = scores._replace(unary=scores.unary.copy()), np.zeros(len(marginals))
        given.unary[first] = np.where(np.arange(len(table)) == state, 0.0, -np.inf)
        isolated.expectations(given, Scores(conditional, np.empty(0)))
        table[state] = marginals[first][state] * _joint(isolated, variables[1:], given, conditional)
    return table


def _assignments(
    query: Query, isolated: Isolated, engine: Callable[[Query], Assignments], random: np.random.Generator | None = None
) -> Assignments:
    states = np.zeros((query.draws, len(isolated.variables)), np.int64)
    isolated.choose(query.scores, states, random)
    if isolated.is_all:
        return Assignments(states, method="exact")
    answer = engine(rest := _rest_of(query, isolated))
    states = np.where(isolated.variables, states, answer.states)
    bound = None if answer.bound is None else answer.bound + query.score(states[0]) - rest.score(states[0])
    return replace(answer, states=states, bound=bound)


def _samples(query: Query, isolated: Isolated, engine: Callable[[Query], Assignments]) -> Assignments:
    query.require_room_for_draws()
    (random,) = np.random.default_rng(query.seed).spawn(1)  # the rest uses the seed's own stream
    return _assignments(query, isolated, engine, random)


_JOBS: dict[str, Callable[[Query, Isolated, Any], Any]] = {
    "infer": _marginals,
    "map": _assignments,
    "sample": _samples,
}
