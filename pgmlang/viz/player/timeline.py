"""The player's data on steps: a caption for each frame, and the curves."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pgmlang.graph.trace import Frame

Points = Iterable[tuple[int, float]]

_SHARED_CHARTS = (("energy", "free_energy"), ("score", "bound"))  # numbers that share a chart
_LOG_SCALE = ("residual", "largest_error", "disagreement", "moment_gap", "largest_gradient", "temperature")
_MOMENT_MATCHING = ("likelihood", "camel", "piecewise", "pseudolikelihood")  # whose gradient is a difference of moments


def _series(name: str, points: Points, constant: bool = False) -> dict[str, Any]:
    texts = {math.inf: "∞", -math.inf: "−∞"}
    written = [[step, value if math.isfinite(value) else texts.get(value, "undefined")] for step, value in points]
    return {"name": name.replace("_", " "), "points": written, "constant": constant}


def _charts(
    curves: Mapping[str, Points], extra: Mapping[str, dict[str, Any]], dots: Sequence[int] = ()
) -> list[dict[str, Any]]:
    """Group the curves into charts.

    `extra` has a further series for the chart of a number. `dots` are steps to mark on the log scales.
    """
    groups = dict.fromkeys(next((pair for pair in _SHARED_CHARTS if name in pair), (name,)) for name in curves)
    return [
        {
            "log": group[0] in _LOG_SCALE,
            "dots": dots if group[0] in _LOG_SCALE else (),
            "series": [_series(name, curves[name]) for name in group if name in curves]
            + [extra[name] for name in group if name in curves and name in extra],
        }
        for group in groups
    ]


def of_inference(frames: Sequence[Frame], unit: str, exact: Frame | None) -> dict[str, Any]:
    """Return the timeline of an inference run.

    `unit` is the method's word for a step. `exact` has the numbers and arrays of the true answer.
    """
    curves: dict[str, list[tuple[int, float]]] = {}
    truth = exact.arrays.get("probabilities") if exact else None
    for step, numbers, _ in frames:
        for name, value in numbers.items():
            curves.setdefault(name, []).append((step, value))
    for step, _, arrays in frames if truth is not None else ():
        if "probabilities" in arrays:
            curves.setdefault("largest_error", []).append((step, float(np.abs(arrays["probabilities"] - truth).max())))
    steps, titles = [frame.step for frame in frames], {"score": "best", "free_energy": "−log Z", "log_z": "exact"}
    levels = {
        name: _series(titles[name], [(steps[0], value), (steps[-1], value)], constant=True)
        for name, value in (exact.numbers if exact else {}).items()
    }
    captions = [f"{unit} {step:,} of {steps[-1]:,}" for step in steps]
    return {"steps": steps, "captions": captions, "breaks": [], "charts": _charts(curves, levels)}


def of_training(stages: Sequence[tuple[Mapping[str, Any], Sequence[Frame]]]) -> dict[str, Any]:
    """Return the timeline of training, from each stage's history entry and frames.

    The stages follow one another along one axis.
    """
    curves: dict[str, list[tuple[int, float]]] = {}
    steps, captions = [], []
    ends: list[int] = []
    rounds: list[int] = []  # the last step of each
    for number, (entry, frames) in enumerate(stages, 1):
        start, unit = ends[-1] + 1 if ends else 0, "iteration" if entry.get("optimizer") == "lbfgs" else "epoch"
        gradient = "moment_gap" if entry["method"] in _MOMENT_MATCHING else "largest_gradient"
        names = {"objective": "objective", "disagreement": "disagreement", "gradient": gradient}
        last_of_round = {frame.numbers["rounds"]: start + frame.step for frame in frames if "rounds" in frame.numbers}
        rounds += last_of_round.values() if len(last_of_round) > 1 else ()
        for step, numbers, _ in frames:
            for name in filter(numbers.__contains__, names):
                curves.setdefault(names[name], []).append((start + step, numbers[name]))
            parts = [f"stage {number}"] * (len(stages) > 1) + [f"{unit} {step:,} of {frames[-1].step:,}"]
            parts += [f"round {numbers['rounds']:.0f}"] if len(last_of_round) > 1 and "rounds" in numbers else []
            steps.append(start + step)
            captions.append(", ".join(parts))
        if dev := entry.get("dev"):
            curves.setdefault(f"dev {dev['measure']}", []).extend((start + at, value) for at, value in dev["curve"])
        ends.append(steps[-1])
    return {"steps": steps, "captions": captions, "breaks": ends[:-1], "charts": _charts(curves, {}, rounds)}
