"""Named sparse features from Python, as python-crfsuite takes them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real

import numpy as np

from pgmlang.base.errors import Error, shorten
from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Column
from pgmlang.graph.sparse import Sparse
from pgmlang.io.datasets import coding

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


def features_column(row_at: Array, codes: Array, weights: Array, names: list[str], shapes: Array) -> Column:
    features = Sparse(row_at, codes, np.empty(0) if (weights == 1).all() else weights, len(names))
    return Column(np.arange(features.height), shapes, names, features=features)


def column(items: Sequence[object], shapes: Array, place: Callable[[int], str]) -> Column:
    """Build a column of features from items, each a dict or a list of names.

    `{"k": "v"}` is the feature `k:v`, and a number is a weight.
    """
    names: list[str] = []
    weights: list[float] = []
    row_at = [0]
    for at, item in enumerate(items):
        try:
            _add(item, "", names, weights)
        except Error as failure:
            raise Error(failure.cause, place(at), failure.hint) from None
        except (RecursionError, OverflowError):
            raise Error("a feature is nested too deeply, or its weight is too large", place(at)) from None
        row_at.append(len(names))
    codes, words = coding.encode(names)
    return features_column(np.array(row_at, np.int64), codes, np.array(weights, np.float64), words, shapes)


def _add(item: object, prefix: str, names: list[str], weights: list[float]) -> None:
    if isinstance(item, Mapping):
        for key, value in item.items():
            if isinstance(value, str):
                names.append(f"{prefix}{key}:{value}")
                weights.append(1.0)
            elif isinstance(value, int | float | np.bool_ | Real):
                if not math.isfinite(value):
                    raise Error(f"the feature '{prefix}{key}' has the weight {value}, which is not a finite number")
                names.append(f"{prefix}{key}")
                weights.append(float(value))
            else:
                _add(value, f"{prefix}{key}:", names, weights)
    elif isinstance(item, _COLLECTIONS) and np.iterable(item) and all(isinstance(name, str) for name in item):
        ordered = sorted(item) if isinstance(item, set | frozenset) else item  # a set's order differs between runs
        names.extend([prefix + name for name in ordered] if prefix else ordered)
        weights.extend([1.0] * len(item))
    elif prefix:
        hint = "a feature's value is text, a number, a truth value, a dict or a list of text"
        raise Error(f"the feature '{prefix[:-1]}' has the value {shorten(repr(item))}", hint=hint)
    else:
        raise Error(f"features are a dict or a list of text for each item, not {shorten(repr(item))}")
