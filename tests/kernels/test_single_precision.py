"""The float32 kernels of networks, against float64."""

import numpy as np
import pytest

from pgmlang.autodiff import dropout
from pgmlang.autodiff.evaluate import matmul
from pgmlang.graph.expr import Mask
from pgmlang.graph.sparse import from_dense
from pgmlang.kernels.energy import descent, descent32
from pgmlang.kernels.linalg import dense32, optimiser_steps, sparse32

STYLES = [
    {},
    {"tol": 0.005},
    {"tol": 0.005, "fastest": 2.0},
    {"tol": 0.005, "momentum": 0.5, "nesterov": True},
    {"mirror": False, "rate": 0.05, "entropy": 0.0, "momentum": 0.5, "tol": 0.005},
    {"mirror": False, "rate": 0.01, "steps": 2},
]


def job_of(activation, style, real, rows=slice(None)):
    random = np.random.default_rng(activation)
    matrix = 0.3 * random.normal(size=(11, 7)).astype(real)
    bias, mix, slopes = (random.normal(size=(21, n))[rows].astype(real) for n in (11, 11, 7))
    slopes *= np.linspace(0.1, 2, 21, dtype=real)[rows, None]  # so that some examples converge sooner
    start = random.uniform(0.3, 0.7, (21, 7))[rows].astype(real)
    options = {"bowl": 0.2, "mirror": True, "nesterov": False, "steps": 20, "rate": 0.5, "fastest": 0.0}
    options |= {"momentum": 0.0, "entropy": 0.6, "tol": 0.0, **style}
    return descent.Job(matrix, bias, mix, slopes, start, np.empty(len(start), np.int64), activation, **options)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("activation", range(len(descent.ACTIVATIONS)))
def test_lanes_take_the_same_steps(activation, style):
    truth, lanes = job_of(activation, style, float), job_of(activation, style, np.float32)
    alone = job_of(activation, style, np.float32, slice(17, 18))
    descent.run(truth)
    descent32.run(lanes)
    descent32.run(alone)
    assert lanes.position == pytest.approx(truth.position, abs=2e-5)
    assert (lanes.steps_taken == truth.steps_taken).all() and (alone.position == lanes.position[17]).all()
    if truth.tol:  # examples must stop at different steps, or no lane would be refilled while others go on
        assert len(set(truth.steps_taken)) > 1
    else:
        assert (truth.steps_taken == -1).all()


@pytest.mark.parametrize(("run", "real"), [(descent.run, float), (descent32.run, np.float32)])
@pytest.mark.parametrize("style", [{"steps": 10**12}, {"steps": 10**12, "tol": 0.005}], ids=["endless", "converging"])
def test_a_deadline_cuts_the_steps_and_changes_none(run, real, style, monkeypatch):
    """On a clock by which a step takes one second."""
    now = [0.0]

    def timed(job):
        run(job)
        now[0] += job.steps

    monkeypatch.setattr(descent, "clock", lambda: now[0])
    monkeypatch.setattr(descent, "_TRIAL_WORK", 1)
    job = job_of(0, style, real)
    steps = descent.run_until(1000.0, timed, job)
    assert now[0] <= 1000 and ((job.steps_taken >= 0).all() if job.tol else steps > 500)
    run(expected := job_of(0, style if job.tol else {"steps": steps}, real))
    assert job.position == pytest.approx(expected.position) and (job.steps_taken == expected.steps_taken).all()


@pytest.mark.parametrize("style", STYLES[:2])
def test_lanes_reach_the_corners_and_keep_a_nan(style):
    job = job_of(0, style, np.float32)
    job.slopes[:, :2], job.slopes[3, 4] = [-1e8, 1e8], np.nan
    descent32.run(job)
    assert np.isnan(job.position[3]).any() and (np.delete(job.position, 3, 0)[:, :2] == [0, 1]).all()


@pytest.mark.parametrize(
    "shape", [(1, 5, 16), (7, 1, 17), (400, 300, 301), (200, 300, 700), (3000, 40, 75), (5, 9, 3), (900, 1500, 1)]
)
def test_products(shape, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    random = np.random.default_rng(0)
    a, b = random.normal(size=shape[:2]) * (random.random(shape[:2]) < 0.3), random.normal(size=shape[1:])
    for left in (a, 1.0 * (a != 0)):
        np.testing.assert_allclose(sparse32.multiply(from_dense(left), b), left @ b, atol=1e-4)
    for orders in ("CC", "CF", "FC"):
        found = dense32.multiply(a.astype(np.float32, orders[0]), b.astype(np.float32, orders[1]))
        np.testing.assert_allclose(found, a @ b, atol=1e-4)


@pytest.mark.parametrize("width", [1, 15, 16])
def test_large_products_of_any_width_stay_out_of_blas(width, monkeypatch):
    """Its threads would go on spinning, and slow down ours or another process."""
    random, multiply, calls = np.random.default_rng(0), dense32.multiply, []
    monkeypatch.setattr(dense32, "multiply", lambda *args: calls.append(args) or multiply(*args))
    a, b = random.random((300, 983), np.float32), random.random((width, 983), np.float32).T
    np.testing.assert_allclose(matmul(a, b), a.astype(float) @ b, rtol=1e-5)
    assert calls


@pytest.mark.parametrize("threads", ["1", "8"])
@pytest.mark.parametrize("shape", [(7, 5, 32), (400, 300, 301), (9000, 40, 75), (0, 5, 40), (5, 0, 40)])
def test_products_finish_a_layer(shape, threads, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
    random = np.random.default_rng(0)
    a, b = random.normal(size=shape[:2]) * (random.random(shape[:2]) < 0.3), random.normal(size=shape[1:])
    bias = np.append(np.nan, random.normal(size=shape[2] - 1))
    for floor in (0.0, -np.inf):
        truth = np.maximum(a @ b + bias, floor)
        np.testing.assert_allclose(sparse32.multiply(from_dense(a), b, bias, floor), truth, atol=1e-4)
        found = dense32.multiply(a.astype(np.float32), b.astype(np.float32), bias, floor)
        np.testing.assert_allclose(found, truth, atol=1e-4)


@pytest.mark.parametrize("style", STYLES[:2])
def test_lanes_give_the_same_on_any_number_of_threads(style, monkeypatch):
    jobs = [job_of(0, {**style, "steps": 400}, np.float32, np.arange(999) % 21) for _ in range(2)]
    for threads, job in zip("14", jobs, strict=True):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        descent32.run(job)
    assert (jobs[0].position == jobs[1].position).all() and (jobs[1].position[:21] == jobs[1].position[966:987]).all()


def test_masks_are_the_same():
    rows = dropout.identities(3, [np.arange(200)])
    for node in (Mask((200, 3, 7), (), 0.3, rows), Mask((200,), (), 0.6, rows, np.arange(200, dtype=np.int32) % 9)):
        np.testing.assert_allclose(dropout.mask(node, 5, np.float32), dropout.mask(node, 5), rtol=1e-6)


@pytest.mark.parametrize(("real", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_adam_is_the_published_rule(real, tolerance):
    random = np.random.default_rng(0)
    truth, mean, square = random.normal(size=50), 0, 0
    point, moments = truth.astype(real), np.zeros((2, 50), real)
    for step in range(1, 6):
        gradient = random.normal(size=50)
        squares = optimiser_steps.adam(point, gradient.astype(real), moments, step, 0.1, 0.0, l2=0.3)
        assert squares == pytest.approx(truth @ truth, rel=tolerance)
        gradient += 0.3 * truth
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        truth = truth - 0.1 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    assert point == pytest.approx(truth, abs=tolerance)
