"""The kinds of factors that are looked for in a formula. A new kind is one more entry in `KINDS`."""

from __future__ import annotations

from collections.abc import Sequence

from pgmlang.base.errors import OverBudget
from pgmlang.factors.all_different.group import AllDifferent
from pgmlang.factors.count.group import Counts
from pgmlang.factors.formula import Formula
from pgmlang.factors.noisy_or.group import NoisyOrs
from pgmlang.graph.problem import Potential
from pgmlang.graph.special import SpecialGroup

# The first that recognises a formula gets it. A dependency tree is not among them, since `tree(…)` names it.
KINDS: list[type[SpecialGroup]] = [AllDifferent, Counts, NoisyOrs]


def recognise(formula: Formula) -> Sequence[SpecialGroup | Potential]:
    """The formula's factors, or none if they must be tables."""
    try:
        return next(filter(None, (kind.recognise(formula) for kind in KINDS)), [])
    except OverBudget:  # making the table will report it
        return []
