"""Reads and writes UAI evidence.

A *plain* file is one case: `count variable state …`. A *counted* file starts with its number of cases.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pgmlang.base.errors import Error, Source
from pgmlang.graph.arrays import Array
from pgmlang.graph.evidence import Evidence
from pgmlang.io.models.number_stream import Numbers, without_comments


def read(source: Source, sizes: Array) -> list[Evidence]:
    """Read the cases in a file, for a model whose variables have `sizes` states."""
    numbers = Numbers(without_comments(source))
    total = len(numbers.values)
    if total == 0:
        return [Evidence()]
    first = numbers.whole("the first number")
    lines = [words for line in numbers.source.text.split("\n") if (words := line.split())]
    # Both layouts can fit the same numbers, as in `2 0 1 2 1`, so the line breaks decide wherever they show one.
    counted = first > 0 and total != 1 + 2 * first and (total % 2 == 0 or len(lines) > 1)
    if first > 0 and len(lines[0]) == 1 and len(lines) > 1:
        if all(len(words) == 2 for words in lines[1:]):
            counted = False
        elif all(len(words) == 1 + 2 * float(words[0]) for words in lines[1:]):
            counted = True
    numbers.at = int(counted)
    cases = [_case(numbers, sizes) for _ in range(first if counted else 1)]
    if numbers.at < total:
        raise numbers.error(numbers.at, "there is more after the last observation", "check the counts before it")
    return cases


def _case(numbers: Numbers, sizes: Array) -> Evidence:
    count = numbers.whole("the number of observations")
    start = numbers.at
    variables, states = numbers.wholes(2 * count, "a variable and its state").reshape(-1, 2).T
    if (variables >= len(sizes)).any():
        cause = f"there is no such variable: the model's are numbered 0..{len(sizes) - 1}"
        raise numbers.error(start + 2 * np.argmax(variables >= len(sizes)), cause)
    if (states >= sizes[variables]).any():
        at = np.argmax(states >= sizes[variables])
        raise numbers.error(
            start + 2 * at + 1, f"variable {variables[at]} has the states 0..{sizes[variables[at]] - 1}"
        )
    distinct, first, same = np.unique(variables, return_index=True, return_inverse=True)
    if (states != states[first][same]).any():
        at = np.argmax(states != states[first][same])
        raise numbers.error(start + 2 * at, f"variable {variables[at]} is given two different states")
    return Evidence(distinct, states[first])


def write(cases: Sequence[Evidence]) -> str:
    """Return the text of an evidence file: plain for one case, and counted for several."""
    if any(case.soft for case in cases):
        raise Error("a UAI evidence file cannot hold soft evidence")
    records = [[len(c.variables), *np.column_stack([c.variables, c.states]).ravel().tolist()] for c in cases]
    return "".join(
        " ".join(map(str, line)) + "\n" for line in (records if len(cases) == 1 else [[len(cases)], *records])
    )
