"""Mistakes with parameters, features and data sets get their line, their cause, and the example at fault."""

import pytest

import pgmlang

HEAD = """domain Tag = auto
input word[T] : text
input x[T], v[T, D] : real
var y[T] : Tag
features f[t] = {1, word[t]}
param w[f, Tag], u, m[Tag, Tag]
factor base = (f[t] @ w)[y[t]] for t in T
"""
DATA = [
    {"word": ["a", "b"], "x": [1.0, 2.0], "v": [[1.0, 2.0]] * 2, "y": ["p", "q"]},
    {"word": ["a"], "x": [1.0], "v": [[1.0, 2.0]], "y": ["p"]},
    {"word": ["a", "c", "c"], "x": [1.0, 0.0, -1.0], "v": [[1.0, 2.0]] * 3, "y": ["p", "q", "q"]},
]
USE = "\nparam a[g]\nfactor h = g[t] @ a for t in T"
BROKEN = [
    ("param a[T]", ["example 1", "T is 1 here and 2", "shapes 'a'"]),
    ("param a[0:2]", [":8:", "written a..b"]),
    ("param a[Tag] = [1, 2, 3]", [":8:", "axes [Tag], but its table has [3]"]),
    ("param a[D] = [1, 2, 3]", [":8:", "has [3]: D is 2, in"]),
    ("param a[2] = x", [":8:", "starts as finite constants"]),
    ("param a[2] = randn(-1)", [":8:", "0 or more"]),
    ("param a[2] = 2 * randn(1)", [":8:", "the whole right side"]),
    ("var z[f] : bool", [":8:", "can only shape a 'param'"]),
    ("input z[T, f] : real", [":8:", "can only shape a 'param'"]),
    ("var z[T] : auto", [":8:", "no value of z"]),
    ("features g[t] = word[t]", [":8:", "a set of templates"]),
    ("features g[t] = {wrd[t]}", [":8:", "did you mean 'word'?"]),
    ("features g[t] = {y[t]}" + USE, [":8:", "cannot read a variable"]),
    ("features g[t] = {u * x[t]}" + USE, [":8:", "cannot read a parameter"]),
    ("features g[t] = {log(x[t])}" + USE, [":8:", "is -inf (at t = 1), in example 2"]),
    ("factor h = (f @ w)[t, y[t]] for t in T", [":8:", "write f[t]"]),
    ("factor h = (f[t] @ m)[y[t]] for t in T", [":8:", "declare that axis as f"]),
    ("factor h = (f[x[t]] @ w)[y[t]] for t in T", [":8:", "'x[t]' is a real number"]),
    ("factor h = w[word[t], y[t]] for t in T", [":8:", "put it in a 'features' set"]),
    ("factor h = u * (y[t] == r) for t in T", [":8:", "'r' is not a value of Tag, which takes {p, q}"]),
    ("factor h = [1, 2][y[t]] for t in T", [":8:", "declare that axis as Tag"]),
    ("factor h = x[t] for t in T if u > 0", [":8:", "cannot depend on a parameter"]),
    ("factor h = u * x[1] * (y[0] == p)", [":8:", "index 1 is outside 'x'", "in example 1"]),
    ("factor h = log(x[t]) * (y[t] == p) for t in T", [":8:", "not a number", "in example 2"]),
    ("factor h = length(prefix(word[t], 1 // (T - 1))) for t in T", [":8:", "not a whole number", "in example 1"]),
    ("factor h = dropout(u, 1)", [":8:", "not including, 1"]),
    ("factor h = conv(v, m)[t, y[t]] for t in T", [":8:", "k[t, C, O]"]),
    ("param k[3, 5, Tag]\nfactor h = conv(v, k)[t, y[t]] for t in T", [":9:", "the channels differ"]),
    ("param k[0, D, Tag]\nfactor h = conv(v, k)[t, y[t]] for t in T", [":9:", "covers nothing"]),
    ("require y[s] != y[t] for s, t in chain(T)", ["example 2", "line 8", "y[1] = q, y[2] = q"]),
    ("require x[t] > 0 for t in T", [":8:", "(at t = 1), in example 2"]),
    ("require u > 1", [":8:", "cannot be learned"]),
    ("prob y[t] | y[s] = m for s, t in chain(T)", [":8:", "write softmax(w)"]),
]


@pytest.mark.parametrize(("lines", "words"), BROKEN)
def test_broken_models(lines, words):
    with pytest.raises(pgmlang.Error) as failure:
        pgmlang.compile(HEAD + lines).fit(DATA, iterations=1)
    assert [word for word in words if word not in str(failure.value)] == [], failure.value


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.infer({name: DATA[0][name] for name in ("word", "x", "v")}),
        lambda model: model.predict(DATA),
        lambda model: model.domain("y"),
        lambda model: model.axis("f"),
        lambda model: model.params,
    ],
)
def test_what_needs_a_fit(call):
    with pytest.raises(pgmlang.Error, match="train the model first"):
        call(pgmlang.compile(HEAD))
