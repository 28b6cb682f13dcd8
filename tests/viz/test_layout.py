from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgmlang
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.special import SpecialGroup
from pgmlang.graph.variables import BOOL, Block, Variables
from pgmlang.viz.layout import place


def graph_of(count, scopes, conditional=False):
    groups = [
        FactorGroup("f", np.array([own]), np.zeros((1, *[2] * len(own))), conditional=conditional) for own in scopes
    ]
    return FactorGraph(Variables([Block("x", (count,), BOOL, 0)]), tuple(groups))


def closest(points):
    return min((np.abs(a - b).max() for a, b in combinations(points, 2)), default=np.inf)


def test_a_chain_is_a_row_with_its_skip_above():
    found = place(graph_of(6, [(t, t + 1) for t in range(5)] + [(1, 4)]))
    assert found.shape == "rows" and found.variables.tolist() == [[t, 0] for t in range(6)]
    assert found.factors[:5].tolist() == [[t + 0.5, 0] for t in range(5)]
    assert found.factors[5, 0] == 2.5 and found.factors[5, 1] < -0.5


@pytest.mark.parametrize("wrap", ["false", "true"])
def test_a_grid_is_a_grid_even_in_a_uai_file(tmp_path, wrap):
    model = pgmlang.compile(f"var s[3, 4] : bool\nfactor f = s[p] * s[q] for p, q in grid(3, 4, wrap={wrap})")
    model.export(tmp_path / "grid.uai")
    for own in (model, pgmlang.load(tmp_path / "grid.uai")):
        assert place(own.ground()).variables.tolist() == [[x, y] for y in range(3) for x in range(4)]


def test_a_bipartite_graph_is_two_rows():
    rbm = pgmlang.compile("var v[5], h[3] : bool\nfactor w = v[i] * h[j] for i in 5 for j in 3")
    for graph in (rbm.ground(), graph_of(8, [(i, j) for i in range(5) for j in range(5, 8)])):
        y = place(graph).variables[:, 1]
        assert set(y[:5]) == {0} and set(y[5:]) == {y.max()} != {0}


def test_the_layers_of_a_tree_have_no_crossing():
    edges = [((child - 1) // 2, child) for child in np.random.default_rng(0).permutation(np.arange(1, 15))]
    x, y = place(graph_of(15, edges, True)).variables.T
    assert y.tolist() == [0] + [1] * 2 + [2] * 4 + [3] * 8
    pairs = [(a, b, c, d) for (a, b), (c, d) in combinations(edges, 2) if y[a] == y[c]]
    assert all((x[a] - x[c]) * (x[b] - x[d]) >= 0 for a, b, c, d in pairs)


def test_a_ring_is_round():
    order = np.random.default_rng(0).permutation(12)
    points = place(graph_of(12, zip(order, np.roll(order, 1), strict=True))).variables
    radii = np.hypot(*(points - points.mean(axis=0)).T)
    assert radii.max() < 1.1 * radii.min()


def test_special_factors_follow_the_tables_and_energies_stand_apart():
    graph = pgmlang.compile("var y[6] : bool\nfactor f = y[i] for i in 6\nenergy e = sum(y) ** 2").ground()
    found = place(
        replace(graph, special=(SpecialGroup("c", None, np.array([0, 2, 6]), np.arange(6), 2 * np.arange(7)),))
    )
    assert found.factors[:, 0].tolist() == [*range(6), 0.5, 3.5, 2.5]


def test_a_wide_noisy_or_is_directed():
    graph = pgmlang.compile("""
        var cause[30], effect : bool
        let off = 0.99 * prod(where(cause[i], 0.5, 1) for i in 30)
        prob effect | cause = [off, 1 - off]
    """).ground()
    found = place(graph)
    assert graph.special and found.shape == "layers" and found.variables[:30, 0] == pytest.approx(np.arange(30))


def test_constraints_on_lines_of_a_grid_stand_outside_it():
    graph = pgmlang.load("queens").ground()
    wide = np.concatenate([np.full(own.count, own.arity > 2) for own in graph.groups])
    spots = place(graph).factors
    outside = ((spots < -0.5) | (spots > 7.5)).any(axis=1)
    assert outside[: len(wide)][wide].all() and outside[len(wide) :].all() and closest(spots) > 0.19


@settings(max_examples=40)
@given(st.data(), st.integers(1, 14), st.booleans())
def test_any_graph_keeps_its_nodes_apart(data, count, directed):
    scope = st.sets(st.integers(0, count - 1), min_size=1, max_size=3).map(lambda own: tuple(sorted(own)))
    scopes = data.draw(st.lists(scope, max_size=20, unique=True))
    found = place(graph_of(count, scopes, directed))
    assert len(found.factors) == len(scopes)
    assert closest(found.variables) > 0.999 and closest([*found.variables, *found.factors]) > 0.05
    if found.shape == "layers":
        assert all(found.variables[parent, 1] < found.variables[own[-1], 1] for own in scopes for parent in own[:-1])
