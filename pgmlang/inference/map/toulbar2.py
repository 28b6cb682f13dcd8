"""`toulbar2`: branch and bound with soft arc consistency (Allouche et al. 2015), by the optional package pytoulbar2.

Its time is exponential at worst, but on sparse or tightly constrained models it often proves an optimum that is out of
the junction tree's reach. It runs in a process of its own, since it has global state and stops by a signal. It takes
whole costs, so scores are rounded, to 10⁻⁹ where their range allows.
"""

from __future__ import annotations

import importlib.util
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pgmlang.base.errors import NotFound, Unsuited
from pgmlang.graph.arrays import Array
from pgmlang.graph.flat import joining, unary_groups
from pgmlang.inference.query import Assignments, Query

_FINEST, _COARSEST = 1e9, 1e6  # costs for a unit of score; with fewer than the second, nothing counts as proven
_MOST_COST = 2.0**52  # of an assignment, so that the solver's sums stay far within 64 bits
_SOLVE = """
import json, sys, time, pytoulbar2
solver, seconds = pytoulbar2.CFN(), int(sys.argv[2])
try:
    solver.Read(sys.argv[1])
    start = time.process_time()
    found = solver.Solve(timeLimit=seconds)
    finished = not seconds or time.process_time() - start < 0.95 * seconds
except solver.Contradiction:
    found, finished = None, True
print("\\n" + json.dumps([found and found[0], finished]))
"""


@dataclass(frozen=True)
class Toulbar2Options:
    seconds: float = 20.0


def check(query: Query) -> None:
    if importlib.util.find_spec("pytoulbar2") is None:
        raise Unsuited("'toulbar2' needs the package pytoulbar2", hint="pip install pytoulbar2")
    query.budget.require(100.0 * numbers_in(query), "handing every table to 'toulbar2'")


def numbers_in(query: Query) -> int:
    """Return about how many numbers the solver would have to read."""
    return sum(group.count * group.entries * (group.arity + 1) for group in query.graph.groups)


def best(query: Query, options: Toulbar2Options, most_seconds: float | None = None) -> Assignments:
    """The solver limits only its search. After `most_seconds` it is stopped whatever it does, with no result."""
    check(query)
    variables = query.graph.variables
    query.require_a_state(query.scores.unary)
    groups = [*unary_groups(query.scores.unary, variables.sizes, variables.state_at), *joining(query.graph)]
    tables = [group.dense().reshape(group.count, -1) for group in groups]
    if query.graph.constant == -math.inf or any((table.max(axis=1) == -np.inf).any() for table in tables):
        raise query.infeasible()
    losses = [table.max(axis=1, keepdims=True) - table for table in tables]
    spread = sum(float(np.where(loss < np.inf, loss, 0.0).max(axis=1).sum()) for loss in losses)
    scale = min(_FINEST, _MOST_COST / max(spread, 1.0))
    count = sum(map(len, losses))
    forbidden = int(spread * scale) + count + 1
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "model.wcsp")).open("w") as file:
            sizes = variables.sizes.tolist()
            print("model", len(sizes), max(sizes, default=0), count, forbidden, *sizes, file=file)
            for group, loss in zip(groups, losses, strict=True):
                costs = np.minimum(np.rint(loss * scale), forbidden).astype(np.int64)
                file.writelines(_functions(group.scopes, group.shape, costs))
        states, finished = _solve(path, options.seconds, most_seconds) if sizes else ([], True)
    if states is None and finished:
        raise query.infeasible()
    if states is None:
        raise NotFound(f"'toulbar2' found no possible assignment in {options.seconds:g} s", hint="raise seconds")
    proven, row = finished and scale >= _COARSEST, np.array(states, np.int64)
    return Assignments(
        row[None], query.score(row) if proven else None, method="toulbar2", exact=proven, converged=finished
    )


def _functions(scopes: Array, shape: tuple[int, ...], costs: Array) -> Iterator[str]:
    """Yield the factors in the WCSP format: the arity, the scope, a default cost, and the states with their costs."""
    rows = "".join(" ".join(map(str, states)) + " %d\n" for states in np.ndindex(shape))
    layout = f"{len(shape)} {'%d ' * len(shape)}0 {math.prod(shape)}\n{rows}"
    for chunk in np.array_split(np.hstack([scopes, costs]), costs.size // 2**16 + 1):
        yield layout * len(chunk) % tuple(chunk.ravel().tolist())


def _solve(path: Path, seconds: float, most_seconds: float | None) -> tuple[list[int] | None, bool]:
    """Return the best assignment that was found, if any was, and whether the search ran to its end."""
    limit = math.ceil(seconds) if seconds < 2**31 else 0
    command = [sys.executable, "-P", "-c", _SOLVE, str(path), str(limit)]
    try:
        child = subprocess.run(command, capture_output=True, text=True, timeout=most_seconds)
    except subprocess.TimeoutExpired:
        return None, False
    if child.returncode:
        raise NotFound(
            f"'toulbar2' failed: {(child.stderr.strip() or 'perhaps it ran out of memory').splitlines()[-1]}"
        )
    states, finished = json.loads(child.stdout.splitlines()[-1])
    return states, finished
