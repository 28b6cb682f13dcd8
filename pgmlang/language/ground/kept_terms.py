"""Keeps the factors of lines that read no input, such as a tagger's transitions, for later examples of one size."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property

from pgmlang.factors.potentials import keep_tables
from pgmlang.graph.problem import Potential
from pgmlang.language import typed_tree as ty
from pgmlang.language.ground.context import Context
from pgmlang.language.program import Conditional, Factor, Program, reads

_MOST_BYTES = 2**26  # of all that is kept; past it, the store is emptied
_MOST_ENTRIES = 2**17  # of a line's tables; beside filling larger ones, grounding the line costs little
_BYTES_PER_POTENTIAL = 2**13  # roughly, for its expression

Key = tuple[object, ...]


class KeptTerms:
    """The potentials of one program's lines, under one set of weights. Threads may share it."""

    def __init__(self, program: Program) -> None:
        self._program, self._bytes = program, 0
        self._potentials: dict[Key, list[Potential]] = {}

    @cached_property
    def _without_inputs(self) -> frozenset[Factor]:
        if _read_an_input(self._program.variables.values()):  # the variables' numbers depend on it
            return frozenset()
        return frozenset(t for t in self._program.terms if isinstance(t, Factor) and not _read_an_input(reads(t)))

    def key(self, term: Factor | Conditional, lowering: Context) -> Key | None:
        """Return all that the line's factors depend on, or None if they are not to be kept."""
        if term not in self._without_inputs or lowering.budget.limit is not None:  # a limit is checked step by step
            return None
        return term, lowering.weights is None, *((name, int(size[0])) for name, size in lowering.sizes.items())

    def get(self, key: Key) -> list[Potential] | None:
        return self._potentials.get(key)

    def keep(self, key: Key, potentials: list[Potential]) -> None:
        if (entries := sum(len(p.scopes) * math.prod(p.shape) for p in potentials)) > _MOST_ENTRIES:
            return
        if self._bytes > _MOST_BYTES:
            self._potentials, self._bytes = {}, 0
        self._potentials[key] = potentials
        keep_tables(potentials)
        self._bytes += 8 * entries + _BYTES_PER_POTENTIAL * (1 + len(potentials))


def _read_an_input(nodes: Iterable[ty.Node]) -> bool:
    """Return whether any of the nodes depends on an input or on dropout, if only through an axis or a domain."""
    stack, seen = list(nodes), set()
    while stack:
        if (node := stack.pop()) in seen:
            continue
        if isinstance(node, ty.Input | ty.Features | ty.Dropout):
            return True
        seen.add(node)
        domains = [node.type.domain, *(axis.domain for axis in node.type.axes)]
        domains += [node.domain] if isinstance(node, ty.Position) else []
        stack += [*node.args, *(axis.size for axis in node.type.axes)]
        stack += [bound for domain in domains if domain for bound in (domain.size, domain.first) if bound]
    return False
