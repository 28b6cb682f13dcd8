"""Chooses the weights that training starts from, in the units of the data."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.learning import stages
from pgmlang.learning.em.network import Network
from pgmlang.learning.objectives.pooled import Pooling
from pgmlang.learning.optim.monitor import Params
from pgmlang.learning.optim.preconditioning import units_of
from pgmlang.learning.options import Likelihood, Training

_NUDGE = 0.1
_APART = 0.5  # standard deviations. States that start closer together lie on a plateau of the likelihood
_MOST_POOLED = 1000  # weights. With more, the normal distributions are those of a network


def first_weights(
    work: stages.LossSource,
    first: Training,
    params: Params,
    drawn: set[str],
    labelled: Mapping[str, bool],
    seed: int,
    network: Network | None = None,
    of_probs: Callable[[], Network | None] = lambda: None,
) -> Params:
    """Returns `params`, with the random ones in their inputs' units and hidden states placed on the data.

    `drawn` names the parameters that were just drawn at random, and `labelled` says which variables have labels.
    `network` is given if the first stage runs by expectation maximisation. `of_probs` may give one that can
    only place the states.
    """
    hidden = not all(labelled.values())
    if hidden and not any(values.any() for values in params.values()):  # states that are alike would stay so
        random = np.random.default_rng(seed)
        params, drawn = {name: random.normal(0.0, _NUDGE, values.shape) for name, values in params.items()}, set(params)
    unset = drawn | {name for name, values in params.items() if not values.any()}
    unlabelled = [name for name in labelled if not labelled[name]]
    if network:
        return network.on_the_data(params, unset, unlabelled, seed)
    if not drawn:
        return params
    conditioning = work.conditioning(Likelihood())
    if conditioning.scaled:
        units = units_of(params, drawn, work.sketcher(Likelihood(), drawn, False))
        params = {**params, **{name: params[name] * units[name] for name in drawn}}
    if not (hidden and conditioning.spreads):
        return params
    network = of_probs()
    return network.on_the_data(params, unset, unlabelled, seed) if network else _on_the_data(work, first, params, drawn)


def _spread(draws: Array) -> Array:
    """Return the draws with mean 0 and the standard deviation `_APART`, or zeros if they are all equal."""
    deviation = draws.std() if draws.size else 0.0
    return (draws - draws.mean()) * (_APART / deviation) if deviation else np.zeros_like(draws)


def _on_the_data(work: stages.LossSource, first: Training, params: Params, drawn: set[str]) -> Params:
    """Fits every state to all the data, and sets them apart again by their draws. Written values are kept."""
    learned = params if first.learn is None else first.learn
    free = {name for name in learned if name in drawn or not params[name].any()}
    if not (free & drawn and sum(params[name].size for name in free) <= _MOST_POOLED):
        return params
    pooling = Pooling(learn=tuple(sorted(free)), optimizer="lbfgs", tol=1e-6)
    pooled = stages.minimum(work, pooling, params, free)
    units = units_of(pooled, free, work.sketcher(pooling, free, True))
    apart = {name: np.where(pooled[name] == params[name], 0.0, _spread(params[name]) * units[name]) for name in free}
    return {**pooled, **{name: pooled[name] + apart[name] for name in free}}
