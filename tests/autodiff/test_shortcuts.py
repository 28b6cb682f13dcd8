"""The short cuts that ground a large grid give what the long ways give."""

import numpy as np
import pytest

import pgmlang
from pgmlang.factors.table.merge import clashes


@pytest.mark.parametrize("arity", [1, 2])
def test_scopes_clash_if_and_only_if_they_have_the_same_variables(arity):
    random = np.random.default_rng(0)
    for _ in range(200):
        rows = np.array([random.choice(4, arity, replace=False) for _ in range(3)], np.int32)
        rows = rows[np.lexsort([rows[:, 0], rows[:, -1] - rows[:, 0]])]  # as a grid's are
        sets = [set(row) for row in rows.tolist()]
        found = np.concatenate([clash for _, clash, _ in clashes([rows[:1], rows[1:]])])
        assert found.tolist() == [sets.count(own) > 1 for own in sets]


def test_a_large_grid_has_the_score_of_its_formula():
    random = np.random.default_rng(0)
    u, x = random.normal(size=(90, 200, 3)), random.integers(3, size=(90, 200))
    source = """const u = 0
        var before[5] : bool
        var x[90, 200] : 0..2
        factor own = u[p, x[p]] for p in cells(90, 200)
        factor pair = x[p] * x[q] ** 2 for p, q in grid(90, 200)
        factor turned = (x[89 - i, j] > x[i, 199 - j]) for (i, j) in cells(90, 200)"""
    pairs = (x[1:] ** 2 * x[:-1]).sum() + (x[:, 1:] ** 2 * x[:, :-1]).sum() + (x[::-1] > x[:, ::-1]).sum()
    score = pgmlang.compile(source, {"u": u}).score({"before": [False] * 5, "x": x})
    assert score == pytest.approx(np.take_along_axis(u, x[..., None], 2).sum() + pairs, abs=1e-6)
