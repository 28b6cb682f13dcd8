"""The library from several threads and processes. All of it runs in a child, so that an abort would be seen."""

import faulthandler
import multiprocessing
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pgmlang
from pgmlang.base import errors, resources
from pgmlang.kernels.runtime import jit
from tests.learning.tagging import CHAIN, SKIP, sentences

DATA = sentences(30)


def infer(models):
    return models["grid"].infer(method="bp")["s"]


def best(models):
    return models["grid"].map(method="bp", iterations=20)["s"]


def fit(models):
    return models["tagger"].fit(DATA, method="camel", l2=1, iterations=12).params["link"]


def predict(models):
    return np.concatenate([own["tag"] for own in models["fitted"].predict(DATA, marginals=True)])


def parse(_):
    return pgmlang.load("asia").infer(given={"xray": "yes"}, method="exact")["smoke"]


def tiny(models):
    return models["tiny"].infer(given={"wet": True})["rain"]


def fail(models):
    try:
        pgmlang.compile("var x : bool\nfactor f = y")
    except pgmlang.Error as failure:
        raise errors.Infeasible(failure.cause, failure.at, "a hint") from None


def call(job, models):
    return job(models)


JOBS = [infer, best, fit, predict, parse, tiny]


def made():
    tagger = pgmlang.compile(CHAIN + SKIP)
    fitted = tagger.fit(DATA, iterations=0)
    fitted = fitted.with_params(
        {name: np.cos(np.arange(own.size)).reshape(own.shape) for name, own in fitted.params.items()}
    )
    grid, tiny = pgmlang.load("ising", {"N": 120}), pgmlang.load("sprinkler")
    return {"grid": grid, "tiny": tiny, "tagger": tagger, "fitted": fitted}


def check(found, expected):
    for own, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, wanted, atol=1e-6)


def main():
    faulthandler.dump_traceback_later(400, exit=True)
    models = made()
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(6) as pool:  # before any kernel is loaded, so that they race to load them
        in_threads = list(pool.map(call, JOBS * 3, [models] * 3 * len(JOBS)))
    expected = [job(models) for job in JOBS]
    check(in_threads, expected * 3)
    for start in sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())):
        holding = threading.Event()

        def load_slowly(holding=holding):
            with jit._Process.lock:
                holding.set()
                time.sleep(0.2)

        threading.Thread(target=load_slowly).start()
        holding.wait()
        with multiprocessing.get_context(start).Pool(2) as pool:
            assert pool.apply(can_load_kernels)
            check(pool.starmap(call, [(job, models) for job in JOBS]), expected)
            with pytest.raises(pgmlang.Infeasible) as remote:
                pool.apply(fail, [models])
            with pytest.raises(pgmlang.Infeasible) as local:
                fail(models)
            assert str(remote.value) == str(local.value) and remote.value.at.line == 2
    print("done")


def can_load_kernels():
    return jit._Process.lock.acquire(timeout=20) and jit._Process.lock.release() is None


def test_threads_and_pools_give_the_same_answers():
    command = [sys.executable, "-c", "from tests.test_concurrency import main; main()"]
    child = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert (child.returncode, child.stdout) == (0, "done\n"), child.stderr


@pytest.mark.parametrize(
    "kind", [own for own in vars(errors).values() if isinstance(own, type) and issubclass(own, errors.Error)]
)
def test_errors_survive_pickling(kind):
    failure = kind("the cause", errors.Span(errors.Source("m.pgm", "var x\n"), 4, 5), "a hint")
    copy = pickle.loads(pickle.dumps(failure))
    assert (type(copy), str(copy), copy.cause, copy.hint, copy.at.text) == (
        kind,
        str(failure),
        "the cause",
        "a hint",
        "x",
    )


def test_models_and_results_survive_pickling():
    def copied(value):
        return pickle.loads(pickle.dumps(value))

    for name in resources.bundled_models():
        assert copied(pgmlang.load(name)).name == pgmlang.load(name).name
    deep = pgmlang.compile("var x : bool\nfactor f = " + "0.5 * tanh(" * 24 + "x" + ")" * 24)
    assert copied(deep).infer().log_z == deep.infer().log_z
    asia = pgmlang.load("asia")
    for result in (asia.infer(), asia.map(), asia.sample(n=2)):
        assert copied(result).to_dict() == result.to_dict()
    tagger = pgmlang.compile(CHAIN)
    with pytest.raises(errors.Diverged) as failure:
        tagger.fit(DATA, optimizer="sgd", rate=1e200)
    fitted = copied(failure.value).model
    assert copied(fitted.predict(DATA)).to_dict() == failure.value.model.predict(DATA).to_dict()
    assert copied(fitted.evaluate(DATA)).to_dict() == failure.value.model.evaluate(DATA).to_dict()
