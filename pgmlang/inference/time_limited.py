"""Runs engines in a child process, since nothing else can stop a kernel at a time limit.

The two processes exchange pickles over the child's pipes. The child measures the time, leaving out the loading of
kernels, and exits when the time is up, so it outlives its parent by at most the limit.
"""

from __future__ import annotations

import logging
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from pgmlang.base.errors import Error, Infeasible, TooLarge
from pgmlang.graph.expr import walk
from pgmlang.inference import registry
from pgmlang.inference.query import Query
from pgmlang.kernels.runtime import jit

_START = "import sys; sys.path[:] = sys.argv[1:]; from pgmlang.inference.time_limited import serve; serve()"
_TICK = 0.02  # seconds
_BRIEF = 0.2  # seconds: a shorter run is repeated, since the first has paid for imports


def _send(pipe: IO[bytes], *message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


class Apart:
    """A context manager whose `run` is `registry.run` with a time limit."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Apart:
        return self

    def __exit__(self, *_: object) -> None:
        if child := self._child:
            self._child = None
            child.kill()
            with suppress(BrokenPipeError), child:  # closes its pipes, and waits
                pass

    def run(self, job: str, method: str, options: object, limit: float) -> tuple[Any, float]:
        query = None if self._child else self._query
        nodes = (
            list(walk(*(energy.value for energy in query.graph.energies))) if query else []
        )  # so pickle need not recurse
        self._child = self._child or subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._child.stdin and self._child.stdout
        try:
            _send(self._child.stdin, nodes, query, job, method, options, limit)
            while (reply := pickle.load(self._child.stdout))[0] == "log":
                logging.getLogger("pgmlang").log(*reply[1:])
        except (EOFError, OSError, pickle.UnpicklingError):
            reply = ("ended", "its process ended early, perhaps for lack of memory")
        kind, content = reply
        if kind == "answer":
            return content
        if kind == "ended":
            self.__exit__()
            raise TooLarge(content)
        raise (Infeasible if kind == "infeasible" else Error)(*content)


class _Forward(logging.Handler):
    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        _send(self._pipe, "log", record.levelno, record.getMessage())


def _attempt(job: str, method: str, query: Query, options: object, replies: list[tuple[str, object]]) -> None:
    """Append the engine's answer or error to `replies`. Each run gets a fresh query, so none reuses another's cache."""
    try:
        timed_answer = registry.run(job, method, replace(query), options, advise=False)
        if timed_answer[1] < _BRIEF:
            replies.append(("answer", timed_answer))
            timed_answer = registry.run(job, method, replace(query), options, advise=False)
        replies.append(("answer", timed_answer))
    except Error as failure:
        kind = "infeasible" if isinstance(failure, Infeasible) else "error"
        replies.append((kind, (failure.cause, None, failure.hint)))
    except MemoryError:
        replies.append(("error", ("out of memory",)))


def serve() -> None:
    """Answer the parent's requests until its pipe closes or a run is late. This is the child's main function."""
    pipe, sys.stdout, log = sys.stdout.buffer, sys.stderr, logging.getLogger("pgmlang")
    log.addHandler(forward := _Forward(pipe))
    log.setLevel(logging.INFO)
    jit.always_compile()  # or the first engines would be timed as plain Python
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        query = None
        while True:
            _, sent, job, method, options, limit = pickle.load(sys.stdin.buffer)
            query, left, replies = sent or query, limit, []  # type: ignore[var-annotated]
            worker = threading.Thread(target=_attempt, args=(job, method, query, options, replies))
            worker.start()
            while worker.is_alive() and (left > 0 or replies):
                worker.join(_TICK)
                left -= 0 if jit.is_loading() else _TICK
            assert forward.lock
            with forward.lock:
                if not replies:
                    late = worker.is_alive()
                    _send(pipe, "ended", f"it was stopped after {limit:.3g} s" if late else "it failed unexpectedly")
                    break
                _send(pipe, *replies[-1])
    os._exit(0)  # a kernel may still be running
