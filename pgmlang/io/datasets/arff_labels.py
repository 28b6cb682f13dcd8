"""Finds the labels among an ARFF file's attributes: Mulan names them in XML, and MEKA counts them with `-C`."""

from __future__ import annotations

import logging
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from xml.parsers import expat

from pgmlang.base.errors import Error, did_you_mean, listing, plural
from pgmlang.io import files
from pgmlang.io.datasets.arff_syntax import Header

_COUNT = r"[-+]?[0-9]{1,9}"
_HINT = "name Mulan's XML file with -D labels=FILE, or count them: -D labels=6 is the first six, -6 the last six"

log = logging.getLogger("pgmlang")


def positions(path: Path, header: Header, option: str | None) -> list[int]:
    """Return the indices of the attributes that are labels, in ascending order."""
    if option is not None and re.fullmatch(_COUNT, option):
        return _counted(int(option), header, path)
    if option is not None:
        beside = path.parent / option
        return _named(beside if beside.is_file() and not Path(option).exists() else Path(option), header)
    neighbours = sorted(file for file in path.parent.glob("*.[xX][mM][lL]*") if files.extension(file) == ".xml")
    if namesakes := [file for file in neighbours if _is_namesake(file, path)]:
        return _named(max(namesakes, key=lambda file: len(files.stem(file))), header)
    options = header.relation.partition(":")[2]
    stated = re.search(rf"(?<!\S)-C\s+({_COUNT})\b", options) or re.search(rf"(?<!\S)-c\s+({_COUNT})\b", options)
    fitting = {}
    for file in neighbours:
        with suppress(Error):
            listed = _named(file, header)
            if not stated or len(listed) == abs(int(stated[1])):
                fitting[tuple(listed)] = file
    if len(fitting) > 1:
        raise Error(f"{listing(file.name for file in fitting.values())} name different labels", str(path), _HINT)
    for labels, file in fitting.items():
        log.info("%s: its labels are taken to be the %d that %s names", path, len(labels), file.name)
        return list(labels)
    if not stated:
        raise Error("no XML file beside it and no -C in its @relation says what the labels are", str(path), _HINT)
    if "weka.filters" in options:
        log.warning(
            "%s: '%s' is taken from @relation, but filters may have moved the labels; %s", path, stated[0], _HINT
        )
    return _counted(int(stated[1]), header, path)


def _is_namesake(xml: Path, path: Path) -> bool:
    """Whether an XML file is named for the data, as `yeast.xml` is for `yeast.arff` and `yeast-train.arff`."""
    return bool(re.match(rf"{re.escape(files.stem(xml))}($|[-_. ])", files.stem(path), re.I))


def _counted(count: int, header: Header, path: Path) -> list[int]:
    width = len(header.attributes)
    if not 0 < abs(count) < width:
        cause = f"{plural(abs(count), 'label')} among {plural(width, 'attribute')} leaves no labels or no features"
        raise Error(cause, str(path), _HINT)
    return list(range(count) if count > 0 else range(width + count, width))


def _named(xml: Path, header: Header) -> list[int]:
    known = Counter(attribute.name for attribute in header.attributes)
    names = _names(xml)
    for name, line in names.items():
        if known[name] != 1:
            cause = f"the data has {plural(known[name], 'attribute')} named '{name}'"
            raise Error(cause + ("" if known[name] else did_you_mean(name, known)), f"{xml}:{line}", _HINT)
    return [at for at, attribute in enumerate(header.attributes) if attribute.name in names]


def _names(xml: Path) -> dict[str, int]:
    """Return the name and line of every label, at any depth of a hierarchy."""
    parser, names = expat.ParserCreate(), {}

    def start(tag: str, attributes: dict[str, str]) -> None:
        if tag.rpartition(":")[2] == "label":
            names[attributes.get("name", "")] = parser.CurrentLineNumber

    def entity(*_: object) -> None:
        raise Error("entity declarations are not read", f"{xml}:{parser.CurrentLineNumber}")

    parser.StartElementHandler, parser.EntityDeclHandler = start, entity
    data = files.read_bytes(xml)
    text = files.decode(data, xml, files.xml_encoding(data), '<?xml version="1.0" encoding="{0}"?>').text
    try:
        parser.Parse(re.sub(r"<\?xml[^>\n]*\?>", "", text, count=1), True)
    except expat.ExpatError as failure:
        cause = f"this is not well-formed XML: {expat.ErrorString(failure.code)}"
        raise Error(cause, f"{xml}:{failure.lineno}") from None
    if not names:
        raise Error('it has no <label name="...">', str(xml), _HINT)
    return names
