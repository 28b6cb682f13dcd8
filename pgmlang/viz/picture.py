"""A finished picture, and the files that it can be."""

from __future__ import annotations

import html
import io
import logging
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgmlang.base.errors import Error, did_you_mean
from pgmlang.io import files
from pgmlang.viz import palette

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXTENSIONS = (".svg", ".png", ".pdf", ".html", ".dot")

_DPI, _MOST_PIXELS = 160, 5000  # along a side
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "pgmlang",  # or the same picture would differ from run to run
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],  # text is measured in the first, which is the widest
    "font.size": 13,
    "text.color": palette.INK,
    "axes.edgecolor": palette.LINE,
    "axes.titlesize": 13,
    "axes.formatter.useoffset": False,
    "grid.color": palette.TRACK,
}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}</title>
<style>body {{ margin: 0; background: #fff }} svg {{ display: block; margin: auto; width: 98vw; height: 98vh }}</style>
{}</html>
"""
_styling = threading.RLock()


@contextmanager
def _styled() -> Iterator[None]:
    """Applies our style for a while. The user's global settings could break the layout or run names through TeX."""
    import matplotlib.style

    with _styling, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def printable(text: object, width: int = 32) -> str:
    """Returns the text on one short line that is valid in XML. Its end is kept, since indices and values are there."""
    words = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))
    return words if len(words) <= width else words[: width - 1 - width // 3] + "…" + words[-(width // 3) :]


def check_path(path: Path, extension: str) -> None:
    if extension not in EXTENSIONS:
        raise Error(f"a picture is written as {', '.join(EXTENSIONS)}{did_you_mean(extension, EXTENSIONS)}", str(path))


def for_notebook(make: Callable[[], Picture]) -> str | None:
    """Returns the picture as SVG. If drawing fails it returns None, and the notebook shows text instead."""
    try:
        return make()._repr_svg_()
    except Exception:
        logging.getLogger("pgmlang").debug("no picture for the notebook", exc_info=True)
        return None


class Picture:
    """A drawing that a `show` method returns. A notebook displays it, and `save` writes it.

    Examples:
        >>> pgmlang.load("sprinkler").show(view="graph")
        <Picture of Sprinkler>
    """

    def __init__(self, title: str, draw: Callable[[], Figure], dot: Callable[[], str] | None = None) -> None:
        self._title, self._dot = printable(title, 80), dot
        with _styled():
            self._figure = draw()

    def __repr__(self) -> str:
        return f"<Picture of {self._title}>"

    def _repr_svg_(self) -> str:
        text = self._rendered("svg", Date=None, Creator=None, Format=None, Type=None).decode()
        opening, _, rest = text[text.index("<svg") :].partition(">")
        return f'{opening} role="img">\n <title>{html.escape(self._title)}</title>{rest}'

    def _rendered(self, format: str, **metadata: str | None) -> bytes:
        content, dpi = io.BytesIO(), min(_DPI, _MOST_PIXELS / max(self._figure.get_size_inches()))
        with _styled():
            self._figure.savefig(content, format=format, dpi=dpi, metadata=metadata)
        return content.getvalue()

    def _content(self, extension: str, path: Path) -> str | bytes:
        check_path(path, extension)
        match extension:
            case ".svg":
                return self._repr_svg_()
            case ".html":
                return _PAGE.format(html.escape(self._title), self._repr_svg_())
            case ".png":
                return self._rendered("png")
            case ".pdf":
                return self._rendered("pdf", CreationDate=None)
        if self._dot is None:
            raise Error("DOT holds a graph or plates, and this picture is neither", str(path), "write .svg or .png")
        return self._dot()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the picture to a file.

        Args:
            path: A file name that ends in `.svg`, `.png`, `.pdf` or `.html`. A graph or plates may also be written as
                Graphviz's `.dot`.

        Examples:
            >>> pgmlang.load("casino").show(view="plates").save("casino.dot")
        """
        if not isinstance(path, str | os.PathLike):
            raise Error(f"save takes a path, not {type(path).__name__}")
        files.write(Path(path), self._content(files.extension(Path(path)), Path(path)))
