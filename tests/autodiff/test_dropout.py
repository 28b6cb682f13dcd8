"""Dropout's masks, seen in the tables that training evaluates."""

import numpy as np
import pytest

import pgmlang
from pgmlang.autodiff.build import Builder
from pgmlang.autodiff.reverse_mode import Tape
from pgmlang.base.limits import Budget
from pgmlang.factors.table.expressions import tables_of
from pgmlang.io.datasets import from_python

HEAD = "input x[T, 8] : real\ninput n : int\nvar y[T] : bool\nparam w[8]\n"


def tape_of(lines, data):
    """Also the potentials, which are the tape's roots."""
    compiled = pgmlang.compile(HEAD + lines)._definition.compiled
    potentials = compiled.ground_all(from_python(data, compiled.fields), Budget(), ()).potentials
    return Tape([tables_of(own, Builder(Budget())) for own in potentials]), potentials


@pytest.mark.parametrize(
    "let",
    [
        "let h = dropout(x, 0.5) @ w",
        "let h = x @ dropout(w, 0.5)",
        "let h[t] = dropout(x[t], 0.5) @ w",
        "let h[t] = dropout(x[t] * w * y[t], 0.5) @ w",
        "let h[t] = sum(dropout(x[t, j], 0.5) * w[j] for j in 8)",
        "let layer[a] = dropout(a, 0.5) @ w\nlet h[t] = layer[x[t]]",
    ],
)
def test_every_use_of_a_let_has_the_same_mask(let):
    rng, lengths = np.random.default_rng(0), [3, 3, 1, 0, 3, 2, 2]
    data = [{"x": rng.normal(size=(length, 8)), "n": i % 2} for i, length in enumerate(lengths)]
    lines = """
factor every = h[t] * y[t] for t in T
factor first = -h[0] * y[0] for _ in min(T, 1)
factor some  = -h[t] * y[t] for s, t in chain(T) if n == 0
factor rest  = -n * sum(h[s + 1] * y[s + 1] for s in T - 1) for _ in n
"""
    tape, potentials = tape_of(let + lines, data)
    w, step, total = rng.normal(size=8), 1e-6 * rng.normal(size=8), np.zeros((sum(lengths), 2))
    tables = tape.forward({"w": w}, seed=1)
    for own, table in zip(potentials, tables, strict=True):
        np.add.at(total, own.scopes[:, 0], table)
    np.testing.assert_allclose(total, 0, atol=1e-12)
    gradient = tape.backward([np.ones_like(tables[0]), *[None] * (len(tables) - 1)], {"w"})["w"]
    up, down, other = (tape.forward({"w": at}, seed)[0].sum() for at, seed in ((w + step, 1), (w - step, 1), (w, 2)))
    assert gradient @ step == pytest.approx((up - down) / 2, rel=1e-5)
    assert other != pytest.approx(tables[0].sum())


@pytest.mark.parametrize("dropped", ["dropout(x, 0.25)[t]", "dropout(x[t], 0.25)"])
def test_masks_are_independent_and_only_for_training(dropped):
    lines, w = f"factor f = ({dropped} @ w) * y[t] for t in T", 2.0 ** np.arange(8)
    data = [{"x": np.ones((20, 8)), "n": 0}] * 100
    tape = tape_of(lines, data)[0]
    sums = np.array([tape.forward({"w": w}, seed)[0][:, 1] for seed in range(3)])
    kept = np.unpackbits((0.75 * sums).round().astype(np.uint8).reshape(3, 100, 20, 1), axis=-1)
    assert kept.mean() == pytest.approx(0.75, abs=0.01)
    for axis in range(4):
        assert np.corrcoef(kept.ravel(), np.roll(kept, 1, axis).ravel())[0, 1] == pytest.approx(0, abs=0.02)
    model = pgmlang.compile(HEAD + lines).with_params({"w": w / w.sum()})
    assert model.score({"y": [True] * 20}, data[0]) == pytest.approx(20)
    assert model.predict(data[:2], marginals=True)[1]["y"][:, 1] == pytest.approx(1 / (1 + np.exp(-1)))
