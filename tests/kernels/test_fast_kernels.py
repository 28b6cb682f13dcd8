"""Each kind of factor, on the float32 kernels, against a textbook BP on its plain tables."""

from functools import partial

import numpy as np
import pytest

import pgmlang
from pgmlang.base.limits import Budget
from pgmlang.graph.flat import joining
from pgmlang.inference.query import Query
from pgmlang.kernels.bp import lanes, select
from pgmlang.kernels.bp.general import GeneralMessages
from tests.truth import loopy_bp

SOURCE = """
input unary[N, K], w[E], table[K, K], tables[E, K, K] : real
input ends[E, 2] : int
var x[N] : 0..K - 1
let a[e] = x[ends[e, 0]]
let b[e] = x[ends[e, 1]]
factor own  = unary[i, x[i]] for i in N
factor pair = {} for e in E
"""
# The formula, the kind that must be detected, and the same table in NumPy
KINDS = {
    "potts": ("0.7 * (a[e] == b[e])", "potts", lambda d, w, t, ts: 0.7 * (d == 0)),
    "weighted potts": ("where(a[e] == b[e], 1, -abs(w[e]))", "potts", lambda d, w, t, ts: np.where(d == 0, 1, -abs(w))),
    "mixed-sign potts": ("w[e] * (a[e] == b[e])", "potts", lambda d, w, t, ts: w * (d == 0)),
    "truncated": (
        "-abs(w[e]) * min(abs(a[e] - b[e]), 2.5)",
        "truncated-linear",
        lambda d, w, t, ts: -abs(w) * np.minimum(d, 2.5),
    ),
    "long truncated": (
        "-0.1 * min(abs(a[e] - b[e]), 25)",
        "truncated-linear",
        lambda d, w, t, ts: -0.1 * np.minimum(d, 25),
    ),
    "linear": ("-0.05 * abs(a[e] - b[e])", "truncated-linear", lambda d, w, t, ts: -0.05 * d),
    "shared": ("table[a[e], b[e]]", "shared", lambda d, w, t, ts: t),
    "scaled": ("w[e] * table[a[e], b[e]]", "scaled", lambda d, w, t, ts: w * t),
    "table": ("tables[e, a[e], b[e]]", "table", lambda d, w, t, ts: ts),
}


def problem(kind, size, scale=1.0, tree=False, nodes=23):
    random = np.random.default_rng(size)
    later = np.arange(1, nodes - 1)  # the last variable is in no factor
    edges = {(int(random.integers(v)), int(v)) for v in later for _ in range(1 if tree else 2)}
    ends = np.array([random.permutation(edge) for edge in sorted(edges)])
    unary = random.normal(0, 1.5, (nodes, size))
    unary[3, 1:], unary[5, 0], unary[7, 1] = -np.inf, -np.inf, 1000  # evidence, a zero and a huge score
    inputs = {
        "unary": unary,
        "ends": ends,
        "w": random.normal(0, 0.5, len(ends)),
        "table": random.normal(0, 0.4, (size, size)),
        "tables": random.normal(0, 0.4, (len(ends), size, size)),
    }
    formula, _, plain = KINDS[kind]
    distance = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    tables = scale * plain(distance, inputs["w"][:, None, None], inputs["table"], inputs["tables"])
    model = pgmlang.compile(SOURCE.format(f"{scale} * ({formula})"))
    return model, inputs, np.broadcast_to(tables, (len(ends), size, size))


def single_precision(model, inputs, maximise=False, schedule="parallel"):
    query = Query(model.ground(inputs))
    return select.uniform_messages(
        query.flat, query.links, joining(query.graph), maximise, schedule, "single", Budget()
    )


# Each width and rule is a kernel to compile, so the cases are chosen to cover them all with few.
CASES = [("table", 2), ("mixed-sign potts", 2), ("shared", 3), ("table", 3), ("scaled", 4), ("potts", 9)]
CASES += [
    ("weighted potts", 16),
    ("truncated", 9),
    ("mixed-sign potts", 21),
    ("long truncated", 40),
    ("linear", 37),
    ("table", 35),
]


@pytest.mark.parametrize(("kind", "size"), CASES)
def test_sum_product_equals_plain_tables(kind, size):
    model, inputs, tables = problem(kind, size)
    assert model.ground(inputs).groups[-1].kind == KINDS[kind][1]
    assert single_precision(model, inputs).precision == "single"
    truth, log_z = loopy_bp(inputs["unary"], inputs["ends"], tables, 150)
    for precision, tolerance in (("single", 2e-5), ("double", 1e-6)):
        beliefs = model.infer(inputs, method="bp", precision=precision)
        assert beliefs.converged
        np.testing.assert_allclose(beliefs["x"], np.exp(truth), atol=tolerance)
        assert beliefs.log_z == pytest.approx(log_z, abs=10 * tolerance)


@pytest.mark.parametrize(("kind", "size"), CASES)
def test_max_product_equals_plain_tables(kind, size):
    model, inputs, tables = problem(kind, size, tree=size == 2)  # binary messages start from another point
    fast = single_precision(model, inputs, maximise=True)
    assert fast.precision == "single"
    fast.sweep(0, 20, 0.0, 0.0)
    beliefs = fast.log_beliefs().reshape(-1, size)
    truth, _ = loopy_bp(inputs["unary"], inputs["ends"], tables, 20, maximise=True)
    np.testing.assert_allclose(beliefs - beliefs.max(axis=1, keepdims=True), truth, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "size", "scale", "schedule"),
    [
        ("table", 2, 8, "parallel"),
        ("table", 2, 200, "parallel"),
        ("table", 2, 25, "sequential"),
        ("table", 3, 20, "parallel"),
        ("table", 3, 1000, "parallel"),
        ("scaled", 4, 300, "parallel"),
        ("mixed-sign potts", 4, 300, "parallel"),
        ("potts", 9, 80, "sequential"),
        ("potts", 9, 300, "parallel"),
        ("weighted potts", 9, 100, "parallel"),
        ("truncated", 9, 100, "parallel"),
    ],
)
@pytest.mark.parametrize("strong_unary", [False, True])
def test_strong_potentials_stay_in_float32(kind, size, scale, schedule, strong_unary):
    test_strong_potentials_take_a_safe_path(kind, size, scale, "single", schedule, strong_unary)


@pytest.mark.parametrize(("kind", "size", "scale", "precision", "schedule"), [("table", 3, 1e7, "double", "parallel")])
def test_strong_potentials_take_a_safe_path(kind, size, scale, precision, schedule, strong_unary=True):
    model, inputs, _ = problem(kind, size, scale, tree=True)
    inputs["unary"] *= scale if strong_unary else 1
    assert single_precision(model, inputs, schedule=schedule).precision == precision
    truth = model.infer(inputs, method="exact")
    beliefs = model.infer(inputs, method="bp", precision="single", schedule=schedule)
    assert beliefs.converged
    np.testing.assert_allclose(beliefs["x"], truth["x"], atol=5e-5)
    assert beliefs.log_z == pytest.approx(truth.log_z, abs=1e-3)


@pytest.mark.parametrize("size", [2, 3])
def test_forbidden_pairs_give_exact_zeros(size):
    model, inputs, _ = problem("table", size, tree=True)
    inputs["tables"][:, 1, 0] = inputs["tables"][::2, 0, 1] = -np.inf
    inputs["unary"][5, 0] = 0.0
    assert single_precision(model, inputs).precision == "single"
    truth = model.infer(inputs, method="exact")
    beliefs = model.infer(inputs, method="bp", precision="single")
    np.testing.assert_allclose(beliefs["x"], truth["x"], atol=2e-5)
    assert beliefs.log_z == pytest.approx(truth.log_z, abs=1e-3)

    fast = single_precision(model, inputs, maximise=True)
    fast.sweep(0, 20, 0.0, 0.0)
    inputs["unary"][7, 1] = 0.0  # so that no possible state underflows
    impossible = model.infer(inputs, method="exact")["x"] == 0
    assert impossible.sum() > size - 1
    assert (beliefs["x"][impossible] == 0).all()
    np.testing.assert_array_equal(fast.log_beliefs().reshape(-1, size) == -np.inf, impossible)
    best = model.map(inputs, method="bp", precision="single")
    assert best.score == pytest.approx(model.map(inputs, method="exact").score, abs=1e-4)


EQUAL_CHAIN = """
input unary[N, 3], tables[M, 3, 3] : real
var x[N] : 0..2
factor alone = unary[i, x[i]] for i in N
factor pair = tables[i, x[i], x[i + 1]] for i in M
"""


def equal_chain():
    random = np.random.default_rng(0)
    return {"unary": random.normal(size=(6, 3)), "tables": np.where(np.eye(3), random.normal(size=(5, 3, 3)), -np.inf)}


@pytest.mark.parametrize("job", ["infer", "map"])
def test_forbidden_pairs_that_leave_no_assignment(job):
    inputs = equal_chain()
    inputs["unary"][0, 1:] = inputs["unary"][-1, 0] = -np.inf
    with pytest.raises(pgmlang.Infeasible):
        getattr(pgmlang.compile(EQUAL_CHAIN), job)(inputs, method="bp", precision="single")


@pytest.mark.parametrize("score", [1e5, 1e9])
def test_huge_scores_that_cancel_across_constraints_go_on_in_float64(score):
    model, inputs = pgmlang.compile(EQUAL_CHAIN), equal_chain()
    inputs["unary"][0, 0] += score
    inputs["unary"][-1, 1] += score
    beliefs = model.infer(inputs, method="bp", precision="single")
    np.testing.assert_allclose(beliefs["x"], model.infer(inputs, method="exact")["x"], atol=2e-5)


@pytest.mark.parametrize("schedule", ["parallel", "sequential"])
@pytest.mark.parametrize(("kind", "size"), [("table", 2), ("table", 3), ("truncated", 9)])
def test_decoding_finds_the_optimum_on_trees(kind, size, schedule):
    model, inputs, _ = problem(kind, size, 3, tree=True)
    inputs["unary"] = np.round(inputs["unary"])  # ties
    best = model.map(inputs, method="bp", precision="single", schedule=schedule)
    assert best.score == pytest.approx(model.map(inputs, method="exact").score, abs=1e-4)


def test_weighted_tables_too_many_to_write_out():
    _, inputs, _ = problem("scaled", 40, nodes=700, tree=True)
    model = pgmlang.compile(SOURCE.format(KINDS["scaled"][0]).replace(", tables[E, K, K]", ""))
    random = np.random.default_rng(0)
    extra = np.array([(v, v + 350) for v in range(349)] + [(v, v + 349) for v in range(349)])
    ends = np.unique(np.sort(np.concatenate([inputs["ends"], extra]), axis=1), axis=0)
    inputs = {"unary": inputs["unary"], "table": inputs["table"], "ends": ends, "w": random.normal(0, 0.5, len(ends))}
    truth, log_z = loopy_bp(inputs["unary"], ends, inputs["w"][:, None, None] * inputs["table"], 12)
    beliefs = model.infer(inputs, method="bp")
    np.testing.assert_allclose(beliefs["x"], np.exp(truth), atol=2e-5)
    assert beliefs.log_z == pytest.approx(log_z, abs=1e-3)


def test_groups_of_different_kinds_share_one_kernel():
    source = """
    input unary[12, 12, 5], table[5, 5] : real
    var x[12, 12] : 0..4
    factor own    = unary[p, x[p]] for p in cells(12, 12)
    factor across = 0.5 * (x[p] == x[q]) for p, q in grid(12, 12) if p[0] == q[0]
    factor down   = table[x[p], x[q]] for p, q in grid(12, 12) if p[0] != q[0]
    """
    random, model = np.random.default_rng(0), pgmlang.compile(source)
    inputs = {"unary": random.normal(size=(12, 12, 5)), "table": random.normal(0, 0.4, (5, 5))}
    assert single_precision(model, inputs).precision == "single"
    single, double = (model.infer(inputs, method="bp", precision=precision) for precision in ("single", "double"))
    np.testing.assert_allclose(single["x"], double["x"], atol=2e-5)
    assert single.log_z == pytest.approx(double.log_z, abs=1e-3)


def test_many_strong_neighbours_do_not_overflow():
    """The product of the hub's first 1,000 messages is e^6000; the rest bring it back."""
    source = """
    var hub : {-1, 1}
    var leaf[2001] : {-1, 1}
    factor pull = where(i <= 1000, 3, -3) * hub * leaf[i] for i in 2001
    factor bias = 5 * leaf[i] for i in 2001
    """
    model = pgmlang.compile(source)
    assert single_precision(model, {}).precision == "single"
    beliefs, truth = model.infer(method="bp", precision="single", tol=0, iterations=60), model.infer(method="exact")
    np.testing.assert_allclose(beliefs["hub"], truth["hub"], atol=1e-5)
    assert beliefs.log_z == pytest.approx(truth.log_z, abs=1e-2)


@pytest.mark.parametrize("options", [{"precision": "single"}, {"precision": "double"}])
@pytest.mark.parametrize("size", [2, 9])
def test_results_do_not_depend_on_the_number_of_threads(monkeypatch, size, options):
    model = pgmlang.compile(f"""
        input unary[70, 90, {size}] : real
        var x[70, 90] : 0..{size - 1}
        factor own = unary[p, x[p]] for p in cells(70, 90)
        factor pair = 0.6 * (x[p] == x[q]) for p, q in grid(70, 90)
    """)
    inputs, results = {"unary": np.random.default_rng(0).normal(size=(70, 90, size))}, []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        beliefs = model.infer(inputs, method="bp", tol=1e-3, **options)
        results.append((beliefs["x"].tobytes(), beliefs.log_z, beliefs.iterations))
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("maximise", [False, True])
@pytest.mark.parametrize("size", [2, 3])
def test_a_kernel_continues_from_the_messages_of_another(size, maximise):
    model, inputs, _ = problem("table", size, tree=maximise)
    inputs["unary"] = np.nan_to_num(inputs["unary"], neginf=-5)
    query = Query(model.ground(inputs))
    job = query.flat, query.links, joining(query.graph), maximise, "parallel"
    for first, second in (("single", "double"), ("double", "single")):
        earlier, later = (select.uniform_messages(*job, precision, Budget()) for precision in (first, second))
        earlier.sweep(0, 101, 0.0, 0.0)
        saved = earlier.edge_messages().reshape(-1, size)
        later.start_from((saved + 300 * np.arange(len(saved))[:, None]).ravel())
        later.sweep(0, 1, 0.0, 0.0)
        np.testing.assert_allclose(np.diff(later.edge_messages().reshape(-1, size)), np.diff(saved), atol=1e-4)


@pytest.mark.parametrize("size", [2, 3])
def test_damped_messages_too_large_for_the_tolerance_still_converge(size):
    model, inputs, _ = problem("table", size, 300, tree=True)
    inputs["unary"] *= 300
    assert model.map(inputs, method="bp", precision="single").converged


def grid_problem(kind, size, scale):
    """A grid, on which most rows of lanes have a partner and share their tables."""
    model, inputs, _ = problem(kind, size, scale, nodes=14 * 30)
    cells, random = np.arange(14 * 30).reshape(30, 14), np.random.default_rng(0)
    pairs = (cells[:, :-1], cells[:, 1:]), (cells[1:], cells[:-1])
    ends = np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in pairs])
    inputs |= {
        "ends": ends,
        "w": random.normal(0, 0.5, len(ends)),
        "tables": random.normal(0, 0.4, (len(ends), size, size)),
    }
    distance = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    tables = scale * KINDS[kind][2](distance, inputs["w"][:, None, None], inputs["table"], inputs["tables"])
    return model, inputs, np.broadcast_to(tables, (len(ends), size, size))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("kind", "size"), [("table", 2), ("shared", 3), ("table", 3), ("scaled", 3), ("potts", 9), ("weighted potts", 9)]
)
def test_lanes_on_a_grid_equal_plain_tables(kind, size, streamed, monkeypatch):
    monkeypatch.setattr(lanes, "_CACHED_BYTES", 0 if streamed else np.inf)
    model, inputs, tables = grid_problem(kind, size, 0.5)
    fast = single_precision(model, inputs)
    assert isinstance(fast, lanes.LaneMessages) and (fast._layout.partner >= 0).any()
    fast.sweep(0, 60, 0.0, 0.0)
    truth, log_z = loopy_bp(inputs["unary"], inputs["ends"], tables, 60)
    marginals, estimate = fast.marginals()
    np.testing.assert_allclose(marginals.reshape(-1, size), np.exp(truth), atol=2e-5)
    assert estimate + model.ground(inputs).constant == pytest.approx(log_z, abs=1e-3)


@pytest.mark.parametrize(("kind", "size", "scale"), [("table", 3, 12), ("weighted potts", 9, 12), ("potts", 9, 200)])
@pytest.mark.parametrize("maximise", [False, True])
def test_lanes_in_logs_send_the_textbook_messages(kind, size, scale, maximise):
    model, inputs, tables = grid_problem(kind, size, scale)
    fast = single_precision(model, inputs, maximise)
    assert isinstance(fast, lanes.StateMessages) and fast._logs
    fast.sweep(0, 3, 0.0, 0.0)
    truth, _ = loopy_bp(inputs["unary"], inputs["ends"], tables, 3, maximise=maximise)
    beliefs = fast.log_beliefs().reshape(-1, size)
    np.testing.assert_allclose(beliefs - beliefs.max(1, keepdims=True), truth - truth.max(1, keepdims=True), atol=1e-3)
    if not maximise:
        query = Query(model.ground(inputs))
        double = GeneralMessages(query.flat, query.links, False, "parallel", messages=fast.edge_messages())
        assert fast.marginals()[1] == pytest.approx(double.marginals()[1], abs=0.02)


@pytest.mark.parametrize("schedule", ["parallel", "sequential"])
@pytest.mark.parametrize(
    "pair",
    [
        "0.7 * (y[p] == y[q])",
        "-u[p, 0] * min(abs(y[p] - y[q]), 2)",
        "u[p, y[q]] * u[q, y[p]]",
        "-90 * (y[p] == y[q] + 2) - 0.3 * (y[p] == y[q])",
        "log(y[p] != y[q] + 2)",
    ],
)
def test_trw_in_single_precision_has_the_fixed_point_of_double(pair, schedule):
    text = "input u[4, 150, 4] : real\nvar y[4, 150] : 0..3\nfactor own = u[p, y[p]] for p in cells(4, 150)\n"
    text += f"factor three = 0.4 * (y[0, 0] + y[1, 1] == y[2, 2])\nfactor pair = {pair} for p, q in grid(4, 150)"
    run = partial(pgmlang.compile(text).infer, {"u": 0.7 * np.random.default_rng(0).normal(size=(4, 150, 4))})
    single, double = (run(method="trw", schedule=schedule, precision=p, iterations=900) for p in ("single", "double"))
    assert single.converged and single.log_z == pytest.approx(double.log_z, abs=1e-3)
    assert 1e-9 < np.abs(single["y"] - double["y"]).max() < 1e-4 and single.log_z > run(method="exact").log_z
