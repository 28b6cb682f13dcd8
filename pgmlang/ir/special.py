"""Factors that are never tabulated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from pgmlang.ir.arrays import Array
from pgmlang.ir.expr import Site


@dataclass(frozen=True, eq=False)
class SpecialGroup:
    """The factors of one line, whose scopes may differ in length."""

    kind: ClassVar[str]
    name: str
    site: Site
    scope_at: Array  # [factors + 1], into `scope`
    scope: Array  # int32; no variable twice in one factor

    @property
    def count(self) -> int:
        return len(self.scope_at) - 1

    def score(self, states: Array) -> Array:
        """The sum of the factors, for states [..., variables]."""
        raise NotImplementedError
