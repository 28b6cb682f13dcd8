import gzip

import numpy as np
import pytest

from pgmlang.base.errors import Error
from pgmlang.io.datasets import check_options, read, write
from tests.io.datasets.fields import POS, TAG, WORD, given, labels, load, plain, var

NER = [WORD, POS, TAG]
TEXT = '-DOCSTART- -X- O\nJosé N B-PER\n" Punc O\n\n# Punc O\n\n-DOCSTART- -X- O\n\nDen\xa0Haag N I-LOC\na\x85b N ?\n'


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.rstrip("\n"),
        TEXT.replace(" ", "\t"),
        TEXT.replace(" ", "  ").replace("\n", " \r\n"),
        TEXT.replace("\n\n", "\n\n \n\n"),
        "\ufeffword pos tag\n" + TEXT,
        TEXT.partition("\n")[2] + "\n-DOCSTART- O\n",
        gzip.compress(TEXT.encode()),
    ],
)
def test_variants_read_alike(tmp_path, content):
    examples = load(tmp_path, "a.txt", content, NER)
    assert plain(examples, "word") == [["José", '"'], ["#"], ["Den\xa0Haag", "a\x85b"]]
    assert plain(examples, "tag") == [["B-PER", "O"], ["O"], ["I-LOC", None]]


def test_latin_1_is_refused_with_its_line(tmp_path):
    with pytest.raises(Error, match=r"(?s)a.conll:2: this is not UTF-8.*-D encoding="):
        load(tmp_path, "a.conll", "a O\né O\n".encode("latin-1"), [WORD, TAG])


def test_documents_number_their_sentences(tmp_path):
    fields = [*NER, given("sentence", "int", "T")]
    examples = load(tmp_path, "a.conll", TEXT, fields, unit="document")
    assert plain(examples, "sentence") == [[0, 0, 1], [0, 0]]
    assert examples.place_of("tag", 2).endswith("a.conll:5")
    assert plain(load(tmp_path, "a.conll", "a N O\n\nb N O\n", fields, unit="document"), "sentence") == [[0, 1]]


@pytest.mark.parametrize("columns", [["word", "_", "tag"], "word,_,tag", "[word, _, tag]"])
def test_an_unbound_text_input_is_constant(tmp_path, columns):
    examples = load(tmp_path, "a.conll", "a N O\n", NER, columns=columns)
    assert [plain(examples, name) for name in ("word", "pos", "tag")] == [[["a"]], [["_"]], [["O"]]]


def test_between_tabs_a_token_may_hold_a_space(tmp_path):
    assert plain(load(tmp_path, "a.conll", "in\tO\nNew York\tB\n", [WORD, TAG]), "word") == [["in", "New York"]]


def test_a_question_mark_can_be_a_label(tmp_path):
    assert plain(load(tmp_path, "a.conll", "? ?\na -\n", [WORD, TAG], missing="-"), "tag") == [["?", None]]


def test_the_label_column_may_be_absent_only_for_prediction(tmp_path, caplog):
    assert list(load(tmp_path, "a.conll", "a N\nb V\n", NER).columns) == ["word", "pos"]
    assert not caplog.text
    load(tmp_path, "a.conll", "a I-PER\nb O\n", NER)
    assert "looks like labels" in caplog.text
    with pytest.raises(Error, match=r"(?s)a.conll:1: the file has 2 columns, and the model binds 3.*-D columns="):
        load(tmp_path, "a.conll", "a I-PER\nb O\n", NER, labelled=True)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a O\nb N O\n\nc N O\n", {}, "a.conll:1: this line has 2 columns, and line 2 has 3"),
        ("a N X O\n", {"columns": "word,pos,tag"}, "a.conll:1: the file has 4 columns"),
        ("\n-DOCSTART- O\n", {}, "a.conll: there are no examples"),
        ("a N O\n", {"columns": "words,pos,tag"}, "did you mean 'word'"),
        ("a N O\n", {"columns": "word,word,tag"}, "'word' twice"),
        ("a N O\n", {"units": "document"}, "did you mean 'unit'"),
        ("a N O\n", {"unit": "page"}, "sentence or document"),
        ("a N O\n", {"format": "conl"}, "did you mean 'conll'"),
    ],
)
def test_faults_are_named(tmp_path, content, options, message):
    with pytest.raises(Error, match=message):
        load(tmp_path, "a.conll", content, NER, **options)


def test_the_callers_options_override_the_data_line(tmp_path):
    (path := tmp_path / "a.csv").write_text("a N O\n\nb N O\n")
    declared = "conll", {"columns": ["word", "_", "tag"], "unit": "document"}
    assert len(read([path], [WORD, TAG], None, {}, declared)) == 1
    assert len(read([path], [WORD, TAG], None, {"unit": "sentence"}, declared)) == 2
    path.write_text("word,tag\na,O\n")
    assert plain(read([path], [WORD, TAG], "csv", {}, declared), "word") == [["a"]]
    with pytest.raises(Error, match="no input or variable"):
        check_options(*declared, [TAG])


def test_predictions_are_a_last_column(tmp_path):
    examples = load(tmp_path, "a.conll", "-DOCSTART- O\na O \nb B\n\n\nc O", [WORD, TAG])
    predicted = {"tag": labels(["B", "O"], ["O"])}
    assert write(examples, predicted, None) == "-DOCSTART- O O\na O B\nb B O\n\n\nc O O\n\n"
    probabilities = {"tag": (["B", "O"], np.array([[0.75, 0.25], [0, 1], [0.5, 0.5]]))}
    assert write(examples, predicted, None, probabilities).split("\n")[1] == "a O B:0.75 O:0.25 O B"


def test_several_files_are_one_data_set(tmp_path):
    paths = [tmp_path / "a.conll", tmp_path / "b.conll", tmp_path / "c.conll"]
    for path, text in zip(paths, ["a 1", "b\n", "\nc x\na 1\n"], strict=True):
        path.write_text(text)
    examples = read(paths, [WORD, TAG], None, {})
    assert plain(examples, "tag") == [["1"], [], ["x", "1"]]
    assert examples.place_of("word", 3).endswith("c.conll:3")
    assert write(examples, {"tag": labels(["p"], ["q"], ["r", "s"])}, None) == "a 1 p\n\nb q\n\n\nc x r\na 1 s\n\n"


@pytest.mark.parametrize(
    ("name", "documents", "sentences", "tokens"),
    [
        ("conll2002/ned.train.gz", 287, 15806, 202644),
        ("wikigold/wikigold.conll.txt.gz", 145, 1696, 39007),
        ("conll2000/test.txt.gz", 1, 2012, 47377),
    ],
)
def test_real_files(data, name, documents, sentences, tokens):
    for unit, count in (("document", documents), ("sentence", sentences)):
        examples = read([data / "sequence" / name], [WORD, TAG], None, {"unit": unit}, labelled=True)
        assert (len(examples), len(examples.columns["tag"].values)) == (count, tokens)
        assert examples.columns["tag"].missing is None


@pytest.mark.parametrize(
    ("content", "columns"),
    [("a N B-NP\nb V O\n", None), ("a B-NP N\nb O V\n", "word,chunk,pos"), ("Chunk word pos\nB-NP a N\nO b V\n", None)],
)
def test_output_ends_with_the_gold_and_predicted_chunks(tmp_path, content, columns):
    fields = [WORD, var("pos", "auto", "T"), var("chunk", "auto", "T")]
    examples = load(tmp_path, "a.conll", "-DOCSTART- O\n" + content, fields, columns=columns)
    text = write(examples, {"chunk": labels(["O", "B-VP"]), "pos": labels(["X", "Y"])}, None)
    marker, *rows = (line.split() for line in text.strip().split("\n"))
    assert [row[3:] for row in rows] == [["X", "B-NP", "O"], ["Y", "O", "B-VP"]]
    assert len(marker) == 6


@pytest.mark.parametrize("content", ["POS word tag\nN a O", "tag id pos word\nO 1 N a", "word pos ner\na N O"])
@pytest.mark.parametrize("columns", [None, "word,pos,tag"])
def test_a_header_names_the_columns(tmp_path, content, columns):
    examples = load(tmp_path, "a.conll", content, NER, columns=columns)
    assert [plain(examples, name) for name in ("word", "pos", "tag")] == [[["a"]], [["N"]], [["O"]]]


def test_a_reordered_header_that_lacks_an_input(tmp_path):
    with pytest.raises(Error, match=r"a.conll:1: the header has no column 'word'"):
        load(tmp_path, "a.conll", "pos token tag\nN a O", NER)


def test_the_scheme_iob2_opens_every_entity_with_b(tmp_path):
    text = "\n\n".join(
        "\n".join(f"I-w {tag}" for tag in tags.split()) for tags in ("I-A I-A B-A I-B O I-B", "I-B ? I-A NN")
    )
    examples = load(tmp_path, "a.conll", text, [WORD, TAG], scheme="iob2")
    assert plain(examples, "tag") == [["B-A", "I-A", "B-A", "B-B", "O", "B-B"], ["B-B", None, "I-A", "NN"]]
    assert plain(examples, "word")[1] == ["I-w"] * 4


@pytest.mark.parametrize(
    "content",
    [
        "# id = 1\n# made by hand in May\n# N O\nb N B-X\n\n# Source: web\nc V O\n",
        "# id 7\n#\tN\tO\nb\tN\tB-X\n\n\n# id 8\tdomain=en\nc\tV\tO\n",
        '"word" "pos" "tag"\n"#" "N" "O"\n"b" "N" "B-X"\n\n"c" "V" "O"\n',
    ],
)
def test_comments_and_quotes_are_no_tokens(tmp_path, content):
    examples = load(tmp_path, "a.conll", content, NER)
    assert (plain(examples, "word"), plain(examples, "tag")) == ([["#", "b"], ["c"]], [["O", "B-X"], ["O"]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("B-X N a\nO V b\n", "column 1 looks like the labels"),
        ("a N B-X checked\nb V O checked\n", "column 3 looks like the labels"),
        ("a;N;B-X\n", "format=csv"),
    ],
)
def test_columns_in_other_places_are_refused(tmp_path, content, message):
    with pytest.raises(Error, match=message):
        load(tmp_path, "a.conll", content, NER, labelled=True)
