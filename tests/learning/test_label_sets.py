"""The short ways for `scores[i] * y[i]`, against the same model written so that it takes the long ones."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import pgmlang
from pgmlang.api.datasets import as_examples
from pgmlang.base.limits import Budget
from pgmlang.language import label_sets
from pgmlang.learning.objectives import logistic

SOURCE = """
input x[D] : real
var y[L] : bool
param A[D, {hidden}], B[{hidden}, L], C[3, L], a[{hidden}], b[L], mix[3] = randn(0.3)
let scores = dropout(relu(dropout(x, 0.3) @ A + a), 0.3) @ B + b
factor local = {factor} for i in L
"""
SHORT, LONG = "scores[i] * y[i]", "[0, scores[i]][y[i]]"
ENERGY = "energy e = mix @ softplus(C @ y + b[:3])\ninfer gradient(steps=4, rate=0.5, entropy=1, tol=0)"


def models(rest="", hidden=8):
    texts = (SHORT, rest), (LONG, rest.replace("mix @ softplus(C @ y + b[:3])", "mix @ log(1 + exp(C @ y + b[:3]))"))
    return [pgmlang.compile(SOURCE.format(factor=factor, hidden=hidden) + own) for factor, own in texts]


def sparse_data(count=60, width=100):
    random = np.random.default_rng(0)
    x = random.random((count, width)).round(3) * (random.random((count, width)) < 0.05)
    return {"x": x, "y": random.random((count, 5)) < 0.5}


def chances(model, data, **options):
    return np.array([own["y"][:, 1] for own in model.predict(data, marginals=True, **options)])


JOINED = {
    "pair": "factor more = mix[0] * y[0] * y[3] + 0.4 * (not y[4])",
    "constraint": "require not (y[1] and y[0])\nfactor more = scores[2] * (y[0] or y[1])",
    "count": "factor more = -0.5 * abs(sum(y) - 2)",
}


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", JOINED)
def test_factors_that_join_some_labels(name, gaps, monkeypatch):
    data, random = sparse_data(), np.random.default_rng(1)
    data["y"] = random.random((60, 14)) < 0.3
    data["y"][:, 1] &= ~data["y"][:, 0]
    data["y"] = np.where(gaps & (random.random((60, 14)) < 0.3), None, data["y"])
    built, build = [], logistic.PartlyJoined
    monkeypatch.setattr(logistic, "PartlyJoined", lambda *args: built.append(1) or build(*args))
    short, long = (model.fit(data, epochs=2, batch=60, rate=0.01, l2=0.1) for model in models(JOINED[name]))
    assert built and short.history[0]["curve"] == pytest.approx(long.history[0]["curve"])
    single = models(JOINED[name])[0].fit(data, epochs=2, batch=60, rate=0.01, l2=0.1, precision="single")
    for key, weights in long.params.items():
        assert short.params[key] == pytest.approx(weights, abs=1e-7)
        assert single.params[key] == pytest.approx(weights, abs=1e-4)
    assert chances(short, data) == pytest.approx(chances(long, data), abs=1e-6)
    for decode in ("map", "marginal"):
        assert short.predict(data, decode=decode).to_dict() == long.predict(data, decode=decode).to_dict()
    full = [model.fit(data, optimizer="lbfgs", l2=30, iterations=40) for model in (short, long)]
    assert full[0].history[1]["objective"] == pytest.approx(full[1].history[1]["objective"], rel=1e-3)


@pytest.mark.parametrize(("rest", "method"), [("", "likelihood"), (ENERGY, "ssvm"), (ENERGY, "unrolled")])
def test_training_and_prediction(rest, method):
    data = sparse_data()
    if method == "likelihood":
        data["y"] = np.where(data["x"][:, :5] > 0, None, data["y"])
    options = {"method": method, "epochs": 2, "batch": 60, "rate": 0.01, "l2": 0.1}
    short, long = (model.fit(data, **options) for model in models(rest))
    single = models(rest)[0].fit(data, precision="single", **options)
    assert short.history[0]["curve"] == pytest.approx(long.history[0]["curve"])
    assert short.history[0]["curve"] != single.history[0]["curve"]
    for name, weights in long.params.items():
        assert short.params[name] == pytest.approx(weights, abs=1e-7)
        assert single.params[name] == pytest.approx(weights, abs=1e-4) and single.params[name].dtype == float
    for model, taken in ((short, True), (long, False)):
        assert (
            bool(
                label_sets.ground(
                    model._definition.compiled, as_examples(model._definition, data, labelled=False), Budget()
                )
            )
            == taken
        )
    assert chances(short, data) == pytest.approx(chances(long, data))
    assert short.predict(data).to_dict() == long.predict(data).to_dict()


def test_a_large_model_predicts_in_float32_unless_the_tolerance_is_tight():
    data, model = sparse_data(), models(ENERGY, hidden=400)[0]
    model = model.fit(data, epochs=0)
    single, double = chances(model, data), chances(model, data, tol=1e-300)
    assert 0 < np.abs(single - double).max() < 1e-5
    assert chances(model, {"x": data["x"][:50]}) == pytest.approx(single[:50], abs=1e-6)
    assert np.isfinite(chances(model, {"x": 1e40 * data["x"]})).all()


def test_scores_that_are_not_numbers_are_traced():
    model = pgmlang.compile(
        "input x[L] : real\nvar y[L] : bool\nparam w[L] = 1\nfactor f = log(w * x)[i] * y[i] for i in L"
    )
    fitted = model.fit({"x": [[1.0, 2.0]] * 2, "y": [[True, False]] * 2}, iterations=0)
    for call in (fitted.predict, fitted.fit):
        with pytest.raises(pgmlang.Error, match=r"'f'.*i = 1"):
            call({"x": [[1.0, 2.0], [1.0, -2.0]], "y": [[True, False]] * 2})


def write_libsvm(data, name="data.svm", extra=""):
    rows = [
        f"{','.join(map(str, np.flatnonzero(y)))} {' '.join(f'{at}:{x[at]}' for at in np.flatnonzero(x)[::-1])} 99:0"
        for x, y in zip(data["x"], data["y"], strict=True)
    ]
    Path(name).write_text("\n".join(rows) + extra + "\n")
    return name


def test_a_sparse_file_gives_what_dense_arrays_do(tmp_path):
    data, model = sparse_data(), models()[0]
    data["x"][:, 99] = 0
    examples = model.read(write_libsvm(data, tmp_path / "data.svm"))
    np.testing.assert_array_equal(examples[5:][2]["x"], data["x"][7])
    assert (pickle.loads(pickle.dumps(examples.columns["x"])).values == data["x"].ravel()).all()
    stored, dense = (model.fit(own, epochs=2, batch=59) for own in (examples, data))
    assert stored.params["A"] == pytest.approx(dense.params["A"])
    assert chances(stored, examples) == pytest.approx(chances(dense, data))
    assert chances(stored, examples[3:4]) == pytest.approx(chances(dense, data)[3:4])
    assert stored.loss(examples, ["x"])[1]["x"] == pytest.approx(dense.loss(data, ["x"])[1]["x"])


def test_a_fixed_number_of_steps_is_not_called_converged():
    fitted = models(ENERGY)[0].fit(data := sparse_data(), epochs=0)
    assert not fitted.predict(data).converged and fitted.predict(data)._fixed_steps == 4
    assert fitted.predict(data, tol=1e-3)._fixed_steps is None
