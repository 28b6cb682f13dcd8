"""A junction tree that is kept between queries answers as enumeration does, whatever was asked before."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pgmlang
from pgmlang.inference.exact import kept_tree

CASES = [
    {},
    {"xray": "yes"},
    {"xray": "no", "smoke": "yes"},
    {"dysp": {"yes": 0.3, "no": 0.9}, "asia": "yes"},
    {"either": "no", "bronc": None},
]


def flat(beliefs):
    return np.concatenate([*beliefs.values(), [beliefs.log_z]])


def test_answers_are_those_of_enumeration_from_one_tree(monkeypatch):
    prepared, prepare = [], kept_tree._prepare
    monkeypatch.setattr(kept_tree, "_prepare", lambda query: prepared.append(prepare(query)) or prepared[-1])
    model = pgmlang.load("asia")
    for given in CASES:
        expected = flat(model.infer(given=given, method="enumerate"))
        np.testing.assert_allclose(flat(model.infer(given=given, method="exact")), expected, atol=1e-12)
    assert len(prepared) == 1 and prepared[0] is not None


def test_threads_and_earlier_queries_change_no_bit():
    alone = [flat(pgmlang.load("asia").infer(given=given, method="exact")) for given in CASES]
    model = pgmlang.load("asia")
    with ThreadPoolExecutor(4) as pool:
        shared = list(pool.map(lambda given: flat(model.infer(given=given, method="exact")), CASES[::-1] * 10))
    np.testing.assert_array_equal(shared, alone[::-1] * 10)


def test_impossible_evidence_is_explained_and_leaves_no_trace():
    model = pgmlang.load("asia")
    before = flat(model.infer(method="exact"))
    with pytest.raises(pgmlang.Infeasible, match="no value is left for"):
        model.infer(given={"either": "no", "lung": "yes"}, method="exact")
    np.testing.assert_array_equal(flat(model.infer(method="exact")), before)


def test_a_tree_is_freed_with_its_model():
    model = pgmlang.load("asia")
    model.infer(method="exact")
    gc.collect()
    count = len(kept_tree._trees)
    del model
    gc.collect()
    assert len(kept_tree._trees) == count - 1


def test_a_tiny_graph_needs_no_tree_unless_its_scores_are_far_apart(monkeypatch):
    text = "var a, b : 0..2\nvar c : bool\nfactor f = {} * (a == b) + a * c\nfactor g = 7\nrequire b < 2 or c"
    for weight, needs_tree in ((0.5, False), (900, True)):
        model, prepared = pgmlang.compile(text.format(weight)), []
        monkeypatch.setattr(kept_tree, "_prepare", prepared.append)
        for given in ({}, {"a": 1}, {"a": 0, "b": 1}):
            expected = flat(model.infer(given=given, method="enumerate"))
            np.testing.assert_allclose(flat(model.infer(given=given)), expected, atol=1e-12)
        assert bool(prepared) == needs_tree
        with pytest.raises(pgmlang.Infeasible):
            model.infer(given={"b": 2, "c": False})
