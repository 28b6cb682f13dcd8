"""Likelihood with Gibbs chains, or tree-reweighted BP, as its inference."""

import itertools
import json

import numpy as np
import pytest
from scipy.special import logsumexp

import pgmlang
from pgmlang.inference.exact import engine as exact

LOOP = """
    input x[4] : real
    var y[4] : 0..K - 1
    param w[K], pair[K, K]
    factor own = x[i] * w[y[i]] for i in 4
    factor link = pair[y[i], y[j]] for i, j in pairs(4)
"""


def examples(states, extra="", hidden=0.0):
    model, random = pgmlang.compile(f"    const K = {states}{LOOP}    {extra}"), np.random.default_rng(0)
    teacher = model.with_params({"w": np.arange(states) * 1.0, "pair": random.normal(0, 0.4, (states, states))})
    rows = []
    for x in random.normal(size=(4, 4)):
        for y in teacher.sample({"x": x}, n=64, seed=len(rows))["y"].tolist():
            rows.append({"x": x, "y": [None if random.random() < hidden else own for own in y]})
    return model, rows


@pytest.mark.parametrize(
    ("states", "extra", "hidden"), [(2, "", 0.0), (3, "", 0.0), (3, "require y[0] == y[1]", 0.0), (3, "", 0.6)]
)
def test_the_weights_approach_maximum_likelihood(states, extra, hidden, monkeypatch):
    model, rows = examples(states, extra, hidden)
    truth = model.fit(rows, inference="exact", l2=5)
    with monkeypatch.context() as patch:  # so that the missing labels need a chain too
        patch.setattr(exact, "_FEW_ENTRIES", 1.0)
        patch.setattr(exact, "_GROWTH", 0.0)
        fitted = model.fit(rows, inference="gibbs", l2=5, sweeps=3, batch=128, rate=0.02, epochs=250, average=0.99)
    assert fitted.history[0]["inference"] == "gibbs"
    for name, values in truth.params.items():
        assert np.abs(values).max() > 0.15
        np.testing.assert_allclose(fitted.params[name], values, atol=0.06)


@pytest.mark.parametrize("inference", ["gibbs", "trw"])
def test_a_trained_model_opens_again_and_predicts(inference, tmp_path):
    model, rows = examples(3)
    model.fit(rows, dev=rows[::64], inference=inference, l2=1, iterations=8).save(tmp_path / "m.pgmz")
    fitted, rows = pgmlang.load(tmp_path / "m.pgmz"), rows[::64]
    truth, found = fitted.predict(rows, marginals=True, method="exact"), fitted.predict(rows, marginals=True)
    assert found.method == inference and found.converged
    np.testing.assert_allclose([own["y"] for own in found], [own["y"] for own in truth], atol=0.1)
    np.testing.assert_equal(list(fitted.predict(rows, marginals=True)), list(found))
    assert fitted.predict(rows, decode="map").method == {"gibbs": "anneal", "trw": "bp"}[inference]
    for method in ("icm", "anneal"):
        labels = fitted.predict(rows, method=method, restarts=20)
        np.testing.assert_equal(list(labels), list(fitted.predict(rows, method="exact", decode="map")))


def test_lbfgs_is_refused():
    model, rows = examples(2)
    with pytest.raises(pgmlang.Error, match="use optimizer=adam"):
        model.fit(rows, inference="gibbs", optimizer="lbfgs")


def test_the_likelihood_of_an_rbm_rises(cli):
    random = np.random.default_rng(0)
    patterns = np.kron(np.eye(4, dtype=int), np.ones(2, int))
    rows = patterns[random.integers(2, size=200)] + patterns[2 + random.integers(2, size=200)]
    np.savetxt("rows.csv", rows, "%d", ",", header=",".join(f"v[{i}]" for i in range(8)), comments="")

    def log_likelihood(params):
        def free(v):
            return v @ params["a"] + np.logaddexp(0, v @ params["W"] + params["b"]).sum(axis=1)

        return free(rows).mean() - logsumexp(free(np.array(list(itertools.product([0, 1], repeat=8)))))

    status, _, err = cli("train", "rbm", "--set", "V=8", "--data", "rows.csv", "-o", "rbm.pgmz")
    assert status == 0, err
    # Independent units reach 8·log ½ = −5.5, and the four patterns allow log ¼ = −1.4.
    assert log_likelihood(pgmlang.load("rbm.pgmz").params) > -2.5
    assert len(json.loads(cli("sample", "rbm.pgmz", "-n", 3, "--method", "gibbs", "--json")[1])["samples"]) == 3
