"""Layers that a product's kernel finishes in float32, against the same expressions node by node in float64."""

import numpy as np
import pytest

from pgmlang.autodiff import build, layer_fusion
from pgmlang.autodiff.reverse_mode import Tape
from pgmlang.graph import expr as ex
from pgmlang.graph.sparse import from_dense

WIDTH = 33
random = np.random.default_rng(0)
X = random.normal(size=(6, 4)) * (random.random((6, 4)) < 0.6)
PARAMS = {"W": random.normal(size=4 * WIDTH), "b": random.normal(size=WIDTH), "c": random.normal(size=6 * WIDTH)}
W, b, c = ex.Param((4, WIDTH), (), "W"), ex.Param((WIDTH,), (), "b"), ex.Param((6, WIDTH), (), "c")


def apply(op, *args):
    return ex.Apply(np.broadcast_shapes(*(arg.shape for arg in args)), args, op)


def dense(rows=X):
    return ex.Reshape((WIDTH,), (ex.MatMul((1, WIDTH), (build.per_row(rows[:, None]), W)),))


def sparse():
    return ex.SparseProduct((6, WIDTH), (W,), from_dense(X))


def picked(base):
    return ex.Gather((WIDTH,), (base, build.per_row(np.array([5, 0, 0, 2]))))


def shuffled(base):
    return ex.Gather((WIDTH,), (base, build.const(np.arange(WIDTH)[::-1].copy())))


ROW = ex.Reshape((1, WIDTH), (b,))
CASES = {
    "dense": ([apply("relu", apply("+", dense(), b))], [0.0]),
    "whole numbers": ([apply("relu", apply("+", dense(X > 0), b))], [0.0]),
    "bias first": ([apply("tanh", apply("+", b, dense()))], [-np.inf]),
    "sparse": ([apply("relu", apply("+", sparse(), ROW))], [0.0]),
    "rows picked": ([apply("relu", apply("+", picked(sparse()), b))], [0.0]),
    "sum read twice": ([apply("*", total := apply("+", dense(), b), apply("relu", total))], [-np.inf]),
    "sum is a root": ([total := apply("+", dense(), b), apply("relu", total)], [-np.inf]),
    "product read twice": ([apply("*", product := dense(), apply("+", product, b))], []),
    "columns picked": ([apply("relu", apply("+", shuffled(dense()), b))], []),
    "a bias for each row": ([apply("relu", apply("+", sparse(), c))], []),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case):
    roots, floors = CASES[case]
    assert [floor for _, floor in layer_fusion.find(ex.walk(*roots), roots).epilogues.values()] == floors
    results = []
    for real in (np.float64, np.float32):
        tape = Tape(roots)
        values = tape.forward({name: param.astype(real) for name, param in PARAMS.items()})
        gradients = tape.backward([np.cos(np.arange(root.size)).reshape(root.shape) for root in values], set(PARAMS))
        results.append([*values, *(gradients[name] for name in sorted(gradients))])
    for truth, single in zip(*results, strict=True):
        assert single.dtype == np.float32
        np.testing.assert_allclose(single, truth, atol=2e-5)
