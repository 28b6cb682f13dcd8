"""Reads and writes UAI results: `PR` (log10 Z), `MAR` (marginals) and `MPE` or `MAP` (an assignment)."""

from __future__ import annotations

import math
import re

import numpy as np

from pgmlang.base.errors import Error, Source, Span
from pgmlang.graph.arrays import Array, offsets
from pgmlang.io.models.number_stream import Numbers, format_numbers, without_comments


def _solution(source: Source, *tasks: str) -> Numbers:
    """Return the numbers of the last solution, without the L or U that marks a bound."""
    source = without_comments(source)
    header = re.match(rf"(?i)\s*({'|'.join(tasks)})\b", source.text)
    if not header:
        raise Error(f"this kind of result starts with {tasks[0]}", Span(source, 0, 1))
    restart = source.text.rfind("-BEGIN-")
    unmarked = Source(source.name, re.sub(r"\s[LU]\s*\Z", "", source.text))
    return Numbers(unmarked, header.end() if restart < 0 else restart + len("-BEGIN-"))


def _only_case(numbers: Numbers, length: int) -> Array:
    """Return the `length` numbers of a solution. The older layout puts the number of cases before them."""
    values = numbers.values
    if len(values) == length + 1 and values[0] == 1:
        numbers.at = 1
    elif len(values) != length:
        raise numbers.error(0, f"one solution for this model has {length:,} numbers, and here are {len(values):,}")
    return values[numbers.at :]


def read_log_z(source: Source) -> float:
    """Read log Z from a PR file, as a natural log."""
    numbers = _solution(source, "PR")
    (value,) = _only_case(numbers, 1)
    if not value < math.inf:
        raise numbers.error(numbers.at, "log10 Z must be a number or -inf")
    return float(value) * math.log(10)


def read_marginals(source: Source, sizes: Array) -> Array:
    """Read the probabilities of all states from a MAR file, variable after variable."""
    numbers = _solution(source, "MAR")
    values = _only_case(numbers, 1 + len(sizes) + int(sizes.sum()))
    counts = np.append(0, 1 + offsets(sizes + 1)[:-1])
    wrong = ~((values >= 0) & (values <= 1 + 1e-6))
    wrong[counts] = values[counts] != np.append(len(sizes), sizes)
    if wrong.any():
        raise numbers.error(
            numbers.at + wrong.argmax(), "this is not the count or the probability that the model needs here"
        )
    return np.delete(values, counts)


def read_assignment(source: Source, sizes: Array) -> Array:
    numbers = _solution(source, "MPE", "MAP")
    _only_case(numbers, 1 + len(sizes))
    numbers.whole("the number of variables", len(sizes), len(sizes))
    states = numbers.wholes(len(sizes), "a state")
    if (states >= sizes).any():
        raise numbers.error(numbers.at - len(sizes) + np.argmax(states >= sizes), "the variable has no such state")
    return states


def write_log_z(log_z: float) -> str:
    return f"PR\n{log_z / math.log(10):.15g}\n"


def write_marginals(probabilities: Array, sizes: Array) -> str:
    return f"MAR\n{len(sizes)} {format_numbers(np.insert(probabilities, offsets(sizes)[:-1], sizes))}\n"


def write_assignment(states: Array, task: str) -> str:
    return f"{task}\n{len(states)} {format_numbers(states)}\n"
