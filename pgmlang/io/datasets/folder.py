"""A folder with one example a file: `.npz` files, or a subfolder of pictures or arrays for each field."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pgmlang.base.errors import Error, did_you_mean, listing
from pgmlang.base.limits import Budget
from pgmlang.graph.arrays import Array
from pgmlang.graph.examples import Examples, Field
from pgmlang.io import files, images, inputs, npy, outputs
from pgmlang.io.datasets import objects
from pgmlang.io.datasets.prediction import Prediction
from pgmlang.io.datasets.protocol import Request, Stored
from pgmlang.io.text_input import Wanted

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_LABELS = re.compile(r"label|mask|annot|target|truth|\bgt\b|class", re.I)  # in the name of a subfolder
_MOST_MASK_LEVELS = 8  # a mask with more grey levels than this is taken to be blurred

log = logging.getLogger("pgmlang")


def check(request: Request) -> None:
    request.allow("folder", *(field.name for field in request.fields))


def read(path: Path, request: Request) -> Examples:
    listed = _list_folder(path)
    archives = [file for file in listed if files.extension(file) == ".npz"]
    names = [field.name for field in request.fields]
    if archives:
        sources = [dict.fromkeys(names, file) for file in archives]
    else:
        sources = _files_by_example(_subfolders(path, listed, request)) if listed else []
    examples, held, budget = [], 0, Budget()
    for source in sources:
        if archives:
            example = npy.read_archive(source[names[0]], names)
        else:
            example = {
                f.name: _array(source[f.name], f, request.word("encoding")) for f in request.fields if f.name in source
            }
        held += sum(array.size for array in example.values() if array is not None)
        budget.require(16.0 * held, "this data set", str(path), "use fewer or smaller examples")
        examples.append(example)
    return objects.by_example(examples, request.fields, _Folder(sources, bool(archives)))


def _list_folder(folder: Path) -> list[Path]:
    """List a folder without hidden and system files, in natural order: 2 before 10."""
    try:
        entries = [path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in _CLUTTER]
    except OSError as failure:
        raise Error(f"cannot read the folder: {files.reason(failure)}", str(folder)) from None
    return sorted(entries, key=lambda path: (re.sub(r"\d+", lambda n: n[0].zfill(30), path.name.lower()), path.name))


def _subfolders(path: Path, listed: Sequence[Path], request: Request) -> dict[str, Path]:
    """Return each field's subfolder: by an option, else by name, else the only one that is left."""
    free = {folder.name: folder for folder in listed if folder.is_dir()}
    known, bound = list(free), {}
    for field in request.fields:
        chosen, lower = request.word(field.name), field.name.lower()
        spellings = [lower, lower + "s", lower + "es", lower.removesuffix("s"), lower.removesuffix("y") + "ies"]
        name = chosen or next((name for spelt in spellings for name in free if name.lower() == spelt), None)
        if name and (path / name).is_dir():
            bound[field.name] = free.pop(name, path / name)
        elif name and known and (request.labelled or not field.variable):
            raise Error(f"there is no subfolder '{name}'{did_you_mean(name, known)}", str(path))
    for group in (request.inputs, request.variables):
        left = [field for field in group if field.name not in bound]
        if len(left) != 1 or (known and request.word(left[0].name)):
            continue
        fitting = [name for name in free if bool(_LABELS.search(name)) == left[0].variable] or list(free)
        if len(fitting) == 1:
            log.info("%s: '%s' is read from the subfolder %s", path, left[0].name, fitting[0])
            bound[left[0].name] = free.pop(fitting[0])
        elif not known and not bound:
            bound[left[0].name] = path
    for field in request.fields:
        if field.name not in bound and not (field.variable and bound):
            has = f"it has {listing(known)}" if known else "it has no subfolders and no .npz files"
            raise Error(f"no subfolder holds '{field.name}' ({has})", str(path), f"name one with -D {field.name}=NAME")
    return {field.name: bound[field.name] for field in (*request.inputs, *request.variables) if field.name in bound}


def _numbers(file: Path) -> str:
    return " ".join(str(int(number)) for number in re.findall(r"\d+", files.stem(file))) or files.stem(file)


def _files_by_example(folders: Mapping[str, Path]) -> list[dict[str, Path]]:
    """Group the files by example: those with the same stem, or else with the same numbers in their names."""
    listed = {name: [file for file in _list_folder(folder) if not file.is_dir()] for name, folder in folders.items()}
    stems = [set(map(files.stem, paths)) for paths in listed.values()]
    key = files.stem if set.intersection(*stems) else _numbers
    examples: dict[str, dict[str, Path]] = {}
    for name, paths in listed.items():
        for file in paths:
            if (other := examples.setdefault(key(file), {}).setdefault(name, file)) != file:
                raise Error(f"this file and {other.name} belong to the same example", str(file), "rename or remove one")
    for example in examples.values():
        if lacking := [folder for name, folder in folders.items() if name not in example]:
            raise Error(f"no file in {lacking[0]} matches this one", str(next(iter(example.values()))))
    return list(examples.values())


def _array(file: Path, field: Field, encoding: str | None) -> Array:
    if field.kind != "real" and len(field.shape) == 2:
        data = files.read_bytes(file)
        if inputs.is_picture(data, files.extension(file)):
            levels = images.levels(data, str(file), palette=field.kind != "bool")
            if field.kind == "bool":  # JPEG and resizing blur the edges of a black and white mask
                return levels > (127 if levels.max() == 255 and len(np.unique(levels)) > _MOST_MASK_LEVELS else 0)
            return levels.astype(np.result_type(levels, np.uint8))
    return inputs.read(
        file, Wanted(field.name, field.shape, text=field.kind in ("text", "auto")), encoding, files.DATA_ENCODING
    )


class _Folder(Stored):
    format = "folder"

    def __init__(self, sources: Sequence[Mapping[str, Path]], archives: bool) -> None:
        self.sources, self.archives, self.count = sources, archives, len(sources)

    def _file(self, example: int, name: str | None = None) -> Path:
        return self.sources[example].get(name or "") or next(iter(self.sources[example].values()))

    def place(self, example: int, name: str | None = None, entry: int = 0) -> str:
        return str(self._file(example, name))

    def files(self, predictions: Mapping[str, Prediction]) -> dict[str, bytes]:
        """Return the predictions as files that are named as the first input's are.

        Several variables get a subfolder each, unless they share an .npz.
        """
        contents = {}
        for at in range(self.count):
            stem, named = files.stem(self._file(at)), dict[str, Array]()
            for name, whole in predictions.items():
                named |= whole.between(at, at + 1).arrays(name, whole.column.shapes[at].tolist())
            if self.archives:
                kept = npy.read_archive(self._file(at), self.sources[at].keys() - predictions.keys())
                contents[f"{stem}.npz"] = outputs.npz({n: a for n, a in kept.items() if a is not None} | named)
                continue
            for key, array in named.items():
                name, dot, part = key.partition(".")
                extension, content = _picture_or_array(array)
                contents[f"{name + '/' if len(predictions) > 1 else ''}{stem}{dot}{part}{extension}"] = content
        return contents


def _picture_or_array(array: Array) -> tuple[str, bytes]:
    if array.ndim == 2 and array.size and array.dtype.kind in "bi" and 0 <= array.min() <= array.max() <= 255:
        return ".png", images.png(array if array.dtype == bool else array / 255)
    return ".npy", npy.write(array)
