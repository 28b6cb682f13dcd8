"""Counts, noisy-ORs, trees and tables that share variables, against the same scores written in Python."""

import itertools
import math
from functools import cache

import numpy as np
import pytest
from scipy.special import logsumexp

import pgmlang
from pgmlang.base import limits
from pgmlang.base.errors import TooLarge
from pgmlang.inference import auto
from tests.inference.test_special import P, W, hard, log, off
from tests.truth import marginal

SIZES = [2] * 7 + [3] * 3
NAMES = [*(f"x[{i}]" for i in range(7)), *(f"h[{i}]" for i in range(3))]
HEAD = """
const u = 0
const v = 0
const w = 0
const p = 0
var x[7] : bool
var h[3] : 0..2
factor own = u[i] * x[i] for i in 7
factor arc = v[m, h[m]] for m in 3
"""
LINES = {
    "require sum(x) <= 3": lambda x, h: hard(x.sum() <= 3),
    "require sum(x[1:]) >= 4": lambda x, h: hard(x[1:].sum() >= 4),
    "require (w @ x) % 3 == h[0]": lambda x, h: hard(W @ x % 3 == h[0]),
    "require sum(x[:6]) % 2 == 1": lambda x, h: hard(x[:6].sum() % 2),
    "factor near = -(w @ x - 3.5) ** 2 / 4": lambda x, h: -((W @ x - 3.5) ** 2) / 4,
    "factor quiet = log(0.2 + 0.95 * prod(1 - p * x))": lambda x, h: log(0.2 + off(x)),
    "factor fired = log(1 - prod(1 - p * x))": lambda x, h: log(1 - np.prod(1 - P * x)),
    "require all_different(h)": lambda x, h: hard(len(set(h)) == 3),
    "require tree(h)": lambda x, h: hard(len({h[h[h[m]]] for m in range(3)}) == 1 and (h == range(3)).any()),
    "factor ring = -0.8 * x[i] * x[(i + 1) % 7] for i in 7": lambda x, h: -0.8 * (x @ np.roll(x, 1)),
    "factor tie = 1.5 * x[2] * h[1]": lambda x, h: 1.5 * x[2] * h[1],
}
SEEDS = range(24)


@cache
def scores_of(line):
    every = map(np.array, itertools.product(*map(range, SIZES)))
    return np.reshape([LINES[line](states[:7], states[7:]) for states in every], SIZES)


@cache
def case(seed):
    """A model of a few lines, evidence, and the score of every assignment."""
    random, states = np.random.default_rng(seed), np.indices(SIZES)
    lines = random.choice(list(LINES), 1 + seed % 4, replace=False).tolist()
    u, v = (random.normal(0, (1, 0, 300)[seed % 3], shape) for shape in (7, (3, 3)))
    scores = sum(map(scores_of, lines)) + np.tensordot(u, states[:7], 1) + sum(v[m, states[7 + m]] for m in range(3))
    given = {}
    for variable in random.choice(10, random.integers(4), replace=False):
        state = int(random.integers(SIZES[variable]))
        given[NAMES[variable]] = bool(state) if variable < 7 else state
        scores = np.where(states[variable] == state, scores, -math.inf)
    return pgmlang.compile(HEAD + "\n".join(lines), {"u": u, "v": v, "w": W, "p": P}), given, scores


def feasible(job, **options):
    """The answer and the scores of each case that has an answer. The others must be proven impossible."""
    for seed in SEEDS:
        model, given, scores = case(seed)
        if scores.max() > -math.inf:
            yield getattr(model, job)(given=given, **options), scores
        else:
            with pytest.raises(pgmlang.Infeasible):
                getattr(model, job)(given=given, **options)


def states_of(best, names=NAMES):
    return tuple(int(best[name]) for name in names)


@pytest.fixture(autouse=True)
def never_a_table(monkeypatch):
    monkeypatch.setattr(limits, "SMALL_BITS", 0)


def test_marginals():
    for beliefs, scores in feasible("infer"):
        assert beliefs.log_z == pytest.approx(logsumexp(scores))
        for axis, name in enumerate(NAMES):
            np.testing.assert_allclose(beliefs[name], marginal(scores, [axis]), atol=1e-8)


def test_the_best_few():
    for ranked, scores in feasible("top", k=12):
        found = [states_of(best) for best in ranked]
        assert len(set(found)) == len(found)
        assert [scores[own] for own in found] == pytest.approx(np.sort(scores[scores > -math.inf])[::-1][:12])


def test_the_best_of_some_variables():
    names = ["x[1]", "x[3]", "h[0]"]
    for best, scores in feasible("map", over=names):
        summed = logsumexp(scores, axis=tuple(axis for axis, name in enumerate(NAMES) if name not in names))
        assert (best.score, summed[states_of(best, names)]) == pytest.approx((summed.max(), summed.max()))


@pytest.mark.parametrize("bits", [0, 12])
def test_without_exact_auto_claims_no_more_than_is_true(monkeypatch, bits):
    def refuse(*_):
        raise TooLarge("")

    monkeypatch.setattr(auto.exact, "best", refuse)
    monkeypatch.setattr(auto.portfolio, "SMALL_BITS", bits)
    for best, scores in feasible("map"):
        assert -math.inf < best.score == pytest.approx(scores[states_of(best)])
        assert best.score - 1e-9 <= scores.max() <= best.bound + 1e-9
        assert not best.exact or best.score == pytest.approx(scores.max())
