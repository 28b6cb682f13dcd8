import json

import networkx
import numpy as np
import pandas
import pytest
import scipy.sparse

from pgmlang.base.errors import Error
from pgmlang.io.datasets import from_python, write
from tests.io.datasets.fields import TAG, WORD, given, labels, load, plain, var

X, Y = given("x", "real", "T", "D"), var("y", "auto", "T")


class NAType:
    pass


def test_dicts_and_arrays_by_name_agree():
    xs, ys = [[[1, 2], [3, 4]], [], np.array([[5, 6]]), [[7, 8]]], [["a", None], [], ["b"], None]
    for data in ({"x": xs, "y": ys}, ({"x": x, "y": y, "id": 0} for x, y in zip(xs, ys, strict=True))):
        examples = from_python(data, [X, Y])
        assert examples.columns["x"].shapes.tolist() == [[2, 2], [0, 2], [1, 2], [1, 2]]
        assert examples.columns["x"].values.tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
        assert plain(examples, "y") == [["a", None], [], ["b"], []]
        assert from_python(examples, [X, Y]) is examples


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([1.0, np.nan]), [1, None]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        ([True, None], [True, None]),
        (["1", NAType()], ["1", None]),
        (np.array(["a", "b"]), ["a", "b"]),
        ([1, "b"], ["1", "b"]),
    ],
)
def test_an_automatic_domain_keeps_the_callers_type(values, expected):
    got = [example["y"] for example in from_python({"y": values}, [var("y", "auto")])]
    assert list(map(repr, got)) == list(map(repr, expected))


def test_a_data_frame():
    frame = pandas.DataFrame({"id": [7, 8], "x0": [1, 2], "x1": [3, 4], "rain": ["True", float("nan")]})
    examples = from_python(frame, [given("x", "real", "D"), var("rain", "bool"), var("wet", "bool")])
    assert (plain(examples, "x"), plain(examples, "rain")) == ([[1, 3], [2, 4]], [True, None])
    assert "wet" not in examples.columns


def test_sparse_matrices_and_graphs():
    matrix, x = scipy.sparse.csr_matrix([[0, 2], [3, 0]]), given("x", "real", "D")
    for data in ({"x": matrix}, [{"x": matrix[0]}, {"x": matrix[1]}]):
        assert plain(from_python(data, [x]), "x") == [[0, 2], [3, 0]]
    examples = from_python({"e": [networkx.path_graph(3), networkx.empty_graph(2), []]}, [given("e", "int", "E", 2)])
    assert plain(examples, "e") == [[[0, 1], [1, 2]], [], []]
    assert examples.columns["e"].shapes.tolist() == [[2, 2], [0, 2], [0, 2]]


def test_features_as_python_crfsuite_takes_them():
    item = {"k": "v", "n": 2, "b": False, "d": {"e": "f", "g": 0.5}, "l": ["x"], "s": {"z", "y"}}
    examples = from_python([{"x": [item, ["k:v"]]}], [given("x", "features", "T")])
    first = {"k:v": 1, "n": 2, "b": 0, "d:e:f": 1, "d:g": 0.5, "l:x": 1, "s:y": 1, "s:z": 1}
    assert plain(examples, "x") == [[first, {"k:v": 1}]]
    assert examples.columns["x"].words == list(first)
    for faulty in ({"n": float("nan")}, {"n": None}, "word"):
        with pytest.raises(Error, match="example 1: "):
            from_python({"x": [[{}], [faulty]]}, [given("x", "features", "T")])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([{"x": [[1]]}, {"x": [[np.nan]]}], "example 1: a value of 'x' is missing or NaN"),
        ([{"x": [[np.inf]]}], "example 0: 'x' needs finite numbers"),
        ([{"x": [["a"]]}], "'a' is not a number"),
        ([{"x": [[1], [1, 2]]}], "differ in length"),
        ([{"x": [1, 2]}], "needs a list or an array in place of 1"),
        ([{"x": [[[1]]]}], r"needs a number or text in place of \[1\]"),
        ([{"x": [[1]], "y": [1, 2]}], r"y\[T\] has the shape \[2\], but 'x' sets T to 1"),
        ([{"x": [[1]]}, {"y": [1]}], "example 1: the input 'x' is missing"),
        ([{"x": [[1]], "ys": [1]}], "did you mean 'y'"),
        ([([[1]], [1])], "an example is a dict"),
        ({"x": np.ones((2, 3))}, "first axis"),
        ({"x": np.ones((1, 2, 1)), "y": ["a", "b"]}, "put its dict in a list"),
        ({"x": np.ones((2, 1, 1)), "y": [[1]]}, "'x' has 2 examples and 'y' has 1 example"),
        ([], "no examples"),
        ("train.conll", "not a data set"),
    ],
)
def test_faults_are_named(data, message):
    with pytest.raises(Error, match=message):
        from_python(data, [X, Y])


def test_declared_lengths_and_whole_numbers_are_checked():
    with pytest.raises(Error, match="needs a length of 2"):
        from_python([{"e": [[0, 1, 2]]}], [given("e", "int", "E", 2)])
    with pytest.raises(Error, match=r"needs whole numbers, not 0\.5"):
        from_python([{"e": [[0, 0.5]]}], [given("e", "int", "E", 2)])


def test_any_examples_can_be_written(tmp_path):
    examples = from_python({"word": [["a", "b"], ["c"]]}, [WORD, TAG])
    predicted = {"tag": labels(["B", "O"], ["O"])}
    assert write(examples, predicted, None) == '{"tag": ["B", "O"]}\n{"tag": ["O"]}\n'
    write(examples, predicted, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "example,tag\n0,B\n0,O\n1,O\n"
    write(examples, predicted, tmp_path / "a.json", {"tag": (["B", "O"], np.array([[1, 0], [0, 1], [0.25, 0.75]]))})
    assert json.loads((tmp_path / "a.json").read_text())[1] == {"tag": ["O"], "P(tag)": [{"B": 0.25, "O": 0.75}]}
    with pytest.raises(Error, match=r"write \.jsonl"):
        write(examples, predicted, tmp_path / "a.npz")
    part = load(tmp_path, "a.conll", "a O\n\nb O\n", [WORD, TAG])[1:]
    assert write(part, {"tag": labels(["B"])}, None) == '{"tag": ["B"]}\n'
