"""The public `Model`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pgmlang import convergence, evidence, tracing
from pgmlang.arguments import Named, PathLike, check_backend, check_seed, names, path_of
from pgmlang.drawable import Drawable
from pgmlang.errors import Error, did_you_mean, listing
from pgmlang.formats import files, models, uai_evidence
from pgmlang.inference import registry
from pgmlang.inference.options import RELAXED
from pgmlang.inference.query import Answer, Query
from pgmlang.ir.arrays import Array
from pgmlang.ir.evidence import Evidence
from pgmlang.ir.graph import FactorGraph
from pgmlang.ir.problem import Problem
from pgmlang.ir.variables import Value
from pgmlang.learnable import History
from pgmlang.limits import Budget
from pgmlang.results import Beliefs, Best, Samples
from pgmlang.tensor.draws import draw_normals
from pgmlang.tensor.energies import score_of
from pgmlang.tensor.potentials import factor_graph, without_special

if TYPE_CHECKING:
    from pgmlang.comparison import Comparison
    from pgmlang.compiler.compiled import Compiled

Memory = float | str | None


@dataclass(frozen=True)
class _Request:
    """A call's method and options, with the file's defaults filled in."""

    method: str
    options: object
    budget: Budget

    def warn_unless_converged(self, answer: Answer) -> None:
        """Logs a warning, unless `tol=0` asked a relaxation for a fixed number of steps."""
        if not answer.converged and not (answer.method in RELAXED and getattr(self.options, "tol", None) == 0):
            convergence.warn_unconverged(answer.method)


class Model(Drawable):
    """A compiled model. Get one from `load` or `compile`. It does not change, and threads may share it.

    `inputs` maps the names of inputs to lists, arrays or sparse matrices. `given` maps variables (`"rain"`,
    `"s[0,1]"`, or a whole array with None for unknown) to values, or to dicts of values to likelihoods.
    """

    def __init__(self, name: str, compiled: Compiled | None, problem: Problem | None, history: History = ()) -> None:
        super().__init__(compiled, history)
        self.name, self._problem = name, problem
        self._graph: FactorGraph | None = None  # kept if the model takes no inputs

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    def _with(self, compiled: Compiled, history: History) -> Self:
        return type(self)(self.name, compiled, None, history)

    def ground(self, inputs: Named | None = None, *, backend: str = "auto", memory: Memory = None) -> FactorGraph:
        """The factor graph for one example."""
        check_backend(backend)
        return self._ground(inputs, Budget.parse(memory))

    def _ground(self, inputs: Named | None, budget: Budget) -> FactorGraph:
        inputs = self._inputs(inputs)
        if self._graph is not None and not inputs:
            return self._graph
        if self._compiled is None and inputs:
            raise Error(f"the model has no input '{next(iter(inputs))}'", hint="evidence is passed as given= (--given)")
        problem = self._compiled.ground(inputs, budget) if self._compiled else self._problem
        assert problem is not None
        graph = factor_graph(problem, budget)
        if not inputs:
            self._graph = graph
        return graph

    def _ground_to_draw(
        self, inputs: Named | None, budget: Budget
    ) -> tuple[FactorGraph, Problem | None, dict[str, Array]]:
        if not (self._compiled and self._compiled.program.observed):
            return self._ground(inputs, budget), None, {}
        problem, observed = self._compiled.ground_to_draw(self._inputs(inputs), budget)
        return factor_graph(problem, budget), problem, observed

    def domain(self, name: str, inputs: Named | None = None) -> list[Value]:
        """The values of a variable or an input, in the order of its states. `inputs` is needed only if they set it."""
        if self._compiled is None:
            assert self._problem is not None
            block, numbers = self._problem.variables.find(name)
            return list(block.domain.values[: self._problem.variables.sizes[numbers].max(initial=0)])
        domain = self._compiled.domain(str(name).partition("[")[0], self._inputs(inputs))
        if domain is None:
            known = self._compiled.program.variables
            raise Error(
                f"no variable '{name}'{did_you_mean(str(name), known)}", hint=f"the variables are {listing(known)}"
            )
        return list(domain.values)

    def _request(self, job: str, method: str | None, backend: str, seed: int | None, options: Named) -> _Request:
        check_backend(backend)
        check_seed(seed)
        default = self._compiled.program.default(job) if self._compiled else None
        if default and method in (None, default.method):
            method, options = default.method, {**default.options, **options}
        options, method = dict(options), "auto" if method is None else method
        if method == "gradient" and (threshold := self._trained.get("threshold")) is not None:
            options.setdefault("threshold", threshold)
        budget = Budget.parse(options.pop("memory", None), backend)
        return _Request(method, registry.parse_options(job, method, options), budget)

    def infer(
        self,
        inputs: Named | None = None,
        given: Named | None = None,
        *,
        joint: Iterable[Iterable[str]] | None = None,
        method: str | None = None,
        backend: str = "auto",
        seed: int | None = None,
        trace: PathLike | None = None,
        **options: Any,
    ) -> Beliefs:
        """The marginal of every variable, log Z, and the joint marginal of each tuple of names in `joint`."""
        request = self._request("infer", method, backend, seed, options)
        graph = self._ground(inputs, request.budget)
        asked = [evidence.joint_variables(own, graph.variables) for own in joint or ()]
        joints = tuple(dict.fromkeys(numbers for numbers in asked if len(numbers) > 1))
        query = Query(graph, evidence.parse_given(given, graph.variables), request.budget, joints, seed=seed)
        answer, seconds = tracing.run("infer", request.method, query, request.options, trace, self.name)
        request.warn_unless_converged(answer)
        beliefs = Beliefs(graph.variables, answer, seconds, dict(zip(joints, answer.joints, strict=True)))
        return self._staged(beliefs, inputs, query.evidence)

    def map(
        self,
        inputs: Named | None = None,
        given: Named | None = None,
        *,
        over: Iterable[str] | None = None,
        method: str | None = None,
        backend: str = "auto",
        seed: int | None = None,
        trace: PathLike | None = None,
        **options: Any,
    ) -> Best:
        """The assignment with the highest score; or with `over`, the likeliest values of those variables alone."""
        job = "map" if over is None else "over"
        request = self._request(job, method, backend, seed, options)
        graph = self._ground(inputs, request.budget)
        numbers = [
            n for name in names(() if over is None else over, "over") for n in graph.variables.find(name)[1].flat
        ]
        if over is not None and not numbers:
            raise Error("'over' names no variable", hint="leave it out to have the best values of them all")
        chosen = tuple(np.unique(np.array(numbers, int)).tolist())
        query = Query(graph, evidence.parse_given(given, graph.variables), request.budget, seed=seed, over=chosen)
        answer, seconds = tracing.run(job, request.method, query, request.options, trace, self.name)
        request.warn_unless_converged(answer)
        if over is None:
            best = Best(graph.variables, answer, seconds, query.score(answer.states[0]))
            return self._staged(best, inputs, query.evidence)
        some, order = graph.variables.some(chosen)
        return Best(some, replace(answer, states=answer.states[:, order]), seconds, answer.bound)

    def top(
        self,
        k: int,
        inputs: Named | None = None,
        given: Named | None = None,
        *,
        method: str | None = None,
        backend: str = "auto",
        seed: int | None = None,
        **options: Any,
    ) -> list[Best]:
        """The `k` assignments with the highest scores, the best first; or fewer, if no more are possible."""
        if not (isinstance(k, Integral) and k >= 1):
            raise Error(f"the number of assignments must be a whole number that is 1 or more, not {k!r}")
        request = self._request("top", method, backend, seed, options)
        graph = self._ground(inputs, request.budget)
        query = Query(graph, evidence.parse_given(given, graph.variables), request.budget, draws=int(k), seed=seed)
        answer, seconds = registry.run("top", request.method, query, request.options)
        request.warn_unless_converged(answer)
        each = (replace(answer, states=states[None]) for states in answer.states)
        ranked = (Best(graph.variables, own, seconds, query.score(own.states[0])) for own in each)
        return [self._staged(best, inputs, query.evidence) for best in ranked]

    def sample(
        self,
        inputs: Named | None = None,
        n: int = 1,
        *,
        given: Named | None = None,
        method: str | None = None,
        backend: str = "auto",
        seed: int | None = None,
        **options: Any,
    ) -> Samples:
        """`n` draws. An input that is the child of a `prob` is drawn too, unless `inputs` has it."""
        if isinstance(inputs, Integral):
            raise Error("the first argument of sample is the inputs", hint=f"for {inputs} draws, write n={inputs}")
        if not (isinstance(n, Integral) and n >= 1):
            raise Error(f"the number of draws must be a whole number that is 1 or more, not {n!r}")
        request = self._request("sample", method, backend, seed, options)
        graph, problem, observed = self._ground_to_draw(inputs, request.budget)
        query = Query(graph, evidence.parse_given(given, graph.variables), request.budget, draws=int(n), seed=seed)
        answer, seconds = registry.run("sample", request.method, query, request.options)
        request.warn_unless_converged(answer)
        others = {name: np.broadcast_to(values, (n, *values.shape)) for name, values in observed.items()}
        others |= draw_normals(problem.draws if problem else (), answer.states, seed, request.budget)
        return self._staged(Samples(graph.variables, answer, seconds, others), inputs, query.evidence)

    def compare(
        self,
        inputs: Named | None = None,
        given: Named | None = None,
        *,
        methods: Iterable[str] | None = None,
        backend: str = "auto",
        seed: int | None = None,
        **options: Any,
    ) -> Comparison:
        """Runs `infer` and `map` by every method, or by these and an exact one, each for up to `seconds`."""
        from pgmlang import comparison

        graph = self._ground(inputs, budget := Budget.parse(options.get("memory")))
        query = Query(graph, evidence.parse_given(given, graph.variables), budget, seed=seed)
        planned = comparison.plan(
            query, methods, options, lambda job, method, own: self._request(job, method, backend, seed, own).options
        )
        return comparison.compare(query, planned, comparison.seconds_of(options))

    def score(
        self, assignment: Named, inputs: Named | None = None, *, backend: str = "auto", memory: Memory = None
    ) -> float:
        """The log-score of a value for every variable: −∞ if it is impossible."""
        graph = self.ground(inputs, backend=backend, memory=memory)
        return score_of(graph, evidence.parse_assignment(assignment, graph.variables))

    def read_evidence(
        self, path: PathLike, inputs: Named | None = None, *, encoding: str | None = None
    ) -> list[dict[str, Value]]:
        """The cases in a UAI evidence file, each ready to pass as `given`."""
        variables = self.ground(inputs).variables
        source = files.read_text(path_of(path, "read_evidence"), encoding, files.MODEL_ENCODING)
        return [
            {
                variables.name_of(number): variables.block_of(number).domain.values[state]
                for number, state in zip(case.variables.tolist(), case.states.tolist(), strict=True)
            }
            for case in uai_evidence.read(source, variables.sizes)
        ]

    def export(self, path: PathLike, inputs: Named | None = None, given: Named | Iterable[Named] | None = None) -> None:
        """Writes the model as `.pgm`, `.uai`, `.LG`, `.bif` or `.xmlbif`.

        Beside a UAI file, `given` (one case, or a list of them) is written to the same name with `.evid` added.
        """
        path = path_of(path, "export")
        format = models.target_format(path)
        if given and format not in ("uai", "lg"):
            raise Error("only a UAI model has a file for evidence", str(path))
        if format == "pgm" and self._compiled:
            if self._compiled.weights:
                raise Error("a .pgm file cannot hold learned weights", str(path), "save the model as .pgmz")
            if inputs or self._compiled.constants:
                raise Error("a .pgm file is copied as it is, without inputs or new constants", str(path), "write .uai")
            files.write(path, self._compiled.source.text)
            return
        graph, problem, _ = self._ground_to_draw(inputs, Budget())
        if problem and problem.draws:
            raise Error(
                f"this format cannot hold the real input '{problem.draws[0].name}'", str(path), "give its values"
            )
        if len(graph.variables.real):
            raise Error("this format cannot hold a real variable", str(path))
        for energy in graph.energies:
            raise Error(f"this format cannot hold the energy '{energy.name}'", str(path), "write it as a factor")
        graph = without_special(graph, Budget(), "this format")
        cases: list[Evidence] = [
            evidence.parse_given(case, graph.variables)
            for case in ([given] if isinstance(given, Mapping) else given or ())
        ]
        text, observations = models.text_of(graph, format, self.name), uai_evidence.write(cases)
        files.write(path, text)
        if given:
            files.write(path.with_name(path.name.removesuffix(".gz") + ".evid"), observations)
