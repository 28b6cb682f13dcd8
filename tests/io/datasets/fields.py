"""Declarations and shorthands that the tests of data sets share."""

import numpy as np

from pgmlang.graph.examples import Column, Field
from pgmlang.graph.variables import Domain
from pgmlang.io import datasets


def _field(variable, name, kind, axes, values):
    shape = tuple(axis if isinstance(axis, int) else None for axis in axes)
    return Field(name, variable, kind, tuple(map(str, axes)), shape, None if values is None else Domain(values))


def given(name, kind, *axes, values=None):
    return _field(False, name, kind, axes, values)


def var(name, kind, *axes, values=None):
    return _field(True, name, kind, axes, values)


WORD, POS, TAG = given("word", "text", "T"), given("pos", "text", "T"), var("tag", "auto", "T")


def plain(examples, name):
    """Each example's value as lists."""
    return [np.asarray(example[name], object).tolist() for example in examples]


def load(folder, name, content, fields, labelled=None, **options):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return datasets.read([path], fields, options.pop("format", None), options, labelled=labelled)


def labels(*examples):
    """A predicted column, from each example's value."""
    arrays = [np.array(example) for example in examples]
    values = np.concatenate([array.ravel() for array in arrays])
    shapes = np.array([array.shape for array in arrays], np.int64)
    if values.dtype.kind != "U":
        return Column(values, shapes)
    words, codes = np.unique(values, return_inverse=True)
    return Column(codes, shapes, words.tolist())
