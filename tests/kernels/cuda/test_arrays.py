"""Arrays on the device, and sparse products, against NumPy."""

import gc

import numpy as np
import pytest

from pgmlang.graph.sparse import from_dense
from pgmlang.kernels import beside, on_device
from pgmlang.kernels.cuda import arrays, sparse
from pgmlang.kernels.linalg.sparse import Transposed

pytestmark = pytest.mark.usefixtures("launches")

HOST = np.random.default_rng(1).normal(size=(4, 6))
STAY = {
    "mixed operands": lambda x: HOST * x + 2 / (x - HOST[0]) ** 2,
    "broadcast operand": lambda x: x + np.broadcast_to(HOST[0], (4, 6)),
    "float32": lambda x: 0.5 * x.astype(np.float32) + np.arange(6, dtype=np.int8),
    "product": lambda x: HOST.T @ x.swapaxes(0, -1).T,
    "sum": lambda x: x.reshape(2, 2, -1).sum((0, -1), keepdims=True),
    "initial": lambda x: np.max(x, axis=0, initial=0.3),
    "where": lambda x: np.where(HOST > 0, x, 1.0) + np.clip(x, -0.2, HOST + 9),
    "indices": lambda x: x[np.array([3, 0]), None, np.int64(1) :: 2] + x.take(np.array([1, 1]), axis=0)[:, None, :3],
    "mask": lambda x: x[x > 0],
    "joined": lambda x: np.concatenate([np.stack([x, HOST], axis=-1), np.split(x, [1, 3], -1)[1]], axis=None),
    "axes": lambda x: np.squeeze(np.expand_dims(x, (0, -1)), axis=0).transpose([2, -3, 1]),
    "even rows": lambda x: np.repeat(np.add.reduceat(x.ravel(), np.arange(0, 24, 3)), 2),
    "ragged rows": lambda x: np.repeat(np.maximum.reduceat(x.ravel(), [0, 1, 9]), [2, 0, 5]),
    "tiles": lambda x: np.tile(x[1], 3) + (x > 0).view(np.int8)[0, :1],
    "bins": lambda x: np.bincount(np.arange(24) % 5 * 2, x.ravel(), 11),
    "division of whole numbers": lambda x: (9 * x).astype(int) // 4 + (9 * x).astype(int) % -3,
    "zeros": lambda x: np.zeros((4, 1), np.result_type(x, np.float32), like=x),
    "ones": lambda x: np.ones(3, np.float32, like=x),
    "full": lambda x: np.full(6, 2.5, like=x),
}
LEAVE = {
    "a number": lambda x: np.vdot(x, x) + x.sum() + x[1, 2],
    "nothing": lambda x: x[:0].max(initial=-1.0),
    "division of reals": lambda x: np.concatenate([(0 * x + 1) // 0.1, (0 * x + 1) % 0.1]),
    "two results": lambda x: np.divmod(x, 0.3)[1],
    "no form on the device": lambda x: np.cumsum(np.sort(x)) + np.hypot(x, 1).ravel(),
}


@pytest.mark.parametrize("name", [*STAY, *LEAVE])
def test_it_obeys_numpys_rules(name):
    formula, values = (STAY | LEAVE)[name], np.random.default_rng(0).normal(size=(4, 6))
    found, truth = formula(arrays.upload(values)), formula(values)
    assert on_device(found) or name in LEAVE
    assert (found.dtype, found.shape) == (truth.dtype, truth.shape)
    np.testing.assert_allclose(np.asarray(found), truth, rtol=1e-6)


def test_writes_reach_the_array_and_its_views():
    def written(x):
        view, total = x[1:].reshape(-1)[:1].reshape(()), np.zeros(6)
        x[0] -= HOST[0]
        x[np.array([1, 2]), 0] += 3
        x[x < -1] = 0.0
        np.copyto(x[3], HOST[3], where=HOST[3] > 0)
        np.add.at(x[2], [1, 1], 1.0)
        np.cumsum(x[0], out=x[0])
        total += x[2]
        return np.append(np.asarray(x), [*total, np.asarray(view)])

    values = np.random.default_rng(0).normal(size=(4, 6))
    np.testing.assert_allclose(written(arrays.upload(values)), written(values))


def test_only_a_contiguous_array_is_ravelled_to_a_view():
    found, truth = arrays.upload(HOST), HOST.copy()
    for own in (found, truth):
        own[:, 0].ravel().fill(7.0)
        own[1].ravel().fill(8.0)
    np.testing.assert_array_equal(np.asarray(found), truth)


def test_a_constant_is_uploaded_once_and_freed_with_its_original():
    constant, like = np.ones(3), arrays.zeros(1)
    gc.collect()
    before = len(arrays._made)
    assert beside(constant, like) is beside(constant, like) and beside(constant, np.zeros(1)) is constant
    del constant
    assert len(arrays._made) == before


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_products_with_long_and_empty_rows(weighted, dtype):
    random = np.random.default_rng(0)
    matrix = (random.random((17000, 7)) < 0.3) * (random.normal(size=(17000, 7)) if weighted else 1.0)
    matrix[:, 0], matrix[:, 3], matrix[5] = 1, 0, 0  # the first column needs three levels
    right, left = random.normal(size=(7, 3)).astype(dtype), random.normal(size=(17000, 3)).astype(dtype)
    own, tolerance = from_dense(matrix), 3000 * np.finfo(dtype).eps
    products = sparse.multiply(own, arrays.upload(right)), sparse.matmul(Transposed.of(own, 3), arrays.upload(left))
    for found, truth in zip(products, (matrix @ right, matrix.T @ left), strict=True):
        assert found.dtype == dtype
        np.testing.assert_allclose(np.asarray(found), truth, atol=tolerance)
