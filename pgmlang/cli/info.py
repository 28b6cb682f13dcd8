"""What `pgmlang info` reports."""

from __future__ import annotations

import platform
from contextlib import suppress
from typing import Any

from pgmlang.base.errors import plural
from pgmlang.base.limits import show_bytes
from pgmlang.base.version import __version__
from pgmlang.kernels import devices
from pgmlang.kernels.runtime import parallel


def summarise() -> dict[str, Any]:
    from importlib import metadata

    from pgmlang.kernels.cuda.device import device

    versions = {"pgmlang": __version__, "python": platform.python_version()}
    for name in ("numpy", "scipy", "numba", "cupy", "cupy-cuda12x", "cupy-cuda13x"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    cuda: dict[str, Any]
    if failure := devices.obstacle():
        cuda = {"usable": False, "cause": failure.cause, "hint": failure.hint}
    else:
        gpu = device()
        major, minor = divmod(gpu.cupy.cuda.runtime.driverGetVersion() // 10, 100)
        cuda = {"usable": True, "name": gpu.name, "memory": gpu.memory, "free": gpu.free_bytes()}
        versions["CUDA driver"] = f"{major}.{minor}"
    cpu = {"usable": True, "name": platform.machine(), "threads": parallel.thread_count()}
    return {"versions": versions, "backends": {"cpu": cpu, "cuda": cuda}}


def text(summary: dict[str, Any]) -> str:
    cpu, cuda = summary["backends"]["cpu"], summary["backends"]["cuda"]
    if cuda["usable"]:
        gpu = f"{cuda['name']}, {show_bytes(cuda['free'])} free of {show_bytes(cuda['memory'])}, self-check passed"
    else:
        gpu = f"not usable: {cuda['cause']}\n      hint: {cuda['hint']}"
    versions = ", ".join(f"{name} {version}" for name, version in summary["versions"].items())
    return f"{versions}\ncpu   {cpu['name']}, {plural(cpu['threads'], 'thread')}\ncuda  {gpu}"
