"""Runs one stage of training, and writes its entry in the history."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.backends.cpu import jit
from pgmlang.ir import expr as ex
from pgmlang.ir.arrays import Array
from pgmlang.ir.examples import Examples, blaming
from pgmlang.ir.problem import Grounded
from pgmlang.learning import faults, lbfgs, minibatch, moments
from pgmlang.learning.full_batch import FullBatch
from pgmlang.learning.monitor import Judge, Monitor, Params, Progress
from pgmlang.learning.objective import Objective, terms_in_use
from pgmlang.learning.options import Likelihood, Moments, Optimised, Training
from pgmlang.learning.packing import Packing
from pgmlang.limits import Budget

log = logging.getLogger("pgmlang")


@dataclass(frozen=True, eq=False)
class Task:
    """What all the stages share."""

    examples: Examples
    data: Grounded
    ground: Callable[[Examples], Grounded]  # some of them
    budget: Budget
    seed: int

    def loss(self, options: Training, params: Params, wanted: set[str]) -> tuple[Objective, float, dict[str, Array]]:
        """With the multipliers at zero. If it is not finite, the error says which example is to blame."""

        def attempt(examples: Examples) -> tuple[Objective, float, dict[str, Array]]:
            data = self.data if examples is self.examples else self.ground(examples)
            objective = Objective(data, options, self.budget, self.seed)
            loss, gradients, _ = objective(params, wanted, np.zeros(objective.normaliser.multipliers))
            if not math.isfinite(loss):
                raise faults.infinite_loss(data, params, self.budget, examples)
            faults.check_gradients(gradients)
            return objective, loss, gradients

        faults.check_labels(self.data, self.examples, options)
        return blaming(self.examples, attempt)


def loss(task: Task, options: Optimised, params: Params, wanted: set[str]) -> tuple[float, dict[str, Array]]:
    """Without the regulariser, and with any multipliers at their optimum."""
    objective, value, gradients = task.loss(options, params, wanted)
    converged = objective.converged
    if objective.normaliser.multipliers:
        training = FullBatch(objective, Packing(params, set()), options)
        converged = training.run(Monitor(params, None, 1, None))
        value, gradients, _ = objective(params, wanted, training.optimiser.point)
    if objective.inference != "exact":
        outcome = "converged" if converged else "did not converge"
        log.log(
            logging.INFO if converged else logging.WARNING, "the loss is approximate, and its inference %s", outcome
        )
    return value, gradients


def penalty(options: Optimised, weights: Iterable[Array]) -> float:
    """The value of the regulariser."""
    if not (options.l2 or options.l1):
        return 0.0
    return sum(options.l2 / 2 * float(np.vdot(own, own)) + options.l1 * float(np.abs(own).sum()) for own in weights)


def run(
    task: Task, options: Training, params: Params, judge: Judge | None, progress: Progress | None
) -> tuple[dict[str, Array], dict[str, Any]]:
    """The best weights, and what happened. Ctrl-C ends the stage with the best weights so far."""
    start = time.perf_counter() - jit.loading_seconds()
    nodes = ex.walk(*(own.score for own in terms_in_use(task.data, options) if isinstance(own.score, ex.Expr)))
    wanted = {node.name for node in nodes if isinstance(node, ex.Param)} & set(
        params if options.learn is None else options.learn
    )
    if not wanted:
        log.warning("'%s' has nothing to learn: on this data, no factor reads a weight that it moves", options.method)
    monitor = Monitor(params, judge, getattr(options, "patience", 1), progress)
    entry: dict[str, Any] = {"method": options.method, "converged": False}
    try:
        if isinstance(options, Moments):
            _match_moments(task, options, wanted, monitor, entry)
        else:
            assert isinstance(options, Optimised)
            _optimise(
                task, options, Packing(params, wanted), any(isinstance(node, ex.Mask) for node in nodes), monitor, entry
            )
        monitor.should_stop()
    except KeyboardInterrupt:
        entry["interrupted"] = True
        log.warning("interrupted after %d iterations; the best weights so far are kept", monitor.steps)
    entry |= {"iterations": monitor.steps, "inference": monitor.inference, "curve": monitor.curve}
    entry["objective"] = monitor.curve[monitor.kept_step - 1] if monitor.kept_step else entry.get("objective")
    if monitor.checks:
        entry["dev"] = {"measure": monitor.measure, "kept": monitor.kept_step, "curve": list(map(list, monitor.checks))}
    return monitor.best(), {**entry, "seconds": time.perf_counter() - jit.loading_seconds() - start}


def _match_moments(task: Task, options: Moments, wanted: set[str], monitor: Monitor, entry: dict[str, Any]) -> None:
    faults.check_labels(task.data, task.examples, options)
    if wanted:
        monitor.current = moments.solve(task.data, monitor.current, wanted, options, task.budget)
    objective, entry["objective"], _ = task.loss(Likelihood(use=options.use), monitor.current, set())
    monitor.inference, entry["converged"] = objective.inference, True


def _optimise(
    task: Task, options: Optimised, packing: Packing, noisy: bool, monitor: Monitor, entry: dict[str, Any]
) -> None:
    stochastic = noisy or any(given is not None for given in (options.rate, options.batch, options.epochs))
    entry["optimizer"] = options.optimizer or ("adam" if stochastic else "lbfgs")
    objective, value = task.loss(options, monitor.current, set() if entry["optimizer"] == "lbfgs" else packing.wanted)[
        :2
    ]
    entry["objective"] = first = value + penalty(options, (monitor.current[name] for name in sorted(packing.wanted)))
    monitor.inference = objective.inference
    if any(own.any() for own in monitor.current.values()):  # they may be better than any that follow
        monitor.should_stop()
    if entry["optimizer"] != "lbfgs":
        del objective

        def batch_of(numbers: Array) -> Objective:
            return Objective(task.ground(task.examples[numbers]), options, task.budget, task.seed)

        entry["converged"] = minibatch.train(batch_of, len(task.examples), packing, options, task.seed, monitor)
        if not noisy and monitor.curve and monitor.curve[-1] > first + abs(first) + 1:  # dropout alone raises it
            log.warning("the objective rose from %.4g to %.4g; try a lower rate", first, monitor.curve[-1])
        return
    if noisy:
        log.warning("dropout is off under L-BFGS, which needs the same function at every step; use optimizer=adam")
    length = packing.length + objective.normaliser.multipliers
    task.budget.require(lbfgs.bytes_needed(length), f"L-BFGS on {length:,} numbers", remedy="use optimizer=adam")
    training = FullBatch(objective, packing, options)
    try:
        entry["converged"] = training.run(monitor) and objective.converged
    finally:
        entry |= {"evaluations": training.optimiser.evaluations, **objective.report()}
    if not (monitor.steps or entry["converged"]):  # if a gradient is to blame, this says so
        task.loss(options, monitor.current, packing.wanted)
