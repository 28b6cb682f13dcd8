"""Graphs whose factors are divided among several kernels, against the float64 kernel on the whole graph."""

import json

import numpy as np
import pytest

import pgmlang
from pgmlang.base.limits import Budget
from pgmlang.graph.flat import joining
from pgmlang.inference.query import Query
from pgmlang.kernels.bp import select
from pgmlang.kernels.bp.general import GeneralMessages
from pgmlang.kernels.bp.pairwise import PairwiseMessages

GRID = """
input unary[H, W, K] : real
var y[H, W] : 0..K - 1
factor alone = unary[p, y[p]] for p in cells(H, W)
factor pair = 0.5 * (y[p] == y[q]) for p, q in grid(H, W)
"""
CHANGES = {
    "unrelated variable": "var z : 0..19\nfactor f = 0.1 * z",
    "unrelated pair": "var z[2] : 0..19\nfactor f = 0.2 * (z[0] * z[1] % 7)",
    "forbidden pair": "require y[0, 0] != y[5, 5]",
    "forbidden neighbours": "require y[0, 0] > y[0, 1]",
    "three variables": "factor f = 2 * (y[0, 0] + y[3, 3] == y[5, 5])",
    "huge weight": "factor f = 1e8 * (y[0, 0] == y[5, 5])",
    "three-valued variable": "var z : 0..2\nfactor f = 0.3 * (y[0, j] == z) for j in W",
    "hub": "var z : 0..2\nfactor f = 2 * (y[0, j] == z) for j in W",
    "second grid": """var z[H, W] : bool
factor f = 0.4 * (z[p] == z[q]) for p, q in grid(H, W)
factor g = z[0, j] * (y[0, j] - 1) for j in W""",
}


def changed_grid(change, size):
    unary = np.random.default_rng(size).normal(size=(100 if size == 2 else 50, 60, size))
    return pgmlang.compile(GRID + change), {"unary": unary}


def start(model, inputs, maximise, precision="auto", how=select.uniform_messages):
    query = Query(model.ground(inputs))
    return how(query.flat, query.links, joining(query.graph), maximise, "parallel", precision, Budget())


@pytest.mark.parametrize("size", [2, 9])
@pytest.mark.parametrize("name", CHANGES)
def test_an_odd_factor_leaves_the_grid_in_float32(name, size):
    model, inputs = changed_grid(CHANGES[name], size)
    for maximise in (False, True):
        parts = start(model, inputs, maximise, how=select.divided)
        assert sum(len(part.factors) for part in parts if part.kernel.precision == "double") <= 60


@pytest.mark.parametrize("size", [2, 9])
@pytest.mark.parametrize("name", CHANGES)
def test_marginals_equal_those_of_float64(name, size):
    model, inputs = changed_grid(CHANGES[name], size)
    fast, truth = (model.infer(inputs, method="bp", precision=precision) for precision in ("auto", "double"))
    assert fast.converged
    for variable in ["y", "z"][: 1 + ("var z" in CHANGES[name])]:
        np.testing.assert_allclose(fast[variable], truth[variable], atol=5e-5)
        np.testing.assert_array_equal(fast[variable] == 0, truth[variable] == 0)
    assert fast.log_z == pytest.approx(truth.log_z, abs=1e-2)


@pytest.mark.parametrize("size", [2, 9])
def test_the_best_assignment_of_a_divided_tree(size):
    model = pgmlang.compile("""
        input unary[N, K] : real
        var y[N] : 0..K - 1
        var z[2] : 0..10
        factor alone = unary[i, y[i]] for i in N
        factor pair = 0.5 * (y[i] == y[j]) for i, j in chain(N) if i != 9
        factor f = (y[9] + 2 * y[10] * z[0]) % 5
        require z[1] + y[30] == 1
    """)
    inputs = {"unary": np.random.default_rng(0).normal(size=(9000, size))}
    assert len(start(model, inputs, True, how=select.divided)) == 2
    assert model.map(inputs, method="bp").score == pytest.approx(model.map(inputs, method="exact").score, abs=1e-3)


@pytest.mark.parametrize("job", ["infer", "map"])
@pytest.mark.parametrize("size", [2, 9])
def test_constraints_that_leave_a_shared_variable_no_state(size, job):
    model, inputs = changed_grid("require y[0, 0] > y[5, 5]\nrequire y[5, 5] + y[9, 9] > 2 * K - 3", size)
    with pytest.raises(pgmlang.Infeasible):
        getattr(model, job)(inputs, method="bp")


@pytest.mark.parametrize("size", [2, 9])
@pytest.mark.parametrize(
    "change",
    [
        "factor f = -0.5 * abs(sum(y[0, j] == 0 for j in W) - 20)",
        "require sum(y[i, j] == 0 for i in 10 for j in 10) == 50",  # late news makes this one swing
        "require sum(y[i, j] == 0 for j in W) == 20 for i in 2\nrequire sum(y[i, 0] == 0 for i in H) == 9",
    ],
)
def test_counts_run_beside_a_float32_grid(monkeypatch, change, size):
    model, inputs = changed_grid(change, size)
    truth = model.infer(inputs, method="bp", precision="double", tol=1e-5)
    with monkeypatch.context() as patch:
        patch.delattr(GeneralMessages, "sweep")
        fast = model.infer(inputs, method="bp")
    assert fast.converged
    assert fast.iterations < 2 * truth.iterations
    np.testing.assert_allclose(fast["y"], truth["y"], atol=2e-4)
    assert fast.log_z == pytest.approx(truth.log_z, abs=1e-2)
    assert model.map(inputs, method="bp", iterations=30).score > -np.inf


def test_sweeps_do_not_depend_on_how_they_are_batched():
    model, inputs = changed_grid(CHANGES["three variables"], 2)
    at_once, singly = start(model, inputs, False), start(model, inputs, False)
    changes = [singly.sweep(done, 1, 0.5, 1e-5)[0] for done in range(11)]
    np.testing.assert_array_equal(at_once.sweep(0, 11, 0.5, 1e-5), changes)
    np.testing.assert_array_equal(at_once.log_beliefs(), singly.log_beliefs())


@pytest.mark.parametrize("name", ["three variables", "three-valued variable"])
def test_a_divided_graph_continues_from_saved_messages(name):
    model, inputs = changed_grid(CHANGES[name], 9)
    double, fast = start(model, inputs, False, "double"), start(model, inputs, False)
    double.sweep(0, 200, 0.0, 1e-7)
    fast.start_from(double.edge_messages())
    fast.sweep(0, 1, 0.0, 0.0)
    np.testing.assert_allclose(fast.marginals()[0], double.marginals()[0], atol=1e-5)
    again = start(model, inputs, False, "double")
    again.start_from(fast.edge_messages())
    np.testing.assert_allclose(again.marginals()[0], double.marginals()[0], atol=1e-5)


@pytest.mark.parametrize("sweeps", [50, 6])
def test_training_on_a_large_grid_runs_in_float32_and_finds_the_same_weights(monkeypatch, sweeps):
    source = """
        input x[H, W, K] : real
        var y[H, W] : 0..8
        param trust, smooth
        factor alone = trust * x[p, y[p]] for p in cells(H, W)
        factor pair = smooth * (y[p] == y[q]) for p, q in grid(H, W)
        train likelihood(l2=1, inference=bp, sweeps={}, precision={})
    """
    random = np.random.default_rng(0)
    labels = np.kron(random.integers(9, size=(18, 18)), np.ones((2, 2), int))
    data = [{"x": np.eye(9)[labels] * 2.5 + random.normal(size=(36, 36, 9)), "y": labels}]
    truth = pgmlang.compile(source.format(50, "double")).fit(data)
    runs, sweep = [], PairwiseMessages.sweep
    monkeypatch.setattr(PairwiseMessages, "sweep", lambda *args: runs.append(None) or sweep(*args))
    fast = pgmlang.compile(source.format(sweeps, "auto")).fit(data)
    assert runs
    for name in ("trust", "smooth"):
        assert fast.params[name] == pytest.approx(truth.params[name], abs=1e-3)


def test_check_names_the_kernel_of_each_group(cli, tmp_path):
    (tmp_path / "m.pgm").write_text("""
        var y[60, 60] : 0..8
        factor pair = 0.5 * (y[p] == y[q]) for p, q in grid(60, 60)
        factor three = y[0, 0] + y[3, 3] == y[5, 5]
        factor top = -abs(sum(y[0, j] == 0 for j in 60) - 20)
    """)
    rows = json.loads(cli("check", str(tmp_path / "m.pgm"), "--json")[1])["bp"]
    kernels = {row["name"]: (row["kernel"], row["count"]) for row in rows}
    assert kernels == {"pair": ("lanes", 7080), "three": ("general", 1), "top": ("special", 1)}
    assert rows[-1]["name"] == "three"
    assert "lanes" in cli("check", str(tmp_path / "m.pgm"))[1]


@pytest.mark.parametrize(
    "line",
    [
        "var z : 0..2\nfactor f = 0.02 * (y[p] == z) for p in cells(70, 60)",
        "factor f = -0.01 * abs(sum(y[p] == 0 for p in cells(70, 60)) - 900)",
    ],
)
def test_a_factor_or_a_variable_that_meets_every_cell_has_the_fixed_point_of_float64(line):
    text = "input u[70, 60, 3] : real\nvar y[70, 60] : 0..2\nfactor own = u[p, y[p]] for p in cells(70, 60)\n"
    model = pgmlang.compile(f"{text}factor pair = 0.7 * (y[p] == y[q]) for p, q in grid(70, 60)\n{line}")
    inputs = {"u": np.random.default_rng(0).normal(size=(70, 60, 3))}
    single, double = (model.infer(inputs, method="bp", precision=precision) for precision in ("auto", "double"))
    assert single.converged and single.log_z == pytest.approx(double.log_z, abs=2e-3)
    assert all(np.abs(single[name] - double[name]).max() < 5e-4 for name in double)  # a hub adds up the last changes
