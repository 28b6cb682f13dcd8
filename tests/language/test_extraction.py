"""Features at many indices, where loops are unrolled, parts shared and sums hoisted, against plain Python."""

from itertools import product

import numpy as np

import pgmlang
from pgmlang.kernels.hashing.distinct_rows import Interner

SOURCE = """
input pos[T] : text
input x[T] : real
var head[T] : 0..T - 1
let earlier[t, tag] = sum(pos[s] == tag for s in t)
features arc[h, m] = {
    (pos[h + i], pos[m + j]) for i in {-1, 1} for j in 0..1 if i != j,
    (tag == pos[m], earlier[h, tag] - earlier[m, tag]) for tag in {a, b},
    x[m + k] for k in 0..1,
    pos[s] for s in m..h if s < 2,
}
param w[arc]
factor attach = arc[head[m], m] @ w for m in T
"""


def features(pos, x, h, m):
    padded = [*pos, "<end>", "<start>"]
    for i, j in ((-1, 0), (-1, 1), (1, 0)):
        yield f"(pos[h + i], pos[m + j]) [i={i}, j={j}]={padded[h + i]}|{padded[m + j]}", 1
    for tag in "ab":
        name = f"(tag == pos[m], earlier[h, tag] - earlier[m, tag]) [tag={tag}]={str(tag == pos[m]).lower()}"
        yield name, pos[:h].count(tag) - pos[:m].count(tag)
    for k in (0, 1):
        yield (f"x[m + k] [k={k}]", x[m + k]) if m + k < len(x) else (f"x[m + k] [k={k}]=<outside>", 1)
    for s in range(m, min(h + 1, 2)):
        yield f"pos[s] [s={s}]={pos[s]}", 1


def test_features_of_arcs():
    random = np.random.default_rng(0)
    data = [
        {"pos": random.choice(list("abc"), n).tolist(), "x": random.normal(size=n), "head": [0] * n}
        for n in (40, 3, 40, 1, 5, 2, 46)
    ]
    model = pgmlang.compile(SOURCE).fit(data, iterations=0)
    model = model.with_params({"w": random.normal(size=len(model.axis("arc"))) / 10})
    weight = dict(zip(model.axis("arc"), model.params["w"], strict=True))
    for own, found in zip(data, model.predict(data, marginals=True), strict=True):
        n = len(own["pos"])
        arcs = (features(own["pos"], own["x"], h, m) for m, h in product(range(n), repeat=2))
        odds = np.exp([sum(weight[name] * value for name, value in arc) for arc in arcs]).reshape(n, n)
        assert np.allclose(found["head"], odds / odds.sum(axis=1, keepdims=True))


def test_rows_are_numbered_as_they_come():
    rows, number, known = np.random.default_rng(0).integers(-20, 20, (50_000, 3)) << 40, Interner(3), {}
    found = np.concatenate([number(list(part.T), len(part)) for part in np.split(rows, [0, 5, 30_000])])
    assert found.tolist() == [known.setdefault(tuple(row), len(known)) for row in rows.tolist()]
    assert np.array_equal(number.rows[found], rows)
