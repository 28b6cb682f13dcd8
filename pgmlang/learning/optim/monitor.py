"""Watches a stage of training: reports its progress, keeps its best weights, and says when to stop early."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pgmlang.graph.arrays import Array
from pgmlang.graph.trace import Trace
from pgmlang.learning.optim import interrupts
from pgmlang.learning.optim.saved_state import State

Params = Mapping[str, Array]


class ValidationScore(NamedTuple):
    """A metric on dev data, and the threshold at which it was taken."""

    measure: str
    value: float
    threshold: float | None = None


Validator = Callable[
    [Params, Mapping[str, Any]], ValidationScore
]  # of weights, given their stage's entry in the history
Progress = Callable[[int, int, str], None]  # steps done, the most there can be, and a remark


class Checkpointer:
    """The hooks by which training saves and restores its state. This base class saves nothing."""

    active = False

    def check_data(self, data: int, dev: int | None) -> None:
        """Raise an error if the checkpoint was made from data with other digests."""

    def begin(self, params: Params) -> tuple[list[dict[str, Any]], Params]:
        """Return the history of the finished stages, and the weights to go on from."""
        return [], params

    def resume(self, monitor: Monitor) -> State:
        """Restore the monitor of an unfinished stage, and return its optimiser's state: empty for a new stage."""
        return {}

    def offer(self, monitor: Monitor, state: Callable[[], State]) -> None:
        """Save the stage's state if a write is due. Call it after any step from which training could go on."""

    def finish(self, entry: dict[str, Any], params: Params) -> None:
        """Save a finished stage, and add to its entry the seconds that it took in earlier runs."""


@dataclass
class Monitor:
    """The record of one stage: its objective at each step, its scores on dev data, and its best weights."""

    current: Params  # may be views of the optimiser's point
    validator: Validator | None
    patience: int
    progress: Progress | None
    entry: dict[str, Any] = field(default_factory=dict)  # the stage's, in the history
    trace: Trace | None = None
    checkpointer: Checkpointer = field(default_factory=Checkpointer)
    steps: int = 0
    curve: list[float] = field(default_factory=list)  # the objective after each step
    checks: list[tuple[int, float]] = field(default_factory=list)  # each step at which the dev data was measured
    measure: str | None = None
    threshold: float | None = None  # for the best weights
    _best: tuple[float, int, Params] | None = None

    def step(self, params: Params, objective: float, most: int, details: Callable[[], dict[str, Any]] = dict) -> None:
        """Record a step and report it. `details` gives more numbers for the trace, if there is one."""
        self.current, self.steps = params, self.steps + 1
        self.curve.append(objective)
        if self.trace:
            self.trace.add(self.steps, objective=objective, **details())
        if self.progress:
            dev = f", dev {self.measure} {self.checks[-1][1]:.4g}" if self.checks else ""
            self.progress(self.steps, most, f"objective {objective:.7g}{dev}")
        interrupts.allow()

    def should_stop(self) -> bool:
        """Score the current weights on the dev data, and return whether patience has run out.

        Of equally good weights, the later are kept.
        """
        if self.validator is None or (self.checks and self.checks[-1][0] == self.steps):
            return False
        self.measure, value, threshold = self.validator(self.current, self.entry)
        self.checks.append((self.steps, value))
        merit = self._merit(value)
        if self._best is None or merit >= self._best[0] or math.isnan(self._best[0]):
            self._best = merit, len(self.checks), {name: values.copy() for name, values in self.current.items()}
            self.threshold = threshold
        return len(self.checks) - self._best[1] >= self.patience

    def _merit(self, value: float) -> float:
        return -value if self.measure in ("loss", "squared_error") else value

    def restore_best(self, step: int, params: Params) -> None:
        self._best = None
        for count, (at, value) in enumerate(self.checks, 1):
            if at == step:
                self._best = self._merit(value), count, params

    @property
    def kept_step(self) -> int:
        return self.checks[self._best[1] - 1][0] if self._best else self.steps

    def best(self) -> dict[str, Array]:
        return dict(self._best[2]) if self._best else {name: values.copy() for name, values in self.current.items()}
