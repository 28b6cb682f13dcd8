"""Where a job runs, and what a user is told when it cannot run on the GPU."""

import ctypes.util
import gc
import importlib.util
import json
import multiprocessing
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import pgmlang
from pgmlang.kernels import devices
from pgmlang.kernels.cuda import device
from tests.learning.fields import PAIRS, TREE, TRIPLE

GRID = pgmlang.load("ising", {"N": 12})
BP = {"method": "bp", "iterations": 5}


def _raising(failure):
    def fail(*_, **__):
        raise type(failure)(*failure.args)

    return fail


@pytest.fixture(params=["CuPy", "driver", "new driver", "device", "version", "libraries", "memory"])
def remedy(request, monkeypatch, unopened):
    """Takes something away. Returns what the message must then advise."""
    if request.param == "CuPy":
        find = importlib.util.find_spec
        monkeypatch.setattr(
            importlib.util, "find_spec", lambda name, *rest: None if name == "cupy" else find(name, *rest)
        )
        return "pip install 'cupy-cuda13x[ctk]'"
    if request.param == "driver":
        pytest.importorskip("cupy")
        monkeypatch.setattr(device, "_DRIVER", "no-such-driver")
        return "install NVIDIA's driver"
    cupy = request.getfixturevalue("simulated")
    runtime, error = cupy.cuda.runtime, cupy.CUDARuntimeError
    owner, name, value, advice = {
        "new driver": (runtime, "getDevice", _raising(error("cudaErrorInsufficientDriver")), "update NVIDIA's driver"),
        "device": (runtime, "getDevice", _raising(error("cudaErrorNoDevice")), "CUDA_VISIBLE_DEVICES"),
        "version": (cupy, "__version__", "13.6.0", "upgrade it"),
        "libraries": (cupy, "matmul", _raising(ImportError("libcublas.so.13\nand more")), "[ctk]"),
        "memory": (cupy, "asarray", _raising(cupy.OutOfMemoryError()), "end what else uses the GPU"),
    }[request.param]
    monkeypatch.setattr(owner, name, value)
    return advice


def test_without_a_gpu_cuda_gives_the_remedy_and_auto_takes_the_cpu(remedy, cli, monkeypatch):
    status, out, err = cli("infer", "ising", "--backend", "cuda")
    assert (status, out) == (1, "") and remedy in err and err.count("hint:") == 1 and "'cpu' or 'auto'" in err
    assert len(err.splitlines()) == 2
    status, out, _ = cli("info")
    assert status == 0 and "not usable" in out and remedy in out
    monkeypatch.setattr(devices, "GAINFUL_STEPS", 0)
    assert GRID.infer(**BP).log_z == GRID.infer(**BP, backend="cpu").log_z


def test_a_failed_probe_does_not_keep_the_job_that_made_it(remedy, monkeypatch):
    monkeypatch.setattr(devices, "GAINFUL_STEPS", 0)
    model = pgmlang.load("ising", {"N": 3})
    graph = weakref.ref(model.ground())
    model.infer(method="bp")
    del model
    gc.collect()
    assert devices.obstacle() and graph() is None


def test_the_real_cupy_without_a_driver(monkeypatch, unopened):
    cupy = pytest.importorskip("cupy")
    if ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a driver")
    monkeypatch.setattr(device, "_import_cupy", lambda: cupy)
    with pytest.raises(pgmlang.Error, match="found no usable GPU"):
        GRID.infer(backend="cuda")


def test_small_jobs_do_not_import_cupy():
    script = (
        "import sys, pgmlang; pgmlang.load('ising').infer(method='bp'); print([m for m in sys.modules if 'cupy' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[3], text=True) == "[]\n"


def test_info(launches, cli):
    summary = json.loads(cli("info", "--json")[1])
    assert summary["versions"]["numpy"] == np.__version__ and summary["backends"]["cpu"]["threads"] >= 1
    assert summary["backends"]["cuda"]["usable"] and device.device().name in cli("info")[1]


def test_auto_takes_the_gpu_only_for_large_jobs(launches, monkeypatch):
    GRID.infer(**BP)
    TREE.model().fit(TREE.data(40), iterations=2)
    assert not launches
    monkeypatch.setattr(devices, "GAINFUL_STEPS", 4 * 264)
    GRID.infer(**BP, backend="cpu")
    GRID.infer(**BP, schedule="sequential")
    pgmlang.load("ising", {"N": 11}).infer(**BP)
    assert not launches
    GRID.infer(**BP)
    assert launches["deliver"]


def test_auto_leaves_a_gpu_that_fails_its_check(simulated, monkeypatch):
    monkeypatch.setattr(devices, "GAINFUL_STEPS", 0)
    monkeypatch.setattr(simulated, "matmul", lambda a, b: a)
    simulated.counts.clear()
    GRID.infer(**BP)
    assert not simulated.counts["collect"]
    with pytest.raises(pgmlang.Error, match="disagrees with the CPU on arrays"):
        GRID.infer(backend="cuda")


def _log_z(backend):
    return GRID.infer(**BP, backend=backend).log_z


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_leaves_its_parents_gpu_alone(always_gpu):
    on_gpu = _log_z("auto")
    assert always_gpu["deliver"]
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(pgmlang.Error, match=r"forked.*\n.*spawn"):
        pool.apply(_log_z, ["cuda"])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(_log_z, ["auto"]) == pytest.approx(on_gpu)
    assert _log_z("cuda") == on_gpu


def test_too_little_memory(simulated, monkeypatch):
    devices.require_gpu()
    monkeypatch.setattr(devices, "GAINFUL_STEPS", 0)
    monkeypatch.setattr(simulated.memory, "total", simulated.memory.used + 10_000)
    with pytest.raises(pgmlang.Error, match=r"needs \d\S* kB of the GPU's memory, and \S+ kB is free\n.*smaller"):
        GRID.infer(**BP, backend="cuda")
    assert GRID.infer(**BP).log_z == GRID.infer(**BP, backend="cpu").log_z
    model, data = TREE.model(), TREE.data(100)
    with pytest.raises(pgmlang.Error, match=r"ran out of the GPU's memory\n.*'cpu' or 'auto'"):
        model.fit(data, iterations=3, backend="cuda")
    on_cpu = model.fit(data, iterations=3, backend="cpu")
    assert model.fit(data, iterations=3).history[0]["curve"] == on_cpu.history[0]["curve"]
    assert on_cpu.evaluate(data)["accuracy"] == on_cpu.evaluate(data, backend="cpu")["accuracy"]
    assert on_cpu.loss(data)[0] == on_cpu.loss(data, backend="cpu")[0]


COUNT = pgmlang.compile("var y[40] : bool\nrequire sum(y) == 3")
LOOPS = PAIRS.model().with_params(PAIRS.weights()), PAIRS.data(3)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("the method 'enumerate'", lambda **where: pgmlang.load("asia").infer(method="enumerate", **where)),
        ("the junction tree", lambda **where: pgmlang.load("asia").map(method="exact", **where)),
        ("'sample'", lambda **where: pgmlang.load("asia").sample(**where)),
        ("the schedule 'residual'", lambda **where: GRID.infer(**BP, schedule="residual", **where)),
        ("the count factor", lambda **where: COUNT.infer(method="bp", **where)),
        ("the method 'icm'", lambda **where: GRID.map(method="icm", **where)),
        ("the junction tree", lambda **where: LOOPS[0].fit(LOOPS[1], iterations=2, **where)),
        ("the junction tree", lambda **where: LOOPS[0].predict(LOOPS[1], **where)),
        ("'likelihood' with inference=bp", lambda **where: LOOPS[0].loss(LOOPS[1], inference="bp", **where)),
        ("'moments'", lambda **where: TRIPLE.model(scaled=False).fit(TRIPLE.data(60), method="moments", **where)),
    ],
)
def test_what_has_no_kernel_is_refused_by_name_or_runs_on_the_cpu(always_gpu, name, call):
    with pytest.raises(pgmlang.Error, match=f"{name}.* has no CUDA kernel\n.*'auto'"):
        call(backend="cuda")
    call(backend="auto")


def test_cupy_arrays_are_inputs(launches, monkeypatch):
    cupy = device.device().cupy
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    model = pgmlang.compile(
        "input x[N] : real\nvar y[N] : bool\nparam w[2]\nfactor f = (w[0] * x[i] + w[1]) * y[i] for i in N"
    )
    x, w = np.random.default_rng(0).normal(size=(4, 3)), np.array([0.5, -1.0])

    def answers(own):
        weighted = model.with_params({"w": own(w)})
        by_name, by_example = {"x": own(x), "y": own(x > 0)}, [{"x": own(row), "y": own(row > 0)} for row in x]
        in_a_list = {"x": list(map(own, x)), "y": x > 0}
        losses = [weighted.loss(data)[0] for data in (by_name, by_example, in_a_list)]
        return [*losses, weighted.infer({"x": own(x[0])}).log_z, weighted.score({"y": own(x[0] > 0)}, {"x": x[0]})]

    assert answers(cupy.asarray) == answers(np.asarray)
    assert model.infer({"x": x[0]}, given={"y": cupy.asarray(x[0] > 0)}).log_z == 0
