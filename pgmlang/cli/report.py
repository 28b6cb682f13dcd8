"""Results as text for a terminal. Long ones are cut, since `--json` and `-o` give them whole."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest

import numpy as np

from pgmlang.api.results import Beliefs, Best, Samples
from pgmlang.base.errors import plural
from pgmlang.inference.options import RELAXED

_MOST_LINES = 1000
_MOST_COLUMNS = 100
_MOST_BARS = 150
_REST = "use --json or -o FILE for all"

Rows = Iterable[tuple[str, list[tuple[str, float]]]]


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)[1:-1]


def columns(rows: Iterable[Sequence[str]]) -> list[str]:
    rows = [list(map(_printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def headline(result: Beliefs | Best | Samples) -> str:
    if isinstance(result, Samples):
        return f"{plural(len(result._states), 'draw')} ({result._status()})"
    name, value = ("log Z", result.log_z) if isinstance(result, Beliefs) else ("score", result.score)
    if value is None:
        return f"log Z is unknown ({result._status()})"
    bound = result.bound if isinstance(result, Best) and not result.exact else None
    limit = "" if bound is None else f"; none is above {round(bound, 6) + 0.0:.10g}"
    return f"{name} = {round(value, 6) + 0.0:.10g} ({result._status()}{limit})"


def not_converged(method: str, where: str = "") -> str:
    """Returns the warning that a method did not converge, with advice that suits the method."""
    if method in RELAXED:
        return f"warning: '{method}' took all its steps without converging{where}; -O steps=N allows more"
    advice = {
        "gibbs": "the chains disagree, or may be stuck; try -O seconds=30, or -O block=4096",
        **dict.fromkeys(("icm", "anneal"), "it was stopped short of a local optimum; allow more iterations or seconds"),
        **dict.fromkeys(("graphcut", "trws"), "allow more iterations or seconds"),
    }.get(method, "try -O iterations=1000, -O damping=0.8 or -O schedule=sequential")
    return f"warning: '{method}' did not converge{where}; {advice}"


def text(result: Beliefs | Best | Samples) -> str:
    body = (
        _beliefs(result)
        if isinstance(result, Beliefs)
        else _best(result)
        if isinstance(result, Best)
        else _samples(result)
    )
    return "\n".join([*body, headline(result)])


def _probability(p: float) -> str:
    return f"{p:.4f}" if p == 0 or abs(p) >= 5e-5 else f"{p:.0e}"


def _table(rows: Rows) -> list[str]:
    return columns([name, *(f"{value} {_probability(p)}" for value, p in row)] for name, row in rows)


def _bars(rows: Rows) -> list[str]:
    """Returns a line for each value, with a bar in eighths of a character."""
    entries = [("" if at else name, value, p) for name, row in rows for at, (value, p) in enumerate(row)]
    lines = columns([name, value, _probability(p)] for name, value, p in entries)
    widest = max(map(len, lines), default=0)
    room = min(max(shutil.get_terminal_size().columns - widest - 3, 10), 40)
    full, parts = ("█", " ▏▎▍▌▋▊▉") if "utf" in (sys.stdout.encoding or "").lower() else ("#", "    ####")
    eighths = (divmod(round(8 * room * p), 8) for _, _, p in entries)
    return [
        f"{line:{widest}}  {full * n}{parts[rest]}".rstrip() for line, (n, rest) in zip(lines, eighths, strict=True)
    ]


def _beliefs(beliefs: Beliefs) -> list[str]:
    count = len(beliefs._variables)
    shown = count if count <= _MOST_LINES else 20
    rows = islice(beliefs._rows(), shown)
    # Programs may parse what is piped, so only a terminal gets bars.
    barred = sys.stdout.isatty() and beliefs._variables.state_at[-1] <= _MOST_BARS and not len(beliefs._variables.real)
    lines = (_bars if barred else _table)((name, list(islice(row.items(), _MOST_COLUMNS))) for name, row in rows)
    if shown < count or beliefs._variables.sizes.max(initial=0) > _MOST_COLUMNS:
        lines.append(
            f"... of {plural(count, 'variable')} with up to {beliefs._variables.sizes.max():,} values; {_REST}"
        )
    for name, row in beliefs._joint_rows().items():
        table = columns([values, _probability(p)] for values, p in islice(row.items(), _MOST_LINES))
        lines += [f"joint {_printable(name)}", *("  " + line for line in table)] + [f"  ...; {_REST}"] * (
            len(row) > _MOST_LINES
        )
    return lines


def _best(best: Best) -> list[str]:
    lines = []
    for block in best._variables.blocks.values():
        name, states = _printable(block.name), best._states[0, block.numbers]
        if not block.shape:
            lines.append(f"{name} = {_printable(block.domain.labels_at(states).item())}")
        elif (
            len(block.shape) <= 2
            and block.count <= _MOST_LINES * len(block.shape) ** 2
            and max(block.shape) <= _MOST_LINES
        ):
            table = columns(block.domain.labels_at(np.atleast_2d(states)).tolist())
            lines += (
                [f"{name} = {' '.join(table[0].split())}"]
                if len(block.shape) == 1
                else [f"{name} =", *("  " + row for row in table)]
            )
        else:
            lines.append(f"{name}: {' x '.join(map(str, block.shape))} values; {_REST}")
    return lines


def _samples(samples: Samples) -> list[str]:
    names, rows = samples._table()
    return columns([names, *([cell if isinstance(cell, str) else f"{cell:.6g}" for cell in row] for row in rows)])
