"""Counts with many totals, against a plain recursion over the totals in logs."""

import numpy as np
import pytest
from scipy.special import logsumexp

import pgmlang
from pgmlang.factors.totals import partial_sums

TABLES = {
    "near": lambda total, n: -0.3 * np.abs(total - 0.3 * n),
    "linear": lambda total, n: 0.4 * total + np.minimum(total, 1),
    "steep": lambda total, n: -2.0 * (total - 0.1 * n) ** 2,
    "exactly": lambda total, n: np.where(total == n // 7, 0.0, -np.inf),
    "nearly all": lambda total, n: np.where((total >= n - 20) & (total <= n - 2), 0.0, -np.inf),
    "at most": lambda total, n: np.where(total <= 20, 0.0, -np.inf),
    "rough": lambda total, n: np.sin(total) - 0.01 * (total - n / 2) ** 2,
    "two peaks": lambda total, n: 0.02 * (total - n / 2) ** 2,
    "none": lambda total, n: np.where(total == 0, 0.0, -1e3 - total),
}


def forward(scores, steps):
    """The log-weight of each total."""
    weights = np.zeros(1)
    for row in scores:
        moved = [
            np.pad(weights + s, (k, max(steps) - k), constant_values=-np.inf) for s, k in zip(row, steps, strict=True)
        ]
        weights = logsumexp(moved, axis=0)
    return weights


def count_of(table, steps, n):
    text = f"const table = 0\nconst steps = 0\nvar y[{n}] : 0..2\nfactor f = table[sum(steps[y[i]] for i in {n})]"
    (group,) = pgmlang.compile(text, {"table": table, "steps": np.array(steps)}).ground().special
    return group


@pytest.mark.parametrize(("steps", "scale"), [((0, 1, 0), 1.0), ((0, 1, 3), 0.3), ((1, 0, 0), 25.0)])
@pytest.mark.parametrize("name", TABLES)
def test_messages_are_exact_even_for_unlikely_states(name, steps, scale):
    n, random = 150, np.random.default_rng(0)
    table, scores = TABLES[name](np.arange(n * max(steps) + 1), n), scale * random.normal(size=(n, 3))
    scores[5, 1:], scores[6, 0], scores[7, 1] = -np.inf, -np.inf, -200.0
    messages, (log_z,) = count_of(table, steps, n).messages(scores.ravel(), False)
    assert log_z == pytest.approx(logsumexp(forward(scores, steps) + table), rel=1e-11)
    for at in (0, 5, 6, 7, 149):
        rest = forward(np.delete(scores, at, axis=0), steps)
        expected, found = np.array([logsumexp(rest + table[k:][: len(rest)]) for k in steps]), messages[3 * at :][:3]
        assert found - found.max() == pytest.approx(expected - expected.max(), abs=1e-8)


@pytest.mark.parametrize("name", list(TABLES)[:7])
def test_a_table_with_one_peak_needs_no_logs(name):
    n = 3000
    group = count_of(TABLES[name](np.arange(n + 1), n), (0, 1, 0), n)
    scores, (scratch, windows) = np.random.default_rng(0).normal(size=3 * n), group._scratches(False)
    results = partial_sums.Results(np.empty(3 * n), np.empty(1), np.empty(0), np.empty(0))
    partial_sums.solve(group.packed, 0, 1, scores, results, scratch, windows, False)
    assert not scratch.node_at.any() and np.isfinite(results.log_z[0])  # logs would have laid out their tree


def test_the_estimate_of_the_work_knows_which_tables_have_windows():
    near, peaks = (count_of(TABLES[name](np.arange(3001), 3000), (0, 1, 0), 3000) for name in ("near", "two peaks"))
    assert 50 * near.work_of_sums() < near.work() == peaks.work() == peaks.work_of_sums()


def test_a_learned_table_has_the_chances_of_the_totals_as_its_gradient():
    model = pgmlang.compile("input x[40] : real\nvar y[40] : bool\nparam c[41]\nfactor f = x @ y + c[sum(y)]")
    random = np.random.default_rng(0)
    x, c = random.normal(size=40), random.normal(size=41)
    gradient = model.with_params({"c": c}).loss([{"x": x, "y": np.arange(40) < 9}])[1]["c"]
    weights = forward(np.outer(x, [0, 1]), (0, 1)) + c
    assert gradient + (np.arange(41) == 9) == pytest.approx(np.exp(weights - logsumexp(weights)), abs=1e-12)
