"""CoNLL-U, of Universal Dependencies: a word a line in ten columns, and a blank line after each sentence.

The file counts words from 1 and gives a root the head 0. A model counts them from 0, and a root is its own head.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pgmlang.base.errors import Error, did_you_mean, listing, plural, shorten
from pgmlang.graph.arrays import Array, ragged_arange
from pgmlang.graph.examples import Column, Examples
from pgmlang.io.datasets import cells, coding
from pgmlang.io.datasets.cells import Cells
from pgmlang.io.datasets.lines import Lines, per_line, sentences
from pgmlang.io.datasets.prediction import Prediction
from pgmlang.io.datasets.protocol import Request, Rewritten

COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_USUAL_NAMES = {"word": "form", "token": "form", "pos": "upos", "tag": "upos"}
_WHOLE = re.compile(r"[0-9]{1,9}")
_NO_WORD = re.compile(r"[0-9]+[-.][0-9]+")  # the ID of a multiword token, or of an empty node


def check(request: Request) -> None:
    _binding(request)


def _binding(request: Request) -> dict[str, str]:
    """Return the column of each field that has one: by an option, else by its name, else by its type."""
    fields, bound = {field.name: field for field in request.fields}, dict[str, str]()
    request.allow("conllu", *request.options)  # any name may be bound, but the encoding is checked
    for name in (option for option in request.options if option != "encoding"):
        column = (request.word(name) or "").lower()
        if name not in fields:
            cause = f"conllu binds '{name}', which is no input or variable{did_you_mean(name, fields)}"
            raise Error(cause, hint=f"write NAME=COLUMN, as in word=form; the model has {listing(fields)}")
        if column not in (*COLUMNS[1:], "_"):
            cause = f"CoNLL-U has no column '{column}' to read{did_you_mean(column, COLUMNS[1:])}"
            raise Error(cause, hint=f"its columns are {listing(COLUMNS[1:])}; '_' binds none")
        if column != "_" and not per_line(fields[name]):
            raise Error(f"a CoNLL-U column holds one value for each word, which does not fit '{name}'")
        if column != "_" and column in bound.values():
            raise Error(f"the column {column} is bound twice", hint=f"give '{name}' another, or '_' for none")
        bound[name] = column
    free = [field for field in request.fields if per_line(field)]
    guesses = [(field, field.name.lower()) for field in free]
    guesses += [(field, _USUAL_NAMES.get(field.name.lower(), "")) for field in free]
    guesses += [(field, "form") for field in free if field.kind == "text" and not field.variable]
    if len(request.variables) == 1:
        guesses += [(field, "head" if field.kind == "int" else "upos") for field in free if field.variable]
    for field, column in guesses:
        if column in COLUMNS[1:] and column not in bound.values():
            bound.setdefault(field.name, column)
    return {name: column for name, column in bound.items() if column != "_"}


def read(path: Path, request: Request) -> Examples:
    text, bound = request.read_text(path), _binding(request)
    labelled = any(field.name in bound for field in request.variables)
    for field in request.fields:
        if field.name not in bound and (not field.variable or (request.labelled and not labelled)):
            hint = f"bind one with -D {field.name}=COLUMN; the columns are {listing(COLUMNS[1:])}"
            raise Error(f"no CoNLL-U column is bound to '{field.name}'", str(path), hint)
    table = cells.split(text, "\t").stripped()
    lines, word_at = _words(table, str(path))
    if not len(lines):
        return Examples({}, 0)
    shapes, columns = np.diff(word_at)[:, None], {}
    for field in request.fields:
        if field.name not in bound:
            continue
        codes = table.column(lines, COLUMNS.index(bound[field.name]))
        if bound[field.name] == "head":
            columns[field.name] = _heads(codes, table, lines, shapes, str(path))
        else:  # FEATS is `_` where a word has none, and FORM where that is the word
            unknown = ["_"] if field.variable and bound[field.name] not in ("form", "feats", "misc") else []
            columns[field.name] = coding.text_column(field, codes, table.words, shapes, unknown)
    return Examples(columns, len(shapes), _Treebank(str(path), lines, word_at, text, bound))


def _numbers(codes: Array, table: Cells) -> Array:
    """Parse cells as whole numbers, with -1 for any other cell."""
    codes, words = coding.in_use(codes, table.words)
    return np.array([int(word) if _WHOLE.fullmatch(word) else -1 for word in words], np.int64)[codes]


def _words(table: Cells, file: str) -> tuple[Array, Array]:
    """Return the lines that are words, and where each sentence starts among them."""

    def refuse(line: int, cause: str, hint: str) -> Error:
        return Error(cause, f"{file}:{line + 1}", hint)

    filled = np.flatnonzero(table.reach)
    which, firsts = coding.in_use(table.column(filled, 0), table.words)
    lines = filled[~np.array([first.startswith("#") for first in firsts], bool)[which]]
    for line in lines[table.reach[lines] != len(COLUMNS)][:1].tolist():
        cause = f"this line has {plural(int(table.reach[line]), 'column')}, and CoNLL-U has {len(COLUMNS)}"
        raise refuse(line, cause, "columns stand between tabs, an empty one is _, and a comment starts with #")
    which, ids = coding.in_use(table.column(lines, 0), table.words)
    lines = lines[~np.array([bool(_NO_WORD.fullmatch(word_id)) for word_id in ids], bool)[which]]
    word_at = cells.runs(np.diff(np.cumsum(table.reach == 0)[lines], prepend=-1) > 0)
    wanted = ragged_arange(np.diff(word_at))[1] + 1
    for at in np.flatnonzero(_numbers(table.column(lines, 0), table) != wanted)[:1]:
        cause = f"the ID is '{shorten(table.line(lines[at])[0])}', where word {wanted[at]} of the sentence should be"
        raise refuse(lines[at], cause, "words count from 1, and a blank line ends each sentence")
    for line in lines[(table.columns(lines, range(len(COLUMNS))) == cells.EMPTY).any(axis=1)][:1].tolist():
        raise refuse(line, f"the column {COLUMNS[table.line(line).index('')].upper()} is empty", "write _ for no value")
    return lines, word_at


def _heads(codes: Array, table: Cells, lines: Array, shapes: Array, file: str) -> Column:
    heads, (sentence, index) = _numbers(codes, table), ragged_arange(shapes[:, 0])
    missing, lengths = codes == table.code("_"), shapes[sentence, 0]
    for at in np.flatnonzero(~missing & ((heads < 0) | (heads > lengths) | (heads == index + 1)))[:1]:
        cause = f"word {index[at] + 1} of {lengths[at]} cannot have the HEAD '{shorten(table.words[codes[at]])}'"
        raise Error(cause, f"{file}:{lines[at] + 1}", "a head is another word's ID, 0 for a root, or _ if unknown")
    return Column(np.where(heads == 0, index, np.maximum(heads - 1, 0)), shapes, missing=missing)


@dataclass(eq=False)
class _Treebank(Lines):
    text: str
    bound: Mapping[str, str]
    format = "conllu"

    def rewritten(self, predictions: Mapping[str, Prediction]) -> Rewritten | None:
        """Return the file with its predicted columns replaced, or None with probabilities, which have no column."""
        predicted = {}
        for name in predictions.keys() & self.bound.keys():
            column, _, probabilities = predictions[name]
            unfit = any(re.search(r"[\t\r\n]|^$", word) for word in column.words or ())
            if unfit or probabilities is not None or len(column.values) != len(self.lines):
                return None
            if self.bound[name] == "head" and column.words is None:
                index = ragged_arange(np.diff(self.item_at))[1]
                column = Column(np.where(column.values == index, 0, column.values + 1), column.shapes)
            predicted[COLUMNS.index(self.bound[name])] = coding.texts(column)
        if not predicted:
            return None
        rows = self.text.split("\n")
        for line, *values in zip(self.lines.tolist(), *predicted.values(), strict=True):
            row = rows[line].split("\t")
            for at, value in zip(predicted, values, strict=True):
                row[at] = value
            rows[line] = "\t".join(row)
        return sentences(rows)
