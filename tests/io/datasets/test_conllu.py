"""CoNLL-U: what is read, what is refused, and what survives a prediction."""

import json

import pytest

import pgmlang
from tests.io.datasets.fields import TAG, WORD, load, plain

TEXT = """# sent_id = 1
# text = I don't\tknow
1|I|I|PRON|PE|Person=1|4|nsubj|_|_
2-3|don't|_|_|_|_|_|_|_|_
2|do|do|AUX|VM|_|4|aux|_|_
3|n't|not|PART|PART|_|4|advmod|_|_
3.1|really|_|ADV|_|_|_|_|4:advmod|_
4|know|know|VERB|V|_|0|root|_|SpaceAfter=No

# sent_id = 2
0.1|it|_|_|_|_|_|_|_|_
1|#|#|SYM|X|_|0|root|_|_
2|10 000|10 000|NUM|N|_|_|_|_|_
3|_|_|_|X|_|1|dep|_|_
""".replace("|", "\t")
PARSER = (
    "input word[T] : text\nvar head[T] : 0..T - 1\nfactor f = head[m] == max(m - 1, 0) for m in T\nrequire tree(head)"
)


@pytest.fixture
def file(tmp_path):
    def write(text=TEXT, name="a.conllu"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def columns(examples):
    return {name: [own[name].tolist() for own in examples] for name in examples.columns}


@pytest.mark.parametrize(
    "text", [TEXT, TEXT.rstrip(), "\ufeff" + TEXT.replace("\n", "\r\n"), "\n" + TEXT.replace("\n\n", "\n \t\n\n")]
)
@pytest.mark.parametrize("name", ["a.conllu", "a.txt"])
def test_words_and_heads(file, text, name):
    assert columns(pgmlang.compile(PARSER).read(file(text, name))) == {
        "word": [["I", "do", "n't", "know"], ["#", "10 000", "_"]],
        "head": [[3, 3, 3, 3], [0, None, 0]],
    }


@pytest.mark.parametrize(
    ("source", "options", "first"),
    [
        ("input w[T] : text\nvar y[T] : auto", {}, {"w": "I", "y": "PRON"}),
        ("input pos[T], w[T] : text\nvar deprel[T] : auto", {}, {"pos": "PRON", "w": "I", "deprel": "nsubj"}),
        ("input w[T] : text\ninput head[T] : int\nvar y[T] : auto", {"y": "XPOS"}, {"w": "I", "head": 3, "y": "PE"}),
        ("data conllu(a=feats, b=lemma)\ninput a[T] : text\nvar b[T], z[T] : auto", {}, {"a": "Person=1", "b": "I"}),
    ],
)
def test_bindings(file, source, options, first):
    examples = pgmlang.compile(source).read(file(TEXT.partition("\n\n")[0]), **options)
    assert {name: values[0] for name, values in examples[0].items()} == first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrd": "form"}, "did you mean 'word'"),
        ({"word": "lema"}, "did you mean 'lemma'"),
        ({"word": "head", "head": "head"}, "bound twice"),
        ({"word": "_"}, "no CoNLL-U column is bound to 'word'"),
    ],
)
def test_faulty_bindings(file, options, message):
    with pytest.raises(pgmlang.Error, match=message):
        pgmlang.compile(PARSER).read(file(), **options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n\n", "\n", ":11: the ID is '1', where word 5"),
        ("2\tdo", "two\tdo", ":5: the ID is 'two'"),
        ("\taux\t_", "\taux", ":5: this line has 9 columns"),
        ("\tAUX\t", "\t\t", ":5: the column UPOS is empty"),
        ("4\taux", "5\taux", ":5: word 2 of 4 cannot have the HEAD '5'"),
        ("4\taux", "2\taux", ":5: word 2 of 4 cannot have the HEAD '2'"),
        ("4\taux", "3.1\taux", ":5: word 2 of 4 cannot have the HEAD '3.1'"),
        (TEXT, "# only a comment\n", "no examples"),
        (TEXT, "", "no examples|empty"),
    ],
)
def test_faulty_files(file, old, new, message):
    with pytest.raises(pgmlang.Error, match=message):
        pgmlang.compile(PARSER).read(file(TEXT.replace(old, new)))


def test_only_the_heads_change(file, tmp_path):
    model, wanted = pgmlang.compile(PARSER), TEXT
    for old, new in (("4 nsubj", "0 nsubj"), ("4 aux", "1 aux"), ("4 advmod", "2 advmod"), ("1 dep", "2 dep")):
        wanted = wanted.replace(old.replace(" ", "\t"), new.replace(" ", "\t"))
    wanted = wanted.replace("V\t_\t0", "V\t_\t3").replace("N\t_\t_", "N\t_\t1")
    model.predict(model.read([file(), file()])).save(tmp_path / "out.conllu")
    assert (tmp_path / "out.conllu").read_text() == (wanted + "\n") * 2
    assert model.evaluate(file()) == {"accuracy": 1 / 6, "uas": 1 / 6}
    model.predict(file(), marginals=True).save(tmp_path / "out.txt")
    assert "P(head)" in json.loads((tmp_path / "out.txt").read_text().splitlines()[0])


def test_tagging(file, tmp_path):
    source = "input word[T] : text\ndomain Tag = auto\nvar tag[T] : Tag\nfeatures f[t] = {word[t]}\nparam w[f, Tag]\n"
    fitted = pgmlang.compile(source + "factor emit = (f[t] @ w)[tag[t]] for t in T").fit(file(), l2=0.1)
    assert "_" not in fitted.axis("Tag") and "uas" not in fitted.evaluate(file())
    first = TEXT.partition("\n\n")[0] + "\n\n"
    fitted.predict(file(first.replace("AUX", "_").replace("VERB", "X"))).save(tmp_path / "out.conllu")
    assert (tmp_path / "out.conllu").read_text() == first


def test_a_named_encoding(tmp_path):
    content = "1\tŁódź\t_\tPROPN\t_\t_\t0\troot\t_\t_\n".encode("cp1250")
    assert plain(load(tmp_path, "a.conllu", content, [WORD, TAG], encoding="cp1250"), "word") == [["Łódź"]]
