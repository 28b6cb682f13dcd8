"""Every formula in the table of derivatives, in reverse and forward mode and twice over, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgmlang.autodiff.build import Builder, const
from pgmlang.autodiff.derivatives import REDUCTION_SLOPES, SLOPES
from pgmlang.autodiff.forward_mode import tangents
from pgmlang.autodiff.reverse_mode import Tape
from pgmlang.base.limits import Budget
from pgmlang.graph import expr as ex

BUILDER = Builder(Budget())
ARITY = {"where": 3, "normal_log_density": 3, **dict.fromkeys(("*", "/", "%", "**", "min", "max"), 2)}
POSITIVE = np.array([[0.5, 2.0, 1.1, 3.0], [1.5, 0.7, 0.9, 2.0], [1.2, 0.4, 2.5, 0.8]])
STEP = 1e-5


def param(values):
    return ex.Param(values.shape, (), "x")


def rows_of(values):
    return [BUILDER.gather(param(values), [const(row)]) for row in range(len(values))]


def check(node, values):
    """Compares the gradient, the tangent and the Hessian-vector product of a weighted sum of the node's entries."""
    random, x = np.random.default_rng(0), values.ravel()
    weights, direction = random.normal(size=(1, *node.shape)), random.normal(size=x.size)
    tape, tangent_tape = Tape([node]), Tape(tangents([node], "x", "direction", BUILDER))

    def total(at):
        return (tape.forward({"x": at})[0] * weights).sum()

    def gradient(at):
        tape.forward({"x": at})
        return tape.backward([weights], {"x"})["x"]

    def difference(function, along):
        return (function(x + STEP * along) - function(x - STEP * along)) / (2 * STEP)

    assert_allclose(gradient(x), [difference(total, axis) for axis in np.eye(x.size)], atol=1e-6)
    (tangent,) = tangent_tape.forward({"x": x, "direction": direction})
    assert (tangent * weights).sum() == pytest.approx(difference(total, direction), abs=1e-6)
    curvature = tangent_tape.backward([weights], {"x"}).get("x", np.zeros(x.size))
    assert_allclose(curvature, difference(gradient, direction), atol=1e-6)


@pytest.mark.parametrize("op", SLOPES)
def test_element_wise_operations(op):
    values = POSITIVE if op in ("**", "log", "sqrt", "normal_log_density") else POSITIVE * [1, -1, 1, -1]
    args = rows_of(values)[: ARITY.get(op, 1)]
    if op == "where":
        args[0] = BUILDER.apply(">", args[0], const([0.0]))
    check(BUILDER.apply(op, *args), values)


@pytest.mark.parametrize("axes", [(-1,), (-2,), (-2, -1)])
@pytest.mark.parametrize("op", ["sum", *REDUCTION_SLOPES])
def test_reductions(op, axes):
    values = POSITIVE / 2 + np.arange(12).reshape(3, 4) / 99  # no ties
    check(BUILDER.reduce(op, param(values), axes), values)


def test_a_product_with_zeros():
    values = np.where(np.tri(4, 4, -1), 0.0, [0.5, -2.0, 1.5, 3.0])  # row k has k zeros
    check(BUILDER.reduce("prod", param(values), [-1]), values)


def test_powers_at_zero():
    values = np.array([[0.5, 2.0], [0.0, 0.0]])
    check(BUILDER.apply("**", *rows_of(values)), values)
    check(BUILDER.apply("**", param(np.zeros(3)), const([0, 1, 2])), np.zeros(3))


@pytest.mark.parametrize("reduced", [False, True])
def test_ties_share_the_derivative(reduced):
    values = np.ones(2)
    node = BUILDER.reduce("max", param(values), [-1]) if reduced else BUILDER.apply("max", *rows_of(values))
    tape = Tape([node])
    tape.forward({"x": values})
    assert tape.backward([np.ones(1)], {"x"})["x"].tolist() == [0.5, 0.5]
    along_first = {"x": values, "direction": np.array([1.0, 0.0])}
    assert Tape(tangents([node], "x", "direction", BUILDER)).forward(along_first)[0].tolist() == [0.5]
