"""Runs one stage of training, and writes its entry in the history."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from pgmlang.base.errors import ClusterFailed, Diverged, Error
from pgmlang.base.limits import Budget
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Examples, blaming
from pgmlang.graph.problem import Grounded
from pgmlang.graph.trace import Trace
from pgmlang.inference.options import RELAXED
from pgmlang.kernels.runtime import jit
from pgmlang.learning.decoding import Decoder
from pgmlang.learning.objectives import checks, logistic, moments, relaxed, smoothing
from pgmlang.learning.objectives.likelihood import share_chains
from pgmlang.learning.objectives.loss import Loss, as_single
from pgmlang.learning.objectives.objective import Objective
from pgmlang.learning.objectives.pooled import Pooled, Pooling
from pgmlang.learning.optim import interrupts, lbfgs, minibatch, warm_restarts
from pgmlang.learning.optim.full_batch import FullBatch
from pgmlang.learning.optim.monitor import Checkpointer, Monitor, Params, Progress, Validator
from pgmlang.learning.optim.packing import Packing
from pgmlang.learning.optim.preconditioning import FEW_WEIGHTS, Preconditioned
from pgmlang.learning.optim.sensitivity import Conditioning, Sensitivity, Sketcher, conditioning_of
from pgmlang.learning.options import Likelihood, Moments, Optimised, Ssvm, Training, Unrolled

log = logging.getLogger("pgmlang")


def in_use(data: Grounded, options: Training) -> Grounded:
    """Return the data with the terms that the stage's `use` names. A `prob` or a `require` always holds."""
    potentials = tuple(factors for factors in data.potentials if options.uses(factors.name) or not factors.optional)
    special = tuple(group for group in data.special if options.uses(group.name) or not group.optional)
    energies = tuple(energy for energy in data.energies if options.uses(energy.name))
    return replace(data, potentials=potentials, energies=energies, special=special)


def reads(data: Grounded, options: Training) -> tuple[set[str], bool]:
    """Return the parameters that a stage's terms read, and whether they have dropout."""
    data = in_use(data, options)
    scores = [potential.score for potential in data.potentials if isinstance(potential.score, ex.Expr)]
    nodes = ex.walk(*scores, *data.whole_terms)
    return {node.name for node in nodes if isinstance(node, ex.Param)}, any(isinstance(node, ex.Mask) for node in nodes)


class LossSource(Protocol):
    """What the optimisers need of a `Task`. A cluster offers it too."""

    @property
    def budget(self) -> Budget: ...
    @property
    def trace(self) -> Trace | None: ...
    @property
    def checkpointer(self) -> Checkpointer: ...
    @property
    def count(self) -> int: ...
    @property
    def seed(self) -> int: ...
    def batches(
        self, hands: Sequence[Array], options: Optimised, params: Params, wanted: set[str]
    ) -> tuple[list[minibatch.Batch], float]: ...
    def batch(self, numbers: Array, options: Optimised) -> minibatch.Batch: ...
    def reads(self, options: Training) -> tuple[set[str], bool]: ...
    def loss(self, options: Training, params: Params, wanted: set[str]) -> tuple[Loss, float, dict[str, Array]]: ...
    def conditioning(self, options: Training) -> Conditioning: ...
    def sketcher(self, options: Training, wanted: set[str], moving: bool) -> Sketcher: ...


@dataclass(frozen=True, eq=False)
class Task:
    """A data set with its graph, and all else that one stage of training needs."""

    examples: Examples
    data: Grounded
    ground: Callable[[Examples], Grounded]  # some of them
    budget: Budget
    seed: int
    decoder: Decoder | None = None  # the inference inside `ssvm` and `unrolled`
    trace: Trace | None = None
    checkpointer: Checkpointer = field(default_factory=Checkpointer)
    standardized: bool = False  # whether the inputs are already centred and scaled
    backend: str = "cpu"  # or `cuda` or `auto`, as in `kernels.devices`
    optimiser: Callable[[Monitor], None] | None = None  # in place of L-BFGS, for a stage that has a quicker one

    def reads(self, options: Training) -> tuple[set[str], bool]:
        checks.check_labels(in_use(self.data, options), self.examples, options)
        return reads(self.data, options)

    def conditioning(self, options: Training) -> Conditioning:
        needs = conditioning_of(in_use(self.data, options))
        return Conditioning(spreads=needs.spreads) if self.standardized else needs

    def sketcher(self, options: Training, wanted: set[str], moving: bool) -> Sensitivity:
        return Sensitivity(in_use(self.data, options), wanted, moving, self.budget, self.seed)

    def part(self, numbers: Array) -> Task:
        examples = self.examples[numbers]
        seed = self.seed + int(numbers[0])  # so that no two batches share their chains
        return replace(self, examples=examples, data=self.ground(examples), seed=seed)

    @property
    def count(self) -> int:
        return len(self.examples)

    def batches(
        self, hands: Sequence[Array], options: Optimised, params: Params, wanted: set[str]
    ) -> tuple[list[minibatch.Batch], float]:
        """Return a batch of the examples in each hand, and the sum of their losses. An error names the example."""
        single, batches, total = as_single(params) if minibatch.may_be_single(options, params) else None, [], 0.0
        for numbers in hands:
            objective, value, _ = self.part(numbers).loss(options, params, wanted, single)
            objective.release()
            batches.append(minibatch.Batch(objective, numbers))
            total += value
        if self.examples.columns.keys() <= self.data.variables.declared.keys():
            share_chains(batch.objective for batch in batches)
        return batches, total

    def batch(self, numbers: Array, options: Optimised) -> minibatch.Batch:
        """Return a batch of examples that `batches` has already checked."""
        part = self.part(numbers)
        return minibatch.Batch(part._objective(in_use(part.data, options), options), numbers)

    def _objective(self, data: Grounded, options: Training) -> Loss:
        if isinstance(options, Pooling):
            return Pooled(data, self.budget)
        if isinstance(options, Ssvm | Unrolled) and self.decoder and self.decoder.method in RELAXED:
            return relaxed.RelaxedLoss(data, options, self.decoder, self.budget)
        for energy in data.energies:
            cause = f"'{options.method}' needs every term as a table, and '{energy.name}' joins too many pairs for that"
            raise Error(cause, energy.site.span, "use unrolled, or ssvm with inference=meanfield")
        if len(data.variables.real):
            raise Error(
                f"'{options.method}' needs discrete variables", hint="use ssvm or unrolled, with inference=gradient"
            )

        def on_a_graph(data: Grounded) -> Loss:
            return Objective(data, options, self.decoder, self.budget, self.seed, self.backend)

        return logistic.by_slopes(data, options, self.budget, on_a_graph) or on_a_graph(data)

    def loss(
        self, options: Training, params: Params, wanted: set[str], single: Params | None = None
    ) -> tuple[Loss, float, dict[str, Array]]:
        """Return the loss function, and its value and gradients with zero multipliers. An error names the example.

        `single` has the same weights in float32, for a loss that is quicker so and stays finite.
        """

        def attempt(examples: Examples) -> tuple[Loss, float, dict[str, Array]]:
            data = in_use(self.data if examples is self.examples else self.ground(examples), options)
            objective = self._objective(data, options)
            multipliers = np.zeros(objective.normaliser.multipliers)
            if single and objective.single:
                loss, gradients, _ = objective(single, wanted, multipliers)
                if math.isfinite(loss) and all(np.isfinite(gradient.sum()) for gradient in gradients.values()):
                    return objective, loss, gradients
            inputs = params.keys() & examples.columns.keys() if examples is not self.examples else ()
            arrays = {**params, **{name: examples.columns[name].values for name in inputs}}
            loss, gradients, _ = objective(arrays, wanted, multipliers)
            if not math.isfinite(loss):
                raise checks.infinite_loss(data, arrays, self.budget, examples)
            checks.check_gradients(gradients)
            return objective, loss, gradients

        return blaming(self.examples, attempt)


def loss(task: Task, options: Optimised, params: Params, wanted: set[str]) -> tuple[float, dict[str, Array]]:
    """Return the loss and its gradients, without the regulariser, and with any multipliers at their optimum."""
    checks.check_labels(task.data, task.examples, options)
    objective, value, gradients = task.loss(options, params, wanted)
    converged = objective.converged
    if objective.normaliser.multipliers:
        training = FullBatch(objective, Packing(params, set()), replace(options, tol=options.strict_tol))
        converged = training.run(Monitor(params, None, 1, None))
        value, gradients, _ = objective(params, wanted, training.optimiser.point)
    if objective.inference != "exact":
        outcome = "converged" if converged else "did not converge"
        log.log(
            logging.INFO if converged else logging.WARNING, "the loss is approximate, and its inference %s", outcome
        )
    return value, gradients


def penalty(options: Optimised, weights: Iterable[Array]) -> float:
    """Return the value of the regulariser."""
    if not (options.l2 or options.l1):
        return 0.0
    return sum(
        options.l2 / 2 * float(np.vdot(values, values)) + options.l1 * float(np.abs(values).sum()) for values in weights
    )


def run(
    task: LossSource,
    options: Training,
    params: Params,
    validator: Validator | None,
    progress: Progress | None,
    entry: dict[str, Any],
) -> dict[str, Array]:
    """Returns the best weights, and fills in `entry`. Ctrl-C or divergence ends the stage with the best so far."""
    start, (read, noisy) = jit.clock(), task.reads(options)
    wanted = read & set(params if options.learn is None else options.learn)
    if not wanted:
        log.warning("'%s' has nothing to learn: on this data, no factor reads a weight that it moves", options.method)
    entry |= {"method": options.method, "converged": False, "inference": "exact", "objective": None}
    entry |= {"inference_options": options.inference_options} if options.inference_options else {}
    if isinstance(regions := getattr(options, "regions", None), int):  # so that `gbp` predicts with the same ones
        entry["inference_options"] = {"regions": regions}
    patience = getattr(options, "patience", 1)
    monitor = Monitor(params, validator, patience, progress, entry, task.trace, task.checkpointer)
    try:
        if isinstance(task, Task) and task.optimiser:
            task.optimiser(monitor)
        elif isinstance(options, Optimised):
            _optimise(task, options, Packing(params, wanted), noisy, monitor)
        else:
            assert isinstance(options, Moments) and isinstance(task, Task)
            data = in_use(task.data, options)
            monitor.current = moments.solve(data, params, wanted, options, task.budget) if wanted else params
            objective, entry["objective"], _ = task.loss(Likelihood(use=options.use), monitor.current, set())
            entry |= {"inference": objective.inference, "converged": True}
        monitor.should_stop()
        interrupts.hold()
    except KeyboardInterrupt:
        entry["interrupted"] = True
        log.warning("interrupted after %d iterations; the best weights so far are kept", monitor.steps)
    except ClusterFailed as failure:
        interrupts.hold()
        entry |= {"interrupted": True, "cluster_failed": {"cause": failure.cause, "hint": failure.hint}}
    except Diverged as failure:
        interrupts.hold()
        entry["diverged"] = {"cause": failure.cause, "hint": failure.hint}
    entry |= {"iterations": monitor.steps, "curve": monitor.curve}
    if monitor.kept_step:
        entry["objective"] = monitor.curve[monitor.kept_step - 1]
    if monitor.checks:
        entry["dev"] = {"measure": monitor.measure, "kept": monitor.kept_step, "curve": list(map(list, monitor.checks))}
    if monitor.threshold is not None:
        entry["threshold"] = monitor.threshold
    entry["seconds"] = jit.clock() - start
    return monitor.best()


def minimum(task: LossSource, options: Optimised, params: Params, wanted: set[str]) -> dict[str, Array]:
    """Return the weights that minimise a loss, for a job that has no history, dev data or checkpoint."""
    monitor = Monitor(params, None, 1, None)
    _optimise(task, options, Packing(params, wanted), False, monitor)
    return monitor.best()


def optimiser_of(options: Optimised, noisy: bool = False) -> str:
    by_chains = isinstance(options, Likelihood) and options.inference == "gibbs"
    if by_chains and options.optimizer == "lbfgs":
        raise Error("L-BFGS needs exact gradients, and those of inference=gibbs are noisy", hint="use optimizer=adam")
    stochastic = noisy or by_chains or any(given is not None for given in (options.rate, options.batch, options.epochs))
    return options.optimizer or ("adam" if stochastic or isinstance(options, Ssvm | Unrolled) else "lbfgs")


def _optimise(task: LossSource, options: Optimised, packing: Packing, noisy: bool, monitor: Monitor) -> None:
    monitor.entry["optimizer"] = optimiser_of(options, noisy)
    in_batches, conditioning = monitor.entry["optimizer"] != "lbfgs", task.conditioning(options)
    moving = conditioning.spreads or (conditioning.curved and packing.length <= FEW_WEIGHTS)
    moving = moving and not in_batches  # Adam's coordinates stay as they start
    needed = (moving or conditioning.scaled or conditioning.entangled) and packing.length > 0
    sketcher = task.sketcher(options, packing.wanted, moving) if needed else None
    whitened = needed and (conditioning.entangled or packing.length <= FEW_WEIGHTS)

    def coordinates(params: Params, whitened: bool) -> Packing:
        if sketcher is None:
            return packing
        return Preconditioned(params, packing.wanted, sketcher, whitened, options.l1, options.l2)

    if in_batches:
        packing = coordinates(monitor.current, whitened and not options.l1)
        _in_batches(task, options, packing, noisy, monitor)
        return
    if noisy:
        log.warning("dropout is off under L-BFGS, which needs the same function at every step; use optimizer=adam")
    objective, value, _ = task.loss(options, monitor.current, set())
    if (count := smoothing.count_of(options)) and smoothing.smoothed(packing.wanted):
        objective = smoothing.Smoothed(objective, count, packing.wanted)
        value = objective(monitor.current, set(), np.empty(0))[0]
    _begin(objective, value, options, packing, monitor)
    length = packing.length + objective.normaliser.multipliers
    task.budget.require(lbfgs.bytes_needed(length), f"L-BFGS on {length:,} numbers", remedy="use optimizer=adam")
    try:
        converged = warm_restarts.run(objective, options, monitor, coordinates, whitened, needed and moving)
        monitor.entry["converged"] = converged and objective.converged
    finally:
        monitor.entry |= objective.report()
    if not (monitor.steps or monitor.entry["converged"]):  # if a gradient is to blame, this says so
        task.loss(options, monitor.current, packing.wanted)


def _in_batches(task: LossSource, options: Optimised, packing: Packing, noisy: bool, monitor: Monitor) -> None:
    random = np.random.default_rng([task.seed, task.count])
    batches, value = task.batches(minibatch.deal(task.count, options, random), options, monitor.current, packing.wanted)
    approximate = (batch.objective for batch in batches if batch.objective.inference != "exact")
    first = _begin(next(approximate, batches[-1].objective), value, options, packing, monitor)
    batch_of = partial(task.batch, options=options)
    monitor.entry["converged"] = minibatch.train(batches, packing, options, random, monitor, batch_of)
    noisy = noisy or monitor.entry["inference"] == "gibbs"
    if not noisy and monitor.curve and monitor.curve[-1] > first + abs(first) + 1:  # noise alone raises it
        log.warning("the objective rose from %.4g to %.4g; try a lower rate", first, monitor.curve[-1])


def _begin(objective: Loss, value: float, options: Optimised, packing: Packing, monitor: Monitor) -> float:
    """Record and return the objective at the first weights."""
    value += penalty(options, (monitor.current[name] for name in sorted(packing.wanted)))
    monitor.entry |= {"objective": value, "inference": objective.inference}
    if monitor.trace:
        monitor.trace.add(0, objective=value)
    if any(values.any() for values in monitor.current.values()):  # they may be better than any that follow
        monitor.should_stop()
    return value
