"""Dependency trees in a data set: checking its heads, and inference beside that on the rest of its graph."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pgmlang.backends.cpu.trees import Trees
from pgmlang.errors import Infeasible, Unsuited
from pgmlang.inference.options import RELAXED
from pgmlang.ir.arrays import Array, offsets
from pgmlang.ir.examples import Examples
from pgmlang.ir.problem import Grounded, Potential
from pgmlang.ir.trees import TreeGroup, crossed, rootless, roots, trees_among
from pgmlang.learning.graph import Scores
from pgmlang.learning.normaliser import Normaliser
from pgmlang.limits import Budget


def _open(groups: Iterable[TreeGroup], labels: Array) -> list[TreeGroup]:
    """The sentences in which a head has no label."""
    return trees_among(group.take(labels[group.words].min(axis=1) < 0) for group in groups)


def of(data: Grounded, labels: Array | None = None) -> Trees | None:
    """The trees of all the variables; or with `labels`, of those that have none."""
    groups, variables = trees_among(data.special), data.variables
    if labels is None:
        return Trees(groups, variables.state_at) if groups else None
    groups = _open(groups, labels)
    return Trees(groups, offsets(variables.sizes[labels < 0]), labels) if groups else None


def tabled(data: Grounded, budget: Budget, labels: Array | None = None) -> Grounded:
    """Where a factor joins a head to another variable, and `labels` gives neither, the tree becomes a plain factor."""
    if not (groups := trees_among(data.special)):
        return data
    free = np.ones(len(data.variables), bool) if labels is None else labels < 0
    joined = np.zeros(len(free), bool)
    for own in data.potentials:
        joined[own.scopes[free[own.scopes].sum(axis=1) > 1]] = True
    joined &= free
    special, potentials = [group for group in data.special if not isinstance(group, TreeGroup)], list(data.potentials)
    for group in sorted(groups, key=lambda group: -group.length):  # any refusal comes first
        apart = np.count_nonzero(joined[group.words], axis=1) == 0
        special.append(group.take(apart))
        if not apart.all():
            table, words = group.table(), group.words[~apart]
            budget.require(40.0 * table.size, f"'{group.name}' as a table", group.site.span, "use shorter sentences")
            potentials.append(Potential(group.name, words, table.shape, table[None], site=group.site))
    return replace(data, potentials=tuple(potentials), special=tuple(special))


def check_method(method: str, inference: str | None) -> None:
    """Refuses a method of training that would ignore the trees."""
    if method not in ("likelihood", "ssvm") or inference in RELAXED:
        inside = f" with inference={inference}" if method == "ssvm" else ""
        hint = "use the method likelihood, or ssvm with inference=exact and no energy"
        raise Unsuited(f"'{method}'{inside} cannot keep to the constraint 'tree'", hint=hint)


def refuse(data: Grounded, method: str) -> None:
    """For a method of prediction that would ignore the trees."""
    for group in trees_among(data.special)[:1]:
        hint = "use the method enumerate" if data.energies else "use the method exact"
        raise Unsuited(f"'{method}' cannot keep to the constraint 'tree'", group.site.span, hint)


def check_labels(data: Grounded, examples: Examples) -> None:
    """Refuses the first sentence whose heads are no tree, or cannot be completed to one."""
    labels, broken = data.labels, list[tuple[int, TreeGroup, Array]]()
    for group in trees_among(data.special):
        known = (labels[group.words] >= 0).sum(axis=1)
        whole, part = (group.take(own) for own in (known == group.length, (known > 0) & (known < group.length)))
        wrong = list(whole.words[~group.holds(labels[whole.words])][:1])
        if part.count:  # every word reads the same row of zeros
            _, possible = Trees([part], np.zeros(len(labels) + 1, np.int64), labels).best(np.zeros(group.length))
            wrong += list(part.words[~possible][:1])
        broken += [(int(words[0]), group, words) for words in wrong]
    if broken:
        _, group, words = min(broken, key=lambda own: own[0])
        word, fault, remedy = _fault(group, labels[words])
        variable = int(words[word])
        block, example = data.variables.block_of(variable), int(data.variables.example_of(words[word]))
        raise Infeasible(
            f"the labels break '{group.name}' (line {group.site.span.line} of the model): "
            + fault.format(block.name_of(variable)),
            examples.place(example, block.name, variable - block.start),
            remedy + "correct these heads, or mark them as missing (_ in CoNLL-U, None in Python)",
        )


def _fault(group: TreeGroup, labels: Array) -> tuple[int, str, str]:
    """A word to blame, what is wrong with it, and any remedy in the model."""
    known = labels >= 0
    heads = np.where(known, labels, np.arange(len(labels)))
    if (lost := rootless(heads)).any():
        return int(lost.argmax()), "from {} the heads lead into a cycle, and never to a root", ""
    if group.single_root and len(found := np.flatnonzero(roots(heads) & known)) > 1:
        return int(found[1]), "{} is a second root", "write single_root=false, "
    if known.all():
        cause = "the arc of {} crosses another or passes over a root, so the tree is not projective"
        return int(crossed(heads).argmax()), cause, "write projective=false, "
    return int(known.argmax()), "no projective tree has {} and the other heads given", "write projective=false, "


def without(trees: Trees, scores: Scores) -> Scores:
    """For the rest of the graph: all heads are alike."""
    unary = scores.unary.copy()
    unary[trees.states] = 0.0
    return scores._replace(unary=unary)


class WithTrees(Normaliser):
    """log Z is that of the trees, plus that of the `rest`."""

    def __init__(self, trees: Trees, rest: Normaliser) -> None:
        self._trees, self._rest, self.inference = trees, rest, rest.inference

    def __call__(self, scores: Scores, multipliers: Array) -> tuple[Scores, Array]:
        trees = self._trees
        if trees.alone:
            found = Scores(np.zeros(len(scores.unary)), np.zeros(len(scores.tables)), scores.constant)
        else:
            found, multipliers = self._rest(without(trees, scores), multipliers)
            found = found._replace(constant=found.constant - float(np.log(trees.sizes).sum()))
            self.converged = self._rest.converged
        log_z = float(trees.expectations(scores.unary, found.unary).sum())
        return found._replace(constant=found.constant + log_z), multipliers

    def accept(self) -> None:
        self._rest.accept()

    def recover(self) -> bool:
        return self._rest.recover()

    def report(self) -> dict[str, object]:
        return self._rest.report()


def solve(trees: Trees, scores: Array, states: Array, probabilities: Array | None) -> Array:
    """Writes the trees' part of the probabilities, or else of the states. Returns the variables that have no tree."""
    if probabilities is None:
        states[trees.variables], possible = trees.best(scores)
    else:
        possible = trees.expectations(scores, probabilities) > -np.inf
    return trees.variables[~possible[trees.sentence]]


def rounded(data: Grounded, probabilities: Array, states: Array) -> Array:
    """With each tree the one that has the most right heads on average: the likeliest heads need not form a tree."""
    if (trees := of(data)) and len(solve(trees, np.where(probabilities > 0, probabilities, -np.inf), states, None)):
        raise Infeasible("the approximate marginals allow no tree", hint="use decode=map, or the method exact")
    return states
