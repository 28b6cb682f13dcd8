"""ARFF, libsvm and Extreme Classification files."""

import gzip
import logging

import numpy as np
import pytest

import pgmlang
from pgmlang.base.errors import Error, OverBudget
from pgmlang.io import datasets as data_files
from tests.io.datasets.fields import given, labels, load, plain, var

XY = [given("x", "real", "D"), var("y", "bool", "L")]
T, F = True, False

MIXED = r"""% a comment
@RELATION 'mixed: -C 1'
@attribute id string
@attribute 'it\'s' {1,0}
@attribute size NUMERIC % in metres
@attribute kind{'a,b',"class A",'?'}
@attribute m\'usica {no,yes}
@attribute flag {0,1}
@Data
'50% {x}', 0, 1.5, 'a,b', yes, 1
{1 ?, 3 "class A", 2 -2}, {1}

{}
"e,f"	1	'3'	'?'	no	0 % it's last
"""
XML = r"""<?xml version="1.0" encoding="utf-8"?>
<labels xmlns="http://mulan.sourceforge.net/labels"><label name="m\'usica"><label name="it's"/></label></labels>"""
MEKA = "@relation 'a: -C -2'\n@attribute x numeric\n@attribute a {0,1}\n@attribute b numeric\n@data\n1,0,1\n"


def read_back(tmp_path, examples, predicted, name, fields=XY):
    (tmp_path / "out").mkdir()
    data_files.write(examples, {"y": labels(*predicted)}, tmp_path / "out" / name)
    back = data_files.read([tmp_path / "out" / name], fields, None, {})
    assert plain(back, "y") == predicted
    assert plain(back, "x") == plain(examples, "x")


def test_mulan_with_every_kind_of_row_and_attribute(tmp_path):
    (tmp_path / "mixed.xml").write_text(XML)
    examples = load(tmp_path, "mixed-train.arff", MIXED, XY)
    assert plain(examples, "x") == [[1.5, 1, 0, 0, 1], [-2, 0, 1, 0, 0], [0, 1, 0, 0, 0], [3, 0, 0, 1, 0]]
    assert plain(examples, "y") == [[F, T], [None, F], [T, F], [T, F]]
    read_back(tmp_path, examples, [[T, F], [F, T], [F, F], [T, T]], "predicted.arff.gz")


@pytest.mark.parametrize(("option", "y"), [(None, [F, T]), (-1, [T]), ("2", [T, F]), ("a.labels", [F])])
def test_which_attributes_are_labels(tmp_path, option, y):
    (tmp_path / "a.labels").write_text('<labels><label name="a"/></labels>')
    (tmp_path / "unrelated.xml").write_text('<labels><label name="b"/></labels>')
    examples = load(tmp_path, "a.txt.gz", gzip.compress(MEKA.encode()), XY, **({"labels": option} if option else {}))
    assert plain(examples, "y") == [y]
    read_back(tmp_path, examples, [[not own for own in y]], "a.arff")


def test_an_xml_file_of_another_name_serves_if_it_is_the_only_one_that_fits(tmp_path):
    (tmp_path / "labels.xml").write_text('<labels><label name="b"/></labels>')
    (tmp_path / "pom.xml").write_text("<project/>")
    text = MEKA.replace("-C -2", "")
    assert plain(load(tmp_path, "train.arff", text, XY), "y") == [[T]]
    (tmp_path / "more.xml").write_text('<labels><label name="a"/></labels>')
    with pytest.raises(Error, match="name different labels"):
        load(tmp_path, "train.arff", text, XY)
    (tmp_path / "train.xml").write_text('<labels>\n<label name="c"/></labels>')
    with pytest.raises(Error, match=r"train\.xml:2: the data has 0 attributes named 'c'"):
        load(tmp_path, "train.arff", text, XY)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.arff", MEKA + "?,0,1", ":7: the feature 'x' is missing"),
        ("a.arff", MEKA + "1,0,1,{2}", ":7: the row weight"),
        ("a.arff", MEKA + "1,5,0,1", ":7: this row has 4 values"),
        ("a.arff", MEKA + "1,,0,1", ":7: a value in this row is empty"),
        ("a.arff", MEKA + "1,2,1", ":7: '2' is not a value of the attribute 'a'"),
        ("a.arff", MEKA + "1,0,2", ":7: the label 'b' is 2"),
        ("a.arff", MEKA + "1_0,0,1", ":7: '1_0' is not a finite number"),
        ("a.arff", MEKA + "{3 1}", ":7: there is no attribute 3"),
        ("a.arff", MEKA + "{1 1,0 2,1 0}", ":7: the index 1 comes twice"),
        ("a.arff", MEKA + "{0 1 1,1}", ":7: cannot read this sparse row"),
        ("a.arff", MEKA.replace("{0,1}", "{p,q}"), ":3: the label 'a' is not true or false"),
        ("a.arff", MEKA.replace("x numeric", "x relational"), ":2: cannot read"),
        ("a.arff", MEKA.replace("-2", "3"), "no labels or no features"),
        ("a.arff", MEKA.replace("-C", ""), "-D labels="),
        ("a.arff", MEKA[:-6], "no examples"),
        ("a.arff", "", "no @data"),
        ("a.svm", "", "no examples"),
        ("a.svm", "1 1:1\n-1 1:1", ":2: cannot read '-1'"),
        ("a.svm", "1 1:1\n1 2 1:1", ":2: cannot read '2'"),
        ("a.svm", "1 1:1\n1 1:2:3", ":2: cannot read"),
        ("a.svm", "1 1:1\n1 1:0,5", ":2: '0,5' is not a finite number"),
        ("a.svm", "1 1:1\n1 1:nan", ":2: 'nan' is not a finite number"),
        ("a.svm", "1 1:1\n1 2:1 2:1", ":2: the index 2 comes twice"),
        ("a.svm", "1 2 2\n1 1:1", "format=xc"),
        ("a.xc", "1 1:1", ":1: the first line must give"),
        ("a.txt", "2 2 2\n1 1:1\n", ":1: the header announces 2 examples"),
        ("a.txt", "1 2 2\n1 2:1\n", ":2: there is no feature 2"),
        ("a.txt", "1 2 2\n2 1:1\n", ":2: there is no label 2"),
    ],
)
def test_faults(tmp_path, name, text, message):
    with pytest.raises(Error, match=message):
        load(tmp_path, name, text, XY)


def test_the_model_must_fit(tmp_path):
    with pytest.raises(Error, match=r"input x\[D\] : real"):
        load(tmp_path, "a.arff", MEKA, [given("x", "real", "D"), var("y", "auto")])


def test_libsvm(tmp_path):
    examples = load(tmp_path, "a.txt", "# made by hand\n2,0 qid:3 2:1e1 1:.5 \n 1:-1 # none\n\n1.0\n", XY)
    assert plain(examples, "x") == [[0, 0.5, 10], [0, -1, 0], [0, 0, 0]]
    assert plain(examples, "y") == [[T, F, T], [F, F, F], [F, T, F]]
    read_back(tmp_path, examples, [[F, F, F], [F, T, T], [F, F, F]], "a.svm")


def test_libsvm_takes_known_widths(tmp_path, caplog):
    caplog.set_level(logging.INFO, "pgmlang")
    fields = [given("x", "real", 2), var("y", "bool", 3)]
    examples = load(tmp_path, "a.svm", "1 1:2 99999999999:1\n", fields)
    assert (plain(examples, "x"), plain(examples, "y")) == ([[0, 2]], [[F, T, F]])
    assert "ignored past it: 1 value" in caplog.text
    with pytest.raises(Error, match=":2: there is no label 3"):
        load(tmp_path, "a.svm", "1 1:2\n3 1:2\n", fields)
    with pytest.raises(Error, match="no labels"):
        load(tmp_path, "a.svm", "1:2\n", fields, labelled=True)
    with pytest.raises(OverBudget, match="needs 80 TB"):
        load(tmp_path, "a.svm", "1 9999999999999:1\n", XY)


def test_libsvm_files_are_made_to_agree(tmp_path):
    first, second = load(tmp_path, "a.svm", "2 0:1\n", XY), load(tmp_path, "b.svm", "0 1:3\n", XY)
    both = data_files.read([tmp_path / "a.svm", tmp_path / "b.svm"], XY, None, {})
    assert (plain(both, "x"), plain(both, "y")) == ([[1, 0], [0, 3]], [[F, F, T], [T, F, F]])
    dev = data_files.aligned(second, first, XY)
    assert (plain(dev, "x"), plain(dev, "y")) == ([[0]], [[T, F, F]])
    with pytest.raises(Error, match=r"a\.svm:1: there is no label 2"):
        data_files.aligned(first, second, XY)


def test_arff_files_must_agree(tmp_path):
    (tmp_path / "a.arff").write_text(MEKA)
    (tmp_path / "b.arff").write_text(MEKA.replace("attribute a", "attribute c"))
    with pytest.raises(Error, match=r"b\.arff:6: there is no column 'a'"):
        data_files.read([tmp_path / "a.arff", tmp_path / "b.arff"], XY, None, {})


@pytest.mark.parametrize(("dev_files", "training_files"), [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_dev_data_must_have_the_attributes_of_the_training_data(tmp_path, dev_files, training_files):
    def read(name, text, times):
        (tmp_path / name).write_text(text)
        return data_files.read([tmp_path / name] * times, XY, None, {})

    training = read("train.arff", MEKA, training_files)
    assert plain(data_files.aligned(read("dev.arff", MEKA, dev_files), training, XY), "y") == [[F, T]] * dev_files
    swapped = MEKA.replace("a {0,1}\n@attribute b", "b {0,1}\n@attribute a")
    assert plain(data_files.aligned(read("dev.arff", swapped, dev_files), training, XY), "y") == [[T, F]] * dev_files


def arff(attributes, rows):
    return (
        "@relation 'r: -C -2'\n" + "".join(f"@attribute {line}\n" for line in attributes) + "@data\n" + "\n".join(rows)
    )


FIRST = arff(["c {red,blue}", "k {p,q,r}", "s numeric", "hot {0,1}", "wet {0,1}"], ["red,p,1,1,0", "blue,r,2,0,1"])
SAME = [
    arff(["c {blue,red}", "k {r,q,p}", "s numeric", "hot {1,0}", "wet {0,1}"], ["red,p,1,1,0", "{2 2,3 0,4 1}"]),
    arff(["wet {0,1}", "S real", "k {r,p}", "hot {0,1}", "c {pink,blue,red}"], ["0,1,p,1,red", "1,2,r,0,blue"]),
    arff(
        ["id real", "c {red,blue}", "k {p,z,q,r}", "s real", "wet real", "hot real"],
        ["?,red,p,1,0,1", "?,blue,r,2,1,0"],
    ),
]


@pytest.mark.parametrize("text", SAME)
def test_arff_attributes_and_values_are_matched_by_name(tmp_path, text):
    first, second = tmp_path / "a.arff", tmp_path / "b.arff"
    first.write_text(FIRST)
    second.write_text(text)
    both = data_files.read([first, second], XY, None, {})
    assert plain(both, "x") == [[0, 1, 0, 0, 1], [1, 0, 0, 1, 2]] * 2
    assert plain(both, "y") == [[T, F], [F, T]] * 2

    pgmlang.load("binary_relevance").fit([first] * 20).save(tmp_path / "m.pgmz")
    model = pgmlang.load(tmp_path / "m.pgmz")
    scores = model.evaluate(second)
    assert (scores["accuracy"], list(scores.labels)) == (1, ["hot", "wet"])
    model.predict(second).save(tmp_path / "out.arff")
    assert plain(model.read(tmp_path / "out.arff"), "y") == [[T, F], [F, T]]
    second.write_text(arff(["s real", "k {p}", "c {red}"], ["1,p,red"]))
    assert model.predict(second)[0]["y"].tolist() == [T, F]


@pytest.mark.parametrize(("old", "name"), [("red", "c"), ("p,", "k")])
def test_a_nominal_value_that_has_no_column_is_refused(tmp_path, old, name):
    (tmp_path / "a.arff").write_text(FIRST)
    (tmp_path / "b.arff").write_text(FIRST.replace(old, "new" + old))
    with pytest.raises(Error, match=rf"b\.arff:8: '{name}' has a value that the training data lacks: new"):
        data_files.read([tmp_path / "a.arff", tmp_path / "b.arff"], XY, None, {})


@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 2), (3, 7)])
def test_a_label_number_that_never_occurs_does_not_lower_macro_f1(tmp_path, first, second):
    (tmp_path / "a.svm").write_text(f"{first} 1:1\n{second} 2:1\n" * 20)
    scores = pgmlang.load("binary_relevance").fit(tmp_path / "a.svm").evaluate(tmp_path / "a.svm")
    assert (scores["macro_f1"], list(scores.labels)) == (1, [f"y[{first}]", f"y[{second}]"])


def test_extreme_classification(tmp_path):
    examples = load(tmp_path, "a.txt", "3 3 2\n0 1:1 0:2\n\n 1:4\n", XY)
    assert plain(examples, "x") == [[2, 1, 0], [0, 0, 0], [0, 4, 0]]
    assert plain(examples, "y") == [[T, F], [F, F], [F, F]]
    twice = data_files.read([tmp_path / "a.txt"] * 2, XY, None, {})
    read_back(tmp_path, twice, [[F, F], [F, F], [T, T]] * 2, "a.txt")


@pytest.mark.parametrize(
    ("name", "count", "features", "width", "cardinality"),
    [
        ("bibtex/bibtex-test.arff.gz", 2515, 1836, 159, 2.4),
        ("delicious/delicious-test.arff.gz", 3185, 500, 983, 19.0),
        ("emotions/emotions-test.arff", 202, 72, 6, 1.9),
        ("yeast/yeast-test.arff.gz", 917, 103, 14, 4.2),
        ("scene/scene-test.arff.gz", 1196, 294, 6, 1.1),
        ("medical/medical-train.arff", 333, 1449, 45, 1.2),
        ("meka/Music.arff.gz", 592, 71, 6, 1.9),
        ("libsvm/yeast_train.svm.gz", 1500, 104, 14, 4.2),
    ],
)
def test_public_data_sets(data, name, count, features, width, cardinality):
    x, y = data_files.read([data / "multilabel" / name], XY, None, {}).columns.values()
    assert (len(x.values), len(y.values)) == (count * features, count * width)
    assert np.count_nonzero(y.values) / count == pytest.approx(cardinality, abs=0.1)
