import pytest

from pgmlang.base.errors import Error
from pgmlang.io.datasets import check_options, read, write
from tests.io.datasets.fields import TAG, WORD, given, labels, load, plain

FIELDS = [given("x", "features", "T"), TAG]
TEXT = "@weight:1\nB\tw=a b\tn:2.5\t\tn:\tt=12\\:30\n\\:\tc\\\\:2\td\\e \n \n\n\t#\nO\n"


def test_escapes_and_weights(tmp_path):
    examples = load(tmp_path, "a.txt", TEXT, FIELDS)
    assert plain(examples, "x") == [[{"w=a b": 1, "n": 3.5, "t=12:30": 1}, {"c\\": 2, "d\\e": 1}], [{"#": 1}, {}]]
    assert plain(examples, "tag") == [["B", ":"], [None, "O"]]
    assert examples.place_of("tag", 3).endswith("a.txt:7")


def test_a_colon_survives_writing(tmp_path):
    examples = load(tmp_path, "a.txt", TEXT, FIELDS)
    write(examples, {"tag": labels([":", "a\\"], ["B", ":"])}, tmp_path / "b.txt")
    again = read([tmp_path / "b.txt"], FIELDS, None, {})
    assert plain(again, "tag") == [[":", "a\\"], ["B", ":"]]
    assert plain(again, "x") == plain(examples, "x")


def test_files_with_and_without_weights_join(tmp_path):
    (tmp_path / "a").write_text("A\tu\tv\n")
    (tmp_path / "b").write_text("B\tw:2\tu\n")
    examples = read([tmp_path / "a", tmp_path / "b"], FIELDS, None, {})
    assert plain(examples, "x") == [[{"u": 1, "v": 1}], [{"w": 2, "u": 1}]]
    assert examples.columns["x"].features.dense().tolist() == [[1, 1, 0], [1, 0, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("A\tu\nB\nA\turl=http://x\n", "a:3: the weight in 'url=http://x' is not a finite number"),
        ("A\tu:nan\n", "a:1: the weight"),
        ("A\tu\n:\tu\n", "a:2: the label ':' holds a colon"),
        ("@weight:2.5\nA\tu\n", "a:1: '@weight:2.5' is not supported"),
        ("A u v\n", "only tabs"),
        ("\n", "no examples"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(Error, match=message):
        load(tmp_path, "a", content, FIELDS)


def test_the_model_must_take_features():
    with pytest.raises(Error, match="features"):
        check_options("crfsuite", {}, [WORD, TAG])
