"""Evaluates energy terms, and the total score, at complete assignments."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pgmlang.autodiff.evaluate import Evaluator
from pgmlang.graph.arrays import Array
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.problem import Energy
from pgmlang.graph.variables import between


def energy_of(energies: Sequence[Energy], states: Array) -> Array:
    """Return the sum of the energies as [assignments], for `states` of [assignments, variables]."""

    def read(which: Array, values: Array) -> Array:
        return (
            between(values, states[:, which])
            if values.dtype.kind == "f"
            else values.take(states[:, which], mode="clip")
        )

    total = np.zeros(len(states))
    for energy in energies:
        values = Evaluator(energy.value, read)()
        if not (values > -np.inf).all():
            hint = "look for a division by zero, or the log or root of a negative number"
            raise energy.site.error(f"the energy '{energy.name}' is not a number for some assignment", [0], hint)
        total += values[..., 0]
    return total


def score_of(graph: FactorGraph, states: Array) -> float:
    """Return the log of one assignment's unnormalised probability: its factors' scores less its energies."""
    return graph.score(states) - float(energy_of(graph.energies, states[None])[0])
