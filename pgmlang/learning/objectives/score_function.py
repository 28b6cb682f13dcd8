"""The scores of a data set's graph as a function of the parameters. Its structure never changes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgmlang import kernels
from pgmlang.autodiff import build
from pgmlang.factors.potentials import merge_special
from pgmlang.factors.table.learned import Group, compact, concatenated, conditioned, merged, without_repeats
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, equal_rows, offsets
from pgmlang.graph.problem import Grounded
from pgmlang.graph.special import SpecialGroup, joined
from pgmlang.graph.structure import Scores, Structure, TableLayout
from pgmlang.learning.objectives.unary_scores import unary_scores


class ScoreFunction:
    """`roots` are an expression for each field of `Scores`.

    `observed` are special factors whose variables have the `labels`; they only add to the constant.
    """

    def __init__(
        self,
        sizes: Array,
        example_at: Array,
        groups: Sequence[Group],
        builder: build.Builder,
        special: Sequence[SpecialGroup] = (),
        observed: Sequence[SpecialGroup] = (),
        labels: Array | None = None,
    ) -> None:
        joining = [without_repeats(group) for group in groups if len(group.shape) > 1]
        joining = [compact(group, builder) for group in merged(joining, builder)]
        joining.sort(key=lambda group: np.bincount(group.which).max() == 1)  # each thread copies only shared tables
        layouts = tuple(TableLayout(g.scopes, g.shape, g.tables.shape[0], g.which) for g in joining)
        special = merge_special(special, builder.budget)
        source, pointing = _one_source([*special, *observed], builder)
        self.structure = Structure(sizes, offsets(sizes), example_at, layouts, tuple(joined(pointing[: len(special)])))
        states = [(group, labels[group.scope]) for group in joined(pointing[len(special) :]) if labels is not None]
        self._observed = [pair for pair in states if pair[0].learned]
        self._constant = sum(float(group.scores(taken).sum()) for group, taken in states if not group.learned)
        tables = [build.reshape(group.tables, (math.prod(group.tables.shape),)) for group in joining]
        self.roots = [
            unary_scores([group for group in groups if len(group.shape) == 1], sizes, self.structure.state_at, builder),
            concatenated(tables or [build.const(np.empty(0))], builder),
            source,
            _constant([group for group in groups if not group.shape], builder),
        ]

    def scores(self, values: Sequence[Array]) -> Scores:
        """Return the scores, given the values of `roots`."""
        unary, tables = (kernels.plain(value[0], float) for value in values[:2])
        special = np.asarray(values[2][0], float)
        observed = sum(float(group.with_scores(special).scores(states).sum()) for group, states in self._observed)
        return Scores(unary, tables, special, float(values[3].sum()) + self._constant + observed)

    def root_gradients(self, scores: Scores, marginals: Scores) -> list[Array]:
        """Return the gradient of log Z by each root, from its `marginals`."""
        for group, states in self._observed:
            group.add_gradients(group.with_scores(scores.special).score_gradients(states), marginals.special)
        return [marginals.unary[None], marginals.tables[None], marginals.special[None], np.ones(1)]


def given_labels(
    data: Grounded, groups: Sequence[Group], special: Sequence[SpecialGroup], builder: build.Builder
) -> tuple[ScoreFunction, Array]:
    """Return the graph that is left once the labelled variables are fixed, and a mark on the variables that it has.

    Those are the unlabelled ones. A labelled variable also stays, held to its label, if it shares a special factor
    with an unlabelled one.
    """
    labels, variables, kept, partly, observed = data.labels, data.variables, data.labels < 0, [], []
    for group in special:
        has_gap = np.logical_or.reduceat(labels[group.scope] < 0, group.scope_at[:-1])
        partly.append(group if has_gap.all() else group.take(np.flatnonzero(has_gap)))
        observed.append(group.take(np.flatnonzero(~has_gap)))
        kept[partly[-1].scope] = True
    number, held = offsets(kept).astype(np.int32), np.flatnonzero(kept & (labels >= 0))
    left = conditioned(groups, labels, builder)
    for rows in equal_rows(variables.sizes[held, None]):
        one_hot = np.where(np.eye(variables.sizes[held[rows[0]]]), 0.0, -np.inf)
        left.append(Group(held[rows, None], build.const(one_hot), labels[held[rows]]))
    left = [replace(group, scopes=number[group.scopes]) for group in left]
    partly = [replace(group, scope=number[group.scope]) for group in partly if group.count]
    example_at = number[variables.example_at].astype(np.int64)
    return ScoreFunction(variables.sizes[kept], example_at, left, builder, partly, observed, labels), kept


def _one_source(groups: Sequence[SpecialGroup], builder: build.Builder) -> tuple[ex.Expr, list[SpecialGroup]]:
    """Return all the sources end to end, and the groups with their `learned` fields pointing into that."""
    sources = list(dict.fromkeys(group.source for group in groups if group.source))
    start = dict(zip(sources, offsets(np.array([source.shape[0] for source in sources], int)), strict=False))
    whole = concatenated(sources or [build.const(np.empty(0))], builder)
    return whole, [
        replace(group, source=whole, **{name: getattr(group, name) + start[group.source] for name in group.learned})
        if group.source
        else group
        for group in groups
    ]


def _constant(groups: list[Group], builder: build.Builder) -> ex.Expr:
    terms: list[ex.Expr] = [build.const(0.0)]
    for group in groups:
        counts = np.bincount(group.which)
        used = np.flatnonzero(counts)
        entries = builder.gather(group.tables, [build.const(used)])
        entries = entries if counts.max() == 1 else builder.apply("*", entries, build.const(counts[used].astype(float)))
        terms.append(builder.reduce("sum", entries, [-1]))
    return builder.apply("+", *terms)
