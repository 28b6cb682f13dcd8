"""Inference on one example. Each query parses its options, grounds the model, runs an engine and wraps the answer."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pgmlang.api import evidence, tracing
from pgmlang.api.arguments import check_backend, check_seed, names
from pgmlang.api.definition import Definition
from pgmlang.api.results import Beliefs, Best, Samples
from pgmlang.api.scenes import showable
from pgmlang.base import convergence
from pgmlang.base.errors import Error
from pgmlang.base.limits import Budget
from pgmlang.base.types import Named, PathLike
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.inference import registry
from pgmlang.inference.input_draws import draw_inputs
from pgmlang.inference.options import RELAXED
from pgmlang.inference.query import Answer, Query

if TYPE_CHECKING:
    from pgmlang.api.comparison import Comparison


@cache
def _default_options(job: str, method: str, _: type) -> object:
    """Returns a method's options if none is given. The class is in the key, since an engine may be replaced."""
    return registry.parse_options(job, method, {})


class Request(NamedTuple):
    """The method and options of a call, with the defaults of the model's file filled in."""

    method: str
    options: Any
    budget: Budget
    seed: int | None
    backend: str

    @classmethod
    def parse(cls, model: Definition, job: str, settings: Named) -> Request:
        """Checks `settings`, which holds `method`, `backend`, `seed`, `memory` and the method's options."""
        options = dict(settings)
        method, backend, seed = options.pop("method", None), options.pop("backend", "auto"), options.pop("seed", None)
        check_backend(backend)
        check_seed(seed)
        default = model.compiled.program.default(job) if model.compiled else None
        if default and method in (None, default.method):
            method, options = default.method, {**default.options, **options}
        method = "auto" if method is None else method
        if method == "gradient" and (threshold := model.last_stage.get("threshold")) is not None:
            options.setdefault("threshold", threshold)
        budget = Budget.parse(options.pop("memory", None))
        if not options and isinstance(method, str) and (engine := registry.ENGINES.get(method)):
            return cls(method, _default_options(job, method, engine.options), budget, seed, backend)
        return cls(method, registry.parse_options(job, method, options), budget, seed, backend)

    def query(self, graph: FactorGraph, given: Named | None, **extras: Any) -> Query:
        """Returns the query that an engine takes. `extras` are further fields of `Query`."""
        known = evidence.parse_given(given, graph.variables)
        return Query(graph, known, self.budget, seed=self.seed, backend=self.backend, **extras)

    def warn_unless_converged(self, answer: Answer) -> None:
        """Logs a warning, unless `tol=0` asked a relaxation for a fixed number of steps."""
        if not answer.converged and not (answer.method in RELAXED and getattr(self.options, "tol", None) == 0):
            convergence.warn_unconverged(answer.method)


def infer(
    model: Definition,
    inputs: Named | None,
    given: Named | None,
    /,
    joint: Iterable[Iterable[str]] | None = None,
    trace: PathLike | None = None,
    **settings: Any,
) -> Beliefs:
    """Returns the marginals, log Z, and the joint marginal of each tuple of names in `joint`."""
    request = Request.parse(model, "infer", settings)
    graph = model.ground(inputs, request.budget)
    joints = evidence.parse_joints(joint, graph.variables) if joint else ()
    query = request.query(graph, given, joints=joints)
    answer, seconds = tracing.run("infer", request.method, query, request.options, trace, model, inputs)
    request.warn_unless_converged(answer)
    beliefs = Beliefs(graph.variables, answer, seconds, joints)
    return showable(beliefs, model, inputs, query.evidence)


def best(
    model: Definition,
    inputs: Named | None,
    given: Named | None,
    /,
    over: Iterable[str] | None = None,
    trace: PathLike | None = None,
    **settings: Any,
) -> Best:
    """Returns the MAP assignment, or the marginal MAP assignment of the variables in `over`."""
    job = "map" if over is None else "over"
    request = Request.parse(model, job, settings)
    graph = model.ground(inputs, request.budget)
    numbers = [n for name in names(() if over is None else over, "over") for n in graph.variables.find(name)[1].flat]
    if over is not None and not numbers:
        raise Error("'over' names no variable", hint="leave it out to have the best values of them all")
    query = request.query(graph, given, over=tuple(np.unique(np.array(numbers, int)).tolist()))
    answer, seconds = tracing.run(job, request.method, query, request.options, trace, model, inputs)
    request.warn_unless_converged(answer)
    if over is None:
        result = Best(graph.variables, answer, seconds, query.score(answer.states[0]))
        return showable(result, model, inputs, query.evidence)
    variables, order = graph.variables.some(query.over)
    return Best(variables, replace(answer, states=answer.states[:, order]), seconds, answer.bound)


def top(model: Definition, k: int, inputs: Named | None, given: Named | None, /, **settings: Any) -> list[Best]:
    """Returns up to `k` assignments, in falling order of score."""
    request = Request.parse(model, "top", settings)
    graph = model.ground(inputs, request.budget)
    query = request.query(graph, given, draws=k)
    answer, seconds = registry.run("top", request.method, query, request.options)
    request.warn_unless_converged(answer)
    ranked = (
        Best(graph.variables, replace(answer, states=row[None]), seconds, query.score(row)) for row in answer.states
    )
    return [showable(result, model, inputs, query.evidence) for result in ranked]


def sample(model: Definition, n: int, inputs: Named | None, given: Named | None, /, **settings: Any) -> Samples:
    """Returns `n` samples of the variables, and of the inputs that have a distribution."""
    request = Request.parse(model, "sample", settings)
    graph, problem, observed = model.ground_to_sample(inputs, request.budget)
    query = request.query(graph, given, draws=n)
    answer, seconds = registry.run("sample", request.method, query, request.options)
    request.warn_unless_converged(answer)
    input_values = {name: np.broadcast_to(values, (n, *values.shape)) for name, values in observed.items()}
    input_values |= draw_inputs(problem.draws if problem else (), answer.states, request.seed, request.budget)
    return showable(Samples(graph.variables, answer, seconds, input_values), model, inputs, query.evidence)


def compare(
    model: Definition,
    inputs: Named | None,
    given: Named | None,
    methods: Iterable[str] | None,
    backend: str,
    seed: int | None,
    options: Named,
) -> Comparison:
    """Returns a table of the answers of several engines to one query."""
    from pgmlang.api import comparison

    def parse(job: str, method: str, settings: Named) -> object:
        return Request.parse(model, job, {**settings, "method": method, "backend": backend, "seed": seed}).options

    budget = Budget.parse(options.get("memory"))
    graph = model.ground(inputs, budget)
    query = Query(graph, evidence.parse_given(given, graph.variables), budget, seed=seed)
    return comparison.compare(query, comparison.plan(query, methods, options, parse), comparison.seconds_of(options))
