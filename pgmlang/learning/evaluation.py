"""Compares predictions with the labels of a data set."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pgmlang.errors import Error, listing
from pgmlang.ir.arrays import Array, ranges
from pgmlang.ir.examples import Column, Examples
from pgmlang.ir.layout import Layout
from pgmlang.ir.variables import Interval, element_name, label
from pgmlang.learning.metrics import Measures, measure, measure_sets


def column_of(variables: Layout, name: str, states: Array) -> Column:
    """The values of one declared name, from the states of all the variables."""
    own, chosen = variables.declared[name], states[variables.numbers(name)]
    if own.domains.firsts is not None:
        return Column(chosen + np.repeat(own.domains.firsts, own.counts), own.shapes)
    domain = own.domains.of(0)
    if domain.array.dtype.kind == "U":
        return Column(chosen, own.shapes, domain.labels)
    return Column(domain.at(chosen), own.shapes)


def _distinct(column: Column) -> tuple[list[str], Array]:
    """The labels of the column's values, and which each entry has."""
    if column.words is not None:
        return list(column.words) or [""], column.values
    values, which = np.unique(column.values, return_inverse=True)
    return list(map(label, values)), which


def compare(variables: Layout, states: Array, examples: Examples, names: Collection[str]) -> Measures:
    """Over the variables with these names. A gold label that is outside the domain is a miss."""
    names = [name for name in names if name in examples.columns]
    if real := [name for name in names if isinstance(variables.declared[name].domains.fixed, Interval)]:
        errors = np.concatenate([_errors(examples.columns[name], column_of(variables, name, states)) for name in real])
        others = [name for name in names if name not in real]
        found = compare(variables, states, examples, others) if others or not len(errors) else Measures({}, {}, {})
        return replace(
            found, metrics=found.metrics | ({"squared_error": float(np.mean(errors**2))} if len(errors) else {})
        )
    found = _compare_labels(variables, states, examples, names)
    heads = [name for name in names if variables.declared[name].heads and _has_labels(examples.columns[name])]
    if not heads:
        return found
    uas = _compare_labels(variables, states, examples, heads).metrics["accuracy"]
    if heads == names:  # positions are no classes, so there is no F1
        return Measures({"accuracy": uas, "uas": uas}, {}, {})
    return replace(found, metrics=found.metrics | {"uas": uas})


def _compare_labels(variables: Layout, states: Array, examples: Examples, names: list[str]) -> Measures:
    if len(names) == 1 and _is_set(examples.columns[names[0]]):
        return _compare_sets(names[0], examples.columns[names[0]], column_of(variables, names[0], states))
    codes: dict[str, int] = {}
    parts = [np.empty((3, 0), np.int64)]
    for name in names:
        gold, predicted, fixed = (
            examples.columns[name],
            column_of(variables, name, states),
            variables.declared[name].domains.fixed,
        )
        lengths, prefix, coded = np.diff(gold.starts), f"{name}=" if len(names) > 1 else "", []
        for column in (gold, predicted):
            labels, which = _distinct(column)
            labels = [fixed.labels[fixed.state(own)] if fixed and fixed.state(own) >= 0 else own for own in labels]
            coded.append(np.array([codes.setdefault(prefix + own, len(codes)) for own in labels], np.int64)[which])
        entries = ranges(predicted.starts[:-1], lengths)  # an example with no labels has none
        wanted = coded[0] if gold.missing is None else np.where(gold.missing, -1, coded[0])
        parts.append(np.stack([wanted, coded[1][entries], _sequence_starts(examples, predicted)[entries]]))
    wanted, given, starts = np.concatenate(parts, axis=1)
    if not (wanted >= 0).any():
        raise Error(
            f"the data has no labels for {listing(variables.declared) or 'any variable'} to compare with",
            examples.place(0),
        )
    return measure(wanted, given, list(codes), starts.astype(bool))


def _errors(gold: Column, predicted: Column) -> Array:
    errors = predicted.values[ranges(predicted.starts[:-1], np.diff(gold.starts))] - gold.values
    return errors if gold.missing is None else errors[~gold.missing]


def _has_labels(gold: Column) -> bool:
    return len(gold.values) > 0 and (gold.missing is None or not gold.missing.all())


def _is_set(gold: Column) -> bool:
    """A bool array, with something to compare with."""
    return _has_labels(gold) and gold.values.dtype == bool and gold.shapes.shape[1] > 0


def _compare_sets(name: str, gold: Column, predicted: Column) -> Measures:
    lengths = np.diff(gold.starts)
    given = predicted.values
    if len(given) != len(gold.values):  # an example with no labels has no entries
        given = given[ranges(predicted.starts[:-1], lengths)]
    wanted = gold.values.astype(np.int8)
    if gold.missing is not None:
        wanted[gold.missing] = -1
    shapes, positions = gold.shapes[lengths > 0], None
    if (shapes == shapes[0]).all():
        positions = [element_name(name, (at,)) for at in range(shapes[0, 0])] if shapes.shape[1] == 1 else []
    return measure_sets(wanted, given, gold.starts, positions)


def _sequence_starts(examples: Examples, column: Column) -> Array:
    """An entity ends with its example, and with its sentence if an input of that name numbers them."""
    starts = np.zeros(len(column.values) + 1, bool)
    starts[column.starts] = True
    sentence = examples.columns.get("sentence")
    if sentence is not None and np.array_equal(sentence.starts, column.starts):
        starts[1:-1] |= np.diff(sentence.values) != 0
    return starts[:-1]
