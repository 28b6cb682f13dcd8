"""Random formulas, written twice: in the language and in Python. Their scores must agree at every assignment."""

import itertools
import os
import random
import re

import numpy as np
import pytest

import pgmlang
from tests.language.batches import check_against_single_examples, check_gradients, random_weights

N = 3
DATA = {"a": np.array([0.5, -1.25, 2.0]), "b": np.arange(9.0).reshape(3, 3) / 4 - 1, "k": np.array([2, 0, 2])}
HEAD = "const N = 3\ninput a[N], b[N, N] : real\ninput k[N] : int\nvar x[N] : 0..2\nvar y : bool\n"
# Each form has its text in the language, and in Python if that differs. S is a number, C a condition, V a vector,
# M a matrix, I an index, J an index that may read a variable, F a fixed condition, and L a loop.
FORMS = {
    "S": [
        "2", "-0.5", "y", "x[{I}]", "a[{J}]", "{I}", "b[{J}, {J}]", "({S} + {S})", "({S} - {S} + 1)", "({S} * {S})",
        "(-{S})", "({S} / 4)", "abs({S})", "max({S}, {S})", "({V} @ {V})", "{V}[{I}]", "(1 * {V})[{J}]",
        ("({C})", "int({C})"), ("where({C}, {S}, {S})", "np.where({C}, {S}, {S})"), "sum({V})", "sum({V}[:{I}])",
        ("max({M})", "np.max({M})"), ("sum({M})", "np.sum({M})"), ("mean({V})", "np.mean({V})"), "sum({S} {L})",
        ("prod({S} {L})", "np.prod([{S} {L}])"), "sum(abs({V}[{I}:]))", "sum(x[{I}:] * 2)", "{M}[{I}, {I}]",
    ],
    "C": [
        "x[{I}] == {J}", "{F}", "{S} < {S}", "({C} and {C})", "({C} or {C})", "(not {C})", "any({C} {L})",
        "all({C} {L})", "all({V} > 0)", "{J} in {{0, 2}}",
    ],
    "V": [
        "x", "a", "b[{J}]", "b[:, {I}]", "a[x]", "x[k]", "({V} + {V})", "({S} * {V})", "({M} @ {V})", "({V} @ {M})",
        "{M}[{I}]", "{M}[:, {I}]", ("[{S}, {S}, {S}]", "np.array([{S}, {S}, {S}])"),
        ("sum({M}, axis=1)", "np.sum({M}, axis=1)"), ("min({M}, axis=0)", "np.min({M}, axis=0)"),
        ("sum({V} {L})", "sum(({V} {L}), np.zeros(3))"), ("where({V} > 0, {V}, {S})", "np.where({V} > 0, {V}, {S})"),
    ],
    "M": [
        "b", ("onehot(x)", "np.eye(3)[x]"), "({M} * {V})", "({M} @ {M})", ("transpose({M})", "np.transpose({M})"),
        ("[{V}, a, {V}]", "np.array([{V}, a, {V}])"),
    ],
    "I": ["0", "2", "{loop}", "{loop}", "k[{I}]", "(({I} + 1) % N)"],
    "J": ["{I}", "x[{I}]", "min({J} + y, 2)"],
    "F": ["{I} < {I}", "{I} != 1", "a[{I}] > 0"],
    "L": [
        ("for {new} in N", "for {new} in range(N)"), ("for {new} in {outer}", "for {new} in range({outer})"),
        ("for {new} in N if {F}", "for {new} in range(N) if {F}"),
        ("for {new} in {outer}..2", "for {new} in range({outer}, 3)"),
    ],
}  # fmt: skip
LEAVES = {"S": 6, "C": 2, "V": 6, "M": 2, "I": 4, "J": 2, "F": 3, "L": 4}  # so many first forms end the recursion


def generate(kind, depth, names, rng):
    form = rng.choice(FORMS[kind][: LEAVES[kind]] if depth <= 0 else FORMS[kind])
    texts = [form, form] if isinstance(form, str) else list(form)
    if kind == "L":
        fixed = {"{new}": names[-1], "{outer}": rng.choice([*names[:-1], "1"])}
    else:
        fixed, names = (
            {"{loop}": rng.choice(names or ["1"])},
            [*names, f"i{len(names)}"] if "{L}" in texts[0] else names,
        )
    for hole, text in fixed.items():
        texts = [own.replace(hole, text) for own in texts]
    for hole in FORMS:
        for _ in range(texts[0].count(f"{{{hole}}}")):
            parts = generate(hole, depth - 1, names, rng)
            texts = [own.replace(f"{{{hole}}}", part, 1) for own, part in zip(texts, parts, strict=True)]
    return [text.replace("{{", "{").replace("}}", "}") for text in texts]


@pytest.mark.parametrize("seed", range(int(os.environ.get("PGMLANG_FUZZ_ROUNDS", "1500")) // 100))
def test_scores_equal_pythons(seed):
    rng = random.Random(seed)
    for _ in range(20):
        hard = rng.random() < 0.2
        (formula, python), (loop, python_loop) = (generate(k, rng.randint(1, 4), ["i"], rng) for k in ("SC"[hard], "L"))
        source = f"{HEAD}{'require' if hard else 'factor f ='} {formula} {loop}"
        truth = compile(f"{'all' if hard else 'sum'}({python} {python_loop})", "truth", "eval")
        assignments = [np.array(states) for states in itertools.product(*[range(N)] * N, range(2))]
        expected = [eval(truth, {**DATA, "N": N, "np": np, "x": s[:N], "y": int(s[N])}) for s in assignments]
        expected = np.where(expected, 0, -np.inf) if hard else expected
        try:
            scores = list(map(pgmlang.compile(source).ground(DATA).score, assignments))
        except pgmlang.Infeasible:
            scores = [-np.inf] * len(assignments)
        np.testing.assert_allclose(scores, expected, atol=1e-9, err_msg=source)


LEARNED = """input p[N], q[N, N] : real
input k[N] : int
var x[N] : 0..2
var y : bool
param u, w[2]
let a = tanh(u * p + w[0])
let b = q * w[1]
"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("PGMLANG_FUZZ_ROUNDS", "1500")) // 300))
def test_batches_equal_single_examples(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    for _ in range(10):
        formula, loop = (generate(kind, rng.randint(1, 3), ["i"], rng)[0] for kind in "SL")
        source = f"{LEARNED}factor f = {formula} {loop}".replace("if a[", "if p[")  # no loop may read a parameter
        print(source)  # shown if the test fails
        model = random_weights(pgmlang.compile(source), numbers)
        fixed = re.search(r"onehot|(?<![\w\])])\[", formula)  # these have three entries, and so must N
        data = [
            {"p": numbers.normal(size=n), "q": numbers.normal(size=(n, n)), "y": rng.random() < 0.5}
            | {name: numbers.integers(3, size=n) for name in "kx"}
            for n in ([3, 3, 3] if fixed else [4, 3, 4])
        ]
        check_against_single_examples(model, data, ["x", "y"])
        check_gradients(model, data, ["p", "q"], numbers)
