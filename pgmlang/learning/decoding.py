"""How a data set is to be labelled, and its labels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pgmlang.graph.arrays import Array


@dataclass(frozen=True)
class Decoder:
    job: str  # `infer` or `map`
    method: str
    options: object
    threshold: float | None = None  # above which a variable with two values takes its second
    backend: str = "cpu"  # or `cuda` or `auto`, as in `kernels.devices`


@dataclass
class Decoded:
    states: Array  # [variables]
    probabilities: Array | None  # laid out as `Variables.state_at`
    methods: set[str] = field(default_factory=set)  # the approximate ones that ran
    unconverged: list[int] = field(default_factory=list)  # examples
    fixed_steps: int | None = None  # if inference was asked for so many steps, and not to converge

    def record(self, example: int, answer: Any, variables: Array, state_at: Array) -> None:
        """Store an engine's answer for one example, whose variables start and stop at `variables`."""
        if self.probabilities is None:
            self.states[slice(*variables)] = answer.states[0]
        else:
            self.probabilities[slice(*state_at[variables])] = answer.probabilities
        self.methods.update([] if answer.exact else [answer.method])
        self.unconverged.extend([] if answer.converged else [example])
