"""What the benchmarks share: the data, the clock and the tables that they print."""

import os
import sys
import time
from pathlib import Path

DATA = Path(os.environ.get("PGMLANG_DATA", Path(__file__).parents[2] / "shared" / "data"))


def need_data():
    if not DATA.is_dir():
        sys.exit(f"this benchmark needs the public data sets in {DATA} (or set PGMLANG_DATA)")
    return DATA


def timed(function):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def fastest(*functions, rounds=5):
    """The least time of each function. They take turns, so that a slow spell of the machine hits them all."""
    times = [[timed(function)[0] for function in functions] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def table(title, *headings):
    """Prints the head of a Markdown table, and returns a function that prints a row."""

    def row(*cells):
        print(
            "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
            flush=True,
        )

    print(f"\n{title}\n")
    row(*headings)
    row(*["---"] * len(headings))
    return row
