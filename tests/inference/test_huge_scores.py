"""Scores up to the limit of 1e100, where rounding swallows everything of the order of 1."""

import numpy as np
import pytest

import pgmlang

SIZES = [1e12, 1e30, 3e99]


def random_model(shape, size):
    random = np.random.default_rng(0)

    def table(*axes):
        return (random.uniform(-1, 1, axes) * size).tolist()

    lines = ["var x[4] : 0..2", f"factor own = {table(4, 3)}[i, x[i]] for i in 4"]
    lines += [f"factor pair{i} = {table(3, 3)}[x[{i}], x[{i + 1}]]" for i in range(3)]
    lines += [f"factor wide = {table(3, 3, 3)}[x[0], x[1], x[3]]"] * (shape == "loops")
    return pgmlang.compile("\n".join(lines))


@pytest.mark.parametrize("size", SIZES)
def test_two_truth_values(size):
    source = (
        f"var a, b : bool\nfactor f = {1.1 * size} * a\nfactor g = {0.7 * size} * b\nfactor h = {0.3 * size} * (a == b)"
    )
    beliefs = pgmlang.compile(source).infer(method="exact")
    assert beliefs["a"].tolist() == beliefs["b"].tolist() == [0, 1] and beliefs.log_z == pytest.approx(2.1 * size)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("shape", ["chain", "loops"])
def test_exact_answers_are_those_of_enumeration(shape, size):
    model = random_model(shape, size)
    truth, best, beliefs = model.infer(method="enumerate"), model.map(method="enumerate"), model.infer(method="exact")
    assert beliefs["x"] == pytest.approx(truth["x"]) and beliefs.log_z == pytest.approx(truth.log_z)
    assert (model.map(method="exact")["x"] == best["x"]).all()
    assert (model.sample(n=5, method="exact", seed=0)["x"] == best["x"]).all()


@pytest.mark.parametrize("method", ["bp", "trw", "gibbs", "meanfield", "gradient"])
def test_approximate_marginals_are_distributions(method):
    beliefs = random_model("loops", 1e30).infer(method=method, seed=0, iterations=50)
    assert beliefs["x"].sum(axis=1) == pytest.approx(np.ones(4))


@pytest.mark.parametrize("size", SIZES)
def test_small_scores_decide_among_the_assignments_that_huge_ones_leave(size):
    model = pgmlang.compile(f"var a, b : bool\nfactor either = {size} * (a or b)\nfactor own = log(2) * b")
    assert model.infer(method="exact")["a"][1] == pytest.approx(3 / 5)
    assert model.sample(n=2000, method="exact", seed=0)["a"].mean() == pytest.approx(3 / 5, abs=0.04)


@pytest.mark.parametrize("size", SIZES)
def test_long_counts(size):
    scores = np.random.default_rng(0).uniform(-1, 1, 14) * size
    three = pgmlang.compile(
        f"var x[14] : bool\nfactor f = {scores.tolist()}[i] * x[i] for i in 14\nrequire sum(x) == 3"
    )
    assert (three.sample(n=3, method="exact", seed=0)["x"] == (scores >= np.sort(scores)[-3])).all()
    any_three = pgmlang.compile(f"var x[14] : bool\nfactor f = {size} * (sum(x) == 3)")
    assert any_three.infer(method="exact")["x"][:, 1] == pytest.approx(3 / 14)
