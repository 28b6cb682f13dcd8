"""Takes an expression apart into terms that each read one variable."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array, distinct_rows
from pgmlang.limits import Budget
from pgmlang.tensor.evaluate import Evaluator, compute

_OPERATOR = {"sum": "+", "prod": "*", "any": "or", "all": "and", "max": "max", "min": "min"}
REDUCTION = {operator: reduction for reduction, operator in _OPERATOR.items()}


class Terms(NamedTuple):
    variables: Array  # [rows, terms]; -1 for a constant
    values: Array  # [states, rows, terms]; a variable's last state repeats


class Steps(NamedTuple):
    """Terms, with one for each variable that makes a difference. Each variable's least step is 0."""

    rows: Array  # [edges], ascending
    variables: Array  # [edges]
    steps: Array  # [edges, states]

    def take(self, rows: Array) -> Steps:
        """Of these rows, which ascend, numbered from 0."""
        kept = np.isin(self.rows, rows)
        return Steps(np.searchsorted(rows, self.rows[kept]), self.variables[kept], self.steps[kept])


def steps_of(terms: Terms) -> tuple[Steps, Array]:
    """And for each row, the least total."""
    rows, at = np.nonzero(terms.variables >= 0)
    one_of, edge = distinct_rows([rows, terms.variables[rows, at]], len(rows))
    steps = np.zeros((len(one_of), len(terms.values)))
    np.add.at(steps, edge, terms.values[:, rows, at].T)
    rows, variables, least = rows[one_of], terms.variables[rows, at][one_of], steps.min(axis=1)
    constant = np.where(terms.variables < 0, terms.values[0], 0.0).sum(axis=1)
    kept = steps.max(axis=1) > least
    found = Steps(rows[kept], variables[kept], steps[kept] - least[kept, None])
    return found, constant + np.bincount(rows, least, len(constant))


def is_scalar(node: ex.Expr) -> bool:
    return math.prod(node.shape) == 1


def joined(parts: list[Terms | None]) -> Terms | None:
    found = [part for part in parts if part is not None]
    if len(found) < len(parts):
        return None
    states = np.arange(max(len(part.values) for part in found))
    values = [part.values.take(states, axis=0, mode="clip") for part in found]
    return Terms(np.concatenate([part.variables for part in found], axis=1), np.concatenate(values, axis=2))


class Splitter:
    """For one expression with so many rows. Each method gives None if the node does not have that form."""

    def __init__(self, root: ex.Expr, rows: int, budget: Budget) -> None:
        self._rows, self._budget = rows, budget
        self._owners: dict[ex.Expr, Array | None] = {}
        for node in ex.walk(root, enter=lambda node: node.random):
            self._owners[node] = self._find_owner(node) if node.random else np.broadcast_to(-1, (1, *node.shape))

    def owner(self, node: ex.Expr) -> Array | None:
        """[rows or 1, *shape]: the one variable that each entry reads, or -1."""
        return self._owners[node]

    def _find_owner(self, node: ex.Expr) -> Array | None:
        if isinstance(node, ex.Read):
            return node.which
        owners = [own for arg in node.args if (own := self._owners[arg]) is not None]
        if len(owners) < len(node.args):
            return None
        match node:
            case ex.Reshape() | ex.Transpose() | ex.Concat():
                return compute(node, owners)
            case ex.Gather() if all(isinstance(index, ex.Const) for index in node.args[1:]):
                return compute(node, [owners[0], *(i.value for i in node.args[1:] if isinstance(i, ex.Const))])
            case ex.Gather() if not node.args[0].random:
                owners = [own.reshape(*own.shape, *[1] * (len(node.shape) + 1 - own.ndim)) for own in owners[1:]]
            case ex.Reduce():
                owner = owners[0].max(axis=node.axes, keepdims=True, initial=-1)
                return owner.squeeze(node.axes) if ((owners[0] == owner) | (owners[0] < 0)).all() else None
            case ex.Apply() | ex.Bounded():
                pass
            case _:
                return None
        owner = np.max(np.broadcast_arrays(*owners), axis=0)
        single = all(((own == owner) | (own < 0)).all() for own in owners)
        return np.broadcast_to(owner, (len(owner), *node.shape)) if single else None

    def entries(self, node: ex.Expr) -> Terms | None:
        """The entries of a node, if none reads several variables."""
        if (owner := self._owners[node]) is None:
            return None
        states = max((len(own.values) for own in ex.walk(node) if isinstance(own, ex.Read)), default=1)
        shape = (self._rows, *node.shape)
        self._budget.require(40.0 * states * math.prod(shape), "the terms of a factor")

        def read(which: Array, values: Array) -> Array:
            each = values.take(np.arange(states), mode="clip").reshape(-1, *[1] * which.ndim)
            return np.broadcast_to(each, (states, *which.shape))

        values = np.broadcast_to(Evaluator(node, read)(), (states, *shape)).astype(float)
        return Terms(np.broadcast_to(owner, shape).reshape(self._rows, -1), values.reshape(states, self._rows, -1))

    def terms(self, node: ex.Expr, reduction: str) -> Terms | None:
        """Terms whose reduction equals that of all the node's entries. Those of `prod` are given as logs."""
        if (own := self.entries(node)) is not None:
            with np.errstate(all="ignore"):
                return own._replace(values=np.log(own.values)) if reduction == "prod" else own
        unbroadcast = all(math.prod(arg.shape) == math.prod(node.shape) for arg in node.args)
        random, constants = [a for a in node.args if a.random], [a for a in node.args if isinstance(a, ex.Const)]
        scalars = [constant.value.reshape(-1, 1).astype(float) for constant in constants if is_scalar(constant)]
        scaled = len(random) == 1 and len(scalars) == len(node.args) - 1
        match node, reduction:
            case ex.Reshape(), _:
                return self.terms(node.args[0], reduction)
            case ex.Reduce(), _ if node.op == reduction:
                return self.terms(node.args[0], reduction)
            case ex.Apply(), _ if node.op == _OPERATOR[reduction] and unbroadcast:
                return joined([self.terms(arg, reduction) for arg in node.args])
            case (ex.Apply(op="negative"), "sum"):
                return _times(self.terms(random[0], "sum"), -1.0)
            case (ex.Apply(op="*"), "sum") if scaled:
                return _times(self.terms(random[0], "sum"), math.prod(scalars))
            case (ex.MatMul(), "sum") if is_scalar(node) and len(constants) == 1:
                return _times(self.entries(random[0]), constants[0].value.reshape(len(constants[0].value), -1))
            case (ex.Apply(op="exp"), "prod"):
                return self.terms(random[0], "sum")
        return None


def _times(terms: Terms | None, factor: Array | float) -> Terms | None:
    with np.errstate(all="ignore"):
        return None if terms is None else terms._replace(values=terms.values * factor)
