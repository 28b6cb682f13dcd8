"""What the text of the flags means."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from pgmlang.api.loading import load
from pgmlang.api.model import Model
from pgmlang.base.errors import Error
from pgmlang.io.inputs import read
from pgmlang.io.text_input import Wanted, literal

_NOT_OPTIONS = (
    "self",
    "inputs",
    "given",
    "do",
    "evidence",
    "joint",
    "method",
    "backend",
    "seed",
    "n",
    "data",
    "dev",
    "progress",
    "trace",
    "client",
    "checkpoint",
    "resume",
    "methods",
    "marginals",
    "observe",
    "target",
    "decode",
)


def pairs(texts: Sequence[str], flag: str) -> list[tuple[str, str]]:
    split = []
    for text in texts:
        name, equals, value = text.partition("=")
        if not (name.strip() and equals and value.strip()):
            raise click.BadParameter(f"expected NAME=VALUE, but got {text!r}", param_hint=flag)
        split.append((name.strip(), value.strip()))
    return split


def constants_of(texts: Sequence[str]) -> dict[str, Any]:
    """Returns the values of the `--set` flags by name."""
    return {key: literal(value) for key, value in pairs(texts, "--set")}


def options(texts: Sequence[str]) -> dict[str, Any]:
    values = {name: literal(value) for name, value in pairs(texts, "-O")}
    refuse_options(values.keys() & _NOT_OPTIONS)
    return values


def refuse_options(names: set[str]) -> None:
    """Raises a usage error if there are any names. They were given with -O, but are not options of a method."""
    if names:
        raise click.BadParameter(f"'{min(names)}' is not an option of a method", param_hint="-O")


def joint_names(texts: Sequence[str]) -> list[list[str]]:
    """Splits each text into names at its commas, but not at those in brackets, as in `s[0,1]`."""
    return [[name.strip() for name in re.split(r",(?![^\[]*\])", text)] for text in texts]


@dataclass
class Subject:
    """A model, with the data that the command line gives it."""

    model: Model
    inputs: dict[str, Any]
    encoding: str | None = None  # of the text files

    @classmethod
    def open(cls, name: str, constants: Sequence[str], inputs: Sequence[str], encoding: str | None = None) -> Subject:
        const, files = constants_of(constants), pairs(inputs, "--input")
        model = load(name, const, encoding=encoding)
        return cls(model, {key: _read_input(model, key, value, encoding) for key, value in files}, encoding)

    def cases(self, given: Sequence[str], file: Path | None, flag: str = "--given") -> list[dict[str, Any]]:
        """Returns the cases of the evidence file, each with the `--given` values added."""
        stated = [(name, self._evidence_value(name, value)) for name, value in pairs(given, flag)]
        cases: list[dict[str, Any]] = (
            [*self.model.read_evidence(file, self.inputs, encoding=self.encoding)] if file else [{}]
        )
        for case in cases:
            for name, value in stated:
                while name in case:  # the same variable again: keep both, so that a contradiction is reported
                    name += " "
                case[name] = value
        return cases

    def given(self, given: Sequence[str], file: Path | None, case: int | None) -> dict[str, Any]:
        cases = self.cases(given, file)
        if (case or 1) > len(cases) or (case is None and len(cases) > 1):
            hint = f"choose one with --case 1 to --case {len(cases)}" if len(cases) > 1 else "leave out --case"
            raise Error(
                f"the evidence has {len(cases)} case{'s' * (len(cases) > 1)}", str(file) if file else None, hint
            )
        if file and not cases[(case or 1) - 1]:
            print(f"{file}: nothing is observed", file=sys.stderr)
        return cases[(case or 1) - 1]

    def interventions(self, do: Sequence[str]) -> dict[str, Any] | None:
        """Returns the values of `--do`, or None if there are none."""
        return self.cases(do, None, "--do")[0] or None

    def _evidence_value(self, name: str, text: str) -> Any:
        """Returns the list or dict that the text spells, unless it is a value of the variable, as `[0,40]` may be."""
        return literal(text) if text[0] in "[{" and text not in self.model.domain(name, self.inputs) else text


def _read_input(model: Model, name: str, text: str, encoding: str | None) -> Any:
    compiled = model._definition.compiled
    if compiled is None or (node := compiled.program.inputs.get(name)) is None:
        return text  # grounding will say that there is no such input
    if text[0] == "[" and isinstance(literal(text), list):
        return literal(text)
    spec = node.type.domain
    wanted = Wanted(
        name,
        tuple(axis.known for axis in node.type.axes),
        node.type.dtype == "text",
        spec.fixed if spec else None,
        compiled.reading.columns.get(name),
    )
    if not node.rank and not re.search(r"\.[a-zA-Z]{2,4}\Z|/", text):  # a single value needs no file
        return text if wanted.text else literal(text)
    if re.fullmatch(r"[^/,]+(,[^/,]+)+", text) and not os.path.exists(text):
        raise Error(
            f"there is no file '{text}'", hint=f"to give the values themselves, write --input '{name}=[{text}]'"
        )
    return read(Path(text), wanted, encoding)
