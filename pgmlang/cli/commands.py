"""The commands."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import pgmlang
from pgmlang import resources
from pgmlang.cli import arguments as arg
from pgmlang.cli import check as checking
from pgmlang.cli import report
from pgmlang.cli.arguments import Backend, Subject
from pgmlang.results import Beliefs, Best, Result, Samples

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=f"Bundled models: {', '.join(resources.bundled_models())}.",
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pgmlang {pgmlang.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Inference in probabilistic graphical models, written in a small language or as UAI, BIF or XMLBIF files."""


def _deliver(result: Beliefs | Best | Samples, as_json: bool, output: Path | None) -> None:
    if output:
        result.save(output)
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    else:
        print(report.headline(result) if output else report.text(result))
    if not result.converged:
        advice = "try more iterations (-O iterations=1000), more damping (-O damping=0.8) or -O schedule=sequential"
        print(f"warning: '{result.method}' did not converge, so the answer may be poor; {advice}", file=sys.stderr)
    if output:
        print(f"wrote {output}", file=sys.stderr)


def _check_output(kind: type[Result], output: Path | None) -> None:
    """Before the work, not after."""
    if output:
        kind.check_path(output)


@app.command()
def check(
    model: arg.ModelName,
    constants: arg.Constants = None,
    inputs: arg.Inputs = None,
    options: arg.Options = None,
    backend: arg.BackendName = Backend.auto,
    as_json: arg.AsJson = False,
) -> None:
    """Compile a model; report its variables, its factors and the methods that fit."""
    summary = checking.summarise(Subject.open(model, constants, inputs), backend, arg.options(options))
    print(json.dumps(summary) if as_json else checking.text(summary))


@app.command()
def infer(
    model: arg.ModelName,
    constants: arg.Constants = None,
    inputs: arg.Inputs = None,
    given: arg.Given = None,
    evidence: arg.EvidenceFile = None,
    case: arg.Case = None,
    joint: arg.Joint = None,
    method: arg.Method = None,
    options: arg.Options = None,
    backend: arg.BackendName = Backend.auto,
    seed: arg.Seed = None,
    as_json: arg.AsJson = False,
    output: arg.Output = None,
) -> None:
    """The marginal of every variable, and log Z."""
    _check_output(Beliefs, output)
    settings, subject = arg.options(options), Subject.open(model, constants, inputs)
    known, joints = subject.given(given, evidence, case), arg.joint_names(joint)
    beliefs = subject.model.infer(subject.inputs, known, joint=joints, method=method, backend=backend, seed=seed, **settings)
    _deliver(beliefs, as_json, output)


@app.command("map")
def best(
    model: arg.ModelName,
    constants: arg.Constants = None,
    inputs: arg.Inputs = None,
    given: arg.Given = None,
    evidence: arg.EvidenceFile = None,
    case: arg.Case = None,
    method: arg.Method = None,
    options: arg.Options = None,
    backend: arg.BackendName = Backend.auto,
    seed: arg.Seed = None,
    as_json: arg.AsJson = False,
    output: arg.Output = None,
) -> None:
    """The assignment with the highest score."""
    _check_output(Best, output)
    settings, subject = arg.options(options), Subject.open(model, constants, inputs)
    known = subject.given(given, evidence, case)
    _deliver(subject.model.map(subject.inputs, known, method=method, backend=backend, seed=seed, **settings), as_json, output)


@app.command()
def sample(
    model: arg.ModelName,
    n: Annotated[int, typer.Option("-n", min=1, metavar="N", help="How many draws.")] = 1,
    constants: arg.Constants = None,
    inputs: arg.Inputs = None,
    given: arg.Given = None,
    evidence: arg.EvidenceFile = None,
    case: arg.Case = None,
    method: arg.Method = None,
    options: arg.Options = None,
    backend: arg.BackendName = Backend.auto,
    seed: arg.Seed = None,
    as_json: arg.AsJson = False,
    output: arg.Output = None,
) -> None:
    """Independent draws of all the variables."""
    _check_output(Samples, output)
    settings, subject = arg.options(options), Subject.open(model, constants, inputs)
    known = subject.given(given, evidence, case)
    draws = subject.model.sample(subject.inputs, n, given=known, method=method, backend=backend, seed=seed, **settings)
    _deliver(draws, as_json, output)


@app.command()
def convert(
    model: arg.ModelName,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="A .pgm, .uai, .LG, .bif or .xmlbif file.")],
    constants: arg.Constants = None,
    inputs: arg.Inputs = None,
    given: arg.Given = None,
    evidence: arg.EvidenceFile = None,
) -> None:
    """Write a model in another format. Evidence goes into OUT.evid, beside a UAI file."""
    subject = Subject.open(model, constants, inputs)
    subject.model.export(target, subject.inputs, subject.cases(given, evidence) if given or evidence else None)
    print(f"wrote {target}", file=sys.stderr)
