"""What `infer`, `map` and `sample` return."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pgmlang.errors import Error, did_you_mean
from pgmlang.formats import files, images, outputs, uai_results
from pgmlang.inference.query import Answer, Assignments, Marginals
from pgmlang.ir.arrays import Array, ragged_arange
from pgmlang.ir.variables import REAL_STEPS, Block, Interval, Variables, element_name, label
from pgmlang.viz import pictures
from pgmlang.viz.answers import Shown


class NoSuchResult(Error, KeyError):
    """Also a KeyError, so that `in` and `get` work on results."""

    __str__ = Error.__str__


class Result(Shown, Mapping[Any, Any]):
    """A mapping from the names of variables to arrays. A key may also pick entries: `s[0,1]`, `s[0,:]`."""

    extensions: ClassVar[tuple[str, ...]] = (".json", ".npz", ".csv", ".png")
    __eq__, __hash__ = object.__eq__, object.__hash__  # comparing the arrays would raise

    def __init__(self, variables: Variables, answer: Answer, seconds: float) -> None:
        self._variables = variables
        self.method, self.exact, self.converged = answer.method, answer.exact, answer.converged
        self.iterations, self.seconds = answer.iterations, seconds
        self.r_hat, self.ess = answer.r_hat, answer.ess

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables.blocks)

    def __len__(self) -> int:
        return len(self._variables.blocks)

    def _find(self, key: str) -> tuple[Block, Array]:
        try:
            return self._variables.find(key)
        except Error as failure:
            raise NoSuchResult(failure.cause, hint=failure.hint) from None

    def _status(self) -> str:
        if self.exact:
            return "exact" if self.method == "exact" else f"{self.method}, exact"
        outcome = "converged" if self.converged else "NOT converged"
        mixing = "" if self.r_hat is None else f", R-hat {self.r_hat:.3f}, effective sample size {self.ess:.0f}"
        return f"{self.method}, approximate, {outcome} after {self.iterations} iterations{mixing}"

    def _diagnostics(self) -> dict[str, Any]:
        return {} if self.r_hat is None else {"converged": self.converged, "r_hat": self.r_hat, "ess": self.ess}

    def to_dict(self) -> dict[str, Any]:
        """What the command line prints with `--json`."""
        raise NotImplementedError

    def _csv(self) -> str:
        raise NotImplementedError

    def _expected_states(self, block: Block) -> Array:
        raise NotImplementedError

    def _probabilities(self) -> Array:
        raise NotImplementedError

    def _uai(self, extension: str) -> str:
        raise NotImplementedError

    def _arrays(self) -> dict[str, Array]:
        return dict(self)

    @classmethod
    def _check_path(cls, path: Path) -> str:
        """The extension, if such a file can be written."""
        extension = files.extension(path)
        if extension not in map(str.lower, cls.extensions):
            raise Error(
                f"this result is written as {', '.join(cls.extensions)}{did_you_mean(extension, cls.extensions)}",
                str(path),
            )
        files.check_folder(path)
        return extension

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the result, in the format that the extension names."""
        match extension := self._check_path(Path(path)):
            case ".json":
                content: str | bytes = json.dumps(self.to_dict(), allow_nan=False) + "\n"
            case ".npz":
                content = outputs.npz(self._arrays())
            case ".csv":
                content = self._csv()
            case ".png" if grid := pictures.largest_grid(self._variables):
                content = images.png(pictures.grey_levels(grid, self._expected_states(grid)))
            case _ if len(self._variables.real):
                raise Error("this kind of file cannot hold a real variable", str(path), "write .json, .npz or .csv")
            case ".png":
                content = pictures.bars(self._variables, self._probabilities(), self._status())
            case _:
                content = self._uai(extension)
        files.write(Path(path), content)


class Beliefs(Result):
    """`beliefs["s"]` has the axes of `s`, then its states. `beliefs["a", "b"]` is a joint marginal."""

    extensions = (*Result.extensions, ".MAR", ".PR")

    def __init__(
        self, variables: Variables, answer: Marginals, seconds: float, joints: dict[tuple[int, ...], Array]
    ) -> None:
        super().__init__(variables, answer, seconds)
        self.log_z = None if answer.log_z is None else float(answer.log_z)
        self._flat, self._joints = answer.probabilities, joints

    def __repr__(self) -> str:
        log_z = "" if self.log_z is None else f"; log Z = {self.log_z:.6g}"
        return f"<Beliefs of {len(self._variables):,} variables: {self._status()}{log_z}>"

    def __getitem__(self, key: str | tuple[str, ...]) -> Array:
        if isinstance(key, tuple):
            return self._joint(key)
        block, numbers = self._find(key)
        state_at = self._variables.state_at
        if isinstance(block.domain, Interval):
            return block.domain.at(self._flat[state_at[numbers] + 1] * REAL_STEPS)
        if not numbers.ndim:
            return self._flat[state_at[numbers] : state_at[numbers + 1]]
        own = self._flat[state_at[block.start] : state_at[block.start + block.count]]
        if len(own) < block.count * len(block.domain):  # the state counts differ: pad with zeros
            own, ragged = np.zeros((block.count, len(block.domain))), own
            own[ragged_arange(self._variables.sizes[block.start : block.start + block.count])] = ragged
        whole = own.reshape(*block.shape, len(block.domain))
        return whole if key == block.name else np.asarray(whole.reshape(-1, len(block.domain))[numbers - block.start])

    def _joint(self, names: tuple[str, ...]) -> Array:
        wanted = [number for name in names for number in self._find(name)[1].ravel().tolist()]
        if len(wanted) == 1:
            return self[self._variables.name_of(wanted[0])]
        for numbers, table in self._joints.items():
            if sorted(numbers) == sorted(wanted):
                return table.transpose([numbers.index(number) for number in wanted])
        raise NoSuchResult("this joint marginal was not computed", hint=f"ask for it: infer(joint=[{names!r}])")

    def _named_joints(self) -> Iterator[tuple[str, list[str], Array]]:
        """Each joint's name, the labels of its entries, and their probabilities."""
        for numbers, table in self._joints.items():
            labels = [
                self._variables.block_of(n).domain.labels[:size] for n, size in zip(numbers, table.shape, strict=True)
            ]
            yield ",".join(map(self._variables.name_of, numbers)), list(map(",".join, product(*labels))), table

    def _rows(self) -> Iterator[tuple[str, dict[str, float]]]:
        probabilities, real = iter(self._flat.tolist()), set(self._variables.real.tolist())
        for number, (name, labels) in enumerate(zip(self._variables.names(), self._variables.labels(), strict=True)):
            row = dict(zip(labels, probabilities, strict=False))
            yield name, {"value": sum(float(end) * share for end, share in row.items())} if number in real else row

    def _joint_rows(self) -> dict[str, dict[str, float]]:
        return {
            name: dict(zip(labels, table.ravel().tolist(), strict=True)) for name, labels, table in self._named_joints()
        }

    def to_dict(self) -> dict[str, Any]:
        keys = ("method", "exact", "converged", "iterations", "seconds", "log_z")
        joints = {"joint": self._joint_rows()} if self._joints else {}
        return {
            **{key: getattr(self, key) for key in keys},
            **self._diagnostics(),
            "marginals": dict(self._rows()),
            **joints,
        }

    def _csv(self) -> str:
        rows = [*self._rows(), *self._joint_rows().items()]
        return outputs.csv_text(
            ["variable", "value", "probability"], ((n, *entry) for n, own in rows for entry in own.items())
        )

    def _arrays(self) -> dict[str, Array]:
        return {**self, **{name: table for name, _, table in self._named_joints()}}

    def _expected_states(self, block: Block) -> Array:
        if isinstance(block.domain, Interval):
            return self._flat[self._variables.state_at[block.numbers] + 1]
        return np.asarray(self[block.name] @ np.arange(len(block.domain)))

    def _probabilities(self) -> Array:
        return self._flat

    def _uai(self, extension: str) -> str:
        if extension == ".pr":
            if self.log_z is None:
                raise Error(f"'{self.method}' gives no log Z to write")
            return uai_results.write_log_z(self.log_z)
        return uai_results.write_marginals(self._flat, self._variables.sizes)


class _States(Result):
    """One or more assignments."""

    def __init__(self, variables: Variables, answer: Assignments, seconds: float) -> None:
        super().__init__(variables, answer, seconds)
        self._states = answer.states

    def _values(self, key: str) -> Array:
        block, numbers = self._find(key)
        return block.domain.at(self._states[:, numbers])

    def _labels(self) -> list[list[str]]:
        """[assignments][variables]"""
        labels = np.empty(self._states.shape, object)
        for block in self._variables.blocks.values():
            own = slice(block.start, block.start + block.count)
            labels[:, own] = block.domain.labels_at(self._states[:, own])
        return list(labels.tolist())

    def _probabilities(self) -> Array:
        state_at = self._variables.state_at
        return np.bincount((self._states + state_at[:-1]).ravel(), minlength=state_at[-1]) / len(self._states)


class Best(_States):
    """`best["s"]` holds values. `bound` is an upper bound on the best score, or None if none is known."""

    extensions = (*Result.extensions, ".MAP", ".MPE")

    def __init__(self, variables: Variables, answer: Assignments, seconds: float, score: float) -> None:
        super().__init__(variables, answer, seconds)
        self.score = score
        self.bound = score if self.exact else None if answer.bound is None else max(score, float(answer.bound))

    def __repr__(self) -> str:
        return f"<Best assignment of {len(self._variables):,} variables: {self._status()}; score = {self.score:.6g}>"

    def __getitem__(self, key: str) -> Any:
        values = self._values(key)[0]
        return values if values.ndim else values.item()

    def to_dict(self) -> dict[str, Any]:
        keys = ("method", "exact", "converged", "iterations", "seconds", "score", "bound")
        assignment = dict(zip(self._variables.names(), self._labels()[0], strict=True))
        return {**{key: getattr(self, key) for key in keys}, "assignment": assignment}

    def _csv(self) -> str:
        return outputs.csv_text(["variable", "value"], self.to_dict()["assignment"].items())

    def _expected_states(self, block: Block) -> Array:
        return self._states[0, block.numbers] / (REAL_STEPS if isinstance(block.domain, Interval) else 1)

    def _uai(self, extension: str) -> str:
        if any("[" in name for name in self):
            raise Error(
                "this kind of file holds every variable, and 'over' names only some", hint="write .json or .csv"
            )
        return uai_results.write_assignment(self._states[0], extension[1:].upper())


class Samples(_States):
    """`draws["s"]` has an axis for the draws, then those of `s`. Inputs that are the child of a `prob` are here too."""

    def __init__(self, variables: Variables, answer: Assignments, seconds: float, inputs: dict[str, Array]) -> None:
        super().__init__(variables, answer, seconds)
        self._inputs = inputs

    def __repr__(self) -> str:
        return f"<Samples: {len(self._states):,} of {len(self._variables):,} variables: {self._status()}>"

    def __iter__(self) -> Iterator[str]:
        return iter([*self._variables.blocks, *self._inputs])

    def __len__(self) -> int:
        return super().__len__() + len(self._inputs)

    def __getitem__(self, key: str) -> Array:
        return self._inputs[key] if key in self._inputs else self._values(key)

    def _table(self) -> tuple[list[str], list[list[Any]]]:
        names, rows = list(self._variables.names()), self._labels()
        for name, values in self._inputs.items():
            names += [element_name(name, index) for index in np.ndindex(values.shape[1:])]
            for row, own in zip(rows, values.reshape(len(rows), values[0].size).tolist(), strict=True):
                row += own if values.dtype.kind == "f" else map(label, own)
        return names, rows

    def to_dict(self) -> dict[str, Any]:
        names, rows = self._table()
        return {
            "method": self.method,
            "exact": self.exact,
            **self._diagnostics(),
            "samples": [dict(zip(names, row, strict=True)) for row in rows],
        }

    def _csv(self) -> str:
        return outputs.csv_text(*self._table())

    def _expected_states(self, block: Block) -> Array:
        """The first draws side by side, with a grey line between them."""
        draws = self._states[:16, block.numbers].astype(float)
        framed = np.pad(draws, [(0, 0), (0, 0), (0, 1)], constant_values=(len(block.domain) - 1) / 2)
        return np.hstack(list(framed))[:, :-1]


class Ranking(_States):
    """The list that `top` returns, as one result to print or save. It stands for its best."""

    extensions = (".json", ".npz", ".csv")

    def __init__(self, results: list[Best]) -> None:
        first, states = results[0], np.concatenate([own._states for own in results])
        super().__init__(first._variables, Assignments(states, method=first.method), first.seconds)
        self.results = results

    def __getitem__(self, key: str) -> Array:
        return self._values(key)

    def to_dict(self) -> dict[str, Any]:
        each = [own.to_dict() for own in self.results]
        return {**each[0], "top": [{key: own[key] for key in ("score", "assignment")} for own in each]}

    def _csv(self) -> str:
        rows = ([own.score, *labels] for own, labels in zip(self.results, self._labels(), strict=True))
        return outputs.csv_text(["score", *self._variables.names()], rows)
