"""The checked tree: names are resolved, `let` is expanded, and every node knows its type and axes.

Sizes may still be unknown, since they can come from the data. Indices are positions, counted from 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal as Choice

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import Source, Span, TooLarge
from pgmlang.graph.arrays import Array
from pgmlang.graph.variables import Domain
from pgmlang.language.syntax.ast import too_deep

Dtype = Choice["bool", "int", "real", "text"]
DTYPE_OF_KIND: dict[str, Dtype] = {"b": "bool", "i": "int", "f": "real", "U": "text"}
COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
_DEEPEST = 2 * limits.NESTING  # checking adds nodes to what was written


@dataclass(frozen=True, eq=False)
class DomainSpec:
    """A domain as declared. A range has its `first` value; it is not `fixed` if the data sets its bounds.

    Before the first fit, an `auto` domain has neither.
    """

    label: str
    dtype: Dtype
    size: Node
    fixed: Domain | None = None
    first: Node | None = None
    auto: bool = False

    @property
    def axis(self) -> Axis:
        return Axis(self.label, self.size, self)

    @property
    def unsettled(self) -> bool:
        return self.fixed is None and self.first is None


@dataclass(frozen=True, eq=False)
class Axis:
    """An array's axis: its name in messages, its length, and the domain whose values index it, if any."""

    label: str
    size: Node
    domain: DomainSpec | None = None

    @property
    def known(self) -> int | None:
        """The length, if it does not depend on the data."""
        return int(self.size.value) if isinstance(self.size, Literal) else None


def show_axes(axes: Iterable[Axis]) -> str:
    """Return the axes as text, such as `[Tag, N=8]`."""
    shown = (
        a.label if a.domain or a.known is None or a.label == str(a.known) else f"{a.label}={a.known}" for a in axes
    )
    return "[" + ", ".join(shown) + "]"


@dataclass(frozen=True)
class Type:
    dtype: Dtype
    axes: tuple[Axis, ...] = ()
    domain: DomainSpec | None = None  # the values that it can take, if that is known

    def __str__(self) -> str:
        if self.axes:
            return f"an array with axes {show_axes(self.axes)}"
        if self.dtype == "text" and self.domain:
            return f"a value of {self.domain.label}"
        return {"bool": "a truth value", "int": "a whole number", "real": "a real number", "text": "text"}[self.dtype]


INT = Type("int")


@dataclass(eq=False)
class Node:
    """A typed expression, with its operands and what it depends on."""

    span: Span
    type: Type
    args: tuple[Node, ...]
    random: bool = field(init=False)  # reads a variable
    from_data: bool = field(init=False)  # may differ from example to example
    learned: bool = field(init=False)  # reads a parameter, or has dropout
    free: frozenset[LoopValue] = field(init=False)  # the loop values that it reads and does not itself bind
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        self.random = isinstance(self, Variable) or any(arg.random for arg in self.args)
        self.from_data = isinstance(self, Input | Size | Features | Dropout) or any(arg.from_data for arg in self.args)
        self.learned = isinstance(self, Param | Dropout) or any(arg.learned for arg in self.args)
        self.free = frozenset().union(*(arg.free for arg in self.args))
        self.depth = 1 + max((arg.depth for arg in self.args), default=0)
        if self.depth > _DEEPEST:
            raise too_deep(self.span)
        if self.rank > limits.RANK:
            raise TooLarge(f"an array may have at most {limits.RANK} axes, and this has {self.rank}", self.span)

    @property
    def rank(self) -> int:
        return len(self.type.axes)

    @property
    def static(self) -> bool:
        """Whether its value is known without data."""
        return not (self.random or self.from_data or self.learned or self.free)


def within(node: Node) -> Iterator[Node]:
    """Yield the node and every node that it reads, including those in feature templates."""
    stack = [node]
    while stack:
        node = stack.pop()
        yield node
        stack += node.args
        if isinstance(node, Features):
            stack += [
                read for template in node.templates or () for read in (*template.parts, *loop_operands(template.loop))
            ]


@dataclass(eq=False)
class Literal(Node):
    value: Array


def scalar(value: bool | int | float | str, span: Span, domain: DomainSpec | None = None) -> Literal:
    """Return a literal with no axes."""
    array = np.array(value)
    return Literal(span, Type(DTYPE_OF_KIND[array.dtype.kind], (), domain), (), array)


def plain_axis(size: int, span: Span) -> Axis:
    """Return an axis of a fixed length that has no name."""
    return Axis(str(size), scalar(size, span))


@dataclass(eq=False)
class Named(Node):
    name: str


class Size(Named):
    """An axis length that the data sets."""


class Input(Named):
    """A whole `input` array."""


class Variable(Named):
    """A whole `var` array."""


class Param(Named):
    """A whole `param` array."""


@dataclass(eq=False)
class Dropout(Node):
    """`args[0]` under dropout, with a mask for each example and each combination of the values `args[1:]`."""

    rate: float
    key: int  # the same for every use of one `let`, so that they share a mask


class LoopValue(Node):
    """One column of a loop's set. Two uses of it are the same object, so it must not be copied."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.free = frozenset({self})


class Group(Node):
    """A tuple. It spreads when used as an index, and is never evaluated."""


@dataclass(eq=False)
class Apply(Node):
    """An element-wise operation of `autodiff.operations`; the operands broadcast."""

    op: str


@dataclass(eq=False)
class Function(Node):
    """A built-in that has its own rule for lowering."""

    name: str


@dataclass(eq=False)
class Reduce(Node):
    """`args[0]` reduced over some of its axes, counted from 0."""

    op: str
    axes: tuple[int, ...]


@dataclass(eq=False)
class Index(Node):
    """`args[0]` indexed along its first axes. A part puts its axes in place of the indexed one, and None keeps it."""

    parts: tuple[Node | None, ...]


class Range(Node):
    """The positions `args[0]`, `args[0] + 1`, … along its one axis."""


@dataclass(eq=False)
class Position(Node):
    """The position of the value `args[0]` among a domain's values."""

    domain: DomainSpec


@dataclass(eq=False)
class LoopSet:
    """What a `for` runs over: a set of `ground.loop_sets`, by name."""

    span: Span
    name: str
    args: dict[str, Node]
    domain: DomainSpec | None = None


@dataclass(eq=False)
class For:
    """One `for` clause: its set, and a loop value for each of the set's columns."""

    source: LoopSet
    columns: tuple[LoopValue, ...]
    names: dict[str, tuple[LoopValue, ...]]  # as the pattern names them


Loop = tuple[For | Node, ...]  # a Node is the condition of an `if`


@dataclass(eq=False)
class Over(Node):
    """`args[0]` reduced over a loop; or for `stack`, with an axis for it. The other args are what the loop reads."""

    op: str
    loop: Loop

    def __post_init__(self) -> None:
        super().__post_init__()
        self.free -= {column for clause in self.loop if isinstance(clause, For) for column in clause.columns}


@dataclass(eq=False)
class Template:
    """One item of a `features` set: for each turn of `loop`, the conjunction of `parts`."""

    text: str
    loop: Loop
    parts: tuple[Node, ...]


@dataclass(eq=False)
class Features(Named):
    """Sparse features along the last axis: those of `templates` where `indices` have the values `args`.

    With no templates they are an input, and `args[0]` holds the numbers of rows in its matrix.
    """

    templates: tuple[Template, ...] | None = None
    indices: tuple[LoopValue, ...] = ()


@dataclass(eq=False)
class SparseProduct(Node):
    """The features `args[0]` contracted with one axis of `args[1]`, which is the same in every turn and example."""

    axis: int


# The loop around every other, when many examples are grounded at once.
EXAMPLE = LoopValue(Span(Source("", ""), 0, 0), INT, ())


def over(op: str, body: Node, loop: Loop, type: Type, span: Span) -> Over:
    """Return `body` reduced by `op` over a loop."""
    return Over(span, type, (body, *loop_operands(loop)), op, loop)


def loop_operands(loop: Loop) -> list[Node]:
    """Return the arguments of the loop's sets, and its conditions."""
    return [node for c in loop for node in (c.source.args.values() if isinstance(c, For) else (c,))]


def count_to(axis: Axis, span: Span) -> For:
    """Return a loop over the positions of an axis. The user did not write it, so it has no name."""
    return For(LoopSet(span, "count", {"size": axis.size}), (LoopValue(span, INT, ()),), {})
