"""A long flat sum is grounded as a few loops, and keeps its value and its errors."""

import numpy as np
import pytest

import pgmlang
from tests.language.batches import check_against_single_examples, check_gradients, with_random_weights

HEAD = "var x[30] : 0..2\nvar z : bool\nparam w[30] = randn()\nfactor f = "
TERMS = ["{c} * x[{i}] * x[{j}]", "-w[{j}] * (x[{i}] == {k})", "where({k}, x[{i}], z) / 2", "{c}", "x[{i}] ** {k}"]


def test_a_flat_sum_keeps_its_value():
    rng = np.random.default_rng(0)
    draws = zip(rng.normal(size=250), *rng.integers(30, size=(2, 250)), rng.integers(3, size=250), strict=True)
    written = " + ".join(TERMS[at % 5].format(c=c, i=i, j=j, k=k) for at, (c, i, j, k) in enumerate(draws))
    model = pgmlang.compile(HEAD + written).with_params({"w": rng.normal(size=30)})
    assert len(model._definition.compiled.program.terms) == len(TERMS)
    for _ in range(5):
        values = {"x": rng.integers(3, size=30), "z": bool(rng.integers(2))}
        truth = eval(written, {**values, "w": model.params["w"], "where": np.where})
        assert model.score(values) == pytest.approx(truth)


def test_a_flat_sum_is_learned_in_a_batch():
    rng = np.random.default_rng(1)
    written = " + ".join(f"{at / 40} * w[{at % 7}] * v[{at % 2}] * x[{at % 3}] * x[{at % 4}]" for at in range(40))
    model = pgmlang.compile("input v[2] : real\nvar x[4] : bool\nparam w[7]\nfactor f = " + written)
    data = [{"v": rng.normal(size=2), "x": rng.random(4) < 0.5} for _ in range(3)]
    model = with_random_weights(model, data, rng)
    check_against_single_examples(model, data, ["x"])
    check_gradients(model, data, ["v"], rng)


def test_an_error_points_at_its_own_term():
    with pytest.raises(pgmlang.Error, match="index 30 is outside") as failure:
        pgmlang.compile(HEAD + " + ".join(f"x[{i % 31}]" for i in range(60))).ground()
    assert failure.value.at.text == "30"
