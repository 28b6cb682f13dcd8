"""Energies that the kernel takes as networks, against the general evaluator of the same formula."""

import numpy as np
import pytest

import pgmlang
from pgmlang.inference.relaxed import relaxation
from pgmlang.learning.objectives import relaxed

HEAD = """
input x[2] : real
var y[5] : {domain}
param W[2, 5], C[3, 5], G[2, 3], E[2, 5], S[3, 3], J[3, 7], X[2, 3], c[3], mix[3], d[2], u[5], k = randn(0.5)
let h = softplus(C @ y + c)
factor local = (x @ W)[i] * y[i] for i in 5
"""
NETWORKS = [
    "sum(mix * h)",
    "2 - h @ mix / 3 + k",
    "mean(relu(y @ transpose(C) - 0.1 - x @ X) * (x @ X))",
    "sum(mix[j] * softplus(C[j] @ y + c[j]) for j in 3)",
    "mix @ hardtanh(sum(C * y, axis=1))",
    "d @ softplus(G @ h + d)",
    "d @ sigmoid(G @ (tanh(S @ h) + h) + E @ y)",
    "d @ abs(G @ relu(S @ hardtanh(S @ sigmoid(C @ y)) + 0.2))",
    "mix @ h\nenergy tiny = d @ tanh(E @ y)\nenergy linear = (x @ W) @ y",
    "k * (sum(y) + 6) * (log(sum(y) + 6) - 1)",
    "0.1 * (sum(y) - 2) ** 2 + sum(u * y * (1 - y))",
    "mix @ tanh(J @ concat(x, y)) + y[0] * y[3] * h[1]",
    "y @ transpose(E) @ (E @ y) * 0.2",
    "u @ y",
    "mix @ h\nfactor three = 0.5 * (y[0] == 1 and y[4] == 1 and y[2] == 1)\nfactor own = 0.4 * (y[1] != 1)",
    "mix @ h\nfactor pair = C[i, j] * y[i] * y[j] for i in 3 for j in 5 if i != j\nfactor few = k * y[1]",
    "mix @ h\nfactor count = -0.3 * abs(sum(y) - 2)\nfactor learned = k * (y[3] == y[1] or y[0] == y[2])",
    "mix @ h\nfactor next = 0.2 * t * (y[s] != y[t]) for s, t in chain(5)\nfactor none = 0 * (y[0] == y[2])",
]
OF_STATES = [
    *((energy, "{-1, 0, 2}") for energy in NETWORKS[:2] + NETWORKS[8:12] + NETWORKS[14:16]),
    ("mix @ h\nvar z : 0..3\nfactor joined = k * (z == 1) * y[0] + 0.2 * z", "bool"),
    ("mix @ tanh(C @ y + onehot(z))", "bool\nvar z : {p, q, r}"),
    ("mix @ tanh(S @ sum(onehot(y), axis=0))", "0..2"),
    ("sum(transpose(C) * onehot(y)) ** 2 + d @ tanh(G @ onehot(y[1]) + G @ onehot(y[3]))", "0..2"),
    ("d @ tanh(onehot(y[1]) + E @ y)", "bool"),
]
INFERENCE = [
    "gradient(steps=4, rate=0.3, entropy=0.5, tol=0)",
    "gradient(steps=6, update=projected, rate=0.1, momentum=0.5, nesterov=true, start=local)",
]


def compiled(energy, domain="bool", inference=INFERENCE[0]):
    return pgmlang.compile(f"{HEAD.format(domain=domain)}energy e = {energy}\ninfer {inference}")


def examples(model, count):
    random = np.random.default_rng(0)
    return [{"x": random.normal(size=2), "y": random.choice(model.domain("y"), 5)} for _ in range(count)]


def chances(model, data):
    return np.array([example["y"] for example in model.predict(data, marginals=True)])


@pytest.mark.parametrize(("domain", "inference"), list(zip(["bool", "{-1, 1}"], INFERENCE, strict=True)))
@pytest.mark.parametrize("energy", NETWORKS)
def test_a_network_has_the_formulas_steps_loss_and_gradient(energy, domain, inference, monkeypatch):
    check_against_the_formula(energy, domain, inference, monkeypatch)


@pytest.mark.parametrize(
    "inference", [*INFERENCE, "gradient(steps=300, momentum=0.3, rate=0.05, entropy=1.5, tol=1e-4)"]
)
@pytest.mark.parametrize(("energy", "domain"), OF_STATES)
def test_so_has_a_network_of_variables_with_more_states(energy, domain, inference, monkeypatch):
    check_against_the_formula(energy, domain, inference, monkeypatch, loss="squared")  # a log would magnify rounding


def test_some_of_many_labels_need_no_matrix_to_pick_them(monkeypatch):
    text = "var y[2000] : bool\nvar z : 0..2\nparam C[2, 2000] = randn(1)\nenergy e = sum(tanh(C @ y)) + z * y[7]"
    recognise, networks = relaxation.network_of, []
    monkeypatch.setattr(relaxation, "network_of", lambda *args: networks.append(recognise(*args)) or networks[-1])
    model = pgmlang.compile(text)
    model.with_params(model.params).infer(method="gradient", steps=2)
    assert networks and all(networks)


def check_against_the_formula(energy, domain, inference, monkeypatch, **options):
    model, recognise, networks = compiled(energy, domain, inference), relaxation.network_of, []
    data = examples(model, 3)
    monkeypatch.setattr(relaxation, "network_of", lambda *args: networks.append(recognise(*args)) or networks[-1])
    fused, losses = (
        chances(model, data),
        {method: model.loss(data, method=method, **options) for method in ("ssvm", "unrolled")},
    )
    assert networks and all(networks)
    monkeypatch.setattr(relaxation, "network_of", lambda *args: None)
    model = compiled(f"{energy} # not fused", domain, inference)
    assert fused == pytest.approx(chances(model, data), abs=1e-9)
    for method, (loss, gradients) in losses.items():
        plain_loss, plain_gradients = model.loss(data, method=method, **options)
        assert loss == pytest.approx(plain_loss) and loss > 0
        for name, gradient in plain_gradients.items():
            assert gradients[name] == pytest.approx(gradient, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize(
    "inference", [*INFERENCE, "gradient(steps=9, momentum=0.5, nesterov=true, entropy=2, tol=0.01)"]
)
@pytest.mark.parametrize(("energy", "domain"), [(energy, "bool") for energy in NETWORKS] + OF_STATES[-7:])
def test_single_precision_agrees_with_double(energy, domain, inference, monkeypatch):
    model = compiled(energy, domain, inference)
    double = chances(model, data := examples(model, 19))
    monkeypatch.setattr(relaxed, "in_single", lambda *args: True)
    single = chances(model, data)
    assert single == pytest.approx(double, abs=2e-5) and (single != double).any()


@pytest.mark.parametrize(
    "energy",
    [
        "sum(tanh((x @ W) * y))",
        "max(C @ y)",
        "sum(tanh(C * y))",
        "k / (1 + sum(y))",
        "mix @ h\nfactor by_example = x[0] * y[0] * y[1]",
    ],
)
def test_other_energies_are_left_to_the_general_evaluator(energy, monkeypatch):
    model, recognise, networks = compiled(energy), relaxation.network_of, []
    monkeypatch.setattr(relaxation, "network_of", lambda *args: networks.append(recognise(*args)) or networks[-1])
    assert np.isfinite(chances(model, examples(model, 3))).all() and networks == [None]


def test_a_slope_that_is_not_finite_is_an_error():
    model = pgmlang.compile("var y[2] : bool\nenergy e = sum(y * log(y)) + 9 * y[0]")
    with pytest.raises(pgmlang.Error, match="not a finite number"):
        model.infer(method="gradient", update="projected", rate=1)
