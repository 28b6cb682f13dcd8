"""`trws` against enumeration, `exact`, and the optimum of the linear relaxation."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from scipy.optimize import linprog

import pgmlang
from pgmlang.inference.map import trws
from pgmlang.inference.query import Query
from pgmlang.kernels.runtime import jit
from pgmlang.kernels.trws import sweeps as sequential
from tests.inference.test_against_enumeration import both_ways, cases  # noqa: F401
from tests.inference.test_cuts import LINEAR, POTTS, SQUARE, grid, states_of
from tests.truth import Graph

KINDS = [
    f"-{POTTS}",
    f"(strength[p] - 0.5) * 3 * {POTTS}",
    f"1 - strength[p] * {LINEAR}",
    "-0.2 * min(abs(s[p] - s[q]), 7)",
    f"-0.1 * {SQUARE}",
    "(strength[p] - 0.5) * (s[p] > s[q])",
    "-abs(strength[p] * s[p] - s[q])",
]


def check(case):
    graph, evidence, scores, _ = case
    if scores.max() == -np.inf:
        with pytest.raises(pgmlang.Infeasible):
            graph.model().map(given=evidence, method="trws")
        return None
    best = graph.model().map(given=evidence, method="trws")
    assert -np.inf < scores[states_of(best, scores)] == pytest.approx(best.score)
    assert best.bound >= scores.max() - 1e-7
    return best


@settings(max_examples=100)
@given(cases())
def test_the_bound_holds_and_an_exact_answer_is_the_best(case):
    check(case)


@settings(max_examples=50)
@given(cases(forest=True))
def test_forests_are_solved_with_a_proof(case):
    best = check(case)
    assert best is None or best.exact


@pytest.mark.parametrize("formula", KINDS)
def test_each_kind_of_factor_against_exact(formula):
    model, inputs = grid(formula, 1, 12, 9)
    best = model.map(inputs, method="trws")
    assert (best.exact, best.iterations) == (True, 1)
    assert best.score == pytest.approx(model.map(inputs, method="exact").score)
    model, inputs = grid(formula, 3, 4, 9)
    best, truth = model.map(inputs, method="trws", iterations=15), model.map(inputs, method="exact").score
    assert truth - 1 < best.score <= truth + 1e-9 <= best.bound + 2e-9 < truth + 1


def test_the_bound_falls_to_the_linear_relaxation_of_a_binary_model():
    random, pairs = np.random.default_rng(0), list(itertools.combinations(range(6), 2))
    own, joint = random.normal(0, 0.3, 6), random.normal(0, 2, len(pairs))
    factors = [([v], np.array([0, w])) for v, w in enumerate(own)]
    factors += [(list(pair), np.array([[0, 0], [0, w]])) for pair, w in zip(pairs, joint, strict=True)]
    factors += [
        ([v], np.array([0, -sum(w for pair, w in zip(pairs, joint, strict=True) if v in pair) / 2])) for v in range(6)
    ]
    model, eye = Graph([2] * 6, factors).model(), np.eye(6 + len(pairs))
    gains = np.append(own + [table[1] for _, table in factors[-6:]], joint)
    rows = [[eye[y] - eye[p], eye[y] - eye[q], eye[p] + eye[q] - eye[y]] for y, (p, q) in enumerate(pairs, 6)]
    relaxed = -linprog(-gains, np.concatenate(rows), [0, 0, 1] * len(pairs), bounds=(0, 1)).fun
    answers = [model.map(method="trws", iterations=sweeps) for sweeps in (1, 2, 200)]
    assert answers[0].bound >= answers[1].bound >= answers[2].bound == pytest.approx(relaxed, abs=1e-3)
    assert [(best.exact, best.converged) for best in answers] == [(False, False), (False, False), (False, True)]


def test_a_grid_in_batches_is_proved_best(monkeypatch):
    monkeypatch.setattr(jit.Kernel, "interpreted", lambda self, steps: False)
    monkeypatch.setattr(sequential, "_BATCH_NANOSECONDS", 1e5)
    model, inputs = grid(f"-strength[p] * {POTTS}", 40, 40, 2)
    best = model.map(inputs, method="trws")
    assert best.exact
    assert best.score == pytest.approx(model.map(inputs, method="graphcut").score)
    assert model.map(inputs, method="trws", seconds=1e-9).iterations == 1


def test_constraints_that_the_relaxation_misses():
    def colouring(count):
        differ = np.where(np.eye(3), -np.inf, 0.0)
        return Graph([3] * count, [(list(pair), differ) for pair in itertools.combinations(range(count), 2)]).model()

    assert colouring(3).map(method="trws").score == 0
    with pytest.raises(pgmlang.Infeasible):
        colouring(4).map(method="trws")


def test_beliefs_on_a_chain_are_max_marginals():
    random, sizes = np.random.default_rng(1), [3, 5, 2, 4]
    graph = Graph(sizes, [([v, v + 1], random.normal(size=sizes[v : v + 2])) for v in range(3)])
    beliefs = np.split(trws.solve(Query(graph.model().ground()), trws.TrwsOptions()).beliefs, np.cumsum(sizes)[:-1])
    for v, belief in enumerate(beliefs):
        truth = np.moveaxis(graph.scores(), v, 0).reshape(sizes[v], -1).max(axis=1)
        np.testing.assert_allclose(belief - belief.max(), truth - truth.max(), atol=1e-12)
