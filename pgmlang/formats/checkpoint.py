"""A checkpoint of training: a zip of a JSON manifest and `.npy` arrays, with no pickle.

docs/formats.md describes every member.
"""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pgmlang.errors import Error
from pgmlang.formats import files, inputs
from pgmlang.ir.arrays import Array

VERSION = 1
_FORMAT, _MANIFEST = "pgmlang checkpoint", "checkpoint.json"
_GROUPS = ("params", "best", "optimiser")
_NUMBER = int | float


@dataclass(frozen=True, eq=False)
class Checkpoint:
    run: dict[str, Any]  # what was being trained, how, and on what
    history: list[dict[str, Any]]  # of the stages that are done
    params: Mapping[str, Array]
    stage: dict[str, Any] | None = None  # how far the next has come
    best: Mapping[str, Array] = field(default_factory=dict)  # its weights that did best on the dev data
    optimiser: Mapping[str, Array] = field(default_factory=dict)


def check_path(path: Path) -> None:
    if path.suffix.lower() in (".pgm", ".pgmz", ".gz"):
        raise Error(f"a checkpoint cannot be a {path.suffix} file", str(path), f"name it {path.stem}.ckpt")
    files.check_folder(path)


def write(path: Path, saved: Checkpoint) -> None:
    """Nothing is compressed: weights hardly shrink, and training waits."""
    manifest = {"format": _FORMAT, "version": VERSION, "run": saved.run, "history": saved.history, "stage": saved.stage}
    manifest |= {group: list(getattr(saved, group)) for group in _GROUPS}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1, allow_nan=False))
        for group in _GROUPS:
            for number, values in enumerate(getattr(saved, group).values()):
                with archive.open(f"{group}/{number}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(values), allow_pickle=False)
    files.write(path, content.getvalue())


def damaged(path: Path, detail: object) -> Error:
    cause = f"this checkpoint is damaged, or is no checkpoint: {detail}"
    return Error(cause, str(path), "name another file, or delete this one to start afresh")


def read(path: Path) -> Checkpoint:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, path)
    except Error:
        raise
    except (PermissionError, IsADirectoryError) as failure:
        raise Error(f"cannot read the checkpoint: {str(failure.strerror).lower()}", str(path)) from None
    except Exception as failure:  # zipfile raises many kinds, and so does a manifest of the wrong form
        raise damaged(path, f"it lacks {failure}" if isinstance(failure, KeyError) else failure) from None


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(what)


def _read(archive: zipfile.ZipFile, path: Path) -> Checkpoint:
    _require(_MANIFEST in archive.namelist(), f"it lacks {_MANIFEST}")
    _require(sum(own.file_size for own in archive.infolist()) <= path.stat().st_size, "it is compressed")
    manifest = json.loads(archive.read(_MANIFEST), parse_constant=int)  # which refuses NaN and Infinity
    version = manifest["version"]
    _require(manifest["format"] == _FORMAT and type(version) is int and version >= 1, "it has no known format")
    if version > VERSION:
        cause = f"this checkpoint has format version {version}, from a newer pgmlang; this one reads up to {VERSION}"
        raise Error(cause, str(path), "upgrade pgmlang")

    def array(name: str) -> Array:
        try:
            return inputs.npy(archive.read(name), path).copy()
        except Error:
            raise ValueError(f"{name} is not a whole array") from None

    params, best, optimiser = (
        {str(name): array(f"{group}/{number}.npy") for number, name in enumerate(manifest[group])} for group in _GROUPS
    )
    weights = [*params.values(), *best.values()]
    _require(all(own.dtype == float and np.isfinite(own).all() for own in weights), "a weight is not a finite number")
    history, stage = list(map(dict, manifest["history"])), manifest["stage"]
    _require(all(map(_is_entry, history)), "its history is not whole")
    _require(stage is None or _is_stage(stage, bool(best)), "its stage is not whole")
    return Checkpoint(dict(manifest["run"]), history, params, stage, best, optimiser)


def _is_entry(entry: Mapping[str, Any]) -> bool:
    return isinstance(entry["seconds"], _NUMBER) and {"method", "iterations", "converged", "inference"} <= entry.keys()


def _is_stage(stage: Mapping[str, Any], has_best: bool) -> bool:
    numbers = [stage["seconds"], stage["threshold"] or 0, *stage["curve"], *(value for _, value in stage["checks"])]
    steps = [step for step, _ in stage["checks"]]
    return (
        all(isinstance(own, _NUMBER) for own in numbers)
        and all(type(step) is int and 0 <= step <= len(stage["curve"]) for step in steps)
        and isinstance(stage["measure"], str | None)
        and (stage["kept"] in steps if has_best else not steps)
    )
