"""The `%%pgm` cell magic, which `%load_ext pgmlang` adds to IPython and Jupyter."""

from __future__ import annotations

import keyword
import shlex
from typing import Any

from pgmlang.api.loading import compile
from pgmlang.api.model import Model
from pgmlang.base.errors import Error
from pgmlang.io.text_input import literal

_USAGE = "write %%pgm NAME, and then any constants: %%pgm magnet N=4 J=0.3"


class CellError(Error):
    """IPython shows its message with no traceback, and the cell still fails."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def _parse(line: str) -> tuple[str, dict[str, Any]]:
    """Returns the name of the Python variable and the constants from the magic's first line."""
    try:
        words = shlex.split(line, comments=True)
    except ValueError:
        raise Error("a quote in the first line is never closed", hint=_USAGE) from None
    name = words.pop(0) if words and "=" not in words[0] else "model"
    if not name.isidentifier() or keyword.iskeyword(name):
        raise Error(f"{name!r} cannot be the name of a Python variable", hint=_USAGE)
    const = {}
    for word in words:
        key, _, value = word.partition("=")
        if not (key and value):
            raise Error(f"expected NAME=VALUE, but got {word!r}", hint=_USAGE)
        const[key] = literal(value)
    return name, const


def register(shell: Any) -> None:
    def pgm(line: str, cell: str) -> Model:
        """%%pgm [NAME] [CONSTANT=VALUE ...]

        Compiles the cell into the Python variable NAME, which is `model` if left out.
        """
        try:
            name, const = _parse(line)
            model = compile("\n" + cell, const)  # so that lines are numbered as in the cell
        except Error as failure:
            raise CellError(failure.cause, failure.at, failure.hint) from None
        model.name = model._definition.require_compiled().program.name or name  # the title of its pictures
        shell.user_ns[name] = model
        return model

    shell.register_magic_function(pgm, "cell", "pgm")
