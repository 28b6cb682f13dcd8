"""`exact`: the junction-tree algorithm (Lauritzen and Spiegelhalter 1988), in float64.

Evidence and zeros first remove states. Time is then proportional to the entries of the cliques, which on a forest are
those of the factors, and memory to the entries of the messages.
"""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import TooLarge
from pgmlang.graph.arrays import Array
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.structure import Structure, extended
from pgmlang.inference.exact import cutset, forest, kept_tree
from pgmlang.inference.exact.branches import Branches, core_of
from pgmlang.inference.exact.elimination_order import Plan, Planner
from pgmlang.inference.exact.junction_tree import JunctionTree, collect, decomposed
from pgmlang.inference.options import NoOptions
from pgmlang.inference.query import Assignments, Marginals, Query
from pgmlang.inference.solver import EXPECTATIONS, Task
from pgmlang.kernels.graphs.adjacency import adjacency
from pgmlang.kernels.graphs.arc_consistency import possible_states
from pgmlang.kernels.graphs.tables import Plain, entry_counts, plain_tables
from pgmlang.kernels.junction_tree import restrict, traceback
from pgmlang.kernels.junction_tree.bucket_tree import Pass, build_tree
from pgmlang.kernels.junction_tree.calibrate import NO_TABLES, Calibration
from pgmlang.kernels.junction_tree.leaves import row_totals

MOST_ENTRIES = 2e11  # of all cliques: some ten minutes
_SMALL_CORE = 0.1  # of the variables
_SHARE_OF_PLANNING = 0.4  # of the work that is allowed; if it fails, `auto` needs the rest

# Training runs inference hundreds of times. It is affordable if the cliques hold few entries, or not many more than
# the factors themselves.
_FEW_ENTRIES = 2e7
_GROWTH = 30.0


def prepare(task: Task, frugal: bool = False) -> JunctionTree:
    """If `frugal`, or for a prediction, a costly tree is refused: a query can prune it by its scores, or do without."""
    structure, training = task.structure, task.job == EXPECTATIONS
    special = structure.special_groups(task.any_scores)
    size = entry_counts(structure.skeleton).sum() + structure.state_at[-1] + sum(group.work() for group in special)
    affordable = max(_FEW_ENTRIES * task.share * training, _GROWTH * task.whole * float(size))
    return JunctionTree(task, MOST_ENTRIES if training and not frugal else affordable)


class Pruned:
    """A query's graph as tables, without the states that its evidence and zeros rule out."""

    def __init__(self, query: Query, most: float, summing: bool) -> None:
        self.query, self.most, self.summing = query, most, summing
        sizes, possible = query.graph.variables.sizes, query.possible
        whole = decomposed(query.flat, query.graph.special, not summing, query.budget)[0]
        if whole is not query.flat:
            possible = possible_states(whole)
            if not np.logical_or.reduceat(possible, whole.state_at[:-1]).all():
                query.require_a_state(np.where(possible[: len(query.flat.unary)], 0.0, -np.inf))
                raise query.infeasible()
        # A joint marginal is that of a factor of zeros, which brings its variables into one clique.
        asked = [FactorGroup("", np.array([j], np.int32), np.zeros((1, *sizes[list(j)]))) for j in query.joints]
        self.whole = extended(whole, asked, sizes[:0])
        self.flat, self.kept, constant, self.origin = restrict.restrict(self.whole, possible, len(asked))
        self.constant = constant + query.graph.constant
        self.first_asked = len(self.whole.table_at) - len(asked)
        links = query.links if self.flat is query.flat else adjacency(self.flat)
        has_sinks = summing and (np.diff(links.edge_at) == 1).any()  # without one, nothing can be barren
        self.totals = row_totals(self.flat, int(np.searchsorted(self.origin, self.first_asked)) if has_sinks else 0)
        self.planner = Planner(self.flat, links, self.totals, most, _SHARE_OF_PLANNING * most)

    def afford(self, plans: list[Plan], bytes_per_entry: int) -> None:
        cost = sum(plan.cost for plan in plans)
        if any(plan.order is None for plan in plans) or cost > self.most:
            entries = limits.show_count(math.log2(cost))
            size = (
                f"{entries} entries or more, and its limit is" if cost > self.most else "more entries than its limit of"
            )
            raise TooLarge(
                f"the variables are too densely connected for 'exact': every elimination order that it tried has "
                f"cliques of {size} {self.most:,.0f}"
            )
        needed = bytes_per_entry * max(plan.room for plan in plans) + 8.0 * len(self.flat.tables)
        self.query.budget.require(needed + 150.0 * len(self.flat.sizes), "'exact'", remedy="use an approximate method")

    @cached_property
    def plain(self) -> Plain:
        return plain_tables(self.flat) if self.summing else NO_TABLES

    def collect(self, plan: Plan) -> tuple[Calibration, float]:
        assert plan.order is not None
        tree = build_tree(self.flat, plan.order, plan.barren)
        calibration, log_z = collect(self.flat, tree, self.plain, plan.cost)
        log_z += self.constant + float(self.totals[~plan.live].sum())
        if log_z == -math.inf:
            raise self.query.infeasible()
        return calibration, log_z

    def original_states(self, states: Array) -> Array:
        original: Array = self.kept[self.flat.state_at[:-1] + states] - self.whole.state_at[:-1]
        return original[:, : len(self.query.flat.sizes)]

    def original_joint(self, variables: tuple[int, ...], table: Array) -> Array:
        """A joint marginal over all the states, from one over those that were kept."""
        flat, whole = self.flat, self.whole
        kept = [self.kept[flat.state_at[v] : flat.state_at[v + 1]] - whole.state_at[v] for v in variables]
        joint = np.zeros(whole.sizes[list(variables)])
        joint[np.ix_(*kept)] = table.reshape([len(states) for states in kept])
        return joint


def check(query: Query, most: float = MOST_ENTRIES, summing: bool = True) -> None:
    pruned = Pruned(query, most, summing)
    pruned.afford(pruned.planner.cover() if summing else [pruned.planner.plan(False)], 20 if summing else 8)


def _by_conditioning(query: Query, most: float) -> Marginals | None:
    if (cut := cutset.cut_variables(query.structure))[0] < 0:
        return None
    needed, task = cutset.bytes_needed(query.structure, cut), Task("infer", query.structure, None, query.budget)
    if not (forest.is_worthwhile(query, most / query.flat.sizes[cut[0]]) and query.budget.allows(needed)):
        return None
    solution = cutset.Conditioned(task, cut, most).attempt(query.scores)
    if not (solution and (sums := solution.marginals)) or query.graph.constant == -math.inf:
        return None
    return Marginals(sums.unary, sums.constant + query.graph.constant, [], method="exact")


def _by_forward_backward(query: Query, most: float) -> Marginals | None:
    """Return the marginals of a large forest, or of one with a small core or a cut variable; or else None."""
    if not forest.is_worthwhile(query, most) or len(query.flat.table_at) > 2 * len(query.flat.sizes):
        return None
    if forest.is_forest(query):
        return forest.marginals(forest.without_weights(query))
    core, tables = core_of(query.structure)
    if core.mean() > _SMALL_CORE:
        return _by_conditioning(query, most)
    query = forest.without_weights(query)

    def junction_tree(structure: Structure, _: Array) -> JunctionTree:
        return JunctionTree(Task("infer", structure, None, query.budget), _SMALL_CORE * most)

    with suppress(TooLarge):  # a query can still prune the core by its scores
        solution = Branches(query.structure, core, tables, "infer", junction_tree).solve(query.scores)
        if solution and (sums := solution.marginals) and sums.constant > -math.inf:
            return Marginals(sums.unary, sums.constant, [], method="exact")
    return None


def marginals(query: Query, _: NoOptions, most: float = MOST_ENTRIES) -> Marginals:
    if answer := _by_forward_backward(query, most) or kept_tree.marginals(query, most):
        return answer
    pruned = Pruned(query, most, summing=True)
    plans = pruned.planner.cover()
    pruned.afford(plans, 20)
    flat = pruned.flat
    asked = np.flatnonzero(pruned.origin >= pruned.first_asked).tolist()
    sizes = [math.prod(flat.sizes[flat.scope[flat.scope_at[f] : flat.scope_at[f + 1]]].tolist()) for f in asked]
    marginal = np.zeros(len(flat.unary))
    for plan in plans:
        calibration, log_z = pruned.collect(plan)
        part, tables = calibration.joint_marginals(asked, sizes)
        np.maximum(marginal, part, out=marginal)  # a tree gives zeros for the variables that it leaves out
        del calibration
    probabilities = np.zeros(len(pruned.whole.unary))
    probabilities[pruned.kept] = marginal
    table_of = dict(zip((pruned.origin[asked] - pruned.first_asked).tolist(), tables, strict=True))
    joints = [pruned.original_joint(joint, table_of.get(at, np.ones(1))) for at, joint in enumerate(query.joints)]
    return Marginals(probabilities[: len(query.flat.unary)], log_z, joints, method="exact")


def collected(query: Query, most: float, summing: bool) -> tuple[Pruned, Pass]:
    pruned = Pruned(query, most, summing)
    plan = pruned.planner.plan(False)
    pruned.afford([plan], 8)
    return pruned, pruned.collect(plan)[0].state


def best(query: Query, _: NoOptions, most: float = MOST_ENTRIES) -> Assignments:
    pruned, state = collected(query, most, summing=False)
    return Assignments(pruned.original_states(traceback.assign(state, None)), method="exact")


def samples(query: Query, _: NoOptions, most: float = MOST_ENTRIES) -> Assignments:
    """Draws each variable given those eliminated after it. Barren ones come last, so they cost only their own rows."""
    query.require_room_for_draws()
    pruned, state = collected(query, most, summing=True)
    uniforms = np.random.default_rng(query.seed).random((query.draws, len(pruned.flat.sizes)))
    return Assignments(pruned.original_states(traceback.assign(state, uniforms)), method="exact")
