"""The methods of `Model` that have to do with weights and data sets.

They import what they need when they are called, so that plain inference does not wait for it.
"""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pgmlang.arguments import Named, PathLike, check_backend, check_seed, named, names, path_of, paths_in
from pgmlang.errors import Diverged, Error, did_you_mean, listing, require_names
from pgmlang.formats import files, pgmz
from pgmlang.ir.arrays import Array
from pgmlang.ir.examples import Examples, Origin
from pgmlang.ir.foreign import columns_of
from pgmlang.ir.variables import Value
from pgmlang.limits import Budget

if TYPE_CHECKING:
    from pgmlang.cluster.shares import Files
    from pgmlang.compiler.compiled import Compiled
    from pgmlang.learning.solver import Decoder
    from pgmlang.predictions import Evaluation, Predictions
    from pgmlang.questions import Question

History = Sequence[dict[str, Any]]

log = logging.getLogger("pgmlang")


class _DevOrigin(Origin):
    """Dev data from Python, which has no file name to tell it from the training data."""

    def place(self, example: int, name: str | None = None, entry: int = 0) -> str:
        return f"dev {super().place(example, name, entry)}"


class Learnable:
    """Wherever these methods take data, it is what `read` returns, a path or a list of paths, a sequence of dicts, a
    dict of arrays with a leading axis for the examples, or a table (pandas, polars, Arrow, a dict of columns)."""

    name: str

    def __init__(self, compiled: Compiled | None, history: History) -> None:
        self._compiled, self._history = compiled, list(history)

    def _with(self, compiled: Compiled, history: History) -> Self:
        raise NotImplementedError

    @property
    def _text(self) -> Compiled:
        if self._compiled is None:
            hint = "convert it to .pgm; to learn a table there, write it as softmax(w) with 'param w'"
            raise Error("a file of tables has no parameters, and takes no data sets", hint=hint)
        return self._compiled

    @property
    def _trained(self) -> Named:
        """The entry in the history that says how the weights are best used. It is the last, unless that stage was cut
        short before it had moved or measured them."""
        for entry in reversed(self._history):
            if entry.get("iterations") or "dev" in entry or not (entry.get("interrupted") or entry.get("diverged")):
                return entry
        return self._history[-1] if self._history else {}

    def _inputs(self, inputs: Named | None) -> Named:
        """Returns one example's inputs as the compiler takes them: named features coded, named columns in order."""
        inputs = named(inputs, "inputs")
        if not self._compiled:
            return inputs
        features = [name for name in self._compiled.program.features if name in inputs]
        columns = {name: titles for name, titles in self._compiled.reading.columns.items() if name in inputs}
        if not (features or columns):
            return inputs
        from pgmlang.formats.data import from_python, python

        inputs = {
            **inputs,
            **{name: python.in_order(inputs[name], name, titles)[0] for name, titles in columns.items()},
        }
        fields = [field for field in self._text.fields if field.name in features]
        return (
            {**inputs, **from_python([{name: inputs[name] for name in features}], fields).columns} if fields else inputs
        )

    def read(self, path: Any, format: str | None = None, **options: Any) -> Examples:
        """Returns the examples in a file, a folder, a list of them, or a DataFrame.

        `format` and `options` override the `data` line and the options that the model was trained with.

        >>> examples = model.read("churn.csv", x=["age", "spend"], encoding="cp1250")  # doctest: +SKIP
        """
        return self._read(path, format, options, labelled=False)

    def _read(self, data: Any, format: str | None, options: Named, labelled: bool) -> Examples:
        data = list(data) if isinstance(data, Iterator | Set) else data
        if isinstance(data, list | tuple) and not data:
            raise Error("no data file is given")
        if not paths_in(data) and columns_of(data) is None:
            raise Error(f"read takes a path or a list of paths, or a DataFrame, not {type(data).__name__}")
        return self._examples(data, labelled, format, options)

    def _examples(
        self,
        data: Any,
        labelled: bool,
        format: str | None = None,
        options: Named | None = None,
        like: Examples | None = None,
    ) -> Examples:
        """Returns any data as examples, read as the training data was, and as the examples `like` were."""
        from pgmlang.formats.data import from_python, named_as, read

        text, options = self._text, options or {}
        fields, reading = text.fields, text.reading
        if like is not None:
            fields, reading = named_as(like, fields), reading.updated(like.origin.reading)
        labelled = labelled and not text.program.observed
        if paths := paths_in(data):
            return read(paths, fields, format, options, text.data_line, reading, labelled=labelled)
        return from_python(data, fields, options, text.data_line, reading, labelled=labelled)

    def _for_workers(self, data: Any, backend: str, labelled: bool = True) -> Files | Examples:
        from pgmlang.cluster import reading, shares

        reading.check_backend(backend)
        if isinstance(data, shares.Files):
            return data
        return shares.Files(paths) if (paths := paths_in(data)) else self._examples(data, labelled)

    def _dev_examples(self, data: Any, training: Examples) -> Examples:
        try:
            dev = self._examples(data, True, like=training)
        except Error as failure:
            raise type(failure)(f"{failure.cause}, in the dev data", failure.at, failure.hint) from None
        if type(dev.origin) is not Origin:
            return dev
        origin = _DevOrigin()
        origin.reading = dev.origin.reading
        return Examples(dev.columns, len(dev), origin, dev.numbers)

    def fit(
        self,
        data: Any,
        dev: Any = None,
        *,
        method: str | None = None,
        backend: str = "auto",
        seed: int | None = None,
        progress: bool = False,
        trace: PathLike | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        **options: Any,
    ) -> Self:
        """A new model, trained from this one's weights. `method` and `options` override the `train` lines.

        With `dev` data, training stops early and keeps the weights that did best on it. Ctrl-C keeps the best so far.
        The workers of a Dask `client` share the data. `resume` goes on from the file `checkpoint`.
        """
        from pgmlang import checkpoints, fitting, tracing

        check_backend(backend)
        check_seed(seed)
        stages, budget = fitting.plan(self._text, method, options)
        budget = Budget(budget.limit, backend)
        page, traces = (None, []) if trace is None else tracing.for_training(trace, [own.method for own in stages])
        keeper = checkpoints.keeper(checkpoint, resume, self._text, stages, int(seed or 0))
        how = stages, budget, int(seed or 0), progress, traces, keeper
        if client is None:
            examples = self._examples(data, True)
            held_out = None if dev is None else self._dev_examples(dev, examples)
            compiled, history = fitting.fit(self._text.remembering(examples.origin.reading), examples, held_out, *how)
        else:
            from pgmlang.cluster import training

            shared_dev = None if dev is None else self._for_workers(dev, backend)
            compiled, history = training.fit(client, self._text, self._for_workers(data, backend), shared_dev, *how)
        if page:
            try:
                tracing.write_training(page, self.name, history, traces, list(map(fitting.summary, history)))
            except Error as unwritten:
                log.warning("%s; the model is trained all the same", unwritten)
        fitted = self._with(compiled, [*self._history, *history])
        if diverged := history[-1].get("diverged"):
            failure = Diverged(diverged["cause"], f"stage {len(history)} ({history[-1]['method']})", diverged["hint"])
            failure.model = fitted
            raise failure
        return fitted

    def _decoder(self, decode: str | None, method: str | None, options: Named) -> tuple[Decoder, Budget]:
        from pgmlang import labelling

        options = dict(options)
        backend = check_backend(options.pop("backend", "auto"))
        check_seed(options.pop("seed", None))
        decoder = labelling.decoder(self._text.program, self._trained, decode, method, options)
        return decoder, Budget.parse(options.get("memory"), backend)

    def _question(self, observe: Iterable[str], target: Iterable[str] | None) -> Question:
        from pgmlang.questions import Question

        return Question.of(
            self._text.program, names(observe, "observe"), None if target is None else names(target, "target")
        )

    def predict(
        self,
        data: Any,
        *,
        marginals: bool = False,
        target: Iterable[str] | None = None,
        observe: Iterable[str] = (),
        decode: str | None = None,
        method: str | None = None,
        client: Any = None,
        **options: Any,
    ) -> Predictions:
        """Returns, for each example, a dict of each variable's values; or with `marginals`, of their probabilities.

        `target` names the variables to predict. Their values in the data are never read, and every other value that is
        present is evidence. Without it, only the variables in `observe` are evidence; or in a model that has no inputs,
        all the values present. `decode` is "map" or "marginal".

        >>> load("sprinkler").predict([{"wet": True}], target=["rain"], marginals=True)[0]["rain"]  # doctest: +SKIP
        array([0.29, 0.71])
        """
        question = self._question(observe, target)
        decode = "marginal" if marginals and decode in (None, "map") else decode or question.usual_decoding(method)
        if client is not None:
            from pgmlang.cluster import prediction

            shared = self._for_workers(data, options.get("backend", "auto"), labelled=False)
            return prediction.predict(
                client, self._text, shared, question, *self._decoder(decode, method, options), marginals
            )
        examples = self._examples(data, False)
        return question.predict(self._text, examples, *self._decoder(decode, method, options), marginals)

    def evaluate(
        self,
        data: Any,
        *,
        target: Iterable[str] | None = None,
        observe: Iterable[str] = (),
        decode: str | None = None,
        method: str | None = None,
        **options: Any,
    ) -> Evaluation:
        """Returns metrics of what `predict` gives, against the data's labels of the variables that it predicts.

        A model that has no inputs, given neither `target` nor `observe`, predicts nothing. Its metrics are
        `log_likelihood`, summed over the rows, and `mean_log_likelihood`.
        """
        from pgmlang.questions import RowLikelihood

        examples, question = self._examples(data, True), self._question(observe, target)
        if question.fills_in:
            backend, seed = options.pop("backend", "auto"), options.pop("seed", None)
            if decode is not None or options.keys() - {"memory"}:
                cause = (
                    f"the log-likelihood of the rows takes no option '{'decode' if decode else next(iter(options))}'"
                )
                raise Error(cause, hint="to evaluate predictions, name what to predict with --target (target=)")
            inference = "exact" if method in (None, "auto") else method
            loss, _ = self.loss(
                examples, (), method="likelihood", inference=inference, backend=backend, seed=seed, **options
            )
            return RowLikelihood(-loss, len(examples), inference)
        decode = decode or question.usual_decoding(method)
        return question.evaluate(self._text, examples, *self._decoder(decode, method, options))

    def loss(
        self,
        data: Any,
        wrt: Iterable[str] | None = None,
        *,
        method: str | None = None,
        backend: str = "auto",
        seed: int | None = None,
        **options: Any,
    ) -> tuple[float, dict[str, Any]]:
        """The loss summed over the examples, and its gradient by each parameter or real input in `wrt`.

        By default that is −log p(labels), or with energies the loss of `ssvm` or `unrolled`; and every parameter.
        It has a regulariser only if `l2` or `l1` is passed, and dropout is off.
        """
        from pgmlang import fitting

        check_backend(backend)
        check_seed(seed)
        program = self._text.program
        stage, wanted = (
            fitting.parse_stage(program, method or fitting.usual_method(program), options),
            names(program.params if wrt is None else wrt, "wrt"),
        )
        budget = Budget.parse(options.get("memory"), backend)
        return fitting.loss(self._text, self._examples(data, True), stage, wanted, budget, int(seed or 0))

    @property
    def history(self) -> list[dict[str, Any]]:
        """An entry for each stage of training that led to these weights."""
        return copy.deepcopy(self._history)

    @property
    def params(self) -> dict[str, Array]:
        """The weights by name, read-only. Before a fit they are the first ones."""
        own = self._compiled.weights_like({}).params if self._compiled else {}
        return {name: np.broadcast_to(values, values.shape) for name, values in own.items()}

    @property
    def columns(self) -> dict[str, list[str]]:
        """The training data's names for the columns of each input and variable, in the order of their weights."""
        return {name: list(titles) for name, titles in self._compiled.reading.columns.items()} if self._compiled else {}

    def with_params(self, params: Named) -> Self:
        """A new model in which these parameters have other values."""
        from pgmlang.compiler.compiled import Weights

        given = {name: _weights(name, values) for name, values in named(params, "params").items()}
        require_names(given, self._text.program.params, "parameter")
        old = self._text.weights_like({name: values.shape for name, values in given.items()})
        for name, values in given.items():
            if values.shape != old.params[name].shape:
                raise Error(f"'{name}' has the shape {list(old.params[name].shape)}, but is given {list(values.shape)}")
        return self._with(self._text.with_weights(Weights(old.schema, {**old.params, **given})), self._history)

    def axis(self, name: str) -> list[Value]:
        """What each position along an axis stands for: the names of a set's features, or the values of a domain."""
        if (values := self._text.axis(str(name))) is None:
            known = [*self._text.program.features, *self._text.program.domains]
            hint = f"its named axes are {listing(known)}" if known else None
            raise Error(f"the model has no features or domain '{name}'{did_you_mean(str(name), known)}", hint=hint)
        return values

    def save(self, path: PathLike) -> None:
        """Writes the model with its weights as a `.pgmz` file, atomically."""
        compiled, file = self._text, path_of(path, "save")
        weights = compiled.weights_like({})
        pgmz.check_path(file)
        files.write(
            file,
            pgmz.write(pgmz.Saved(compiled.source, compiled.constants, weights.schema, weights.params, self._history)),
        )


def _weights(name: str, values: Any) -> Array:
    try:
        if np.iscomplexobj(values):
            raise TypeError
        array = np.array(values, float, order="C")
    except (TypeError, ValueError, OverflowError):
        raise Error(f"'{name}' must be given an array of real numbers") from None
    if not np.isfinite(array).all():
        raise Error(f"'{name}' is given {array[~np.isfinite(array)][0]}, and a weight must be finite")
    return array
