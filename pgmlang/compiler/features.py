"""Extracts sparse features, and lowers their products with weights.

A template is evaluated for all its indices at once, with text as codes, so Python sees each distinct word once and no
token. The first fit lowers its terms twice: a survey finds the vocabulary, and so the length of the features' axis.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.compiler import frames
from pgmlang.compiler import typed as ty
from pgmlang.compiler.frames import Frame
from pgmlang.errors import Error
from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array, distinct_rows, offsets, ranges
from pgmlang.ir.schema import Template, Vocabulary
from pgmlang.ir.sparse import Sparse
from pgmlang.tensor import build

if TYPE_CHECKING:
    from pgmlang.compiler.lower import Lowering


@dataclass(frozen=True, eq=False)
class _Found:
    """What one template gives at some indices."""

    distinct: Template  # with text as the grounding's codes
    which: Array  # int32 [entries], index after index
    counts: Array  # int32 [indices]: the entries of each
    values: Array | None  # [entries], unless they are all 1


class Extractor:
    def __init__(self, lowering: Lowering) -> None:
        self._lowering = lowering
        self.vocabularies: Mapping[str, Vocabulary] | None = None  # None during the survey
        self.numbers_outside = False  # whether the template at hand has read a number outside its array
        self._found: dict[tuple[str, bytes], list[_Found]] = {}
        self._matrices: dict[tuple[str, bytes], Sparse] = {}

    def product(self, node: ty.SparseProduct, frame: Frame) -> ex.Expr:
        lowering, builder = self._lowering, self._lowering.builder(node.span)
        features, weights = node.args
        assert isinstance(features, ty.Features)
        matrix, rows = self._matrix(features, frame)
        dense = lowering.lower(weights, lowering.root)
        if node.axis:
            first = node.axis - weights.rank
            dense = builder.transpose(dense, [first, *(axis for axis in range(-weights.rank, 0) if axis != first)])
        return builder.gather(builder.sparse_product(matrix, dense), [rows])

    def dense(self, node: ty.Features, frame: Frame) -> ex.Expr:
        """For any use but a product with weights."""
        remedy = f"multiply the features by weights first: {node.span.text} @ w"
        if node.random:
            raise Error("features that a variable indexes cannot be used in this way", node.span, remedy)
        matrix, rows = self._matrix(node, frame)
        what = f"'{node.span.text}' as a dense array"
        self._lowering.budget.require(24.0 * matrix.height * matrix.width, what, node.span, remedy)
        return self._lowering.builder(node.span).gather(build.const(matrix.dense()), [rows])

    def _matrix(self, node: ty.Features, frame: Frame) -> tuple[Sparse, ex.Expr]:
        """A row for each distinct index at which the frame reads the features, and the row that each turn reads."""
        lowering = self._lowering
        columns, rows = self._indices(node, frame)
        key = node.name, hashlib.blake2b(np.stack(columns).tobytes()).digest()
        if node.templates is not None and key not in self._found and key not in self._matrices:
            values = dict(zip((ty.EXAMPLE, *node.indices), columns, strict=True))
            names = {index.span.text: (index,) for index in node.indices}
            with lowering.fixing(marking=True):
                at_indices = Frame(len(columns[0]), values=values, names=names)
                self._found[key] = [self._extract(template, at_indices) for template in node.templates]
        if self.vocabularies is None:
            return Sparse(np.zeros(len(columns[0]) + 1, np.int64), np.empty(0, np.int32), np.empty(0), 1), rows
        if key not in self._matrices:
            vocabulary = self.vocabularies[node.name]
            if node.templates is None:
                self._matrices[key] = self._named(node.name, columns[1], vocabulary)
            else:
                self._matrices[key] = self._assembled(self._found.pop(key), vocabulary, node)
        return self._matrices[key], rows

    def _indices(self, node: ty.Features, frame: Frame) -> tuple[list[Array], ex.Expr]:
        """The distinct (example, *indices) as columns, and which of them each turn has."""
        lowering, active = self._lowering, frame.active()
        with lowering.fixing(lowering.marking):
            args = [lowering.lower(arg, frame) for arg in node.args]
        own_axes = (..., *[None] * (node.rank - 1))
        arrays = [lowering.example_of(frame)[own_axes], *(arg.value for arg in args if isinstance(arg, ex.Const))]
        used, *arrays = np.broadcast_arrays(np.array(True) if active is None else active[own_axes], *arrays)
        columns = [array[used].astype(np.int64, copy=False) for array in arrays]
        one_of, kinds = distinct_rows(columns, len(columns[0]))
        rows = np.zeros(used.shape, np.int64)
        rows[used] = kinds
        return [column[one_of] for column in columns], build.per_row(rows)

    def _extract(self, template: ty.Template, frame: Frame) -> _Found:
        lowering, self.numbers_outside = self._lowering, False
        turns, origin = frames.run(lowering, template.loop, frame)
        loops = {
            column: next((name for name, own in clause.names.items() if column in own), "entry")
            for clause in template.loop
            if isinstance(clause, ty.For)
            for column in clause.columns
        }
        kinds: list[str] = [column.type.dtype for column in loops]
        keys, values = [turns.values[column] for column in loops], None
        for part in template.parts:
            column = lowering.column(part, turns) if turns.rows else np.empty(0, np.int64)
            if part.type.dtype in ("text", "bool"):
                kinds.append(part.type.dtype)
                keys.append(column)
            else:
                values = column.astype(float) * (1.0 if values is None else values)
        if values is not None:
            kinds.append("outside")
            keys.append(np.isnan(values) & self.numbers_outside)
            values[keys[-1]] = 1.0
            if not (finite := np.isfinite(values)).all():
                site = lowering.site(template.parts[0].span, turns)
                raise site.error(f"the feature '{template.text}' is {values[finite.argmin()]}", [int(finite.argmin())])
        one_of, which = distinct_rows(keys, turns.rows)
        distinct = np.stack([key[one_of] for key in keys], axis=1, dtype=np.int64)
        return _Found(
            Template(template.text, tuple(loops.values()), tuple(kinds), distinct),
            which.astype(np.int32),
            np.bincount(origin, minlength=frame.rows).astype(np.int32),
            None if values is None or (values == 1).all() else values,
        )

    def _used_words(self, templates: list[Template]) -> tuple[Array, list[str]]:
        used = np.zeros(len(self._lowering.words.strings), bool)
        for template in templates:
            used[template.keys[:, _textual(template)]] = True
        codes = np.flatnonzero(used)
        return codes, list(map(self._lowering.words.strings.__getitem__, codes.tolist()))

    def _in_words_of(self, vocabulary: Vocabulary, templates: list[Template]) -> list[Array]:
        """The keys, with text as positions among the vocabulary's words, or -1."""
        codes, words = self._used_words(templates)
        position = np.zeros(len(self._lowering.words.strings), np.int64)
        position[codes] = vocabulary.positions(words)
        translated = [template.keys.copy() for template in templates]
        for keys, template in zip(translated, templates, strict=True):
            keys[:, _textual(template)] = position[keys[:, _textual(template)]]
        return translated

    def surveyed(self, name: str) -> Vocabulary:
        """All that the survey has met, in an order that does not depend on that of the data."""
        if (column := self._lowering.inputs.get(name)) is not None:
            assert column.features is not None and column.words is not None
            used = np.flatnonzero(np.bincount(column.features.take(column.values).columns))
            return Vocabulary(sorted(map(column.words.__getitem__, used.tolist())))
        uses = [found for (own, _), found in self._found.items() if own == name]
        joined = [
            replace(alike[0].distinct, keys=np.concatenate([found.distinct.keys for found in alike]))
            for alike in zip(*uses, strict=True)
        ]
        words = Vocabulary(sorted(self._used_words(joined)[1]))
        templates = [
            replace(template, keys=keys[distinct_rows(list(keys.T), len(keys))[0]])
            for template, keys in zip(joined, self._in_words_of(words, joined), strict=True)
        ]
        return Vocabulary(words.words, tuple(templates))

    def _named(self, name: str, rows: Array, vocabulary: Vocabulary) -> Sparse:
        column = self._lowering.inputs[name]
        assert column.features is not None and column.words is not None
        matrix = column.features.take(rows)
        used, position = np.flatnonzero(np.bincount(matrix.columns)), np.full(matrix.width, -1)
        position[used] = vocabulary.positions(list(map(column.words.__getitem__, used.tolist())))
        return matrix.renumbered(position, len(vocabulary))

    def _assembled(self, found: list[_Found], vocabulary: Vocabulary, node: ty.Features) -> Sparse:
        templates = vocabulary.templates or ()
        row_at = offsets(np.sum([own.counts for own in found], axis=0))
        if not templates:  # no factor read them in training
            return Sparse(np.zeros_like(row_at), np.empty(0, np.int32), np.empty(0), 0)
        if [own.distinct.kinds for own in found] != [template.kinds for template in templates]:
            raise Error(f"the saved features of '{node.name}' are not those of its templates", node.span)
        self._lowering.budget.require(16.0 * row_at[-1], f"{row_at[-1]:,} features", node.span, "use less data")
        weighted = any(own.values is not None for own in found)
        matrix = Sparse(row_at, np.empty(row_at[-1], np.int32), np.ones(row_at[-1] if weighted else 0), 0)
        all_keys, cursor, first = self._in_words_of(vocabulary, [own.distinct for own in found]), row_at[:-1].copy(), 0
        for own, keys, template in zip(found, all_keys, templates, strict=True):
            positions, entries = template.positions(keys), ranges(cursor, own.counts)
            matrix.columns[entries] = np.where(positions < 0, -1, first + positions)[own.which]
            if own.values is not None:
                matrix.values[entries] = own.values
            cursor += own.counts
            first += len(template.keys)
        return matrix._replace(width=first).without_unknown()


def _textual(template: Template) -> list[int]:
    return [at for at, kind in enumerate(template.kinds) if kind == "text"]
