"""The protocol for a kind of factor that is not held as a table, such as a count or a dependency tree.

Engines use such factors only through `SpecialGroup`. A new kind must write `recognise` and `scores`. Every other
method has a default built on those, which tabulates the factor; so a kind that is too wide for a table also writes
`messages`.

An *edge* joins a factor to one of its variables. Arrays "by edge state" have a number for each state of each edge, laid
out by `state_at`. All scores and messages are natural logs.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import TooLarge, Unsuited
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array, equal_rows, log_normalised, offsets, ragged_arange, ranges, row_peaks
from pgmlang.graph.expr import Expr, Site
from pgmlang.graph.groups import FactorGroup

Gradients = dict[str, Array]  # by each of a group's `learned` fields

_OF_A_LINE = ("name", "site", "as_potentials")  # fields in which groups that are joined may differ
_METROPOLIS_STEPS = 16  # in one `move`
_CHUNK = 2**18  # edges, over all the assignments that are scored at once


class Sweep(NamedTuple):
    """What one group needs to take its turn in belief propagation."""

    beliefs: Array  # of every state of every variable; kept up to date
    places: Array  # by edge state, into `beliefs`
    messages: Array  # by edge state, from the factors; updated in place
    maximise: bool
    damping: float
    floor: float  # the lowest finite message


class Contexts(NamedTuple):
    """What a recursion along a scope must remember for tables that join more than neighbours.

    Each edge has a *node* for each context. An *arc* is a node and a state, and leads to a node of the next edge.
    """

    node_at: Array  # [edges + 1]
    after: Array  # [arcs]; from a factor's last edge, the first node beyond the factor
    scores: Array  # [arcs]
    outside: Array  # variables that are not in the scope. The first context of a factor is a choice of their states:
    factor: Array  # [outside]
    unit: Array  # the state is `context // unit % size`
    size: Array


class Links(NamedTuple):
    """The graph's tables that join neighbours in a factor's scope. The link of an edge joins it to the next."""

    table_at: Array  # [edges], into `tables`; -1 where there is none
    flipped: Array  # [edges]: whether the table's first axis is that of the next edge
    weight: Array  # [edges], which multiplies the table
    tables: Array


@dataclass(frozen=True, eq=False)
class SpecialGroup:
    """Factors of one kind, whose scopes may differ in length.

    A kind adds its own arrays as fields, and says in `layout` what each has an entry for: "factor", "edge", "state"
    (an edge state), or the name of a field of offsets [factors + 1] such as "table_at".
    """

    kind: ClassVar[str]
    layout: ClassVar[Mapping[str, str]] = {}
    prefers_tables: ClassVar[bool] = True  # whether a narrow factor is better off as a table
    sends_messages: ClassVar[bool] = True  # or else the factors of `for_messages` do
    takes_links: ClassVar[bool] = False  # whether it writes `with_links`
    name: str
    site: Site
    scope_at: Array  # [factors + 1], into `scope`
    scope: Array  # int32 [edges]; no variable twice in one factor
    state_at: Array  # [edges + 1]
    _: KW_ONLY
    conditional: bool = False  # each factor is a distribution of the last variable of its scope
    emission: bool = False  # each is the probability of an input, given its scope
    optional: bool = False  # they come from a `factor` line, which a stage of training may switch off
    learned: tuple[str, ...] = ()  # the fields that depend on parameters
    source: Expr | None = None  # a vector. Until `with_scores`, the `learned` fields hold positions in it
    as_potentials: Callable[[], Iterable[Any]] | None = None  # the line as tables of the parameters, if it is learned

    # What a kind must write

    @classmethod
    def recognise(cls, formula: Any) -> Sequence[Any]:
        """If a `factors.Formula` has this kind's form, its factors as groups, or some as `Potential`s; else none."""
        return []

    def scores(self, states: Array) -> Array:
        """The score of each factor [..., factors], for a state of each edge [..., edges]."""
        raise NotImplementedError

    # Inference on each factor by itself

    def messages(self, incoming: Array, maximise: bool) -> tuple[Array, Array]:
        """The messages to the variables, given those from them, both by edge state; and log Z of each factor.

        The messages are those of sum-product, or of max-product, and each may be off by a constant. Z is the sum (or
        the maximum) over the factor's assignments of its score times all its incoming messages.
        """
        outgoing, log_z = np.empty(len(incoming)), np.empty(self.count)
        combine = np.maximum if maximise else np.logaddexp
        for factors, shape in self._alike():
            tables, axes = self._checked_tables(factors, shape, Budget(), "inference"), range(1, len(shape) + 1)
            places = [self.state_at[self.scope_at[factors] + at, None] + np.arange(n) for at, n in enumerate(shape)]
            inputs = [np.expand_dims(incoming[p], [a for a in axes if a != at]) for at, p in enumerate(places, 1)]
            for at in axes:
                product = reduce(np.add, inputs[: at - 1] + inputs[at:], tables)
                by_state = np.moveaxis(product, at, 1).reshape(len(product), shape[at - 1], -1)
                outgoing[places[at - 1]] = combine.reduce(by_state, 2)
            log_z[factors] = combine.reduce(outgoing[places[0]] + incoming[places[0]], 1)
        return outgoing, log_z

    def expectations(self, incoming: Array) -> tuple[Array, Array, Gradients]:
        """Under sum-product: the marginals by edge state, log Z of each factor, and the gradient of its sum."""
        outgoing, log_z = self.messages(incoming, False)
        return self.beliefs(incoming, outgoing), log_z, {}

    def choose(self, incoming: Array, states: Array, factors: Array, random: np.random.Generator | None) -> None:
        """Each of `factors` in turn fills in those of its variables that are -1 in `states` [draws, variables].

        It takes its best states under the `incoming` messages, which it may overwrite; or with `random`, it draws
        them. All the rows of `states` start out the same. A factor with no possible assignment fills in nothing.
        """
        for factor in factors:
            one, start = self.take(np.array([factor])), self.state_at[self.scope_at[factor]]
            inputs, taken = incoming[start:][: one.state_at[-1]], states[:, one.scope]
            for edge in np.flatnonzero(taken[0] < 0):
                # Draws that agree so far share their messages, and a few sets of them are computed at a time.
                distinct, which = np.unique(taken, axis=0, return_inverse=True)
                step = max(1, _CHUNK >> int(one.bits[0]) if self._is_tabulated else _CHUNK // len(inputs))
                beliefs = []
                for known in np.split(distinct, range(step, len(distinct), step)):
                    copies = one.take(np.zeros(len(known), np.int64))
                    given = np.tile(inputs, len(known)) + copies.evidence(known.ravel())
                    products = (given + copies.messages(given, random is None)[0]).reshape(len(known), -1)
                    beliefs.append(products[:, one.state_at[edge] : one.state_at[edge + 1]])
                scores = np.concatenate(beliefs)[which.ravel()]
                if scores.max() == -np.inf:
                    break
                taken[:, edge] = np.argmax(scores + (random.gumbel(size=scores.shape) if random else 0), axis=1)
            states[:, one.scope] = taken

    def chooses(self, maximise: bool) -> bool:
        """Return whether the kind has its own quick `choose`, for the best states or for exact draws."""
        return type(self).choose is not SpecialGroup.choose and (maximise or self.is_exact(False))

    def move(
        self, incoming: Array, states: Array, free: Array, factors: Array, random: np.random.Generator, maximise: bool
    ) -> None:
        """Change the `states` [variables] that are marked `free`, for Gibbs sampling or local search.

        Each free variable is in just one of `factors`, and each of those has one. A move for sampling must be
        reversible for the factors times the `incoming` messages. Without a quick `choose`, it is a few Metropolis
        steps, in which two variables swap their states or take random ones.
        """
        if self.chooses(maximise):
            chosen = np.where(free, -1, states)[None]
            self.choose(incoming, chosen, factors, None if maximise else random)
            np.copyto(states, chosen[0], where=chosen[0] >= 0)
            return
        edges = np.flatnonzero(free[self.scope] & np.isin(self.factor_of_edge, factors))
        counts, taken = np.bincount(self.factor_of_edge[edges])[factors], states[self.scope]
        scores = self.scores(taken)[factors]
        for _ in range(_METROPOLIS_STEPS):
            pair = edges[offsets(counts)[:-1] + random.integers(counts, size=(2, len(counts)))]
            swapping = (taken[pair[::-1]] < self.sizes[pair]).all(axis=0)
            tried = taken.copy()
            if random.random() < 0.5:
                tried[pair] = np.where(swapping, taken[pair[::-1]], taken[pair])
            else:
                tried[pair] = random.integers(self.sizes[pair])
            changes = incoming[self.state_at[pair] + tried[pair]] - incoming[self.state_at[pair] + taken[pair]]
            new_scores = self.scores(tried)[factors]
            gains = new_scores - scores + changes[0] + np.where(pair[0] == pair[1], 0.0, changes[1])
            accepted = gains > (0.0 if maximise else -random.exponential(size=len(gains)))
            taken[pair[:, accepted]], scores[accepted] = tried[pair[:, accepted]], new_scores[accepted]
        states[self.scope[edges]] = taken[edges]

    def conditional_scores(self, states: Array) -> Array:
        """By edge state: the factor's score if that edge alone changed to that state, from a state of each edge."""
        scores, position = np.empty(self.state_at[-1]), ragged_arange(self.arities)[1]
        for edges in equal_rows(np.stack([position, self.sizes], axis=1)):
            values = np.arange(self.sizes[edges[0]])[:, None]
            changed = np.tile(states, (len(values), 1))
            changed[:, edges] = values
            scores[self.state_at[edges] + values] = self.scores(changed)[:, self.factor_of_edge[edges]]
        return scores

    def is_exact(self, maximise: bool) -> bool:
        """Whether a factor by itself is solved exactly: its maximum by `choose`, or its sum by `expectations`."""
        return True

    def check(self, maximise: bool, budget: Budget) -> None:
        """Raises `TooLarge` if the methods above would take too long or too much memory."""
        if self._is_tabulated and (
            self.arities.max(initial=0) > limits.ARITY or self.bits.max(initial=0) > math.log2(limits.TABLE_ENTRIES)
        ):
            cause = f"'{self.name}' would be a table of {limits.show_count(self.bits.max())} entries"
            raise TooLarge(cause, self.site.span, f"write `messages` for the kind '{self.kind}'")

    def along_chains(self, flat: Any, owners: Array, budget: Budget) -> list[SpecialGroup]:
        """The same factors, some perhaps widened to chains of the `Flat`'s tables, so that they take those as links.

        `owners` is the number of special factors at each variable.
        """
        return [self]

    def with_links(self, links: Links, contexts: Contexts | None) -> Self:
        """The factors times these tables, for `choose` and `expectations`.

        That gives the gradient of the links as "links", and the marginals of the contexts' arcs as "arcs".
        """
        raise NotImplementedError

    def work(self) -> float:
        """Roughly how many arithmetic steps `messages` takes."""
        return 10.0 * float(self.state_at[-1])

    def work_of_sums(self) -> float:
        """The same for sum-product alone, which a kind may do in fewer steps."""
        return self.work()

    # Belief propagation

    def for_messages(self) -> SpecialGroup:
        """The factors that pass messages in place of these, if these cannot."""
        return self

    def send(self, sweep: Sweep) -> float:
        """Updates the messages and the beliefs. Returns the largest change in a message."""
        incoming, old = cavities(sweep.beliefs[sweep.places], sweep.messages), sweep.messages
        incoming -= np.repeat(row_peaks(incoming, self.state_at), self.sizes)
        outgoing = self.messages(incoming, sweep.maximise)[0]
        alive = (outgoing > -np.inf) & (old > -np.inf)
        outgoing = np.maximum(outgoing - np.repeat(row_peaks(outgoing, self.state_at), self.sizes), sweep.floor)
        change = np.where(old > -np.inf, -np.inf, 0.0)
        change[alive] = (1 - sweep.damping) * (outgoing[alive] - old[alive])
        old += change
        np.add.at(sweep.beliefs, sweep.places, change)
        return float(np.abs(change).max(initial=0.0))

    # Bounds and constraints, which guide searches

    def score_range(self) -> tuple[float, float]:
        """Bounds on the sum of the factors' scores, where that is finite."""
        return -math.inf, math.inf

    def constraints(self) -> SpecialGroup:
        """The factors that can rule out an assignment, without their other preferences if those can be left out."""
        return self

    def demanded(self) -> Array:
        """By edge state: marks states of which their factor needs at least one to be taken."""
        return np.zeros(self.state_at[-1], bool)

    def explain(self, states: Array) -> tuple[int, str, str]:
        """Why labels (-1 where unknown) break the group's one factor.

        Returns the edge to blame, the cause with {} for the name of its variable, and a hint.
        """
        return (
            int(np.argmax(states >= 0)),
            "it rules out those of {} and the others that it reads",
            "correct the data, or loosen the model",
        )

    def describe(self) -> str:
        """What the variables of a factor must form, for the error that they cannot."""
        return f"assignment that '{self.name}' allows"

    # Tables

    def tabulate(self, shape: tuple[int, ...]) -> Array:
        """The tables [factors or 1, *shape] of a group in which every factor has this shape."""
        tables, step = np.empty((math.prod(shape), self.count)), max(1, _CHUNK // max(len(self.scope), 1))
        for first in range(0, len(tables), step):
            states = np.transpose(np.unravel_index(np.arange(first, min(first + step, len(tables))), shape))
            tables[first : first + step] = self.scores(np.tile(states, self.count))
        return tables.T.reshape(self.count, *shape)

    def table_count(self) -> int:
        """How many tables `tabulate` gives."""
        return self.count

    def as_tables(self, budget: Budget, user: str) -> list[FactorGroup]:
        """Tables on the same variables, with the same product. `user` says who needs them, if they are too large."""
        return [
            FactorGroup(
                self.name,
                self.scope[self.scope_at[factors, None] + np.arange(len(shape))],
                self._checked_tables(factors, shape, budget, user),
                conditional=self.conditional,
            )
            for factors, shape in self._alike()
        ]

    def decompose(self, first: int, maximise: bool, budget: Budget) -> tuple[list[FactorGroup], Array]:
        """Tables for the junction tree, and the sizes of any auxiliary variables that they have, numbered from `first`.

        Summing (or maximising) those variables out must give the factors back.
        """
        return self.as_tables(budget, "here 'exact'"), np.empty(0, np.int64)

    @classmethod
    def merge(cls, groups: Sequence[Self], budget: Budget) -> list[Self]:
        """Adds up any factors that are better off as one, because apart they would form a loop."""
        return list(groups)

    # A kind with `learned` fields also writes these, and gives their gradient in `expectations`

    def conditional_gradients(self, states: Array, weights: Array) -> Gradients:
        """The gradient of `weights @ conditional_scores(states)`."""
        raise NotImplementedError

    def decomposed_expectations(self, marginals: Sequence[Array]) -> Gradients:
        """The gradient of a graph's log Z, from the marginals of each group of tables that `decompose` gave."""
        raise NotImplementedError

    # What all kinds share

    @property
    def count(self) -> int:
        return len(self.scope_at) - 1

    @cached_property
    def arities(self) -> Array:
        return np.diff(self.scope_at)

    @cached_property
    def sizes(self) -> Array:
        """The number of states of each edge."""
        return np.diff(self.state_at)

    @cached_property
    def factor_of_edge(self) -> Array:
        return np.repeat(np.arange(self.count), self.arities)

    @property
    def _is_tabulated(self) -> bool:
        """Whether its messages come from tables, because the kind writes none."""
        return self.sends_messages and type(self).messages is SpecialGroup.messages

    @property
    def bits(self) -> Array:
        """log2 of the entries that each factor's table would have."""
        return np.bincount(self.factor_of_edge, np.log2(self.sizes), self.count)

    def score(self, states: Array) -> Array:
        """The sum of the factors, for a state of each variable [..., variables]."""
        return self.scores(states[..., self.scope]).sum(axis=-1)

    def places(self, state_at: Array) -> Array:
        """By edge state: its place among the states of all the variables, which start at `state_at`."""
        return ranges(state_at[self.scope], self.sizes)

    def evidence(self, states: Array) -> Array:
        """By edge state: −∞ where the edge is known to have another state, and otherwise 0. An unknown state is -1."""
        edge, state = ragged_arange(self.sizes)
        return np.where((states[edge] < 0) | (states[edge] == state), 0.0, -np.inf)

    def score_gradients(self, states: Array) -> Gradients:
        """The gradient of the sum of `scores(states)`."""
        weights, first = np.zeros(self.state_at[-1]), self.scope_at[:-1]
        weights[self.state_at[first] + states[first]] = 1.0
        return self.conditional_gradients(states, weights)

    def beliefs(self, incoming: Array, outgoing: Array) -> Array:
        """By edge state: the normalised product of the messages in both directions."""
        return np.exp(log_normalised(incoming + outgoing, self.state_at)[0])

    def take(self, factors: Array) -> Self:
        """The factors with these numbers."""
        edges = ranges(self.scope_at[factors], self.arities[factors])
        rows = {"factor": factors, "edge": edges, "state": ranges(self.state_at[edges], self.sizes[edges])}
        taken: dict[str, Any] = {"scope_at": offsets(self.arities[factors]), "state_at": offsets(self.sizes[edges])}
        for name in set(self.layout.values()) - rows.keys():
            starts = getattr(self, name)
            lengths = starts[factors + 1] - starts[factors]
            rows[name], taken[name] = ranges(starts[factors], lengths), offsets(lengths)
        taken |= {name: getattr(self, name)[rows[index]] for name, index in self.layout.items()}
        return replace(self, scope=self.scope[edges], **taken)

    def with_scores(self, values: Array) -> Self:
        """With the numbers that the `learned` fields point to, given the `values` of the source."""
        if self.source is None:
            return self
        return replace(self, source=None, **{name: values[getattr(self, name)] for name in self.learned})

    def add_gradients(self, gradients: Gradients, total: Array) -> None:
        """The reverse of `with_scores`: adds gradients by the `learned` fields to the gradient by the source."""
        for name in self.learned:
            total += np.bincount(getattr(self, name), gradients[name], len(total))

    def _alike(self) -> Iterator[tuple[Array, tuple[int, ...]]]:
        """Sets of factors whose tables have the same shape, with that shape."""
        for factors in equal_rows(self.arities[:, None]):
            shapes = self.sizes[self.scope_at[factors, None] + np.arange(self.arities[factors[0]])]
            yield from ((factors[same], tuple(shapes[same[0]].tolist())) for same in equal_rows(shapes))

    def _checked_tables(self, factors: Array, shape: tuple[int, ...], budget: Budget, user: str) -> Array:
        if len(shape) > limits.ARITY or math.prod(shape) > limits.TABLE_ENTRIES:
            entries = limits.show_count(sum(map(math.log2, shape)))
            cause = f"{user} needs every factor as a table, and '{self.name}' would have {entries} entries"
            raise Unsuited(cause, self.site.span)
        some = self.take(factors)
        needed = 40.0 * some.table_count() * math.prod(shape)
        budget.require(needed, f"a table for each of {some.count:,} factors", self.site.span)
        return some.tabulate(shape)


def cavities(beliefs: Array, messages: Array) -> Array:
    """The beliefs without the messages. A state with no belief is proven impossible, and stays so."""
    return np.subtract(beliefs, messages, out=beliefs.copy(), where=beliefs > -np.inf)


def joined(groups: Iterable[SpecialGroup], across_lines: bool = False) -> list[SpecialGroup]:
    """The same factors in as few groups as possible, none empty. A group keeps the name of its first line."""
    alike = defaultdict[object, list[SpecialGroup]](list)
    for group in (group for group in groups if group.count):
        settings = [getattr(group, field.name) for field in fields(group) if field.name not in _OF_A_LINE]
        line = None if across_lines and not group.learned else group.name
        alike[type(group), line, *(value for value in settings if not isinstance(value, np.ndarray))].append(group)
    return [_concatenated(parts) if parts[1:] else parts[0] for parts in alike.values()]


def _concatenated(groups: list[SpecialGroup]) -> SpecialGroup:
    arrays: dict[str, Any] = {}
    for name in (field.name for field in fields(groups[0]) if isinstance(getattr(groups[0], field.name), np.ndarray)):
        parts = [getattr(group, name) for group in groups]
        starts = name.endswith("_at")
        arrays[name] = offsets(np.concatenate(list(map(np.diff, parts)))) if starts else np.concatenate(parts)
    return replace(groups[0], **arrays)
