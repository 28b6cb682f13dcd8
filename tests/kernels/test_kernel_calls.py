"""Compiled kernels against the same functions in plain Python. If a new numba breaks these, mend `kernels/runtime`."""

import math
import pickle
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from pgmlang.kernels.runtime.jit import helper, kernel


class Inner(NamedTuple):
    values: np.ndarray
    scale: float


class Outer(NamedTuple):
    inner: Inner
    offsets: tuple
    negate: bool
    nothing: None = None


@helper
def _scaled(inner, at):
    values, scale = inner
    return values[at] * scale


@kernel
def _mixed(outer, out):
    for at in range(-len(out), 0):
        out[at] = _scaled(outer.inner, at) + outer.offsets[1]
    return -out[0] if outer.negate else out[0], len(out), out[1] > 0


@kernel
def _corner(matrix, power):
    return np.exp(matrix[1, 0]) ** power


@kernel
def _exponent(x):
    return math.frexp(x)[1]


@kernel
def _every(step):
    return len(range(0, 10, step))


def test_nested_tuples_and_results():
    for values in (np.arange(4.0), np.arange(8, dtype=np.uint8)[::2]):
        for scale, negate in ((0.5, True), (np.float64(3), np.False_)):
            outer, outs = Outer(Inner(values, scale), (1, 2), negate), np.zeros((2, 4), np.float32)
            result = _mixed(outer, outs[0])
            assert result == _mixed._function(outer, outs[1]) and list(map(type, result)) == [float, int, bool]
            assert outs[0].tolist() == outs[1].tolist()
    assert len(_mixed._linked) == 2, "NumPy's numbers and Python's share their code"


def test_each_layout_and_dtype_gets_its_own_code():
    matrix = np.arange(12).reshape(3, 4)
    frozen = matrix + 1
    frozen.flags.writeable = False
    same = [matrix, matrix.astype(np.longlong), pickle.loads(pickle.dumps(matrix))]
    for other in (*same, matrix.T, matrix[::-1, 1::2], matrix / 2, frozen):
        assert _corner(other, 2) == pytest.approx(np.exp(other[1, 0]) ** 2)
    assert len(_corner._linked) == 5


def test_what_a_kernel_cannot_take_is_refused():
    matrix = np.ones((2, 2))
    _corner(matrix, 2)
    for other in (matrix.astype(matrix.dtype.newbyteorder()), matrix.astype(object), matrix.tolist()):
        with pytest.raises(TypeError, match="a kernel takes"):
            _corner(other, 2)
    with pytest.raises(OverflowError):
        _corner(matrix, 2**70)


def test_an_error_within_a_kernel_is_raised():
    assert _every(3) == 4
    with pytest.raises(RuntimeError, match="_every"):
        _every(0)


def test_calls_keep_no_references():
    matrix = np.ones((2, 2))
    _corner(matrix, 2)
    before = sys.getrefcount(matrix)
    result = _corner(matrix, 2)
    assert (sys.getrefcount(matrix), sys.getrefcount(result)) == (before, 2)


def test_a_kernel_may_call_a_c_function_of_numba():
    assert _exponent(40.0) == 6


def test_the_linker_of_other_platforms_in_a_fresh_process():
    code = """if True:
        import sys, pgmlang
        from pgmlang.kernels.runtime import jit, linker
        jit.always_compile()
        linker.processor()
        linker._IS_ELF = False
        beliefs = pgmlang.load("sprinkler").infer(given={"wet": True}, method="exact")
        print(beliefs["rain"][1], "llvmlite" in sys.modules)"""
    probability, used_llvm = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (float(probability), used_llvm) == (pytest.approx(0.4581 / 0.6471), "True")
