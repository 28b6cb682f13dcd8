"""Runs a tiny job through each CUDA source file and compares the result with NumPy's, before a GPU is trusted."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import Flat
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.sparse import from_dense
from pgmlang.kernels.bp.forward_backward import Forest
from pgmlang.kernels.cuda import bp_general, bp_pairs, exponentials, forest, label_energy, sparse, vectors
from pgmlang.kernels.cuda.arrays import upload
from pgmlang.kernels.cuda.device import INSTALL, Unavailable, device, first_line, unavailable
from pgmlang.kernels.energy.descent import Job
from pgmlang.kernels.graphs.adjacency import adjacency

_TOLERANCE = 1e-4

Pairs = Iterator[tuple[Any, Any]]  # what the GPU gives, and what it should


def _tree(size: int, random: np.random.Generator) -> tuple[Flat, FactorGroup]:
    scopes, tables = np.array([[0, 1], [2, 1], [1, 3]], np.int32), random.normal(size=(3, size, size))
    flat = Flat(
        np.full(4, size),
        size * np.arange(5),
        random.normal(size=4 * size),
        2 * np.arange(4),
        scopes.ravel(),
        size**2 * np.arange(3),
        np.ones(3),
        tables.ravel(),
    )
    return flat, FactorGroup("", scopes, tables)


def _arrays(random: np.random.Generator) -> Pairs:
    a, b = random.normal(size=(2, 5, 5))
    yield np.exp(upload(a) @ b).sum(axis=0), np.exp(a @ b).sum(axis=0)
    bits = random.integers(2**32, size=5, dtype=np.uint32)
    yield (upload(bits) * 0xC2B2AE35) >> 13, (bits * 0xC2B2AE35) >> 13  # as in dropout's masks, it must wrap around
    yield sparse.multiply(from_dense(a), upload(b)), a @ b


def _enumerated(flat: Flat, tables: Array) -> tuple[float, Array, Array, Array]:
    """Return log Z, the variables' and factors' marginals and the MAP assignment of a `_tree`, by enumeration."""
    weights = np.einsum("a,b,c,d,ab,cb,bd->abcd", *np.exp(flat.unary.reshape(4, -1)), *np.exp(tables))
    singles, pairs = (
        np.concatenate([np.einsum(f"abcd->{kept}", weights) for kept in parts], axis=None) / weights.sum()
        for parts in ("abcd", ("ab", "cb", "bd"))
    )
    return np.log(weights.sum()), singles, pairs, np.array(np.unravel_index(weights.argmax(), weights.shape))


def _belief_propagation(random: np.random.Generator) -> Pairs:
    for size, kind in ((2, bp_pairs.BinaryMessages), (5, bp_pairs.PairwiseMessages)):
        flat, group = _tree(size, random)
        links, (log_z, marginals, _, _) = adjacency(flat), _enumerated(flat, group.tables)
        for messages in (kind(flat, links, [group], False), bp_general.GeneralMessages(flat, links, False)):
            messages.sweep(0, 3, 0.0, 0.0)
            yield from zip(messages.marginals(), (marginals, log_z), strict=True)


def _forests(random: np.random.Generator) -> Pairs:
    flat, group = _tree(3, random)
    trees, unary, tables = Forest(flat), upload(flat.unary), upload(flat.tables)
    expectations = forest.expectations(
        trees, unary, flat.state_at, exponentials.exponentials(tables, 9 * np.arange(4)), 0
    )
    yield from zip((*expectations, forest.best(trees, unary, tables)[0]), _enumerated(flat, group.tables), strict=True)


def _energy_networks(random: np.random.Generator) -> Pairs:
    arrays = [random.normal(size=shape) for shape in ((2, 40), (1, 2), (1, 2), (1, 40), (1, 40))]
    matrix, bias, mix, slopes, logits = arrays
    given: list[Any] = [*map(upload, arrays), np.empty(1, np.int64), 0, 0.0, True, False, 3, 0.5, 0.0, 0.0, 0.0, 0.0]
    job = Job(*given)  # three mirror steps through softplus
    label_energy.run(job)

    def sigmoid(x: Array) -> Array:
        return 1 / (1 + np.exp(-x))

    for _ in range(job.steps):
        logits = logits + job.rate * (slopes - (mix * sigmoid(sigmoid(logits) @ matrix.T + bias)) @ matrix)
    yield job.position.copy(), sigmoid(logits)
    vectors.adam(job.position[0], job.slopes[0], upload(np.zeros((2, 40))), 1, 0.1, 0.0)
    yield job.position, sigmoid(logits) - 0.1 * np.sign(slopes)


def fault() -> Unavailable | None:
    """Return the error for the first check that fails, or None if all pass."""
    checks = {
        "arrays": _arrays,
        "belief propagation": _belief_propagation,
        "forward-backward": _forests,
        "energy networks": _energy_networks,
    }
    for name, check in checks.items():
        try:
            pairs = [(np.asarray(computed), truth) for computed, truth in check(np.random.default_rng(0))]
        except Exception as failure:
            if isinstance(failure, MemoryError) or "MemoryAllocation" in str(failure):
                return unavailable(f"has no memory left on the {device().name}", "end what else uses the GPU")
            cause = f"cannot run {name} on the {device().name} ({first_line(failure)})"
            return unavailable(cause, f"CuPy needs CUDA's compiler and libraries: {INSTALL}")
        if not all(np.allclose(computed, truth, rtol=_TOLERANCE, atol=_TOLERANCE) for computed, truth in pairs):
            return unavailable(f"disagrees with the CPU on {name}, on the {device().name}", "please report this")
    return None
