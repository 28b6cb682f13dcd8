"""The names that a model has declared so far."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from pgmlang.base.errors import Error, Span, did_you_mean
from pgmlang.language import typed_tree as ty
from pgmlang.language.syntax import ast

Locals = Mapping[str, ty.Node]  # loop names, and the indices of a `let`


@dataclass(frozen=True, eq=False)
class Let:
    """A named expression. It is checked again at each use, with the indices given there."""

    parameters: tuple[str, ...]
    body: ast.Node
    visible: int  # how many declarations came before it


@dataclass(frozen=True, eq=False)
class FeatureSet(Let):
    """A `features` line: a `Let` whose body is a set of templates."""

    axis: ty.Axis
    dtypes: list[str] = field(default_factory=list)  # of the indices at its first use


Meaning = ty.Node | ty.DomainSpec | Let


class Names:
    """The symbol table. A local name hides a declaration, which hides a domain's value of the same name."""

    def __init__(self, everything: Mapping[str, Span]) -> None:
        self._everything = everything  # every declaration in the file, to explain a use that comes too early
        self._declared: dict[str, tuple[int, Span, Meaning]] = {}
        self._values: dict[str, list[ty.DomainSpec]] = {}
        self.visible: int | None = None  # inside a `let`, later declarations are hidden

    def __len__(self) -> int:
        return len(self._declared)

    def declare(self, name: ast.Name, meaning: Meaning) -> None:
        if name.name in self._declared:
            line = self._declared[name.name][1].line
            raise Error(f"'{name.name}' is already declared, on line {line}", name.span, "rename one of the two")
        self._declared[name.name] = (len(self._declared), name.span, meaning)

    def add_values(self, domain: ty.DomainSpec) -> None:
        """Make the domain's values usable as bare names."""
        assert domain.fixed is not None
        for value in domain.fixed.labels:
            owners = self._values.setdefault(value, [])
            if len(owners) < 2 and all(owner.fixed != domain.fixed for owner in owners):
                owners.append(domain)

    def declared(self, name: str) -> Meaning | None:
        """Return what a visible declaration of this name means, or None."""
        order, _, meaning = self._declared.get(name, (0, None, None))
        return meaning if self.visible is None or order < self.visible else None

    def find(self, name: ast.Name, local: Locals) -> Meaning | None:
        """Return what a name means here, or None."""
        if meaning := local.get(name.name) or self.declared(name.name):
            return meaning
        if owners := self._values.get(name.name):
            return ty.scalar(name.name, name.span, owners[0] if len(owners) == 1 else None)
        return None

    def features_axis(self, written: ast.Node, local: Locals) -> ty.Axis | None:
        """Return the axis of features, if the node is the name of a `features` set or input."""
        meaning = self.find(written, local) if isinstance(written, ast.Name) else None
        if isinstance(meaning, ty.Features):
            return meaning.type.axes[-1]
        return meaning.axis if isinstance(meaning, FeatureSet) else None

    def domains(self) -> list[str]:
        return [name for name, (_, _, meaning) in self._declared.items() if isinstance(meaning, ty.DomainSpec)]

    def _all(self, local: Locals) -> Iterator[str]:
        yield from (*self._values, *self._declared, *local)

    def unknown(self, name: ast.Name, local: Locals, functions: Iterable[str] = ()) -> Error:
        """Return the error for a name that means nothing here, with its likeliest cause."""
        word = name.name
        if word in self._everything and self._everything[word].start > name.span.start:
            line = self._everything[word].line
            return Error(f"'{word}' is used before its declaration on line {line}", name.span, "move that line up")
        if word in functions:
            return Error(f"'{word}' is a function, and needs its arguments", name.span, f"write {word}(...)")
        if word.lower() in ("inf", "infinity"):
            return Error(f"there is no name '{word}'", name.span, "for a hard constraint, use 'require' or log(0)")
        close = did_you_mean(word, [*self._all(local), "true", "false"])
        meant = self.declared(close.split("'")[1]) if close else None
        noun = "variable" if isinstance(meant, ty.Variable) else "input" if isinstance(meant, ty.Input) else "name"
        hint = None if close else f"declare it above, or bind it with a loop: for {word} in ..."
        return Error(f"no {noun} '{word}'{close}", name.span, hint)
