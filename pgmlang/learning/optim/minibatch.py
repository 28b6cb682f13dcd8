"""Trains by Adam or SGD, on batches of examples that are reshuffled between epochs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pgmlang.base import limits
from pgmlang.base.errors import Diverged
from pgmlang.graph.arrays import Array
from pgmlang.kernels import beside
from pgmlang.kernels.linalg import optimiser_steps
from pgmlang.learning.objectives.loss import Loss, as_single, in_single
from pgmlang.learning.optim.monitor import Monitor, Params
from pgmlang.learning.optim.packing import Packing
from pgmlang.learning.optim.saved_state import State, fill, fits, packed
from pgmlang.learning.options import Optimised

BATCH = 32
_EPOCHS = 30  # the default, where they make `_ENOUGH_STEPS`
_ENOUGH_STEPS, _MOST_STRETCH = 1200, 10  # on less data the default is a multiple of `_EPOCHS`, up to this one
# Grounding a batch costs more than a step on it, so only a share of the batches is dealt anew before each epoch.
_REDEALT_SHARE, _FEWEST_REDEALT = 1 / 8, 4
_WINDOW = 5  # epochs in which the objective must stand still, since two may be alike by chance
_MULTIPLIER_STEPS = 2  # at each visit to a batch


class Batch:
    """The loss of one minibatch. CAMEL's multipliers stay with it from one visit to the next."""

    def __init__(self, objective: Loss, numbers: Array) -> None:
        """`numbers` are those of its examples."""
        self.objective, self.numbers, self.size = objective, numbers, len(numbers)
        self._multipliers = np.zeros(objective.normaliser.multipliers)

    @property
    def remembers(self) -> bool:
        """Whether it has multipliers, messages or chains, which it would lose with its examples."""
        return self.objective.normaliser.inference != "exact" or any(len(array) for array in self.state())

    def state(self) -> list[Array]:
        return [self._multipliers, *self.objective.normaliser.state()]

    def _suited(self, params: Params) -> Params:
        """Return the weights in float64 if the loss needs that, as a new mix of examples of unequal sizes may."""
        return params if self.objective.single else {name: w.astype(float, copy=False) for name, w in params.items()}

    def loss(self, params: Params) -> float:
        loss = self.objective(self._suited(params), set(), self._multipliers)[0]
        self.objective.release()
        return loss

    def gradients(self, params: Params, wanted: set[str]) -> dict[str, Array]:
        """Return the gradients without dropout, and without moving the multipliers."""
        gradients = self.objective(params, wanted, self._multipliers)[1]
        self.objective.release()
        return gradients

    def __call__(self, params: Params, wanted: set[str], seed: int) -> tuple[float, dict[str, Array]]:
        params = self._suited(params)
        normaliser, self._multipliers = self.objective.normaliser, beside(self._multipliers, *params.values())
        for _ in range(_MULTIPLIER_STEPS if normaliser.multipliers else 0):
            if math.isfinite(self.objective(params, set(), self._multipliers, seed)[0]):
                normaliser.agree(self._multipliers)
        loss, gradients, _ = self.objective(params, wanted, self._multipliers, seed)
        if math.isfinite(loss):
            self.objective.accept()
            normaliser.next_round()
        self.objective.release()
        return loss, gradients


class EpochState:
    """What a minibatch optimiser carries from one epoch to the next."""

    def __init__(self, monitor: Monitor, random: np.random.Generator, arrays: State, batches: Sequence[Batch]) -> None:
        """The `arrays` are restored in place."""
        self._monitor, self._random, self._arrays, self._batches = monitor, random, arrays, batches

    def _of_batches(self) -> list[Array]:
        return [array for batch in self._batches for array in batch.state()]

    def _state(self, rate: float) -> State:
        state = self._random.bit_generator.state  # PCG64's
        numbers = [*divmod(state["state"]["state"], 2**64), state["has_uint32"], state["uinteger"]]
        random = np.array(numbers, np.uint64)
        return {
            **self._arrays,
            "batches": packed(self._of_batches()),
            "rate": np.array(rate, float),
            "random": random,
        }

    def resume(self, rate: float) -> float:
        """Restore any saved state, and return the rate, whose default depends on the stage's first weights."""
        saved = self._monitor.checkpointer.resume(self._monitor)
        if not (saved and fits(saved, self._state(rate))):
            return rate
        for name, array in self._arrays.items():
            array[...] = saved[name]
        fill(self._of_batches(), saved["batches"])
        state, (high, low, has_spare, spare) = dict(self._random.bit_generator.state), saved["random"].tolist()
        state |= {"state": {**state["state"], "state": high << 64 | low}}
        self._random.bit_generator.state = state | {"has_uint32": int(has_spare > 0), "uinteger": spare % 2**32}
        return float(saved["rate"])

    def offer(self, rate: float) -> None:
        self._monitor.checkpointer.offer(self._monitor, lambda: self._state(rate))


def deal(count: int, options: Optimised, random: np.random.Generator) -> list[Array]:
    """Return the numbers of the examples in each batch."""
    return list(map(np.sort, np.array_split(random.permutation(count), -(-count // (options.batch or BATCH)))))


def redeal(hands: Sequence[Array], random: np.random.Generator) -> list[Array]:
    """Return the examples of each batch after some batches have pooled theirs. The others' arrays are kept."""
    count = min(len(hands), max(_FEWEST_REDEALT, math.ceil(_REDEALT_SHARE * len(hands))))
    chosen, hands = random.choice(len(hands), count, replace=False), list(hands)
    pool = random.permutation(np.concatenate([hands[at] for at in chosen]))
    for at, hand in zip(chosen, np.split(pool, np.cumsum([len(hands[at]) for at in chosen])), strict=False):
        hands[at] = np.sort(hand)
    return hands


def _length(options: Optimised, batches: int) -> tuple[int, int]:
    """Return the most epochs, and the epochs between checks of the dev data. Both stretch on small data by default."""
    given = options.iterations if options.epochs is None else options.epochs
    stretch = min(math.ceil(_ENOUGH_STEPS / (_EPOCHS * batches)), _MOST_STRETCH)
    return (_EPOCHS * stretch, stretch) if given is None else (given, 1)


def may_be_single(options: Optimised, params: Params) -> bool:
    return options.optimizer != "sgd" and in_single(options.precision, params)


def _disagreement(batches: Sequence[Batch]) -> dict[str, Any]:
    reports: list[Any] = [batch.objective.report() for batch in batches]
    gaps = [report["disagreement"] for report in reports if "disagreement" in report]
    return {"disagreement": max(gaps, default=None)}


def _can_descend(batches: Sequence[Batch], packing: Packing, point: Array, options: Optimised) -> bool:
    """Return whether a step down the whole gradient gains noticeably. Too low a rate also stalls."""
    point, gradient = point.astype(float), np.zeros(len(point), like=point)
    part = np.zeros_like(gradient)
    for batch in batches:
        packing.pack(batch.gradients(packing.params(point), packing.wanted), point, options.l2 / len(batches), part)
        gradient += part

    def objective(at: Array) -> float:
        weights, params = packing.weights(at), packing.params(at)
        penalty = options.l2 and options.l2 / 2 * float((weights * weights).sum())
        return sum(batch.loss(params) for batch in batches) + penalty + options.l1 * float(np.abs(weights).sum())

    value, longest = objective(point), float(np.abs(gradient).max(initial=0.0))
    enough = value - math.sqrt(options.strict_tol) * max(abs(value), 1.0)  # batches only come near the minimum
    return longest > 0 and any(objective(point - length / longest * gradient) < enough for length in (1, 0.03, 1e-3))


def train(
    batches: list[Batch],
    packing: Packing,
    options: Optimised,
    random: np.random.Generator,
    monitor: Monitor,
    batch_of: Callable[[Array], Batch] | None = None,
) -> bool:
    """Train, and return whether it converged. The monitor sees only weights with a finite loss, or their average.

    `batch_of` makes the batch of the examples with these numbers. Without it, the batches keep their examples.
    """
    point, count = packing.first_point(), sum(batch.size for batch in batches)
    epochs, between_checks = _length(options, len(batches))
    adam = options.optimizer != "sgd"
    mostly_zero = 2 * np.count_nonzero(packing.weights(point)) < packing.length  # they have far to go
    rate = options.rate or (0.01 if mostly_zero else 0.001) * (1 if adam else 10)
    params, coordinates, l1 = packing.params(point), packing.state(), packing.l1(options.l1)
    if not coordinates and may_be_single(options, params) and all(batch.objective.single for batch in batches):
        point = point.astype(np.float32)
        params = as_single(packing.params(point))
    kept, scratch = point.copy(), np.zeros((2 if adam else 1, len(point)), point.dtype, like=point)
    arrays = {"point": point, "moments": scratch} | (coordinates | {"average": kept} if coordinates else {})
    carried = EpochState(monitor, random, arrays, batches)
    rate = carried.resume(rate)
    params = packing.params(point) if coordinates else params
    step = monitor.steps * len(batches)
    mixes = 1 < len(batches) < count and not any(batch.remembers for batch in batches)
    hands, (dealer,) = [batch.numbers for batch in batches], random.spawn(1)
    for _ in range(1, monitor.steps if mixes else 0):  # a resumed run repeats the deals, so checkpoints need none
        hands = redeal(hands, dealer)

    def require(finite: bool) -> None:
        if not finite:
            cause = f"training diverged in epoch {monitor.steps + 1}, at step {step}: the loss is not finite"
            raise Diverged(cause, hint=f"use a rate below {rate:g}")

    for epoch in range(monitor.steps, epochs):
        if epoch and mixes and batch_of:
            hands = redeal(hands, dealer)
            batches[:] = [batch for batch, hand in zip(batches, hands, strict=True) if batch.numbers is hand]
            for at, hand in enumerate(hands):  # the old batches are freed first, so that memory does not peak
                if at == len(batches) or batches[at].numbers is not hand:
                    batches.insert(at, batch_of(hand))
        total = 0.0
        for at in random.permutation(len(batches)).tolist():
            loss, gradients = batches[at](params, packing.wanted, int(random.integers(2**62)))
            share, step = batches[at].size / count, step + 1  # of the regulariser
            require(math.isfinite(loss))
            if adam:
                loss += packing.adam(gradients, point, scratch, step, rate, options.l1 * share, options.l2 * share)
            else:
                loss += packing.pack(gradients, point, options.l2 * share, scratch[0])
                length = rate / math.sqrt(1 + epoch) / batches[at].size
                optimiser_steps.add_scaled(point, point, scratch[0], -length)
                if options.l1:
                    point -= np.clip(point, -length * l1 * share, length * l1 * share)
            if coordinates:  # otherwise the weights are views of the point
                params = packing.params(point)
            require(math.isfinite(total := total + loss))
        require(float(point.min(initial=0)) >= -limits.SCORE and float(point.max(initial=0)) <= limits.SCORE)
        require(math.isfinite(batches[0].loss(params)))  # no loss has yet seen the last step
        kept = point + min(options.average, epoch / (epoch + 4)) * (kept - point)  # early epochs are soon forgotten
        if coordinates:
            arrays["average"] = kept
        objective = total + (options.l1 and options.l1 * float(np.abs(packing.weights(point)).sum()))
        monitor.step(packing.params(kept.astype(float, copy=False)), objective, epochs, lambda: _disagreement(batches))
        if monitor.steps % between_checks == 0 and monitor.should_stop():
            return False
        # Momentum makes the objective stand still for some epochs, whenever the weights turn round.
        if epoch >= _WINDOW and np.ptp(monitor.curve[-_WINDOW - 1 :]) <= options.strict_tol * abs(total):
            return not _can_descend(batches, packing, point, options)
        carried.offer(rate)
    return False
