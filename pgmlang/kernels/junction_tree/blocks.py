"""The kernel that passes messages along a junction tree, one bucket after another.

No clique is stored. A clique is cut into *blocks*, each for one state of the bucket's variable and of the separator's
first (*outer*) variables, and a block is multiplied out once on the way up and once on the way down.

`logs` is None for plain products, and numba then compiles only those branches.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.graphs.tables import SAFE_SPREAD, finite_range, weighted_peak
from pgmlang.kernels.junction_tree.bucket_tree import Pass
from pgmlang.kernels.runtime.jit import helper, kernel

UNDERFLOW = -1
WHOLE, SEND, FINISH = range(3)  # to finish is to rescale the upward message, or to normalise the variable's marginal

_BLOCK = 512  # a block grows, one variable at a time, until it has this many entries
_LARGEST_BLOCK = 4096
_MAP_ROOM = 2**18
_SHORTEST_PERIOD = 16  # a shorter loop gains nothing from vectors
_MOST_VARIABLES = 40
_BITS_OF_INFINITY = 0x7FF << 52
HUGE = 1e4  # beside a log-score this large, the log of a total would lose digits that matter
_ENTRIES_PER_CALL = 2**27  # between calls, Python sees Ctrl-C

# The columns of `Scratch.inputs`. Across a block, an input repeats itself after its period, which is 1 if it is
# constant. Within a period each entry comes for a run of places; the run is 0 if the entries simply lie side by side.
_SOURCE, _AT, _VARIABLE_STRIDE, _PERIOD, _RUN, _STRIDES = range(6)


class Logs(NamedTuple):
    """What a pass in logs needs beyond one in products."""

    maximise: bool
    peaks: Array  # [inputs]: what is taken out of each, in sums of logs
    levels: Array  # [block]: what the downward pass takes out of each entry


class Scratch(NamedTuple):
    inputs: Array  # [inputs, columns]
    maps: Array  # uint32 [inputs * block]: where each entry of a block is in each input
    unary: Array
    block: Array
    period: Array  # one period of an input, or of its marginal
    totals: Array
    states: Array  # of the outer variables
    place: Array  # [variables]: in the separator at hand


class Task(NamedTuple):
    """The part of each bucket's message that a call works on. By default it is the whole."""

    largest: int = 2**62  # the kernel stops at a clique with this many entries
    start: int = 0
    stop: int = 2**62
    step: int = WHOLE
    private: Array = np.empty(0)  # upward, the message's extremes; downward, what several tasks would add to
    private_at: Array = np.empty(0, np.int64)  # for the variable, then each input; -1 if it is not private


def new_scratch(s: Pass, widest: int) -> Scratch:
    """Return the scratch arrays for one thread. `widest` is the most states of a variable."""
    inputs, size = s.tree.most_inputs, min(_LARGEST_BLOCK, s.tree.room)
    block, period, totals = np.empty((3, size))
    return Scratch(
        np.empty((inputs, _STRIDES + _MOST_VARIABLES), np.int64),
        np.empty(max(min(_MAP_ROOM, inputs * size), inputs), np.uint32),
        np.empty(widest),
        block,
        period,
        totals,
        np.empty(_MOST_VARIABLES, np.int64),
        np.empty(len(s.flat.sizes), np.int64),
    )


def new_logs(s: Pass, maximise: bool) -> Logs:
    return Logs(maximise, np.zeros(s.tree.most_inputs), np.empty(min(_LARGEST_BLOCK, s.tree.room)))


@helper
def split(sizes: Array, separator: Array, inputs: int) -> tuple[int, int]:
    """Return how many of the separator's variables lie outside a block, and the entries of a block."""
    outer, size = len(separator), 1
    while outer > 0 and size < _BLOCK:
        larger = size * sizes[separator[outer - 1]]
        if larger > _LARGEST_BLOCK or larger * inputs > _MAP_ROOM:
            break
        outer, size = outer - 1, larger
    return outer, size


@helper
def _list_inputs(s: Pass, w: Scratch, logs: Logs | None, variable: int, separator: Array) -> tuple[int, float, float]:
    """Fill in the unary scores and the inputs' strides. Return the number of inputs, and their peak and spread."""
    flat, tree, factors = s.flat, s.tree, len(s.flat.table_at)
    start = flat.state_at[variable]
    peak, spread = finite_range(flat.unary, start, start + flat.sizes[variable])
    for state in range(flat.sizes[variable]):
        score = flat.unary[start + state] - peak
        w.unary[state] = np.exp(score) if logs is None else score
    for at in range(len(separator)):
        w.place[separator[at]] = _STRIDES + at
    w.place[variable] = _VARIABLE_STRIDE
    count, source = 0, tree.first_input[variable]
    while source >= 0:
        row, stride = w.inputs[count], 1
        for at in range(len(separator)):
            row[_STRIDES + at] = 0
        for at in range(tree.scope_at[source, 1] - 1, tree.scope_at[source, 0] - 1, -1):
            row[w.place[tree.scope[at]]] = stride
            stride *= flat.sizes[tree.scope[at]]
        row[_SOURCE], row[_AT] = source, 0
        if logs is None:
            peak += s.plain.peak[source] if source < factors else 0.0
            spread += s.plain.spread[source] if source < factors else s.spread[source - factors]
        else:
            logs.peaks[count] = 0.0
            if source < factors and not logs.maximise:
                logs.peaks[count] = weighted_peak(flat.tables, flat.table_at[source], 1, stride, flat.weight[source])
            peak += logs.peaks[count]
        count, source = count + 1, tree.next_input[source]
    return count, peak, spread


@helper
def _map_input(row: Array, places: Array, sizes: Array, separator: Array, outer: int) -> None:
    """Find an input's period and run, and where each entry of a period is in it."""
    first = outer
    while first < len(separator) and row[_STRIDES + first] == 0:
        first += 1
    places[0], period, run, adjacent, at = 0, 1, 1, True, len(separator) - 1
    while at >= first or (at >= outer and 1 < period < _SHORTEST_PERIOD):
        stride, states = row[_STRIDES + at], sizes[separator[at]]
        run *= states if stride == 0 and run == period else 1
        adjacent = adjacent and stride == period
        for entry in range(period, period * states):
            places[np.uint64(entry)] = places[np.uint64(entry - period)] + stride
        period, at = period * states, at - 1
    row[_PERIOD], row[_RUN] = period, 0 if adjacent else run


@helper
def _move(s: Pass, w: Scratch, separator: Array, outer: int, count: int, blocks: int) -> None:
    """Step the outer variables, and each input's place with them, forward by this many blocks."""
    at = outer - 1
    while blocks > 0 and at >= 0:
        state, states, blocks = w.states[at] + blocks, s.flat.sizes[separator[at]], 0
        if state >= states:
            blocks, state = state // states, state % states
        for number in range(count):
            w.inputs[number, _AT] += (state - w.states[at]) * w.inputs[number, _STRIDES + at]
        w.states[at], at = state, at - 1


@helper
def _values(s: Pass, logs: Logs | None, row: Array, state: int) -> tuple[Array, float]:
    """Return an input's entries from the start of the block on, and their weight."""
    source, at, factors = row[_SOURCE], row[_AT] + state * row[_VARIABLE_STRIDE], len(s.flat.table_at)
    if source >= factors:
        return s.up[s.tree.message_at[source - factors] + at :], 1.0
    tables = s.plain.tables if logs is None else s.flat.tables
    return tables[s.flat.table_at[source] + at :], s.flat.weight[source]


@helper
def _multiply(s: Pass, w: Scratch, logs: Logs | None, count: int, size: int, state: int, by_totals: bool) -> bool:
    """Fill the block with the product of the inputs, and perhaps of `w.totals`. Return false instead if all is zero."""
    common, block = w.unary[state], w.block
    for number in range(count):
        if w.inputs[number, _PERIOD] == 1:
            values, weight = _values(s, logs, w.inputs[number], state)
            common = common * values[0] if logs is None else common + (weight * values[0] - logs.peaks[number])
    if common == (0.0 if logs is None else -np.inf):
        return False
    if by_totals:
        for entry in range(size):
            block[entry] = common * w.totals[entry]
    else:
        for entry in range(size):
            block[entry] = common
    for number in range(count):
        period, places = w.inputs[number, _PERIOD], w.maps[number * size :]
        if period == 1:
            continue
        values, weight = _values(s, logs, w.inputs[number], state)
        if w.inputs[number, _RUN] > 0:
            for entry in range(period):
                w.period[entry] = values[places[entry]]
            values = w.period
        start = 0
        while start < size:
            peak = 0.0 if logs is None else logs.peaks[number]
            for entry in range(period):
                at = np.uint64(start + entry)
                block[at] = block[at] * values[entry] if logs is None else block[at] + (weight * values[entry] - peak)
            start += period
    return True


@helper
def _add_up(w: Scratch, logs: Logs | None, message: Array) -> None:
    """Add one state's block to the message, or keep the maximum. A log-sum is a peak, and `w.totals` relative to it."""
    block, totals = w.block, w.totals
    if logs is None:
        for entry in range(len(message)):
            message[entry] += block[entry]
    elif logs.maximise:
        for entry in range(len(message)):
            message[entry] = max(message[entry], block[entry])
    else:
        for entry in range(len(message)):
            value, peak = block[entry], message[entry]
            if peak == -np.inf:
                message[entry], totals[entry] = value, 1.0
            elif value > peak:
                message[entry], totals[entry] = value, totals[entry] * np.exp(peak - value) + 1.0
            else:
                totals[entry] += np.exp(value - peak)


@helper
def _extremes(logs: Logs | None, message: Array) -> tuple[float, float]:
    """Return the largest entry, and for products the smallest that is not zero."""
    if logs is None:  # numbers that are not negative are in the order of their bits, which vectors can compare
        top, bottom = np.int64(0), np.int64(_BITS_OF_INFINITY)
        for entry in range(len(message)):
            bits = np.float64(message[entry]).view(np.int64)
            top, bottom = max(top, bits), min(bottom, bits if bits > 0 else np.int64(_BITS_OF_INFINITY))
        return np.int64(top).view(np.float64), np.int64(bottom).view(np.float64)
    high = other_high = -np.inf  # two, so that one comparison need not wait for the last
    for entry in range((len(message) + 1) // 2):
        high, other_high = max(high, message[entry]), max(other_high, message[np.uint64(len(message) - 1 - entry)])
    return max(high, other_high), np.inf


@helper
def _rescale(logs: Logs | None, message: Array, high: float, low: float) -> tuple[float, float]:
    """Bring the largest entry to 1. Return the log of the divisor, and the spread."""
    if high == (0.0 if logs is None else -np.inf):
        return -np.inf, 0.0
    for entry in range(len(message)):
        message[entry] = message[entry] * (1 / high) if logs is None else message[entry] - high
    return (np.log(high), np.log(high / low)) if logs is None else (high, 0.0)


@helper
def _total(values: Array, start: int, count: int) -> float:
    total, at, stop = 0.0, np.uint64(start), np.uint64(start + count)
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    while at + three < stop:
        total += (values[at] + values[at + one]) + (values[at + two] + values[at + three])
        at += four
    while at < stop:
        total, at = total + values[at], at + one
    return total


@helper
def _add_to_input(w: Scratch, number: int, size: int, target: Array) -> None:
    """Add the block to an input's marginal. Entries with one place are summed first: adding in memory takes longer."""
    period, run, places, sums = w.inputs[number, _PERIOD], w.inputs[number, _RUN], w.maps[number * size :], w.block
    if period < size:
        sums, start = w.period, 0
        for entry in range(period):
            sums[entry] = 0.0
        while start < size:
            for entry in range(period):
                sums[entry] += w.block[np.uint64(start + entry)]
            start += period
    if run == 0:
        for entry in range(period):
            target[entry] += sums[entry]
    elif run == 1:
        for entry in range(period):
            target[places[entry]] += sums[entry]
    else:
        start = 0
        while start < period:
            target[places[start]] += _total(sums, start, run)
            start += run


@helper
def _divide(s: Pass, w: Scratch, logs: Logs | None, count: int, variable: int, at: int, size: int, peak: float) -> None:
    """Put in `w.totals` the separator's marginal over its message. In logs, the message goes to `logs.levels`."""
    message, marginal, divisor = s.up[at:], s.down[at:], s.scale[variable] - peak
    if logs is None:
        divisor = np.exp(divisor)
        for entry in range(size):
            ratio = marginal[entry] / max(message[entry] * divisor, 1e-300)
            w.totals[entry] = ratio if message[entry] > 0.0 else 0.0
        return
    largest, levels = abs(peak) + abs(divisor), logs.levels[:size]
    for entry in range(size):
        w.totals[entry], levels[entry] = marginal[entry], message[entry] + divisor
        largest = max(largest, abs(levels[entry]) if marginal[entry] > 0.0 else 0.0)
    if largest > HUGE:  # rounding has spoilt the message as a normaliser, so it is summed again
        for entry in range(size):
            levels[entry] = -np.inf
        for state in range(s.flat.sizes[variable]):
            if _multiply(s, w, logs, count, size, state, False):
                _add_up(w, logs, levels)
        for entry in range(size):
            w.totals[entry] = marginal[entry] / w.totals[entry] if levels[entry] > -np.inf else 0.0


@helper
def _hand_down(s: Pass, w: Scratch, logs: Logs | None, task: Task, count: int, size: int, state: int) -> float:
    """Turn one state's block into probabilities, add them to the marginals of the inputs, and return their sum."""
    block, totals = w.block, w.totals
    if logs is not None:
        for entry in range(size):
            block[entry] = totals[entry] * np.exp(block[entry] - logs.levels[entry]) if totals[entry] > 0 else 0.0
    total = _total(block, 0, size)
    for number in range(count if total > 0.0 else 0):
        row = w.inputs[number]
        targets, start = s.down, s.down_at[row[_SOURCE]]
        if len(task.private_at) > 0 and task.private_at[1 + number] >= 0:
            targets, start = task.private, task.private_at[1 + number]
        if start >= 0:
            start += row[_AT] + state * row[_VARIABLE_STRIDE]
            if row[_PERIOD] == 1:
                targets[start] += total
            else:
                _add_to_input(w, number, size, targets[start:])
    return total


@kernel
def run_buckets(s: Pass, w: Scratch, logs: Logs | None, order: Array, downward: bool, task: Task) -> int:
    """Process the first buckets of `order` and return how many, or `UNDERFLOW` if products are not safe."""
    flat, tree, work = s.flat, s.tree, 0
    for done in range(len(order)):
        variable = order[done]
        message = len(flat.table_at) + variable
        separator = tree.scope[tree.scope_at[message, 0] : tree.scope_at[message, 1]]
        first, entries, states = tree.message_at[variable], 1, flat.sizes[variable]
        for at in range(len(separator)):
            entries *= flat.sizes[separator[at]]
            w.states[at] = 0
        if work > _ENTRIES_PER_CALL or entries * states >= task.largest:
            return done
        work += entries * states
        count, peak, spread = _list_inputs(s, w, logs, variable, separator)
        if logs is None and spread > SAFE_SPREAD:
            return UNDERFLOW
        outer, size = split(flat.sizes, separator, count)
        for number in range(count):
            _map_input(w.inputs[number], w.maps[number * size :], flat.sizes, separator, outer)
        if downward and len(separator) == 0:
            s.down[first] = 1.0
        marginal = s.marginals[flat.state_at[variable] :]
        if len(task.private_at) > 0:
            marginal = task.private[task.private_at[0] :]
        at, stop, shift = task.start, min(task.stop, entries), 0.0
        blocks = at // size if at > 0 else 0
        while True:
            while at < stop and task.step != FINISH:
                _move(s, w, separator, outer, count, blocks)
                sums = s.up[first + at : first + at + size]
                if downward:
                    _divide(s, w, logs, count, variable, first + at, size, peak)
                for entry in range(0 if downward else size):
                    sums[entry] = 0.0 if logs is None else -np.inf
                for state in range(states):
                    if not _multiply(s, w, logs, count, size, state, downward and logs is None):
                        continue
                    if downward:
                        marginal[state] += _hand_down(s, w, logs, task, count, size, state)
                    else:
                        _add_up(w, logs, sums)
                if logs is not None:
                    for entry in range(0 if downward or logs.maximise else size):
                        if sums[entry] > -np.inf:
                            sums[entry] = (sums[entry] - shift) + np.log(w.totals[entry])
                at, blocks = at + size, 1
            if downward:
                break
            sums = s.up[first + task.start : first + stop]
            high, low = _extremes(logs, sums) if task.step != FINISH else (task.private[0], task.private[1])
            if task.step == SEND:
                task.private[0], task.private[1] = high, low
                break
            scale, s.spread[variable] = _rescale(logs, sums, high, low)
            s.scale[variable] = (scale + shift) + peak
            if logs is None or logs.maximise or shift != 0.0 or not HUGE < abs(scale) < np.inf:
                break
            at, shift = 0, scale  # once more, so that the best entries keep the logs of their totals
        if downward and task.step != SEND:
            total = _total(marginal, 0, states)
            for state in range(states):
                marginal[state] /= total
    return len(order)
