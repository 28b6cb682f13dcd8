"""Records the steps of gradient inference as frames of a trace."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.inference.options import GradientOptions
from pgmlang.inference.query import Query
from pgmlang.inference.relaxed import descent
from pgmlang.inference.relaxed.relaxation import Relaxation

_MOST_REPLAYS = 200  # each costs up to a whole run


def descend(
    query: Query,
    relaxation: Relaxation,
    options: GradientOptions,
    deadline: float,
    rounded: Callable[[Array], Array] | None = None,
) -> descent.Descent:
    """Run `descent.descend`, and record the energy (minus the relaxed score) and any free energy at each step."""
    if query.trace is None:
        return descent.descend(relaxation, options, deadline=deadline)

    def watch(step: int, point: Array) -> None:
        probabilities = np.asarray(relaxation.space.probabilities(point))
        energy = -query.graph.constant - relaxation.value(point)[0]
        free = None
        if options.entropy:
            free = energy + options.entropy * (probabilities @ np.log(np.where(probabilities > 0, probabilities, 1.0)))
        states = rounded(probabilities) if rounded else None
        query.record(step, states, probabilities=probabilities, energy=energy, free_energy=free)

    result = descent.descend(relaxation, options, watch=watch, deadline=deadline)
    if descent.has_kernel(relaxation, options):  # it is run again and stopped at each step
        last = int(result.steps[0])
        for step in range(0, last, -(-last // _MOST_REPLAYS) or 1):
            watch(step, descent.descend(relaxation, replace(options, steps=step)).point)
        watch(last, result.point)
    return result
