"""Gibbs sampling and local search on special factors, against enumeration and exact inference."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgmlang
from pgmlang.base import limits
from pgmlang.factors import registry
from pgmlang.factors.count.group import Counts
from pgmlang.graph.special import SpecialGroup

LABELS = "const u = 0\nvar y[N] : bool\nfactor unary = u[i, y[i]] for i in N\n"
VALUES = "const u = 0\nvar y[N] : 0..N - 1\nfactor unary = u[i, y[i]] for i in N\n"
CHAIN = "factor link = 0.8 * (y[s] == y[t]) for s, t in chain(N)\n"
ORDER = "factor link = -0.4 * abs(y[s] - y[t]) for s, t in chain(N)\n"
PAIRS = "factor pair = 0.5 * u[i, 0] * u[j, 1] * y[i] * y[j] for i, j in pairs(N)\n"
ENERGY = "energy e = 0.3 * (sum(y[i] * u[i, 0] for i in N)) ** 2\n"
TAIL = "var z[3] : bool\nfactor tail = 1.2 * (z[s] == z[t]) for s, t in chain(3)\nfactor join = 1.5 * y[0] * z[0]\n"
THREE, SOFT = "require sum(y) == 3\n", "factor size = -0.5 * (sum(y) - 2) ** 2\n"
NOISY_OR = "factor effect = log(1 - 0.99 * prod(1 - 0.3 * y))\n"
SMALL = {
    "count": (8, LABELS + THREE),
    "count on a chain": (8, LABELS + CHAIN + THREE),
    "count with other variables": (8, LABELS + CHAIN + TAIL + THREE),
    "count among all pairs": (8, LABELS + PAIRS + THREE),
    "count with hard tables": (8, LABELS + THREE + "require not (y[s] and y[t]) for s, t in chain(N)\n"),
    "count with an energy": (7, LABELS + THREE + ENERGY),
    "soft count on a grid": (
        9,
        LABELS + SOFT + "factor g = y[3 * i + j] == y[3 * k + l] for (i, j), (k, l) in grid(3, 3)\n",
    ),
    "overlapping counts": (9, LABELS + THREE + "factor left = -abs(sum(y[:7]) - 1)\n"),
    "noisy-or on a chain": (8, LABELS + CHAIN + NOISY_OR),
    "noisy-or and count": (8, LABELS + NOISY_OR + THREE),
    "permutation": (5, VALUES + "require all_different(y)\n"),
    "permutation on a chain": (5, VALUES + ORDER + "require all_different(y)\n"),
    "repeated values": (5, VALUES + "require all_different(min(y[i], 3) for i in 3)\n"),
    "tree on a chain": (4, VALUES + ORDER + "require tree(y)\n"),
    "projective tree on a chain": (4, VALUES + ORDER + "require tree(y, projective=true)\n"),
}


def build(size, source):
    u = np.random.default_rng(size).normal(0, 0.7, (size, size))
    return pgmlang.compile(f"const N = {size}\n{source}", {"u": u})


@pytest.fixture
def never_a_table(monkeypatch):
    monkeypatch.setattr(limits, "SMALL_BITS", 0)
    monkeypatch.setattr(limits, "WIDE_BITS", 5)


@pytest.mark.parametrize("name", SMALL)
def test_small_models_agree_with_enumeration(never_a_table, name):
    model = build(*SMALL[name])
    assert model.ground().special
    sampled = model.infer(method="gibbs", seed=0, chains=32, iterations=200)
    assert_allclose(sampled["y"], model.infer(method="enumerate")["y"], atol=0.04)
    best = model.map(method="enumerate").score
    assert model.map(method="anneal", iterations=40).score == pytest.approx(best)
    assert -np.inf < model.map(method="icm").score <= best + 1e-9


@pytest.mark.parametrize("line", [THREE, SOFT, NOISY_OR])
def test_wide_factors_on_a_chain_agree_with_exact(line):
    model, given = build(200, LABELS + CHAIN + TAIL + line), {"y[5]": True}
    sampled, exact = model.infer(given=given, method="gibbs", seed=0, iterations=600), model.infer(given=given)
    assert exact.exact
    for name in "yz":
        assert_allclose(sampled[name], exact[name], atol=0.08)
    if line != NOISY_OR:  # whose best assignment has no exact method at this width
        assert model.map(method="anneal", iterations=100).score == pytest.approx(model.map().score)


@pytest.mark.parametrize("line", ["require all_different(y)", "require tree(y)"])
def test_search_solves_a_wide_permutation_or_tree(line):
    model = build(200, VALUES + line)
    assert model.map(method="icm").score == pytest.approx(model.map().score)


def test_a_wide_permutation_mixes():
    model = pgmlang.compile("var y[200] : 0..199\nrequire all_different(y)\nfactor f = 3 * (y[i] == i) for i in 200")
    draws = model.sample(n=20, method="gibbs", seed=0, chains=2, iterations=50, burn=100)["y"]
    assert (np.sort(draws) == np.arange(200)).all()
    assert (draws == np.arange(200)).sum(axis=1).mean() == pytest.approx(np.exp(3), abs=4)  # fixed points are Poisson


def test_icm_ends_where_no_single_change_gains():
    model = build(40, LABELS + PAIRS + SOFT)
    answer, graph = model.map(method="icm"), model.ground()
    states = answer["y"].astype(int)
    assert answer.converged
    assert max(graph.score(row) for row in states ^ np.eye(40, dtype=int)) <= answer.score + 1e-9


def test_auto_takes_an_energy_with_a_wide_count():
    model = build(40, LABELS + THREE + ENERGY)
    u = np.random.default_rng(40).normal(0, 0.7, (40, 40))
    triples = np.array([(a, b, c) for a in range(40) for b in range(a) for c in range(b)])
    scores = u[:, 0].sum() + (u[:, 1] - u[:, 0])[triples].sum(axis=1) - 0.3 * u[triples, 0].sum(axis=1) ** 2
    assert model.map().score == pytest.approx(scores.max())


def test_auto_anneals_where_messages_do_not_converge():
    glass = "factor g = 3 * u[20 * i + j, k] * (y[20 * i + j] == y[20 * k + l]) for (i, j), (k, l) in grid(20, 20)\n"
    model = build(400, LABELS + glass + "require sum(y) == 150")
    assert model.map().score > model.map(method="bp").score + 1


@pytest.mark.parametrize("strength", [0, 5.5, 50])
@pytest.mark.parametrize("single_root", ["true", "false"])
def test_draws_of_trees_stay_exact_when_walks_give_up(strength, single_root):
    cycle = f"factor a = {strength} * (y[0] == 1)\nfactor b = {strength} * (y[1] == 0)\n"
    model = build(4, VALUES + cycle + f"require tree(y, single_root={single_root})")
    draws = model.sample(n=4000, seed=0)["y"]
    assert_allclose(np.eye(4)[draws].mean(axis=0), model.infer(method="enumerate")["y"], atol=0.03)


def test_a_sampler_that_is_walled_in_does_not_claim_convergence():
    rows = "".join(f"require sum(y[{at}]) == 1 for i in 16\n" for at in ("i, :", ":, i"))
    assert not pgmlang.compile("var y[16, 16] : bool\n" + rows).infer(method="gibbs", seed=0, iterations=10).converged


@dataclass(frozen=True, eq=False)
class ThreeOnes(SpecialGroup):
    kind = "three ones"

    def scores(self, states):
        return np.where(np.add.reduceat(states, self.scope_at[:-1], axis=-1) == 3, 0.0, -np.inf)


def test_a_kind_that_has_only_scores(never_a_table, monkeypatch):
    def recognise(formula):
        return [ThreeOnes(g.name, g.site, g.scope_at, g.scope, g.state_at) for g in Counts.recognise(formula)]

    truth = build(8, LABELS + CHAIN + THREE)
    marginals, best = truth.infer()["y"], truth.map().score
    monkeypatch.setattr(registry, "recognise", recognise)
    model = build(8, LABELS + THREE + CHAIN)
    assert [group.kind for group in model.ground().special] == ["three ones"]
    assert_allclose(model.infer(method="gibbs", seed=0, chains=32, iterations=150)["y"], marginals, atol=0.04)
    assert model.map(method="anneal", iterations=20).score == pytest.approx(best)
    draws = build(8, LABELS + THREE).sample(n=4000, seed=0)["y"]
    assert_allclose(draws.mean(axis=0), build(8, LABELS + THREE).infer(method="enumerate")["y"][:, 1], atol=0.03)
    with pytest.raises(pgmlang.Error, match="write `messages`"):
        build(40, LABELS + THREE).infer(method="bp")


@pytest.mark.parametrize(
    "line",
    [THREE, "param c[31]\nfactor size = c[sum(y)]", "param s\nfactor e = log(1 - 0.9 * prod(1 - sigmoid(s) * y))"],
)
def test_sampled_gradients_agree_with_exact_ones(line):
    source = "input x[30] : real\nvar y[30] : bool\nparam w, v\nfactor f = (w * x[i] - 2) * y[i] for i in 30\n"
    model = pgmlang.compile(source + "factor link = v * y[s] * y[t] for s, t in chain(30)\n" + line)
    random = np.random.default_rng(0)
    model = model.with_params({name: random.normal(0, 0.5, values.shape) for name, values in model.params.items()})
    data = [{"x": np.linspace(-1, 1, 30), "y": np.arange(30) < 3}] * 300
    sampled = model.loss(data, inference="gibbs")[1]
    for name, gradient in model.loss(data[:1])[1].items():
        assert_allclose(sampled[name] / len(data), gradient, atol=0.25, err_msg=name)


def test_fit_with_gibbs_learns_under_a_wide_count():
    source = "input x[200] : real\nvar y[200] : bool\nparam w\nfactor f = w * x[i] * y[i] for i in 200\n" + THREE
    inputs = np.random.default_rng(0).normal(size=(30, 200))
    ranks = np.argsort(np.argsort(-inputs - np.random.default_rng(1).gumbel(size=inputs.shape)))
    data = [{"x": x, "y": rank < 3} for x, rank in zip(inputs, ranks, strict=True)]
    sampled = pgmlang.compile(source).fit(data, inference="gibbs", epochs=60, sweeps=1, rate=0.05)
    assert sampled.params["w"] == pytest.approx(pgmlang.compile(source).fit(data).params["w"], abs=0.15)


def test_a_wide_tree_agrees_with_exact():
    model = build(200, VALUES + "require tree(y)\nfactor near = -abs(y[i] - i) for i in N\n")
    sampled = model.infer(method="gibbs", seed=0, chains=2, iterations=50, burn=2)
    assert np.abs(sampled["y"] - model.infer()["y"]).sum(axis=1).mean() < 0.25  # the noise of 100 draws is about 0.15


@pytest.mark.parametrize("method", ["icm", "anneal"])
def test_a_search_on_a_wide_count_can_be_traced(method, tmp_path):
    model, page = build(40, LABELS + CHAIN + THREE), tmp_path / "trace.html"
    assert model.map(method=method, iterations=5, trace=page).score == model.map(method=method, iterations=5).score
    assert page.exists()
