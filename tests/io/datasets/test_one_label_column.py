"""A vector of labels may have a single column."""

import pytest

import pgmlang


@pytest.mark.parametrize("features", [["age", "spend"], ["age"]])
@pytest.mark.parametrize("labels", [["left"], "left"])
def test_one_named_column_of_labels_gives_an_example_for_each_row(tmp_path, features, labels):
    (path := tmp_path / "churn.csv").write_text("age,spend,left\n20,5,1\n60,1,0\n")
    model = pgmlang.load("binary_relevance")
    data = model.read(path, x=features, y=labels)
    assert [example["y"].tolist() for example in data] == [[True], [False]]
    assert [example["x"][0] for example in data] == [20, 60]
    assert [row["y"].tolist() for row in model.fit(data, holdout=0, l2=1e-3).predict(path)] == [[True], [False]]
