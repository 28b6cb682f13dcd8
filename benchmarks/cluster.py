"""Training on a local cluster: two one-thread workers beside one, the driver's memory, and the bytes that travel.

python benchmarks/cluster.py

Each run is a fresh process, which is the driver and the scheduler. It needs the extra `cluster`.
"""

import gzip
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from common import need_data, table, timed

ITERATIONS = 40


def received():
    """The bytes that this process has read from Dask's sockets, as the kernel counts them (Linux's tcp_info)."""
    import socket
    import struct
    from contextlib import suppress

    total = 0
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as own:
                    total += struct.unpack_from("Q", own.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256), 128)[0]
    return total


def drive(path, workers, iterations):
    import pgmlang
    from pgmlang.learning.cluster.connection import connected
    from pgmlang.learning.optim.monitor import Monitor

    counts, step = {}, Monitor.step

    def counting(monitor, *args):
        step(monitor, *args)
        if monitor.steps in (2, int(iterations)):
            counts[monitor.steps] = received() + sum(client.run(received).values())

    Monitor.step = counting
    os.environ["NUMBA_NUM_THREADS"] = "1"
    with connected(f"local:{workers}") as client:
        del os.environ["NUMBA_NUM_THREADS"]  # it was for the workers, who wait while the driver works
        model = pgmlang.load("ner_chain")
        seconds, fitted = timed(
            lambda: model.fit(sorted(Path(path).iterdir()), client=client, iterations=int(iterations), tol=0)
        )
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    (first, before), (last, after) = counts.items()
    found = {
        "fit": seconds,
        "driver": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000),
        "worker": round(max(peaks.values()) / 1000),
        "bytes": (after - before) / (last - first),
        "parameters": sum(own.size for own in fitted.params.values()),
    }
    print(json.dumps(found | fitted.history[0]))


def run(path, workers, iterations=ITERATIONS):
    command = [sys.executable, __file__, "drive", str(path), str(workers), str(iterations)]
    seconds, output = timed(lambda: subprocess.check_output(command))
    return json.loads(output) | {"whole": seconds}


def main():
    text = gzip.decompress((need_data() / "sequence" / "conll2002" / "ned.train.gz").read_bytes())
    cases = [(10, 1), (10, 2), (1, 2)]
    row = table(
        f"ner_chain on Dutch, with a file for each copy, {ITERATIONS} iterations",
        *("copies", "workers", "process, s", "fit, s", "iterations, s", "evaluations", "objective"),
        *("driver MB", "worker MB", "MB an iteration"),
    )
    with tempfile.TemporaryDirectory() as folder:
        found = {}
        for copies, workers in cases:
            path = Path(tempfile.mkdtemp(dir=folder))
            for copy in range(copies):
                (path / f"{copy}.conll").write_bytes(text)
            own = found[copies, workers] = run(path, workers)
            times = (own[key] for key in ("whole", "fit", "seconds", "evaluations"))
            row(copies, workers, *times, f"{own['objective']:.2f}", own["driver"], own["worker"], own["bytes"] / 1e6)
    print(f"\n{own['parameters']:,} weights are {8e-6 * own['parameters']:.1f} MB.")
    for key, name in (("whole", "process"), ("fit", "fit"), ("seconds", "iterations")):
        print(f"\nTwo workers over one, {name}: {found[10, 1][key] / found[10, 2][key]:.2f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["drive"]:
        drive(*sys.argv[2:])
    else:
        main()
