"""The bundled taggers keep to the BIO scheme."""

from itertools import pairwise

import pytest

import pgmlang

IOB1 = "New N I-LOC\nYork N I-LOC\nis V O\nbig A O\n\nsee V O\nAnn N I-PER\nLee N I-PER\nBob N B-PER\n\n" * 10
TEMPTING = "York N\nis V\nYork N\nLee N\n\nLee N\nYork N\n\nNew N\n\nYork N\n"  # words that were only ever inside


@pytest.mark.parametrize("decode", ["map", "marginal"])
@pytest.mark.parametrize("name", ["ner_chain", "ner_skip", "chunking"])
def test_no_entity_starts_with_an_inside_tag(tmp_path, name, decode):
    (tmp_path / "train.conll").write_text(IOB1)
    (tmp_path / "new.conll").write_text(TEMPTING)
    tagger = pgmlang.load(name).fit(tmp_path / "train.conll")
    assert tagger.evaluate(tmp_path / "train.conll", decode=decode)["entity_f1"] == 1
    tagger.predict(tmp_path / "new.conll", decode=decode).save(tmp_path / "out.conll")
    tags = [line.split()[-1] if line else "O" for line in (tmp_path / "out.conll").read_text().split("\n")]
    assert [pair for pair in pairwise(["O", *tags]) if pair[1][0] == "I" and pair[0][1:] != pair[1][1:]] == []
