"""Forward-backward, which large forests of pairs get, agrees with enumeration."""

import numpy as np
import pytest

import pgmlang
from pgmlang.inference.exact import engine, forest

MODEL = """
input unary[7, 3], pair[E, 3, 3] : real
input ends[E, 2] : int
var x[7] : 0..2
var extra : bool
factor one = unary[i, x[i]] for i in 7
factor two = pair[e, x[ends[e, 0]], x[ends[e, 1]]] for e in E
require x[0] != x[1]
factor more = 2 + (x[4] == 1) * extra
"""
TREES = [[0, 1], [2, 1], [1, 3], [5, 4]]
LOOPED = [*TREES, [2, 3]]


@pytest.mark.parametrize(
    ("ends", "scale", "taken"), [(TREES, 1, True), (TREES, 500, False), (LOOPED, 1, True), (LOOPED, 500, False)]
)
@pytest.mark.parametrize("given", [{}, {"x[3]": 2, "extra": {True: 0.2, False: 0.5}}])
def test_marginals_are_those_of_enumeration(ends, scale, taken, given, monkeypatch):
    answers, marginals = [], engine._by_forward_backward
    monkeypatch.setattr(engine, "_SMALL_CORE", 0.9)
    monkeypatch.setattr(forest, "_FEWEST_VARIABLES", 0)
    monkeypatch.setattr(engine, "_by_forward_backward", lambda *args: answers.append(marginals(*args)) or answers[-1])
    random, model = np.random.default_rng(0), pgmlang.compile(MODEL)
    inputs = {"unary": random.normal(size=(7, 3)), "pair": scale * random.normal(size=(len(ends), 3, 3)), "ends": ends}
    beliefs, expected = (model.infer(inputs, given, method=method) for method in ("exact", "enumerate"))
    assert (answers[0] is not None) == taken
    assert beliefs.log_z == pytest.approx(expected.log_z, abs=1e-9)
    for name in expected:
        np.testing.assert_allclose(beliefs[name], expected[name], atol=1e-12)
    with pytest.raises(pgmlang.Infeasible):
        model.infer(inputs, {"x[0]": 1, "x[1]": 1})
