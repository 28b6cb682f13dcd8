"""What `auto` and the search for a possible assignment do with their time and memory. No test reads the clock."""

import itertools
import time

import numpy as np
import pytest

import pgmlang
from pgmlang.base.errors import NotFound, TooLarge
from pgmlang.base.limits import Budget
from pgmlang.inference import auto, registry
from pgmlang.inference.exact import elimination_order
from pgmlang.inference.exact import engine as exact
from pgmlang.inference.mcmc import state_space
from pgmlang.inference.query import Query
from pgmlang.kernels.bp.general import GeneralMessages
from pgmlang.kernels.graphs import arc_consistency
from pgmlang.kernels.runtime import jit


def grid(side, states, more=""):
    source = f"""const u = 0
var x[{side}, {side}] : 0..{states - 1}
factor f = u[q] * (x[p] == x[q]) for p, q in grid({side}, {side})
{more}"""
    return pgmlang.compile(source, {"u": np.random.default_rng(0).normal(size=(side, side))})


def calls(monkeypatch, module, name):
    """The arguments of each call from now on."""
    seen, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: seen.append(arguments) or function(*arguments))
    return seen


def best_within(model, memory):
    """With `memory` bytes beside the graph."""
    probe = Query(model.ground())
    assert probe.links
    query = Query(probe.graph, budget=Budget(probe.budget.held + memory))
    found = registry.run("map", "auto", query, registry.parse_options("map", "auto", {}))[0]
    assert -np.inf < query.score(found.states[0]) <= found.bound
    return found


def test_an_answer_is_kept_when_local_search_does_not_fit_in_memory():
    assert best_within(grid(8, 64), 250e3).method == "trws"


def test_an_answer_is_kept_when_the_tables_of_counts_do_not_fit_in_memory():
    counts = "factor g = -(sum(x[i]) - i) ** 2 for i in 12"
    assert best_within(grid(12, 2, counts), 200e3).method == "bp"


def test_one_wide_count_needs_no_search(monkeypatch):
    searches = calls(monkeypatch, arc_consistency, "search")
    assert grid(32, 2, "require sum(x) == 300").map(seconds=0.01)["x"].sum() == 300
    assert not searches


def test_without_seconds_a_slow_machine_gives_the_same_answer(monkeypatch):
    model = grid(8, 2, "require sum(x) == 20\nfactor g = u[i, i] * x[i, i] for i in 8")
    monkeypatch.setattr(exact, "MOST_ENTRIES", 10)
    sweeps = calls(monkeypatch, registry.bp.SpecialMessages, "sweep")
    first, count = model.map(), len(sweeps)
    monkeypatch.setattr(time, "perf_counter", itertools.count(step=100.0).__next__)
    assert (model.map().score, len(sweeps)) == (first.score, 2 * count)


@pytest.mark.parametrize("method", ["trws", "icm", "anneal", "gibbs"])
def test_the_search_for_a_possible_assignment_keeps_to_seconds(monkeypatch, method):
    pigeons = pgmlang.compile("var x[14] : 1..13\nrequire x[i] != x[j] for i, j in pairs(14)")
    searches = calls(monkeypatch, arc_consistency, "search")
    with pytest.raises(NotFound):
        (pigeons.infer if method == "gibbs" else pigeons.map)(method=method, seconds=0.01)
    assert sum(steps for *_, steps in searches) < 2e7


def test_the_search_for_an_order_keeps_to_seconds_and_does_not_fail_twice(monkeypatch):
    monkeypatch.setattr(elimination_order, "_failed", {})
    tries, graph = calls(monkeypatch, elimination_order, "eliminate"), grid(12, 4).ground()
    for expected in (range(4, 30), [0]):
        tries.clear()
        with pytest.raises(TooLarge):
            exact.collected(Query(graph), 1e6, summing=False)
        assert len(tries) in expected
    small = grid(3, 4)
    assert small.map(method="exact").score == pytest.approx(small.map(method="enumerate").score)


def test_the_search_for_an_order_is_shorter_if_there_is_less_time(monkeypatch):
    graph, eliminate, steps = grid(40, 2).ground(), elimination_order.eliminate, []

    def counted(*arguments):
        steps.append((found := eliminate(*arguments)).steps)
        return found

    monkeypatch.setattr(elimination_order, "_failed", {})
    monkeypatch.setattr(elimination_order, "eliminate", counted)
    with pytest.raises(TooLarge):
        exact.collected(Query(graph), 2e6, summing=False)
    assert 0 < sum(steps) < 2e6


def test_bp_stops_within_a_sweep_of_its_deadline(monkeypatch):
    now, sweep = [0.0], GeneralMessages.sweep

    def slow(self, first, count, *rest):
        now[0] += count
        return sweep(self, first, count, *rest)

    monkeypatch.setattr(GeneralMessages, "sweep", slow)
    monkeypatch.setattr(jit, "clock", lambda: now[0])
    assert grid(4, 2).infer(method="bp", seconds=20.5, tol=0).iterations == 21


def test_the_chains_of_gibbs_share_the_time_to_find_their_starts(monkeypatch):
    now, repaired = [0.0], state_space.repaired

    def slow(query, states, beliefs, method, seconds):
        now[0] += min(seconds, 4.0)
        if seconds < 4.0:
            raise NotFound("no time")
        return repaired(query, states, beliefs, method, seconds)

    monkeypatch.setattr(state_space, "repaired", slow)
    monkeypatch.setattr(state_space, "clock", lambda: now[0])
    graph = pgmlang.compile("var x[3] : 0..2\nrequire x[i] != x[j] for i, j in pairs(3)").ground()
    starts = state_space.Reduced(Query(graph), 10.0).dispersed(4, "gibbs", np.random.default_rng(0))
    assert now[0] == 10 and (np.sort(starts) == [0, 1, 2]).all()


@pytest.mark.parametrize("job", ["infer", "map"])
def test_gradient_steps_end_at_the_deadline(monkeypatch, job):
    solve = getattr(pgmlang.compile("var y[30] : bool\nenergy e = (sum(y) - 7.3) ** 2 + exp(y[0] * y[1])"), job)
    assert solve().iterations > 10
    monkeypatch.setattr(time, "perf_counter", itertools.count(step=1.0).__next__)
    hurried = solve(seconds=5)
    assert hurried.method == "gradient" and hurried.iterations <= 5 and not hurried.converged


POTTS = """input u[H, W, K] : real
var y[H, W] : 0..K - 1
factor alone = u[p, y[p]] for p in cells(H, W)
factor pair = {} * (y[p] == y[q]) for p, q in grid(H, W)
"""


@pytest.mark.parametrize("more", ["", "require y[0, 0] + y[3, 3] + y[1, 7] != 1", "factor f = -abs(sum(y[0, :9]) - 9)"])
@pytest.mark.parametrize(("weight", "states"), [(4, 2), (4, 3), (80, 3)])
def test_strong_couplings_do_not_split_a_grid_into_patches(weight, states, more, monkeypatch):
    model = pgmlang.compile(POTTS.format(weight) + more)
    inputs = {"u": np.random.default_rng(1).normal(size=(5, 200, states)) + 0.1 * np.arange(states)}
    truth, patches = model.infer(inputs, method="exact"), model.infer(inputs, method="bp", iterations=2000)
    monkeypatch.setattr(auto, "_DEFAULT_SECONDS", 1e-6)  # so that `exact` is out of reach
    answer = model.infer(inputs)
    assert answer.method == "bp" and answer.converged and answer.log_z == pytest.approx(truth.log_z, abs=1.5)
    assert np.abs(answer["y"] - truth["y"]).mean() < 0.03 and patches.log_z < truth.log_z - 20


def test_a_strong_model_with_symmetry_keeps_it():
    answer = pgmlang.compile(POTTS.format(5)).infer({"u": np.zeros((40, 40, 3))})
    assert answer.converged and answer["y"] == pytest.approx(1 / 3, abs=1e-6)


@pytest.mark.parametrize("line", ["factor few = -abs({} - 2)", "require {} == 3"])
def test_a_small_count_does_not_cost_a_large_grid_its_cuts(line):
    inputs = {"u": np.random.default_rng(0).normal(size=(40, 40, 5))}
    plain = pgmlang.compile(POTTS.format(3)).map(inputs, method="graphcut").score
    counted = pgmlang.compile(POTTS.format(3) + line.format("sum(y[0, j] == 1 for j in 12)"))
    assert counted.map(inputs).score > plain - 50 > counted.map(inputs, method="bp").score
