"""Exact marginals are the same to the last bit, whether NumPy computes them or the compiled kernel."""

import numpy as np
import pytest

import pgmlang
from pgmlang.kernels.junction_tree import calibrate, whole_cliques
from pgmlang.kernels.runtime import jit

MODEL = """
input unary[N, K], pair[N, N, K, K], linked[N, N] : real
var x[N] : 0..K - 1
factor one = unary[i, x[i]] for i in N
factor two = pair[i, j, x[i], x[j]] for i, j in pairs(N) if linked[i, j] > 0
require x[0] != x[1]
"""


@pytest.mark.parametrize(("count", "states", "density"), [(9, 3, 1.0), (12, 2, 0.4), (4, 9, 1.0), (7, 5, 0.1)])
@pytest.mark.parametrize("joint", [None, [("x[0]", "x[3]")]])
def test_numpy_gives_the_kernels_bits(count, states, density, joint, monkeypatch):
    random = np.random.default_rng(count)
    inputs = {
        "unary": random.normal(size=(count, states)),
        "pair": random.normal(size=(count, count, states, states)),
        "linked": 1.0 * (random.random((count, count)) < density),
    }

    def answer(**options):
        beliefs = pgmlang.compile(MODEL).infer(inputs, {"x[2]": 1}, joint=joint, **options)
        return np.concatenate([beliefs["x"], beliefs.log_z, *(beliefs[names] for names in joint or ())], axis=None)

    jit.always_compile()
    compiled, passes, run = answer(), [], whole_cliques.run
    monkeypatch.setattr(jit.Kernel, "interpreted", lambda *_: True)
    monkeypatch.setattr(whole_cliques, "run", lambda *args: passes.append(args[0].mode) or run(*args))
    np.testing.assert_array_equal(answer(), compiled)
    assert passes == [calibrate.PRODUCTS] * 2
    np.testing.assert_allclose(compiled, answer(method="enumerate"), atol=1e-10)
