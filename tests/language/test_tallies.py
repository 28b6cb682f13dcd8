"""Random counts, noisy-ORs and all_different, against the same model with every factor as a table."""

from collections import Counter
from random import Random

import numpy as np
import pytest

import pgmlang
from pgmlang.base import limits
from pgmlang.base.limits import Budget
from pgmlang.factors import registry

DECLARATIONS = """
const w = [2, -3, 0, 1, 5, 1]
const p = [0.9, 0.5, 0, 1, 0.3, 0.7]
const H = [[1, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0], [0, 1, 0, 1, 1, 0]]
domain Colour = {red, green, blue}
const cost[Colour] = [4, 0, -2]
input seen[3] : bool
var x[6] : bool
var s[2] : {-1, 1}
var one[2] : 3..3
var c : Colour
var z : bool
var y : 0..2
"""
INPUTS = {"seen": [True, False, True]}
EXTRA = [
    *("s[0]", "s[r % 2]", "one[0]", "cost[c]", "(c == red)", "(c in {red, blue})", "y", "x[0]", "x[r]", "r", "2", "z"),
    *("where(r > 0, x[r - 1], 0)", "(r > 0 and s[r - 1] > 0)", "where(r < 2, s[r], y)", "sum(s)", "sum(x[:r])"),
    *("(not x[1])", "x[2] * x[2]", "x[0] * x[1]", "sum(one)", "6 // (y + r)", "[1, 5][y]", "0.5", "log(y)"),
]
ENTRIES = [
    *("x[i]", "x[i]", "(not x[i])", "w[i] * x[i]", "(2 * x[i] - 1)", "H[r, i] * x[i]", "x[i] * r", "x[(i + r) % 6]"),
    *(
        "where(i > 0, x[i - 1], 1)",
        "(i < 5 and x[i + 1])",
        "where(i < 2, s[i], x[i])",
        "where(x[i], w[i], r)",
        "x[i // 2]",
    ),
    *("where(H[r, i], x[i], y)", "(x[i] == H[r, i])", "w[x[i] + r]", "(i == r or x[i])", "x[i] + x[5 - i]", "x[i] / 2"),
]
LOOPS = ["i in 6"] * 4 + ["i in nonzero(H[r])", "i in r..5", "i in 6 if i != r", "i in 3 * r", "i in 6 for j in r"]
ARRAYS = [
    *("x", "x", "not x", "w * x", "2 * x - 1", "H[r] * x", "concat(x, s)", "concat(x, one, [y])", "x * z", "x + y"),
    *("H * x", "reshape(x, 2, 3)", "transpose(reshape(x, 2, 3))", "onehot(x)", "x == H[r]", "where(H[r], x, y)", "-x"),
    *("H @ x", "x[H[r] + 2]", "sum(H * x, axis=1)", "max(reshape(x, 2, 3), axis=0)", "where(r > 0, x, 1)", "x - r"),
]
CHANCES = [
    *("prod(1 - p * x)", "exp(-(p @ x))", "prod(where(x, p, 1))", "exp(-sum(p * x) - 0.2 * r)", "prod(p ** x)"),
    *("prod(1 - p[i] * x[i] for LOOP)", "prod(where(x[i], 0.5, p[i]) for LOOP)", "exp(-sum(0.3 * x[i] for LOOP))"),
    *("prod(1 - 0.4 * (i > 0 and x[i - 1]) for LOOP)", "prod(1 - p * x) * [1, 0.5, 0][y]", "prod(not x)"),
    *("prod(1 - 0.5 * H * x)", "prod(1 - p * x) * 0.5 ** (s[0] > 0)", "exp(sum(log(1 - p * x)))", "prod(x - 0.5)"),
    *("prod(1 - p * x) * prod(1 - 0.5 * x)", "prod(1 - p * x) ** 2", "where(r > 0, prod(1 - p * x), 0.5)"),
]
NOISY = [
    *("prob z | x, y, s, c = [Q, 1 - Q] for r in 1..1", "prob seen[r] | x, y, s = [Q, 1 - Q] for r in 3"),
    *(
        "prob s[r] | x, y, z = [1 - 0.9 * Q, 0.9 * Q] for r in 2",
        "prob c | x, y, s = [Q / 2, 1 - Q, Q / 2] for r in 2..2",
    ),
    *("prob z | x, y, s = [Q, 0.5] for r in 1", "prob z | x, y, s = [Q * Q, 1 - Q * Q] for r in 1"),
    *(
        "prob z | x, y, s = [2 * Q, 1 - 2 * Q] for r in 1",
        "prob z | x, y, s = where(Q > 0.3, [1, 0], [0, 1]) for r in 1",
    ),
    *(f"factor NAME = {score} for r in 3" for score in ("log(1 - Q)", "log(Q + 0.1 * r) + y", "Q", "log(Q)")),
    *(f"factor NAME = {score} for r in 3" for score in ("log(where(z, Q, 1 - Q))", "2 * log(1.5 - Q)", "log(Q - 0.2)")),
    *(f"factor NAME = {score} for r in 3" for score in ("where(z, log(Q), 1)", "log(Q * (2 - Q))", "-log(1 + Q)")),
]
DIFFERENT = [
    *("concat(x + 2 * w, s, [y])", "x[i] + 2 * i for LOOP", "x[i] + i - r for LOOP", "concat(x + 2 * w, one + [9, 8])"),
    *("where(i < 2, s[i], x[i] + i) for LOOP", "where(i == r, 7, x[i] + i) for LOOP", "x[i] + i + y for LOOP"),
    *("x[i // 2] + i for LOOP", "(x[i] + i) / (i + r) for LOOP", "x[0], s[0], y, cost[c], r", "x / 2 + w"),
    *("where(H[r, i], x[i] + i, 2 * i) for LOOP", "concat(x + 2 * w, s, [y, r, 2])", "concat(x + w, [r - 3])"),
]


def total(random):
    pick = random.choice
    reduction = pick(["sum"] * 6 + ["any", "all", "max", "min", "prod", "mean"])
    whole = pick(
        [f"{reduction}({pick(ARRAYS)})", f"{reduction}({pick(ENTRIES)} for LOOP)"] * 4 + ["(w @ x)", "(x @ H[r])"]
    )
    for _ in range(pick([0, 0, 1, 2])):
        form = pick(["(A + B)", "(A - B)", "(B - 2 * A)", "(A or B)", "(B and A)", "max(A, B)", "(A * B)"])
        whole = form.replace("A", whole).replace("B", pick(EXTRA))
    return whole


def line(random, name):
    pick = random.choice
    condition = pick(
        [
            "T == K",
            "T <= K",
            "T > E",
            "T % 2 == r % 2",
            "K < T <= 4",
            "z == (T > K)",
            "r == 0 or T >= K",
            "T != U",
            "T <= E or T == 0",
        ]
    )
    score = pick(
        [
            *(
                "-(T - E) ** 2",
                "T * (T - 1)",
                "0.1 * T * T",
                "log(T)",
                "where(T > 0, 1 / T, E)",
                "abs(T) * E",
                "T * (U + 1)",
            ),
            *("T * (4 - T)", "abs(T - E) * E", "abs(T - 1.5 * E)", "[3, 1, 4, 1][T // 1]"),
            *(
                "where(r > 0, abs(T - K), 0)",
                "[3, 1, 4, 1][min(abs(T > K) + y, 3)]",
                "w[T > 2] / T",
                "cost[c] * tanh(T)",
            ),
            f"1.5 * ({condition})",
        ]
    )
    text = pick(
        [
            *[f"require {condition} for r in ROWS", f"factor NAME = {score} for r in ROWS"] * 3,
            *[pick(NOISY).replace("Q", pick(CHANCES))] * 3,
            pick(NOISY).replace("Q", "sigmoid(T - K)"),
            f"require all_different({pick(DIFFERENT)}) for r in ROWS",
        ]
    )
    for mark, value in {"T": total(random), "U": total(random), "K": pick("0123")}.items():
        text = text.replace(mark, value)
    text = text.replace("NAME", name).replace("E", pick(EXTRA))
    return text.replace("LOOP", pick(LOOPS)).replace("ROWS", pick(["3", "1..1", "2..2", "1"]))


def source_of(seed):
    random = Random(seed)
    return DECLARATIONS + "\n".join(line(random, name) for name in "fg"[: random.choice([1, 1, 2])])


def grounded(source):
    try:
        return pgmlang.compile(source).ground(INPUTS)
    except pgmlang.Error as error:
        return error


def scores(graph, unfolded=False):
    """Of every assignment."""
    sizes = graph.variables.sizes
    states, groups = np.indices(sizes).reshape(len(sizes), -1).T, list(graph.groups)
    found = np.full(len(states), graph.constant)
    for group in graph.special:
        if unfolded:
            groups += group.as_tables(Budget(), "")
        else:
            found += group.score(states)
    for group in groups:
        for table, scope in zip(group.dense(), group.scopes, strict=True):
            found += table[tuple(states[:, scope].T)]
    return found


def test_random_formulas_score_as_their_tables(monkeypatch):
    monkeypatch.setattr(limits, "SMALL_BITS", 2)
    found = Counter()
    for source in map(source_of, range(100)):
        graph = grounded(source)
        with monkeypatch.context() as patch:
            patch.setattr(registry, "KINDS", [])
            plain = grounded(source)
        assert isinstance(graph, pgmlang.Error) == isinstance(plain, pgmlang.Error), source
        if not isinstance(graph, pgmlang.Error) and graph.special:
            found.update(group.kind for group in graph.special)
            truth = scores(plain)
            np.testing.assert_allclose(scores(graph), truth, atol=1e-7, err_msg=source)
            np.testing.assert_allclose(scores(graph, unfolded=True), truth, atol=1e-7, err_msg=source)
    assert min(found[kind] for kind in ("count", "noisy-or", "all-different")) >= 5


WIDE = "const N = 10000\nvar x[N] : bool\nvar y : 0..2\nvar z : bool\nlet n = sum(x)\n"


@pytest.mark.parametrize(
    ("written", "truth"),
    [
        ("factor f = sum(x) * sum(x)", lambda n, y: n * n),
        ("factor f = n * (n - 1) / 2", lambda n, y: n * (n - 1) / 2),
        ("factor f = sum(x[i] for i in N) * (N - sum(x[j] for j in N))", lambda n, y: n * (10000 - n)),
        ("factor f = abs(n - y) * y", lambda n, y: abs(n - y) * y),
        ("factor f = 3 * (n <= y or n == 0)", lambda n, y: 3 * (n <= y)),
        ("factor f = abs(n - where(r > 0, 1.5 * y, 0)) for r in 2", lambda n, y: n + abs(n - 1.5 * y)),
        ("factor f = abs(n - 1.5 * where(r > 0, y, z)) for r in 2", lambda n, y: abs(n - 1.5) + abs(n - 1.5 * y)),
        ("factor f = sum(x[:0]) + abs(n * y + sum(x[:0] * x[:0]))", lambda n, y: n * y),
    ],
)
def test_a_formula_of_one_sum_needs_no_table(written, truth):
    graph = pgmlang.compile(WIDE + written).ground()
    for n, y in [(0, 1), (1, 2), (2, 0), (7000, 2)]:
        assert graph.score(np.append(np.arange(10000) < n, [y, 1])) == pytest.approx(truth(n, y))


def test_a_product_of_different_sums_still_comes_apart():
    graph = pgmlang.compile("var a[40], b[40] : bool\nfactor f = sum(a) * (sum(b) - 1)").ground()
    assert graph.score(np.arange(80) % 2) == 20 * 19


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("let q = 0.9 * prod(1 - 0.1 * x)\nprob z | x = [q, 0.5]", "sums to 1.4, not 1"),
        ("factor f = [1, 2, 3][n]", "index 3 is outside"),
        ("factor f = 1 / (n - 5)", "is not a number, or .infinity, for some count"),
    ],
)
def test_a_fault_in_a_wide_formula_is_named(written, cause):
    with pytest.raises(pgmlang.Error, match=cause):
        pgmlang.compile(WIDE + written).ground()


@pytest.mark.parametrize(("clues", "possible"), [([3, 7], True), ([3, 3], False)])
def test_all_different_takes_constants(clues, possible):
    source = "const clue = 0\nvar k[10] : 0..11\nrequire all_different(concat(clue, k))"
    graph, free = pgmlang.compile(source, {"clue": clues}).ground(), np.delete(np.arange(12), [3, 7])
    assert graph.score(free) == (0 if possible else -np.inf)
    assert graph.score(np.append(3, free[1:])) == graph.score(np.append(1, free[1:])) == -np.inf
