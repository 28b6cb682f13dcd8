"""Tables that are read whole give what the parser gives when it reads them number by number."""

import numpy as np
import pytest

import pgmlang
from pgmlang.language.syntax import parser, tables

RIGHT = [
    "[[1, 2, 3], [4, 5, 6]]",
    "[[1, -2, 3], [.5, 5e-1, -6.25E+1]]",
    "[ # [7, 8]\n [1, 2, 3,], # 'a\n\t[4,\n5, 6.5] ,\n]",
    "([[1, 2, 3], [4, 5, 6]])",
    "-[[1, 2, 3], [4, 5, 6]] // 4",
    "[[1, 2, 3], [4, 1 / 2, 6]]",
    "[[1, 2, 3], [true, false, true]]",
    "[[[1, 2, 3], [4, 5, 6]], [[7, 8, 9], [1, 2, 3]]][1]",
    "[[9007199254740993, 2, 3], [4, 5, 6]] % 7",
    "1 / [[1, 1, 1], [1, 1, 1]] + (1 / [[-0, 1.0, 1], [1, 1, 1]] > 0)",
    "reshape([1, 2, 3, 4, 5, 6], [2, 3])",
    "[[1, 2, 3], [4, 5, 6]] * (b in [0, # 1\n 2])",
    "[[1, 2, 3], [4, 5, 6]] * length('=[1, 2]')",
]
WRONG = [
    "[[1, 2, 3], [4, 5]]",
    "[[1, 2], [3, 4, 5], [6]]",
    "[[[1, 2], [3, 4]], [[5], [6], [7], [8]]]",
    "[[1, 2, 3], 4]",
    "[[1, 2, 3], []]",
    "[[1, 2, 3], [4, 1e999, 6]]",
    "[[1, 2, 3], [4 5, 6]]",
    "[[1, 2, 3], [4, 5., 6]]",
    "[[1, 2, 3] [4, 5, 6]]",
    "[[1, 2, 3],, [4, 5, 6]]",
    "[[1, 2, 3], [4, 5, 6]",
    "[[1, 2, 3], [4, 5, 6]] + [[1, 2], [3, 4]]",
    "[[1, 2, 3],\n [4, 5, 6]] + nothing",
    "[[1, 2, 3], [4, 5, 6]] * (b in [[0, 1], [1, 2]])",
    "[" * 14 + "1" + "]" * 14,
]


def outcome(table):
    try:
        model = pgmlang.compile(f"var a : 0..1\nvar b : 0..2\nfactor f = ({table})[a, b]\n")
        return [model.score({"a": a, "b": b}) for a in range(2) for b in range(3)]
    except pgmlang.Error as failure:
        return str(failure)


@pytest.mark.parametrize("table", RIGHT + WRONG)
def test_values_errors_and_positions_are_the_parsers(table, monkeypatch):
    whole = outcome(table)
    assert isinstance(whole, list) == (table in RIGHT), whole
    monkeypatch.setattr(parser, "take_tables", lambda source: (source.text, {}))
    assert whole == outcome(table)


@pytest.mark.parametrize("shape", [(1,), (5,), (1, 1, 1), (3, 1, 2), (2, 3, 4, 1)])
def test_a_table_of_any_shape_is_read_whole(shape, monkeypatch):
    values = np.random.default_rng(0).normal(size=shape)
    text = f"const table = {values.tolist()}\n"
    np.testing.assert_array_equal(parser.parse(text, "test")[0].value.values, values, strict=True)
    monkeypatch.delattr(tables.Table, "items")
    assert pgmlang.compile(f"{text}var x : bool\nfactor f = sum(table) * x").score({"x": True}) == pytest.approx(
        values.sum()
    )
