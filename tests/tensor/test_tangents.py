"""Derivatives are written twice: on arrays for the tape, and as expressions for `tangents`."""

import numpy as np
import pytest

from pgmlang.ir import expr as ex
from pgmlang.tensor.derivatives import SLOPES
from pgmlang.tensor.tangents import tangents
from pgmlang.tensor.tape import Tape

BINARY = ("*", "/", "%", "**", "min", "max")
# The density is only ever the score of a `prob`, and never part of an energy.
OPERATIONS = sorted(SLOPES.keys() - {"normal_log_density"})


@pytest.mark.parametrize("op", OPERATIONS)
def test_the_two_agree(op):
    names = "abc"[: 3 if op == "where" else 2 if op in BINARY else 1]
    values = {"a": [0.5, 2.0, 1.0, 3.0, -0.5, 0.0], "b": [1.5, 0.7, 1.0, 2.0, 2.0, 1.0], "c": [1.0] * 6}
    count = 4 if op in ("**", "log", "sqrt") else 6  # the first four are positive
    params = {name: np.array(values[name][:count]) for name in names} | {"along": np.ones(count)}
    node = ex.Apply((count,), tuple(ex.Param((count,), (), name) for name in names), op)
    tape = Tape([node])
    tape.forward(params)
    for name, gradient in tape.backward([np.ones((1, count))], set(names)).items():
        assert Tape(tangents([node], name, "along")).forward(params)[0][0] == pytest.approx(gradient)
