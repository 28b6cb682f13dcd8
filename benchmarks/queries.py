"""Small queries beside pyAgrum in CPU time on one thread; large ones on all threads; and the wait of a first run.

python benchmarks/queries.py [repeated] [fresh] [threads] [compiling] [NETWORK ...]
"""

import gzip
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from common import need_data, table, timed
from exact import observations

import pgmlang
from pgmlang.kernels.runtime import jit

# pyAgrum cannot read child. It takes from a second to a minute for the `LARGE`, which are asked only once.
LARGE = ("barley", "link", "munin1")
NETWORKS = (
    "cancer",
    "survey",
    "asia",
    "alarm",
    "insurance",
    "hepar2",
    "andes",
    "pigs",
    "water",
    "pathfinder",
)
FRESH = """
import time, {library}
start = time.thread_time()
{load}
loaded = time.thread_time()
{query}
print(time.thread_time() - loaded, time.thread_time() - start)
"""
STEPS = {
    "pyagrum": {
        "load": "pyagrum.setNumberOfThreads(1); network = pyagrum.loadBN(path)",
        "query": "engine = pyagrum.LazyPropagation(network); [engine.posterior(v).toarray() for v in network.names()]",
    },
    "pgmlang": {"load": "model = pgmlang.load(path)", "query": "dict(model.infer())"},
}
FIRST_JOBS = {
    "marginals of `asia`": "pgmlang.load('asia').infer()",
    "marginals of pigs": "pgmlang.load(data / 'bif/pigs.bif').infer()",
    "`bp` on `ising`, 300 by 300": "pgmlang.load('ising', {'N': 300}).infer(method='bp')",
    "`fit` of `ner_chain`": "pgmlang.load('ner_chain').fit(data / 'sequence/conll2002/ned.testa.gz', iterations=3)",
    "`fit` of `spen`": "x = np.sin(np.arange(6e4)).reshape(600, -1); "
    "pgmlang.load('spen').fit({'x': x, 'y': x[:, :20] > 0}, epochs=1)",
}


def python(code, **environment):
    """The numbers that a fresh process prints. It may keep its bytecode, as an installed package does."""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "", **environment}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True)
    return [float(word) for word in done.stdout.split()]


def seconds_per_call(function, cases):
    """The mean time of a call in the best of three rounds. A round ends early after a quarter of a second."""
    function(cases[0])
    means = []
    while len(means) < 3 and sum(means) < 1:
        start = time.process_time()
        for count, case in enumerate(cases, 1):
            function(case)
            if count < 10 and time.process_time() - start > 0.025 * count + 0.2:
                break
        means.append((time.process_time() - start) / count)
    return min(means)


def network_files(folder, names=NETWORKS):
    for name in [name for name in names if name in sys.argv] or names:
        (source,) = (need_data() / "bif").glob(f"{name}.bif*")
        content = source.read_bytes()
        (path := folder / f"{name}.bif").write_bytes(gzip.decompress(content) if source.suffix == ".gz" else content)
        yield name, path


def repeated(folder):
    import pyagrum

    def ours(model, given):
        return dict(model.infer(given=given))

    def theirs(engine, names, given):
        engine.setEvidence(given)
        return [engine.posterior(name).toarray() for name in names]

    pyagrum.setNumberOfThreads(1)
    row = table("Milliseconds for all marginals, with new evidence each", "network", "pyAgrum", "pgmlang", "speed-up")
    for name, path in network_files(folder):
        model, network, leaves = pgmlang.load(path), pyagrum.loadBN(str(path)), observations(path)
        draws = model.sample(n=30, seed=1)
        cases = [{leaf: str(draws[leaf][at]) for leaf in leaves} for at in range(30)]
        peer = seconds_per_call(partial(theirs, pyagrum.LazyPropagation(network), list(model.infer())), cases)
        taken = seconds_per_call(partial(ours, model), cases)
        row(name, 1e3 * peer, 1e3 * taken, f"{peer / taken:.1f}x")


def fresh(folder):
    def first_query(library, path):
        code = f"path = {str(path)!r}" + FRESH.format(library=library, **STEPS[library])
        runs = [python(code)]
        runs += [python(code) for _ in range(4 if runs[0][1] < 1 else 0)]
        return [1e3 * min(times) for times in zip(*runs, strict=True)]

    headings = ("network", "pyAgrum", "pgmlang", "speed-up", "pyAgrum, with reading", "pgmlang", "speed-up")
    row, ratios = table("Milliseconds for the first query of a fresh process", *headings), []
    for name, path in network_files(folder, (*NETWORKS, *LARGE)):
        pgmlang.load(path).infer()  # fills the cache
        pairs = list(zip(first_query("pyagrum", path), first_query("pgmlang", path), strict=True))
        ratios.append([peer / taken for peer, taken in pairs])
        row(name, *(cell for peer, taken in pairs for cell in (peer, taken, f"{peer / taken:.1f}x")))
    query, with_reading = map(statistics.geometric_mean, zip(*ratios, strict=True))
    row("geometric mean", "", "", f"{query:.1f}x", "", "", f"{with_reading:.1f}x")


def threads(_):
    def seconds(job, count):
        os.environ["NUMBA_NUM_THREADS"] = str(count)
        return min(timed(job)[0] for _ in range(2))

    path, grid = need_data() / "bif/munin1.bif.gz", pgmlang.load("ising", {"N": 19})
    jobs = {
        "marginals of munin1": partial(pgmlang.load(path).infer, given=observations(path), method="exact"),
        "marginals of `ising`, 19 by 19": partial(grid.infer, method="exact"),
        "its best assignment": partial(grid.map, method="exact"),
    }
    row = table("Seconds on the clock for large junction trees", "job", "one thread", f"{os.cpu_count()} threads")
    for name, job in jobs.items():
        row(name, *(seconds(job, count) for count in (1, os.cpu_count())))


def compiling(folder):
    row = table("Seconds that a job waits for kernels", "job", "with an empty cache", "the next time")
    start = f"import pathlib, numpy as np, pgmlang; data = pathlib.Path({str(need_data())!r})"
    for number, (name, job) in enumerate(FIRST_JOBS.items()):
        code = f"{start}; {job}; print(pgmlang.kernels.runtime.jit.loading_seconds())"
        row(name, *(python(code, NUMBA_CACHE_DIR=str(folder / str(number)))[0] for _ in range(2)))


if __name__ == "__main__":
    jit.always_compile()
    jobs = (repeated, fresh, threads, compiling)
    for job in [job for job in jobs if job.__name__ in sys.argv] or jobs:
        os.environ["NUMBA_NUM_THREADS"] = "1"
        with tempfile.TemporaryDirectory() as scratch:
            job(Path(scratch))
