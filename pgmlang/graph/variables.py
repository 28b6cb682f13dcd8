"""Domains, and the numbering of a model's variables."""

from __future__ import annotations

import bisect
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from pgmlang.base.errors import Error, did_you_mean, listing, plural
from pgmlang.graph.arrays import Array, offsets, sorted_set

Value = bool | int | str


def label(value: object) -> str:
    """Return a value as text. Values with the same label are the same value: `1`, `1.0` and `"1"`."""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


@dataclass(frozen=True)
class Domain:
    """The values of a variable, all of one type. A *state* is a position in this sequence."""

    values: Sequence[Value]

    def __len__(self) -> int:
        return len(self.values)

    def __str__(self) -> str:
        if isinstance(self.values, range):
            return f"{self.values.start}..{self.values.stop - 1}"
        return "{" + listing(map(label, self.values)) + "}"

    @cached_property
    def array(self) -> Array:
        if isinstance(self.values, range):
            return np.arange(self.values.start, self.values.stop)
        return np.array(self.values)

    @cached_property
    def labels(self) -> list[str]:
        return [label(value) for value in self.values]

    @cached_property
    def _state_of_label(self) -> dict[str, int]:
        return {text: state for state, text in enumerate(self.labels)}

    def state(self, value: object) -> int:
        """Return the position of `value`, or -1."""
        text, known = value if type(value) is str else label(value), self._state_of_label
        if text in known:
            return known[text]
        if self.array.dtype == bool:
            return known.get({"0": "false", "1": "true"}.get(text, text.lower()), -1)
        if isinstance(value, bool | np.bool_):  # networks spell their states True or TRUE; numbers count it as 1
            return next((known[t] for t in (text.title(), text.upper(), str(int(value))) if t in known), -1)
        if self.array.dtype.kind == "i" and re.fullmatch(r"[+-]?[0-9]{1,18}(\.0*)?", text):
            return known.get(str(int(text.partition(".")[0])), -1)
        return -1

    def states(self, values: Array) -> Array:
        """Return the `state` of every entry, computed once per distinct value."""
        if values.dtype == object:
            seen = {value: self.state(value) for value in set(values.flat)}
            return np.fromiter(map(seen.__getitem__, values.flat), np.int64, values.size).reshape(values.shape)
        if values.dtype == bool:  # sets of labels come by the million, and need no sorting
            return np.where(values, np.int64(self.state(True)), np.int64(self.state(False)))
        if values.dtype == np.int64 and values.size and (low := int(values.min())) + len(self) > values.max():
            possible = range(low, min(low + len(self), int(values.max()) + 1))  # which saves a sort
            if len(possible) <= values.size:
                return np.array([self.state(value) for value in possible], np.int64)[values - low]
        distinct, inverse = np.unique(values, return_inverse=True)
        return np.array([self.state(value) for value in distinct], np.int64)[inverse].reshape(values.shape)

    def at(self, states: Array) -> Array:
        return np.asarray(self.array[states])

    def labels_at(self, states: Array) -> Array:
        return np.asarray(np.array(self.labels, object)[states])

    def no_such_value(self, value: object, owner: str) -> str:
        """Return the cause for an error about `value`."""
        close = did_you_mean(label(value), self.labels[:1000]) if self.array.dtype.kind != "i" else ""
        return f"'{label(value)}' is not a value of {owner}, which takes {self}{close}"


REAL_STEPS = 2**52  # between the ends of an interval: as many as a float64 can tell apart


class Interval(Domain):
    """`real(low, high)`. Its two `values` are the ends, of which the relaxation takes a mean. A state counts steps."""

    def __str__(self) -> str:
        return f"real({', '.join(self.labels)})"

    def state(self, value: object) -> int:
        try:
            return int(self.states(np.array([float(label(value))]))[0])
        except ValueError:
            return -1

    def states(self, values: Array) -> Array:
        if values.dtype.kind not in "biuf":
            return super().states(values)
        shares = (values - self.array[0]) / (self.array[1] - self.array[0])
        return np.where((shares >= 0) & (shares <= 1), np.rint(shares * REAL_STEPS), -1).astype(np.int64)

    def at(self, states: Array) -> Array:
        return between(self.array, states)

    def labels_at(self, states: Array) -> Array:
        return np.char.mod("%.12g", self.at(states)).astype(object)


def between(ends: Array, states: Array) -> Array:
    return np.asarray(ends[0] + (ends[1] - ends[0]) * (states / REAL_STEPS))


BOOL = Domain((False, True))


def element_name(name: str, index: Sequence[object]) -> str:
    return f"{name}[{','.join(map(str, index))}]" if len(index) else name


@dataclass(frozen=True, eq=False)
class Block:
    """One declared name: an array of variables, numbered in C order from `start`."""

    name: str
    shape: tuple[int, ...]
    domain: Domain
    start: int
    axes: tuple[Domain | None, ...] = ()  # for each axis, the domain that indexes it, if any
    sizes: Array | None = None  # each variable's state count, where they differ (a UAI file)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def numbers(self) -> Array:
        return np.arange(self.start, self.start + self.count).reshape(self.shape)

    def _axis_labels(self, axis: int) -> Sequence[object]:
        domain = self.axes[axis] if self.axes else None
        return domain.labels if domain else range(self.shape[axis])

    def names(self) -> Iterator[str]:
        return (element_name(self.name, index) for index in product(*map(self._axis_labels, range(len(self.shape)))))

    def name_of(self, number: int) -> str:
        index = np.unravel_index(number - self.start, self.shape)
        return element_name(self.name, [self._axis_labels(axis)[int(at)] for axis, at in enumerate(index)])

    def select(self, subscripts: list[str], written: str) -> Array:
        """Return the numbers of the variables at `subscripts`, each an index or `:`."""
        if len(subscripts) > len(self.shape):
            raise Error(f"there is no '{written}': '{self.name}' has {plural(len(self.shape), 'axis', 'axes')}")
        numbers = np.array(self.start)
        for axis, size in enumerate(self.shape):
            stride = math.prod(self.shape[axis + 1 :])
            text = subscripts[axis] if axis < len(subscripts) else ":"
            if text == ":":
                numbers = numbers[..., None] + stride * np.arange(size)
                continue
            domain = self.axes[axis] if self.axes else None
            at = domain.state(text.strip("\"'")) if domain else int(text) if re.fullmatch("[0-9]{1,18}", text) else -1
            if not 0 <= at < size:
                raise Error(f"there is no '{written}': that axis of '{self.name}' takes {domain or f'0..{size - 1}'}")
            numbers = np.asarray(numbers + stride * at)
        return numbers


class Variables:
    """All the variables of a grounded model, numbered block after block."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = {block.name: block for block in blocks}
        self._ordered = list(blocks)
        self.count = sum(block.count for block in blocks)

    def __len__(self) -> int:
        return self.count

    @cached_property
    def sizes(self) -> Array:
        """The number of states of each variable."""
        blocks = self._ordered
        sizes = np.repeat(np.array([len(b.domain) for b in blocks], np.int32), np.array([b.count for b in blocks], int))
        for block in blocks:
            if block.sizes is not None:
                sizes[block.start : block.start + block.count] = block.sizes
        return sizes

    @cached_property
    def state_at(self) -> Array:
        """Where each variable's states start in an array that has an entry for every state."""
        return offsets(self.sizes)

    @cached_property
    def states_of_name(self) -> dict[str, slice]:
        """The same for each discrete variable that is not in an array, by its name."""
        at = self.state_at.item
        single = (block for block in self._ordered if not block.shape and not isinstance(block.domain, Interval))
        return {block.name: slice(at(block.start), at(block.start + 1)) for block in single}

    @cached_property
    def real(self) -> Array:
        """The numbers of the real variables."""
        numbers = [block.numbers for block in self._ordered if isinstance(block.domain, Interval)]
        return np.concatenate([np.empty(0, np.int64), *numbers], axis=None)

    def block_of(self, number: int) -> Block:
        return self._ordered[bisect.bisect_right(self._ordered, number, key=lambda block: block.start) - 1]

    def name_of(self, number: int) -> str:
        return self.block_of(number).name_of(number)

    def names(self) -> Iterator[str]:
        return (name for block in self._ordered for name in block.names())

    def labels(self) -> Iterator[list[str]]:
        """Yield, for each variable, the labels of its values."""
        for block in self._ordered:
            for size in self.sizes[block.start : block.start + block.count].tolist():
                yield block.domain.labels if size == len(block.domain) else block.domain.labels[:size]

    def some(self, numbers: Sequence[int]) -> tuple[Variables, Array]:
        """Return just these variables, and their old numbers. Those of an array that is not whole get a block each."""
        chosen, blocks, start = sorted_set(np.array(numbers, np.int64)), [], 0
        for block in self._ordered:
            in_block = chosen[(chosen >= block.start) & (chosen < block.start + block.count)]
            if len(in_block) == block.count > 0:
                blocks.append(replace(block, start=start))
            else:
                for at, number in enumerate(in_block.tolist(), start):
                    blocks.append(Block(block.name_of(number), (), block.domain, at, sizes=self.sizes[[number]]))
            start += len(in_block)
        return Variables(blocks), chosen

    def find(self, written: str) -> tuple[Block, Array]:
        """Return the block, and the numbers, of the variables that `rain`, `s`, `s[0, 1]` or `s[0, :]` names."""
        if not isinstance(written, str):
            raise Error(f"a variable is named by text such as 'rain' or 's[0,1]', not by {written!r}")
        if whole := self.blocks.get(written) or self.blocks.get(written.replace(", ", ",")):
            return whole, whole.numbers
        name, bracket, rest = (part.strip() for part in written.partition("["))
        if name not in self.blocks or (bracket and not rest.endswith("]")):
            hint = f"the variables are {listing(self.blocks)}"
            raise Error(f"no variable '{written}'{did_you_mean(name, self.blocks)}", hint=hint)
        subscripts = [part.strip() for part in rest[:-1].split(",")] if bracket else []
        return self.blocks[name], self.blocks[name].select(subscripts, written)
