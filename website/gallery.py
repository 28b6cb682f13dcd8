"""A page of every bundled model: its opening comment, its picture and its text."""

import html
from itertools import takewhile

import pgmlang

_OPENING = """# Gallery

These models come with pgmlang. Their names work in place of a file, as in `pgmlang check ising` and
`pgmlang.load("ising")`. Small ones are drawn as graphs, and the others as [plates](docs/pictures.md).
"""


def _entry(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    comment = [line[1:] for line in takewhile(lambda line: line.startswith("#"), lines)]
    prose = " ".join(line.strip() for line in comment if not line.startswith("  "))
    commands = "\n".join(line.strip() for line in comment if line.startswith("  "))
    source = "\n".join(lines[len(comment) :])
    return [
        f"## {path.stem}",
        html.escape(prose, quote=False),
        f"![The model {path.stem}](gallery/{path.stem}.svg)",
        f"```pgm\n{source}\n```",
        f"```text\n{commands}\n```" if commands else "",
    ]


def build(folder):
    """The page, as if it stood in the repository's root, and its pictures by their paths."""
    paths = sorted(folder.glob("*.pgm"))
    # As a notebook displays them, which runs no inference.
    pictures = {f"gallery/{path.stem}.svg": pgmlang.load(path)._repr_svg_() for path in paths}
    if missing := [path for path, picture in pictures.items() if picture is None]:
        raise RuntimeError(f"could not draw {', '.join(missing)}")
    return "\n\n".join([_OPENING, *(part for path in paths for part in _entry(path))]), pictures
