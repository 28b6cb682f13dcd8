"""An option that would be ignored is refused, and a fit that does not converge says so."""

import subprocess
import sys

import numpy as np
import pytest

import pgmlang

SOURCE = """
    input x[3] : real
    var y[3] : bool
    param w, pair[2, 2]
    factor own = w * x[i] * y[i] for i in 3
    factor joint = pair[y[i], y[(i + 1) % 3]] for i in 3
"""
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(20, 3))
DATA = {"x": X, "y": X + RANDOM.normal(size=(20, 3)) > 0}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("restarts", {"restarts": 5}),
        ("damping", {"damping": 0.5, "inference": "exact"}),
        ("schedule", {"schedule": "parallel", "inference": "gibbs"}),
        ("restarts", {"restarts": 1, "inference": "bp", "epochs": 2}),
        ("rate", {"rate": 0.1, "optimizer": "lbfgs"}),
        ("batch", {"batch": 4, "optimizer": "lbfgs"}),
        ("average", {"average": 0.5}),
        ("precision", {"precision": "single"}),
        ("precision", {"precision": "single", "epochs": 2}),
        ("patience", {"patience": 10}),
        ("holdout", {"holdout": 0.2, "dev": DATA}),
        ("iterations", {"iterations": 3, "epochs": 4}),
        ("rounds", {"rounds": 3, "method": "camel", "entropy": "simple"}),
        ("loss", {"loss": "f1", "method": "ssvm"}),
        ("steps", {"steps": 3, "method": "ssvm"}),
    ],
)
def test_an_idle_option_is_refused(name, options):
    with pytest.raises(pgmlang.Error, match=f"would ignore the option '{name}': "):
        pgmlang.compile(SOURCE).fit(DATA, **options)


def test_an_idle_option_in_the_file_is_refused():
    with pytest.raises(pgmlang.Error, match="would ignore the option 'restarts'"):
        pgmlang.compile(SOURCE + "train likelihood(restarts=5)").fit(DATA)


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("train likelihood(rate=0.1, batch=4, average=0.5)", {"optimizer": "lbfgs"}),
        ("train likelihood(patience=3)", {}),
        ("train likelihood(holdout=0.2)", {"dev": DATA, "patience": 2}),
        ("train likelihood(epochs=1)\ntrain likelihood()", {"average": 0.5}),
        ("", {"inference": "bp", "restarts": 5, "damping": 0.2}),
    ],
)
def test_options_that_count_or_that_the_caller_overrides_are_taken(lines, options):
    fitted = pgmlang.compile(SOURCE + lines).fit(DATA, **options)
    assert fitted.params["w"] > 0


def test_only_a_fit_that_stops_short_warns(caplog):
    model = pgmlang.compile(SOURCE)
    model.fit(DATA)
    model.fit(DATA, epochs=2, tol=0)
    assert not caplog.text
    model.fit(DATA, iterations=2)
    assert "'likelihood' did not converge in 2 iterations" in caplog.text


def test_steps_too_short_to_change_the_objective_are_not_convergence():
    assert not pgmlang.compile(SOURCE).fit(DATA, rate=1e-12).history[0]["converged"]


def test_warnings_reach_a_user_who_has_not_set_up_logging():
    script = f"""
import pgmlang
data = [{{"x": [1, -1, 2], "y": [True, False, False]}}]
fitted = pgmlang.compile({SOURCE!r}).fit(data, iterations=1)
fitted.predict(data, marginals=True, method="bp", iterations=1, tol=1e-30)
fitted.infer({{"x": [1, -1, 2]}}, method="bp", iterations=1)
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    assert errors.count("did not converge") == 3


@pytest.mark.parametrize(
    ("job", "name", "options"),
    [
        ("sample", "damping", {"damping": 0.2}),
        ("infer", "thin", {"method": "gibbs", "thin": 2}),
        ("infer", "nesterov", {"method": "gradient", "nesterov": True}),
        ("predict", "threshold", {"decode": "map", "threshold": 0.3}),
    ],
)
def test_an_idle_option_of_inference_is_refused(job, name, options):
    with pytest.raises(pgmlang.Error, match=f"would ignore the option '{name}': "):
        getattr(pgmlang.compile(SOURCE), job)(DATA if job == "predict" else {"x": X[0]}, **options)
