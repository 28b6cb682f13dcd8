"""The recursions of a semi-Markov model (Sarawagi and Cohen 2004), in O(T·(L·K + K²)) time and O((T + L)·K) room.

A backward pass in logs gives the total score of all that follows each boundary between segments. That makes the model
a sequence of choices, of a label and then of a length, with known probabilities. Going forward, `expectations` spreads
probability over those choices and `assign` makes them, so neither can overflow.

A *node* is a step in one of its contexts (see `graph.special.Contexts`), counted from the start of its sequence. With
no contexts it is just the step. The node after the last step stands for the end.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.graph.special import Links
from pgmlang.kernels.runtime.jit import helper, kernel

_NEGLIGIBLE = -45.0  # the log of a ratio to the largest term, below which a term does not change a sum


class Sequences(NamedTuple):
    """The fields of `Segments`, and the scores of single steps and of neighbours."""

    scope_at: Array
    node_at: Array
    after: Array  # empty if there are no contexts
    follows: Array
    opens: Array
    longest: Array
    row_at: Array
    starts: Array
    lengths: Array
    values: Array
    unary: Array  # [nodes * K]
    links: Links


class Scratch(NamedTuple):
    """Room for one sequence. The first five are [nodes + 1, K], and t stands for a node."""

    opened: Array  # the score of the steps from t on, if a segment with the label k starts at t
    closed: Array  # the same, if a segment ends just before t in the state k
    second: Array  # what step t adds to a segment with the label k, as its second step
    later: Array  # and as a later one
    ending: Array  # the probability that a segment ends just before t in the state k
    anywhere: Array  # [L + 1, K], by length: the rows that hold wherever a segment starts
    choices: Array  # a score for each length, label or first context
    path: Array  # [L + 1]: the nodes that one segment passes
    first_row: Array  # [T + 1]: of the rows for segments that start at t


class Marginals(NamedTuple):
    """The results of `expectations`, which start as zeros."""

    unary: Array
    values: Array
    tables: Array
    log_z: Array


@helper
def _entry(links: Links, edge: int, before: int, after: int, count: int) -> int:
    """Return where the table that joins this edge to the next has these two states."""
    return int(links.table_at[edge] + (after * count + before if links.flipped[edge] else before * count + after))


@helper
def _link(links: Links, edge: int, before: int, after: int, count: int) -> float:
    if links.table_at[edge] < 0:
        return 0.0
    return float(links.weight[edge] * links.tables[_entry(links, edge, before, after, count)])


@helper
def _count_link(links: Links, edge: int, before: int, after: int, count: int, amount: float, tables: Array) -> None:
    if links.table_at[edge] >= 0:
        tables[_entry(links, edge, before, after, count)] += links.weight[edge] * amount


@helper
def _after(given: Sequences, base: int, node: int, state: int) -> int:
    """Return the node to which this state leads. `base` is the number of the sequence's first node among all."""
    return int(given.after[(base + node) * len(given.follows) + state] - base) if len(given.after) else node + 1


@helper
def _nodes(given: Sequences, first: int, t: int) -> tuple[int, int]:
    """Return the nodes of a step as a start and a stop."""
    return given.node_at[first + t] - given.node_at[first], given.node_at[first + t + 1] - given.node_at[first]


@helper
def _plus(a: float, b: float, maximise: bool) -> float:
    return max(a, b) if maximise else a + b


@helper
def _peak(choices: Array, count: int) -> float:
    peak = -np.inf
    for at in range(count):
        peak = max(peak, choices[at])
    return peak


@helper
def _total(choices: Array, count: int, maximise: bool) -> float:
    """Return the log-sum-exp of the scores, or the best."""
    peak, total = _peak(choices, count), 0.0
    if maximise or peak == -np.inf:
        return peak
    for at in range(count):
        if choices[at] - peak > _NEGLIGIBLE:
            total += np.exp(choices[at] - peak) if choices[at] < peak else 1.0
    return float(peak + np.log(total))


@helper
def _normalise(choices: Array, count: int, maximise: bool) -> None:
    """Turn scores into probabilities, or into ratios to the best."""
    peak, total = _peak(choices, count), 0.0
    for at in range(count):
        choices[at] = np.exp(choices[at] - peak) if choices[at] > -np.inf else 0.0
        total += choices[at]
    scale = 1.0 if maximise else 1.0 / max(total, 1.0)
    for at in range(count):
        choices[at] *= scale


@helper
def _score_labels(given: Sequences, room: Scratch, first: int, t: int, node: int, before: int) -> None:
    """Fill `choices` with the score of each label for a segment at t, after one that ends in the state `before`."""
    count = len(given.follows)
    for label in range(count):
        score = room.opened[node, label]
        if t > 0 and label == given.follows[before]:
            score = -np.inf
        elif t > 0 and score > -np.inf:
            score += _link(given.links, first + t - 1, before, label, count)
        room.choices[label] = score


@helper
def _score_lengths(given: Sequences, room: Scratch, factor: int, t: int, node: int, label: int) -> int:
    """Fill `choices` with the score of each length, from 1, for this segment at t, and `path`. Return how many."""
    first, count, inside = given.scope_at[factor], len(given.follows), given.follows[label]
    most = min(given.longest[factor], given.scope_at[factor + 1] - first - t) if inside >= 0 else 1
    base, room.path[0] = given.node_at[first], node
    score, node = given.unary[(base + node) * count + label], _after(given, base, node, label)
    room.choices[0], room.path[1] = score + room.anywhere[1, label] + room.closed[node, label], node
    for more in range(1, most):
        score += room.second[node, label] if more == 1 else room.later[node, label]
        node = room.path[more + 1] = _after(given, base, node, inside)
        room.choices[more] = score + room.anywhere[more + 1, label] + room.closed[node, inside]
    for row in range(room.first_row[t], room.first_row[t + 1]):
        if given.lengths[row] <= most:
            room.choices[given.lengths[row] - 1] += given.values[row * count + label]
    return int(most)


@helper
def _read_rows(given: Sequences, room: Scratch, factor: int) -> None:
    count, row, stop = len(given.follows), given.row_at[factor], given.row_at[factor + 1]
    for length in range(given.longest[factor] + 1):
        for label in range(count):
            room.anywhere[length, label] = 0.0
    while row < stop and given.starts[row] < 0:
        for label in range(count):
            room.anywhere[given.lengths[row], label] += given.values[row * count + label]
        row += 1
    for t in range(given.scope_at[factor + 1] - given.scope_at[factor] + 1):
        room.first_row[t] = row
        while row < stop and given.starts[row] == t:
            row += 1


@helper
def _score_contexts(given: Sequences, room: Scratch, first: int) -> int:
    """Fill `choices` with the score of each context of the first step. Return how many there are."""
    count = _nodes(given, first, 0)[1]
    for node in range(count):
        room.choices[node] = room.closed[node, 0]
    return int(count)


@helper
def _backward(given: Sequences, room: Scratch, factor: int, maximise: bool) -> float:
    """Fill in the scores in `room`, and return log Z or the best score."""
    first, count = given.scope_at[factor], len(given.follows)
    steps, base = given.scope_at[factor + 1] - first, given.node_at[first]
    _read_rows(given, room, factor)
    for label in range(count):
        room.closed[given.node_at[first + steps] - base, label] = 0.0
    for t in range(steps - 1, -1, -1):
        start, stop = _nodes(given, first, t)
        for node in range(start, stop):
            for label in range(count):
                room.opened[node, label], inside = -np.inf, given.follows[label]
                if given.opens[label]:
                    lengths = _score_lengths(given, room, factor, t, node, label)
                    room.opened[node, label] = _total(room.choices, lengths, maximise)
                if t > 0 and inside >= 0:
                    score = given.unary[(base + node) * count + inside]
                    room.second[node, label] = score + _link(given.links, first + t - 1, label, inside, count)
                    room.later[node, label] = score + _link(given.links, first + t - 1, inside, inside, count)
            for before in range(count if t > 0 else 1):
                _score_labels(given, room, first, t, node, before)
                room.closed[node, before] = _total(room.choices, count, maximise)
    return _total(room.choices, _score_contexts(given, room, first), maximise)


@helper
def _spread(
    given: Sequences,
    room: Scratch,
    factor: int,
    t: int,
    node: int,
    label: int,
    mass: float,
    out: Marginals,
    maximise: bool,
) -> None:
    """Share `mass`, the probability that a segment with this label starts here, among its lengths and its steps."""
    first, count, inside = given.scope_at[factor], len(given.follows), given.follows[label]
    most, reaching = _score_lengths(given, room, factor, t, node, label), 0.0
    _normalise(room.choices, most, maximise)
    for more in range(most - 1, -1, -1):
        share, state, end = mass * room.choices[more], inside if more else label, room.path[more + 1]
        room.ending[end, state] = _plus(room.ending[end, state], share, maximise)
        reaching, arc = _plus(reaching, share, maximise), (given.node_at[first] + room.path[more]) * count + state
        out.unary[arc] = _plus(out.unary[arc], reaching, maximise)
        if more:
            before = inside if more > 1 else label
            _count_link(given.links, first + t + more - 1, before, inside, count, reaching, out.tables)
    for listed in range(2):
        start = room.first_row[t] if listed else given.row_at[factor]
        for row in range(start, room.first_row[t + 1] if listed else room.first_row[0]):
            if given.lengths[row] <= most:
                out.values[row * count + label] += mass * room.choices[given.lengths[row] - 1]


@helper
def _start_segments(
    given: Sequences, room: Scratch, first: int, t: int, node: int, masses: Array, out: Marginals, maximise: bool
) -> None:
    """Put in `masses` the probability that a segment with each label starts at this node."""
    count = len(given.follows)
    for label in range(count):
        masses[label] = 0.0
    for before in range(count):
        if room.ending[node, before] > 0.0:
            _score_labels(given, room, first, t, node, before)
            _normalise(room.choices, count, maximise)
            for label in range(count):
                share = room.ending[node, before] * room.choices[label]
                masses[label] = _plus(masses[label], share, maximise)
                if t > 0:
                    _count_link(given.links, first + t - 1, before, label, count, share, out.tables)


@kernel
def expectations(
    given: Sequences, start: int, stop: int, room: Scratch, masses: Array, out: Marginals, maximise: bool
) -> None:
    """Add the marginals of these factors to `out`. If `maximise`, `out.unary` gets max-marginals that peak at 1."""
    count = len(given.follows)
    for factor in range(start, stop):
        first, steps = given.scope_at[factor], given.scope_at[factor + 1] - given.scope_at[factor]
        out.log_z[factor] = _backward(given, room, factor, maximise)
        contexts = _score_contexts(given, room, first)
        _normalise(room.choices, contexts, maximise)
        for node in range(given.node_at[first + steps] - given.node_at[first] + 1):
            for state in range(count):
                room.ending[node, state] = room.choices[node] if node < contexts and state == 0 else 0.0
        for t in range(steps):
            first_node, stop_node = _nodes(given, first, t)
            for node in range(first_node, stop_node):
                _start_segments(given, room, first, t, node, masses, out, maximise)
                for label in range(count):
                    if masses[label] > 0.0:
                        _spread(given, room, factor, t, node, label, masses[label], out, maximise)


@helper
def _pick(choices: Array, count: int, uniform: float, maximise: bool) -> int:
    """Return the first of the best choices, or the one on which the uniform number falls."""
    chosen = 0
    if maximise:
        for at in range(count):
            chosen = at if choices[at] > choices[chosen] else chosen
        return chosen
    _normalise(choices, count, False)
    for at in range(count):
        if uniform >= 0.0 and choices[at] > 0.0:
            chosen, uniform = at, uniform - choices[at]
    return chosen


@kernel
def assign(
    given: Sequences,
    factors: Array,
    scope: Array,
    room: Scratch,
    uniforms: Array,
    states: Array,
    firsts: Array,
    maximise: bool,
) -> None:
    """See `SpecialGroup.choose`. With contexts, no state may be known, and `firsts` gets the first of each sequence.

    `uniforms` is [draws, 2 * edges, and one more for each factor if there are contexts], unless `maximise`.
    """
    count = len(given.follows)
    for factor in factors:
        first, steps = given.scope_at[factor], given.scope_at[factor + 1] - given.scope_at[factor]
        for edge in range(first, first + steps):
            known = states[0, scope[edge]]
            for state in range(count if known >= 0 else 0):
                given.unary[edge * count + state] = 0.0 if state == known else -np.inf
        possible = _backward(given, room, factor, maximise) > -np.inf
        for draw in range(len(states) if possible else 0):
            t, state, node = 0, 0, 0
            if len(given.after):
                uniform = 0.0 if maximise else uniforms[draw, 2 * len(scope) + factor]
                node = firsts[draw, factor] = _pick(
                    room.choices, _score_contexts(given, room, first), uniform, maximise
                )
            while t < steps:
                _score_labels(given, room, first, t, node, state)
                label = _pick(room.choices, count, 0.0 if maximise else uniforms[draw, 2 * (first + t)], maximise)
                most = _score_lengths(given, room, factor, t, node, label)
                length = 1 + _pick(
                    room.choices, most, 0.0 if maximise else uniforms[draw, 2 * (first + t) + 1], maximise
                )
                for more in range(length):
                    state = given.follows[label] if more else label
                    states[draw, scope[first + t + more]] = state
                t, node = t + length, room.path[length]
