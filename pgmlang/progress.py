"""A progress bar on stderr. Where that is no terminal, it prints a line now and then."""

from __future__ import annotations

import shutil
import sys
import time

_WIDTH = 20


class Bar:
    def __init__(self, title: str) -> None:
        self._title, self._terminal = title, sys.stderr.isatty()
        self._start = self._shown = time.perf_counter()

    def __call__(self, done: int, most: int, remark: str) -> None:
        now = time.perf_counter()
        if now - self._shown >= (0.1 if self._terminal else 2.0) or done == 1:
            filled, self._shown = round(_WIDTH * done / most), now
            self._show(
                f"[{'#' * filled}{'-' * (_WIDTH - filled)}] {done}/{most}, {now - self._start:.0f} s, {remark}", False
            )

    def finish(self, remark: str) -> None:
        self._show(remark, True)

    def _show(self, text: str, last: bool) -> None:
        line = f"{self._title} {text}"
        if self._terminal:
            room = shutil.get_terminal_size().columns - 1
            line = "\r" + (line if last else line[:room]).ljust(room)
        print(line, end="\n" if last or not self._terminal else "", file=sys.stderr, flush=True)
