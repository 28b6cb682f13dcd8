"""Takes an expression apart into terms that each read one variable."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgmlang.autodiff import build
from pgmlang.autodiff.evaluate import compute
from pgmlang.factors.table.expressions import over_states
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array

_OPERATOR = {"sum": "+", "prod": "*", "any": "or", "all": "and", "max": "max", "min": "min"}
REDUCTION = {operator: reduction for reduction, operator in _OPERATOR.items()}


class Terms(NamedTuple):
    """Each term is a function of one variable, or a constant."""

    variables: Array  # [rows, terms]; -1 for a constant
    values: ex.Expr  # [states, terms] in each row; a variable's last state repeats

    def numbers(self) -> Array | None:
        """The values as [states, rows, terms], unless they depend on parameters."""
        if not isinstance(self.values, ex.Const):
            return None
        return np.broadcast_to(self.values.value.swapaxes(0, 1), (self.values.shape[0], *self.variables.shape))


def is_scalar(node: ex.Expr) -> bool:
    return math.prod(node.shape) == 1


class Splitter:
    """Splits the nodes of one expression into terms. A method returns None if a node does not have its form."""

    def __init__(self, root: ex.Expr, rows: int, builder: build.Builder) -> None:
        self._rows, self._builder = rows, builder
        self._owners: dict[ex.Expr, Array | None] = {}
        self.add(root)

    def add(self, root: ex.Expr) -> None:
        """Make the other methods work on one more expression with the same rows."""
        for node in ex.walk(root, enter=lambda node: node.random and node not in self._owners):
            if node in self._owners:
                continue
            self._owners[node] = self._find_owner(node) if node.random else np.broadcast_to(-1, (1, *node.shape))

    def owner(self, node: ex.Expr) -> Array | None:
        """[rows or 1, *shape]: the one variable that each entry reads, or -1."""
        return self._owners[node]

    def _find_owner(self, node: ex.Expr) -> Array | None:
        if isinstance(node, ex.Read):
            return node.which
        owners = [owner for arg in node.args if (owner := self._owners[arg]) is not None]
        if len(owners) < len(node.args):
            return None
        match node:
            case ex.Reshape() | ex.Transpose() | ex.Concat():
                return compute(node, owners)
            case ex.Gather() if all(isinstance(index, ex.Const) for index in node.args[1:]):
                return compute(node, [owners[0], *(i.value for i in node.args[1:] if isinstance(i, ex.Const))])
            case ex.Gather() if not node.args[0].random:
                owners = [part.reshape(*part.shape, *[1] * (len(node.shape) + 1 - part.ndim)) for part in owners[1:]]
            case ex.Reduce():
                owner = owners[0].max(axis=node.axes, keepdims=True, initial=-1)
                return owner.squeeze(node.axes) if ((owners[0] == owner) | (owners[0] < 0)).all() else None
            case ex.Apply() | ex.Bounded():
                pass
            case _:
                return None
        owner = np.max(np.broadcast_arrays(*owners), axis=0)
        single = all(((part == owner) | (part < 0)).all() for part in owners)
        return np.broadcast_to(owner, (len(owner), *node.shape)) if single else None

    def entries(self, node: ex.Expr) -> Terms | None:
        """The entries of a node, if none reads several variables."""
        if (owner := self._owners[node]) is None:
            return None
        states = max((len(leaf.values) for leaf in ex.walk(node) if isinstance(leaf, ex.Read)), default=1)
        shape = (self._rows, *node.shape)
        self._builder.budget.require(40.0 * states * math.prod(shape), "the terms of a factor")
        values = over_states(ex.map_leaves(node, lambda leaf: at_position(leaf, 0)), (states,), self._builder)
        variables = np.broadcast_to(owner, shape).reshape(self._rows, -1)
        return Terms(variables, build.reshape(values, (states, variables.shape[1])))

    def terms(self, node: ex.Expr, reduction: str) -> Terms | None:
        """Terms whose reduction equals that of all the node's entries. Those of `prod` are given as logs."""
        if (entries := self.entries(node)) is not None:
            return self.mapped("log", entries) if reduction == "prod" else entries
        unbroadcast = all(math.prod(arg.shape) == math.prod(node.shape) for arg in node.args)
        random, others = [a for a in node.args if a.random], [a for a in node.args if not a.random]
        factors = [build.reshape(other, (1, math.prod(other.shape))) for other in others]
        match node, reduction:
            case ex.Reshape(), _:
                return self.terms(node.args[0], reduction)
            case ex.Reduce(), _ if node.op == reduction:
                return self.terms(node.args[0], reduction)
            case ex.Apply(), _ if node.op == _OPERATOR[reduction] and unbroadcast:
                return self.joined([self.terms(arg, reduction) for arg in node.args])
            case (ex.Apply(op="negative"), "sum"):
                return self.mapped("negative", self.terms(random[0], "sum"))
            case (ex.Apply(op="*"), "sum") if len(random) == 1 and all(map(is_scalar, others)):
                return self.mapped("*", self.terms(random[0], "sum"), *factors)
            case (ex.MatMul(), "sum") if is_scalar(node) and len(others) == 1:
                return self.mapped("*", self.entries(random[0]), *factors)
            case (ex.Apply(op="exp"), "prod"):
                return self.terms(random[0], "sum")
        return None

    def mapped(self, op: str, terms: Terms | None, *others: ex.Expr) -> Terms | None:
        """Return the terms with an element-wise operation applied to their values."""
        return terms and terms._replace(values=self._builder.apply(op, terms.values, *others))

    def joined(self, parts: list[Terms | None]) -> Terms | None:
        """All the terms of the parts."""
        if len(present := [part for part in parts if part]) < len(parts):
            return None
        states = np.arange(max(part.values.shape[0] for part in present))
        values = [
            self._builder.gather(part.values, [build.const(np.minimum(states, part.values.shape[0] - 1))])
            for part in present
        ]
        return Terms(np.concatenate([part.variables for part in present], axis=1), self._builder.concat(values, -1))


def at_position(leaf: ex.Expr, position: int) -> ex.Expr:
    """A leaf that reads variables now reads that position of a scope. Any other stays as it is."""
    return build.read(np.full((1, *leaf.shape), position), leaf.values) if isinstance(leaf, ex.Read) else leaf
