"""`predict` and `evaluate` against `map` and `infer` on each example alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgmlang
from tests.language.batches import with_random_weights
from tests.learning.fields import PAIRS, TREE, TRIPLE
from tests.learning.tagging import BIO, CHAIN, NAMED, SKIP, sentences

DATA = sentences(14)


@pytest.fixture(scope="module", params=["", BIO, SKIP, SKIP + BIO], ids=["chain", "zeros", "mixed", "mixed-zeros"])
def tagger(request):
    return with_random_weights(pgmlang.compile(CHAIN + request.param), DATA, np.random.default_rng(0))


@pytest.mark.parametrize("method", [None, "exact", "enumerate"])
@pytest.mark.parametrize("observe", [[], ["tag"]])
def test_a_batch_equals_its_examples(tagger, method, observe):
    data = [{**own, "tag": [tag if at % 3 == 1 else None for at, tag in enumerate(own["tag"])]} for own in DATA]
    options, values = {"method": method, "observe": observe}, np.array(tagger.domain("tag"))
    found = [tagger.predict(data, **own, **options) for own in ({}, {"decode": "marginal"}, {"marginals": True})]
    assert all(own.exact and own.converged and own.method == "exact" for own in found)
    for example, best, likeliest, marginals in zip(data, *found, strict=True):
        asked = {"word": example["word"]}, {name: example[name] for name in observe}
        beliefs = tagger.infer(*asked, method="enumerate")["tag"]
        assert best["tag"].tolist() == tagger.map(*asked, method="enumerate")["tag"].tolist()
        # Of the possible labellings, the one with the most right labels on average
        possible = [one["tag"] for one in tagger.top(3**8, *asked, method="enumerate")]
        most_right = max(possible, key=lambda tags: beliefs[tags[:, None] == values].sum())
        assert likeliest["tag"].tolist() == most_right.tolist()
        assert_allclose(marginals["tag"], beliefs, atol=1e-9)


@pytest.mark.parametrize("method", ["bp", "trw"])
@pytest.mark.parametrize("field", [TREE, PAIRS, TRIPLE], ids=["tree", "pairs", "triple"])
def test_approximate_answers_equal_the_engines_and_say_so(field, method):
    model, data = field.model().with_params(field.weights()), field.data(4)
    found = model.predict(data, marginals=True, method=method, iterations=2000)
    assert (found.exact, found.method) == ((True, "exact") if field is TREE else (False, method)) and found.converged
    for example, own in zip(data, found, strict=True):
        beliefs = model.infer({"x": example["x"]}, method=method, iterations=2000)
        for name, marginal in own.items():
            assert_allclose(marginal, beliefs[name], atol=1e-5)
    hasty = model.evaluate(data, method=method, decode="marginal", iterations=1)
    assert hasty.unconverged == ([] if field is TREE else [0, 1, 2, 3])


def test_trw_gives_an_example_the_same_answer_beside_a_dense_one():
    model = pgmlang.compile("""
        input x[N] : real
        var y[N] : bool
        param w[2, 2]
        factor own = x[i] * y[i] for i in N
        factor pair = w[y[i], y[j]] for i, j in pairs(N)
    """).with_params({"w": [[0.5, 0], [0.2, 0.9]]})
    small = {"x": [0.3, -1.0, 0.5, -0.2]}
    found = model.predict([{"x": np.zeros(40)}, small], marginals=True, method="trw")[1]["y"]
    assert_allclose(found, model.infer(small, method="trw")["y"], atol=1e-5)
    dense, labelled = {"x": np.zeros(40), "y": [True] * 40}, {**small, "y": [True] * 4}
    both, other = (model.loss(own, inference="trw", sweeps=500)[0] for own in ([dense, labelled], [dense]))
    expected = model.infer(small, method="trw").log_z - model.score({"y": labelled["y"]}, small)
    assert both - other == pytest.approx(expected, abs=1e-4)


def test_observed_variables_are_not_scored():
    model, data = PAIRS.model().with_params(PAIRS.weights()), PAIRS.data(20)
    best = [model.map({"x": own["x"]}, {"v0": own["v0"], "v2": own["v2"]}) for own in data]
    right = [found[name] == own[name] for found, own in zip(best, data, strict=True) for name in ("v1", "v3")]
    assert model.evaluate(data, observe=["v0", "v2"])["accuracy"] == pytest.approx(np.mean(right))


@pytest.mark.parametrize("marginals", [False, True])
def test_sequences_of_lengths_3_0_and_1(tagger, marginals):
    data = [{"word": list(words)} for words in ("aca", "", "e")]
    for example, together in zip(data, tagger.predict(data, marginals=marginals), strict=True):
        (alone,) = tagger.predict([example], marginals=marginals)
        assert together["tag"].shape == (len(example["word"]), *[3] * marginals)
        assert_allclose(together["tag"], alone["tag"]) if marginals else np.testing.assert_equal(together, alone)


@pytest.mark.parametrize("method", ["likelihood", "camel", "piecewise", "pseudolikelihood"])
@pytest.mark.parametrize("options", [{}, {"batch": 1, "epochs": 1}], ids=["lbfgs", "adam"])
def test_an_empty_sequence_adds_nothing_to_the_loss(method, options):
    padded = [DATA[0], {"word": [], "tag": []}, *DATA[1:4]]
    fitted = pgmlang.compile(CHAIN + SKIP).fit(padded, method=method, l2=1, **options)
    assert fitted.loss(padded, method=method)[0] == pytest.approx(fitted.loss(DATA[:4], method=method)[0])


def test_a_label_that_training_never_saw():
    data, test = [{"word": ["a", "c"], "tag": ["O", "B-X"]}], [{"word": ["a", "c"], "tag": ["O", "I-X"]}]
    declared = pgmlang.compile(CHAIN).fit(data, l2=1)
    found = pgmlang.compile(CHAIN.replace('{"O", "B-X", "I-X"}', "auto")).fit(data, l2=1)
    assert found.domain("tag") == ["B-X", "O"]
    assert declared.evaluate(test)["accuracy"] == found.evaluate(test)["accuracy"] == 0.5
    assert declared.loss(data)[0] < declared.loss(test)[0] < np.inf


def test_a_feature_far_larger_than_in_training():
    data = [{"x": [{"size": 1.1, "w": "a"}, {"size": -0.9, "end": True}], "tag": ["A", "B"]}]
    fitted = pgmlang.compile(NAMED).fit(data, l2=0.1)
    (found,) = fitted.predict([{"x": [{"size": 1e4}, {"size": -1e4}, {"unseen": 1}]}], marginals=True)
    assert_allclose(found["tag"][:2], np.eye(2))
    assert_allclose(found["tag"].sum(axis=1), 1)


def test_the_tag_colon_survives_reading_training_and_writing(tmp_path):
    (tmp_path / "in.txt").write_text("A\tw=a\n\\:\tw=\\:\n\n")
    model = pgmlang.compile(NAMED)
    model.fit(tmp_path / "in.txt", l2=0.1).save(tmp_path / "m.pgmz")
    pgmlang.load(tmp_path / "m.pgmz").predict(tmp_path / "in.txt").save(tmp_path / "out.txt")
    assert list(model.read(tmp_path / "out.txt")[0]["tag"]) == ["A", ":"]


@pytest.mark.parametrize("decode", ["map", "marginal"])
@pytest.mark.parametrize("skip", ["", SKIP], ids=["chain", "skip"])
@pytest.mark.parametrize("method", [None, "bp"])
def test_an_impossible_example_is_named(decode, skip, method):
    rule = 'require word[t] != "z" or (tag[t] == "I-X" and tag[s] == "O") for s, t in chain(T)\n'
    fitted = pgmlang.compile(CHAIN + BIO + skip + rule).fit(DATA, iterations=2)
    with pytest.raises(pgmlang.Infeasible, match="example 1"):
        fitted.predict([DATA[0], {"word": list("azaa"), "tag": [None] * 4}], decode=decode, method=method)


SEPARATED = """
var a, b, c, d, e, g : 0..2
factor ab = 0.4 * a * b
factor bc = tanh(b - 2 * c)
factor cde = 0.3 * (c + d == e)
factor own = 0.5 * g
require d + e < 4
"""


@pytest.mark.parametrize("target", [["a"], ["c"], ["g", "b"]])
def test_a_target_needs_only_the_factors_that_the_evidence_leaves_it(target):
    model, random = pgmlang.compile(SEPARATED), np.random.default_rng(0)
    rows = [{name: int(random.integers(2)) for name in "abcdeg" if random.random() < 0.5} for _ in range(60)]
    for row, predicted in zip(rows, model.predict(rows, target=target, marginals=True), strict=True):
        truth = model.infer(given={name: row[name] for name in row if name not in target}, method="enumerate")
        assert all(predicted[name] == pytest.approx(truth[name]) for name in target)


def test_impossible_evidence_is_an_error_far_from_the_target_too():
    model = pgmlang.compile(SEPARATED + "require d + g > 2")
    with pytest.raises(pgmlang.Error, match="example 1"):
        model.predict([{"b": 0, "e": 0}, {"b": 0, "e": 2, "g": 1}], target=["a"])


def test_a_long_table_is_predicted_in_slices_with_the_same_answers_and_errors(monkeypatch, tmp_path):
    model = pgmlang.load("asia")
    draws = model.sample(n=50, seed=0)
    rows = {name: [None if (at + len(name)) % 5 == 0 else own for at, own in enumerate(draws[name])] for name in draws}
    expected = [
        model.infer(given={name: rows[name][at] for name in rows if name != "lung" and rows[name][at]})["lung"]
        for at in range(50)
    ]
    monkeypatch.setattr("pgmlang.learning.targets._SLICE", 90)
    found = model.predict(rows, target=["lung"], marginals=True)
    assert type(found).__name__ == "Gathered" and found.exact
    np.testing.assert_allclose([own["lung"] for own in found], expected, atol=1e-12)
    found.save(tmp_path / "out.csv")
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 51
    for at in (31, 47):
        rows["tub"][at], rows["either"][at] = "yes", "no"
    with pytest.raises(pgmlang.Error, match="example 31"):
        model.predict(rows, target=["lung"])
