"""The player's data on variables: their names, their positions and their state in each frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgmlang.base.errors import TooLarge
from pgmlang.graph.arrays import Array, offsets
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.flat import joining
from pgmlang.graph.trace import Frame
from pgmlang.graph.variables import REAL_STEPS, Interval, Variables
from pgmlang.viz import palette
from pgmlang.viz.layout import place
from pgmlang.viz.scopes import Scopes, factor_names, joined

MOST_VARIABLES = 10_000  # a 100 × 100 image still has cells that can be seen and clicked
MOST_VALUES = 256  # of one variable, each of which needs a colour
MOST_ENTRIES = 100_000  # of the beliefs and messages of one frame, so that a page holds ten frames or more

_CERTAIN = 100_000  # probabilities are written as whole numbers out of this
_MOST_DRAWN = 100  # variables that can be told apart in a drawing
_MOST_DRAWN_ENTRIES = 2000  # of their beliefs and messages
_FEW = 8  # unconnected variables that are still drawn as a graph
_MOST_PANELS = 3
_LIFT = 0.06  # of a factor above its child, to make room for their message


def check_size(graph: FactorGraph) -> None:
    sizes = graph.variables.sizes
    messages = sum(group.count * sum(group.shape) for group in joining(graph))
    for what, count, most in (
        ("variables", len(sizes), MOST_VARIABLES),
        ("values of one variable", int(sizes.max(initial=0)), MOST_VALUES),
        ("numbers in the beliefs and messages of one step", int(sizes.sum()) + messages, MOST_ENTRIES),
    ):
        if count > most:
            hint = "trace a smaller model, as with --set N=8"
            raise TooLarge(f"a trace can show up to {most:,} {what}, and this model has {count:,}", hint=hint)


def _quantized(probabilities: Array | None) -> list[int] | None:
    return None if probabilities is None else np.rint(probabilities * _CERTAIN).astype(np.int64).tolist()


def _states(states: Array | None, variables: Variables) -> list[float] | None:
    if states is None or not len(variables.real):
        return None if states is None else states.tolist()
    shares = states.astype(float)
    shares[variables.real] /= REAL_STEPS
    return shares.round(6).tolist()


def _colours(count: int) -> Sequence[str]:
    if count <= len(palette.SERIES):
        return palette.SERIES[:count]
    from matplotlib import colormaps, colors

    return [colors.to_hex(colour) for colour in colormaps[palette.SEQUENTIAL](np.linspace(0, 1, count))]


def _domains(variables: Variables) -> dict[str, Any]:
    blocks = variables.blocks.values()
    real = [isinstance(block.domain, Interval) for block in blocks for _ in range(block.count)]
    numbers: dict[tuple[tuple[str, ...], bool], int] = {}
    which = [
        numbers.setdefault(domain, len(numbers)) for domain in zip(map(tuple, variables.labels()), real, strict=True)
    ]
    domains = [{"labels": labels, "real": real, "colours": _colours(len(labels))} for labels, real in numbers]
    return {"domains": domains, "domainOf": which}


def _blocks(variables: Variables) -> list[dict[str, Any]]:
    """Describe the panels of a model that is too large for a drawing. A panel with `columns` is an image."""
    blocks = [block for block in variables.blocks.values() if block.count]
    if len(blocks) > _MOST_PANELS:
        return [{"name": "", "start": 0, "count": len(variables), "columns": None}]
    return [
        {"name": b.name, "start": b.start, "count": b.count, "columns": b.shape[-1] if b.shape[1:] else None}
        for b in blocks
    ]


def _drawing(graph: FactorGraph) -> dict[str, Any] | None:
    """Describe the graph's layout, or return None if it is too large.

    Unary factors are left out, because they send the same message in every step.
    """
    count, scopes = len(graph.variables), Scopes.of(graph)
    entries = graph.variables.sizes[scopes.members].sum() + graph.variables.sizes.sum()
    if count > (_MOST_DRAWN if joining(graph) else _FEW) or entries > _MOST_DRAWN_ENTRIES:
        return None
    placement, factors, edge = place(graph), [], 0
    names, spots, layered = factor_names(graph), placement.factors, placement.shape == "layers"
    spots[scopes.directed & layered, 1] -= _LIFT
    for factor, spot in enumerate(spots.tolist()):
        if len(members := scopes[factor].tolist()) > 1:
            routes = [placement.routes.get((member, members[-1]), np.empty((0, 2))) for member in members]
            factors.append(
                {
                    "name": names[factor],
                    "at": spot,
                    "members": members,
                    "bends": [route[::-1].tolist() for route in routes],
                    "edge": edge if factor < scopes.tables else None,
                    "energy": factor >= graph.factor_count,
                }
            )
            edge += len(members)
    return {"points": placement.variables.tolist(), "factors": factors, "shape": placement.shape}


def _edges(graph: FactorGraph) -> dict[str, Any]:
    """Describe the edges in the order of `Flat.scope`, which is that of the messages."""
    groups = joining(graph)
    members = joined([group.scopes for group in groups])
    arities = joined([np.full(group.count, group.arity) for group in groups])
    return {
        "members": members.tolist(),
        "scopeAt": offsets(arities).tolist(),
        "factorOf": np.repeat(np.arange(len(arities)), arities).tolist(),
        "messageAt": offsets(graph.variables.sizes[members]).tolist(),
    }


def scene(graph: FactorGraph, given: Array, frames: Sequence[Frame], exact: Frame | None) -> dict[str, Any]:
    """Return the player's data on variables. `exact` has the true marginals, or a best assignment."""
    variables, first, truth = graph.variables, frames[0].arrays, exact.arrays if exact else {}
    free = np.delete(np.arange(len(variables)), given)
    return {
        "certain": _CERTAIN,
        "names": list(variables.names()),
        "stateAt": variables.state_at.tolist(),
        **_domains(variables),
        "given": given.tolist(),
        "first": int(free[0]) if len(free) else 0,
        "blocks": _blocks(variables),
        "drawing": _drawing(graph),
        **(_edges(graph) if "messages" in first else {}),
        "belief": "max-marginal" if "messages" in first and "states" in first else "belief",
        "unary": _quantized(first.get("probabilities")),  # BP's beliefs before any message
        "exact": _quantized(truth.get("probabilities")),
        "best": _states(truth.get("states"), variables),
        "frames": [
            {
                "probabilities": _quantized(frame.arrays.get("probabilities")),
                "messages": _quantized(frame.arrays.get("messages")),
                "states": _states(frame.arrays.get("states"), variables),
            }
            for frame in frames
        ],
    }
