"""Every limit on the size of a job, each with its reason, and the memory budget."""

from __future__ import annotations

import math
import os
import re
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

from pgmlang.errors import Error, OverBudget, Span

TABLE_ENTRIES = 2**24  # one factor's table, or one variable's states: 128 MB, and seconds to fill
ARITY = 32  # a table has an array axis per variable, and NumPy broadcasts at most 32
RANK = 12  # axes of one array in a model, which share NumPy's 64 with the variables of a factor
VARIABLES = 2**31 - 1  # scopes are int32
NESTING = 100  # the compiler recurses over expressions
EXPANSION = 200_000  # nodes that `let` may add to one statement: each use copies it, so growth can be exponential
SCORE = 1e100  # so that no sum of scores overflows; a larger one is an error, and one below minus this is −∞
OFFSET = 1e6  # the most that a compact form may take out of a table: adding it back costs 6 of 16 digits
SKIP_PAIRS = 10**6  # a frequent word forms a clique
MODEL_BYTES = 16 * 2**20  # of .pgm text; larger tables belong in inputs
FILE_BYTES = 2 * 2**30  # of any other file, once unzipped

_ALWAYS_AFFORDABLE = 2**25  # below this, asking the system for its free memory costs more than the job
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def is_wide(variables: Any, log2_entries: Any) -> Any:
    """Whether a count or a noisy-OR of this size is better off without a table. Also for arrays of sizes."""
    return (variables >= 6) | (log2_entries > 20)


@dataclass(frozen=True)
class Budget:
    """What one call may use: bytes, which with no `limit` are half of those available, and a back end."""

    limit: float | None = None
    backend: str = "cpu"

    @classmethod
    def parse(cls, memory: object, backend: str = "cpu") -> Budget:
        """Reads the `memory` option: bytes, or text such as `4GB`."""
        if memory is None:
            return cls(None, backend)
        if isinstance(memory, Real) and float(memory) > 0:
            return cls(float(memory), backend)
        if match := re.fullmatch(r"(\d+\.?\d*(?:e\d+)?) *([kmgt]?)b?", str(memory).strip().lower()):
            return cls(float(match[1]) * _UNITS[match[2]], backend)
        raise Error(f"memory must be a number of bytes or a size such as '4GB', not {memory!r}")

    @cached_property
    def bytes(self) -> float:
        return _available_memory() / 2 if self.limit is None else self.limit

    def allows(self, needed: float) -> bool:
        return (self.limit is None and needed < _ALWAYS_AFFORDABLE) or needed <= self.bytes

    def require(self, needed: float, what: str, at: Span | str | None = None, remedy: str = "") -> None:
        """Refuses `what` if it needs more bytes than the budget."""
        if not self.allows(needed):
            raise OverBudget(
                f"{what} needs {show_bytes(needed)}, more than the memory limit of {show_bytes(self.bytes)}",
                at,
                f"{remedy or 'make the model smaller'}, or raise the limit with the option memory= (-O memory=16GB)",
            )


def show_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{min(count, 1e300) / size:.3g} {unit}"
    return f"{count:.0f} bytes"


def show_count(log2_count: float) -> str:
    """A count that may be too large for a float, given by its logarithm."""
    if log2_count < 40:
        return f"{round(2**log2_count):,}"
    return f"about 10^{log2_count * math.log10(2):.0f}"


def _available_memory() -> float:
    """Free memory, or the container's limit if that is lower."""
    found = []
    for path, pattern, unit in (
        ("/proc/meminfo", r"MemAvailable:\s*(\d+)", 1024),
        ("/sys/fs/cgroup/memory.max", r"(\d+)", 1),
        ("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"(\d+)", 1),
    ):
        try:
            if match := re.search(pattern, Path(path).read_text()):
                found.append(int(match[1]) * unit)
        except OSError:
            continue
    if found:
        return min(found)
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return 8e9  # Windows offers neither; assume a small laptop
