import numpy as np
import pytest

import pgmlang
from pgmlang.inference.map import toulbar2
from tests.truth import Graph

pytest.importorskip("pytoulbar2")


@pytest.mark.parametrize("seed", range(4))
def test_it_proves_what_enumeration_finds(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 4, 7).tolist()
    scopes = [random.permutation(7)[:arity].tolist() for arity in (1, 2, 2, 2, 3, 3, 4)]
    tables = [random.normal(size=[sizes[v] for v in scope]) * 10.0**seed for scope in scopes]
    tables[-1][random.random(tables[-1].shape) < 0.3] = -np.inf
    graph = Graph(sizes, list(zip(scopes, tables, strict=True)))
    best = graph.model().map(given={"v0": 0}, method="toulbar2")
    assert best.exact and best.score == pytest.approx(graph.scores({0: 0}).max())


def test_it_proves_that_nothing_is_possible():
    model = pgmlang.compile("var x[4] : 0..2\nrequire x[i] != x[j] for i, j in pairs(4)")
    with pytest.raises(pgmlang.Infeasible):
        model.map(method="toulbar2")


def test_scores_too_far_apart_to_round_prove_nothing():
    model = pgmlang.compile("var a, b : bool\nfactor f = 1e15 * (a != b) + 0.01 * a")
    assert not model.map(method="toulbar2").exact


def test_auto_asks_it_for_a_proof_when_given_seconds(monkeypatch):
    """No two may be true unless they are neighbours, so the junction tree is too wide and the bound is loose."""
    model = pgmlang.compile("""
        var x[36] : bool
        factor gain = (1 + i / 100) * x[i] for i in 36
        require not (x[i] and x[j]) for i, j in pairs(36) if j > i + 1
    """)
    best = model.map(seconds=9)
    assert (best.method, best.exact, best.score) == ("toulbar2", True, pytest.approx(2.69))
    monkeypatch.setattr(toulbar2.importlib.util, "find_spec", lambda name: None)
    assert not model.map(seconds=3.2).exact
