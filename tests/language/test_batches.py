"""Batching never changes an answer, and every gradient is the slope of the loss."""

import numpy as np
import pytest

import pgmlang
from tests.language.batches import check_against_single_examples, check_gradients, random_weights

HEAD = """domain Tag = {a, b, c}
input x[T], v[T, 2], g[2], r : real
input word[T] : text
input k[T], link[E, 2], n : int
input mood[T] : Tag
var y[T] : Tag
var z[T], top : bool
param u, w[2], e[2, Tag], m[Tag, Tag], cube[Tag, Tag, Tag], filter[3, 2, Tag], even[2, 2, Tag]
"""
LENGTHS = [3, 0, 1, 2, 3]
BATCHES = [[0], [0, 4], [1, 3, 1], [1, 1]]
UNARY = ["abs", "exp", "tanh", "relu", "hardtanh", "sigmoid", "softplus", "-"]
REDUCTIONS = ["sum", "prod", "min", "max", "logsumexp", "mean"]
OPERATIONS = [
    "factor f = (" + " + ".join(f"{i} * {op}(u * x[t] + r)" for i, op in enumerate(UNARY, 1)) + ") * z[t] for t in T",
    "factor f = tanh(" + " + ".join(f"{op}(u * x[t] - w[0] * z[t])" for op in UNARY) + ") for t in T",
    "factor f = z[t] * (log(1 + (u * x[t]) ** 2) + sqrt(exp(w[0] * r)) + x[t] / (2 + abs(w[1]))) for t in T",
    "factor f = z[t] * (exp(u) ** x[t] + 2 ** w[0] + (3 * w[1] * r) % (1 + u * u) + (u // 0.3) * x[t]) for t in T",
    "factor f = min(u * x[t], w[0] * z[t], r) + max(w[1], x[t] * z[t]) for t in T",
    "factor f = z[t] * where(x[t] > 0, log(x[t] * exp(u)), 0) for t in T",
    "factor f = z[t] * where(x > 0, log(x * exp(u)), 0)[t] for t in T",
    "factor f = z[t] * where(x[t] > 0, log(x[t] * [1, 2]) @ w, u) for t in T",
    "factor f = z[t] * where(x[t] > 0, sum(sqrt(x[t] * [1, 2]) @ e), u) for t in T",
    "factor f = z[t] * where(u * x[t] > 0, sqrt(u * x[t]), w[0]) for t in T",
    "factor f = where(z[t], u * x[t], w[0]) + (u > x[t] and z[t]) + (not z[t] or w[0] > r) for t in T",
    "factor f = z[t] * w[u > x[t]] + z[t] * v[t, u > 0] for t in T",
    "factor f = z[t] * u * where(t > 0, x[t - 1], r) for t in T",
    "factor f = where(t > 0, m[y[t - 1], y[t]], u * z[t]) for t in T",
    "factor f = u * where(x[t] > 0 and t > 0, z[t - 1], r) + top * u * sum(x[:min(r > 0, T)]) for t in T",
    "factor f = u * z[t] * length(text(x[t] // 1)) + w[0] * z[(u > 0) * t] for t in T",
    "prob z[t] | z[t - 1 - (x[t] > 9)] = softmax([[u, r], [1, 2]]) for t in 1..T - 1",
    "factor f = z[t] * where(x[t] > 0, logsumexp(log(x[t] * exp(w))) + x[t] ** u, u) for t in T",
    "factor f = z[t] * (prod(w * k[t]) + k[t] ** exp(u) + u ** k[t] + sqrt(sum((w * k[t]) ** 2))) for t in T",
    "factor f = where(E > 0, m[y[link[0, 0]], y[link[0, 1]]], u) + top * sum(tanh(u * x)[link])",
    "factor f = top * where(T > 2, u * sum(x[:3]), w[0])",
    "factor f = top * where(T > 0, tanh(u * x)[T - 1], w[0])",
    "factor f = z[t] * (any(v[t] * w > 0) + all(v[t] > u) + all_different(k)) * u for t in T",
    *(f"factor f = z[t] * ({op}(u * x) + {op}(v * w, axis=1)[t] + {op}(e, axis=0)[y[t]]) for t in T"
      for op in REDUCTIONS),
    *(f"factor f = z[t] * {op}(w[0] * x[s] + u for s in 0..t) + top * {op}(e[:, y[t]] * v[t]) for t in T"
      for op in REDUCTIONS),
    "factor f = softmax(v @ e)[t, y[t]] + log_softmax(v[t] @ e)[y[t]] + z[t] * softmax(u * x)[t] for t in T",
    "factor f = softmax(m[y[t]])[mood[t]] + log_softmax(e[:, y[t]] * r)[z[t]] for t in T",
    "factor f = z[t] * (concat(v[t], u * x[t]) @ m)[y[t]] + z[t] * concat(u * x, w)[t + 2] for t in T",
    "factor f = z[t] * tanh(concat(v * w, v @ e, axis=1))[t, k[t] + 2] for t in T",
    "factor f = reshape(v * w, 2 * T)[t + 1] * z[t] + reshape(e, 3, 2)[y[t], z[t]] for t in T",
    "factor f = (transpose(e) @ transpose(v))[y[t], t] + transpose(cube)[y[t], mood[t], b] for t in T",
    "factor f = onehot(y[t]) @ m @ onehot(mood[t]) + (onehot(mood) @ m)[t, y[t]] for t in T",
    "factor f = tanh(sum(transpose(onehot(y)) * reshape(m[a], 3, 1))) + top * sum(tanh(onehot(y) @ m))",
    "factor f = conv(v, filter)[t, y[t]] + tanh(conv(v * u, even))[t, y[t]] for t in T",
    "factor f = tanh(sum(conv(onehot(z), even)))",
    "factor f = (transpose(e) @ e)[y[s], y[t]] + e[:, y[s]] @ e[:, y[t]] for s, t in chain(T)",
    "factor f = m[y[t]] @ relu(v[t] @ e) + v[t] @ e[:, y[t]] + cube[y[t], :, mood[t]] @ (g @ e) for t in T",
    "factor f = cube[:, y[t]] @ (g @ e) @ (v[t] @ e) + (g @ e) @ cube[y[t]] @ (v[t] @ e) for t in T",
    "factor f = (softmax(v * w @ transpose(v)) @ v @ e)[t, y[t]] for t in T",
    "let h = tanh(v @ e)\nfactor f = h[t, y[t]] for t in T\nfactor f2 = h[s, y[t]] * h[t, y[s]] for s, t in chain(T)",
    "let h[t] = tanh(v[t] @ e)\nfactor f = h[t][y[t]] for t in T\nfactor f2 = top * sum(h[t] @ h[t] for t in T)",
    "factor f = z @ tanh(u * x) + top * (g @ w) + u * r",
    "factor f = [u, x[t], w[0] * r][y[t]] + [[u, 1], [r, x[t]]][z[t], top] for t in T",
    "const ones[T] = 1\nfactor f = u * (ones @ z) / (T + 1) + top * n * w[0]",
]  # fmt: skip
LOOPS = [
    "factor f = u * z[t] * t for t in 1..T - 2",
    "factor f = u * z[t] * x[t] for t in min(n, T)",
    "factor f = z[t] * v[t, j] * w[j] for (t, j) in cells(T, 2)",
    "factor f = u * z[s] * z[t] * s for (s, t) in cells(T, T)",
    "factor f = m[y[s], y[t]] for s, t in chain(T) if word[s] != word[t]",
    "factor f = cube[y[p], y[s], y[t]] for p, s, t in chain(T, order=2)",
    "factor f = u * z[p[0]] * v[q] for p, q in grid(T, 2, diagonal=true)",
    "factor f = m[y[s], y[t]] for s, t in grid(T, wrap=true)",
    "factor f = m[y[s], y[t]] * x[s] for s, t in pairs(T)",
    "factor f = m[y[s], y[t]] for s, t in skip(word)",
    "factor f = m[y[s], y[t]] for s, t in skip(lower(word), only=capitalized(word))",
    "factor f = m[y[s], y[t]] for s, t in skip(k // 2, nearest=1)",
    "factor f = m[y[s], y[t]] for s, t in skip(x > 0, only=k, nearest=n + 1)",
    "factor f = m[y[s], y[t]] for s, t in skip([1, 2, 1]) if t < T",
    "factor f = m[y[i], y[j]] for i, j in edges(link)",
    "factor f = m[y[i], y[j]] * d for d in 3 for i, j in edges(T - 1 - link)",
    "factor f = m[y[link[i, 0]], y[link[i, 1]]] * x[link[i, 0]] for i in E",
    "factor f = u * z[t] for t in nonzero(k)",
    "factor f = w[j] * z[t] for (t, j) in nonzero(v > 0)",
    "factor f = w[j] * z[t] for t in T for j in nonzero(v[t] > 0)",
    "factor f = m[c, mood[t]] * (y[t] == c) for t in T for c in Tag",
    "factor f = tanh(sum(m[y[s], y[t]] for s, t in chain(T)))",
    "factor f = tanh(sum(u * z[j] for i, j in edges(link) if i == t)) for t in T",
    "factor f = top * sum(u * x[s] * x[t] for s, t in skip(word)) + top * sum(w[0] * x[t] for t in nonzero(k))",
    "factor f = z[t] * sum(sum(u * x[i] * x[j] for j in i) for i in T if k[i] <= t) for t in T",
    "factor f = z[t] * u * sum(x[:t]) + tanh(w[0] * sum(z[t:])) for t in T",
    "factor f = z[t] * (x[t - 1:t + 1] @ w) + z[t] * sum(v[1:, 0] * u) for t in 1..T - 1",
    "factor f = z[t] * u * sum(x[k % T]) + z[k[t] % T] * w[0] for t in T",
    'factor f = u * z[t] * (suffix(word[t], n) == "b") + r * z[t] * length(word[t]) * (text(k[t]) == "1") for t in T',
    "factor f = m[y[s], y[t]] for s, t in chain(T)\nrequire z[t] or k[t] > 0 for t in T",
    "factor f = u * z[t] for t in T\nrequire sum(z) >= sum(k == 0)",
    "prob y[0] = softmax(m[a]) for _ in min(T, 1)\nprob y[t] | y[s] = softmax(m) for s, t in chain(T)",
    "let p = sigmoid(u * r + w[0] * top)\nprob top = softmax(w)\nprob z[t] | top = [1 - p, p] for t in T",
    "prob y[t] | z[t], mood[t] = softmax(e[z[t]] * x[t] + m[mood[t]]) for t in T",
]  # fmt: skip


def example(length, rng):
    k = rng.integers(3, size=length)
    return {
        "x": rng.normal(size=length),
        "v": rng.normal(size=(length, 2)),
        "g": rng.normal(size=2),
        "r": rng.normal(),
        "word": rng.choice(["Ab", "Ab", "Ab", "ab", "c"], length).tolist(),
        "k": k,
        "link": rng.integers(max(length, 1), size=(length and rng.integers(4), 2)),
        "n": int(rng.integers(3)),
        "mood": rng.choice(list("abc"), length).tolist(),
        "y": rng.choice(list("abc"), length).tolist(),
        "z": (rng.random(length) < 0.5) | (k == 0),
        "top": bool(rng.integers(2)),
    }


@pytest.mark.parametrize("lines", OPERATIONS + LOOPS)
def test_losses_marginals_and_gradients(lines):
    rng = np.random.default_rng(0)
    data = [example(length, rng) for length in LENGTHS]
    model = random_weights(pgmlang.compile(HEAD + lines), rng)
    check_against_single_examples(model, data, ["y", "z", "top"], BATCHES)
    for batch in (data, data[:1]):
        check_gradients(model, batch, ["x", "v", "g", "r"], rng)
