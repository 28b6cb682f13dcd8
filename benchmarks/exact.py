"""Exact inference beside pyAgrum and pgmpy: all marginals of each network, with five leaves observed.

python benchmarks/exact.py [NETWORK ...]

Each library runs in a process of its own, one after another, so that its peak memory is its own and it can be stopped.
"""

import gzip
import logging
import multiprocessing
import resource
import statistics
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import need_data, table, timed

MOST_BYTES = 8 * 10**9
MOST_SECONDS = 90


def observations(path):
    """Five leaves, with the values of one draw from the network."""
    import pgmlang

    model = pgmlang.load(path)
    graph, draw = model.ground(), model.sample(seed=0)
    parents = {number for group in graph.groups for number in group.scopes[:, :-1].ravel().tolist()}
    leaves = [name for number, name in enumerate(draw) if number not in parents]
    return {str(name): str(draw[name][0]) for name in np.random.default_rng(0).permutation(leaves)[:5]}


def with_pgmlang(path, given):
    import pgmlang

    model = pgmlang.load(path)
    return lambda: dict(model.infer(given=given, method="exact"))


def with_pyagrum(path, given):
    import pyagrum

    pyagrum.setNumberOfThreads(multiprocessing.cpu_count())
    network = pyagrum.loadBN(str(path))

    def run():
        engine = pyagrum.LazyPropagation(network)
        engine.setEvidence(given)
        engine.makeInference()
        return {name: engine.posterior(name).toarray() for name in network.names()}

    return run


def with_pgmpy(path, given):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader, XMLBIFReader

    network = (BIFReader if path.suffix == ".bif" else XMLBIFReader)(str(path)).get_model()

    def run():
        engine, free = VariableElimination(network), [name for name in network.nodes if name not in given]
        return {name: engine.query([name], given, show_progress=False).values for name in free}

    return run


def measure(library, path, given):
    """The best time, the marginals and the peak memory. Our slowest run, which loads the kernels, is a warm-up."""
    import signal

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    try:
        run = library(path, given)
    except Exception as failure:  # pyAgrum's own exceptions cannot leave the process
        raise RuntimeError(str(failure).splitlines()[0]) from None
    signal.alarm(MOST_SECONDS)
    times, marginals = [], None
    while len(times) < 1000 and sum(times) - max(times, default=0) * (library is with_pgmlang) < 1.5:
        seconds, marginals = timed(run)
        times.append(seconds)
    return min(times), marginals, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def apart(library, path, given):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(measure, library, path, given).result()
        except Exception as failure:  # out of time or memory, or the peer cannot read the file
            print(f"{library.__name__} failed on {path.name}: {failure!r}", file=sys.stderr)
            return np.inf, {}, 0


def main():
    folder, ratios = need_data() / "bif", {}
    headings = ("network", "pyAgrum", "pgmpy", "pgmlang", "speed-up", "largest difference", "our peak MB")
    row = table("Milliseconds for all marginals", *headings)
    for path in [*sorted(folder.glob("*.bif*")), *sorted(folder.glob("xmlbif/*.xml"))]:
        name = path.name.partition(".")[0]
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            plain = Path(scratch) / path.name.removesuffix(".gz").replace(".xml", ".bifxml")
            plain.write_bytes(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
            given = observations(plain)
            (seconds, ours, peak), *peers = (
                apart(library, plain, given) for library in (with_pgmlang, with_pyagrum, with_pgmpy)
            )
        differences = [max(np.abs(ours[v] - theirs[v]).max() for v in theirs) for _, theirs, _ in peers if theirs]
        best = min(MOST_SECONDS, *(time for time, _, _ in peers))  # if both fail, the speed-up is a lower bound
        ratios[name] = best, best / seconds
        times = [1e3 * time if time < np.inf else "failed" for time, _, _ in peers]
        row(
            name,
            *times,
            1e3 * seconds,
            f"{best / seconds:.1f}x",
            f"{min(differences, default=np.nan):.0e}",
            round(peak / 1e6),
        )
    for which, least in (("all networks", 0), ("those that take the peers over 10 ms", 0.01)):
        if chosen := [ratio for best, ratio in ratios.values() if best > least]:
            print(f"\nGeometric mean speed-up over {which}: {statistics.geometric_mean(chosen):.1f}x")


if __name__ == "__main__":
    main()
