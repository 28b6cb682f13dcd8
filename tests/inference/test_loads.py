"""Large inputs, each of which has a trap. Their speed is measured in benchmarks/."""

import math
import tracemalloc

import numpy as np
import pytest

import pgmlang


@pytest.mark.parametrize("options", [{"method": "exact"}, {"method": "bp"}, {"method": "bp", "schedule": "residual"}])
def test_a_hub_with_100_000_neighbours(options):
    beliefs = pgmlang.compile("""
        var hub, leaf[100000] : {-1, 1}
        factor pull = where(i < 50000, 0.7, -0.7) * hub * leaf[i] for i in 100000
        factor bias = 0.9 * leaf[i] for i in 100000
    """).infer(**options)
    assert beliefs["hub"] == pytest.approx([0.5, 0.5], abs=1e-6)
    assert beliefs.log_z == pytest.approx(math.log(2) + 50000 * math.log(4 * math.cosh(1.6) * math.cosh(0.2)), abs=1e-4)


def test_a_hub_over_a_chain():
    beliefs = pgmlang.compile("""
        var hub, s[50000] : {-1, 1}
        factor f = 0.3 * hub * s[a] * s[b] for a, b in chain(50000)
    """).infer()
    assert beliefs.exact
    assert beliefs.log_z == pytest.approx(math.log(4) + 49999 * math.log(2 * math.cosh(0.3)))


def test_a_chain_of_a_million_steps():
    model = pgmlang.compile("var s[1000000] : {-1, 1}\nfactor f = 0.8 * s[a] * s[b] for a, b in chain(1000000)")
    beliefs = model.infer(given={"s[0]": 1})
    assert beliefs.exact
    assert beliefs.log_z == pytest.approx(999_999 * math.log(2 * math.cosh(0.8)), abs=1e-5)
    assert beliefs["s[5]"][1] == pytest.approx((1 + math.tanh(0.8) ** 5) / 2)
    assert (model.map(given={"s[999999]": -1})["s"] == -1).all()


def test_many_labels_with_contrast_weights_need_no_table_per_edge():
    model = pgmlang.compile("""
        input image[H, W] : real
        var d[H, W] : 0..255
        factor own = -abs(d[p] / 255 - image[p]) for p in cells(H, W)
        factor smooth = -exp(-abs(image[p] - image[q])) * min(abs(d[p] - d[q]), 4) for p, q in grid(H, W)
    """)
    inputs = {"image": np.random.default_rng(0).random((100, 100))}
    tracemalloc.start()
    beliefs = model.infer(inputs, iterations=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert beliefs["d"].sum(axis=-1) == pytest.approx(1)
    assert peak < 300e6  # the tables would be 10 GB
    with pytest.raises(pgmlang.Error, match="memory limit of 30 MB"):
        model.infer(inputs, memory="30MB")


@pytest.mark.parametrize("method", ["auto", "enumerate", "exact", "bp"])
def test_an_empty_example(method):
    model, inputs = pgmlang.load("casino"), {"roll": []}
    beliefs = model.infer(inputs, method=method)
    assert (beliefs.log_z, beliefs["die"].shape) == (0, (0, 2))
    assert model.map(inputs, method=method)["die"].shape == (0,)
    assert model.sample(inputs, n=3)["die"].shape == (3, 0)
