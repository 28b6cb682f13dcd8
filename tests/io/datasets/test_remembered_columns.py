"""A trained model reads later data as it read its training data, whatever holds either."""

import logging

import numpy as np
import pandas
import polars
import pyarrow
import pytest
import scipy.sparse

import pgmlang
from pgmlang.io import inputs
from pgmlang.io.text_input import Wanted

CHURN = "input x[D] : real\nvar churn : bool\nparam w[D], b\nfactor f = churn * (x @ w + b)\ntrain likelihood(l2=1)\n"
TAGGER = """
input word[T], pos[T] : text
var tag[T] : auto
features f[t] = {word[t]}
param emit[f, tag]
factor emission = (f[t] @ emit)[tag[t]] for t in T
""".replace("var tag[T] : auto", "domain Tag = auto\nvar tag[T] : Tag").replace("f, tag]", "f, Tag]")
X = np.random.default_rng(0).normal(size=(40, 3)).round(3)
Y = X @ [2, -3, 0.5] > 0
NAMES = ["age", "spend", "calls"]
TABLE = pandas.DataFrame({"id": np.arange(40)[::-1], "note": "a, b", **dict(zip(NAMES, X.T, strict=True)), "churn": Y})
MOVED = TABLE.assign(extra=7.5)[["churn", "calls", "extra", "spend", "age"]].rename(columns=str.upper)
PLAIN = pgmlang.compile(CHURN).fit({"x": X, "churn": Y})


def csv(frame, folder, name="a.csv", **how):
    frame.to_csv(folder / name, **{"index": False, **how})
    return folder / name


HOLDERS = {
    "csv": csv,
    "pandas": lambda frame, _: frame,
    "polars": lambda frame, _: polars.DataFrame(frame.to_dict("list")),
    "lazy": lambda frame, _: polars.LazyFrame(frame.to_dict("list")),
    "arrow": lambda frame, _: pyarrow.table(frame.to_dict("list")),
    "columns": lambda frame, _: frame.to_dict("list"),
    "records": lambda frame, _: frame.to_dict("records"),
}


def chances(model, data):
    return np.array([row["churn"][1] for row in model.predict(data, marginals=True)])


def expected(model):
    return pytest.approx(1 / (1 + np.exp(-(X @ model.params["w"] + model.params["b"]))), abs=1e-5)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "m.pgmz"
    pgmlang.compile(CHURN).fit(TABLE).save(path)
    return pgmlang.load(path)


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_every_kind_of_table_trains_and_predicts_alike(tmp_path, caplog, trained, holder):
    with caplog.at_level(logging.INFO, "pgmlang"):
        model = pgmlang.compile(CHURN).fit(holder(TABLE, tmp_path))
    assert "'x' takes 3 columns: age, spend, calls" in caplog.text
    assert "'id' only numbers the rows" in caplog.text and "'note' is text" in caplog.text
    assert model.columns == {"x": NAMES} and model.params["w"] == pytest.approx(PLAIN.params["w"])
    assert chances(trained, holder(MOVED, tmp_path)) == expected(trained)
    with pytest.raises(pgmlang.Error, match="no column 'spend', which 'x' needs"):
        trained.predict(holder(MOVED.drop(columns="SPEND"), tmp_path))


def test_other_ways_to_pass_named_columns(tmp_path, trained):
    read_before = pgmlang.compile(CHURN).read(csv(MOVED, tmp_path))
    rows = [{"x": row} for _, row in MOVED.iterrows()]
    for data in (read_before, {"x": MOVED}, rows, {"x": X}, {"x": scipy.sparse.csr_array(X)}):
        assert chances(trained, data) == expected(trained)
    assert trained.infer(rows[0])["churn"][1] == pytest.approx(chances(trained, rows)[0], abs=1e-5)
    assert pgmlang.compile(CHURN).fit({"x": TABLE[NAMES], "churn": Y}).columns == {"x": NAMES}
    wanted = Wanted("x", (3,), names=tuple(NAMES))
    assert inputs.read(csv(MOVED[:1], tmp_path), wanted).tolist() == X[0].tolist()


def test_dev_data_further_files_and_further_training_are_matched(tmp_path, trained):
    first, second = csv(TABLE[:20], tmp_path), csv(MOVED[20:].assign(EXTRA=None), tmp_path, "b.csv")
    assert pgmlang.compile(CHURN).fit([first, second]).params["w"] == pytest.approx(PLAIN.params["w"])
    with_dev = [pgmlang.compile(CHURN).fit(first, dev).history[0]["dev"] for dev in (second, TABLE[20:])]
    assert with_dev[0] == with_dev[1]
    again = trained.fit(MOVED)
    assert again.columns == trained.columns and again.params["w"] == pytest.approx(PLAIN.params["w"], abs=1e-3)


def test_a_model_trained_on_arrays_takes_a_table_in_its_order():
    assert PLAIN.columns == {} and chances(PLAIN, TABLE) == expected(PLAIN)
    assert PLAIN.fit(TABLE).columns == {"x": NAMES}
    with pytest.raises(pgmlang.Error, match="needs 3 columns, and 4 are left: CALLS, EXTRA, SPEND, AGE"):
        PLAIN.predict(MOVED)


def test_files_without_a_header(tmp_path, caplog, trained):
    assert chances(trained, csv(TABLE[NAMES], tmp_path, header=False)) == expected(trained)
    assert "taken as age, spend, calls" in caplog.text
    path = csv(TABLE[[*NAMES, "churn"]], tmp_path, header=False)
    with pytest.raises(pgmlang.Error, match="no header was found"):
        trained.predict(path)
    assert chances(trained, trained.read(path, columns="x,churn")) == expected(trained)
    model = pgmlang.compile(CHURN)
    model = model.fit(model.read(path, columns="age,spend,calls,churn"))
    assert chances(model, path) == expected(model) and chances(model, MOVED) == expected(model)
    path = csv(TABLE[["calls", "age", "spend"]], tmp_path, header=False)
    assert chances(model, model.read(path, columns="calls,age,spend")) == expected(model)


def test_options_name_the_columns(tmp_path):
    renamed = TABLE.rename(columns={"churn": "Has left"})
    model = pgmlang.compile('data csv(x=[spend, id], churn="Has left")\n' + CHURN)
    assert model.fit(renamed).columns == {"x": ["spend", "id"], "churn": ["Has left"]}
    model = model.fit(model.read(csv(renamed, tmp_path), x="age,spend,calls"))
    assert model.evaluate(renamed.iloc[:, ::-1]) == PLAIN.evaluate(TABLE)
    assert chances(model, model.read(TABLE.rename(columns={"age": "years"}), x="years,spend,calls")) == expected(model)


def test_columns_that_an_option_placed_are_found_again_by_their_header(tmp_path):
    frame, model = TABLE[["id", "churn", *NAMES]].rename(columns={"churn": "left"}), pgmlang.compile(CHURN)
    model = model.fit(model.read(csv(frame, tmp_path), columns="_,churn,x"))
    assert model.evaluate(csv(frame.iloc[:, ::-1], tmp_path)) == PLAIN.evaluate(TABLE)


def test_labels_are_matched_and_written_by_name(tmp_path):
    source = "input x[D] : real\nvar y[L] : bool\nparam w[D, L]\nfactor f = y[l] * (x @ w)[l] for l in L"
    frame, model = TABLE[NAMES].assign(cat=X[:, 0] > 0, dog=X[:, 1] > 0), pgmlang.compile(source)
    model = model.fit(model.read(frame, y=["cat", "dog"]))
    assert model.evaluate(frame.iloc[:, ::-1]) == model.evaluate(frame)
    model.predict(csv(frame[NAMES], tmp_path)).save(tmp_path / "out.csv")
    written = pandas.read_csv(tmp_path / "out.csv")
    assert list(written) == list(frame) and (written == frame).to_numpy().mean() > 0.97
    with pytest.raises(pgmlang.Error, match="no column 'dog', which 'y' needs"):
        model.evaluate(frame.drop(columns="dog"))


@pytest.mark.parametrize("titles", [("x[loaded]", "x[fair]"), ("Loaded", "Fair")])
def test_columns_follow_the_domain_of_their_axis(titles):
    model = pgmlang.compile("domain Die = {fair, loaded}\ninput x[Die] : real\nvar y : bool")
    assert model.read(pandas.DataFrame([[2, 1]], columns=titles))[0]["x"].tolist() == [1, 2]


def test_data_options_are_kept_but_an_encoding_is_not(tmp_path):
    (tmp_path / "a.txt").write_text("N Łódź B\nV lives O\n", "cp1250")
    (tmp_path / "b.txt").write_text("N Łódź B\nV lives O\n", "utf-8")
    (tmp_path / "c.txt").write_text("Łódź N B\nlives V O\n", "utf-8")
    model = pgmlang.compile(TAGGER)
    model.fit(model.read(tmp_path / "a.txt", columns="pos,word,tag", encoding="cp1250")).save(tmp_path / "m.pgmz")
    model = pgmlang.load(tmp_path / "m.pgmz")
    for examples in (model.read(tmp_path / "b.txt"), model.read(tmp_path / "c.txt", columns="word,pos,tag")):
        assert examples[0]["word"].tolist() == ["Łódź", "lives"]
    with pytest.raises(pgmlang.Error, match="not UTF-8"):
        model.read(tmp_path / "a.txt")


def test_sequences_in_a_data_frame(tmp_path):
    frame = pandas.DataFrame({"s": [1, 1, 2], "word": ["a", "b", "a"], "pos": "N", "tag": ["B", "O", "B"]})
    model = pgmlang.compile(TAGGER)
    model = model.fit(model.read(csv(frame, tmp_path), by="s"))
    nested = frame.groupby("s").agg(list)
    for data in (frame, nested, polars.DataFrame(nested.to_dict("list"))):
        assert [row["tag"].tolist() for row in model.predict(data)] == [["B", "O"], ["B"]]


def test_a_frame_and_its_file_have_the_same_labels(tmp_path):
    model = pgmlang.compile(
        "domain C = auto\ninput x[D] : real\nvar churn : C\nparam w[D, C]\nfactor f = (x @ w)[churn]"
    )
    for frame in (TABLE, TABLE.assign(churn=Y * 1.0)):
        path = csv(frame, tmp_path)
        for training, test in ((frame, path), (path, frame)):
            assert model.fit(training).evaluate(test)["accuracy"] > 0.9
