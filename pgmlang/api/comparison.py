"""Runs every engine on one query, and measures each answer against the exact one."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np

from pgmlang.api.arguments import names
from pgmlang.api.results import Best
from pgmlang.base.errors import Error, Infeasible, TooLarge, did_you_mean
from pgmlang.base.types import Named
from pgmlang.inference import registry
from pgmlang.inference.options import BpOptions, parse
from pgmlang.inference.query import Query
from pgmlang.inference.time_limited import Apart

SECONDS = 5.0  # for each engine
_GRACE = 1.5  # an engine that watches the clock is stopped only at this multiple, as it has an answer to finish
_USE_ALL_TIME = (
    "gibbs",
    "anneal",
)  # these use all the time that they are given, so they are first tried without a clock
_COLUMNS = {
    "infer": {"log_z": "log Z", "log_z_error": "error in log Z", "error": "largest error in a marginal"},
    "map": {"score": "score", "bound": "upper bound", "error": "short of the best"},
}

Row = dict[str, Any]
Plan = list[tuple[str, str, list[object]]]  # each job and method, with the options to try in turn


def plan(
    query: Query, methods: Iterable[str] | None, options: Named, parse: Callable[[str, str, Named], object]
) -> Plan:
    """Returns the runs to make. Each option goes to the engines that have it, and `parse` adds the model's defaults."""
    engines = {name: engine for name, engine in registry.ENGINES.items() if name != "auto"}
    if methods is not None:
        for name in set(chosen := names(methods, "methods")) - set(engines):
            hint = f"its methods are {', '.join(engines)}"
            raise Error(f"'compare' has no method '{name}'{did_you_mean(name, engines)}", hint=hint)
        chosen.append("enumerate" if query.graph.energies else "exact")
        engines = {name: engine for name, engine in engines.items() if name in chosen}
    takes = {name: {option.name for option in fields(engine.options)} for name, engine in engines.items()}
    for accepted in takes.values():
        accepted |= {"iterations"} if "steps" in accepted else set()
    known = sorted({"seconds", "memory"}.union(*takes.values()))
    for name in options.keys() - known:
        raise Error(f"none of these methods has the option '{name}'", hint=f"their options are {', '.join(known)}")
    timed, untimed = {**options, "seconds": seconds_of(options)}, {**options, "seconds": math.inf}

    def tries(job: str, name: str) -> list[object]:
        attempts = [untimed, timed] if name in _USE_ALL_TIME else [timed]
        return [parse(job, name, {key: attempt[key] for key in takes[name] & attempt.keys()}) for attempt in attempts]

    return [(job, name, tries(job, name)) for job in _COLUMNS for name in engines if job in engines[name].jobs]


def seconds_of(options: Named) -> float:
    return parse(BpOptions, "compare", {"seconds": options.get("seconds", SECONDS)}).seconds


def _run(apart: Apart, job: str, method: str, tries: list[object], seconds: float) -> tuple[Any, float]:
    *first, last = tries
    for options in first:
        with suppress(TooLarge):
            return apart.run(job, method, options, seconds)
    return apart.run(job, method, last, _GRACE * seconds + 1 if hasattr(last, "seconds") else seconds)


def compare(query: Query, planned: Plan, seconds: float) -> Comparison:
    answers: dict[str, list[tuple[Row, Any]]] = {job: [] for job in _COLUMNS}
    refused = []
    with Apart(query) as apart:
        for job, method, tries in planned:
            try:
                answer, taken = _run(apart, job, method, tries, seconds)
            except Infeasible:
                raise
            except Error as failure:
                refused.append({"job": job, "method": method, "reason": failure.cause})
            else:
                status = {key: getattr(answer, key) for key in ("exact", "converged", "iterations")}
                answers[job].append(({"method": method, **status, "seconds": taken}, answer))
    return Comparison(_marginal_rows(answers["infer"]), _best_rows(query, answers["map"]), refused)


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _marginal_rows(answers: list[tuple[Row, Any]]) -> list[Row]:
    truth = next((answer for _, answer in answers if answer.exact), None)
    return [
        row
        | {
            "log_z": _finite(answer.log_z),
            "log_z_error": _finite(answer.log_z - truth.log_z) if truth and answer.log_z is not None else None,
            "error": float(np.abs(answer.probabilities - truth.probabilities).max(initial=0.0)) if truth else None,
        }
        for row, answer in answers
    ]


def _best_rows(query: Query, answers: list[tuple[Row, Any]]) -> list[Row]:
    results = [
        Best(query.graph.variables, answer, row["seconds"], query.score(answer.states[0])) for row, answer in answers
    ]
    best = max((result.score for result in results if result.exact), default=math.nan)
    return [
        row | {"score": _finite(result.score), "bound": _finite(result.bound), "error": _finite(best - result.score)}
        for (row, _), result in zip(answers, results, strict=True)
    ]


def _cells(job: str, row: Row) -> list[str]:
    outcome = "exact" if row["exact"] else "converged" if row["converged"] else "NOT converged"
    seconds, steps = row["seconds"], row["iterations"]
    time = f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"
    numbers = [
        "-" if row[key] is None else format(round(row[key], 9) + 0.0, ".2g" if "error" in key else ".4f")
        for key in _COLUMNS[job]
    ]
    return [row["method"], outcome, "-" if steps is None else f"{steps:,}", time, *numbers]


class Comparison:
    """The answers of several engines to one query, which `Model.compare` returns. It prints as a table.

    Each row of `infer` and `map` has the engine's `method`, `exact`, `converged`, `iterations` and `seconds`. An error
    is None if no engine was exact.

    Attributes:
        infer (list[dict]): A row for each engine that gave marginals, with `log_z`, `log_z_error`, and the largest
            `error` in a marginal.
        map (list[dict]): A row for each engine that gave an assignment, with its `score`, an upper `bound`, and the
            `error` by which it falls short of the best score.
        refused (list[dict]): The `job`, `method` and `reason` of each engine that gave no answer.

    Examples:
        >>> exact, bp = pgmlang.load("sprinkler").compare(methods=["bp"]).infer
        >>> exact["error"], round(bp["error"], 2)
        (0.0, 0.05)
    """

    def __init__(self, infer: list[Row], map: list[Row], refused: list[Row]) -> None:
        self.infer, self.map, self.refused = infer, map, refused

    def to_dict(self) -> dict[str, Any]:
        """Converts the result to plain values, as the command line prints them with `--json`.

        Returns:
            The rows, under the keys `infer`, `map` and `refused`.

        Examples:
            >>> pgmlang.load("sprinkler").compare(methods=["exact"]).to_dict()["refused"]
            []
        """
        return {"infer": self.infer, "map": self.map, "refused": self.refused}

    def _tables(self) -> list[tuple[list[list[str]], list[str]]]:
        """Returns a table for each job: its heading and rows, and its notes."""
        tables = []
        for job, columns in _COLUMNS.items():
            rows = getattr(self, job)
            notes = [f"{row['method']}: {row['reason']}" for row in self.refused if row["job"] == job]
            if rows and not any(row["exact"] for row in rows):
                notes.append("no answer is exact, so the errors are unknown")
            heading = [job, "answer", "steps", "time", *columns.values()]
            tables.append(([heading, *(_cells(job, row) for row in rows)], notes))
        return tables

    def __repr__(self) -> str:
        parts = []
        for rows, notes in self._tables():
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines = [[*map(str.ljust, row[:2], widths), *map(str.rjust, row[2:], widths[2:])] for row in rows]
            parts.append("\n".join([*map("  ".join, lines), *(f"  {note}" for note in notes)]))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        def tags(name: str, texts: list[str]) -> str:
            return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)

        parts = []
        for (heading, *rows), notes in self._tables():
            body = "".join(f"<tr>{tags('td', row)}</tr>" for row in rows)
            parts.append(f"<table><tr>{tags('th', heading)}</tr>{body}</table><ul>{tags('li', notes)}</ul>")
        return "".join(parts)
