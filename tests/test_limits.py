"""The memory limit: on the sum of what a call holds, and by default within what the system leaves."""

import gc
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from pgmlang.base import limits
from pgmlang.base.errors import OverBudget
from pgmlang.base.limits import Budget

MB = 10**6


def test_an_array_counts_once_and_until_it_is_freed():
    budget, array = Budget(3 * MB), np.zeros(2 * MB, np.uint8)
    view = array[:10]
    budget.hold(array, view, array.reshape(2, -1), None)
    assert budget.allows(MB) and not budget.allows(MB + 1)
    with pytest.raises(OverBudget, match="this needs 2 MB beside the 2 MB in use, more than the memory limit of 3 MB"):
        budget.require(2 * MB, "this")
    assert pickle.loads(pickle.dumps(budget)).allows(3 * MB)
    del array
    assert budget.held == 2 * MB
    del view
    assert budget.held == 0


def test_the_answer_does_not_depend_on_when_cycles_are_collected():
    budget, cycle = Budget(3 * MB), [np.zeros(2 * MB, np.uint8)]
    budget.hold(cycle[0])
    cycle.append(cycle)
    gc.disable()
    try:
        del cycle
        assert budget.held == 2 * MB and budget.allows(3 * MB)
    finally:
        gc.enable()


def test_the_system_is_asked_once_and_not_for_a_small_job(monkeypatch):
    asked = []
    monkeypatch.setattr(limits, "available_memory", lambda: asked.append(None) or 1000 * MB)
    budget = Budget()
    assert budget.allows(MB) and not asked
    assert budget.allows(500 * MB) and not budget.allows(501 * MB) and len(asked) == 1


V2 = {"proc/cgroup": "0::/jobs/mine\n", "proc/mountinfo": "30 20 0:26 / TOP rw shared:4 - cgroup2 cgroup2 rw\n"}
V1 = {
    "proc/cgroup": "5:cpu,cpuacct:/other\n4:memory:/docker/abc/mine\n0::/\n",
    "proc/mountinfo": "1 0 8:1 / / rw - ext4 /dev/sda rw\n31 20 0:27 /docker/abc TOP rw - cgroup cgroup rw,memory\n",
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 10_000),
        (V2 | {"top/jobs/mine/memory.max": "max\n", "top/jobs/mine/memory.current": "7\n"}, 10_000),
        (V2 | {"top/jobs/mine/memory.max": "1000\n", "top/jobs/mine/memory.current": "300\n"}, 700),
        (
            V2 | {"top/jobs/mine/memory.max": "1000", "top/jobs/memory.max": "2000", "top/jobs/memory.current": "1500"},
            500,
        ),
        (V2 | {"top/jobs/other/memory.max": "5"}, 10_000),
        (V2 | {"top/memory.max": "1000", "top/memory.current": "1200"}, 0),
        (
            V2
            | {"top/memory.max": "1000", "top/memory.current": "900"}
            | {"top/memory.stat": "anon 300\nfile 600\ninactive_file 400\nactive_file 200\n"},
            700,
        ),
        (V1 | {"top/mine/memory.limit_in_bytes": "1000", "top/mine/memory.usage_in_bytes": "100"}, 900),
        (
            V1
            | {"top/mine/memory.limit_in_bytes": "9223372036854771712", "top/memory.limit_in_bytes": "1000"}
            | {"top/memory.usage_in_bytes": "800", "top/memory.stat": "inactive_file 5\ntotal_inactive_file 50\n"},
            250,
        ),
    ],
    ids=["none", "no limit", "in use", "parent", "sibling", "over", "cached files", "v1 nested", "v1 parent"],
)
def test_the_limits_of_a_container(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10_000))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.replace("TOP", str(tmp_path / "top")))
    assert limits.available_memory(tmp_path / "proc") == expected


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
@pytest.mark.parametrize(("limit", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_ulimit(limit, used):
    code = f"""import psutil, resource
from pgmlang.base.limits import Budget
resource.setrlimit(resource.{limit}, (psutil.Process().memory_info().{used} + 200 * 10**6,) * 2)
print(Budget().bytes)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert 95 * MB < float(done.stdout) <= 101 * MB
