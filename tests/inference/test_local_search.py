"""`icm` and `anneal`, against enumeration."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings

import pgmlang
from pgmlang.inference.map import anneal, icm
from pgmlang.inference.query import Query
from pgmlang.io import files
from pgmlang.io.models import uai_results
from pgmlang.kernels.mcmc import annealing
from tests.inference.test_against_enumeration import cases, check_best

ENERGY = """
    const A = [[1, -2, 0.5, 1, -1, 2], [-1, 1, 2, -2, 0.5, 1]]
    var y[6] : bool
    var k : 0..2
    factor own = (i - 2.5) * y[i] * (k - 0.8) for i in 6
    energy whole = -sum(abs(A @ y - 1))
    require y[0] == y[1]
"""


def glass(side):
    random = np.random.default_rng(side)
    return pgmlang.compile(
        f"""
        const J[{side}, {side}, 3] = 0
        var s[{side}, {side}] : {{-1, 1}}
        factor down = J[i, j, 0] * s[i, j] * s[i + 1, j] for (i, j) in cells({side} - 1, {side})
        factor across = J[i, j, 1] * s[i, j] * s[i, j + 1] for (i, j) in cells({side}, {side} - 1)
        factor field = 0.2 * J[i, j, 2] * s[i, j] for (i, j) in cells({side}, {side})
        """,
        {"J": random.normal(size=(side, side, 3))},
    )


@settings(max_examples=80)
@given(cases())
def test_icm_ends_where_no_single_change_helps(case):
    graph, evidence, scores, _ = case
    if scores.max() == -np.inf:
        with pytest.raises(pgmlang.Infeasible):
            graph.model().map(given=evidence, method="icm")
        return
    best = graph.model().map(given=evidence, method="icm")
    states = tuple(best.values())
    assert best.converged and not best.exact
    assert -np.inf < scores[states] == pytest.approx(best.score)
    for v in range(len(states)):
        assert scores[(*states[:v], slice(None), *states[v + 1 :])].max() <= best.score + 1e-6


@settings(max_examples=60)
@given(cases())
def test_anneal_finds_the_best_of_small_models(case):
    check_best(case, method="anneal", restarts=40)


def test_anneal_finds_a_ground_state_that_icm_misses():
    model = glass(12)
    truth = model.map(method="exact").score
    assert model.map(method="icm").score < model.map(method="icm", restarts=30).score < truth - 1e-6
    assert model.map(method="anneal", iterations=200, restarts=60).score == pytest.approx(truth)


@pytest.mark.parametrize("method", ["icm", "anneal"])
def test_the_answer_depends_on_the_seed_alone(method, monkeypatch):
    model, options = glass(40), {"method": method, "restarts": 5, "iterations": 20}
    answers = []
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        answers.append(model.map(**options)["s"])
    np.testing.assert_array_equal(*answers)
    assert (model.map(seed=5, **options)["s"] != answers[0]).any()


def test_limits_are_reported():
    model = glass(40)
    assert not model.map(method="icm", iterations=1).converged
    assert model.map(method="anneal", seconds=0.05, iterations=10**9).iterations < 10**6


def test_a_start_is_never_made_worse():
    model = glass(12)
    query, truth = Query(model.ground()), model.map(method="exact")
    start = (truth["s"].ravel() + 1) // 2
    assert query.score(anneal.best(query, anneal.AnnealOptions(), start, 1e-4).states[0]) == pytest.approx(truth.score)
    spoiled = start.copy()
    spoiled[50] ^= 1
    assert query.score(icm.best(query, icm.IcmOptions(), spoiled).states[0]) > query.score(spoiled)


def test_fusion_takes_the_best_mixture_of_separate_parts():
    query, random = Query(glass(4).ground()), np.random.default_rng(0)
    land, parts = annealing.landscape(query.flat, query.links), [[0, 1], [3, 7], [12, 13], [10]]
    for _ in range(20):
        ours = random.integers(2, size=16)
        flips = [np.isin(range(16), [*itertools.compress(itertools.chain(*parts), np.repeat(on, [2, 2, 2, 1]))])
                 for on in itertools.product([0, 1], repeat=4)]  # fmt: skip
        expected = max(query.score(ours ^ flip) for flip in flips)
        annealing.fuse(land, ours, ours ^ flips[-1])
        assert query.score(ours) == pytest.approx(expected)


def test_constraints_that_no_single_move_can_meet():
    model = pgmlang.compile(
        "var q[12] : 0..11\nrequire q[i] != q[j] and abs(q[i] - q[j]) != j - i for i, j in pairs(12)"
    )
    for method in ("icm", "anneal"):
        assert model.map(method=method, iterations=30, restarts=0).score == 0
    with pytest.raises(pgmlang.Infeasible):
        pgmlang.compile("var x[4] : 0..2\nrequire x[i] != x[j] for i, j in pairs(4)").map(method="anneal")


@pytest.mark.parametrize("given", [None, {"y[3]": True}])
@pytest.mark.parametrize(("method", "options"), [("icm", {"restarts": 20}), ("anneal", {"iterations": 20})])
def test_energies(method, options, given):
    model = pgmlang.compile(ENERGY)
    truth = model.map(given=given, method="enumerate")
    assert model.map(given=given, method=method, **options).score == pytest.approx(truth.score)


@pytest.mark.parametrize("name", ["Grids_26", "wcsp_15", "ImageAlignment_12"])
def test_anneal_matches_published_solutions(data, name):
    folder = data / "uai" / "map"
    model = pgmlang.load(next(path for end in ("", ".gz") if (path := folder / f"{name}.uai{end}").exists()))
    stored = uai_results.read_assignment(files.read_text(folder / f"{name}.uai.MAP"), model.ground().variables.sizes)
    assert model.map(method="anneal").score >= model.score({"x": stored}) - 1e-6
