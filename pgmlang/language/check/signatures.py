"""Matches the arguments of a call to the parameters of a built-in."""

from __future__ import annotations

from collections.abc import Sequence

from pgmlang.base.errors import Error, did_you_mean
from pgmlang.language.syntax import ast


def bind(call: ast.Call, positional: Sequence[str], optional: Sequence[str] = ()) -> dict[str, ast.Node]:
    """Return the arguments by parameter name. A last positional parameter `...` takes one or more, named "0", "1", …"""
    name, given = call.function.name, call.arguments
    usage = f"write {name}({', '.join([*positional, *(f'{option}=...' for option in optional)])})"
    names = [*positional, *optional]
    if positional and positional[-1] == "...":
        names = [*positional[:-1], *map(str, range(max(1, len(given) - len(positional) + 1)))]
    if len(given) > len(names):
        raise Error(f"'{name}' is given too many arguments", given[len(names)].span, usage)
    bound = dict(zip(names, given, strict=False))
    known = [*names, *optional]
    for keyword, value in call.keywords:
        if keyword.name not in known:
            close = did_you_mean(keyword.name, known)
            raise Error(f"'{name}' has no argument '{keyword.name}'{close}", keyword.span, usage)
        if keyword.name in bound:
            raise Error(f"'{keyword.name}' is given twice", keyword.span, usage)
        bound[keyword.name] = value
    if any(parameter not in bound and parameter not in optional for parameter in names):
        raise Error(f"'{name}' is given too few arguments", call.span, usage)
    return {parameter: bound[parameter] for parameter in known if parameter in bound}
