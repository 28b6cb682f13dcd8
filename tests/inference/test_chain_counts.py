"""A count over chains, against enumeration, and against a published closed form where that is too large."""

import numpy as np
import pytest
from scipy.special import comb, logsumexp

import pgmlang
from pgmlang.factors.count import chains

CHAIN = """
input x[T, 3] : real
var y[T] : 0..2
param w[3], step[3, 3], k = randn(1)
factor own = w[y[t]] * x[t, y[t]] for t in T
"""
PAIRS = "factor pair = step[y[s], y[t]] for s, t in chain(T)\n"
ONES = "sum(y[t] == 1 for t in T)"
MODELS = {
    "learned": PAIRS + f"factor more = -k * abs({ONES} - 2)",
    "at most": PAIRS + f"require {ONES} <= 2",
    "at least": PAIRS + f"require {ONES} >= T - 1",
    "parity": PAIRS + f"require {ONES} % 3 == 1",
    "weights": PAIRS + "factor more = -0.3 * (sum(y) - 5) ** 2",
    "part of it": PAIRS + "factor more = k * abs(sum(y[t] == 2 for t in 1..8) - 2) if T > 9",
    "a head": PAIRS + f"var z : 0..3\nfactor more = k * abs({ONES} - 2) * z",
    "zeros": PAIRS + f"require y[s] + 2 != y[t] for s, t in chain(T)\nrequire {ONES} == 2",
    "dead ends": PAIRS + f"require y[s] == 0 or y[t] != 1 for s, t in chain(T)\nfactor more = k * abs({ONES} - 2)",
    "backwards": f"factor pair = step[y[t], y[s]] * x[t, 0] for s, t in chain(T)\nrequire {ONES} <= 3",
    "two chains": f"factor pair = step[y[t], y[t + 2]] for t in T - 2\nfactor more = -k * abs({ONES} - 2)",
    "one pair": f"factor pair = step[y[4], y[1]]\nfactor more = -k * abs({ONES} - 2)",
    "other sizes": PAIRS + "var b : bool\nfactor end = k * b * y[0]\nrequire b + sum(y) == 4",
    "beyond plain numbers": PAIRS + f"factor pull = 400 * (y[t] == 1) for t in T\nfactor more = -401 * abs({ONES} - 2)",
    "tiny chances": PAIRS + f"factor pull = 130 * (y[t] == 1) for t in T\nrequire {ONES} == 2",
}
UNCHAINED = {
    "a ring": PAIRS + f"factor ring = step[y[0], y[T - 1]]\nrequire {ONES} <= 2",
    "a star": f"factor pair = step[y[0], y[t]] for t in 1..T - 1\nrequire {ONES} <= 2",
    "two counts": PAIRS + f"require {ONES} <= 2\nrequire sum(y[t] == 0 for t in T) <= 3",
    "a head on the chain": PAIRS + "factor more = k * abs(sum(y[t] == 1 for t in 1..T - 1) - 2) * y[0]",
}


@pytest.fixture
def chained(monkeypatch):
    """A list that grows whenever the recursion is used."""
    calls, original = [], chains.ChainCounts.with_links
    monkeypatch.setattr(chains.ChainCounts, "with_links", lambda *args: calls.append(1) or original(*args))
    return calls


@pytest.mark.parametrize("name", [*MODELS, *UNCHAINED])
def test_a_count_on_a_chain_gives_what_enumeration_does(name, chained):
    random = np.random.default_rng(0)
    inputs = [{"x": random.normal(size=(steps, 3))} for steps in (10, 7, 8, 9)]
    model = pgmlang.compile(CHAIN + (MODELS | UNCHAINED)[name])
    model = model.with_params(model.params)
    data, expected = [], 0.0
    answers = zip(inputs, model.predict(inputs, decode="map"), model.predict(inputs, marginals=True), strict=True)
    for given, best, chances in answers:
        truth, labels = model.infer(given, method="enumerate"), model.map(given, method="enumerate")
        alone = model.infer(given)
        assert alone.log_z == pytest.approx(truth.log_z, abs=1e-9)
        for key in truth:
            assert np.allclose([chances[key], alone[key]], truth[key], rtol=0, atol=1e-10)
        assert [model.score(best, given), model.map(given).score] == pytest.approx([labels.score] * 2)
        data.append(given | dict(labels))
        expected += truth.log_z - labels.score
    chained.clear()
    loss, gradients = model.loss(data)
    assert loss == pytest.approx(expected) and bool(chained) == (name in MODELS)
    for key, values in model.params.items():
        step = 1e-6 * random.normal(size=values.shape)
        higher, lower = (model.with_params({key: values + sign * step}).loss(data)[0] for sign in (1, -1))
        assert (higher - lower) / 2 == pytest.approx((gradients[key] * step).sum(), rel=1e-4, abs=1e-11)


@pytest.mark.parametrize("name", ["at most", "parity", "a head", "part of it"])
def test_draws_and_evidence(name, chained):
    model, given = pgmlang.compile(CHAIN + MODELS[name]), {"x": np.random.default_rng(1).normal(size=(10, 3))}
    model, evidence = model.with_params(model.params), {"y[3]": 1}
    truth = model.infer(given, given=evidence, method="enumerate", joint=[("y[2]", "y[5]")])
    draws = model.sample(given, n=20_000, given=evidence, seed=0)["y"]
    assert chained and np.abs((draws[..., None] == np.arange(3)).mean(axis=0) - truth["y"]).max() < 0.015
    pairs = np.bincount(3 * draws[:, 2] + draws[:, 5], minlength=9).reshape(3, 3) / len(draws)
    assert np.abs(pairs - truth["y[2]", "y[5]"]).max() < 0.015
    assert model.infer(given, given=evidence)["y"] == pytest.approx(truth["y"])


def test_a_total_far_in_the_tail_of_a_long_chain():
    """With m ones in r runs among n spins, a chain has a known number of arrangements (Wald and Wolfowitz 1940)."""
    n, m, pull, coupling = 1000, 600, -8.0, 0.7
    text = f"var y[{n}] : bool\nfactor own = {pull} * y[t] for t in {n}\nrequire sum(y) == {m}\n"
    answer = pgmlang.compile(text + f"factor pair = {coupling} * (y[s] == y[t]) for s, t in chain({n})").infer()
    ones, zeros = (np.arange(1, m + 1)[:, None] + more for more in (0, np.array([-1, 0, 0, 1])))
    with np.errstate(divide="ignore"):
        ways = np.log(comb(m - 1, ones - 1)) + np.log(comb(n - m - 1, zeros - 1))
    assert answer.exact and answer["y"][:, 1].sum() == pytest.approx(m)
    assert answer.log_z == pytest.approx(pull * m + logsumexp(ways + coupling * (n - ones - zeros)))


def test_an_impossible_count_is_refused():
    model = pgmlang.compile(CHAIN + PAIRS + f"require y[s] != y[t] for s, t in chain(T)\nrequire {ONES} >= 7")
    model, given = model.with_params(model.params), {"x": np.zeros((9, 3))}
    for job in (model.infer, model.map, lambda given: model.predict([given])):
        with pytest.raises(pgmlang.Infeasible):
            job(given)
