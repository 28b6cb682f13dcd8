"""`predict` and `evaluate` with evidence, against `infer`, which answers one row at a time."""

import numpy as np
import pandas
import pytest

import pgmlang

SPRINKLER = pgmlang.load("sprinkler")
ROWS = pandas.DataFrame({"wet": [True, False, None], "cloudy": [None, True, False], "rain": [False, False, True]})


def evidence(row, *left_out):
    return {name: value for name, value in ROWS.iloc[row].items() if value is not None and name not in left_out}


def test_a_model_without_inputs_takes_every_value_as_evidence():
    for row, predicted in enumerate(SPRINKLER.predict(ROWS, marginals=True)):
        expected = SPRINKLER.infer(given=evidence(row))
        for name in ("cloudy", "sprinkler", "rain", "wet"):
            np.testing.assert_allclose(predicted[name], expected[name], atol=1e-6)


def test_a_target_is_never_evidence(tmp_path):
    predictions = SPRINKLER.predict(ROWS, target=["rain"], marginals=True)
    expected = np.array([SPRINKLER.infer(given=evidence(row, "rain"))["rain"] for row in range(3)])
    np.testing.assert_allclose([predicted["rain"] for predicted in predictions], expected, atol=1e-6)
    assert list(predictions[0]) == ["rain"]
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    best = expected.argmax(axis=1).astype(bool)
    assert SPRINKLER.predict(tmp_path / "rows.csv", target="rain") == [{"rain": value} for value in best]
    assert SPRINKLER.evaluate(ROWS, target=["rain"])["accuracy"] == pytest.approx((best == ROWS["rain"]).mean())


def test_observe_alone_names_all_the_evidence():
    predicted = SPRINKLER.predict(ROWS, observe=["wet"], marginals=True)[1]
    np.testing.assert_allclose(predicted["rain"], SPRINKLER.infer(given={"wet": False})["rain"], atol=1e-6)


def test_one_target_is_decoded_with_the_unknowns_summed_out():
    model = pgmlang.compile("var a : bool\nvar b : 0..2\nfactor f = log([[0.4, 0.01, 0.01], [0.2, 0.2, 0.18]][a, b])")
    assert not model.map()["a"]
    assert model.predict([{"a": None, "b": None}], target=["a"]) == [{"a": True}]


def test_with_inputs_other_variables_are_evidence_only_beside_a_target():
    model = pgmlang.compile("input x : real\nvar a, b : bool\nfactor f = x * a\nfactor g = 5 * (a == b)")
    rows = [{"x": 1.0, "a": True, "b": False}]
    assert model.predict(rows)[0]["a"] and not model.predict(rows, target=["a"])[0]["a"]


def test_rows_are_evaluated_by_their_log_likelihood():
    expected = sum(SPRINKLER.infer(given=evidence(row)).log_z for row in range(3))
    result = SPRINKLER.evaluate(ROWS)
    assert result.to_dict()["metrics"] == pytest.approx(
        {"log_likelihood": expected, "mean_log_likelihood": expected / 3}
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": ["rian"]}, "did you mean 'rain'"),
        ({"target": []}, "names no variable"),
        ({"target": ["rain"], "observe": ["rain"]}, "both a target and observed"),
        ({"target": ["sprinkler"]}, "no values of the target 'sprinkler'"),
        ({"decode": "map"}, "--target"),
    ],
)
def test_faults_are_named(arguments, message):
    with pytest.raises(pgmlang.Error, match=message):
        SPRINKLER.evaluate(ROWS, **arguments)
