"""Parameters, `auto` domains, sizes that the data sets, and convolution."""

import numpy as np
import pytest
from scipy.signal import correlate
from scipy.stats import norm

import pgmlang
from tests.language.batches import check_against_single_examples, check_gradients, random_weights, with_random_weights


@pytest.mark.parametrize("widths", [(3,), (2,), (5,), (1, 1), (3, 3), (2, 3), (4, 1)])
def test_convolution(widths):
    rng, axes, kernel = np.random.default_rng(0), "H, W"[: 3 * len(widths) - 2], ", ".join(map(str, widths))
    source = f"input x[{axes}, C] : real\nvar y[{axes}] : bool\nparam k[{kernel}, C, bool]\n"
    source += f"factor f = conv(x, k)[p, y[p]] for p in cells({axes})"
    shapes = [shape[: len(widths)] for shape in [(3, 2), (1, 4), (3, 2), (4, 1)]]
    data = [{"x": rng.normal(size=(*shape, 2)), "y": rng.random(shape) < 0.5} for shape in shapes]
    model = with_random_weights(pgmlang.compile(source), data, rng)
    for example, marginals in zip(data, model.predict(data, marginals=True), strict=True):
        padded = np.pad(example["x"], [((w - 1) // 2, w // 2) for w in widths] + [(0, 0)])
        odds = correlate(padded, model.params["k"] @ [-1, 1], "valid")[..., 0]
        np.testing.assert_allclose(marginals["y"][..., 1], 1 / (1 + np.exp(-odds)), atol=1e-7)
    check_against_single_examples(model, data, ["y"])
    check_gradients(model, data, ["x"], rng)


@pytest.mark.parametrize(
    ("source", "data"),
    [
        (
            "input x[T] : real\nvar y[T] : 0..T - 1\nparam w\nfactor f = w * x[y[t]] * (y[t] - t) for t in T",
            [{"x": [0.5, -1.0, 2.0], "y": [2, 0, 0]}, {"x": [1.0], "y": [0]}, {"x": [1.0, 3.0], "y": [1, 1]}],
        ),
        (
            "input n : int\ninput x : n..n + 2\nvar y : n..2 * n\nparam w\nfactor f = w * onehot(y)[n + 1] + w * x * y",
            [{"n": 1, "x": 3, "y": 2}, {"n": 3, "x": 3, "y": 6}, {"n": 2, "x": 4, "y": 2}],
        ),
        (
            "input n : int\nvar y[n + 1] : bool\nparam w\nfactor f = w * y[s] * y[t] for s, t in pairs(n + 1)",
            [{"n": 1, "y": [True, False]}, {"n": 0, "y": [True]}, {"n": 2, "y": [True, True, False]}],
        ),
        (
            "input n : int\ninput x[1..n] : real\nvar y[1..n] : bool\nparam w\n"
            "factor f = w * y[i] * x[i] for i in 1..n",
            [{"n": 1, "x": [2.0], "y": [True]}, {"n": 2, "x": [0.5, -1.0], "y": [True, False]}],
        ),
        (
            "input x[H, W] : real\nvar y[W, H] : bool\nparam w\n"
            "factor f = w * (transpose(y)[p] * x[q] + (y[p[1], p[0]] == y[q[1], q[0]])) for p, q in grid(H, W)",
            [{"x": np.arange(h * w).reshape(h, w), "y": np.eye(w, h) > 0} for h, w in [(2, 3), (3, 1), (1, 2), (2, 3)]],
        ),
    ],
)
def test_domains_and_axes_that_differ_between_examples(source, data):
    rng = np.random.default_rng(0)
    model = random_weights(pgmlang.compile(source), rng)
    check_against_single_examples(model, data, ["y"], [[0], [1, 1]])
    check_gradients(model, data, [], rng)


def test_a_size_that_only_the_labels_set():
    model = pgmlang.compile("var y[T] : bool\nparam w = 1\nfactor f = w * y[t] for t in T")
    loss, gradients = model.loss([{"y": [True, False, True]}, {"y": []}, {"y": [None, False]}])
    assert (loss, gradients["w"]) == pytest.approx((4 * np.log(1 + np.e) - 2, 4 * np.e / (1 + np.e) - 2))


def test_observed_children():
    source = """
        input x[T] : real
        input k[T] : 1..2
        var y[T] : bool
        param mean[bool], spread[bool], emit[bool, 2], slope
        prob y[t] = [0.5, 0.5] for t in T
        prob k[t] | y[t] = softmax(emit) for t in T
        prob x[t] | y[t], k[t] = normal(mean[y[t]] + slope * k[t], exp(spread[y[t]])) for t in T
    """
    rng = np.random.default_rng(0)
    model = random_weights(pgmlang.compile(source), rng)
    data = [{"x": rng.normal(size=n), "k": rng.integers(1, 3, n)} for n in (3, 0, 1, 2)]
    (mean, spread, emit, slope), (x, k) = model.params.values(), (np.concatenate([e[n] for e in data]) for n in "xk")
    emit = np.exp(emit) / np.exp(emit).sum(axis=1, keepdims=True)
    joint = 0.5 * emit.T[k - 1] * norm.pdf(x[:, None], mean + slope * k[:, None], np.exp(spread))
    assert model.loss(data)[0] == pytest.approx(-np.log(joint.sum(axis=1)).sum())
    check_gradients(model, data, ["x"], rng)


@pytest.mark.parametrize(
    ("values", "literal"),
    [(["b", "a", "c"], "b"), (["B-PER", "O"], '"B-PER"'), ([10, -1, 2], "10"), ([True, False], "true")],
)
@pytest.mark.parametrize("inline", [False, True])
def test_auto_domains(values, literal, inline):
    head = "input x[T] : auto\nvar y[T] : auto" if inline else "domain D = auto\ninput x[T] : D\nvar y[T] : D"
    source = f"{head}\nparam w = 1\nfactor f = w * (y[t] == {literal}) + 2 * (x[t] == y[t]) for t in T"
    data = [{"x": values, "y": values[::-1]}, {"x": values[:1], "y": values[:1]}]
    model = pgmlang.compile(source).fit(data, iterations=0)
    assert list(model.domain("y")) == sorted(values)
    assert model.score({"y": values[:1]}, {"x": values[:1]}) == pytest.approx(3)
    check_against_single_examples(model, data, ["y"])


def test_auto_domains_of_different_types():
    source = """
        input word[T] : auto
        var count[T] : auto
        var on[T] : auto
        param w = 1
        factor f = w * count[t] * capitalized(word[t]) for t in T
        require on[t] for t in T
    """
    labels, inputs = {"count": [5, 2], "on": [True, True]}, {"word": ["A", "b"]}
    assert pgmlang.compile(source).fit([labels | inputs], iterations=0).score(labels, inputs) == pytest.approx(5)


def test_first_values():
    source = """
        var y : bool
        param zero[2], scalar
        param table = [[1, 2], [3, 4]]
        param filled[3] = 1 / 2
        param a[100, 50], b[100, 50] = randn(0.1)
        param kernel[3, 3, 10, 20], matrix[100, 50] = glorot()
    """
    own = pgmlang.compile(source).params
    assert [own[name].tolist() for name in list(own)[:4]] == [[0, 0], 0, [[1, 2], [3, 4]], [0.5] * 3]
    assert (own["a"].std(), np.corrcoef(own["a"].ravel(), own["b"].ravel())[0, 1]) == pytest.approx((0.1, 0), abs=0.03)
    for name, fans in (("kernel", 9 * 30), ("matrix", 150)):
        assert np.abs(own[name]).max() == pytest.approx(np.sqrt(6 / fans), rel=0.01)
