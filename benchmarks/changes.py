"""Small changes to a model against the model without them: on a Potts grid, and on every bundled model.

python benchmarks/changes.py [grid] [engines] [wide] [bundled | MODEL ...]
"""

import logging
import re
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import table
from workloads import WORKLOADS

import pgmlang

MODELS = Path(__file__).parents[1] / "models"

GRID = """
input unary[H, W, K] : real
var y[H, W] : 0..K - 1
factor alone = unary[p, y[p]] for p in cells(H, W)
factor pair = 0.7 * (y[p] == y[q]) for p, q in grid(H, W)
"""
CHANGED_GRIDS = {
    "an unrelated bool": GRID + "var night : bool\nfactor dark = 0.3 * night",
    "one forbidden pair": GRID + "require y[0, 0] != y[5, 5]",
    "one factor of three": GRID + "factor three = y[0, 0] + y[3, 3] == y[5, 5]",
    "weight 80": GRID.replace("0.7", "80"),
    "3 values joined to the top row": GRID + "var z : 0..2\nfactor top = 0.3 * (y[0, j] == z) for j in W",
    "a count over the top row": GRID + "factor top = -0.5 * abs(sum(y[0, j] == 0 for j in W) - 20)",
}


def least_cpu_seconds(functions, rounds=7):
    """The least processor time of each function, over all its threads. They take turns."""
    times = np.empty((rounds, len(functions)))
    for turn, at in np.ndindex(times.shape):
        start = time.process_time()
        functions[at]()
        times[turn, at] = time.process_time() - start
    return times.min(axis=0)


def grid():
    row = table(
        "A Potts grid with one change: CPU time of 50 sweeps, from inputs to answer, against the plain grid",
        "grid",
        "job",
        "plain, ms",
        *CHANGED_GRIDS,
    )
    models = [pgmlang.compile(text) for text in (GRID, *CHANGED_GRIDS.values())]
    for shape in ((72, 60, 12), (300, 300, 2)):
        inputs = {"unary": np.random.default_rng(0).normal(size=shape)}
        for job in ("infer", "map"):
            runs = [partial(getattr(model, job), inputs, method="bp", iterations=50, tol=0) for model in models]
            plain, *changed = least_cpu_seconds(runs)
            row("x".join(map(str, shape)), job, 1e3 * plain, *(f"{seconds / plain:.2f}x" for seconds in changed))


def engines():
    """A cell is empty where the engine refuses the change."""
    title = "A Potts grid of 120x100x6 with one change, on the other engines: CPU time against the plain grid"
    row = table(title, "job", "method", "plain, ms", *CHANGED_GRIDS)
    inputs = {"unary": np.random.default_rng(0).normal(size=(120, 100, 6))}
    for job, methods in (("infer", ("auto", "gibbs", "meanfield")), ("map", ("auto", "trws", "icm", "anneal"))):
        for method in methods:
            options, seconds = {} if method in ("auto", "icm") else {"iterations": 30}, []
            for text in (GRID, *CHANGED_GRIDS.values()):
                run = partial(getattr(pgmlang.compile(text), job), inputs, method=method, **options)
                try:
                    seconds.append(least_cpu_seconds([run], rounds=3)[0])
                except pgmlang.Error:
                    seconds.append(0.0)
            row(job, method, 1e3 * seconds[0], *(f"{own / seconds[0]:.2f}x" if own else "" for own in seconds[1:]))


CHAIN = """
input x[T, 20] : real
var y[T] : 0..8
param w[20, 9], step[9, 9]
factor own = (x[t] @ w)[y[t]] for t in T
factor pair = step[y[s], y[t]] for s, t in chain(T)
"""
# Each with how many times the arithmetic of inference grows, which is the entries of a step's table or clique.
CHANGED_CHAINS = {
    "a constraint that depends on the place": ("require y[s] + 8 != y[t] or s < 3 for s, t in chain(T)", "1"),
    "a penalty of 1,000": ("factor big = -1000 * (y[s] == 0 and y[t] == 0 and t > 3) for s, t in chain(T)", "1"),
    "one skip": ("factor skip = 0.3 * (y[1] == y[3])", "1.3"),
    "at least one": ("require any(y[t] > 1 for t in T)", "2"),
    "at most three": ("require sum(y[t] == 1 for t in T) <= 3", "5"),
    "a score on the whole count": ("factor count = -0.5 * abs(sum(y[t] == 1 for t in T) - 2)", "11"),
    "two counts": ("require any(y[t] > 1 for t in T)\nrequire sum(y[t] == 1 for t in T) <= 3", "10"),
    "a ring": ("factor ring = 0.3 * (y[0] == y[T - 1])", "9"),
    "a hidden bool joined to every step": ("var z : bool\nparam g[9]\nfactor joined = z * g[y[t]] for t in T", "2"),
}
WIDE_ON_GRIDS = {
    "a count over each row": "factor rows = -0.1 * abs(sum(y[i, j] == 0 for j in W) - 20) for i in H",
    "a count over all cells": "factor all = -0.01 * abs(sum(y[p] == 0 for p in cells(H, W)) - 3000)",
    "3 values joined to every cell": "var z : 0..2\nfactor joined = 0.01 * (y[p] == z) for p in cells(H, W)",
    "a forbidden pair on every edge": "require y[p] + 5 != y[q] for p, q in grid(H, W)",
}


def wide():
    """Changes that touch every variable, or a whole chain."""
    random = np.random.default_rng(0)
    title = "1,200 chains of 10 to 30 steps and nine states, with one change: CPU time against the plain chains"
    row = table(title, "change", "arithmetic of inference", "fit", "predict", "predict one at a time")
    inputs = [{"x": random.normal(size=(steps, 20))} for steps in random.integers(10, 30, 1200)]
    labels = (np.append(random.integers(9, size=3), random.integers(2, 9, len(one["x"]) - 3)) for one in inputs)
    data = [one | {"y": y} for one, y in zip(inputs, labels, strict=True)]

    def jobs(text):
        fitted = (fit := partial(pgmlang.compile(text).fit, data, iterations=10))()
        return fit, partial(fitted.predict, inputs), lambda: [fitted.predict([one]) for one in inputs[:200]]

    plain = jobs(CHAIN)
    for name, (line, arithmetic) in CHANGED_CHAINS.items():
        pairs = (least_cpu_seconds(pair, rounds=3) for pair in zip(plain, jobs(CHAIN + line), strict=True))
        row(name, f"{arithmetic}x", *(f"{changed / base:.2f}x" for base, changed in pairs))

    row = table("A Potts grid of 120x100x6: CPU time of 50 sweeps against the plain grid", "change", "infer")
    inputs = {"unary": random.normal(size=(120, 100, 6))}
    models = [pgmlang.compile(GRID + line) for line in ("", *WIDE_ON_GRIDS.values())]
    base, *changed = least_cpu_seconds([partial(m.infer, inputs, method="bp", iterations=50, tol=0) for m in models], 3)
    for name, seconds in zip(WIDE_ON_GRIDS, changed, strict=True):
        row(name, f"{seconds / base:.2f}x")


# `{0}`, `{1}` and `{2}` are statements about three variables of the model, `{all}` is a count of several such, and
# `extra` has the label 1 in training.
ADDITIONS = {
    "an unrelated variable": "var extra : 0..1\nfactor added = 0.3 * extra",
    "a `require`": "require not ({0} and {1})",
    "a factor of three": "factor added = 0.5 * ({0} and {1} and {2})",
    "a weight of 80": "factor added = -80 * ({0} and {1})",
    "a variable of 5 states": "var extra : 0..4\nfactor added = 0.3 * (extra == 1) * {0}",
    "a count": "factor added = -0.5 * abs({all} - 2)",
}


def respelled(source):
    """The model with each score doubled, negated twice and halved, and each condition negated twice."""

    def rewrite(match):
        head, rest = match.groups()
        loops = (m.start() for m in re.finditer(" for ", rest))
        end = next((at for at in loops if rest.count("(", 0, at) == rest.count(")", 0, at)), len(rest))
        form = "not (not ({}))" if head == "require " else "-(0 - 2 * ({})) / 2"
        return head + form.format(rest[:end].split("#")[0]) + rest[end:]

    return re.sub(r"^(require |(?:factor|energy) [^=]*= )(.*)", rewrite, source, flags=re.MULTILINE)


def bundled(names):
    headings = ("model", "job", "plain, ms", *ADDITIONS, "other spellings")
    row = table("Each bundled model with one change: CPU time against the plain model", *headings)
    for name in names:
        source, work = (MODELS / f"{name}.pgm").read_text("utf-8"), WORKLOADS[name](np.random.default_rng(0))
        added = [line.format(*work.statements[:3], all=" + ".join(work.statements)) for line in ADDITIONS.values()]
        runs = {}
        for number, text in enumerate([source, *(f"{source}\n{line}" for line in added), respelled(source)]):
            try:
                run = work.prepare(pgmlang.compile(text, work.constants), {"extra": 1} if "var extra" in text else {})
                run()
                runs[number] = run
            except pgmlang.Error as refusal:
                print(f"{name}, {headings[2 + number]}: {refusal.cause}", file=sys.stderr)
        seconds = dict(zip(runs, least_cpu_seconds(list(runs.values()), rounds=3), strict=True))
        ratios = (f"{seconds[at] / seconds[0]:.2f}x" if at in runs else "refused" for at in range(1, len(added) + 2))
        row(f"`{name}`", work.job, 1e3 * seconds[0], *ratios)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # a fixed number of sweeps need not converge
    parts = sys.argv[1:] or ["grid", "engines", "wide", "bundled"]
    if "grid" in parts:
        grid()
    if "engines" in parts:
        engines()
    if "wide" in parts:
        wide()
    if names := [path.stem for path in sorted(MODELS.glob("*.pgm")) if {"bundled", path.stem} & set(parts)]:
        bundled(names)
