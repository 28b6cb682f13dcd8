"""Cutting data, and merging what the parts have, without a cluster."""

from functools import reduce

import numpy as np
import pytest

import pgmlang
from pgmlang.base.limits import Budget
from pgmlang.graph import sparse
from pgmlang.graph.examples import Column, Examples, SparseColumn
from pgmlang.io.datasets import aligned
from pgmlang.io.datasets.digest import digest
from pgmlang.learning.cluster import merging, partition
from tests.learning.tagging import conll, sentences

MODEL = """
    data conll(columns=[word, tag])
    domain Tag = auto
    input word[T] : text
    var tag[T] : Tag
    features f[t] = {1, (word[t], word[t + 1]), word[t + k] for k in -1..1, capitalized(word[t])}
    features ends[s, t] = {(word[s], word[t - 1])}
    param emit[f, Tag], link[ends, Tag, Tag]
    factor emission = (f[t] @ emit)[tag[t]] for t in T
    factor same = (ends[s, t] @ link)[tag[s], tag[t]] for s, t in skip(word)
"""


@pytest.mark.parametrize("lengths", [[30], [1], [3, 20, 1, 9], [5] * 6])
@pytest.mark.parametrize("workers", [1, 2, 3, 7])
def test_the_shares_add_up_to_the_data(tmp_path, lengths, workers):
    model, paths = pgmlang.compile(MODEL), [tmp_path / f"{at}.conll" for at in range(len(lengths))]
    for seed, (path, length) in enumerate(zip(paths, lengths, strict=True)):
        path.write_text(conll(sentences(length, seed)))
    files, whole = partition.Files(paths), model.read(paths)
    read = [own.read(model._definition.compiled, True) for own in partition.of_files(files, files.sizes(), workers)]
    parts = [examples for examples, _ in read if examples]
    assert [own["word"].tolist() for part in parts for own in part] == [own["word"].tolist() for own in whole]
    assert [sum(counts.get(at, 0) for _, counts in read) for at in range(len(paths))] == lengths
    tokens = [len(part.columns["word"].values) for part in parts]
    assert max(tokens) <= 1.2 * sum(tokens) / workers + 6

    firsts = np.cumsum([0, *map(len, parts)]).tolist()
    assert sum(map(digest, parts, firsts)) % 2**64 == digest(whole)

    outlines = [merging.Outline.of(0, part, {}, model._definition.compiled.fields) for part in parts]
    compiled = model._definition.compiled.for_data(merging.all_values(outlines))
    found = reduce(merging.schemas, (compiled.survey(part, Budget()) for part in parts))
    expected = model._definition.compiled.for_data(whole).ground_all(whole, Budget(), ["tag"]).schema
    assert found.domains == expected.domains
    for name, vocabulary in expected.vocabularies.items():
        assert found.vocabularies[name].names() == vocabulary.names()
        assert found.vocabularies[name].words == vocabulary.words


def test_files_of_about_one_size_are_each_read_once(tmp_path):
    files = partition.Files([tmp_path / name for name in "abcd"])
    assert [len(own.source.paths) for own in partition.of_files(files, [100, 103, 99, 98], 4)] == [1] * 4


def test_shares_whose_columns_are_in_another_order_are_matched_by_name(tmp_path):
    model, parts = pgmlang.compile("input x[D] : real\nvar y : bool"), []
    for name, header in (("a.csv", "age,size,y"), ("b.csv", "size,age,y")):
        (tmp_path / name).write_text(f"{header}\n1,2,0\n")
        parts.append(model.read(tmp_path / name))
    outlines = [merging.Outline.of(0, part, {}, model._definition.compiled.fields) for part in parts]
    matched = [aligned(part, merging.widest(outlines), model._definition.compiled.fields) for part in parts]
    assert [part[0]["x"].tolist() for part in matched] == [[1, 2], [2, 1]]


def test_sparse_and_dense_columns_have_one_digest():
    table = np.array([[0, 2.5, 0], [0, 0, 0], [1, 0, -1]])
    columns = (
        SparseColumn(sparse.from_dense(table)),
        *(Column(own.ravel(), np.full((3, 1), 3)) for own in (table, table.T)),
    )
    packed, dense, turned = (digest(Examples({"x": column}, 3)) for column in columns)
    assert packed == dense != turned and "values" not in vars(columns[0])
