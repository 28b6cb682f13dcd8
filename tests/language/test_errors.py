"""A broken model or input gets its line, the cause in the model's own words, and a remedy."""

import numpy as np
import pytest

import pgmlang

HEAD = """domain Tag = {noun, verb}
const N = 4
input a[T] : real
input word[T] : text
var tag[N] : Tag
var x[N], y : bool
"""
INPUTS = {"a": [0.5, 0.0, 2.0], "word": ["a", "b", "c"]}
LETS = "let l0[i] = x[i]\n" + "".join(f"let l{n + 1}[i] = l{n}[i] * l{n}[i]\n" for n in range(40))

BROKEN = [
    ("factor f = tags[0] == noun", ["no variable 'tags'; did you mean 'tag'?"]),
    ("factor f = tag[0] == nuon", ["not a value of Tag", "did you mean 'noun'?"]),
    ('factor f = tag[0] == "adjective"', ["not a value of Tag"]),
    ("factor f = sqr(y)", ["did you mean 'sqrt'?"]),
    ("factor f = y for i in range(N)", ["for i in N"]),
    ("factor f = y for i in gird(N)", ["did you mean 'grid'?"]),
    ("factor f = y for i, j, k in grid(N, N)", ["yields 2 values here, not 3"]),
    ("factor f = y for p, q in grid(N, warp=true)", ["did you mean 'wrap'?"]),
    ("factor f = x[i + 1] for i in N", ["index 4 is outside 'x'", "0..3", "i = 3"]),
    ("factor f = x[i - 1] for i in N", ["index -1", "i = 0"]),
    ("factor f = a[i + x[i]] for i in T", ["index 3", "i = 2"]),
    ("factor f = exp(sum(x[i + j] for j in 2)) for i in N", ["i = 3, j = 1"]),
    ("factor f = x[p] for p in cells(N, N)", ["axes [N=4]", "2 indices"]),
    ("factor f = x[N / 2]", ["real number", "//"]),
    ("factor f = x[y]", ["variables may not"]),
    ("factor f = x[word[0]]", ["which is text"]),
    ("factor f = x", ["single value", "sum("]),
    ("factor f = sum(x * [1, 2])", ["[N=4]", "[2]"]),
    ("factor f = sum(x * a)", ["N is 4 and T is 3"]),
    ("factor f = [1, 2, 3][tag[0]]", ["{noun, verb}"]),
    ("factor f = tag[0] + 1", ["named values"]),
    ("factor f = y for i in N if x[i]", ["cannot depend on a variable"]),
    ("factor f = log(a[i] - 1) * y for i in T", ["not a number", "y = false", "i = 0"]),
    ("factor f = y / a[i] for i in T", ["not a number", "i = 1"]),
    ("factor f = 1 / y", ["+infinity", "y = false"]),
    ("factor f = 1e308 * y + 1e308 * y", ["above 1e+100"]),
    ("factor f = 5 % y", ["not a number"]),
    ("factor f = late\nconst late = 1", ["before its declaration on line 8"]),
    ("var y : bool", ["already declared, on line 6"]),
    ("var z : Tga", ["Tag"]),
    ("var z : real", ["not a domain"]),
    ("var z : 3..1", ["empty"]),
    ("var z[M] : bool", ["--set M="]),
    ("var z[10 ** 12] : bool", ["memory limit"]),
    ("domain D = {p, q, p}", ["listed twice"]),
    ("const c = [[1, 2], [3]]", ["rows of a table must match"]),
    ("const c[Tag] = [1, 2, 3]", ["[Tag]", "[3]"]),
    ("const c = a[0]", ["use 'let'"]),
    ("let unused[i] = z[i]", ["no name 'z'"]),
    ("require sum(x)", ["needs a condition"]),
    ("prob y = [0.5, 0.6]", ["sums to 1.1"]),
    ("prob y = [1.5, -0.5]", ["negative"]),
    ("prob x[i] = [a[i], 0.5] for i in T", ["sums to 0.5", "i = 1"]),
    ("prob y | x[0] = [0.2 * x[0], 0.8]", ["sums to 0.8"]),
    ("prob y | tag[0], x[0] = [[0.5, 0.5], [0.5, 0.5]]", ["[tag[0]=2, x[0]=2, y=2]", "[2, 2]"]),
    ("prob y = [x[1], 1 - x[1]]", ["'x[1]'", "not among its parents"]),
    ("prob y = [0.5, 0.5] for i in 2", ["more than one 'prob'"]),
    ("prob x[i] | x[(i + 1) % N] = [0.5, 0.5] for i in N", ["cycle", "x[0]"]),
    ("prob y | y = [0.5, 0.5]", ["cycle"]),
    ("prob x = [0.5, 0.5]", ["use a loop"]),
    ("prob y = normal(0, 1)", ["real input"]),
    ("infer bp(dampign=0.5)", ["did you mean 'damping'?"]),
    ("map bp(damping=1)", ["not including, 1"]),
    ("require tree(tag)", ["position of a word"]),
    ("factor f = y for i in 10 ** 12", ["a loop of 1,000,000,000,000 turns"]),
]


@pytest.mark.parametrize(("lines", "words"), BROKEN)
def test_broken_models(lines, words):
    with pytest.raises(pgmlang.Error) as failure:
        pgmlang.compile(HEAD + lines).infer(INPUTS)
    message = str(failure.value)
    assert message.startswith("<model>:7:")
    assert "^" in message
    assert [word for word in words if word not in message] == []


def test_a_large_table_is_refused_before_it_is_built():
    with pytest.raises(pgmlang.Error, match=r"(?s)<model>:2:.*reads 10,000 variables.*10\^3010 entries.*smaller terms"):
        pgmlang.compile("var x[10000] : bool\nrequire sum(0.5 * x) == 1").ground()


def test_lets_cannot_grow_without_bound():
    with pytest.raises(pgmlang.Error, match="expand to more than"):
        pgmlang.compile(HEAD + LETS + "factor f = l40[0]")


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"a": [1.0]}, "the input 'word' is missing"),
        ({**INPUTS, "words": []}, "did you mean 'word'?"),
        ({**INPUTS, "y": True}, "give its value as evidence"),
        ({**INPUTS, "a": [1, 2]}, "'a' sets T"),
        ({**INPUTS, "a": [[1, 2, 3]]}, "declared as a[T] : real"),
        ({**INPUTS, "a": [1, np.nan, 3]}, "a[1] is nan"),
        ({**INPUTS, "a": [1, None, 3]}, "a[1] is None"),
        ({**INPUTS, "a": [1, "two", 3]}, "a[1] is 'two'"),
        ({**INPUTS, "a": [1, [2, 3], 3]}, "differ in length"),
        ([1, 2], "must be a dict"),
    ],
)
def test_broken_inputs(inputs, words):
    with pytest.raises(pgmlang.Error) as failure:
        pgmlang.compile(HEAD).infer(inputs)
    assert words in str(failure.value)


def test_constants_are_checked():
    with pytest.raises(pgmlang.Error, match="did you mean 'N'"):
        pgmlang.load("ising", {"n": 3})
    with pytest.raises(pgmlang.Error, match="whole number"):
        pgmlang.load("ising", {"N": 2.5})
