"""Every kind of factor in training and prediction, against the same model held as plain tables."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgmlang
from pgmlang.base import limits
from pgmlang.factors import registry

LABELS = "input x[L] : real\nvar y[L] : bool\nparam w, b\nfactor f = (w * x[i] + b) * y[i] for i in L\n"
CHAIN = "param u\nfactor pair = u * (y[s] == y[t]) for s, t in chain(L)\n"
CAUSES = "input x[L] : real\nvar y[L], z : bool\nparam w, b, s[7], leak\nfactor f = (w * x[i] + b) * y[i] for i in L\n"
OFF = "let off = sigmoid(leak) * prod(1 - sigmoid(s[i]) * y[i] for i in L)\n"
LINES = {
    "at most": LABELS + "require sum(y) <= 3",
    "between": LABELS + "require 1 <= sum(y) <= 3",
    "learned": LABELS + "param c[8]\nfactor size = c[sum(y)]",
    "learned and bounded": LABELS + "param c[8]\nfactor size = c[sum(y)]\nrequire sum(y) <= 3",
    "with a head": CAUSES + "param c[8, 2]\nfactor size = c[sum(y), z]",
    "on a chain": LABELS + CHAIN + "require sum(y) <= 3",
    "learned on a chain": LABELS + CHAIN + "param c[8]\nfactor size = c[sum(y)]",
    "noisy-or": CAUSES + OFF + "factor effect = log(where(z, 1 - off, off))",
    "noisy-or on a chain": CAUSES + CHAIN + OFF + "factor effect = log(where(z, 1 - off, off))",
}
ISOLATED = [name for name in LINES if "chain" not in name]


def examples(gaps=False):
    random, data = np.random.default_rng(0), []
    for length in (7, 7, 6, 7, 2):
        y = (random.permutation(length) < random.integers(1, 3)).tolist()
        y = [None if gaps and random.random() < 0.4 else label for label in y]
        data.append({"x": random.normal(size=length), "y": y, "z": bool(random.random() < 0.6)})
    return data


def with_random_weights(source):
    model, random = pgmlang.compile(source), np.random.default_rng(1)
    return model.with_params({name: random.normal(size=values.shape) for name, values in model.params.items()})


@pytest.fixture
def both(monkeypatch):
    """Calls a function with the special factors, however small, and then with tables for them."""

    def run(function):
        recognised, recognise = [], registry.recognise
        with monkeypatch.context() as patch:
            patch.setattr(limits, "SMALL_BITS", 0)
            patch.setattr(limits, "WIDE_BITS", 5)
            patch.setattr(
                registry, "recognise", lambda formula: recognised.append(recognise(formula)) or recognised[-1]
            )
            special = function()
        assert any(recognised)
        with monkeypatch.context() as patch:
            patch.setattr(registry, "KINDS", [])
            return special, function()

    return run


def assert_same_loss(results, tolerance=1e-8):
    (loss, gradients), (wanted, wanted_gradients) = results
    assert loss == pytest.approx(wanted, abs=tolerance)
    for name, gradient in wanted_gradients.items():
        assert_allclose(gradients[name], gradient, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", LINES)
def test_likelihood(both, name, gaps):
    assert_same_loss(both(lambda: with_random_weights(LINES[name]).loss(examples(gaps))))


@pytest.mark.parametrize("method", ["pseudolikelihood", "piecewise", "ssvm"])
@pytest.mark.parametrize("name", LINES)
def test_other_losses(both, name, method):
    assert_same_loss(both(lambda: with_random_weights(LINES[name]).loss(examples(), method=method)))


@pytest.mark.parametrize("name", ISOLATED)
def test_camel_is_exact_for_an_isolated_factor(both, name):
    model = with_random_weights(LINES[name])
    assert_same_loss([both(lambda: model.loss(examples(), method="camel"))[0], model.loss(examples())], 1e-4)


@pytest.mark.parametrize(
    "options", [{"inference": "bp", "sweeps": 500, "residual": 1e-10}, {"method": "camel", "tol": 1e-13}]
)
@pytest.mark.parametrize("name", sorted(LINES.keys() - ISOLATED))
def test_approximations_equal_those_with_tables(both, name, options):
    model = with_random_weights(LINES[name]).with_params({"u": 0.3})
    assert_same_loss(both(lambda: model.loss(examples(), **options)), 1e-3)


@pytest.mark.parametrize("observe", [(), ["y"]])
@pytest.mark.parametrize("options", [{}, {"marginals": True}, {"decode": "marginal", "threshold": 0.1}])
@pytest.mark.parametrize("name", LINES)
def test_predictions(both, name, options, observe):
    model = with_random_weights(LINES[name])
    for special, tables in zip(*both(lambda: model.predict(examples(True), observe=observe, **options)), strict=True):
        assert_allclose(special["y"], tables["y"], atol=1e-9)


def test_a_network_learns_a_noisy_or_whose_causes_may_be_none(both):
    source = """
        input cause[2, 7] : bool
        var d[7], finding[2] : bool
        param prior, s[7], leak
        prob d[i] = softmax([0, prior]) for i in 7
        let off[k] = sigmoid(leak) * prod(1 - sigmoid(s[i]) * d[i] for i in 7 if cause[k, i])
        prob finding[k] | d = [off[k], 1 - off[k]] for k in 2
    """
    causes = [[True] * 7, [False] * 7], [[True] * 7, [False] + [True] * 6]
    data = [{"cause": c, "d": e["y"], "finding": [e["z"], True]} for c in causes for e in examples(True)[:2]]
    assert_same_loss(both(lambda: with_random_weights(source).loss(data)))


def test_likelihood_against_enumeration():
    model, x = with_random_weights(LINES["at most"]), np.random.default_rng(2).normal(size=14)
    every = np.array([y for y in product((0, 1), repeat=14) if sum(y) <= 3])
    scores = every @ (model.params["w"] * x + model.params["b"])
    assert model.loss([{"x": x, "y": every[40]}])[0] == pytest.approx(np.logaddexp.reduce(scores) - scores[40])


@pytest.mark.parametrize("labels", [40, 200])
@pytest.mark.parametrize("extra", ["", CHAIN])
def test_many_labels_of_which_at_most_three_are_true(labels, extra):
    x = np.random.default_rng(3).normal(size=(30, labels))
    data = {"x": x, "y": x >= np.sort(x)[:, [-3]]}
    fitted = pgmlang.compile(LABELS + extra + "require sum(y) <= 3").fit(data, l2=0.01)
    assert fitted.history[-1]["converged"] and fitted.history[-1]["inference"] == "exact"
    assert fitted.evaluate(data)["example_f1"] > 0.97
    assert all(row["y"].sum() == 3 for row in fitted.predict({"x": x + 5}, decode="marginal", threshold=0.001))


def test_labels_that_break_a_count_are_named():
    data = {"x": np.zeros((2, 40)), "y": np.arange(40) < [[3], [4]]}
    with pytest.raises(pgmlang.Infeasible, match=r"(?s)example 1.*break 'require sum\(y\) <= 3'"):
        pgmlang.compile(LINES["at most"]).fit(data)


@pytest.mark.parametrize("method", ["likelihood", "camel", "ssvm", "pseudolikelihood"])
@pytest.mark.parametrize("n", [4, 10])
def test_a_permutation_model_predicts_permutations(n, method):
    source = "input x[N, N] : real\nvar y[N] : 0..N - 1\nparam w = 0.1\nfactor f = w * x[i, y[i]] for i in N\n"
    random = np.random.default_rng(4)
    y = np.array([random.permutation(n) for _ in range(20)])
    data = {"x": np.eye(n)[y] + 0.7 * random.normal(size=(20, n, n)), "y": y}
    fitted = pgmlang.compile(source + "require all_different(y)").fit(data, method=method, iterations=10)
    assert fitted.params["w"] > 0
    for decode in (None, "map", "marginal"):
        assert all(sorted(row["y"]) == list(range(n)) for row in fitted.predict(data, decode=decode))


@pytest.mark.parametrize("method", ["exact", "bp", "gibbs", "enumerate", "trw"])
def test_marginal_decoding_keeps_a_constraint(method):
    source = "input s[3] : real\nvar y[3] : bool\nfactor f = s[i] * y[i] for i in 3\nrequire sum(y) == 1\n"
    (row,) = pgmlang.compile(source + f"infer {method}()").predict([{"s": [0.3, 0, 0]}])
    assert row["y"].tolist() == [True, False, False]


@pytest.mark.parametrize("decode", ["map", "marginal"])
@pytest.mark.parametrize("labels", [5, 18])
def test_an_energy_model_keeps_a_constraint(labels, decode):
    model = with_random_weights(LABELS + "energy e = 0.01 * sum(y) ** 2\nrequire y[0] or y[1]")
    (row,) = model.with_params({"w": 1, "b": -3}).predict([{"x": np.arange(labels) == 1}], decode=decode)
    assert row["y"].tolist() == (np.arange(labels) == 1).tolist()
