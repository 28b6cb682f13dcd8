"""The expected counts of a network's tables, given some labels.

With each softmax left out, the scores are sums of the tables' logs. The marginals of the graph that is left once the
labels are fixed are then the expected counts, so the engine that `likelihood` has does the expectation.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pgmlang.autodiff import build
from pgmlang.autodiff.reverse_mode import Tape
from pgmlang.factors.table.learned import Group, conditioned, group_of
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.problem import Grounded
from pgmlang.graph.structure import Scores, Structure
from pgmlang.kernels.graphs.observations import add_taken
from pgmlang.learning.em.points import Points
from pgmlang.learning.objectives.likelihood import LogPartition
from pgmlang.learning.objectives.moments import without_softmax
from pgmlang.learning.objectives.score_function import given_labels

_NONE = np.empty(0)


def _unnormalised(score: ex.Expr) -> ex.Expr:
    """Return an entry of log_softmax(w) as that of w. In its usual form, no sum is left to compute at each step."""
    match score:
        case ex.Gather(args=(ex.Apply(op="+", args=(rows, ex.Apply(op="negative"))), *positions)):
            return replace(score, args=(rows, *positions))
    return without_softmax(score)


def _entries(group: Group) -> Array:
    """Return the positions in a point that a group's tables hold in place of their scores."""
    assert isinstance(group.tables, ex.Const)
    return np.asarray(group.tables.value[0])


def _reading(groups: list[Group], point: ex.Param, builder: build.Builder) -> Group:
    """Return one group whose tables read the point, for groups of one shape whose tables hold positions in it."""
    starts = offsets(np.array([group.tables.shape[0] for group in groups]))
    which = np.concatenate([start + group.which for start, group in zip(starts, groups, strict=False)])
    tables = builder.gather(point, [build.const(np.concatenate(list(map(_entries, groups))))])
    return Group(np.concatenate([group.scopes for group in groups]), tables, which)


def tables_in(data: Grounded, points: Points, builder: build.Builder) -> list[tuple[Group, bool]]:
    """Return a group for each potential, and whether it is learned. If so, its tables hold positions in a point."""
    groups = []
    for potential in data.potentials:
        if isinstance(potential.score, ex.Expr) and potential.score.learned:
            group = group_of(replace(potential, score=_unnormalised(potential.score)), builder.budget)
            groups.append((replace(group, tables=build.const(points.positions(group.tables))), True))
        else:
            groups.append((group_of(potential, builder.budget), False))
    return groups


class ExpectedCounts:
    """The graph of these `groups`, as `tables_in` gives them, and of the special factors and the labels of `data`.

    Attributes:
        state_at: where each variable's states are among the marginals; for one with a label, -1 less that.
        seen: the counts of the factors whose variables all have labels, for each of the tables' `entries`.
    """

    def __init__(
        self,
        data: Grounded,
        groups: list[tuple[Group, bool]],
        entries: int,
        builder: build.Builder,
        prepare: Callable[[Structure], LogPartition],
    ) -> None:
        by_shape = defaultdict(list)
        for group in conditioned([group for group, learned in groups if learned], data.labels, builder):
            by_shape[group.shape if len(group.shape) != 1 else None].append(group)
        counted, unary = by_shape.pop((), []), by_shape.pop(None, [])
        logs, fixed = ex.Param((entries,), (), "logs"), [group for group, learned in groups if not learned]
        joining = [_reading(alike, logs, builder) for alike in by_shape.values()]
        function, kept = given_labels(data, [*fixed, *joining], data.special, builder)
        self._tape, self.engine = Tape(function.roots[1:2]), prepare(function.structure)
        self._fixed = function.scores(Tape(function.roots).forward({"logs": np.zeros(logs.shape)}))
        self._unary = np.empty(len(self._fixed.unary))

        first_state = function.structure.state_at[offsets(kept)[:-1]]
        self.state_at = np.where(data.labels < 0, first_state, -1 - data.labels)
        # Factors on one variable are pairs of a state and a position in the point. Those on none are plain counts.
        none = np.empty(0, np.int64)
        self._states = np.concatenate([none, *(first_state[g.scopes] + np.arange(*g.shape) for g in unary)], axis=None)
        self._places = np.concatenate([none, *(_entries(group)[group.which] for group in unary)], axis=None)
        seen = np.concatenate([none, *(_entries(group)[group.which] for group in counted)])
        self.seen, self._add = np.bincount(seen, minlength=entries), add_taken.sized(len(self._states))

    def marginals(self, logs: Array, add_scores: Callable[[Array], float] = lambda _: 0.0) -> Scores | None:
        """Return the marginals with log Z as their constant, or None if that is not finite.

        `add_scores` adds to the unary scores that it is given, and returns what to add to the constant.
        """
        self._unary[:] = self._fixed.unary
        self._add(self._unary, self._states, logs, self._places)
        constant = self._fixed.constant + float(self.seen @ logs) + add_scores(self._unary)
        tables = np.require(self._tape.forward({"logs": logs})[0][0], float, ["C", "W"])
        scores = self._fixed._replace(unary=self._unary, tables=tables, constant=constant)
        if not (scores.valid and math.isfinite((marginals := self.engine(scores, _NONE)[0]).constant)):
            return None
        self.engine.accept()
        return marginals

    def counts(self, marginals: Scores) -> Array:
        """Return the expected count of each entry, from the last `marginals`."""
        counts: Array = self.seen + self._tape.backward([marginals.tables[None]], {"logs"}).get("logs", 0.0)
        self._add(counts, self._places, marginals.unary, self._states)
        return counts
