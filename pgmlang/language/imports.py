"""Follows a model's `import` lines, and joins the statements of all its files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pgmlang.base import limits, resources
from pgmlang.base.errors import Error, Source, Span, TooLarge, did_you_mean
from pgmlang.io import files
from pgmlang.language.syntax import ast
from pgmlang.language.syntax.parser import parse

Read = Callable[[Path], Source]
_NOT_IMPORTED = ("model", *ast.DEFAULTS)  # they say how to run that file on its own


def read(path: Path, encoding: str | None = None) -> Source:
    """Return the text of a file that is imported."""
    return files.decode(files.read_model_text(path), path, encoding, files.MODEL_ENCODING)


@dataclass(eq=False)
class _File:
    """A file's statements, and what its `import` lines bring in: a file, or the stand-in for one that is faulty."""

    statements: tuple[ast.Statement, ...]
    is_imported: bool
    brought: dict[ast.Statement, _File] = field(default_factory=dict)

    def joined(self) -> Iterator[ast.Statement]:
        for statement in self.statements:
            if not (self.is_imported and statement.keyword in _NOT_IMPORTED):
                yield statement
            if statement in self.brought:
                yield from self.brought[statement].joined()

    def text(self, additions: Mapping[Span, str], alone: bool) -> str:
        """Return the text with the imported files in their places. Unless it is `alone`, no statement is indented."""
        if not self.statements:
            return ""
        source = self.statements[0].span.source
        edits = [(span.end, span.end, added) for span, added in additions.items() if span.source is source]
        for statement in () if alone else self.statements:
            span, last = statement.span, statement.value or statement.targets[0]
            edits.append((span.start - span.column + 1, span.start, ""))
            if statement in self.brought:
                edits.append((span.start, last.span.end, self.brought[statement].text(additions, alone).strip()))
            elif statement.keyword == "import" or (self.is_imported and statement.keyword in _NOT_IMPORTED):
                edits.append((span.start, last.span.end, ""))
        pieces, copied = [], 0
        for start, end, new in sorted(edits):
            pieces += [source.text[copied:start], new]
            copied = end
        return "".join([*pieces, source.text[copied:-1]])


@dataclass(frozen=True, eq=False)
class Linked:
    """A model with all that it imports."""

    source: Source  # which holds the imported texts
    files: dict[ast.Statement, Source]  # that each `import` names
    _parts: list[_File]  # the bundled libraries, which so see none of the model's names, and then the model

    @property
    def statements(self) -> tuple[ast.Statement, ...]:
        return tuple(statement for part in self._parts for statement in part.joined())

    def text(self, additions: Mapping[Span, str]) -> str:
        """Return the model as one text that imports nothing, with each of `additions` after its place."""
        return "\n".join(part.text(additions, alone=not self.source.imports) for part in self._parts)


def link(source: Source, read_file: Read = read, mistakes: list[Error] | None = None) -> Linked:
    """Parse a model and what it imports.

    Args:
        source: the model. If it holds its imports, those are used, and no file is read.
        read_file: gives the text of a file.
        mistakes: if given, each mistake is added to it and not raised.
    """
    linker = _Linker(source, read_file, mistakes)
    root = linker.parsed(source, None)
    return Linked(replace(source, imports=tuple(linker.imported)), linker.files, [*linker.libraries, root])


class _Linker:
    def __init__(self, root: Source, read_file: Read, mistakes: list[Error] | None) -> None:
        self.imported: list[Source | None] = []
        self.files: dict[ast.Statement, Source] = {}
        self.libraries: list[_File] = []
        self._held, self._read, self._mistakes = root.imports, read_file, mistakes
        self._length = len(root.text)
        self._open: list[Source] = []  # each imports the next
        self._by_path = {os.path.realpath(root.name): root} if root.imports is None else {}

    def parsed(self, source: Source, imported_at: Span | None) -> _File:
        reached = (imported_at, "in the file that is imported here") if imported_at else None
        file = _File(parse(source.text, source.name, self._mistakes, reached), imported_at is not None)
        self._open.append(source)
        for statement in file.statements:
            try:
                if statement.keyword == "import":
                    self._follow(statement, file)
            except Error as failure:
                if self._mistakes is None:
                    raise
                self._mistakes.append(failure)
                file.brought[statement] = _File((ast.Broken(statement.span, is_import=True),), True)
        self._open.pop()
        return file

    def _follow(self, statement: ast.Statement, importer: _File) -> None:
        written = statement.value
        assert isinstance(written, ast.Name | ast.Constant)
        name, at = written.name if isinstance(written, ast.Name) else str(written.value), written.span
        if self._held is None:
            source = self._from_disk(name, at, statement)
        elif len(self.imported) < len(self._held):
            source = self._held[len(self.imported)]
        else:
            raise Error(f"it does not hold '{name}', which it imports", at)
        self.imported.append(source)
        if source is None:
            return
        self._length += len(source.text)
        if self._length > limits.MODEL_BYTES:
            cause = f"with this file the model's text is longer than {limits.MODEL_BYTES // 2**20} MB"
            raise TooLarge(cause, at, "pass large tables as inputs")
        if len(self._open) > limits.NESTING:
            raise TooLarge(f"imports nest more than {limits.NESTING} deep", at)
        file = self.parsed(source, statement.span.to(at))
        if name.isidentifier():
            self.libraries.append(file)
        else:
            importer.brought[statement] = file

    def _from_disk(self, name: str, at: Span, statement: ast.Statement) -> Source | None:
        """Return the file that an `import` names, or None if it is already there."""
        importer = self._open[-1].name
        folder = Path(os.path.realpath(importer) if os.path.islink(importer) else importer).parent
        path = _library(name, folder, at) if name.isidentifier() else _file(name, folder, at)
        real = os.path.realpath(path)
        if known := self._by_path.get(real):
            self.files[statement] = known
            if known in self._open:
                circle = " -> ".join(Path(file.name).name for file in [*self._open[self._open.index(known) :], known])
                raise Error(f"the imports form a circle: {circle}", at, "move what they share to a file of its own")
            return None
        try:
            source = read(path) if name.isidentifier() else self._read(path)
        except Error as failure:
            raise type(failure)(f"cannot import {failure.at or path}: {failure.cause}", at, failure.hint) from None
        self.files[statement] = self._by_path[real] = source
        return source


def _library(name: str, folder: Path, at: Span) -> Path:
    libraries = resources.bundled_libraries()
    if name in libraries:
        return libraries[name]
    if os.path.isfile(folder / f"{name}.pgm"):
        raise Error(f"there is no bundled library '{name}'", at, f'for the file, write import "{name}.pgm"')
    hint = f'the libraries are {", ".join(libraries)}; a file is written import "{name}.pgm"'
    raise Error(f"there is no bundled library '{name}'{did_you_mean(name, libraries)}", at, hint)


def _file(name: str, folder: Path, at: Span) -> Path:
    path = folder / name
    if not name.isprintable():
        raise Error("this is not the name of a file", at, "write / between folders, since \\ starts an escape")
    if path.suffix.lower() != ".pgm":
        raise Error(f"only .pgm files can be imported, and not '{name}'", at)
    if not os.path.isfile(path):
        hint = "the path is relative to the file that imports it"
        if path.stem in resources.bundled_libraries():
            hint = f"for the bundled library, write import {path.stem}"
        close = did_you_mean(path.name, (other.name for other in _beside(path)))
        raise Error(f"there is no file '{path}'{close}", at, hint)
    if Path(os.path.realpath(path)).suffix.lower() != ".pgm":
        raise Error(f"only .pgm files can be imported, and '{name}' is a link to another kind", at)
    return path


def _beside(path: Path) -> list[Path]:
    return [other for other in path.parent.glob("*.pgm") if other != path] if os.path.isdir(path.parent) else []
