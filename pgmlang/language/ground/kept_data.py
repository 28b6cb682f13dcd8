"""Keeps the grounding of the last data set, for a caller that asks for its loss at many weights."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable

from pgmlang.graph.examples import Examples
from pgmlang.graph.problem import Grounded

_MOST_BYTES = 2**25  # of the data; what is kept takes a few times its memory


class KeptData:
    """One grounding, with the contents of the data that gave it. Threads may share it."""

    def __init__(self) -> None:
        self._last: tuple[object, Grounded] | None = None

    def ground(self, examples: Examples, settings: object, ground: Callable[[Examples], Grounded]) -> Grounded:
        """Return `ground(examples)`, which may depend on nothing else but `settings`."""
        arrays = list[pickle.PickleBuffer]()
        outline = pickle.dumps(examples.columns, 5, buffer_callback=arrays.append)  # only ever compared
        if len(outline) + sum(array.raw().nbytes for array in arrays) > _MOST_BYTES:
            return ground(examples)
        key, last = (len(examples), settings, outline, [bytes(array.raw()) for array in arrays]), self._last
        if last is None or last[0] != key:
            private = copy.copy(examples)
            private.columns = copy.deepcopy(examples.columns)  # a grounding has views of the data, which may change
            last = self._last = key, ground(private)
        return last[1]
