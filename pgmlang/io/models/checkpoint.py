"""Reads and writes a checkpoint of training: a zip of a JSON manifest and `.npy` arrays, with no pickle.

docs/formats.md describes every member.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pgmlang.base.errors import Error
from pgmlang.graph.arrays import Array
from pgmlang.io import files, npy
from pgmlang.io.models import manifests
from pgmlang.io.models.manifests import require

VERSION = 1
_FORMAT, _MANIFEST = "pgmlang checkpoint", "checkpoint.json"
_GROUPS = ("params", "best", "optimiser")
_NUMBER = int | float


@dataclass(frozen=True, eq=False)
class Checkpoint:
    run: dict[str, Any]  # what was being trained, how, and on what
    history: list[dict[str, Any]]  # of the stages that are done
    params: Mapping[str, Array]
    stage: dict[str, Any] | None = None  # the progress of the stage under way
    best: Mapping[str, Array] = field(default_factory=dict)  # that stage's best weights on the dev data
    optimiser: Mapping[str, Array] = field(default_factory=dict)


def check_path(path: Path) -> None:
    if path.suffix.lower() in (".pgm", ".pgmz", ".gz"):
        raise Error(f"a checkpoint cannot be a {path.suffix} file", str(path), f"name it {path.stem}.ckpt")
    files.check_folder(path)


def write(path: Path, saved: Checkpoint) -> None:
    """Write a checkpoint, uncompressed: weights hardly shrink, and training waits for the write."""
    manifest = {"format": _FORMAT, "version": VERSION, "run": saved.run, "history": saved.history, "stage": saved.stage}
    manifest |= {group: list(getattr(saved, group)) for group in _GROUPS}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifests.write(manifest))
        for group in _GROUPS:
            for number, values in enumerate(getattr(saved, group).values()):
                npy.add(archive, f"{group}/{number}", values)
    files.write(path, content.getvalue())


def damaged(path: Path, detail: object) -> Error:
    cause = f"this checkpoint is damaged, or is no checkpoint: {detail}"
    return Error(cause, str(path), "name another file, or delete this one to start afresh")


def read(path: Path) -> Checkpoint:
    with manifests.refusing(path, damaged):
        try:
            with zipfile.ZipFile(path) as archive:
                return _read(archive, path)
        except (PermissionError, IsADirectoryError) as failure:
            raise Error(f"cannot read the checkpoint: {files.reason(failure)}", str(path)) from None


def _read(archive: zipfile.ZipFile, path: Path) -> Checkpoint:
    require(_MANIFEST in archive.namelist(), f"it lacks {_MANIFEST}")
    require(sum(member.file_size for member in archive.infolist()) <= path.stat().st_size, "it is compressed")
    manifest = manifests.read(archive.read(_MANIFEST), path, _FORMAT, VERSION, "checkpoint")
    params, best, optimiser = (
        {str(name): manifests.array(archive, f"{group}/{at}.npy").copy() for at, name in enumerate(manifest[group])}
        for group in _GROUPS
    )
    weights = [*params.values(), *best.values()]
    require(
        all(array.dtype == float and np.isfinite(array).all() for array in weights), "a weight is not a finite number"
    )
    history, stage = list(map(dict, manifest["history"])), manifest["stage"]
    require(all(map(_is_entry, history)), "its history is not whole")
    require(stage is None or _is_stage(stage, bool(best)), "its stage is not whole")
    return Checkpoint(dict(manifest["run"]), history, params, stage, best, optimiser)


def _is_entry(entry: Mapping[str, Any]) -> bool:
    return isinstance(entry["seconds"], _NUMBER) and {"method", "iterations", "converged", "inference"} <= entry.keys()


def _is_stage(stage: Mapping[str, Any], has_best: bool) -> bool:
    numbers = [stage["seconds"], stage["threshold"] or 0, *stage["curve"], *(value for _, value in stage["checks"])]
    steps = [step for step, _ in stage["checks"]]
    return (
        all(isinstance(number, _NUMBER) for number in numbers)
        and all(type(step) is int and 0 <= step <= len(stage["curve"]) for step in steps)
        and isinstance(stage["measure"], str | None)
        and (stage["kept"] in steps if has_best else not steps)
    )
