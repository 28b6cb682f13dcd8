"""One list of cases for every engine in the registry. Each is held to what it claims about its answer."""

import re
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import chisquare

import pgmlang
from pgmlang.base.errors import Unsuited
from pgmlang.inference import auto, registry
from tests.truth import Graph, marginal

NO = -np.inf
RING = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 0), (0, 3)]


def graphs():
    random = np.random.default_rng(5)

    def noise(*shape):
        return random.normal(0, 0.7, shape)

    def unaries(sizes):
        return [([v], noise(size)) for v, size in enumerate(sizes)]

    def pairs(sizes, table):
        return Graph(sizes, unaries(sizes) + [(list(e), table(sizes[e[0]], sizes[e[1]])) for e in RING])

    distance = np.abs(np.subtract.outer(range(3), range(3)))
    parity = np.where(np.indices([2] * 3).sum(axis=0) % 2, NO, 0.0)
    return {
        "attractive": pairs([2] * 6, lambda a, b: random.random() * np.eye(2)),
        "frustrated": pairs([2] * 6, lambda a, b: -0.8 * np.eye(2)),
        "potts": pairs([3] * 6, lambda a, b: 0.6 * np.eye(3)),
        "not a metric": pairs([3] * 6, lambda a, b: -0.3 * distance**2),
        "mixed sizes": pairs([2, 3, 1, 4, 2, 3], noise),
        "colouring": pairs([3] * 6, lambda a, b: np.where(np.eye(3), NO, 0.0)),
        "triples": Graph([2, 3, 2, 2], [([0, 1, 2], noise(2, 3, 2)), ([3, 2, 1], noise(2, 2, 3))]),
        "parities": Graph([2] * 5, [*unaries([2] * 5), ([0, 1, 2], parity), ([2, 3, 4], parity)]),
        "a tree and a lone variable": Graph([2, 3, 2, 4], [([0, 1], noise(2, 3)), ([2, 1], noise(2, 3))]),
        "no factors": Graph([2, 3], []),
    }


GRAPHS = graphs()


@cache
def case(name, observed):
    graph = GRAPHS[name]
    hard, soft = ({0: 1}, {1: [0.2, 0.9, 0.5][: graph.sizes[1]]}) if observed else ({}, {})
    given = {f"v{v}": state for v, state in hard.items()} | {f"v{v}": dict(enumerate(w)) for v, w in soft.items()}
    return graph.model(), given, graph.scores(hard, soft)


def methods(job):
    return pytest.mark.parametrize("method", [name for name, engine in registry.ENGINES.items() if job in engine.jobs])


def answers(job, method, **options):
    """For each case that the engine takes. If it refuses one, the engines that it names must take it."""
    refused = 0
    for name in GRAPHS:
        for observed in (False, True):
            model, given, scores = case(name, observed)
            try:
                yield name, getattr(model, job)(given=given, method=method, seed=0, **options), scores
            except Unsuited as refusal:
                refused += 1
                others = re.findall(r"'(\w+)'", refusal.hint.partition("use the method")[2])
                assert "exact" in others
                for other in others:
                    getattr(model, job)(given=given, method=other)
    assert refused <= len(GRAPHS)


@methods("infer")
def test_marginals(method):
    for name, beliefs, scores in answers("infer", method):
        error = max(np.abs(beliefs[f"v{v}"] - marginal(scores, [v])).max() for v in range(scores.ndim))
        assert all(own.sum() == pytest.approx(1) for own in beliefs.values()), name
        assert beliefs.exact == (method in ("auto", "exact", "enumerate"))
        if beliefs.exact or (method in ("bp", "trw") and name in ("a tree and a lone variable", "no factors")):
            assert (error, beliefs.log_z) == pytest.approx((0, logsumexp(scores)), abs=1e-6), name
        if method == "trw":
            assert beliefs.log_z >= logsumexp(scores) - 1e-6, name
        if method == "meanfield":
            assert beliefs.log_z <= logsumexp(scores) + 1e-9, name
        if method == "gibbs":
            assert beliefs.converged, name
            assert error < 2.5 / beliefs.ess**0.5, name  # five standard errors


@methods("map")
def test_best_assignments(method):
    for name, best, scores in answers("map", method):
        assert NO < best.score == pytest.approx(scores[tuple(best.values())]), name
        assert best.bound is None or best.bound >= scores.max() - 1e-9, name
        if best.exact or method == "anneal":
            assert best.score == pytest.approx(scores.max()), name
        if method in ("auto", "exact", "enumerate") or (method, name) == ("graphcut", "attractive"):
            assert best.exact, name


@methods("sample")
def test_draws(method):
    for name, draws, scores in answers("sample", method, n=4000):
        assert (scores[tuple(draws.values())] > NO).all(), name
        seen = np.bincount(draws["v0"] * scores.shape[1] + draws["v1"], minlength=scores.shape[0] * scores.shape[1])
        expected = 4000 * marginal(scores, [0, 1]).ravel()
        assert chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-4, name


@pytest.fixture
def never_exact(monkeypatch):
    def refuse(*_):
        raise pgmlang.base.errors.TooLarge("")

    for job in ("best", "marginals", "samples"):
        monkeypatch.setattr(auto.exact, job, refuse)


def test_auto_without_exact_finds_the_best_and_a_bound(never_exact):
    for name, best, scores in answers("map", "auto"):
        assert best.method != "exact"
        assert best.score == pytest.approx(scores.max()), name
        assert best.exact == (best.bound < scores.max() + 1e-9), name


def test_auto_falls_back_when_bp_does_not_converge(never_exact):
    random = np.random.default_rng(1)
    model = pgmlang.compile(
        "const J = 0\nconst h = 0\nvar s[18] : {-1, 1}\n"
        "factor f = J[i, j] * s[i] * s[j] for i, j in pairs(18)\nfactor g = h @ s",
        {"J": random.normal(0, 0.6, (18, 18)), "h": random.normal(0, 0.2, 18)},
    )
    first, found, truth = (model.infer(method=method) for method in ("bp", "auto", "enumerate"))
    assert not first.converged
    assert found.converged
    assert found.log_z == pytest.approx(truth.log_z, rel=0.8)
    assert np.abs(found["s"] - truth["s"]).mean() < np.abs(first["s"] - truth["s"]).mean()
    assert model.infer(iterations=3).method == "bp"
    assert model.sample().method == "gibbs"


def test_auto_gives_a_large_grid_the_sweeps_that_it_needs():
    model = pgmlang.compile(
        "input u[H, W, K] : real\nvar y[H, W] : 0..K - 1\nfactor alone = u[p, y[p]] for p in cells(H, W)\n"
        "factor pair = 1.3 * (y[p] == y[q]) for p, q in grid(H, W)"
    )
    inputs = {"u": np.random.default_rng(0).normal(size=(120, 100, 6))}
    assert not model.infer(inputs, method="bp").converged
    found, patient = model.infer(inputs), model.infer(inputs, method="bp", iterations=10_000)
    assert (found.method, found.converged) == ("bp", True)
    np.testing.assert_allclose(found["y"], patient["y"], atol=1e-4)


def test_auto_keeps_to_its_seconds_and_cuts_where_it_can():
    glass = pgmlang.compile(
        "const J = 0\nvar s[40, 40] : {-1, 1}\nfactor f = J[p] * s[p] * s[q] * (J[q] > 0) - 0.3 * s[p] * s[q] "
        "for p, q in grid(40, 40, diagonal=true)",
        {"J": np.random.default_rng(0).normal(size=(40, 40))},
    )
    quick, hurried = glass.map(), glass.map(seconds=1e-3)
    assert glass.map(method="icm").score < quick.score < quick.bound <= hurried.bound
    assert hurried.score < quick.score == glass.map().score
    cut = pgmlang.load("ising", {"N": 50}).map()
    assert (cut.method, cut.exact, cut["s"].min()) == ("graphcut", True, 1)


@methods("map")
def test_no_engine_presents_a_broken_constraint(method):
    odd_ring = pgmlang.compile("var x[5] : bool\nrequire x[i] != x[(i + 1) % 5] for i in 5")
    with pytest.raises((pgmlang.Infeasible, Unsuited)):
        odd_ring.map(method=method)


def test_a_code_of_a_thousand_bits_decodes():
    ran = runpy.run_path(Path(__file__).parents[2] / "examples" / "ldpc.py")
    sent = ran["sent"]
    assert 400 < sent.sum() < 600
    assert not (sent[ran["checks"]].sum(axis=1) % 2).any()
    assert (ran["received"] != sent).sum() > 40
    assert (ran["best"]["bit"] == sent).all()
