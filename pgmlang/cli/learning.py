"""What `train`, `predict` and `eval` do."""

from __future__ import annotations

import json
import sys
from contextlib import AbstractContextManager, nullcontext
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
    from pgmlang.cluster.shares import Files
    from pgmlang.predictions import Evaluation, Predictions

Flags = dict[str, Any]
_MOST_LABELS = 100


def _how_to_read(flags: Flags) -> tuple[Any, Flags]:
    options = {name: arguments.literal(value) for name, value in arguments.pairs(flags["data_options"], "-D")}
    return options.pop("format", None), options


def _read(model: Model, paths: tuple[Path, ...], flags: Flags, labelled: bool) -> Examples:
    return model._read(paths, *_how_to_read(flags), labelled)


def _data(model: Model, paths: tuple[Path, ...], flags: Flags, labelled: bool) -> Examples | Files:
    """On a cluster, it is for the workers to read."""
    if flags.get("cluster") is None:
        return _read(model, paths, flags, labelled)
    from pgmlang.cluster.shares import Files

    return Files(paths, *_how_to_read(flags))


def _client(flags: Flags) -> AbstractContextManager[Any]:
    if flags["cluster"] is None:
        return nullcontext()
    from pgmlang.cluster.connection import connected

    return connected(flags["cluster"])


def _shared(flags: Flags) -> Flags:
    return {**{name: flags[name] for name in ("method", "backend", "seed")}, **arguments.options(flags["options"])}


def train(flags: Flags) -> None:
    from pgmlang import fitting

    pgmz.check_path(flags["output"])  # before the work, not after
    shared, model = _shared(flags), Subject.open(flags["model"], flags["constants"], ()).model
    fitting.plan(model._text, flags["method"], arguments.options(flags["options"]))  # before reading, which takes long
    data, dev = (_data(model, flags[name], flags, True) if flags[name] else None for name in ("data", "dev"))
    own = {"client": flags["cluster"], **{name: flags[name] for name in ("trace", "checkpoint", "resume")}}
    try:
        fitted = model.fit(data, dev, progress=True, **own, **shared)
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
        count = len(data) if isinstance(data, Examples) else fitted.history[-1].get("examples")
        examples = f" on {plural(count, 'example')}" if count else ""
        print(f"trained {plural(parameters, 'parameter')}{examples} in {seconds:.1f} s", flush=True)


def _decoding(flags: Flags, labelled: bool) -> tuple[Model, Examples | Files, Flags]:
    shared, model = _shared(flags), Subject.open(flags["model"], flags["constants"], ()).model
    if model._text.program.params and not model._text.weights:
        model._text.require_fit()
        print("warning: the model is not trained, and has its first weights", file=sys.stderr)
    observe = [name for names in arguments.joint_names(flags["observe"]) for name in names]
    return (
        model,
        _data(model, flags["data"], flags, labelled),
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
    with _client(flags) as client:  # a worker writes the labels into the data's text
        predictions = model.predict(data, marginals=flags["marginals"], client=client, **options)
        if output:
            predictions.save(output)
            print(f"wrote {output}", file=sys.stderr)
        if flags["as_json"]:
            print(json.dumps(predictions.to_dict(), allow_nan=False), flush=True)
        elif not output:
            print(predictions._text(), end="", flush=True)
    _say_if_approximate(predictions, len(predictions))


def evaluate(flags: Flags) -> None:
    model, data, options = _decoding(flags, True)
    result = model.evaluate(data, **options)
    print(json.dumps(result.to_dict(), allow_nan=False) if flags["as_json"] else _text(result), flush=True)
    _say_if_approximate(result, result.examples)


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
