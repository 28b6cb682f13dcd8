"""The values of the loops around an expression, for all their *turns* (iterations) at once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.language import typed_tree as ty


@dataclass(frozen=True, eq=False)
class Frame:
    """The loop values, with a row for each turn of a statement's loop and an axis for each inner loop, as in `sum`."""

    rows: int = 1
    inner: tuple[int, ...] = ()
    values: Mapping[ty.LoopValue, Array] = field(default_factory=dict)  # each broadcasts to [rows, *inner]
    names: Mapping[str, tuple[ty.LoopValue, ...]] = field(default_factory=dict)
    guards: tuple[ex.Expr, ...] = ()  # where one of these is false, the value is not used

    @property
    def depth(self) -> int:
        return len(self.inner)

    def guarded(self, condition: ex.Expr) -> Frame:
        """Return the frame for a value that is used only where `condition` is true."""
        return replace(self, guards=(*self.guards, condition))

    def active(self) -> Array | None:
        """Return where all the constant guards are true, or None if there are none."""
        masks = [guard.value != 0 for guard in self.guards if isinstance(guard, ex.Const)]
        return np.all(np.broadcast_arrays(*masks), axis=0) if masks else None

    def take(self, rows: Array) -> Frame:
        """Return the frame with only these rows."""
        return replace(self, rows=len(rows), values={column: values[rows] for column, values in self.values.items()})
