"""The engines by name: which job each does, which graphs it fits, and how to run it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pgmlang.backends.cpu import jit
from pgmlang.errors import Error, Infeasible, TooLarge, Unsuited, did_you_mean
from pgmlang.inference import (
    anneal,
    auto,
    bp,
    enumeration,
    gibbs,
    gpu,
    gradient,
    graphcut,
    icm,
    options,
    ranking,
    structured,
    trees,
    trw,
    trws,
)
from pgmlang.inference.query import Query
from pgmlang.tensor.potentials import without_special


@dataclass(frozen=True)
class Engine:
    options: type
    check: Callable[[Query], None]  # raises if the graph does not fit
    jobs: Mapping[str, Callable[[Query, Any], Any]]
    energies: bool = False  # whether it takes them
    special: tuple[str, ...] = ()  # the kinds of special factors that it takes; it gets the others as tables


_TALLIES = ("count", "noisy-or", "all-different")
_EVERY_KIND = (*_TALLIES, "tree")

ENGINES = {
    "auto": Engine(
        options.BpOptions,
        auto.check,
        {
            "infer": auto.marginals,
            "map": auto.best,
            "sample": auto.samples,
            "top": auto.top,
            "over": auto.marginal_best,
        },
        True,
        _TALLIES,
    ),
    "enumerate": Engine(
        options.NoOptions,
        enumeration.check,
        {
            "infer": enumeration.marginals,
            "map": enumeration.best,
            "top": enumeration.top,
            "over": enumeration.marginal_best,
        },
        True,
        _EVERY_KIND,
    ),
    "exact": Engine(
        options.NoOptions,
        structured.check,
        {
            "infer": structured.marginals,
            "map": structured.best,
            "sample": structured.samples,
            "top": ranking.top,
            "over": ranking.marginal_best,
        },
        special=_TALLIES,
    ),
    "bp": Engine(options.BpOptions, bp.check, {"infer": bp.marginals, "map": bp.best}, special=_TALLIES),
    "trw": Engine(options.BpOptions, bp.check, {"infer": trw.marginals}),
    "gibbs": Engine(gibbs.GibbsOptions, gibbs.check, {"infer": gibbs.marginals, "sample": gibbs.samples}, True),
    "trws": Engine(trws.TrwsOptions, trws.check, {"map": trws.best}),
    "graphcut": Engine(graphcut.GraphCutOptions, graphcut.check, {"map": graphcut.best}),
    "icm": Engine(icm.IcmOptions, icm.check, {"map": icm.best}, True),
    "anneal": Engine(anneal.AnnealOptions, icm.check, {"map": anneal.best}, True),
    "meanfield": Engine(options.MeanFieldOptions, gradient.check, {"infer": gradient.marginals}, True),
    "gradient": Engine(
        options.GradientOptions, gradient.check, {"infer": gradient.marginals, "map": gradient.best}, True
    ),
}


def parse_options(job: str, method: str, given: Mapping[str, object]) -> object:
    names = [name for name, engine in ENGINES.items() if job in engine.jobs]
    if method not in names:
        close = did_you_mean(str(method), names)
        raise Error(f"'{job}' has no method '{method}'{close}", hint=f"its methods are {', '.join(names)}")
    return options.parse(ENGINES[method].options, method, given)


def parse_threshold(value: object) -> float | None:
    return None if value is None else options.parse(options.GradientOptions, "predict", {"threshold": value}).threshold


def _prepared(method: str, query: Query) -> Query:
    """The query as the engine takes it."""
    variables, evidence = query.graph.variables, query.evidence
    if len(variables.real) and method not in ("auto", "gradient"):
        raise Unsuited(
            f"'{method}' needs discrete variables, and '{variables.name_of(int(variables.real[0]))}' is real"
        )
    given = {*evidence.variables.tolist(), *(number for number, _ in evidence.soft)} if len(variables.real) else set()
    for number in given.union(*query.joints).intersection(variables.real.tolist()):
        raise Error(
            f"the real variable '{variables.name_of(number)}' cannot be evidence, or part of a joint",
            hint="make it an input",
        )
    for energy in () if ENGINES[method].energies else query.graph.energies:
        raise Unsuited(f"'{method}' needs every term as a table, and '{energy.name}' is an energy", energy.site.span)
    graph = without_special(query.graph, query.budget, f"'{method}'", ENGINES[method].special)
    return query if graph is query.graph else replace(query, graph=graph)


def _apply(job: str, method: str, query: Query, engine: Callable[[Query], Any]) -> Any:
    """`auto` and `exact` solve the trees by themselves if they can, and leave the rest to the engine."""
    if method in ("auto", "exact") and job in trees.JOBS and trees.fits(query):
        return trees.JOBS[job](query, lambda rest: engine(_prepared(method, rest)))
    return engine(_prepared(method, query))


def fits(method: str, query: Query, job: str = "check") -> bool:
    try:
        _apply("check" if job in trees.JOBS else job, method, query, ENGINES[method].check)
    except (TooLarge, Unsuited):
        return False
    except Infeasible:
        pass  # which is its answer
    return True


def run(job: str, method: str, query: Query, parsed_options: object, advise: bool = True) -> tuple[Any, float]:
    """The engine's answer, and the seconds that it took apart from loading kernels."""
    start, work = jit.clock(), gpu.engine(job, method, query, ENGINES[method].jobs[job])
    try:
        answer = _apply(job, method, query, lambda own: work(own, parsed_options))
    except (TooLarge, Unsuited) as refusal:
        if not advise:  # finding which others fit takes time
            raise
        others = [name for name, engine in ENGINES.items() if name not in (method, "auto") and job in engine.jobs]
        exhausted = method in ("auto", "bp") and isinstance(refusal, TooLarge)  # the others need no less
        names = ", ".join(f"'{name}'" for name in others if not exhausted and fits(name, query, job))
        fitting = " or ".join(names.rsplit(", ", 1))
        if fitting:
            advice: str | None = "; ".join(filter(None, (refusal.hint, f"use the method {fitting}")))
        else:
            advice = refusal.hint
        raise type(refusal)(refusal.cause, refusal.at, advice) from None
    return answer, jit.clock() - start
