"""The command `pgmlang format`."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pgmlang.base import limits
from pgmlang.base.errors import Error, plural
from pgmlang.io import files

_STDIN = Path("-")


def run(paths: Sequence[Path], check: bool, encoding: str | None) -> bool:
    """Format each file, going on past those that fail. Return whether all went well and, with `check`, none differs."""
    changed = failed = count = 0
    for path in _models(paths):
        count += 1
        try:
            old = _read(path)
            new = _formatted(old, Path("<stdin>") if path == _STDIN else path, encoding)
            if path == _STDIN and not check:
                sys.stdout.buffer.write(new)
                sys.stdout.buffer.flush()
            elif new != old:
                if not check:
                    files.write(path, new)
                changed += 1
                print(f"{'would format' if check else 'formatted'} {path}", file=sys.stderr)
        except Error as failure:
            failed += 1
            print(failure, file=sys.stderr)
    if _STDIN not in paths:
        done = f"{changed:,} {'to format' if check else 'formatted'}"
        print(f"{plural(count, 'file')}: {done}" + f", {failed:,} with errors" * bool(failed), file=sys.stderr)
    return not failed and not (check and changed)


def _models(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the files that are named, and the models in the folders."""
    from pgmlang.editor.folders import models_in

    for path in paths:
        yield from models_in(path) if path != _STDIN and path.is_dir() else [path]


def _read(path: Path) -> bytes:
    if path == _STDIN:
        data = sys.stdin.buffer.read(limits.MODEL_BYTES + 1)
        if len(data) > limits.MODEL_BYTES:
            raise Error(f"the model's text is longer than {limits.MODEL_BYTES // 2**20} MB", "<stdin>")
        return data
    data = files.read_model_text(path)
    if files.extension(path) != ".pgm":
        raise Error("only .pgm files can be formatted", str(path), f"if it is a model: pgmlang format - < {path}")
    return data


def _formatted(data: bytes, path: Path, encoding: str | None) -> bytes:
    """Return the content laid out, with the encoding, the byte-order mark and the line ends that it had."""
    from pgmlang.editor.formatter import formatted

    text = formatted(files.decode(data, path, encoding, files.MODEL_ENCODING))
    codec = files.codec_name(encoding or "utf-8")
    if codec == "utf-16":  # Python would write this machine's byte order
        codec = "utf-16-be" if data.startswith(codecs.BOM_UTF16_BE) else "utf-16-le"
    old = data.decode(codec)
    text = "\ufeff" * old.startswith("\ufeff") + text.replace("\n", "\r\n" if "\r\n" in old else "\n")
    try:
        return text.encode(codec)
    except UnicodeError:  # composing accents can make a letter that the encoding lacks
        raise Error(f"the formatted text cannot be written as {encoding}", str(path), "save it as UTF-8") from None
