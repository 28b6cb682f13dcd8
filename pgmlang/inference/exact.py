"""`exact`: the junction-tree algorithm (Lauritzen and Spiegelhalter 1988), in float64.

Evidence and zeros first remove states. Time is then proportional to the entries of the cliques, which on a forest are
those of the factors, and memory to the entries of the messages.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from pgmlang import limits
from pgmlang.backends.cpu import calibrate, simplify, traceback
from pgmlang.backends.cpu.adjacency import adjacency
from pgmlang.backends.cpu.buckets import build_tree
from pgmlang.backends.cpu.peel import row_totals
from pgmlang.backends.cpu.tables import Plain, plain_tables
from pgmlang.errors import TooLarge
from pgmlang.inference.options import NoOptions
from pgmlang.inference.planning import Plan, Planner
from pgmlang.inference.query import Assignments, Marginals, Query
from pgmlang.ir.arrays import Array
from pgmlang.ir.flat import flatten
from pgmlang.ir.graph import FactorGroup

MOST_ENTRIES = 2e11  # of all cliques: some ten minutes
_SHARE_OF_PLANNING = 0.4  # of the work that is allowed; if it fails, `auto` needs the rest


class Solver:
    """A query's graph, simplified."""

    def __init__(self, query: Query, most: float, summing: bool) -> None:
        self.query, self.most, self.summing = query, most, summing
        sizes = query.graph.variables.sizes
        # A joint marginal is that of a factor of zeros, which brings its variables into one clique.
        asked = [FactorGroup("", np.array([j], np.int32), np.zeros((1, *sizes[list(j)]))) for j in query.joints]
        self.whole = flatten(query.graph, query.evidence, asked) if asked else query.flat
        self.flat, self.kept, constant, self.origin = simplify.restrict(self.whole, query.possible, len(asked))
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
        return plain_tables(self.flat) if self.summing else Plain(*np.empty((3, 0)))

    def collect(self, plan: Plan) -> tuple[calibrate.Pass, float]:
        assert plan.order is not None
        tree = build_tree(self.flat, plan.order, plan.barren)
        modes = (calibrate.PRODUCTS, calibrate.LOG_SUMS) if self.summing else (calibrate.MAXIMA,)
        state, log_z = next(filter(None, (calibrate.collect(self.flat, tree, m, self.plain, plan.cost) for m in modes)))
        log_z += self.constant + float(self.totals[~plan.live].sum())
        if log_z == -math.inf:
            raise self.query.infeasible()
        return state, log_z

    def original_states(self, states: Array) -> Array:
        original: Array = self.kept[self.flat.state_at[:-1] + states] - self.whole.state_at[:-1]
        return original

    def original_joint(self, variables: tuple[int, ...], table: Array) -> Array:
        """A joint marginal over all the states, from one over those that were kept."""
        flat, whole = self.flat, self.whole
        kept = [self.kept[flat.state_at[v] : flat.state_at[v + 1]] - whole.state_at[v] for v in variables]
        joint = np.zeros(whole.sizes[list(variables)])
        joint[np.ix_(*kept)] = table.reshape([len(states) for states in kept])
        return joint


def check(query: Query) -> None:
    solver = Solver(query, MOST_ENTRIES, summing=True)
    solver.afford(solver.planner.cover(), 16)


def marginals(query: Query, _: NoOptions, most: float = MOST_ENTRIES) -> Marginals:
    solver = Solver(query, most, summing=True)
    plans = solver.planner.cover()
    solver.afford(plans, 16)
    flat = solver.flat
    asked = np.flatnonzero(solver.origin >= solver.first_asked).tolist()
    sizes = [math.prod(flat.sizes[flat.scope[flat.scope_at[f] : flat.scope_at[f + 1]]].tolist()) for f in asked]
    found = np.zeros(len(flat.unary))
    for plan in plans:
        state, log_z = solver.collect(plan)
        part, tables = calibrate.distribute(state, asked, sizes, plan.cost)
        np.maximum(found, part, out=found)  # a tree gives zeros for the variables that it leaves out
        del state
    found /= np.repeat(np.add.reduceat(found, flat.state_at[:-1]), flat.sizes) if len(found) else 1.0
    probabilities = np.zeros(len(solver.whole.unary))
    probabilities[solver.kept] = found
    table_of = dict(zip((solver.origin[asked] - solver.first_asked).tolist(), tables, strict=True))
    joints = [solver.original_joint(joint, table_of.get(at, np.ones(1))) for at, joint in enumerate(query.joints)]
    return Marginals(probabilities, log_z, joints, method="exact")


def collected(query: Query, most: float, summing: bool) -> tuple[Solver, calibrate.Pass]:
    solver = Solver(query, most, summing)
    plan = solver.planner.plan(False)
    solver.afford([plan], 8)
    return solver, solver.collect(plan)[0]


def best(query: Query, _: NoOptions, most: float = MOST_ENTRIES) -> Assignments:
    solver, state = collected(query, most, summing=False)
    return Assignments(solver.original_states(traceback.assign(state, None)), method="exact")


def samples(query: Query, _: NoOptions, most: float = MOST_ENTRIES) -> Assignments:
    """Draws each variable given those eliminated after it. Barren ones come last, so they cost only their own rows."""
    query.require_room_for_draws()
    solver, state = collected(query, most, summing=True)
    uniforms = np.random.default_rng(query.seed).random((query.draws, len(query.graph.variables)))
    return Assignments(solver.original_states(traceback.assign(state, uniforms)), method="exact")
