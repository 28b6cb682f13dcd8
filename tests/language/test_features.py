"""Feature templates give the features that the same templates give in plain Python."""

from collections import Counter

import numpy as np
import pytest

import pgmlang
from pgmlang.language.ground.features import Extractor
from tests.language.batches import check_against_single_examples, check_gradients, with_random_weights

HEAD = "domain Tag = auto\ninput word[T] : text\ninput x[T], v[T, 2] : real\ninput k[T] : int\nvar y[T] : Tag\n"
WORDS = ["The", "the", "cat", "Cats", "42"]


def examples(lengths, words, rng):
    return [
        {
            "word": rng.choice(words, n).tolist(),
            "x": rng.normal(size=n),
            "v": rng.normal(size=(n, 2)),
            "k": rng.integers(3, size=n),
            "y": rng.choice(["p", "q"], n).tolist(),
        }
        for n in lengths
    ]


def at(values, t, change=str):
    return "<start>" if t < 0 else "<end>" if t >= len(values) else change(values[t])


def inside(e, t):
    return 0 <= t < len(e["word"])


def truth(value):
    return str(bool(value)).lower()


# Each template, with what it gives at t: the ends of the features' names, or those with values.
TEMPLATES = {
    "1": lambda e, t: [""],
    "word[t]": lambda e, t: [f"={e['word'][t]}"],
    "suffix(lower(word[t - 1]), 2)": lambda e, t: ["=" + at(e["word"], t - 1, lambda w: w.lower()[-2:])],
    "upper(word)[t + 2]": lambda e, t: ["=" + at(e["word"], t + 2, str.upper)],
    "(word[t - 1], word[t + 1])": lambda e, t: [f"={at(e['word'], t - 1)}|{at(e['word'], t + 1)}"],
    "capitalized(word[t + 1])": lambda e, t: ["=" + truth(inside(e, t + 1) and e["word"][t + 1][0].isupper())],
    "word[t] == word[t - 1]": lambda e, t: ["=" + truth(e["word"][t] == at(e["word"], t - 1))],
    "t == T - 1": lambda e, t: ["=" + truth(t == len(e["word"]) - 1)],
    "x[t]": lambda e, t: {"": e["x"][t]},
    "x[t] - mean(x)": lambda e, t: {"": e["x"][t] - e["x"].mean()},
    "x[t + 1]": lambda e, t: {"": e["x"][t + 1]} if inside(e, t + 1) else ["=<outside>"],
    "(word[t], x[t], k[t])": lambda e, t: {f"={e['word'][t]}": e["x"][t] * e["k"][t]},
    "text(k[t])": lambda e, t: [f"={e['k'][t]}"],
    "text(k[t - 1])": lambda e, t: [f"={e['k'][t - 1]}" if t else "=<outside>"],
    "prefix(word[t], k[t + 1])": lambda e, t: [
        f"={e['word'][t][: e['k'][t + 1]]}".rstrip("=") if inside(e, t + 1) else "=<outside>"
    ],
    "word[k[t]]": lambda e, t: ["=" + at(e["word"], e["k"][t])],
    "word[k[t + 1]]": lambda e, t: ["=" + (at(e["word"], e["k"][t + 1]) if inside(e, t + 1) else "<end>")],
    "v[t]": lambda e, t: {f" [entry={i}]": e["v"][t, i] for i in range(2)},
    "prefix(word[t], n) for n in 1..2": lambda e, t: [f" [n={n}]={e['word'][t][:n]}" for n in (1, 2)],
    "word[t + d] for d in -1..1 if d != 0": lambda e, t: [f" [d={d}]={at(e['word'], t + d)}" for d in (-1, 1)],
    "word[s] for s in t if k[s] > 0": lambda e, t: [f" [s={s}]={e['word'][s]}" for s in range(t) if e["k"][s]],
    "sum(x[s] for s in t)": lambda e, t: {"": e["x"][:t].sum()},
    'where(k[t] > 0, word[t - 1], "none")': lambda e, t: ["=" + (at(e["word"], t - 1) if e["k"][t] else "none")],
}


@pytest.mark.parametrize("template", TEMPLATES)
def test_templates(template):
    rng = np.random.default_rng(0)
    train, test = examples([3, 0, 1, 4, 2], WORDS, rng), examples([1, 5, 0, 3], [*WORDS, "new", "Other"], rng)
    source = f"{HEAD}features f[t] = {{{template}}}\nparam w[f]\nfactor e = (f[t] @ w) * (y[t] == q) for t in T"
    model = with_random_weights(pgmlang.compile(source), train, rng)

    def features(e, t):
        return Counter(TEMPLATES[template](e, t))

    ends = [name.removeprefix(template).removeprefix(template.split(" for ")[0]) for name in model.axis("f")]
    assert sorted(ends) == sorted({end for e in train for t in range(len(e["y"])) for end in features(e, t)})
    weights = dict(zip(ends, model.params["w"], strict=True))
    for e, marginals in zip(train + test, model.predict(train + test, marginals=True), strict=True):
        scores = [sum(weights.get(n, 0) * x for n, x in features(e, t).items()) for t in range(len(e["y"]))]
        np.testing.assert_allclose(marginals["y"][:, 1], 1 / (1 + np.exp(-np.array(scores))), atol=1e-7)
    check_against_single_examples(model, test, ["y"])


PLAIN = "factor e = (f[t] @ w)[y[t]] for t in T"
PAIRS = "factor e = (f[s] @ w)[y[t]] + (f[t] @ w)[y[t]] for s, t in chain(T)"
USES = [
    ("factor e = f[t] @ w[:, y[t]] for t in T", PLAIN),
    ("factor e = (transpose(w) @ f[t])[y[t]] for t in T", PLAIN),
    ("factor e = transpose(w)[y[t]] @ f[t] for t in T", PLAIN),
    ("factor e = f[t] @ w @ onehot(y[t]) for t in T", PLAIN),
    ("factor e = sum(f[t] * w[:, y[t]]) for t in T", PLAIN),
    ("factor e = (f[t] @ w[:, c]) * (y[t] == c) for t in T for c in Tag", PLAIN),
    ("factor e = sum((f[t] @ w)[y[t]] for t in T)", PLAIN),
    ("factor e = (-(2 * f[t]) / -2 @ w)[y[t]] for t in T", PLAIN),
    ("factor e = (f[t] @ (w * (T + 1)))[y[t]] / (T + 1) for t in T", PLAIN),
    ("let s[t] = f[t] @ w\nfactor e = s[t][y[t]] for t in T", PLAIN),
    ("factor e = ((f[s] + f[t]) @ w)[y[t]] for s, t in chain(T)", PAIRS),
    ("factor e = (sum(f[s] for s in t - 1..t) @ w)[y[t]] for t in 1..T - 1", PAIRS),
    ("factor e = where(t > 0, ((f[t - 1] + f[t]) @ w)[y[t]], 0) for t in T", PAIRS),
]


@pytest.mark.parametrize(("use", "plain"), USES)
def test_ways_to_write_a_product(use, plain):
    rng = np.random.default_rng(1)
    data, head = examples([3, 0, 1, 2, 3], WORDS, rng), HEAD + "features f[t] = {1, word[t], x[t]}\nparam w[f, Tag]\n"
    model = with_random_weights(pgmlang.compile(head + use), data, rng)
    other = pgmlang.compile(head + plain).fit(data, iterations=0)
    assert model.axis("f") == other.axis("f")
    assert model.loss(data)[0] == pytest.approx(other.with_params(model.params).loss(data)[0])
    check_against_single_examples(model, data, ["y"])
    check_gradients(model, data, [], rng)


@pytest.mark.parametrize(
    "lines",
    [
        "features f = {1, word[t] for t in T, T > 2}\nparam w[f, Tag]\nfactor e = (f @ w)[y[t]] for t in T",
        "features f = {sum(x), x}\nparam w[f, Tag]\nfactor e = (f @ w)[y[t]] for t in T",
        "features f[p] = {v[p], word[p[0]]}\nparam w[f, Tag]\nfactor e = (f[p] @ w)[y[p[0]]] for p in cells(T, 2)",
        "features f[s, t] = {(word[s], word[t]), t - s}\nparam w[f, Tag, Tag]\n"
        "factor e = (f[s, t] @ w)[y[s], y[t]] for s, t in pairs(T)",
        "features f[t, c] = {(word[t], c)}\nparam w[f]\nfactor e = f[t, y[t]] @ w for t in T",
        "features f[a, b, t] = {(a, b), (b, word[t])}\nparam w[f]\n"
        "factor e = w @ f[y[s], y[t], t] for s, t in chain(T)",
        "features f[u] = {u, shape(u)}\nparam w[f, Tag]\nfactor e = (f[word[t]] @ w)[y[t]] for t in T",
        "features f[t] = {word[t]}\nparam w[f, 2], o[2, Tag]\nfactor e = (tanh(f[t] @ w) @ o)[y[t]] for t in T",
        "features f[t] = {word[t]}\nparam w[f, Tag]\nfactor e = (f[0] @ w)[y[t]] + (f[T - 1] @ w)[y[t]] for t in T",
        "features f[t] = {word[t]}\nparam w[f, Tag]\nfactor e = (f[t - 1] @ w)[y[t]] for t in T",
        "features f[t] = {word[t]}\nparam w[f, Tag]\nfactor e = (f[t] @ w)[y[t]] for t in T if T > 3\n"
        "param u[Tag]\nfactor other = u[y[t]] for t in T",
        "features f[t] = {word[t]}\nparam w[f, Tag]\nprob y[t] = softmax(f[t] @ w) for t in T",
        "features f[t] = {word[t]}\nparam w[f, Tag], u[f]\nfactor e = (f[t] @ w)[y[t]] * (f[t] @ u) for t in T",
    ],
)
def test_indices(lines):
    rng = np.random.default_rng(2)
    data = examples([3, 0, 1, 2, 3], WORDS, rng)
    model = with_random_weights(pgmlang.compile(HEAD + lines), data, rng)
    check_against_single_examples(model, data + examples([4, 1], ["new", *WORDS], rng), ["y"])
    check_gradients(model, data, [], rng)


def test_features_at_a_variable():
    source = """
        input pos[T] : text
        var head[T] : 0..T - 1
        features arc[h, m] = {(pos[h], pos[m], h < m), text(min(abs(h - m), 2))}
        param w[arc]
        factor attach = arc[head[m], m] @ w for m in T
    """
    rng = np.random.default_rng(3)
    data = [{"pos": rng.choice(["N", "V"], n).tolist(), "head": rng.integers(n or 1, size=n)} for n in (3, 1, 0, 4, 3)]
    model = with_random_weights(pgmlang.compile(source), data, rng)
    weight, pos = dict(zip(model.axis("arc"), model.params["w"], strict=True)), data[3]["pos"]
    expected = sum(
        weight[f"(pos[h], pos[m], h < m)={pos[h]}|{pos[m]}|{truth(h < m)}"]
        + weight[f"text(min(abs(h - m), 2))={min(abs(h - m), 2)}"]
        for m, h in enumerate(data[3]["head"])
    )
    assert model.score({"head": data[3]["head"]}, {"pos": pos}) == pytest.approx(expected)
    check_against_single_examples(model, data, ["head"])
    check_gradients(model, data, [], rng)


@pytest.mark.parametrize("score", ["(x[t] @ w)[y[t]]", "(x @ w)[t, y[t]]", "x[t] @ w[:, y[t]]", "tanh(x @ w)[t, y[t]]"])
def test_features_made_elsewhere(score):
    source = f"input x[T] : features\nvar y[T] : bool\nparam w[x, bool]\nfactor e = {score} for t in T"
    data = [
        {"x": [{"a": 2.0, "b": -1.0}, {}], "y": [True, False]},
        {"x": [], "y": []},
        {"x": [{"c": 0.5}], "y": [False]},
    ]
    rng = np.random.default_rng(4)
    model = with_random_weights(pgmlang.compile(source), data, rng)
    assert model.axis("x") == ["a", "b", "c"]
    expected = 3 * model.params["w"][2, 1] + model.params["w"][0, 1]
    found = model.score({"y": [True]}, {"x": [{"c": 3.0, "unseen": 1.0, "a": 1.0}]})
    assert found == pytest.approx(np.tanh(expected) if "tanh" in score else expected)
    check_against_single_examples(model, data, ["y"])
    check_gradients(model, data, [], rng)


def test_a_saved_model_keeps_its_features_and_can_be_checked(cli, tmp_path):
    source = HEAD + "features f[t] = {word[t - 1], word[t + 1], text(k[t - 1]), x[t + 1]}\nparam w[f, Tag]\n" + PLAIN
    rng = np.random.default_rng(5)
    data = examples([3, 1, 2], WORDS, rng)
    model = with_random_weights(pgmlang.compile(source), data, rng)
    (tmp_path / "model.pgm").write_text(source)
    model.save(tmp_path / "model.pgmz")
    loaded = pgmlang.load(tmp_path / "model.pgmz")
    assert (loaded.axis("f"), loaded.loss(data)[0]) == (model.axis("f"), model.loss(data)[0])
    assert [cli("check", str(tmp_path / name))[0] for name in ("model.pgm", "model.pgmz")] == [0, 0]


@pytest.mark.parametrize(
    "use",
    [
        PLAIN + "\nrequire sum(g[t]) == 2 for t in T",
        PLAIN + " if sum(g[t]) > 0",
        "factor e = where(any(g[t]), (f[t] @ w)[y[t]], 0) for t in T",
    ],
)
def test_a_condition_on_features_holds_in_the_first_fit(use):
    data = examples([3, 0, 1, 2], WORDS, np.random.default_rng(2))
    head = HEAD + "features f[t] = {word[t]}\nfeatures g[t] = {1, shape(word[t])}\nparam w[f, Tag]\n"
    model, plain = (pgmlang.compile(head + own).fit(data, iterations=0) for own in (use, PLAIN))
    assert model.axis("f") == plain.axis("f") != []


def test_features_are_extracted_once_for_all_sizes(monkeypatch):
    rng, calls, extract = np.random.default_rng(3), [], Extractor._extract
    data = [{"word": rng.choice(WORDS, n).tolist(), "h": rng.integers(n, size=n)} for n in (2, 3, 1, 3, 2)]
    source = "input word[T] : text\nvar h[T] : 0..T - 1\nfeatures f[a, m] = {(word[a], word[m]), a - m}\nparam w[f]\n"
    model = with_random_weights(pgmlang.compile(source + "factor e = f[h[m], m] @ w for m in T"), data, rng)
    check_against_single_examples(model, data, ["h"])
    monkeypatch.setattr(Extractor, "_extract", lambda *args: calls.append(1) or extract(*args))
    model.predict(data)
    assert len(calls) == 1
