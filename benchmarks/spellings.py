"""Times the fit of other spellings of one model, and of small additions to it, against the plain model.

python benchmarks/spellings.py [chain | labels | spen ...]
"""

import logging
import sys
import time

import numpy as np
from common import table

import pgmlang

CHAIN = """
domain K = 0..8
input x[T, 50] : real
var y[T] : K
param w[50, K], v[K, 50], b[K], step[K, K]
factor emission = {} for t in T
factor transition = {} for s, t in chain(T)
train likelihood(l2=1, iterations=15, tol=0)
"""
EMISSION, TRANSITION = "(x[t] @ w)[y[t]]", "step[y[s], y[t]]"
EMISSIONS = [
    "x[t] @ w @ onehot(y[t])",
    "onehot(y[t]) @ v @ x[t]",
    "x[t] @ (w @ onehot(y[t]))",
    "sum(onehot(y[t]) * (x[t] @ w))",
    "sum((x[t] @ w)[k] * (y[t] == k) for k in K)",
    "sum(x[t] * w[:, y[t]])",
    "sum(x[t, d] * w[d, y[t]] for d in 50)",
    "(transpose(w) @ x[t])[y[t]]",
    "(x[t] @ w)[y[t]] + b[y[t]]",
]
TRANSITIONS = [
    "onehot(y[s]) @ step @ onehot(y[t])",
    "sum(step[j, k] * (y[s] == j) * (y[t] == k) for j in K for k in K)",
    "transpose(step)[y[t]][y[s]]",
]

LABELS = """
input x[100] : real
var y[100] : bool
param W[100, 100], C[16, 100], E[2, 100], G[16, 16] = randn(0.1)
param b[100], c[16], g[16], k
param mix[16], d[2] = randn(0.1)
let h = softplus(C @ y + c)
"""
LOCAL = "factor local = (x @ W + b)[i] * y[i] for i in 100"
LOCALS = [
    "factor local = where(y[i], (x @ W + b)[i], 0) for i in 100",
    "factor local = y[i] * (x @ W[:, i] + b[i]) for i in 100",
    "factor local = -(y[i] * (x @ W + b)[i]) / 2 for i in 100",
    "factor local = y @ (x @ W + b)",
    "factor local = (x @ W)[i] * y[i] for i in 100\nfactor bias = b[i] * y[i] for i in 100",
]
ENERGY = "energy e = mix @ h"
ENERGIES = [
    "energy e = sum(mix * h)",
    "energy e = -0.5 * (h @ mix)",
    "energy e = mix @ softplus(c + y @ transpose(C))",
    "energy e = sum(mix[j] * softplus(C[j] @ y + c[j]) for j in 16)",
    "energy e = mix @ softplus(G @ h + g)",
    f"{ENERGY}\nenergy tiny = d @ tanh(E @ y)",
    f"{ENERGY}\nenergy tiny = k * sum(y)",
    f"{ENERGY}\nenergy tiny = 0.01 * (sum(y) - 3) ** 2",
    f"{ENERGY}\nenergy tiny = 0.01 * sum(y * (1 - y))",
]


def seconds(source, data):
    """The processor time that compiling and fitting take."""
    start = time.process_time()
    pgmlang.compile(source).fit(data)
    return time.process_time() - start


def compare(title, data, base, variants):
    """Prints a row for each variant, which is a name and a source. It takes turns with the base."""
    row = table(title, "written as", "seconds", "times the plain model's")
    for name, source in variants:
        times = np.array([[seconds(base, data), seconds(source, data)] for _ in range(3)]).min(axis=0)
        row(f"`{name.replace(chr(10), '`, `')}`", times[1], times[1] / times[0])


def chain():
    random = np.random.default_rng(0)
    data = [{"x": random.normal(size=(n, 50)), "y": random.integers(9, size=n)} for n in random.integers(5, 25, 600)]
    variants = [(line, CHAIN.format(line, TRANSITION)) for line in EMISSIONS]
    variants += [(line, CHAIN.format(EMISSION, line)) for line in TRANSITIONS]
    compare(f"A chain CRF with `{EMISSION}` and `{TRANSITION}`", data, CHAIN.format(EMISSION, TRANSITION), variants)


def label_sets():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(1000, 100))
    return [{"x": x, "y": y} for x, y in zip(inputs, inputs @ random.normal(size=(100, 100)) > 12, strict=True)]


def labels():
    source = LABELS + "{}\ntrain likelihood(batch=64, epochs=10)"
    variants = [(line, source.format(line)) for line in LOCALS]
    compare(f"Independent labels with `{LOCAL}`", label_sets(), source.format(LOCAL), variants)


def spen():
    source = LABELS + LOCAL + "\n{}\ntrain ssvm(batch=64, epochs=3)\ninfer gradient(steps=30, rate=0.1, tol=0)"
    variants = [(line, source.format(line)) for line in ENERGIES]
    title = f"A SPEN with `{ENERGY}`, where `h` is `softplus(C @ y + c)`"
    compare(title, label_sets(), source.format(ENERGY), variants)


if __name__ == "__main__":
    logging.getLogger("pgmlang").setLevel(logging.ERROR)
    for part in sys.argv[1:] or ["chain", "labels", "spen"]:
        {"chain": chain, "labels": labels, "spen": spen}[part]()
