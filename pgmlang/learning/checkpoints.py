"""Says which training a checkpoint belongs to. A later release must give the same for the same training."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from pgmlang.base.errors import Error
from pgmlang.base.types import PathLike, path_of
from pgmlang.language.compiled import Compiled
from pgmlang.learning.optim.checkpointing import FileKeeper
from pgmlang.learning.optim.monitor import Keeper
from pgmlang.learning.options import Training


def keeper(path: PathLike | None, resume: bool, compiled: Compiled, planned: Sequence[Training], seed: int) -> Keeper:
    if not isinstance(resume, bool | np.bool_):
        raise Error(f"resume is True or False, not {resume!r}", hint="name the file with checkpoint=")
    if path is None:
        if resume:
            raise Error("there is no checkpoint to resume from", hint="name one with --checkpoint FILE (checkpoint=)")
        return Keeper()
    run = {
        "model": _digest({**compiled.constants, "": compiled.source.text}),
        "weights": _digest(compiled.weights.params) if compiled.weights else None,
        "stages": [{"method": stage.method, "options": _options(stage)} for stage in planned],
        "seed": seed,
    }
    return FileKeeper(path_of(path, "checkpoint"), bool(resume), run)


def _digest(named: Mapping[str, object]) -> str:
    found = hashlib.sha256()
    for name in sorted(named):
        values = np.asarray(named[name])
        found.update(repr((name, values.shape)).encode())
        numeric = values.dtype.kind in "biuf"
        found.update(values.astype("<f8").tobytes() if numeric else ascii(values.tolist()).encode())
    return found.hexdigest()[:32]


def _options(stage: Training) -> dict[str, Any]:
    """Those that are not defaults, so that a new option makes no difference."""
    given = {own.name: getattr(stage, own.name) for own in fields(stage) if getattr(stage, own.name) != own.default}
    return {name: sorted(value) if isinstance(value, tuple) else value for name, value in given.items()}
