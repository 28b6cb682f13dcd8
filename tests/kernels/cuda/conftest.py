"""With PGMLANG_TEST_GPU=1 these tests use the real device. Otherwise its kernels are built for the host."""

import os
import shutil
import sys

import numpy as np
import pytest

from pgmlang.kernels import devices
from pgmlang.kernels.cuda import arrays, device, launch
from tests.kernels.cuda import stand_in

REAL = bool(os.environ.get("PGMLANG_TEST_GPU"))


def _forget():
    for cached in (device._open, launch.module, devices.obstacle, devices._usable):
        cached.cache_clear()


@pytest.fixture
def unopened():
    """No device is known before the test, or after it."""
    _forget()
    yield
    _forget()


@pytest.fixture
def simulated(monkeypatch, unopened):
    """The stand-in for CuPy. It also checks that what is uploaded once never changes."""
    if not shutil.which("g++") or sys.platform != "linux":
        pytest.skip("building the kernels for the host needs g++ and Linux")
    kept = arrays.kept

    def checked(constant, dtype=None):
        own = kept(constant, dtype)
        assert own is constant or isinstance(constant, arrays.Resident) or _same(own.raw._values, constant)
        return own

    monkeypatch.setattr(device, "_import_cupy", lambda: stand_in)
    monkeypatch.setattr(arrays, "kept", checked)
    return stand_in


def _same(copy, original):
    return np.array_equal(copy, original.astype(copy.dtype), equal_nan=True)


@pytest.fixture
def launches(request, monkeypatch):
    """Opens the device, and counts the launches of each kernel."""
    if not REAL:
        request.getfixturevalue("simulated")
        monkeypatch.setattr("pgmlang.kernels.cuda.self_check.fault", lambda: None)  # which has its own tests
    devices.require_gpu()
    counts, prepare = stand_in.Counter(), launch.Module.prepare

    def counted(self, kernel, threads, /, **arguments):
        counts[kernel] += 1
        return prepare(self, kernel, threads, **arguments)

    monkeypatch.setattr(launch.Module, "prepare", counted)
    return counts


@pytest.fixture
def always_gpu(launches, monkeypatch):
    """`auto` takes the GPU for the smallest job, so that a test written for the CPU runs there unchanged."""
    monkeypatch.setattr(devices, "GAINFUL_STEPS", 0)
    return launches
