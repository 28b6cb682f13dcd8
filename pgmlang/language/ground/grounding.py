"""Grounds a `Program` on the data that a `Lowering` holds: one example, or many as one graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from pgmlang.autodiff import build
from pgmlang.base import limits
from pgmlang.base.errors import Error, Infeasible, TooLarge
from pgmlang.factors.formula import Formula
from pgmlang.factors.table.tabulate import tabulate, turn_of
from pgmlang.factors.totals.group import TotalFactors
from pgmlang.graph import expr as ex
from pgmlang.graph.layout import Declared, Layout
from pgmlang.graph.problem import Energy, Potential, Problem
from pgmlang.graph.schema import Vocabulary
from pgmlang.graph.special import SpecialGroup
from pgmlang.language import typed_tree as ty
from pgmlang.language.ground import dense, scopes, segments, tree_constraint, turns
from pgmlang.language.ground.conditionals import Network
from pgmlang.language.ground.frame import Frame
from pgmlang.language.ground.kept_terms import KeptTerms, Part, Plan
from pgmlang.language.ground.lower import Lowering
from pgmlang.language.program import DENSITIES, Conditional, EnergyTerm, Factor, Program, Requirement, reads


def ground(
    program: Program, lowering: Lowering, drawn: frozenset[str] = frozenset(), kept: KeptTerms | None = None
) -> Problem:
    """Return the factors of all the lines.

    `drawn` names real inputs that the data lacks because they are to be sampled. `kept` serves small data.
    """
    check_agreements(program, lowering)
    network = Network(program, lowering, lowering.layout, drawn)
    filled: dict[Factor | Conditional, list[Part]] = {}
    with suppress(Error):  # grounding the lines one by one then says what is wrong, and where
        filled = plan.filled(lowering) if kept and (plan := plan_of(program, lowering, kept)) else {}
    parts = [
        part for term in program.terms for part in (filled[term] if term in filled else _parts(term, lowering, network))
    ]
    network.check()
    potentials = tuple(part for part in parts if isinstance(part, Potential))
    energies = tuple(part for part in parts if isinstance(part, Energy))
    special = tuple(part for part in parts if isinstance(part, SpecialGroup))
    tree_constraint.check_apart(special, lowering.layout)
    return Problem(lowering.layout, potentials, tuple(network.draws), energies, special)


def survey(program: Program, lowering: Lowering) -> dict[str, Vocabulary]:
    """The features that the terms read in this data."""
    # For now each axis has one entry, which holds the sum of the features, so that conditions on them can be met.
    lowering.sizes |= dict.fromkeys(program.features, np.ones(lowering.count, np.int64))
    for term in program.terms:
        if any(isinstance(node, ty.Features) and node.templates for node in reads(term)):
            lowering.each_alike(partial(_read_features, term, lowering))
    lowering.stores.forget()
    return {name: lowering.features.surveyed(name) for name in program.features}


def _read_features(term: Factor | Conditional, lowering: Lowering) -> None:
    segmented = segments.clauses(term.loop)
    frame = segments.spans(term, lowering).frame if segmented else turns.run(lowering, term.loop, lowering.root)[0]
    if not frame.rows:
        return
    formula = term.distribution if isinstance(term, Conditional) else term.score
    for node in (
        formula.args if isinstance(formula, ty.Function) and formula.name in (*DENSITIES, "tree") else [formula]
    ):
        lowering.lower(node, frame)


def check_agreements(program: Program, lowering: Lowering) -> None:
    for agreement in program.agreements:
        first, second = (lowering.wholes(axis.size, lowering.root) for axis in (agreement.first, agreement.second))
        for at in np.flatnonzero(first != second)[:1]:
            both = (agreement.first.label, first[at]), (agreement.second.label, second[at])
            lengths = " and ".join(f"{label} is {length}" for label, length in both if label != str(length))
            raise Error(f"{agreement.cause}: {lengths}", agreement.span)


def lay_out(program: Program, lowering: Lowering) -> Layout:
    declared, count, heads = [], 0.0, tree_constraint.heads_in(program)
    for name, node in program.variables.items():
        assert node.type.domain is not None
        shapes, domains = lowering.shapes(node), lowering.domains(node.type.domain)
        counts = shapes.prod(axis=1, dtype=float)
        for example in np.flatnonzero((counts > 0) & (domains.sizes == 0))[:1]:
            raise Error(f"the domain of '{name}', {domains.of(example)}, is empty", node.span)
        count += counts.sum()
        lowering.budget.require(24.0 * count, f"a model of {count:,.0f} variables", node.span)
        if max(count, shapes.max(initial=0)) > limits.VARIABLES:
            raise TooLarge(f"a model may have at most {limits.VARIABLES:,} variables", node.span)
        axes = tuple(lowering.domains(axis.domain) if axis.domain else None for axis in node.type.axes)
        declared.append(Declared(name, shapes, domains, axes, name in heads))
    return Layout(declared, lowering.count)


def plan_of(program: Program, lowering: Lowering, kept: KeptTerms) -> Plan | None:
    """Return the lines grounded for any data of these sizes, or None if this data is not worth a plan."""
    if (key := kept.key(program, lowering)) is None:
        return None
    if plan := kept.get(key):
        return plan
    network, held, wanted = (
        Network(program, lowering, lowering.layout, frozenset()),
        lowering.budget.held,
        lowering.differentiated,
    )
    lowering.differentiated, lowering.features.lexicons = wanted | _openable(program), kept.lexicons
    parts, refused = dict[Factor | Conditional, list[Part]](), kept.refused[lowering.batched]
    try:
        for term in (term for term in program.terms if term not in refused):
            lowering.folded.clear()
            with suppress(Error):
                parts[term] = _parts(term, lowering, network)
            if term not in parts or lowering.folded or not all(_is_plain(part, term) for part in parts[term]):
                refused |= {term} if term in parts else set()
                parts.pop(term, None)
                lowering.stores.forget()  # so that no later line takes over what this one has folded
        network.check()
    finally:
        lowering.differentiated, lowering.folded = wanted, set()
        lowering.stores.forget()
    if any(isinstance(term, Conditional) and term not in parts for term in program.terms):  # they are checked together
        refused |= {term for term in program.terms if isinstance(term, Conditional)}
        parts = {term: some for term, some in parts.items() if not isinstance(term, Conditional)}
    plan = Plan(parts, lowering.features.open_products, _openable(program))
    kept.keep(key, plan, lowering.budget.held - held)
    return plan


def _openable(program: Program) -> frozenset[str]:
    """Return the features, and the inputs whose values mean the same in every grounding. Codes of free text do not."""
    textual = {name: node.type.domain for name, node in program.inputs.items() if node.type.dtype == "text"}
    return frozenset(
        [*program.features, *(name for name in program.inputs if name not in textual or all(textual.values()))]
    )


def _is_plain(part: Part, term: Factor | Conditional) -> bool:
    """Return whether the part would be the same with the inputs known. They can decide if a wide factor is special."""
    may_be_wide = isinstance(part, TotalFactors) or (isinstance(part, Potential) and part.shape)
    if may_be_wide and not any(isinstance(node, ty.Input | ty.Features) for node in reads(term)):
        return True
    if isinstance(part, Potential):
        small = math.prod(part.shape) <= 2**limits.SMALL_BITS and not limits.is_wide(len(part.shape), 0)
        return bool(part.shape) and (small or len(part.shape) <= 2)
    return type(part) is Energy


def _parts(term: Factor | Conditional, lowering: Lowering, network: Network) -> list[Part]:
    def of_examples_at_hand() -> Sequence[Part]:
        if isinstance(term, Factor) and (parts := dense.filtered(term, lowering)) is not None:
            return parts
        if isinstance(term, Factor) and segments.clauses(term.loop):
            return segments.ground(term, lowering)
        frame, _ = turns.run(lowering, term.loop, lowering.root)
        if not frame.rows:
            return []
        if isinstance(term, Conditional):
            return network.add(term, frame)
        if tree_constraint.is_tree(term):
            return tree_constraint.ground(term, lowering, frame)
        score, site = _score(term, lowering, frame), lowering.site(term.span, frame)
        if isinstance(term, EnergyTerm):
            return [Energy(term.name, score, lowering.examples, site)]
        formula = Formula(term.name, score, frame.rows, site, lowering.layout.sizes, lowering.budget)
        factors = scopes.factors(formula, lowering.weights is None, optional=not isinstance(term, Requirement))
        for part in factors if lowering.weights is None and not term.score.learned else ():
            if isinstance(part, Potential) and not part.shape:
                _require_possible(part, site, lowering)
        return factors

    return [potential for some in lowering.each_alike(of_examples_at_hand) for potential in some]


def _require_possible(constant: Potential, site: ex.Site, lowering: Lowering) -> None:
    """Refuse factors that read no variable and are −∞. In a data set they belong to no example, so no solver would."""
    if isinstance(constant.score, ex.Expr) and any(isinstance(node, ex.Param) for node in ex.walk(constant.score)):
        return
    scores = tabulate(constant, lowering.layout, lowering.budget)[0].dense()
    for row in np.flatnonzero(scores == -math.inf)[:1].tolist():
        turn = site.turn([turn_of(constant, row)])
        raise Infeasible(f"this reads no variable here, and rules out every assignment{turn}", site.span)


def _score(term: Factor, lowering: Lowering, frame: Frame) -> ex.Expr:
    value = lowering.lower(term.score, frame)
    if not isinstance(term, Requirement):
        return value
    if isinstance(value, ex.Const) and not value.value.all():
        turn = lowering.site(term.span, frame).turn([int(np.argmin(value.value != 0))])
        raise Infeasible(f"this condition is false whatever the variables are{turn}", term.score.span)
    return lowering.builder(term.span).apply("where", value, build.const(0.0), build.const(-math.inf))
