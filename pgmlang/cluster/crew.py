"""Objects that live on workers, and calls to all of them at once.

Each *member* is pinned to a worker, in a future that Dask frees when the driver goes. Dask cannot recompute one,
because calls change it. So the crew notes the calls that built it, and repeats them elsewhere if its worker is lost.
"""

from __future__ import annotations

import asyncio
import copy
import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from functools import reduce
from importlib import import_module
from typing import Any, Generic, TypeVar

from pgmlang.cluster.connection import Client, some_workers, worker_states
from pgmlang.errors import Error, OverBudget, shorten
from pgmlang.limits import show_bytes

M = TypeVar("M")
T = TypeVar("T")
Future = Any  # a distributed.Future

_POLL_SECONDS = 0.5  # between looks at which workers are left
_NOTICE_SECONDS = 2.0  # in which the scheduler hears of a death that has already broken a call
_SPARE_SECONDS = 5.0  # that a restarted worker is awaited, before another takes on a second member
_PAUSE_SECONDS = 10.0  # that a paused worker with nothing to finish is given to free its memory
_PAUSE_SHARE = 0.1  # or, if that is longer, this share of the time that the job has run and would lose
_LOSSES = 3  # in one call, after which the work itself is taken to kill the workers

log = logging.getLogger("pgmlang")


class _Lost(Exception):
    """Its arguments are the numbers of members that are no longer on their workers."""


class _Call:
    """`function(member, *args)`. Serial numbers tell a worker which calls it has made, when one is sent again."""

    def __init__(self, serial: int, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.serial, self.function, self.args = serial, function, args


class _Holder:
    """Keeps a member on its worker. It is pickled without it, so Dask can neither move one nor spill it."""

    def __init__(self, number: int, member: Any = None) -> None:
        self.number, self.member, self.done, self.lock = number, copy.copy(member), 0, threading.Lock()
        self.answer: Any = None  # to the last call, which is not made twice

    def __reduce__(self) -> tuple[Any, ...]:
        return _Holder, (self.number,)


def _version() -> str:
    return import_module("pgmlang").__version__


def _hold(number: int, member: Any, version: str) -> _Holder:
    if version != _version():
        raise Error(f"a worker has pgmlang {_version()}, and this is {version}", hint="install the same on all")
    return _Holder(number, member)


def _visit(holder: _Holder, calls: Sequence[_Call]) -> Any:
    if holder.member is None:
        raise _Lost(holder.number)
    with holder.lock:
        for call in calls:
            if call.serial > holder.done:
                holder.answer = None
                holder.answer, holder.done = call.function(holder.member, *call.args), call.serial
        return holder.answer


def _relay(calls: T) -> T:
    return calls


class Crew(Generic[M]):
    def __init__(self, client: Client, members: Sequence[M], workers: Sequence[str]) -> None:
        self._client, self._members, self._workers = client, list(members), list(workers[: len(members)])
        self._holders: dict[int, Future] = {}
        self._passing: list[Future] = []  # those of the call at hand
        self._numbers = list(range(len(members)))
        self._lasting: list[_Call] = []
        self._waiting: list[_Call] = []
        self._serial = 0
        self._idle_since: dict[str, float] = {}  # for each paused worker
        self._warned: set[str] = set()
        self._started, self.losses = time.monotonic(), 0

    def keep(self, chosen: Sequence[object]) -> None:
        """Lets go of the members for which this is false."""
        self._numbers = [number for number, kept in zip(self._numbers, chosen, strict=True) if kept]
        self._release(self._holders.keys() - self._numbers)

    def close(self) -> None:
        self._release(list(self._holders))

    def _release(self, numbers: Iterable[int]) -> None:
        """At once: an exception's traceback can keep a future, and so a worker's memory, for a long time."""
        for number in self._holders.keys() & numbers:
            self._holders.pop(number).release()

    def ask(self, function: Callable[..., T], *args: Any) -> list[T]:
        """The answer of each member. The arguments are small."""
        return self._persist(self._visits, self._call(function, args))

    def establish(self, function: Callable[..., T], *args: Any) -> list[T]:
        """A call that a rebuilt member needs too. It takes the place of the last of its kind, and those after that."""
        answers = self._persist(self._spread, call := self._call(function, args))
        earlier = [own.function for own in self._lasting]
        self._lasting[[*earlier, function].index(function) :] = [call]
        return answers

    def total(self, add: Callable[[T, T], T], function: Callable[..., T], *args: Any) -> T:
        """The answers, added in pairs in the order of the members. Only the last pair is added here."""

        def tree(numbers: Sequence[int], calls: list[_Call]) -> list[Future]:
            sums, apart = self._spread(numbers, calls), 1
            while 2 * apart < len(sums):
                for at in range(0, len(sums) - apart, 2 * apart):
                    sums[at] = self._submit(numbers[at], add, sums[at], sums[at + apart])
                apart *= 2
            return sums[::apart]

        return reduce(add, self._persist(tree, self._call(function, args)))

    def later(self, function: Callable[..., object], *args: Any) -> None:
        """A call with no answer, which goes with the next."""
        self._waiting.append(self._call(function, args))

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> _Call:
        self._serial += 1
        return _Call(self._serial, function, args)

    def _submit(self, number: int, function: Callable[..., Any], *args: Any) -> Future:
        self._passing.append(self._client.submit(function, *args, workers=[self._workers[number]], pure=False))
        return self._passing[-1]

    def _send(self, numbers: Sequence[int], value: object) -> list[Future]:
        """A copy to each of these, at the same time."""

        async def send_to(worker: str) -> Future:
            while True:
                try:
                    return (await self._client.scatter([value], [worker], hash=False, asynchronous=True))[0]
                except TimeoutError:
                    if worker not in self._idle_since:  # if it is paused, `_check` decides how long to try
                        raise

        async def send() -> list[Future]:
            return await asyncio.gather(*(send_to(self._workers[number]) for number in numbers))

        self._passing += (copies := self._await(send()))
        return copies

    def _visits(self, numbers: Sequence[int], calls: list[_Call]) -> list[Future]:
        return [self._submit(number, _visit, self._holders[number], calls) for number in numbers]

    def _spread(self, numbers: Sequence[int], calls: list[_Call]) -> list[Future]:
        """Large arguments go to two workers, each of which passes them on to two more."""
        copies = self._send(numbers[:2], calls)
        for at in range(2, len(numbers)):
            parent = copies[at // 2 - 1]
            copies.append(self._submit(numbers[at], _relay, parent) if 2 * at + 2 < len(numbers) else parent)
        return [
            self._submit(number, _visit, self._holders[number], own)
            for number, own in zip(numbers, copies, strict=True)
        ]

    def _await(self, coroutine: Any) -> Any:
        """Dask would wait for ever for a task that is pinned to a dead worker."""
        pending = asyncio.run_coroutine_threadsafe(coroutine, self._client.loop.asyncio_loop)
        try:
            while not futures.wait([pending], _POLL_SECONDS).done:
                self._check()
            self._idle_since = {}  # they have answered
            return pending.result()
        finally:
            pending.cancel()

    def _check(self) -> None:
        """Raises if a member is lost, or if its worker stays paused."""
        alive = worker_states(self._client)
        held = {number for number, own in self._holders.items() if own.status in ("lost", "cancelled")}
        if lost := [number for number in self._numbers if self._workers[number] not in alive or number in held]:
            raise _Lost(*lost)
        self._watch_pauses({address: alive[address] for address in (self._workers[number] for number in self._numbers)})

    def _watch_pauses(self, states: dict[str, dict[str, Any]]) -> None:
        """Near its memory limit a worker starts no task and takes no data, and Dask would wait for it for ever."""
        paused, now = (
            {address: state for address, state in states.items() if state["status"] == "paused"},
            time.monotonic(),
        )
        self._idle_since = {
            address: now
            if state["metrics"].get("task_counts", {}).get("executing")
            else self._idle_since.get(address, now)
            for address, state in paused.items()
        }
        for address, state in paused.items():
            used, limit = show_bytes(state["metrics"]["memory"]), show_bytes(state["memory_limit"] or 0)
            cause = f"Dask has paused the worker {address} for lack of memory: it uses {used} of its {limit}"
            if now - self._idle_since[address] > max(_PAUSE_SECONDS, _PAUSE_SHARE * (now - self._started)):
                hint = "raise the workers' --memory-limit, or use more of them; --resume goes on from a checkpoint"
                raise OverBudget(cause, hint=hint)
            if address not in self._warned:
                self._warned.add(address)
                log.warning("%s; waiting for it", cause)

    def _gather(self, tasks: Callable[[], list[Future]]) -> list[Any]:
        try:
            return self._await(self._client.gather(tasks(), asynchronous=True))
        except Error as failure:
            raise failure.with_traceback(None) from None
        except (_Lost, MemoryError):
            raise
        except (Exception, asyncio.CancelledError) as failure:
            deadline = time.monotonic() + _NOTICE_SECONDS
            while time.monotonic() < deadline:
                self._check()
                time.sleep(0.1)
            hint = "the scheduler and the workers need the same Python, pgmlang and distributed as this machine"
            raise Error(f"the cluster failed: {shorten(repr(failure), 300)}", hint=hint) from failure
        finally:
            while self._passing:
                self._passing.pop().release()

    def _build(self, numbers: list[int], serial: int) -> list[Future]:
        """Of the calls up to this one, only those that last are made."""
        self._release(numbers)
        for number in numbers:
            self._submit(number, _hold, number, *self._send([number], self._members[number]), _version())
            self._holders[number] = self._passing.pop()
        return self._spread(numbers, [*self._lasting, _Call(serial, _nothing, ())])

    def _persist(self, tasks: Callable[[Sequence[int], list[_Call]], list[Future]], call: _Call) -> list[Any]:
        unbuilt = [number for number in self._numbers if number not in self._holders]
        for losses in range(_LOSSES, -1, -1):
            try:
                if unbuilt:
                    self._gather(lambda: self._build(unbuilt, call.serial - 1))
                    unbuilt.clear()
                answers = self._gather(lambda: tasks(self._numbers, [*self._waiting, call]))
            except _Lost as lost:
                if losses:
                    self._move(lost.args)
                    unbuilt[:] = sorted({*unbuilt, *lost.args})
            else:
                self._waiting.clear()
                return answers
        hint = "they may be short of memory: use more workers, or raise their --memory-limit"
        raise Error(f"workers lost their share of the data {_LOSSES + 1} times in a row", hint=hint)

    def _move(self, lost: Sequence[int]) -> None:
        """To idle workers if any come, and otherwise to those with the fewest members."""
        self.losses += 1
        gone = ", ".join(sorted({self._workers[number] for number in lost}))
        log.warning("lost the data on the worker %s; reading it again", gone)
        busy = [self._workers[number] for number in self._numbers if number not in lost]
        deadline = time.monotonic() + _SPARE_SECONDS
        while len(set(alive := some_workers(self._client)) - set(busy)) < len(lost) and time.monotonic() < deadline:
            time.sleep(0.1)
        for number in lost:
            self._workers[number] = min(alive, key=busy.count)
            busy.append(self._workers[number])


def _nothing(_: object) -> None:
    """It marks the calls before it as made."""
