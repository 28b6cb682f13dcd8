"""The engines by name: which job each does, which graphs it fits, and how to run it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pgmlang.backends.cpu import jit
from pgmlang.errors import Error, Infeasible, TooLarge, did_you_mean
from pgmlang.inference import auto, bp, enumeration, exact, options, trw
from pgmlang.inference.query import Query


@dataclass(frozen=True)
class Engine:
    options: type
    check: Callable[[Query], None]  # raises if the graph does not fit
    jobs: Mapping[str, Callable[[Query, Any], Any]]


ENGINES = {
    "auto": Engine(options.BpOptions, auto.check, {"infer": auto.marginals, "map": auto.best, "sample": auto.samples}),
    "enumerate": Engine(
        options.NoOptions, enumeration.check, {"infer": enumeration.marginals, "map": enumeration.best}
    ),
    "exact": Engine(
        options.NoOptions, exact.check, {"infer": exact.marginals, "map": exact.best, "sample": exact.samples}
    ),
    "bp": Engine(options.BpOptions, bp.check, {"infer": bp.marginals, "map": bp.best}),
    "trw": Engine(options.BpOptions, bp.check, {"infer": trw.marginals}),
}


def parse_options(job: str, method: str, given: Mapping[str, object]) -> object:
    names = [name for name, engine in ENGINES.items() if job in engine.jobs]
    if method not in names:
        close = did_you_mean(str(method), names)
        raise Error(f"'{job}' has no method '{method}'{close}", hint=f"its methods are {', '.join(names)}")
    return options.parse(ENGINES[method].options, method, given)


def fits(method: str, query: Query) -> bool:
    try:
        ENGINES[method].check(query)
    except TooLarge:
        return False
    except Infeasible:
        pass  # which is its answer
    return True


def run(job: str, method: str, query: Query, parsed_options: object) -> tuple[Any, float]:
    """The engine's answer, and the seconds that it took apart from loading kernels."""
    start = time.perf_counter() - jit.loading_seconds()
    try:
        answer = ENGINES[method].jobs[job](query, parsed_options)
    except TooLarge as refusal:
        if method in ("auto", "bp") and job != "sample":  # nothing is left to suggest
            raise
        others = [name for name, engine in ENGINES.items() if name not in (method, "auto") and job in engine.jobs]
        fitting = " or ".join(f"'{name}'" for name in others if job != "sample" and fits(name, query))
        advice = (
            f"use the method {fitting}"
            if fitting
            else "only exact sampling exists: give more evidence, or use a smaller model"
        )
        raise TooLarge(
            refusal.cause,
            refusal.at,
            f"{refusal.hint}; {advice}" if refusal.hint and fitting else refusal.hint or advice,
        ) from None
    return answer, time.perf_counter() - jit.loading_seconds() - start
