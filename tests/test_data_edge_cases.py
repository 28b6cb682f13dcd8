"""Data sets get the answers that their examples get one by one, and column names of any type are kept."""

import pickle

import numpy as np
import pandas as pd
import pytest

import pgmlang

HEAD = "input s[T] : real\nvar y[T] : bool\nparam w = 1.0\nfactor f = w * s[i] * y[i] for i in T\n"


@pytest.mark.parametrize("length", [2, 30])
@pytest.mark.parametrize(
    "line",
    [
        "require sum(y[i] for i in T if s[i] > 0) == 1",
        "require any(y[i] for i in T if s[i] > 0)",
        "factor g = log(sum(y[i] for i in T if s[i] > 0))",
    ],
)
def test_a_broken_constraint_that_reads_no_variable_names_its_example(line, length):
    model, labels = pgmlang.compile(HEAD + line), [True] + [False] * (length - 1)
    possible, impossible = ({"s": [sign] * length, "y": labels} for sign in (1.0, -1.0))
    assert model.predict([possible])[0]["y"].any()
    for call in (model.predict, model.fit, model.loss):
        with pytest.raises(pgmlang.Infeasible, match="example 1"):
            call([possible, impossible, possible])


def test_a_constraint_that_reads_no_variable_and_holds_is_accepted():
    model = pgmlang.compile(HEAD + "require sum(y[i] for i in T if s[i] > 0) <= 1")
    assert [row["y"].tolist() for row in model.predict({"s": [[-1.0, -2.0], [1.0, 2.0]]})] == [[0, 0], [0, 1]]


def test_a_graph_with_a_count_can_go_to_another_process():
    graph = pickle.loads(pickle.dumps(pgmlang.compile("var y[6] : bool\nrequire sum(y) == 2").ground()))
    assert [graph.score(np.array([1, 1, third, 0, 0, 0])) for third in (0, 1)] == [0, -np.inf]


@pytest.mark.parametrize("titles", [[2020, 2021], [1, 0], ["a", 7], [0.5, 1.5]])
def test_columns_that_are_named_by_numbers_are_matched_by_name(titles):
    model = pgmlang.compile("input x[D] : real\nvar y : bool\nparam w[D]\nfactor f = y * (x @ w)")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=titles)
    labels = frame[titles[0]] > frame[titles[1]]
    fitted = model.fit({"x": frame, "y": labels}, holdout=0, l2=0.01)
    assert fitted.columns["x"] == list(map(str, titles))
    straight, swapped = (fitted.evaluate({"x": frame[order], "y": labels}) for order in (titles, titles[::-1]))
    assert straight["accuracy"] == swapped["accuracy"] > 0.9


@pytest.mark.parametrize("method", ["trws", "graphcut", "icm"])
def test_predict_uses_the_only_job_that_an_engine_has(method):
    model = pgmlang.compile(HEAD + "infer bp")
    assert model.predict({"s": [[-1.0, 2.0]]}, method=method)[0]["y"].tolist() == [False, True]
