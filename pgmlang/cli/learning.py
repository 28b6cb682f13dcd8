"""What `train`, `predict` and `eval` do."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgmlang.cli import arguments
from pgmlang.cli.arguments import Subject
from pgmlang.cli.report import columns, not_converged
from pgmlang.errors import Diverged, plural
from pgmlang.formats import pgmz
from pgmlang.ir.examples import Examples
from pgmlang.model import Model

if TYPE_CHECKING:
    from pgmlang.predictions import Evaluation, Predictions

Flags = dict[str, Any]
_MOST_LABELS = 100


def _read(model: Model, paths: tuple[Path, ...], flags: Flags, labelled: bool) -> Examples:
    options = {name: arguments.literal(value) for name, value in arguments.pairs(flags["data_options"], "-D")}
    return model._read(paths, options.pop("format", None), options, labelled)


def _shared(flags: Flags) -> Flags:
    return {**{name: flags[name] for name in ("method", "backend", "seed")}, **arguments.options(flags["options"])}


def train(flags: Flags) -> None:
    from pgmlang import fitting

    pgmz.check_path(flags["output"])  # before the work, not after
    shared, model = _shared(flags), Subject.open(flags["model"], flags["constants"], ()).model
    fitting.plan(model._text, flags["method"], arguments.options(flags["options"]))  # before reading, which takes long
    data, dev = (_read(model, flags[name], flags, True) if flags[name] else None for name in ("data", "dev"))
    try:
        fitted = model.fit(data, dev, progress=True, trace=flags["trace"], **shared)
    except Diverged as failure:
        path = flags["output"]
        path = path.with_name("diverged-" + path.name) if path.exists() else path  # the old file may be the better
        failure.model.save(path)
        print(f"wrote {path}, with the last weights that were good", file=sys.stderr)
        raise
    fitted.save(flags["output"])
    stages, parameters = fitted.history[len(model.history) :], sum(values.size for values in fitted.params.values())
    seconds = sum(stage["seconds"] for stage in stages)
    print(f"wrote {flags['output']}", file=sys.stderr)
    if flags["as_json"]:
        print(json.dumps({"parameters": parameters, "seconds": seconds, "stages": stages}, allow_nan=False), flush=True)
    else:
        print(
            f"trained {plural(parameters, 'parameter')} on {plural(len(data or ()), 'example')} in {seconds:.1f} s",
            flush=True,
        )


def _decoding(flags: Flags, labelled: bool) -> tuple[Model, Examples, Flags]:
    shared, model = _shared(flags), Subject.open(flags["model"], flags["constants"], ()).model
    if model._text.program.params and not model._text.weights:
        model._text.require_fit()
        print("warning: the model is not trained, and has its first weights", file=sys.stderr)
    observe = [name for names in arguments.joint_names(flags["observe"]) for name in names]
    return (
        model,
        _read(model, flags["data"], flags, labelled),
        {**shared, "observe": observe, "decode": flags["decode"]},
    )


def _say_if_approximate(result: Predictions | Evaluation, count: int) -> None:
    if result._fixed_steps is not None:
        steps = f"{plural(result._fixed_steps, 'step')} of '{result.method}'"
        print(f"the labels are approximate: {steps}, with no test of convergence (tol=0)", file=sys.stderr)
    elif not result.converged:
        where = f" on {len(result.unconverged):,} of {plural(count, 'example')}"
        print(not_converged(result.method, where), file=sys.stderr)
    elif not result.exact:
        print(f"the labels are approximate: '{result.method}' converged on every example", file=sys.stderr)


def predict(flags: Flags) -> None:
    from pgmlang.predictions import check_path

    output = flags["output"]
    if output:
        check_path(output)
    model, data, options = _decoding(flags, False)
    predictions = model.predict(data, marginals=flags["marginals"], **options)
    if output:
        predictions.save(output)
        print(f"wrote {output}", file=sys.stderr)
    if flags["as_json"]:
        print(json.dumps(predictions.to_dict(), allow_nan=False), flush=True)
    elif not output:
        print(predictions._text(), end="", flush=True)
    _say_if_approximate(predictions, len(data))


def evaluate(flags: Flags) -> None:
    model, data, options = _decoding(flags, True)
    result = model.evaluate(data, **options)
    print(json.dumps(result.to_dict(), allow_nan=False) if flags["as_json"] else _text(result), flush=True)
    _say_if_approximate(result, len(data))


def _text(result: Evaluation) -> str:
    title, table = ("entity", result.entities) if result.entities else ("label", result.labels)
    rows = [
        [name or "(any)", *(f"{own[key]:.4f}" for key in ("precision", "recall", "f1")), f"{own['support']:,}"]
        for name, own in sorted(table.items())[:_MOST_LABELS]
    ]
    more = ["... use --json for all"] * (len(table) > _MOST_LABELS)
    totals = [["examples", f"{result.examples:,}"], *([name, f"{value:.4f}"] for name, value in result.items())]
    by_label = [*columns([[title, "precision", "recall", "f1", "support"], *rows]), *more, ""] if rows else []
    return "\n".join([*by_label, *columns(totals)])
