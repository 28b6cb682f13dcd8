"""The methods of `Model` that draw. They import what they need when they are called."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pgmlang import evidence
from pgmlang.arguments import Named, named, names
from pgmlang.errors import Error, TooLarge, Unsuited, did_you_mean, plural, require_names
from pgmlang.inference import registry
from pgmlang.inference.options import RELAXED
from pgmlang.inference.query import Answer, Query
from pgmlang.ir.evidence import Evidence
from pgmlang.ir.graph import FactorGraph
from pgmlang.ir.problem import Problem
from pgmlang.ir.trace import Trace
from pgmlang.ir.variables import Variables
from pgmlang.learnable import Learnable
from pgmlang.limits import Budget
from pgmlang.results import Beliefs, Best, Result
from pgmlang.viz import scene as scenes
from pgmlang.viz.picture import Picture, for_notebook, printable
from pgmlang.viz.scene import Scene

R = TypeVar("R", bound=Result)

VIEWS = ("graph", "plates", "marginals", "map", "convergence", "surface", "learning")

_GLANCE = Budget(2e7)  # what a notebook may spend, unasked, on grounding a model


class Drawable(Learnable):
    name: str
    _problem: Problem | None
    infer: Callable[..., Beliefs]
    map: Callable[..., Best]
    _ground: Callable[..., FactorGraph]
    _request: Callable[..., Any]

    def show(
        self,
        inputs: Named | None = None,
        given: Named | None = None,
        *,
        view: str | None = None,
        var: str | Iterable[str] | None = None,
        param: str | None = None,
        method: str | None = None,
        **options: Any,
    ) -> Picture:
        """A small model as a graph with its marginals, and any other as plates; or a `view`; or a `param`.

        The views are graph, plates, marginals, map, convergence, surface and learning. `var` names the array to draw
        as an image, or the two variables of a surface. `method` and `options` are those of `infer` or `map`.
        """
        inputs, given = named(inputs, "inputs"), named(given, "given")
        chosen = [] if var is None else names(var, "var")
        if view is not None and view not in VIEWS:
            raise Error(f"there is no view '{view}'{did_you_mean(str(view), VIEWS)}", hint=f"use {', '.join(VIEWS)}")
        if param is not None and view is not None:
            raise Error("a picture shows a view or a parameter, not both")
        if chosen and (param is not None or view not in (None, "marginals", "map", "surface")):
            raise Error("only the views marginals, map and surface take the name of a variable")
        if param is not None:
            return self._parameter(str(param))
        if view == "learning":
            return self._learning()
        if view in ("convergence", "surface"):
            return self._run(view, inputs, given, chosen, method, options)
        if view in ("marginals", "map") or chosen:
            if len(chosen) > 1:
                raise Error("an image shows one array of variables")
            return (self.map if view == "map" else self.infer)(inputs, given, method=method, **options).show(*chosen)
        budget = self._asked(method, options).budget  # whatever is drawn, a faulty option is reported
        scene = self._scene(inputs, given, view, budget)
        if scene is None or scene.graph is None:
            return self._plates(scene)
        if method or (view is None and (given or not self._untrained)):
            with suppress(*(() if method else (TooLarge, Unsuited))):
                return self.infer(inputs, given, method=method, **options)._draw(scene)
        return _network(scene)

    def _repr_svg_(self) -> str | None:
        def glance() -> Picture:
            scene = None
            with suppress(TooLarge):
                scene = self._scene(None, None, None, _GLANCE)
            return self._plates(scene) if scene is None or scene.graph is None else _network(scene)

        return for_notebook(glance)

    @property
    def _untrained(self) -> bool:
        return bool(self._compiled and self._compiled.program.params and not self._compiled.weights)

    def _asked(self, method: str | None, options: Named, job: str = "infer") -> Any:
        options = dict(options)
        return self._request(job, method, options.pop("backend", "auto"), options.pop("seed", None), options)

    def _scene(self, inputs: Named | None, given: Named | None, view: str | None, budget: Budget) -> Scene | None:
        """None if the variables depend on data that is not there. It is grounded only if the graph is to be drawn."""
        model = self
        if self._compiled is None:
            assert self._problem is not None
            variables = (self._ground(inputs, budget) if inputs else self._problem).variables  # inputs are refused
        elif not (inputs or given or view == "graph") and self._compiled.needs_data():
            return None
        else:
            program = self._compiled.program
            if inputs and not given and self._untrained and (program.features or program.auto):
                model = self._with(self._compiled.stand_in(self._examples([inputs], False), budget), ())
            variables = model._text.variables(model._inputs(inputs), budget)
        known = evidence.parse_given(given, variables)
        scene = Scene(self.name, variables, evidence=known, remark=plural(len(variables), "variable"))
        if view == "plates" or (view is None and not scenes.readable(variables)):
            return scene
        if len(variables) > scenes.MOST_NODES:
            cause = f"a graph is drawn with up to {scenes.MOST_NODES} variables, and this has {len(variables):,}"
            raise TooLarge(cause, hint="use the view 'plates' or 'marginals', or make the model smaller")
        try:
            graph = model._ground(inputs, budget)
            if (edges := scenes.edge_count(graph)) > (most := scenes.MOST_EDGES if view else scenes.READABLE_EDGES):
                raise TooLarge(f"a graph is drawn with up to {most:,} edges, and this has {edges:,}", hint="use plates")
        except TooLarge:
            if view:
                raise
            return scene
        return replace(scene, graph=graph, inputs=self._beneath(inputs))

    def _beneath(self, inputs: Named | None) -> scenes.Inputs | None:
        from pgmlang import outline

        return outline.beneath(self._text.program, inputs) if inputs and self._compiled else None

    def _staged(self, result: R, inputs: Named | None, known: Evidence) -> R:
        """Tells a result how to get its graph again, since keeping that would keep all its tables."""
        kept = named(inputs, "inputs") if len(result._variables) <= scenes.READABLE else None
        result._stage = partial(self._scene_of, result._variables, kept, known)
        return result

    def _scene_of(self, variables: Variables, inputs: Named | None, known: Evidence, glance: bool) -> Scene:
        scene = None
        with suppress(Error):  # `sample` runs without inputs that the graph needs
            if scenes.readable(variables):
                scene = self._scene(inputs, None, None, _GLANCE if glance else Budget())
        same = scene is not None and len(scene.variables) == len(variables)
        return replace(scene, evidence=known) if scene and same else Scene(self.name, variables, evidence=known)

    def _plates(self, scene: Scene | None) -> Picture:
        from pgmlang import outline
        from pgmlang.viz import plates

        known = scene.evidence if scene else Evidence()
        if self._problem:
            items = outline.plates_of_tables(self._problem, known)
        else:
            items = outline.plates(self._text.program, scene.variables if scene else None, known)
        return plates.picture(self.name, scene.remark if scene else "", items)

    def _parameter(self, name: str) -> Picture:
        from pgmlang.viz import heat

        require_names([name], self._text.program.params, "parameter")
        values, declared = self.params[name], self._text.program.params[name].node.type.axes
        if not values.size:
            raise Error(f"'{name}' has no entries to draw")
        axes = []
        for at, (axis, size) in enumerate(zip(declared, values.shape, strict=True)):
            domain = axis.domain.fixed if axis.domain else None
            features = self.axis(axis.label) if axis.label in self._text.program.features else None
            called = f"axis {at}" if axis.label.isdigit() else axis.label  # a length is no name
            axes.append(heat.Axis.of(called, size, domain.values if domain else features))
        title = f"{name}[{', '.join(axis.label for axis in declared)}]" if declared else name
        return heat.parameter(title, f"in {printable(self.name)}" + ", not trained" * self._untrained, values, axes)

    def _learning(self) -> Picture:
        from pgmlang.viz import charts

        if not any(stage.get("curve") for stage in self._history):
            raise Error("the model has taken no steps of training to draw", hint="draw the result of 'train' or 'fit'")
        return charts.learning(self.name, self._history)

    def _run(
        self,
        view: str,
        inputs: Named | None,
        given: Named | None,
        chosen: list[str],
        method: str | None,
        options: Named,
    ) -> Picture:
        """The views of an engine's steps. The method is the file's, if that takes steps."""
        from pgmlang import landscape
        from pgmlang.viz import charts

        graph = self._ground(inputs, Budget.parse(options.get("memory")))
        default = self._asked(None, {}).method
        if method is None and view == "surface":
            method = default if default in RELAXED else "gradient"
        elif method is None and default in ("auto", "exact", "enumerate"):
            method = "gradient" if graph.energies or len(graph.variables.real) else "bp"
        engine = registry.ENGINES.get(str(method))
        job = "map" if engine and "infer" not in engine.jobs else "infer"
        request = self._asked(method, options, job)
        query = Query(graph, evidence.parse_given(given, graph.variables), request.budget, seed=options.get("seed"))
        if view == "convergence":
            trace = Trace(detailed=False)
            answer, _ = registry.run(job, request.method, replace(query, trace=trace), request.options)
            if not any(frame.numbers for frame in trace.frames):
                raise Error(f"'{answer.method}' takes no steps to draw", hint="use the method bp, trw or gradient")
            return charts.convergence(self.name, _status(answer), trace)
        if request.method not in RELAXED:
            raise Error(f"a surface shows the method gradient or meanfield, not '{request.method}'")
        if len(graph.variables) > landscape.MOST_VARIABLES:
            raise TooLarge(f"a surface is drawn for a model of up to {landscape.MOST_VARIABLES:,} variables")
        answer, found = landscape.survey(query, request.options, chosen)
        others = len(graph.variables) - len(query.evidence.variables) - 2
        held = f"; with {plural(others, 'other variable')} held where the descent ended" * (others > 0)
        return charts.surface(self.name, _status(answer) + held, found)


def _status(answer: Answer) -> str:
    return f"{answer.method}, {'converged' if answer.converged else 'NOT converged'} after {answer.iterations} steps"


def _network(scene: Scene) -> Picture:
    from pgmlang.viz import network

    return network.picture(scene)
