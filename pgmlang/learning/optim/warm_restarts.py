"""Restarts L-BFGS from its last weights. Each run, or leg, has the coordinates that suit the weights at its start.

One leg is enough unless those coordinates move. The unit of a normal distribution's mean is its spread, which is being
learned, and the Jacobian of scores that are not affine changes with the weights. And L1 needs the weights themselves as
axes, so legs that can set weights to zero take turns with legs that whiten the others. It has converged when legs in
fresh coordinates gain nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from pgmlang.learning.objectives.loss import Loss
from pgmlang.learning.optim.full_batch import FullBatch, negligible
from pgmlang.learning.optim.monitor import Monitor, Params
from pgmlang.learning.optim.packing import Packing
from pgmlang.learning.options import Optimised

_FIRST_STEPS = 40  # the most in the first leg; each later one may take so many more


def run(
    objective: Loss,
    options: Optimised,
    monitor: Monitor,
    coordinates: Callable[[Params, bool], Packing],
    whitened: bool,
    moving: bool,
) -> bool:
    """Train, and return whether it converged. `coordinates(params, whitened)` gives the packing for a leg."""
    saved, turns = monitor.checkpointer.resume(monitor), 2 if whitened and options.l1 else 1
    # The leg's number, the step at which it began, and the objective at the ends of the last two.
    progress = np.array([0, monitor.steps, math.inf, math.inf])
    if "legs" in saved and saved["legs"].shape == progress.shape:
        progress[:] = saved["legs"]
    single, evaluations, settled = turns == 1 and not moving, 0, False
    while True:
        leg, first_step = int(progress[0]), int(progress[1])
        decides = leg % turns == 0
        training = FullBatch(objective, coordinates(monitor.current, whitened and (turns == 1 or not decides)), options)
        try:
            if single:
                return training.run(monitor, saved)
            converged = training.run(monitor, saved, first_step + _FIRST_STEPS * (leg + 1), {"legs": progress})
        finally:
            evaluations += training.optimiser.evaluations
            monitor.entry["evaluations"] = evaluations
        value = training.optimiser.value
        if training.ended:
            return False
        if decides and negligible(abs(progress[-turns] - value), value, options.tol):
            return converged or settled  # from a minimum, rounding errors may allow no step at all
        settled = converged if decides else settled
        if not math.isfinite(value):
            return False
        progress[:], saved = [leg + 1, monitor.steps, progress[-1], value], {}
