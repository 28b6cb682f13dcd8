"""Messages, best states and draws for a factor on a total, by a tree of partial totals (Tarlow and others 2012).

Node i of the tree has the children 2i and 2i + 1, and the variables are its leaves. A node holds a log-score for each
total of the variables below it, so n variables and W totals cost about n·W steps, in float64 logs. Given scratch for
`windows`, the kernels try those first.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.factors.totals.windows import Windows, solve_in_windows
from pgmlang.graph.arrays import Array
from pgmlang.graph.special import Sweep
from pgmlang.kernels.graphs.softmax import exp_of_negative
from pgmlang.kernels.graphs.tables import finite_range
from pgmlang.kernels.runtime.jit import helper, kernel

_NEGLIGIBLE = -37.0  # e to this is below float64's precision
_LONG_RUN = 8  # totals, from which vectors pay


class Totals(NamedTuple):
    """Factors as kernels take them. A state adds its step to its factor's total if it fires, and else nothing."""

    scope_at: Array  # [factors + 1]
    scope: Array  # int32 [edges]
    step_at: Array  # [edges + 1]
    steps: Array  # by edge state; each is below its factor's width
    fire: Array  # by edge state: the log-probability of firing
    idle: Array  # and of not firing; −∞ in a count
    width: Array  # [factors]: the number of totals that differ
    cyclic: Array  # [factors]: whether a total wraps around at the width, or stays just below it
    heads: Array  # [factors]: the states of the head, or 0
    table_at: Array  # [factors + 1]
    tables: Array  # [width, heads or 1] for each


class Scratch(NamedTuple):
    node_at: Array  # where each node starts in `up` and `down`; they are laid out from the last to the root
    totals: Array  # [nodes]: those chosen
    up: Array  # the score of all below a node
    down: Array  # the score of all the rest
    sums: Array


def scratch_entries(t: Totals) -> int:
    """A bound on the entries of all the nodes of any one factor."""
    if not len(arities := np.diff(t.scope_at)):
        return 1
    leaves = np.add.reduceat(np.maximum.reduceat(t.steps, t.step_at[:-1]) + 1, t.scope_at[:-1])
    return int(np.minimum(leaves * (np.log2(arities) + 3), 2.0 * arities * t.width).max()) + 1


def work(t: Totals) -> float:
    """About how many pairs of totals one pass up and down each factor's tree visits."""
    arities, width = np.diff(t.scope_at), t.width.astype(float)
    reach = np.add.reduceat(np.maximum.reduceat(t.steps, t.step_at[:-1]), t.scope_at[:-1]) + 1.0
    return float((3 * width * np.minimum(reach, width * arities)).sum()) + 10.0 * len(t.steps)


@helper
def log_plus(a: float, b: float, maximise: bool) -> float:
    high, low = max(a, b), min(a, b)
    return high if maximise or not low - high > _NEGLIGIBLE else high + np.log1p(np.exp(low - high))


@helper
def _meet(peaks: Array, sums: Array, scores: Array, shift: float, adding: bool) -> None:
    """Raise the peaks to `scores + shift`; or once all that is done, add up their exponentials. Both use vectors."""
    for at in range(0 if adding else len(scores)):
        peaks[at] = scores[at] + shift if scores[at] + shift > peaks[at] else peaks[at]
    for at in range(len(scores) if adding else 0):
        sums[at] += exp_of_negative((scores[at] + shift) - peaks[at])


@helper
def _join(t: Totals, factor: int, w: Scratch, node: int, upward: bool, maximise: bool) -> None:
    """Fills `up` of the node's parent from the node and its sibling; or `down` of the node from the other two."""
    at, width, cyclic = w.node_at, t.width[factor], t.cyclic[factor]
    start, sibling, parent = at[node], at[node ^ 1], at[node >> 1]
    length, others = at[node - 1] - start, w.up[sibling : at[(node ^ 1) - 1]]
    result = w.up[parent : at[(node >> 1) - 1]] if upward else w.down[start : start + length]
    for total in range(len(result)):
        result[total], w.sums[total] = -np.inf, 0.0
    # Upward, each total of the node meets a run of the sibling's totals. Downward, it is the other way round.
    singles, run = (w.up[start : start + length], len(others)) if upward else (others, length)
    for adding in range(1 if maximise else 2):
        for a, single in enumerate(singles):
            within = max(min(run, width - a), 0) if run >= _LONG_RUN and single > -np.inf else 0
            if within:
                to, scores = (a, others) if upward else (0, w.down[parent + a :])
                _meet(result[to:], w.sums[to:], scores[:within], single, adding == 1)
            for b in range(within, run if single > -np.inf else 0):
                both = a + b if a + b < width else a + b - width if cyclic else width - 1
                value, target = single + (others[b] if upward else w.down[parent + both]), both if upward else b
                if not adding:
                    result[target] = max(result[target], value)
                elif value - result[target] > _NEGLIGIBLE:
                    w.sums[target] += 1.0 if value == result[target] else np.exp(value - result[target])
    for total in range(0 if maximise else len(result)):
        result[total] += np.log(w.sums[total]) if w.sums[total] > 1.0 else 0.0


@helper
def _collect(t: Totals, factor: int, inputs: Array, w: Scratch, maximise: bool) -> float:
    """Fills `up`, and the root's `down`. Returns the factor's log Z, or its best score."""
    first, heads, at = t.scope_at[factor], t.heads[factor], w.node_at
    leaves = t.scope_at[factor + 1] - first - (heads > 0)
    at[2 * leaves - 1] = 0
    for node in range(2 * leaves - 1, 0, -1):
        if node < leaves:
            at[node - 1] = at[node] + min(t.width[factor], at[2 * node - 1] - at[2 * node + 1] - 1)
            _join(t, factor, w, 2 * node, True, maximise)
            continue
        start, stop, length = t.step_at[first + node - leaves], t.step_at[first + node - leaves + 1], 1
        for state in range(start, stop):
            length = max(length, t.steps[state] + 1)
        at[node - 1], leaf = at[node] + length, w.up[at[node] :]
        for total in range(length):
            leaf[total] = -np.inf
        for state in range(start, stop):
            leaf[t.steps[state]] = log_plus(leaf[t.steps[state]], inputs[state] + t.fire[state], maximise)
            leaf[0] = log_plus(leaf[0], inputs[state] + t.idle[state], maximise)
    columns, log_z = max(heads, 1), -np.inf
    for total in range(at[0] - at[1]):
        rest = -np.inf
        for state in range(columns):
            head = inputs[t.step_at[first + leaves] + state] if heads else 0.0
            rest = log_plus(rest, t.tables[t.table_at[factor] + total * columns + state] + head, maximise)
        w.down[at[1] + total], log_z = rest, log_plus(log_z, rest + w.up[at[1] + total], maximise)
    return log_z


@helper
def _distribute(t: Totals, factor: int, outputs: Array, w: Scratch, maximise: bool) -> float:
    """Fills `down` and the messages to the variables. Returns a constant that `down` leaves out."""
    first, heads, at = t.scope_at[factor], t.heads[factor], w.node_at
    leaves = t.scope_at[factor + 1] - first - (heads > 0)
    peak = finite_range(w.down, at[1], at[0])[0]  # a huge score would round away the numbers of ways
    for total in range(at[1], at[0]):
        w.down[total] -= peak
    for node in range(2, 2 * leaves):
        _join(t, factor, w, node, False, maximise)
    for leaf in range(leaves):
        down = w.down[at[leaves + leaf] :]
        for state in range(t.step_at[first + leaf], t.step_at[first + leaf + 1]):
            outputs[state] = log_plus(t.fire[state] + down[t.steps[state]], t.idle[state] + down[0], maximise)
    for state in range(heads):
        message = -np.inf
        for total in range(at[0] - at[1]):
            message = log_plus(
                message, t.tables[t.table_at[factor] + total * heads + state] + w.up[at[1] + total], maximise
            )
        outputs[t.step_at[first + leaves] + state] = message
    return peak


class Results(NamedTuple):
    outgoing: Array  # by edge state
    log_z: Array  # [factors]
    by_tables: Array  # the gradient of log Z by `Totals.tables`; empty if no gradient is wanted
    by_idle: Array  # and by `Totals.idle`, where the chances of firing and idling sum to 1


@kernel
def solve(
    t: Totals,
    first: int,
    stop: int,
    inputs: Array,
    results: Results,
    w: Scratch,
    windows: Windows | None,
    maximise: bool,
) -> None:
    """The messages and log Z of each factor from `first` to before `stop`, by itself."""
    for factor in range(first, stop):
        if windows is not None:
            results.log_z[factor] = solve_in_windows(t, factor, inputs, results.outgoing, results.by_tables, windows)
            if not np.isnan(results.log_z[factor]):
                continue
        results.log_z[factor] = log_z = _collect(t, factor, inputs, w, maximise)
        peak = _distribute(t, factor, results.outgoing, w, maximise)
        if len(results.by_tables) == 0 or log_z == -np.inf:
            continue
        edge, heads, at = t.scope_at[factor], t.heads[factor], w.node_at
        leaves, columns = t.scope_at[factor + 1] - edge - (heads > 0), max(heads, 1)
        for entry in range((at[0] - at[1]) * columns):
            head = inputs[t.step_at[edge + leaves] + entry % columns] if heads else 0.0
            score = t.tables[t.table_at[factor] + entry] + w.up[at[1] + entry // columns] + head
            results.by_tables[t.table_at[factor] + entry] = np.exp(score - log_z)
        for leaf in range(leaves):
            down = w.down[at[leaves + leaf] :]
            for state in range(t.step_at[edge + leaf], t.step_at[edge + leaf + 1]):
                idle = inputs[state] + t.idle[state] + (peak - log_z)
                results.by_idle[state] = np.exp(idle + down[0]) - np.exp(idle + down[t.steps[state]])


@kernel
def send_in_turn(t: Totals, s: Sweep, inputs: Array, outputs: Array, w: Scratch, windows: Windows | None) -> float:
    """Each factor hears the messages of those before it: in parallel, counts swing to and fro."""
    largest = 0.0
    for factor in range(len(t.width)):
        first, stop = t.scope_at[factor], t.scope_at[factor + 1]
        for edge in range(first, stop):
            for at in range(t.step_at[edge], t.step_at[edge + 1]):
                belief = s.beliefs[s.places[at]]
                inputs[at] = belief - s.messages[at] if belief > -np.inf else belief
            peak = finite_range(inputs, t.step_at[edge], t.step_at[edge + 1])[0]
            for at in range(t.step_at[edge], t.step_at[edge + 1]):
                inputs[at] -= peak
        if windows is None or np.isnan(solve_in_windows(t, factor, inputs, outputs, inputs[:0], windows)):
            _collect(t, factor, inputs, w, s.maximise)
            _distribute(t, factor, outputs, w, s.maximise)
        for edge in range(first, stop):
            peak = finite_range(outputs, t.step_at[edge], t.step_at[edge + 1])[0]
            for at in range(t.step_at[edge], t.step_at[edge + 1]):
                old, new = s.messages[at], -np.inf
                if outputs[at] > -np.inf and old > -np.inf:
                    new = max(outputs[at] - peak, s.floor)
                    new += s.damping * (old - new)
                if new != old:
                    s.messages[at], largest = new, max(largest, abs(new - old))
                    s.beliefs[s.places[at]] += new - old
    return largest


@helper
def _option(t: Totals, factor: int, inputs: Array, w: Scratch, node: int, option: int) -> tuple[float, int, int]:
    """The score of one way to go on at a node, and the two things that it picks. Node 0 stands above the root."""
    first, heads, at, total = t.scope_at[factor], t.heads[factor], w.node_at, w.totals[node]
    leaves, width = t.scope_at[factor + 1] - first - (heads > 0), t.width[factor]
    if node == 0:  # the total, and the head's state
        a, b = option // max(heads, 1), option % max(heads, 1)
        head = inputs[t.step_at[first + leaves] + b] if heads else 0.0
        return t.tables[t.table_at[factor] + option] + w.up[at[1] + a] + head, a, b
    if node >= leaves:  # the variable's state
        state = t.step_at[first + node - leaves] + option
        fired = t.fire[state] if t.steps[state] == total else -np.inf
        return inputs[state] + (max(fired, t.idle[state]) if total == 0 else fired), option, 0
    left, right = at[2 * node - 1] - at[2 * node], at[2 * node] - at[2 * node + 1]
    a, b = option % left, total - option % left + option // left  # beyond the first `left`, totals that were cut off
    b = b + width if b < 0 and t.cyclic[factor] else b
    return (w.up[at[2 * node] + a] + w.up[at[2 * node + 1] + b] if 0 <= b < right else -np.inf), a, b


@helper
def observe(t: Totals, factor: int, inputs: Array, chosen: Array) -> None:
    """Leaves each of the factor's variables that has chosen a state with that alone."""
    for edge in range(t.scope_at[factor], t.scope_at[factor + 1]):
        taken = chosen[t.scope[edge]]
        for state in range(t.step_at[edge], t.step_at[edge + 1] if taken >= 0 else 0):
            inputs[state] = 0.0 if state == t.step_at[edge] + taken else -np.inf


@kernel
def choose_in_turn(
    t: Totals, factors: Array, inputs: Array, w: Scratch, uniforms: Array, chosen: Array, maximise: bool
) -> None:
    """`SpecialGroup.choose`. It takes the best states, or draws them by `uniforms` [draws, 2·edges]."""
    at = w.node_at
    for factor in factors:
        first, stop, heads = t.scope_at[factor], t.scope_at[factor + 1], t.heads[factor]
        leaves = stop - first - (heads > 0)
        observe(t, factor, inputs, chosen[0])
        log_z = _collect(t, factor, inputs, w, maximise)
        for draw in range(len(chosen) if log_z > -np.inf else 0):
            for node in range(2 * leaves):
                options, whole = (at[0] - at[1]) * max(heads, 1), log_z
                if node >= leaves:
                    options = t.step_at[first + node - leaves + 1] - t.step_at[first + node - leaves]
                elif node > 0:
                    cut_off = w.totals[node] == t.width[factor] - 1 and not t.cyclic[factor]
                    options = (at[2 * node - 1] - at[2 * node]) * (at[2 * node] - at[2 * node + 1] if cut_off else 1)
                whole = w.up[at[node] + w.totals[node]] if node else whole
                best, one, other, left = -np.inf, 0, 0, 1.0 if maximise else uniforms[draw, 2 * first + node]
                for option in range(options):
                    score, a, b = _option(t, factor, inputs, w, node, option)
                    if (score > best if maximise else score - whole > _NEGLIGIBLE) and left >= 0.0:
                        best, one, other, left = score, a, b, left - (0.0 if maximise else np.exp(score - whole))
                if node >= leaves:
                    chosen[draw, t.scope[first + node - leaves]] = one
                elif node > 0:
                    w.totals[2 * node], w.totals[2 * node + 1] = one, other
                else:
                    w.totals[1] = one
                    if heads:
                        chosen[draw, t.scope[stop - 1]] = other
