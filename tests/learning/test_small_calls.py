"""What is kept between small calls never changes an answer. A memory limit turns all of it off, and so is the truth."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pgmlang
from pgmlang.inference.batch import BatchSolver
from pgmlang.language.ground import grounding, kept_terms, lexicon

NOTHING_KEPT = {"memory": "4GB"}
WORDS = ["the", "The", "cat", "Cats", "sat", "42", "B-2", "", "été", "on", "mat", "DOG"]
CHAIN = "domain Y = {a, b, c}\nvar y[T] : Y\nparam step[Y, Y]\nfactor pair = step[y[s], y[t]] for s, t in chain(T)\n"
TEMPLATES = {
    "words": "1, word[t], suffix(lower(word[t + k]), n) for k in -2..1 for n in 1..2, pos[t - 1]",
    "conjunctions": "(word[t - 1], shape(word[t]), pos[t + 1]), (pos[t + k], capitalized(word[t])) for k in {-1, 1}",
    "positions": 't == 0, (t / 2, pos[t]), word[j] for j in T if j > t, ("last", word[t]) if t == T - 1',
    "truth": 'digit(word[t + 1]), matches(word[t - 1], "^$|at"), before(word[t], "-"), prefix(word[t], t)',
    "some need extracting": "word[t], length(word[t]), word[t] == word[t - 1], pos[t] if capitalized(word[t])",
}
DENSE = "input x[T, 2] : real\nparam w[2, Y]\nfactor f = (x[t] @ w)[y[t]] for t in T\n"
READS = {
    "dense": ("input x[T, 2] : real\nparam w[2, Y]\nfactor f = tanh(x[t] @ w)[y[t]] for t in T", True),
    "tables": ("input x[T, 2] : real\nfactor f = x[t, 0] * (y[s] == y[t]) for s, t in chain(T)", True),
    "loop": ("input x[T, 2] : real\nfactor f = x[t, 1] * (y[s] != y[t]) for s, t in pairs(T)", True),
    "dropout": ("input x[T, 2] : real\nparam w[2, Y]\nfactor f = (dropout(x[t], 0.5) @ w)[y[t]] for t in T", True),
    "look-up": ("input n[T] : 0..1\nparam w[2, Y]\nfactor f = w[n[t], y[t]] for t in T", True),
    "word look-up": ("domain P = {N, V}\ninput pos[T] : P\nparam w[P, Y]\nfactor f = w[pos[t], y[t]] for t in T", True),
    "counts": ("input n[T] : int\nparam w[Y]\nfactor f = n[t] * w[y[t]] for t in T", True),
    "emission": ("input n[T] : 0..1\nparam w[Y, 2]\nprob n[t] | y[t] = softmax(w[y[t]]) for t in T", True),
    "a count": (DENSE + "var z[8] : bool\nrequire sum(y[t] == a for t in T) + sum(z) <= 2", True),
    "a learned count": (DENSE + "var z[12] : bool\nparam k\nfactor g = k * abs(sum(z) + (y[0] == a) - 4)", True),
    "a count of inputs": (DENSE + "var z[12] : bool\nfactor g = -abs(sum(z) + (y[0] == a) - x[0, 0])", False),
    "condition": ("input x[T, 2] : real\nparam w[Y]\nfactor f = w[y[t]] for t in T if x[t, 0] > 0", False),
    "guard": ("input n[T] : 0..1\nrequire n[t] == 0 or y[t] != a for t in T", False),
    "chosen variable": ("input n[T] : int\nparam w[Y]\nfactor f = w[y[n[t]]] for t in T", False),
    "text": ("input word[T] : text\nparam w[Y]\nfactor f = length(word[t]) * w[y[t]] for t in T", False),
}


def examples(text, count, seed, lengths=(3, 4)):
    random, made = np.random.default_rng(seed), []
    for length in random.choice(lengths, count):
        example = {
            "word": [word + "s" * (seed and random.random() < 0.2) for word in random.choice(WORDS, length).tolist()],
            "pos": random.choice(["N", "V"], length).tolist(),
            "x": random.normal(size=(length, 2)),
            "n": random.integers(2, size=length).tolist(),
            "f": [{"bias": 1.0, word: 0.5} for word in random.choice(WORDS, length).tolist()],
        }
        labels = {"y": random.choice(["b", "c"], length).tolist()}
        made.append({name: value for name, value in example.items() if f" {name}[T" in text} | labels)
    return made


def with_random_weights(text):
    model, random = pgmlang.compile(text), np.random.default_rng(1)
    model = model.fit(examples(text, 12, 0), iterations=1, tol=0, optimizer="lbfgs")
    return model.with_params({name: random.normal(size=values.shape) for name, values in model.params.items()})


def tagger_text(templates):
    declared = (
        f"input word[T], pos[T] : text\nfeatures f[t] = {{{templates}}}\n" if templates else "input f[T] : features\n"
    )
    return f"{CHAIN}{declared}param emit[f, Y]\nfactor e = (f[t] @ emit)[y[t]] for t in T"


def inputs_of(example):
    return {name: value for name, value in example.items() if name != "y"}


@pytest.fixture
def lines_grounded(monkeypatch):
    names, ground = [], grounding._parts
    monkeypatch.setattr(grounding, "_parts", lambda term, *rest: names.append(term.name) or ground(term, *rest))
    return names


def check(text, lines_grounded, is_kept):
    model, data = with_random_weights(text), examples(text, 6, 2)
    expected = model.predict(data, marginals=True, **NOTHING_KEPT)
    best = model.predict(data, **NOTHING_KEPT)
    losses = [model.loss([example], **NOTHING_KEPT) for example in data]
    for _ in range(2):
        lines_grounded.clear()
        for example, truth, labels, (loss, gradients) in zip(data, expected, best, losses, strict=True):
            np.testing.assert_allclose(model.predict([example], marginals=True)[0]["y"], truth["y"], atol=1e-12)
            np.testing.assert_array_equal(model.predict([inputs_of(example)])[0]["y"], labels["y"], strict=True)
            np.testing.assert_allclose(model.infer(inputs_of(example))["y"], truth["y"], atol=1e-12)
            value, slopes = model.loss([example])
            assert value == pytest.approx(loss)
            for name in gradients:
                np.testing.assert_allclose(slopes[name], gradients[name], atol=1e-12)
    assert "pair" not in lines_grounded and bool(lines_grounded) != is_kept
    for some in (data, tuple(data), data[:1] * 3):  # one by one, and as one graph
        for answer, truth in zip(
            model.predict(some, marginals=True), expected[:1] if len(some) == 3 else expected, strict=False
        ):
            np.testing.assert_allclose(answer["y"], truth["y"], atol=1e-12)


@pytest.mark.parametrize("templates", [*TEMPLATES.values(), None], ids=[*TEMPLATES, "named"])
def test_features(templates, lines_grounded):
    check(tagger_text(templates), lines_grounded, True)


def test_features_that_are_searched_for_and_words_that_are_forgotten(monkeypatch, lines_grounded):
    monkeypatch.setattr(lexicon, "_MOST_LISTED", 100)
    monkeypatch.setattr(lexicon, "_MOST_BYTES", 1500)
    check(tagger_text(f"{TEMPLATES['words']}, {TEMPLATES['conjunctions']}"), lines_grounded, True)


@pytest.mark.parametrize("name", READS)
def test_inputs(name, lines_grounded):
    check(CHAIN + READS[name][0], lines_grounded, READS[name][1])


def test_threads_share_a_model_while_its_stores_overflow(monkeypatch):
    text = tagger_text(TEMPLATES["words"])
    model, data = with_random_weights(text), examples(text, 120, 3, (1, 2, 3, 4))
    expected = model.predict(data, marginals=True, **NOTHING_KEPT)
    monkeypatch.setattr(lexicon, "_MOST_BYTES", 3000)
    monkeypatch.setattr(kept_terms, "_MOST_BYTES", 40_000)
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda example: model.predict([example], marginals=True)[0], data)
    for answer, truth in zip(answers, expected, strict=True):
        np.testing.assert_allclose(answer["y"], truth["y"], atol=1e-12)


def test_other_weights_get_other_answers():
    text = CHAIN + READS["dense"][0]
    model, (example,) = with_random_weights(text), examples(text, 1, 4)
    model.predict([example]), model.map(inputs_of(example))
    other = model.with_params({"w": np.zeros((2, 3)), "step": np.diag([0.0, 9.0, 0.0])})
    assert set(other.predict([example])[0]["y"]) == set(other.map(inputs_of(example))["y"]) == {"b"}


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("dense", {"x": np.full((3, 2), np.nan)}, "missing or NaN"),
        ("dense", {"y": ["a"]}, "has the shape"),
        ("tables", {"x": np.full((3, 2), 1e200)}, "too large|above"),
        ("look-up", {"n": [0, 1, 2]}, "'n'"),
        ("word look-up", {"pos": ["N", None, "V"]}, "missing"),
    ],
)
def test_bad_data_is_refused_as_it_is_at_first(name, change, message):
    text = CHAIN + READS[name][0]
    model, (example,) = with_random_weights(text), examples(text, 1, 5, (3,))
    model.predict([example])
    with pytest.raises(pgmlang.Error, match=message) as kept:
        model.predict([example | change])
    with pytest.raises(pgmlang.Error) as first:
        model.predict([example | change], **NOTHING_KEPT)
    assert str(kept.value) == str(first.value)


@pytest.mark.parametrize("marginals", [False, True])
def test_predictions_are_saved_and_pickled_as_they_were_made(tmp_path, marginals):
    text = tagger_text(TEMPLATES["words"])
    model, data = with_random_weights(text), examples(text, 2, 6, (3,))
    model.predict(data, marginals=marginals, **NOTHING_KEPT).save(tmp_path / "truth.csv")
    model.predict(data[:1])
    predictions = model.predict(data, marginals=marginals)
    data[0]["word"][0] = "changed"
    pickle.loads(pickle.dumps(predictions)).save(tmp_path / "kept.csv")
    assert (tmp_path / "kept.csv").read_text() == (tmp_path / "truth.csv").read_text()


@pytest.mark.parametrize("needed", [False, True])
def test_huge_finite_penalties_need_the_junction_tree_only_if_they_are_paid(needed, monkeypatch):
    model = pgmlang.compile(f"{CHAIN}input x[T, Y] : real\nfactor f = x[t, y[t]] for t in T")
    step, x = np.random.default_rng(0).normal(size=(2, 3, 3))
    step[0, 1] = x[0, 2] = -1e4
    if needed:
        x[0, 1] = x[1, 0] = x[1, 2] = -3e4
    model, in_logs, prepare = model.with_params({"step": step}), [], BatchSolver._prepare
    monkeypatch.setattr(BatchSolver, "_prepare", lambda *args: in_logs.append(args[2] == "exact") or prepare(*args))
    marginals = model.predict([{"x": x}], marginals=True)[0]["y"]
    np.testing.assert_allclose(marginals, model.infer({"x": x}, method="enumerate")["y"], atol=1e-11)
    assert any(in_logs) == needed


def test_a_refusal_names_the_variable():
    model = pgmlang.compile("input x[T] : real\nvar z : bool\nvar y[T] : 0..2\nrequire y[t] > x[t] for t in T")
    with pytest.raises(pgmlang.Error, match=r"example 1: no labels .* \(no value is left for 'y\[1\]'\)"):
        model.predict([{"x": [0.0], "z": True}, {"x": [0.0, 5.0, 0.0], "z": True}], observe=["z"])
