"""Runs a tiny job through each source of kernels, and compares it with the CPU, before a GPU is trusted."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pgmlang.backends.cpu import bp_general as cpu_bp
from pgmlang.backends.cpu import exponentials as cpu_exponentials
from pgmlang.backends.cpu import label_energy as cpu_energy
from pgmlang.backends.cpu import vectors as cpu_vectors
from pgmlang.backends.cpu.adjacency import adjacency
from pgmlang.backends.cpu.forest import Forest
from pgmlang.backends.cuda import bp_general, bp_pairs, exponentials, forest, label_energy, sparse, vectors
from pgmlang.backends.cuda.arrays import upload
from pgmlang.backends.cuda.device import INSTALL, Unavailable, device, first_line, unavailable
from pgmlang.ir.arrays import Array
from pgmlang.ir.flat import Flat
from pgmlang.ir.graph import FactorGroup
from pgmlang.ir.sparse import from_dense

_TOLERANCE = 1e-4

Pairs = Iterator[tuple[Any, Any]]  # what the GPU gives, and what it should


def _tree(size: int, random: np.random.Generator) -> tuple[Flat, list[FactorGroup]]:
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
    return flat, [FactorGroup("", scopes, tables)]


def _arrays(random: np.random.Generator) -> Pairs:
    a, b = random.normal(size=(2, 5, 5))
    yield np.exp(upload(a) @ b).sum(axis=0), np.exp(a @ b).sum(axis=0)
    bits = random.integers(2**32, size=5, dtype=np.uint32)
    yield (upload(bits) * 0xC2B2AE35) >> 13, (bits * 0xC2B2AE35) >> 13  # as in dropout's masks, it must wrap around
    yield sparse.multiply(from_dense(a), upload(b)), a @ b


def _belief_propagation(random: np.random.Generator) -> Pairs:
    for size, kind in ((2, bp_pairs.BinaryMessages), (5, bp_pairs.PairwiseMessages)):
        flat, groups = _tree(size, random)
        links = adjacency(flat)
        truth = cpu_bp.GeneralMessages(flat, links, False, "parallel")
        truth.sweep(0, 3, 0.0, 0.0)
        for messages in (kind(flat, links, groups, False), bp_general.GeneralMessages(flat, links, False)):
            messages.sweep(0, 3, 0.0, 0.0)
            yield from zip(messages.marginals(), truth.marginals(), strict=True)


def _forests(random: np.random.Generator) -> Pairs:
    flat, table_starts = _tree(3, random)[0], 9 * np.arange(4)
    trees, plain = Forest(flat), cpu_exponentials.exponentials(flat.tables, table_starts)
    truth = trees.expectations(flat.unary, flat.state_at, plain, 0)
    assert truth is not None
    logs = exponentials.exponentials(upload(flat.tables), table_starts)
    found = forest.expectations(trees, upload(flat.unary), flat.state_at, logs, 0)
    yield from zip(found, (truth[0] + plain.peaks.sum(), *truth[1:]), strict=True)
    yield forest.best(trees, upload(flat.unary), upload(flat.tables))[0], trees.best(flat.unary, flat.tables)[0]


def _energy_networks(random: np.random.Generator) -> Pairs:
    arrays = [random.normal(size=shape) for shape in ((2, 40), (1, 2), (1, 2), (1, 40), (1, 40))]
    moments = np.zeros((2, 40))

    def stepped(place: Callable[[Array], Array], energy: Any, optimiser: Any) -> Array:
        matrix, bias, mix, slopes, position = map(place, arrays)
        settings = (0, 0.0, True, False, 3, 0.5, 0.0, 0.0, 0.1, 0.0)
        energy.run(cpu_energy.Job(matrix, bias, mix, slopes, position, np.empty(1, np.int64), *settings))
        optimiser.adam(position[0], slopes[0], place(moments), 1, 0.1, 0.01)
        return position

    yield stepped(upload, label_energy, vectors), stepped(np.copy, cpu_energy, cpu_vectors)


def fault() -> Unavailable | None:
    checks = {
        "arrays": _arrays,
        "belief propagation": _belief_propagation,
        "forward-backward": _forests,
        "energy networks": _energy_networks,
    }
    for name, check in checks.items():
        try:
            pairs = [(np.asarray(found), truth) for found, truth in check(np.random.default_rng(0))]
        except Exception as failure:
            if isinstance(failure, MemoryError) or "MemoryAllocation" in str(failure):
                return unavailable(f"has no memory left on the {device().name}", "end what else uses the GPU")
            cause = f"cannot run {name} on the {device().name} ({first_line(failure)})"
            return unavailable(cause, f"CuPy needs CUDA's compiler and libraries: {INSTALL}")
        if not all(np.allclose(found, truth, rtol=_TOLERANCE, atol=_TOLERANCE) for found, truth in pairs):
            return unavailable(f"disagrees with the CPU on {name}, on the {device().name}", "please report this")
    return None
