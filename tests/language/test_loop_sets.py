"""Each set against its definition."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgmlang
from pgmlang.language.ground import loop_sets


def turns(columns):
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


def anything(*_):
    pass


@given(st.lists(st.integers(0, 4), min_size=1, max_size=3), st.booleans(), st.booleans())
def test_grid(sizes, diagonal, wrap):
    def neighbours(p, q):
        gaps = [min(abs(a - b), n - abs(a - b)) if wrap else abs(a - b) for a, b, n in zip(p, q, sizes, strict=True)]
        return max(gaps) == 1 and (diagonal or sum(gaps) == 1)

    cells = list(itertools.product(*map(range, sizes)))
    assert turns(loop_sets.cells(sizes, anything)) == cells
    expected = [p + q for p, q in itertools.combinations(cells, 2) if neighbours(p, q)]
    assert turns(loop_sets.grid(sizes, diagonal, wrap, anything)) == expected


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=12), st.none() | st.integers(1, 3))
def test_skip(items, nearest):
    expected = []
    for t, item in enumerate(items):
        earlier = [s for s in range(t) if items[s] == item and item[1]]
        expected += [(s, t) for s in earlier[-(nearest or t) :]]
    key, only = np.array(items, int).reshape(-1, 2).T
    assert turns(loop_sets.skip(key, only, nearest, None, None, anything)) == sorted(expected)


@pytest.mark.parametrize("size", range(5))
def test_chain_and_pairs(size):
    assert turns(loop_sets.chain(size, 2, anything)) == [(t, t + 1, t + 2) for t in range(size - 2)]
    assert turns(loop_sets.pairs(size, anything)) == list(itertools.combinations(range(size), 2))


def test_too_many_skip_pairs():
    source = "input w[T] : text\nvar x[T] : bool\nfactor f = x[s] == x[t] for s, t in skip(w{})"
    with pytest.raises(pgmlang.Error, match=r"(?s)4,999,950,000 pairs.*nearest="):
        pgmlang.compile(source.format("")).ground({"w": ["the"] * 100_000})
    assert pgmlang.compile(source.format(", nearest=1")).ground({"w": ["the"] * 100_000}).factor_count == 99_999
