"""The factors of a loop over `segments(y)`. Each scores the segments into which the states of one sequence fall."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NoReturn, Self

import numpy as np

from pgmlang.autodiff import build
from pgmlang.base import limits
from pgmlang.base.errors import Unsuited
from pgmlang.base.limits import Budget
from pgmlang.factors.segments import recursions
from pgmlang.factors.table.learned import concatenated
from pgmlang.graph.arrays import Array, distinct_rows, offsets, ragged_arange, ranges
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.special import Contexts, Gradients, Links, SpecialGroup, joined
from pgmlang.kernels.runtime import parallel

ANYWHERE = -1  # as the start of a row
_STEPS_PER_CHOICE = 20.0  # of a label or a length, in both passes
_LEAST_MARGINAL = 1e-300  # one that underflows must not become a proof that the state is impossible
_MOST_TASKS = 16  # each has its own gradient of the links' tables


@dataclass(frozen=True, eq=False)
class Segments(SpecialGroup):
    """A factor for each sequence of variables, all with K states.

    A segment's first state k is its *label*, and it runs on for as long as the states are `follows[k]`. A *row* gives a
    score for each label to the segment with one start and length. A segment gets the sum of the rows that fit it.
    """

    kind = "segments"
    prefers_tables = False
    takes_links = True
    layout: ClassVar[Mapping[str, str]] = {
        "longest": "factor",
        "starts": "row_at",
        "lengths": "row_at",
        "values": "value_at",
    }
    follows: tuple[int, ...]  # -1 for a label whose segments have one step
    opens: tuple[bool, ...]  # whether each state can start a segment
    longest: Array  # [factors]: a longer segment is impossible
    row_at: Array  # [factors + 1]. A factor's rows are sorted by start, and then by length
    starts: Array  # [rows]: a position in the sequence, or `ANYWHERE`
    lengths: Array  # [rows], up to `longest`
    value_at: Array  # K * row_at
    values: Array  # [rows * K]
    links: Links | None = None
    contexts: Contexts | None = None

    def with_links(self, links: Links, contexts: Contexts | None) -> Self:
        return replace(self, links=links, contexts=contexts)

    def with_rows(self, factors: Array, starts: Array, lengths: Array, values: Array) -> Self:
        """With these rows, in any order. `factors` says whose each is, and `values` is [rows, K]."""
        keys, fitting = self._keys(factors, starts, lengths), lengths <= self.longest[factors]
        if not (fitting.all() and (keys[1:] >= keys[:-1]).all()):
            order = np.flatnonzero(fitting)[np.argsort(keys[fitting], kind="stable")]
            factors, starts, lengths, values = (array[order] for array in (factors, starts, lengths, values))
        row_at = offsets(np.bincount(factors, minlength=self.count))
        starts, lengths = starts.astype(np.int32), lengths.astype(np.int32)
        value_at = len(self.follows) * row_at
        return replace(self, row_at=row_at, starts=starts, lengths=lengths, value_at=value_at, values=values.ravel())

    @classmethod
    def merge(cls, groups: Sequence[Self], budget: Budget) -> list[Self]:
        """The lines that cut one sequence in the same way become one factor."""
        alike = defaultdict[object, list[Self]](list)
        for group in (group for group in groups if group.count):
            alike[group.follows, group.opens].append(group)
        return [cls._sum(parts, budget) for parts in alike.values()]

    @classmethod
    def _sum(cls, parts: list[Self], budget: Budget) -> Self:
        source, values = None, [part.values for part in parts]
        if any(part.source for part in parts):
            sources = [part.source or build.const(part.values) for part in parts]
            source = concatenated(sources, build.Builder(budget))
            start = offsets(np.array([s.shape[0] for s in sources]))
            values = [
                at + (p.values if p.source else np.arange(len(p.values))) for at, p in zip(start, parts, strict=False)
            ]
        learned = ("values",) if source else ()
        (whole,) = joined(
            replace(
                parts[0], **{name: getattr(part, name) for name in _ARRAYS}, values=some, source=source, learned=learned
            )
            for part, some in zip(parts, values, strict=True)
        )
        assert isinstance(whole, cls)
        ends = whole.scope[whole.scope_at[:-1]], whole.scope[whole.scope_at[1:] - 1]
        one_of, which = distinct_rows([*ends, whole.arities], whole.count)  # a sequence is one axis of an array
        if len(one_of) == whole.count:
            return whole
        merged = whole.take(one_of)
        np.minimum.at(merged.longest, which, whole.longest)
        rows = whole.values.reshape(-1, len(whole.follows))
        return merged.with_rows(which[whole._factor_of_row], whole.starts, whole.lengths, rows)

    # The score of an assignment

    @property
    def _factor_of_row(self) -> Array:
        return np.repeat(np.arange(self.count), np.diff(self.row_at))

    def _keys(self, factors: Array, starts: Array | int, lengths: Array) -> Array:
        """Return numbers that ascend with the rows, and are equal for those of one segment."""
        return (self.scope_at[factors] + factors + 1 + starts) * (self.arities.max(initial=0) + 1) + lengths

    def _cut(self, states: Array) -> tuple[Array, Array, Array]:
        """Return the flat position at which each segment of `states` [..., edges] starts, its length and its label."""
        begins = np.ones(states.shape, bool)
        begins[..., 1:] = states[..., 1:] != np.array(self.follows)[states[..., :-1]]
        begins[..., self.scope_at[:-1]] = True
        positions = np.flatnonzero(begins)
        return positions, np.diff(positions, append=states.size), states.ravel()[positions]

    def _entries(self, edges: Array, lengths: Array, labels: Array) -> tuple[Array, Array]:
        """Return the entries of `values` that these segments take, and which segment takes each."""
        factors, keys = self.factor_of_edge[edges], self._keys(self._factor_of_row, self.starts, self.lengths)
        wanted = np.concatenate([self._keys(factors, at, lengths) for at in (ANYWHERE, edges - self.scope_at[factors])])
        first, stop = np.searchsorted(keys, wanted), np.searchsorted(keys, wanted, "right")
        segments = np.repeat(np.tile(np.arange(len(edges)), 2), stop - first)
        return ranges(first, stop - first) * len(self.follows) + labels[segments], segments

    def scores(self, states: Array) -> Array:
        positions, lengths, labels = self._cut(states)
        assignments, edges = np.divmod(positions, max(len(self.scope), 1))
        (entries, segments), factors = self._entries(edges, lengths, labels), self.factor_of_edge[edges]
        scores = np.where(np.array(self.opens)[labels] & (lengths <= self.longest[factors]), 0.0, -np.inf)
        scores += np.bincount(segments, self.values[entries], len(scores))
        return np.bincount(assignments * self.count + factors, scores).reshape(*states.shape[:-1], self.count)

    def score_gradients(self, states: Array) -> Gradients:
        return {"values": np.bincount(self._entries(*self._cut(states))[0], minlength=len(self.values)).astype(float)}

    def conditional_scores(self, states: Array) -> Array:
        if self.learned:
            self.refuse()
        return super().conditional_scores(states)

    def refuse(self) -> NoReturn:
        """Raise the error for a method of training that needs tables, or the score of each change of one label."""
        cause = f"this method cannot learn '{self.name}', which scores segments"
        raise Unsuited(cause, self.site.span, "use the method likelihood or ssvm")

    # Inference

    @cached_property
    def _node_at(self) -> Array:
        return self.contexts.node_at if self.contexts else np.arange(len(self.scope) + 1)

    def work(self) -> float:
        choices = np.diff(self._node_at[self.scope_at]) @ (self.longest + float(len(self.follows))) * len(self.follows)
        return _STEPS_PER_CHOICE * float(choices) + len(self.values)

    def check(self, maximise: bool, budget: Budget) -> None:
        needed = 8.0 * len(self.values) + 80.0 * self.state_at[-1]
        budget.require(needed, f"inference on '{self.name}'", self.site.span)

    def _given(self, incoming: Array) -> recursions.Sequences:
        edges = len(self.scope)
        links = self.links or Links(np.full(edges, -1), np.zeros(edges, bool), np.ones(edges), np.empty(0))
        cutting = np.array(self.follows), np.array(self.opens), self.longest
        rows = self.row_at, self.starts, self.lengths, self.values
        after = np.empty(0, np.int64)
        if self.contexts:
            by_node = incoming.reshape(edges, -1).repeat(np.diff(self._node_at), axis=0)
            after, incoming = self.contexts.after, by_node.ravel() + self.contexts.scores
        return recursions.Sequences(self.scope_at, self._node_at, after, *cutting, *rows, incoming, links)

    def _scratch(self, factors: Array | slice) -> recursions.Scratch:
        lengths = np.diff(self._node_at[self.scope_at]), np.diff(self._node_at)[self.scope_at[:-1]], self.longest
        nodes, firsts, longest = (int(array[factors].max(initial=0)) + 1 for array in lengths)
        count = len(self.follows)
        by_node, by_length = np.empty((5, nodes, count)), np.empty((longest, count))
        numbers = np.empty(longest, np.int64), np.empty(nodes, np.int64)
        return recursions.Scratch._make([*by_node, by_length, np.empty(longest + count + firsts), *numbers])

    def _solve(self, incoming: Array, maximise: bool) -> recursions.Marginals:
        given, work = self._given(incoming), self.work()
        tasks = int(np.clip(work / (1e6 + 100 * len(given.links.tables)), 1, _MOST_TASKS))  # whatever the threads
        bounds = parallel.balanced(self._node_at[self.scope_at], tasks).tolist()
        run = recursions.expectations.sized(work)
        out = recursions.Marginals(
            np.zeros(len(given.unary)), np.zeros(len(self.values)), np.empty(0), np.empty(self.count)
        )

        def task(at: int) -> Array:
            own, (start, stop) = out._replace(tables=np.zeros(len(given.links.tables))), bounds[at : at + 2]
            run(given, start, stop, self._scratch(slice(start, stop)), np.empty(len(self.follows)), own, maximise)
            return own.tables

        return out._replace(tables=np.sum(parallel.share(task, len(bounds) - 1, work), axis=0))

    def expectations(self, incoming: Array) -> tuple[Array, Array, Gradients]:
        out = self._solve(incoming, False)
        arcs = out.unary.reshape(-1, len(self.follows))
        unary = np.add.reduceat(arcs, self._node_at[:-1]).ravel() if self.contexts else out.unary
        return np.minimum(unary, 1.0), out.log_z, {"values": out.values, "links": out.tables, "arcs": out.unary}

    def messages(self, incoming: Array, maximise: bool) -> tuple[Array, Array]:
        out = self._solve(incoming, maximise)
        possible = (incoming > -np.inf) & np.repeat((out.log_z > -np.inf)[self.factor_of_edge], self.sizes)
        beliefs = np.log(np.maximum(out.unary, _LEAST_MARGINAL))
        return np.subtract(beliefs, incoming, out=np.full(len(beliefs), -np.inf), where=possible), out.log_z

    def choose(self, incoming: Array, states: Array, factors: Array, random: np.random.Generator | None) -> None:
        draws, contexts = len(states), self.contexts
        needed = 2 * len(self.scope) + (self.count if contexts else 0)
        uniforms = random.random((draws, needed)) if random else np.empty((0, 0))
        firsts = np.zeros((draws, self.count), np.int64)
        run = recursions.assign.sized(self.work() + _STEPS_PER_CHOICE * states.size)
        run(
            self._given(incoming), factors, self.scope, self._scratch(factors), uniforms, states, firsts, random is None
        )
        if contexts:
            states[:, contexts.outside] = firsts[:, contexts.factor] // contexts.unit % contexts.size

    # Bounds and constraints

    def score_range(self) -> tuple[float, float]:
        rows = np.where(self.values > -np.inf, self.values, 0.0).reshape(-1, len(self.follows))
        uses = np.where(self.starts == ANYWHERE, self.arities[self._factor_of_row] // self.lengths, 1)
        return float(uses @ rows.min(axis=1, initial=0.0)), float(uses @ rows.max(axis=1, initial=0.0))

    def constraints(self) -> Self:
        return replace(self, values=np.where(self.values > -np.inf, 0.0, -np.inf), learned=())

    def explain(self, states: Array) -> tuple[int, str, str]:
        known = states >= 0
        continues = known & np.append(False, known[:-1] & (states[1:] == np.array(self.follows)[states[:-1]]))
        stray = known & np.append(True, known[:-1]) & ~continues & ~np.array(self.opens)[states]
        if stray.any():
            hint = "start each segment with a B tag; 'data conll(scheme=iob2)' converts a file as it is read"
            return int(stray.argmax()), "{} is an I tag that continues no segment", hint
        starts = np.flatnonzero(~continues)
        if (lengths := np.diff(starts, append=len(states))).max() > self.longest[0]:
            cause = f"{{}} starts a segment of {lengths.max()} steps, and 'longest' is {self.longest[0]}"
            return int(starts[lengths.argmax()]), cause, "raise 'longest', or leave it out"
        return super().explain(states)

    def describe(self) -> str:
        return f"sequence of segments that '{self.name}' allows"

    # Tables. Each step has an auxiliary variable: twice the steps that its segment has left, plus 1 if it starts there.

    def decompose(self, first: int, maximise: bool, budget: Budget) -> tuple[list[FactorGroup], Array]:
        count, longest, edges = len(self.follows), int(self.longest.max()), len(self.scope)
        if (2 * count * longest) ** 2 > limits.TABLE_ENTRIES:
            cause = f"other factors join the variables of '{self.name}', and its segments are too long for tables"
            raise Unsuited(cause, self.site.span)
        budget.require(64.0 * edges * count * longest, f"'{self.name}' as tables", self.site.span)
        state, left, _, after, left_after, starts = np.indices((count, longest, 2) * 2, sparse=True)
        continues = after == np.array(self.follows)[state]
        agree = np.where(left > 0, continues & (left_after == left - 1) & (starts == 0), ~continues & (starts == 1))
        moves = np.where(np.broadcast_to(agree, (count, longest, 2) * 2), 0.0, -np.inf)
        steps, (factors, position) = np.zeros((edges, count, longest, 2)), ragged_arange(self.arities)
        at, lengths, rows = self._placed_rows
        np.add.at(steps[..., 1].swapaxes(1, 2), (at, lengths - 1), self.values.reshape(-1, count)[rows])
        most = np.minimum(self.longest[factors], self.arities[factors] - position)
        steps.transpose(0, 2, 1, 3)[np.arange(longest) >= most[:, None]] = -np.inf
        steps[:, ~np.array(self.opens), :, 1] = steps[position == 0, :, :, 0] = -np.inf
        scopes = np.stack([self.scope, first + np.arange(edges)], axis=1).astype(np.int32)
        tables = [FactorGroup("", scopes, steps.reshape(edges, count, -1))]
        if len(pairs := np.hstack([scopes[:-1], scopes[1:]])[position[1:] > 0]):
            tables.append(FactorGroup("", pairs, moves.reshape(1, *(count, 2 * longest) * 2)))
        return tables, np.full(edges, 2 * longest)

    @cached_property
    def _placed_rows(self) -> tuple[Array, Array, Array]:
        """The first edge, the length and the row, for each place at which a row holds."""
        factors = self._factor_of_row
        rows, shifts = ragged_arange(np.where(self.starts == ANYWHERE, self.arities[factors], 1))
        return self.scope_at[factors[rows]] + np.maximum(self.starts[rows], 0) + shifts, self.lengths[rows], rows

    def decomposed_expectations(self, marginals: Sequence[Array]) -> Gradients:
        (edges, lengths, rows), totals = self._placed_rows, np.zeros((len(self.starts), len(self.follows)))
        np.add.at(totals, rows, marginals[0][edges, :, 2 * lengths - 1])
        return {"values": totals.ravel()}


_ARRAYS = ("scope_at", "scope", "state_at", "longest", "row_at", "starts", "lengths", "value_at")
