"""What pictures take from a model's text: its plates, and the inputs that stand beneath a row of variables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from pgmlang.base.errors import listing, plural
from pgmlang.graph.evidence import Evidence
from pgmlang.graph.problem import Problem
from pgmlang.graph.variables import Variables, label
from pgmlang.language import typed_tree as ty
from pgmlang.language.program import Conditional, EnergyTerm, Factor, Program, Requirement, declared, reads
from pgmlang.viz.picture import printable
from pgmlang.viz.plate_items import MOST_ITEMS, Item, Kind, condensed
from pgmlang.viz.scene import Inputs

_MOST_LINES = 8  # of parameters in one box


def _names(term: Factor | Conditional) -> dict[str, int]:
    """Returns the names that a term reads, each with its number of distinct entries (1 unless it is a variable)."""
    nodes = [node for parent in term.parents for node in ty.within(parent)] if isinstance(term, Conditional) else []
    entries: dict[str, set[object]] = defaultdict(set)
    for node in (*nodes, *reads(term)):
        if isinstance(node, ty.Variable | ty.Input | ty.Param):
            entries[node.name] |= set()
        elif isinstance(node, ty.Index) and isinstance(node.args[0], ty.Variable):
            entries[node.args[0].name].add(tuple(_written(part) for part in node.args[1:]))
    return {name: max(len(indices), 1) for name, indices in entries.items()}


def _written(index: ty.Node) -> object:
    return index.free, index.depth, index.span.text if not index.free or index.args else ""


def _loop(term: Factor | Conditional, labels: Mapping[ty.Node, str]) -> list[str]:
    """Returns the sets that a term loops over. Those that run over whole axes are named as the axes are."""
    sets = []
    for source in (clause.source for clause in term.loop if isinstance(clause, ty.For)):
        if source.name == "cells":
            sets += [part.strip() for part in source.span.text.partition("(")[2][:-1].split(",")]
        elif source.name == "count" and "first" not in source.args:
            sets.append(labels.get(source.args["size"], source.span.text))
        else:
            sets.append(re.sub(r", *\w+ *=.*", ", …)", source.span.text))
    return sets


def plates(program: Program, variables: Variables | None, evidence: Evidence) -> list[Item]:
    """Returns the items of the plate diagram. `variables` gives the sizes, if they are known."""
    named = {**program.variables, **program.inputs}
    labels = {axis.size: axis.label for node in named.values() for axis in node.type.axes}
    sizes = {axis.label: axis.known for node in named.values() for axis in node.type.axes}
    for name, block in variables.blocks.items() if variables else ():
        sizes |= {axis.label: size for axis, size in zip(named[name].type.axes, block.shape, strict=True)}

    def plate(axes: list[str]) -> str:
        known = [f"{size:,}" for axis in axes if (size := sizes.get(axis)) is not None]
        return " × ".join(axes) + (" = " + " × ".join(known) if len(known) == len(axes) and known != axes else "")

    axes = {name: [axis.label for axis in node.type.axes] for name, node in named.items()}
    items: dict[object, Item] = {}
    for name, node in program.variables.items():
        assert node.type.domain is not None
        items[name] = Item("variable", [name, node.type.domain.label], plate(axes[name]))
        if variables and (seen := _seen(variables, name, evidence)):
            whole = seen == variables.blocks[name].count
            items[name].kind = "evidence" if whole else "variable"
            items[name].lines += [] if whole else [f"{seen:,} observed"]
    for name in program.inputs:
        shared = max(
            (axes[var] for var in program.variables if axes[var] == axes[name][: len(axes[var])]), key=len, default=[]
        )
        rest = axes[name][len(shared) :]
        items[name] = Item("input", [f"{name}[{', '.join(rest)}]" if rest else name], plate(shared))
    read = [(term, _names(term)) for term in program.terms]
    boxes: dict[frozenset[str], Item] = {}  # parameters that the same lines read share a box
    for name, parameter in program.params.items():
        readers = frozenset(term.name for term, names in read if name in names)
        items[name] = boxes.setdefault(readers, Item("parameter", []))
        items[name].lines.append(name + (ty.show_axes(parameter.node.type.axes) if parameter.node.rank else ""))
    for box in boxes.values():
        box.count = len(box.lines)
        box.lines[_MOST_LINES:] = [f"and {box.count - _MOST_LINES} more"] * (box.count > _MOST_LINES)
    for term, names in read:
        kind, words = _described(term)
        over = plate(_loop(term, labels))
        item = items.setdefault((words, over), Item(kind, [words], over))
        for name, count in names.items():
            item.reads += [items[name]] * (count - item.reads.count(items[name]))
        item.child = items[declared(term.child).name] if isinstance(term, Conditional) else None
    every = list(dict.fromkeys(items.values()))
    return every if len(every) <= MOST_ITEMS else condensed(every, " declared")


def _seen(variables: Variables, name: str, evidence: Evidence) -> int:
    block = variables.blocks[name]
    return int(((evidence.variables >= block.start) & (evidence.variables < block.start + block.count)).sum())


def _described(term: Factor | Conditional) -> tuple[Kind, str]:
    if isinstance(term, Conditional):
        parents = ", ".join(parent.span.text for parent in term.parents)
        return "prob", f"p({term.child.span.text}{' | ' * bool(parents)}{parents})"
    if isinstance(term, Requirement):
        return "require", term.name.removeprefix("require ")
    return "energy" if isinstance(term, EnergyTerm) else "factor", term.name


def plates_of_tables(problem: Problem, evidence: Evidence) -> list[Item]:
    """Returns the plate diagram of a file of tables. It has no loops, so tables are grouped by their arity."""
    sizes, seen = problem.variables.sizes, len(evidence.variables)
    variable = Item("variable", [], count=len(sizes))
    tables = [
        Item("prob", [], reads=[variable] * (len(group.shape) - 1), child=variable, count=len(group.scopes))
        if group.conditional
        else Item("factor", [], reads=[variable] * len(group.shape), count=len(group.scopes))
        for group in problem.potentials
    ]
    items = condensed([variable, *tables])
    least, most = int(sizes.min(initial=2**30)), int(sizes.max(initial=0))
    items[0].lines += [f"{least} to " * (least < most) + plural(most, "value")] + [f"{seen:,} observed"] * (seen > 0)
    return items


def beneath(program: Program, inputs: Mapping[str, Any]) -> Inputs | None:
    """Returns the inputs to draw under the last array of variables: an entry under each, or else one box for all."""
    last = next(reversed(program.variables.values()), None)
    if last is None or last.rank != 1 or not program.inputs:
        return None
    along = [
        name
        for name, node in program.inputs.items()
        if node.rank and node.type.axes[0].label == last.type.axes[0].label
    ]
    lines = [
        _entries(name, inputs[name], program.inputs[name].rank > 1 or name in program.features) for name in along[:3]
    ]
    names = along[:3] or list(program.inputs)
    cells = list(map(list, zip(*lines, strict=True))) if along else [[printable(listing(names), 40)]]
    readers = {term.name for term in program.terms if _names(term).keys() & names}
    conditionals = [term for term in program.terms if isinstance(term, Conditional)]
    readers |= {term.name for term in conditionals if declared(term.child).name in names}
    return Inputs(
        cells, printable(listing(names), 60), frozenset(readers), frozenset(term.name for term in conditionals)
    )


def _entries(name: str, values: Any, by_name: bool) -> list[str]:
    if by_name:
        return [
            printable(f"{name}[{at}]", 16) for at in range(values.shape[0] if hasattr(values, "shape") else len(values))
        ]
    return [
        printable(f"{value:.3g}" if isinstance(value, float) else label(value), 16)
        for value in np.ravel(values).tolist()
    ]
