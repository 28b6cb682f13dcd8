"""Trees that hang off loops, against enumeration of each example."""

import numpy as np
import pytest

import pgmlang
from pgmlang.inference import batch
from pgmlang.inference.exact import forest
from pgmlang.inference.exact.branches import Branches
from pgmlang.inference.exact.cutset import Conditioned

CHAIN = """
input x[T, 3] : real
var y[T] : 0..2
var side : bool
param w[3], step[3, 3], k = randn(1)
factor own = w[y[t]] * x[t, y[t]] for t in T
factor pair = step[y[s], y[t]] for s, t in chain(T)
factor twig = k * side * y[0]
"""
LOOPS = {
    "three": "factor more = k * (y[1] + y[2] == y[3]) if T > 3",
    "a skip": "factor more = k * (y[0] == y[2]) if T > 2\nrequire y[s] + 2 != y[t] for s, t in chain(T)",
    "a strong one": "factor more = -900 * (y[0] + y[1] + y[2] > 1) if T > 2\nfactor pull = 800 * (y[0] == 2)",
    "a count": "factor more = -k * abs(sum(y[t] == 1 for t in T) - 2) * (y[T - 1] + 1) if T > 7",
}


@pytest.mark.parametrize("name", LOOPS)
def test_branches_give_what_enumeration_does(name, monkeypatch):
    monkeypatch.setattr(batch, "_FEWEST_SPARED", 1)
    monkeypatch.setattr(batch, "_SHARE_SPARED", 0.0)
    solved, solve = [], Branches.solve
    monkeypatch.setattr(Branches, "solve", lambda *args: solved.append(solve(*args)) or solved[-1])
    check_against_enumeration(LOOPS[name])
    assert len(solved) >= 3 and all(solved[:3]) == (name != "a strong one")  # which is beyond plain products


def check_against_enumeration(lines):
    random = np.random.default_rng(0)
    inputs = [{"x": random.normal(size=(steps, 3))} for steps in (6, 1, 2, 8, 4)]
    model = pgmlang.compile(CHAIN + lines)
    model = model.with_params(model.params)
    answers = zip(
        inputs,
        model.predict(inputs, decode="map", memory="1GB"),
        model.predict(inputs, marginals=True, memory="1GB"),
        strict=True,
    )
    data, expected = [], 0.0
    for given, best, chances in answers:
        truth, labels = model.infer(given, method="enumerate"), model.map(given, method="enumerate")
        assert all(np.allclose(chances[key], truth[key], rtol=0, atol=1e-10) for key in truth)
        assert model.infer(given).log_z == pytest.approx(truth.log_z)
        assert model.score(best, given) == pytest.approx(labels.score)
        data.append(given | dict(labels))
        expected += truth.log_z - labels.score
    loss, gradients = model.loss(data)
    assert loss == pytest.approx(expected)
    for key, values in model.params.items():
        step = 1e-6 * random.normal(size=values.shape)
        higher, lower = (model.with_params({key: values + sign * step}).loss(data)[0] for sign in (1, -1))
        assert (higher - lower) / 2 == pytest.approx((gradients[key] * step).sum(), rel=1e-4)


CUTS = {
    "a ring": "factor more = step[y[T - 1], y[0]] if T > 2",
    "a class": "factor more = w[y[t]] * k * side for t in T\nfactor prior = 0.4 * side",
    "a class that comes first": "var z : 0..3\nfactor more = k * z * (y[t] == z) * x[t, 0] for t in T\nrequire z != 1",
    "zeros": "factor more = k * side * y[t] for t in T\nrequire y[s] + 2 != y[t] for s, t in chain(T)",
    "an impossible copy": "factor more = k * side * y[t] for t in T\nrequire y[0] > 2 * side",
    "a strong one": "factor more = 900 * side * (y[t] - 1) - 800 * (y[s] == y[t]) for s, t in chain(T)",
}


@pytest.mark.parametrize("name", CUTS)
def test_loops_through_one_variable_give_what_enumeration_does(name, monkeypatch):
    monkeypatch.setattr(batch, "_FEWEST_SPARED", 1)
    monkeypatch.setattr(batch, "_SHARE_SPARED", 1.0)
    monkeypatch.setattr(forest, "_FEWEST_VARIABLES", 0)
    solved, attempt = [], Conditioned.attempt
    monkeypatch.setattr(Conditioned, "attempt", lambda *args: solved.append(attempt(*args)) or solved[-1])
    check_against_enumeration(CUTS[name])
    assert len(solved) > 5 and all(solved) == (name not in ("an impossible copy", "a strong one"))


def test_an_impossible_example_is_named(monkeypatch):
    monkeypatch.setattr(batch, "_FEWEST_SPARED", 1)
    model = pgmlang.compile(CHAIN + LOOPS["three"] + "\nrequire y[s] < y[t] for s, t in chain(T) if t > 3")
    for decode in ("map", "marginal"):
        with pytest.raises(pgmlang.Infeasible, match="example 1"):
            model.predict([{"x": np.ones((steps, 3))} for steps in (5, 9, 6)], decode=decode)
