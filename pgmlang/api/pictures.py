"""Chooses and draws the picture of a model. The drawing modules are imported on first use."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from pgmlang.api import queries, scenes, training
from pgmlang.api.definition import Definition
from pgmlang.api.queries import Request
from pgmlang.base.errors import Error, TooLarge, Unsuited, did_you_mean, plural, require_names
from pgmlang.base.limits import Budget
from pgmlang.base.types import Named
from pgmlang.graph.evidence import Evidence
from pgmlang.graph.trace import Trace
from pgmlang.inference import registry
from pgmlang.inference.options import RELAXED
from pgmlang.inference.query import Answer, Query
from pgmlang.viz.picture import Picture, printable
from pgmlang.viz.scene import Scene

VIEWS = ("graph", "plates", "marginals", "map", "convergence", "surface", "learning")


def show(
    model: Definition,
    inputs: Named,
    given: Named,
    view: str | None,
    variables: list[str],
    param: str | None,
    settings: Named,
) -> Picture:
    """Returns the picture that `Model.show` describes. `settings` holds the method of inference and its options."""
    if view is not None and view not in VIEWS:
        raise Error(f"there is no view '{view}'{did_you_mean(str(view), VIEWS)}", hint=f"use {', '.join(VIEWS)}")
    if param is not None and view is not None:
        raise Error("a picture shows a view or a parameter, not both")
    if variables and (param is not None or view not in (None, "marginals", "map", "surface")):
        raise Error("only the views marginals, map and surface take the name of a variable")
    if param is not None:
        return _parameter(model, str(param))
    if view == "learning":
        return _learning_curves(model)
    if view == "convergence":
        return _convergence(model, *_iterative_run(model, view, inputs, given, settings))
    if view == "surface":
        _, request, query = _iterative_run(model, view, inputs, given, settings)
        return _surface(model, request, query, variables)
    if view in ("marginals", "map") or variables:
        if len(variables) > 1:
            raise Error("an image shows one array of variables")
        return (queries.best if view == "map" else queries.infer)(model, inputs, given, **settings).show(*variables)
    budget = Request.parse(model, "infer", settings).budget  # whatever is drawn, a faulty option is reported
    scene, method = scenes.of_model(model, inputs, given, view, budget), settings.get("method")
    if scene and scene.graph is not None and (method or (view is None and (given or not model.untrained))):
        with suppress(*(() if method else (TooLarge, Unsuited))):
            return queries.infer(model, inputs, given, **settings)._draw(scene)
    return _structure(model, scene)


def preview(model: Definition) -> Picture:
    """Returns the picture that a notebook displays for a model. It runs no inference."""
    scene = None
    with suppress(TooLarge):
        scene = scenes.of_model(model, None, None, None, scenes.NOTEBOOK_BUDGET)
    return _structure(model, scene)


def _structure(model: Definition, scene: Scene | None) -> Picture:
    """Draws the scene's graph if it has one, and otherwise plates."""
    if scene and scene.graph is not None:
        from pgmlang.viz import factor_graph

        return factor_graph.picture(scene)
    from pgmlang.api import outline
    from pgmlang.viz import plates

    observed = scene.evidence if scene else Evidence()
    if model.tables:
        items = outline.plates_of_tables(model.tables, observed)
    else:
        items = outline.plates(model.require_compiled().program, scene.variables if scene else None, observed)
    return plates.picture(model.name, scene.remark if scene else "", items)


def _parameter(model: Definition, name: str) -> Picture:
    from pgmlang.viz import heatmap

    program = model.require_compiled().program
    require_names([name], program.params, "parameter")
    values, declared = training.params(model)[name], program.params[name].node.type.axes
    if not values.size:
        raise Error(f"'{name}' has no entries to draw")
    axes = []
    for position, (axis, size) in enumerate(zip(declared, values.shape, strict=True)):
        domain = axis.domain.fixed if axis.domain else None
        features = model.axis(axis.label) if axis.label in program.features else None
        axis_name = f"axis {position}" if axis.label.isdigit() else axis.label
        axes.append(heatmap.Axis.of(axis_name, size, domain.values if domain else features))
    title = f"{name}[{', '.join(axis.label for axis in declared)}]" if declared else name
    return heatmap.parameter(title, f"in {printable(model.name)}" + ", not trained" * model.untrained, values, axes)


def _learning_curves(model: Definition) -> Picture:
    from pgmlang.viz import charts

    if not any(stage.get("curve") for stage in model.history):
        raise Error("the model has taken no steps of training to draw", hint="draw the result of 'train' or 'fit'")
    return charts.learning(model.name, model.history)


def _iterative_run(
    model: Definition, view: str, inputs: Named, given: Named, settings: Named
) -> tuple[str, Request, Query]:
    """Returns the job, request and query of a run whose steps are drawn. The file's method is used if it iterates."""
    graph = model.ground(inputs, Budget.parse(settings.get("memory")))
    method, default = settings.get("method"), Request.parse(model, "infer", {}).method
    if method is None and view == "surface":
        method = default if default in RELAXED else "gradient"
    elif method is None and default in ("auto", "exact", "enumerate"):
        method = "gradient" if graph.energies or len(graph.variables.real) else "bp"
    engine = registry.ENGINES.get(str(method))
    job = "map" if engine and "infer" not in engine.jobs else "infer"
    request = Request.parse(model, job, {**settings, "method": method})
    return job, request, request.query(graph, given)


def _convergence(model: Definition, job: str, request: Request, query: Query) -> Picture:
    from pgmlang.viz import charts

    trace = Trace(detailed=False)
    answer, _ = registry.run(job, request.method, replace(query, trace=trace), request.options)
    if not any(frame.numbers for frame in trace.frames):
        raise Error(f"'{answer.method}' takes no steps to draw", hint="use the method bp, trw or gradient")
    return charts.convergence(model.name, _status(answer), trace)


def _surface(model: Definition, request: Request, query: Query, variables: list[str]) -> Picture:
    from pgmlang.api import landscape
    from pgmlang.viz import charts

    if request.method not in RELAXED:
        raise Error(f"a surface shows the method gradient or meanfield, not '{request.method}'")
    if len(query.graph.variables) > landscape.MOST_VARIABLES:
        raise TooLarge(f"a surface is drawn for a model of up to {landscape.MOST_VARIABLES:,} variables")
    answer, surface = landscape.survey(query, request.options, variables)
    others = len(query.graph.variables) - len(query.evidence.variables) - 2
    held = f"; with {plural(others, 'other variable')} held where the descent ended" * (others > 0)
    return charts.surface(model.name, _status(answer) + held, surface)


def _status(answer: Answer) -> str:
    return f"{answer.method}, {'converged' if answer.converged else 'NOT converged'} after {answer.iterations} steps"
