"""The optimisers' states as named arrays, for a checkpoint. The weights are saved apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.learning.optim.checkpointing import fits
from pgmlang.learning.optim.lbfgs import Lbfgs
from pgmlang.learning.optim.monitor import Monitor, State


class Resumable(Lbfgs):
    def state(self) -> dict[str, Array]:
        """Just after a step, when the trial's arrays hold the point before it."""
        rows = np.full(len(self._products), -1)
        rows[: len(self._rows)] = self._rows
        self._history.steps[len(self._rows) :] = self._history.changes[len(self._rows) :] = 0  # never written
        arrays = {
            "multipliers": self.point[self._weights :],
            "last": self._trial,
            "last_gradient": self._trial_gradient,
        }
        numbers = {"gain": np.array(self._gain), "evaluations": np.array(self.evaluations)}
        return {**arrays, **self._history._asdict(), "products": self._products, "rows": rows, **numbers}

    def restore(self, state: State) -> None:
        for name, own in self.state().items():
            own[...] = state[name]
        rows = state["rows"][state["rows"] >= 0].tolist()
        self._rows = rows if sorted(rows) == list(range(len(rows))) else []  # kernels do not check their indices
        self._gain, self._last = float(state["gain"]), (self._trial, self._trial_gradient)
        self.value, self.evaluations = self._evaluate(self.point, self._gradient), int(state["evaluations"])


def end_to_end(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.empty(0), *map(np.asarray, arrays)])


def fill(arrays: Sequence[Array], values: Array) -> None:
    for own, part in zip(arrays, np.split(values, np.cumsum([len(own) for own in arrays], dtype=int)), strict=False):
        own[...] = part


class Batch(Protocol):
    def state(self) -> list[Array]: ...


class Epochs:
    """What a minibatch optimiser carries from one epoch to the next."""

    def __init__(self, monitor: Monitor, random: np.random.Generator, arrays: State, batches: Sequence[Batch]) -> None:
        """The `arrays` are restored in place."""
        self._monitor, self._random, self._arrays, self._batches = monitor, random, arrays, batches

    def _of_batches(self) -> list[Array]:
        return [own for batch in self._batches for own in batch.state()]

    def _state(self, rate: float) -> State:
        state = self._random.bit_generator.state  # PCG64's
        numbers = [*divmod(state["state"]["state"], 2**64), state["has_uint32"], state["uinteger"]]
        random = np.array(numbers, np.uint64)
        return {
            **self._arrays,
            "batches": end_to_end(self._of_batches()),
            "rate": np.array(rate, float),
            "random": random,
        }

    def resume(self, rate: float) -> float:
        """Returns the rate, whose default depends on the weights that the stage began with."""
        saved = self._monitor.keeper.resume(self._monitor)
        if not (saved and fits(saved, self._state(rate))):
            return rate
        for name, own in self._arrays.items():
            own[...] = saved[name]
        fill(self._of_batches(), saved["batches"])
        state, (high, low, has_spare, spare) = dict(self._random.bit_generator.state), saved["random"].tolist()
        state |= {"state": {**state["state"], "state": high << 64 | low}}
        self._random.bit_generator.state = state | {"has_uint32": int(has_spare > 0), "uinteger": spare % 2**32}
        return float(saved["rate"])

    def offer(self, rate: float) -> None:
        self._monitor.keeper.offer(self._monitor, lambda: self._state(rate))
