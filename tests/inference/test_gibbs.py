"""`gibbs` against enumeration, on models that trap single-site moves, and on models that no chain can cross."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from scipy.special import logsumexp
from scipy.stats import chisquare

import pgmlang
from pgmlang.inference.mcmc.diagnostics import Batches
from pgmlang.kernels.runtime import jit
from tests.inference.test_against_enumeration import cases
from tests.inference.test_local_search import ENERGY, glass
from tests.truth import Graph, marginal

TRAPS = {
    "equalities": "var x[40] : 0..2\nfactor f = 0.02 * x[i] for i in 40\nrequire x[i] == x[j] for i, j in chain(40)",
    "wide equality": "var x[2] : 0..39\nfactor f = 0.1 * x[0]\nrequire x[0] == x[1]",
    "exactly one": "var x[7] : bool\nfactor f = 0.3 * i * x[i] for i in 7\nrequire sum(x) == 1",
    "parity": """
        var x[12] : bool
        factor f = 0.1 * (i - 4) * x[i] for i in 12
        require (x[i] + x[i + 1] + x[i + 3] + x[i + 4]) % 2 == 0 for i in 8
    """,
    "soft pairs around a block": """
        var x[8] : bool
        factor pair = 0.1 * (i - j) * x[i] * (1 - x[j]) + 0.2 * x[j] for i in 8 for j in 8 if i < j
        factor three = 0.7 * (x[3] and x[4] and x[5])
        require x[0] == x[1] and x[1] != x[2]
    """,
    "near equalities": "var x[20] : bool\nfactor f = x[0]\nfactor g = 25 * (x[i] == x[j]) for i, j in chain(20)",
}


def worst_error(beliefs, truth):
    return max(np.abs(beliefs[name] - truth[name]).max() for name in truth)


@settings(max_examples=40)
@given(cases())
def test_marginals_and_joints_on_random_graphs(case):
    graph, evidence, scores, joint = case
    names, options = tuple(f"v{v}" for v in joint), {"method": "gibbs", "iterations": 4000, "seed": 0}
    if scores.max() == -np.inf:
        with pytest.raises(pgmlang.Infeasible):
            graph.model().infer(given=evidence, **options)
        return
    beliefs = graph.model().infer(given=evidence, joint=[names], **options)
    assert beliefs.converged and not beliefs.exact and beliefs.log_z is None
    tolerance = 2.5 / np.sqrt(beliefs.ess)  # five standard errors
    for v in range(len(graph.sizes)):
        np.testing.assert_allclose(beliefs[f"v{v}"], marginal(scores, [v]), atol=tolerance)
    np.testing.assert_allclose(beliefs[names], marginal(scores, joint), atol=tolerance)


def dense(sizes, scopes, zeros):
    random = np.random.default_rng(len(scopes))
    tables = [random.normal(0, 0.6, [sizes[v] for v in scope]) for scope in scopes]
    for table in tables[:zeros]:
        table.flat[1] = -np.inf
    return Graph(sizes, list(zip(scopes, tables, strict=True)))


LOOPS = [[0, 1], [2, 1], [2, 3], [3, 0], [4, 0], [2, 4], [1, 3], [4]]


@pytest.mark.parametrize(
    ("graph", "block"),
    [
        (dense([2] * 5, LOOPS, 0), 256),
        (dense([2, 3, 2, 2, 2], [*LOOPS, [4, 1, 0]], 0), 256),
        (dense([2, 3, 2, 2, 2], [*LOOPS, [4, 1, 0]], 6), 256),
        (dense([2, 3, 2, 2, 2], [*LOOPS, [4, 1, 0]], 6), 8),
    ],
    ids=["spins", "tables", "one block", "layers"],
)
def test_draws_follow_the_joint_distribution(graph, block):
    scores, count = graph.scores(), 30_001
    draws = graph.model().sample(n=count, method="gibbs", seed=0, block=block)
    counts, possible = np.zeros(scores.shape), scores > -np.inf
    np.add.at(counts, tuple(draws.values()), 1)
    assert draws.converged and not counts[~possible].any()
    assert chisquare(counts[possible], count * np.exp(scores - logsumexp(scores))[possible]).pvalue > 1e-3


@pytest.mark.parametrize("name", TRAPS)
def test_blocks_cross_what_traps_single_moves(name):
    model = pgmlang.compile(TRAPS[name])
    beliefs = model.infer(method="gibbs", seed=0)
    assert beliefs.converged and worst_error(beliefs, model.infer(method="exact")) < 0.03
    for seed in range(3):
        assert not model.infer(method="gibbs", seed=seed, block=1, iterations=400).converged


def test_one_frozen_chain_has_not_converged():
    assert not pgmlang.compile(TRAPS["exactly one"]).infer(method="gibbs", chains=1, block=1, iterations=500).converged


def test_deterministic_children():
    model, given = pgmlang.load("asia"), {"xray": "yes"}
    beliefs = model.infer(given=given, method="gibbs", seed=0, iterations=10_000)
    assert beliefs.converged and worst_error(beliefs, model.infer(given=given)) < 0.015


def test_a_pedigree(data):
    model = pgmlang.load(data / "uai" / "bayes" / "pedigree1.uai")
    given = model.read_evidence(data / "uai" / "bayes" / "pedigree1.uai.evid")[0]
    beliefs = model.infer(given=given, method="gibbs", seed=0, iterations=400)
    assert np.abs(beliefs["x"] - model.infer(given=given)["x"]).mean() < 0.01


@pytest.mark.parametrize("seed", range(5))
def test_r_hat_flags_two_modes(seed):
    cold = pgmlang.load("ising", {"N": 12, "J": 1.0, "h": 0.0}).infer(method="gibbs", seed=seed, iterations=500)
    assert not cold.converged and cold.r_hat > 2 and cold.ess < 20


def test_the_effective_sample_size_of_a_known_chain():
    """A chain that flips with probability q has (1 − q)/q draws for each independent one."""
    random, sizes = np.random.default_rng(0), []
    for _ in range(20):
        states, batches = np.cumsum(random.random((4, 8000)) < 0.1, axis=1) % 2, Batches(8, 4, 1)
        for part in np.split(states, 8, axis=1):
            batches.add(part.sum(axis=1, keepdims=True), 1000)
        sizes.append(batches.ess())
        assert batches.r_hat() < 1.01
    assert np.mean(sizes) == pytest.approx(32_000 / 9, rel=0.25)


@pytest.mark.parametrize("chains", [1, 3])
@pytest.mark.parametrize("block", [1, 8])
def test_the_result_depends_on_the_seed_alone(block, chains, monkeypatch):
    model, options = glass(70), {"method": "gibbs", "iterations": 8, "block": block, "chains": chains}
    answers = []
    for threads in "14":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        answers.append((model.infer(seed=1, **options)["s"], model.sample(n=4, seed=1, thin=1, **options)["s"]))
    np.testing.assert_equal(*answers)
    assert (model.sample(n=4, seed=2, thin=1, **options)["s"] != answers[0][1]).any()


@pytest.mark.parametrize("model", ["asia", "ising"])
def test_plain_python_draws_the_same(model, monkeypatch):
    answers = []
    for interpreted in (False, True):
        monkeypatch.setattr(jit.Kernel, "interpreted", lambda self, steps, answer=interpreted: answer)
        answers.append(pgmlang.load(model).sample(n=8, method="gibbs", seed=0, iterations=8, thin=1).to_dict())
    assert answers[0]["samples"] == answers[1]["samples"]


def test_memory_does_not_grow_with_the_draws():
    model = pgmlang.load("ising", {"N": 30})
    model.infer(method="gibbs", iterations=100)
    tracemalloc.start()
    model.infer(method="gibbs", iterations=4000, joint=[("s[0,0]", "s[9,9]")])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6  # the draws would take 14 MB at a byte each


def test_energies():
    model, joint = pgmlang.compile(ENERGY.replace("-sum", "0.4 * sum")), ("y[2]", "k")
    truth = model.infer(given={"y[5]": False}, joint=[joint], method="enumerate")
    beliefs = model.infer(given={"y[5]": False}, joint=[joint], method="gibbs", seed=0, chains=200, iterations=240)
    assert beliefs.converged and worst_error(beliefs, truth) < 0.02
    np.testing.assert_allclose(beliefs[joint], truth[joint], atol=0.02)
    draws = model.sample(n=5, method="gibbs", seed=0, iterations=8)["y"]
    assert draws.shape == (5, 6) and (draws[:, 0] == draws[:, 1]).all()


def test_seconds_end_a_run():
    model = pgmlang.load("ising")
    assert model.infer(method="gibbs", seconds=0.05, iterations=10**30).iterations < 10**7
    assert len(model.sample(n=9, method="gibbs", seconds=0.01, thin=10**9)["s"]) == 9


@pytest.mark.parametrize("text", ["var x[0] : bool", "var x : 0..0", "var x[3] : 0..2"])
def test_models_with_nothing_to_search(text):
    model = pgmlang.compile(text)
    np.testing.assert_allclose(model.infer(method="gibbs")["x"], model.infer()["x"])
    assert len(model.sample(n=3, method="gibbs", iterations=1)["x"]) == 3
    assert model.map(method="icm").score == model.map(method="anneal").score == 0


def test_the_command_line_reports_the_diagnostics(cli):
    status, out, _ = cli("infer", "ising", "--method", "gibbs", "--seed", 0, "--json")
    answer = json.loads(out)
    assert status == 0 and answer["log_z"] is None and answer["r_hat"] < 1.05 and answer["ess"] > 400
    _, out, err = cli("sample", "ising", "--set", "J=2", "--method", "gibbs", "-O", "iterations=100", "--seed", 0)
    assert "NOT converged" in out and "R-hat" in out and "stuck" in err
    assert "use fewer chains" in cli("infer", "ising", "--method", "gibbs", "-O", "chains=1e12")[2]
