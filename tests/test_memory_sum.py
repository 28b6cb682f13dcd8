"""Jobs whose allocations each fit in the memory limit, but whose sum does not. `tracemalloc` is the witness."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pgmlang
from pgmlang.base.errors import OverBudget

LIMIT = 12e6
HEAD = "input x[N] : real\nvar y[N] : 0..15\n"
INPUTS = {"x": np.random.default_rng(0).random(1000)}


def tables(count):
    """Each statement has about 1,000 tables of 16 × 16, which are 2 MB."""
    line = "factor f{0} = -abs(y[i] * x[i] - y[i + {0}]) for i in N - {0}\n"
    return pgmlang.compile(HEAD + "".join(line.format(distance) for distance in range(1, count + 1)))


def peak_of_refusal(job):
    tracemalloc.start()
    try:
        with pytest.raises(OverBudget, match=r"beside the \S+ MB in use, more than the memory limit of 12 MB"):
            job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_many_tables():
    model = tables(30)
    assert peak_of_refusal(lambda: model.ground(INPUTS, memory=LIMIT)) < 1.2 * LIMIT


def test_many_constants():
    line = "factor f{0} = exp(x * x[i] + {0})[y[i]] for i in 250\n"  # 250 × 1,000 numbers are 2 MB
    model = pgmlang.compile(HEAD + "".join(map(line.format, range(30))))
    assert peak_of_refusal(lambda: model.ground(INPUTS, memory=LIMIT)) < 1.2 * LIMIT


def test_a_graph_and_its_engine():
    model = tables(4)
    model.ground(INPUTS, memory=LIMIT)
    assert peak_of_refusal(lambda: model.infer(INPUTS, method="bp", memory=LIMIT)) < 1.2 * LIMIT


def test_the_tables_of_training():
    line = "factor f{0} = tanh(w * x[i] * y[i] - y[i + {0}]) for i in N - {0}\n"
    model = pgmlang.compile(HEAD + "param w\n" + "".join(map(line.format, range(1, 11))))
    data = [{"x": INPUTS["x"][:300], "y": np.zeros(300, int)}]
    peak_of_refusal(lambda: model.fit(data, method="piecewise", memory=LIMIT))


def test_inputs_and_earlier_batches_do_not_count():
    model = pgmlang.compile("input x[D] : real\nvar y : bool\nparam w[D]\nfactor f = y * (tanh(x) @ w)")
    data = {"x": np.random.default_rng(0).random((400, 500)), "y": np.arange(400) % 2 == 0}  # 1.6 MB
    assert model.fit(data, optimizer="adam", batch=200, epochs=20, tol=0, memory=6e6).history[0]["iterations"] == 20


def test_threads_that_share_a_model_have_a_limit_each():
    model = tables(4)
    with ThreadPoolExecutor(4) as pool:
        graphs = list(pool.map(lambda _: model.ground(INPUTS, memory=LIMIT), range(4)))
    assert sum(group.tables.nbytes for graph in graphs for group in graph.groups) > 2 * LIMIT
