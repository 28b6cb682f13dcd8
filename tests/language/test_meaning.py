"""Models against the same score written in Python, at every assignment."""

import itertools
import math

import networkx
import numpy as np
import pytest
import scipy.sparse
from scipy.special import log_softmax, logsumexp
from scipy.stats import norm

import pgmlang

RANDOM = np.random.default_rng(0)
A, B, W = RANDOM.normal(size=4), RANDOM.normal(size=(4, 4)), RANDOM.normal(size=(4, 3))
MASK = np.array([[1, 0, 1, 0], [0, 0, 0, 0], [1, 1, 0, 1]])
INPUTS = {"a": A, "b": B, "w": W, "mask": MASK, "word": ["Ab", "c-1", "Ab", "42"]}
HEAD = """
input a[N], b[N, N], w[N, 3] : real
input mask[M, N] : int
input word[N] : text
var x[N] : 0..2
"""
R = range(4)


def hard(condition):
    return 0 if condition else -math.inf


# The model's lines, the same score in Python, and the most variables that a factor may have
CASES = [
    ("factor f = a[i] * x[i] for i in N", lambda x: A @ x, 1),
    ("factor f = sum(a * x)", lambda x: A @ x, 1),
    ("factor f = -mean(x ** 2) / 3", lambda x: -np.mean(x**2) / 3, 1),
    ("factor f = x @ b @ x", lambda x: x @ B @ x, 2),
    (
        "factor f = x[i] * sum(b[i, j] * x[j] for j in N if j != i) for i in N",
        lambda x: x @ B @ x - B.diagonal() @ x**2,
        2,
    ),
    ("factor f = x[i] * x[j] for i in N for j in i..N - 1", lambda x: np.triu(np.outer(x, x)).sum(), 2),
    ("let z = 2 * x - a\nfactor f = z[s] * z[t] for s, t in chain(N)", lambda x: (2 * x - A)[1:] @ (2 * x - A)[:-1], 2),
    (
        "let d[i, j] = x[i] - x[j]\nfactor f = d[e] ** 3 for e in pairs(N)",
        lambda x: sum((x[i] - x[j]) ** 3 for i in R for j in R[i + 1 :]),
        2,
    ),
    ("factor f = w[i, x[i]] for i in N", lambda x: W[R, x].sum(), 1),
    ("factor f = (b[i] @ w)[x[i]] for i in N", lambda x: (B @ W)[R, x].sum(), 1),
    ("factor f = sum(a[x])", lambda x: A[x].sum(), 1),
    ("factor f = tanh(b @ x)[1] + max(x) * min(x[1:3])", lambda x: np.tanh(B @ x)[1] + x.max() * x[1:3].min(), 4),
    ("factor f = sqrt(sum(x[:i])) for i in N", lambda x: sum(math.sqrt(x[:i].sum()) for i in R), 3),
    (
        "factor f = exp(a[i:i + 2] @ x[i:i + 2]) for i in N - 1",
        lambda x: sum(math.exp(A[i : i + 2] @ x[i : i + 2]) for i in R[:3]),
        2,
    ),
    ("factor f = where(i > 0, x[i - 1] * x[i], 5) for i in N", lambda x: 5 + x[1:] @ x[:-1], 2),
    (
        "factor f = where(i - x[i] >= 0, a[i - x[i]], -1) for i in N",
        lambda x: sum(A[i - x[i]] if i >= x[i] else -1 for i in R),
        1,
    ),
    ("factor f = x[i] for i in N if i > 0 and a[i - 1] > 0", lambda x: x[1:] @ (A[:-1] > 0), 1),
    (
        "factor f = prod(1 + x[j] for j in nonzero(mask[i])) for i in M",
        lambda x: sum(np.prod(1 + x[m > 0]) for m in MASK),
        3,
    ),
    (
        "factor f = abs(sum(sum(b[j, k] * x[k] for k in j) for j in i)) for i in N",
        lambda x: sum(abs(sum(B[j, :j] @ x[:j] for j in R[:i])) for i in R),
        2,
    ),
    ("factor f = mean(a[j] for j in i + 1) * x[i] for i in N", lambda x: (np.cumsum(A) / np.arange(1, 5)) @ x, 1),
    ("factor f = logsumexp(w[i] * x[i]) for i in N", lambda x: logsumexp(W * x[:, None], axis=1).sum(), 1),
    ("factor f = sum(w * onehot(x))", lambda x: W[R, x].sum(), 1),
    ("factor f = sum(onehot(x), axis=0)[1] ** 2", lambda x: (x == 1).sum() ** 2, 4),
    ("factor f = max(transpose(w) * x, axis=1) @ [1, 2, 3]", lambda x: (W.T * x).max(axis=1) @ [1, 2, 3], 4),
    ("factor f = log_softmax([x[0], a[1], 2])[x[1]]", lambda x: log_softmax([x[0], A[1], 2])[x[1]], 2),
    ("factor f = reshape(concat(x, a), 2, N)[0, 1] * softmax(a)[2]", lambda x: x[1] * np.exp(log_softmax(A))[2], 4),
    (
        "factor f = relu(x[0] - 1) + hardtanh(x[1] * 0.7) + sigmoid(x[2]) + softplus(x[3])",
        lambda x: max(x[0] - 1, 0) + min(x[1] * 0.7, 1) + 1 / (1 + math.exp(-x[2])) + math.log1p(math.exp(x[3])),
        1,
    ),
    ("factor f = x[s] * x[t] for s, t in skip(word, only=capitalized(word))", lambda x: x[0] * x[2], 2),
    ("factor f = x[i] * (length(word[i]) + 10 * digit(word[i])) for i in N", lambda x: x @ [2, 3, 2, 12], 1),
    (
        'factor f = x[i] for i in N if shape(word[i]) == "x-d" or lower(prefix(word[i], 1)) == "a"',
        lambda x: x[:3].sum(),
        1,
    ),
    (
        'factor f = x[i] for i in N if after(word[i], "-") == text(i) or matches(word[i], "^\\d")',
        lambda x: x[1] + x[3],
        1,
    ),
    ("factor f = text(x[i]) == suffix(word[i], 1) for i in N", lambda x: int(x[1] == 1) + int(x[3] == 2), 1),
    (
        "const c[N] = 1.5\nfactor f = c[i] * (x[i] in 1..i) for i in N",
        lambda x: 1.5 * sum(1 <= x[i] <= i for i in R),
        1,
    ),
    ("require x[0] != x[1] and x[2] <= x[3]", lambda x: hard(x[0] != x[1] and x[2] <= x[3]), 2),
    ("require all(x > 0)", lambda x: hard(x.all()), 1),
    ("require all(x[s] <= x[t] for s, t in chain(N))", lambda x: hard((np.diff(x) >= 0).all()), 2),
    ("require any(x[i] == 2 for i in N) or x[0] == 1", lambda x: hard((x == 2).any() or x[0] == 1), 4),
    ("require all_different(x[1:])", lambda x: hard(len(set(x[1:])) == 3), 3),
    (
        "require all_different(x[j] for j in N if mask[i, j]) for i in M",
        lambda x: hard(x[0] != x[2] and len({x[0], x[1], x[3]}) == 3),
        3,
    ),
    ("require i == 0 or x[i - 1] != x[i] for i in N", lambda x: hard(np.diff(x).all()), 2),
    ("require sum(x[j] for j in N if mask[i, j]) % 2 == 0 for i in M", lambda x: hard(not (MASK @ x % 2).any()), 3),
    (
        "factor f = b[x[i], x[j]] + a[i] * (x[j] == x[i]) for i in N for j in N",
        lambda x: B[np.ix_(x, x)].sum() + A @ (x[:, None] == x).sum(axis=1),
        2,
    ),
]


@pytest.mark.parametrize(("lines", "truth", "arity"), CASES, ids=[case[0] for case in CASES])
def test_score_and_scope(lines, truth, arity):
    graph = pgmlang.compile(HEAD + lines).ground(INPUTS)
    for states in map(np.array, itertools.product(range(3), repeat=4)):
        assert graph.score(states) == pytest.approx(truth(states), abs=1e-12)
    assert max(group.arity for group in graph.groups) == arity
    scopes = [frozenset(scope) for group in graph.groups for scope in group.scopes.tolist()]
    assert len(set(scopes)) == len(scopes)


def test_named_values_and_domain_axes():
    model = pgmlang.compile("""
        domain Tag = {O, "B-PER", "I-PER"}
        domain Spin = {-1, 1}
        const step[Tag, Tag] = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
        const lean[Spin] = [100, 200]
        var tag[2] : Tag
        var spin[Tag] : Spin
        factor f = step[tag[0], tag[1]] + [10, 20, 30][tag[0]] + lean[-spin[O]] + 1000 * (prefix(tag[1], 1) == "I")
        factor g = 0.5 * spin[v] * (tag[0] == v) for v in Tag if v != O
    """)
    assert model.domain("tag") == ["O", "B-PER", "I-PER"]
    assert model.score({"tag": ["B-PER", "I-PER"], "spin": [1, -1, 1]}) == 6 + 20 + 100 + 1000 - 0.5
    assert model.map()["spin[I-PER]"] == 1


def test_a_range_axis_is_sliced_by_its_values():
    model = pgmlang.compile("const c[1..4] = [1, 10, 100, 1000]\nvar x : bool\nfactor f = x * (sum(c[2:4]) + c[4])")
    assert model.score({"x": True}) == 1110


def test_a_users_name_hides_a_builtin_and_a_value_wins_where_one_is_expected():
    model = pgmlang.compile(
        "const max = 3\nvar rain : bool\nvar sky : {sun, rain}\nfactor f = max * rain * (sky == rain)"
    )
    assert model.score({"rain": True, "sky": "rain"}) == 3
    assert model.score({"rain": True, "sky": "sun"}) == 0


def test_noisy_or_row():
    model = pgmlang.compile("""
        const fails = [0.2, 0.5, 0.9]
        var cause[3], effect : bool
        let off = 0.95 * prod(where(cause[i], fails[i], 1) for i in 3)
        prob cause[i] = [0.7, 0.3] for i in 3
        prob effect | cause = [off, 1 - off]
    """)
    beliefs = model.infer()
    assert beliefs["effect"][0] == pytest.approx(0.95 * np.prod([0.7 + 0.3 * q for q in (0.2, 0.5, 0.9)]))
    assert beliefs.log_z == pytest.approx(0, abs=1e-12)


GAUSSIAN = """
    input y[T] : real
    var z[T] : {low, high}
    prob z[t] = [0.25, 0.75] for t in T
    prob y[t] | z[t] = normal([-2, 3][z[t]], 0.5 + t) for t in T
"""


def test_a_real_child_counts_in_log_z():
    y = np.array([0.3, -1.0])
    density = 0.25 * norm.pdf(y, -2, [0.5, 1.5]) + 0.75 * norm.pdf(y, 3, [0.5, 1.5])
    assert pgmlang.compile(GAUSSIAN).infer({"y": y}).log_z == pytest.approx(np.log(density).sum())


def test_a_real_child_is_drawn():
    draws = pgmlang.compile(GAUSSIAN, {"T": 2}).sample(n=4000, seed=0)
    high = draws["y"][draws["z"][:, 1] == "high", 1]
    assert (len(high) / 4000, high.mean(), high.std()) == pytest.approx((0.75, 3, 1.5), abs=0.08)


def test_a_domain_that_the_data_sets():
    model = pgmlang.compile("input s[T, T] : real\nvar head[T] : 0..T - 1\nfactor f = s[head[m], m] for m in T")
    assert model.map({"s": B})["head"].tolist() == B.argmax(axis=0).tolist()
    assert model.domain("head", {"s": B}) == [0, 1, 2, 3]


def test_graphs_and_sparse_matrices_are_inputs():
    by_edges = pgmlang.compile(
        "input link[E, 2] : int\nvar x[4] : bool\nfactor f = x[i] * x[j] for i, j in edges(link)"
    )
    by_matrix = pgmlang.compile("input m[4, 4] : real\nvar x[4] : bool\nfactor f = x[i] * x[j] for i, j in nonzero(m)")
    path, state = networkx.path_graph("abcd"), {"x": [1, 1, 1, 0]}
    assert by_edges.score(state, {"link": path}) == 2
    assert by_edges.score(state, {"link": []}) == 0
    assert by_matrix.score(state, {"m": scipy.sparse.triu(networkx.to_scipy_sparse_array(path))}) == 2
    assert networkx.is_isomorphic(by_edges.ground({"link": path}).to_networkx(), networkx.path_graph(7))


@pytest.mark.parametrize(
    ("formula", "kind"),
    [
        ("2 * (x[p] != x[q])", "potts"),
        ("exp(-(i[p] - i[q]) ** 2) * (x[p] == x[q]) / 2", "potts"),
        ("where(x[p] == x[q], i[p], -i[q])", "potts"),
        ("-i[p] * min(abs(x[p] - x[q]), 3)", "truncated-linear"),
        ("max(-i[p] * abs(x[p] - x[q]), -2 * i[p])", "truncated-linear"),
        ("min(abs(x[p] - x[q]), 3)", "shared"),
        ("-i[p] * (x[p] - x[q]) ** 2", "scaled"),
        ("-min(abs(x[p] - x[q]), 5 * i[p])", "table"),
    ],
)
def test_kinds_are_detected(formula, kind):
    source = f"input i[3, 3] : real\nvar x[3, 3] : 0..5\nfactor f = {formula} for p, q in grid(3, 3)"
    (group,) = pgmlang.compile(source).ground({"i": RANDOM.random((3, 3))}).groups
    assert group.kind == kind


@pytest.mark.parametrize("huge", [1e9, 1e30, 1e300])
@pytest.mark.parametrize(
    "formula",
    [
        "where(x[s] == x[t], a[s] * x[s], -huge)",
        "where(x[s] != x[t], -huge * (1 + s), a[s]) + a[s] * (x[s] - 1)",
        "-huge * (1 - (x[s] == x[t])) + a[s] * x[s]",
    ],
)
def test_a_huge_penalty_does_not_swallow_the_other_scores(formula, huge):
    source = f"const huge = {huge}\ninput a[4] : real\nvar x[4] : bool\nfactor f = {formula} for s, t in chain(4)"
    beliefs = pgmlang.compile(source).infer({"a": A})
    assert beliefs.log_z == pytest.approx(np.logaddexp(0, A[:3].sum()), abs=1e-12)


def test_merging_keeps_potts_compact():
    source = (
        "input w[N, N] : real\nvar x[N] : 0..99\nfactor f = w[i, j] * (x[i] == x[j]) for i in N for j in N if i != j"
    )
    graph = pgmlang.compile(source + "\nfactor g = x[i] != x[j] for i, j in pairs(N)").ground({"w": B})
    assert [(group.kind, group.count, len(group.tables)) for group in graph.groups] == [("potts", 6, 1)]
    assert graph.score(np.array([7, 7, 1, 2])) == pytest.approx(B[0, 1] + B[1, 0] + 5)


def test_queens():
    source = """
        const N = 8
        var queen[N, N] : bool
        require sum(queen[i, :]) == 1 for i in N
        require sum(queen[:, j]) == 1 for j in N
        require sum(queen[i, j] for (i, j) in cells(N, N) if i + j == k) <= 1 for k in 0..2 * N - 2
        require sum(queen[i, j] for (i, j) in cells(N, N) if i - j == k) <= 1 for k in 1 - N..N - 1
    """
    assert math.exp(pgmlang.compile(source, {"N": 5}).infer().log_z) == pytest.approx(10)  # the known count
    rows, columns = np.nonzero(pgmlang.compile(source).map(method="bp")["queen"])
    assert len({*rows}) == len({*columns}) == len({*(rows + columns)}) == len({*(rows - columns)}) == len(rows) == 8
    with pytest.raises(pgmlang.Infeasible):
        pgmlang.compile(source, {"N": 3}).map(method="bp")


@pytest.mark.parametrize("branch", ["sum(reshape(x, 2, 3))", "sum(x[:3] * [1, 2, 3])", "x[:3] @ [1, 2, 3]"])
def test_a_branch_that_no_turn_takes_may_hold_arrays(branch):
    model = pgmlang.compile(f"const K = 0\nvar x[6] : bool\nfactor f = where(K > 0, {branch}, 1)")
    assert model.infer().log_z == pytest.approx(1 + 6 * math.log(2))


@pytest.mark.parametrize(("written", "score"), [(1, 2), ("True", 2), (0, 0), ("FALSE", 0)])
def test_truth_values_may_be_listed_in_any_order(written, score):
    assert pgmlang.compile("var x : {true, false}\nfactor f = 2 * x").score({"x": written}) == score
