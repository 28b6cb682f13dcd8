"""The progress of training on stderr: a bar on a terminal, and elsewhere a line now and then."""

from __future__ import annotations

import sys
import time
from typing import Any

_FORMAT = "{desc} |{bar:20}| {n_fmt}/{total_fmt}, {elapsed}{postfix}"
_SECONDS_BETWEEN_LINES = 2.0


class Bar:
    """Call it after each step, with the steps done, the most there can be and a remark."""

    def __init__(self, title: str) -> None:
        self._title, self._terminal = title, sys.stderr.isatty()
        self._start = self._printed = time.perf_counter()
        self._bar: Any = None

    def __call__(self, done: int, most: int, remark: str) -> None:
        from tqdm import tqdm

        if self._terminal:
            if self._bar is None:
                options = {"bar_format": _FORMAT, "leave": False, "dynamic_ncols": True, "miniters": 1}
                self._bar = tqdm(desc=self._title, total=most, initial=done, postfix=remark, **options)
            self._bar.total = most
            self._bar.set_postfix_str(remark, refresh=False)
            self._bar.update(done - self._bar.n)
        elif (now := time.perf_counter()) - self._printed >= _SECONDS_BETWEEN_LINES or done == 1:
            self._printed = now  # a log file takes whole lines, where tqdm would write carriage returns
            how = {"prefix": self._title, "ascii": True, "bar_format": _FORMAT, "postfix": remark}
            print(tqdm.format_meter(done, most, now - self._start, **how), file=sys.stderr, flush=True)

    def finish(self, remark: str) -> None:
        """Replaces the bar by a last line."""
        if self._bar is not None:
            self._bar.close()
        print(self._title, remark, file=sys.stderr, flush=True)
