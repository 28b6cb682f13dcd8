"""The k best assignments and marginal MAP, against plain loops."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

import pgmlang
from tests.inference.test_against_enumeration import cases
from tests.truth import Graph


@settings(max_examples=120)
@given(cases(), st.sampled_from([1, 3, 40, 10**9]), st.sampled_from(["auto", "exact", "enumerate"]))
def test_top_lists_the_best_in_order(case, k, method):
    graph, evidence, scores, _ = case
    expected = np.sort(scores[scores > -np.inf], axis=None)[::-1][:k]
    if not len(expected):
        with pytest.raises(pgmlang.Infeasible):
            graph.model().top(k, given=evidence, method=method)
        return
    found = graph.model().top(k, given=evidence, method=method)
    states = [tuple(own[f"v{v}"] for v in range(len(graph.sizes))) for own in found]
    assert len(set(states)) == len(states)
    np.testing.assert_allclose([scores[own] for own in states], expected, atol=1e-8)
    np.testing.assert_allclose([own.score for own in found], expected, atol=1e-8)


@settings(max_examples=150)
@given(cases(), st.integers(1, 3), st.sampled_from(["auto", "exact", "enumerate"]))
def test_marginal_map_sums_out_the_rest(case, count, method):
    graph, evidence, scores, chosen = case
    chosen = sorted(chosen[:count])
    names = [f"v{v}" for v in chosen]
    if scores.max() == -np.inf:
        with pytest.raises(pgmlang.Infeasible):
            graph.model().map(given=evidence, over=names, method=method)
        return
    summed = logsumexp(scores, axis=tuple(v for v in range(scores.ndim) if v not in chosen))
    best = graph.model().map(given=evidence, over=names[::-1], method=method)
    assert list(best) == names
    assert best.score == best.bound == pytest.approx(summed.max(), abs=1e-8)
    assert summed[tuple(best[name] for name in names)] == pytest.approx(summed.max(), abs=1e-8)


def test_the_joint_and_the_marginal_map_differ():
    with np.errstate(divide="ignore"):
        model = Graph([2, 2], [([0, 1], np.log([[0, 3], [2, 2]]))]).model()
    assert dict(model.map()) == {"v0": 0, "v1": 1}
    assert dict(model.map(over=["v0"])) == {"v0": 1}


def test_both_on_a_long_chain_with_a_count():
    model = pgmlang.compile("var x[300] : bool\nfactor f = x[s] == x[t] for s, t in chain(300)\nrequire sum(x) == 2")
    assert [own.score for own in model.top(4)] == [298, 298, 297, 297]
    joint = model.infer(joint=[("x[0]", "x[1]")])
    best = model.map(over=["x[1]", "x[0]"])
    assert best.score == pytest.approx(joint.log_z + np.log(joint["x[0]", "x[1]"].max()))


def test_a_marginal_map_that_joins_too_many_is_refused():
    star = pgmlang.compile("var hub, leaf[60] : bool\nfactor f = hub * leaf[i] for i in 60")
    with pytest.raises(pgmlang.Error, match="too densely connected"):
        star.map(over="leaf")


def test_from_the_command_line(cli):
    result = json.loads(cli("map", "sprinkler", "--given", "wet=true", "--top", 3, "--json")[1])
    assert np.exp([own["score"] for own in result["top"]]) == pytest.approx([0.324, 0.18, 0.0495])
    assert result["assignment"] == result["top"][0]["assignment"]
    result = json.loads(cli("map", "ising", "--set", "N=3", "--over", "s[0,0],s[2,1]", "--json")[1])
    assert result["assignment"] == {"s[0,0]": "1", "s[2,1]": "1"}
    assert cli("map", "sprinkler", "--top", 2)[1].count("score = ") == 2
    assert cli("map", "sprinkler", "--top", 2, "-o", "two.csv")[0] == 0
    assert cli("map", "sprinkler", "--top", 2, "--over", "rain")[0] == 2
    assert "its methods are auto, enumerate, exact" in cli("map", "sprinkler", "--top", 2, "--method", "bp")[2]
