"""The relaxed energy over two variables, and the path that gradient inference takes across it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.base.errors import Error
from pgmlang.graph.arrays import Array
from pgmlang.graph.trace import Trace
from pgmlang.graph.variables import Interval
from pgmlang.inference import registry
from pgmlang.inference.options import GradientOptions, MeanFieldOptions
from pgmlang.inference.query import Marginals, Query
from pgmlang.inference.relaxed import gradient

if TYPE_CHECKING:
    from pgmlang.viz.charts import Surface

_POINTS = 33  # along each side
MOST_VARIABLES = 20_000  # the energy is computed at a thousand points


def survey(query: Query, options: GradientOptions | MeanFieldOptions, names: list[str]) -> tuple[Marginals, Surface]:
    """Runs gradient inference, and returns its answer and the energy on a grid over two variables.

    The other variables are held where the descent ended. With no `names`, the two are those that moved most.
    """
    from pgmlang.viz.charts import Surface

    variables, trace = query.graph.variables, Trace()
    answer, _ = registry.run("infer", options.method, replace(query, trace=trace), options)
    second_states = variables.state_at[1:] - 1  # the position of each binary variable's second state
    path = np.array([frame.arrays["probabilities"][second_states] for frame in trace.frames])
    pair = _pair(query, names, np.ptp(path, axis=0))
    relaxation, entropy = gradient.relaxation_of(query), options.as_gradient().entropy
    shares, energies, point = np.linspace(0, 1, _POINTS), np.empty((_POINTS, _POINTS)), answer.probabilities.copy()
    for row, column in np.ndindex(energies.shape):
        point[second_states[pair]] = shares[[column, row]]
        point[second_states[pair] - 1] = 1 - point[second_states[pair]]
        with np.errstate(all="ignore"):  # an energy need not be finite at the border
            score = relaxation.value(point if relaxation.space.length == len(point) else point[second_states])[0]
        energies[row, column] = (
            entropy * (point @ np.log(np.where(point > 0, point, 1.0))) - score - query.graph.constant
        )
    domains = [variables.block_of(number).domain for number in pair]
    ends = np.array([domain.array if isinstance(domain, Interval) else (0, 1) for domain in domains], float)
    first, second = (
        name if isinstance(domain, Interval) else f"P({name} = {domain.labels[1]})"
        for name, domain in zip(map(variables.name_of, pair), domains, strict=True)
    )
    measure = f"energy − {entropy:g} × entropy" if entropy else "energy"
    return answer, Surface((first, second), ends, measure, energies, ends[:, 0] + path[:, pair] * np.diff(ends).T)


def _pair(query: Query, names: list[str], moved: Array) -> list[int]:
    variables = query.graph.variables
    free = np.setdiff1d(np.flatnonzero(variables.sizes == 2), query.evidence.variables)
    if names:
        pair = [number for name in names for number in variables.find(name)[1].ravel()[:3].tolist()]
    else:
        pair = sorted(free[np.argsort(-moved[free], kind="stable")[:2]].tolist())
    if len(pair) != 2 or pair[0] == pair[1] or not np.isin(pair, free).all():
        cause = "a surface needs two variables that are real or have two values, and are not given"
        raise Error(cause, hint="name them: --var 'y[0],y[1]', or var=['y[0]', 'y[1]']")
    return pair
