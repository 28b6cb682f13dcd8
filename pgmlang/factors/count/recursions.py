"""Forward-backward and Viterbi along a chain whose state includes a running total.

Each edge of a factor is a step of the chain, and has a *row* of forward scores for each total so far. So a step costs
K² for each total, with K states. The count's table is applied at the *closing* edge, and later steps have one row.

Sums are in plain numbers with a scale for each row, since the totals in the tails are very unlikely and may yet be the
only ones that the count allows. A chain whose states are too far apart for that is summed in logs.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.factors.totals.partial_sums import Totals, log_plus
from pgmlang.graph.arrays import Array
from pgmlang.graph.special import Links
from pgmlang.kernels.graphs.softmax import exp_of_negative
from pgmlang.kernels.graphs.tables import finite_range
from pgmlang.kernels.runtime.jit import helper, kernel
from pgmlang.kernels.simd.rows import add_products, add_row, clear_row, dot_rows, known, mix_rows

# The least of a forward score, of a unary and of a table, and of what is carried between rows: the product is not 0.
_SMALLEST, _SPREAD, _LEAST_CARRIED = 1e-60, -np.log(1e-60), 1e-100
_DRIFT = 1e10  # a row is normalised again once its sum is this far from 1


class Chains(NamedTuple):
    totals: Totals
    rows: Array  # [edges]
    closing: Array  # [factors]: the last edge whose variable the count reads
    incoming: Array  # by edge state
    links: Links


class Results(NamedTuple):
    """All but `log_z` start as zeros."""

    marginals: Array  # by edge state
    log_z: Array  # [factors]; NaN where plain numbers could underflow
    by_tables: Array  # laid out as `Totals.tables`
    by_links: Array  # laid out as `Links.tables`


class Scratch(NamedTuple):
    forward: Array  # one row to start from, and then the rows of each step
    scales: Array  # the log of the scale of each of those rows
    backward: Array  # [2, the rows of one step]
    table: Array  # of the link at hand
    pairs: Array  # its marginals so far, without the table itself
    unary: Array  # a row for each class of states
    mixed: Array  # one row
    ones: Array
    members: Array  # a state of each class


class _Step(NamedTuple):
    """One edge, and the one before it."""

    state_at: int
    size: int
    rows: int
    size_before: int
    rows_before: int
    width: int  # the totals that differ
    cyclic: bool
    table_at: int  # of the count, or -1 unless the edge is closing
    heads: int


@helper
def _step(c: Chains, factor: int, edge: int) -> _Step:
    t, first = c.totals, edge == c.totals.scope_at[factor]
    before, counting = edge if first else edge - 1, edge <= c.closing[factor]
    return _Step(
        t.step_at[edge],
        known(t.step_at[edge + 1] - t.step_at[edge]),
        c.rows[edge],
        known(t.step_at[before + 1] - t.step_at[before]),
        1 if first else c.rows[before],
        t.width[factor] if counting else 1,
        counting and t.cyclic[factor],
        t.table_at[factor] if edge == c.closing[factor] else -1,
        t.heads[factor],
    )


@helper
def _entry(step: _Step, total: int, state: int) -> int:
    """Return the place in the count's table, at the closing edge."""
    return step.table_at + (total * step.heads + state if step.heads else total)


@helper
def _advance(t: Totals, step: _Step, total: int, state: int) -> tuple[int, float]:
    """Return the total after the edge takes this state, and what the count scores there."""
    after = total + t.steps[np.uint64(step.state_at + state)]
    if after >= step.width:
        after = after - step.width if step.cyclic else step.width - 1
    return after, t.tables[_entry(step, after, state)] if step.table_at >= 0 else 0.0


@helper
def _same_link(links: Links, one: int, other: int) -> bool:
    alike = links.flipped[one] == links.flipped[other] and links.weight[one] == links.weight[other]
    return bool(links.table_at[one] == links.table_at[other] and alike and links.table_at[one] >= 0)


@helper
def _link_entry(links: Links, link: int, step: _Step, before: int, state: int) -> int:
    within = state * step.size_before + before if links.flipped[link] else before * step.size + state
    return int(links.table_at[link] + within)


@helper
def _link_score(links: Links, link: int, step: _Step, before: int, state: int) -> float:
    """The link into an edge is that of the edge before. The last edge of any factor has none."""
    if links.table_at[link] < 0:
        return 0.0
    return float(links.weight[link] * links.tables[_link_entry(links, link, step, before, state)])


@helper
def _load_link(links: Links, link: int, step: _Step, table: Array, transposed: bool) -> None:
    for before in range(step.size_before):
        for state in range(step.size):
            at = state * step.size_before + before if transposed else before * step.size + state
            table[at] = _link_score(links, link, step, before, state)


@helper
def _exponentiate(scores: Array, start: int, count: int, plain: Array) -> float:
    """Write the scores as plain numbers whose largest is 1, and return the peak; or NaN if they are too far apart."""
    peak, spread = finite_range(scores, start, start + count)
    for at in range(count):
        plain[at] = exp_of_negative(scores[np.uint64(start + at)] - peak)
    return np.nan if spread > _SPREAD else peak


@helper
def _load_unary(c: Chains, step: _Step, s: Scratch) -> tuple[float, int]:
    """Sort the possible states into *classes* that do the same to the count. Return the peak, and how many there are.

    Each class has a row of `unary` with zeros for the other states, and one of its states in `members`.
    """
    peak, classes = _exponentiate(c.incoming, step.state_at, step.size, s.mixed), 0
    steps, apart = c.totals.steps[step.state_at :], step.table_at >= 0 and step.heads > 0
    for state in range(step.size):
        if s.mixed[state] > 0.0:
            own = 0
            while own < classes and (apart or steps[np.uint64(s.members[own])] != steps[state]):
                own += 1
            if own == classes:
                s.members[own], classes = state, classes + 1
                clear_row(s.unary, own * step.size, step.size)
            s.unary[np.uint64(own * step.size + state)] = s.mixed[state]
    return peak, classes


@helper
def _carried(s: Scratch, row: int, to_row: int, score: float) -> float:
    """Return what multiplies one row's numbers on their way into another. It is 0 only if it truly is."""
    gap = s.scales[np.uint64(row)] + score - s.scales[np.uint64(to_row)]
    return 1.0 if gap == 0.0 else max(float(np.exp(gap)), _LEAST_CARRIED) if abs(gap) < np.inf else 0.0


@helper
def _plain_step(t: Totals, step: _Step, s: Scratch, classes: int, start: int, row: int) -> bool:
    """Work out a step's rows from those that begin at `start` and `row`. Return whether none could underflow."""
    size, to, to_row = known(step.size), start + step.rows_before * step.size_before, row + step.rows_before
    for total in range(step.rows):
        s.scales[np.uint64(to_row + total)] = -np.inf
        clear_row(s.forward, to + total * size, size)
    for own in range(classes):
        for total in range(step.rows_before):
            after, score = _advance(t, step, total, s.members[own])
            at = np.uint64(to_row + after)
            s.scales[at] = max(s.scales[at], s.scales[np.uint64(row + total)] + score)
    for total in range(step.rows_before):
        mix_rows(s.mixed, 0, s.table, 0, s.forward, start + total * step.size_before, known(step.size_before), size)
        for own in range(classes):
            after, score = _advance(t, step, total, s.members[own])
            carried = _carried(s, row + total, to_row + after, score)
            add_products(s.forward, to + after * size, s.mixed, 0, s.unary, own * size, carried, size)
    for total in range(step.rows):
        mass = dot_rows(s.forward, to + total * size, s.ones, 0, size)
        if not 1 / _DRIFT < mass < _DRIFT:
            if 0.0 < mass < _SMALLEST:
                return False
            s.scales[to_row + total] += np.log(mass)
            for state in range(size if mass else 0):
                s.forward[to + total * size + state] /= mass
    tiny = False
    for place in range(np.uint64(to), np.uint64(to + step.rows * size)):
        tiny |= (s.forward[place] > 0.0) & (s.forward[place] < _SMALLEST)
    return not tiny


@helper
def _plain_step_back(t: Totals, step: _Step, s: Scratch, classes: int, start: int, row: int, side: int) -> None:
    """Work out the backward scores of the rows that begin at `start` and `row`, from those of the step."""
    later, earlier, size, before = s.backward[side], s.backward[1 - side], known(step.size), known(step.size_before)
    for total in range(step.rows_before):
        clear_row(s.mixed, 0, size)
        for own in range(classes):
            after, score = _advance(t, step, total, s.members[own])
            carried = _carried(s, row + total, row + step.rows_before + after, score)
            add_products(s.mixed, 0, later, after * size, s.unary, own * size, carried, size)
        for state in range(size):
            add_row(s.pairs, state * before, s.forward, start + total * before, s.mixed[state], before)
        mix_rows(earlier, total * before, s.table, 0, s.mixed, 0, size, before)


@helper
def _add_pairs(links: Links, link: int, step: _Step, s: Scratch, by_links: Array) -> None:
    for state in range(step.size):
        for before in range(step.size_before):
            at = state * step.size_before + before
            if links.table_at[link] >= 0:
                by_links[_link_entry(links, link, step, before, state)] += (
                    links.weight[link] * s.pairs[at] * s.table[at]
                )
            s.pairs[at] = 0.0


@kernel
def plain_sums(c: Chains, first_factor: int, stop_factor: int, out: Results, s: Scratch) -> None:
    t, links = c.totals, c.links
    for factor in range(first_factor, stop_factor):
        first, stop = t.scope_at[factor], t.scope_at[factor + 1]
        step, start, row, shift, lift = _step(c, factor, first), 0, 0, 0.0, 0.0
        s.forward[: step.size] = 0.0
        s.forward[0], s.scales[0] = 1.0, 0.0
        for edge in range(first, stop):
            step = _step(c, factor, edge)
            if edge == first or not _same_link(links, edge - 1, edge - 2):
                _load_link(links, edge - 1, step, s.table, False)
                lift = _exponentiate(s.table, 0, step.size_before * step.size, s.table)
            peak, classes = _load_unary(c, step, s)
            shift += lift + peak
            if np.isnan(shift) or not _plain_step(t, step, s, classes, start, row):
                shift = np.nan
                break
            start, row = start + step.rows_before * step.size_before, row + step.rows_before
        log_z = -np.inf
        for total in range(0 if np.isnan(shift) else step.rows):
            mass = dot_rows(s.forward, start + total * step.size, s.ones, 0, step.size)
            log_z = log_plus(log_z, s.scales[row + total] + np.log(mass), False)
        out.log_z[factor] = log_z + shift
        if log_z == -np.inf:
            continue
        for total in range(step.rows):
            s.backward[(stop - 1) % 2, total * step.size : (total + 1) * step.size] = np.exp(
                s.scales[row + total] - log_z
            )
        for edge in range(stop - 1, first - 1, -1):
            step, later = _step(c, factor, edge), s.backward[edge % 2]
            for at in range(step.rows * step.size):  # or those of impossible states could grow without bound
                later[at] = later[at] if s.forward[np.uint64(start + at)] > 0.0 else 0.0
            for total in range(step.rows):
                at = total * step.size
                add_products(out.marginals, step.state_at, s.forward, start + at, later, at, 1.0, step.size)
                for state in range(step.size if step.table_at >= 0 else 0):
                    out.by_tables[_entry(step, total, state)] += s.forward[start + at + state] * later[at + state]
            start, row = start - step.rows_before * step.size_before, row - step.rows_before
            if edge == stop - 1 or not _same_link(links, edge - 1, edge):
                _load_link(links, edge - 1, step, s.table, True)
                _exponentiate(s.table, 0, step.size_before * step.size, s.table)
            _plain_step_back(t, step, s, _load_unary(c, step, s)[1], start, row, edge % 2)
            if edge == first or not _same_link(links, edge - 1, edge - 2):
                _add_pairs(links, edge - 1, step, s, out.by_links)


@helper
def _forward_in_logs(c: Chains, factor: int, s: Scratch, maximise: bool) -> tuple[int, float]:
    """Return where the rows of the last step start, and log Z or the best score."""
    t, first, start = c.totals, c.totals.scope_at[factor], 0
    step = _step(c, factor, first)
    s.forward[: step.size] = -np.inf
    s.forward[0] = 0.0
    for edge in range(first, t.scope_at[factor + 1]):
        step = _step(c, factor, edge)
        if edge == first or not _same_link(c.links, edge - 1, edge - 2):
            _load_link(c.links, edge - 1, step, s.table, False)
        to = start + step.rows_before * step.size_before
        s.forward[to : to + step.rows * step.size] = -np.inf
        for total in range(step.rows_before):
            s.mixed[: step.size] = -np.inf
            for before in range(step.size_before):
                ahead, at = s.forward[np.uint64(start + total * step.size_before + before)], before * step.size
                for state in range(step.size if maximise else 0):
                    score = ahead + s.table[np.uint64(at + state)]
                    s.mixed[state] = score if score > s.mixed[state] else s.mixed[state]
                for state in range(0 if maximise else step.size):
                    s.mixed[state] = log_plus(s.mixed[state], ahead + s.table[at + state], False)
            for state in range(step.size):
                after, score = _advance(t, step, total, state)
                place = np.uint64(to + after * step.size + state)
                score += s.mixed[state] + c.incoming[np.uint64(step.state_at + state)]
                s.forward[place] = log_plus(s.forward[place], score, maximise)
        start = to
    log_z = -np.inf
    for at in range(start, start + step.rows * step.size):
        log_z = log_plus(log_z, s.forward[at], maximise)
    return start, log_z


@kernel
def log_sums(c: Chains, factors: Array, out: Results, s: Scratch) -> None:
    t, links = c.totals, c.links
    for factor in factors:
        start, log_z = _forward_in_logs(c, factor, s, False)
        first, stop = t.scope_at[factor], t.scope_at[factor + 1]
        out.log_z[factor] = log_z
        s.backward[(stop - 1) % 2, :] = -log_z
        for edge in range(stop - 1, first - 1 if log_z > -np.inf else stop, -1):
            step, later, earlier = _step(c, factor, edge), s.backward[edge % 2], s.backward[1 - edge % 2]
            start -= step.rows_before * step.size_before
            for at in range(step.rows_before * step.size_before):
                total, before, earlier[at] = at // step.size_before, at % step.size_before, -np.inf
                for state in range(step.size):
                    after, score = _advance(t, step, total, state)
                    score += _link_score(links, edge - 1, step, before, state) + c.incoming[step.state_at + state]
                    score += later[after * step.size + state]
                    earlier[at], chance = log_plus(earlier[at], score, False), np.exp(s.forward[start + at] + score)
                    out.marginals[step.state_at + state] += chance
                    if step.table_at >= 0:
                        out.by_tables[_entry(step, after, state)] += chance
                    if links.table_at[edge - 1] >= 0:
                        out.by_links[_link_entry(links, edge - 1, step, before, state)] += (
                            links.weight[edge - 1] * chance
                        )


@helper
def _pick(scores: Array, count: int, luck: float) -> int:
    """Return the place of the highest score if `luck` is negative, and otherwise the draw for that uniform number."""
    best, mass = 0, 0.0
    for at in range(count):
        best = at if scores[at] > scores[best] else best
    peak = scores[best]
    for at in range(0 if luck < 0 else count):
        scores[at] = np.exp(scores[at] - peak)
        mass += scores[at]
    left = luck * mass
    for at in range(0 if luck < 0 else count):
        best = at if left >= 0.0 and scores[at] > 0.0 else best
        left -= scores[at]
    return best


@kernel
def choose(c: Chains, first_factor: int, stop_factor: int, uniforms: Array, states: Array, s: Scratch) -> None:
    """Fill in `states` [draws, variables], unless a factor is impossible. Without `uniforms` they are the best."""
    t, maximise, options = c.totals, uniforms.shape[1] == 0, s.backward[0]
    for factor in range(first_factor, stop_factor):
        last, log_z = _forward_in_logs(c, factor, s, maximise)
        first, stop = t.scope_at[factor], t.scope_at[factor + 1]
        for draw in range(len(states) if log_z > -np.inf else 0):
            step, start, lowest = _step(c, factor, stop - 1), last, 0
            count = step.rows * step.size
            for at in range(count):
                options[at] = s.forward[last + at]
            for edge in range(stop - 1, first - 1, -1):
                step, picked = _step(c, factor, edge), _pick(options, count, -1.0 if maximise else uniforms[draw, edge])
                after, state = lowest + picked // step.size, picked % step.size
                states[draw, t.scope[edge]], start = state, start - step.rows_before * step.size_before
                lowest = after - t.steps[step.state_at + state]
                lowest = lowest + step.width if step.cyclic and lowest < 0 else lowest
                saturated = after == step.width - 1 and not step.cyclic  # then any higher total leads here too
                count = (step.rows_before - lowest if saturated else 1) * step.size_before
                for at in range(count):
                    link = _link_score(c.links, edge - 1, step, at % step.size_before, state)
                    options[at] = s.forward[start + lowest * step.size_before + at] + link
