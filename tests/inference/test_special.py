"""Counts, noisy-ORs and all_different against the same scores written in Python."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import binom, chisquare

import pgmlang
from pgmlang.base import limits
from pgmlang.base.errors import NotFound, Unsuited
from pgmlang.kernels.runtime import jit
from tests.truth import marginal

W = np.array([2, -3, 0, 1, 5, 1, 2])
P = np.array([0.9, 0.5, 0.05, 1.0, 0.3, 0.3, 0.7])
HEAD = """
    const u = 0
    const v = 0
    const w = 0
    const p = 0
    var x[7] : bool
    var y : 0..2
    var z : bool
    factor own = u[i] * x[i] for i in 7
    factor other = v[y] + v[0] * z
"""


def hard(holds):
    return 0.0 if holds else -math.inf


def log(p):
    return math.log(p) if p > 0 else -math.inf


def off(x):
    return 0.95 * np.prod(1 - P * x)


CASES = {
    "require sum(x) == 1": ("count", lambda x, y, z: hard(x.sum() == 1)),
    "require sum(x) <= 2": ("count", lambda x, y, z: hard(x.sum() <= 2)),
    "require sum(x) >= 6": ("count", lambda x, y, z: hard(x.sum() >= 6)),
    "require 2 <= sum(x) <= 4": ("count", lambda x, y, z: hard(2 <= x.sum() <= 4)),
    "require sum(x) % 2 == 1": ("count", lambda x, y, z: hard(x.sum() % 2)),
    "require (w @ x) % 3 == y": ("count", lambda x, y, z: hard(W @ x % 3 == y)),
    "require prod(2 * x - 1) == 1": ("count", lambda x, y, z: hard(np.prod(2 * x - 1) == 1)),
    "require any(x)": ("count", lambda x, y, z: hard(x.any())),
    "require not all(x) or z": ("count", lambda x, y, z: hard(not x.all() or z)),
    "require x[0] or not x[1] or x[2] or x[3] or x[4] or y == 2": (
        "count",
        lambda x, y, z: hard(x[0] or not x[1] or x[2:5].any() or y == 2),
    ),
    "require z == any(x[i] for i in 7 if i != 3)": ("count", lambda x, y, z: hard(z == np.delete(x, 3).any())),
    "require z == min(x)": ("count", lambda x, y, z: hard(z == x.all())),
    "require sum(x[:3]) == sum(x[3:]) + y": ("count", lambda x, y, z: hard(x[:3].sum() == x[3:].sum() + y)),
    "require sum(w[i] * x[i] for i in 7) + x[0] <= 3": ("count", lambda x, y, z: hard(W @ x + x[0] <= 3)),
    "require mean(x) == 3 / 7": ("count", lambda x, y, z: hard(x.sum() == 3)),
    "factor f = -(sum(x) - 2.5) ** 2": ("count", lambda x, y, z: -((x.sum() - 2.5) ** 2)),
    "factor f = 2 * all(x)": ("count", lambda x, y, z: 2 * x.all()),
    "factor f = -abs(sum(x) - 1.5 * y)": ("count", lambda x, y, z: -abs(x.sum() - 1.5 * y)),
    "let q = sigmoid(sum(x) - 3)\nprob z | x = [1 - q, q]": (
        "count",
        lambda x, y, z: -math.log1p(math.exp((3 - x.sum()) * (2 * z - 1))),
    ),
    "let q = 0.95 * prod(1 - p * x)\nprob z | x = [q, 1 - q]": ("noisy-or", lambda x, y, z: log(abs(z - off(x)))),
    "let q = 1 - prod(where(x[i], 1 - p[i], 1) for i in 7)\nprob z | x = [1 - q, q]": (
        "noisy-or",
        lambda x, y, z: log(abs(z - off(x) / 0.95)),
    ),
    "let q = exp(-0.1 - p @ x)\nprob z | x = [q, 1 - q]": (
        "noisy-or",
        lambda x, y, z: log(abs(z - math.exp(-0.1 - P @ x))),
    ),
    "factor f = log(0.2 + 0.95 * prod(1 - p * x))": ("noisy-or", lambda x, y, z: log(0.2 + off(x))),
    # These only look like one, and must stay tables.
    "require p @ x <= 1.5": ("table", lambda x, y, z: hard(P @ x <= 1.5)),
    "factor f = log(min(0.95 * prod(1 - p * x), 0.3) + 0.1)": ("table", lambda x, y, z: log(min(off(x), 0.3) + 0.1)),
    "require sum(x[i] * x[i + 1] for i in 6) == 1": ("table", lambda x, y, z: hard(x[1:] @ x[:-1] == 1)),
    "require sum(x) == 2 or w @ x == 2": ("table", lambda x, y, z: hard(x.sum() == 2 or W @ x == 2)),
    "require x[0] == (sum(x) > 3)": ("table", lambda x, y, z: hard(x[0] == (x.sum() > 3))),
}
NAMES = [*(f"x[{i}]" for i in range(7)), "y", "z"]


@pytest.fixture(params=["compiled", "interpreted"])
def both_ways(request, monkeypatch):
    monkeypatch.setattr(jit.Kernel, "interpreted", lambda self, steps: request.param == "interpreted")


@pytest.fixture(autouse=True)
def never_a_table(monkeypatch):
    monkeypatch.setattr(limits, "SMALL_BITS", 0)


def build(line, scale, link=False):
    random = np.random.default_rng(len(line))
    u, v = random.normal(0, scale, 7), random.normal(0, scale, 3)
    source = "\n".join([*map(str.strip, HEAD.splitlines()), line, "factor link = 0.7 * x[0] * x[6]" * link])
    scores = np.empty([2] * 7 + [3, 2])
    for *x, y, z in itertools.product(*map(range, scores.shape)):
        rest = u @ x + v[y] + v[0] * z + 0.7 * link * x[0] * x[6]
        scores[(*x, y, z)] = rest + CASES[line][1](np.array(x), y, z)
    return pgmlang.compile(source, {"u": u, "v": v, "w": W, "p": P}), scores


def agrees(model, scores, method, **options):
    beliefs = model.infer(method=method, **options)
    assert beliefs.log_z == pytest.approx(logsumexp(scores), abs=1e-5)
    for axis, name in enumerate(NAMES):
        np.testing.assert_allclose(beliefs[name], marginal(scores, [axis]), atol=1e-5)
    assert model.map(method=method, **options).score == pytest.approx(scores.max(), abs=1e-9)


@pytest.mark.parametrize("line", CASES)
def test_each_form_is_found_and_equals_its_table(line):
    for scale in (0, 1, 300):  # ties, and scores that plain products cannot hold
        model, scores = build(line, scale)
        graph = model.ground()
        assert [g.kind for g in (*graph.special, *graph.groups) if g.name not in ("own", "other")] == [CASES[line][0]]
        for method in ("enumerate", "exact", "bp"):
            agrees(model, scores, method)
    agrees(*build(line, 1, link=True), "exact")


@pytest.mark.parametrize(
    "line", ["require (w @ x) % 3 == y", "let q = 0.95 * prod(1 - p * x)\nprob z | x = [q, 1 - q]"]
)
def test_evidence(line, both_ways):
    model, scores = build(line, 1)
    scores[0], scores[..., 0], scores[..., 1, :] = -np.inf, -np.inf, -np.inf
    for method in ("exact", "bp"):
        agrees(model, scores, method, given={"x[0]": True, "z": True, "y": {0: 1, 1: 0, 2: 1}})


@pytest.mark.parametrize("link", [False, True])
@pytest.mark.parametrize("line", [list(CASES)[at] for at in (1, 2, 5, 7, 17, 21)])
def test_draws_follow_the_distribution(line, link):
    model, scores = build(line, 0.5, link)
    draws = model.sample(n=20_000, seed=1)
    states = np.ravel_multi_index([draws[name].astype(int) for name in NAMES], scores.shape)
    seen, expected = np.bincount(states, minlength=scores.size), 20_000 * np.exp(scores - logsumexp(scores)).ravel()
    assert not seen[expected == 0].any()
    pooled = [np.append(own[expected > 5], own[expected <= 5].sum() + 1) for own in (seen, expected)]
    assert draws.exact
    assert chisquare(*pooled).pvalue > 1e-3


@pytest.mark.parametrize("method", ["enumerate", "exact", "bp", "auto"])
def test_counts_that_cannot_hold_are_proven_impossible(method):
    model = pgmlang.compile("var x[8] : bool\nrequire sum(x) == 3")
    for job in (model.infer, model.map):
        with pytest.raises(pgmlang.Infeasible):
            job(given={"x": [1, 1, 1, 1, *[None] * 4]}, method=method)


def test_a_count_over_ten_thousand_variables_is_exact_far_in_its_tail():
    model = pgmlang.compile("var x[10000] : bool\nfactor f = -2 * x[i] for i in 10000\nrequire sum(x) == 9700")
    beliefs, p = model.infer(), 1 / (1 + math.exp(2))
    assert beliefs.exact
    assert beliefs.log_z == pytest.approx(binom.logpmf(9700, 10000, p) - 10000 * math.log(1 - p))
    np.testing.assert_allclose(beliefs["x"][:, 1], 0.97)
    assert model.map()["x"].sum() == model.sample(seed=0)["x"].sum() == 9700


def test_a_wide_count_beside_a_chain():
    source = "var x[200] : bool\nfactor f = x[s] == x[t] for s, t in chain(200)\nrequire sum(x) == 3"
    model = pgmlang.compile(source)
    assert (model.map().score, model.map().exact) == (198, True)
    assert model.map(method="bp")["x"].sum() == 3
    beliefs = model.infer(method="trw")
    assert beliefs.log_z is None and beliefs["x"][:, 1].sum() == pytest.approx(3, abs=0.01)
    with pytest.raises(Unsuited, match=r"'trws' needs every factor as a table.*\n.*\n.*\n.*'exact'.*'bp'"):
        model.map(method="trws")


def test_a_noisy_or_of_many_causes():
    strengths = np.random.default_rng(0).random(500)
    model = pgmlang.compile(
        """
        const p = 0
        var cause[500], effect : bool
        prob cause[i] = [0.99, 0.01] for i in 500
        let off = prod(1 - p * cause)
        prob effect | cause = [off, 1 - off]
        """,
        {"p": strengths},
    )
    assert model.infer(given={"effect": False}).log_z == pytest.approx(np.log(1 - 0.01 * strengths).sum())
    best = model.map(given={"effect": True})
    assert np.flatnonzero(best["cause"]).tolist() == [strengths.argmax()]


@pytest.mark.parametrize("values", [5, 6, 7])
def test_all_different_equals_its_table(values):
    u = np.random.default_rng(0).normal(size=(6, values))
    source = f"const u = 0\nvar x[6] : 0..{values - 1}\nfactor f = u[i, x[i]] for i in 6\nrequire all_different(x)"
    model = pgmlang.compile(source, {"u": u})
    assert [group.kind for group in model.ground().special] == ["all-different"]
    scores = [u[range(6), order].sum() for order in itertools.permutations(range(values), 6)]
    for method in ("enumerate", "exact", "bp"):
        if not scores:
            with pytest.raises(pgmlang.Infeasible):
                model.map(method=method)
            continue
        assert model.map(method=method).score == pytest.approx(max(scores))
        log_z = model.infer(method=method).log_z
        # The Bethe approximation of a permanent is a lower bound, within a factor of 2^(n/2).
        assert logsumexp(scores) - (3 * math.log(2) if method == "bp" else 1e-9) < log_z < logsumexp(scores) + 1e-9


def test_queens():
    rows, columns = np.nonzero(pgmlang.load("queens", {"N": 60}).map()["queen"])
    assert [len(set(own)) for own in (rows, columns, rows + columns, rows - columns)] == [len(rows)] * 4 == [60] * 4
    assert math.exp(pgmlang.load("queens", {"N": 6}).infer().log_z) == pytest.approx(4)
    with pytest.raises(pgmlang.Infeasible):
        pgmlang.load("queens", {"N": 3}).map(method="bp")


def test_queens_as_a_permutation():
    source = "var q[20] : 0..19\n" + "".join(f"require all_different(q[i] + {k} * i for i in 20)\n" for k in (-1, 0, 1))
    q = pgmlang.compile(source).map()["q"]
    assert [len(set(q + k * np.arange(20))) for k in (-1, 0, 1)] == [20] * 3


def test_sudoku_has_its_published_solution():
    cell = pgmlang.load("sudoku").map()["cell"]
    assert ["".join(map(str, row)) for row in cell[[0, 8]]] == ["812753649", "796318452"]


def test_a_search_that_runs_out_says_so_and_proves_nothing():
    pigeons = pgmlang.compile("var x[14] : 1..13\nrequire x[i] != x[j] for i, j in pairs(14)")
    with pytest.raises(NotFound, match="there may be one"):
        pigeons.map(method="bp", seconds=0.1)


def test_a_count_that_is_not_a_number_is_reported():
    with pytest.raises(pgmlang.Error, match="for some count"):
        pgmlang.compile("var x[99] : bool\nfactor f = -log(sum(x))").infer()


def test_special_factors_are_exported_as_tables(tmp_path):
    model, scores = build("require sum(x) % 2 == 1", 1)
    model.export(tmp_path / "a.uai")
    assert pgmlang.load(tmp_path / "a.uai").infer().log_z == pytest.approx(logsumexp(scores))
