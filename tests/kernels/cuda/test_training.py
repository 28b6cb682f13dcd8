"""The CPU's own tests of learning, run on the CUDA kernels; parity with the CPU; and what stays on the device."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgmlang
from tests.learning import fields, tagging
from tests.learning import test_energies as energies
from tests.learning import test_objectives as objectives
from tests.learning.fields import PAIRS, TREE, TRIPLE, flat

BETHE = {"method": "camel", "entropy": "bethe"}


@pytest.fixture
def as_on_cpu(always_gpu):
    yield always_gpu
    assert always_gpu


@pytest.mark.parametrize("method", ["likelihood", "camel"])
def test_exact_maximum_likelihood(as_on_cpu, method):
    objectives.test_exact_maximum_likelihood(TREE, 0.0, {"method": method})
    assert as_on_cpu["sum_product"]


def test_camels_fixed_point_matches_the_moments(as_on_cpu):
    objectives.test_a_fixed_point_matches_the_moments_up_to_the_regulariser(TRIPLE, fields.bethe, BETHE)
    assert as_on_cpu["normalise_factors"]


@pytest.mark.parametrize("entropy", ["bethe", "simple", "convex"])
def test_camels_steps_are_the_cpus(launches, entropy):
    model, data = PAIRS.model(), PAIRS.data(5)
    fits = [model.fit(data, method="camel", entropy=entropy, l2=1.0, iterations=14, backend=own) for own in BOTH]
    assert_allclose(*(own.history[0]["curve"] for own in fits), rtol=1e-6)


@pytest.mark.parametrize(
    ("field", "normaliser", "options"),
    [(TREE, fields.enumeration, {}), (PAIRS, fields.pieces, {"method": "piecewise"})],
)
def test_huge_scores(as_on_cpu, field, normaliser, options):
    objectives.test_huge_scores(field, normaliser, options, 1000.0)


def test_a_hub_and_pseudolikelihood(as_on_cpu):
    objectives.test_a_hub_whose_messages_would_underflow(5.0)
    objectives.test_pseudolikelihood(TRIPLE)


@pytest.mark.parametrize("at", range(len(energies.TERMS)))
def test_unrolled(as_on_cpu, at):
    energies.test_unrolled(*energies.TERMS[at], energies.ENGINES[at % len(energies.ENGINES)])


BETHE = {"method": "camel", "entropy": "bethe"}
BOTH = ("cuda", "cpu")
SENTENCES = tagging.sentences(150)
_RANDOM = np.random.default_rng(0)
LABELLED = {"x": 1.0 * (_RANDOM.random((40, 210)) < 0.04), "y": _RANDOM.random((40, 12)) < 0.3}
JOINED = """
input x[D] : real
var y[L] : bool
param w[D, L], k
factor local = (x @ w)[i] * y[i] for i in L
factor pair = k * y[0] * y[3] + 0.2 * (not y[5])
"""
JOBS = {
    "chain": (tagging.CHAIN + tagging.BIO, SENTENCES, {"iterations": 6, "l1": 0.1, "l2": 0.1}),
    "skip chain": (tagging.CHAIN + tagging.SKIP, SENTENCES, {**BETHE, "iterations": 6, "l2": 0.1}),
    "camel in batches": (tagging.CHAIN + tagging.SKIP, SENTENCES, {**BETHE, "epochs": 2, "batch": 80}),
    "sgd": (tagging.CHAIN, SENTENCES, {"optimizer": "sgd", "epochs": 2, "batch": 80, "l1": 0.1}),
    "ssvm": ("spen_paper", LABELLED, {"epochs": 1, "batch": 20, "steps": 2, "l2": 0.1}),
    "unrolled": ("spen", LABELLED, {"epochs": 1, "batch": 20, "standardize": True}),
    "logistic": ("mlp", LABELLED, {"epochs": 1, "batch": 20, "precision": "single"}),
    "float32": ("spen_paper", LABELLED, {"epochs": 1, "batch": 20, "steps": 2, "precision": "single"}),
}
SMALL = {"epochs": 1, "batch": 20}
COMPARED = JOBS | {
    "joined labels": (JOINED, LABELLED, SMALL),
    "joined labels with an energy": (JOINED + "energy e = k * tanh(sum(y))", LABELLED, SMALL | {"steps": 2}),
}


def _model(source):
    return pgmlang.compile(source) if "\n" in source else pgmlang.load(source, {"HIDDEN": 6})


@pytest.mark.parametrize("name", COMPARED)
def test_training_and_prediction_equal_the_cpus(launches, name):
    source, data, options = COMPARED[name]
    gpu, cpu = (_model(source).fit(data, dev=data, backend=own, **options) for own in BOTH)
    assert [stage.get("backend") for stage in (gpu.history[-1], cpu.history[-1])] == ["cuda", None]
    assert all(type(own) is np.ndarray for own in gpu.params.values())
    assert_allclose(flat(gpu.params), flat(cpu.params), atol=1e-4)
    assert gpu.history[-1]["objective"] == pytest.approx(cpu.history[-1]["objective"], rel=1e-5)
    few = data[:6] if isinstance(data, list) else {"x": data["x"][:6]}
    for marginals in (False, True):
        found, truth = (cpu.predict(few, marginals=marginals, backend=own) for own in BOTH)
        for a, b in zip(found, truth, strict=True):
            assert_allclose(flat(a), flat(b), atol=1e-4) if marginals else np.testing.assert_equal(a, b)


@pytest.mark.parametrize("activation", ["softplus", "relu", "hardtanh", "tanh", "sigmoid"])
def test_the_inner_loop_takes_the_cpus_steps(launches, activation):
    model = pgmlang.compile(f"""
        input x[300] : real
        var y[300] : bool
        param C[11, 300], c[11], mix[11] = randn(0.2)
        factor local = x[i] * y[i] for i in 300
        energy labels = mix @ {activation}(C @ y + c)
    """)
    data = {"x": np.random.default_rng(0).normal(size=(3, 300))}
    for options in (
        {"steps": 40, "entropy": 0.5, "tol": 1e-3},
        {"steps": 4, "update": "projected", "entropy": 0.1, "start": "local", "momentum": 0.5, "nesterov": True},
    ):
        found, truth = (model.predict(data, marginals=True, method="gradient", backend=own, **options) for own in BOTH)
        assert_allclose([own["y"] for own in found], [own["y"] for own in truth], atol=1e-8)
    assert launches["descend"] == 2


@pytest.mark.parametrize("name", JOBS)
def test_a_step_of_training_moves_little_between_host_and_device(simulated, monkeypatch, name):
    monkeypatch.setattr("pgmlang.kernels.cuda.self_check.fault", lambda: None)
    monkeypatch.setattr("pgmlang.learning.optim.minibatch.redeal", lambda hands, _: hands)  # a new batch is uploaded
    source, data, options = JOBS[name]
    count, model = "epochs" if "epochs" in options else "iterations", _model(source)
    if isinstance(data, dict):
        data = {"x": data["x"][:20], "y": np.tile(data["y"][:20], 25)}
        options = {**options, "method": {"spen": "unrolled", "spen_paper": "ssvm"}.get(source)}
        model = pgmlang.load(source, {"HIDDEN": 300})

    def moved(steps):
        simulated.counts.clear()
        model.fit(data, backend="cuda", **{**options, count: steps, "holdout": 0})
        return simulated.counts["uploaded"] + simulated.counts["downloaded"]

    entries = data["y"].size if isinstance(data, dict) else sum(3 * len(own["tag"]) for own in data)
    assert 0 < moved(2) - moved(1) < 4 * entries  # less than a float32 for each label or state


def test_the_benchmarks_run(launches, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    monkeypatch.setitem(sys.modules, "jax", None)
    monkeypatch.setitem(sys.modules, "torch", None)
    importlib.import_module("gpu").main(["tiny"])
    assert "difference from the CPU" in capsys.readouterr().out and launches["descend"]
