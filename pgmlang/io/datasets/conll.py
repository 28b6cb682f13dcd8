"""CoNLL columns: a token a line, a blank line after each sentence, and `-DOCSTART-` between documents."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pgmlang.base.errors import Error, did_you_mean, listing, plural
from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Column, Examples
from pgmlang.io.datasets import cells, coding
from pgmlang.io.datasets.cells import Cells
from pgmlang.io.datasets.lines import Lines, per_line, sentences
from pgmlang.io.datasets.prediction import Prediction
from pgmlang.io.datasets.protocol import Request, Rewritten

_MARKER = "-DOCSTART-"
# The `#` lines at the start of a sentence, and the line after them.
_HASH_LINES = re.compile(r"(?m)(?:\A|^[ \t]*\n)((?:#[ \t].*(?:\n|\Z))++)(?=(.*))")
_KEY_AND_VALUE = re.compile(r"# +\w[-\w. ]*(?: = |: )")
_QUOTED_OR_NUMBER = re.compile(r'".*"|[-+.\d]*|\0')
_CHUNK_TAG = re.compile(r"O|[BIESLU]-.+")

log = logging.getLogger("pgmlang")


def check(request: Request) -> None:
    request.allow("conll", "columns", "unit", "missing", "scheme")
    if (scheme := request.word("scheme")) not in (None, "written", "iob2"):
        raise Error(f"the option scheme is written or iob2, not '{scheme}'")
    if (unit := request.word("unit")) not in (None, "sentence", "document"):
        raise Error(f"the option unit is sentence or document, not '{unit}'")
    fields = {field.name: field for field in request.fields}
    for name in request.columns() or ():
        if name != "_" and name not in fields:
            cause = f"the option columns names '{name}', which is no input or variable{did_you_mean(name, fields)}"
            raise Error(cause, hint=f"the model has {listing(fields)}; '_' skips a column")
        if name != "_" and not per_line(fields[name]):
            raise Error(f"a CoNLL column holds one word or number for each token, which does not fit '{name}'")


def read(path: Path, request: Request) -> Examples:
    text = _without_comments(request.read_text(path))
    table, lines, markers = _tokens(text, str(path))
    header = int(lines[0]) if len(lines) and _is_header(table.line(lines[0]), request) else None
    if header is not None:
        log.info("%s:%d: this line is taken as a header", path, header + 1)
        lines = lines[1:]
    if not len(lines):
        return Examples({}, 0)
    names = _named_by(table.line(header), request, f"{path}:{header + 1}") if header is not None else None
    if names is None:
        names = _binding(request, table, lines, f"{path}:{lines[0] + 1}")
        _refuse_misplaced_tags(request, names, table, lines, f"{path}:{lines[0] + 1}")
    new_sentence = np.diff(lines, prepend=-2) > 1
    new_document = np.diff(np.searchsorted(markers, lines), prepend=-1) > 0
    token_at = cells.runs(new_document if request.word("unit") == "document" else new_sentence)
    shapes = np.diff(token_at)[:, None]
    columns = {}
    for field in request.fields:
        if field.name in names:
            codes, words = table.column(lines, names.index(field.name)), table.words
            unknown = request.missing("?") if field.variable else ()
            if field.variable and request.word("scheme") == "iob2":
                codes, words = _as_iob2(codes, words, new_sentence, unknown)
            columns[field.name] = coding.text_column(field, codes, words, shapes, unknown)
        elif field.variable:
            continue
        elif (field.name, field.kind) == ("sentence", "int") and per_line(field):
            number = np.cumsum(new_sentence)
            columns[field.name] = Column(number - np.repeat(number[token_at[:-1]], shapes[:, 0]), shapes)
        elif field.kind == "text" and field.domain is None and per_line(field):
            log.info("%s: no column is bound to '%s', so it is '_' for every token", path, field.name)
            columns[field.name] = Column(np.zeros(len(lines), np.int64), shapes, ["_"])
        else:
            hint = "bind a column to it with -D columns=, or name another format with -D format="
            raise Error(f"read as CoNLL, the file does not give the input '{field.name}'", str(path), hint)
    gold = {
        name: Column(table.column(lines, at), shapes, table.words)
        for at, name in enumerate(names)
        if any(field.name == name for field in request.variables)
    }
    origin = _Tokens(str(path), lines, token_at, text, markers, table.widths[markers], header, names, gold)
    return Examples(columns, len(shapes), origin)


def _as_iob2(codes: Array, words: list[str], starts: Array, unknown: Sequence[str]) -> tuple[Array, list[str]]:
    """Return the tags with `B-X` for each `I-X` that opens an entity. One after an unknown tag may not, and stays."""
    codes, tags = coding.in_use(codes, words)
    types, _ = coding.encode([tag[2:] if tag.startswith(("B-", "I-")) else "" for tag in tags])
    inside = np.array([tag.startswith("I-") for tag in tags])[codes]
    before = np.roll(codes, 1)
    goes_on = (types[before] == types[codes]) | np.array([tag in unknown for tag in tags])[before]
    renumbered, spellings = coding.encode([*tags, *("B-" + tag[2:] for tag in tags)])
    return renumbered[codes + len(tags) * (inside & (starts | ~goes_on))], spellings


def _is_header(line: Sequence[str], request: Request) -> bool:
    """Whether a line names two or more fields. A single name could be a token."""
    return len({cell.lower() for cell in line} & {field.name.lower() for field in request.fields}) > 1


def _named_by(header: Sequence[str], request: Request, place: str) -> list[str] | None:
    """Return each column's field, or None if the header has other names for some, and the rest in their places."""
    fields = {field.name.lower(): field.name for field in request.fields if per_line(field)}
    names = [cell if cell in fields.values() else fields.get(cell.lower(), "_") for cell in header]
    if twice := [name for name in names if name != "_" and names.count(name) > 1]:
        raise Error(f"the header names '{twice[0]}' twice", place)
    variables = [field.name for field in request.variables if per_line(field)]
    expected = request.columns() or [*_text_inputs(request), *variables]
    absent = [name for name in expected if name not in (*names, "_")]
    if not absent:
        return names
    usual = request.columns() or _by_position(request, len(header))
    if "_" in names and all(name in ("_", other) for name, other in zip(names, usual, strict=False)):
        return None
    if needed := [name for name in absent if name not in variables]:
        raise Error(f"the header has no column '{needed[0]}'", place, f"the model has {listing(fields.values())}")
    return names


def _by_position(request: Request, width: int) -> list[str]:
    """Return the usual columns: the text inputs first, and the variables last."""
    texts, variables = _text_inputs(request), [field.name for field in request.variables if per_line(field)]
    return [*texts, *["_"] * (width - len(texts) - len(variables)), *variables]


def _text_inputs(request: Request) -> list[str]:
    return [field.name for field in request.inputs if field.kind in ("text", "auto") and per_line(field)]


def _without_comments(text: str) -> str:
    """Blank the comments before each sentence: `# id = 3`, or a `#` line that is not as wide as the first token."""

    def blanked(match: re.Match[str]) -> str:
        lines, token = match[1].split("\n"), match[2].strip(" \t")
        cell = re.compile(r"[^\t ][^\t]*" if "\t" in token else r"[^\t ]+")
        for at, line in enumerate(filter(None, lines)):
            if not (_KEY_AND_VALUE.match(line) or (token and len(cell.findall(line)) != len(cell.findall(token)))):
                break
            lines[at] = ""
        return match[0].removesuffix(match[1]) + "\n".join(lines)

    return _HASH_LINES.sub(blanked, text) if text.startswith("#") or "\n#" in text else text


def _unquoted(table: Cells) -> Cells:
    """Remove the quotes if all the text has them, as when R or a spreadsheet saves it. Otherwise `"` is a token."""
    if not all(map(_QUOTED_OR_NUMBER.fullmatch, table.words)):
        return table
    bare = (re.sub(r'["\\]"', '"', word[1:-1]) if word.startswith('"') else word for word in table.words)
    new_code, words = coding.encode(bare)
    return Cells(new_code[table.codes], table.line_at, words)


def _tokens(text: str, file: str) -> tuple[Cells, Array, Array]:
    """Return the cells, the lines that are tokens, and the lines that are document markers."""
    table = _unquoted(cells.split(text.replace("\t", " "), " ").filled())
    lines, markers = _tokens_and_markers(table)
    widths = table.widths[lines]
    if (widths == widths[:1]).all():
        return table, lines, markers
    if "\t" in text:  # between tabs, a token may hold a space
        tabbed = _unquoted(cells.split(text, "\t").stripped().filled())
        if len(np.unique(tabbed.widths[lines])) == 1:
            return tabbed, lines, markers
    usual = int(np.bincount(widths).argmax())
    odd, other = lines[np.argmax(widths != usual)], lines[np.argmax(widths == usual)]
    cause = f"this line has {plural(int(table.widths[odd]), 'column')}, and line {other + 1} has {usual}"
    raise Error(cause, f"{file}:{odd + 1}", "every token needs all the columns; a CoNLL file has no titles")


def _tokens_and_markers(table: Cells) -> tuple[Array, Array]:
    lines = np.flatnonzero(table.widths)
    marker = table.column(lines, 0) == table.code(_MARKER)
    return lines[~marker], lines[marker]


def _binding(request: Request, table: Cells, lines: Array, place: str) -> list[str]:
    """Return the field that each column holds. The variables' columns at the end may be absent."""
    width = int(table.widths[lines[0]])
    variables = [field.name for field in request.variables if per_line(field)]
    names = request.columns() or _by_position(request, width)
    if width == len(names):
        return names
    hint = "name the file's columns with the option columns, such as -D columns=word,_,tag ('_' skips one)"
    if width > len(names) or request.labelled or not set(names[width:]) <= set(variables):
        cause = f"the file has {plural(width, 'column')}, and the model binds {len(names)} ({listing(names)})"
        if width == 1 and re.search(r".[,;].", table.line(lines[0])[0]):
            hint = "CoNLL has spaces or tabs between its columns; for commas or semicolons, use -D format=csv"
        raise Error(cause, place, hint)
    if names[width - 1] not in ("_", *variables) and _has_chunk_tags(table, lines, width - 1):
        log.warning("%s: the last column looks like labels, but is read as '%s'; %s", place, names[width - 1], hint)
    return names[:width]


def _has_chunk_tags(table: Cells, lines: Array, position: int) -> bool:
    if not _CHUNK_TAG.fullmatch(table.line(lines[0])[position]):
        return False
    _, words = coding.in_use(table.column(lines, position), table.words)
    return len(words) > 1 and all(map(_CHUNK_TAG.fullmatch, words))


def _refuse_misplaced_tags(request: Request, names: Sequence[str], table: Cells, lines: Array, place: str) -> None:
    """Refuse a file whose chunk tags would be taken as its words, or skipped unasked, in favour of another column."""
    variables = {field.name for field in request.variables}
    labels = [at for at, name in enumerate(names) if name in variables]
    if not labels or any(_has_chunk_tags(table, lines, at) for at in labels):
        return
    suspects = [*_text_inputs(request)[:1], *["_"] * (request.columns() is None)]
    for at, name in enumerate(names):
        if name in suspects and _has_chunk_tags(table, lines, at):
            cause = f"column {at + 1} looks like the labels, but '{names[labels[-1]]}' would be column {labels[-1] + 1}"
            raise Error(cause, place, "name the columns in a first line, or as in -D columns=tag,word ('_' skips one)")


@dataclass(eq=False)
class _Tokens(Lines):
    text: str
    markers: Array
    marker_widths: Array
    header: int | None  # its line
    names: Sequence[str]  # of the file's columns
    gold: Mapping[str, Column]  # as written, in the order of the file
    format = "conll"

    def rewritten(self, predictions: Mapping[str, Prediction]) -> Rewritten | None:
        """Return the lines with more columns, of which the last two are a gold label and its prediction.

        conlleval takes every line as a token and needs all to be equally wide, so markers get `O`s and a header goes.
        """
        if any(len(prediction.column.values) != len(self.lines) for prediction in predictions.values()):
            return None
        scored = self._scored(predictions)
        added = [coding.texts(prediction.column) for name, prediction in predictions.items() if name != scored]
        for name, prediction in predictions.items():
            prefix = f"{name}=" if len(predictions) > 1 else ""
            added += prediction.weighted([prefix + value for value in prediction.values])
        if scored in self.gold and (added or self.names[-1] != scored):
            added.append(coding.texts(self.gold[scored]))
        added.append(coding.texts(predictions[scored].column))
        rows = self.text.split("\n")
        separator = "\t" if "\t" in rows[self.lines[0]] else " "
        for line, *labels in zip(self.lines.tolist(), *added, strict=True):
            rows[line] = separator.join([rows[line].rstrip(" \t"), *labels])
        for line, width in zip(self.markers.tolist(), self.marker_widths.tolist(), strict=True):
            rows[line] = separator.join([rows[line].rstrip(" \t"), *"O" * (len(self.names) + len(added) - width)])
        if self.header is not None:
            del rows[self.header]
        return sentences(rows)

    def _scored(self, predictions: Mapping[str, Prediction]) -> str:
        """Return the variable for the last columns: the file's last with chunk tags, or else its last."""
        names = [name for name in self.gold if name in predictions] or list(predictions)
        tagged = [name for name in names if all(map(_CHUNK_TAG.fullmatch, predictions[name].column.words or [""]))]
        return (tagged or names)[-1]
