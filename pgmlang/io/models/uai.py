"""Reads and writes UAI models.

A table's last variable, as listed, changes fastest. `.LG` holds natural logs in the same layout.
"""

from __future__ import annotations

import re

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import Error, Source, Span
from pgmlang.graph.arrays import Array, equal_rows, offsets
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.groups import FactorGroup
from pgmlang.graph.problem import Potential, Problem
from pgmlang.graph.variables import Block, Domain, Variables
from pgmlang.io.models.number_stream import Numbers, format_numbers, reserve_text, without_comments

HEADER = re.compile(r"(?im)^[^\S\n]*(MARKOV|BAYES)(?=(?:\s|#.*|^c(?!\S).*)++[-+\d]|\s*\Z)")


def read(source: Source, logs: bool) -> Problem:
    """Read a model, naming its variables `x[0]`, `x[1]`, …. Tables are not normalised, as that would change Z."""
    source = without_comments(source)
    header = HEADER.search(source.text, 0, 10_000)
    if not header:
        start = len(source.text) - len(source.text.lstrip())
        raise Error(
            "a UAI model starts with MARKOV or BAYES, then the number of variables", Span(source, start, start + 1)
        )
    numbers = Numbers(source, header.end())
    count = numbers.whole("the number of variables", 0, limits.VARIABLES)
    sizes = numbers.wholes(count, "a variable's number of states", 1, limits.TABLE_ENTRIES)
    scope_at = _find_scopes(numbers, numbers.whole("the number of factors"))
    arities = numbers.values[scope_at - 1].astype(np.int64)
    by_arity = {arity: np.flatnonzero(arities == arity) for arity in np.unique(arities).tolist()}
    scopes = {arity: _scopes(numbers, scope_at[rows], arity, count) for arity, rows in by_arity.items()}
    entries = np.empty(len(arities))
    for arity, rows in by_arity.items():
        entries[rows] = sizes[scopes[arity]].prod(axis=1, dtype=float)
    table_at = _find_tables(numbers, entries, scope_at, logs)
    potentials = []
    for arity, rows in by_arity.items():
        for alike in equal_rows(sizes[scopes[arity]]):
            shape = tuple(sizes[scopes[arity][alike[0]]].tolist())
            windows = np.lib.stride_tricks.sliding_window_view(numbers.values, int(entries[rows[alike[0]]]))
            tables = windows[table_at[rows[alike]]].reshape(len(alike), *shape)
            with np.errstate(divide="ignore"):
                tables = tables if logs else np.log(tables, out=tables)
            name = "table " + "x".join(map(str, shape))
            potentials.append(Potential(name, scopes[arity][alike], shape, tables, header[1].upper() == "BAYES"))
    block = Block("x", (count,), Domain(range(sizes.max(initial=1))), 0, sizes=sizes)
    return Problem(Variables([block]), tuple(potentials))


def _find_scopes(numbers: Numbers, factors: int) -> Array:
    """Return where each scope starts. Each depends on the length of the one before, hence the loop."""
    values, at = numbers.values.data, numbers.at
    if factors > len(values) - at:
        raise numbers.ended(f"the scopes of its {factors:,} factors")
    starts = np.empty(factors, np.int64)
    places, allowed = starts.data, {float(arity): arity for arity in range(limits.ARITY + 1)}
    for factor in range(factors):
        if at >= len(values) or values[at] not in allowed:
            numbers.at = at
            numbers.whole(f"the number of variables in factor {factor}", 0, limits.ARITY)
        places[factor] = at + 1
        at += 1 + allowed[values[at]]
    if at > len(values):
        raise numbers.ended("the end of the last scope")
    numbers.at = at
    return starts


def _scopes(numbers: Numbers, starts: Array, arity: int, count: int) -> Array:
    places = starts[:, None] + np.arange(arity)
    scopes = numbers.values[places]
    wrong = ~((scopes >= 0) & (scopes < count) & (scopes == np.floor(scopes)))
    if wrong.any():
        raise numbers.error(places[wrong][0], f"there is no such variable: they are numbered 0..{count - 1}")
    twice = (np.diff(np.sort(scopes, axis=1), axis=1) == 0).any(axis=1)
    if twice.any():
        raise numbers.error(starts[twice][0], "this scope lists a variable twice")
    return scopes.astype(np.int32)


def _find_tables(numbers: Numbers, entries: Array, scope_at: Array, logs: bool) -> Array:
    """Check all the tables, and return where each one's values start."""
    values = numbers.values
    if entries.max(initial=0) > limits.TABLE_ENTRIES:
        cause = f"this factor's table would have {entries.max():.3g} entries, and the limit is {limits.TABLE_ENTRIES:,}"
        raise numbers.error(scope_at[entries.argmax()], cause)
    starts = numbers.at + offsets(entries.astype(np.int64) + 1)
    present = starts[:-1][starts[:-1] < len(values)]
    wrong = np.flatnonzero(values[present] != entries[: len(present)])
    if len(wrong):
        cause = f"the table of factor {wrong[0]} must start with its number of entries, {entries[wrong[0]]:.0f}"
        raise numbers.error(present[wrong[0]], cause, "check its scope, and that the table before it is complete")
    if starts[-1] > len(values):
        raise numbers.ended(f"the end of the table of factor {np.searchsorted(starts, len(values), 'right') - 1}")
    if starts[-1] < len(values):
        raise numbers.error(starts[-1], "there is more after the last table", "check the number of factors")
    tables = values[numbers.at :]
    valid = (tables <= limits.SCORE) if logs else (tables < np.inf) & (tables >= 0)
    if not valid.all():
        need = (
            f"a log-value must be -inf or a number up to {limits.SCORE:g}"
            if logs
            else "a table's values must be finite and not negative"
        )
        raise numbers.error(numbers.at + valid.argmin(), need, None if logs else "a file of logs is named .LG")
    return starts[:-1] + 1


def write(graph: FactorGraph, logs: bool) -> str:
    sizes, groups = graph.variables.sizes, list(graph.groups)
    reserve_text(graph)
    children = np.concatenate([np.empty(0, int), *(group.scopes[:, -1] for group in groups)])
    bayes = all(g.conditional for g in groups) and np.array_equal(np.sort(children), np.arange(len(sizes)))
    bayes = bayes and not graph.constant
    # A constant is a factor of no variables: several, if it is too large for one number.
    parts = 1 if logs or not np.isfinite(graph.constant) else int(min(abs(graph.constant) // 600, 1e6)) + 1
    if graph.constant:
        groups.append(FactorGroup("", np.empty((parts, 0), np.int32), np.array([graph.constant / parts])))
    scopes = [" ".join(map(str, [g.arity, *scope])) for g in groups for scope in g.scopes.tolist()]
    tables = [
        f"\n{g.entries}\n{format_numbers(table)}" for g in groups for table in (g.dense() if logs else _potentials(g))
    ]
    order = np.argsort(children).tolist() if bayes else range(len(scopes))
    lines = ["BAYES" if bayes else "MARKOV", str(len(sizes)), " ".join(map(str, sizes.tolist())), str(len(scopes))]
    return "\n".join([*lines, *(scopes[at] for at in order), *(tables[at] for at in order), ""])


def _potentials(group: FactorGroup) -> Array:
    scores = group.dense()
    if np.abs(scores[scores > -np.inf]).max(initial=0) > 700:
        cause = f"the scores of '{group.name}' are too extreme for a .uai file, which holds exp(score)"
        raise Error(cause, hint="write a .LG file, which holds the scores themselves")
    return np.asarray(np.exp(scores))
