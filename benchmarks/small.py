"""Small calls and small jobs beside their peers, in CPU time on one thread.

python benchmarks/small.py [tables] [queries] [fresh] [sentence] [chain]
"""

import gzip
import itertools
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import need_data, table
from exact import observations

import pgmlang
from pgmlang.kernels.runtime import jit

NETWORKS = ("asia", "alarm", "insurance", "hepar2", "andes", "pigs", "water", "pathfinder")
FIRST_QUERY = {
    "pgmlang": ("import pgmlang; model = pgmlang.load(path)", "dict(model.infer())"),
    "pyagrum": (
        "import pyagrum; pyagrum.setNumberOfThreads(1); network = pyagrum.loadBN(path)",
        "engine = pyagrum.LazyPropagation(network); [engine.posterior(name).toarray() for name in network.names()]",
    ),
}


def milliseconds(function, cases, rounds=3):
    """The least mean time of a call. A round ends early after a quarter of a second."""
    function(cases[0])
    means = []
    for _ in range(rounds):
        start = time.process_time()
        for count, case in enumerate(cases, 1):
            function(case)
            mean = (time.process_time() - start) / count
            if mean * count > 0.25:
                break
        means.append(mean)
    return 1e3 * min(means)


def network_files(folder):
    for name in NETWORKS:
        (source,) = (need_data() / "bif").glob(f"{name}.bif*")
        content = source.read_bytes()
        (path := folder / f"{name}.bif").write_bytes(gzip.decompress(content) if source.suffix == ".gz" else content)
        yield name, path


def tables(_):
    numbers = np.random.default_rng(0).normal(size=(300, 450, 2)).round(4).tolist()
    text = f"var a : 0..299\nvar b : 0..449\nvar c : 0..1\nfactor f = {numbers}[a, b, c]"
    table("Compiling a model", "numbers in its tables", "ms")("270,000", milliseconds(pgmlang.compile, [text]))


def queries(folder):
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
        peer = milliseconds(partial(theirs, pyagrum.LazyPropagation(network), list(model.infer())), cases)
        taken = milliseconds(partial(ours, model), cases)
        row(name, peer, taken, f"{peer / taken:.1f}x")


def fresh(folder):
    def first_query(library, path):
        load, query = FIRST_QUERY[library]
        code = f"import time; path = {str(path)!r}; {load}; start = time.thread_time(); {query}"
        command = [sys.executable, "-c", f"{code}; print(time.thread_time() - start)"]
        return 1e3 * float(subprocess.check_output(command, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}))

    row = table("Milliseconds for the first query of a fresh process", "network", "pyAgrum", "pgmlang", "speed-up")
    for name, path in network_files(folder):
        peer, taken = (min(first_query(library, path) for _ in range(2)) for library in ("pyagrum", "pgmlang"))
        row(name, peer, taken, f"{peer / taken:.2f}x")


def sentence(folder):
    import crfsuite_peer
    import pycrfsuite

    (path,) = (need_data() / "sequence").glob("*/*ned.train*")
    sentences = list(itertools.islice(crfsuite_peer.sentences(path), 1600))
    examples = [
        dict(zip(("word", "pos", "tag"), map(list, zip(*rows, strict=True)), strict=True)) for rows in sentences
    ]
    model = pgmlang.load("ner_chain").fit(examples[:1500], iterations=10)
    trainer, tagger = pycrfsuite.Trainer(params={"max_iterations": 10}, verbose=False), pycrfsuite.Tagger()
    for rows, example in zip(sentences[:1500], examples, strict=False):
        trainer.append(crfsuite_peer.features(rows), example["tag"])
    trainer.train(str(folder / "tagger"))
    tagger.open(str(folder / "tagger"))
    inputs = [{"word": example["word"], "pos": example["pos"]} for example in examples[1500:1530]]
    row = table("Tagging one sentence", "call", "ms")
    row("python-crfsuite", milliseconds(lambda rows: tagger.tag(crfsuite_peer.features(rows)), sentences[1500:1530]))
    row("map", milliseconds(model.map, inputs))
    row("predict", milliseconds(lambda example: model.predict([example]), inputs))


def chain(_):
    random = np.random.default_rng(0)
    model = pgmlang.compile(f"""
        input unary[T, 5] : real
        var y[T] : 0..4
        factor emission = unary[t, y[t]] for t in T
        factor step = {random.normal(size=(5, 5)).tolist()}[y[s], y[t]] for s, t in chain(T)""")
    row = table("Exact marginals of a chain with five states", "length", "ms")
    for length in (10**5, 10**6, 10**7):
        row(f"{length:,}", milliseconds(model.infer, [{"unary": random.normal(size=(length, 5))}], rounds=1))


if __name__ == "__main__":
    jit.always_compile()
    for job in (tables, queries, fresh, sentence, chain):
        if job.__name__ in (sys.argv[1:] or [job.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                job(Path(scratch))
