"""Turns Ctrl-C and SIGTERM into a `KeyboardInterrupt` only where training can stop without losing its weights.

Training calls `allow` before the work of a stage, and `hold` once that work has a result. A signal that comes after
`hold` waits for `allow`. Outside `catching`, which only the command line uses, these calls do nothing.
"""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_GRACE_SECONDS = 10.0  # after the first signal, in which more of them are taken for echoes or impatience


@dataclass
class Signals:
    """The state of one `catching` block."""

    received: signal.Signals | None = None  # the first
    received_at: float = 0.0
    allowed: bool = True

    def handle(self, number: int, _: object) -> None:
        if self.received is None:
            self.received, self.received_at = signal.Signals(number), time.monotonic()
        elif time.monotonic() > self.received_at + _GRACE_SECONDS:  # stopping is stuck, so the process ends at once
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if self.allowed:
            self.allowed = False
            raise KeyboardInterrupt


_current: ContextVar[Signals | None] = ContextVar("signals", default=None)


@contextmanager
def catching() -> Iterator[Signals]:
    """Handles SIGINT and SIGTERM within the block, unless the process was started with them ignored."""
    signals = Signals()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in numbers}
    replaced = {number: handler for number, handler in handlers.items() if handler not in (signal.SIG_IGN, None)}
    token = _current.set(signals)
    try:
        for number in replaced:
            signal.signal(number, signals.handle)
        yield signals
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
        _current.reset(token)


def hold() -> None:
    """Makes signals wait until `allow`, or until the end of `catching`."""
    if signals := _current.get():
        signals.allowed = False


def allow() -> None:
    """Lets signals interrupt. Raises `KeyboardInterrupt` now if one has come, even if some library swallowed it."""
    if signals := _current.get():
        signals.allowed = True
        if signals.received:
            signals.allowed = False
            raise KeyboardInterrupt
