"""Inference under `tree`, against the enumeration of all heads."""

import math
from itertools import product

import numpy as np
import pytest

import pgmlang
from tests.dependencies import KINDS, all_trees, is_tree, marginals_of, requirement, tree_scores

kinds = pytest.mark.parametrize("kind", KINDS)
ARCS = """
input s[T, T] : real
input allowed[T, T] : bool
var head[T] : 0..T - 1
factor attach = s[m, head[m]] for m in T
require allowed[m, head[m]] for m in T
"""


def parser(kind, more=""):
    return pgmlang.compile(ARCS + requirement(*kind) + "\n" + more)


def inputs(scores):
    return {"s": np.where(scores > -np.inf, scores, 0.0), "allowed": scores > -np.inf}


def cases(count):
    random = np.random.default_rng(0)
    for _ in range(count):
        n = random.integers(1, 6)
        scores = random.normal(size=(n, n)) * random.choice([0, 1, 60, 1000])
        yield np.where(random.random((n, n)) < random.choice([0, 0.3, 0.6]), -np.inf, scores)


@kinds
def test_the_score_is_the_definition(kind):
    for n in range(1, 6):
        (group,) = parser(kind).ground(inputs(np.zeros((n, n)))).special
        every = np.array(list(product(range(n), repeat=n)))
        wanted = np.array([0.0 if is_tree(own, *kind) else -np.inf for own in every.tolist()])
        assert np.array_equal(group.score(every.reshape(n, -1, n)).ravel(), wanted)
        assert np.array_equal(group.tabulate((n,) * n).ravel(), wanted)


@kinds
def test_sums_and_maxima(kind):
    model, impossible = parser(kind), 0
    for scores in cases(80):
        trees, totals = tree_scores(scores, *kind)
        if totals.max() == -np.inf:
            impossible += 1
            for job in (model.infer, model.map, model.sample):
                with pytest.raises(pgmlang.Infeasible):
                    job(inputs(scores))
            continue
        beliefs, best = model.infer(inputs(scores)), model.map(inputs(scores))
        assert beliefs.exact and best.exact and beliefs.method == best.method == "exact"
        assert beliefs.log_z == pytest.approx(np.logaddexp.reduce(totals), rel=1e-12, abs=1e-12)
        assert np.allclose(beliefs["head"], marginals_of(trees, totals), rtol=0, atol=1e-10)
        assert is_tree(best["head"], *kind) and best.score == pytest.approx(totals.max(), rel=1e-12)
    assert 3 < impossible < 40


@kinds
@pytest.mark.parametrize("trap", [0, 1000])
def test_draws(kind, trap):
    """With the trap, two words are each other's best head by so much that a random walk would never leave them."""
    scores, count = np.random.default_rng(1).normal(size=(5, 5)) / 2, 20_000
    scores[[1, 2], [2, 1]] += trap
    scores[0, 3] = -np.inf
    trees, totals = tree_scores(scores, *kind)
    drawn = parser(kind).sample(inputs(scores), count, seed=0)["head"]
    counts = np.bincount(drawn @ 5 ** np.arange(5), minlength=5**5)[trees @ 5 ** np.arange(5)]
    expected = count * np.exp(totals - np.logaddexp.reduce(totals))
    possible = expected > 1e-9
    assert counts[possible].sum() == count
    chi_squared, freedom = ((counts - expected)[possible] ** 2 / expected[possible]).sum(), possible.sum() - 1
    assert chi_squared < freedom + 4 * math.sqrt(2 * freedom)
    assert np.array_equal(drawn, parser(kind).sample(inputs(scores), count, seed=0)["head"])


@kinds
def test_counts_of_long_trees(kind):
    """Cayley's formulas, and the numbers of non-crossing trees."""
    n = 200
    count = {
        (False, False): (n + 1) ** (n - 1),
        (False, True): n ** (n - 1),
        (True, False): math.comb(3 * n, n) // (2 * n + 1),
        (True, True): math.comb(3 * n - 2, n - 1) // n,
    }[kind]
    assert parser(kind).infer(inputs(np.zeros((n, n)))).log_z == pytest.approx(math.log(count), rel=1e-13)


@kinds
def test_long_sentences_with_huge_scores(kind):
    """Scores are multiples of 1000 plus noise, so that many trees are close to the best."""
    n, model, random = 200, parser(kind), np.random.default_rng(2)
    scores = 1000.0 * random.integers(-1, 2, (n, n)) * (random.random((n, n)) < 0.02) + random.normal(size=(n, n))
    beliefs, best = model.infer(inputs(scores)), model.map(inputs(scores))
    assert np.allclose(beliefs["head"].sum(axis=1), 1, rtol=0, atol=1e-8)
    assert is_tree(best["head"], *kind) and best.score < beliefs.log_z < best.score + n * math.log(n)
    word, head = divmod(int(np.abs(beliefs["head"] - 0.5).argmin()), n)
    given = model.infer(inputs(scores), {f"head[{word}]": head}).log_z
    assert math.exp(given - beliefs.log_z) == pytest.approx(beliefs["head"][word, head], rel=1e-8)
    sharp = model.infer(inputs(scores * 1e4))  # the best tree is then nearly all of Z
    assert sharp.log_z / 1e4 == pytest.approx(best.score, abs=1e-3)


@kinds
def test_draws_of_a_long_sentence(kind):
    scores = np.random.default_rng(3).normal(size=(60, 60)) * 1000
    (drawn,) = parser(kind).sample(inputs(scores), seed=0)["head"]
    assert is_tree(drawn, *kind)
    assert scores[np.arange(60), drawn].sum() > parser(kind).map(inputs(scores)).score - 20


@kinds
def test_no_words(kind):
    model, empty = parser(kind), inputs(np.zeros((0, 0)))
    assert model.infer(empty).log_z == 0 and model.map(empty)["head"].shape == (0,)
    assert model.sample(empty, 3)["head"].shape == (3, 0)


@kinds
def test_evidence_joints_and_the_rest_of_the_graph(kind):
    rest = "var a, b, c : 0..2\nfactor loop = 0.3 * a * b - 0.5 * b * c + 0.7 * (a == c) + 2\n"
    model, scores = parser(kind, rest), np.random.default_rng(4).normal(size=(4, 4))
    given = {"head[3]": 2, "head[1]": {0: 0.2, 1: 0.5, 2: 0.3}, "a": {0: 1, 1: 3, 2: 1}}
    joints = [("head[0]", "head[1]"), ("b", "head[2]", "a", "head[0]"), ("head[1]", "c")]
    beliefs, truth = (model.infer(inputs(scores), given, joint=joints, method=own) for own in ("exact", "enumerate"))
    assert beliefs.log_z == pytest.approx(truth.log_z)
    for name in ("head", "a", "b", "c", *joints):
        assert np.allclose(beliefs[name], truth[name])
    best = model.map(inputs(scores), given)
    assert best.score == pytest.approx(model.map(inputs(scores), given, method="enumerate").score)
    drawn = model.sample(inputs(scores), 4000, given=given, seed=0)
    both = np.mean((drawn["head"][:, 1] == 2) & (drawn["c"] == 0))
    assert both == pytest.approx(truth["head[1]", "c"][2, 0], abs=0.025)


def test_impossible_evidence():
    with pytest.raises(pgmlang.Infeasible, match=r"evidence .* no tree with a single root, .* 'head\[0\]'"):
        parser((False, True)).map(inputs(np.zeros((30, 30))), {"head[4]": 4, "head[9]": 9})


def test_factors_between_heads():
    model = parser((False, True), "factor siblings = 0.8 * (head[i] == head[j]) for i, j in chain(T)")
    scores = np.random.default_rng(5).normal(size=(4, 4))
    trees, totals = tree_scores(scores, False, True)
    totals += 0.8 * (trees[:, 1:] == trees[:, :-1]).sum(axis=1)
    assert np.allclose(model.infer(inputs(scores))["head"], marginals_of(trees, totals))
    scores = np.random.default_rng(5).normal(size=(20, 20))
    with pytest.raises(pgmlang.Error, match="tree"):
        model.infer(inputs(scores), method="exact")
    beliefs, best = model.infer(inputs(scores)), model.map(inputs(scores))
    assert beliefs.method == "bp" and beliefs.converged and is_tree(best["head"].tolist(), False, True)
    first_order = parser((False, True)).map(inputs(scores))["head"]
    assert best.score >= model.score({"head": first_order}, inputs(scores))


@kinds
def test_belief_propagation_is_exact_on_one_tree(kind):
    given = inputs(np.random.default_rng(6).normal(size=(20, 20)))
    exact, by_messages = (parser(kind).infer(given, method=method) for method in ("exact", "bp"))
    assert np.allclose(by_messages["head"], exact["head"], atol=1e-5) and by_messages.log_z == pytest.approx(
        exact.log_z
    )


def test_several_trees():
    model = pgmlang.compile(
        "var a[4, 3] : 0..3\nvar b[5] : 0..4\nconst P = true\n"
        "require all(tree(a[:, i]) for i in 3) and tree(b, P, false) and b[0] == 0"
    )
    starting_with_a_root = (all_trees(5, True, False)[:, 0] == 0).sum()
    assert model.infer().log_z == pytest.approx(math.log(64**3 * starting_with_a_root))
    assert model.score({"a": np.zeros((4, 3), int), "b": [0, 2, 1, 0, 0]}) == -np.inf


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("factor f = 2 * tree(head)", "top of a 'require'"),
        ("require not tree(head)", "top of a 'require'"),
        ("require tree(head) or head[0] == 1", "top of a 'require'"),
        ("energy e = tree(head)", "top of a 'require'"),
        ("require tree(head + 1)", "as they are declared"),
        ("require tree(head[0])", "a variable for each word"),
        ("var g[3, 3] : 0..2\nrequire tree(g)", "give each row its own"),
        ("var g[3] : 1..3\nrequire tree(g)", r"are 0\.\.2, but 'g' takes 1\.\.3"),
        ("var g[2] : bool\nrequire tree(g)", "position of a word"),
        ("var g[T] : 0..T\nrequire tree(g)", r"are 0\.\.2, but 'g' takes 0\.\.3"),
        ("require tree(head[1:])", r"are 0\.\.1"),
        ("require tree(head, projective=2)", "true or false"),
        ("require tree(head, projective=x[0] > 0)", "true or false"),
        ("require tree(head, projectiv=true)", "did you mean 'projective'"),
        ("require tree(head)\nrequire tree(head, projective=true)", "two trees"),
        ("require tree(head) for i in 2", "two trees"),
    ],
)
def test_misuse(line, message):
    with pytest.raises(pgmlang.Error, match=message):
        pgmlang.compile("input x[T] : real\nvar head[T] : 0..T - 1\n" + line).infer({"x": [1, 2, 3]})
