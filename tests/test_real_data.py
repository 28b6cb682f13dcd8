"""The public models, against their published answers and against variable elimination written here."""

import numpy as np
import pytest
from PIL import Image

import pgmlang
from pgmlang.io import files
from pgmlang.io.models import uai_results

NETWORKS = [
    "alarm",
    "andes",
    "asia",
    "barley",
    "cancer",
    "child",
    "hepar2",
    "insurance",
    "link",
    "munin1",
    "pathfinder",
    "pigs",
    "survey",
    "water",
]
NETWORKS += ["xmlbif/aima-alarm", "xmlbif/aima-wet-grass", "xmlbif/dog-problem"]


def eliminated(graph, given, target):
    """P(target | given) over the ancestors alone, by greedy elimination with np.einsum."""
    tables = {
        scope[-1]: (scope, np.exp(t))
        for g in graph.groups
        for scope, t in zip(g.scopes.tolist(), g.dense(), strict=True)
    }
    needed, factors = [target, *given], []
    for variable in needed:
        scope, table = tables[variable]
        needed += [parent for parent in scope if parent not in needed]
        factors.append(([v for v in scope if v not in given], table[tuple(given.get(v, slice(None)) for v in scope)]))

    def family(variable):
        return {v for scope, _ in factors if variable in scope for v in scope}

    def contract(chosen, kept):
        letters = sorted({v for scope, _ in chosen for v in scope})
        operands = [part for scope, table in chosen for part in (table, [letters.index(v) for v in scope])]
        return np.einsum(*operands, [letters.index(v) for v in kept], optimize="greedy")

    left = set(needed) - {target, *given}
    while left:
        variable = min(left, key=lambda v: np.log(graph.variables.sizes[list(family(v))]).sum())
        kept = sorted(family(variable) - {variable})
        joined = contract([f for f in factors if variable in f[0]], kept)
        factors = [f for f in factors if variable not in f[0]] + [(kept, joined)]
        left.remove(variable)
    weights = contract(factors, [target])
    return weights / weights.sum()


@pytest.mark.parametrize("name", NETWORKS)
def test_networks(data, name):
    (path,) = (data / "bif").glob(name + ".*")
    model, random = pgmlang.load(path), np.random.default_rng(1)
    graph, draw = model.ground(), model.sample(seed=1)
    names = list(draw)
    chosen = random.permutation(len(names)).tolist()
    given = {names[v]: str(draw[names[v]][0]) for v in chosen[:3]}
    states = {v: model.domain(names[v]).index(given[names[v]]) for v in chosen[:3]}
    beliefs = model.infer(given=given, memory="4GB")
    assert beliefs.exact
    for target in chosen[3:9]:
        np.testing.assert_allclose(beliefs[names[target]], eliminated(graph, states, target), atol=1e-9)


def test_the_burglary_of_russell_and_norvig(data):
    beliefs = pgmlang.load(data / "bif/xmlbif/aima-alarm.xml").infer(given={"J": True, "M": True})
    assert beliefs["B"][0] == pytest.approx(0.284, abs=5e-4)


def test_every_uai_model_answers_and_exact_answers_are_the_published_ones(data):
    paths = [*data.glob("uai/*/*.uai"), *data.glob("uai/*/*.uai.gz")]
    compared = 0
    for path in paths:
        model, base = pgmlang.load(path), str(path).removesuffix(".gz")
        evidence, mar, pr = (path.with_name(f"{base.rpartition('/')[2]}.{kind}") for kind in ("evid", "MAR", "PR"))
        given = model.read_evidence(evidence)[0] if evidence.exists() else None
        beliefs, sizes = model.infer(given=given, seconds=3), model.ground().variables.sizes
        assert beliefs.exact == (beliefs.method == "exact")
        assert beliefs["x"].sum(axis=1) == pytest.approx(1)
        assert np.isfinite(model.map(given=given, seconds=0.3).score)
        if beliefs.exact and pr.exists():
            assert beliefs.log_z == pytest.approx(uai_results.read_log_z(files.read_text(pr)), rel=1e-5, abs=1e-6), path
        if beliefs.exact and mar.exists():
            ours = beliefs["x"][np.arange(sizes.max()) < sizes[:, None]]
            np.testing.assert_allclose(ours, uai_results.read_marginals(files.read_text(mar), sizes), atol=1e-6)
            compared += 1
    assert (len(paths), compared >= 22) == (40, True)


@pytest.mark.parametrize(
    ("name", "score"),
    [("mar/Grids_11.uai", 387.8948), ("map/Segmentation_13.uai", -49.8587), ("protein/pdb1fxd.uai.gz", -33.8419)],
)
def test_known_optima(data, name, score):
    assert pgmlang.load(data / "uai" / name).map().score == pytest.approx(score, abs=1e-4)


def test_stereo_on_tsukuba(data, cli):
    folder = data / "segmentation/tsukuba"
    left, right = folder / "scene1.row3.col3.ppm", folder / "scene1.row3.col4.ppm"
    assert cli("map", "stereo", "--input", f"left={left}", "--input", f"right={right}", "-o", "depth.png")[0] == 0
    truth, found = (
        np.asarray(Image.open(folder / "truedisp.row3.col3.pgm")) / 16,
        np.asarray(Image.open("depth.png")) / 17,
    )
    assert np.mean(np.abs(found - truth)[truth > 0] > 1) <= 0.05
