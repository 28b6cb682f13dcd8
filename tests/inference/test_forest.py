"""Forward-backward, which large forests of pairs get, agrees with enumeration."""

import numpy as np
import pytest

import pgmlang
from pgmlang.graph import structure
from pgmlang.inference.exact import engine, forest

MODEL = """
input unary[7, 3], pair[E, 3, 3] : real
input ends[E, 2] : int
var x[7] : 0..2
var extra : bool
factor one = unary[i, x[i]] for i in 7
factor two = pair[e, x[ends[e, 0]], x[ends[e, 1]]] for e in E
require x[0] != x[1]
factor more = 2 + (x[4] == 1) * extra
"""
TREES = [[0, 1], [2, 1], [1, 3], [5, 4]]
LOOPED = [*TREES, [2, 3]]


@pytest.mark.parametrize(
    ("ends", "scale", "taken"), [(TREES, 1, True), (TREES, 500, False), (LOOPED, 1, True), (LOOPED, 500, False)]
)
@pytest.mark.parametrize("given", [{}, {"x[3]": 2, "extra": {True: 0.2, False: 0.5}}])
def test_marginals_are_those_of_enumeration(ends, scale, taken, given, monkeypatch):
    answers, marginals = [], engine._by_forward_backward
    monkeypatch.setattr(engine, "_SMALL_CORE", 0.9)
    monkeypatch.setattr(forest, "_FEWEST_VARIABLES", 0)
    monkeypatch.setattr(engine, "_by_forward_backward", lambda *args: answers.append(marginals(*args)) or answers[-1])
    random, model = np.random.default_rng(0), pgmlang.compile(MODEL)
    inputs = {"unary": random.normal(size=(7, 3)), "pair": scale * random.normal(size=(len(ends), 3, 3)), "ends": ends}
    beliefs, expected = (model.infer(inputs, given, method=method) for method in ("exact", "enumerate"))
    assert (answers[0] is not None) == taken
    assert beliefs.log_z == pytest.approx(expected.log_z, abs=1e-9)
    for name in expected:
        np.testing.assert_allclose(beliefs[name], expected[name], atol=1e-12)
    with pytest.raises(pgmlang.Infeasible):
        model.infer(inputs, {"x[0]": 1, "x[1]": 1})


@pytest.mark.parametrize(
    "line",
    [
        "factor more = u[t, 0] * (y[s] == y[t]) for s, t in chain(T)",
        "factor more = u[t, 0] * (y[s] < y[t]) for s, t in chain(T)",
        "factor more = -1e4 * (y[s] + 1 == y[t]) for s, t in chain(T)",
        "factor more = u[t, 0] * (y[s] == y[t]) for s, t in chain(T)\nfactor three = y[3] + y[4] == y[6]",
    ],
)
def test_a_second_line_on_a_chain_keeps_it_on_forward_backward(line, monkeypatch):
    """The truth has the second line's pairs in another order, so that they are merged by sorting."""
    text = "input u[T, 3] : real\nvar y[T] : 0..2\nfactor own = u[t, y[t]] for t in T\n"
    text += "factor pair = 0.7 * (y[s] == y[t]) for s, t in chain(T)\n"
    inputs = {"u": np.random.default_rng(0).normal(size=(700, 3))}
    backwards = line.replace("[s", "[T - 1 - t").replace("[t", "[T - 1 - s")
    truth = pgmlang.compile(text + backwards).infer(inputs)
    monkeypatch.setattr(forest, "_FEWEST_VARIABLES", 0)
    monkeypatch.setattr(structure, "_EXPANDED_ENTRIES", 0)
    monkeypatch.setattr(engine.kept_tree, "marginals", None)  # which would come next
    answer = pgmlang.compile(text + line).infer(inputs)
    assert answer.log_z == pytest.approx(truth.log_z) and answer["y"] == pytest.approx(truth["y"], abs=1e-10)


def test_tables_that_depend_on_a_condition_are_kept_once_in_training(monkeypatch):
    text = "input odd[T] : 0..1\nvar y[T] : 0..2\nparam step[3, 3] = randn(1)\n"
    text += "factor pair = step[y[s], y[t]] for s, t in chain(T)\n"
    text += "require y[s] != 2 * odd[t] or y[t] != 1 for s, t in chain(T)"
    model, odd = pgmlang.compile(text), np.random.default_rng(0).integers(2, size=400)
    model, sizes, exponentials = model.with_params(model.params), [], forest.exponentials
    monkeypatch.setattr(forest, "exponentials", lambda *args: sizes.append(len(args[0])) or exponentials(*args))
    loss = model.loss([{"odd": odd, "y": 0 * odd}])[0]
    assert sizes == [18] and loss == pytest.approx(model.infer({"odd": odd}).log_z - 399 * model.params["step"][0, 0])
