"""Joins the compiler to learning: grounds data sets, and runs training, prediction and the loss on them."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgmlang.base.convergence import warn_unconverged
from pgmlang.base.errors import Error, plural, require_names
from pgmlang.base.limits import Budget
from pgmlang.base.progress import Bar
from pgmlang.base.types import Named
from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Examples, blaming
from pgmlang.graph.problem import Grounded
from pgmlang.graph.trace import Trace
from pgmlang.io.datasets import aligned
from pgmlang.io.datasets.digest import digest
from pgmlang.language import label_sets, variance_floors
from pgmlang.language import typed_tree as ty
from pgmlang.language.compiled import Compiled, Weights
from pgmlang.language.program import Conditional, Factor, Program, Requirement, reads
from pgmlang.language.standardizing import Standardizer
from pgmlang.learning import ignored_options, label_splits, labelling, placement, stages, starting
from pgmlang.learning.em import training as em
from pgmlang.learning.em.network import Network, roles_for
from pgmlang.learning.objectives import checks, smoothing
from pgmlang.learning.objectives.loss import Loss
from pgmlang.learning.optim import interrupts
from pgmlang.learning.optim.monitor import Checkpointer, Params, Progress
from pgmlang.learning.options import Likelihood, Optimised, Training, option_names, parse

log = logging.getLogger("pgmlang")


class Plan(list[Training]):
    """The stages of a training, and which of their options must have an effect."""

    asked: frozenset[str] = frozenset()  # by the caller: each must count in some stage
    written: Sequence[frozenset[str]] = ()  # in each stage's line, unless the caller changed how the stages run

    def refuse_idle(self, settings: Sequence[ignored_options.Setting]) -> None:
        """Raises an error for an option that would be ignored if the stages ran in these settings."""
        claims = [(name, range(len(self))) for name in sorted(self.asked)]
        claims += [(name, range(at, at + 1)) for at, names in enumerate(self.written) for name in sorted(names)]
        for name, numbers in claims:
            takers = [at for at in numbers if name in option_names(self[at].method)]
            reasons = [ignored_options.why_idle(self[at], name, settings[at]) for at in takers]
            if reasons and all(reasons) and (reason := reasons[0]):
                cause = f"'{self[takers[0]].method}' would ignore the option '{name}': {reason[0]}"
                raise Error(cause, hint=f"leave it out, or {reason[1]}")


def usual_method(program: Program) -> str:
    if program.is_dense and (line := program.default("infer")) and line.method == "meanfield":
        return "unrolled"
    if not program.energies:
        return "likelihood"
    return "unrolled" if program.stages and program.stages[-1].method == "unrolled" else "ssvm"


def parse_stage(program: Program, method: str, options: Named) -> Training:
    stage = parse(method, {name: value for name, value in options.items() if name != "memory"})
    factors = [term.name for term in program.terms if not isinstance(term, Conditional | Requirement)]
    require_names(stage.use or (), dict.fromkeys(factors), "factor")
    require_names(stage.learn or (), program.params, "parameter")
    if isinstance(stage, Likelihood) and stage.smoothing:
        _check_smoothing(program, stage)
    inner = labelling.inner_decoder(program, stage)[0]
    if inner is None:
        for energy in (term for term in program.energies if stage.uses(term.name)):
            hint = "use the method ssvm or unrolled, or leave it out of this stage: use=[...]"
            raise Error(f"'{method}' needs every term as a table, and '{energy.name}' is an energy", hint=hint)
    return stage


def _check_smoothing(program: Program, stage: Likelihood) -> None:
    cause = "'likelihood' would ignore the option 'smoothing'"
    if not smoothing.smoothed(program.params if stage.learn is None else stage.learn):
        raise Error(f"{cause}: it learns no 'prob' that has no '='", hint="leave it out, or use l2")
    if (optimiser := stages.optimiser_of(stage)) != "lbfgs":
        raise Error(f"{cause}: the optimiser is {optimiser}", hint="leave it out, or use l2")


def _in_use(term: Factor | Conditional, stage: Training) -> bool:
    return isinstance(term, Conditional | Requirement) or stage.uses(term.name)


def _params_of(term: Factor | Conditional) -> set[str]:
    return {node.name for node in reads(term) if isinstance(node, ty.Param)}


def _require_weights(program: Program, stage: Training) -> None:
    read = {name for term in program.terms if _in_use(term, stage) for name in _params_of(term)}
    if not read.intersection(program.params if stage.learn is None else stage.learn):
        chosen = stage.use is not None or stage.learn is not None
        cause = f"no factor of the stage '{stage.method}' reads a parameter that it may move"
        raise Error(cause, hint="see its 'use' and 'learn'" if chosen else "use the parameters in a factor")


def _setting(program: Program, stage: Training) -> ignored_options.Setting:
    """Return how the stage runs, as far as the model's text settles it."""
    if not isinstance(stage, Optimised):
        return ignored_options.Setting(None)
    nodes = (node for term in program.terms if _in_use(term, stage) for node in reads(term))
    noisy, inner = any(isinstance(node, ty.Dropout) for node in nodes), labelling.inner_decoder(program, stage)[0]
    by_em = getattr(stage, "restarts", None) is not None and bool(roles_for(program, stage, "cpu"))
    return ignored_options.Setting(stages.optimiser_of(stage, noisy), inner.method if inner else None, em=by_em)


def refuse_idle_options(
    program: Program, planned: Plan, dev_given: bool, loss_of: Callable[[Training], Loss], em: bool = False
) -> None:
    """Refuses the options that this data leaves without effect. A stage's loss is built only if that decides."""
    dev, settings = "given" if dev_given else "holdout" if any(stage.holdout for stage in planned) else "none", []
    named = planned.asked.union(*planned.written)
    for stage in planned:
        setting = _setting(program, stage)
        setting = setting._replace(dev=dev, em=em and setting.em)
        of_bp = named & ignored_options.OF_BP - ({"restarts"} if setting.em else set())
        chooses = isinstance(stage, Likelihood) and stage.inference == "auto" and of_bp
        if chooses or getattr(stage, "precision", None) == "single":
            objective = loss_of(stage)
            setting = setting._replace(inference=setting.inference or objective.inference, single=objective.single)
        settings.append(setting)
    planned.refuse_idle(settings)


def _before_the_energies(program: Program, options: Named) -> list[tuple[str, Named]]:
    """Return a stage that fits a multi-label model's factors alone, if they have weights. Energies start best so."""
    if not (program.energies and label_sets.suits(program)) or options.keys() & {"use", "learn", "inference"}:
        return []
    factors = [term for term in program.terms if term not in program.energies]
    return [("likelihood", {"use": [term.name for term in factors], "l2": 1.0})] * any(map(_params_of, factors))


def plan(compiled: Compiled, method: str | None, options: Named) -> tuple[Plan, Budget]:
    """Return the stages to run, and the memory budget.

    They are the file's stages with the caller's options. With a `method` there is one stage, which inherits the
    options that suit it if the file has only one.
    """
    program = compiled.program
    if not program.params:
        hint = "declare some, as in param w[Tag, Tag]; or leave out the '= …' of a 'prob'"
        raise Error("the model has no parameters to learn", compiled.source.name, hint)
    written: list[tuple[str, Named]] = [(stage.method, stage.options) for stage in program.stages]
    written = written or [(usual_method(program), {})]
    if method is None and not program.stages and not compiled.weights:
        written = [*_before_the_energies(program, options), *written]
    if method is not None:
        takes = option_names(method)
        inherited = written[0][1] if len(written) == 1 else {}
        written = [(method, {name: value for name, value in inherited.items() if name in takes})]
    stages, synonyms = Plan(), {"iterations", "epochs"}
    overridden = synonyms if options.keys() & synonyms else set()
    for name, line_options in written:
        kept = {key: value for key, value in line_options.items() if key not in overridden}
        takes = option_names(name)
        others = {key for other, _ in written for key in option_names(other)} - takes
        stages.append(parse_stage(program, name, {**kept, **{k: v for k, v in options.items() if k not in others}}))
        _require_weights(program, stages[-1])
    stages.asked = frozenset(options)
    if method is None and not ignored_options.CHOOSERS & stages.asked:  # whether there is dev data is up to the caller
        stages.written = [frozenset(line) - ignored_options.OF_DEV - stages.asked for _, line in written]
    stages.refuse_idle([_setting(program, stage) for stage in stages])
    return stages, Budget.parse(options.get("memory", written[0][1].get("memory")))


def _check_generative(program: Program) -> None:
    """Refuse a factor that reads the child of a `prob`, whose probabilities would no longer sum to 1."""
    for term in program.terms:
        for node in () if isinstance(term, Conditional) else reads(term):
            if isinstance(node, ty.Input) and node.name in program.observed:
                cause = (
                    f"'{node.name}' is the child of a 'prob', so a model in which a factor reads it cannot be trained"
                )
                raise Error(cause, node.span, "write both as 'prob' lines, or both as factors")


def held_out(total: int, share: float, seed: int) -> Array:
    """Return a seeded mask of the examples that serve as dev data. Each side gets at least one."""
    if total < 2:
        raise Error("a cluster cannot split one example for 'holdout'", hint="use one machine, or set holdout=0")
    return label_splits.held_out(total, share, seed)


def _split(
    program: Program, examples: Examples, dev: Examples | None, share: float, seed: int
) -> tuple[Examples, Examples | None, bool]:
    """Return the data to train on, the dev data, and whether that is the same examples with other labels."""
    if dev is not None:
        same = label_splits.completes(program, dev, examples)
        return examples, label_splits.beyond(program, dev, examples) if same else dev, same
    if not share:
        return examples, None, False
    if len(examples) == 1:
        return *label_splits.at_random(examples, program.variables, share, seed), True
    held = held_out(len(examples), share, seed)
    return examples[~held], examples[held], False


def task_of(
    compiled: Compiled,
    examples: Examples,
    budget: Budget,
    seed: int,
    wrt: Collection[str] = (),
    floors: Params | None = None,
) -> tuple[Compiled, stages.Task]:
    """Return the model, with first weights if it had none, and its task. `floors` bound the learned spreads."""
    _check_generative(compiled.program)
    labelled = compiled.program.variables

    def ground(some: Examples) -> Grounded:
        return variance_floors.with_floors(compiled, floors or {}).ground_all(
            some, budget, labelled, differentiated=wrt
        )

    data = blaming(examples, ground)
    compiled = compiled if compiled.weights else compiled.with_weights(compiled.first_weights(data.schema, seed))
    return compiled, stages.Task(examples, data, ground, budget, seed)


def has_labels(data: Grounded) -> dict[str, bool]:
    """Return, for each name that has variables, whether the data labels any of them."""
    numbers = {name: data.variables.numbers(name) for name in data.variables.declared}
    return {name: bool((data.labels[of_name] >= 0).any()) for name, of_name in numbers.items() if len(of_name)}


def random_parameters(program: Program) -> set[str]:
    """Return the names of the parameters that start from `randn` or `glorot`."""
    return {name for name, param in program.params.items() if param.is_random}


def _grounded(
    compiled: Compiled, examples: Examples, planned: Plan, budget: Budget, seed: int, backend: str
) -> tuple[Compiled, stages.Task, Params, Network | None]:
    """Return the model with first weights, its task, the floors of its spreads, and the first stage's network.

    Expectation maximisation finds a floor only when a spread nears it, so a plan of that alone needs none here.
    """
    program, standardized = compiled.program, any(stage.standardize for stage in planned)

    def with_floors(floors: Params) -> tuple[Compiled, stages.Task, Params, Network | None]:
        started, task = task_of(compiled, examples, budget, seed, floors=floors)
        task = replace(task, backend=backend, standardized=standardized)
        assert started.weights is not None
        return started, task, floors, Network.of(program, task, planned[0], started.weights.params)

    grounded = with_floors({}) if len(planned) == 1 and roles_for(program, planned[0], backend) else None
    if grounded and grounded[-1]:
        return grounded
    floors = variance_floors.floors_of(program, examples)
    return grounded if grounded and not floors else with_floors(floors)


def fit(
    compiled: Compiled,
    examples: Examples,
    dev: Examples | None,
    planned: Plan,
    budget: Budget,
    seed: int,
    progress: bool,
    traces: Sequence[Trace],
    checkpointer: Checkpointer,
    backend: str,
) -> tuple[Compiled, list[dict[str, Any]]]:
    """Train on one machine. Return the trained model, and an entry of the history for each stage."""
    compiled, dev = compiled.for_data(examples), aligned(dev, examples, compiled.fields) if dev else None
    dev_given = dev is not None
    if checkpointer.active:
        checkpointer.check_data(digest(examples), digest(dev) if dev else None)
    program, resumed = compiled.program, compiled.weights
    examples, dev, same_examples = _split(program, examples, dev, max(stage.holdout for stage in planned), seed)
    learned = {name for stage in planned for name in (program.params if stage.learn is None else stage.learn)}
    units = Standardizer(program, examples, any(stage.standardize for stage in planned), learned)
    examples, dev = units.examples(examples), units.examples(dev) if dev else None
    compiled, task, floors, first_network = _grounded(compiled, examples, planned, budget, seed, backend)
    assert compiled.weights is not None
    for stage in planned if len(planned) > 1 else ():  # a later stage's refusal would cost the work of the earlier
        checks.check_labels(task.data, examples, stage)

    def train(number: int, params: Params, bar: Progress | None, entry: dict[str, Any]) -> Params:
        stage, trace = planned[number], traces[number] if traces else None
        # Dev data has no back end: it follows the weights to the GPU, as far as it has kernels.
        evidence = task.data.labels if same_examples else None
        validator = labelling.validator(compiled, dev, stage, params, budget, seed, evidence) if dev else None
        decoder, steps = labelling.inner_decoder(compiled.program, stage)
        entry |= {"inference_options": steps} if steps else {}
        stage_task = replace(task, decoder=decoder, trace=trace, checkpointer=checkpointer)
        if network := Network.of(program, task, stage, params) if number else first_network:
            assert isinstance(stage, Likelihood)
            stage_task = replace(stage_task, optimiser=partial(em.run, network, task, stage))
            return stages.run(stage_task, stage, params, validator, bar, entry)
        params = placement.train(stage_task, stage, params, validator, bar, entry)
        if floors and isinstance(stage, Likelihood) and entry["converged"] and entry["inference"] == "exact":
            _note_floor(stage_task, task_of(compiled, examples, budget, seed)[1], stage, params, entry)
        return params

    start = units.inward(resumed.params) if resumed else compiled.weights.params
    drawn = set() if resumed else random_parameters(program)
    of_probs = partial(Network.of_probs, program, task, planned[0], start)
    params = starting.first_weights(
        task, planned[0], start, drawn, has_labels(task.data), seed, first_network, of_probs
    )

    def loss_of(stage: Training) -> Loss:
        return replace(task, decoder=labelling.inner_decoder(program, stage)[0]).loss(stage, params, set())[0]

    refuse_idle_options(program, planned, dev_given, loss_of, em=first_network is not None or len(planned) > 1)
    params, history = in_stages(compiled.program, params, planned, train, progress, checkpointer)
    return compiled.with_weights(Weights(compiled.weights.schema, units.outward(params))), history


def _note_floor(
    floored: stages.Task, plain: stages.Task, stage: Training, params: Params, entry: dict[str, Any]
) -> None:
    """If a spread has come to rest on its floor, says so, and takes the floor's penalty out of the objective."""
    penalised, loss = (task.loss(stage, params, set())[1] for task in (floored, plain))
    if not math.isclose(penalised, loss, rel_tol=1e-9, abs_tol=1e-3):
        entry |= {"objective": entry["objective"] - (penalised - loss), "floored": True}
        log.info("a learned spread is held at its floor: the values that it covers are equal, or nearly so")


def in_stages(
    program: Program,
    params: Params,
    planned: Sequence[Training],
    train: Callable[[int, Params, Progress | None, dict[str, Any]], Params],
    progress: bool,
    checkpointer: Checkpointer,
) -> tuple[Params, list[dict[str, Any]]]:
    """Run the stages that a checkpoint has not finished, and return the weights and the history.

    `train` runs the stage with a number, from 0, and fills in its entry in the history.
    """
    history, params = checkpointer.begin(params)
    for number, stage in enumerate(planned[len(history) :], len(history) + 1):
        bar = Bar(stage.method + (f" ({number}/{len(planned)})" if len(planned) > 1 else "")) if progress else None
        try:
            interrupts.allow()
            params = train(number - 1, params, bar, entry := dict[str, Any]())
        except KeyboardInterrupt:
            if not history:
                raise
            history[-1]["interrupted"] = True
            log.warning("interrupted between stages; the weights so far are kept")
            break
        history.append(entry)
        checkpointer.finish(entry, params)
        if bar:
            bar.finish(summary(entry))
        if entry.get("interrupted") or entry.get("diverged"):
            break
    _warn_if_unconverged(planned, history)
    _warn_of_factors_left_out(program, planned[len(history) - 1], params)
    return params, history


def _warn_if_unconverged(planned: Sequence[Training], history: Sequence[Named]) -> None:
    """Warn of each stage that did not converge, unless dev data chose earlier weights or `tol` is 0."""
    for number, (stage, entry) in enumerate(zip(planned, history, strict=False), 1):
        chosen_by_dev = "dev" in entry and entry["dev"]["kept"] < entry["iterations"]
        cut_short = entry.get("interrupted") or entry.get("diverged")
        if not (entry["converged"] or chosen_by_dev or cut_short or getattr(stage, "tol", None) == 0):
            where = f" in {plural(entry['iterations'], 'iteration')}" + f" of stage {number}" * (len(planned) > 1)
            count = "iterations" if entry.get("optimizer") == "lbfgs" else "epochs"
            warn_unconverged(stage.method, where, f"the weights may be short of the best, so try more {count}")


def _warn_of_factors_left_out(program: Program, last: Training, params: Params) -> None:
    """Warn of factors that the last stage's `use` left out, unless their weights are all zero."""
    for term in program.terms:
        if not _in_use(term, last) and not isinstance(term, Conditional):
            read = _params_of(term)
            if not read or any(params[name].any() for name in read):
                log.warning("the last stage left out '%s', but predictions will use it", term.name)


def summary(entry: Named) -> str:
    dev = entry.get("dev")
    stopped = next((why for why in ("interrupted", "diverged") if entry.get(why)), "stopped without converging")
    parts = [f"{'converged' if entry['converged'] else stopped} after {plural(entry['iterations'], 'iteration')}"]
    parts.append(f"{entry['seconds']:.1f} s")
    if entry["objective"] is not None:
        parts.append(f"objective {entry['objective']:.7g}")
    parts += ["approximate"] * (entry["inference"] != "exact")
    if dev:
        parts.append(f"best dev {dev['measure']} {dict(dev['curve'])[dev['kept']]:.4g} at iteration {dev['kept']}")
    return ", ".join(parts + [f"threshold {entry.get('threshold')}"] * ("threshold" in entry))


def loss(
    compiled: Compiled, examples: Examples, stage: Training, wrt: Sequence[str], budget: Budget, seed: int, backend: str
) -> tuple[float, dict[str, Any]]:
    """Return the objective of a stage at the model's weights, and its gradients."""
    program = compiled.program
    if not isinstance(stage, Optimised):
        raise Error(f"'{stage.method}' is a closed form, and has no loss")
    alone = Plan([stage])
    alone.asked = frozenset(name for name in ("loss", "steps") if getattr(stage, name, None) is not None)
    alone.refuse_idle([_setting(program, stage)])
    real = [name for name, node in program.inputs.items() if node.type.dtype == "real"]
    require_names(wrt, [*program.params, *real], "parameter or real input")
    inputs = [name for name in wrt if name in real]
    for features in (node for term in program.terms for node in reads(term) if isinstance(node, ty.Features)):
        for node in ty.within(features):
            if isinstance(node, ty.Input) and node.name in inputs:
                raise Error(
                    f"'{node.name}' has no gradient through features", node.span, "multiply it by weights instead"
                )
    compiled, task = task_of(compiled.for_data(examples), examples, budget, seed, inputs)
    assert compiled.weights is not None
    params = dict(compiled.weights.params)
    arrays = params | {name: examples.columns[name].values for name in inputs}
    task = replace(task, decoder=labelling.inner_decoder(program, stage)[0], backend=backend)
    value, flat_gradients = placement.loss(task, stage, arrays, set(wrt))
    if count := getattr(stage, "smoothing", None):
        value += smoothing.penalty(params, count, flat_gradients)
    gradients: dict[str, Any] = {}
    for name in wrt:
        flat = flat_gradients[name].copy() if name in flat_gradients else np.zeros(arrays[name].size)
        gradients[name] = flat.reshape(params[name].shape) if name in params else _by_example(flat, examples, name)
    for name in params.keys() & gradients if stage.l2 or stage.l1 else ():
        gradients[name] += stage.l2 * params[name] + stage.l1 * np.sign(params[name])
    return value + stages.penalty(stage, params.values()), gradients


def _by_example(entries: Array, examples: Examples, name: str) -> Array | list[Array]:
    """Return one array with a leading axis for the examples, or a list if their shapes differ."""
    column = examples.columns[name]
    if (column.shapes == column.shapes[0]).all():
        return entries.reshape(len(examples), *column.shapes[0])
    return [
        part.reshape(shape) for part, shape in zip(np.split(entries, column.starts[1:-1]), column.shapes, strict=True)
    ]
