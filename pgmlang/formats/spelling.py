"""How people and spreadsheets write numbers, values and separators, in inputs and data sets alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from pgmlang.errors import Error
from pgmlang.ir.arrays import Array
from pgmlang.ir.variables import Domain

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|inf|infinity)", re.I | re.A)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # 1,234 may be a thousand or about one
STATED_SEPARATOR = re.compile(r'(?i)"?sep=(.)"?\n')
_TRUTHS = {"true": "1", "false": "0"}


def _plain(cell: str) -> str:
    return _TRUTHS.get(cell.lower(), cell).replace("\u2212", "-")


def state_of(cell: str, domain: Domain) -> int:
    """A value of a domain may be written in another letter case, if that leaves no doubt."""
    state = domain.state(cell)
    if state < 0 and domain.array.dtype.kind != "U":
        text = _plain(cell).replace(",", ".")
        return domain.state(float(text) if _NUMBER.fullmatch(text) and not _GROUPED.fullmatch(cell) else text)
    matches = [at for at, text in enumerate(domain.labels) if text.lower() == cell.lower()] if state < 0 else []
    return matches[0] if len(matches) == 1 else state


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_plain(cell)))


def plain_numbers(cells: Sequence[str]) -> Array | None:
    """The quick way, for numbers as programs write them. None if any cell is something else."""
    if "_" not in "".join(cells):  # Python reads 1_0 as ten
        with suppress(ValueError):
            return np.fromiter(map(float, cells), np.float64, len(cells))
    return None


def parse_numbers(cells: Sequence[str], refuse: Callable[[str, str, str | None], Error]) -> list[float]:
    """A decimal comma is read where it leaves no doubt. `refuse` makes the error from a cell, a cause and a hint."""
    plain = {cell: _plain(cell) for cell in cells}
    if (wrong := next((cell for cell, text in plain.items() if not _NUMBER.fullmatch(text)), None)) is not None:
        raise refuse(wrong, f"'{wrong[:40]}' is not a number", None)
    commas = [cell for cell in plain if "," in cell]
    if commas and (all(map(_GROUPED.fullmatch, commas)) or any("." in cell for cell in plain)):
        raise refuse(commas[0], f"the comma in '{commas[0]}' may mark decimals or thousands", "use decimal points only")
    return [float(plain[cell].replace(",", ".")) for cell in cells]


def find_separator(text: str, is_value: Callable[[str], bool] | None) -> str:
    """Judged by the last lines, since titles come first. A comma yields to the others: it may be a decimal mark."""
    lines = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in text.rstrip()[-100_000:].split("\n")[-20:]]
    lines = [line for line in lines if line.strip()]
    if is_value:
        lines = [line for line in lines if any(map(is_value, re.split(r"[\s,;|]+", line)))] or lines
    for separator in "\t;|":
        if lines and all(separator in line.strip() for line in lines):
            return separator
    if is_value and lines and all(" " in line and all(map(is_value, line.split())) for line in lines):
        return " "
    found = next((separator for separator in ",;\t" if any(separator in line for line in lines)), None)
    return found or (" " if is_value and any(" " in line and not is_value(line) for line in lines) else ",")


def without_padding(text: str) -> str:
    """The csv module refuses spaces after a closing quote."""
    return re.sub(r'" +(?=[,;\t|]|$)', '"', text, flags=re.M)


def only_spaces(text: str) -> str:
    """For cells between white space: with spaces for tabs, and none at the end of a line."""
    return re.sub(r"(?m) +$", "", text.replace("\t", " "))


def is_pandas_header(cells: Sequence[str]) -> bool:
    """`,0,1,2`, which pandas writes above columns that have no names."""
    return len(cells) > 1 and list(cells) == ["", *map(str, range(len(cells) - 1))]
