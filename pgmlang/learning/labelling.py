"""Chooses how a data set is labelled, and labels it: for `predict` and `evaluate`, and on dev data in training."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pgmlang.base.errors import Error, Unsuited, located, require_names
from pgmlang.base.limits import Budget
from pgmlang.base.types import Named
from pgmlang.factors.dense.energy import is_dense
from pgmlang.factors.potentials import factor_graph
from pgmlang.factors.table.label_scores import is_mostly_independent, joined_variables, unary_slopes
from pgmlang.graph.arrays import Array
from pgmlang.graph.evidence import Evidence
from pgmlang.graph.examples import Examples, blaming
from pgmlang.graph.layout import Layout
from pgmlang.graph.problem import Grounded
from pgmlang.inference import auto, registry
from pgmlang.inference.options import RELAXED
from pgmlang.inference.query import Query
from pgmlang.language import label_sets
from pgmlang.language.compiled import Compiled
from pgmlang.language.program import Conditional, Program
from pgmlang.learning import placement, stages
from pgmlang.learning.decoding import Decoded, Decoder
from pgmlang.learning.evaluation import compare
from pgmlang.learning.metrics import best_threshold
from pgmlang.learning.objectives import relaxed
from pgmlang.learning.objectives.logistic import chances_of
from pgmlang.learning.optim.monitor import Params, ValidationScore, Validator
from pgmlang.learning.options import Likelihood, Ssvm, Training, Unrolled
from pgmlang.learning.predictor import LogisticPredictor, Predictor

_UNROLLED_STEPS, _SSVM_STEPS = 10, 30
# Steps that give the factors' own probabilities while the energies are flat, so training starts as likelihood does.
_FROM_THE_FACTORS: Named = {"start": "local", "entropy": 1.0, "rate": 0.5, "steps": 5, "tol": 0}
_FOR_MAP = {"trw": "bp", "gbp": "bp", "meanfield": "gradient", "gibbs": "anneal"}  # these find only marginals


def decoder(program: Program, trained: Named, decode: str | None, method: str | None, options: Named) -> Decoder:
    """`trained` is the last entry of the history. Weights learned with an approximation do best with the same one, so
    it is the default if the file has none."""
    if decode not in (None, "map", "marginal"):
        raise Error(f"decode must be map or marginal, not {decode!r}")
    suits, threshold = trained.get("inference", "exact"), trained.get("threshold")
    soft = "infer" in program.defaults or (suits != "exact" and (trained.get("method") != "ssvm" or suits in RELAXED))
    by_marginals = threshold is not None or (soft and "map" not in program.defaults)
    jobs = next((engine.jobs for name, engine in registry.ENGINES.items() if name == method), {})
    if ("infer" in jobs) != ("map" in jobs):  # the engine has only one of the two
        by_marginals = "infer" in jobs
    job = "infer" if decode == "marginal" or (decode is None and by_marginals) else "map"
    default = program.default(job)
    # Where exact inference is cheap, it does as well as `trw` with convex CAMEL's weights, and is quicker.
    unspecified = not (method or default or options.keys() - {"threshold", "memory"})
    exact_first = unspecified and suits == "trw" and trained.get("method") == "camel"
    if method is None:
        method = default.method if default else "auto" if suits == "exact" else suits
        method = _FOR_MAP.get(method, method) if job == "map" else method
    inherited = {**(default.options if default and default.method == method else {})}
    inherited |= trained.get("inference_options", {}) if method == suits else {}
    given = {name: value for name, value in {**inherited, **options}.items() if name != "memory"}
    if "threshold" in options and job == "map" and method != "gradient":
        cause = f"'{method}' would ignore the option 'threshold': it finds the best labelling, and no probabilities"
        raise Error(cause, hint="leave it out, or use decode=marginal")
    threshold = given.pop("threshold", threshold if job == "infer" or method == "gradient" else None)
    parsed = registry.parse_options(job, method, given)
    return Decoder(job, method, parsed, registry.parse_threshold(threshold), exact_first=exact_first)


def inner_decoder(program: Program, stage: Training) -> tuple[Decoder | None, Named]:
    """The inference inside `ssvm` and `unrolled`: the file's, unless the stage says otherwise. Also its options."""
    if not isinstance(stage, Ssvm | Unrolled):
        return None, {}
    lines = [line for line in map(program.default, ("infer", "map")) if line and line.method in RELAXED]
    has_energy = any(stage.uses(term.name) for term in program.energies)
    if isinstance(stage, Ssvm) and not (has_energy or stage.inference in RELAXED):
        return decoder(program, {}, "map", stage.inference, {}), {}
    method = stage.inference or (lines[0].method if lines else "gradient" if has_energy else "meanfield")
    if method not in RELAXED:
        raise Error(f"the inference of '{stage.method}' must be gradient or meanfield here, not '{method}'")
    options: dict[str, object] = {"steps": _SSVM_STEPS if isinstance(stage, Ssvm) else _UNROLLED_STEPS}
    refines = isinstance(stage, Unrolled) and method == "gradient" and label_sets.suits(program)
    options |= next((line.options for line in lines if line.method == method), _FROM_THE_FACTORS if refines else {})
    options["steps"] = options.pop("iterations", options["steps"])
    options |= {} if stage.steps is None else {"steps": stage.steps}
    options.pop("memory", None)
    return Decoder("infer", method, registry.parse_options("infer", method, options)), options


def _labeller(data: Grounded, examples: Examples, method: str, budget: Budget) -> Callable[[Params, Decoder], Decoded]:
    if method not in RELAXED:
        return Predictor(data, examples, budget)
    return relaxed.RelaxedPredictor(data, budget, unary_slopes(data, budget) if (data.labels < 0).all() else None)


def _as_label_sets(
    compiled: Compiled, examples: Examples, chosen: Decoder, budget: Budget
) -> tuple[Layout, Decoded] | None:
    """The short way, for a model that has one. If anything is wrong, the long way says what and where."""
    relaxing = chosen.method in RELAXED
    if compiled.weights and (relaxing or (chosen.method in ("auto", "exact") and not compiled.program.energies)):
        with suppress(Error):
            if (grounded := label_sets.ground(compiled, examples, budget)) and (
                relaxing or is_mostly_independent(grounded[0])
            ):
                data, slopes = grounded
                label = (
                    relaxed.RelaxedPredictor(data, budget, slopes)
                    if relaxing
                    else LogisticPredictor(slopes, data, examples, budget)
                )
                return data.variables, placement.label(label, data, compiled.weights.params, chosen)
    return None


def predict(
    compiled: Compiled,
    examples: Examples,
    observe: Collection[str],
    chosen: Decoder,
    budget: Budget,
    only: Sequence[str] | None = None,
) -> tuple[Layout, Decoded]:
    """Return the variables and their states. If `only` names some, those of the others need not be found."""
    require_names(observe, compiled.program.variables, "variable")
    for name in set(observe) - examples.columns.keys():
        raise Error(f"the data has no values of '{name}' to observe", examples.place(0))
    compiled.require_fit()
    if not observe and (answer := _as_label_sets(compiled, examples, chosen, budget)):
        return answer
    data = blaming(examples, partial(compiled.ground_all, budget=budget, labelled=observe))
    variables, weights = data.variables, compiled.weights or compiled.first_weights(data.schema)
    whole, automatic = bool(data.energies or len(variables.real)), chosen
    if whole and chosen.method == "auto":  # the example with the most variables decides
        largest = np.arange(*variables.example_at[np.diff(variables.example_at).argmax() :][:2])
        method = auto.for_energies(variables, largest[data.labels[largest] < 0])
        method = "meanfield" if is_dense(data.energies) else method
        chosen = replace(chosen, method=method, options=registry.parse_options("infer", method, {}))
    if only and not (whole or chosen.method in RELAXED):
        return variables, placement.label(
            Predictor(data, examples, budget, (only, weights.params)), data, weights.params, chosen
        )
    if not whole or chosen.method in RELAXED:
        try:
            labeller = _labeller(data, examples, chosen.method, budget)
            return variables, placement.label(labeller, data, weights.params, chosen)
        except Unsuited:  # gradient steps cannot keep to a constraint, and `auto` has other ways
            if automatic is chosen:
                raise
            chosen = automatic
    decoded = _one_by_one(compiled, data, examples, chosen, budget)
    if decoded.probabilities is not None:
        predictor = Predictor(data, examples, budget)
        decoded.states = predictor.rounded(predictor.scores(weights.params), decoded.probabilities, chosen)
    return variables, decoded


def _one_by_one(compiled: Compiled, data: Grounded, examples: Examples, chosen: Decoder, budget: Budget) -> Decoded:
    variables = data.variables
    decoded = Decoded(
        np.zeros(len(variables), np.int64), np.zeros(variables.state_at[-1]) if chosen.job == "infer" else None
    )
    for number in range(len(examples)):
        span, columns = variables.example_at[number : number + 2], examples[number : number + 1].columns
        given = {
            name: columns[name] if name in compiled.program.features else columns[name].example(0)
            for name in compiled.program.inputs
        }
        known = np.flatnonzero((labels := data.labels[slice(*span)]) >= 0)
        with located(examples.place(number)):
            query = Query(factor_graph(compiled.ground(given, budget), budget), Evidence(known, labels[known]), budget)
            answer, _ = registry.run(
                chosen.job, chosen.method, replace(query, seed=0, backend=chosen.backend), chosen.options
            )
        decoded.record(number, answer, span, variables.state_at)
    return decoded


def validator(
    compiled: Compiled,
    dev: Examples,
    stage: Training,
    first: Params,
    budget: Budget,
    seed: int,
    evidence: Array | None = None,
) -> Validator:
    """Return what scores weights on dev data: by entity F1, example F1 or accuracy, given any states in `evidence`.

    A model with `prob` lines and no evidence is scored by its loss.
    """
    program = compiled.program
    ground = partial(compiled.ground_all, budget=budget, labelled=program.variables, strict=False)
    data = blaming(dev, ground)
    generative = any(isinstance(term, Conditional) for term in program.terms)
    if generative and evidence is None and not stages.in_use(data, stage).energies:
        # One impossible example would make all weights equally bad, so it is an error.
        task = stages.Task(dev, data, ground, budget, seed)
        objective, _, _ = task.loss(Likelihood(use=stage.use), first, set())
        return lambda params, _: ValidationScore(
            "loss", min(objective(params, set(), np.empty(0))[0], np.finfo(float).max)
        )
    evidence = np.full(len(data.labels), -1) if evidence is None else evidence
    unlabelled, variables = replace(stages.in_use(data, stage), labels=evidence), data.variables
    perfect = compare(variables, np.maximum(data.labels, 0), dev, program.variables).metrics
    measure = next(name for name in ("entity_f1", "example_f1", "accuracy", "squared_error") if name in perfect)
    thresholded = measure == "example_f1" and len(variables.declared) == 1
    labellers: dict[str, Callable[[Params, Decoder], Decoded]] = {}

    def validate(params: Params, trained: Named) -> ValidationScore:
        method = trained["inference"] if unlabelled.energies else None
        by_margin = trained["method"] == "ssvm" and trained["inference"] not in RELAXED
        chosen = decoder(program, trained, "marginal" if thresholded and not by_margin else None, method, {})
        if chosen.method not in labellers:
            slopes = (
                None
                if chosen.method in RELAXED or joined_variables(unlabelled).any()
                else unary_slopes(unlabelled, budget)
            )
            labellers[chosen.method] = (
                LogisticPredictor(slopes, unlabelled, dev, budget)
                if slopes
                else _labeller(unlabelled, dev, chosen.method, budget)
            )
        decoded = placement.on_host(labellers[chosen.method](params, chosen))
        if thresholded and (chances := chances_of(decoded)) is not None:
            threshold, f1 = best_threshold(chances, data.labels, variables.example_at, stage.listed)
            return ValidationScore(measure, f1, threshold)
        return ValidationScore(
            measure, compare(variables, decoded.states, dev, program.variables).metrics.get(measure, 0.0)
        )

    return validate
