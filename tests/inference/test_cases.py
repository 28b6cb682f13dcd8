"""Inputs that have broken other libraries, and answers known from books."""

import math
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pgmlang

METHODS = ["auto", "enumerate", "exact", "bp"]
OR_GATE = """
    var a, b, c, d, elsewhere : bool
    prob a = [0.5, 0.5]
    prob b = [0.5, 0.5]
    prob c | a, b = [not (a or b), a or b]
    prob d | c = [[0.9, 0.1], [0.2, 0.8]]
"""


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("job", ["infer", "map"])
def test_impossible_evidence(job, method):
    with pytest.raises(pgmlang.Infeasible, match="evidence is impossible"):
        getattr(pgmlang.compile(OR_GATE), job)(given={"a": False, "b": False, "c": True}, method=method)
    for zero in ("factor cut_off = log(0 * elsewhere)", "factor constant = log(0)"):
        with pytest.raises(pgmlang.Infeasible):
            getattr(pgmlang.compile(OR_GATE + "    " + zero), job)(method=method)


@pytest.mark.parametrize("method", METHODS)
def test_separate_parts_and_a_lone_variable(method):
    beliefs = pgmlang.compile("""
        var a, b, c, d : bool
        var lone : 1..5
        prob a = [0.3, 0.7]
        prob b | a = [[1, 0], [0.5, 0.5]]
        prob c = [0.9, 0.1]
        prob d | c = [[0.2, 0.8], [0, 1]]
    """).infer(method=method)
    assert (beliefs["b"][1], beliefs["d"][1], beliefs.log_z) == pytest.approx((0.35, 0.82, math.log(5)), abs=1e-6)
    assert beliefs["lone"] == pytest.approx([0.2] * 5)


@pytest.mark.parametrize("method", METHODS)
def test_equal_factors_both_count(method):
    model = pgmlang.compile("var x : bool\nfactor f = log([1, 2])[x]\nfactor g = log([1, 2])[x]")
    assert model.infer(method=method)["x"] == pytest.approx([0.2, 0.8])


@pytest.mark.parametrize("method", METHODS)
def test_the_order_of_evidence_does_not_matter(method):
    model = pgmlang.compile("var a, b, c : bool\nfactor f = log([[[1, 2], [3, 4]], [[5, 6], [7, 8]]])[c, a, b]")
    for given in ({"a": True, "b": False}, {"b": False, "a": True}):
        assert model.infer(given=given, method=method)["c"] == pytest.approx([0.3, 0.7], abs=1e-6)


def test_sprinkler():
    beliefs = pgmlang.load("sprinkler").infer()
    assert beliefs.exact
    assert beliefs["wet"][1] == pytest.approx(0.6471, abs=1e-12)


@pytest.mark.parametrize("damping", [0, 0.5])
def test_a_zero_in_the_middle_of_a_chain(damping):
    model = pgmlang.compile("""
        var x[3] : bool
        factor middle = [0, log(0)][x[1]]
        factor link = [[0.3, -1], [0.8, 2]][x[s], x[t]] for s, t in chain(3)
    """)
    beliefs = model.infer(method="bp", damping=damping)
    np.testing.assert_allclose(beliefs["x"], model.infer(method="enumerate")["x"], atol=1e-6)
    assert model.map(method="bp", damping=damping)["x"].tolist() == [True, False, False]


@pytest.mark.parametrize("size", [31, 40, 400])
def test_exact_refuses_a_complete_graph(size):
    model = pgmlang.compile(f"var x[{size}] : bool\nfactor f = 0.001 * x[i] * x[j] for i, j in pairs({size})")
    with pytest.raises(pgmlang.Error, match=r"(?s)'exact'.*(10\^\d+ entries|GB).*'bp'"):
        model.infer(method="exact", memory="4GB")
    beliefs = model.infer(memory="4GB")
    assert (beliefs.method, beliefs.exact, beliefs.converged) == ("bp", False, True)


def test_the_same_seed_under_several_hash_seeds():
    command = [sys.executable, "-m", "pgmlang", "sample", "asia", "-n", "20", "--seed", "3", "--json"]
    outputs = {subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "012"}
    assert len(outputs) == 1


@pytest.mark.parametrize("method", METHODS)
def test_joint_map(method):
    best = pgmlang.compile("var a, b : 0..1\nfactor f = log([[0, 3], [2, 2]])[a, b]").map(method=method)
    assert (best["a"], best["b"], best.score) == (0, 1, pytest.approx(math.log(3)))
    assert best.bound == (best.score if method != "bp" else None)


def test_casino_equals_the_forward_algorithm():
    rolls = np.random.default_rng(0).integers(1, 7, 300)
    step, emit = np.array([[0.95, 0.05], [0.1, 0.9]]), np.array([[1 / 6] * 6, [0.1] * 5 + [0.5]])
    alpha = 0.5 * emit[:, rolls[0] - 1]
    for roll in rolls[1:]:
        alpha = alpha @ step * emit[:, roll - 1]
    beliefs = pgmlang.load("casino").infer({"roll": rolls})
    assert beliefs.log_z == pytest.approx(math.log(alpha.sum()))
    assert beliefs["die"][-1] == pytest.approx(alpha / alpha.sum())


def test_an_observed_input_is_drawn_unless_it_is_given():
    draws = pgmlang.load("casino", {"T": 3}).sample(n=5000, seed=0)
    assert np.mean(draws["roll"][draws["die"] == "loaded"] == 6) == pytest.approx(0.5, abs=0.02)
    model, inputs = pgmlang.load("casino"), {"roll": [6, 6, 6]}
    draws = model.sample(inputs, n=5000, seed=0)
    assert (draws["roll"] == 6).all()
    assert np.mean(draws["die"] == "loaded", axis=0) == pytest.approx(model.infer(inputs)["die"][:, 1], abs=0.02)


def test_a_dense_network_is_sampled_from_its_roots():
    """Its junction tree would have 2^40 entries, but without evidence every variable is barren."""
    model = pgmlang.compile("""
        var x[40, 40] : bool
        prob x[i, j] = [0.5, 0.5] for (i, j) in cells(40, 40) if i == 0 or j == 0
        let odd[i, j] = x[i - 1, j] != x[i, j - 1]
        prob x[i, j] | x[i - 1, j], x[i, j - 1] = [not odd[i, j], odd[i, j]] for i in 1..39 for j in 1..39
    """)
    x = model.sample(n=5, seed=0)["x"]
    assert (x[:, 1:, 1:] == x[:, :-1, 1:] ^ x[:, 1:, :-1]).all()
    assert 0.4 < x.mean() < 0.6


def test_a_grid_equals_the_transfer_matrix():
    n, spins = 11, np.array([[1 if state >> k & 1 else -1 for k in range(11)] for state in range(2**11)])
    row = np.exp(0.1 * spins.sum(axis=1) + 0.4 * (spins[:, 1:] * spins[:, :-1]).sum(axis=1))
    total, between = row, np.exp(0.4 * spins @ spins.T)
    for _ in range(n - 1):
        total = total @ between * row
    assert pgmlang.load("ising", {"N": n}).infer().log_z == pytest.approx(math.log(total.sum()))


def test_bp_says_when_it_stops_early():
    model = pgmlang.load("ising")
    beliefs = model.infer(method="bp", iterations=3)
    assert (beliefs.converged, beliefs.iterations) == (False, 3)
    assert model.infer(method="bp", tol=0, iterations=300).iterations == 300
    assert model.infer(seconds=1e-6).method == "bp"


def test_threads_can_share_a_model():
    model = pgmlang.load("ising", {"N": 120})
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: model.infer(method="bp").log_z, range(8)))) == 1


def _log_z_by_bp(side):
    return pgmlang.load("ising", {"N": side}).infer(method="bp").log_z


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_run_threaded_kernels():
    expected = _log_z_by_bp(120)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_log_z_by_bp, (120,)).get(120) == expected


@pytest.mark.parametrize(("scale", "zeros"), [(1, 0), (1, 0.05), (400, 0), (400, 0.05)])
def test_cliques_larger_than_a_block_equal_enumeration(scale, zeros):
    random = np.random.default_rng(scale)
    tables = np.where(random.random((12, 12, 3, 3)) < zeros, -np.inf, random.normal(0, scale, (12, 12, 3, 3)))
    inputs = {"tables": tables, "linked": random.random((12, 12)) < 0.8}
    model = pgmlang.compile("""
        input tables[N, N, 3, 3] : real
        input linked[N, N] : bool
        var x[N] : 0..2
        factor f = tables[i, j, x[i], x[j]] for i, j in pairs(N) if linked[i, j]
    """)
    joint = ("x[7]", "x[0]", "x[4]")
    beliefs, truth = (model.infer(inputs, joint=[joint], method=method) for method in ("exact", "enumerate"))
    assert beliefs.log_z == pytest.approx(truth.log_z, abs=1e-9)
    np.testing.assert_allclose(beliefs["x"], truth["x"], atol=1e-10)
    np.testing.assert_allclose(beliefs[joint], truth[joint], atol=1e-10)
    assert model.map(inputs, method="exact").score == pytest.approx(model.map(inputs, method="enumerate").score)
