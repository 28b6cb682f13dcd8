"""What an engine or an optimiser records, step by step, when it is asked to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array

MOST_FRAMES = 2000  # more than a curve has pixels
MOST_ENTRIES = 2_000_000  # in the arrays of all the frames: a page of some 10 MB


class Frame(NamedTuple):
    """The state after `step` steps. Of its arrays, it has those that its engine has."""

    step: int
    numbers: dict[str, float]  # such as `residual`, `energy`, `score`, `bound`, `log_z` or `objective`
    arrays: dict[str, Array]  # `states`; `probabilities`, laid out as `Flat.unary`; `messages`, edge after edge


class Trace:
    """The frames of one run. A long run keeps every `stride`-th and its last. Only a `detailed` one has arrays."""

    def __init__(self, detailed: bool = True) -> None:
        self.detailed, self.stride = detailed, 1
        self.frames: list[Frame] = []
        self._seen = 0

    def add(self, step: int | None, **values: Array | float | None) -> None:
        """Add a frame. With no `step`, frames are counted from 0. Arrays are copied, and None is left out."""
        given = {name: np.asarray(value) for name, value in values.items() if value is not None}
        numbers = {name: float(array) for name, array in given.items() if not array.ndim}
        arrays = {name: array.copy() for name, array in given.items() if array.ndim and self.detailed}
        if (self._seen - 1) % self.stride:  # that one was kept only for being the last
            self.frames.pop()
        entries = sum(array.size for array in arrays.values())
        if len(self.frames) >= max(2, min(MOST_FRAMES, MOST_ENTRIES // (entries + 1))):
            self.frames, self.stride = self.frames[::2], 2 * self.stride
        self.frames.append(Frame(self._seen if step is None else int(step), numbers, arrays))
        self._seen += 1

    def curve(self, name: str) -> list[tuple[int, float]]:
        """Return each step at which that number was recorded, with its value."""
        return [(frame.step, frame.numbers[name]) for frame in self.frames if name in frame.numbers]
