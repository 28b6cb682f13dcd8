"""Max-product messages of a noisy-OR.

Which causes fire is summed out while their states are maximised, which is as hard as a knapsack. So each prefix and
each suffix of the causes keeps a *front*: the pairs (score, strength) that no other pair beats whatever is added
(Nemhauser and Ullmann 1969). The messages are exact unless a front outgrows its room, and then a little too low.
"""

from __future__ import annotations

import numpy as np

from pgmlang.factors.totals.partial_sums import Totals, observe
from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime.jit import helper, kernel

ROOM = 32
_SCORE, _STRENGTH, _NOW, _AT_LAST = range(4)  # the last two: a pair's value with nothing added, and with very much


@helper
def _value(strength: float, quiet: float, fired: float) -> float:
    """log(e^quiet·e^−strength + e^fired·(1 − e^−strength))"""
    a, b = quiet - strength, fired + np.log(-np.expm1(-strength))
    return max(a, b) + np.log1p(np.exp(-abs(a - b))) if max(a, b) > -np.inf else -np.inf


@helper
def _offer(front: Array, count: int, score: float, strength: float, quiet: float, fired: float) -> int:
    """Adds a pair to a front of `count`, and returns its new length."""
    now, at_last = score + _value(strength, quiet, fired), score - (0.0 if fired > -np.inf else strength)
    kept, inner, best = 0, True, at_last > -np.inf
    for at in range(count):
        if front[at, _NOW] >= now and front[at, _AT_LAST] >= at_last:
            return count
        inner, best = inner and front[at, _NOW] < now, best and front[at, _AT_LAST] < at_last
    for at in range(count):
        if front[at, _NOW] > now or front[at, _AT_LAST] > at_last:
            for column in range(4):
                front[kept, column] = front[at, column]
            kept += 1
    if at_last == -np.inf or (kept == ROOM and not (inner or best)):
        return kept
    slot = kept if kept < ROOM else ROOM // 2
    front[slot, _SCORE], front[slot, _STRENGTH], front[slot, _NOW], front[slot, _AT_LAST] = (
        score,
        strength,
        now,
        at_last,
    )
    return min(kept + 1, ROOM)


@helper
def _fill(t: Totals, factor: int, column: int, inputs: Array, fronts: Array, counts: Array, backwards: int) -> None:
    """For one state of the head, makes `fronts[i]` that of the first i causes, or of the last i."""
    first, heads, table = t.scope_at[factor], t.heads[factor], t.table_at[factor] + column
    causes = t.scope_at[factor + 1] - first - (heads > 0)
    quiet, fired = t.tables[table], t.tables[table + max(heads, 1)]
    fronts[0, 0, _SCORE], fronts[0, 0, _STRENGTH], fronts[0, 0, _NOW], counts[0] = 0.0, 0.0, quiet, 1
    for done in range(causes):
        edge, count = first + (causes - 1 - done if backwards else done), 0
        for at in range(t.step_at[edge], t.step_at[edge + 1]):
            for pair in fronts[done, : counts[done]]:
                score, strength = pair[_SCORE] + inputs[at], pair[_STRENGTH] - t.idle[at]
                count = _offer(fronts[done + 1], count, score, strength, quiet, fired)
        counts[done + 1] = count


@helper
def _origin(t: Totals, edge: int, inputs: Array, front: Array, pair: Array) -> tuple[int, int]:
    """The state of a cause, and the row of the front before it, that add up to `pair`."""
    for at in range(t.step_at[edge], t.step_at[edge + 1]):
        for row in range(len(front)):
            if (
                front[row, _SCORE] + inputs[at] == pair[_SCORE]
                and front[row, _STRENGTH] - t.idle[at] == pair[_STRENGTH]
            ):
                return at - t.step_at[edge], row
    return 0, 0


@kernel
def choose_in_turn(t: Totals, factors: Array, inputs: Array, fronts: Array, counts: Array, chosen: Array) -> None:
    """Each factor writes its best states into `chosen`, if any are possible, keeping those that are not -1."""
    for factor in factors:
        observe(t, factor, inputs, chosen)
        first, heads, best = t.scope_at[factor], t.heads[factor], -np.inf
        causes = t.scope_at[factor + 1] - first - (heads > 0)
        for column in range(max(heads, 1)):
            _fill(t, factor, column, inputs, fronts, counts, 0)
            head, row = inputs[t.step_at[first + causes] + column] if heads else 0.0, -1
            for at in range(counts[causes]):
                if head + fronts[causes, at, _NOW] > best:
                    best, row = head + fronts[causes, at, _NOW], at
            if heads and row >= 0:
                chosen[t.scope[first + causes]] = column
            for cause in range(causes - 1 if row >= 0 else -1, -1, -1):
                state, row = _origin(t, first + cause, inputs, fronts[cause, : counts[cause]], fronts[cause + 1, row])
                chosen[t.scope[first + cause]] = state


@kernel
def messages(t: Totals, inputs: Array, outputs: Array, fronts: Array, counts: Array) -> None:
    """`fronts[0, i]` is of the first i causes, and `fronts[1, i]` of the last i."""
    for factor in range(len(t.width)):
        first, heads = t.scope_at[factor], t.heads[factor]
        causes, columns = t.scope_at[factor + 1] - first - (heads > 0), max(heads, 1)
        for at in range(t.step_at[first], t.step_at[first + causes]):
            outputs[at] = -np.inf
        for column in range(columns):
            quiet, fired = t.tables[t.table_at[factor] + column], t.tables[t.table_at[factor] + columns + column]
            for side in range(2):
                _fill(t, factor, column, inputs, fronts[side], counts[side], side)
            head = inputs[t.step_at[first + causes] + column] if heads else 0.0
            for cause in range(causes):
                for at in range(t.step_at[first + cause], t.step_at[first + cause + 1]):
                    for a in fronts[0, cause, : counts[0, cause]]:
                        for b in fronts[1, causes - 1 - cause, : counts[1, causes - 1 - cause]]:
                            value = _value(a[_STRENGTH] + b[_STRENGTH] - t.idle[at], quiet, fired)
                            outputs[at] = max(outputs[at], head + a[_SCORE] + b[_SCORE] + value)
            if heads:
                best = -np.inf
                for pair in fronts[0, causes, : counts[0, causes]]:
                    best = max(best, pair[_NOW])
                outputs[t.step_at[first + causes] + column] = best


def new_fronts(t: Totals) -> tuple[Array, Array]:
    """Room for the fronts of any one factor from both sides, and for their lengths."""
    most = np.diff(t.scope_at).max(initial=0) + 1
    return np.empty((2, most, ROOM, 4)), np.empty((2, most), np.int64)
