"""Predicts a few examples one at a time, each by a predictor that was prepared for an earlier example of its sizes.

Such a predictor is a `Predictor` of the model's plan (`language/ground/kept_terms.py`) with the weights folded in, so
a call only finds the features, evaluates what reads the inputs, and solves. Whatever does not suit it, or goes wrong,
is left to the usual way, which says what is wrong and where.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgmlang.autodiff.build import Builder
from pgmlang.base.errors import Error
from pgmlang.base.limits import Budget
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Examples, Field
from pgmlang.graph.layout import Layout
from pgmlang.graph.problem import Grounded, Potential
from pgmlang.graph.schema import Schema
from pgmlang.graph.sparse import Sparse
from pgmlang.graph.special import SpecialGroup
from pgmlang.kernels.linalg import sparse
from pgmlang.language.compiled import Compiled
from pgmlang.language.ground.kept_terms import BoundedStore, Plan, with_values
from pgmlang.language.ground.lower import Lowering
from pgmlang.learning.decoding import Decoded, Decoder
from pgmlang.learning.predictions import Predictions
from pgmlang.learning.predictor import OpenPredictor

MOST_EXAMPLES = 64  # past this, one graph of them all is as quick
_MOST_ENTRIES = 2**20  # of an example's tables
_BYTES_PER_ENTRY = 40  # in its scores, marginals and solver
_WORDS = frozenset({str, np.str_})


class _Prepared:
    """Predicts examples of one size. One thread may use it at a time."""

    def __init__(self, compiled: Compiled, plan: Plan, variables: Layout, budget: Budget) -> None:
        params = compiled.weights.params if compiled.weights else {}
        parts = [part for parts in plan.parts.values() for part in parts]
        potentials = tuple(part for part in parts if isinstance(part, Potential))
        special = tuple(part for part in parts if isinstance(part, SpecialGroup))
        data = Grounded(variables, potentials, np.full(len(variables), -1), Schema(), special=special)
        self._predictor, builder = OpenPredictor(data, params, budget), Builder(budget)
        names = self._predictor.inputs
        self._inputs, self._products = [name for name in names if name in plan.inputs], []
        for name, product in ((name, plan.products[name]) for name in names if name in plan.products):
            (weights,) = with_values([product.weights], params, builder)
            assert isinstance(weights, ex.Const)
            rows = np.ascontiguousarray(weights.value[0].reshape(weights.shape[0], math.prod(weights.shape[1:])), float)
            self._products.append((name, product, rows))
        self.reads_plain_inputs = all(
            product.others == [] and product.by_words and len(rows) for _, product, rows in self._products
        )
        self._outputs = []
        for block in variables.example(0).blocks.values():
            domain, stop = block.domain, block.start + math.prod(block.shape)
            values = np.array(domain.labels) if domain.array.dtype.kind == "U" else domain.at(np.arange(len(domain)))
            states = slice(*variables.state_at[[block.start, stop]].tolist())
            self._outputs.append((block.name, block.shape, slice(block.start, stop), states, values))

    def of_plain(self, inputs: Mapping[str, Any], codes: Mapping[str, dict[Any, Any]], decoder: Decoder) -> Decoded:
        values = {}
        for name in self._inputs:
            values[name] = np.array(list(map(codes[name].get, inputs[name]))) if name in codes else inputs[name]
        for name, product, weights in self._products:
            assert product.by_words is not None
            row_at, columns, factors, width = product.by_words.matrix(inputs)
            factors = (columns >= 0) * (factors if len(factors) else 1.0)  # quicker than taking the unknown ones out
            values[name] = sparse.multiply(Sparse(row_at, np.maximum(columns, 0), factors, width), weights)
        return self._predictor(values, decoder)

    def of_bound(self, lowering: Lowering, decoder: Decoder) -> Decoded:
        values = {name: lowering.inputs[name].values for name in self._inputs}
        for name, product, weights in self._products:
            terms = [sparse.multiply(matrix, weights) for matrix in lowering.features.matrices(product)]
            values[name] = sum(terms[1:], terms[0])
        return self._predictor(values, decoder)

    def named(self, decoded: Decoded, marginals: bool) -> dict[str, Any]:
        """Return the example's entry in `Predictions`."""
        entry = {}
        for name, shape, numbers, states, values in self._outputs:
            if marginals and decoded.probabilities is not None:
                entry[name] = decoded.probabilities[states].reshape(*shape, len(values))
            else:
                chosen = values.take(decoded.states[numbers])
                entry[name] = chosen.reshape(shape) if shape else chosen.item()
        return entry


def _plain_words(value: Any) -> list[Any] | None:
    value = value.tolist() if type(value) is np.ndarray else value
    return list(value) if type(value) in (list, tuple) and _WORDS.issuperset(map(type, value)) else None


def _plain_numbers(value: Any) -> Array | None:
    try:
        array = np.array(value) if type(value) in (np.ndarray, list, float, int) else None
    except ValueError:  # rows of different lengths
        return None
    if array is None or array.dtype.kind not in "fi" or not np.isfinite(array).all():
        return None
    return array.astype(float, order="C", copy=False)


def _plain_members(members: Set[Any], types: Set[type], value: Any) -> list[Any] | None:
    value = value.tolist() if type(value) is np.ndarray else value
    fits = type(value) in (list, tuple) and set(map(type, value)) <= types and set(value) <= members
    return list(value) if fits else None


def _plain_reader(field: Field) -> Callable[[Any], Any] | None:
    """Return a function that copies a value of the field if reading would leave it as it is, and else gives None."""
    if field.domain:
        types = {"U": _WORDS, "i": {int}, "b": {bool}}.get(field.domain.array.dtype.kind, set())
        return partial(_plain_members, set(field.domain.array.tolist()), types) if len(field.shape) == 1 else None
    if field.kind == "text":
        return _plain_words if len(field.shape) == 1 else None
    return _plain_numbers if field.kind == "real" else None


class KeptPredictors:
    """The prepared predictors of a trained model, by the shapes of an example. Threads may share it."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self._idle = BoundedStore[list[_Prepared] | None]()  # None for shapes that can have none
        self._readers = [(field.name, _plain_reader(field)) for field in compiled.fields]
        self._codes: dict[str, dict[Any, Any]] = {}  # for each input with a domain: how expressions hold its values

    def _plain(self, example: object) -> tuple[Hashable, dict[str, Any]] | None:
        """Return the shapes and a copy of an example whose values need no converting, or else None."""
        if type(example) is not dict:
            return None
        shapes, copy = [], {}
        for name, read in self._readers:
            if name in example:
                if read is None or (value := read(example[name])) is None:
                    return None
                copy[name] = value
                shapes.append((name, len(value)) if type(value) is list else (name, *value.shape))
        return (tuple(shapes), copy) if len(copy) == len(example) else None

    def _prepare(self, key: Hashable, lowering: Lowering) -> _Prepared | None:
        compiled, budget, prepared = self._compiled, lowering.budget, None
        held, entries = budget.held, 0
        for name, node in compiled.program.inputs.items():
            if node.type.domain and (domain := node.type.domain.fixed) and name not in self._codes:
                self._codes[name] = dict(
                    zip(domain.array.tolist(), lowering.words.encode(domain.array).tolist(), strict=True)
                )
        if (plan := compiled.whole_plan(lowering)) and not len(lowering.layout.real):
            potentials = [part for parts in plan.parts.values() for part in parts if isinstance(part, Potential)]
            entries = sum(len(part.scopes) * math.prod(part.shape) for part in potentials)
            if 0 < entries <= _MOST_ENTRIES:
                prepared = _Prepared(compiled, plan, lowering.layout, budget)
        self._idle.keep(
            key, [] if prepared else None, budget.held - held + _BYTES_PER_ENTRY * entries if prepared else 0
        )
        return prepared

    def predict(
        self, data: object, read: Callable[[Any], Examples], decoder: Decoder, marginals: bool
    ) -> Predictions | None:
        """Return the predictions for a short list of examples, or None. `read` turns such a list into `Examples`."""
        if type(data) is not list or not 0 < len(data) <= MOST_EXAMPLES:
            return None
        try:
            if (predictions := self._of_plain(data, read, decoder, marginals)) is not None:
                return predictions
            return self._of_one(data, read, decoder, marginals) if len(data) == 1 and type(data[0]) is dict else None
        except Error:
            return None

    def _of_plain(
        self, data: list[Any], read: Callable[[Any], Examples], decoder: Decoder, marginals: bool
    ) -> Predictions | None:
        """Predict if every example is plain, and of shapes that have been met. Otherwise prepare for one more."""
        plain, store = [pair for pair in map(self._plain, data) if pair], self._idle.values
        if len(plain) < len(data):
            return None
        for key, inputs in plain:
            if not store.get(key):
                if len(data) > 1 and key not in store and (prepared := self._prepare(key, self._bound(read([inputs])))):
                    self._release(key, prepared)
                return None
        entries, solved = [], []
        for key, inputs in plain:
            if not (prepared := self._take(key)):
                return None
            try:
                if not prepared.reads_plain_inputs:
                    return None
                solved.append(prepared.of_plain(inputs, self._codes, decoder))
                entries.append(prepared.named(solved[-1], marginals))
            finally:
                self._release(key, prepared)
        return self._predictions(entries, solved, lambda: read([inputs for _, inputs in plain]), marginals)

    def _of_one(
        self, data: list[Any], read: Callable[[Any], Examples], decoder: Decoder, marginals: bool
    ) -> Predictions | None:
        examples = read(data)
        key = tuple((name, *column.shapes[0].tolist()) for name, column in examples.columns.items())
        has_gaps = any(examples.columns[name].missing is not None for name in self._compiled.program.observed)
        if self._idle.values.get(key, []) is None or has_gaps:
            return None
        lowering = self._bound(examples)
        if not (prepared := self._take(key) or self._prepare(key, lowering)):
            return None
        try:
            decoded = prepared.of_bound(lowering, decoder)
        finally:
            self._release(key, prepared)
        return self._predictions([prepared.named(decoded, marginals)], [decoded], lambda: examples, marginals)

    def _predictions(
        self, entries: list[dict[str, Any]], solved: list[Decoded], read: Callable[[], Examples], marginals: bool
    ) -> Predictions:
        decoded = solved[0] if len(solved) == 1 else _joined(solved)

        def whole() -> Predictions:
            examples, quiet = read(), replace(decoded, unconverged=[])  # or it would warn again
            return Predictions(examples, self._bound(examples).layout, quiet, marginals)

        return Predictions._deferred(entries, decoded, whole)

    def _bound(self, examples: Examples) -> Lowering:
        self._compiled.require_fit()
        return self._compiled.bound_to(examples, Budget())

    def _take(self, key: Hashable) -> _Prepared | None:
        try:
            return (self._idle.values.get(key) or []).pop()
        except IndexError:  # there is none, or other threads have them all
            return None

    def _release(self, key: Hashable, prepared: _Prepared) -> None:
        if (idle := self._idle.values.get(key)) is not None:
            idle.append(prepared)


def _joined(solved: Sequence[Decoded]) -> Decoded:
    tables = [decoded.probabilities for decoded in solved if decoded.probabilities is not None]
    return Decoded(
        np.concatenate([decoded.states for decoded in solved]),
        np.concatenate(tables) if tables else None,
        set().union(*(decoded.methods for decoded in solved)),
        [at for at, decoded in enumerate(solved) if decoded.unconverged],
    )
