"""Energies, their relaxation, and the engines that climb it."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize

import pgmlang
from pgmlang.inference.options import GradientOptions
from pgmlang.inference.query import Query
from pgmlang.inference.relaxed import descent, gradient

RANDOM = np.random.default_rng(0)
C, T = RANDOM.normal(size=(2, 4)), RANDOM.normal(size=(3, 3))
CONST = {"C": C, "T": T}
HEAD = "const C = 0\nconst T = 0\n"

MODELS = {
    "binary": (
        "var y[4] : bool\nfactor f = 0.3 * i * y[i] for i in 4\nenergy e = [1, -2] @ softplus(C @ y + 0.5)",
        lambda y: 0.3 * np.arange(4) @ y - np.array([1, -2]) @ np.logaddexp(0, C @ y + 0.5),
    ),
    "spins": (
        "var y[4] : {-1, 1}\nfactor f = i * y[i] * y[j] for i, j in chain(4)\n"
        "energy e = max(C @ y) + tanh(y[0] * y[3])",
        lambda y: sum(i * y[i] * y[i + 1] for i in range(3)) - max(C @ y) - np.tanh(y[0] * y[3]),
    ),
    "many values": (
        "var y[3] : {1, 2, 5}\nfactor f = (y[0] + y[1] > y[2])\nenergy e = sum(exp(onehot(y) @ T)) + sqrt(sum(y))",
        lambda y: (y[0] + y[1] > y[2]) - np.exp(T[np.searchsorted([1, 2, 5], y)]).sum() - np.sqrt(sum(y)),
    ),
    "named values": (
        "var y[2] : {a, b, c}\nenergy e = onehot(y[0]) @ T @ onehot(y[1])\nenergy g = 2 * onehot(y)[1, c] ** 2",
        lambda y: -T["abc".index(y[0]), "abc".index(y[1])] - 2 * (y[1] == "c"),
    ),
}


def relaxation_of(model):
    return gradient.relaxation_of(Query(model.ground()))


@pytest.mark.parametrize("name", MODELS)
def test_every_corner_has_the_discrete_score(name):
    source, truth = MODELS[name]
    model = pgmlang.compile(HEAD + source, CONST)
    domain, graph, relaxation = model.domain("y"), model.ground(), relaxation_of(model)
    scores = []
    for states in map(np.array, itertools.product(range(len(domain)), repeat=len(graph.variables))):
        values = np.array(domain)[states]
        scores.append(truth(values))
        assert model.score({"y": values}) == pytest.approx(scores[-1])
        assert relaxation.value(relaxation.space.corner(states))[0] + graph.constant == pytest.approx(scores[-1])
    assert model.infer(method="enumerate").log_z == pytest.approx(np.logaddexp.reduce(scores))
    assert model.map().exact and model.map().score == pytest.approx(max(scores))


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_by_the_point(name):
    relaxation = relaxation_of(pgmlang.compile(HEAD + MODELS[name][0], CONST))
    point = relaxation.space.softmax(RANDOM.normal(size=relaxation.space.length))
    truth = scipy.optimize.approx_fprime(point, lambda own: relaxation.value(own)[0], 1e-7)
    assert relaxation.gradient(point) == pytest.approx(truth, abs=1e-4)


STYLES = [
    {},
    {"update": "projected"},
    {"update": "projected", "rate": 0.05, "momentum": 0.8},
    {"update": "projected", "rate": 0.05, "momentum": 0.8, "nesterov": True},
    {"rate": 0.5, "momentum": 0.5, "nesterov": True, "start": "local"},
]


@pytest.mark.parametrize("options", STYLES)
def test_the_minimum_of_a_convex_energy(options):
    box = pgmlang.compile("var y[4] : bool\nenergy e = sum((y - [0.3, 0.8, 1.5, -0.4]) ** 2)")
    beliefs = box.infer(method="gradient", steps=2000, **options)
    assert beliefs.converged and not beliefs.exact and beliefs.log_z is None
    assert beliefs["y"][:, 1] == pytest.approx([0.3, 0.8, 1, 0], abs=1e-3)
    simplex = pgmlang.compile(
        "var y : {a, b, c}\nvar z : bool\nenergy e = sum((onehot(y) - [0.9, 0.5, -0.3]) ** 2) + z"
    )
    beliefs = simplex.infer(method="gradient", steps=2000, **options)
    assert [*beliefs["y"], *beliefs["z"]] == pytest.approx([0.7, 0.3, 0, 1, 0], abs=1e-3)


@pytest.mark.parametrize("update", ["mirror", "projected"])
def test_entropy_and_evidence(update):
    model = pgmlang.compile("var y[2] : 0..2\nfactor f = y[0] / 2 - y[0] * y[1] / 4")
    beliefs = model.infer(given={"y[1]": 1}, method="gradient", update=update, entropy=0.5, tol=1e-9, steps=2000)
    weights = np.exp(np.arange(3) / 2)
    assert beliefs["y"] == pytest.approx(np.array([weights / weights.sum(), [0, 1, 0]]), abs=1e-6)


def test_rounding():
    model = pgmlang.compile("var y[3] : bool\nenergy e = sum((y - [0.1, 0.4, 0.9]) ** 2)\ninfer gradient")
    assert model.map()["y"].tolist() == [False, False, True]
    assert model.map(threshold=0.3)["y"].tolist() == [False, True, True]


def test_mean_field_is_a_fixed_point_and_a_lower_bound():
    model = pgmlang.load("ising", {"N": 3, "J": 0.2})
    beliefs = model.infer(method="meanfield", tol=1e-12, iterations=1000)
    means = np.pad(beliefs["s"] @ [-1, 1], 1)
    field = 0.1 + 0.2 * (means[:-2, 1:-1] + means[2:, 1:-1] + means[1:-1, :-2] + means[1:-1, 2:])
    assert beliefs.converged and means[1:-1, 1:-1] == pytest.approx(np.tanh(field))
    assert model.infer().log_z - 0.4 < beliefs.log_z < model.infer().log_z
    apart = pgmlang.load("ising", {"N": 3, "J": 0})
    assert apart.infer(method="meanfield").log_z == pytest.approx(apart.infer().log_z)


@pytest.mark.parametrize("activation", ["softplus", "relu", "hardtanh", "tanh", "sigmoid"])
@pytest.mark.parametrize("options", [*STYLES, {"entropy": 0.3}, {"entropy": 0.3, "update": "projected", "rate": 0.1}])
def test_the_kernel_takes_the_same_steps(activation, options):
    source = (
        f"var y[4] : bool\nfactor f = 0.2 * (i - 1) * y[i] for i in 4\nenergy e = [1, 2] @ {activation}(C @ y - 0.3)"
    )
    relaxation = relaxation_of(pgmlang.compile(HEAD + source, CONST))
    steps, bonus = GradientOptions(steps=12, tol=0.01, **options), descent.Bonus(np.array([0.0, -0.2, 0, -0.2]), 0.2)
    assert relaxation.network
    fused = descent.descend(relaxation, steps, bonus)
    relaxation.network = None
    plain = descent.descend(relaxation, steps, bonus)
    assert fused.point == pytest.approx(plain.point, abs=1e-9)
    assert (fused.steps, fused.converged) == (plain.steps, plain.converged)


@pytest.mark.parametrize(
    ("lines", "method", "words"),
    [
        ("energy e = y[0] == y[1]", None, ["<model>:2", "compares a variable"]),
        ("energy e = [1, 2][y[0]]", None, ["indexes by a variable"]),
        ("energy e = where(y[0], 1, 2)", None, ["chooses by a variable"]),
        ("energy e = 2 * y", None, ["single value"]),
        ("energy e = sum(y)", "bp", ["'e' is an energy", "'gradient'"]),
        ("energy e = sum(y)", "exact", ["'e' is an energy", "'enumerate'"]),
        ("energy e = log(y[0] - 2)", "enumerate", ["not a number"]),
        ("energy e = sqrt(y[0] - 2)", "gradient", ["not a finite number"]),
        ("require y[0] != y[1]", "gradient", ["require y[0] != y[1]", "relaxation", "'exact'"]),
        ("require y[0] != y[1]", "meanfield", ["require y[0] != y[1]", "relaxation"]),
    ],
)
def test_refusals(lines, method, words):
    with pytest.raises(pgmlang.Error) as failure:
        pgmlang.compile("var y[2] : bool\n" + lines).infer(method=method)
    assert all(word in str(failure.value) for word in words), failure.value


REAL = """
var r[2] : real(-1, 3)
var k : {kind}
factor near = -(r[i] - 2.5 * i - 0.25) ** 2 for i in 2
energy pull = (r[1] - 2.75) ** 2 - k
"""


@pytest.mark.parametrize(("kind", "best"), [("bool", True), ("0..2", 2)])
def test_real_variables(kind, best, cli):
    model = pgmlang.compile(REAL.format(kind=kind))
    found = model.map(method="gradient", steps=1000)
    assert found["r"] == pytest.approx([0.25, 2.75], abs=1e-4) and found["k"] == best
    assert found.score == pytest.approx(int(best), abs=1e-6)
    assert model.infer()["r"] == pytest.approx(found["r"], abs=1e-3)
    assert model.score({"r": [1.25, 3], "k": 0}) == pytest.approx(-1 - 2 * 0.25**2)
    for call, words in (
        (lambda: model.map(method="enumerate"), "'r.0.' is real"),
        (lambda: model.map(given={"r[0]": 0.5}), "cannot be evidence"),
        (lambda: model.score({"r": [0, 4], "k": 0}), r"takes real\(-1, 3\)"),
        (lambda: pgmlang.compile(REAL.format(kind=kind) + "require r[0] > 0"), "cannot read the real variable"),
    ):
        with pytest.raises(pgmlang.Error, match=words):
            call()
    Path("m.pgm").write_text(REAL.format(kind=kind))
    assert float(json.loads(cli("map", "m.pgm", "--json")[1])["assignment"]["r[0]"]) == pytest.approx(0.25, abs=1e-3)
    assert json.loads(cli("infer", "m.pgm", "--json")[1])["marginals"]["r[1]"] == {
        "value": pytest.approx(2.75, abs=1e-3)
    }
    assert [cli("map", "m.pgm", "-o", name)[0] for name in ("a.csv", "a.npz", "a.png", "a.MAP")] == [0, 0, 1, 1]
    assert "r = 0.2" in cli("map", "m.pgm")[1]


def test_commands(cli):
    Path("m.pgm").write_text("var y[40] : bool\nenergy e = (sum(y) - 10) ** 2")
    answer = json.loads(cli("infer", "m.pgm", "--json")[1])
    assert (answer["method"], answer["log_z"], answer["converged"]) == ("gradient", None, True)
    assert answer["marginals"]["y[7]"]["true"] == pytest.approx(0.25, abs=1e-4)
    assert "log Z is unknown" in cli("infer", "m.pgm")[1]
    assert json.loads(cli("check", "m.pgm", "--json")[1])["methods"] == [
        "auto",
        "gibbs",
        "icm",
        "anneal",
        "meanfield",
        "gradient",
    ]
    unsized = json.loads(cli("check", "spen", "--json")[1])
    assert unsized["groups"][-1]["kind"] == "energy" and "bp" not in unsized["methods"]
    assert [cli(*line)[0] for line in (("sample", "m.pgm"), ("convert", "m.pgm", "m.uai"))] == [0, 1]


def test_the_kernel_stops_at_the_deadline():
    source = "var y[4] : bool\nenergy e = [1, 2] @ tanh(C @ y - 0.3)"
    relaxation = relaxation_of(pgmlang.compile(HEAD + source, CONST))
    result = descent.descend(relaxation, GradientOptions(steps=10**7, tol=0), deadline=-np.inf)
    assert relaxation.network and not result.converged[0] and 0 < result.steps[0] < 10**7
