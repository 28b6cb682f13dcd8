"""Runs kernels on several threads, with results that do not depend on how many.

Each phase of a sweep is split into tasks, and starts when the previous phase is done. A thread first takes the task
with its number, whose data is in its cache, and then steals any that is left, so a thread that starts late delays
nobody. Nothing is shared between calls: unlike numba's thread pools, this is safe under `fork` and Python threads.
"""

from __future__ import annotations

import _thread
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pgmlang.graph.arrays import Array
from pgmlang.kernels.runtime.jit import Kernel, helper, replaced_by

_APART = 16  # between counters, so that each has a cache line
_SPINS = 2000  # before a waiting thread offers its core to others
_NANOSECONDS_PER_TASK = 10_000  # less than this is not worth handing to another core
_NANOSECONDS_PER_THREAD = 400_000  # less than this is not worth starting a thread for

T = TypeVar("T")


class Run(NamedTuple):
    """A batch of sweeps."""

    counters: Array  # the tasks done; then for each task, the phases in which it was taken
    changes: Array  # [sweeps, tasks]: the largest change of a message; zero for the sweeps not run
    damping: float
    tol: float
    first: int  # how many sweeps came before this batch
    thread: int = 0


@replaced_by("pgmlang.kernels.runtime.intrinsics")
def fetch_add(counters: Array, at: int) -> int:
    counters[at] += 1
    return int(counters[at] - 1)


@replaced_by("pgmlang.kernels.runtime.intrinsics")
def advance_from(counters: Array, at: int, expected: int) -> bool:
    """Add 1 to a counter if it has the expected value (compare and swap), and return whether it had."""
    return bool(counters[at] == expected and fetch_add(counters, at) == expected)


@replaced_by("pgmlang.kernels.runtime.intrinsics")
def fetch(counters: Array, at: int) -> int:
    return int(counters[at])


@replaced_by("pgmlang.kernels.runtime.intrinsics")
def yield_core() -> None:
    """Offer the core to another thread. In plain Python there is only one, and it does nothing."""


@helper
def next_task(run: Run, phases: int) -> tuple[int, int, int]:
    """Claim a task, and return its sweep, phase and number. The sweep is -1 once the batch ends or converges."""
    sweeps, tasks = run.changes.shape
    spins = 0
    while True:
        step = fetch(run.counters, 0) // tasks
        sweep = step // phases
        converged = sweep > 0
        for task in range(tasks if converged else 0):
            converged = converged and run.changes[sweep - 1, task] < run.tol
        if converged or sweep == sweeps:
            return -1, 0, 0
        for offset in range(tasks):
            task = (run.thread + offset) % tasks
            if advance_from(run.counters, (task + 1) * _APART, step):
                return sweep, step % phases, task
        while fetch(run.counters, 0) < (step + 1) * tasks:
            spins += 1
            if spins > _SPINS:
                yield_core()


@helper
def finish_task(run: Run) -> None:
    fetch_add(run.counters, 0)


def thread_count() -> int:
    """Return `NUMBA_NUM_THREADS` if it is set, and otherwise the number of cores that this process may use."""
    chosen = os.environ.get("NUMBA_NUM_THREADS", "")
    if chosen.isdigit() and int(chosen):
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def task_count(nanoseconds: float) -> int:
    """Return the number of tasks for a phase that takes this long on one core."""
    return max(1, min(thread_count(), int(nanoseconds / _NANOSECONDS_PER_TASK)))


def balanced(ends: Array, tasks: int) -> Array:
    """Return bounds that split items into tasks of equal work. `ends` is their cumulative work, from 0."""
    if tasks == 1:
        return np.array([0, len(ends) - 1], np.int64)
    shares = np.arange(tasks + 1) * (ends[-1] / tasks)  # searching integers for floats would convert them all
    bounds = np.searchsorted(ends, np.ceil(shares).astype(ends.dtype) if ends.dtype.kind == "i" else shares)
    bounds[-1] = len(ends) - 1
    return bounds.astype(np.int64)


def aligned(count: int, fill: float = 0.0) -> Array:
    """Return a float32 array that starts on a cache line, so that no vector straddles two."""
    room = np.full(count + 16, fill, np.float32) if fill else np.zeros(count + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:count]


def new_run(first: int, sweeps: int, tasks: int, damping: float, tol: float) -> Run:
    return Run(np.zeros((tasks + 1) * _APART, np.int64), np.zeros((sweeps, tasks)), float(damping), float(tol), first)


def changes_of(run: Run) -> Array:
    """Return the largest change of a message in each sweep that was run."""
    changes: Array = run.changes.max(axis=1)
    below = np.flatnonzero(changes < run.tol)
    return changes[: below[0] + 1] if len(below) else changes


def together(
    kernel: Kernel[..., None], state: Any, run: Run, scratch: Callable[[], Any], steps: float = np.inf
) -> Array:
    """Run `kernel(state, run, scratch())` on a thread for each task, and return each sweep's largest change."""
    main_scratch = scratch()
    threads = []
    if not kernel.interpreted(steps):
        kernel.load(state, run, main_scratch)
        others = [(state, run._replace(thread=thread), scratch()) for thread in range(1, run.changes.shape[1])]
        threads = [threading.Thread(target=kernel, args=args, daemon=True) for args in others]
    for thread in threads:
        thread.start()
    kernel.sized(steps)(state, run, main_scratch)
    for thread in threads:
        thread.join()
    return changes_of(run)


def threads_for(nanoseconds: float) -> int:
    """Return the number of threads for one pass that takes this long on one core."""
    wanted = int(nanoseconds / _NANOSECONDS_PER_THREAD)
    return min(thread_count(), wanted) if wanted > 1 else 1


def parts_for(nanoseconds: float) -> int:
    """Return how many parts to cut such a pass into: several for each thread, so that none waits long for another."""
    threads = threads_for(nanoseconds)
    return 4 * threads if threads > 1 else 1


def share(work: Callable[[int], T], tasks: int, nanoseconds: float) -> list[T]:
    """Return `[work(task) for task in range(tasks)]`, computed in parallel if the job is long enough."""
    threads = min(tasks, threads_for(nanoseconds))
    if threads <= 1:
        return [work(task) for task in range(tasks)]
    left = list(range(tasks))[::-1]
    results: dict[int, T] = {}
    failures: dict[int, Exception] = {}

    def serve() -> None:
        while not failures:
            try:
                task = left.pop()
            except IndexError:
                return
            try:
                results[task] = work(task)
            except Exception as failure:
                failures[task] = failure

    def assist(working: threading.Lock) -> None:
        with working:
            serve()

    locks = [threading.Lock() for _ in range(threads - 1)]
    try:
        for working in locks:
            _thread.start_new_thread(assist, (working,))  # `Thread.start` would wait until the other core has woken
        serve()
    finally:  # also after Ctrl-C, nothing may go on writing to the caller's arrays
        left.clear()
        for working in locks:
            with working:
                pass
    if failures:
        raise failures[min(failures)]
    return [results[task] for task in range(tasks)]
