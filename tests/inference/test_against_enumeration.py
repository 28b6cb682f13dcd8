"""Every engine against enumeration, on random graphs with zeros, huge scores, and lone and one-state variables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import chisquare

import pgmlang
from pgmlang.kernels.runtime import jit
from tests.truth import Graph, marginal

SCHEDULES = ["parallel", "sequential", "residual"]


@pytest.fixture(params=["compiled", "interpreted"], autouse=True)
def both_ways(request, monkeypatch):
    monkeypatch.setattr(jit.Kernel, "interpreted", lambda self, steps: request.param == "interpreted")


@st.composite
def cases(draw, forest=False):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    sizes = draw(st.lists(st.integers(1, 4), min_size=1, max_size=6))
    scale, zeros = draw(st.sampled_from([1, 1, 30, 1000])), draw(st.sampled_from([0, 0, 0.1, 0.3]))
    component, scopes = list(range(len(sizes))), []
    for _ in range(draw(st.integers(0, 9))):
        scope = random.permutation(len(sizes))[: random.choice([1, 2, 2, 2, 3, 4])].tolist()
        joined = {component[v] for v in scope}
        if not forest or len(joined) == len(scope) or any(set(scope) == set(other) for other in scopes):
            scopes.append(scope)
            component = [min(joined) if c in joined else c for c in component]
    factors = []
    for scope in scopes:
        table = random.normal(0, scale, [sizes[v] for v in scope])
        table = np.round(table) if random.random() < 0.3 else table  # ties
        table = table - logsumexp(table, axis=-1, keepdims=True) if random.random() < 0.4 else table  # barren children
        factors.append((scope, np.where(random.random(table.shape) < zeros, -np.inf, table)))
    hard = {v: int(random.integers(size)) for v, size in enumerate(sizes) if random.random() < 0.15}
    soft = {
        v: np.round(random.random(size), 1) for v, size in enumerate(sizes) if v not in hard and random.random() < 0.15
    }
    evidence = {f"v{v}": state for v, state in hard.items()} | {f"v{v}": dict(enumerate(w)) for v, w in soft.items()}
    graph = Graph(sizes, factors)
    return graph, evidence, graph.scores(hard, soft), random.permutation(len(sizes))[:3].tolist()


def check_marginals(case, tolerance, **options):
    graph, evidence, scores, joint = case
    names = tuple(f"v{v}" for v in joint)
    if scores.max() == -np.inf:
        with pytest.raises(pgmlang.Infeasible):
            graph.model().infer(given=evidence, **options)
        return
    beliefs = graph.model().infer(given=evidence, joint=[names], **options)
    assert beliefs.converged
    assert beliefs.log_z == pytest.approx(logsumexp(scores), abs=tolerance)
    for v in range(len(graph.sizes)):
        np.testing.assert_allclose(beliefs[f"v{v}"], marginal(scores, [v]), atol=tolerance)
    np.testing.assert_allclose(beliefs[names], marginal(scores, joint), atol=tolerance)


def check_best(case, **options):
    graph, evidence, scores, _ = case
    if scores.max() == -np.inf:
        with pytest.raises(pgmlang.Infeasible):
            graph.model().map(given=evidence, **options)
        return
    best = graph.model().map(given=evidence, **options)
    assert best.score == pytest.approx(scores.max(), abs=1e-6)
    assert scores[tuple(best[f"v{v}"] for v in range(len(graph.sizes)))] == pytest.approx(scores.max(), abs=1e-6)


@pytest.mark.parametrize("method", ["enumerate", "exact", "auto"])
@settings(max_examples=150)
@given(cases())
def test_exact_engines(method, case):
    check_marginals(case, 1e-9, method=method)
    check_best(case, method=method)


@pytest.mark.parametrize("damping", [0, 0.5])
@pytest.mark.parametrize("schedule", SCHEDULES)
@settings(max_examples=40)
@given(cases(forest=True))
def test_bp_is_exact_on_forests(schedule, damping, case):
    options = {"method": "bp", "schedule": schedule, "damping": damping, "tol": 1e-10, "iterations": 500}
    check_marginals(case, 1e-7, **options)
    check_best(case, **options)


@pytest.mark.parametrize("schedule", SCHEDULES)
@settings(max_examples=60)
@given(cases())
def test_bp_on_loops_gives_distributions_and_never_a_false_proof(schedule, case):
    graph, evidence, scores, _ = case
    try:
        beliefs = graph.model().infer(given=evidence, method="bp", schedule=schedule, iterations=30)
    except pgmlang.Infeasible:
        assert scores.max() == -np.inf
        return
    assert not beliefs.exact
    assert np.isfinite(beliefs.log_z)
    for v in range(len(graph.sizes)):
        assert beliefs[f"v{v}"].sum() == pytest.approx(1)


@settings(max_examples=200)
@given(cases())
def test_max_product_finds_an_assignment_exactly_when_there_is_one(case):
    graph, evidence, scores, _ = case
    try:
        best = graph.model().map(given=evidence, method="bp", iterations=1)
    except pgmlang.Infeasible:
        assert scores.max() == -np.inf
    else:
        assert -np.inf < scores[tuple(best.values())] == pytest.approx(best.score)


@settings(max_examples=40)
@given(cases())
def test_samples_follow_the_joint_distribution(case):
    graph, evidence, scores, _ = case
    if scores.max() == -np.inf:
        with pytest.raises(pgmlang.Infeasible):
            graph.model().sample(given=evidence)
        return
    draws = graph.model().sample(n=600, given=evidence, seed=1)
    counts = np.zeros(scores.shape)
    np.add.at(counts, tuple(draws[f"v{v}"] for v in range(len(graph.sizes))), 1)
    expected = 600 * np.exp(scores - logsumexp(scores))
    assert not counts[scores == -np.inf].any()
    # Cells are pooled, in order of probability, into bins that each expect some 30 draws.
    order = np.argsort(expected, axis=None)
    bins = np.unique((np.cumsum(expected.ravel()[order]) - 1e-6) // 30, return_inverse=True)[1]
    pooled = [np.bincount(np.maximum(bins, 1), cells.ravel()[order])[1:] for cells in (counts, expected)]
    assert len(pooled[0]) == 1 or chisquare(*pooled).pvalue > 1e-4
