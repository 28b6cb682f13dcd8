"""What `pgmlang check` reports."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pgmlang.base import limits
from pgmlang.base.errors import Error, Source, listing, plural
from pgmlang.base.limits import Budget
from pgmlang.cli import arguments
from pgmlang.cli.arguments import Subject
from pgmlang.cli.report import columns
from pgmlang.factors.potentials import factor_graph
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.flat import joining
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.special import SpecialGroup
from pgmlang.inference import options as method_options
from pgmlang.inference import registry
from pgmlang.inference.query import Query
from pgmlang.inference.variational.special_messages import send_nanoseconds
from pgmlang.io.models import registry as models
from pgmlang.kernels.bp.select import kernel_costs

_MOST_GROUPS = 40


def run(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the summary of the command's model, or raises one error that holds all its mistakes."""
    try:
        subject = Subject.open(flags["model"], flags["constants"], flags["inputs"], flags["encoding"])
        return summarise(subject, flags["backend"], arguments.options(flags["options"]))
    except Error:
        source = _text_of(Path(flags["model"]), flags["encoding"])
        if source and (summary := _examined(source, flags)):
            return summary
        raise


def _text_of(path: Path, encoding: str | None) -> Source | None:
    try:
        content = models.read(path, encoding) if os.path.isfile(path) else None
    except Error:
        return None
    return content if isinstance(content, Source) else None


def _examined(source: Source, flags: Mapping[str, Any]) -> dict[str, Any] | None:
    """Raises the mistakes in the text. If there are none, and it only serves to be imported, returns its summary."""
    from pgmlang.api import checking
    from pgmlang.language import imports
    from pgmlang.language.check.symbol_table import Def

    const = arguments.constants_of(flags["constants"])
    report = checking.examine(source, const, partial(imports.read, encoding=flags["encoding"]))
    budget = Budget.parse(arguments.options(flags["options"]).get("memory"))
    mistakes = checking.with_grounding(report, const, budget) if report.program.variables else report.mistakes
    if len(mistakes) > 1:
        count = f"{'the first ' * (len(mistakes) == limits.MISTAKES)}{len(mistakes)} mistakes"
        raise Error("\n\n".join([*map(str, mistakes), count])) from None
    if mistakes:
        raise mistakes[0] from None
    functions = report.declarations.names.of_kind(Def)
    is_library = functions and not (report.program.variables or report.program.terms)
    return {"model": Path(source.name).stem, "functions": functions} if is_library else None


def _counts(graph: FactorGraph) -> dict[tuple[str, str], int]:
    """Returns the number of factors by name and kind."""
    counts: dict[tuple[str, str], int] = {}
    groups: list[FactorGroup | SpecialGroup] = [*graph.special, *graph.groups]
    for group in groups:
        counts[group.name, group.kind] = counts.get((group.name, group.kind), 0) + group.count
    return counts


def _sweep(query: Query) -> list[dict[str, Any]]:
    """Returns for each group and kernel of `bp` the number of factors, and their estimated time for one sweep."""
    costs = [(g.name, "special", g.count, send_nanoseconds(g.for_messages())) for g in query.graph.special if g.count]
    costs += [(row[0].name, *row[1:]) for row in kernel_costs(query.flat, query.links, joining(query.graph))]
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for name, kernel, count, nanoseconds in costs:
        row = rows.setdefault((name, kernel), {"name": name, "kernel": kernel, "count": 0, "microseconds": 0.0})
        row["count"] += count
        row["microseconds"] += nanoseconds / 1000
    return sorted(rows.values(), key=lambda row: -row["microseconds"])


def summarise(subject: Subject, backend: str, options: dict[str, Any]) -> dict[str, Any]:
    """Returns what `check` reports. Without data, counts are unknown and kinds come from a trial on made-up data."""
    model, memory = subject.model, options.pop("memory", None)
    method_options.parse(method_options.NoOptions, "check", options)
    compiled, budget = model._definition.compiled, Budget.parse(memory)
    energies = dict.fromkeys((term.name, "energy") for term in (compiled.program.energies if compiled else ()))
    if compiled and not subject.inputs and (missing := compiled.needs_data()):
        try:
            kinds: list[tuple[str, str | None]] = [*_counts(factor_graph(compiled.trial(budget), budget))]
        except Error:  # the made-up data may break the model where real data would not
            kinds = [(term.name, None) for term in compiled.program.terms if (term.name, "energy") not in energies]
        groups = [{"name": name, "count": None, "kind": kind} for name, kind in dict.fromkeys([*kinds, *energies])]
        methods = [name for name, engine in registry.ENGINES.items() if engine.energies or not energies]
        return {
            "model": model.name,
            "variables": None,
            "factors": None,
            "groups": groups,
            "methods": methods,
            "needs": missing,
        }
    graph = model.ground(subject.inputs, backend=backend, memory=memory)
    counts = _counts(graph) | dict.fromkeys(energies, 1)
    query = Query(graph, budget=budget)
    methods = [method for method in registry.ENGINES if registry.fits(method, query)]
    return {
        "model": model.name,
        "variables": len(graph.variables),
        "factors": graph.factor_count,
        "groups": [{"name": name, "count": count, "kind": kind} for (name, kind), count in counts.items()],
        "methods": methods,
        "bp": _sweep(query) if "bp" in methods else [],
    }


def text(summary: dict[str, Any]) -> str:
    if "functions" in summary:
        return f"{summary['model']} compiles. It has no variables, and defines {listing(summary['functions'])}."
    groups, methods = summary["groups"], ", ".join(summary["methods"])
    rows = [
        [g["name"], "" if g["count"] is None else f"{g['count']:,}", g["kind"] or "?"] for g in groups[:_MOST_GROUPS]
    ]
    more = [f"  ... and {plural(len(groups) - _MOST_GROUPS, 'more group')} (see --json)"] * (len(groups) > _MOST_GROUPS)
    if "needs" in summary:
        first = f"{summary['model']} compiles. Its size depends on {listing(summary['needs'])} (use --input or --set)."
        last = f"methods: {methods}, as far as the size allows"
    else:
        first = (
            f"{summary['model']}: {plural(summary['variables'], 'variable')}, {plural(summary['factors'], 'factor')}"
        )
        last = f"methods: {methods}"
    lines = [first, *("  " + line for line in columns(rows)), *more, last]
    if sweep := summary.get("bp", [])[:_MOST_GROUPS]:
        rows = [[g["name"], f"{g['count']:,}", g["kernel"], f"{math.ceil(g['microseconds']):,} us"] for g in sweep]
        lines += ["kernels of bp, with the estimated time of a sweep:", *("  " + line for line in columns(rows))]
    return "\n".join(lines)
